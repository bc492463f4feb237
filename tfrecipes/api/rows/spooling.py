"""Goes through the rows once: each is checked and put on the disk, and its classes are noted."""

import hashlib
import io
import os
import pickle
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfrecipes.api.rows import images, values
from tfrecipes.api.rows.classes import Classes
from tfrecipes.api.rows.reader import Content, Entry, Rows, Spooled, place_of
from tfrecipes.api.rows.sources import Table
from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.text import some
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File


def spool(tables: Iterable[Table], reader: Rows, folder: str, *, skip: bool) -> Spooled:
    """What the rows' own iterator raises is left as it is."""
    spooler = _Spooler(reader, folder)
    for table in tables:
        spooler.classes.state(table.classes.get(reader.label or "", {}))
        for number, row in enumerate(table.rows):
            spooler.add(row, number, table.split, skip)
    return spooler.finish()


class _Spooler:
    def __init__(self, reader: Rows, folder: str) -> None:
        self._reader, self._folder = reader, folder
        self.classes = Classes(reader.labels)
        self._kinds: dict[str, type | None] = {}
        self._splits: set[str] = set()
        self._root: str | None = None  # what the paths of all image files start with
        self._key = ""  # whose turn it is, for an error to name
        self._contents = DiskList[bytes](os.path.join(folder, "contents"))
        self._entries = DiskList[tuple[Any, ...]](os.path.join(folder, "entries"))

    def add(self, row: Any, number: int, group: str | None, skip: bool) -> None:
        split, pickled = group or "train", io.BytesIO()
        try:
            self._key = ""
            if not isinstance(row, Mapping | Sample):
                hint = 'give each as {"image": ..., "label": ...}'
                raise DataError(f"it is {type(row).__name__}, not a dict or a Sample", hint)
            split = self._split_of(row, group)
            content, name, label = self._of(row)
        except (DataError, TypeError, ValueError, OSError) as error:
            why = error.message if isinstance(error, DataError) else str(error)
            fault = DataError(
                f"{self._key}: {why}" if self._key else why, getattr(error, "hint", "")
            )
            if not skip:
                hint = "; or ".join(filter(None, [fault.hint, 'add on_error="skip"']))
                raise DataError(f"{place_of(number, group)}: {fault.message}", hint) from None
            entry = Entry(number, group, split, fault=fault)
        else:
            pickler = pickle.Pickler(pickled, 4)
            pickler.fast = True  # no memo, so that equal values give equal bytes
            pickler.dump(content)
            digest = hashlib.sha256(pickled.getvalue()).digest()[:12]
            file = content[0] if isinstance(content[0], File) else None
            entry = Entry(number, group, split, name, label, digest, pickled.tell(), file)
        self._splits.add(split)
        try:
            self._contents.append(pickled.getvalue())
            self._entries.append(tuple(entry))
        except OSError as error:
            raise self._disk_error(error) from error

    def finish(self) -> Spooled:
        if not self._splits:
            raise DataError("there are no rows", "a generator can be gone through only once")
        try:
            self._contents.save()
            self._entries.save()
        except OSError as error:
            raise self._disk_error(error) from error
        names, has_labels = self.classes.numbered(), self.classes.has_labels
        root = "".join((self._root or "").rpartition("/")[:2])
        return Spooled(self._folder, self._kinds, names, has_labels, root, sorted(self._splits))

    def _disk_error(self, error: OSError) -> Error:
        hint = "they take as much disk space as their arrays and bytes do"
        return Error(f"the rows cannot be kept in {self._folder}: {describe(error)}", hint)

    def _take(self, row: Mapping[str, Any], role: str) -> Any:
        """A key that the user has named must be there."""
        key = getattr(self._reader, role)
        self._key = key or ""
        if key is not None and key not in row and (role == "image" or key != getattr(Rows, role)):
            hint = f'name it, as in reader={{"{role}": "KEY"}}'
            raise DataError(f"there is no such key among {some(row, 12)}", hint)
        return None if key is None else row.get(key)

    def _word(self, row: Mapping[str, Any], role: str) -> int | str | None:
        return values.name_or_number(self._take(row, role), role)

    def _split_of(self, row: Mapping[str, Any] | Sample, group: str | None) -> str:
        own = self._word(row.features if isinstance(row, Sample) else row, "split")
        split = str(own) if own is not None else group or "train"
        if group and split != group:
            hint = 'add reader={"split": None} to keep it as a feature'
            raise DataError(f"it says {split}, but the row was given for {group}", hint)
        if not SPLIT_NAME.fullmatch(split):
            raise DataError(f"{split!r} cannot name a split", "use letters and digits")
        return split

    def _of(self, row: Any) -> tuple[Content, str | None, int | str | None]:
        if isinstance(row, Sample):
            return self._of_sample(row)
        reader, given = self._reader, self._take(row, "image")
        image = images.stored(given)
        name = self._word(row, "filename")
        if name is None and not isinstance(image, File) and images.is_reference(given):
            name = paths.name(given["path"] or "") or None
        masks = {}
        for self._key in reader.masks:
            if self._key not in row:
                raise DataError(f"there is no such key among {some(row, 12)}")
            if row[self._key] is not None:
                masks[self._key] = images.stored(row[self._key], mask=True)
        features = self._features(row, reader.keys_with_roles)
        label = self.classes.add(self._word(row, "label"))
        if isinstance(image, File):
            both = [image.path] if self._root is None else [image.path, self._root]
            self._root = os.path.commonprefix(both)  # noqa: RUF071 (they may be URLs)
        self._keep_kinds(features)
        return (image, features, masks), None if name is None else str(name), label

    def _of_sample(self, sample: Sample) -> tuple[Content, str | None, int | str | None]:
        features = self._features(sample.features, {self._reader.split})
        self._key = "label"
        label = self.classes.add_sample(sample)
        self._keep_kinds(features)
        return (sample.replace(features={}, origin=None), features, {}), sample.name, label

    def _features(self, row: Mapping[str, Any], taken: set[str | None]) -> Features:
        features: Features = {}
        for self._key, value in _others(row, taken):
            if self._key in features:
                raise DataError("two values would have this key", "rename one")
            features[self._key] = values.feature_of(value)
            values.joint_kind(self._kinds.get(self._key), features[self._key])
        return features

    def _keep_kinds(self, features: Features) -> None:
        """Last of all, since a row that is left out has no say."""
        for key, feature in features.items():
            self._kinds[key] = values.joint_kind(self._kinds.get(key), feature)


def _others(row: Mapping[str, Any], taken: set[str | None]) -> Iterator[tuple[str, Any]]:
    for key in sorted(row.keys() - taken, key=str):
        yield from values.flattened(str(key), row[key])
