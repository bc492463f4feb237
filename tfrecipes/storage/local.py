"""The local disk. `remote` has the same functions for URLs."""

import atexit
import contextlib
import functools
import glob as globbing
import os
import shutil
import stat as modes
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import filterfalse
from typing import BinaryIO

from tfrecipes.storage import paths

Stamp = int | str  # changes when a file does: a modification time or an ETag
BROKEN = -1  # the stamp of a link that leads nowhere


def stat(path: str) -> tuple[int, Stamp]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def exists(path: str) -> bool:
    return os.path.lexists(path)


def sizes(folder: str) -> dict[str, int]:
    """The size of each file directly in a folder, which need not exist."""
    found = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # another rank may be replacing it
                if not entry.is_dir():
                    found[entry.name] = entry.stat(follow_symlinks=False).st_size
    return found


def walk(
    folder: str, skip: Callable[[str], bool], above: tuple[tuple[int, int], ...] = ()
) -> Iterator[tuple[str, int, Stamp]]:
    """Path, size and stamp of every file below, in order. Links are followed; loops end."""
    here = os.stat(folder)
    if (here.st_dev, here.st_ino) in above:
        return
    start, descriptor = folder.rstrip("/") + "/", os.open(folder, os.O_RDONLY)
    try:
        for name in filterfalse(skip, sorted(os.listdir(descriptor))):
            try:
                status = os.stat(name, dir_fd=descriptor)  # the system need not follow the path
            except PermissionError as error:
                raise PermissionError(error.errno, error.strerror, start + name) from None
            except OSError:
                yield start + name, 0, BROKEN  # reading it gives the error
                continue
            if modes.S_ISREG(status.st_mode):
                yield start + name, status.st_size, status.st_mtime_ns
            elif modes.S_ISDIR(status.st_mode):
                yield from walk(start + name, skip, (*above, (here.st_dev, here.st_ino)))
    finally:
        os.close(descriptor)


def glob(pattern: str) -> list[str]:
    # Folders that exist are taken literally, even with brackets in their names.
    folder = paths.parent(pattern)
    while folder and not os.path.isdir(folder):
        folder = paths.parent(folder)
    return sorted(globbing.glob(globbing.escape(folder) + pattern[len(folder) :], recursive=True))


def open_file(path: str) -> BinaryIO:
    return open(path, "rb", buffering=2**12)  # naming the size saves a system call


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def publish(source: str, path: str) -> None:
    """Give a finished file its name, so that after any crash the name means the whole file."""
    _sync(source)
    os.makedirs(paths.parent(path), exist_ok=True)
    os.replace(source, path)
    with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
        _sync(paths.parent(path))


def move(source: str, path: str) -> None:
    """Within one folder's tree. Does nothing if another process has been quicker."""
    with contextlib.suppress(FileNotFoundError):
        publish(source, path)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


scratch: ContextVar[str | None] = ContextVar("scratch", default=None)


def scratch_folder() -> str:
    """A folder for temporary files. One machine's workers share it; it ends with the job."""
    folder = scratch.get() or _process_folder()
    make_folder(folder)
    return folder


def make_folder(folder: str) -> None:
    """Create a job's scratch folder on a host where the job itself cannot clean up."""
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
        _remove_at_exit(folder)


@functools.cache
def _process_folder() -> str:
    import tempfile

    folder = tempfile.mkdtemp(prefix="tfrecipes-")
    _remove_at_exit(folder)
    return folder


def _remove_at_exit(folder: str) -> None:
    owner = os.getpid()  # a forked child, such as a DataLoader's, must leave it alone

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
