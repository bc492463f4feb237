"""The kind of feature that a column becomes."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.model.records.features import Bytes, Feature, Floats, Ints, as_feature
from tfrecipes.storage.text import Verbatim

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_WHOLE = re.compile(r"[+-]?(0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9]\d{0,17})(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+(,\d+)?")


def typer(column: str, values: Sequence[Any], european: bool) -> Callable[[Any], Feature]:
    """One kind for the column: whole numbers, numbers, or else text. A gap is an empty list."""
    if not all(isinstance(value, str) or value is None for value in values):
        return _json_typer(column, values)
    if any(type(value) is Verbatim for value in values):
        return _as_text
    given = [value for value in values if not is_missing(value)]
    if given and all(_WHOLE.fullmatch(value) for value in given):
        return lambda value: Ints([] if is_missing(value) else [int(value)])
    dotted = [value for value in given if "." in value]
    if european and dotted and all(re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", value) for value in dotted):
        note(f"the column {column} stays text: {dotted[0]} could be a decimal, or thousands")
        return _as_text
    if given and all(_DECIMAL.fullmatch(value) for value in given):
        _note_rounding(column, given)
        return lambda value: Floats([] if is_missing(value) else [float(value)])
    commas = [value for value in given if "," in value]
    if commas and all(_DECIMAL_COMMA.fullmatch(value) for value in given):
        if not all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", value) for value in commas):
            _note_rounding(column, (value.replace(",", ".") for value in given))
            return lambda value: Floats(
                [] if is_missing(value) else [float(value.replace(",", "."))]
            )
        note(
            f"the column {column} stays text: {commas[0]} could hold a decimal comma, or thousands"
        )
    elif (odd := _odd_one_out(given)) is not None:
        note(f"the column {column} stays text, because {odd} is not a plain number")
    return _as_text


def _note_rounding(column: str, values: Iterable[str]) -> None:
    with np.errstate(over="ignore"):
        for value in values:
            if len(value) > 7 or "e" in value.lower():
                stored = str(np.float32(value))
                if float(stored) != float(value):
                    note(f"the column {column} is stored as float32, so {value} becomes {stored}")
                    return


def _as_text(value: str | None) -> Feature:
    return Bytes([to_bytes(value or "")])


def _odd_one_out(values: list[str]) -> str | None:
    """A value that keeps a column of numbers from being one. Ids such as 007 are meant as text."""
    numeric = [v for v in values if re.fullmatch(r"\W{0,2}\d[\d\s.,'\u2019\uff0e]*\W{0,2}", v)]
    odd = [v for v in values if not _DECIMAL.fullmatch(v) and not (v.isascii() and v.isdecimal())]
    return odd[0] if odd and 2 * len(numeric) > len(values) else None


def is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.lower() in _MISSING)


def _json_typer(column: str, values: Sequence[Any]) -> Callable[[Any], Feature]:
    def members(value: Any) -> list[Any]:
        return [] if value is None else value if isinstance(value, list) else [value]

    flat = [member for value in values for member in members(value)]
    if all(isinstance(member, int) and abs(member) < 2**63 for member in flat):
        return lambda value: Ints(map(int, members(value)))
    if all(isinstance(m, float) or (isinstance(m, int) and abs(m) < 2**1000) for m in flat):
        _note_rounding(column, (str(member) for member in flat if not isinstance(member, bool)))
        return lambda value: Floats(map(float, members(value)))
    if all(isinstance(member, str) for member in flat):
        return lambda value: Bytes(map(to_bytes, members(value)))
    return lambda value: as_feature(value if isinstance(value, str) else json.dumps(value))
