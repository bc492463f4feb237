"""Going through every sample of any input, on every core, for tools that write no dataset."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Drop
from tfrecipes.base.limits import using
from tfrecipes.base.text import redact
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.execution.items import Action
from tfrecipes.engine.fitting import open_context
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.model.classes import Class
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch
from tfrecipes.storage.store import in_threads

T = TypeVar("T")
_BATCH_BYTES = 2**28  # of shards that are listed, and perhaps inflated, at a time


class Unreadable(NamedTuple):
    where: str
    reason: str


@contextmanager
def opened(job: Job, source: Input, observer: Observer) -> Iterator[Context]:
    for name in ("transforms", "splits", "limit"):
        if getattr(job.settings, name):
            hint = "convert it first, and give the output"
            raise ConfigError(f"{name} has no effect here: the input is read as it is", hint)
    with work_folder(None) as work, open_context(job, source, work, observer) as context:
        if shards := context.shards:
            for warning in filter(
                None, [*shards.missing_shard_warnings(), shards.class_conflict()]
            ):
                observer.warn(warning)
        yield context


def survey(context: Context, action: Action[T]) -> Iterator[tuple[Item, T | DataError]]:
    """The action's result for each sample, in the input's order."""
    shards, observer = context.shards, context.observer
    observer.start(
        sum(shard.file.size for shard in shards.files) if shards else len(context.items())
    )
    try:
        for items, weight in batches(context):
            for item, found in zip(items, context.map(action, items), strict=True):
                if not isinstance(found, Drop):  # the reader says that it is no sample
                    yield item, found
                observer.advance(weight / len(items), 1)
    finally:
        observer.stop()


def batches(context: Context) -> Iterator[tuple[Sequence[Item], int]]:
    """The items, with their share of the progress. Each batch can be read until the next comes."""
    if (shards := context.shards) is None:
        yield (items := context.items()), len(items)
        return
    files, start, size = shards.files, 0, 0
    for stop, shard in enumerate(files, 1):
        size += shard.file.size
        if stop == len(files) or size >= _BATCH_BYTES:
            with tempfile.TemporaryDirectory(dir=context.scratch) as folder, using(scratch, folder):
                lists = in_threads(
                    lambda one: list(shards.records(one)), files[start:stop], context.workers
                )
                yield [item for items in lists for item in items], size
            start, size = stop, 0


def unreadable(context: Context, item: Item, error: DataError) -> Unreadable:
    return Unreadable(redact(context.job.reader.optional.locate(item)), error.message)


def names_as_read(context: Context) -> Mapping[int, str]:
    """The class names, by the numbers that samples have before any offset is written."""
    return {number - context.job.label_offset: name for number, name in context.labels.items()}


def named(found: Class, names: Mapping[int, str]) -> Class:
    """The names beside a dataset count for more than a record's own text."""
    return found if found.number not in names else Class(found.number, names[found.number or 0])
