"""Writes and reads the dataset card: the README.md that gives Hugging Face splits and types."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tfrecipes import Error, File, Input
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
_BODY = """
# Dataset

Written by tfrecipes. `manifest.json` holds the settings and the checksums.

```python
import datasets

data = datasets.load_dataset("path/to/this/folder")
```
"""
_BOXES_NOTE = "\nEach box in `objects` is x, y, width and height, in pixels.\n"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?\n)---[ \t]*(\r?\n|$)", re.DOTALL)
# Hugging Face's default layout, in which a split may have any name.
_SPLIT_IN_DATA_FOLDER = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$")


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
    import yaml

    highest = max((int(shard.summary.partition(" ")[0]) for shard in dataset.shards), default=-1)
    unnamed = {highest: ""} if dataset.labels and highest >= 0 else {}
    names = class_names({**unnamed, **dataset.labels})
    by_split = defaultdict(list)
    for shard in dataset.shards:
        if shard.records:  # Hugging Face refuses an empty split
            by_split[shard.split].append(shard)
    fields: dict[str, dict[str, Field]] = defaultdict(dict)
    files, sizes = defaultdict(list), defaultdict(list)
    for split, shards in sorted(by_split.items(), key=lambda entry: entry[0] != "train"):
        stated = dict.fromkeys(shard.summary.partition(" ")[2] for shard in shards)
        split_fields = {field.name: field for text in stated for field in from_json(text)}
        name = re.sub(r"\W|(?<=^all)$", "_", split)  # what Hugging Face takes for a split
        while name != split and name in by_split:
            name += "_"
        # A split that another job added may have other types under the same names.
        config = "default" if _types_agree(split_fields, fields["default"]) else name
        fields[config] = fields[config] | split_fields
        files[config].append({"split": name, "path": [glob.escape(s.name) for s in shards]})
        count, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
        sizes[config].append({"name": name, "num_bytes": size, "num_examples": count})
    features = {name: features_of(tuple(used.values()), names) for name, used in fields.items()}
    head = {
        "configs": [{"config_name": name, "data_files": files[name]} for name in files],
        "dataset_info": [
            {"config_name": name, "features": features[name], "splits": sizes[name]}
            for name in sizes
        ],
    }
    text = yaml.dump(head, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
    return f"---\n{text}---\n{_BODY}" + (_BOXES_NOTE if BOX in fields["default"] else "")


def _types_agree(first: Mapping[str, Field], second: Mapping[str, Field]) -> bool:
    return all(
        (field.type, field.many) == (second[name].type, second[name].many)
        for name, field in first.items()
        if name in second
    )


def splits_of(source: Input, files: Sequence[File]) -> list[str]:
    """Return each file's split, from its name, the dataset card or Hugging Face's layout."""
    patterns = {
        folder: list(_split_patterns(folder)) for folder in set(map(_dataset_folder, files))
    }

    def split_of(file: File) -> str:
        usual, relative = source.split_of(file), file.path.removeprefix(_dataset_folder(file) + "/")
        if usual != "train" or "train" in relative.lower():
            return usual
        matching = (
            split
            for split, pattern in patterns[_dataset_folder(file)]
            if fnmatchcase(relative, pattern)
        )
        return next(matching, None) or next(iter(_SPLIT_IN_DATA_FOLDER.findall(file.path)), usual)

    return list(map(split_of, files))


def class_lists(file: File) -> dict[str, list[str]]:
    """Return `{feature path: class names}` from the dataset card beside a file."""
    info = _read_front_matter(_dataset_folder(file)).get("dataset_info")
    first = next(iter(_dicts(info)), {})
    return dict(_class_lists(first.get("features"), "", 8))


def _class_lists(node: Any, key: str, depth: int) -> Iterator[tuple[str, list[str]]]:
    """Yield the path and class names of each `class_label` in a card's nested features."""
    for feature in _dicts(node) if depth else ():
        path = f"{key}/{feature['name']}".lstrip("/") if "name" in feature else key
        for label in _dicts(feature.get("class_label")):
            names = label.get("names")
            if isinstance(names, dict):
                names = [names.get(str(n), names.get(n)) for n in range(len(names))]
            if isinstance(names, list):
                yield path, [str(name) for name in names if not isinstance(name, dict | list)]
        for inner in ("dtype", "struct", "list", "large_list", "sequence"):
            yield from _class_lists(feature.get(inner), path, depth - 1)


def _split_patterns(folder: str) -> Iterator[tuple[str, str]]:
    """Yield each split of a folder's card with a glob pattern of its files."""
    for config in _dicts(_read_front_matter(folder).get("configs")):
        for entry in _dicts(config.get("data_files")):
            split, paths = entry.get("split"), entry.get("path")
            for path in paths if isinstance(paths, list) else [paths]:
                if isinstance(split, str) and isinstance(path, str):
                    yield split, path


def _dicts(node: Any) -> list[dict[str, Any]]:
    """Return the dicts in a YAML node that should be a dict, or a list of them."""
    return [one for one in (node if isinstance(node, list) else [node]) if isinstance(one, dict)]


def _dataset_folder(file: File) -> str:
    return posixpath.dirname(file.path).removesuffix("/data")


def _read_front_matter(folder: str) -> dict[str, Any]:
    """Return the YAML at the top of a folder's card, or {} if there is none."""
    import yaml

    for path in (f"{folder}/data/{CARD}", f"{folder}/{CARD}"):
        try:
            head = _FRONT_MATTER.match(File.at(path).read().decode("utf-8-sig", "replace"))
            if head and isinstance(metadata := yaml.safe_load(head[1]), dict):
                return metadata
        except (Error, yaml.YAMLError, ValueError, RecursionError):
            continue
    return {}
