"""Parses one COCO or LVIS JSON file into its images, their annotations and its categories."""

import json
import reprlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few, to_bytes
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    Outline,
    RunLengths,
    Shape,
)
from tfrecipes.builtin.readers.common.listing import (
    load_json,
)
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import CORNERS, Corners, bounding_box, box_to_corners
from tfrecipes.model.records.features import Feature
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.text import read_text

STORED_ID = "tfrecipes_id"  # where `extract` keeps an annotation's id that COCO cannot use
_KNOWN_SECTIONS = {"info", "licenses", "images", "categories"}
_KNOWN_FIELDS = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation"}
_KNOWN_FIELDS |= {"keypoints", "num_keypoints", STORED_ID}
_KNOWN_CAPTION_FIELDS = {"id", "image_id", "caption"}
# Unlike a table's columns of these names, COCO's x and y are known to be the top left corner.
_BBOX_KEYS = {
    ("x", "y", "width", "height"): "xywh",
    ("x", "y", "w", "h"): "xywh",
    ("left", "top", "width", "height"): "xywh",
    CORNERS: "xyxy",
}
_ABBREVIATED = reprlib.Repr()
_ABBREVIATED.maxlevel, _ABBREVIATED.maxdict = 2, 8


class Caption(NamedTuple):
    """One element of a file's `annotations` that is a caption."""

    text: str
    fields: dict[str, Any]  # beyond COCO's own, such as VizWiz's `is_rejected`


class ListedImage(NamedTuple):
    """One element of a file's `images`, with its annotations."""

    id: str
    name: str
    path: str  # what to search for; LVIS gives a folder too
    size: Size | None
    json_file: File
    split: str
    shapes: tuple[Shape, ...] = ()
    captions: tuple[Caption, ...] = ()
    features: Mapping[str, Feature] = {}


def parse_coco_file(
    file: File, split: str, masks: bool
) -> tuple[list[ListedImage], dict[int, str]]:
    """Return the images and the categories of one file. Raises `DataError` if it is malformed."""
    where = paths.shown(file.path)
    content = load_json(read_text(file), where, object_hook=None if masks else _drop_outline)
    labels: dict[int, str] = {}
    keypoint_names: dict[int, tuple[str, ...]] = {}
    shapes, captions, images = defaultdict(list), defaultdict(list), []
    unknown_fields: set[str] = set()
    fields: Any = None  # of the element that is being parsed, for the error message
    try:
        for fields in content.get("categories") or ():
            number, name = _integer(fields["id"]), _text(fields["name"] or fields["id"])
            if labels.setdefault(number, name) != name:
                raise ValueError(f"category {number} is both {labels[number]} and {name}")
            keypoint_names[number] = tuple(map(_text, fields.get("keypoints") or ()))
            if fields.get("skeleton"):
                note("the skeleton that joins keypoints is not stored in records")
        for position, fields in enumerate(content.get("annotations") or ()):
            if "segments_info" in fields:
                hint = "give the file of instances, or class masks with +recipe=segmentation"
                raise DataError(f"{where}: panoptic annotations are not read", hint)
            if "caption" in fields and "category_id" not in fields:
                captions[_text(fields["image_id"])].append(_parse_caption(fields))
                continue
            shape = _parse_shape(fields, position, labels, keypoint_names, masks)
            shapes[_text(fields["image_id"])].append(shape)
            unknown_fields.update(key for key in fields.keys() - _KNOWN_FIELDS if fields[key])
        for fields in content["images"]:
            images.append(_parse_image(fields, file, split))
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        element = f" in {_ABBREVIATED.repr(fields)}" if fields else ""
        raise DataError(
            f"{where}: not COCO instance annotations: {reason}{element}",
            "fix the file; or, if the folders are the classes, use reader=image_folder",
        ) from error
    if unknown_fields:
        names = first_few(sorted(unknown_fields))
        note(f"{where}: these fields of its annotations were left out: {names}")
    unlisted = {*shapes, *captions} - {image.id for image in images}
    if orphans := sum(len(shapes[id]) + len(captions[id]) for id in unlisted):
        note(f"{where}: {count(orphans, 'annotation')} of no listed image were left out")
    if "annotations" not in content and (sections := content.keys() - _KNOWN_SECTIONS):
        note(f"{where} has no `annotations`, and {first_few(sorted(sections))} was not read")
    annotated = [
        image._replace(shapes=(*shapes.get(image.id, ()),), captions=(*captions.get(image.id, ()),))
        for image in images
    ]
    return annotated, labels


def _drop_outline(fields: dict[str, Any]) -> dict[str, Any]:
    """Remove an annotation's outline as soon as it is parsed: outlines are most of a file."""
    if fields.get("bbox") and fields.pop("segmentation", None):
        note(OUTLINES_LEFT_OUT)
    return fields


def _parse_image(fields: dict[str, Any], file: File, split: str) -> ListedImage:
    size = _integer(fields.get("height") or 0), _integer(fields.get("width") or 0)
    if fields.get("file_name") or "coco_url" not in fields:
        name = path = _text(fields["file_name"])
    else:
        url = _text(fields["coco_url"])
        folder, name = paths.name(paths.parent(url)), paths.name(url)
        path = f"{folder}/{name}" if paths.split_in(folder) else name
    stated_size = size if min(size) > 0 else None
    return ListedImage(_text(fields["id"]), name, path, stated_size, file, split)


def _parse_caption(fields: dict[str, Any]) -> Caption:
    further = {k: v for k, v in fields.items() if k not in _KNOWN_CAPTION_FIELDS and v is not None}
    if further:
        to_bytes(json.dumps(further, ensure_ascii=False))  # raises as in `_text`
    return Caption(_text(fields["caption"]).strip(), further)


def _parse_shape(
    fields: dict[str, Any],
    position: int,
    labels: dict[int, str],
    keypoint_names: dict[int, tuple[str, ...]],
    masks: bool,
) -> Shape:
    """Parse one element of `annotations`. Its position stands in for an id that is no number."""
    label = _integer(fields["category_id"])
    if label not in labels:
        raise ValueError(f"category {label} is not among the categories")
    outline = _parse_outline(fields.get("segmentation"))
    keypoints = tuple(_numbers(fields.get("keypoints") or []))
    if len(keypoints) % 3:
        raise ValueError("keypoints must be x, y and visibility for each point")
    if fields.get("bbox"):
        bbox, order = _parse_bbox(fields["bbox"])
        xmin, ymin, xmax, ymax = box = box_to_corners(bbox, order)
        width, height = bbox[2:] if order == "xywh" else (xmax - xmin, ymax - ymin)
    elif fields.keys().isdisjoint(("bbox", "segmentation", "keypoints")):
        raise KeyError("bbox")
    else:
        xmin, ymin, xmax, ymax = box = _enclosing_box(outline, keypoints)
        width, height = xmax - xmin, ymax - ymin
        if outline and not masks:
            note(OUTLINES_LEFT_OUT)
    id, area = _text(fields.get(STORED_ID, fields.get("id", position))), fields.get("area")
    numeric_id = int(id) if id.isdecimal() and int(id) < 2**63 else position
    areas = [] if area is None else _numbers(area if isinstance(area, list) else [area])
    return Shape(
        labels[label],
        box,
        label,
        extras=(_integer(fields.get("iscrowd") or 0), numeric_id),
        area=sum(areas) if areas else width * height,
        outline=outline if masks else None,
        keypoints=keypoints,
        keypoint_names=keypoint_names[label],
    )


def _parse_bbox(bbox: Any) -> tuple[list[float], str]:
    """Return a box's four numbers and their order. Some tools write an object that names them."""
    if not isinstance(bbox, dict):
        return _numbers(bbox), "xywh"
    for names, order in _BBOX_KEYS.items():
        if bbox.keys() >= set(names):
            return _numbers([bbox[name] for name in names]), order
    raise ValueError("the keys of its bbox are not x, y, width and height")


def _parse_outline(segmentation: Any) -> Outline:
    """Parse run lengths, a list of polygons, or one flat polygon."""
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        (height, width), counts = map(_integer, segmentation["size"]), segmentation["counts"]
        counts = counts if isinstance(counts, str) else list(map(_integer, counts))
        return RunLengths((height, width), counts)
    polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return [_numbers(polygon) for polygon in polygons]


def _enclosing_box(outline: Outline, keypoints: tuple[float, ...]) -> Corners:
    """Return the box around an outline or, without one, around the labelled keypoints."""
    if isinstance(outline, RunLengths):
        try:
            return outline.box()
        except DataError as error:
            raise ValueError(error.message) from error  # so that `parse_coco_file` says where it is
    polygons = [part for part in outline or () if isinstance(part, list)]
    vertices = [value for polygon in polygons for value in polygon[: len(polygon) // 2 * 2]]
    labelled = (keypoints[i : i + 2] for i in range(0, len(keypoints), 3) if keypoints[i + 2])
    return bounding_box(vertices or [value for point in labelled for value in point] or [0, 0])


def _numbers(values: Any) -> list[float]:
    if not isinstance(values, list):
        raise TypeError(f"{_ABBREVIATED.repr(values)} is not a list of numbers")
    return list(map(float, values))


def _integer(value: Any) -> int:
    number = value if type(value) is int else int(float(value))
    if abs(number) >= 2**63:
        raise ValueError("a number is too large")
    return number


def _text(value: Any) -> str:
    """Return a name or an id as text, so that 7, 7.0 and "7" are equal."""
    if isinstance(value, list | dict) or value is None:
        raise TypeError(f"{_ABBREVIATED.repr(value)} is neither a name nor a number")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    to_bytes(text)  # raises for a lone surrogate, which JSON can spell but no record can hold
    return text
