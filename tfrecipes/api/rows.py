"""The reader that serves `write`'s spooled rows to a job.

An item is identified by a digest of what its row holds, not by where the spool lies.
"""

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.hash_set import hash_each, is_repeated
from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.text import redact
from tfrecipes.builtin.rows.samples import Label, RowConverter, make_sample
from tfrecipes.builtin.rows.values import PackedImage, unpack_image
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.input import FileList, Input
from tfrecipes.storage.item import Item, read_ahead

CONTENTS, SUMMARIES = "contents", "summaries"  # a spool's two lists, with a value for each row
_NO_FILE = File("rows", 0, 0)


class RowContent(NamedTuple):
    """A spooled row's images and features, from which a worker builds the sample."""

    image: PackedImage | Sample
    features: Features
    masks: Mapping[str, PackedImage]
    others: Mapping[str, PackedImage] = {}


class RowSummary(NamedTuple):
    """A spooled row's split, name, label and digest: enough to plan without its content."""

    position: str  # such as "row 3 of train"
    split: str
    name: str | None = None
    label: Label = None
    digest: bytes = b""  # of its pickled content
    size: int = 0
    file: File | None = None  # of an image that was given by its path
    error: DataError | None = None


class RowSpool(NamedTuple):
    """The folder of the spooled rows, with their classes, feature types and splits."""

    folder: str
    converter: RowConverter
    root: str  # the names of image files start below it
    splits: Sequence[str]
    has_others: bool = False


class RowInput(Input):
    """A placeholder input for `write`, named by its splits so that an update keeps other splits."""

    def __init__(self, splits: Sequence[str]) -> None:
        self.given = self.paths = self.folders = [f"/<rows of {', '.join(splits)}>"]
        self.matches = {}
        self.files = FileList(())


@dataclass(frozen=True)
class Rows:
    """Reads a `RowSpool`. The settings name the keys of a row that have a role."""

    image: str = "image"
    label: str | None = "label"
    split: str | None = "split"
    filename: str | None = "filename"
    masks: tuple[str, ...] = ()
    labels: str | tuple[str, ...] | dict[int, str] | None = None  # class names, or a file of them
    others: tuple[str, ...] = ()  # keys of further images
    label_separator: str | None = None
    spool: RowSpool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = self.labels.values() if isinstance(self.labels, dict) else self.labels or ()
        if not isinstance(names, str) and len(set(names)) < len(names):
            raise ConfigError("labels names a class twice")
        with_roles = {self.image, self.label, self.split, self.filename, *self.masks}
        if taken := with_roles.intersection(self.others):
            raise ConfigError(f"others names {taken.pop()}, which has another role")

    def with_spool(self, spool: RowSpool) -> Self:
        reader = copy(self)
        object.__setattr__(reader, "spool", spool)
        return reader

    def scan(self, source: Input) -> Listing:
        return Listing(self._items(), self.spool.converter.classes or {}, self.spool.has_others)

    def _items(self) -> Iterator[Item]:
        converter = self.spool.converter
        keys = (self._name_of(row) or row.position for row in self._summaries())
        repeated = set(np.flatnonzero(is_repeated(hash_each(keys))).tolist())
        # A later row may change the kind of a feature, and so this row's record.
        kinds = stable_hash(sorted((k, t and t.__name__) for k, t in converter.kinds.items()))
        for index, row in enumerate(self._summaries()):
            name = self._name_of(row)
            key = f"{name} ({row.position})" if name and index in repeated else name or row.position
            label = [converter.features({}, row.label)] if converter.label_keys else []
            data = row.error or (index, row.position, name, row.digest, kinds, *label)
            file, size = (row.file, None) if row.file else (_NO_FILE, row.size)
            yield Item(key, file, 0, size, row.split, converter.label(row.label), data)

    def _summaries(self) -> Iterator[RowSummary]:
        return map(RowSummary._make, DiskList.load(os.path.join(self.spool.folder, SUMMARIES)))

    def _name_of(self, row: RowSummary) -> str | None:
        if row.name or not row.file:
            return row.name
        return redact(row.file.path).removeprefix(redact(self.spool.root))

    def locate(self, item: Item) -> str:
        if isinstance(item.data, DataError):
            return item.key
        _, position, name, *_ = item.data
        return f"{position} ({name})" if name else str(position)

    def read(self, item: Item) -> Sample:
        (result,) = self.read_batch([item])
        if isinstance(result, DataError):
            raise result
        return result

    def read_batch(self, items: Sequence[Item]) -> Iterator[Sample | DataError]:
        contents = DiskList.load(os.path.join(self.spool.folder, CONTENTS))
        fetched = read_ahead(items) if items and items[0].file.is_remote else items
        for item in fetched:
            try:
                if isinstance(item.data, DataError):
                    raise item.data
                yield self._sample(item, RowContent(*pickle.loads(contents[item.data[0]])))
            except DataError as error:
                yield error

    def _sample(self, item: Item, row: RowContent) -> Sample:
        converter, name = self.spool.converter, item.data[2]
        text, features = converter.class_name(item.label), converter.features(row.features)
        if keys := converter.label_keys:
            features |= item.data[-1]
        if isinstance(sample := row.image, Sample):
            if keys:
                return sample.replace(label=None, text=None, features=features, label_keys=keys)
            return sample.replace(label=item.label, text=sample.text or text, features=features)
        image = unpack_image(self.image, item if isinstance(sample, File) else sample)
        return make_sample(
            image, name, item.label, text, features, row.masks, row.others, label_keys=keys
        )
