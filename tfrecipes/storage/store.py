"""Picks the storage for a path."""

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
