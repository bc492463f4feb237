"""What annotation files say of one image, and the sample that it becomes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.annotated.shared.outlines import Outline, mask_of
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.boxes import checked_objects, in_frame
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import read_or_fail, with_distinct_keys
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.boxes import Corners
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item

_KEYPOINT_SLACK = 0.01  # of the image: a point this far outside was meant for the edge


class Shape(NamedTuple):
    """One object."""

    text: str
    box: Corners
    label: int = 0
    details: tuple[int | str, ...] = ()  # a value for each of the format's own columns
    area: float = 0
    outline: Outline = None
    keypoints: tuple[float, ...] = ()  # x, y and visibility of each
    keypoint_names: tuple[str, ...] = ()


class Annotated(NamedTuple):
    """The `data` of an item."""

    name: str
    source_id: str
    size: Size | None  # as the annotation states it
    shapes: tuple[Shape, ...]
    keypoints: int = 0  # an object; the same throughout a dataset
    named_keypoints: bool = False


class Found(NamedTuple):
    """An image with its annotation, before the other images have had their say."""

    image: Entry
    split: str
    annotated: Annotated
    full_id: str  # for when another image has the same source id


def box_around(coordinates: Sequence[float]) -> Corners:
    """Of x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def as_items(found: Sequence[Found | Item], *, ids_by_split: bool = False) -> list[Item]:
    """With distinct keys and source ids, and as many keypoints for every object."""
    sound = [one for one in found if isinstance(one, Found)]
    pointed = [shape for one in sound for shape in one.annotated.shapes if shape.keypoints]
    keypoints = max((len(shape.keypoints) // 3 for shape in pointed), default=0)
    named = any(shape.keypoint_names for shape in pointed)
    ids, items = iter(_source_ids(sound, ids_by_split)), []
    for one in found:
        if isinstance(one, Found):
            data = one.annotated._replace(
                source_id=next(ids), keypoints=keypoints, named_keypoints=named
            )
            one = one.image.item(one.split, data=data)
        items.append(one)
    return with_distinct_keys(items)


def _source_ids(found: list[Found], by_split: bool) -> list[str]:
    """Where two images have one id, both take their full ids, and failing that a number."""
    ids = [one.annotated.source_id for one in found]
    for numbered in (False, True):
        images: dict[tuple[str, str], dict[tuple[str, int], int]] = defaultdict(dict)
        places = []
        for one, id in zip(found, ids, strict=True):
            same = images[one.split if by_split else "", id]
            places.append(
                (same, same.setdefault((one.image.file.path, one.image.offset), len(same)))
            )
        if len(images) == len(found):
            break
        for position, (same, rank) in enumerate(places):
            if len(same) > 1:
                ids[position] = found[position].full_id + (f" ({rank + 1})" if numbered else "")
    return ids


def read_annotated(
    item: Item,
    details: dict[str, type],
    *,
    masks: bool,
    areas: bool = False,
    relative: bool = False,
    data: bytes | None = None,
) -> Sample:
    """`details` gives the name and kind of each of the format's own columns."""
    data = read_or_fail(item) if data is None else data
    annotated: Annotated = entries.data_of(item)
    image, frame = in_frame(Image.from_bytes(data), annotated.size)
    shapes, units = annotated.shapes, (1, 1) if relative else frame
    columns: dict[str, Any] = {
        "label": Ints(shape.label for shape in shapes),
        "text": Bytes(to_bytes(shape.text) for shape in shapes),
    }
    for position, (name, kind) in enumerate(details.items()):
        values: list[Any] = [shape.details[position] for shape in shapes]
        columns[name] = kind(map(to_bytes, values) if kind is Bytes else values)
    points = {"keypoint": _keypoints(annotated, units, columns)} if annotated.keypoints else {}
    scale = image.size[0] * image.size[1] / (frame[0] * frame[1])
    objects = checked_objects(
        [shape.box for shape in shapes],
        units,
        columns,
        [shape.area * scale for shape in shapes] if areas else None,
        [mask_of(s.outline, s.box, units, frame, image.size) for s in shapes] if masks else None,
        points,
    )
    features = {} if annotated.source_id == annotated.name else {"source_id": annotated.source_id}
    return Sample(image, annotated.name, features=features, objects=objects)


def _keypoints(annotated: Annotated, units: Size, columns: dict[str, Any]) -> Pixels:
    """Adds their columns. A point that is not labelled keeps its place, at 0, 0."""
    each = annotated.keypoints
    table = np.zeros((len(annotated.shapes), each, 3))
    for row, shape in zip(table, annotated.shapes, strict=True):
        row.flat[: len(shape.keypoints)] = shape.keypoints
    points = table[..., :2] / units[::-1]
    visibility = np.nan_to_num(table[..., 2]).clip(0, 2).round().astype(int)
    inside = (abs(points - 0.5) <= 0.5 + _KEYPOINT_SLACK).all(axis=2)
    if visibility[~inside].any():
        note("a keypoint lay outside its image, and was marked as not labelled")
    visibility[~inside] = 0
    columns["keypoint/visibility"] = Ints(visibility.ravel().tolist())
    columns["keypoint/num"] = Ints(np.count_nonzero(visibility, axis=1).tolist())
    if annotated.named_keypoints:
        padded = ((*shape.keypoint_names, *[""] * each)[:each] for shape in annotated.shapes)
        columns["keypoint/text"] = Bytes(to_bytes(name) for names in padded for name in names)
    return np.where(visibility[..., None] > 0, points.clip(0, 1), 0)
