"""Draws a contact sheet: samples in a grid, with their labels, boxes, masks and points."""

import colorsys
import functools
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tfrecipes.base.errors import DataError
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import printable, to_text
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.geometry import with_longer_side
from tfrecipes.model.classes import Class, classes_of, image_classes, target_of
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import byte_values
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample, images_of, object_sets
from tfrecipes.stored.dataset import StoredDataset, locate_by_offset

_GAP, _LINE_HEIGHT = 8, 16
_BACKGROUND, _TEXT, _FAINT_TEXT = (24, 26, 30), (235, 235, 235), (150, 155, 165)
_IGNORED = 255  # in a mask of classes
_FURTHER_IMAGES = 3  # the most that are drawn of one record, besides its main image


def draw_dataset(
    dataset: StoredDataset, count: int, side: int, warn: Callable[[str], None]
) -> tuple[Image.Image, int]:
    """Draw `count` records from all over a dataset, and return the sheet and its number of images.

    `warn` is told of each record that cannot be drawn. If none can, its error is raised.
    """
    samples, errors = [], []
    for item, _, sample, error in dataset.parse(sample_evenly(dataset.sample_items()[0], count)):
        try:
            if sample is None:
                raise error or DataError("no image")
            for image in images_of(sample):
                image.check()
            others = list(sample.others.items())[:_FURTHER_IMAGES]
            samples += [sample, *(other.replace(name=other.name or key) for key, other in others)]
        except DataError as decode_error:
            errors.append(decode_error.at(locate_by_offset(item)))
    if not samples:
        raise errors[0] if errors else DataError(f"{dataset.source}: there are no records")
    for error in errors:
        warn(error.message)
    return contact_sheet(samples, dataset.sidecars().labels, side), len(samples)


def contact_sheet(samples: Sequence[Sample], labels: Mapping[int, str], side: int) -> Image.Image:
    """Draw the samples in a grid of squares of `side` pixels, each above its description."""
    columns = min(len(samples), math.ceil(math.sqrt(len(samples) * 1.3)))
    descriptions = [_description(sample, labels) for sample in samples]
    text_height = 4 + _LINE_HEIGHT * max(2, *map(len, descriptions))
    width, height = side + _GAP, side + text_height + _GAP
    size = columns * width + _GAP, math.ceil(len(samples) / columns) * height + _GAP
    sheet = Image.new("RGB", size, _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    for position, sample in enumerate(samples):
        left, top = _GAP + position % columns * width, _GAP + position // columns * height
        tile = draw_sample(sample, labels, side)
        sheet.paste(tile, (left + (side - tile.width) // 2, top + (side - tile.height) // 2))
        for row, (text, colour) in enumerate(descriptions[position]):
            corner = left, top + side + 3 + _LINE_HEIGHT * row
            draw.text(corner, _shortened(text, side), colour, _font())
    return sheet


def _description(sample: Sample, labels: Mapping[int, str]) -> list[tuple[str, tuple[int, ...]]]:
    """Return the lines under an image, with their colours: its label, caption, size and name."""
    if sample.label_keys:
        names = [str(one.with_name(labels)) for one in image_classes(sample)]
        title = ", ".join(names or [f"{value:g}" for value in target_of(sample)])
    else:
        label, name = Class(sample.label, sample.text).with_name(labels)
        number = "" if label is None else str(label)
        title = number if name == number else f"{number} {name or ''}".strip()
    captions = [" ".join(to_text(c).split()) for c in byte_values(sample.features.get(CAPTION))]
    caption = (f"({len(captions)}) " if len(captions) > 1 else "") + " / ".join(captions)
    height, width = sample.image.size
    detail = f"{width}x{height} {sample.image.format} {sample.name or ''}"
    return [line for line in ((title, _TEXT), (caption, _TEXT), (detail, _FAINT_TEXT)) if line[0]]


def draw_sample(sample: Sample, labels: Mapping[int, str], side: int) -> Image.Image:
    """Draw one sample with its annotations, scaled to `side` pixels on its longer side."""
    size = with_longer_side(sample.image.size, side)
    sample = sample.resize(size, "nearest" if side >= 2 * max(sample.image.size) else "bicubic")
    pixels = color.viewable(sample.image.pixels()).astype(np.float32)
    for mask in sample.masks.values():
        values = _mask_values(mask, size)
        binary = {*np.unique(values).tolist()} <= {0, _IGNORED}
        for value in np.unique(values).tolist()[:256]:
            if value and (binary or value != _IGNORED):
                _tint(pixels, values == value, _colour(value))
    sets = object_sets(sample, of_others=False)
    for objects in sets:
        for mask, name in zip(objects.masks or (), _object_names(objects, labels), strict=False):
            _tint(pixels, _mask_values(mask, size) > 0, _colour(name))
    tile = Image.fromarray(pixels.astype(np.uint8))
    draw = ImageDraw.Draw(tile)
    for objects in sets:
        _draw_boxes(draw, objects, _object_names(objects, labels), tile.size)
    for points in sample.points.values():
        _draw_points(draw, points.reshape(1, -1, 2), np.full((1, points.size // 2), 2), tile.size)
    for objects in sets:
        for name, points in objects.points.items():
            _draw_points(draw, points, _visibility(objects, name), tile.size)
    return tile


def _visibility(objects: Objects, name: str) -> Pixels:
    """Return each point's visibility as in COCO: 0 is not labelled, 1 hidden and 2 visible."""
    shape = objects.points[name].shape[:2]
    stated = objects.columns.get(f"{name}/visibility") or ()
    flags = np.reshape(stated, shape) if len(stated) == math.prod(shape) else np.full(shape, 2)
    if name in objects.point_counts:
        return np.where(np.arange(shape[1]) < objects.point_counts[name][:, None], flags, 0)
    return flags


def _draw_points(
    draw: ImageDraw.ImageDraw, points: Pixels, visibility: Pixels, size: tuple[int, int]
) -> None:
    """Draw each point in the colour of its number, and hollow where it is hidden."""
    places = np.nan_to_num(points, nan=-1).clip(-1, 2) * size
    radius = max(3, max(size) // 100)
    for row, number in np.argwhere(visibility).tolist():
        (x, y), colour = places[row, number], _colour(number)
        circle = x - radius, y - radius, x + radius, y + radius
        if visibility[row, number] == 1:
            draw.ellipse(circle, None, colour, 2)
        else:
            draw.ellipse(circle, colour, "black")


def _mask_values(mask: Any, size: tuple[int, int]) -> Pixels:
    """Return one number for each pixel of the resized mask, also where it has colours."""
    pixels = Sample(mask).resize(size, "nearest").image.pixels()[..., :3].astype(np.int64)
    place_values = 256 ** np.arange(pixels.shape[2])  # each channel is a byte of the number
    return np.asarray(pixels @ place_values)


def _tint(pixels: Pixels, where: Pixels, colour: tuple[int, ...]) -> None:
    pixels[where] = 0.5 * pixels[where] + 0.5 * np.array(colour)


def _object_names(objects: Objects, labels: Mapping[int, str]) -> list[str]:
    return [str(one.with_name(labels)) if one else "" for one in classes_of(objects)]


def _draw_boxes(
    draw: ImageDraw.ImageDraw, objects: Objects, names: list[str], size: tuple[int, int]
) -> None:
    boxes = np.nan_to_num(objects.boxes).clip(0, 1).reshape(-1, 2, 2) * np.subtract(size, 1)
    for ((left, top), (right, bottom)), name in zip(np.sort(boxes, axis=1), names, strict=True):
        draw.rectangle((left, top, right, bottom), None, _colour(name), 2)
        if name and right - left > 24:  # or the names would hide the small objects
            text = _shortened(name, max(60, int(right - left)), 10)
            draw.rectangle(
                (left, top, left + _font(10).getlength(text) + 4, top + 12), _colour(name)
            )
            draw.text((left + 2, top), text, "black", _font(10))


def _colour(key: object) -> tuple[int, ...]:
    """Return a bright colour that is always the same for this key."""
    number = key if isinstance(key, int) else zlib.crc32(ascii(key).encode())
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(number * 0.618034 % 1, 0.7, 1))


def _shortened(text: str, width: int, size: int = 12) -> str:
    """Return the text, cut short if it would be wider than `width` pixels."""
    text = printable(text.strip()[:120])
    if _font(size).getlength(text) <= width:
        return text
    while text and _font(size).getlength(text + "...") > width:
        text = text[:-1]
    return text + "..."


@functools.cache
def _font(size: int = 12) -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)  # it has more letters than Pillow's own
    except OSError:
        return ImageFont.load_default(size)
