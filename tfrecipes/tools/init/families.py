"""Groups files into families that share a template, and names the fields of the images' paths."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import chain
from string import ascii_lowercase
from typing import NamedTuple

from tfrecipes.base.file_names import MASK_FOLDER, MASK_SUFFIX
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import group_files
from tfrecipes.builtin.readers.common.plausibility import previews
from tfrecipes.builtin.readers.pattern.template import Template, escape
from tfrecipes.imaging.flatness import is_mask_like
from tfrecipes.storage import paths

_FIRST_WORD = re.compile(r"[A-Za-z]+[_-]")
_LAST_WORD = re.compile(r"[_.-]\d*[A-Za-z][A-Za-z0-9]*$")  # any but a number
_PROBED_IMAGES = 4  # of each folder


@dataclass
class Family:
    """Files at one depth, and the template of each part of their paths."""

    files: list[InputFile]
    folders: list[str]
    stem: str
    extension: str

    @property
    def template(self) -> str:
        return "/".join([*self.folders, self.stem + self.extension])

    @property
    def fields(self) -> list[str]:
        return Template(self.template).fields

    def folder_names(self, level: int) -> set[str]:
        """Return the names that the files' folders have at one level."""
        return {folder.split("/")[level] for folder in {paths.parent(f.name) for f in self.files}}

    def stems(self) -> list[str]:
        return [paths.stem(file.name) for file in self.files]

    def name_split(self, level: int) -> None:
        """Make one level the split. Other folders that repeat its name get the same field."""
        self.folders[level] = split_field(self.folder_names(level))
        folders = [name.split("/") for name in {paths.parent(file.name) for file in self.files}]
        for n in self.varying_levels():
            forms = ("{split}".join(map(escape, parts[n].split(parts[level]))) for parts in folders)
            if n > level and (form := only_value(forms)):
                self.folders[n] = form

    def varying_levels(self) -> list[int]:
        """Return the levels at which the folders differ, and that have no role yet."""
        return [n for n, folder in enumerate(self.folders) if re.fullmatch(r"\{\w\d*\}", folder)]


def family_of(files: list[InputFile]) -> Family:
    """Return the family of files at one depth. What varies gets fields called a, b and so on."""
    letters = chain(ascii_lowercase, (f"z{number}" for number in range(4096)))

    def part(names: Iterable[str]) -> str:
        first, *others = set(names)
        return f"{{{next(letters)}}}" if others else escape(first)

    folders = {tuple(file.name.split("/")[:-1]) for file in files}
    levels = [part(names) for names in zip(*folders, strict=True)]
    first, *others = sorted({paths.suffix(file.name) for file in files})
    choices = "|".join(re.escape(suffix[1:]) for suffix in (first, *others))
    extension = f".{{:{choices}}}" if others else escape(first)
    return Family(files, levels, part(paths.stem(file.name) for file in files), extension)


def find_families(files: Iterable[InputFile], key: Callable[[InputFile], Hashable]) -> list[Family]:
    """Return the families of the files that share a depth and a key, the largest first."""
    return list(map(family_of, sorted(group_files(files, key), key=len, reverse=True)))


class Images(NamedTuple):
    """An input's images, told apart by their pixels."""

    photos: list[InputFile]
    masks: list[InputFile]  # mask-like images that are named after photos


def separate_masks_by_pixels(images: list[InputFile]) -> Images:
    """Divide images into photos and their masks."""
    words = Counter(last_word(paths.stem(image.name)) for image in images)
    runs: dict[tuple[str, str, str], list[InputFile]] = defaultdict(list)
    for image in images:
        word = last_word(paths.stem(image.name))
        is_usual = 8 * words[word] >= len(images) or MASK_SUFFIX.search(word.lower())
        runs[paths.parent(image.name), paths.suffix(image.name), word if is_usual else ""].append(
            image
        )
    flat = {
        key for key, run in runs.items() if all(map(is_mask_like, previews(run, _PROBED_IMAGES)))
    }
    if len(flat) == len(runs):  # as drawings are, so only names can tell
        flat = {
            (folder, suffix, word) for folder, suffix, word in flat if _has_mask_name(folder, word)
        }
    photo_ids = {id for key in runs.keys() - flat for file in runs[key] for id in ids_of(file)}
    result = Images([], [])
    for key, run in runs.items():
        paired = sum(not photo_ids.isdisjoint(ids_of(file)) for file in run) if key in flat else 0
        (result.masks if 2 * paired > len(run) else result.photos).extend(run)
    return result


def _has_mask_name(folder: str, word: str) -> bool:
    return bool(MASK_SUFFIX.search(word.lower())) or any(map(MASK_FOLDER.search, folder.split("/")))


def ids_of(file: InputFile) -> set[str]:
    """Return a file's stem, also without a first or a last word: `7` for `img_7` and `7_mask`."""
    stem = paths.stem(file.name)
    return {stem, stem.removeprefix(first_word(stem)), stem.removesuffix(last_word(stem))} - {""}


def first_word(stem: str) -> str:
    """Return the word that starts a stem, with its separator: `img_` for `img_7`; or ""."""
    match = _FIRST_WORD.match(stem)
    return match[0] if match else ""


def last_word(stem: str) -> str:
    """Return the word that ends a stem, with its separator: `_mask` for `7_mask`; or ""."""
    match = _LAST_WORD.search(stem)
    return match[0] if match else ""


def only_value(values: Iterable[str]) -> str:
    """Return the one value that all have, or ""."""
    first, *others = set(values)
    return "" if others else first


def split_levels(files: list[InputFile]) -> Callable[[InputFile], int | None]:
    """Return a function that gives the level of a file's split folder, if it has one.

    Two split names side by side are evidence. One called `train` may be a class.
    """
    folders = {paths.parent(file.name) for file in files}
    splits: dict[int, set[str]] = defaultdict(set)
    for folder in folders:
        for level, name in enumerate(folder.split("/")):
            if split := paths.split_in(name):
                splits[level].add(split)

    def level_in(folder: str) -> int | None:
        names = enumerate(folder.split("/"))
        return next((n for n, name in names if len(splits[n]) > 1 and paths.split_in(name)), None)

    levels = {folder: level_in(folder) for folder in folders}
    return lambda file: levels[paths.parent(file.name)]


def split_field(names: Iterable[str]) -> str:
    """Return the field that matches just these names of splits."""
    return f"{{split:{any_of(names)}}}"


def any_of(names: Iterable[str]) -> str:
    """Return the regular expression that matches just these names."""
    return "|".join(map(re.escape, sorted(names)))
