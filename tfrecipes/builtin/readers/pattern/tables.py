"""Reads the files of one entry of `reader.tables` into columns."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, Literal

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.sidecars import read_concurrently
from tfrecipes.builtin.readers.pattern.matching import Matches, interned
from tfrecipes.builtin.readers.pattern.template import Template
from tfrecipes.builtin.readers.tables.binary import Columns
from tfrecipes.builtin.readers.tables.parsing import (
    RowBatch,
    normalize_column_name,
    stream_table,
    table_text,
)
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.storage.file import note_read
from tfrecipes.storage.text import decode_text, is_binary

_BATCH_LINES = 4096

# Applies `reader.values`, given a column's name, its cells, and whether it is a field of a path.
Normalize = Callable[[str, list[Any], bool], list[Any]]


@dataclass(frozen=True)
class JoinedTable:
    """One entry of `reader.tables`."""

    path: str
    line: str | None = None
    skip: int = 0
    index: str | None = None
    index_from: int = 0
    unmatched: Literal["error", "skip"] = "error"

    def __post_init__(self) -> None:
        fields = Template(self.path).fields + Template(self.line or "", is_line=True).fields
        if self.skip < 0:
            raise ConfigError("skip is a number of lines, and cannot be negative")
        if self.index in fields:
            raise ConfigError(f"index={self.index} is also a field", "give it a name of its own")


class JoinedRows:
    """The rows of all the files that one template matches, by column.

    A line that does not fit is a row too, with an error. So is an empty box file, with no values.
    Both have their path's fields, which may tell whose they are.
    """

    def __init__(self, matches: Matches, normalize: Normalize) -> None:
        self.name, self.files = matches.template.text, matches.files
        self.path_fields = {n: normalize(n, cells, True) for n, cells in matches.fields.items()}
        self.columns: Columns = {name: [] for name in self.path_fields}
        self.file_numbers, self.lines = array("I"), array("I")
        self.errors: dict[int, str] = {}  # by row
        self.empty: set[int] = set()  # the rows that stand for an empty file
        self.ambiguous_point_columns: set[str] = set()  # in which a point may mark thousands
        self._normalize = normalize

    def __len__(self) -> int:
        return len(self.lines)

    def add(self, file_number: int, batch: RowBatch) -> None:
        """Append rows of one file. A column that some files lack is None in their rows."""
        start, size, errors = len(self), len(batch.lines), dict(batch.errors)
        columns = {
            name: self._normalize(name, cells, name in self.path_fields)
            for name, cells in batch.columns.items()
        }
        for name, values in self.path_fields.items():
            value = values[file_number]
            for line, cell in zip(batch.lines, columns.get(name, ()), strict=False):
                if cell is not None and str(cell) != value:
                    errors.setdefault(line, f"its {name} is {cell}, but its path says {value}")
            columns[name] = [value] * size
        for name in columns:
            if name not in self.columns:
                self.columns[name] = [None] * start
        for name, cells in self.columns.items():
            cells += interned(columns[name]) if name in columns else repeat(None, size)
        if errors:
            self.errors |= {r: errors[n] for r, n in enumerate(batch.lines, start) if n in errors}
        self.file_numbers.extend(repeat(file_number, size))
        self.lines.extend(batch.lines)

    def file_of(self, row: int) -> InputFile:
        """Return the file that a row comes from."""
        return self.files[self.file_numbers[row]]

    def location_of(self, row: int) -> str:
        """Return a row's file, as a path below the input, and its line."""
        return f"{self.file_of(row).name}: line {self.lines[row]}"


def read_rows(
    table: JoinedTable,
    matches: Matches,
    normalize: Normalize,
    known: Collection[str],
    boxes: Collection[str],
) -> JoinedRows:
    """Read a table's files.

    Args:
        table: How to read them.
        matches: The files.
        normalize: It is applied to every column.
        known: The names that the recipe uses. A header may differ from them in case and spacing.
        boxes: The columns of boxes. If the table has them, an empty file means no boxes.
    """
    rows, empty_files = JoinedRows(matches, normalize), []
    line = Template(table.line, is_line=True) if table.line else None
    spellings = {normalize_column_name(name): name for name in known}
    if line:
        for name in line.fields:
            rows.columns.setdefault(name, [])
    for number, (file, text) in enumerate(_with_texts(matches.files, table.skip, bool(line))):
        start = len(rows)
        if line:
            batches = _line_batches(text, line)
        else:
            batches = _table_batches(file, table.skip, spellings, rows.ambiguous_point_columns)
        for batch in batches:
            if table.index:
                if table.index in batch.columns:
                    raise ConfigError(f"{file.where()} has a column {table.index}", "rename index")
                first = table.index_from + len(rows) - start
                batch.columns[table.index] = list(map(str, range(first, first + len(batch.lines))))
            rows.add(number, batch)
        if len(rows) == start:
            empty_files.append(number)
    if boxes and all(name in rows.columns for name in boxes):
        for number in empty_files:
            rows.empty.add(len(rows))
            rows.add(number, RowBatch([0], {}, {}))
    elif empty_files:
        note(f"{matches.files[empty_files[0]].where()} has no rows")
    if line:
        _check_parse_error_rate(line, rows)
        _check_stray_delimiters(line, rows)
    return rows


def companion_rows(column: str, matches: Matches, normalize: Normalize) -> JoinedRows:
    """Return a row for each file, with its fields and, under `column`, the file itself."""
    rows = JoinedRows(matches, normalize)
    rows.columns = {**rows.path_fields, column: list(matches.files)}
    rows.file_numbers.extend(range(len(matches.files)))
    rows.lines.extend(repeat(0, len(matches.files)))
    return rows


def companion_text(file: InputFile) -> str:
    """Return the text of a file in `reader.files`. Raises `DataError` if it is binary."""
    with error_context(file.where):
        data = file.file.inflated().read() if file.size is None else file.read()
        if is_binary(data):
            hint = "convert it to one of those, or remove it from reader.files"
            raise DataError("it is not text, an image or a .npy array", hint)
        return decode_text(data).strip()


def read_texts(files: list[InputFile], read: Callable[[InputFile], str]) -> Iterator[str]:
    """Yield the text of each file. Several are requested at once from a bucket."""
    for file in files:
        note_read(file.file.path)
    return read_concurrently(read, files)


def _with_texts(files: list[InputFile], skip: int, read: bool) -> Iterator[tuple[InputFile, str]]:
    """Return each file with its text, which is empty unless `read` is set."""
    texts = read_texts(files, lambda file: table_text(file, skip=skip))
    return zip(files, texts if read else repeat(""), strict=False)


def _line_batches(text: str, template: Template) -> Iterator[RowBatch]:
    """Yield the fields of the lines that are not blank, and an error for each misfit."""
    all_lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for start in range(0, len(all_lines), _BATCH_LINES):
        stripped = list(map(str.strip, all_lines[start : start + _BATCH_LINES]))
        numbers = list(compress(range(start + 1, start + 1 + len(stripped)), stripped))
        lines = list(filter(None, stripped))
        matches, errors = template.match_all(lines), {}
        if not all(matches):
            misfits = (
                (n, line) for n, line, m in zip(numbers, lines, matches, strict=True) if not m
            )
            errors = {
                n: f"{line[:80]!r} does not fit the template {template}" for n, line in misfits
            }
        yield RowBatch(numbers, template.columns(matches), errors)


def _table_batches(
    file: InputFile, skip: int, spellings: Mapping[str, str], ambiguous_point_columns: set[str]
) -> Iterator[RowBatch]:
    """Yield a table's rows under the recipe's spellings. May add to `ambiguous_point_columns`."""
    stream = stream_table(file, skip=skip)
    for batch in stream.batches:
        columns: Columns = {}
        for name, cells in batch.columns.items():
            usual = spellings.get(normalize_column_name(name), name)
            columns[name if usual in batch.columns or usual in columns else usual] = cells
        if stream.delimiter == ";":
            ambiguous_point_columns.update(columns)
        yield batch._replace(columns=columns)


def _check_parse_error_rate(line: Template, rows: JoinedRows) -> None:
    """Warn if over 10% of the lines, and more than two, do not match the template."""
    if len(rows.errors) > max(2, len(rows) // 10):
        warn_or_stop(f"{len(rows.errors):,} of {len(rows):,} lines do not fit the template {line}")


def _check_stray_delimiters(line: Template, rows: JoinedRows) -> None:
    """Raise if the last field has taken further cells, as `{id},{label}` does from `a,cat,7`."""
    last = re.search(r"([,;|])\{(\w+)\}$", line.text)
    if not last or last[2] == CAPTION:
        return
    delimiter, field = last.groups()
    for row, cell in enumerate(rows.columns[field]):
        if cell and delimiter in cell:
            raise ConfigError(
                f"{rows.location_of(row)}: its {field} would be {cell[:80]}",
                f"if that is several cells, end the template with {delimiter}*; "
                f"if it is one, write {{{field}:.+}}",
            )
