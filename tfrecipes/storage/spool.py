"""A list of byte strings that moves to the disk when it grows."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Sequence
from itertools import accumulate

_IN_MEMORY = 2**23


class Spool:
    def __init__(self) -> None:
        self._ends = array("q", [0])
        self._recent = bytearray()  # what follows the part that is on the disk
        self._on_disk = 0
        self._descriptor: int | None = None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, data: bytes) -> None:
        self.extend([data])

    def extend(self, values: Sequence[bytes]) -> None:
        self._ends.extend(accumulate(map(len, values), initial=self._ends.pop()))
        self._recent += b"".join(values)
        if len(self._recent) > _IN_MEMORY:
            self._flush()

    def __getitem__(self, position: int) -> bytes:
        start, end = self._ends[position], self._ends[position + 1]
        if self._descriptor is None or start >= self._on_disk:
            return bytes(self._recent[start - self._on_disk : end - self._on_disk])
        return os.pread(self._descriptor, end - start, start)

    def _flush(self) -> None:
        if self._descriptor is None:
            with tempfile.TemporaryFile(prefix="tfrecipes-") as file:
                self._descriptor = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._descriptor)
        with open(self._descriptor, "ab", closefd=False) as file:
            file.write(self._recent)
        self._on_disk += len(self._recent)
        self._recent = bytearray()
