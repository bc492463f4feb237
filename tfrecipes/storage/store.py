"""Chooses local or remote storage for a path, and tells whether two paths are the same place."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import BinaryIO, Protocol, TypeVar

from tfrecipes.storage import local, paths, remote
from tfrecipes.storage.local import Stamp

T = TypeVar("T")
R = TypeVar("R")


class Store(Protocol):
    """The file operations that the modules `local` and `remote` both implement."""

    def stat(self, path: str) -> tuple[int, Stamp]: ...
    def is_folder(self, path: str) -> bool: ...
    def exists(self, path: str) -> bool: ...
    def sizes(self, folder: str) -> dict[str, int]: ...
    def walk(
        self, folder: str, skip: Callable[[str], bool]
    ) -> Iterator[tuple[str, int, Stamp]]: ...
    def glob(self, pattern: str) -> list[str]: ...
    def open_file(self, path: str) -> BinaryIO: ...
    def read(self, path: str) -> bytes: ...
    def publish(self, source: str, path: str) -> None: ...
    def move(self, source: str, path: str) -> None: ...
    def remove(self, path: str) -> None: ...


def store_for(path: str) -> Store:
    """Return the module that handles a path or a URL."""
    return remote if paths.is_url(path) else local


def in_threads(function: Callable[[T], R], values: Iterable[T], threads: int = 8) -> list[R]:
    """Apply a function to each value in threads, so that their waits for I/O overlap."""
    listed = list(values)
    if len(listed) < 2 or threads < 2:
        return [function(value) for value in listed]
    from concurrent.futures import ThreadPoolExecutor

    context = copy_context()
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(lambda value: context.copy().run(function, value), listed))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def canonical_path(path: str) -> str:
    """Return a path with links resolved, or a normalised URL without credentials, to compare."""
    path = paths.normal(path)
    if paths.is_url(path) and "::" in path.partition("[")[0]:
        # In a chain such as simplecache::s3://..., the last link holds the data.
        path = paths.normal(path.rpartition("::")[2])
    if not paths.is_url(path):
        return os.path.realpath(path)
    protocol, inner = remote.canonical_url(path)
    return f"{protocol}://{posixpath.normpath('/' + inner).strip('/')}"


def is_same(one: str, other: str) -> bool:
    """Return whether two paths or URLs are the same place, however each is spelt."""
    return _is_same_canonical(canonical_path(one), canonical_path(other))


def is_inside(path: str, folder: str) -> bool:
    """Return whether a path is that folder or lies below it, however each is spelt."""
    path, folder = canonical_path(path), canonical_path(folder)
    while not _is_same_canonical(path, folder):
        if (above := paths.parent(path)) == path or not above:
            return False
        path = above
    return True


def _is_same_canonical(one: str, other: str) -> bool:
    if one == other or paths.is_url(one) or paths.is_url(other):
        return one == other
    try:  # a second mount, or another letter case
        return os.path.samefile(one, other)
    except OSError:
        return False
