"""The Parquet container, with random access to rows through cached row groups."""

import base64
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any, ClassVar, Self

from tfrecipes import DataError, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    ChecksumFile,
    FinishedDataset,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    check_record_size,
    class_names,
    read_sidecars,
    sample_shards,
)
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import CATEGORY, LABEL, Fields, choose_fields
from tfrecipes_datasets.common.values import features_of, values_of, with_layout
from tfrecipes_datasets.foreign import BoxSpec, as_record
from tfrecipes_datasets.parquet import columns, writing
from tfrecipes_datasets.parquet.files import (
    RowStore,
    group_size,
    opened,
    parquet_files,
    rows_in,
    size_of,
)
from tfrecipes_datasets.parquet.reader import Parquet, Roles

_SAMPLED_BYTES, _LEAST_SAMPLED_GROUPS = 2**27, 4
_MOST_IN_MEMORY = 2**27  # bytes of a decoded group
_MOST_DECODINGS = 6  # of one group in a process; more suggests random access, so use the disk

_row_store = RowStore("parquet")
_decodings: Counter[tuple[File, int]] = Counter()
_last_group = threading.local()  # has a `key`, and its `rows` or a DataError


@dataclass(frozen=True)
class ParquetFiles:
    """Parquet files with embedded images and a dataset card, as on the Hugging Face hub."""

    fields: Fields = field(default=(), init=False)

    suffix: ClassVar = ".parquet"
    libraries: ClassVar = ("pyarrow",)

    def detect(self, source: Input) -> bool:
        """Return whether the files hold images. Unreadable ones count, so they are reported."""
        for file in parquet_files(source)[:4]:
            with suppress(DataError):
                footer = _footer_of(file)
                return footer.fields is not None or bool(columns.image_columns(footer.schema))
        return 2 * len(parquet_files(source)) >= len(source.files) > 0

    def find_shards(self, source: Input) -> list[ShardFile]:
        files = parquet_files(source)
        splits = card.splits_of(source, files)
        return [ShardFile(f, source.relative(f), s) for f, s in zip(files, splits, strict=True)]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        """Yield an item for each row, with its number as offset and its group's mean as size."""
        try:
            # Otherwise each worker would fetch every group that it has a row of.
            file = shard.file.spilled("copy")[0] if whole and shard.file.is_remote else shard.file
            footer = _footer_of(file)
        except DataError as error:
            yield Item(shard.key, shard.file, split=shard.split, data=error)
            return
        unpacked = sum(footer.sizes)
        for start, stop, size in zip(footer.starts, footer.starts[1:], footer.sizes, strict=False):
            weight = max(1, size * file.size // max(1, unpacked * (stop - start)))
            for row in range(start, stop):
                yield Item(f"{shard.key}#{row}", file, row, weight, shard.split)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        """Sample a few groups of each split, since a row costs as much to read as its group."""
        items, total = sample_shards(self, shards, seed, most)
        by_split: dict[str, dict[tuple[File, int], list[Item]]] = {}
        for item in items:
            group = _footer_of(item.file).group_of(item.offset) if item.size else -1
            by_split.setdefault(item.split, {}).setdefault((item.file, group), []).append(item)
        chosen = []
        for by_group in by_split.values():
            size = sum(_footer_of(file).sizes[group] for file, group in by_group if group >= 0)
            groups = list(by_group.values())
            affordable = len(groups) * _SAMPLED_BYTES // (len(by_split) * size + 1)
            count = min(len(groups), max(_LEAST_SAMPLED_GROUPS, affordable))
            chosen += [item for n in range(count) for item in groups[n * len(groups) // count]]
        return chosen, total

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for item in items:
            try:
                footer = _footer_of(item.file)
                yield _record_of_row(footer, _row_at(footer, item.offset), item.key)
            except DataError as error:
                yield error

    def locate(self, item: Item) -> str:
        return item._replace(key=f"row {item.offset}").where()

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        sidecars = read_sidecars(shards)
        for shard in shards:
            with suppress(DataError):
                footer = _footer_of(shard.file)
                labels = sidecars.labels or dict(enumerate(footer.class_names))
                return with_layout(sidecars._replace(labels=labels), footer.fields)
        return sidecars

    def with_records(self, records: Iterable[Record]) -> Self:
        fitted = type(self)()
        object.__setattr__(fitted, "fields", choose_fields(records))
        return fitted

    def pack(self, record: Record) -> bytes:
        return writing.pack_row(self.fields, values_of(self.fields, record))

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        records = (record for part in parts for record in part.records())
        return self.assemble_stream(records, shard, parts[0].path + self.suffix)

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        with ChecksumFile(path) as file:
            highest = writing.write(file, self.fields, class_names(shard.labels), records)
        return Assembled(path, {}, file.crc32c, card.summary_of(self.fields, highest))

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        return {card.CARD: card.write_card(dataset, writing.card_features)}


class _Footer:
    """A Parquet file's metadata: its row groups, its columns and their roles."""

    def __init__(self, file: File) -> None:
        self.file = file
        with opened(file, located=False) as table:
            self.metadata, self.schema = table.metadata, table.schema_arrow
            groups = list(map(self.metadata.row_group, range(table.num_row_groups)))
            self.sizes: list[int] = [group.total_byte_size for group in groups]
            self.starts: list[int] = list(accumulate((g.num_rows for g in groups), initial=0))
            if self.starts[-1] != self.metadata.num_rows:
                raise OSError("its footer disagrees with itself on the number of rows")
            _check_columns_agree(self.metadata.metadata or {}, self.schema)
        self.fields = columns.own_fields(self.schema)
        self.group_size = cache(partial(group_size, self.metadata))

    def group_of(self, row: int) -> int:
        """Return the number of the group that holds a row."""
        return bisect_right(self.starts, row) - 1

    @cached_property
    def has_text_labels(self) -> bool:
        return "string" in str(self.schema.field(self.roles.label).type)

    @cached_property
    def roles(self) -> Roles:
        return Parquet().roles_in(self.schema, self.file)

    @cached_property
    def box_spec(self) -> BoxSpec | None:
        return Parquet().box_spec_of(self.file)

    @cached_property
    def label_names(self) -> list[str]:
        """The class names of the label column."""
        return columns.class_list(self.schema, self.roles.label or "")

    @cached_property
    def class_names(self) -> list[str]:
        """The class names of the images, or else of their objects."""
        if self.fields is not None:
            keys = [LABEL, CATEGORY.replace(".", "/")]
        else:
            keys = [self.roles.label or "", (self.box_spec and self.box_spec.class_key) or ""]
        return next(filter(None, (columns.class_list(self.schema, key) for key in keys)), [])


_footer_of = lru_cache(1024)(_Footer)


def _check_columns_agree(metadata: dict[bytes, bytes], schema: Any) -> None:
    """Raise `OSError` if the two copies of the schema in a footer that we wrote differ."""
    import pyarrow as pa

    fields, copy = metadata.get(writing.OWN_KEY), (schema.metadata or {}).get(writing.OWN_KEY)
    if fields is None or b"ARROW:schema" not in metadata:
        return
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
    if fields != copy or (columns.own_fields(written) is not None and not written.equals(schema)):
        raise OSError("its footer disagrees with itself on the columns")


def _record_of_row(footer: _Footer, row: dict[str, Any], key: str) -> Record:
    """Return a row as a record: exactly as it was if we wrote it, or else by its roles."""
    if (fields := footer.fields) is not None:
        return Record(features=features_of(fields, writing.values_in(fields, row)))
    sample = Parquet().sample_of(footer.schema, footer.roles, row, key)
    if footer.roles.label:
        label, names = row[footer.roles.label], footer.label_names
        if isinstance(label, str) or (label is None and footer.has_text_labels):
            sample = sample.replace(text=label or "")
        else:
            label = -1 if label is None else int(label)
            text = names[label] if 0 <= label < len(names) else ""
            sample = sample.replace(label=label, text=text if names else None)
    return as_record(sample, footer.box_spec)


def _row_at(footer: _Footer, number: int) -> Any:
    """Return a row. Groups that are read in order stay in memory, and others go to the disk."""
    group = footer.group_of(number)
    footer.group_size(group).check()
    size, row = _sized_row(footer, group, number - footer.starts[group])
    check_record_size(size)
    return row


def _sized_row(footer: _Footer, group: int, position: int) -> Any:
    """Return a row's size and the row, from this thread's last group or from the disk cache."""
    key, decode = (footer.file, group), partial(_decode_group, footer, group)
    if getattr(_last_group, "key", None) != key:
        _last_group.key = _last_group.rows = None  # so that two groups are never in memory
        _decodings[key] += 1
        try:
            if _decodings[key] <= _MOST_DECODINGS and footer.sizes[group] <= _MOST_IN_MEMORY:
                _last_group.rows = _list_if_small(decode())
            if _last_group.rows is None:
                _decodings[key] = _MOST_DECODINGS
                return _row_store.row(footer.file, group, position, decode)
        except DataError as error:
            _last_group.rows = error
        _last_group.key = key
    if isinstance(_last_group.rows, DataError):
        raise DataError(_last_group.rows.message, _last_group.rows.hint)
    return _last_group.rows[position]


def _decode_group(footer: _Footer, group: int) -> Iterator[tuple[int, Any]]:
    """Yield the size of each row of a group, and the row."""
    with opened(footer.file, footer.metadata, located=False) as table:
        for row in rows_in(table, [group]):
            yield size_of(row), row


def _list_if_small(sized_rows: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]] | None:
    """Return the rows as a list, or None once they prove too large to keep in memory."""
    kept, total = [], 0
    for size, row in sized_rows:
        if (total := total + size) > _MOST_IN_MEMORY:
            return None
        kept.append((size, row))
    return kept
