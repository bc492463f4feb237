"""Numbers for class names."""

import json
from collections.abc import Container, Iterable

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import some
from tfrecipes.model import labels as label_files
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_text

UNLABELLED = -1  # in a dataset that has labels, as TFDS marks its test sets


def number_classes(names: Iterable[str], supplied: str | None, first: int = 0) -> dict[int, str]:
    """Sorted by name, unless a file supplies the numbers."""
    found = sorted(set(names))
    if supplied is None:
        return dict(enumerate(found, first))
    labels = read_labels(supplied, first, set(found))
    if unknown := sorted(set(found) - set(labels.values())):
        raise DataError(f"{supplied} lacks the classes {some(unknown)}", "add them to it")
    return labels


def read_labels(path: str, first: int = 0, used: Container[str] = ()) -> dict[int, str]:
    """From a labels.txt, a list of names, a label_map.pbtxt or a manifest.json."""
    text = read_text(setting_file("labels", path))
    if not path.endswith(".json"):
        return label_files.parse(text, first, path, used)
    try:
        return {int(number): name for number, name in json.loads(text)["labels"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ConfigError(f"reader.labels: {path} is not a manifest") from None


def setting_file(setting: str, path: str) -> File:
    try:
        return File.at(path)
    except DataError as error:
        raise ConfigError(f"reader.{setting}: {error.message}", "check the path") from error


def by_name(labels: dict[int, str]) -> dict[str, int]:
    return {name: number for number, name in labels.items()}
