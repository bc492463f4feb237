"""Defines `ChecksumFile`, which computes a new file's CRC32C while it is written."""

import io
import os
from typing import Any

import google_crc32c

_ONES = 0xFFFFFFFF
_ZEROS = bytes(2**16)


class ChecksumFile(io.BufferedWriter):
    """A new binary file, written from start to end. `crc32c` is the checksum of all of it."""

    def __init__(self, path: str) -> None:
        super().__init__(io.FileIO(path, "w+"), 2**16)
        self.crc32c = 0

    def write(self, data: Any, /) -> int:
        """Append some bytes, and return their number."""
        self.crc32c = google_crc32c.extend(self.crc32c, bytes(data))
        return super().write(data)

    def overwrite_start(self, data: bytes) -> None:
        """Replace the first bytes that were written, such as a header that holds a count."""
        self.flush()
        old = os.pread(self.fileno(), len(data), 0)
        if len(old) < len(data):
            raise ValueError("overwrite_start cannot make a file longer")
        os.pwrite(self.fileno(), data, 0)
        # A CRC is linear, so the change of the start's checksum is carried to the end of the file
        # as if zeros followed it. `extend` inverts both its argument and its result.
        change = google_crc32c.value(old) ^ google_crc32c.value(data) ^ _ONES
        for left in range(self.tell() - len(data), 0, -len(_ZEROS)):
            change = google_crc32c.extend(change, _ZEROS[:left])
        self.crc32c ^= change ^ _ONES
