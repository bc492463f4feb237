"""Reads the columns of Parquet, MATLAB and NumPy tables, as the values that JSON Lines can hold."""

import errno
import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, Error, describe
from tfrecipes.base.limits import check_expansion
from tfrecipes.base.package import install_hint
from tfrecipes.base.text import first_few, to_text
from tfrecipes.storage.parquet import open_parquet, parquet_batches

Columns: TypeAlias = dict[str, list[Any]]  # equally long lists of cells, by name

_BATCH_ROWS = 4096


@contextmanager
def _library_errors(kind: str) -> Iterator[None]:
    """Turn a library's failure into `DataError`. On damaged files they raise nearly any type."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        # A system error does not mean damage, except that a wrong offset makes a seek invalid.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise DataError(f"not a valid {kind} file: {describe(error)}", "fetch it again") from error


def _read_parquet(stream: BinaryIO) -> Iterator[Columns]:
    size = stream.seek(0, io.SEEK_END)
    with _library_errors("Parquet"):
        file = open_parquet(stream)
        # pandas stores an unnamed index as a column.
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        if len(set(names)) < len(names):
            raise DataError(f"two columns are called {max(names, key=names.count)}", "rename one")
        for batch in parquet_batches(file, _BATCH_ROWS, size):
            yield {name: _arrow_cells(batch.column(name)) for name in names}


def _arrow_cells(column: Any) -> list[Any]:
    from pyarrow import types

    is_plain = types.is_integer(column.type) or types.is_string(column.type)
    return list(column.to_pylist() if is_plain else map(_to_cell, column.to_pylist()))


def _read_mat(stream: BinaryIO) -> Iterator[Columns]:
    try:
        from scipy.io import loadmat
    except ImportError:
        raise ConfigError("a .mat table needs SciPy", install_hint("scipy")) from None
    with _library_errors("MATLAB"):
        try:
            variables = loadmat(io.BytesIO(stream.read()), squeeze_me=True)
        except NotImplementedError:
            raise DataError("it is a MATLAB 7.3 file", "save it again with -v7") from None
        arrays = {name: value for name, value in variables.items() if not name.startswith("__")}
        columns = _as_columns(arrays)
    # MATLAB keeps whole numbers as doubles, too.
    for name, cells in columns.items():
        if all(type(cell) is float and cell.is_integer() for cell in cells):
            columns[name] = list(map(int, cells))
    yield _as_table(columns)


def _read_npz(stream: BinaryIO) -> Iterator[Columns]:
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    with _library_errors("NumPy"), np.lib.npyio.NpzFile(stream, allow_pickle=False) as arrays:
        assert arrays.zip is not None
        check_expansion(size, sum(member.file_size for member in arrays.zip.infolist()))
        columns = _as_columns(arrays)
    yield _as_table(columns)


def _as_columns(arrays: Mapping[str, Any]) -> Columns:
    """Return a column for each vector, each matrix and each field of a struct array."""
    columns: Columns = {}
    for name, value in arrays.items():
        array = np.atleast_1d(value)
        fields = {field: array[field] for field in array.dtype.names or ()} or {name: array}
        for field, values in fields.items():
            if values.ndim > 2:
                raise DataError(f"{field} is shaped {values.shape}, which is no column of a table")
            columns[f"{name}.{field}" if field in columns else field] = _to_cell(values)
    return columns


def _as_table(columns: Columns) -> Columns:
    """Return equally long columns. Lists of numbers that differ in length are stacked.

    Such lists hold the ids of each split, say. They become the columns `variable` and `value`.
    """
    lengths = {name: len(cells) for name, cells in columns.items()}
    if len(set(lengths.values())) <= 1:
        return columns
    values = [cell for cells in columns.values() for cell in cells]
    if all(type(value) is int for value in values):
        return {"variable": [n for n, cells in columns.items() for _ in cells], "value": values}
    listed = first_few(f"{name} has {length:,}" for name, length in lengths.items())
    raise DataError(f"its vectors differ in length: {listed}", "save the columns of one table")


def _to_cell(value: Any) -> Any:
    """Return a library's value as text, a number, None, or a list or dict of those."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(str) if value.dtype.kind == "M" else value).tolist()
    if isinstance(value, str):
        return value.strip()  # MATLAB pads the rows of a character matrix
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, bytes):
        return to_text(value)
    if isinstance(value, list | tuple):
        return list(map(_to_cell, value))
    if isinstance(value, dict):
        return {key: _to_cell(member) for key, member in value.items()}
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


# By file extension: the function that yields a file's rows, a batch of columns at a time.
BINARY_TABLES: dict[str, Callable[[BinaryIO], Iterator[Columns]]] = {
    ".parquet": _read_parquet,
    ".mat": _read_mat,
    ".npz": _read_npz,
}
