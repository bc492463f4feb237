"""Reads the images, the label and the kinds of features from a Parquet schema."""

import json
from collections.abc import Iterator
from typing import Any

from tfrecipes import Bytes, Floats, Ints
from tfrecipes_datasets.common.fields import Fields, from_json
from tfrecipes_datasets.parquet.writing import FIELDS_KEY, schema_of


def stored_fields(schema: Any) -> Fields | None:
    """Return the fields stored by tfrecipes, or None for a foreign file or changed columns."""
    text = (schema.metadata or {}).get(FIELDS_KEY)
    fields = None if text is None else from_json(text)
    try:
        return fields if fields is not None and schema_of(fields).equals(schema) else None
    except ValueError:  # a type that we never write
        return None


def _declared(schema: Any) -> dict[str, Any]:
    """Return `{column: feature description}` from Hugging Face's metadata, or {} without any."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}


def class_lists(schema: Any) -> dict[str, list[str]]:
    """Return the class names in a file's metadata, by a key such as `objects/category`."""
    return dict(_class_lists(_declared(schema), ""))


def _class_lists(node: Any, key: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(node, list) and node:  # an old spelling of a list
        yield from _class_lists(node[0], key)
    elif isinstance(node, dict) and not isinstance(node.get("_type"), str):
        for name, member in node.items():
            yield from _class_lists(member, f"{key}/{name}".lstrip("/"))
    elif isinstance(node, dict) and isinstance(node.get("names"), list):
        yield key, list(map(str, node["names"]))
    elif isinstance(node, dict):
        yield from _class_lists(node.get("feature"), key)


def image_columns(schema: Any) -> list[str]:
    """Return the columns of `bytes` and `path`, unless the metadata says audio or video."""
    import pyarrow as pa

    types = {n: one.get("_type") for n, one in _declared(schema).items() if isinstance(one, dict)}
    return [
        column.name
        for column in schema
        if pa.types.is_struct(column.type)
        and {member.name for member in column.type} == {"bytes", "path"}
        and (types.get(column.name) or "Image") == "Image"
    ]


def label_type(schema: Any, name: str | None) -> type | None:
    """Return `int`, `str` or `list` if a column could hold labels of that type, or else None."""
    import pyarrow as pa

    kind = schema.field(name).type if name in schema.names else pa.null()
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if hasattr(kind, "value_type"):
        return list if pa.types.is_integer(kind.value_type) else None
    if pa.types.is_integer(kind) or kind == pa.bool_():
        return int
    return str if kind in (pa.string(), pa.large_string(), pa.string_view()) else None


def kinds_of(schema: Any) -> dict[str, type]:
    """Return the kind of each feature that the columns flatten to."""
    images = {f"{name}/bytes": name for name in image_columns(schema)}
    pairs = (pair for column in schema for pair in _kinds(column.name, column.type))
    return {images.get(key, key): kind for key, kind in pairs}


def _kinds(key: str, kind: Any) -> Iterator[tuple[str, type]]:
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        for member in kind:
            yield from _kinds(f"{key}/{member.name}", member.type)
    elif pa.types.is_map(kind):
        yield from _kinds(f"{key}/key", kind.key_type)
        yield from _kinds(f"{key}/value", kind.item_type)
    elif hasattr(kind, "value_type"):  # a dictionary, or a list of any of Arrow's sorts
        yield from _kinds(key, kind.value_type)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        yield key, Ints
    else:
        yield key, Floats if pa.types.is_floating(kind) else Bytes
