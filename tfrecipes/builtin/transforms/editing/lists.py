"""Users' lists of samples, and tables of their new classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.tables.names import KNOWN, simplified
from tfrecipes.builtin.readers.tables.parsing import Row, Table, read_table
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_text

_FORM = "give it two columns, headed name and class"
_PLACE = re.compile(r".+#\d+")  # the name of a record that stores none


def plain(name: str) -> str:
    """The same however a system spells its slashes and accents."""
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def read_names(setting: str, path: str) -> frozenset[str]:
    return frozenset(filter(None, map(plain, read_text(_file(setting, path)).splitlines())))


class Fix(NamedTuple):
    label: str
    line: int


def read_fixes(path: str) -> dict[str, Fix]:
    """By the sample's name."""
    fixes: dict[str, Fix] = {}
    for row, name, label in _rows(read_table(_file("relabel.table", path)), path):
        if row.fault or not name or not label:
            fault = row.fault or f"it has no {'class' if name else 'name'}"
            raise DataError(f"{path}: line {row.line}: {fault}", "mend the row, or delete it")
        first = fixes.setdefault(plain(name), Fix(label, row.line))
        if first.label != label:
            raise DataError(
                f"{path}: {name} is {first.label} on line {first.line}, "
                f"but {label} on line {row.line}",
                "delete one of them",
            )
    return fixes


def _rows(table: Table, path: str) -> Iterator[tuple[Row, str, str]]:
    headed = {simplified(column): column for column in table.columns}
    labels = [headed[word] for word in ("class", "label") if word in headed]
    if len(table.columns) == 2 and len(labels) < 2:  # in this order, unless a heading says not
        name, label = sorted(table.columns, key=lambda c: (c in labels, c != headed.get("name")))
    elif "name" in headed and len(labels) == 1:
        name, label = headed["name"], labels[0]
    else:
        raise DataError(f"{path}: its columns are {some(table.columns)}", _FORM)
    if _PLACE.fullmatch(name):  # what was taken for a header is the first row
        yield Row(1, {}), name, label
    elif KNOWN.isdisjoint(headed):
        raise DataError(f"{path}: {name},{label} may be its header or a row", _FORM)
    for row in table.rows:
        yield row, _cell(row, name), _cell(row, label)


def _cell(row: Row, column: str) -> str:
    value = row.cells.get(column)
    return "" if value is None else str(value)


def _file(setting: str, path: str) -> File:
    try:
        return File.at(path)
    except DataError as error:
        raise ConfigError(f"{setting}: {error.message}", "check the path") from error


def review(lists: Mapping[str, Collection[str]], names: Iterable[str]) -> Iterator[str]:
    """Warnings about each list, by its setting, given the names of all the samples."""
    matches, example = Counter[str](), ""
    for name in map(plain, names if any(lists.values()) else ()):
        example = example or name
        if any(name in listed for listed in lists.values()):
            matches[name] += 1
    for setting, listed in lists.items():
        if unmatched := sorted(name for name in listed if name not in matches):
            yield (
                f"{setting}: {count(len(unmatched), 'name')} matched no sample: {some(unmatched)} "
                f"(samples have names such as {example})"
            )
        if shared := sorted(name for name in listed if matches[name] > 1):
            yield f"{setting}: {count(len(shared), 'name')} matched several samples: {some(shared)}"
