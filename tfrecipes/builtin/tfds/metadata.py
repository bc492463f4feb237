"""The metadata with which `tfds.builder_from_directory` opens an output folder."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.builtin.tfds.vocabulary import Node, node, shape
from tfrecipes.contracts.container import FinishedDataset
from tfrecipes.model import keys as names
from tfrecipes.model.profile import Column, Profile

_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}
_DECODED = {"jpeg", "png", "bmp"}  # TFDS fails on the fourth dimension of WebP and GIF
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
    features = _updated(json.loads(source.get(tfds.FEATURES, "{}")), total)
    if features is None:
        features = _derived(total, dataset.labels, _box_keys(dataset.configs[0]), files)
        info.pop("supervisedKeys", None)
    own = {name: text for name, text in source.items() if name.endswith(".labels.txt")}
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


def _updated(features: Node, total: _Totals) -> Node | None:
    """The input's description with its images brought up to date, if the keys are still its."""
    leaves = dict(tfds.leaves(features)) if "featuresDict" in features else {}
    stored = {
        key: [k for k in total.profile if k == key or k.startswith(f"{key}/")] for key in leaves
    }
    if not leaves or not all(stored.values()):
        return None
    for key, leaf in leaves.items():
        column = total.profile.get(key)
        dimensions, _ = tfds.tensor_form(leaf)
        if column and column.formats:
            fresh = _image(column)
            if "image" in leaf and "image" in fresh and "useColormap" in leaf["image"]:
                fresh["image"]["useColormap"] = leaf["image"]["useColormap"]
            leaf.clear()
            leaf.update(fresh)
        elif column and len(dimensions) in (2, 3) and names.suggests_pixels(key):
            listed = leaf["tensor"].get("encoding", "none") == "none"
            if listed and column.most != math.prod(dimensions):
                leaf["tensor"]["shape"] = shape(column.fixed_length(total.records) or -1)
    return features


def _box_keys(config: Mapping[str, Any]) -> list[str]:
    """The keys in which the schema stored boxes as TFDS does."""
    schema = config.get("output_schema") or config["schema"]
    fits = (schema.get("box_order"), schema.get("units")) == ("yxyx", "relative")
    return schema["boxes"] if fits and len(schema["boxes"]) != 4 else []


def _derived(
    total: _Totals, labels: Mapping[int, str], boxes: list[str], files: dict[str, str]
) -> Node:
    keys = tuple(total.profile)
    label = next(
        (k for k in names.named(keys, "label") if total.profile[k].kinds == ["int64"]), None
    )
    root = node("featuresDict", features={})
    # Images come first: a key cannot be both a feature and a group, so a later one may be left out.
    for key, column in sorted(total.profile.items(), key=lambda entry: not entry[1].formats):
        if len(column.kinds) != 1 or not all(key.split("/")):
            continue
        length = column.fixed_length(total.records)
        if column.formats and length == 1:
            leaf = _image(column)
        elif key in boxes and column.kinds == ["float"]:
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


def _image(column: Column) -> Node:
    if column.formats == ["raw"] and min(column.shape) > 0 and len(column.dtypes) == 1:
        return node("tensor", shape=shape(*column.shape), dtype=column.dtypes[0], encoding="bytes")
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


def _class_names(labels: Mapping[int, str]) -> str:
    """One line for every number from 0, all different, as TFDS demands."""
    lines: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = " ".join(labels.get(number, "").split()) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        lines[f"{name} ({number})" if name in lines else name] = None
    return "".join(f"{line}\n" for line in lines)
