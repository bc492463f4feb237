"""Opens and decodes Parquet with PyArrow, checking for damage and keeping to the job's limits."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.limits import check_expansion
from tfrecipes.base.package import install_hint


def open_parquet(stream: BinaryIO, metadata: Any = None) -> Any:
    """Return a PyArrow `ParquetFile` that verifies the checksums of the pages that have one.

    Args:
        stream: The file, which must stay open while the result is used.
        metadata: Its footer, if that has been read already.

    Raises:
        ConfigError: PyArrow is not installed.
        DataError: The file states more rows than `max_expansion` allows for its size.
    """
    try:
        from pyarrow import parquet
    except ImportError:
        raise ConfigError("a Parquet table needs PyArrow", install_hint("pyarrow")) from None
    size = stream.seek(0, os.SEEK_END)
    # With a buffer, a column is read a page at a time rather than whole.
    table = parquet.ParquetFile(
        stream,
        metadata=metadata,
        buffer_size=2**20,
        pre_buffer=False,
        page_checksum_verification=True,
    )
    check_expansion(size, 8 * table.metadata.num_rows)  # each row will be listed
    return table


def parquet_batches(
    table: Any,
    batch_rows: int,
    stored: int,
    groups: Sequence[int] | None = None,
    columns: Sequence[str] | None = None,
) -> Iterator[Any]:
    """Yield the rows of a file that `open_parquet` returned, as PyArrow record batches.

    Args:
        table: The file.
        batch_rows: The most rows in a batch.
        stored: The bytes that these groups and columns take in the file.
        groups: The numbers of the row groups to read. By default, all are read.
        columns: The names of the columns to read. By default, all are read.

    Raises:
        DataError: The rows decode to more than `max_expansion` allows.
        OSError: The file is damaged. PyArrow may raise its own errors too.
    """
    groups = range(table.num_row_groups) if groups is None else groups
    rows = decoded = 0
    for batch in table.iter_batches(batch_rows, groups, columns, use_threads=False):
        rows, decoded = rows + len(batch), decoded + batch.nbytes
        check_expansion(stored, decoded)
        yield batch
    # The header of a page has no checksum, and the library skips a page of unknown type.
    if rows != (stated := sum(table.metadata.row_group(group).num_rows for group in groups)):
        raise OSError(f"it has lost rows: {rows:,} of {stated:,} could be read")
