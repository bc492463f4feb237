"""Picks the storage for a path."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextvars import copy_context
from typing import BinaryIO, Protocol, TypeVar

from tfrecipes.storage import local, paths, remote

T = TypeVar("T")
R = TypeVar("R")


class Store(Protocol):
    def stat(self, path: str) -> tuple[int, local.Stamp]: ...
    def is_folder(self, path: str) -> bool: ...
    def exists(self, path: str) -> bool: ...
    def sizes(self, folder: str) -> dict[str, int]: ...
    def walk(
        self, folder: str, skip: Callable[[str], bool]
    ) -> Iterator[tuple[str, int, local.Stamp]]: ...
    def glob(self, pattern: str) -> list[str]: ...
    def open_file(self, path: str) -> BinaryIO: ...
    def read(self, path: str) -> bytes: ...
    def publish(self, source: str, path: str) -> None: ...
    def move(self, source: str, path: str) -> None: ...

    def remove(self, path: str) -> None: ...


def store_for(path: str) -> Store:
    return remote if paths.is_url(path) else local


def in_threads(function: Callable[[T], R], values: Iterable[T], threads: int = 8) -> list[R]:
    """Map over I/O, whose waits overlap."""
    from concurrent.futures import ThreadPoolExecutor

    listed = list(values)
    if len(listed) < 2 or threads < 2:
        return [function(value) for value in listed]
    context = copy_context()
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(lambda value: context.copy().run(function, value), listed))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def canonical(path: str) -> str:
    """One spelling for a place: links followed, and a URL as its own file system reads it."""
    path = paths.normal(path)
    if paths.is_url(path):  # in a chain such as simplecache::s3://..., the last link holds the data
        path = paths.normal(path.rpartition("::")[2] if "::" in path.partition("[")[0] else path)
    if not paths.is_url(path):
        return os.path.realpath(path)
    protocol, inner = remote.resolved(path)
    return f"{protocol}://{posixpath.normpath('/' + inner).strip('/')}"


def is_same(one: str, other: str) -> bool:
    return _is_same(canonical(one), canonical(other))


def is_inside(path: str, folder: str) -> bool:
    """Whether it is that folder, or lies anywhere below it."""
    path, folder = canonical(path), canonical(folder)
    while not _is_same(path, folder):
        if (above := paths.parent(path)) == path or not above:
            return False
        path = above
    return True


def _is_same(one: str, other: str) -> bool:
    if one == other or paths.is_url(one) or paths.is_url(other):
        return one == other
    try:  # a second mount, or another letter case
        return os.path.samefile(one, other)
    except OSError:
        return False
