"""Computes fingerprints, which cover a job or a shard, and stamps, which cover an unread item."""

import dataclasses
import hashlib
import json
import marshal
import pickle
from collections.abc import Sequence
from itertools import repeat
from types import SimpleNamespace
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.base.hashing import stable_hashes
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

# Raise it when the same settings begin to give other bytes. The package's version is in no
# fingerprint, so that an upgrade costs no rebuild.
REVISION = 1


def fingerprint(*parts: object) -> str:
    """Return a 128-bit hash, in hex, of JSON-like values and of `REVISION`."""
    text = json.dumps([REVISION, *parts], sort_keys=True, default=repr)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class ContentHasher(pickle.Pickler):
    """Serialises values for hashing, without the names of their classes or their files' folders."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        super().__init__(SimpleNamespace(write=self._chunks.append), protocol=4)
        self.fast = True  # no memo, so that equal values give equal bytes
        self.file_paths: list[str] = []  # of the files that were inside the values

    def serialize(self, value: object) -> bytes:
        """Return bytes that depend on the value's content alone."""
        self._chunks.clear()
        self.dump(value)
        return b"".join(self._chunks)

    def stamp_items(self, items: Sequence[Item]) -> list[int]:
        """Return the stamp of each item, which changes whenever its sample may have."""
        rows = [
            (key, paths.name(path), file_size, stamp, at, size, split, label, data)
            for key, (path, file_size, stamp, _, _), at, size, split, label, data in items
        ]
        try:
            return stable_hashes(map(marshal.dumps, rows, repeat(2)))
        except ValueError:  # some hold more than plain values
            return stable_hashes(map(self._serialize_quickly, rows))

    def _serialize_quickly(self, value: Any) -> bytes:
        try:
            return marshal.dumps(value, 2)  # several times quicker; version 2 has no memo either
        except ValueError:
            *rest, data = value
            if hasattr(data, "stamped"):  # the part of a reader's data that the stamp covers
                return self._serialize_quickly((*rest, data.stamped))
            return self.serialize(value)

    def reducer_override(self, value: Any) -> Any:
        """Tell `pickle` to store files, errors, sequences and dataclasses as plain tuples."""
        parts: Any
        if isinstance(value, File):
            self.file_paths.append(value.path)
            parts = value.name, value.size, value.stamp
        elif isinstance(value, DataError):
            parts = ()  # its message holds paths
        elif isinstance(value, tuple | list):
            parts = tuple(value)
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        else:
            return NotImplemented
        return tuple, (parts,)
