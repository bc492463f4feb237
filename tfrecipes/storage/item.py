"""Where one sample is stored, and reading many such places with few requests."""

import contextlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import limits
from tfrecipes.base.text import format_size
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import in_threads

_BATCH_BYTES = 8 * 2**20
_BATCH_ITEMS = 512
_REMOTE_GAP = 2**17  # reading this much in vain costs less than another request
_SMALL = 2**14  # local items above this size gain nothing from sharing a read


class Item(NamedTuple):
    """A cheap, picklable pointer to one sample. Items are what is shuffled, split and sharded."""

    key: str  # unique, and the same wherever the input is kept; a relative path, say
    file: File
    offset: int = 0
    size: int | None = None  # None: the whole file
    split: str = "train"
    label: int | None = None
    data: Any = None  # whatever else the reader needs in order to read the sample

    @property
    def weight(self) -> int:
        return self.file.size if self.size is None else self.size

    def read(self) -> bytes:
        """The bytes that `file`, `offset` and `size` point to."""
        if self.weight > limits.get().record_size:
            raise DataError(
                f"{format_size(self.weight)} is more than one record may hold",
                "if the file is sound, raise max_record_size",
            )
        batch = _batch.get()
        data = batch.take(self) if batch else None
        return self.file.read(self.offset, self.size) if data is None else data

    def where(self) -> str:
        path = paths.shown(self.file.path)
        return path if self.size is None else f"{path}: {self.key}"


class _Batch:
    """Fetches all its items when the first is read. A reader that reads none pays nothing."""

    def __init__(self, items: list[Item]) -> None:
        self._items = items
        self._fetched: dict[int, bytes] | None = None

    def take(self, item: Item) -> bytes | None:
        if self._fetched is None:
            self._fetched = {}
            runs = list(_adjacent(self._items))
            if item.file.is_remote:
                in_threads(self._fetch, runs)
            else:
                for run in runs:
                    self._fetch(run)
        return self._fetched.pop(id(item), None)

    def _fetch(self, run: list[Item]) -> None:
        assert self._fetched is not None
        file, start = run[0].file, run[0].offset
        end = max(item.offset + item.weight for item in run)
        with contextlib.suppress(DataError):  # each item meets the error again, and is named
            data = file.read() if run[0].size is None else file.read(start, end - start)
            for item in run:
                self._fetched[id(item)] = data[
                    item.offset - start : item.offset - start + item.weight
                ]


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


def _adjacent(items: list[Item]) -> Iterator[list[Item]]:
    """Runs of items that one read can cover."""
    worthwhile = [
        item
        for item in items
        if (item.weight <= _BATCH_BYTES if item.file.is_remote else (item.size or _SMALL) < _SMALL)
    ]
    run: list[Item] = []
    for item in sorted(worthwhile, key=lambda item: (item.file.path, item.offset)):
        if run:
            gap = item.offset - run[-1].offset - run[-1].weight
            if item.file != run[-1].file or gap > (_REMOTE_GAP if item.file.is_remote else 2**12):
                yield run
                run = []
        run.append(item)
    if run:
        yield run


def read_ahead(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, and serve their `read` calls from coalesced, concurrent requests."""
    batch: list[Item] = []
    size = 0
    try:
        for item in items:
            if size + item.weight > _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
                _batch.set(_Batch(batch))
                yield from batch
                batch, size = [], 0
            batch.append(item)
            size += item.weight
        _batch.set(_Batch(batch))
        yield from batch
    finally:
        _batch.set(None)
