"""Random access to rows that can only be decoded a whole group at a time."""

import hashlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from tfrecipes import scratch_folder
from tfrecipes.containers import DiskList


class RowStore:
    """Decodes a group once, into a temporary file that the workers of a machine share."""

    def __init__(self, name: str = "") -> None:
        """Stores of one name share their files."""
        self._name = name or os.urandom(16).hex()

    def row(self, group: str, number: int, decode: Callable[[], Iterable[Any]]) -> Any:
        """Return one of the rows that `decode` gives."""
        name = hashlib.sha256(os.fsencode(self._name + group)).hexdigest()
        path = os.path.join(scratch_folder(), name)
        if not os.path.exists(path):
            rows = DiskList[Any](path)
            for row in decode():
                rows.append(row)
            rows.save()
        return DiskList.load(path)[number]
