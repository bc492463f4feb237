"""Writes Parquet files with the exact Arrow types that Hugging Face's features need."""

import json
import marshal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import (
    BOX,
    EXTRA,
    FILE_NAME,
    IMAGE,
    OBJECTS,
    Field,
    Fields,
    nest_objects,
    to_json,
    unnest_objects,
)
from tfrecipes_datasets.parquet.files import size_of

FIELDS_KEY = b"tfrecipes"  # of the metadata that lists the fields
_EXTRA_FIELD = Field(EXTRA, (), (), "binary", many=False)

# The hub's viewer likes 100 rows a group. Tiny images take more, or the footer would be huge.
_GROUP_ROWS, _MIN_GROUP_BYTES, _MAX_GROUP_BYTES = 100, 2**20, 2**26
_MARSHAL_VERSION = 2  # the last without references, in which equal values give equal bytes


def schema_of(fields: Fields, names: Sequence[str] = ()) -> Any:
    """Return the Arrow schema of some fields, with metadata that gives the class `names`."""
    import pyarrow as pa

    image = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    types, features = {}, {}
    for field in (*fields, _EXTRA_FIELD):
        name = "float64" if field.name == BOX else field.type
        kind = image if name == "image" else pa.type_for_alias(name)
        feature: dict[str, Any] = {"dtype": name, "_type": "Value"}
        if name == "image":
            feature = {"_type": "Image"}
        elif field.is_class and names:
            feature = {"names": list(names), "_type": "ClassLabel"}
        for _ in range(int(field.many) + int(field.name == BOX)):
            # Every version of the library knows Sequence, and only the newer ones List.
            kind, feature = pa.list_(kind), {"feature": feature, "_type": "Sequence"}
        types[field.name], features[field.name] = kind, feature
    columns = [
        (n, pa.struct(kind) if n == OBJECTS else kind) for n, kind in nest_objects(types).items()
    ]
    info = json.dumps({"info": {"features": nest_objects(features)}})
    return pa.schema(columns, {b"huggingface": info, FIELDS_KEY: to_json(fields)})


def card_features(fields: Fields, names: list[str]) -> list[dict[str, Any]]:
    """Return the dataset card's list of features for `fields`, with `names` as class names."""
    return card.feature_list(
        {one.name: card.type_of(one, names) for one in (*fields, _EXTRA_FIELD)}
    )


def pack_row(fields: Fields, values: dict[str, Any]) -> bytes:
    """Serialise a row and its highest class number. Modifies the images in `values`."""
    name = values.get(FILE_NAME)
    for field in fields:
        if field.type == "image" and (value := values.get(field.name)) is not None:
            path = name if field.name == IMAGE and isinstance(name, str) else None
            cells = [{"bytes": data, "path": path} for data in (value if field.many else [value])]
            values[field.name] = cells if field.many else cells[0]
    return marshal.dumps(
        (nest_objects(values), card.highest_class(fields, values)), _MARSHAL_VERSION
    )


def values_in(fields: Fields, row: Mapping[str, Any]) -> dict[str, Any]:
    """Return a row's values by field name: the inverse of `pack_row`."""
    values = unnest_objects(dict(row))
    for field in fields:
        if field.type == "image" and (value := values.get(field.name)) is not None:
            values[field.name] = [cell["bytes"] for cell in value] if field.many else value["bytes"]
    return values


def write(file: BinaryIO, fields: Fields, names: Sequence[str], rows: Iterable[bytes]) -> int:
    """Write packed rows to a file, and return the highest class number in them."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema, highest = schema_of(fields, names), -1
    plain = [f.name for f in fields if not f.many and f.type not in ("image", "binary")]
    with pq.ParquetWriter(
        file,
        schema,
        compression=dict.fromkeys(plain, "snappy") or "none",  # images would not shrink
        use_dictionary=plain,
        write_statistics=plain,
        write_batch_size=8,  # pages end only between batches
        write_page_index=True,
        write_page_checksum=True,
    ) as writer:
        for group in _row_groups((marshal.loads(row), len(row)) for row in rows):
            table = pa.array([row for row, _ in group], pa.struct(schema))
            writer.write_batch(pa.RecordBatch.from_struct_array(table))
            highest = max(highest, *(row_highest for _, row_highest in group))
    return highest


def write_as(path: str, schema: Any, rows: Iterable[dict[str, Any]]) -> None:
    """Write rows to a file that has someone else's schema."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    options = {"write_batch_size": 8, "write_page_index": True, "write_page_checksum": True}
    with pq.ParquetWriter(path, schema, **options) as writer:
        for group in _row_groups((row, size_of(row)) for row in rows):
            writer.write_table(pa.Table.from_pylist(group, schema))


def _row_groups(rows: Iterable[tuple[Any, int]]) -> Iterator[list[Any]]:
    """Yield rows, which are given with their sizes, in lists that each make one row group."""
    group, size = [], 0
    for row, row_size in rows:
        group.append(row)
        size += row_size
        if size >= (_MIN_GROUP_BYTES if len(group) >= _GROUP_ROWS else _MAX_GROUP_BYTES):
            yield group
            group, size = [], 0
    if group:
        yield group
