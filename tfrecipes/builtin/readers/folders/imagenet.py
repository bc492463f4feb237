import re
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.annotated.voc.parsing import parse_annotation
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.boxes import checked_objects
from tfrecipes.builtin.readers.common.classes import UNLABELLED
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import failed, read_or_fail
from tfrecipes.builtin.readers.folders.synsets import (
    SYNSET,
    ValidationLabels,
    is_label_file,
    is_words_file,
    read_words,
)
from tfrecipes.contracts.reader import Listing
from tfrecipes.model.features import Ints
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_NAME = re.compile(r"ILSVRC\d{4}_(img_|val_\d|test_\d)|(^|/)n\d{8}(/|\.tar$)")


@dataclass(frozen=True)
class ImageNet(WithDemo):
    """ILSVRC: the train tar of tars and the validation tar, unextracted, or folders."""

    words: str | None = None
    """Synsets with their words, such as LOC_synset_mapping.txt. Unset: found in the input."""
    validation_labels: str | None = None
    """A list of synsets, LOC_val_solution.csv or the devkit. Unset: found in the input."""
    boxes: str | None = None
    """Folder or archive of box XMLs. Unset: any that are in the input."""
    synsets: str | None = None
    """A list of all synsets, so that a subset keeps the full set's labels."""

    layout: ClassVar = "imagenet"

    @staticmethod
    def detect(source: Input) -> bool:
        return any(_NAME.search(source.relative(file)) for file in source.files)

    def scan(self, source: Input) -> Listing:
        files = _unpacked(source)
        images = [entry for entry in files if entry.is_image()]
        given = _given("validation_labels", self.validation_labels)
        validation = ValidationLabels(given or [e for e in files if is_label_file(e.name)], files)
        word_files = _given("words", self.words) or [e for e in files if is_words_file(e.name)]
        words = validation.words | read_words(word_files)
        xmls = _given("boxes", self.boxes) or files
        boxes = {paths.stem(e.name): e for e in xmls if paths.suffix(e.name) == ".xml"}

        distinct: dict[Any, Any] = {}  # a million images share a thousand answers
        found = [distinct.setdefault(c := _classify(e, source, validation), c) for e in images]
        present = {synset for _, synset in distinct if isinstance(synset, str)}
        listed = read_words(_given("synsets", self.synsets))
        if listed and (unknown := present - listed.keys()):
            raise DataError(f"{self.synsets} lacks the synset {min(unknown)}")
        # Validation labels name all 1,000 classes, so a partial copy gets the usual numbers too.
        synsets = sorted(listed or present | validation.synsets)
        numbers = {synset: number for number, synset in enumerate(synsets, 1)}
        del files, xmls  # so that each entry can go as its item comes
        if not words:
            note("no synset words were found, so class/text holds the synset (see reader.words)")
        shared = {synset: (synset, words.get(synset) or synset, None) for synset in synsets}
        items = []
        for entry, (split, synset) in zip(entries.consumed(images), found, strict=True):
            if isinstance(synset, DataError):
                items.append(failed(entry.name, entry.file, split, synset))
                continue
            data = shared[synset] if synset else ("", "", None)
            xml = boxes.get(paths.stem(entry.name))
            label = numbers[synset] if synset else UNLABELLED
            items.append(entry.item(split, label, (*data[:2], xml) if xml else data))
        return Listing(items, {numbers[synset]: text for synset, text, _ in shared.values()})

    def read(self, item: Item) -> Sample:
        image = Image.from_bytes(read_or_fail(item))
        synset, text, xml = entries.data_of(item)
        boxes, size = [], image.size
        if xml:
            annotation = parse_annotation(xml.read(), xml.where())
            # ImageNet's boxes refer to the size in the XML, which need not be the image's.
            boxes, size = [o.box for o in annotation.objects], annotation.size or size
            if size != image.size and size == image.upright().size:
                image = image.upright()
        objects = checked_objects(boxes, size, {"label": Ints([item.label or 0] * len(boxes))})
        return Sample(image, paths.name(item.key), item.label, text, {"synset": synset}, objects)


def _unpacked(source: Input) -> list[Entry]:
    files = list(entries.plain_entries(source))
    archives = [entry for entry in files if entries.is_archive(entry.name)]
    if not archives:
        return files
    found = [entry for entry in files if not entries.is_archive(entry.name)]
    # An archive whose images also lie unpacked beside it would give every one twice.
    loose = {paths.name(entry.name) for entry in found}
    for archive in archives:
        members = entries.unpacked(archive, f"{entries.without_archive_ending(archive.name)}/")
        found += [m for m in members if not (m.is_image() and paths.name(m.name) in loose)]
    return found


def _given(setting: str, path: str | None) -> list[Entry]:
    if path is None:
        return []
    try:
        return _unpacked(Input(path))
    except ConfigError as error:
        raise ConfigError(f"reader.{setting}: {error.message}", error.hint) from error


def _classify(
    entry: Entry, source: Input, validation: ValidationLabels
) -> tuple[str, str | DataError | None]:
    """An image's split and synset."""
    # The folder comes first: subsets such as Imagenette train on some of ILSVRC's validation files.
    split = paths.split_in(paths.parent(entry.name)) or paths.split_named(paths.name(source.root))
    split = split or paths.split_in(entry.name) or "train"
    if synsets := SYNSET.findall(entry.name):
        return split, synsets[0]
    if split == "test":
        return split, None
    try:
        return split, validation.synset_of(paths.stem(entry.name))
    except DataError as error:
        return split, error
