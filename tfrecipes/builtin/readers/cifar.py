import re
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.readers.arrays import binary_files, naming
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import WithDemo
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_PIXELS = 3 * 32 * 32
_BATCH = re.compile(r"(data_batch_\d+|test_batch)\.bin")  # CIFAR-10
_SPLIT = re.compile(r"(train|test)\.bin")  # CIFAR-100
_PICKLED = re.compile(r"data_batch_\d+|cifar-\d+-python\.tar\.gz")
_ARCHIVE = re.compile(r"cifar-\d+-binary\.tar(\.gz)?")


@dataclass(frozen=True)
class Cifar(WithDemo):
    """The binary version of CIFAR-10 or CIFAR-100, unpacked or not."""

    demo_set: ClassVar = "cifar"

    @staticmethod
    def detect(source: Input) -> bool:
        return any(
            any(pattern.fullmatch(file.name) for pattern in (_BATCH, _PICKLED, _ARCHIVE))
            or (_SPLIT.fullmatch(file.name) and file.size % (_PIXELS + 2) == 0)
            for file in binary_files(source)
        )

    def scan(self, source: Input) -> Listing:
        files = list(entries.plain_entries(source))
        if not any(map(_label_bytes, files)):
            files = [
                m for e in files if entries.is_archive(e.name) for m in entries.unpacked(e, "")
            ]
        batches = [entry for entry in files if _label_bytes(entry)]
        if not batches:
            hint = "the Python version is pickled, and is never loaded; fetch the binary one"
            raise DataError(f"{source}: holds no CIFAR binaries, such as data_batch_1.bin", hint)
        distinct = {paths.name(batch.name) for batch in batches}
        if len(distinct) < len(batches) or len(set(map(_label_bytes, batches))) > 1:
            message = f"{source} holds several CIFAR sets, whose labels may not agree"
            raise ConfigError(message, "convert each by itself")
        lists = [
            e for e in files if paths.name(e.name) in ("batches.meta.txt", "fine_label_names.txt")
        ]
        names = dict(enumerate(lists[0].text().split())) if lists else {}
        items = []
        for batch in batches:
            with naming(batch.file):
                data, size = batch.read(), _PIXELS + _label_bytes(batch)
            if not data or len(data) % size or batch.zipped:
                raise DataError(f"{batch.where()}: not whole, unzipped records of {size:,} bytes")
            split = "test" if paths.name(batch.name).startswith("test") else "train"
            for index, label in enumerate(data[size - _PIXELS - 1 :: size]):
                if names and label not in names:
                    what = f"record {index} has the label {label}, which {lists[0].where()} lacks"
                    raise DataError(f"{batch.where()}: {what}", "one of the two is damaged")
                key, start = f"{paths.name(batch.name)}#{index}", batch.offset + index * size
                items.append(Item(key, batch.file, start, size, split, label, names.get(label)))
        return Listing(items, names)

    def read(self, item: Item) -> Sample:
        data = item.read()
        planes = np.frombuffer(data[-_PIXELS:], np.uint8).reshape(3, 32, 32)
        coarse = {"image/class/coarse_label": data[0]} if len(data) == _PIXELS + 2 else {}
        return Sample(
            Image.from_array(planes.transpose(1, 2, 0)), None, item.label, item.data, coarse
        )


def _label_bytes(entry: Entry) -> int:
    name = paths.name(entry.name)
    return 1 if _BATCH.fullmatch(name) else 2 if _SPLIT.fullmatch(name) else 0
