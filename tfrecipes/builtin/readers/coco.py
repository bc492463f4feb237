"""Reads COCO and LVIS datasets, where one JSON file annotates many images."""

import json
import re
import reprlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few, to_bytes
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    AnnotatedImage,
    Annotation,
    Outline,
    RunLengths,
    Shape,
    all_shapes,
    read_annotated,
    require_pycocotools,
    to_items,
    with_checked_boxes,
)
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    load_json,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.sidecars import with_unannotated_splits
from tfrecipes.builtin.rows.cells import parse_column
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import CORNERS, Corners, bounding_box, box_to_corners
from tfrecipes.model.records.features import Bytes, Feature, Ints
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import empty_file_error, read_text

STORED_ID = "tfrecipes_id"  # where `extract` keeps an annotation's id that COCO cannot use
_EXTRA_COLUMNS: dict[str, type] = {"is_crowd": Ints, "id": Ints}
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


class _Caption(NamedTuple):
    """One element of a file's `annotations` that is a caption."""

    text: str
    fields: dict[str, Any]  # beyond COCO's own, such as VizWiz's `is_rejected`


class _ListedImage(NamedTuple):
    """One element of a file's `images`, with its annotations."""

    id: str
    name: str
    path: str  # what to search for; LVIS gives a folder too
    size: Size | None
    json_file: File
    split: str
    shapes: tuple[Shape, ...] = ()
    captions: tuple[_Caption, ...] = ()
    features: Mapping[str, Feature] = {}


@dataclass(frozen=True)
class Coco(WithDemo):
    """COCO or LVIS instances, keypoints or captions: a JSON file, or one for each split."""

    images: str | None = None
    """Folder or archive of the images. Unset: found near the annotation file."""
    masks: bool = False
    """Also store a PNG mask of each object. Needs the extra `coco`."""

    demo_set: ClassVar = "coco"
    libraries: ClassVar = ("pycocotools",)

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the input has instances, or else keypoints or captions alone."""
        return evidence.has_coco(source) or (
            any(evidence.has_coco(source, task) for task in evidence.COCO_TASKS[1:])
            and not evidence.has_self_describing_annotations(source)
        )

    def scan(self, source: Input) -> Listing:
        """List the images of every annotation file. Category ids are the labels."""
        refuse_archive(source)
        splits = {file: _split_of(file, source) for file in _annotation_files(source)}
        if any(splits.values()) and (unsplit := [f.name for f in splits if not splits[f]]):
            note(f"{first_few(unsplit)} went into train, since no split is in the name")
        labels: dict[int, str] = {}
        images: list[AnnotatedImage | Item] = []
        by_image_folder: dict[str, list[_ListedImage]] = defaultdict(list)
        for file, split in splits.items():
            listed, categories = _parse_file(file, split or "train", self.masks)
            _merge_categories(labels, categories, file)
            unique, failures = _separate_duplicate_ids(listed)
            by_image_folder[self.images or _image_folder(file)] += unique
            images += failures
        _add_caption_features(list(by_image_folder.values()))
        for folder, listed in by_image_folder.items():
            located = list(_find_images(ImageFinder.in_folder(folder), _merge_captions(listed)))
            where = first_few(
                dict.fromkeys(paths.shown(image.json_file.path) for image in listed), 3
            )
            images += with_checked_boxes(where, located)
        images = with_unannotated_splits(source, images)
        _drop_unused_category_0(labels, images)
        return Listing(to_items(images, ids_by_split=True), labels)

    def read(self, item: Item) -> Sample:
        """Return an image with its objects."""
        return read_annotated(item, _EXTRA_COLUMNS, masks=self.masks, areas=True)


def _annotation_files(source: Input) -> list[File]:
    """Return the files of instances or, if there are none, those of keypoints or captions."""
    for task in evidence.COCO_TASKS:
        jsons = evidence.files_with_suffix(source, ".json")
        recognised = set()
        for file in evidence.coco_candidates(source, jsons, task):
            if evidence.is_coco(file):
                recognised.add(file)
            elif evidence.is_empty(file):  # it may have been a whole split
                raise empty_file_error(paths.shown(file.path))
        if recognised:
            break
    # A JSON file that the user gave as input is read or refused, whatever it looks like.
    given = set(source.paths)
    files = [
        file
        for file in source.files
        if file in recognised
        or (file.path in given and (file.name.endswith(".json") or not recognised))
    ]
    if not files:
        raise DataError(f"{source}: holds no COCO annotation file", "give it as the input")
    return files


def _split_of(file: File, source: Input) -> str | None:
    """Return the split in the name of an annotation file, or of its folder."""
    folder = paths.parent(file.path)
    split_of_folder = paths.split_named if folder == source.root else paths.split_folder
    return paths.split_in(file.name) or split_of_folder(paths.name(folder))


def _image_folder(file: File) -> str:
    """Return a file's image folder, such as train2017 for annotations/instances_train2017.json."""
    here = paths.parent(file.path)
    name = re.sub(f"^({'|'.join(evidence.COCO_TASKS)})_", "", paths.stem(file.path))
    is_subfolder = paths.name(here).lower().startswith(("annotation", "label"))
    bases = [here, paths.parent(here)] if is_subfolder else [here]
    for base in bases:
        for folder in (name, f"images/{name}", f"{name}.zip", "images", "data"):
            if store_for(base).exists(path := paths.join(base, folder)):
                return path
    return bases[-1]


def _merge_categories(labels: dict[int, str], categories: dict[int, str], file: File) -> None:
    for number, name in categories.items():
        if labels.setdefault(number, name) != name:
            raise DataError(
                f"{paths.shown(file.path)}: category {number} is {name}, "
                f"but {labels[number]} in another file",
                "convert each by itself, and join the outputs with +recipe=merge",
            )


def _separate_duplicate_ids(listed: list[_ListedImage]) -> tuple[list[_ListedImage], list[Item]]:
    """Return the images whose id is unique, and failed items for those that share one."""
    by_id: dict[str, dict[str, _ListedImage]] = defaultdict(dict)
    for image in listed:
        if by_id[image.id].setdefault(image.path, image) is not image:
            note(f"{paths.shown(image.json_file.path)} lists an image twice, and it was taken once")
    unique: list[_ListedImage] = []
    failures = []
    for id, by_path in by_id.items():
        if len(by_path) == 1:
            unique += by_path.values()
            continue
        error = DataError(
            f"the id {id} is given to {first_few(by_path)}", "give each image its own id"
        )
        for image in by_path.values():
            key = f"{image.split}/{image.name}"
            failures.append(failed_item(key, image.json_file, image.split, error))
    return unique, failures


def _add_caption_features(lists: list[list[_ListedImage]]) -> None:
    """Give each image the feature `caption/FIELD` for each further field of any caption."""
    captions = [caption for listed in lists for image in listed for caption in image.captions]
    names = sorted({name for caption in captions for name in caption.fields})
    columns = {
        f"{CAPTION}/{name}": _parse_caption_field(name, [c.fields.get(name) for c in captions])
        for name in names
    }
    rest = {key: iter(column) for key, column in columns.items()}
    for listed in lists:
        for position, image in enumerate(listed):
            if columns and (number := len(image.captions)):
                features = {key: type(columns[key])(islice(rest[key], number)) for key in columns}
                listed[position] = image._replace(features=features)


def _parse_caption_field(name: str, cells: list[Any]) -> Any:
    """Return a feature with one value for each cell: numbers if all are, and otherwise text."""
    if all(isinstance(cell, int | float) for cell in cells):
        features: list[Any] = parse_column(name, cells)
        return type(features[0])(chain.from_iterable(features))
    texts = ("" if c is None else c if isinstance(c, str) else json.dumps(c) for c in cells)
    return Bytes(map(to_bytes, texts))


def _merge_captions(listed: list[_ListedImage]) -> list[_ListedImage]:
    """Give the captions of one file to the same images in another, so that each is one sample."""
    captioned = {(image.split, image.path): image for image in listed if image.captions}
    caption_files = {image.json_file for image in listed if image.captions}
    caption_files -= {image.json_file for image in listed if image.shapes}
    others = {(i.split, i.path) for i in listed if i.json_file not in caption_files}

    def with_captions(image: _ListedImage) -> _ListedImage:
        source = image if image.captions else captioned.get((image.split, image.path), image)
        return image._replace(captions=source.captions, features=source.features)

    return [
        with_captions(image)
        for image in listed
        if image.json_file not in caption_files or (image.split, image.path) not in others
    ]


def _find_images(
    finder: ImageFinder, listed: list[_ListedImage]
) -> Iterator[AnnotatedImage | Item]:
    """Yield each listed image with its file, or a failed item if that is missing."""
    files = finder.find_all([(image.path, image.split) for image in listed])
    if all(isinstance(file, DataError) for file in files):  # LVIS's two folders, merged into one
        files = finder.find_all([(image.name, image.split) for image in listed])
    for image, file in zip(listed, files, strict=True):
        if isinstance(file, DataError):
            yield failed_item(f"image {image.id}", image.json_file, image.split, file)
        else:
            yield AnnotatedImage(
                file._replace(name=f"{image.split}/{image.name}"),
                image.split,
                Annotation(image.name, image.id, image.size, image.shapes),
                long_id=f"{paths.stem(image.json_file.path)}/{image.id}",
                captions=tuple(caption.text for caption in image.captions),
                features=image.features,
            )


def _drop_unused_category_0(labels: dict[int, str], images: list[AnnotatedImage | Item]) -> None:
    """Remove category 0 if no box uses it, or else warn that it is reserved for the background."""
    if labels.get(0, "background") == "background":
        return
    if any(shape.label == 0 for shape in all_shapes(images)):
        note(
            f"{labels[0]} has the id 0, which the Object Detection API keeps for background; "
            "schema.label_offset=1 moves every id up"
        )
    else:
        del labels[0]


def _parse_file(file: File, split: str, masks: bool) -> tuple[list[_ListedImage], dict[int, str]]:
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


def _parse_image(fields: dict[str, Any], file: File, split: str) -> _ListedImage:
    size = _integer(fields.get("height") or 0), _integer(fields.get("width") or 0)
    if fields.get("file_name") or "coco_url" not in fields:
        name = path = _text(fields["file_name"])
    else:
        url = _text(fields["coco_url"])
        folder, name = paths.name(paths.parent(url)), paths.name(url)
        path = f"{folder}/{name}" if paths.split_in(folder) else name
    stated_size = size if min(size) > 0 else None
    return _ListedImage(_text(fields["id"]), name, path, stated_size, file, split)


def _parse_caption(fields: dict[str, Any]) -> _Caption:
    further = {k: v for k, v in fields.items() if k not in _KNOWN_CAPTION_FIELDS and v is not None}
    if further:
        to_bytes(json.dumps(further, ensure_ascii=False))  # raises as in `_text`
    return _Caption(_text(fields["caption"]).strip(), further)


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
            raise ValueError(error.message) from error  # so that `_parse_file` says where it is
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
