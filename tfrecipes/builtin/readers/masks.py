"""What the values or colours of a mask stand for."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.common import entries, evidence
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.evidence import beginning
from tfrecipes.builtin.readers.common.image_sets import ById, image_sets
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed,
    folder_split,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.builtin.readers.common.mask_pairing import (
    Masks,
    divide,
    has_masks,
    has_masks_beside,
    id_of,
)
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import read_labels, setting_file
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import read_lines


class Classes(NamedTuple):
    names: dict[int, str]
    colours: dict[int, int]  # the class of each 0xRRGGBB


@dataclass(frozen=True)
class Segmentation(WithDemo):
    """Images, and class masks that are named after them."""

    images: str | None = None
    """The folder of the images. Unset: one below the input, such as images or JPEGImages."""
    masks: str | None = None
    """The folder of the masks. Unset: one below the input, such as masks or SegmentationClass."""
    sets: tuple[str, ...] = ()
    """In a VOC root, the lists of ImageSets/Segmentation to convert."""
    labels: str | None = None
    """A file that names the classes, one a line from 0, perhaps with their colours. Unset: the
    input's own, such as labelmap.txt."""
    ending: str | None = None
    """What a mask's name has after its image's, such as _gtFine_labelTrainIds. Unset: nothing, or
    a usual one such as _mask."""
    binary: bool = False
    """Masks are black and white: store 0 for black and 1 for the rest."""

    demo_set: ClassVar = "segmentation"

    @staticmethod
    def detect(source: Input) -> bool:
        return has_masks(source) or (has_masks_beside(source) and not evidence.is_described(source))

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = list(entries.plain_entries(source))
        images, masks = self._images_and_masks(source, files)
        classes, finder = self._classes(files), Masks(masks, images, self.ending)
        items, pairs = [], []
        by_id = ById((id_of(image), image) for image in images)
        sets = image_sets(files, "Segmentation", self.sets, by_id)
        for id, split, origin in sets or [("", folder_split(source, i.name), i) for i in images]:
            try:
                image = by_id.get(id) if sets else origin
                if image is None:
                    raise DataError(f"there is no image {id}")
                origin, id = image, ""
                pairs.append((image, finder.find(image), split))
            except DataError as error:
                items.append(failed(id or origin.name, origin.file, split, error))
        stems = Counter((split, paths.stem(image.name)) for image, _, split in pairs)
        for image, mask, split in pairs:
            name = paths.stem(image.name)
            name = name if stems[split, name] == 1 else image.name.rpartition(".")[0]
            items.append(image.item(split, data=(name, mask, classes.colours)))
        owners = Counter(mask for _, mask in {pair[:2] for pair in pairs})
        if shared := sorted(mask.name for mask, times in owners.items() if times > 1):
            note(f"several images were given one mask: {some(shared, 3)}")
        outside = [m for m in masks if not source.holds_whole(paths.parent(m.file.path))]
        if not sets and (spare := len({*outside} - owners.keys())):  # the job names the input's own
            note(f"{count(spare, 'mask')} with no image passed over")
        return Listing(with_distinct_keys(items), classes.names)

    def _images_and_masks(
        self, source: Input, files: list[Entry]
    ) -> tuple[list[Entry], list[Entry]]:
        images, masks = divide(files, self.ending)
        if self.images or self.masks:
            given = [_under(folder) if folder else None for folder in (self.images, self.masks)]
            elsewhere = {entry.file for side in given for entry in side or ()}
            rest = [entry for entry in files if entry.is_image() and entry.file not in elsewhere]
            images, masks = given[0] or images or rest, given[1] or masks or rest
            images = [e for e in images if e.file not in elsewhere] if not self.images else images
        if not images or not masks:
            hint = "name them with reader.images=FOLDER and reader.masks=FOLDER"
            raise DataError(f"{source}: found no folder of {'masks' if images else 'images'}", hint)
        return images, masks

    def _classes(self, files: list[Entry]) -> Classes:
        if self.labels:
            return read_classes(self.labels)
        for name in CLASS_FILES:
            if own := [e for e in files if paths.name(e.name) == name and states_values(e.file)]:
                first, *others = (read_classes(entry.file.path) for entry in own)
                if any(other != first for other in others):
                    shown = some(entry.where() for entry in own)
                    raise DataError(f"{shown} differ", "choose one with reader.labels=FILE")
                return first
        return Classes({}, {})

    def read(self, item: Item) -> Sample:
        image = Image.from_bytes(read_or_fail(item))
        name, entry, colours = entries.data_of(item)
        try:
            stored = Image.from_bytes(entry.read(), mask=True).upright()
            mask = as_classes(stored, colours, self.binary)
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


# As CVAT, Roboflow, CamVid and `extract` call them.
CLASS_FILES = ("labelmap.txt", "_classes.csv", "label_colors.txt", "class_dict.csv", "labels.txt")
IGNORED = 255
_SHARED = -1  # the class of a colour that several have
_VOC_BORDER = 0xE0E0C0
_RGB = r"(?P<r>\d{1,3})[\s,]+(?P<g>\d{1,3})[\s,]+(?P<b>\d{1,3})"
_COLOURED = (
    re.compile(rf"(?P<name>[^:]+):(?:{_RGB})?:.*"),
    re.compile(rf"{_RGB}[\s,]+(?P<name>\D.*)"),
    re.compile(rf"(?P<name>[^,]+), *{_RGB}"),
)
_VALUED = re.compile(r"(\d{1,9})\s*,\s*(.+)")


def states_values(file: File) -> bool:
    """A bare list in labels.txt may count from 0, from 1 or, as LabelMe's does, from -1."""
    return file.name != "labels.txt" or bool(re.match(rb"\W*\d+ *:", beginning(file)))


def read_classes(path: str) -> Classes:
    """From a list of names with their colours or pixel values, or from any file of labels."""
    lines = [line for line in read_lines(setting_file("reader.labels", path)) if line[0] != "#"]
    rows = (
        lines[1:] if path.endswith(".csv") and not re.search(r"\d", "".join(lines[:1])) else lines
    )
    for pattern in _COLOURED:
        matches = [match for row in rows if (match := pattern.fullmatch(row))]
        if rows and len(matches) == len(rows):
            colours: dict[int, int] = {}
            for number, match in enumerate(matches):
                if match["r"]:
                    red, green, blue = (int(match[channel]) for channel in "rgb")
                    colour = red << 16 | green << 8 | blue
                    colours[colour] = _SHARED if colour in colours else number
            return Classes({n: match["name"].strip() for n, match in enumerate(matches)}, colours)
    valued = [match for row in rows if (match := _VALUED.fullmatch(row))]
    if rows and len(valued) == len(rows):
        return Classes({int(match[1]): match[2] for match in valued}, {})
    return Classes(read_labels(path), {})


def as_classes(mask: Image, colours: Mapping[int, int], binary: bool) -> Image:
    """One channel of class numbers."""
    if binary:
        pixels = mask.pixels()[..., : 3 if mask.channels > 2 else 1].max(axis=2)
        is_object = pixels > (127 if mask.format == "jpeg" else 0)
        return Image.from_array(is_object.astype(np.uint8), mask=True)
    if mask.format == "jpeg":
        note("a mask is a JPEG, whose compression has added values that are not classes")
    if mask.header.quirk == "1-bit":  # decoders would read its 1 as 255
        return Image.from_array(np.minimum(mask.pixels(), 1), mask=True)
    pixels = mask.pixels()
    is_grey = mask.channels < 3 or not (pixels[..., :3] != pixels[..., :1]).any()
    if colours and (classes := _by_colour(mask, pixels, colours, is_grey)) is not None:
        same = mask.channels == 1 and np.array_equal(classes, pixels[..., 0])
        return mask if same else Image.from_array(classes, mask=True)
    if not is_grey:
        raise DataError("it is in colour", "give each colour's class with reader.labels=FILE")
    grey = pixels[..., 0]
    if mask.header.quirk != "palette" and grey.max() == IGNORED and not (grey % IGNORED).any():
        note(
            "a mask holds only 0 and 255, and DeepLab ignores 255; "
            "if white is the object, reader.binary=true stores it as 1"
        )
    return mask if mask.channels == 1 else Image.from_array(pixels[..., :1], mask=True)


def _by_colour(
    mask: Image, pixels: Pixels, colours: Mapping[int, int], is_grey: bool
) -> Pixels | None:
    """None for a mask that holds class numbers already."""
    if mask.header.quirk == "palette":
        pixels = Image.from_bytes(mask.source).upright().pixels()
    elif mask.channels == 1 and pixels.max() <= max(colours.values()):
        return None
    weights = (0x10000, 0x100, 1) if pixels.shape[2] > 2 else (0x10101,)
    packed = sum(pixels[..., i].astype(np.int64) * weight for i, weight in enumerate(weights))
    seen, positions = np.unique(packed, return_inverse=True)
    known = {_VOC_BORDER: IGNORED, **colours}
    if unknown := [colour for colour in seen.tolist() if known.get(colour, -1) < 0]:
        if is_grey:
            return None
        shown = ",".join(map(str, (unknown[0] >> 16, unknown[0] >> 8 & 255, unknown[0] & 255)))
        whose = "several classes have" if unknown[0] in known else "no class has"
        raise DataError(f"{whose} its colour {shown}", "mend the label map, or the mask")
    numbers = np.array([known[colour] for colour in seen.tolist()])
    dtype = np.uint8 if max(colours.values()) < 256 else np.uint16
    return np.asarray(numbers.astype(dtype)[positions].reshape(pixels.shape[:2]))
