import re
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.annotated.voc.sets import image_sets
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.classes import read_labels
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import (
    failed,
    folder_split,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.contracts.reader import Listing
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_MASK_FOLDER = re.compile(
    r"(^|[_-])(masks?|annotations?|ann_dir|labels?|gt|gtfine|trimaps|segmentations?(class)?)($|[_-])",
    re.IGNORECASE,
)
_IMAGE_FOLDER = re.compile(r"images?|imgs?|img_dir|leftimg8bit|photos|frames", re.IGNORECASE)
_OTHER_VOC_MASKS = re.compile(r"Segmentation(Object|Class[A-Z])\w*/")
_NAME_ENDING = re.compile(r"[_-](mask|seg|segmentation|label|gt|l|gtfine_labelids|leftimg8bit)$")


@dataclass(frozen=True)
class Segmentation(WithDemo):
    """A folder of images and a folder of class masks with the same names."""

    images: str | None = None
    """The folder of the images. Unset: one below the input, such as images or JPEGImages."""
    masks: str | None = None
    """The folder of the masks. Unset: one below the input, such as masks or SegmentationClass."""
    sets: tuple[str, ...] = ()
    """In a VOC root, the lists of ImageSets/Segmentation to convert."""
    labels: str | None = None
    """A file that names the classes, one a line from 0."""

    layout: ClassVar = "segmentation"

    @staticmethod
    def detect(source: Input) -> bool:
        folders = {paths.parent(source.relative(file)) for file in source.files}
        if not any(map(holds_masks, folders)):
            return False
        images, masks = _divide(list(entries.plain_entries(source)))
        return not {*map(_identity, images)}.isdisjoint(map(_identity, masks))

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = list(entries.plain_entries(source))
        images, masks = _divide(files)
        if self.images or self.masks:
            given = [_under(folder) if folder else None for folder in (self.images, self.masks)]
            elsewhere = {entry.file for side in given for entry in side or ()}
            rest = [entry for entry in files if entry.is_image() and entry.file not in elsewhere]
            images, masks = given[0] or images or rest, given[1] or masks or rest
            images = [e for e in images if e.file not in elsewhere] if not self.images else images
        if not images or not masks:
            hint = "name them with reader.images=FOLDER and reader.masks=FOLDER"
            raise DataError(f"{source}: found no folder of {'masks' if images else 'images'}", hint)
        by_identity = defaultdict(list)
        for mask in masks:
            by_identity[_identity(mask)].append(mask)
        wanted = [(image, folder_split(source, image.name)) for image in images]
        if sets := image_sets(files, "Segmentation", self.sets):
            by_stem = {paths.stem(image.name): image for image in images}
            wanted = [
                (by_stem.get(id) or origin._replace(name=id), split) for id, split, origin in sets
            ]
        items = []
        for image, split in wanted:
            found = by_identity.get(_identity(image), [])
            if len(found) == 1:
                items.append(image.item(split, data=(paths.stem(image.name), found[0])))
            else:
                doubt = f"its mask could be any of {some(mask.name for mask in found)}"
                error = (
                    DataError(doubt, "give reader.masks=FOLDER")
                    if found
                    else DataError("it has no mask")
                )
                items.append(failed(image.name, image.file, split, error))
        if not sets and (spare := len(by_identity.keys() - {*map(_identity, images)})):
            note(f"{count(spare, 'mask')} with no image passed over")
        return Listing(with_distinct_keys(items), read_labels(self.labels) if self.labels else {})

    def read(self, item: Item) -> Sample:
        image = Image.from_bytes(read_or_fail(item))
        name, entry = entries.data_of(item)
        try:
            mask = _as_classes(Image.from_bytes(entry.read(), mask=True).upright())
        except DataError as error:
            raise DataError(f"its mask {entry.where()}: {error.message}", error.hint) from error
        image = image.upright() if mask.size == image.upright().size else image
        if mask.size != image.size:
            sizes = (f"{width}×{height}" for height, width in (mask.size, image.size))
            swapped = "width and height look swapped" if mask.size == image.size[::-1] else ""
            raise DataError("its mask is {}, but it is {}".format(*sizes), swapped)
        return Sample(image, name, masks={"mask": mask})


def _under(folder: str) -> list[Entry]:
    try:
        return [entry for entry in entries.plain_entries(Input(folder)) if entry.is_image()]
    except ConfigError as error:
        raise ConfigError(f"reader: {error.message}", error.hint) from error


def holds_masks(folder: str) -> bool:
    return any(_MASK_FOLDER.search(part) for part in folder.split("/"))


def _divide(files: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    pictures = [e for e in files if e.is_image() and not _OTHER_VOC_MASKS.search(e.name)]
    masks = [entry for entry in pictures if holds_masks(paths.parent(entry.name))]
    images = [entry for entry in pictures if not holds_masks(paths.parent(entry.name))]
    return images, masks


def _is_role(folder: str) -> bool:
    return bool(_MASK_FOLDER.fullmatch(folder) or _IMAGE_FOLDER.fullmatch(folder))


def _identity(entry: Entry) -> tuple[str | None, str, str]:
    """What an image and its mask have in common: split, sub-folders and name."""
    folders = paths.parent(entry.name).split("/")
    roles = [i for i, f in enumerate(folders) if _MASK_FOLDER.search(f) or _IMAGE_FOLDER.search(f)]
    below = [
        f
        for f in folders[roles[0] + 1 if roles else 0 :]
        if not (paths.split_named(f) or _is_role(f))
    ]
    name = _NAME_ENDING.sub("", paths.stem(entry.name).lower())
    return paths.split_in("/".join(folders)), "/".join(below), name


def _as_classes(mask: Image) -> Image:
    """One channel of class numbers."""
    if mask.format == "jpeg":
        note("a mask is a JPEG, whose compression has added values that are not classes")
    if mask.header.quirk == "1-bit":  # decoders would read its 1 as 255
        return Image.from_array(np.minimum(mask.pixels(), 1), mask=True)
    if mask.channels == 1:
        return mask
    pixels = mask.pixels()
    if mask.channels > 2 and (pixels[..., :3] != pixels[..., :1]).any():
        raise DataError("it is in colour", "store class numbers, as grey levels or palette indices")
    return Image.from_array(pixels[..., :1], mask=True)
