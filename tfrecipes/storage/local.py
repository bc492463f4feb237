"""Implements `Store` for the local disk, and manages the scratch folder."""

import atexit
import contextlib
import functools
import glob as globbing
import os
import shutil
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import filterfalse
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

from tfrecipes.base.hashing import digest_key
from tfrecipes.storage import paths

Stamp = int | str  # changes when a file does: a modification time, an ETag or a content hash
BROKEN = -1  # the stamp of a broken link

# The running job's scratch folder.
scratch: ContextVar[str | None] = ContextVar("scratch", default=None)


def stat(path: str) -> tuple[int, Stamp]:
    """Return a file's size and stamp."""
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def is_folder(path: str) -> bool:
    """Return whether a path is a folder, or a link to one."""
    return os.path.isdir(path)


def exists(path: str) -> bool:
    """Return whether anything is at a path, even a broken link."""
    return os.path.lexists(path)


def sizes(folder: str) -> dict[str, int]:
    """Return the size of each file directly in a folder, which need not exist."""
    by_name = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # another rank may be replacing it
                if not entry.is_dir():
                    by_name[entry.name] = entry.stat(follow_symlinks=False).st_size
    return by_name


def walk(
    folder: str, skip: Callable[[str], bool], ancestors: tuple[tuple[int, int], ...] = ()
) -> Iterator[tuple[str, int, Stamp]]:
    """Yield the path, size and stamp of each file below a folder, sorted by name.

    Files and folders whose name `skip` accepts are left out. Links are followed, but not in a loop.
    """
    status = os.stat(folder)
    inode = status.st_dev, status.st_ino
    if inode in ancestors:
        return
    prefix, descriptor = folder.rstrip("/") + "/", os.open(folder, os.O_RDONLY)
    try:
        for name in filterfalse(skip, sorted(os.listdir(descriptor))):
            try:
                status = os.stat(name, dir_fd=descriptor)  # faster than resolving a whole path
            except PermissionError as error:
                raise PermissionError(error.errno, error.strerror, prefix + name) from None
            except OSError:
                yield prefix + name, 0, BROKEN  # reading it gives the error
                continue
            if S_ISREG(status.st_mode):
                yield prefix + name, status.st_size, status.st_mtime_ns
            elif S_ISDIR(status.st_mode):
                yield from walk(prefix + name, skip, (*ancestors, inode))
    finally:
        os.close(descriptor)


def glob(pattern: str) -> list[str]:
    """Return the paths that match. Folders that exist are taken literally, even with brackets."""
    folder = paths.parent(pattern)
    while folder and not os.path.isdir(folder):
        folder = paths.parent(folder)
    return sorted(globbing.glob(globbing.escape(folder) + pattern[len(folder) :], recursive=True))


def open_file(path: str) -> BinaryIO:
    """Open a file for reading."""
    return open(path, "rb", buffering=2**12)  # naming the size saves a system call


def read(path: str) -> bytes:
    """Return all of a file."""
    with open(path, "rb") as file:
        return file.read()


def publish(source: str, path: str) -> None:
    """Sync a finished file and rename it atomically, so that a crash leaves no partial file."""
    _fsync(source)
    os.makedirs(paths.parent(path), exist_ok=True)
    os.replace(source, path)
    with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
        _fsync(paths.parent(path))


def move(source: str, path: str) -> None:
    """Move a file within one disk. Does nothing if another process has already moved it."""
    with contextlib.suppress(FileNotFoundError):
        publish(source, path)


def remove(path: str) -> None:
    """Remove a file, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)


def start_writeback(path: str, start: int) -> int:
    """Have the system begin to write a growing file to the disk, and return how far that reaches.

    `start` is the result of the last call. It is only a hint: `publish` still has to sync the file.
    """
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        end = file.seek(0, os.SEEK_END)
        if end > start and hasattr(os, "posix_fadvise"):
            # Linux starts to write the range's dirty pages, and drops only those that are clean.
            os.posix_fadvise(file.fileno(), start, end - start, os.POSIX_FADV_DONTNEED)
        return end
    return start


def _fsync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


# Temporary files


def scratch_folder() -> str:
    """Return a folder for temporary files, which one machine's workers share until the job ends."""
    folder = scratch.get() or _default_scratch_folder()
    ensure_scratch_folder(folder)
    return folder


def scratch_path(*key: object) -> str:
    """Return a path in the scratch folder that is the same for the same key, in any process."""
    return os.path.join(scratch_folder(), digest_key(*map(str, key)))


@contextlib.contextmanager
def temporary_beside(path: str) -> Iterator[str]:
    """Yield an unused path next to `path`, and remove any file that is left there afterwards."""
    temporary = f"{path}.{os.urandom(8).hex()}"
    try:
        yield temporary
    finally:
        remove(temporary)


def ensure_scratch_folder(folder: str) -> None:
    """Create a scratch folder if this host lacks it, and then remove it when the process exits."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        _remove_at_exit(folder)


@functools.cache
def _default_scratch_folder() -> str:
    import tempfile

    folder = tempfile.mkdtemp(prefix="tfrecipes-")
    _remove_at_exit(folder)
    return folder


def _remove_at_exit(folder: str) -> None:
    owner = os.getpid()  # a forked child, such as a DataLoader's, must leave it alone

    @atexit.register
    def remove_folder() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
