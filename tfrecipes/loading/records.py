"""Someone's TFRecords, opened for reading."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError, NoImageError
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.containers.sidecars import read_sidecars
from tfrecipes.builtin.containers.tfrecord.files import find_record_files, read_record
from tfrecipes.builtin.containers.tfrecord.gaps import gaps
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.contracts.schema import Schema
from tfrecipes.model import example
from tfrecipes.model.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item, read_ahead
from tfrecipes.storage.paths import split_named


class Record(NamedTuple):
    """As much of a record as could be read."""

    item: Item
    features: Features | None = None
    sample: Sample | None = None
    error: DataError | None = None

    @property
    def is_damaged(self) -> bool:
        return self.error is not None and not isinstance(self.error, NoImageError)


class Records:
    def __init__(
        self, source: Input, split: str | None = None, schema: Schema | None = None
    ) -> None:
        self.source = source
        self.shards = find_record_files(source)
        self.gaps = list(gaps(source, self.shards))
        if split is not None:
            splits = {shard.split for shard in self.shards}
            split = split if split in splits else split_named(split) or split
            if split not in splits:
                raise ConfigError(f"{source} has no split {split}", did_you_mean(split, splits))
            self.shards = [shard for shard in self.shards if shard.split == split]
        self.labels, sidecars = read_sidecars(self.shards)
        schema = schema or Auto()
        adapt = getattr(schema, "with_sidecars", None)
        self.schema: Schema = adapt(sidecars) if adapt else schema

    def read(self, item: Item) -> Record:
        features = None
        try:
            features = example.parse(read_record(item))
            return Record(item, features, self.schema.read(dict(features)))
        except DataError as error:
            return Record(item, features, None, error)

    def read_each(self, items: Iterable[Item]) -> Iterator[Record]:
        return map(self.read, read_ahead(items))


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    if len(items) <= count:
        return list(items)
    # A fixed stride could keep step with classes that take turns.
    rng = random.Random(0)
    bounds = (index * len(items) // count for index in range(count + 1))
    return [items[rng.randrange(start, stop)] for start, stop in pairwise(bounds)]
