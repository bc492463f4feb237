"""Reads MNIST and similar datasets, which are pairs of IDX files: images and their labels."""

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.arrays import (
    StoredArray,
    are_whole_numbers,
    binary_files,
    read_image,
)
from tfrecipes.builtin.readers.common.listing import WithDemo
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for

_IDX_NAME = re.compile(r"(.*)(images[-._]idx3|labels[-._]idx[12])[-._]\w+?(\.gz)?")
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@dataclass(frozen=True)
class Mnist(WithDemo):
    """IDX files, plain or gzipped: MNIST, Fashion-MNIST and the like."""

    validation_size: int = 5000
    """How many of the first training images become the validation split."""

    demo_set: ClassVar = "mnist"

    def __post_init__(self) -> None:
        if self.validation_size < 0:
            raise ConfigError("validation_size cannot be negative")

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether any file is named like an IDX file."""
        return any(_IDX_NAME.fullmatch(file.name) for file in binary_files(source))

    def scan(self, source: Input) -> Listing:
        """List the images of every file, with the labels of the file beside it."""
        files = [file for file in source.files if _IDX_NAME.fullmatch(file.name)]
        images, labels = _by_prefix(files, "images"), _by_prefix(files, "labels")
        labels_in = cache(lambda folder: _by_prefix(_idx_files(folder), "labels"))
        if not images:
            raise DataError(f"{source}: holds no images, such as train-images-idx3-ubyte.gz")
        for prefix in sorted(labels.keys() - images.keys()):
            note(f"{labels[prefix].name} has no images, and was skipped")
        items: list[Item] = []
        first_of_split: dict[str, File] = {}
        for prefix, file in images.items():
            array = _read_header(file, source.relative(file).removesuffix(".gz"), (3,))
            label_file = labels.get(prefix) or labels_in(paths.parent(file.path)).get(prefix)
            if label_file is None:
                raise DataError(f"{array.where()}: there is no labels file beside it")
            values = _read_header(label_file, label_file.name, (1, 2)).read_rows()[:, 0]
            if not are_whole_numbers(values):
                raise DataError(f"{paths.shown(label_file.path)}: its labels are not whole numbers")
            split = "test" if "t10k" in file.name else source.split_of(file)
            if (first := first_of_split.setdefault(split, file)) != file and source.folders:
                raise ConfigError(
                    f"{source} holds several {split} sets, whose labels may not agree: "
                    f"{source.relative(first)} and {source.relative(file)}",
                    "name the files of one with a glob",
                )
            file_items = list(array.items(split, values.astype(int).tolist()))
            if split == "train" and len(file_items) > self.validation_size:
                size = self.validation_size
                file_items[:size] = [
                    item._replace(split="validation") for item in file_items[:size]
                ]
            elif split == "train":
                note(f"{file.name} has too few images to spare any for validation")
            items += file_items
        return Listing(items, {n: str(n) for n in sorted({item.label or 0 for item in items})})

    def read(self, item: Item) -> Sample:
        """Return an image with its label."""
        return Sample(read_image(item), label=item.label)


def _by_prefix(files: Iterable[File], kind: str) -> dict[str, File]:
    """Return the files of `images` or `labels`, by the start of the path that a pair shares.

    Where a file is there both gzipped and unpacked, the unpacked one counts.
    """
    matches = ((_IDX_NAME.fullmatch(file.name), file) for file in sorted(files, reverse=True))
    pairs = [
        (f"{paths.parent(f.path)}/{m[1]}", f) for m, f in matches if m and m[2].startswith(kind)
    ]
    return dict(sorted(dict(pairs).items()))


def _idx_files(folder: str) -> list[File]:
    """Return the IDX files of a folder, which need not be part of the input."""
    return [
        File.at(f"{folder}/{n}") for n in store_for(folder).sizes(folder) if _IDX_NAME.fullmatch(n)
    ]


def _read_header(stored: File, name: str, dimensions: tuple[int, ...]) -> StoredArray:
    """Return the array of an IDX file, which must have one of these numbers of dimensions."""
    with error_context(paths.shown(stored.path)):
        file = stored.inflated()
        head = file.read(0, 16)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _DTYPES or head[3] not in dimensions:
        raise DataError(f"{paths.shown(file.path)}: not an IDX file of {dimensions[0]} dimensions")
    if len(head) < 4 + 4 * head[3]:
        raise DataError(f"{paths.shown(file.path)}: truncated inside its header")
    shape = struct.unpack_from(f">{head[3]}I", head, 4)
    return StoredArray(name, file, 4 + 4 * head[3], shape, _DTYPES[head[2]]).checked()
