"""The metadata with which `tfds.builder_from_directory` opens an output folder."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.builtin.tfds.images import brought_up_to_date, image_node
from tfrecipes.builtin.tfds.vocabulary import Node, node, shape
from tfrecipes.contracts.file_formats import FinishedDataset
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.profile import Profile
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
    return Role.parse(role)[:3] == (roles.BOX, roles.BOX_ORDERS["yxyx"], False)


def _class_names(labels: Mapping[int, str]) -> str:
    """One line for every number from 0, all different, as TFDS demands."""
    lines: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = " ".join(labels.get(number, "").split()) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        lines[f"{name} ({number})" if name in lines else name] = None
    return "".join(f"{line}\n" for line in lines)
