"""A cache on a local disk, with a size limit, that several processes may share.

Each entry is a file with a checksum, so one that a crash has damaged is only a miss. Writers take
turns under a file lock, which the system releases when its holder dies. The lock file counts the
bytes in use.
"""

import contextlib
import fcntl
import logging
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import xxhash

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.base.text import printable

_FOLDER = "tfrecipes-blocks"  # nothing outside it is ever deleted
_ENTRY_PATH = re.compile(r"[0-9a-f]{32}/\d+-\d+")
_CHECKSUM_BYTES = _COUNTER_BYTES = 8
_DEFAULT_SHARE = 0.8  # of the disk space that the cache could take


class DiskCache:
    """Keeps bytes under a range and a version key: the `digest_key` of one version of a file.

    When it is full, the entries of other datasets make way, the least recently used first. Those
    of its own stay: a shuffled epoch reads each of them once, so replacing one would gain nothing.

    Args:
        folder: Where to keep it.
        limit: The most bytes to keep. By default, most of the free disk space.
        own: The version keys of the dataset that is being read.

    Raises:
        ConfigError: The folder cannot be created.
    """

    def __init__(self, folder: str, limit: int | None, own: Collection[str]) -> None:
        self._root, self._limit, self._own = Path(folder, _FOLDER).absolute(), limit, set(own)
        self._evictable: list[Path] | None = None  # found at the first write; the oldest last
        self._has_warned = False
        try:
            self._root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cache {folder}: {describe(error)}", "name a local folder") from None

    def get(self, version: str, span: range) -> memoryview | None:
        """Return an entry's bytes, or None if it is absent or damaged."""
        path = self._path(version, span)
        try:
            content = memoryview(path.read_bytes())
        except OSError:
            return None
        if content[:_CHECKSUM_BYTES] != xxhash.xxh3_64_digest(content[_CHECKSUM_BYTES:]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return content[_CHECKSUM_BYTES:]

    def put(self, version: str, span: range, data: bytes) -> None:
        """Keep an entry if there is space for it. A disk that fails costs one warning."""
        try:
            with self._locked() as counter:
                self._write(counter, self._path(version, span), data)
        except OSError as error:
            if not self._has_warned:
                message = f"the cache {self._root.parent} cannot be written: {describe(error)}"
                logging.getLogger("tfrecipes").warning(printable(message))
            self._has_warned = True

    def _path(self, version: str, span: range) -> Path:
        return self._root / version / f"{span.start}-{span.stop}"

    @contextlib.contextmanager
    def _locked(self) -> Iterator[BinaryIO]:
        """Hold the writers' lock, and give the lock file, which counts the bytes in use."""
        self._root.mkdir(parents=True, exist_ok=True)  # someone may have emptied the cache
        descriptor = os.open(self._root / "lock", os.O_RDWR | os.O_CREAT, 0o666)
        with open(descriptor, "r+b", buffering=0) as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            try:
                yield counter
            finally:
                fcntl.flock(counter, fcntl.LOCK_UN)  # a forked child may hold the file open

    def _write(self, counter: BinaryIO, path: Path, data: bytes) -> None:
        """Evict what has to go, and write an entry if it then fits."""
        stated = counter.read(_COUNTER_BYTES)
        used = int.from_bytes(stated) if stated and self._evictable is not None else self._recount()
        assert self._evictable is not None and self._limit is not None
        size = _CHECKSUM_BYTES + len(data)
        used -= _remove(path)  # it is damaged, or another process has just fetched it too
        while used + size > self._limit >= size and self._evictable:
            used -= _remove(self._evictable.pop())
        fits = used + size <= self._limit
        # It is counted before it is written, so that a kill never leaves more than is counted.
        os.pwrite(counter.fileno(), (max(0, used) + (size if fits else 0)).to_bytes(8), 0)
        if fits:
            path.parent.mkdir(exist_ok=True)
            unfinished = self._root / "unfinished"  # the next writer replaces what a kill leaves
            try:
                with unfinished.open("wb") as file:
                    file.writelines([xxhash.xxh3_64_digest(data), data])
                unfinished.replace(path)
            finally:
                unfinished.unlink(missing_ok=True)

    def _recount(self) -> int:
        """Return the bytes in use, after evicting what is over the limit. Find what can go next."""
        entries = {
            path: path.stat()
            for path in self._root.glob("*/*")
            if _ENTRY_PATH.fullmatch(f"{path.parent.name}/{path.name}")
        }
        used = sum(status.st_size for status in entries.values())
        if self._limit is None:
            self._limit = int(_DEFAULT_SHARE * (used + shutil.disk_usage(self._root).free))
        paths = sorted(
            entries, key=lambda p: (p.parent.name in self._own, entries[p].st_mtime), reverse=True
        )
        while used > self._limit and paths:
            used -= _remove(paths.pop())
        self._evictable = [path for path in paths if path.parent.name not in self._own]
        return used


def _remove(path: Path) -> int:
    """Delete an entry, and return the bytes that this frees."""
    try:
        size = path.stat().st_size
        path.unlink()
    except FileNotFoundError:
        return 0
    with contextlib.suppress(OSError):  # unless it holds other entries
        path.parent.rmdir()
    return size
