"""What the values or colours of a mask stand for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.annotated.shared.evidence import beginning
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import read_labels, setting_file
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_lines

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


class Classes(NamedTuple):
    names: dict[int, str]
    colours: dict[int, int]  # the class of each 0xRRGGBB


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
