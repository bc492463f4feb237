"""Someone's shards, opened for reading."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.config.containers import container_of
from tfrecipes.contracts.conversion import Schema
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.source.shards import ShardSet
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

_BATCH = 512


class ReadRecord(NamedTuple):
    """As much of a record as could be read."""

    item: Item
    features: Features | None = None
    sample: Sample | None = None
    error: DataError | None = None

    @property
    def is_damaged(self) -> bool:
        return self.error is not None and not isinstance(self.error, NoImageError)


class StoredDataset:
    """Shards in any container, with the schema that reads them."""

    def __init__(
        self, source: Input, split: str | None = None, schema: Schema | None = None
    ) -> None:
        shards = ShardSet(container_of(source), source)
        self.source, self.gaps = source, shards.gaps()
        self.shards = shards if split is None else shards.of_split(split)
        with collecting(self.gaps):  # such as a list of classes that cannot be read
            self.gaps += filter(None, [self.shards.clash()])
            self.labels = dict(self.shards.sidecars().labels)
        self.schema = self.shards.adapt(schema or Auto())

    @property
    def container_name(self) -> str:
        kind = type(self.shards.container)
        if kind.__name__.lower() == TFRECORD:
            return TFRECORD
        from tfrecipes.config.registry import entries  # only now: loading plugins takes a while

        return next(name for name, entry in entries("container").items() if entry.value is kind)

    def layout_of(self, features: Features) -> Layout | None:
        """None under a plugin's schema."""
        return self.schema.layouts.of(features) if isinstance(self.schema, Auto) else None

    def locate(self, item: Item) -> str:
        return self.shards.optional.locate(item)

    def read(self, item: Item) -> ReadRecord:
        (record,) = self.shards.container.read([item])
        return self._taken_apart(item, record)

    def read_each(self, items: Iterable[Item]) -> Iterator[ReadRecord]:
        rest = iter(items)
        while batch := list(islice(rest, _BATCH)):
            yield from map(self._taken_apart, batch, self.shards.container.read(batch))

    def _taken_apart(self, item: Item, record: Record | DataError) -> ReadRecord:
        if isinstance(record, DataError):
            return ReadRecord(item, error=record)
        features = None
        try:
            features = record.features
            return ReadRecord(item, features, self.schema.read(dict(features)))
        except DataError as error:
            return ReadRecord(item, features, None, error)

    def compressions(self, shards: list[ShardFile]) -> dict[str, str]:
        """By path. Raises if not one of the files is a shard."""
        compression_of = self.shards.optional.compression_of

        def of(shard: ShardFile) -> str | DataError:
            try:
                return compression_of(shard) if compression_of else "none"
            except DataError as error:
                return DataError(f"{paths.shown(shard.file.path)}: {error.message}", error.hint)

        found = dict(zip((s.file.path for s in shards), in_threads(of, shards), strict=True))
        known = {path: kind for path, kind in found.items() if isinstance(kind, str)}
        if not known:
            raise next(error for error in found.values() if isinstance(error, DataError))
        return known
