"""Flattens nested values, such as a Parquet row or a JSON member, into features, and back.

A feature's key is the path of its values, as in `objects/bbox`.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.base.nested import is_list_of_dicts, is_nested_list, join_path, leaves, transpose
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.builtin.rows.values import common_kind
from tfrecipes.model.records.features import NUMERIC, Bytes, Features, Floats, Ints, as_feature
from tfrecipes.storage.text import is_utf8


def typed_features(values: Mapping[str, Any], kinds: Mapping[str, type]) -> Features:
    """Return the features that `kinds` lists. Nulls are left out, with a note if in a list."""
    by_key: dict[str, list[Any]] = {key: [] for key in kinds}
    for key, leaf in leaves(values):
        if (key := _feature_key(key, kinds)) in by_key:
            by_key[key] += leaf if isinstance(leaf, list) else [leaf]
    features: Features = {}
    for key, kind in kinds.items():
        present = [value for value in by_key[key] if value is not None]
        if 0 < len(present) < len(by_key[key]) and not key.endswith("/path"):
            note(f"{key} has nulls in a list, which were left out")
        if kind is Ints and max(present, default=0) >= 2**63:
            raise DataError(f"{key} is too large for an int64", "leave it out with reader.skip")
        features[key] = kind(map(_CONVERTERS[kind], present))
    return features


def _feature_key(path: str, keys: Mapping[str, object]) -> str:
    """Return the key for a path. The bytes of an image column go by the column's name."""
    return path if path in keys else path.removesuffix("/bytes")


def _as_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else str(value).encode()


_CONVERTERS: dict[type, Callable[[Any], Any]] = {Ints: int, Floats: float, Bytes: _as_bytes}


def json_features(
    value: Any, expands: Callable[[str], bool], key: str = "", box_key: str = ""
) -> Features:
    """Return values of any types as features. Null and [] are left out.

    A nested list is flattened if `expands` its key. Otherwise it stays JSON, as a mixed one does.
    Integers stay integers, except in the nested lists of `box_key`.
    """
    features: Features = {}
    if isinstance(value, dict):
        for name, member in value.items():
            features |= json_features(member, expands, join_path(key, name), box_key)
    elif value is None or value == []:
        pass
    elif not (is_nested_list(value) and expands(key)):
        values = value if isinstance(value, list) else [value]
        features[key] = as_feature(values if common_kind(values) else json.dumps(value))
    elif is_list_of_dicts(value):
        for name, column in transpose(value).items():
            path = join_path(key, name)
            is_flat = common_kind(column) or (is_nested_list(column) and expands(path))
            flat = column if is_flat else list(map(json.dumps, column))
            features |= json_features(flat, expands, path, box_key)
    else:
        runs = [leaf if isinstance(leaf, list) else [leaf] for _, leaf in leaves(value)]
        numbers = [number for run in runs for number in run]
        if not numbers or common_kind(numbers) not in NUMERIC:
            features[key] = as_feature(json.dumps(value))
        else:
            features[key] = Floats(map(float, numbers)) if key == box_key else as_feature(numbers)
    return features


def select_entries(
    value: Any, is_per_object: Callable[[str], bool], count: int, kept: Sequence[int], key: str = ""
) -> Any:
    """Return the value with only the `kept` entries of each list that describes `count` objects."""
    if isinstance(value, dict):
        return {
            name: select_entries(member, is_per_object, count, kept, join_path(key, name))
            for name, member in value.items()
        }
    if isinstance(value, list) and len(value) == count and is_per_object(key):
        return [value[position] for position in kept]
    return value


def unflatten(values: dict[str, Any], before: Features, after: Features) -> dict[str, Any]:
    """Return nested values in which each feature that has changed has its new values.

    Raises:
        DataError: A feature is new, or its values no longer fit its lists.
    """
    unused: dict[str, list[Any]] = {
        key: list(after.get(key) or ())
        for key in before.keys() | after.keys()
        if _differs(before.get(key) or (), after.get(key) or ())
    }

    def checked_cast(key: str, old: Any, new: Any) -> Any:
        if isinstance(old, str) and isinstance(new, bytes) and not is_utf8(new):
            raise _shape_mismatch_error(key)
        return _cast_to_type_of(old, new)

    def filled(value: Any, key: str, is_in_list: bool) -> Any:
        if isinstance(value, dict):
            return {
                name: filled(one, join_path(key, name), is_in_list) for name, one in value.items()
            }
        if is_nested_list(value):
            return [filled(member, key, True) for member in value]
        new = unused.get(_feature_key(key, before))
        if new is None or value is None:
            return value
        if not isinstance(value, list):
            if not new:
                raise _shape_mismatch_error(key)
            return checked_cast(key, value, new.pop(0))
        length = len(value) if is_in_list else len(new)
        if len(new) < length:
            raise _shape_mismatch_error(key)
        taken, new[:] = new[:length], new[length:]
        return [checked_cast(key, value[0] if value else None, one) for one in taken]

    result: dict[str, Any] = filled(values, "", False) if unused else values
    for key, rest in unused.items():
        if rest:
            raise _shape_mismatch_error(key)
    return result


def _differs(old: Sequence[Any], new: Sequence[Any]) -> bool:
    """Return whether two lists differ, where NaN equals NaN."""
    pairs = zip(old, new, strict=False)
    return len(old) != len(new) or any(a != b and (a == a or b == b) for a, b in pairs)


def _cast_to_type_of(old: Any, new: Any) -> Any:
    """Return a feature's value in the type of the value that it replaces."""
    if isinstance(new, float):
        return round(new, 6) + 0.0  # 12.0 is plainer than 12.000000000000002
    if isinstance(old, str):
        return to_text(new)
    return bool(new) if isinstance(old, bool) else new


def _shape_mismatch_error(key: str) -> DataError:
    hint = "add output_schema=auto to write the usual columns or members"
    return DataError(f"the new values of {key} have no place in the input's layout", hint)
