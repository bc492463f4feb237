"""Tells class masks from images by their paths, and pairs each image with its mask."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import starmap
from typing import NamedTuple
from weakref import WeakKeyDictionary

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import (
    IMAGE_FOLDER,
    LOSSLESS_MASK_EXTENSIONS,
    MASK_FOLDER,
    MASK_SUFFIX,
    PAIR_SUFFIX,
    VISUALIZATION_FOLDER,
)
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.matcher import NameMatcher
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input

# Cityscapes has two sets of class numbers. The second is used only if the first is absent.
_CITYSCAPES_IDS, _CITYSCAPES_TRAIN_IDS = "_gtfine_labelids", "_gtfine_labeltrainids"


class FolderRole(NamedTuple):
    """A folder's content, root, split and subfolder, parsed from ROOT/masks/SPLIT/SUBFOLDER."""

    holds_masks: bool
    holds_visualizations: bool
    root: str  # what comes before `images` or `masks`
    split: str | None
    subfolder: str


def classify_folder(folder: str) -> FolderRole:
    """Return the role of a folder, given its path below the input."""
    names = folder.split("/")
    parts = re.sub(r"(?i)\b(train|val|test)annot\b", r"\1_masks", folder).split("/")  # CamVid
    markers = (i for i, p in enumerate(parts) if MASK_FOLDER.search(p) or IMAGE_FOLDER.search(p))
    marker = next(markers, None)
    above, below = ([], parts) if marker is None else (parts[:marker], parts[marker + 1 :])
    return FolderRole(
        holds_masks=any(map(MASK_FOLDER.search, names)),
        holds_visualizations=any(map(VISUALIZATION_FOLDER.search, names)),
        root="/".join(above),
        split=paths.split_in("/".join(parts)),
        subfolder="/".join(
            p
            for p in below
            if not (paths.split_named(p) or MASK_FOLDER.fullmatch(p) or IMAGE_FOLDER.fullmatch(p))
        ),
    )


class FolderRoles(dict[str, FolderRole]):
    """The role of each folder, classified the first time that it is asked for."""

    def __missing__(self, folder: str) -> FolderRole:
        role = self[folder] = classify_folder(folder)
        return role

    def of(self, file: InputFile) -> FolderRole:
        """Return the role of the folder that a file is in."""
        return self[file.name.rpartition("/")[0]]


_roles: WeakKeyDictionary[Input, FolderRoles] = WeakKeyDictionary()


def folder_roles(source: Input) -> FolderRoles:
    """Return the roles of an input's folders, which detection and listing share."""
    return _roles.setdefault(source, FolderRoles())


def separate_masks(
    files: Iterable[InputFile], roles: FolderRoles, suffix: str | None = None
) -> tuple[list[InputFile], list[InputFile]]:
    """Return the images and the masks among `files`.

    They are told apart by their folders or, failing that, by how their stems end: in `suffix`, or
    in a usual one such as `_mask`.
    """
    candidates = [f for f in files if not roles.of(f).holds_visualizations and f.is_image()]
    images = [file for file in candidates if not roles.of(file).holds_masks]
    masks = [file for file in candidates if roles.of(file).holds_masks]
    if images and masks:
        return images, masks

    def has_suffix(file: InputFile) -> bool:
        stem = _lower_stem(file)
        return stem.endswith(suffix.lower()) if suffix else bool(MASK_SUFFIX.search(stem))

    suffixed = list(filter(has_suffix, candidates))
    if 0 < len(suffixed) < len(candidates):
        return [file for file in candidates if not has_suffix(file)], suffixed
    return images, masks


_Place = tuple[str | None, str | None, str]  # root, split and subfolder


class MaskFinder:
    """An index of masks, which finds an image's mask by its root, split, subfolder and stem.

    `suffix` is what a mask's stem has after its image's. Unset, any usual one is accepted.
    """

    def __init__(
        self,
        masks: list[InputFile],
        images: list[InputFile],
        roles: FolderRoles,
        suffix: str | None = None,
    ) -> None:
        self._roles = roles
        self._images = {self._pairing_key(image, _lower_stem(image)) for image in images}
        # A root that has both images and masks shares neither with another root.
        self._complete_roots = {roles.of(image).root for image in images}
        self._complete_roots &= {roles.of(mask).root for mask in masks}
        if suffix is None and not any(_lower_stem(m).endswith(_CITYSCAPES_IDS) for m in masks):
            has_train_ids = any(_lower_stem(m).endswith(_CITYSCAPES_TRAIN_IDS) for m in masks)
            suffix = _CITYSCAPES_TRAIN_IDS if has_train_ids else None
        self._matcher = NameMatcher(entry for m in masks for entry in self._entries(m, suffix))
        self._short_stems: dict[str, str] = {}
        # Where no names pair up as they are, each side may have a word of its own.
        if masks and suffix is None and not any(map(self.candidates, images)):
            self._short_stems = _without_shared_words(images)
            short_stems = _without_shared_words(masks)
            self._matcher = NameMatcher((self._place(m), short_stems[m.name], m) for m in masks)

    def _entries(self, mask: InputFile, suffix: str | None) -> list[tuple[_Place, str, InputFile]]:
        """Return the places and the stem under which a mask is found."""
        stem, role = paths.stem(mask.name), self._roles.of(mask)
        if suffix:
            if not stem.lower().endswith(suffix.lower()):
                return []
            stem = stem[: -len(suffix)]
        elif self._pairing_key(mask, stem) not in self._images:  # a_l.png prefers a_l.jpg to a.jpg
            stem = _without_pair_suffix(stem)
        below_root = [(f"{role.root}/", role.split, role.subfolder)] if role.root else []
        return [(place, stem, mask) for place in (self._place(mask), *below_root)]

    def _pairing_key(self, file: InputFile, stem: str) -> tuple[str | None, str, str]:
        """Return what an image and its mask have in common: split, subfolder and stem."""
        role = self._roles.of(file)
        return role.split, role.subfolder, stem.lower()

    def _place(self, file: InputFile) -> _Place:
        role = self._roles.of(file)
        return role.root if role.root in self._complete_roots else None, role.split, role.subfolder

    def candidates(self, image: InputFile) -> list[InputFile]:
        """Return the masks that fit an image: only those in its letter case, if there are any."""
        role, place, name = self._roles.of(image), self._place(image), paths.name(image.name)
        queries = [(place, name)]
        short = self._short_stems.get(image.name) or _without_pair_suffix(paths.stem(name))
        if self._short_stems or self._pairing_key(image, short) not in self._images:
            queries.append((place, short + paths.suffix(name)))
        if role.subfolder and not role.root:  # CamVid/train has CamVid/trainannot
            queries.append(((f"{role.subfolder}/", role.split, ""), name))
        return next(filter(None, starmap(self._matcher.candidates, queries)), [])

    def find(self, image: InputFile) -> InputFile:
        """Return an image's mask. Raises `DataError` if none fits, or several do."""
        masks = self.candidates(image)
        if not masks:
            raise DataError("it has no mask")
        if len(masks) > 1:
            raise DataError(
                f"its mask could be any of {len(masks):,}: {first_few(m.name for m in masks[:3])}",
                "give reader.masks=FOLDER or reader.ending=_mask",
            )
        return masks[0]


def _lower_stem(file: InputFile) -> str:
    return paths.stem(file.name).lower()


def _without_pair_suffix(stem: str) -> str:
    match = PAIR_SUFFIX.search(stem.lower())
    return stem[: -len(match[0])] if match else stem


def _without_shared_words(files: list[InputFile]) -> dict[str, str]:
    """Return each stem without a first or last word that its whole folder shares: 1 of 1_sat."""
    by_folder = defaultdict(list)
    for file in files:
        by_folder[paths.parent(file.name)].append(file)
    short_stems: dict[str, str] = {}
    for members in by_folder.values():
        words = [re.split(r"[_.-]", _lower_stem(file)) for file in members]
        for end in (0, -1):
            is_shared = len({each[end] for each in words}) == 1 and not words[0][end].isdecimal()
            if is_shared and len(words) > 1 and min(map(len, words)) > 1:
                words = [each[1:] if end == 0 else each[:-1] for each in words]
        short_stems |= {
            file.name: "_".join(each) for file, each in zip(members, words, strict=True)
        }
    return short_stems


def has_mask_folder(source: Input) -> bool:
    """Return whether a folder of masks holds the mask of any of the input's images."""
    names = (name for folder in source.subfolders for name in folder.split("/"))
    if not any(map(MASK_FOLDER.search, names)):  # spares most inputs a pass over their files
        return False
    roles = folder_roles(source)
    images, masks = separate_masks(input_files.files_in(source), roles)
    finder = MaskFinder([mask for mask in masks if roles.of(mask).holds_masks], images, roles)
    return any(map(finder.candidates, images))


def has_masks_beside_images(source: Input) -> bool:
    """Return whether most images have a lossless mask with a suffix, such as a_mask.png."""
    if source.suffixes.keys().isdisjoint(LOSSLESS_MASK_EXTENSIONS):
        return False
    # Quicker than whole stems.
    stem_ends = (file.path[-20:].rpartition(".")[0].lower() for file in source.files)
    if not any(map(MASK_SUFFIX.search, stem_ends)):
        return False
    roles = folder_roles(source)
    images, masks = separate_masks(input_files.files_in(source), roles)
    lossless = [mask for mask in masks if paths.suffix(mask.name) in LOSSLESS_MASK_EXTENSIONS]
    finder = MaskFinder(lossless, images, roles)
    return 2 * sum(bool(finder.candidates(image)) for image in images) > len(images)
