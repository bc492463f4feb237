from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from tfrecipes import DataError, Input, Item
from tfrecipes.containers import (
    Assembled,
    FinishedDataset,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    class_names,
    read_sidecars,
    sample_shards,
)
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import CATEGORY, LABEL, Fields, choose
from tfrecipes_datasets.common.values import features_of, values_of, with_layout
from tfrecipes_datasets.foreign import as_record
from tfrecipes_datasets.parquet import columns, writing
from tfrecipes_datasets.parquet.files import parquet_files
from tfrecipes_datasets.parquet.groups import Footer, footer_of, row_at
from tfrecipes_datasets.parquet.reader import Parquet

_SAMPLED_BYTES, _LEAST_SAMPLED_GROUPS = 2**27, 4


@dataclass(frozen=True)
class ParquetFiles:
    """Parquet files with embedded images and a dataset card, as on the Hugging Face hub."""

    fields: Fields = field(default=(), init=False)

    suffix: ClassVar = ".parquet"
    libraries: ClassVar = ("pyarrow",)

    def detect(self, source: Input) -> bool:
        """A table without images is someone's list. One that cannot be read must be named."""
        for file in parquet_files(source)[:4]:
            with suppress(DataError):
                footer = footer_of(file)
                return footer.fields is not None or bool(columns.image_columns(footer.schema))
        return 2 * len(parquet_files(source)) >= len(source.files) > 0

    def find_shards(self, source: Input) -> list[ShardFile]:
        files = parquet_files(source)
        splits = card.splits_of(source, files)
        return [ShardFile(f, source.relative(f), s) for f, s in zip(files, splits, strict=True)]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        """An item's offset is the number of its row, and its size the mean of its group."""
        file = shard.file
        try:
            footer = footer_of(file)
        except DataError as error:
            yield Item(shard.key, file, split=shard.split, data=error)
            return
        unpacked = sum(footer.sizes)
        for start, stop, size in zip(footer.starts, footer.starts[1:], footer.sizes, strict=False):
            weight = max(1, size * file.size // max(1, unpacked * (stop - start)))
            for row in range(start, stop):
                yield Item(f"{shard.key}#{row}", file, row, weight, shard.split)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        """From a few groups of each split, since a row costs as much to read as its group."""
        items, total = sample_shards(self, shards, seed, most)
        groups: dict[str, dict[Any, list[Item]]] = {}
        for item in items:
            place = item.file, footer_of(item.file).group_of(item.offset) if item.size else -1
            groups.setdefault(item.split, {}).setdefault(place, []).append(item)
        chosen = []
        for own in groups.values():
            size = sum(footer_of(file).sizes[group] for file, group in own if group >= 0)
            affordable = len(own) * _SAMPLED_BYTES // (len(groups) * size + 1)
            count, lists = min(len(own), max(_LEAST_SAMPLED_GROUPS, affordable)), [*own.values()]
            chosen += [item for n in range(count) for item in lists[n * len(own) // count]]
        return chosen, total

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for item in items:
            try:
                footer = footer_of(item.file)
                yield _record(footer, row_at(footer, item.offset), item.key)
            except DataError as error:
                yield error

    def locate(self, item: Item) -> str:
        return item._replace(key=f"row {item.offset}").where()

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        beside = read_sidecars(shards)
        for shard in shards:
            with suppress(DataError):
                footer = footer_of(shard.file)
                labels = beside.labels or dict(enumerate(_class_names(footer)))
                return with_layout(beside._replace(labels=labels), footer.fields)
        return beside

    def with_records(self, records: Iterable[Record]) -> Self:
        fitted = type(self)()
        object.__setattr__(fitted, "fields", choose(records))
        return fitted

    def pack(self, record: Record) -> bytes:
        return writing.packed_row(self.fields, values_of(self.fields, record))

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        path = f"{parts[0].path}.parquet"
        rows = (row for part in parts for row in part.records())
        highest = writing.write(path, self.fields, class_names(shard.labels), rows)
        return Assembled(path, summary=card.summary_of(self.fields, highest))

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        return {card.CARD: card.write_card(dataset, writing.card_features)}


def _record(footer: Footer, row: dict[str, Any], key: str) -> Record:
    if (fields := footer.fields) is not None:
        return Record(features=features_of(fields, writing.values_in(fields, row)))
    sample = Parquet().sample_of(footer.schema, footer.roles, row, key)
    if footer.roles.label:
        label, names = row[footer.roles.label], footer.class_names
        if isinstance(label, str) or (label is None and footer.has_text_labels):
            sample = sample.replace(text=label or "")
        else:
            label = -1 if label is None else int(label)
            text = names[label] if 0 <= label < len(names) else ""
            sample = sample.replace(label=label, text=text if names else None)
    return as_record(sample, footer.style)


def _class_names(footer: Footer) -> list[str]:
    if footer.fields is not None:
        keys = [LABEL, CATEGORY.replace(".", "/")]
    else:
        keys = [footer.roles.label or "", (footer.style and footer.style.class_key) or ""]
    return next(filter(None, (columns.class_list(footer.schema, key) for key in keys)), [])
