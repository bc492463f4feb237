"""Short hashes of values, which stay the same from one process and one release to the next."""

import dataclasses
import hashlib
import pickle
from types import SimpleNamespace
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item


def stable_hash(*parts: object) -> int:
    """64 bits that depend on the parts alone, in any process and on any machine."""
    text = "\0".join(map(str, parts)).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())


class Stamper(pickle.Pickler):
    """Goes by content alone: the names of classes, and the folders of files, have no say."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []
        super().__init__(SimpleNamespace(write=self._pieces.append), protocol=4)
        self.fast = True  # no memo, so that equal values give equal bytes
        self.files: list[str] = []  # the paths of those that it has met inside values

    def of(self, value: object) -> int:
        self.dump(value)
        digest = hashlib.blake2b(b"".join(self._pieces), digest_size=8).digest()
        self._pieces.clear()
        return int.from_bytes(digest)

    def of_item(self, item: Item) -> int:
        """It changes when the sample may have."""
        key, (path, size, stamp, _), offset, length, split, label, data = item
        return self.of(
            (key, path.rpartition("/")[2], size, stamp, offset, length, split, label, data)
        )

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
