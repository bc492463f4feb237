"""A job, with its input listed and its workers at hand."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from tfrecipes.base.errors import DataError, Drop, Error, describe
from tfrecipes.base.limits import limits, using
from tfrecipes.base.notes import collecting
from tfrecipes.base.processes.cores import usable_cores
from tfrecipes.contracts.executor import size_of
from tfrecipes.engine.execution.ranks import Rank, find_rank
from tfrecipes.engine.execution.tasks import Action, map_items
from tfrecipes.engine.job import AnyPlugin, Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.source.shards import ShardSet
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.scratch import scratch
from tfrecipes.storage.store import in_threads

T = TypeVar("T")


@dataclass
class Context:
    job: Job
    source: Input
    pool: Executor
    workers: int
    rank: Rank
    scratch: str
    observer: Observer
    shards: ShardSet | None = None  # of an input of records
    listed: Sequence[Item] = ()  # of any other
    labels: Mapping[int, str] = field(default_factory=dict)
    sidecars: Mapping[str, str] = field(default_factory=dict)

    def items(self) -> Sequence[Item]:
        if (shards := self.shards) is None:
            return self.listed
        threads = self.workers if not shards.files[0].file.is_remote else 16
        lists = in_threads(lambda file: list(shards.records(file)), shards.files, threads)
        return [item for items in lists for item in items]

    def map(self, action: Action[T], items: Sequence[Item]) -> Iterator[T | DataError | Drop]:
        return map_items(self.pool, self.workers, self.job, action, items)


def rank_of(job: Job) -> Rank:
    return find_rank(job.settings.launcher, job.settings.rank, job.settings.world_size)


@contextlib.contextmanager
def open_context(job: Job, source: Input, folder: str, observer: Observer) -> Iterator[Context]:
    rank, workers = rank_of(job), job.settings.workers
    workers = workers if isinstance(workers, int) else usable_cores(rank.on_host)
    with contextlib.ExitStack() as stack:
        stack.enter_context(using(scratch, folder))
        stack.enter_context(using(limits, job.settings.limits))
        opened = _asking(job.executor, lambda: job.executor.instance.open(workers))
        pool = _asking(job.executor, lambda: stack.enter_context(opened))
        job = replace(job, scratch=folder)
        context = Context(job, source, pool, size_of(pool, workers), rank, folder, observer)
        with collecting() as notes:
            _asking(job.reader, lambda: _list_input(context))
        for message in notes:
            observer.warn(message)
        yield context


def _list_input(context: Context) -> None:
    job, reader = context.job, context.job.reader
    if container := reader.optional.input_container:
        context.shards = ShardSet(container, context.source, reader.optional.records_per_shard)
        context.labels, context.sidecars = context.shards.sidecars()
        schema = job.schema.holding(context.shards.adapt(job.schema.instance))
        context.job = replace(job, schema=schema)
    else:
        listing = reader.instance.scan(context.source)
        context.listed, context.labels = list(listing.items), listing.labels
        if not context.listed:
            raise DataError(f"{context.source}: {context.job.reader} found no samples")
        if len({item.key for item in context.listed}) < len(context.listed):
            raise Error(f"{context.job.reader} gave two samples the same key")
    transforms = list(context.job.transforms)
    for position, transform in enumerate(transforms):
        if map_labels := transform.optional.map_labels:
            fitted, labels = _asking(transform, partial(map_labels, context.labels))
            transforms[position] = transform.holding(fitted)
            if labels != context.labels:
                context.labels, context.sidecars = labels, {}
    context.job = replace(context.job, transforms=tuple(transforms))
    if offset := context.job.label_offset:
        context.labels = {number + offset: name for number, name in context.labels.items()}
        context.sidecars = {}  # they hold the old numbers


def _asking(plugin: AnyPlugin, action: Callable[[], T]) -> T:
    try:
        return action()
    except Error:
        raise
    except Exception as error:
        path = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        raise Error(f"{plugin} failed: {path}{describe(error)}") from error
