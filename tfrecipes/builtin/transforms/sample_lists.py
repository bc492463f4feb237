"""Reads the files in which users list samples by name, for `select` and `relabel`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.tables.parsing import (
    HEADER_WORDS,
    Table,
    TableRow,
    normalize_column_name,
    read_table,
)
from tfrecipes.model.labels import setting_file
from tfrecipes.storage.text import read_text

_COLUMNS_HINT = "give it two columns, headed name and class"
_RECORD_KEY = re.compile(r".+#\d+")  # the name of a record that stores none


def normalize_name(name: str) -> str:
    """Return a sample's name in Unicode NFC, with forward slashes and no leading `./`."""
    return unicodedata.normalize("NFC", name.strip()).replace("\\", "/").removeprefix("./")


def read_names(setting: str, path: str) -> frozenset[str]:
    """Read a file with one sample name a line."""
    lines = read_text(setting_file(setting, path)).splitlines()
    return frozenset(filter(None, map(normalize_name, lines)))


def read_corrections(path: str, *, several: bool = False) -> dict[str, list[str]]:
    """Read `relabel.table` as `{sample name: classes}`. A sample has one, unless `several`."""
    lines: dict[str, dict[str, int]] = {}  # on which each sample is given each class
    for row, name, label in _correction_rows(read_table(setting_file("relabel.table", path)), path):
        if row.error or not name or not label:
            reason = row.error or f"it has no {'class' if name else 'name'}"
            raise DataError(f"{path}: line {row.line}: {reason}", "fix the row, or delete it")
        labels = lines.setdefault(normalize_name(name), {})
        labels.setdefault(label, row.line)
        if len(labels) > 1 and not several:
            first_label, first_line = next(iter(labels.items()))
            raise DataError(
                f"{path}: {name} is {first_label} on line {first_line}, "
                f"but {label} on line {row.line}",
                "delete one of them",
            )
    return {name: list(labels) for name, labels in lines.items()}


def _correction_rows(table: Table, path: str) -> Iterator[tuple[TableRow, str, str]]:
    """Yield each row of a table of corrections, with its sample name and its class."""
    columns = {normalize_column_name(column): column for column in table.columns}
    labels = [columns[word] for word in ("class", "label") if word in columns]
    if len(table.columns) == 2 and len(labels) < 2:  # in this order, unless a heading says not
        name, label = table.columns
        if name in labels or label == columns.get("name"):
            name, label = label, name
    elif "name" in columns and len(labels) == 1:
        name, label = columns["name"], labels[0]
    else:
        raise DataError(f"{path}: its columns are {first_few(table.columns)}", _COLUMNS_HINT)
    if _RECORD_KEY.fullmatch(name):  # what was taken for a header is the first row
        yield TableRow(1, {}), name, label
    elif HEADER_WORDS.isdisjoint(columns):
        raise DataError(f"{path}: {name},{label} may be its header or a row", _COLUMNS_HINT)
    for row in table.rows:
        yield row, row.text(name), row.text(label)


def match_warnings(lists: Mapping[str, Collection[str]], names: Iterable[str]) -> Iterator[str]:
    """Yield warnings about listed names that match no sample, or several.

    `lists` has the listed names by setting, and `names` those of all the samples.
    """
    matches, example = Counter[str](), ""
    if any(lists.values()):
        for name in map(normalize_name, names):
            example = example or name
            if any(name in listed for listed in lists.values()):
                matches[name] += 1
    for setting, listed in lists.items():
        if unmatched := sorted(name for name in listed if name not in matches):
            yield (
                f"{setting}: {count(len(unmatched), 'name')} matched no sample: "
                f"{first_few(unmatched)} (samples have names such as {example})"
            )
        if shared := sorted(name for name in listed if matches[name] > 1):
            how_many = count(len(shared), "name")
            yield f"{setting}: {how_many} matched several samples: {first_few(shared)}"
