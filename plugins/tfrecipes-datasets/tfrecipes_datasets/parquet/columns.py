"""Reads column types from a Parquet schema, and converts cells to features."""

import json
from collections.abc import Iterator
from typing import Any

from tfrecipes import Bytes, DataError, Floats, Ints
from tfrecipes_datasets.common.fields import Fields, from_json
from tfrecipes_datasets.parquet.writing import OWN_KEY, schema_of


def own_fields(schema: Any) -> Fields | None:
    """Return the fields stored by tfrecipes, or None for a foreign file or changed columns."""
    text = (schema.metadata or {}).get(OWN_KEY)
    fields = None if text is None else from_json(text)
    try:
        return fields if fields is not None and schema_of(fields).equals(schema) else None
    except ValueError:  # a type that we never write
        return None


def declared(schema: Any) -> dict[str, dict[str, Any]]:
    """Return `{column: feature description}` from Hugging Face's metadata, or {} without any."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        lists = {name: {"_type": "List", "feature": facts} for name, facts in features.items()}
        return lists | {name: facts for name, facts in features.items() if isinstance(facts, dict)}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def class_list(schema: Any, key: str) -> list[str]:
    """Return the class names that the metadata gives a feature such as `objects/category`."""

    def element(node: Any) -> Any:
        """Return the element type of a list, in any of Hugging Face's spellings."""
        if isinstance(node, list) and node:
            return element(node[0])
        return element(node["feature"]) if "_type" in node and "feature" in node else node

    node: Any = declared(schema)
    try:
        for name in [key] if key in node else key.split("/"):
            node = element(node[name])
        return list(map(str, node["names"]))
    except (KeyError, TypeError):
        return []


def image_columns(schema: Any) -> list[str]:
    """Return the names of the image columns. The metadata tells them from audio and video."""
    import pyarrow as pa

    facts = declared(schema)
    return [
        column.name
        for column in schema
        if pa.types.is_struct(column.type)
        and {member.name for member in column.type} == {"bytes", "path"}
        and facts.get(column.name, {}).get("_type", "Image") == "Image"
    ]


def innermost_lists(value: Any, path: list[str]) -> Iterator[list[Any]]:
    """Yield the innermost non-empty lists at `path` in a row, such as each of its boxes."""
    if isinstance(value, dict) and path:
        yield from innermost_lists(value.get(path[0]), path[1:])
    elif isinstance(value, list) and any(isinstance(one, list | dict) for one in value):
        for one in value:
            yield from innermost_lists(one, path)
    elif isinstance(value, list) and value:
        yield value


def as_features(
    key: str, kind: Any, values: list[Any], gaps: list[str]
) -> Iterator[tuple[str, Any]]:
    """Yield `(key, feature)` for a cell, flattened, with the kinds that its Arrow type implies.

    Keys whose lists had nulls among their values, which are left out, are added to `gaps`.
    """
    import pyarrow as pa

    count, values = len(values), [value for value in values if value is not None]
    if 0 < len(values) < count:
        gaps.append(key)
    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        for member in kind:
            inner = [value[member.name] for value in values]
            yield from as_features(f"{key}/{member.name}", member.type, inner, gaps)
    elif pa.types.is_map(kind):
        pairs = [pair for value in values for pair in value]
        yield from as_features(f"{key}/key", kind.key_type, [pair[0] for pair in pairs], gaps)
        yield from as_features(f"{key}/value", kind.item_type, [pair[1] for pair in pairs], gaps)
    elif pa.types.is_dictionary(kind):
        yield from as_features(key, kind.value_type, values, gaps)
    elif hasattr(kind, "value_type"):  # a list, of any of Arrow's sorts
        yield from as_features(key, kind.value_type, [v for value in values for v in value], gaps)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        if any(value >= 2**63 for value in values):
            raise DataError(f"{key} is too large for an int64", "leave it out with reader.skip")
        yield key, Ints(map(int, values))
    elif pa.types.is_floating(kind):
        yield key, Floats(map(float, values))
    else:
        yield key, Bytes(v if isinstance(v, bytes) else str(v).encode() for v in values)
