"""Random access to rows that can only be decoded a whole group at a time."""

import hashlib
import os
import pickle
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tfrecipes import scratch_folder

_BOUNDS = struct.Struct("<qq")  # where a row starts and ends


class RowStore:
    """Decodes a group once, into a temporary file that the workers of a machine share.

    Each file starts with the bounds of its rows. Memory holds no more than one row of it.
    """

    def __init__(self, name: str = "") -> None:
        """Stores of one name share their files."""
        self._name = name or os.urandom(16).hex()

    def row(self, group: str, number: int, count: int, decode: Callable[[], Iterable[Any]]) -> Any:
        """One of the `count` rows that `decode` gives."""
        path = Path(scratch_folder(), hashlib.sha256(os.fsencode(self._name + group)).hexdigest())
        if not path.exists():
            _write(path, count, decode())
        with path.open("rb") as stream:
            stream.seek(number * _BOUNDS.size)
            start, end = _BOUNDS.unpack(stream.read(_BOUNDS.size))
            stream.seek(start)
            return pickle.loads(stream.read(end - start))


def _write(path: Path, count: int, rows: Iterable[Any]) -> None:
    unfinished = path.with_suffix(f".{os.urandom(4).hex()}")  # another worker may be at it too
    try:
        with unfinished.open("wb") as stream:
            bounds, start = bytearray(), stream.seek(count * _BOUNDS.size)
            for row in rows:
                end = start + stream.write(pickle.dumps(row))
                bounds += _BOUNDS.pack(start, end)
                start = end
            stream.seek(0)
            stream.write(bounds)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
