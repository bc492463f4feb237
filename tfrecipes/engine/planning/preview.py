"""Shows the container a few converted records before the run."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tfrecipes.engine.context import Context, asking
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.engine.source.shards import evenly
from tfrecipes.model.records.example import Record
from tfrecipes.storage.item import Item

_SHARE = 10  # one in this many of `sample`, since every run pays for them
_LEAST_RECORDS = 8  # of each split


def with_fitted_container(context: Context) -> Job:
    job = context.job
    if (with_records := job.container.optional.with_records) is None:
        return job
    fitted = asking(job.container, partial(with_records, _records(context)))
    return replace(job, container=job.container.holding(fitted))


def _records(context: Context) -> Iterator[Record]:
    """They depend on input and settings alone. A bad sample is named when its turn comes."""
    for split in context.input_splits():
        wanted, found = max(_LEAST_RECORDS, context.job.settings.sample // _SHARE), 0
        while found < _LEAST_RECORDS:  # a transform may drop nearly everything
            items = _some_of(context, split, wanted)
            for result in context.map(Converter.preview, items):
                if isinstance(result, Record):
                    found += 1
                    yield result
            if len(items) < wanted:
                break
            wanted *= 8


def _some_of(context: Context, split: str, wanted: int) -> list[Item]:
    if context.shards:
        return evenly(context.shards.of_split(split).sample(most=8 * wanted)[0], wanted)
    items = context.items()
    return evenly(items.only(items.split_numbers == items.table.splits[split]), wanted)
