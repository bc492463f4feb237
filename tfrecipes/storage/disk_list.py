"""A list that keeps its values on disk, for data that is too large for memory.

The file holds one pickle after another. A saved list ends with an index: the offset of each
pickle and then of the index itself, as 64-bit numbers.
"""

import os
import pickle
import struct
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, Generic, TypeVar

from tfrecipes.storage import local

T = TypeVar("T")

_BUFFER_BYTES = 2**22
_OFFSET, _OFFSET_PAIR = struct.Struct("q"), struct.Struct("2q")


class DiskList(Generic[T]):
    """An append-only list of pickled values, which move to a temporary file after a few megabytes.

    Memory holds eight bytes a value. To share the list with other processes, give it a `path`,
    `save` it, and open it there with `DiskList.load`.
    """

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self._unsaved_path = f"{path}.{os.urandom(4).hex()}"  # others may be saving the same list
        self._offsets = array("q", [0])
        self._buffer = bytearray()  # what follows the bytes that are on disk
        self._bytes_on_disk = 0
        self._descriptor: int | None = None

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, position: int) -> T:
        position = range(len(self))[position]
        start, end = self._offsets[position], self._offsets[position + 1]
        if self._descriptor is None or start >= self._bytes_on_disk:
            start, end = start - self._bytes_on_disk, end - self._bytes_on_disk
            value: T = pickle.loads(self._buffer[start:end])
        else:
            value = pickle.loads(os.pread(self._descriptor, end - start, start))
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plain list, since the file belongs to this process."""
        return list, (list(self),)

    def append(self, value: T) -> None:
        """Add a value at the end."""
        self.extend([value])

    def extend(self, values: list[T]) -> None:
        """Add several values at the end, which is faster than adding each."""
        pickles = _pickle_each(values)
        self._offsets.extend(accumulate(map(len, pickles), initial=self._offsets.pop()))
        self._buffer += b"".join(pickles)
        if len(self._buffer) > _BUFFER_BYTES:
            self._flush()

    def save(self) -> None:
        """Write the index, and atomically rename the finished file to `path`."""
        assert self._path is not None
        self._buffer += self._offsets.tobytes()
        self._flush()
        os.replace(self._unsaved_path, self._path)

    @staticmethod
    def load(path: str) -> "SavedList[Any]":
        """Open a saved list for reading, at a cost that does not depend on its length."""
        return SavedList(path)

    def _flush(self) -> None:
        if self._descriptor is None:
            self._descriptor = self._create_file()
            weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, "ab", closefd=False) as file:
            file.write(self._buffer)
        self._bytes_on_disk += len(self._buffer)
        self._buffer = bytearray()

    def _create_file(self) -> int:
        if self._path is None:
            with tempfile.TemporaryFile(prefix="tfrecipes-") as file:
                return os.dup(file.fileno())
        weakref.finalize(self, local.remove, self._unsaved_path)
        return os.open(self._unsaved_path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)


class SavedList(Generic[T]):
    """A saved `DiskList`, opened for reading."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        last = os.fstat(self._descriptor).st_size - _OFFSET.size
        self._index_start: int = _OFFSET.unpack(os.pread(self._descriptor, _OFFSET.size, last))[0]
        self._length: int = (last - self._index_start) // _OFFSET.size

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(self._length))

    def __getitem__(self, position: int) -> T:
        entry = self._index_start + _OFFSET.size * range(self._length)[position]
        start, end = _OFFSET_PAIR.unpack(os.pread(self._descriptor, _OFFSET_PAIR.size, entry))
        value: T = pickle.loads(os.pread(self._descriptor, end - start, start))
        return value


def _pickle_each(values: list[Any]) -> list[bytes]:
    try:
        return list(map(pickle.dumps, values))
    except (pickle.PicklingError, AttributeError):  # of a class that was defined in a function
        import cloudpickle

        return list(map(cloudpickle.dumps, values))
