"""Describes stored images to TFDS. A feature that the input described keeps its class."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.builtin.tfds.vocabulary import Leaf, Node, node, shape
from tfrecipes.model.records.profile import Column, Profile

_DECODED = {"jpeg", "png", "bmp"}  # TFDS fails on the fourth dimension of WebP and GIF


def image_node(column: Column) -> Node:
    if column.formats == ["raw"] and len(column.dtypes) == 1:
        sides = column.shape if min(column.shape) > 0 else [-1]
        if len(sides) > 1 or column.dtypes != ["uint8"]:  # nothing else states the number type
            return node("tensor", shape=shape(*sides), dtype=column.dtypes[0], encoding="bytes")
    channels = column.shape[2] if column.shape[2] > 0 else 3
    converts = {*column.formats} <= {"jpeg", "png"} or column.shape[2] > 0  # BMP cannot
    if not ({*column.formats} <= _DECODED and converts):
        return node("tensor", shape=shape(), dtype="string", encoding="none")
    dtype = "uint16" if column.dtypes == ["uint16"] else "uint8"
    image = node(
        "image", shape=shape(*column.shape[:2], 4 if channels == 2 else channels), dtype=dtype
    )
    if column.formats in (["jpeg"], ["png"]):
        image["image"]["encodingFormat"] = column.formats[0]
    return image


def brought_up_to_date(root: Node, profile: Profile, configs: Sequence[Mapping[str, Any]]) -> bool:
    """Change the input's description to fit the new images. False if the keys are no longer its."""
    leaves = list(tfds.leaves(root)) if root.keys() & {"featuresDict", "sequence"} else []
    groups = {key[:end] for key in profile for end, letter in enumerate(key) if letter == "/"}
    if not leaves or not all(leaf.key in profile or leaf.key in groups for leaf in leaves):
        return False
    is_reformatted = any(config.get("format", "keep") != "keep" for config in configs)
    is_recoloured = any("color" in config.get("transforms", ()) for config in configs)
    for leaf in leaves:
        column = profile.get(leaf.stored_key)
        if column is None or not column.shape:
            continue
        if leaf.kind in ("image", "video"):
            _update_image(leaf, column, is_reformatted, is_recoloured)
        elif leaf.kind == "tensor":
            _update_tensor(leaf, column, is_reformatted)
    return True


def _update_image(leaf: Leaf, column: Column, is_reformatted: bool, is_recoloured: bool) -> None:
    body, fresh = leaf.body, image_node(column)
    *frames, _, _, channels = leaf.dimensions or (-1,) * (3 + (leaf.kind == "video"))
    keeps_values = body.get("dtype") == "float32" or body.get("useColormap") or "label" in body
    if not keeps_values:
        if is_reformatted and "image" not in fresh:
            length = str(frames[0]) if frames else ""
            _replace(leaf, node("sequence", feature=fresh, length=length) if frames else fresh)
            return
        # TFDS decodes a grey file to as many channels as it was told to.
        if column.shape[2] > channels or (is_recoloured and column.shape[2] > 0):
            channels = 4 if column.shape[2] == 2 else column.shape[2]
        if is_reformatted:
            body.pop("encodingFormat", None)
            body.update({k: v for k, v in fresh["image"].items() if k != "shape"})
    body["shape"] = shape(*frames, *column.shape[:2], channels)


def _update_tensor(leaf: Leaf, column: Column, is_reformatted: bool) -> None:
    sides, (height, width, channels) = leaf.dimensions, column.shape
    is_raw = not set(column.formats) - {"raw"}
    if len(sides) == 1 and is_raw:
        is_fixed = sides[0] > 0 and min(column.shape) > 0
        leaf.body["shape"] = shape(height * width * channels if is_fixed else -1)
        return
    if len(sides) not in (2, 3) or not is_raw:
        if column.formats and (is_reformatted or sides):
            _replace(leaf, image_node(column))
        return
    if len(sides) == 2 and channels == 1:
        new: tuple[int, ...] = (height, width)
    elif len(sides) == 3 and _starts_with_channels(sides, channels):
        new = (channels, height, width)
    else:
        new = (height, width, channels)
    if new.count(-1) > 1:  # TFDS would look for a shape beside each value
        leaf.body["shape"] = shape(-1)
    else:
        leaf.body["shape"] = shape(*new)


def _starts_with_channels(sides: tuple[int, ...], channels: int) -> bool:
    if (sides[0] == channels) != (sides[2] == channels):
        return sides[0] == channels
    return 0 < sides[0] <= 4 < sides[2]


def _replace(leaf: Leaf, fresh: Node) -> None:
    description = {key: value for key, value in leaf.node.items() if key == "description"}
    leaf.node.clear()
    leaf.node.update(fresh | description)
