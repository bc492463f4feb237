"""Gives standard names to the splits that paths and the cells of tables state."""

from collections.abc import Sequence
from typing import Any

from tfrecipes.base.notes import note
from tfrecipes.builtin.rows.text import note_merged_splits, parse_split
from tfrecipes.storage import paths

_HINT = "reader.values can give them other names, without a word such as train or test"


def split_of_field(text: str, column: str) -> str:
    """Return the split of a path's field. As in a folder's name, one word of it may say which."""
    return parse_split(paths.split_in(text) or text, column)


def name_field_splits(fields: list[Any], column: str) -> list[Any]:
    """Return the split of each path, given its field."""
    names = {text: split_of_field(text, column) for text in set(fields) if text}
    note_merged_splits(names, _HINT)
    return [names.get(text, text) for text in fields]


def name_cell_splits(tables: Sequence[list[Any]], column: str, *, match_paths: bool) -> None:
    """Replace the cells of each table's column of splits by the splits' names, in place.

    Cells are read as `csv` reads them. But they are read as fields of paths are if they must
    `match_paths`, or if that merges no splits, as with `train_set` and `test_set`.
    """
    texts = {text for cells in tables for text in set(cells) if text}
    names = {text: parse_split(text, column) for text in texts}
    as_fields = {text: split_of_field(text, column) for text in texts}
    if match_paths:
        names = as_fields
    elif len({*as_fields.values()}) == len({*names.values()}):
        if text := min((text for text in texts if as_fields[text] != names[text]), default=None):
            note(f"splits were named after one word, as {text} became {as_fields[text]}; {_HINT}")
        names = as_fields
    note_merged_splits(names, _HINT)
    for cells in tables:
        cells[:] = map(names.get, cells, cells)
