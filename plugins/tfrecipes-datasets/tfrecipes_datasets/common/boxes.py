"""Between the boxes of a record, in any order and units, and x, y, width, height in pixels."""

from array import array
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from tfrecipes import Floats, Ints
from tfrecipes.containers import Role
from tfrecipes_datasets.common.fields import Field

Size = tuple[int, int]
# Of each coordinate: its axis, and how much it holds of the box's start and of its extent.
_COORDINATES = {
    "xmin": (0, 1, 0),
    "xmax": (0, 1, 1),
    "xcenter": (0, 1, 0.5),
    "width": (0, 0, 1),
    "ymin": (1, 1, 0),
    "ymax": (1, 1, 1),
    "ycenter": (1, 1, 0.5),
    "height": (1, 0, 1),
}


@lru_cache(16)
def _roles(field: Field) -> list[Role]:
    return list(map(Role.parse, field.roles))


def to_pixels(field: Field, features: Mapping[str, Any], size: Size) -> list[list[float]]:
    """Raises `ValueError` if the lists differ in length."""
    axes: tuple[list[Any], list[Any]] = [], []
    for key, role in zip(field.keys, _roles(field), strict=True):
        values = array("f", features[key]) if type(features[key]) is Floats else features[key]
        for position, name in enumerate(role.coordinates):
            axis, *shares = _COORDINATES[name]
            scale = 1 if role.in_pixels else size[1 - axis]
            own = values[position :: len(role.coordinates)]
            axes[axis].append((*shares, [value * scale for value in own]))
    starts, extents = [], []
    for (a, b, first), (c, d, second) in axes:
        pairs, divisor = list(zip(first, second, strict=True)), a * d - b * c
        starts.append([(d * p - b * q) / divisor + 0.0 for p, q in pairs])
        extents.append([(a * q - c * p) / divisor + 0.0 for p, q in pairs])
    return list(map(list, zip(*starts, *extents, strict=True)))


def from_pixels(field: Field, boxes: list[list[float]], size: Size) -> dict[str, Any]:
    features: dict[str, Any] = {}
    for key, role in zip(field.keys, _roles(field), strict=True):
        scales = (1, 1) if role.in_pixels else size[::-1]
        coordinates = [_COORDINATES[name] for name in role.coordinates]
        values = [
            (start * box[axis] + extent * box[axis + 2]) / scales[axis]
            for box in boxes
            for axis, start, extent in coordinates
        ]
        is_whole = field.type == "int64"
        features[key] = Ints(map(round, values)) if is_whole else Floats(array("f", values))
    return features
