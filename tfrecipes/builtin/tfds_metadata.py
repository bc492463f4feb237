"""The metadata with which `tfds.builder_from_directory` opens an output folder."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.builtin.tfds_features import Leaf, Node, node, shape
from tfrecipes.contracts.file_formats import FinishedDataset
from tfrecipes.model.boxes import BOX_ORDERS
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.profile import Column, Profile
from tfrecipes.model.records.roles import Role

_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}
_MOST_CLASSES = 100_000  # beyond this, the numbers are ids with gaps rather than classes


class _Totals(NamedTuple):
    records: int
    profile: Profile


def tfds_files(dataset: FinishedDataset, file_format: str, overhead: int) -> dict[str, str]:
    """Nothing, where TFDS could not read the shards. `overhead` is the bytes around a record."""
    source, splits = dataset.sidecars, []
    total = _Totals(sum(shard.records for shard in dataset.shards), dataset.profile)
    for split in dict.fromkeys(shard.split for shard in dataset.shards):
        shards = [shard for shard in dataset.shards if shard.split == split]
        # TFDS keeps the name `all` for every split together.
        if (template := _template([shard.name for shard in shards])) is None or split == "all":
            return {}
        lengths = [shard.records for shard in shards]
        size = sum(shard.bytes for shard in shards) - overhead * sum(lengths)
        splits.append(
            {
                "name": split,
                "shardLengths": list(map(str, lengths)),
                "numBytes": str(size),
                "filepathTemplate": template,
            }
        )
    if not total.profile or any("sequence" in column.kinds for column in total.profile.values()):
        return {}
    name = re.sub(r"\W", "_", dataset.recipe or "records", flags=re.ASCII).lower()
    info = {"name": name if name[0].isalpha() else f"d{name}", "version": "1.0.0"}
    info |= json.loads(source.get(tfds.INFO, "{}")) | {"fileFormat": file_format, "splits": splits}
    files: dict[str, str] = {}
    features = tfds.modern(json.loads(source.get(tfds.FEATURES, "{}")))
    own = {name: text for name, text in source.items() if name.endswith(".labels.txt")}
    if not brought_up_to_date(features, total.profile, dataset.configs):
        features = _derived(total, dataset.labels, dataset.layout, files)
        info.pop("supervisedKeys", None)
    elif not own:  # the input's lists of classes are not carried on once its classes change
        _restate_classes(features, dataset.labels, dataset.layout, files)
    return (
        files
        | own
        | {
            tfds.INFO: json.dumps(info, indent=2),
            tfds.FEATURES: json.dumps(features, indent=2),
        }
    )


def _template(shards: list[str]) -> str | None:
    """TFDS finds shards by a template in which only their number changes."""
    if "{" in shards[0] or "%" in shards[0]:
        return None
    first = shards[0]
    tries = [first.replace(f"00000-of-{len(shards):05d}", "{SHARD_X_OF_Y}", 1)]
    tries += [first.replace("00000", "{SHARD_INDEX}", 1), first]
    for template in tries:
        if shards == [
            template.format(SHARD_X_OF_Y=f"{i:05d}-of-{len(shards):05d}", SHARD_INDEX=f"{i:05d}")
            for i in range(len(shards))
        ]:
            return template
    return None


def _derived(
    total: _Totals, labels: Mapping[int, str], layout: Mapping[str, str], files: dict[str, str]
) -> Node:
    offers = [key for key, role in layout.items() if role == roles.LABEL and key in total.profile]
    offers += names.named(tuple(total.profile), "label")
    label = next((key for key in offers if total.profile[key].kinds == ["int64"]), None)
    root = node("featuresDict", features={})
    # Images come first: a key cannot be both a feature and a group, so a later one may be left out.
    for key, column in sorted(total.profile.items(), key=lambda entry: not entry[1].formats):
        if len(column.kinds) != 1 or not all(key.split("/")):
            continue
        length = column.fixed_length(total.records)
        if column.formats and length == 1:
            leaf = image_node(column)
        elif _is_tfds_box(layout.get(key, "")) and column.kinds == ["float"]:
            box = node("boundingBox", shape=shape(4), dtype="float32")
            leaf = node("sequence", feature=box, length="-1")
        elif (
            key == label
            and length == 1
            and labels
            and 0 <= min(labels) <= max(labels) < _MOST_CLASSES
        ):
            leaf = node("classLabel", numClasses=str(max(labels) + 1))
            files[tfds.labels_file(key)] = _class_names(labels)
        else:
            dimensions = () if length == 1 else (length or -1,)
            dtype = _DTYPES[column.kinds[0]]
            leaf = node("tensor", shape=shape(*dimensions), dtype=dtype, encoding="none")
        *groups, last = key.split("/")
        parent = root
        for group in groups:
            members = parent.get("featuresDict", {}).get("features", {})
            parent = members.setdefault(group, node("featuresDict", features={}))
        parent.get("featuresDict", {}).get("features", {}).setdefault(last, leaf)
    return root


def _restate_classes(
    root: Node, labels: Mapping[int, str], layout: Mapping[str, str], files: dict[str, str]
) -> None:
    if not labels or not 0 <= min(labels) <= max(labels) < _MOST_CLASSES:
        return
    for leaf in tfds.leaves(root):
        role = Role.parse(layout.get(leaf.key, "")).name
        if leaf.kind == "classLabel" and role in (roles.LABEL, roles.OBJECT_LABEL):
            leaf.body["numClasses"] = str(max(labels) + 1)
            files[tfds.labels_file(leaf.key)] = _class_names(labels)


def _is_tfds_box(role: str) -> bool:
    return Role.parse(role)[:3] == (roles.BOX, BOX_ORDERS["yxyx"], False)


def _class_names(labels: Mapping[int, str]) -> str:
    """One line for every number from 0, all different, as TFDS demands."""
    lines: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = " ".join(labels.get(number, "").split()) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        lines[f"{name} ({number})" if name in lines else name] = None
    return "".join(f"{line}\n" for line in lines)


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
