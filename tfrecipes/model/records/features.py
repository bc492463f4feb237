"""The features of a record, as lists that remember their kind even when empty."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, TypeAlias

from tfrecipes.base.text import to_bytes


class Bytes(list[bytes]):
    """A `bytes_list` feature."""


class Ints(list[int]):
    """An `int64_list` feature."""


class Floats(list[float]):
    """A `float_list` feature."""


class Steps(list["Feature"]):
    """A feature list of a SequenceExample. Its key is its name followed by `STEPS_SUFFIX`."""


STEPS_SUFFIX = "[]"

# None is a feature with no kind set.
Feature: TypeAlias = Bytes | Ints | Floats | Steps | None
Features: TypeAlias = dict[str, Feature]

KINDS: dict[type, str] = {
    Bytes: "bytes",
    Ints: "int64",
    Floats: "float",
    Steps: "sequence",
    type(None): "unset",
}


def as_feature(value: Any) -> Feature:
    """Give a kind to a number, a string, bytes, an array or a list of them."""
    if type(value) in KINDS:
        return value  # type: ignore[no-any-return]
    if hasattr(value, "ravel"):
        numbers = value.ravel().tolist()
        if value.dtype.kind in "fiub":
            return Floats(numbers) if value.dtype.kind == "f" else Ints(map(int, numbers))
        value = numbers
    many = isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)
    values = list(value) if many else [value]
    if not values:
        raise TypeError("an empty list has no kind: use Bytes(), Ints() or Floats()")
    if all(isinstance(v, str | bytes) for v in values):
        return Bytes(to_bytes(v) if isinstance(v, str) else v for v in values)
    if all(isinstance(v, int | Integral) for v in values):
        return Ints(map(int, values))
    if all(isinstance(v, Real) for v in values):
        return Floats(map(float, values))
    raise TypeError(
        f"this {type(value).__name__} cannot be stored as a feature: "
        "give a number, a string, bytes, or a list of one kind of them"
    )


def byte_values(feature: Feature) -> list[bytes]:
    """The byte strings of a feature, or of every step of a feature list."""
    if type(feature) is Bytes:
        return feature
    if type(feature) is Steps:
        return [value for step in feature for value in byte_values(step)]
    return []


def with_byte_values(feature: Feature, values: list[bytes]) -> Feature:
    """The inverse of `byte_values`: the same structure, holding `values`."""
    if type(feature) is not Steps:
        return Bytes(values)
    rest = iter(values)
    return Steps(
        Bytes([next(rest) for _ in step]) if type(step) is Bytes else step for step in feature
    )
