"""Parses tables as people, spreadsheets and libraries save them, and loses no row."""

import contextlib
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.file_names import JSON_LINES_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.tables.binary import BINARY_TABLES, Columns
from tfrecipes.builtin.readers.tables.dialects import Line, physical_lines, plain_lines, split_cells
from tfrecipes.builtin.rows.text import is_image_name, is_image_reference
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read
from tfrecipes.storage.text import decode_text, read_text, read_text_blocks

# What the column of each role is usually called, once simplified, in order of preference.
USUAL_COLUMNS = {
    "image": "image imagepath filename filepath file path imagename imagefile img imgpath imgname "
    "images filepaths imageid imgid photo picture id idcode name",
    "label": "label labels class classname classid classlabel category categoryid target "
    "diagnosis species breed y imageclasslabel labelname labelid categoryname",
    "split": "split set subset partition dataset usage",
}
HEADER_WORDS = frozenset(f"{USUAL_COLUMNS['image']} {USUAL_COLUMNS['label']}".split())
USE_PYTHON = "load it in Python and use tfrecipes.write"  # the hint for what is no table
_LINE_END = re.compile(r"\r\n|\r|\n")
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_HEAD_ROWS = 2**16  # the header and the width of a table are judged by this many
_BATCH_ROWS = 4096


class TableRow(NamedTuple):
    line: int
    cells: dict[str, Any]  # text or, in JSON Lines and binary tables, any JSON value
    error: str = ""  # why it could not be parsed

    def text(self, column: str) -> str:
        """Return a cell as text, which is empty if the row lacks the column."""
        value = self.cells.get(column)
        return "" if value is None else str(value)


class Table(NamedTuple):
    file: File
    columns: list[str]
    rows: list[TableRow]
    delimiter: str = ""
    has_header: bool = True

    @property
    def where(self) -> str:
        return paths.shown(self.file.path)


class RowBatch(NamedTuple):
    """Consecutive rows of a table, by column."""

    lines: Sequence[int]  # the number of each row
    columns: Columns
    errors: dict[int, str]  # why a row could not be parsed, by its number


class TableStream(NamedTuple):
    """A table whose rows are parsed as they are needed, by `batches` or by `rows`."""

    columns: list[str]  # in JSON Lines, later rows may add to it
    batches: Iterator[RowBatch]
    delimiter: str = ""
    has_header: bool = True

    def rows(self) -> Iterator[TableRow]:
        """Yield the rows one at a time."""
        for lines, columns, errors in self.batches:
            for line, *cells in zip(lines, *columns.values(), strict=True):
                yield TableRow(line, dict(zip(columns, cells, strict=True)), errors.get(line, ""))


def normalize_column_name(column: str) -> str:
    """Return a column name in lower case without separators: `imageid` for `Image ID`."""
    return re.sub(r"[\W_]+", "", column.casefold())


def table_extension(path: str) -> str:
    """Return the extension that gives a table's format: `.csv` for `a.csv` and for `a.csv.gz`."""
    return paths.suffix(path.removesuffix(".gz"))


def usual_columns(columns: Sequence[str], role: str) -> list[str]:
    """Return the columns whose names are usual for a role, the likeliest first."""
    by_name = by_simple_name(columns)
    return [by_name[name] for name in USUAL_COLUMNS[role].split() if name in by_name]


def by_simple_name(columns: Sequence[str]) -> dict[str, str]:
    """Return `{normalised name: column}`. Of columns with one such name, the first is kept."""
    return {normalize_column_name(column): column for column in reversed(columns)}


def read_table(file: File, encoding: str | None = None) -> Table:
    """Return all the rows of `stream_table`. Raises `DataError` if there are none."""
    stream = stream_table(file, encoding)
    if not (rows := list(stream.rows())):
        raise DataError("the table has no rows").at(paths.shown(file.path))
    return Table(file, stream.columns, rows, stream.delimiter, stream.has_header)


def stream_table(
    file: File | InputFile, encoding: str | None = None, skip: int = 0, *, plain: bool = False
) -> TableStream:
    """Open a CSV, TSV, JSON Lines, label list, Parquet, .mat or .npz table, to be read once.

    Args:
        file: The table, which may be a member of an archive.
        encoding: The encoding of a text table. By default it is detected.
        skip: How many lines of a text table to ignore.
        plain: Only tabs separate the cells of a text table, and quotation marks are text.

    Raises:
        DataError: The table is malformed. Reading the rows may raise it too.
    """
    file = InputFile(file.name, file) if isinstance(file, File) else file
    extension = table_extension(file.name)
    blocks: Iterator[str] = iter(())
    if extension not in BINARY_TABLES:
        is_whole = skip or file.size is not None
        blocks = (
            iter([table_text(file, encoding, skip)])
            if is_whole
            else read_text_blocks(file.file, encoding)
        )
    text = next(blocks, "")
    with error_context(file.where):
        if extension in BINARY_TABLES:
            stream = TableStream([], _binary_batches(file, extension))
        elif text.startswith("PK\x03\x04"):
            raise DataError("it is a spreadsheet", "save it as CSV")
        elif re.match(r"\s*\[\s*\{", text):
            hint = f"save it as JSON Lines, or {USE_PYTHON}"
            raise DataError("it is one JSON array, not a table with a row on each line", hint)
        elif extension in JSON_LINES_EXTENSIONS or text.lstrip().startswith("{"):
            stream = TableStream([], _json_batches(chain([text], blocks)))
        else:
            stream = _parse_delimited(file.where(), text, blocks, plain)
        first = list(islice(stream.batches, 1))

    def batches() -> Iterator[RowBatch]:
        with error_context(file.where):
            for batch in chain(first, stream.batches):
                columns.extend(name for name in batch.columns if name not in known)
                known.update(batch.columns)
                yield batch

    columns = list(first[0].columns) if first else stream.columns
    known = set(columns)
    return stream._replace(columns=columns, batches=batches())


def table_text(file: InputFile, encoding: str | None = None, skip: int = 0) -> str:
    """Return a table's text, with its first `skip` lines blank, so that line numbers hold."""
    if file.size is None:
        text = read_text(file.file, encoding)
    else:
        with error_context(file.where):
            text = decode_text(file.read(), encoding)
    return "\n" * skip + "".join(_LINE_END.split(text, skip)[skip:]) if skip else text


def _binary_batches(file: InputFile, extension: str) -> Iterator[RowBatch]:
    """Yield the rows of a binary table, numbered from 1."""
    note_read(file.file.path)
    start = 1
    with file.file.inflated().open() if file.size is None else io.BytesIO(file.read()) as stream:
        for columns in BINARY_TABLES[extension](stream):
            end = start + max(map(len, columns.values()), default=0)
            yield RowBatch(range(start, end), columns, {})
            start = end


def _json_batches(blocks: Iterable[str]) -> Iterator[RowBatch]:
    lines = enumerate((line.rstrip("\r\n") for line in physical_lines(blocks)), 1)
    parsed = (_parse_json_line(number, line) for number, line in lines if line.strip())
    is_first = True
    while rows := list(islice(parsed, _HEAD_ROWS if is_first else _BATCH_ROWS)):
        if is_first and all(row.error for row in rows):
            raise DataError(rows[0].error, f"put one object on each line, or {USE_PYTHON}")
        names = dict.fromkeys(key for row in rows for key in row.cells)
        columns = {name: [row.cells.get(name) for row in rows] for name in names}
        errors = {row.line: row.error for row in rows if row.error}
        yield RowBatch([row.line for row in rows], columns, errors)
        is_first = False


def _parse_json_line(number: int, line: str) -> TableRow:
    try:
        cells = json.loads(line)
    except RecursionError:
        return TableRow(number, {}, "its JSON is nested too deeply")
    except ValueError as error:
        return TableRow(number, {}, f"not a line of JSON: {error}")
    if not isinstance(cells, dict):
        return TableRow(number, {}, "not a line of JSON: it is not an object")
    return TableRow(number, {k: v.strip() if isinstance(v, str) else v for k, v in cells.items()})


def _parse_delimited(where: str, text: str, more: Iterator[str], plain: bool) -> TableStream:
    with _quoting_errors():
        rest, delimiter = (plain_lines(text, more), "\t") if plain else split_cells(text, more)
        lines = list(islice(rest, _HEAD_ROWS))
    if not lines:
        return TableStream([], iter(()))
    start = _table_start(lines)
    has_header = not any(map(is_image_reference, lines[start].cells))
    first_rows = lines[start + 1 :] if has_header else lines[start:]
    header = lines[start].cells if has_header else _default_header(first_rows)
    names = {i: name for i, name in enumerate(header) if name and not name.startswith("Unnamed: ")}
    if repeated := [name for name, times in Counter(names.values()).items() if times > 1]:
        raise DataError(f"two columns are called {repeated[0]}", "rename one")
    may_have_comments = bool(names.keys() - {0})
    too_many = f"it has more cells than the header; quote any that hold {delimiter!r}"
    width = max(names, default=0) + 1
    first_short: int | None = None  # the number of the first line that lacks cells

    def to_batch(lines: list[Line]) -> RowBatch:
        nonlocal first_short
        body = [
            line
            for line in lines
            if line.cells != header
            and not (may_have_comments and line.cells[0][:1] == "#" and _is_comment(line.cells))
        ]
        cells = list(zip_longest(header, *[line.cells for line in body], fillvalue=""))
        for i in range(1, len(header)):  # the first is the index that pandas writes
            if not header[i] and any(cells[i]):
                note(f"{where}: column {i + 1} has no name, and was ignored")
        too_long = body if len(cells) > len(header) else []
        errors = {line.number: too_many for line in too_long if any(line.cells[len(header) :])}
        if short := [line for line in body if len(line.cells) < width]:
            errors |= _merged_cells(short, body, header[:width])
            numbers = (line.number for line in short if line.number not in errors)
            first_short = first_short or next(numbers, None)
        if first_short:
            note(f"{where}: rows such as line {first_short} lack cells, which are read as empty")
        return RowBatch(
            [line.number for line in body],
            {name: list(cells[i][1:]) for i, name in names.items()},
            errors,
        )

    def batches() -> Iterator[RowBatch]:
        yield to_batch(first_rows)
        with _quoting_errors():
            while lines := list(islice(rest, _BATCH_ROWS)):
                yield to_batch(lines)

    return TableStream(list(names.values()), batches(), delimiter, has_header)


def _merged_cells(short: list[Line], lines: list[Line], header: list[str]) -> dict[int, str]:
    """Return an error for each short row that has text where all whole rows have numbers."""
    whole = [line.cells for line in lines if len(line.cells) >= len(header)]
    numeric = [
        index
        for index in range(len(header))
        if whole and all(_NUMBER.fullmatch(cells[index]) for cells in whole)
    ]
    return {
        line.number: f"it has {len(line.cells)} cells of {len(header)}, and its {header[index]} is "
        f"{line.cells[index][:40]!r}, so a delimiter seems to be missing"
        for line in short
        for index in numeric
        if index < len(line.cells) and not _NUMBER.fullmatch(line.cells[index] or "0")
    }


@contextlib.contextmanager
def _quoting_errors() -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise DataError(str(error), "check its quotation marks") from error


def _table_start(lines: list[Line]) -> int:
    """Return the index of the header or first row. Titles above it fill fewer cells than rows."""
    usual = Counter(line.filled for line in lines).most_common(1)[0][0]
    start = next(
        i
        for i, line in enumerate(lines)
        if line.filled >= usual and not (line.cells[0].startswith("# ") and i + 1 < len(lines))
    )
    above = lines[start - 1].cells
    if start and not above[0] and all(above[1:]) and len(above) == len(lines[start].cells):
        start -= 1  # pandas gives its index column no name
    if _is_header(lines[start].cells):
        return start
    # But the header may have gaps, and so may the first rows, or most rows.
    candidates = [i for i, line in enumerate(lines) if not _is_comment(line.cells)]
    first_row = next((i for i in candidates if any(map(is_image_reference, lines[i].cells))), None)
    earlier = [i for i in candidates if i < (start if first_row is None else first_row)]
    if headers := [i for i in earlier if _is_header(lines[i].cells)]:
        return max(headers, key=lambda i: lines[i].filled)
    if first_row is None or start < first_row:
        return start
    if earlier and 2 * lines[earlier[-1]].filled > max(len(lines[first_row].cells), 2):
        return earlier[-1]
    return first_row


def _is_header(cells: list[str]) -> bool:
    return not any(map(is_image_reference, cells)) and not HEADER_WORDS.isdisjoint(
        map(normalize_column_name, cells)
    )


def _is_comment(cells: list[str]) -> bool:
    """Return whether a line is a comment. `#1.jpg` and `#1,` are rows with no label."""
    first = cells[0]
    if not first.startswith("#") or any(cells[1:]):
        return False
    is_row = is_image_name(first) or (len(cells) > 1 and " " not in first and first[-1:].isdigit())
    return first.startswith("# ") or not is_row


def _default_header(rows: list[Line]) -> list[str]:
    """Return `image` and `label` for two columns, or `image`, `column1` and so on for more."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    if width == 1:  # most rows lack their label
        width = max((len(row.cells) for row in rows if row.cells[-1]), default=1)
    width = max(width, len(rows[0].cells))
    image = next(i for i, cell in enumerate(rows[0].cells) if is_image_reference(cell))
    others = iter(["label"] if width == 2 else [f"column{n + 1}" for n in range(width)])
    return ["image" if i == image else next(others) for i in range(width)]
