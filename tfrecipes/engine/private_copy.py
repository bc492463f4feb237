"""Lets a user's transform change its sample in place.

A sample shares its lists and arrays with the record that it was read from, and with other tiles of
its image. Schemas also take whatever is still the object that they read to be unchanged. So the
transform gets a copy, and each part that it left alone is then swapped back for the original.
"""

from collections.abc import Callable
from copy import copy
from operator import is_
from typing import Any

import numpy as np

from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Steps
from tfrecipes.model.sample import Sample


class PrivateCopy:
    """A copy of a sample that shares only its images, its origin and values that cannot change."""

    def __init__(self, sample: Sample) -> None:
        # By the id of each copy: that copy, which keeps the id in use, and its original.
        self._originals: dict[int, tuple[Any, Any]] = {}
        self.sample: Sample = self._copied(sample)

    def _copied(self, value: Any) -> Any:
        if not _is_mutable(value):
            return value
        new = _map_members(value, self._copied)
        self._originals[id(new)] = new, value
        return new

    def restored(self, value: Any) -> Any:
        """Return a transform's result, with the original of each part that it has not changed."""
        if not _is_mutable(value):
            return value
        new = _map_members(value, self.restored)
        _, original = self._originals.get(id(value), (None, None))
        return original if original is not None and _has_same_members(new, original) else new


def _is_mutable(value: Any) -> bool:
    return isinstance(value, (Sample, Objects, list, np.ndarray)) or type(value) is dict


def _map_members(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a shallow copy with `change` applied to each member that may hold others."""
    if type(value) is dict:
        return {key: change(member) for key, member in value.items()}
    if type(value) is Steps:
        return Steps(map(change, value))
    new = copy(value)
    if isinstance(value, (Sample, Objects)):
        vars(new).update({k: change(member) for k, member in vars(value).items() if k != "origin"})
    return new


def _has_same_members(one: Any, other: Any) -> bool:
    if isinstance(one, np.ndarray):
        return bool(one.shape == other.shape and one.tobytes() == other.tobytes())
    if isinstance(one, list):
        return len(one) == len(other) and all(map(is_, one, other))
    if not isinstance(one, dict):
        one, other = vars(one), vars(other)
    return [*one] == [*other] and all(map(is_, one.values(), other.values()))
