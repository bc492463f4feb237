"""Reads the lists under a VOC root's ImageSets, which assign image ids to splits."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.imaging.formats import without_image_extension
from tfrecipes.storage import paths

_ID_AND_FLAG = re.compile(r"(.*\S)\s+(-1|0|1)")  # in a class's list: whether the image shows it
_TRAIN_AND_VALIDATION = ("train", "val", "valid", "validation")
_HELD_OUT = ("test", "dev", "eval")


class FilesById:
    """Files by their id, which is a path without its extension. A unique id may omit folders."""

    def __init__(self, files: Iterable[tuple[str, InputFile]]) -> None:
        self._by_id: dict[str, list[InputFile]] = defaultdict(list)
        self._by_stem: dict[str, list[InputFile]] = defaultdict(list)
        for id, file in files:
            self._by_id[id].append(file)
            self._by_stem[paths.name(id)].append(file)

    def __contains__(self, id: str) -> bool:
        return id in self._by_id or id in self._by_stem

    def get(self, id: str) -> InputFile | None:
        """Return the file with this id, or None. Raises `DataError` if there are several."""
        files = self._by_id.get(id) or self._by_stem.get(id)
        if files and len(files) > 1:
            raise DataError(f"{len(files):,} files are called {id}", "list it with its folder")
        return files[0] if files else None


class ListedId(NamedTuple):
    """An image id from an ImageSets list, with its split and the list's file."""

    id: str
    split: str
    list_file: InputFile


def read_image_sets(
    files: list[InputFile], task: str, chosen: tuple[str, ...], known: FilesById
) -> list[ListedId]:
    """Return the ids in the lists of ImageSets/`task`, each once for each of its splits.

    A chosen list by class, such as cat_train, leaves out the images that it marks with -1.

    Args:
        files: The files of the VOC root.
        task: `Main` or `Segmentation`.
        chosen: The lists of `reader.sets`, or nothing for the default ones.
        known: The ids that exist, which tell `a 1` the id from `a` with a flag.

    Raises:
        ConfigError: A chosen list does not exist.
    """
    lists = {
        paths.stem(file.name).lower(): file
        for file in files
        if file.name.endswith(".txt") and paths.parent(file.name).endswith(f"ImageSets/{task}")
    }
    if not lists:
        return []
    listed: dict[tuple[str, str], ListedId] = {}
    for name in map(str.lower, chosen or _default_lists(lists)):
        if name not in lists:
            raise ConfigError(f"reader.sets: there is no list {name}", did_you_mean(name, lists))
        split = paths.split_in(name) or name
        for line in filter(None, map(str.strip, lists[name].text().splitlines())):
            id, flag = _parse_line(line.replace("\\", "/"), known)
            if not (chosen and flag == "-1"):
                listed.setdefault((id, split), ListedId(id, split, lists[name]))
    return list(listed.values())


def _default_lists(names: Collection[str]) -> list[str]:
    """Return the names of the split lists, or else of the per-class lists, such as cat_train."""
    for splits in ({name: name for name in names}, {n: n.rpartition("_")[2] for n in names}):
        only_trainval = "trainval" in splits.values() and "train" not in splits.values()
        wanted = (("trainval",) if only_trainval else _TRAIN_AND_VALIDATION) + _HELD_OUT
        if lists := [name for split in wanted for name in names if splits[name] == split]:
            return lists
    return []


def _parse_line(line: str, known: FilesById) -> tuple[str, str]:
    """Return a line's id, without any image extension, and its flag or ""."""
    match = None if line in known else _ID_AND_FLAG.fullmatch(line)
    id, flag = match.groups() if match else (line, "")
    return id if id in known else without_image_extension(id), flag
