"""Applies an action to items in a worker, and survives items that crash the worker."""

import functools
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import closing
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import DataError, Drop, Error
from tfrecipes.base.notes import collecting
from tfrecipes.base.processes.worker import Worker
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.storage.item import Item

T = TypeVar("T")
Action = Callable[[Converter, Any], T]
Stages = Sequence[Action[Any]]  # the first is given an item, and each other the result before it

ATTEMPTS = 4  # of a task whose worker dies
_BATCH_ITEMS, _BATCH_BYTES, _BATCH_SECONDS = 16, 2**21, 0.05


class Outcome(NamedTuple):
    value: Any  # what the last stage gave, or a DataError or a Drop
    notes: list[str]


@functools.lru_cache(4)
def converter_for(job: bytes) -> Converter:
    """Unpickled once in each process, so that plugins can keep what they load."""
    return Converter(pickle.loads(job))


def locate(job: Job, item: Item) -> str:
    return str(job.reader.optional.locate(item))


def outcomes(
    job: bytes, stages: Stages, items: Sequence[Item], isolated: bool
) -> Iterator[tuple[Item, Outcome]]:
    """When `isolated`, the work is done in a child process, so that a crash names its item."""
    if isolated:
        with closing(_Quarantine()) as quarantine:
            yield from ((item, quarantine.apply(job, stages, item)) for item in items)
        return
    converter = converter_for(job)
    with converter.active():
        yield from _in_batches(converter, stages, converter.fetching(items))


def _in_batches(
    converter: Converter, stages: Stages, items: Iterator[Item]
) -> Iterator[tuple[Item, Outcome]]:
    """A few small images pass each stage together.

    Decoding sweeps Python's own code out of the processor's caches. Taking one image at a time
    through all the stages makes the whole job about a tenth slower.
    """
    size = 1
    while True:
        started, batch, weight = time.perf_counter(), [], 0
        for item in items:
            batch.append((item, _apply(converter, stages[0], item, Outcome(item, []))))
            weight += item.weight
            if len(batch) >= size or weight > _BATCH_BYTES:
                break
        if not batch:
            return
        for stage in stages[1:]:
            batch = [(item, _apply(converter, stage, item, so_far)) for item, so_far in batch]
        yield from batch
        # Slow images are large ones, which gain nothing and must not pile up in memory.
        affordable = _BATCH_SECONDS * len(batch) / (time.perf_counter() - started)
        size = int(min(_BATCH_ITEMS, affordable))


def _apply(converter: Converter, stage: Action[Any], item: Item, so_far: Outcome) -> Outcome:
    if isinstance(so_far.value, DataError | Drop):
        return so_far
    with collecting(so_far.notes) as notes:
        try:
            return Outcome(stage(converter, so_far.value), notes)
        except (DataError, Drop) as error:
            debugging = os.environ.get("TFRECIPES_DEBUG")
            return Outcome(error if debugging else _without_frames(error), [])
        except Error as error:
            where = locate(converter.job, item)
            raise type(error)(f"{where}: {error.message}", error.hint) from error


def _without_frames(error: DataError | Drop) -> DataError | Drop:
    """A traceback would keep the sample's pixels alive."""
    error.__cause__ = error.__context__ = None
    return error.with_traceback(None)


def _apply_alone(job: bytes, stages: Stages, item: Item) -> Outcome:
    ((_, outcome),) = outcomes(job, stages, [item], isolated=False)
    return outcome


class _Quarantine:
    def __init__(self) -> None:
        self._worker = Worker()

    def apply(self, job: bytes, stages: Stages, item: Item) -> Outcome:
        for _ in range(2):  # the first death may be someone else's doing
            try:
                outcome: Outcome = self._worker.call(_apply_alone, job, stages, item)
                return outcome
            except BrokenExecutor as death:
                how = str(death)
                self._worker.close()
                self._worker = Worker()
        hint = "it may need more memory" if how == "SIGKILL" else "another codec may read it"
        return Outcome(DataError(f"it crashes the worker that reads it ({how})", hint), [])

    def close(self) -> None:
        self._worker.close()


def workers_keep_dying() -> Error:
    return Error(
        f"a task lost its worker {ATTEMPTS} times, and no sample is to blame",
        "the machine may be short of memory: try fewer workers",
    )


def _each(job: bytes, action: Action[T], items: list[Item], isolated: bool) -> list[Any]:
    return [outcome.value for _, outcome in outcomes(job, [action], items, isolated)]


def map_items(
    pool: Executor, workers: int, job: Job, action: Action[T], items: Sequence[Item]
) -> Iterator[T | DataError | Drop]:
    """The action's result for each item, in order."""
    step = max(1, min(256, len(items) // (4 * workers)))
    chunks = (list(items[start : start + step]) for start in range(0, len(items), step))
    running: list[tuple[list[Item], Future[list[Any]]]] = []
    while True:
        while len(running) < 2 * workers and (chunk := next(chunks, None)):
            running.append((chunk, pool.submit(_each, job.pickled, action, chunk, False)))
        if not running:
            return
        chunk, future = running.pop(0)
        for _ in range(ATTEMPTS - 1):
            if not isinstance(future.exception(), BrokenExecutor):
                break
            future = pool.submit(_each, job.pickled, action, chunk, True)
        if isinstance(future.exception(), BrokenExecutor):
            raise workers_keep_dying()
        yield from future.result()
