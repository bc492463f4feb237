"""Short hashes of values, which stay the same from one process and one release to the next."""

import dataclasses
import hashlib
import marshal
import pickle
import struct
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_bytes
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item


def stable_hash(*parts: object) -> int:
    """64 bits that depend on the parts alone, in any process and on any machine."""
    return hashes([to_bytes("\0".join(map(str, parts)))])[0]


def hashes(values: Iterable[bytes]) -> list[int]:
    digests = [hashlib.blake2b(value, digest_size=8).digest() for value in values]
    return list(struct.unpack(f">{len(digests)}Q", b"".join(digests)))


class Stamper(pickle.Pickler):
    """Goes by content alone: the names of classes, and the folders of files, have no say."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        super().__init__(SimpleNamespace(write=self._pieces.append), protocol=4)
        self.fast = True  # no memo, so that equal values give equal bytes
        self.files: list[str] = []  # the paths of those that it has met inside values

    def of(self, value: object) -> int:
        return hashes([self._pickled(value)])[0]

    def of_items(self, items: Sequence[Item]) -> list[int]:
        """Each changes when its sample may have."""
        rows = [
            (key, file[0].rpartition("/")[2], file[1], file[2], offset, size, split, label, data)
            for key, file, offset, size, split, label, data in items
        ]
        return hashes(map(self._plain_or_pickled, rows))

    def _plain_or_pickled(self, value: Any) -> bytes:
        try:
            return marshal.dumps(value, 2)  # several times quicker; version 2 has no memo either
        except ValueError:
            return self._pickled(value)

    def _pickled(self, value: object) -> bytes:
        self._pieces.clear()
        self.dump(value)
        return b"".join(self._pieces)

    def reducer_override(self, value: Any) -> Any:
        parts: Any
        if isinstance(value, File):
            self.files.append(value.path)
            parts = value.name, value.size, value.stamp
        elif isinstance(value, DataError):
            parts = ()  # its message holds paths
        elif isinstance(value, tuple | list):
            parts = tuple(value)
        elif isinstance(value, type):
            return NotImplemented
        elif dataclasses.is_dataclass(value):
            parts = tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        else:
            return NotImplemented
        return tuple, (parts,)
