"""Splits the text of a table into lines of cells, whatever its delimiter and quoting."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from tfrecipes.base.notes import note
from tfrecipes.builtin.rows.text import is_image_name, is_image_reference
from tfrecipes.storage.text import unescape

_EXTENSION_AND_SPACE = re.compile(r"(\.\w+) +")
_MARKUP = re.compile('["\u200b\ufeff]')  # all that `_clean_cell` looks for has one of these
_BACKSLASH_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_MAX_CELL = 2**31 - 1  # characters


class Line(NamedTuple):
    """The cells of one row, and the number of the line on which it starts."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """The number of cells that are not empty."""
        return sum(map(bool, self.cells))


def physical_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Return the lines of blocks of text, with their line ends."""
    return chain.from_iterable(io.StringIO(block, newline="") for block in blocks)


def plain_lines(text: str, more: Iterator[str]) -> Iterator[Line]:
    """Yield the lines as cells that only tabs separate, without blank lines and comments."""
    for number, line in enumerate(physical_lines(chain([text], more)), 1):
        if line.strip() and not line.startswith("# "):
            yield Line(number, [cell.strip() for cell in line.split("\t")])


def split_cells(text: str, more: Iterator[str]) -> tuple[Iterator[Line], str]:
    """Return the lines that have any cells, and their delimiter. Raises `csv.Error`.

    `text` is the table's first block, by which it is judged, and `more` has the others.
    """
    blocks = chain([text], more)
    if declared := re.match(r'"?sep=(.)"?[\r\n]', text):  # as Excel takes it
        return islice(_csv_lines(blocks, declared[1], check_quotes=True), 1, None), declared[1]
    if lines := _name_and_label_lines(text):
        later = "".join(more)
        return iter(_name_and_label_lines(text + later) if later else lines), " "
    delimiter = max("\t;,|", key=lambda delimiter: _count_regular_lines(text, delimiter))
    return _csv_lines(blocks, delimiter, check_quotes=True), delimiter


def split_name_and_label(line: str) -> list[str]:
    """Return the two cells of `cat/1.jpg 0`, which may hold spaces, or [] for any other line."""
    for match in _EXTENSION_AND_SPACE.finditer(line := line.strip()):
        name, label = line[: match.end(1)], line[match.end() :]
        if is_image_name(name):
            return [] if re.search(r"[\t;,|]", name) or label[0] in "\t;,|" else [name, label]
    return []


def _name_and_label_lines(text: str) -> list[Line]:
    """Parse lines of a name, a space and a label. Return [] for any other table."""
    lines = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if cells := split_name_and_label(line):
            name, label = cells
            # Several numbers are several cells, such as a box's, and no class.
            is_numeric = re.fullmatch(r"[-\d.\s]+", label)
            lines.append(Line(number, [name, *label.split()] if is_numeric else cells))
        elif line.strip() and not line.startswith("# "):
            if not lines:
                return []
            lines.append(Line(number, [line.strip()]))
    return lines


def _csv_lines(
    blocks: Iterable[str], delimiter: str, *, check_quotes: bool = False
) -> Iterator[Line]:
    """Yield the rows that have any cells. With `check_quotes`, report faulty quotation marks."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    physical, consumed = tee(
        _with_doubled_quotes(line, delimiter) if '\\"' in line else line
        for line in physical_lines(blocks)
    )
    # A cell that goes on after its closing quotation mark.
    overrun = re.compile(rf'(?:^|{re.escape(delimiter)}) *"[^"]*" *[^"\s{re.escape(delimiter)}]')
    has_warned = not check_quotes
    reader, last = csv.reader(physical, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        row_lines = list(islice(consumed, reader.line_num - last))
        if check_quotes and len(row_lines) > 1:
            _check_quotes(row_lines, delimiter, last + 1)
        needs_cleaning = _MARKUP.search(row_lines[0])  # most lines do not, and it is slow
        may_overrun = needs_cleaning and not has_warned and overrun.search(row_lines[0])
        if may_overrun and not _is_well_quoted(row_lines, delimiter):
            note(f"cells that go on after a quotation, as on line {last + 1}, lose its marks")
            has_warned = True
        if any(cleaned := list(map(_clean_cell if needs_cleaning else str.strip, cells))):
            yield Line(last + 1, cleaned)
        last = reader.line_num


def _is_well_quoted(lines: list[str], delimiter: str) -> bool:
    """Return whether the lines start with a row that follows CSV's rules for quotation marks."""
    trimmed = [re.sub(rf'" +(?={re.escape(delimiter)}|\r|$)', '"', line) for line in lines]
    try:
        next(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _with_doubled_quotes(line: str, delimiter: str) -> str:
    """Return a line in CSV's quoting, if it is valid only with backslashes as escapes."""

    def requote(cell: re.Match[str]) -> str:
        text = re.sub(r'\\(["\\])', r"\1", cell[1])
        return '"' + text.replace('"', '""') + '"'

    if _is_well_quoted([line], delimiter):
        return line
    requoted = _BACKSLASH_QUOTED.sub(requote, line)
    return requoted if _is_well_quoted([requoted], delimiter) else line


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """Raise `csv.Error` if a multi-line row comes from a quotation mark that is never closed."""
    # A swallowed row has its name and its delimiter inside the quotes. `b.jpg",` ends a real cell.
    starts = [line.partition(delimiter) for line in lines[1:]]
    swallowed = any(separator and is_image_reference(cell.strip()) for cell, separator, _ in starts)
    if swallowed or not _is_well_quoted(lines, delimiter):
        raise csv.Error(f"a quotation mark on line {number} is never closed")


def _clean_cell(cell: str) -> str:
    """Return a cell without spaces, invisible marks and spreadsheets' escapes."""
    cell = cell.strip().strip("\u200b\ufeff")
    if cell.startswith('="') and cell.endswith('"'):  # Excel's ="007"
        return cell[2:-1]
    return unescape(cell)


def _count_regular_lines(text: str, delimiter: str) -> int:
    """Return how many of the first lines a delimiter splits into the same number of cells."""
    widths = Counter(len(line.cells) for line in _csv_lines([text[: 2**16]], delimiter))
    return max((lines for width, lines in widths.items() if width > 1), default=0)
