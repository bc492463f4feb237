"""The dataset card: the README.md from which Hugging Face takes files, splits and types."""

import glob
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from tfrecipes import Error, File, Input
from tfrecipes.containers import FinishedDataset, class_names
from tfrecipes_datasets.common.fields import BOX, OBJECTS, Field, Fields, from_json, nested, to_json

CARD = "README.md"
_BODY = """
# Dataset

Written by tfrecipes. `manifest.json` holds the settings and the checksums.

```python
import datasets

data = datasets.load_dataset("path/to/this/folder")
```
"""
_BOXES = "\nEach box in `objects` is x, y, width and height, in pixels.\n"
_HEAD = re.compile(r"\s*---[ \t]*\r?\n(.*?\n)---[ \t]*(\r?\n|$)", re.DOTALL)
# Hugging Face's own layout, in which a split may have any name.
_IN_DATA = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$")


def type_of(field: Field, names: Sequence[str]) -> dict[str, Any]:
    """As a card spells it."""
    if field.name == BOX:
        return {"sequence": {"sequence": "float64"}}
    one = {"class_label": {"names": list(names)}} if field.is_class and names else field.type
    return {"sequence" if field.many else "dtype": one}


def listed(types: dict[str, Any]) -> list[dict[str, Any]]:
    """The features of a card, from the type of each field by its name."""
    return [
        {"name": name, "struct": [{"name": inner, **kind} for inner, kind in own.items()]}
        if name == OBJECTS
        else {"name": name, **own}
        for name, own in nested(types).items()
    ]


def highest_class(fields: Fields, values: Mapping[str, Any]) -> int:
    """Hugging Face refuses a class that has no name, and one below -1 can have none."""
    classes = [-1]
    for one in fields:
        if one.is_class and one.name in values:
            classes += values[one.name] if one.many else [values[one.name]]
    return max(classes) if min(classes) >= -1 else 2**62


def summary_of(fields: Fields, highest: int) -> str:
    """What the card needs to know of a shard."""
    return f"{highest} {to_json(fields)}"


def write_card(
    dataset: FinishedDataset, features_of: Callable[[Fields, list[str]], list[dict[str, Any]]]
) -> str:
    """`features_of` lists the card's features, given the fields and the class names."""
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
        own = {one.name: one for text in stated for one in from_json(text)}
        name = re.sub(r"\W|(?<=^all)$", "_", split)  # what Hugging Face takes for a split
        while name != split and name in by_split:
            name += "_"
        # A split that another job added may have other types under the same names.
        config = "default" if _agree(own, fields["default"]) else name
        fields[config] = fields[config] | own
        files[config].append({"split": name, "path": [glob.escape(s.name) for s in shards]})
        count, size = sum(s.records for s in shards), sum(s.bytes for s in shards)
        sizes[config].append({"name": name, "num_bytes": size, "num_examples": count})
    features = {name: features_of(tuple(own.values()), names) for name, own in fields.items()}
    head = {
        "configs": [{"config_name": name, "data_files": own} for name, own in files.items()],
        "dataset_info": [
            {"config_name": name, "features": features[name], "splits": own}
            for name, own in sizes.items()
        ],
    }
    text = yaml.dump(head, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
    return f"---\n{text}---\n{_BODY}{_BOXES * (BOX in fields['default'])}"


def _agree(first: Mapping[str, Field], second: Mapping[str, Field]) -> bool:
    return all(
        (one.type, one.many) == (second[name].type, second[name].many)
        for name, one in first.items()
        if name in second
    )


def splits_of(source: Input, files: Sequence[File]) -> list[str]:
    """A file whose name shows no usual split may have one from the card, or from its place."""
    stated = {home: list(_patterns(home)) for home in set(map(_home, files))}

    def split_of(file: File) -> str:
        usual, own = source.split_of(file), file.path.removeprefix(_home(file) + "/")
        if usual != "train" or "train" in own.lower():
            return usual
        named = (split for split, pattern in stated[_home(file)] if fnmatchcase(own, pattern))
        return next(named, None) or next(iter(_IN_DATA.findall(file.path)), usual)

    return list(map(split_of, files))


def class_lists(file: File) -> dict[str, list[str]]:
    """The class names that the card beside a file gives, by feature: `json/objects/category`."""
    info = _read(_home(file)).get("dataset_info")
    first = next(iter(_dicts(info)), {})
    return dict(_class_lists(first.get("features"), "", 8))


def _class_lists(node: Any, key: str, depth: int) -> Iterator[tuple[str, list[str]]]:
    for one in _dicts(node) if depth else ():
        own = f"{key}/{one['name']}".lstrip("/") if "name" in one else key
        for label in _dicts(one.get("class_label")):
            names = label.get("names")
            if isinstance(names, dict):
                names = [names.get(str(n), names.get(n)) for n in range(len(names))]
            if isinstance(names, list):
                yield own, [str(name) for name in names if not isinstance(name, dict | list)]
        for inner in ("dtype", "struct", "list", "large_list", "sequence"):
            yield from _class_lists(one.get(inner), own, depth - 1)


def _patterns(home: str) -> Iterator[tuple[str, str]]:
    for config in _dicts(_read(home).get("configs")):
        for entry in _dicts(config.get("data_files")):
            split, paths = entry.get("split"), entry.get("path")
            for path in paths if isinstance(paths, list) else [paths]:
                if isinstance(split, str) and isinstance(path, str):
                    yield split, path


def _dicts(node: Any) -> list[dict[str, Any]]:
    return [one for one in (node if isinstance(node, list) else [node]) if isinstance(one, dict)]


def _home(file: File) -> str:
    return posixpath.dirname(file.path).removesuffix("/data")


def _read(home: str) -> dict[str, Any]:
    """Empty where there is no card, or only a README."""
    import yaml

    for path in (f"{home}/data/{CARD}", f"{home}/{CARD}"):
        try:
            head = _HEAD.match(File.at(path).read().decode("utf-8-sig", "replace"))
            if head and isinstance(found := yaml.safe_load(head[1]), dict):
                return found
        except (Error, yaml.YAMLError, ValueError, RecursionError):
            continue
    return {}
