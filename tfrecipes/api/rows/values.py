"""A row's other values, as features that have one kind in every record."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfrecipes.api.rows import images
from tfrecipes.base.errors import DataError
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import KINDS, Bytes, Feature, Floats, Ints, as_feature

_FLOAT32 = float(np.finfo(np.float32).max)


def plain(value: Any) -> Any:
    """A NumPy, PyTorch or TensorFlow scalar as Python's own."""
    if type(value) in (int, str) or not hasattr(value, "__array__"):
        return value
    array = np.asarray(value)
    return array.item() if array.size == 1 else array


def name_or_number(value: Any, role: str) -> int | str | None:
    """A row's label, split or filename. None for a gap."""
    value = plain(value)
    if value is None or isinstance(value, str):
        return str(value) if value else None
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value) or None
    if isinstance(value, float) and np.isnan(value):
        return None
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    hint = f'add reader={{"{role}": None}} to keep it as a feature'
    raise DataError(f"{value!r:.40} is neither a whole number nor a name", hint)


def flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The members of a dict, or of a list of dicts, go under `key/member`."""
    if isinstance(value, list) and value and all(isinstance(one, Mapping) for one in value):
        value = {name: [one.get(name) for one in value] for one in value for name in one}
    elif images.is_reference(value):
        value = value["path"] if value["bytes"] is None else value["bytes"]
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from flattened(f"{key}/{name}", member)
    else:
        yield key, value


def feature_of(value: Any) -> Feature:
    """None for a gap, which has no kind of its own."""
    if value is None or (type(value) in (list, tuple) and not value):
        return None
    feature = as_feature(_storable(value))
    if type(feature) is Ints and feature and not -(2**63) <= min(feature) <= max(feature) < 2**63:
        raise DataError("the number does not fit in 64 bits", "give it as text")
    if type(feature) is Floats and any(_FLOAT32 < abs(number) < np.inf for number in feature):
        raise DataError("the number does not fit in a float32", "give it as text")
    return feature


def _storable(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float) or type(value) in KINDS:
        return value
    if isinstance(value, Image | Objects):
        raise DataError(f"{type(value).__name__} is no feature", "make the row a tfrecipes.Sample")
    if isinstance(value, list | tuple):
        is_nested = any(isinstance(member, list | tuple | np.ndarray) for member in value)
        return np.asarray(value) if is_nested else list(map(_storable, value))
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if images.is_pillow(value):
        return images.encoded(value)
    return np.asarray(value) if hasattr(value, "__array__") else value


def joint_kind(known: type | None, feature: Feature) -> type | None:
    """Of a key, once this feature has joined it. Whole numbers among others are numbers."""
    kind = type(feature)
    if feature is None or kind is known:
        return known
    if known is None:
        return kind
    if {kind, known} == {Ints, Floats}:
        return Floats
    now, before = ("text or bytes" if k is Bytes else "numbers" for k in (kind, known))
    raise DataError(f"it holds {now}, but earlier rows hold {before}", "give None for a gap")
