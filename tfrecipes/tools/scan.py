"""Applies a function to each sample of an input, on every core, for tools that write no dataset."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, Self, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Drop
from tfrecipes.base.limits import using
from tfrecipes.base.text import redact
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.items import Action
from tfrecipes.engine.fitting import open_context
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.model.records.example import Record
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.dataset import StoredDataset, read_sample

T = TypeVar("T")

# Shards are listed in batches, since listing may download or inflate them onto the disk.
_BATCH_BYTES_PER_WORKER, _MAX_BATCH_BYTES, _BATCH_SHARDS_PER_WORKER = 2**27, 2**30, 64


class Unreadable(NamedTuple):
    """A sample that could not be read: its place in the input, and what is wrong with it."""

    where: str
    reason: str

    @classmethod
    def of(cls, context: Context, item: Item, error: DataError) -> Self:
        """Describe the error that a scan gave for an item."""
        return cls(redact(context.job.reader.optional.locate(item)), error.message)


@contextmanager
def open_input(job: Job, source: Input, observer: Observer) -> Iterator[Context]:
    """List the input and start the workers, with a temporary folder in place of an output."""
    with work_folder(None) as work, open_context(job, source, work, observer) as context:
        yield context


@contextmanager
def open_for_scan(job: Job, source: Input, observer: Observer) -> Iterator[Context]:
    """Open an input, refuse settings that would change it, and warn of incomplete shards."""
    for name in ("transforms", "splits", "limit"):
        if getattr(job.settings, name):
            hint = "convert it first, and give the output"
            raise ConfigError(f"{name} has no effect here: the input is read as it is", hint)
    with open_input(job, source, observer) as context:
        if context.shards:
            for warning in context.shards.warnings():
                if warning not in observer.warnings:
                    observer.warn(warning)
        yield context


def scan(
    context: Context,
    action: Action[T],
    dataset: StoredDataset | None = None,
    limit: int | None = None,
) -> Iterator[tuple[Item, T | DataError]]:
    """Yield each item with the action's result or error, in the input's order, showing progress.

    Args:
        context: The open input.
        action: Runs in a worker, and is given its `Converter` and the item.
        dataset: A part of an input of records, such as one split. By default, all of it.
        limit: How many of an input's records to read, at most.
    """
    dataset, observer = dataset or context.shards, context.observer
    total = sum(shard.file.size for shard in dataset.files) if dataset else len(context.items())
    observer.start(0 if limit else total)
    try:
        for items, progress in batches(context, dataset, limit, whole=limit is None):
            for item, result in zip(items, context.map(action, items), strict=True):
                if not isinstance(result, Drop):  # the reader says that it is no sample
                    yield item, result
                observer.advance(progress / len(items), 1)
    finally:
        observer.stop()


def batches(
    context: Context, dataset: StoredDataset | None, limit: int | None = None, *, whole: bool
) -> Iterator[tuple[Sequence[Item], int]]:
    """Yield the items in batches, each with its share of the progress.

    A batch can be read until the next is asked for. `whole` says that all its items will be.
    """
    if dataset is None:
        items = context.items()
        yield items, len(items)
        return

    def list_shard(shard: ShardFile) -> list[Item]:
        return list(islice(dataset.records(shard, whole=whole), limit))

    groups = ([s] for s in dataset.files) if limit else _shard_groups(dataset, context.workers)
    for shards in groups:
        with tempfile.TemporaryDirectory(dir=context.scratch) as folder, using(scratch, folder):
            lists = in_threads(list_shard, shards, context.workers)
            batch = [item for listed in lists for item in listed]
            yield batch, sum(shard.file.size for shard in shards)
        if limit is not None and (limit := limit - len(batch)) == 0:
            return


def _shard_groups(dataset: StoredDataset, workers: int) -> Iterator[list[ShardFile]]:
    max_bytes = min(_MAX_BATCH_BYTES, _BATCH_BYTES_PER_WORKER * workers)
    group, size = [], 0
    for shard in dataset.files:
        group.append(shard)
        size += shard.file.size
        if size >= max_bytes or len(group) == _BATCH_SHARDS_PER_WORKER * workers:
            yield group
            group, size = [], 0
    if group:
        yield group


def sample_of(converter: Converter, record: Record) -> Sample:
    """Read a record with the job's schema. Raise `NoImageError` if that gives no sample."""
    schema = converter.job.schema
    return read_sample(record, schema.instance, schema)


def class_names(context: Context) -> Mapping[int, str]:
    """Return the class names, by the numbers that samples have before any offset is added."""
    return {number - context.job.label_offset: name for number, name in context.labels.items()}
