"""Tells images from masks, and which mask is whose."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

_MASK_FOLDER = re.compile(
    r"(^|[_-])(masks?|annotations?|ann_dir|labels?|gt|gtfine|trimaps|segmentations?(class)?"
    r"|(train|val|test)annot)($|[_-])",
    re.IGNORECASE,
)
_IMAGE_FOLDER = re.compile(r"images?|imgs?|img_dir|leftimg8bit|photos|frames", re.IGNORECASE)
_DRAWN_ON = re.compile(r"Segmentation(Object|Class[A-Z])\w*$|Visualization$")
_ENDING = re.compile(r"[_-](mask|seg|segmentation|label|gt|l|gtfine_labelids|leftimg8bit)$")
_TRAIN_IDS = "_gtfine_labeltrainids"  # Cityscapes' second set of numbers, if it lacks the first
_BESIDE = re.compile(r"[_-](mask|seg|segmentation|label|gt)$")

_Key = tuple[str | None, str | None, str, str]  # root, split, sub-folders and name


@lru_cache(4096)
def holds_masks(folder: str) -> bool:
    return any(_MASK_FOLDER.search(part) for part in folder.split("/"))


@lru_cache(4096)
def is_drawn_on(folder: str) -> bool:
    """The folders that VOC and its exporters fill with other views of the same images."""
    return any(_DRAWN_ON.search(part) for part in folder.split("/"))


class _Place(NamedTuple):
    root: str  # what comes before `images` or `masks`
    split: str | None
    below: str


@lru_cache(4096)
def _place(folder: str) -> _Place:
    parts = re.sub(r"(?i)\b(train|val|test)annot\b", r"\1_masks", folder).split("/")
    roles = [i for i, f in enumerate(parts) if _MASK_FOLDER.search(f) or _IMAGE_FOLDER.search(f)]
    below = [
        part
        for part in parts[roles[0] + 1 if roles else 0 :]
        if not (
            paths.split_named(part) or _MASK_FOLDER.fullmatch(part) or _IMAGE_FOLDER.fullmatch(part)
        )
    ]
    root = "/".join(parts[: roles[0]]) if roles else ""
    return _Place(root, paths.split_in("/".join(parts)), "/".join(below))


def id_of(image: Entry) -> str:
    """As a list of ImageSets would name it."""
    return f"{_place(paths.parent(image.name)).below}/{paths.stem(image.name)}".lstrip("/")


def divide(files: Iterable[Entry], ending: str | None = None) -> tuple[list[Entry], list[Entry]]:
    """The images, and the masks."""
    pictures = [e for e in files if not is_drawn_on(paths.parent(e.name)) and e.is_image()]
    masks = [entry for entry in pictures if holds_masks(paths.parent(entry.name))]
    images = [entry for entry in pictures if not holds_masks(paths.parent(entry.name))]
    if images and masks:
        return images, masks

    def is_mask(entry: Entry) -> bool:
        stem = paths.stem(entry.name).lower()
        return stem.endswith(ending.lower()) if ending else bool(_BESIDE.search(stem))

    beside = list(filter(is_mask, pictures))
    if beside and len(beside) < len(pictures):
        return [entry for entry in pictures if not is_mask(entry)], beside
    return images, masks


class Masks:
    """Finds an image's mask by split, sub-folders and name."""

    def __init__(self, masks: list[Entry], images: list[Entry], ending: str | None = None) -> None:
        self._image_names = {_key(image, _stem(image)) for image in images}
        self._image_roots = {_place(paths.parent(image.name)).root for image in images}
        self._mask_roots = {_place(paths.parent(mask.name)).root for mask in masks}
        if ending is None and not any(_stem(m).endswith("_gtfine_labelids") for m in masks):
            ending = _TRAIN_IDS if any(_stem(m).endswith(_TRAIN_IDS) for m in masks) else None
        self._by_key: dict[_Key, list[Entry]] = defaultdict(list)
        self._narrowed: dict[tuple[_Key, str], list[Entry]] = {}
        for mask in masks:
            stem = _stem(mask)
            if ending and not stem.endswith(ending.lower()):
                continue
            if ending:
                stem = stem[: -len(ending)]
            elif _key(mask, stem) not in self._image_names:  # a_l.png is a_l.jpg's before a.jpg's
                stem = _ENDING.sub("", stem)
            self._by_key[self._root(mask), *_key(mask, stem)].append(mask)
            if root := _place(paths.parent(mask.name)).root:
                self._by_key[f"{root}/", *_key(mask, stem)].append(mask)

    def _root(self, entry: Entry) -> str | None:
        """A folder that has both images and masks lends neither to another."""
        root = _place(paths.parent(entry.name)).root
        return root if root in self._image_roots and root in self._mask_roots else None

    def candidates(self, image: Entry) -> list[Entry]:
        stem, root = _stem(image), self._root(image)
        split, below, bare = _key(image, _ENDING.sub("", stem))
        keys = [(root, split, below, stem)]
        if (split, below, bare) not in self._image_names:
            keys.append((root, split, below, bare))
        if below and not _place(paths.parent(image.name)).root:
            keys.append((f"{below}/", split, "", stem))  # CamVid/train has CamVid/trainannot
        key = next((key for key in keys if key in self._by_key), None)
        return self._in_case(key, paths.stem(image.name)) if key else []

    def _in_case(self, key: _Key, stem: str) -> list[Entry]:
        """Those with the image's letter case, if there are any."""
        found = self._by_key[key]
        if len(found) > 1 and (key, stem) not in self._narrowed:
            self._narrowed[key, stem] = [m for m in found if paths.name(m.name).startswith(stem)]
        return self._narrowed.get((key, stem)) or found

    def find(self, image: Entry) -> Entry:
        if not (found := self.candidates(image)):
            raise DataError("it has no mask")
        if len(found) > 1:
            raise DataError(
                f"its mask could be any of {len(found):,}: {some(m.name for m in found[:3])}",
                "give reader.masks=FOLDER or reader.ending=_mask",
            )
        return found[0]


def _stem(entry: Entry) -> str:
    return paths.stem(entry.name).lower()


def _key(entry: Entry, stem: str) -> tuple[str | None, str, str]:
    _, split, below = _place(paths.parent(entry.name))
    return split, below, stem


def has_masks(source: Input) -> bool:
    """Whether a folder of masks is named after images here."""
    if not any(map(holds_masks, source.subfolders)):
        return False
    images, masks = divide(entries.plain_entries(source))
    in_folders = [mask for mask in masks if holds_masks(paths.parent(mask.name))]
    return any(map(Masks(in_folders, images).candidates, images))


def has_masks_beside(source: Input) -> bool:
    """Whether most images have a twin such as a_mask.png."""
    if not source.suffixes[".png"] or not any(
        _BESIDE.search(file.path[:-4][-16:].lower()) for file in source.files
    ):
        return False
    images, masks = divide(entries.plain_entries(source))
    lossless = Masks([mask for mask in masks if paths.suffix(mask.name) == ".png"], images)
    return 2 * sum(bool(lossless.candidates(image)) for image in images) > len(images)
