"""ImageNet's side files: the words of each synset, and the synset of each validation image."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from operator import not_
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.annotations import checked_objects
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import (
    Batch,
    KeptImages,
    WithDemo,
    batches,
    failed,
    read_or_fail,
)
from tfrecipes.builtin.readers.voc import parse_annotation
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.classes import UNLABELLED
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import BROKEN
from tfrecipes.storage.store import store_for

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

    demo_set: ClassVar = "imagenet"

    @staticmethod
    def detect(source: Input) -> bool:
        if any(_NAME.search(f"{folder}/") for folder in source.subfolders):
            return True
        names = (f.path for f in source.files if "ILSVRC" in f.path or f.path.endswith(".tar"))
        return any(_NAME.search(path.removeprefix(source.root)) for path in names)

    def scan(self, source: Input) -> Listing:
        contents = _Contents(source)
        others = contents.others
        given = _given("validation_labels", self.validation_labels)
        validation = ValidationLabels(given or [e for e in others if is_label_file(e.name)], others)
        word_files = _given("words", self.words) or [e for e in others if is_words_file(e.name)]
        words = validation.words | read_words(word_files)
        xmls = _given("boxes", self.boxes) or others
        boxes = {paths.stem(e.name): e for e in xmls if paths.suffix(e.name) == ".xml"}

        listed = read_words(_given("synsets", self.synsets))
        # Validation labels name all 1,000 classes, so a partial copy gets the usual numbers too.
        synsets = sorted(listed or contents.synsets | validation.synsets)
        numbers = {synset: number for number, synset in enumerate(synsets, 1)}
        if not words:
            note("no synset words were found, so class/text holds the synset (see reader.words)")
        shared = {synset: (synset, words.get(synset) or synset, None) for synset in synsets}

        def item(entry: Entry, split: str | None, synset: str | None) -> Item:
            split = split or paths.split_in(entry.name) or "train"
            try:
                synset = synset or _synset_in(entry.name)
                if not synset and split != "test":
                    synset = validation.synset_of(paths.stem(entry.name))
            except DataError as error:
                if entry.file.stamp != BROKEN:  # or else reading it says what is wrong
                    return failed(entry.name, entry.file, split, error)
            if synset and synset not in numbers:
                raise DataError(f"{self.synsets} lacks the synset {synset}")
            data = shared[synset] if synset else ("", "", None)
            xml = boxes and boxes.get(paths.stem(entry.name))
            label = numbers[synset] if synset else UNLABELLED
            return entry.item(split, label, (*data[:2], xml) if xml else data)

        def items(batch: Batch) -> list[Item]:
            # The folder comes first: Imagenette trains on some of ILSVRC's validation files.
            split = paths.split_in(batch.folder) or paths.split_named(paths.name(source.root))
            synset = _synset_in(batch.folder)
            if split and synset in numbers and not boxes:  # nearly all of ImageNet
                label, data = numbers[synset], shared[synset]
                return [entry.item(split, label, data) for entry in batch.images]
            return [item(entry, split, synset) for entry in batch.images]

        labels = {numbers[synset]: text for synset, text, _ in shared.values()}
        return Listing(chain.from_iterable(map(items, contents.images())), labels)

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


class _Contents:
    """What one pass over the files finds. The images themselves come from a second."""

    def __init__(self, source: Input) -> None:
        self.synsets: set[str] = set()
        self.others: list[Entry] = []  # what is neither an image nor an archive
        self._source, self._packed, self._has_loose = source, KeptImages(), False
        for batch in batches(entries.plain_entries(source)):
            self._add(batch)
            self._has_loose |= bool(batch.images)
        archives = [entry for entry in self.others if entries.is_archive(entry.name)]
        self.others = [entry for entry in self.others if not entries.is_archive(entry.name)]
        for archive in archives:
            self._unpack(archive)

    def _add(self, batch: Batch) -> None:
        self.others += batch.others
        names = [entry.name for entry in batch.images]
        self.synsets.update(
            filter(None, map(_synset_in, names[:1] if _synset_in(batch.folder) else names))
        )

    def _unpack(self, archive: Entry) -> None:
        twice = 0
        for batch in batches(entries.members_of(archive, _prefix(archive))):
            if batch.images and self._has_loose:  # the archive may lie unpacked beside itself
                loose = self._loose.contains_each(paths.name(entry.name) for entry in batch.images)
                twice += sum(loose)
                batch = batch._replace(images=list(compress(batch.images, map(not_, loose))))
            self._add(batch)
            self._packed.add(batch)
        if twice:
            what = f"{count(twice, 'image')} passed over, as files of the same names lie beside it"
            note(f"{archive.where()}: {what}")

    @cached_property
    def _loose(self) -> HashSet:
        return HashSet(file.name for file in self._source.files)

    def images(self) -> Iterator[Batch]:
        return chain(batches(entries.plain_entries(self._source)), self._packed)


def _prefix(archive: Entry) -> str:
    return f"{entries.without_archive_ending(archive.name)}/"


def _synset_in(name: str) -> str | None:
    match = SYNSET.search(name)
    return match[0] if match else None


def _given(setting: str, path: str | None) -> list[Entry]:
    if path is None:
        return []
    try:
        return _Contents(Input(path)).others
    except ConfigError as error:
        raise ConfigError(f"reader.{setting}: {error.message}", error.hint) from error


SYNSET = re.compile(r"(?<![a-zA-Z])n\d{8}(?!\d)")
_LABEL_FILE = re.compile(r"synset_labels|val_solution|validation_ground_truth|val_annotations")
_WORDS_FILE = re.compile(r"synset_mapping|imagenet_metadata|^(synset_)?words\.txt")
_HINT = "give reader.validation_labels: a list of synsets, LOC_val_solution.csv or the devkit"


def is_label_file(name: str) -> bool:
    return bool(_LABEL_FILE.search(paths.name(name)))


def is_words_file(name: str) -> bool:
    return bool(_WORDS_FILE.search(paths.name(name)))


def read_words(files: list[Entry]) -> dict[str, str]:
    words = {}
    for line in (line for file in files for line in file.text().splitlines()):
        if match := re.match(r"\s*(n\d{8})[\s,;]*(.*)", line):
            words[match[1]] = match[2].strip().strip('"')
    return words


class ValidationLabels:
    """Matched by an image's name or number, never by its position, since a copy may be partial."""

    def __init__(self, candidates: list[Entry], others: list[Entry]) -> None:
        self._by_name: dict[str, str] = {}
        self._by_number: list[str] = []
        self.words: dict[str, str] = {}
        files = [file for file in candidates if is_label_file(file.name)] or candidates[:1]
        if not files:
            return
        file = min(files, key=lambda file: "ground_truth" in file.name)  # that one needs SciPy
        lines = [line.strip() for line in file.text().splitlines() if line.strip()]
        if lines and all(line.isdecimal() for line in lines):
            self._read_devkit(file, lines, [*candidates, *others])
        elif all(SYNSET.fullmatch(line) for line in lines):
            self._by_number = lines
        else:
            for line in lines:
                if match := re.match(r"""["']?([^\s,;"']+)["'\s,;]+(n\d{8})""", line):
                    self._by_name[paths.stem(match[1])] = match[2]
            if not self._by_name:
                raise DataError(f"{file.where()}: names no synsets", _HINT)

    def _read_devkit(self, file: Entry, lines: list[str], files: list[Entry]) -> None:
        """The devkit's ids are in no order that the synsets show: only meta.mat knows them."""
        meta = next((entry for entry in files if paths.name(entry.name) == "meta.mat"), None)
        beside = paths.join(paths.parent(file.file.path), "meta.mat")
        if meta is None and store_for(beside).exists(beside):
            meta = Entry("meta.mat", File.at(beside))
        if meta is None:
            raise DataError(f"{file.where()}: its ids need the devkit's meta.mat beside it", _HINT)
        try:
            from scipy.io import loadmat
        except ImportError:
            hint = "pip install 'tfrecipes[devkit]'"
            raise ConfigError("the devkit's meta.mat needs SciPy", hint) from None
        rows = loadmat(io.BytesIO(meta.read()), squeeze_me=True)["synsets"]
        synsets = {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in rows}
        if unknown := set(lines) - synsets.keys():
            raise DataError(f"{file.where()}: {min(unknown)} is not an id in meta.mat", _HINT)
        self._by_number = [synsets[line] for line in lines]
        self.words = {str(row["WNID"]): str(row["words"]) for row in rows}

    @property
    def synsets(self) -> set[str]:
        return {*self._by_number, *self._by_name.values()}

    def synset_of(self, stem: str) -> str:
        if stem in self._by_name:
            return self._by_name[stem]
        number = re.search(r"\d+$", stem)
        if number and 1 <= int(number[0]) <= len(self._by_number):
            return self._by_number[int(number[0]) - 1]
        raise DataError("no label is known for it", _HINT)
