"""Writes the files with which `tfds.builder_from_directory` opens an output folder.

If the input was a TFDS folder, its features keep their classes and only get new shapes. Otherwise
they are derived from the profile of the records that were written.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.builtin.containers.helpers import class_names
from tfrecipes.builtin.tfds_features import Leaf, Node, node, shape
from tfrecipes.contracts.file_formats import FinishedDataset
from tfrecipes.model.boxes import BOX_ORDERS
from tfrecipes.model.records import roles
from tfrecipes.model.records.keys import keys_for_role
from tfrecipes.model.records.profile import Column, Profile
from tfrecipes.model.records.roles import Role

_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}
_DECODABLE = {"jpeg", "png", "bmp"}  # TFDS fails on the fourth dimension of WebP and GIF
_TFDS_BOX = Role(roles.BOX, BOX_ORDERS["yxyx"])
_LABELS_SUFFIX = ".labels.txt"


def tfds_files(dataset: FinishedDataset, file_format: str, overhead: int) -> dict[str, str]:
    """Return the metadata files that describe a finished dataset to TensorFlow Datasets.

    Args:
        dataset: What a container's `describe` is given.
        file_format: TFDS's name for the container, such as `tfrecord`.
        overhead: The bytes that the container adds to each record.

    Returns:
        The text of `dataset_info.json`, `features.json` and the lists of classes, by file name.
        It is empty if TFDS could not read the shards.
    """
    splits, profile = _describe_splits(dataset, overhead), dataset.profile
    if splits is None or not profile or any("sequence" in c.kinds for c in profile.values()):
        return {}
    name = re.sub(r"\W", "_", dataset.recipe or "records", flags=re.ASCII).lower()
    info: dict[str, Any] = {"name": name if name[0].isalpha() else f"d{name}", "version": "1.0.0"}
    info |= json.loads(dataset.sidecars.get(tfds.INFO, "{}"))
    info |= {"fileFormat": file_format, "splits": splits}
    features = tfds.upgrade(json.loads(dataset.sidecars.get(tfds.FEATURES, "{}")))
    input_lists = {n: text for n, text in dataset.sidecars.items() if n.endswith(_LABELS_SUFFIX)}
    classes = class_names({n: " ".join(text.split()) for n, text in dataset.labels.items()})
    label_keys: list[str] = []
    if _has_all_input_keys(features, profile):
        _update_images(features, profile, dataset.configs)
        if classes and not input_lists:  # the input's lists are dropped when the classes change
            label_keys = _update_class_counts(features, dataset.layout, len(classes))
    else:
        features, label_keys = _derive_features(dataset, len(classes))
        info.pop("supervisedKeys", None)
    lines = "".join(f"{name}\n" for name in classes)
    return {
        **{key.replace("/", "-") + _LABELS_SUFFIX: lines for key in label_keys},
        **input_lists,
        tfds.INFO: json.dumps(info, indent=2),
        tfds.FEATURES: json.dumps(features, indent=2),
    }


def _describe_splits(dataset: FinishedDataset, overhead: int) -> list[Node] | None:
    """Return the `splits` of dataset_info.json, or None if TFDS could not open one of them."""
    splits = []
    for split in dict.fromkeys(shard.split for shard in dataset.shards):
        shards = [shard for shard in dataset.shards if shard.split == split]
        template = _shard_template([shard.name for shard in shards])
        if template is None or split == "all":  # TFDS keeps that name for every split together
            return None
        size = sum(shard.bytes - overhead * shard.records for shard in shards)
        splits.append(
            {
                "name": split,
                "shardLengths": [str(shard.records) for shard in shards],
                "numBytes": str(size),
                "filepathTemplate": template,
            }
        )
    return splits


def _shard_template(names: list[str]) -> str | None:
    """Return the template from which TFDS makes these file names, or None if there is none."""
    first, count = names[0], len(names)
    if "{" in first or "%" in first:
        return None
    for template in (
        first.replace(f"00000-of-{count:05d}", "{SHARD_X_OF_Y}", 1),
        first.replace("00000", "{SHARD_INDEX}", 1),
        first,
    ):
        if names == [
            template.format(SHARD_X_OF_Y=f"{i:05d}-of-{count:05d}", SHARD_INDEX=f"{i:05d}")
            for i in range(count)
        ]:
            return template
    return None


def _derive_features(dataset: FinishedDataset, class_count: int) -> tuple[Node, list[str]]:
    """Return a tree of features for the dataset's profile, and the key of its `ClassLabel`."""
    profile, layout = dataset.profile, dataset.layout
    candidates = [key for key, role in layout.items() if role == roles.LABEL and key in profile]
    candidates += keys_for_role(tuple(profile), roles.LABEL)
    label_key = next((key for key in candidates if profile[key].kinds == ["int64"]), None)
    records = sum(shard.records for shard in dataset.shards)
    root, label_keys = node("featuresDict", features={}), []
    # Images come first: a key cannot be both a feature and a group, so a later one may be left out.
    for key in sorted(profile, key=lambda key: not profile[key].formats):
        column = profile[key]
        if len(column.kinds) != 1 or not all(key.split("/")):
            continue
        length, dtype = column.fixed_length(records), _DTYPES[column.kinds[0]]
        if column.formats and length == 1:
            leaf = _image_node(column)
        elif dtype == "float32" and Role.parse(layout.get(key, ""))._replace(of="") == _TFDS_BOX:
            box = node("boundingBox", shape=shape(4), dtype=dtype)
            leaf = node("sequence", feature=box, length="-1")
        elif layout.get(key) == roles.LABELS and class_count:
            label = node("classLabel", numClasses=str(class_count))
            leaf = node("sequence", feature=label, length="-1")
            label_keys.append(key)
        elif key == label_key and length == 1 and class_count:
            leaf = node("classLabel", numClasses=str(class_count))
            label_keys.append(key)
        else:
            dimensions = () if length == 1 else (length or -1,)
            leaf = node("tensor", shape=shape(*dimensions), dtype=dtype, encoding="none")
        _insert_leaf(root, key, leaf)
    return root, label_keys


def _insert_leaf(root: Node, key: str, leaf: Node) -> None:
    """Put `leaf` into the tree at the path `key`, unless another feature is in the way."""
    *groups, name = key.split("/")
    members = root["featuresDict"]["features"]
    for group in groups:
        parent = members.setdefault(group, node("featuresDict", features={}))
        if "featuresDict" not in parent:
            return
        members = parent["featuresDict"]["features"]
    members.setdefault(name, leaf)


def _image_node(column: Column) -> Node:
    """Return the node for a feature of images: an `Image` if TFDS can decode them."""
    height, width, channels = column.shape
    formats = set(column.formats)
    if formats == {"raw"} and len(column.dtypes) == 1:
        sides = column.shape if min(column.shape) > 0 else [-1]
        if len(sides) > 1 or column.dtypes != ["uint8"]:  # nothing else states the number type
            return node("tensor", shape=shape(*sides), dtype=column.dtypes[0], encoding="bytes")
    can_unify_channels = formats <= {"jpeg", "png"} or channels > 0  # TFDS cannot convert a BMP's
    if not (formats <= _DECODABLE and can_unify_channels):
        return node("tensor", shape=shape(), dtype="string", encoding="none")
    dtype = "uint16" if column.dtypes == ["uint16"] else "uint8"
    image = node("image", shape=shape(height, width, _decoded_channels(channels)), dtype=dtype)
    if column.formats in (["jpeg"], ["png"]):
        image["image"]["encodingFormat"] = column.formats[0]
    return image


def _decoded_channels(stored: int) -> int:
    """Return the channels to tell TFDS: RGB where they vary, and RGBA for grey with alpha."""
    if stored <= 0:
        return 3
    return 4 if stored == 2 else stored


def _has_all_input_keys(root: Node, profile: Profile) -> bool:
    """Return whether the input's feature tree is non-empty, and the output has all of its keys."""
    leaves = list(tfds.leaves(root)) if root.keys() & {"featuresDict", "sequence"} else []
    groups = {key[:end] for key in profile for end, letter in enumerate(key) if letter == "/"}
    return bool(leaves) and all(leaf.key in profile or leaf.key in groups for leaf in leaves)


def _update_class_counts(root: Node, layout: Mapping[str, str], class_count: int) -> list[str]:
    """Set the number of classes in each leaf that holds labels, and return their keys."""
    keys = []
    for leaf in tfds.leaves(root):
        role = Role.parse(layout.get(leaf.key, "")).name
        if leaf.kind == "classLabel" and role in (roles.LABEL, roles.LABELS, roles.OBJECT_LABEL):
            leaf.body["numClasses"] = str(class_count)
            keys.append(leaf.key)
    return keys


def _update_images(root: Node, profile: Profile, configs: Sequence[Mapping[str, Any]]) -> None:
    """Change the input's leaves that hold images to fit the images that were written."""
    is_reformatted = any(config.get("format", "keep") != "keep" for config in configs)
    is_recoloured = any("color" in config.get("transforms", ()) for config in configs)
    for leaf in list(tfds.leaves(root)):
        column = profile.get(leaf.stored_key)
        if column is None or not column.shape:
            continue
        if leaf.kind in ("image", "video"):
            _update_image(leaf, column, is_reformatted, is_recoloured)
        elif leaf.kind == "tensor":
            _update_tensor(leaf, column, is_reformatted)


def _update_image(leaf: Leaf, column: Column, is_reformatted: bool, is_recoloured: bool) -> None:
    """Set an image or video leaf's shape and format to those of the written images."""
    height, width, stored_channels = column.shape
    *frames, _, _, channels = leaf.dimensions or (-1,) * (4 if leaf.kind == "video" else 3)
    if not leaf.is_mask:
        new = _image_node(column)
        if is_reformatted and "image" not in new:
            _replace_node(
                leaf, node("sequence", feature=new, length=str(frames[0])) if frames else new
            )
            return
        # TFDS decodes a grey file to as many channels as its shape says.
        if stored_channels > channels or (is_recoloured and stored_channels > 0):
            channels = _decoded_channels(stored_channels)
        if is_reformatted:
            leaf.body.pop("encodingFormat", None)
            leaf.body.update({key: value for key, value in new["image"].items() if key != "shape"})
    leaf.body["shape"] = shape(*frames, height, width, channels)


def _update_tensor(leaf: Leaf, column: Column, is_reformatted: bool) -> None:
    """Set a tensor leaf's shape to that of the written pixels, or make it an image if encoded."""
    sides, (height, width, channels) = leaf.dimensions, column.shape
    if not set(column.formats) <= {"raw"} or len(sides) not in (1, 2, 3, 4):
        if column.formats and (is_reformatted or sides):
            _replace_node(leaf, _image_node(column))
        return
    new: tuple[int, ...] = (height, width, channels)
    if len(sides) == 1:
        new = (height * width * channels if sides[0] > 0 and min(new) > 0 else -1,)
    elif len(sides) == 2 and channels == 1:
        new = (height, width)
    elif len(sides) == 4:  # a clip
        new = (
            sides[0],
            *((channels, height, width) if _starts_with_channels(sides[1:], channels) else new),
        )
    elif len(sides) == 3 and _starts_with_channels(sides, channels):
        new = (channels, height, width)
    # With two unknown sides, TFDS would look for a shape beside each value.
    leaf.body["shape"] = shape(-1) if new.count(-1) > 1 else shape(*new)


def _starts_with_channels(sides: tuple[int, ...], channels: int) -> bool:
    """Return whether a tensor's shape is channels-first, given its number of channels."""
    if (sides[0] == channels) != (sides[2] == channels):
        return sides[0] == channels
    return 0 < sides[0] <= 4 < sides[2]


def _replace_node(leaf: Leaf, new: Node) -> None:
    """Replace a leaf's node within its tree, keeping only its description."""
    description = {key: value for key, value in leaf.node.items() if key == "description"}
    leaf.node.clear()
    leaf.node.update(new | description)
