"""CSV, TSV and JSON Lines, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.features import Bytes, Feature, Floats, Ints, as_feature
from tfrecipes.storage import paths
from tfrecipes.storage.cells import unescape
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_text

ENDINGS = (".csv", ".tsv", ".jsonl", ".ndjson")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?")


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # text, or in JSON Lines any value
    fault: str = ""


class Table(NamedTuple):
    file: File
    columns: list[str]
    rows: list[Row]
    delimiter: str = ""


def simplified(column: str) -> str:
    """`Image ID`, `image_id` and `ImageId` are one name."""
    return re.sub(r"[\W_]+", "", column.casefold())


def read_table(file: File, encoding: str | None = None) -> Table:
    text = read_text(file, encoding)
    if text.startswith("PK\x03\x04"):
        raise DataError(f"{paths.shown(file.path)}: it is a spreadsheet", "save it as CSV")
    is_json = paths.suffix(file.name.removesuffix(".gz")) in (".jsonl", ".ndjson")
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
        except ValueError as error:
            rows.append(Row(line_number, {}, f"not a line of JSON: {error}"))
    if rows and all(row.fault for row in rows):
        raise DataError(f"{paths.shown(file.path)}: {rows[0].fault}", "put one object on each line")
    return Table(file, list(dict.fromkeys(key for row in rows for key in row.cells)), rows)


def _delimited(file: File, text: str) -> Table:
    where = paths.shown(file.path)
    hinted = re.match(r'"?sep=(.)"?[\r\n]', text)  # Excel's
    delimiter = hinted[1] if hinted else max("\t;,|", key=lambda d: _evenness(text[: 2**16], d))
    try:
        lines = _lines(text, delimiter, strict=True)[bool(hinted) :]
    except csv.Error as error:
        raise DataError(f"{where}: {error}", "check its quotation marks") from error
    if not lines:
        return Table(file, [], [])
    # Titles and comments above the header fill fewer cells than the rows below them.
    usual = Counter(sum(map(bool, cells)) for _, cells in lines).most_common(1)[0][0]
    start = next(
        i
        for i, (_, cells) in enumerate(lines)
        if sum(map(bool, cells)) >= usual and not (cells[0].startswith("# ") and i + 1 < len(lines))
    )
    above = lines[start - 1][1]
    if start and not above[0] and all(above[1:]) and len(above) == len(lines[start][1]):
        start -= 1  # pandas gives its index column no name
    header, body = lines[start][1], lines[start + 1 :]
    if any(paths.suffix(cell) in SUFFIXES for cell in header):  # there is no header
        first = next(i for i, cell in enumerate(header) if paths.suffix(cell) in SUFFIXES)
        names = iter(
            ["label"] if len(header) == 2 else [f"column{n + 1}" for n in range(len(header))]
        )
        header, body = (
            ["image" if i == first else next(names) for i in range(len(header))],
            lines[start:],
        )
    body = [(number, cells) for number, cells in body if cells != header]
    kept = {i: name for i, name in enumerate(header) if name and not name.startswith("Unnamed: ")}
    if repeated := [name for name, n in Counter(kept.values()).items() if n > 1]:
        raise DataError(f"{where}: two columns are called {repeated[0]}", "rename one")
    rows = []
    for number, cells in body:
        if cells[0].startswith("#") and not any(cells[1:]) and len(kept) > 1:
            continue
        spare = any(cells[len(header) :])
        fault = f"it has more cells than the header; quote any that hold {delimiter!r}" * spare
        rows.append(
            Row(number, {n: cells[i] if i < len(cells) else "" for i, n in kept.items()}, fault)
        )
    return Table(file, list(kept.values()), rows, delimiter)


def _lines(text: str, delimiter: str, *, strict: bool = False) -> list[tuple[int, list[str]]]:
    """The cells of each line that has any, with its number."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    lines, last = [], 0
    for cells in reader:
        if strict and reader.line_num > last + 1 and text.count('"') % 2:
            raise csv.Error(f"a quotation mark on line {last + 1} is never closed")
        if any(stripped := [_plain(cell) for cell in cells]):
            lines.append((last + 1, stripped))
        last = reader.line_num
    return lines


def _plain(cell: str) -> str:
    cell = cell.strip().strip("\u200b\ufeff")
    if cell.startswith('="') and cell.endswith('"'):  # Excel's ="007"
        return cell[2:-1]
    return unescape(cell)


def _evenness(text: str, delimiter: str) -> int:
    """How many lines a delimiter cuts into the same number of cells."""
    counts = Counter(len(cells) for _, cells in _lines(text, delimiter) if len(cells) > 1)
    return max(counts.values(), default=0)


def typer(column: str, values: Sequence[Any], european: bool) -> Callable[[Any], Feature]:
    """One kind for the column: whole numbers, numbers, or else text. A gap is an empty list."""
    if not all(isinstance(value, str) or value is None for value in values):
        return _json_typer(values)
    given = [value for value in values if not is_missing(value)]
    if given and all(_WHOLE.fullmatch(value) for value in given):
        return lambda value: Ints([] if is_missing(value) else [int(value)])
    dotted = [value for value in given if "." in value]
    if european and dotted and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value) for value in dotted):
        note(f"the column {column} stays text: {dotted[0]} could be a decimal, or thousands")
        return _as_text
    if given and all(_DECIMAL.fullmatch(value) for value in given):
        return lambda value: Floats([] if is_missing(value) else [float(value)])
    commas = [value for value in given if "," in value]
    if commas and all(_DECIMAL_COMMA.fullmatch(value) for value in given):
        if not all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", value) for value in commas):
            return lambda value: Floats(
                [] if is_missing(value) else [float(value.replace(",", "."))]
            )
        note(
            f"the column {column} stays text: {commas[0]} could hold a decimal comma, or thousands"
        )
    elif (odd := _odd_one_out(given)) is not None:
        note(f"the column {column} stays text, because {odd} is not a plain number")
    return _as_text


def _as_text(value: str | None) -> Feature:
    return Bytes([to_bytes(value or "")])


def _odd_one_out(values: list[str]) -> str | None:
    """A value that keeps a column of numbers from being one. Ids such as 007 are meant as text."""
    numeric = [v for v in values if re.fullmatch(r"\W{0,2}\d[\d\s.,'\u2019\uff0e]*\W{0,2}", v)]
    odd = [v for v in values if not _DECIMAL.fullmatch(v) and not (v.isascii() and v.isdecimal())]
    return odd[0] if odd and 2 * len(numeric) > len(values) else None


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in _MISSING)


def _json_typer(values: Sequence[Any]) -> Callable[[Any], Feature]:
    def members(value: Any) -> list[Any]:
        return [] if value is None else value if isinstance(value, list) else [value]

    flat = [member for value in values for member in members(value)]
    if all(isinstance(member, int) and abs(member) < 2**63 for member in flat):
        return lambda value: Ints(map(int, members(value)))
    if all(isinstance(member, int | float) for member in flat):
        return lambda value: Floats(map(float, members(value)))
    if all(isinstance(member, str) for member in flat):
        return lambda value: Bytes(map(to_bytes, members(value)))
    return lambda value: as_feature(value if isinstance(value, str) else json.dumps(value))
