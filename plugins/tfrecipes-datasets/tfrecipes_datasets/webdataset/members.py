"""A record as the members of a sample, and back."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import (
    BOX,
    EXTRA,
    IMAGE,
    LABEL,
    Fields,
    flattened,
    nested,
)

_EXTRA_ENDING = f"{EXTRA}.pb"


@lru_cache(16)
def endings(fields: Fields) -> dict[str, str]:
    """Of the fields that have members of their own. In that of a list, `{}` is the position."""
    found = {}
    for field in fields:
        if field.type in ("image", "binary"):
            # One ending for a field, or Hugging Face loses images. Decoders go by the content.
            kind = field.format if field.format in ("png", "webp") else "jpg"
            kind = "png" if "mask" in field.roles[0] and not field.format else kind
            kind = kind if field.type == "image" else "bin"
            is_main = field.name == IMAGE and not field.many
            found[field.name] = kind if is_main else f"{field.name}{'.{}' * field.many}.{kind}"
        elif (field.name, field.type, field.many) == (LABEL, "int64", False):
            found[field.name] = "cls"
        elif (field.name, field.type, field.many) == ("txt", "string", False):
            found[field.name] = "txt"
    return found


def members_of(fields: Fields, values: Mapping[str, Any]) -> list[tuple[str, bytes]]:
    members: list[tuple[str, bytes]] = []
    facts, own = {}, endings(fields)
    for field in fields:
        if (value := values.get(field.name)) is None:
            continue
        if (ending := own.get(field.name)) is None:
            is_float = field.type == "float32" and field.name != BOX
            facts[field.name] = _shortest(value) if is_float else value
        elif field.many:
            facts[field.name] = [ending.format(position) for position in range(len(value))]
            members += zip(facts[field.name], value, strict=True)
        else:
            members.append((ending, value if isinstance(value, bytes) else str(value).encode()))
    if EXTRA in values:
        members.append((_EXTRA_ENDING, values[EXTRA]))
    return [*members, ("json", json.dumps(nested(facts), ensure_ascii=False).encode())]


def _shortest(value: Any) -> Any:
    """0.1 rather than 0.10000000149."""
    if isinstance(value, list):
        return list(map(_shortest, value))
    short = float(str(np.float32(value)))
    # JSON is read as float64 first, and rounding twice can change the last bit.
    return short if np.float32(short) == np.float32(value) else value


def values_in(fields: Fields, members: Mapping[str, bytes]) -> dict[str, Any]:
    values, own = flattened(json.loads(members["json"])), endings(fields)
    for field in fields:
        ending = own.get(field.name)
        if ending and field.many and field.name in values:
            values[field.name] = [members[name] for name in values[field.name]]
        elif ending and ending in members:
            read: Any = {"int64": int, "string": bytes.decode}.get(field.type, bytes)
            values[field.name] = read(members[ending])
    return values | {EXTRA: members.get(_EXTRA_ENDING)}


def card_features(fields: Fields, names: list[str]) -> list[dict[str, Any]]:
    own = endings(fields)
    features, facts = [], {}
    for field in fields:
        if field.name in own and not field.many:
            features.append({"name": own[field.name], **card.type_of(field, names)})
        else:
            stored = field._replace(type="string") if field.name in own else field
            facts[field.name] = card.type_of(stored, names)
    features += [{"name": "json", "struct": card.listed(facts)}] if facts else []
    return features + [{"name": name, "dtype": "string"} for name in ("__key__", "__url__")]
