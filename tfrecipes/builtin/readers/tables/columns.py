"""Which column holds the images, the classes and the splits, and what their cells mean."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean, some
from tfrecipes.builtin.readers.tables.lines import is_image_name
from tfrecipes.builtin.readers.tables.names import USUAL, simplified
from tfrecipes.builtin.readers.tables.parsing import Row, Table
from tfrecipes.storage import paths
from tfrecipes.storage.text import Verbatim

_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")


class Roles(NamedTuple):
    image: str
    label: str | None
    split: str | None


def roles_of(
    table: Table, image: str | None, label: str | None, split: str | None, taken: Sequence[str] = ()
) -> Roles:
    """From the columns that the user named, if any. Those `taken` have a role already."""
    image = column_for(table, "image", image)
    if image is None:
        hint = "name it with reader.image=COLUMN"
        raise ConfigError(
            f"{table.where}: no column of images among {some(table.columns, 12)}", hint
        )
    split = column_for(table, "split", split)
    found = None if label == "none" else column_for(table, "label", label, taken)
    rest = [column for column in table.columns if column not in (image, split, *taken)]
    if found is None and label is None and rest and paths.split_in(table.file.name) != "test":
        note(f"{table.where}: no column of labels among {some(rest)} (see reader.label)")
    if split is None and (flags := [c for c in rest if c != found and _flags_split(table, c)]):
        # Not taken unasked: is_valid may as well mean that the row is sound.
        note(f"{table.where}: if {flags[0]} marks a split, add reader.split={flags[0]}")
    return Roles(image, found, split)


def by_simple_name(table: Table) -> dict[str, str]:
    return {simplified(column): column for column in reversed(table.columns)}


def column_for(
    table: Table, role: str, given: str | None, taken: Collection[str] = ()
) -> str | None:
    columns = by_simple_name(table)
    if given is not None:
        found = given if given in table.columns else columns.get(simplified(given))
        if found is None and not (role != "image" and paths.split_in(table.file.name) == "test"):
            hint = did_you_mean(given, table.columns)
            raise ConfigError(f"{table.where} has no column {given}", hint)
        return found
    named = [columns[name] for name in USUAL[role].split() if name in columns]
    named = [column for column in named if column not in taken]
    if role == "image":  # what a column holds says more than what it is called
        of_files = (c for c in (*named, *table.columns) if _mostly(table, c, is_image_name))
        return next(of_files, named[0] if named else None)
    if role == "split":
        named = [c for c in named if simplified(c) == "split" or _mostly(table, c, _split_in)]
    return named[0] if named else None


_split_in = lru_cache(256)(paths.split_in)


def _mostly(table: Table, column: str, test: Callable[[str], object]) -> bool:
    values = [row.cells.get(column) for row in table.rows]
    return 2 * sum(isinstance(value, str) and bool(test(value)) for value in values) > len(values)


def _flags_split(table: Table, column: str) -> bool:
    values = (str(row.cells.get(column)).lower() for row in table.rows)
    return bool(paths.split_in(column)) and all(value in _YES + _NO for value in values)


def image_name(row: Row, column: str) -> str:
    name = row.cells.get(column)
    return "" if name is None else str(name)


def class_name(value: Any) -> str:
    if isinstance(value, list | dict):
        raise DataError(f"a label is {value}", "add reader.label=none to keep the column as it is")
    if value is None or value == "" or type(value) is Verbatim:
        return str(value or "")
    text = unicodedata.normalize("NFC", str(int(value) if isinstance(value, bool) else value))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a spreadsheet's 3.0


def note_look_alikes(names: Collection[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".,;")
        if (other := seen.setdefault(plain, name)) != name:
            note(f"classes that differ only in how they are typed were kept apart: {other}, {name}")
            return


def are_numbers(names: Collection[str]) -> bool:
    return all(re.fullmatch(r"0|[1-9]\d{0,17}|-1", name) for name in names)


def stated_split(row: Row, column: str | None) -> str | None:
    value = row.cells.get(column or "")
    return None if value in (None, "") else _split(str(value), column or "")


@lru_cache(256)
def _split(value: str, column: str) -> str:
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", value).lower()).strip("_")
    if name in _YES + _NO and (flagged := paths.split_in(column)):
        unflagged = "test" if flagged == "train" else "train"
        return flagged if name in _YES else unflagged
    return paths.split_named(name) or name
