"""What is remembered of each sample of a dataset, in order to compare it with another."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.model.classes import Class, class_of, classes_of
from tfrecipes.model.images.duplicates import digest_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import as_column
from tfrecipes.model.records.features import Floats, as_feature
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item
from tfrecipes.tools.scan import Unreadable, class_names, scan, with_name

_HASH = 8  # bytes


class Entry(NamedTuple):
    name: str
    is_named: bool  # if not, its name is only its place, which any shuffle changes
    split: str
    image: bytes
    classes: tuple[Class | None, ...]  # the image's, then each object's
    annotations: bytes
    keys: tuple[str, ...]  # of its other features and columns
    hashes: bytes  # of their values

    def features(self) -> dict[str, bytes]:
        return {key: self.hashes[n * _HASH : (n + 1) * _HASH] for n, key in enumerate(self.keys)}


class Snapshot(NamedTuple):
    entries: list[Entry]
    unreadable: list[Unreadable]

    def feature_keys(self) -> set[str]:
        return set().union(*{entry.keys for entry in self.entries})


def snapshot(context: Context) -> Snapshot:
    found, names = Snapshot([], []), class_names(context)
    shared: dict[Any, Any] = {}  # a million samples have few classes and few sets of keys
    for item, entry in scan(context, entry_of):
        if isinstance(entry, DataError):
            found.unreadable.append(Unreadable.of(context, item, entry))
            continue
        own = (known and with_name(known, names) for known in entry.classes)
        classes = tuple(shared.setdefault(known, known) for known in own)
        found.entries.append(
            entry._replace(
                split=item.split,
                classes=shared.setdefault(classes, classes),
                keys=shared.setdefault(entry.keys, entry.keys),
            )
        )
    return found


def entry_of(converter: Converter, item: Item) -> Entry:
    sample, record, features, _ = converter.load(item)
    if sample is None:  # with no image to go by, all that it holds stands in for one
        assert record
        whole = _hash(record.payload if features is None else _values(features))
        return Entry(item.key, False, "", whole, (None,), b"", (), b"")
    values = _values(dict(_features(sample)))
    return Entry(
        sample.name or item.key,
        bool(sample.name),
        "",
        digest_of(sample),
        (class_of(sample), *classes_of(sample.objects)),
        _hash(places) if (places := list(_places(sample))) else b"",
        tuple(values),
        b"".join(values.values()),
    )


def _features(sample: Sample) -> Iterator[tuple[str, Any]]:
    yield from sample.features.items()
    for prefix, objects in {"objects": sample.objects, **sample.more_objects}.items():
        if objects:
            for name, values in objects.columns.items():
                if objects is not sample.objects or name not in ("label", "text"):
                    yield f"{prefix}/{name}", as_column(name, values)
            if objects.areas is not None:
                yield f"{prefix}/area", objects.areas
    for name, other in sample.others.items():
        yield from ((f"{name}/{key}", value) for key, value in _features(other))
        if other.objects:
            yield f"{name}/objects/label", as_column("label", other.objects.columns.get("label"))


def _values(features: Mapping[str, Any]) -> dict[str, bytes]:
    """A hash of each, as a record would hold it."""
    found = {}
    for key in sorted(features):
        value = as_feature(features[key])
        found[key] = _hash(
            np.array(value, np.float32).tobytes() if type(value) is Floats else value
        )
    return found


def _places(sample: Sample) -> Iterator[bytes]:
    """Boxes, points and masks, whatever keys they are stored under."""
    yield from map(_rounded, sample.points.values())
    yield from map(_mask, sample.masks.values())
    for objects in (sample.objects, *sample.more_objects.values()):
        if objects:
            yield from map(_rounded, (objects.boxes, *objects.points.values()))
            yield from map(_mask, objects.masks or ())
    for other in sample.others.values():
        yield from _places(other)


def _rounded(coordinates: Any) -> bytes:
    """Without the last bits, which a change of units or of box order disturbs."""
    return bytes((np.asarray(coordinates, np.float32).round(5) + np.float32(0)).tobytes())


def _mask(mask: Image) -> bytes:
    """By its values, which every format of masks keeps."""
    pixels = mask.pixels()
    return _hash((pixels.shape, hashlib.sha256(pixels.tobytes()).digest()))


def _hash(value: object) -> bytes:
    data = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.blake2b(data, digest_size=_HASH).digest()
