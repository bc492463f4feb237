"""The annotation types of the COCO, VOC, YOLO and LabelMe readers, and their conversion to samples.

A reader's `scan` builds an `AnnotatedImage` for each image, and `to_items` turns those into items.
Its `read` then calls `read_annotated`, which checks the boxes and draws the masks.

An item's data is hashed into its stamp. So adding or reordering a field of `Annotation`, `Shape`,
`RunLengths` or `Bitmap` makes every existing dataset look changed.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.limits import limits
from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.base.package import install_hint
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import read_or_fail, with_distinct_keys
from tfrecipes.builtin.readers.common.plausibility import inspect_boxes
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.probe import check_size
from tfrecipes.model.boxes import Corners, box_polygon, box_to_corners, clip_boxes, corner_scale
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Bytes, Feature, Ints
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.records.run_lengths import parse_run_lengths, runs_fit
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item

OUTLINES_LEFT_OUT = "outlines were reduced to their boxes; reader.masks=true stores them as masks"
# In image sides. Drawing takes memory for the whole outline, however far outside it goes.
_MAX_OUTLINE_EXTENT = 16
_KEYPOINT_TOLERANCE = 0.01  # of the image: a point this far outside was meant for the edge


class RunLengths(NamedTuple):
    """A mask in COCO's run-length encoding."""

    size: Size
    counts: list[int] | str

    def compressed(self) -> Any:
        """Return the form that pycocotools takes. Raises `DataError` if the counts are invalid."""
        coco_masks = _coco_masks()
        check_size(*self.size)
        counts = self.counts
        runs = (
            parse_run_lengths(counts.encode("ascii", "replace"))
            if isinstance(counts, str)
            else counts
        )
        if not runs_fit(runs, self.size):  # pycocotools would leave the rest of the mask undefined
            raise DataError("the run lengths of a mask do not add up to its size")
        if isinstance(counts, str):
            return self._asdict()
        return coco_masks.frPyObjects(self._asdict(), *self.size)

    def box(self) -> Corners:
        """Return the mask's bounding box, in pixels."""
        return box_to_corners(_coco_masks().toBbox(self.compressed()).tolist(), "xywh")


class Bitmap(NamedTuple):
    """A small mask of an object, and the position of its corner in the image."""

    left: int
    top: int
    png: bytes


Polygon: TypeAlias = list[float]  # x, y, x, y and so on
Outline: TypeAlias = RunLengths | list[Polygon | Bitmap] | None


class Shape(NamedTuple):
    """One annotated object, in the units of its annotation file."""

    text: str
    box: Corners
    label: int = 0
    extras: tuple[int | str, ...] = ()  # a value for each of the format's extra columns
    area: float = 0
    outline: Outline = None
    keypoints: tuple[float, ...] = ()  # x, y and visibility of each
    keypoint_names: tuple[str, ...] = ()


class Annotation(NamedTuple):
    """One image's name, source id, stated size and shapes, stored as its item's `data`."""

    name: str
    source_id: str
    size: Size | None  # as the annotation file states it
    shapes: tuple[Shape, ...]
    keypoints_per_object: int = 0  # the same throughout a dataset
    has_keypoint_names: bool = False


class AnnotatedImage(NamedTuple):
    """An image file with its split and annotation, before `to_items` makes its ids unique."""

    file: InputFile
    split: str
    annotation: Annotation
    long_id: str  # replaces the source id, if another image has the same
    captions: tuple[str, ...] = ()
    is_relative: bool = False  # its coordinates are fractions, although its format has pixels
    features: Mapping[str, Feature] = {}


class _Extended(NamedTuple):
    """An item's data, where it needs more than the fields of an `Annotation`."""

    annotation: Annotation
    captions: tuple[str, ...]
    is_relative: bool


class _WithFeatures(NamedTuple):
    """The data of an item that has further features. Other items keep their stamps without it."""

    extended: _Extended
    features: Mapping[str, Feature]


def all_shapes(images: Iterable[AnnotatedImage | Item]) -> Iterator[Shape]:
    """Yield the shapes of all images. Failed items have none."""
    for image in images:
        if isinstance(image, AnnotatedImage):
            yield from image.annotation.shapes


def with_checked_boxes(
    where: str, images: Sequence[AnnotatedImage | Item]
) -> list[AnnotatedImage | Item]:
    """Return the images, marked as relative if their boxes run from 0 to 1.

    Warns if the boxes' numbers seem to be in another order.
    """
    annotations = [image.annotation for image in images if isinstance(image, AnnotatedImage)]
    boxes = [shape.box for annotation in annotations for shape in annotation.shapes]
    sizes = [annotation.size for annotation in annotations for _ in annotation.shapes]
    are_relative, fault = inspect_boxes(boxes, sizes)
    if fault:
        warn_or_stop(
            f"{where}: {fault}, so their numbers may be in another order than the format's"
        )
    if not (are_relative and any(side % 1 for box in boxes for side in box)):
        return list(images)
    note(f"{where}: its boxes run from 0 to 1, and were taken as fractions of their images")
    return [i._replace(is_relative=True) if isinstance(i, AnnotatedImage) else i for i in images]


def to_items(images: Sequence[AnnotatedImage | Item], *, ids_by_split: bool = False) -> list[Item]:
    """Return items with unique keys and source ids, and one number of keypoints for all objects.

    Failed items are passed through. With `ids_by_split`, source ids may repeat between splits.
    """
    with_keypoints = [shape for shape in all_shapes(images) if shape.keypoints]
    keypoints_per_object = max((len(shape.keypoints) // 3 for shape in with_keypoints), default=0)
    has_keypoint_names = any(shape.keypoint_names for shape in with_keypoints)
    valid = [image for image in images if isinstance(image, AnnotatedImage)]
    source_ids, items = iter(_unique_source_ids(valid, ids_by_split)), []
    for image in images:
        if isinstance(image, AnnotatedImage):
            annotation = image.annotation._replace(
                source_id=next(source_ids),
                keypoints_per_object=keypoints_per_object,
                has_keypoint_names=has_keypoint_names,
            )
            extended = _Extended(annotation, image.captions, image.is_relative)
            data: object = extended if image.captions or image.is_relative else annotation
            if image.features:
                data = _WithFeatures(extended, image.features)
            items.append(image.file.item(image.split, data=data))
        else:
            items.append(image)
    return with_distinct_keys(items)


def _unique_source_ids(images: list[AnnotatedImage], by_split: bool) -> list[str]:
    """Return each image's source id. Files that share one get their long ids, then numbers."""
    ids = [image.annotation.source_id for image in images]
    for add_number in (False, True):
        # For each id, the distinct files that have it, numbered from 1.
        groups: dict[tuple[str, str], dict[tuple[str, int], int]] = defaultdict(dict)
        memberships = []
        for image, id in zip(images, ids, strict=True):
            group = groups[image.split if by_split else "", id]
            number = group.setdefault(image.file.location(), len(group) + 1)
            memberships.append((group, number))
        if len(groups) == len(images):
            break
        for position, (group, number) in enumerate(memberships):
            if len(group) > 1:
                ids[position] = images[position].long_id + (f" ({number})" if add_number else "")
    return ids


def read_annotated(
    item: Item,
    extra_columns: dict[str, type],
    *,
    masks: bool,
    areas: bool = False,
    relative: bool = False,
    data: bytes | None = None,
) -> Sample:
    """Return the sample of an item that `to_items` made.

    Args:
        item: The item, whose data is an `Annotation`.
        extra_columns: The name and feature type of each value in `Shape.extras`.
        masks: Whether to draw a mask of each object.
        areas: Whether the shapes state their areas.
        relative: Whether coordinates run from 0 to 1, and not in pixels.
        data: The encoded image, if that is not the item's bytes.

    Raises:
        DataError: The item had failed, or its annotation does not fit its image.
    """
    data = read_or_fail(item) if data is None else data
    stored = input_files.data_of(item)
    stored, further_features = stored if isinstance(stored, _WithFeatures) else (stored, {})
    annotation, captions, is_relative = (
        stored if isinstance(stored, _Extended) else _Extended(stored, (), False)
    )
    relative |= is_relative
    image, frame = orient_to_annotation(Image.from_bytes(data), annotation.size)
    shapes, units = annotation.shapes, (1, 1) if relative else frame
    columns: dict[str, Any] = {
        "label": Ints(shape.label for shape in shapes),
        "text": Bytes(to_bytes(shape.text) for shape in shapes),
    }
    for position, (name, kind) in enumerate(extra_columns.items()):
        values: list[Any] = [shape.extras[position] for shape in shapes]
        columns[name] = kind(map(to_bytes, values) if kind is Bytes else values)
    points = {}
    if annotation.keypoints_per_object:
        points["keypoint"], keypoint_columns = _keypoints_and_columns(annotation, units)
        columns |= keypoint_columns
    pixels = image.size[0] * image.size[1]
    area_scale = pixels / (frame[0] * frame[1])
    # Beside relative boxes, an area may be a fraction too.
    scaled_areas = [s.area * (pixels if relative and s.area <= 1 else area_scale) for s in shapes]
    objects = build_objects(
        [shape.box for shape in shapes],
        units,
        columns,
        areas=scaled_areas if areas else None,
        masks=[draw_mask(s.outline, s.box, units, frame, image.size) for s in shapes]
        if masks
        else None,
        points=points,
    )
    has_id = annotation.source_id != annotation.name
    features: dict[str, Any] = {"source_id": annotation.source_id} if has_id else {}
    if captions:
        features[CAPTION] = Bytes(map(to_bytes, captions))
    return Sample(
        image, annotation.name, features={**features, **further_features}, objects=objects
    )


def orient_to_annotation(image: Image, stated: Size | None) -> tuple[Image, Size]:
    """Return the image as its annotator saw it, and the size that the coordinates refer to.

    The stated size tells whether that was before or after EXIF rotation. Where it cannot, it was
    after, as a viewer shows it. Raises `DataError` if the stated size is swapped or too large.
    """
    upright = image.upright()
    if stated is None or stated == upright.size:
        return upright, upright.size
    if stated == image.size:
        return image, stated
    (height, width), (true_height, true_width) = stated, upright.size
    if height * width > (limit := limits.get().pixels):
        raise DataError(
            f"its annotation says {width:,}×{height:,}, over the limit of {limit:,} pixels",
            "fix the annotation; if it is correct, raise max_pixels",
        )
    if stated == (true_width, true_height):
        raise DataError(
            f"its annotation says {width}×{height}, but the image is {true_width}×{true_height}: "
            "width and height look swapped",
            "fix the annotation, or rotate the image back",
        )
    note("the annotation's size is not the image's, so boxes were scaled from the stated size")
    return upright, stated


def build_objects(
    boxes: Sequence[Corners],
    size: Size,
    columns: Mapping[str, Any],
    areas: Sequence[float] | None = None,
    masks: Sequence[Image] | None = None,
    points: Mapping[str, Pixels] | None = None,
) -> Objects:
    """Return `Objects` with boxes divided by `size` and clipped, and without the invalid ones."""
    relative = np.array(boxes, np.float64).reshape(-1, 4) / (corner_scale(size))
    relative[np.isinf(relative)] = np.nan  # an invalid box, not one to clip
    clipped, valid = clip_boxes(relative, tolerance=1e-12)
    area_array = None if areas is None else np.array(areas, np.float64)
    objects = Objects(clipped, columns, area_array, masks, points or {})
    return objects if valid.all() else objects.select(np.flatnonzero(valid).tolist())


def _keypoints_and_columns(annotation: Annotation, units: Size) -> tuple[Pixels, dict[str, Any]]:
    """Return the relative keypoints and their columns. An unlabelled point is at 0, 0."""
    count = annotation.keypoints_per_object
    table = np.zeros((len(annotation.shapes), count, 3))
    for row, shape in zip(table, annotation.shapes, strict=True):
        row.flat[: len(shape.keypoints)] = shape.keypoints
    points = table[..., :2] / units[::-1]
    visibility = np.nan_to_num(table[..., 2]).clip(0, 2).round().astype(int)
    inside = (abs(points - 0.5) <= 0.5 + _KEYPOINT_TOLERANCE).all(axis=2)
    if visibility[~inside].any():
        note("a keypoint lay outside its image, and was marked as not labelled")
    visibility[~inside] = 0
    columns: dict[str, Any] = {
        "keypoint/visibility": Ints(visibility.ravel().tolist()),
        "keypoint/num": Ints(np.count_nonzero(visibility, axis=1).tolist()),
    }
    if annotation.has_keypoint_names:
        padded = ((*shape.keypoint_names, *[""] * count)[:count] for shape in annotation.shapes)
        columns["keypoint/text"] = Bytes(to_bytes(name) for names in padded for name in names)
    return np.where(visibility[..., None] > 0, points.clip(0, 1), 0), columns


def require_pycocotools() -> None:
    """Raise `ConfigError` if pycocotools, which draws the masks, is not installed."""
    if find_spec("pycocotools") is None:
        raise ConfigError("masks need pycocotools", install_hint("pycocotools"))


@cache
def _coco_masks() -> Any:
    """Import and return `pycocotools.mask`."""
    require_pycocotools()
    from pycocotools import mask

    return mask


def draw_mask(outline: Outline, box: Corners, units: Size, frame: Size, size: Size) -> Image:
    """Return the mask of one object, drawn as pycocotools draws it. With no outline, it is its box.

    Coordinates run from 0 to `units`. They are drawn at the size `frame`, and scaled to `size`.
    """
    if isinstance(outline, RunLengths):
        if outline.size != frame:
            raise DataError("the mask of an object is not of the image's size")
        pixels = np.ascontiguousarray(_coco_masks().decode(outline.compressed()))
    else:
        bitmaps = [part for part in outline or () if isinstance(part, Bitmap)]
        polygons = [part for part in outline or () if isinstance(part, list) and len(part) >= 6]
        if not polygons and not bitmaps:
            note("an object had no outline, so its mask is its box")
            polygons = [box_polygon(np.nan_to_num(box).clip(0, corner_scale(units)).tolist())]
        pixels = _fill_polygons(polygons, units, frame)
        for bitmap in bitmaps:
            _paste_bitmap(bitmap, pixels)
    mask = Image.from_array(pixels, mask=True)
    if frame == size:
        return mask
    return Image.from_array(Sample(mask).resize(size, "nearest").image.pixels(), mask=True)


def _fill_polygons(polygons: list[Polygon], units: Size, frame: Size) -> Pixels:
    if not polygons:
        return np.zeros(frame, np.uint8)
    scale = np.divide(frame, units)[::-1]
    scaled = [(np.reshape(p[: len(p) // 2 * 2], (-1, 2)) * scale).ravel() for p in polygons]
    if not all((abs(polygon) <= _MAX_OUTLINE_EXTENT * max(frame)).all() for polygon in scaled):
        raise DataError("an outline reaches far outside the image", "fix the annotation")
    coco_masks = _coco_masks()
    runs = coco_masks.frPyObjects([polygon.tolist() for polygon in scaled], *frame)
    return np.ascontiguousarray(coco_masks.decode(coco_masks.merge(runs)))


def _paste_bitmap(bitmap: Bitmap, pixels: Pixels) -> None:
    rows, columns = np.nonzero(Image.from_bytes(bitmap.png, mask=True).pixels()[..., 0])
    rows, columns = rows + bitmap.top, columns + bitmap.left
    inside = (rows >= 0) & (rows < len(pixels)) & (columns >= 0) & (columns < pixels.shape[1])
    pixels[rows[inside], columns[inside]] = 1
