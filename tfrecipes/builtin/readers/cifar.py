"""Reads the binary versions of CIFAR-10 and CIFAR-100: records of label bytes and three planes."""

import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.builtin.readers.arrays import binary_files
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import WithDemo
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import empty_file_error

_IMAGE_BYTES = 3 * 32 * 32
_CIFAR_10 = re.compile(r"(data_batch_\d+|test_batch)\.bin")
_CIFAR_100 = re.compile(r"(train|test)\.bin")
_PICKLED = re.compile(r"data_batch_\d+|cifar-\d+-python\.tar\.gz")
_ARCHIVE = re.compile(r"cifar-\d+-binary\.tar(\.gz)?")
_CLASS_FILES = ("batches.meta.txt", "fine_label_names.txt")


@dataclass(frozen=True)
class Cifar(WithDemo):
    """The binary version of CIFAR-10 or CIFAR-100, unpacked or not."""

    demo_set: ClassVar = "cifar"

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether any file is named like CIFAR's, even its pickled version."""
        return any(
            any(pattern.fullmatch(file.name) for pattern in (_CIFAR_10, _PICKLED, _ARCHIVE))
            or (_CIFAR_100.fullmatch(file.name) and file.size % (_IMAGE_BYTES + 2) == 0)
            for file in binary_files(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the records of every batch file. Labels are CIFAR-100's fine ones."""
        files = list(input_files.files_in(source))
        if not any(map(_label_bytes, files)):
            archives = [file for file in files if input_files.is_archive(file.name)]
            files = [
                member for archive in archives for member in input_files.members_of(archive, "")
            ]
        batches = [file for file in files if _label_bytes(file)]
        if not batches:
            hint = "the Python version is pickled, and is never loaded; fetch the binary one"
            raise DataError(f"{source}: holds no CIFAR binaries, such as data_batch_1.bin", hint)
        distinct = {paths.name(batch.name) for batch in batches}
        if len(distinct) < len(batches) or len(set(map(_label_bytes, batches))) > 1:
            message = f"{source} holds several CIFAR sets, whose labels may not agree"
            raise ConfigError(message, "convert each by itself")
        class_files = [file for file in files if paths.name(file.name) in _CLASS_FILES]
        names = dict(enumerate(class_files[0].text().split())) if class_files else {}
        if class_files and not names:
            raise empty_file_error(class_files[0].where())
        items = []
        for batch in batches:
            with error_context(paths.shown(batch.file.path)):
                data, size = batch.read(), _IMAGE_BYTES + _label_bytes(batch)
            if not data or len(data) % size or batch.zipped:
                raise DataError(f"{batch.where()}: not whole, unzipped records of {size:,} bytes")
            split = "test" if paths.name(batch.name).startswith("test") else "train"
            for index, label in enumerate(data[size - _IMAGE_BYTES - 1 :: size]):
                if names and label not in names:
                    names_at = class_files[0].where()
                    reason = f"record {index} has the label {label}, which {names_at} lacks"
                    raise DataError(f"{batch.where()}: {reason}", "one of the two is damaged")
                key, start = f"{paths.name(batch.name)}#{index}", batch.offset + index * size
                items.append(Item(key, batch.file, start, size, split, label, names.get(label)))
        return Listing(items, names)

    def read(self, item: Item) -> Sample:
        """Return an image with its label, and with CIFAR-100's coarse label."""
        data = item.read()
        planes = np.frombuffer(data[-_IMAGE_BYTES:], np.uint8).reshape(3, 32, 32)
        coarse = {"image/class/coarse_label": data[0]} if len(data) == _IMAGE_BYTES + 2 else {}
        return Sample(
            Image.from_array(planes.transpose(1, 2, 0)), None, item.label, item.data, coarse
        )


def _label_bytes(file: InputFile) -> int:
    """Return how many label bytes start each record of a batch file, or 0 for any other file."""
    name = paths.name(file.name)
    return 1 if _CIFAR_10.fullmatch(name) else 2 if _CIFAR_100.fullmatch(name) else 0
