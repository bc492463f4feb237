"""Reads LabelMe datasets, where each image has a JSON sidecar."""

import base64
import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    AnnotatedImage,
    Bitmap,
    Polygon,
    Shape,
    all_shapes,
    read_annotated,
    require_pycocotools,
    to_items,
    with_checked_boxes,
)
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    folder_split,
    load_json,
    read_or_fail,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.mask_pairing import folder_roles, has_mask_folder
from tfrecipes.builtin.readers.common.sidecars import (
    Sidecar,
    annotate,
    background_images,
    checked_class_names,
    match_images,
    original_images,
    read_each,
    with_labels,
)
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import bounding_box, box_polygon
from tfrecipes.model.labels import number_classes
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text

_CIRCLE_VERTICES = 64


class _Document(NamedTuple):
    """The image path, image size and shapes of one LabelMe JSON file."""

    image_path: str
    embeds_image: bool
    size: Size | None
    shapes: list[Shape]


@dataclass(frozen=True)
class LabelMe(WithDemo):
    """LabelMe's JSON file for each image. Shapes of one label and group are one object."""

    images: str | None = None
    """The folder of the images, if it is not below the input."""
    labels: str | None = None
    """A label_map.pbtxt or labels.txt. Unset: names sorted from 1."""
    masks: bool = False
    """Also store a PNG mask of each object. Needs the extra `coco`."""

    demo_set: ClassVar = "labelme"

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the input has LabelMe files, and nothing that they were converted to."""
        return evidence.has_labelme(source) and not (
            evidence.has_self_describing_annotations(source) or has_mask_folder(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the image of each JSON file, and then the images that have none."""
        refuse_archive(source)
        files, roles = list(input_files.files_in(source)), folder_roles(source)
        jsons = [file for file in files if paths.suffix(file.name) == ".json"]
        contents = zip(jsons, read_each(json.file for json in jsons), strict=True)
        documents = [_parse_document(data, json.where(), self.masks) for json, data in contents]
        sidecars = [
            Sidecar(
                id=json.name[: -len(".json")],
                image_name=document.image_path if isinstance(document, _Document) else "",
                split=folder_split(source, json.name),
            )
            for json, document in zip(jsons, documents, strict=True)
        ]
        originals = [] if self.images else original_images(files, jsons, roles)
        if originals:
            finder = ImageFinder(source.root, originals)
        else:
            finder = ImageFinder.in_folder(self.images or source.root)
        matches = match_images(finder, sidecars)
        images = []
        for json, sidecar, document, match in zip(jsons, sidecars, documents, matches, strict=True):
            if document is None and isinstance(match, DataError):
                note(f"{json.where()} is not a LabelMe file, and was skipped")
            else:
                images.append(_annotated_image(json, sidecar, document, match))
        images += background_images(originals, sidecars, matches, source, "JSON file")
        images = with_checked_boxes(str(source), images)
        classes = number_classes(checked_class_names(all_shapes(images)), self.labels, 1)
        return Listing(to_items(with_labels(images, classes)), classes)

    def read(self, item: Item) -> Sample:
        """Return an image, from its file or from inside its JSON, with its objects."""
        data = read_or_fail(item)
        if paths.suffix(item.file.path) == ".json":
            with contextlib.suppress(ValueError, TypeError):  # then it is reported as no image
                data = base64.b64decode(load_json(decode_text(data), item.where())["imageData"])
        return read_annotated(item, {}, masks=self.masks, data=data)


def _annotated_image(
    json: InputFile,
    sidecar: Sidecar,
    document: _Document | DataError | None,
    image: InputFile | DataError,
) -> AnnotatedImage | Item:
    """Return a JSON file's annotated image, found on disk or embedded, or else a failed item."""
    if not isinstance(document, _Document):
        error = document or DataError("not a LabelMe annotation: it has no `shapes`")
        return failed_item(sidecar.id, json.file, sidecar.split, error)
    if isinstance(image, DataError):
        if not document.embeds_image:
            return failed_item(sidecar.id, json.file, sidecar.split, image)
        image = json._replace(name=sidecar.id + paths.suffix(document.image_path))
    return annotate(image, sidecar.split, document.size, document.shapes)


def _parse_document(
    data: bytes | DataError, where: str, masks: bool
) -> _Document | DataError | None:
    """Return the content of a JSON file, its error, or None if it is not a LabelMe file."""
    if isinstance(data, DataError):
        return data
    try:
        content = load_json(decode_text(data), where)
        if not isinstance(content, dict) or "shapes" not in content:
            return None
        height, width = (int(content.get(key) or 0) for key in ("imageHeight", "imageWidth"))
        if any((content.get("flags") or {}).values()):
            note("the flags of images were left out")
        return _Document(
            image_path=_text(content.get("imagePath") or ""),
            embeds_image=bool(content.get("imageData")),
            size=(height, width) if height > 0 and width > 0 else None,
            shapes=_parse_shapes(content["shapes"], masks),
        )
    except DataError as error:
        return DataError(error.message, error.hint)  # without its traceback
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        return DataError(f"not a LabelMe annotation: {reason}")


def _parse_shapes(shapes: list[dict[str, Any]], masks: bool) -> list[Shape]:
    """Return one object for each label and group. A shape with no group is an object by itself."""
    groups: dict[tuple[str, Any], list[tuple[Polygon, Polygon | Bitmap]]] = defaultdict(list)
    for position, shape in enumerate(shapes):
        kind = _text(shape.get("shape_type") or "polygon")
        points = [float(value) for x, y in shape["points"] for value in (x, y)]
        if kind in ("point", "points", "line", "linestrip"):
            note(f"shapes of the type {kind} enclose nothing, and were left out")
            continue
        if kind != "rectangle" and not masks:
            note(OUTLINES_LEFT_OUT)
        group = shape.get("group_id")
        key = _text(shape["label"]), position if group is None else _text(group)
        groups[key].append(_extent_and_outline(kind, points, shape))
    return [
        Shape(
            label,
            bounding_box([value for extent, _ in parts for value in extent]),
            outline=[outline for _, outline in parts] if masks else None,
        )
        for (label, _), parts in groups.items()
    ]


def _extent_and_outline(
    kind: str, points: Polygon, shape: dict[str, Any]
) -> tuple[Polygon, Polygon | Bitmap]:
    """Return the points that a shape's box must enclose, and the polygon or bitmap of its mask."""
    left, top, right, bottom = box = bounding_box(points)
    if kind == "mask":  # its points are the first and the last pixel
        bitmap = Bitmap(int(left), int(top), base64.b64decode(shape["mask"]))
        return [left, top, right + 1, bottom + 1], bitmap
    if kind == "rectangle":
        points = box_polygon(box)
    elif kind == "circle":
        x, y, *edge = points
        radius = math.dist((x, y), edge)
        angles = (2 * math.pi * n / _CIRCLE_VERTICES for n in range(_CIRCLE_VERTICES))
        points = [v for a in angles for v in (x + radius * math.cos(a), y + radius * math.sin(a))]
    return points, points


def _text(value: Any) -> str:
    if not isinstance(value, str | int):
        raise TypeError(f"expected a name, but got a {type(value).__name__}")
    to_bytes(str(value))  # raises for a lone surrogate, which JSON can spell but no record can hold
    return str(value)
