"""Infers the type of a table's column, and makes features of its cells.

A cell is text or, in JSON Lines and binary tables, any JSON value. All the cells of a column decide
its type, whether they are given at once or in batches.
"""

import ast
import json
import math
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import IntEnum, auto
from types import NoneType, UnionType
from typing import Any

from tfrecipes.base.nested import is_nested_list
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.rows.values import common_kind
from tfrecipes.model.records.features import Bytes, Feature, Features, Floats, Ints
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.storage.text import Verbatim

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_INTEGER = re.compile(r"[+-]?(0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?")
# Numbers whose separator may mark thousands as well as decimals.
AMBIGUOUS_POINT = re.compile(r"[1-9]\d{0,2}\.\d{3}")
AMBIGUOUS_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}")


def is_missing_cell(cell: Any) -> bool:
    """Return whether a cell is empty, or holds a placeholder such as `NA`."""
    return cell is None or (isinstance(cell, str) and cell.lower() in _MISSING)


class ColumnType(IntEnum):
    """What a column of a table holds. Each type can hold the cells of those before it."""

    INTS = auto()
    FLOATS = auto()
    TEXT = auto()
    TEXT_LISTS = auto()
    JSON = auto()  # values that no feature can hold, which are stored as JSON text

    @property
    def kind(self) -> type:
        """The kind of the column's features."""
        return {ColumnType.INTS: Ints, ColumnType.FLOATS: Floats}.get(self, Bytes)


def parse_column(
    column: str, cells: Sequence[Any], ambiguous_points: bool = False
) -> list[Feature]:
    """Return a feature for each cell, all of one kind: integers, floats or else text.

    A missing number is an empty list. With `ambiguous_points`, a point may mark thousands.
    """
    column_type = infer_column_type(column, cells, ambiguous_points)
    if column_type is ColumnType.JSON:
        cells = [cell if isinstance(cell, str) else json.dumps(cell) for cell in cells]
    elif column_type is ColumnType.TEXT_LISTS:
        cells = normalize_text_lists(column, cells)
    elif column == CAPTION:
        cells = ["" if cell is None else str(cell) for cell in cells]
    return list(map(CELL_PARSERS[column_type.kind], cells))


def parse_rows(
    rows: Sequence[Mapping[str, Any]], columns: Iterable[str], ambiguous_points: bool
) -> list[Features]:
    """Return the features of each row's cells in these columns, as `parse_column` makes them."""
    features: list[Features] = [{} for _ in rows]
    for column in columns:
        parsed = parse_column(column, [cells.get(column) for cells in rows], ambiguous_points)
        for row_features, feature in zip(features, parsed, strict=True):
            row_features[column] = feature
    return features


def infer_column_type(
    column: str,
    cells: Sequence[Any],
    ambiguous_points: bool,
    at_least: ColumnType = ColumnType.INTS,
) -> ColumnType:
    """Return the narrowest type that holds these cells. `at_least` is that of any earlier ones."""
    if column == CAPTION and not any(isinstance(c, dict) or is_nested_list(c) for c in cells):
        has_lists = any(isinstance(unquote_list(cell, str), list) for cell in cells)
        return max(at_least, ColumnType.TEXT_LISTS if has_lists else ColumnType.TEXT)
    types = set(map(type, cells))
    if not all(issubclass(one, str | NoneType) for one in types):
        return max(at_least, _json_column_type(cells))
    if at_least >= ColumnType.TEXT or Verbatim in types:
        return max(at_least, ColumnType.TEXT)
    texts = [cell for cell in cells if cell is not None and cell.lower() not in _MISSING]
    if texts and all(map(_INTEGER.fullmatch, texts)):
        return at_least
    is_float = texts and is_float_column(column, texts, ambiguous_points)
    return ColumnType.FLOATS if is_float else ColumnType.TEXT


def _json_column_type(cells: Sequence[Any]) -> ColumnType:
    """Return the type of a column in which some cells are JSON values other than text."""
    members = [cell for cell in cells if cell is not None]
    if list in map(type, members):
        members = [member for cell in members for member in _members_of(cell)]
    if float in map(type, members):  # among floats, an integer need not fit in 64 bits
        members = [float(m) if type(m) is int and abs(m) < 2**1000 else m for m in members]
    if (kind := common_kind(members)) in (Ints, Floats):
        return ColumnType.INTS if kind is Ints else ColumnType.FLOATS
    return ColumnType.TEXT_LISTS if kind is Bytes else ColumnType.JSON


def _members_of(cell: Any) -> list[Any]:
    return [] if cell is None else cell if isinstance(cell, list) else [cell]


def normalize_text_lists(column: str, cells: Sequence[Any]) -> list[Any]:
    """Return the cells of a `TEXT_LISTS` column, with [] for a missing one.

    A list of captions may also be written as text, as pandas writes it.
    """
    if column != CAPTION:
        return [[] if cell is None else cell for cell in cells]
    unquoted: Iterator[Any] = ([] if cell == "" else unquote_list(cell, str) for cell in cells)
    return [
        cell if isinstance(cell, str) else [str(t) for t in _members_of(cell) if t is not None]
        for cell in unquoted
    ]


def _parse_ints(cell: Any) -> Ints:
    if isinstance(cell, str):
        return Ints(() if cell.lower() in _MISSING else (int(cell),))
    return Ints((cell,) if type(cell) is int else map(int, _members_of(cell)))


def _parse_floats(cell: Any) -> Floats:
    if isinstance(cell, str):
        return Floats(() if cell.lower() in _MISSING else (float(cell.replace(",", ".")),))
    return Floats((cell,) if type(cell) is float else map(float, _members_of(cell)))


def _parse_bytes(cell: Any) -> Bytes:
    if isinstance(cell, str) or cell is None:
        return Bytes((to_bytes(cell or ""),))
    is_texts = isinstance(cell, list) and all(isinstance(member, str) for member in cell)
    return Bytes(map(to_bytes, cell if is_texts else [json.dumps(cell)]))


# By the kind of a column: the function that makes a feature of one of its cells.
CELL_PARSERS: dict[type, Callable[[Any], Feature]] = {
    Ints: _parse_ints,
    Floats: _parse_floats,
    Bytes: _parse_bytes,
}


def unquote_list(cell: Any, kind: type | UnionType = str | int | float) -> Any:
    """Return the list in a cell such as `["a", "b"]`, as pandas writes one, or else the cell."""
    if type(cell) is not str or not (cell.startswith("[") and cell.endswith("]")):
        return cell
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            members = parse(cell)
            if isinstance(members, list) and all(isinstance(m, kind) for m in members):
                return members
    return cell


def is_float_column(column: str, texts: list[str], ambiguous_points: bool) -> bool:
    """Return whether all cells are unambiguous floats. Warn if a mostly numeric column is not."""
    points = [text for text in texts if "." in text]
    if ambiguous_points and points and all(map(AMBIGUOUS_POINT.fullmatch, points)):
        note(f"the column {column} stays text: {points[0]} could be a decimal, or thousands")
        return False
    if all(map(is_decimal, texts)):
        return True
    commas = [text for text in texts if "," in text]
    if commas and all(map(_DECIMAL_COMMA.fullmatch, texts)):
        if not all(AMBIGUOUS_COMMA.fullmatch(text.lstrip("+-")) for text in commas):
            return True
        why = f"{commas[0]} could hold a decimal comma, or thousands"
        note(f"the column {column} stays text: {why}")
    elif outlier := _first_non_number(texts):
        shown = outlier if len(outlier) <= 40 else reprlib.repr(outlier)
        note(f"the column {column} stays text, because {shown} is not a plain number")
    return False


def is_decimal(text: str) -> bool:
    """Return whether text is a finite number, with a point before any fraction."""
    return bool(_DECIMAL.fullmatch(text)) and math.isfinite(float(text))


def _first_non_number(texts: list[str]) -> str | None:
    """Return the first non-number of a mostly numeric column, or None. Ids like 007 are ignored."""
    numeric = [t for t in texts if re.fullmatch(r"\W{0,2}\d[\d\s.,'\u2019\uff0e]*\W{0,2}", t)]
    outliers = (t for t in texts if not is_decimal(t) and not (t.isascii() and t.isdecimal()))
    return next(outliers, None) if 2 * len(numeric) > len(texts) else None
