"""Reads ImageNet from its tars or folders, with its synset words, validation labels and boxes."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.notes import note
from tfrecipes.base.package import install_hint
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.annotations import build_objects
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    ArchivedImages,
    FolderBatch,
    WithDemo,
    failed_item,
    folder_batches,
    read_or_fail,
)
from tfrecipes.builtin.readers.voc import parse_voc
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import SUFFIXES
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
from tfrecipes.storage.text import empty_file_error

_IMAGENET_PATH = re.compile(r"ILSVRC\d{4}_(img_|val_\d|test_\d)|(^|/)n\d{8}(/|\.tar$)")
_SYNSET = re.compile(r"(?<![a-zA-Z])n\d{8}(?!\d)")
_LABELS_FILE = re.compile(r"synset_labels|val_solution|validation_ground_truth|val_annotations")
_WORDS_FILE = re.compile(r"synset_mapping|imagenet_metadata|^(synset_)?words\.txt")
_HINT = "give reader.validation_labels: a list of synsets, LOC_val_solution.csv or the devkit"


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
        """Return whether any folder or file is named after a synset or ILSVRC."""
        if any(_IMAGENET_PATH.search(f"{folder}/") for folder in source.subfolders):
            return True
        names = (f.path for f in source.files if "ILSVRC" in f.path or f.path.endswith(".tar"))
        return any(_IMAGENET_PATH.search(path.removeprefix(source.root)) for path in names)

    def scan(self, source: Input) -> Listing:
        """List the images lazily. Labels count from 1 over the sorted synsets."""
        inventory = _Inventory(source)
        others = inventory.other_files
        label_files = _setting_files("validation_labels", self.validation_labels)
        validation = _ValidationLabels(label_files or _files_named(_LABELS_FILE, others), others)
        word_files = _setting_files("words", self.words) or _files_named(_WORDS_FILE, others)
        words = validation.words | _read_words(word_files)
        if not words:
            note("no synset words were found, so class/text holds the synset (see reader.words)")
        box_files = _setting_files("boxes", self.boxes) or others
        xmls = {paths.stem(f.name): f for f in box_files if paths.suffix(f.name) == ".xml"}

        # Validation labels have all 1,000 classes, so a partial copy gets the usual numbers too.
        all_synsets = _read_words(_setting_files("synsets", self.synsets))
        synsets = sorted(all_synsets or inventory.synsets | validation.synsets)
        numbers = {synset: number for number, synset in enumerate(synsets, 1)}
        texts = {synset: words.get(synset) or synset for synset in synsets}

        # An item's data is its synset, its class text, and its XML file or None.
        def item(image: InputFile, split: str | None, synset: str | None) -> Item:
            split, stem = split or paths.split_in(image.name) or "train", paths.stem(image.name)
            synset = synset or _synset_in(image.name)
            if not synset and split != "test":
                synset = validation.synset_of(stem)
                if not synset and image.file.stamp != BROKEN:  # a broken link fails on read
                    error = DataError("no label is known for it", _HINT)
                    return failed_item(image.name, image.file, split, error)
            if not synset:
                return image.item(split, UNLABELLED, ("", "", xmls.get(stem)))
            if synset not in numbers:
                raise DataError(f"{self.synsets} lacks the synset {synset}")
            return image.item(split, numbers[synset], (synset, texts[synset], xmls.get(stem)))

        def items(batch: FolderBatch) -> list[Item]:
            # The folder outranks the file name: Imagenette trains on some of ILSVRC's validation.
            split = paths.split_in(batch.folder) or paths.split_named(paths.name(source.root))
            synset = _synset_in(batch.folder)
            if split and synset in numbers and not xmls:  # a shortcut for nearly all of ImageNet
                label, data = numbers[synset], (synset, texts[synset], None)
                return [image.item(split, label, data) for image in batch.images]
            return [item(image, split, synset) for image in batch.images]

        labels = {numbers[synset]: text for synset, text in texts.items()}
        return Listing(chain.from_iterable(map(items, inventory.batches())), labels)

    def read(self, item: Item) -> Sample:
        """Return an image with its class, and with the boxes of its XML file if it has one."""
        image = Image.from_bytes(read_or_fail(item))
        synset, text, xml = input_files.data_of(item)
        boxes, size = [], image.size
        if xml:
            document = parse_voc(xml.read(), xml.where())
            # ImageNet's boxes refer to the size in the XML, which need not be the image's.
            boxes, size = [shape.box for shape in document.shapes], document.size or size
            if size != image.size and size == image.upright().size:
                image = image.upright()
        objects = build_objects(boxes, size, {"label": Ints([item.label or 0] * len(boxes))})
        return Sample(image, paths.name(item.key), item.label, text, {"synset": synset}, objects)


class _Inventory:
    """Collects an input's synsets and non-image files. `batches` then lists its images."""

    def __init__(self, source: Input) -> None:
        self.synsets: set[str] = set()
        self.other_files: list[InputFile] = []  # neither images nor archives
        self._source, self._archived, self._has_images_on_disk = source, ArchivedImages(), False
        files = source.files.condensed(self._is_in_class_folder)
        for batch in folder_batches(input_files.files_in(source, files)):
            self._add(batch)
            self._has_images_on_disk |= bool(batch.images)
        archives = [file for file in self.other_files if input_files.is_archive(file.name)]
        self.other_files = [f for f in self.other_files if not input_files.is_archive(f.name)]
        for archive in archives:
            self._list_archive(archive)

    def _is_in_class_folder(self, file: File) -> bool:
        """Return whether a file is an image whose folder names its synset."""
        folder = paths.parent(self._source.relative(file))
        return paths.suffix(file.name) in SUFFIXES and bool(_synset_in(folder))

    def _add(self, batch: FolderBatch) -> None:
        self.other_files += batch.others
        images = batch.images[:1] if _synset_in(batch.folder) else batch.images
        self.synsets.update(filter(None, (_synset_in(image.name) for image in images)))

    def _list_archive(self, archive: InputFile) -> None:
        """Add an archive's members, except for images that were unpacked beside it."""
        prefix, skipped = f"{input_files.without_archive_extension(archive.name)}/", 0
        for batch in folder_batches(input_files.members_of(archive, prefix)):
            if batch.images and self._has_images_on_disk:
                on_disk = self._file_names_on_disk.contains_each(
                    paths.name(i.name) for i in batch.images
                )
                skipped += int(on_disk.sum())
                batch = batch._replace(images=list(compress(batch.images, ~on_disk)))
            self._add(batch)
            self._archived.add(batch)
        if skipped:
            images = count(skipped, "image")
            note(f"{archive.where()}: {images} skipped, as files of the same names lie beside it")

    @cached_property
    def _file_names_on_disk(self) -> HashSet:
        return HashSet(file.name for file in self._source.files)

    def batches(self) -> Iterator[FolderBatch]:
        """Return the batches of images on disk, and then of those in archives."""
        return chain(folder_batches(input_files.files_in(self._source)), self._archived)


def _synset_in(path: str) -> str | None:
    match = _SYNSET.search(path)
    return match[0] if match else None


def _files_named(name: re.Pattern[str], files: list[InputFile]) -> list[InputFile]:
    return [file for file in files if name.search(paths.name(file.name))]


def _setting_files(setting: str, path: str | None) -> list[InputFile]:
    """Return the files, other than images, in the file, folder or archive that a setting gives."""
    if path is None:
        return []
    with error_context(f"reader.{setting}"):
        source = Input(path)
    return _Inventory(source).other_files


def _read_lines(file: InputFile) -> list[str]:
    """Return the stripped lines that are not blank. Raises `DataError` if there are none."""
    lines = list(filter(None, map(str.strip, file.text().splitlines())))
    if not lines:
        raise empty_file_error(file.where())
    return lines


def _read_words(files: list[InputFile]) -> dict[str, str]:
    """Return `{synset: words}` from lines that start with a synset."""
    matches = (re.match(r"(n\d{8})[\s,;]*(.*)", line) for f in files for line in _read_lines(f))
    return {match[1]: match[2].strip('"') for match in matches if match}


class _ValidationLabels:
    """The synsets of validation images, read from the best of `candidates`.

    They are matched by an image's name or number, never by its position: a copy may be partial.
    """

    def __init__(self, candidates: list[InputFile], other_files: list[InputFile]) -> None:
        self._by_stem: dict[str, str] = {}
        self._by_number: list[str] = []
        self.words: dict[str, str] = {}  # only the devkit has them
        files = _files_named(_LABELS_FILE, candidates) or candidates[:1]
        if not files:
            return
        file = min(files, key=lambda file: "ground_truth" in file.name)  # ground_truth needs SciPy
        lines = _read_lines(file)
        if all(line.isdecimal() for line in lines):
            self._read_devkit(file, lines, candidates + other_files)
        elif all(_SYNSET.fullmatch(line) for line in lines):
            self._by_number = lines
        else:
            for line in lines:
                if match := re.match(r"""["']?([^\s,;"']+)["'\s,;]+(n\d{8})""", line):
                    self._by_stem[paths.stem(match[1])] = match[2]
            if not self._by_stem:
                raise DataError(f"{file.where()}: names no synsets", _HINT)

    def _read_devkit(self, file: InputFile, ids: list[str], files: list[InputFile]) -> None:
        """Translate the devkit's class ids, whose order only its meta.mat knows, into synsets."""
        meta = next((other for other in files if paths.name(other.name) == "meta.mat"), None)
        beside = paths.join(paths.parent(file.file.path), "meta.mat")
        if meta is None and store_for(beside).exists(beside):
            meta = InputFile("meta.mat", File.at(beside))
        if meta is None:
            raise DataError(f"{file.where()}: its ids need the devkit's meta.mat beside it", _HINT)
        try:
            from scipy.io import loadmat
        except ImportError:
            hint = install_hint("scipy")
            raise ConfigError("the devkit's meta.mat needs SciPy", hint) from None
        if not (content := meta.read()):
            raise empty_file_error(meta.where())
        rows = loadmat(io.BytesIO(content), squeeze_me=True)["synsets"]
        synsets = {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in rows}
        if unknown := set(ids) - synsets.keys():
            raise DataError(f"{file.where()}: {min(unknown)} is not an id in meta.mat", _HINT)
        self._by_number = [synsets[id] for id in ids]
        self.words = {str(row["WNID"]): str(row["words"]) for row in rows}

    @property
    def synsets(self) -> set[str]:
        return {*self._by_number, *self._by_stem.values()}

    def synset_of(self, stem: str) -> str | None:
        """Return the synset of the image with this stem, or None if it is unknown."""
        if stem in self._by_stem:
            return self._by_stem[stem]
        number = re.search(r"\d+$", stem)
        if number and 1 <= int(number[0]) <= len(self._by_number):
            return self._by_number[int(number[0]) - 1]
        return None
