"""Reads configurations, splits and class names as the `datasets` library does."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError, Error
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.paths import SPLIT_SYNONYMS

CARD, TFRECIPES_CARD_MARK = "README.md", "Written by tfrecipes."
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?\n)---[ \t]*(\r?\n|$)", re.DOTALL)
_SHARDED = re.compile(r"(?:^|/)data/([\w.]+)-\d{5}-of-\d{5}[^/]*$")
# The library also merges these, which elsewhere are splits of their own.
_SPLIT_BY_KEYWORD = SPLIT_SYNONYMS | {"dev": "validation", "eval": "test", "evaluation": "test"}
_LEVELS_ABOVE_INPUT = 2  # a card may be that far up, as for `input=repository/config/train`


class Card(NamedTuple):
    """A dataset's README.md, and the configuration that is read."""

    folder: str = ""
    head: Mapping[str, Any] = {}  # the YAML at its top
    body: str = ""
    config: str = "default"

    def info(self) -> dict[str, Any]:
        """Return the configuration's entry in `dataset_info`."""
        infos = _dicts(self.head.get("dataset_info"))
        named = (one for one in infos if str(one.get("config_name", "default")) == self.config)
        return next(named, infos[0] if len(infos) == 1 else {})


def _parse_card(text: str, folder: str) -> Card:
    """Return a card with its YAML apart. Invalid YAML counts as part of the body."""
    import yaml

    with suppress(yaml.YAMLError, ValueError, RecursionError):
        if (match := _FRONT_MATTER.match(text)) and isinstance(
            head := yaml.load(match[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader)), dict
        ):
            return Card(folder, head, text[match.end() :])
    return Card(folder, {}, text)


def class_lists(node: Any, key: str = "", depth: int = 8) -> Iterator[tuple[str, list[str]]]:
    """Yield the path and class names of each `class_label` in a card's nested features."""
    if not depth:
        return
    for feature in _dicts(node):
        path = f"{key}/{feature['name']}".lstrip("/") if "name" in feature else key
        for label in _dicts(feature.get("class_label")):
            names = label.get("names")
            if isinstance(names, dict):
                names = [names.get(str(n), names.get(n)) for n in range(len(names))]
            if isinstance(names, list):
                yield path, [str(name) for name in names if not isinstance(name, dict | list)]
        for inner in ("dtype", "struct", "list", "large_list", "sequence"):
            yield from class_lists(feature.get(inner), path, depth - 1)


def _dicts(node: Any) -> list[dict[str, Any]]:
    """Return the dicts in a YAML node that should be a dict, or a list of them."""
    return [one for one in (node if isinstance(node, list) else [node]) if isinstance(one, dict)]


def select_shards(
    source: Input, files: Sequence[File], config: str | None, *, exact: bool = False
) -> dict[ShardFile, Card]:
    """Return the files of one configuration, each with its split and its card.

    Unless `exact`, a split is spelt as for any other input: `val` is `validation`.
    """
    card_in = cache(_read_card)
    groups: dict[str, list[File]] = {}  # by the folder of each dataset
    for file in files:
        groups.setdefault(_dataset_folder(source, file, card_in), []).append(file)
    if config and not any(card_in(folder).head.get("configs") for folder in groups):
        raise ConfigError(f"reader.config: no {CARD} of {source} lists any", "leave it out")
    shards = {}
    for folder, members in groups.items():
        card, splits = _choose_config(source, card_in(folder), members, config)
        for file, split in splits.items():
            usual = source.split_of(file)
            is_alias = _SPLIT_BY_KEYWORD.get(usual, "") == _SPLIT_BY_KEYWORD.get(split)
            split = usual if is_alias and not exact and usual not in splits.values() else split
            shards[file] = ShardFile(file, source.relative(file), split), card
    return dict(shards[file] for file in files if file in shards)


def _read_card(folder: str) -> Card:
    with suppress(Error):
        return _parse_card(
            File.at(f"{folder}/{CARD}").read().decode("utf-8-sig", "replace"), folder
        )
    return Card(folder)


def _dataset_folder(source: Input, file: File, card_in: Callable[[str], Card]) -> str:
    """Return the nearest folder whose card describes a file, or else the folder that was given."""
    folder = posixpath.dirname(file.path)
    given = next((one for one in source.folders if f"{folder}/".startswith(f"{one}/")), folder)
    for _ in range(folder.count("/") - given.count("/") + 1 + _LEVELS_ABOVE_INPUT):
        card = card_in(folder)
        is_near = len(folder) >= len(given) or given == f"{folder}/data"
        if is_near and card.head.keys() & {"configs", "dataset_info"}:
            return folder
        if any(_splits_in_config(card, one, [file]) for one in _dicts(card.head.get("configs"))):
            return folder
        if (folder := posixpath.dirname(folder)).endswith((":", ":/")):  # past a URL's server
            break
    return given


def _choose_config(
    source: Input, card: Card, files: list[File], wanted: str | None
) -> tuple[Card, dict[File, str]]:
    """Return the card with the configuration to read, and the split of each of its files."""
    configs = {str(c.get("config_name", "default")): c for c in _dicts(card.head.get("configs"))}
    matches = {name: _splits_in_config(card, one, files) for name, one in configs.items()}
    present = [name for name in matches if matches[name]]
    if wanted is None and not present:
        return card, _splits_by_name(source, card.folder, files)
    defaults = [name for name in present if name == "default" or configs[name].get("default")]
    is_chosen = not source.holds_whole(posixpath.dirname(files[0].path))  # file by file
    if wanted is None and (is_chosen or TFRECIPES_CARD_MARK in card.body):
        ordered = sorted(present, key=lambda name: (len(matches[name]), name in defaults))
        splits = {file: source.split_of(file) for file in files}
        splits |= {file: split for name in ordered for file, (split, *_) in matches[name].items()}
        return card._replace(config=ordered[-1]), splits
    name = wanted or next(iter(defaults), present[0] if len(present) == 1 else None)
    if name not in present:
        problem = f"no files of a configuration {wanted}" if wanted else "several configurations"
        hint = f"choose one with reader.config=NAME, or config= in a Dataset: {', '.join(present)}"
        raise ConfigError(f"{source} has {problem}", hint)
    for file, names in matches[name].items():
        if len(names) > 1:
            message = f"{file.path}: its card puts it in the splits {' and '.join(names)}"
            raise DataError(message, "give the files of the splits that you want as the input")
    return card._replace(config=name), {file: names[0] for file, names in matches[name].items()}


def _splits_in_config(
    card: Card, config: dict[str, Any], files: list[File]
) -> dict[File, list[str]]:
    """Return the splits of those files that belong to a configuration."""
    from fsspec.utils import glob_translate

    folder = posixpath.normpath(str(config.get("data_dir") or ".")).removeprefix(".")
    base = f"{card.folder}/{folder}".rstrip("/")
    inside = [file for file in files if file.path.startswith(f"{base}/")]
    if (entries := config.get("data_files")) is None:
        named = _splits_by_name(Input(base), base, inside) if inside else {}
        return {file: [split] for file, split in named.items()}
    patterns = {one.get("split"): one.get("path") for one in _dicts(entries) if "split" in one}
    splits: dict[File, list[str]] = {}
    for split, globs in (patterns or (entries if _dicts(entries) else {"train": entries})).items():
        texts = map(posixpath.normpath, map(str, globs if isinstance(globs, list) else [globs]))
        # Like the library, take `data/**.parquet` for `data/**/*.parquet`.
        regex = re.compile(
            "|".join(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", t)) for t in texts)
        )
        for file in inside:
            if regex.fullmatch(file.path[len(base) + 1 :]):
                splits.setdefault(file, []).append(str(split))
    return splits


def _splits_by_name(source: Input, folder: str, files: list[File]) -> dict[File, str]:
    """Return each file's split by Hugging Face's layouts, and by words in its folder or name."""
    if sharded := {f: m[1] for f in files if (m := _SHARDED.search(f.path))}:
        direct = {f: s for f, s in sharded.items() if f.path.startswith(f"{folder}/data/")}
        if direct or len(sharded) == len(files):
            return direct or sharded
    # `save_to_disk` writes each split of a DatasetDict to a folder of its name.
    is_dataset_dict = ".arrow" in source.suffixes and any(
        file.name == "dataset_dict.json" for file in source.files
    )
    splits = {}
    for file in files:
        parent, _, name = source.relative(file).rpartition("/")
        words = re.split(r"[-._ /0-9]", parent)
        in_parent = {_SPLIT_BY_KEYWORD[word] for word in words if word in _SPLIT_BY_KEYWORD}
        usual = source.split_of(file)
        if is_dataset_dict and parent:
            splits[file] = posixpath.basename(parent)
        elif len(in_parent) == 1:
            splits[file] = in_parent.pop()
        elif usual != "train" or re.search("(?<![a-z])train", f"{parent}/{name}".lower()):
            splits[file] = _SPLIT_BY_KEYWORD.get(usual, usual)
        elif "evaluation" in re.split("[-._ 0-9]", name):
            splits[file] = "test"
    # The library leaves out a file whose name has no split. It must not join a named train split.
    has_train = "train" in splits.values()
    return {
        f: splits.get(f) or (_split_from_first_word(source, f) if has_train else "train")
        for f in files
    }


def _split_from_first_word(source: Input, file: File) -> str:
    """Return the first word of a file's path: `extra`, for `extra/0.tar` or `extra-0.tar`."""
    word = re.search(r"[A-Za-z][A-Za-z_]*", source.relative(file).rpartition(".")[0])
    return word[0].rstrip("_") if word else "train"
