"""CSV, TSV and JSON Lines, as people and spreadsheets save them."""

import csv
import json
import re
from collections import Counter
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import JSON_LINES_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.tables.lines import Line, cut, is_image_name
from tfrecipes.builtin.readers.tables.names import KNOWN, simplified
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_text


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # text, or in JSON Lines any value
    fault: str = ""

    def text(self, column: str) -> str:
        value = self.cells.get(column)
        return "" if value is None else str(value)


class Table(NamedTuple):
    file: File
    columns: list[str]
    rows: list[Row]
    delimiter: str = ""
    has_header: bool = True

    @property
    def where(self) -> str:
        return paths.shown(self.file.path)


def read_table(file: File, encoding: str | None = None) -> Table:
    text = read_text(file, encoding)
    if text.startswith("PK\x03\x04"):
        raise DataError(f"{paths.shown(file.path)}: it is a spreadsheet", "save it as CSV")
    is_json = paths.suffix(file.name.removesuffix(".gz")) in JSON_LINES_EXTENSIONS
    table = (
        _json_lines(file, text)
        if is_json or text.lstrip().startswith("{")
        else _delimited(file, text)
    )
    if not table.rows:
        raise DataError(f"{paths.shown(file.path)}: the table has no rows")
    return table


def _json_lines(file: File, text: str) -> Table:
    rows = []
    for line_number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line)
            if not isinstance(cells, dict):
                raise ValueError("it is not an object")
            rows.append(
                Row(
                    line_number,
                    {k: v.strip() if isinstance(v, str) else v for k, v in cells.items()},
                )
            )
        except RecursionError:
            rows.append(Row(line_number, {}, "its JSON is nested too deeply"))
        except ValueError as error:
            rows.append(Row(line_number, {}, f"not a line of JSON: {error}"))
    if rows and all(row.fault for row in rows):
        raise DataError(f"{paths.shown(file.path)}: {rows[0].fault}", "put one object on each line")
    return Table(file, list(dict.fromkeys(key for row in rows for key in row.cells)), rows)


def _delimited(file: File, text: str) -> Table:
    where = paths.shown(file.path)
    try:
        lines, delimiter = cut(text)
    except csv.Error as error:
        raise DataError(f"{where}: {error}", "check its quotation marks") from error
    if not lines:
        return Table(file, [], [])
    start = _first_line(lines)
    header, body = lines[start][1], lines[start + 1 :]
    if headerless := any(map(is_image_name, header)):
        body = lines[start:]
        width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
        filled = max((len(cells) for _, cells in body if cells[-1]), default=1)
        header = _names_for(header, width if width > 1 else filled)
    kept = {i: name for i, name in enumerate(header) if name and not name.startswith("Unnamed: ")}
    if repeated := [name for name, n in Counter(kept.values()).items() if n > 1]:
        raise DataError(f"{where}: two columns are called {repeated[0]}", "rename one")
    body = [
        line
        for line in body
        if line[1] != header and not (kept.keys() - {0} and _is_comment(line[1]))
    ]
    for i in range(1, len(header)):  # the first is the index that pandas writes
        if not header[i] and any(any(cells[i : i + 1]) for _, cells in body):
            note(f"{where}: column {i + 1} has no name, and was passed over")
    rows = []
    for number, cells in body:
        spare = any(cells[len(header) :])
        fault = f"it has more cells than the header; quote any that hold {delimiter!r}" * spare
        rows.append(
            Row(number, {n: cells[i] if i < len(cells) else "" for i, n in kept.items()}, fault)
        )
    return Table(file, list(kept.values()), rows, delimiter, not headerless)


def _first_line(lines: list[Line]) -> int:
    """Of the table itself. Titles and comments above it fill fewer cells than its rows do."""
    usual = Counter(map(_filled, lines)).most_common(1)[0][0]
    start = next(
        i
        for i, (_, cells) in enumerate(lines)
        if sum(map(bool, cells)) >= usual and not (cells[0].startswith("# ") and i + 1 < len(lines))
    )
    above = lines[start - 1][1]
    if start and not above[0] and all(above[1:]) and len(above) == len(lines[start][1]):
        start -= 1  # pandas gives its index column no name
    if _is_header(lines[start][1]):
        return start
    # But the header may have gaps, and so may the first rows, or most rows.
    real = [i for i, (_, cells) in enumerate(lines) if not _is_comment(cells)]
    row = next((i for i in real if any(map(is_image_name, lines[i][1]))), None)
    earlier = [i for i in real if i < (start if row is None else row)]
    if headers := [i for i in earlier if _is_header(lines[i][1])]:
        return max(headers, key=lambda i: _filled(lines[i]))
    if row is None or start < row:
        return start
    wide = earlier and 2 * _filled(lines[earlier[-1]]) > max(len(lines[row][1]), 2)
    return earlier[-1] if wide else row


def _filled(line: Line) -> int:
    return sum(map(bool, line[1]))


def _is_header(cells: list[str]) -> bool:
    return not any(map(is_image_name, cells)) and not KNOWN.isdisjoint(map(simplified, cells))


def _is_comment(cells: list[str]) -> bool:
    """`#1.jpg` and `#1,` are rows with no label."""
    first = cells[0]
    is_row = is_image_name(first) or (len(cells) > 1 and " " not in first and first[-1:].isdigit())
    return first.startswith("#") and not any(cells[1:]) and (first.startswith("# ") or not is_row)


def _names_for(first_row: list[str], width: int) -> list[str]:
    """For a table with no header."""
    image = next(i for i, cell in enumerate(first_row) if is_image_name(cell))
    width = max(width, len(first_row))
    others = iter(["label"] if width == 2 else [f"column{n + 1}" for n in range(width)])
    return ["image" if i == image else next(others) for i in range(width)]
