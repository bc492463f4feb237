"""Defines `ForeignRow`, and finds the images, sizes and orientations in a single row."""

import math
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import first_few, to_text
from tfrecipes.imaging.formats import SUFFIXES, Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Bytes, Features, Ints, byte_values
from tfrecipes.storage import paths

_MIN_PIXELS = 64


class ForeignRow(NamedTuple):
    """A row of a table, or the members of one sample of a tar.

    Attributes:
        key: The sample's name, unless an image column `NAME` has a path in `NAME/path`.
        values: By column or file extension: scalars, and any nesting of dicts and lists.
        kinds: For a table, `Bytes`, `Ints` or `Floats` by the path of each value to read, such as
            `objects/bbox`. For a tar it is None, and the values decide.
    """

    key: str
    values: dict[str, Any]
    kinds: Mapping[str, type] | None = None


def image_keys(row: ForeignRow, features: Features) -> list[str]:
    """Return the keys that hold encoded images, by their bytes, or that are declared to."""
    return [
        key
        for key, feature in features.items()
        if (
            type(feature) is Bytes
            and (
                f"{key}/path" in features
                if row.kinds is not None
                else "/" not in key and paths.suffix(f".{key}") in SUFFIXES
            )
        )
        or (type(feature) is Bytes and feature and is_image(feature[0]))
    ]


def is_image(data: bytes) -> bool:
    """Return whether a value has an image's header. Text may start like one by chance."""
    try:
        return bool(format_of(data) and not data.isascii() and Image.from_bytes(data))
    except DataError:
        return False


def with_orientation(has_boxes: bool, old: bytes, new: bytes) -> bytes:
    """Return the image `new` with the orientation of `old`, or raise `DataError`."""
    before = Image.from_bytes(old)
    if old == new or (orientation := before.header.orientation) == 1:
        return new
    after = Image.from_bytes(new)
    (height, width), (new_height, new_width) = before.size, after.size
    is_cropped = abs(height * new_width - width * new_height) > max(height, width)
    if after.format != "jpeg" or (has_boxes and is_cropped):
        hint = "add reader=parquet, which stores it upright under the usual column names"
        raise DataError("its EXIF orientation cannot be kept", hint)
    exif = b"Exif\0\0" + struct.pack(">2sHIHHHIH6x", b"MM", 42, 8, 1, 0x112, 3, 1, orientation)
    return new[:2] + struct.pack(">HH", 0xFFE1, 2 + len(exif)) + exif + new[2:]


def without_label(row: ForeignRow, features: Features) -> Features:
    """Return the features without a scalar `label`, so that it is not taken for a box's."""
    is_list = isinstance(row.values.get("label"), list)
    return {key: value for key, value in features.items() if key != "label" or is_list}


def has_label_list(row: ForeignRow, features: Mapping[str, Any]) -> bool:
    """Return whether a table's column `label` is among the features as a flat list of integers."""
    cell = row.values.get("label")
    return (
        type(features.get("label")) is Ints and isinstance(cell, list) and cell == features["label"]
    )


def inverse_orientation(image: Image) -> int:
    """Return the orientation that turns the upright image back into the stored one."""
    return {6: 8, 8: 6}.get(image.header.orientation, image.header.orientation)


def is_height_or_width_key(key: str) -> bool:
    """Return whether a key would have the name of the schema's own height or width."""
    return key.removeprefix("json/") in ("height", "width")


def array_shapes(row: ForeignRow) -> Features:
    """Return `KEY/shape` for each column that is a list of rows of numbers."""
    shapes: Features = {}
    for key, value in row.values.items():
        sides = []
        while isinstance(value, list) and value:
            sides.append(len(value))
            value = value[0]
        if len(sides) in (2, 3) and math.prod(sides) >= _MIN_PIXELS and not isinstance(value, dict):
            shapes[f"{key}/shape"] = Ints(sides)
    return shapes


def path_key(image_key: str) -> str:
    """Return the key of the path that a table stores beside an image's bytes."""
    return f"{image_key.removesuffix('/bytes')}/path"


def missing_image_error(key: str, row: ForeignRow, features: Features) -> DataError:
    """Return the error for a row that has no image under `key`."""
    if row.kinds is None:
        hint = "the members of a sample must be next to each other, as `tar --sort=name` puts them"
        return DataError(f"it has no .{key} member, only {first_few(row.values, 12)}", hint)
    if path := byte_values(features.get(path_key(key))):
        hint = "write the dataset again with its images embedded"
        return DataError(f"{key} holds the path {to_text(path[0])}, but not the image", hint)
    return DataError(f"{key} holds no image")


def annotated_image(image: Image, features: Features) -> Image:
    """Return the image in the orientation that its annotations refer to.

    That is upright, unless the stated size is the stored image's.
    """
    upright = image.upright()
    return (
        image if image.size != upright.size and stated_size_keys(features, image.size) else upright
    )


def stated_size_keys(features: Features, size: Size) -> tuple[str, ...]:
    """Return the keys of the height and the width, if the features state this size."""
    by_role = names.metadata_keys_for("image", tuple(features))
    keys = by_role.get("height", ""), by_role.get("width", "")
    is_stated = all(
        type(features.get(k)) is Ints and features[k] == [n]
        for k, n in zip(keys, size, strict=True)
    )
    return keys if is_stated and "h" not in names.words(keys[0]) else ()  # `h` may be a box's
