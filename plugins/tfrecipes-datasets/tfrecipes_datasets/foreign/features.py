"""Features as the readers make them: flat lists, or JSON text for what is nested."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrecipes import Bytes, Floats, Ints

BOX_NAME = re.compile(r"(^|/)b?box(es)?$")
TYPES: dict[str, Any] = {"Ints": Ints, "Floats": Floats, "Bytes": Bytes}


def is_nested(value: Any) -> bool:
    """Whether it is a list of JSON texts that hold lists or objects."""
    return isinstance(value, list) and any(
        isinstance(v, str) and v[:1] in "[{" and v for v in value
    )


def boxes_in(value: Any) -> Any:
    """[boxes, 4], from a flat list or the JSON text of a nested one. Otherwise None."""
    try:
        numbers = np.array(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        return None
    fits = numbers.dtype.kind in "if" and (numbers.shape[1:] == (4,) or numbers.ndim == 1)
    return numbers.reshape(-1, 4).astype(float) if fits and numbers.size % 4 == 0 else None


def typed(value: Any) -> Any:
    if type(value) in TYPES.values() or not isinstance(value, list):
        return value if isinstance(value, list) else None
    if value and all(isinstance(one, str) for one in value):
        return Bytes(one.encode("utf-8", "replace") for one in value)
    return Ints(map(int, value)) if all(isinstance(one, int) for one in value) else Floats(value)


def _entries(value: Any) -> list[dict[str, Any]]:
    """Those of JSON text such as `[{"bbox": [1, 2, 3, 4], "category": 0}]`."""
    found = json.loads(value) if isinstance(value, str) and value.startswith("[{") else []
    fits = all(isinstance(one, dict) and any(map(BOX_NAME.fullmatch, one)) for one in found)
    return found if fits else []


def spread(features: Mapping[str, Any]) -> dict[str, Any]:
    """With a feature for each field of a JSON list of objects."""
    found = dict(features)
    for key, value in features.items():
        if entries := _entries(value):
            del found[key]
            for name in dict.fromkeys(name for entry in entries for name in entry):
                values = [entry.get(name) for entry in entries]
                kinds = set(map(type, values))
                if BOX_NAME.fullmatch(name):
                    found[f"{key}/{name}"] = json.dumps(values)
                else:
                    is_plain = kinds == {str} or kinds <= {int, float, bool}
                    found[f"{key}/{name}"] = values if is_plain else list(map(json.dumps, values))
    return found


def gathered(features: dict[str, Any], original: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `spread`."""
    for key, text in original.items():
        if not (entries := _entries(text)):
            continue
        before = spread({key: text})
        now = {own: features.pop(own) for own in before if own in features}
        columns = {}
        for own, values in now.items():
            name = own.removeprefix(f"{key}/")
            if isinstance(values, str):
                columns[name] = json.loads(values)
                continue
            is_plain = before[own] == [entry.get(name) for entry in entries]
            values = [one.decode() if isinstance(one, bytes) else one for one in values]
            columns[name] = values if is_plain else list(map(json.loads, values))
        rows = [
            dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)
        ]
        features[key] = text if now == before else json.dumps(rows)
    return features
