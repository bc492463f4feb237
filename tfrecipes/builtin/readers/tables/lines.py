"""Cuts text into lines and cells, and loses no line to a stray quotation mark."""

import contextlib
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator

from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage.text import unescape

Line = tuple[int, list[str]]  # its number, and its cells
_ENDING_AND_SPACE = re.compile(r"(\.\w+) +")


def is_image_name(cell: str) -> bool:
    return cell[cell.rfind(".") :].lower() in SUFFIXES


def cut(text: str) -> tuple[list[Line], str]:
    """The lines that have any cells, and their delimiter. Raises `csv.Error`."""
    if hinted := re.match(r'"?sep=(.)"?[\r\n]', text):  # Excel's
        return list(_lines(text, hinted[1], checked=True))[1:], hinted[1]
    if lines := _name_list(text):
        return lines, " "
    delimiter = max("\t;,|", key=lambda delimiter: _evenness(text, delimiter))
    return list(_lines(text, delimiter, checked=True)), delimiter


def name_and_label(line: str) -> list[str]:
    """The two cells of `cat/1.jpg 0`, either of which may hold spaces. Empty for other lines."""
    for match in _ENDING_AND_SPACE.finditer(line := line.strip()):
        name, label = line[: match.end(1)], line[match.end() :]
        if is_image_name(name):
            return [] if re.search(r"[\t;,|]", name) or label[0] in "\t;,|" else [name, label]
    return []


def _name_list(text: str) -> list[Line]:
    """Lines of a name, a space and a label. Empty for any other table."""
    lines = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if cells := name_and_label(line):
            # Several numbers are several cells, such as a box's, and no class.
            several = re.fullmatch(r"[-\d.\s]+", cells[1])
            lines.append((number, [cells[0], *cells[1].split()] if several else cells))
        elif line.strip() and not line.startswith("# "):
            if not lines:
                return []
            lines.append((number, [line.strip()]))
    return lines


def _lines(text: str, delimiter: str, *, checked: bool = False) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    physical = io.StringIO(text, newline="").readlines()
    reader, last = csv.reader(physical, delimiter=delimiter, skipinitialspace=True), 0
    for cells in reader:
        if checked and reader.line_num > last + 1:
            _check_quotes(physical[last : reader.line_num], delimiter, last + 1)
        if any(stripped := [_plain(cell) for cell in cells]):
            yield last + 1, stripped
        last = reader.line_num


def _check_quotes(lines: list[str], delimiter: str, number: int) -> None:
    """Of a row of several lines, since a stray mark swallows the rows below it."""
    first = [line.partition(delimiter) for line in lines[1:]]
    swallowed = any(parted and is_image_name(cell.strip('" ')) for cell, parted, _ in first)
    trimmed = [re.sub(rf'" +(?={re.escape(delimiter)}|\r|$)', '"', line) for line in lines]
    with contextlib.suppress(csv.Error):
        next(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
        if not swallowed:
            return
    raise csv.Error(f"a quotation mark on line {number} is never closed")


def _plain(cell: str) -> str:
    cell = cell.strip().strip("\u200b\ufeff")
    if cell.startswith('="') and cell.endswith('"'):  # Excel's ="007"
        return cell[2:-1]
    return unescape(cell)


def _evenness(text: str, delimiter: str) -> int:
    """How many of the first lines a delimiter cuts into the same number of cells."""
    counts = Counter(len(cells) for _, cells in _lines(text[: 2**16], delimiter) if len(cells) > 1)
    return max(counts.values(), default=0)
