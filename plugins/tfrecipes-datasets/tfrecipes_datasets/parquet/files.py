"""Opens Parquet files, and decodes their rows within the job's limits."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from tfrecipes import File, Input, digest_key, scratch_folder
from tfrecipes.containers import (
    DiskList,
    check_record_size,
    damage_error,
    open_parquet,
    parquet_batches,
)

_SHARD_NAME = re.compile(r"(?is).*\.parquet|(data-\d+-of-\d+|dataset)\.arrow")
_BATCH_ROWS, _BATCH_BYTES = 16, 2**26
_VALUE_BYTES = 4  # the least that Parquet decodes a number to


class GroupSize(NamedTuple):
    """The size of some columns of a row group, according to the file's footer."""

    rows: int
    stored: int
    unpacked: int  # a lower bound: a value in a dictionary counts once, however often it is used

    def check(self) -> None:
        """Raise `DataError` if the group is too large to decode."""
        check_record_size(self.unpacked, records=self.rows, stored=self.stored)


def parquet_files(source: Input) -> list[File]:
    """Return the input's Parquet files, and the Arrow files of `save_to_disk`."""
    if source.suffixes.keys().isdisjoint((".parquet", ".arrow")):  # spares a pass over the files
        return []
    return [file for file in source.files if _SHARD_NAME.fullmatch(file.name)]


def _arrow_as_parquet(file: File) -> File:
    """Return a Parquet copy of an Arrow stream, which the first process to need it writes."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = _scratch_path(f"{file.path} {file.size} {file.stamp}")
    if os.path.exists(path):
        return File.at(path)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        temporary = os.path.join(folder, "copy")
        with (
            file.open() as stream,
            pa.ipc.open_stream(stream) as batches,
            pq.ParquetWriter(temporary, batches.schema, compression="none") as writer,
        ):
            for batch in batches:
                writer.write_batch(batch, row_group_size=100)
        with suppress(FileExistsError):  # another process may be reading its own copy by now
            os.link(temporary, path)
    return File.at(path)


def _scratch_path(key: str) -> str:
    return os.path.join(scratch_folder(), digest_key(key))


@contextmanager
def opened(file: File, metadata: Any = None) -> Iterator[Any]:
    """Open a file as a `ParquetFile`, and turn what the library raises into a `DataError`.

    `metadata` is its footer, if that has been read already.
    """
    import pyarrow as pa

    try:
        with (_arrow_as_parquet(file) if file.name.endswith(".arrow") else file).open() as stream:
            yield open_parquet(stream, metadata)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise  # a system error does not mean that the file is damaged
        raise damage_error(file, f"damaged Parquet: {error}") from error


def group_size(metadata: Any, group: int, names: list[str] | None = None) -> GroupSize:
    """Return the size of a row group, or of those of its columns that have these names."""
    row_group, stored, unpacked = metadata.row_group(group), 0, 0
    prefixes = ("",) if names is None else tuple(f"{name}." for name in names)
    for number in range(row_group.num_columns):
        column = row_group.column(number)
        if f"{column.path_in_schema}.".startswith(prefixes):
            stored += column.total_compressed_size
            # Run-length encoding holds any number of equal values in a few bytes.
            unpacked += max(column.total_uncompressed_size, _VALUE_BYTES * column.num_values)
    return GroupSize(row_group.num_rows, stored, unpacked)


def rows_in(table: Any, groups: Iterable[int], names: list[str] | None = None) -> Iterator[Any]:
    """Yield each row of some groups as a dict. Raises `DataError` for a group over the limits."""
    for group in groups:
        size = group_size(table.metadata, group, names)
        size.check()
        # With a dictionary, every row of a batch could be as large as the whole group.
        affordable = max(_BATCH_BYTES, _BATCH_ROWS * size.stored) // max(1, size.unpacked)
        batch_rows = max(1, min(_BATCH_ROWS, affordable))
        for batch in parquet_batches(table, batch_rows, size.stored, [group], names):
            yield from batch.to_pylist()


def size_of(value: Any) -> int:
    """Return about how many bytes a decoded row, or one of its values, holds."""
    if isinstance(value, bytes | str):
        return len(value)
    if isinstance(value, dict):
        return sum(map(size_of, value.values()))
    if isinstance(value, list | tuple):
        is_numbers = bool(value) and isinstance(value[0], int | float)
        return _VALUE_BYTES * len(value) if is_numbers else sum(map(size_of, value))
    return _VALUE_BYTES


class RowStore:
    """Gives random access to rows, by decoding each group once into a scratch file.

    The workers of a machine share the files of stores that have the same name.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name or os.urandom(16).hex()

    def row(self, file: File, group: int, number: int, decode: Callable[[], Iterable[Any]]) -> Any:
        """Return row `number` of a group, calling `decode` only if the group is not yet on disk."""
        path = _scratch_path(f"{self._name} {file.path}{file.query} {file.stamp} {group}")
        if not os.path.exists(path):
            rows = DiskList[Any](path)
            for row in decode():
                rows.append(row)
            rows.save()
        return DiskList.load(path)[number]
