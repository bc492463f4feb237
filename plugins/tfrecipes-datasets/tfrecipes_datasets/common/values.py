"""Converts a record to the values of its fields and back, losing no feature, kind or bit."""

import json
import math
from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from tfrecipes import Bytes, DataError, Floats, Image, Ints, note
from tfrecipes.containers import Record, Role, Sidecars
from tfrecipes_datasets.common.fields import BOX, EXTRA, IMAGE, KINDS, Field, Fields

_USE_EXAMPLES = "container=tfrecord and container=arrayrecord hold it"
_IN_EXTRA = (
    f"does not fit the fields that a sample of records gave, so it went into {EXTRA}, "
    "which only tfrecipes reads (raise sample)"
)
_RAW_WARNING = "holds raw pixels, which other readers do not take for an image (add format=png)"
_EXIF_WARNING = (
    "Hugging Face turns this image by its EXIF orientation, "
    "but its annotations refer to the stored pixels"
)
_FEATURE_TYPES = {name: kind for kind, name in KINDS.items()} | {"string": Bytes, "image": Bytes}
Size = tuple[int, int]
# For each coordinate: its axis, and the `start` and `extent` of a `_Coordinate`.
_COORDINATES: dict[str, tuple[int, float, float]] = {
    "xmin": (0, 1, 0),
    "xmax": (0, 1, 1),
    "xcenter": (0, 1, 0.5),
    "width": (0, 0, 1),
    "ymin": (1, 1, 0),
    "ymax": (1, 1, 1),
    "ycenter": (1, 1, 0.5),
    "height": (1, 0, 1),
}


class _Coordinate(NamedTuple):
    """One coordinate of all boxes. Each value is `start` * box start + `extent` * box extent."""

    start: float
    extent: float
    values: list[float]


def values_of(fields: Fields, record: Record) -> dict[str, Any]:
    """Return a record's values by field name. Features that do not fit exactly go in `EXTRA`.

    Raises `DataError` for a record that is not an Example.
    """
    try:
        rest: dict[str, Any] = dict(record.features)
    except DataError as error:
        raise DataError(
            f"this container has no place for it: {error.message}", _USE_EXAMPLES
        ) from None
    values: dict[str, Any] = {}
    inexact: dict[str, Any] = {}
    for field in fields:
        name, keys = field.name, field.keys
        try:
            if name == BOX:
                values[name], is_exact = _box_value(field, rest, values[IMAGE])
            else:
                values[name], is_exact = _field_value(field, rest[keys[0]])
        except (KeyError, ValueError, DataError):
            continue
        for key in keys:
            if not is_exact:
                inexact[key] = rest[key]
            del rest[key]
        if field.roles[0] == "image" and field.type != "image":
            note(f"{keys[0]} {_RAW_WARNING}")
    for key, feature in rest.items():
        if feature is not None and type(feature) not in KINDS:
            what = f"{key} is a feature list of a SequenceExample"
            raise DataError(f"this container has no place for it: {what}", _USE_EXAMPLES)
        if feature:
            note(f"{key} {_IN_EXTRA}")
    if rest or inexact:
        values[EXTRA] = Record(features=rest | inexact).payload
    return values


def features_of(fields: Fields, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a record's features from its field values: the inverse of `values_of`."""
    features: dict[str, Any] = {}
    for field in fields:
        if (value := values.get(field.name)) is None:
            continue
        members = value if field.many else [value]
        if field.name == BOX:
            features |= _from_pixel_boxes(field, value, Image.from_bytes(values[IMAGE]).size)
        elif field.type == "int64":
            features[field.keys[0]] = Ints(members)
        elif field.type == "float32":
            features[field.keys[0]] = Floats(array("f", members))
        else:
            features[field.keys[0]] = Bytes(
                map(str.encode, members) if field.type == "string" else members
            )
    extra = values.get(EXTRA)
    return features | Record(extra).features if extra else features


def with_layout(sidecars: Sidecars, fields: Fields | None) -> Sidecars:
    """Add the fields' roles to the sidecars, for a schema that cannot infer them from keys."""
    pairs = (pair for one in fields or () for pair in zip(one.keys, one.roles, strict=True))
    layout = {key: role for key, role in pairs if role}
    texts = {"layout.json": json.dumps(layout)} if layout else {}
    return sidecars._replace(texts={**sidecars.texts, **texts})


def _field_value(field: Field, feature: Any) -> tuple[Any, bool]:
    """Return a feature as a field's value, and whether that is lossless, or raise `ValueError`."""
    kind = field.type
    is_exact = type(feature) is _FEATURE_TYPES[kind]
    if not (is_exact or (type(feature) is Ints and kind == "float32")):
        raise ValueError
    values = array("f", feature) if kind == "float32" else feature
    if field.many:
        return list(map(bytes.decode, values) if kind == "string" else values), is_exact
    (value,) = values
    return value.decode() if kind == "string" else value, is_exact


def _box_value(field: Field, features: Mapping[str, Any], data: bytes) -> tuple[Any, bool]:
    """Return the boxes in pixels, and whether that is lossless, or raise `ValueError`."""
    coordinates = {}
    for key in field.keys:
        if KINDS.get(type(feature := features[key])) != field.type:
            raise ValueError
        coordinates[key] = array("f", feature).tolist() if field.type == "float32" else feature
    if not any(coordinates.values()):
        return [], True
    image = Image.from_bytes(data)
    if image.header.orientation != 1:
        note(_EXIF_WARNING)
    exact = _to_pixel_boxes(field, coordinates, image.size)
    if not all(map(math.isfinite, map(sum, exact))):
        raise ValueError
    # 12.0 is plainer than 12.0000005, if both stand for the same float32.
    short = [[round(x, 3), round(y, 3), round(w, 3), round(h, 3)] for x, y, w, h in exact]
    if _from_pixel_boxes(field, short, image.size) == coordinates:
        return short, True
    return exact, _from_pixel_boxes(field, exact, image.size) == coordinates


@lru_cache(16)
def _coordinates(field: Field) -> list[tuple[str, bool, list[tuple[int, float, float]]]]:
    """Return each key of a box field, whether it is in pixels, and its `_COORDINATES`."""
    roles = zip(field.keys, map(Role.parse, field.roles), strict=True)
    return [(key, r.in_pixels, [_COORDINATES[name] for name in r.coordinates]) for key, r in roles]


def _to_pixel_boxes(field: Field, features: Mapping[str, Any], size: Size) -> list[list[float]]:
    """Return x, y, width and height in pixels. Raises `ValueError` if lengths differ.

    The core's conversion goes through corners, and (x + width) - x is not always the width. These
    values are stored, so they are computed directly.
    """
    axes: tuple[list[_Coordinate], list[_Coordinate]] = [], []
    for key, in_pixels, coordinates in _coordinates(field):
        for position, (axis, start, extent) in enumerate(coordinates):
            column = features[key][position :: len(coordinates)]
            scale = 1 if in_pixels else size[1 - axis]
            axes[axis].append(_Coordinate(start, extent, [value * scale for value in column]))
    (x1, x2), (y1, y2) = axes
    pairs = zip(_starts_and_extents(x1, x2), _starts_and_extents(y1, y2), strict=True)
    return [[x, y, width, height] for (x, width), (y, height) in pairs]


def _starts_and_extents(first: _Coordinate, second: _Coordinate) -> list[tuple[float, float]]:
    """Solve the two coordinates of one axis for each box's start and extent, by Cramer's rule."""
    (start1, extent1, values1), (start2, extent2, values2) = first, second
    determinant = start1 * extent2 - extent1 * start2
    # Adding 0.0 turns -0.0 into 0.0.
    return [
        (
            (extent2 * value1 - extent1 * value2) / determinant + 0.0,
            (start1 * value2 - start2 * value1) / determinant + 0.0,
        )
        for value1, value2 in zip(values1, values2, strict=True)
    ]


def _from_pixel_boxes(field: Field, boxes: list[list[float]], size: Size) -> dict[str, Any]:
    """Return the features of boxes that are given as x, y, width and height in pixels."""
    features: dict[str, Any] = {}
    for key, in_pixels, coordinates in _coordinates(field):
        scales = (1, 1) if in_pixels else size[::-1]
        values = []
        for box in boxes:
            for axis, start, extent in coordinates:
                values.append((start * box[axis] + extent * box[axis + 2]) / scales[axis])
        is_whole = field.type == "int64"
        features[key] = Ints(map(round, values)) if is_whole else Floats(array("f", values))
    return features
