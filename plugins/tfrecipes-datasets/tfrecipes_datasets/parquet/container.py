"""The Parquet container, with random access to rows through cached row groups."""

import base64
import pickle
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any, ClassVar, Self

from tfrecipes import DataError, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    ChecksumFile,
    FinishedDataset,
    ForeignLayout,
    ForeignRow,
    NewShard,
    Record,
    ShardFile,
    check_record_size,
    class_names,
    sample_shards,
)
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.base import ClassLists, FieldContainer, SourceLayout
from tfrecipes_datasets.common.fields import Fields
from tfrecipes_datasets.common.values import features_of, values_of
from tfrecipes_datasets.parquet import columns, writing
from tfrecipes_datasets.parquet.files import (
    RowStore,
    group_size,
    opened,
    parquet_files,
    rows_in,
    size_of,
)

_SAMPLED_BYTES, _LEAST_SAMPLED_GROUPS = 2**27, 4
_LEAST_IMAGE_BYTES = 256
_MOST_IN_MEMORY = 2**27  # bytes of a decoded group
_MOST_DECODINGS = 6  # of one group in a process; more suggests random access, so use the disk

_row_store = RowStore("parquet")
_decodings: Counter[tuple[File, int]] = Counter()
_last_group = threading.local()  # has a `key`, and its `rows` or a DataError


@dataclass(frozen=True)
class ParquetFiles(FieldContainer):
    """Parquet files with embedded images and a dataset card, as on the Hugging Face hub."""

    text_classes: Any = field(default=(), init=False, repr=False)

    suffix: ClassVar = ".parquet"
    files_in: ClassVar = staticmethod(parquet_files)
    libraries: ClassVar = ("pyarrow",)

    def detect(self, source: Input) -> bool:
        """Return whether the files hold images. Unreadable ones count, so they are reported."""
        files = parquet_files(source)
        for file in files[:4]:
            with suppress(DataError):
                footer = footer_of(file)
                if footer.fields is not None or any(k.endswith("/path") for k in footer.kinds):
                    return True
                # A table of labels or embeddings may lie beside images or tars.
                return footer.has_large_values and 2 * sum(f.size for f in files) > sum(
                    f.size for f in source.files
                )
        return 2 * len(files) >= len(source.files) > 0

    def fields_in(self, file: File) -> Fields | None:
        return footer_of(file).fields

    def rows_in(self, file: File) -> Iterator[ForeignRow]:
        with suppress(DataError):
            yield from footer_of(file).rows()

    def classes_in(self, file: File) -> tuple[ClassLists, str | None]:
        footer = footer_of(file)
        lists = footer.class_lists | (self.foreign.class_lists(file) if self.foreign else {})
        label = footer.label_column(lists)
        if label and label not in lists and self.text_classes:
            lists[label] = self.text_classes
        return lists, label

    def with_input(self, source: Input, config: str | None) -> Self:
        fitted = super().with_input(source, config)
        if fitted.foreign and fitted.layout.images:
            with suppress(DataError):
                lists, label = fitted.classes_in(first := fitted.foreign.main_file)
                if label not in lists and columns.label_type(footer_of(first).schema, label) is str:
                    labels = {shard.file: label for shard in fitted.foreign.shards}
                    return fitted._with(text_classes=text_classes(labels))
        return fitted

    def with_own_layout(self, side_files: Mapping[str, Sequence[File]]) -> "SourceColumns | None":
        import pyarrow as pa

        schemas = []
        if self.foreign:
            for shard in self.foreign.shards:
                with suppress(DataError):
                    schemas.append(footer_of(shard.file).schema)
        try:
            schema = pa.unify_schemas(
                sorted(schemas, key=len, reverse=True), promote_options="permissive"
            )
        except pa.ArrowException:  # one column has different types
            return None
        kept = SourceColumns.of(self, side_files)
        return kept and kept._with(schema=schema)

    def new_name(self, name: str) -> str:
        return name.removesuffix(".arrow") + self.suffix if name.endswith(".arrow") else name

    @property
    def stored_names(self) -> dict[str, str]:
        return {key: one.name.replace(".", "/") for one in self.fields for key in one.keys}

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        """Yield an item for each row, with its number as offset and its group's mean as size."""
        try:
            # Otherwise each worker would fetch every group that it has a row of.
            file = shard.file.spilled("copy")[0] if whole and shard.file.is_remote else shard.file
            footer = footer_of(file)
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
            group = footer_of(item.file).group_of(item.offset) if item.size else -1
            by_split.setdefault(item.split, {}).setdefault((item.file, group), []).append(item)
        chosen = []
        for by_group in by_split.values():
            size = sum(footer_of(file).sizes[group] for file, group in by_group if group >= 0)
            groups = list(by_group.values())
            affordable = len(groups) * _SAMPLED_BYTES // (len(by_split) * size + 1)
            count = min(len(groups), max(_LEAST_SAMPLED_GROUPS, affordable))
            chosen += [item for n in range(count) for item in groups[n * len(groups) // count]]
        return chosen, total

    def group_starts(self, shard: ShardFile) -> Sequence[int]:
        return footer_of(shard.file).starts[:-1]

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        is_run = len(items) > 1 and all(b.offset == a.offset + 1 for a, b in pairwise(items))
        for item in items:
            try:
                footer = footer_of(item.file)
                row = _row_at(footer, item.offset, run_length=len(items) if is_run else 0)
                if (fields := footer.fields) is None:
                    yield self._foreign_record(footer, item.key, row)
                else:
                    yield Record(features=features_of(fields, writing.values_in(fields, row)))
            except DataError as error:
                yield error

    def _foreign_record(self, footer: "_Footer", key: str, values: dict[str, Any]) -> Record:
        lists, label = self.classes_in(footer.file)
        if not (label and self.layout.images):
            return self.layout.record(footer.foreign_row(key, values))
        row = footer.foreign_row(key, values, (label,))
        return self.layout.record(row, *self.layout.label_of(values[label], lists.get(label, [])))

    def locate(self, item: Item) -> str:
        return item._replace(key=f"row {item.offset}").where()

    def pack(self, record: Record) -> bytes:
        return writing.pack_row(self.fields, values_of(self.fields, record))

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        with ChecksumFile(path) as file:
            highest = writing.write(file, self.fields, class_names(shard.labels), records)
        return Assembled(path, {}, file.crc32c, card.summary_of(self.fields, highest))

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        return {card.CARD: card.write_card(dataset, writing.card_features)}


class SourceColumns(SourceLayout, ParquetFiles):
    """Rewrites other people's Parquet files with their own schema."""

    schema: Any

    def _foreign_record(self, footer: "_Footer", key: str, values: dict[str, Any]) -> Record:
        row = footer.foreign_row("", values)
        return Record(features=self.layout.features(row), source=pickle.dumps(row))

    def pack(self, record: Record) -> bytes:
        return pickle.dumps(self.layout.refill(pickle.loads(record.source), record.features))

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        copies = self.read_side_files(shard)
        writing.write_as(path, self.schema, map(pickle.loads, records))
        return Assembled(path, copies)


class _Footer:
    """A Parquet file's metadata: its row groups, its columns and their roles."""

    def __init__(self, file: File) -> None:
        self.file = file
        with opened(file) as table:
            self.metadata, self.schema = table.metadata, table.schema_arrow
            groups = list(map(self.metadata.row_group, range(table.num_row_groups)))
            self.sizes: list[int] = [group.total_byte_size for group in groups]
            self.starts: list[int] = list(accumulate((g.num_rows for g in groups), initial=0))
            if self.starts[-1] != self.metadata.num_rows:
                raise OSError("its footer disagrees with itself on the number of rows")
            _check_columns_agree(self.metadata.metadata or {}, self.schema)
        self.fields = columns.stored_fields(self.schema)
        self.class_lists = columns.class_lists(self.schema)
        self.image_columns = columns.image_columns(self.schema)
        self.kinds = columns.kinds_of(self.schema)
        self.group_size = cache(partial(group_size, self.metadata))

    def group_of(self, row: int) -> int:
        """Return the number of the group that holds a row."""
        return bisect_right(self.starts, row) - 1

    @property
    def has_large_values(self) -> bool:
        """Whether a column is binary, or takes as many bytes a row as a small image does."""
        leaves = [self.metadata.schema.column(n) for n in range(self.metadata.num_columns)]
        is_binary = any(
            c.physical_type == "BYTE_ARRAY" and c.logical_type.type == "NONE" for c in leaves
        )
        size = self.group_size(0) if self.sizes else None
        return is_binary or bool(size and size.unpacked > _LEAST_IMAGE_BYTES * size.rows)

    def label_column(self, lists: ClassLists, skip: Collection[str] = ()) -> str | None:
        """Return `label`, or else the first column of one class, or else `labels`, or None."""
        types = {n: columns.label_type(self.schema, n) for n in ("label", *lists) if n not in skip}
        single = (name for name, kind in types.items() if kind in (int, str))
        several = (name for name in ("label", "labels") if name in lists and types.get(name))
        return next(chain(single, several), None)

    def labels_in(self, group: int, name: str | None) -> list[Any]:
        """Return the values of one column in a group, without reading any other."""
        if name is None or name not in self.schema.names:
            return [None] * self.metadata.row_group(group).num_rows
        group_size(self.metadata, group, [name]).check()
        with opened(self.file, self.metadata) as table:
            return list(table.read_row_group(group, [name]).column(0).to_pylist())

    def distinct_cells(self, name: str | None) -> set[Any]:
        """Return the distinct values of one column, with lists as tuples and without null."""
        cells = (cell for group in range(len(self.sizes)) for cell in self.labels_in(group, name))
        return {tuple(cell) if isinstance(cell, list) else cell for cell in cells} - {None}

    def foreign_row(self, key: str, values: Any, skip: Collection[str | None] = ()) -> ForeignRow:
        kinds = {k: kind for k, kind in self.kinds.items() if k.partition("/")[0] not in skip}
        return ForeignRow(key, values, kinds)

    def rows(self, skip: Collection[str] = ()) -> Iterator[ForeignRow]:
        """Yield the rows up to any damage, without the columns in `skip`."""
        names = [name for name in self.schema.names if name not in skip]
        with suppress(DataError), opened(self.file, self.metadata) as table:
            for values in rows_in(table, range(len(self.sizes)), names):
                yield self.foreign_row("", values, skip)


_cached_footer = lru_cache(1024)(_Footer)


def footer_of(file: File, *, located: bool = False) -> _Footer:
    """Return a file's footer. With `located`, an error starts with the file's path."""
    try:
        return _cached_footer(file)
    except DataError as error:
        raise (error.at(file.path) if located else error) from None


def text_classes(labels: Mapping[File, str | None]) -> list[str]:
    """Return the class names in each file's label column, or raise `DataError` if it has flags."""
    cells: set[Any] = set()
    for file, name in labels.items():
        with suppress(DataError):  # damage is reported when the rows are read
            if columns.label_type((footer := footer_of(file)).schema, name) in (str, list):
                cells |= footer.distinct_cells(name)
    return ForeignLayout.classes_of(next(filter(None, labels.values()), ""), cells)


def cached_row(footer: _Footer, group: int, position: int, skip: Collection[str]) -> Any:
    """Return a row from the disk cache, so that rows read in any order decode each group once."""
    names = [name for name in footer.schema.names if name not in skip]
    decode = partial(_decode_group, footer, group, names)
    size, row = RowStore(f"parquet {names}").row(footer.file, group, position, decode)
    check_record_size(size)
    return row


def _check_columns_agree(metadata: dict[bytes, bytes], schema: Any) -> None:
    """Raise `OSError` if the two copies of the schema in a footer that we wrote differ."""
    import pyarrow as pa

    fields, copy = metadata.get(writing.FIELDS_KEY), (schema.metadata or {}).get(writing.FIELDS_KEY)
    if fields is None or b"ARROW:schema" not in metadata:
        return
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(metadata[b"ARROW:schema"])))
    if fields != copy or (
        columns.stored_fields(written) is not None and not written.equals(schema)
    ):
        raise OSError("its footer disagrees with itself on the columns")


def _row_at(footer: _Footer, number: int, run_length: int) -> Any:
    """Return a row. Groups that are read in order stay in memory, and others go to the disk."""
    group = footer.group_of(number)
    (group_size := footer.group_size(group)).check()
    is_partial = run_length < group_size.rows  # a stream reads whole groups, epoch after epoch
    size, row = _sized_row(footer, group, number - footer.starts[group], is_partial)
    check_record_size(size)
    return row


def _sized_row(footer: _Footer, group: int, position: int, is_partial: bool) -> Any:
    """Return a row's size and the row, from this thread's last group or from the disk cache."""
    key, decode = (footer.file, group), partial(_decode_group, footer, group)
    if getattr(_last_group, "key", None) != key:
        _last_group.key = _last_group.rows = None  # so that two groups are never in memory
        _decodings[key] += 1 if is_partial else 0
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
        raise type(_last_group.rows)(_last_group.rows.message, _last_group.rows.hint)
    return _last_group.rows[position]


def _decode_group(
    footer: _Footer, group: int, names: list[str] | None = None
) -> Iterator[tuple[int, Any]]:
    """Yield the size of each row of a group, and the row."""
    with opened(footer.file, footer.metadata) as table:
        for row in rows_in(table, [group], names):
            yield size_of(row), row


def _list_if_small(sized_rows: Iterable[tuple[int, Any]]) -> list[tuple[int, Any]] | None:
    """Return the rows as a list, or None once they prove too large to keep in memory."""
    kept, total = [], 0
    for size, row in sized_rows:
        if (total := total + size) > _MOST_IN_MEMORY:
            return None
        kept.append((size, row))
    return kept
