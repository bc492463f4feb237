"""The lists under a VOC root's ImageSets, which say what belongs to each split."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths

T = TypeVar("T")

_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")  # a list by class says whether each image shows it
_APART, _HELD_OUT = ("train", "val", "valid", "validation"), ("test", "dev", "eval")


class ById(Generic[T]):
    """An id keeps its folders. It may leave them out only where that is no matter of choice."""

    def __init__(self, members: Iterable[tuple[str, T]]) -> None:
        self._exact: dict[str, list[T]] = defaultdict(list)
        self._bare: dict[str, list[T]] = defaultdict(list)
        for id, member in members:
            self._exact[id].append(member)
            self._bare[paths.name(id)].append(member)

    def __contains__(self, id: str) -> bool:
        return id in self._exact or id in self._bare

    def get(self, id: str) -> T | None:
        fitting = self._exact.get(id) or self._bare.get(id)
        if fitting and len(fitting) > 1:
            raise DataError(f"{len(fitting):,} files are called {id}", "list it with its folder")
        return fitting[0] if fitting else None


def image_sets(
    files: list[Entry], task: str, chosen: tuple[str, ...], known: ById[T]
) -> list[tuple[str, str, Entry]]:
    """Each image id with its split, and the list that names it."""
    lists = {
        paths.stem(entry.name).lower(): entry
        for entry in files
        if paths.parent(entry.name).endswith(f"ImageSets/{task}") and entry.name.endswith(".txt")
    }
    found: dict[tuple[str, str], Entry] = {}
    for name in map(str.lower, (chosen or _usual(lists)) if lists else ()):
        if name not in lists:
            raise ConfigError(f"reader.sets: there is no list {name}", did_you_mean(name, lists))
        split = paths.split_in(name) or name
        for line in filter(None, map(str.strip, lists[name].text().splitlines())):
            id, flag = _id_and_flag(line.replace("\\", "/"), known)
            if not (chosen and flag == "-1"):
                found.setdefault((id, split), lists[name])
    return [(id, split, origin) for (id, split), origin in found.items()]


def _usual(lists: Mapping[str, Entry]) -> list[str]:
    """The lists of the whole dataset, or else those of every class, such as cat_train."""
    for kinds in ({name: name for name in lists}, {n: n.rpartition("_")[2] for n in lists}):
        pooled = "trainval" in kinds.values() and "train" not in kinds.values()
        wanted = (*(("trainval",) if pooled else _APART), *_HELD_OUT)
        if usual := [name for kind in wanted for name in lists if kinds[name] == kind]:
            return usual
    return []


def _id_and_flag(line: str, known: ById[T]) -> tuple[str, str]:
    flagged = None if line in known else _FLAGGED.fullmatch(line)
    id, flag = flagged.groups() if flagged else (line, "")
    if id not in known and paths.suffix(id) in SUFFIXES:
        id = id.rpartition(".")[0]
    return id, flag
