"""Applies functions to items in a worker, and isolates the items that crash the worker."""

import functools
import os
import pickle
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import REJECTIONS, DataError, Drop, Error
from tfrecipes.base.notes import collecting
from tfrecipes.base.processes import Worker
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.tasks import TaskRunner
from tfrecipes.engine.job import Job
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

T = TypeVar("T")
Action = Callable[[Converter, Any], T]
Pipeline = Sequence[Action[Any]]  # the first is given an item, and each other the previous result

_InProgress = tuple[Item, Any, list[str]]  # an item, its value so far, and its notes

_MAX_TASK_ITEMS = 256
_MAX_TASK_DOWNLOADS = 4096  # a task takes as long as its slowest download, however few it has
_BATCH_ITEMS, _BATCH_BYTES, _BATCH_SECONDS = 32, 2**21, 0.05


class ItemResult(NamedTuple):
    """The value or error that a pipeline produced for one item, and its warnings."""

    value: Any  # the result of the last action, or a DataError or a Drop
    notes: list[str]


def map_items(
    pool: Executor, workers: int, job: Job, action: Action[T], items: Sequence[Item]
) -> Iterator[T | DataError | Drop]:
    """Apply `action` to each item in the pool's workers, and yield the results in order.

    A `DataError` or `Drop` is yielded in place of its item's result. Other errors are raised.
    """
    step = max(1, min(_MAX_TASK_ITEMS, len(items) // (4 * workers)))
    if job.downloads:
        step = min(_MAX_TASK_DOWNLOADS, len(items) // workers + 1)
    calls = (
        functools.partial(_map_chunk, job.pickled, action, list(items[start : start + step]))
        for start in range(0, len(items), step)
    )
    for results in TaskRunner(pool, workers).map(calls):
        yield from results


def _map_chunk(job: bytes, action: Action[T], items: list[Item], isolated: bool) -> list[Any]:
    return [result.value for _, result in run_pipeline(job, [action], items, isolated)]


@functools.lru_cache(4)
def converter_for(job: bytes) -> Converter:
    """Return this process's converter for a pickled job, so that plugins keep what they load."""
    return Converter(pickle.loads(job))


def locate(job: Job, item: Item) -> str:
    """Return the item's location, as the job's reader words it for messages."""
    return str(job.reader.optional.locate(item))


def stored_bytes(items: Sequence[Item]) -> int:
    """Return the size of the items on disk, which is the compressed size in compressed files."""
    total = 0
    inflated_sizes: dict[File, int] = {}
    for item in items:
        file = item.file
        if file.spill is None:
            total += item.weight
            continue
        if file not in inflated_sizes:
            inflated_sizes[file] = max(1, file.content_size())
        # Offsets count inflated bytes. Rounding each end keeps the sum independent of the cuts.
        start, end, inflated = item.offset, item.offset + item.weight, inflated_sizes[file]
        total += end * file.size // inflated - start * file.size // inflated
    return total


def run_pipeline(
    job: bytes, pipeline: Pipeline, items: Sequence[Item], isolated: bool
) -> Generator[tuple[Item, ItemResult], None, None]:
    """Pass each item through the pipeline, and yield it with its result.

    When `isolated`, items go one at a time to a child process, so that a crash is one item's error.
    """
    if isolated:
        with closing(_IsolatedWorker()) as worker, closing(_downloaded(job, items)) as ready:
            yield from ((item, worker.run(job, pipeline, item)) for item in ready)
        return
    converter = converter_for(job)
    with converter.active(), closing(converter.prefetch(items)) as prefetched:
        yield from _run_in_batches(converter, pipeline, prefetched)


def _downloaded(job: bytes, items: Sequence[Item]) -> Generator[Item, None, None]:
    """Yield each item once any download of it is kept. A child would wait for each in turn."""
    loaded = converter_for(job).job
    if not loaded.downloads or loaded.download_mode == "preview":
        yield from items
        return
    converter = Converter(replace(loaded, download_mode="keep"))
    with converter.active():
        yield from converter.prefetch(items)


def run_one(job: bytes, pipeline: Pipeline, item: Item, isolated: bool) -> ItemResult:
    """Pass a single item through the pipeline."""
    ((_, result),) = run_pipeline(job, pipeline, [item], isolated)
    return result


def _run_in_batches(
    converter: Converter, pipeline: Pipeline, items: Iterator[Item]
) -> Iterator[tuple[Item, ItemResult]]:
    """Yield each item with its result, applying each action to a small batch at a time.

    Decoding sweeps Python's own code out of the processor's caches. Taking one image at a time
    through the whole pipeline makes a job about a tenth slower. This is also where a GPU codec's
    batch method would be called.
    """
    size = 1
    while True:
        started = time.perf_counter()
        batch = _apply(converter, pipeline[0], _next_batch(items, size))
        if not batch:
            return
        for action in pipeline[1:]:
            batch = _apply(converter, action, batch)
        yield from [(item, ItemResult(value, notes)) for item, value, notes in batch]
        # Slow images are large ones, which gain nothing and must not pile up in memory.
        affordable = _BATCH_SECONDS * len(batch) / (time.perf_counter() - started)
        size = max(1, int(min(_BATCH_ITEMS, affordable)))


def _next_batch(items: Iterator[Item], size: int) -> Iterator[_InProgress]:
    """Yield up to `size` items. It is lazy, since only the latest item's data is prefetched."""
    weight = 0
    for item in islice(items, size):
        yield item, item, []
        weight += item.weight
        if weight > _BATCH_BYTES:
            return


def _apply(
    converter: Converter, action: Action[Any], batch: Iterable[_InProgress]
) -> list[_InProgress]:
    """Apply an action to each value of a batch that is not yet an error."""
    results = []
    with collecting() as new_notes:
        for item, value, notes in batch:
            del new_notes[:]  # the previous item's, and those of reading ahead
            try:
                if not isinstance(value, REJECTIONS):
                    value = action(converter, value)
            except REJECTIONS as error:
                debugging = os.environ.get("TFRECIPES_DEBUG")
                value, notes = error if debugging else _without_traceback(error), []
            except Error as error:
                raise error.at(locate(converter.job, item)) from error
            else:
                notes = list(dict.fromkeys(notes + new_notes)) if new_notes else notes
            results.append((item, value, notes))
    return results


def _without_traceback(error: DataError | Drop) -> DataError | Drop:
    """Clear the error's traceback, which would keep the sample's pixels alive."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


class _IsolatedWorker:
    """A child process that runs one item at a time, and is replaced when it crashes."""

    def __init__(self) -> None:
        self._worker = Worker()

    def run(self, job: bytes, pipeline: Pipeline, item: Item) -> ItemResult:
        """Return the item's result, which is a `DataError` if it crashes two processes."""
        for _ in range(2):  # the first crash may have another cause
            try:
                result: ItemResult = self._worker.call(run_one, job, pipeline, item, False)
                return result
            except BrokenExecutor as crash:
                cause = str(crash)
                self._worker.close()
                self._worker = Worker()
        hint = "it may need more memory" if cause == "SIGKILL" else "another codec may read it"
        return ItemResult(DataError(f"it crashes the worker that reads it ({cause})", hint), [])

    def close(self) -> None:
        self._worker.close()
