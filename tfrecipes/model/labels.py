"""Reads and writes files of class names: `labels.txt` and `label_map.pbtxt`."""

import json
import re
from collections.abc import Container, Iterable, Mapping
from functools import cache
from typing import Any

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import first_few, to_bytes, to_text
from tfrecipes.model.classes import ClassMap
from tfrecipes.model.records import keys
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.text import empty_file_error, read_text

TEXT_FILE = "labels.txt"
LABEL_MAP = "label_map.pbtxt"


def number_classes(names: Iterable[str], path: str | None, first: int = 0) -> ClassMap:
    """Return the classes from the labels file at `path`, or else number `names` in sorted order."""
    if path is None:
        return ClassMap.from_names(names, first)
    names = set(names)
    classes = read_labels(path, first, names)
    if missing := sorted(names - set(classes.values())):
        raise DataError(f"{path} lacks the classes {first_few(missing)}", "add them to it")
    return classes


def read_labels(path: str, first: int = 0, used: Container[str] = ()) -> ClassMap:
    """Read the classes of a manifest.json, or of any file that `parse` takes."""
    text = read_text(setting_file("reader.labels", path))
    if not text.strip():
        raise empty_file_error(paths.shown(path))
    if not path.endswith(".json"):
        return parse(text, first, path, used)
    try:
        return ClassMap({int(number): name for number, name in json.loads(text)["labels"].items()})
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"reader.labels: {path} is not a manifest") from None


def setting_file(setting: str, path: str) -> File:
    """Return the file that a setting names. Raises `ConfigError` if there is none."""
    try:
        return File.at(path)
    except DataError as error:
        raise ConfigError(f"{setting}: {error.message}", "check the path") from error


def parse(text: str, first: int = 0, where: str = LABEL_MAP, used: Container[str] = ()) -> ClassMap:
    """Parse a label map, `number:name` lines, or one name a line, numbered from `first`.

    A label map's class goes by its display name, unless its other name is among those `used`.
    """
    if re.search(r"^[ \t]*item\s*(:\s*)?\{", text, re.MULTILINE):
        return _parse_label_map(text, where, used)
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    matches = [re.fullmatch(r"(-?\d+)\s*:\s*(.*)", line) for line in lines]
    if not all(matches):
        # As in `airfield 0`. In `class 0` and `class 1`, though, the number is part of the name.
        names = [line.removesuffix(f" {n}").rstrip() for n, line in enumerate(lines, first)]
        are_numbered = all(name != line for name, line in zip(names, lines, strict=True))
        if are_numbered and len(set(names)) == len(names) > 1 and lines[0] not in used:
            lines = names
        return ClassMap(enumerate(lines, first))
    return ClassMap({int(match[1]): _unquote(match[2]) for match in matches if match})


def _unquote(name: str) -> str:
    try:
        return str(json.loads(name)) if name.startswith('"') else name
    except ValueError:
        return name


@cache
def _label_map_message() -> Any:
    from tfrecipes.model.records.example import message_class

    # Repeated, so that an id of 0 differs from none. Bytes, since a file name need not be UTF-8.
    item = {"id": "*int64", "name": "bytes", "display_name": "bytes"}
    return message_class({"LabelItem": item, "LabelMap": {"item": "*LabelItem"}}, "LabelMap")


def _parse_label_map(text: str, where: str, used: Container[str]) -> ClassMap:
    from google.protobuf import text_format

    try:
        items = text_format.Merge(text, _label_map_message()(), allow_unknown_field=True).item
    except RecursionError:
        raise DataError(f"{where}: it is nested too deeply to be a label map") from None
    except text_format.ParseError as error:
        hint = "write each class as item { id: 1 name: 'cat' }"
        raise DataError(f"{where}: not a label map: {error}", hint) from None
    classes = ClassMap()
    for item in items:
        name, display_name = to_text(item.name), to_text(item.display_name)
        if item.id and (name or display_name):
            classes[item.id[-1]] = name if name in used or not display_name else display_name
    return classes


def as_text(labels: Mapping[int, str]) -> str:
    """Return `number:name` lines. Names that would not read back are quoted as JSON."""

    def on_one_line(name: str) -> str:
        is_plain = name.isprintable() and name == name.strip() and not name.startswith('"')
        return name if is_plain else json.dumps(name)

    return "".join(f"{number}:{on_one_line(name)}\n" for number, name in sorted(labels.items()))


def as_label_map(labels: Mapping[int, str]) -> str:
    """Return the text of a label map for the Object Detection API."""

    def escape(character: str) -> str:
        if character.isprintable():
            return f"\\{character}" if character in '\\"' else character
        return "".join(f"\\{byte:03o}" for byte in to_bytes(character))

    return "".join(
        f'item {{\n  id: {number}\n  name: "{"".join(map(escape, name))}"\n}}\n'
        for number, name in sorted(labels.items())
    )


def label_files(
    labels: Mapping[int, str], feature_keys: Iterable[str], sidecars: Mapping[str, str]
) -> dict[str, str]:
    """Return `{file name: text}` for the files that list a dataset's classes.

    The input's label maps are copied, and so are its lists of other features' classes. A dataset
    whose objects have class names also gets a label map.
    """
    other_lists = {n for n in without_label_files(sidecars, labels) if n.endswith(f".{TEXT_FILE}")}
    files = {n: text for n, text in sidecars.items() if n.endswith(LABEL_MAP) or n in other_lists}
    if labels:
        files[TEXT_FILE] = as_text(labels)
        if any("object" in keys.words(key) and key.endswith("class/text") for key in feature_keys):
            files.setdefault(LABEL_MAP, as_label_map(labels))
    return files


def without_label_files(sidecars: Mapping[str, str], labels: Mapping[int, str]) -> dict[str, str]:
    """Return the sidecars without label maps, and without files that list these class names."""
    names = {" ".join(name.split()) for name in labels.values()} - {""}
    return {
        name: text
        for name, text in sidecars.items()
        if not (name.endswith(LABEL_MAP) or (names and names <= {*text.splitlines()}))
    }
