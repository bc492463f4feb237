"""Decompresses gzip, zlib and zip data, and recovers what it can from a damaged stream."""

import contextlib
import shutil
import zlib
from collections.abc import Generator, Iterator
from typing import BinaryIO

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import check_expansion

GZIP_MAGIC = b"\x1f\x8b\x08"
WINDOW_BITS = {"gzip": 31, "zlib": 15}
_BLOCK = 2**14  # deflate expands 1,032 times at most, so a block stays under 17 MB


def compression_of(head: bytes) -> str | None:
    """Return "gzip" or "zlib" if the first bytes look like that. Other data can imitate both."""
    if head.startswith(GZIP_MAGIC):
        return "gzip"
    if len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2]) % 31 == 0:
        return "zlib"
    return None


def unzip(archive: BinaryIO, member: str, target: BinaryIO) -> None:
    """Write one member of a zip file to `target`. Raises `DataError` if it is damaged."""
    import zipfile

    try:
        with zipfile.ZipFile(archive) as opened:
            info = opened.getinfo(member)
            check_expansion(info.compress_size, info.file_size)
            with opened.open(info) as content:
                shutil.copyfileobj(content, target, 2**20)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise DataError(f"{member} is damaged: {error}") from error


class Inflater:
    """Yields a gzip or zlib stream's decompressed blocks. Then `fault` describes any damage."""

    def __init__(self, stream: BinaryIO, compression: str) -> None:
        self._stream, self._compression = stream, compression
        self.fault = ""

    def __iter__(self) -> Iterator[bytes]:
        total = 0
        for block in self._inflate_members():
            total += len(block)
            check_expansion(self._stream.tell(), total)
            yield block

    def _inflate_members(self) -> Iterator[bytes]:
        """Yield the blocks of each member in turn. After damage, gzip resumes at the next."""
        while True:
            start = self._stream.tell()
            is_intact = yield from self._inflate_member()
            if not is_intact:
                self._stream.seek(start + 1)
                if self._compression != "gzip" or not self._seek_to_member():
                    return
            elif not self._skip_padding():
                return

    def _inflate_member(self) -> Generator[bytes, None, bool]:
        """Yield the blocks of one member, and return whether it was intact."""
        decoder = zlib.decompressobj(WINDOW_BITS[self._compression])
        while not decoder.eof:
            block = self._stream.read(_BLOCK)
            if not block:
                self._record_fault("is truncated")
                return False
            before = decoder.copy()
            try:
                yield decoder.decompress(block)
            except zlib.error:
                # zlib discards the output of a call that fails: replay it up to the bad byte.
                with contextlib.suppress(zlib.error):
                    for position in range(len(block)):
                        yield before.decompress(block[position : position + 1])
                self._record_fault("is corrupt")
                return False
        self._stream.seek(-len(decoder.unused_data), 1)
        return True

    def _record_fault(self, reason: str) -> None:
        where = f"by compressed byte {self._stream.tell():,}"
        self.fault = self.fault or f"the {self._compression} stream {reason} {where}"

    def _skip_padding(self) -> bool:
        """Move past any zero bytes, and return whether more data follows."""
        while block := self._stream.read(_BLOCK):
            if rest := block.lstrip(b"\0"):
                self._stream.seek(-len(rest), 1)
                return True
        return False

    def _seek_to_member(self) -> bool:
        """Move to the next gzip header, and return whether there is one."""
        while len(block := self._stream.read(2**20)) >= len(GZIP_MAGIC):
            position = block.find(GZIP_MAGIC)
            self._stream.seek(position - len(block) if position >= 0 else 1 - len(GZIP_MAGIC), 1)
            if position >= 0:
                return True
        return False
