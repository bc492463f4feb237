"""Opens Parquet files, and turns what the library raises into errors that name the file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tfrecipes import DataError, File, Input

_BATCH_ROWS = 16


def parquet_files(source: Input) -> list[File]:
    if ".parquet" not in source.suffixes:  # spares a pass over the files
        return []
    return [file for file in source.files if file.name.lower().endswith(".parquet")]


@contextmanager
def opened(file: File, metadata: Any = None, *, named: bool = True) -> Iterator[Any]:
    """`metadata` spares reading the footer again. Without `named`, the caller says where."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            # With a buffer, a column is read a page at a time rather than whole.
            yield pq.ParquetFile(
                stream,
                metadata=metadata,
                buffer_size=2**20,
                pre_buffer=False,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # the machine's trouble, not the file's
            where = f"{file.path}: " * named
            raise DataError(f"{where}damaged Parquet: {error}", "fetch it again") from error


def rows_in(table: Any, groups: Iterable[int], names: list[str] | None = None) -> Iterator[Any]:
    for group in groups:
        count = 0
        for batch in table.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
            count += len(batch)
            yield from batch.to_pylist()
        # The header of a page has no checksum, and the library passes over one of unknown type.
        if count != table.metadata.row_group(group).num_rows:
            raise OSError(f"row group {group} has lost rows")
