"""The mask of one object, drawn as pycocotools draws it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.limits import limits
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import read_or_fail, with_distinct_keys
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.probe import check_size
from tfrecipes.model.boxes import Corners, clip_boxes
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item

OUTLINES_LEFT_OUT = "outlines were reduced to their boxes; reader.masks=true stores them as masks"
_REACH = 16  # image sides. Drawing takes memory for the whole outline, however far it goes.


class RunLengths(NamedTuple):
    size: Size
    counts: list[int] | str

    def code(self) -> Any:
        """As pycocotools takes it."""
        require_pycocotools()
        from pycocotools import mask as codes

        check_size(*self.size)
        if isinstance(self.counts, str):
            return self._asdict()
        if sum(self.counts) != self.size[0] * self.size[1] or min(self.counts) < 0:
            raise DataError("the run lengths of a mask do not add up to its size")
        return codes.frPyObjects(self._asdict(), *self.size)

    def box(self) -> Corners:
        code = self.code()
        from pycocotools import mask as codes

        x, y, width, height = codes.toBbox(code).tolist()
        return x, y, x + width, y + height


class Patch(NamedTuple):
    """A small image of the object, and where its corner lies."""

    left: int
    top: int
    png: bytes


Polygon: TypeAlias = list[float]  # x, y, x, y and so on
Outline: TypeAlias = RunLengths | list[Polygon | Patch] | None


def require_pycocotools() -> None:
    if find_spec("pycocotools") is None:
        raise ConfigError("masks need pycocotools", "pip install 'tfrecipes[coco]'")


def mask_of(outline: Outline, box: Corners, units: Size, frame: Size, size: Size) -> Image:
    """Coordinates run to `units`. They are drawn on `frame`, which is then scaled to `size`."""
    if isinstance(outline, RunLengths):
        pixels = _decoded(outline, frame)
    else:
        patches = [part for part in outline or () if isinstance(part, Patch)]
        polygons = [part for part in outline or () if isinstance(part, list) and len(part) >= 6]
        if not polygons and not patches:
            note("an object had no outline, so its mask is its box")
            left, top, right, bottom = np.nan_to_num(box).clip(0, units[::-1] * 2)
            polygons = [[left, top, right, top, right, bottom, left, bottom]]
        pixels = _drawn(polygons, units, frame)
        for patch in patches:
            _paste(patch, pixels)
    mask = Image.from_array(pixels, mask=True)
    if frame == size:
        return mask
    return Image.from_array(Sample(mask).resize(size, "nearest").image.pixels(), mask=True)


def _drawn(polygons: list[Polygon], units: Size, frame: Size) -> Pixels:
    from pycocotools import mask as codes

    if not polygons:
        return np.zeros(frame, np.uint8)
    scale = np.divide(frame, units)[::-1]
    scaled = [(np.reshape(p[: len(p) // 2 * 2], (-1, 2)) * scale).ravel() for p in polygons]
    if not all((abs(polygon) <= _REACH * max(frame)).all() for polygon in scaled):
        raise DataError("an outline reaches far outside the image", "mend the annotation")
    code = codes.merge(codes.frPyObjects([polygon.tolist() for polygon in scaled], *frame))
    return np.ascontiguousarray(codes.decode(code))


def _decoded(runs: RunLengths, frame: Size) -> Pixels:
    from pycocotools import mask as codes

    if runs.size != frame:
        raise DataError("the mask of an object is not of the image's size")
    return np.ascontiguousarray(codes.decode(runs.code()))


def _paste(patch: Patch, pixels: Pixels) -> None:
    rows, columns = np.nonzero(Image.from_bytes(patch.png, mask=True).pixels()[..., 0])
    rows, columns = rows + patch.top, columns + patch.left
    inside = (rows >= 0) & (rows < len(pixels)) & (columns >= 0) & (columns < pixels.shape[1])
    pixels[rows[inside], columns[inside]] = 1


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


def in_frame(image: Image, stated: Size | None) -> tuple[Image, Size]:
    """The image as its annotator saw it, and the size that the coordinates refer to.

    The stated size tells whether that was before or after EXIF rotation. Where it cannot, it
    was after, as a viewer shows it.
    """
    upright = image.upright()
    if stated is None or stated == upright.size:
        return upright, upright.size
    if stated == image.size:
        return image, stated
    (height, width), (true_height, true_width) = stated, upright.size
    if height * width > (most := limits.get().pixels):
        raise DataError(
            f"its annotation says {width:,}×{height:,}, over the limit of {most:,} pixels",
            "mend the annotation; if it is sound, raise max_pixels",
        )
    if stated == upright.size[::-1]:
        raise DataError(
            f"its annotation says {width}×{height}, but the image is {true_width}×{true_height}: "
            "width and height look swapped",
            "mend the annotation, or turn the image back",
        )
    note("the annotation's size is not the image's, so boxes were scaled from the stated size")
    return upright, stated


def checked_objects(
    boxes: Sequence[Corners],
    size: Size,
    columns: Mapping[str, Any],
    areas: Sequence[float] | None = None,
    masks: Sequence[Image] | None = None,
    points: Mapping[str, Pixels] | None = None,
) -> Objects:
    """Relative boxes, clipped to the image. Inverted and empty ones are left out, and counted."""
    given = np.array(boxes, np.float64).reshape(-1, 4) / (size[::-1] * 2)
    given[np.isinf(given)] = np.nan  # an invalid box, not one to clip
    clipped, valid = clip_boxes(given, tolerance=1e-12)
    objects = Objects(
        clipped,
        columns,
        None if areas is None else np.array(areas, np.float64),
        masks,
        points or {},
    )
    return objects if valid.all() else objects.select(np.flatnonzero(valid).tolist())
