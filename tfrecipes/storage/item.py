"""Defines `Item`, the location of one sample, and batches the reads of nearby items."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from itertools import groupby
from operator import attrgetter, itemgetter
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
_position = attrgetter("file.path", "offset")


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
        batch = _batch.get()
        if batch and (data := batch.take(self)) is not None:  # it holds nothing over the limit
            return data
        if self.weight > limits.get().record_size:
            check_record_size(self.weight)
        return self.file.read(self.offset, self.size)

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
            weight = item.weight
            if size + weight > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
                _batch.set(_ReadAheadCache(batch))
                yield from batch
                batch, size = [], 0
            batch.append(item)
            size += weight
        _batch.set(_ReadAheadCache(batch))
        yield from batch
    finally:
        _batch.set(None)


_Span = tuple[int, int, Item]  # where an item starts and ends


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

    def _fetch(self, run: list[_Span]) -> None:
        (start, _, first), end = run[0], max(map(itemgetter(1), run))
        with contextlib.suppress(DataError):  # each item meets the error again, and reports it
            data = first.file.read() if first.size is None else first.file.read(start, end - start)
            for offset, stop, item in run:
                self._fetched[id(item)] = data[offset - start : stop - start]


_batch: ContextVar[_ReadAheadCache | None] = ContextVar("batch", default=None)


def _adjacent_runs(items: list[Item]) -> Iterator[list[_Span]]:
    """Yield runs of items that one read can cover."""
    largest = min(_BATCH_BYTES, limits.get().record_size)
    for file, in_file in groupby(sorted(items, key=_position), attrgetter("file")):
        if file.is_remote:
            gap, spans = _REMOTE_GAP, [(i.offset, i.offset + i.weight, i) for i in in_file]
        else:
            small = [i for i in in_file if i.size and i.size < _MAX_LOCAL_ITEM]
            gap, spans = _LOCAL_GAP, [(i.offset, i.offset + (i.size or 0), i) for i in small]
        run: list[_Span] = []
        reached = 0
        for start, end, item in spans:
            if end - start <= largest:
                if run and start - reached > gap:
                    yield run
                    run = []
                run.append((start, end, item))
                reached = end
        if run:
            yield run
