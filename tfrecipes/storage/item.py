"""Defines `Item`, the location of one sample, and batches the reads of nearby items."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import check_record_size, limits
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import in_threads

_BATCH_BYTES, _BATCH_ITEMS = 8 * 2**20, 512
# Reading this many bytes between two items costs less than another request, or system call.
_REMOTE_GAP, _LOCAL_GAP = 2**17, 2**12
_MAX_LOCAL_ITEM = 2**14  # bytes; larger local items gain nothing from sharing a read


class Item(NamedTuple):
    """A cheap, picklable pointer to one sample. Items are what is shuffled, split and sharded.

    Attributes:
        key: A name that is unique, and the same wherever the input is kept: a relative path, say.
        file: The file that holds the sample.
        offset: Where in the file the sample starts.
        size: Its length in bytes, or None for the whole file.
        split: The split that the input puts it in.
        label: Its class number, if that is known without reading it.
        data: Whatever else the reader needs in order to read the sample.
    """

    key: str
    file: File
    offset: int = 0
    size: int | None = None
    split: str = "train"
    label: int | None = None
    data: Any = None

    @property
    def weight(self) -> int:
        """The number of bytes that the sample takes in the input."""
        return self.file.size if self.size is None else self.size

    def read(self) -> bytes:
        """Return the item's bytes. Raises `DataError` if they are over `max_record_size`."""
        if self.weight > limits.get().record_size:
            check_record_size(self.weight)
        batch = _batch.get()
        data = batch.take(self) if batch else None
        return self.file.read(self.offset, self.size) if data is None else data

    def where(self) -> str:
        """Return the item's location, for a message."""
        path = paths.shown(self.file.path)
        return path if self.size is None else f"{path}: {self.key}"


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and serve their `read` calls from coalesced, concurrent requests."""
    batch: list[Item] = []
    size = 0
    try:
        for item in items:
            if size + item.weight > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
                _batch.set(_ReadAheadCache(batch))
                yield from batch
                batch, size = [], 0
            batch.append(item)
            size += item.weight
        _batch.set(_ReadAheadCache(batch))
        yield from batch
    finally:
        _batch.set(None)


class _ReadAheadCache:
    """A read-ahead cache, which fetches all its items when the first one is read."""

    def __init__(self, items: list[Item]) -> None:
        self._unfetched = items
        self._fetched: dict[int, bytes] = {}  # by the id of the item

    def take(self, item: Item) -> bytes | None:
        """Remove and return an item's cached bytes, or return None if they were not fetched."""
        if self._unfetched:
            runs, self._unfetched = _adjacent_runs(self._unfetched), []
            in_threads(self._fetch, runs, 8 if item.file.is_remote else 1)
        return self._fetched.pop(id(item), None)

    def _fetch(self, run: list[Item]) -> None:
        file, start = run[0].file, run[0].offset
        end = max(item.offset + item.weight for item in run)
        with contextlib.suppress(DataError):  # each item meets the error again, and reports it
            data = file.read() if run[0].size is None else file.read(start, end - start)
            for item in run:
                offset = item.offset - start
                self._fetched[id(item)] = data[offset : offset + item.weight]


_batch: ContextVar[_ReadAheadCache | None] = ContextVar("batch", default=None)


def _adjacent_runs(items: list[Item]) -> Iterator[list[Item]]:
    """Yield runs of items that one read can cover."""
    largest = min(_BATCH_BYTES, limits.get().record_size)
    worthwhile = [
        item
        for item in items
        if (
            item.weight <= largest
            if item.file.is_remote
            else (item.size or _MAX_LOCAL_ITEM) < _MAX_LOCAL_ITEM
        )
    ]
    run: list[Item] = []
    for item in sorted(worthwhile, key=lambda item: (item.file.path, item.offset)):
        if run:
            last = run[-1]
            gap = item.offset - last.offset - last.weight
            if item.file != last.file or gap > (_REMOTE_GAP if item.file.is_remote else _LOCAL_GAP):
                yield run
                run = []
        run.append(item)
    if run:
        yield run
