"""The features of a record, as lists that remember their kind even when empty."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, TypeAlias

from tfrecipes.base.text import to_bytes


class Bytes(list[bytes]):
    """A feature of byte strings: TensorFlow's `bytes_list`.

    It is a plain list, whose type says how it is stored even when it is empty. Encode text first,
    as in `Bytes([b"cat"])`. Writing a record raises `DataError` for values of any other type.
    """


class Ints(list[int]):
    """A feature of integers: TensorFlow's `int64_list`.

    It is a plain list, whose type says how it is stored even when it is empty: `Ints([3, 7])`.
    Writing a record raises `DataError` for a value that is no integer, or does not fit 64 bits.
    """


class Floats(list[float]):
    """A feature of real numbers: TensorFlow's `float_list`.

    It is a plain list, whose type says how it is stored even when it is empty: `Floats([0.5])`.
    A record stores each value in 32 bits. Writing one raises `DataError` for what is no number.
    """


class Steps(list["Feature"]):
    """A feature list of a SequenceExample, with one `Bytes`, `Ints` or `Floats` for each step.

    Its key is its name followed by `[]`, since the context may use that name too.
    """


STEPS_SUFFIX = "[]"

# None is a feature with no kind set.
Feature: TypeAlias = Bytes | Ints | Floats | Steps | None
Features: TypeAlias = dict[str, Feature]

NUMERIC = (Ints, Floats)
# The name of each kind, as profiles and reports spell it.
KINDS: dict[type, str] = {
    Bytes: "bytes",
    Ints: "int64",
    Floats: "float",
    Steps: "sequence",
    type(None): "unset",
}
_KIND_OF_TYPES: dict[frozenset[type], Any] = {
    frozenset([bytes]): Bytes,
    frozenset([int]): Ints,
    frozenset([float]): Floats,
}


def as_feature(value: Any) -> Feature:
    """Convert a number, a string, bytes, an array or a list of them to a feature.

    Raises:
        TypeError: The value is of another type, mixes text with numbers, or is an empty plain list.
    """
    if type(value) in KINDS:
        return value  # type: ignore[no-any-return]
    plain = value if type(value) is list else [value]
    if kind := _KIND_OF_TYPES.get(frozenset(map(type, plain))):  # which need no conversion
        return kind(plain)  # type: ignore[no-any-return]
    if hasattr(value, "ravel"):
        numbers = value.ravel().tolist()
        if value.dtype.kind in "fiub":
            return Floats(numbers) if value.dtype.kind == "f" else Ints(map(int, numbers))
        value = numbers
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)
    values = list(value) if is_list else [value]
    if not values:
        raise TypeError("an empty list has no kind: use Bytes(), Ints() or Floats()")
    types = set(map(type, values))  # far fewer to check than the values
    if all(issubclass(t, str | bytes) for t in types):
        return Bytes(to_bytes(v) if isinstance(v, str) else v for v in values)
    if all(issubclass(t, int | Integral) for t in types):
        return Ints(map(int, values))
    if all(issubclass(t, Real) for t in types):
        return Floats(map(float, values))
    raise TypeError(
        f"this {type(value).__name__} cannot be stored as a feature: "
        "give a number, a string, bytes, or a list of one kind of them"
    )


def as_features(values: Mapping[str, Any]) -> Features:
    """Return a new dict with `as_feature` applied to each value."""
    return {k: value if type(value) in KINDS else as_feature(value) for k, value in values.items()}


def byte_values(feature: Feature) -> list[bytes]:
    """Return the byte strings of a feature, or of every step of a feature list."""
    if type(feature) is Bytes:
        return feature
    if type(feature) is Steps:
        return [value for step in feature for value in byte_values(step)]
    return []


def with_byte_values(feature: Feature, values: list[bytes]) -> Feature:
    """Return a feature of the same structure that holds `values`. This undoes `byte_values`."""
    if type(feature) is not Steps:
        return Bytes(values)
    rest = iter(values)
    return Steps(
        Bytes([next(rest) for _ in step]) if type(step) is Bytes else step for step in feature
    )
