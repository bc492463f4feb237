"""Serves spooled rows to a job. An item is known by what its row holds, not by where it lies."""

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, cast

import numpy as np

from tfrecipes.api.rows.images import Stored, restored
from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.hash_set import hash_each, is_repeated
from tfrecipes.base.text import redact
from tfrecipes.contracts.conversion import Listing
from tfrecipes.engine.hashing import stable_hash
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Features, Floats, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.input import FileList, Input
from tfrecipes.storage.item import Item, read_ahead

Content: TypeAlias = tuple[Stored | Sample, Features, Mapping[str, Stored]]  # the last has masks
_NO_FILE = File("rows", 0, 0)


class Entry(NamedTuple):
    """What planning must know of a row."""

    number: int
    group: str | None  # where the rows were given by split
    split: str
    name: str | None = None
    label: int | str | None = None
    digest: bytes = b""  # of its content
    size: int = 0
    file: File | None = None  # of an image that was given by its path
    fault: DataError | None = None


class Spooled(NamedTuple):
    folder: str  # has two saved lists with a value for each row: `contents` and `entries`
    kinds: Mapping[str, type | None]  # of the features
    classes: Mapping[int, str]
    has_labels: bool
    root: str  # the names of image files start below it
    splits: Sequence[str]


def place_of(number: int, group: str | None) -> str:
    return f"row {number}" if group is None else f"row {number} of {group}"


class RowInput(Input):
    """It has no files. Rows for other splits count as another input, which an update leaves be."""

    def __init__(self, splits: Sequence[str]) -> None:
        self.given = self.paths = self.folders = [f"/<rows of {', '.join(splits)}>"]
        self.matches = {}
        self.files = FileList(())


@dataclass(frozen=True)
class Rows:
    """The settings name the keys of a row that have a role."""

    image: str = "image"
    label: str | None = "label"
    split: str | None = "split"
    filename: str | None = "filename"
    masks: tuple[str, ...] = ()
    labels: str | tuple[str, ...] | dict[int, str] | None = None  # class names, or a file of them
    spooled: Spooled = field(init=False, repr=False)

    def __post_init__(self) -> None:
        names = self.labels.values() if isinstance(self.labels, dict) else self.labels or ()
        if not isinstance(names, str) and len(set(names)) < len(names):
            raise ConfigError("labels names a class twice")

    @cached_property
    def keys_with_roles(self) -> set[str | None]:
        return {self.image, self.label, self.split, self.filename, *self.masks}

    def with_spool(self, spooled: Spooled) -> Self:
        reader = copy(self)
        object.__setattr__(reader, "spooled", spooled)
        return reader

    def scan(self, source: Input) -> Listing:
        return Listing(self._items(), self.spooled.classes)

    def _items(self) -> Iterator[Item]:
        spooled, repeated = self.spooled, self._positions_of_repeated_keys()
        numbers = ClassMap(spooled.classes).numbers_by_name()
        unlabelled = UNLABELLED if spooled.has_labels else None
        # A later row may change the kind of a feature, and so this one's record.
        kinds = stable_hash(
            sorted((k, kind and kind.__name__) for k, kind in spooled.kinds.items())
        )
        for position, entry in enumerate(self._entries()):
            place, name = place_of(entry.number, entry.group), self._name_of(entry)
            key = name or place
            key = f"{key} ({place})" if name and position in repeated else key
            label = numbers[entry.label] if isinstance(entry.label, str) else entry.label
            label = unlabelled if label is None else label
            data = entry.fault or (position, place, name, entry.digest, kinds)
            file, size = (entry.file, None) if entry.file else (_NO_FILE, entry.size)
            yield Item(key, file, 0, size, entry.split, label, data)

    def _entries(self) -> Iterator[Entry]:
        return map(Entry._make, DiskList.load(os.path.join(self.spooled.folder, "entries")))

    def _name_of(self, entry: Entry) -> str | None:
        if entry.name or not entry.file:
            return entry.name
        return redact(entry.file.path).removeprefix(redact(self.spooled.root))

    def _positions_of_repeated_keys(self) -> set[int]:
        keys = (self._name_of(e) or place_of(e.number, e.group) for e in self._entries())
        return set(np.flatnonzero(is_repeated(hash_each(keys))).tolist())

    def locate(self, item: Item) -> str:
        if isinstance(item.data, DataError):
            return item.key
        _, place, name, *_ = item.data
        return f"{place} ({name})" if name else str(place)

    def read(self, item: Item) -> Sample:
        (found,) = self.read_batch([item])
        if isinstance(found, DataError):
            raise found
        return found

    def read_batch(self, items: Sequence[Item]) -> Iterator[Sample | DataError]:
        contents = DiskList.load(os.path.join(self.spooled.folder, "contents"))
        for item in read_ahead(items) if items and items[0].file.is_remote else items:
            try:
                if isinstance(item.data, DataError):
                    raise item.data
                yield self._sample(item, pickle.loads(contents[item.data[0]]))
            except DataError as error:
                yield error

    def _sample(self, item: Item, content: Content) -> Sample:
        name, (first, features, masks) = item.data[2], content
        for key, feature in features.items():
            kind = self.spooled.kinds[key] or Bytes
            if feature is None or (type(feature) is Ints and kind is Floats):
                features[key] = kind(map(float, cast(Ints, feature or ())))
        # An unlabelled record has the keys of the others.
        classes = self.spooled.classes
        text = classes.get(item.label, "") if classes and item.label is not None else None
        if isinstance(first, Sample):
            return first.replace(label=item.label, text=first.text or text, features=features)
        masks = {key: _image(key, mask, mask=True) for key, mask in masks.items()}
        image = _image(self.image, item if isinstance(first, File) else first)
        return Sample(image, name, item.label, text, features, masks=masks)


def _image(key: str, value: Stored | Item, *, mask: bool = False) -> Image:
    try:
        return restored(value.read() if isinstance(value, Item) else value, mask=mask)
    except DataError as error:
        raise DataError(f"{key}: {error.message}", error.hint) from error
