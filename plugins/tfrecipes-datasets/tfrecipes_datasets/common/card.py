"""Writes the dataset card: the README.md that gives Hugging Face splits and types."""

import glob
import json
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrecipes.containers import FinishedDataset, class_names
from tfrecipes_datasets.common.fields import (
    BOX,
    OBJECTS,
    Field,
    Fields,
    from_json,
    nest_objects,
    to_json,
)

CARD = "README.md"
OWNERS_CARD = "card"  # a sidecar of the jobs that keep their input's layout
_BODY = """
# Dataset

Written by tfrecipes. `manifest.json` holds the settings and the checksums.

```python
import datasets

data = datasets.load_dataset("path/to/this/folder")
```
"""
_BOXES_NOTE = "\nEach box in `objects` is x, y, width and height, in pixels.\n"


def type_of(field: Field, names: Sequence[str]) -> dict[str, Any]:
    """Return a field's type in the card's YAML form. `names` are the class names."""
    if field.name == BOX:
        return {"sequence": {"sequence": "float64"}}
    element = {"class_label": {"names": list(names)}} if field.is_class and names else field.type
    return {"sequence" if field.many else "dtype": element}


def feature_list(types: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the features of a card, given the type of each field by its name."""
    return [
        {"name": name, "struct": [{"name": inner, **kind} for inner, kind in spec.items()]}
        if name == OBJECTS
        else {"name": name, **spec}
        for name, spec in nest_objects(types).items()
    ]


def highest_class(fields: Fields, values: Mapping[str, Any]) -> int:
    """Return a record's highest class number, up to which the card must name classes.

    A number below -1 cannot be named, so it gives a result too high for any list of names.
    """
    classes = [-1]
    for field in fields:
        if field.is_class and field.name in values:
            classes += values[field.name] if field.many else [values[field.name]]
    return max(classes) if min(classes) >= -1 else 2**62


def summary_of(fields: Fields, highest: int) -> str:
    """Return a shard's summary for `write_card`: its highest class number and its fields."""
    return f"{highest} {to_json(fields)}"


def write_card(
    dataset: FinishedDataset, features_of: Callable[[Fields, list[str]], list[dict[str, Any]]]
) -> str:
    """Return the text of a dataset's card.

    `features_of` lists the card's features, given the fields and the class names.
    """
    if OWNERS_CARD in dataset.sidecars:
        return _owners_card(dataset)
    highest = max((int(s.summary.partition(" ")[0] or -1) for s in dataset.shards), default=-1)
    unnamed = {highest: ""} if dataset.labels and highest >= 0 else {}
    names = class_names({**unnamed, **dataset.labels})
    fields: dict[str, dict[str, Field]] = defaultdict(dict)
    files, sizes = defaultdict(list), defaultdict(list)
    for name, shards in _by_split(dataset).items():
        stated = dict.fromkeys(shard.summary.partition(" ")[2] for shard in shards)
        split_fields = {field.name: field for text in stated for field in from_json(text or "[]")}
        # A split that another job added may have other types under the same names.
        config = "default" if _types_agree(split_fields, fields["default"]) else name
        fields[config] = fields[config] | split_fields
        file_entry, size_entry = _split_entries(name, shards)
        files[config].append(file_entry)
        sizes[config].append(size_entry)
    features = {name: features_of(tuple(used.values()), names) for name, used in fields.items()}
    head = {
        "configs": [{"config_name": name, "data_files": files[name]} for name in files],
        "dataset_info": [
            {"config_name": name, "features": features[name], "splits": sizes[name]}
            for name in sizes
        ],
    }
    return _text(head, _BODY + (_BOXES_NOTE if BOX in fields["default"] else ""))


def _types_agree(first: Mapping[str, Field], second: Mapping[str, Field]) -> bool:
    return all(
        (field.type, field.many) == (second[name].type, second[name].many)
        for name, field in first.items()
        if name in second
    )


def _owners_card(dataset: FinishedDataset) -> str:
    """Return the input's card, with the files and the splits of the new dataset."""
    head, body = json.loads(dataset.sidecars[OWNERS_CARD])
    entries = [_split_entries(name, shards) for name, shards in _by_split(dataset).items()]
    head["configs"][0]["data_files"] = [files for files, _ in entries]
    head["dataset_info"]["splits"] = [sizes for _, sizes in entries]
    return _text(head, body)


def _by_split(dataset: FinishedDataset) -> dict[str, list[Any]]:
    """Return the shards of each split, train first, by a name that Hugging Face accepts."""
    splits = dict.fromkeys(shard.split for shard in dataset.shards if shard.records)
    by_name = {}
    for split in sorted(splits, key=lambda split: split != "train"):
        name = re.sub(r"\W|(?<=^all)$", "_", split)
        while name != split and name in splits:
            name += "_"
        by_name[name] = [s for s in dataset.shards if s.split == split and s.records]
    return by_name


def _split_entries(name: str, shards: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a split's entry in `data_files`, and that in `splits`."""
    count, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
    files = {"split": name, "path": [glob.escape(shard.name) for shard in shards]}
    return files, {"name": name, "num_bytes": size, "num_examples": count}


def _text(head: dict[str, Any], body: str) -> str:
    import yaml

    text = yaml.dump(head, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
    return f"---\n{text}---\n{body}"
