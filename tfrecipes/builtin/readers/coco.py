"""One COCO file, checked and cut down to what its samples need."""

import reprlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some, to_bytes
from tfrecipes.builtin.readers.common import evidence
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    Annotated,
    Found,
    Outline,
    RunLengths,
    Shape,
    as_items,
    box_around,
    read_annotated,
    require_pycocotools,
)
from tfrecipes.builtin.readers.common.evidence import ending_in
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import WithDemo, failed, load_json, refuse_archive
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import Corners
from tfrecipes.model.records.features import Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import read_text


class Picture(NamedTuple):
    id: str
    name: str
    path: str  # what to look for; LVIS gives a folder too
    size: Size | None
    shapes: tuple[Shape, ...]


_Listed = tuple[Picture, File, str]  # with its annotation file and its split


@dataclass(frozen=True)
class Coco(WithDemo):
    """COCO or LVIS instances and keypoints: one JSON file, or a folder with one for each split."""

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
        return evidence.has_coco(source) or (
            evidence.has_coco(source, keypoints=True) and not evidence.is_described(source)
        )

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = _annotation_files(source)
        splits = [_split_of(file, source) for file in files]
        if any(splits) and (
            others := [f.name for f, s in zip(files, splits, strict=True) if not s]
        ):
            note(f"{some(others)} went into train, for want of a split in the name")
        labels: dict[int, str] = {}
        found: list[Found | Item] = []
        by_folder: dict[str, list[_Listed]] = defaultdict(list)
        for file, split in zip(files, splits, strict=True):
            pictures, classes = parse(file, self.masks)
            for number, name in classes.items():
                if labels.setdefault(number, name) != name:
                    raise DataError(
                        f"{paths.shown(file.path)}: category {number} is {name}, "
                        f"but {labels[number]} in another file",
                        "convert each by itself, and join the outputs with +recipe=merge",
                    )
            listed = by_folder[self.images or _image_folder(file)]
            for picture in _distinct(pictures, file, split or "train"):
                if isinstance(picture, Item):
                    found.append(picture)
                else:
                    listed.append((picture, file, split or "train"))
        for folder, listed in by_folder.items():
            found += _with_images(Finder.under(folder), listed)
        _mind_background(labels, found)
        return Listing(as_items(found, ids_by_split=True), labels)

    def read(self, item: Item) -> Sample:
        return read_annotated(item, DETAILS, masks=self.masks, areas=True)


def _annotation_files(source: Input) -> list[File]:
    for keypoints in (False, True):
        jsons = ending_in(source, ".json")
        if files := list(evidence.coco_files(source, jsons, keypoints=keypoints)):
            break
    named = set(source.paths)
    # A JSON file that the user names is read or refused, whatever it looks like.
    meant = {*files} | {
        f for f in source.files if f.path in named and (not files or f.name.endswith(".json"))
    }
    if not meant:
        raise DataError(f"{source}: holds no COCO annotation file", "give it as the input")
    return [file for file in source.files if file in meant]


def _split_of(file: File, source: Input) -> str | None:
    folder = paths.parent(file.path)
    named = paths.split_named if folder == source.root else paths.split_folder
    return paths.split_in(file.name) or named(paths.name(folder))


def _image_folder(file: File) -> str:
    """annotations/instances_train2017.json has its images in train2017 or images/train2017."""
    here = paths.parent(file.path)
    name = paths.stem(file.path).removeprefix("instances_").removeprefix("person_keypoints_")
    above = paths.parent(here)
    nested = paths.name(here).lower().startswith(("annotation", "label"))
    for base in [here, above] if nested else [here]:
        for folder in (name, f"images/{name}", f"{name}.zip", "images", "data"):
            if store_for(base).exists(path := paths.join(base, folder)):
                return path
    return above if nested else here


def _distinct(pictures: list[Picture], file: File, split: str) -> Iterator[Picture | Item]:
    """Where two images have one id, nothing tells whose the annotations are."""
    names: dict[str, dict[str, Picture]] = defaultdict(dict)
    for picture in pictures:
        if names[picture.id].setdefault(picture.path, picture) is not picture:
            note(f"{paths.shown(file.path)} lists an image twice, and it was taken once")
    for id, same in names.items():
        if len(same) == 1:
            yield from same.values()
            continue
        error = DataError(f"the id {id} is given to {some(same)}", "give each image its own id")
        yield from (failed(f"{split}/{p.name}", file, split, error) for p in same.values())


def _with_images(finder: Finder, listed: list[_Listed]) -> Iterator[Found | Item]:
    images = finder.find_all([(picture.path, split) for picture, _, split in listed])
    if all(isinstance(image, DataError) for image in images):  # LVIS's two folders, poured into one
        images = finder.find_all([(picture.name, split) for picture, _, split in listed])
    for (picture, file, split), image in zip(listed, images, strict=True):
        if isinstance(image, DataError):
            yield failed(f"image {picture.id}", file, split, image)
        else:
            annotated = Annotated(picture.name, picture.id, picture.size, picture.shapes)
            image = image._replace(name=f"{split}/{picture.name}")
            yield Found(image, split, annotated, f"{paths.stem(file.path)}/{picture.id}")


def _mind_background(labels: dict[int, str], found: list[Found | Item]) -> None:
    """The Object Detection API refuses a label map whose class 0 has any other name."""
    if labels.get(0, "background") == "background":
        return
    shapes = (shape for one in found if isinstance(one, Found) for shape in one.annotated.shapes)
    if any(shape.label == 0 for shape in shapes):
        note(
            f"{labels[0]} has the id 0, which the Object Detection API keeps for background; "
            "schema.label_offset=1 moves every id up"
        )
    else:
        del labels[0]


DETAILS: dict[str, type] = {"is_crowd": Ints, "id": Ints}
_READ = {"id", "image_id", "category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints"}
_READ |= {"num_keypoints"}
_FAULTS = (KeyError, TypeError, ValueError, AttributeError, OverflowError, IndexError)
_SECTIONS = {"info", "licenses", "images", "categories"}
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxdict = 2, 8


def parse(file: File, masks: bool) -> tuple[list[Picture], dict[int, str]]:
    """The images, and the classes by number."""

    def slim(entry: dict[str, Any]) -> dict[str, Any]:
        """Outlines are most of a file, so they go as soon as each is parsed."""
        if entry.get("bbox") and entry.pop("segmentation", None):
            note(OUTLINES_LEFT_OUT)
        return entry

    where = paths.shown(file.path)
    content = load_json(read_text(file), where, object_hook=None if masks else slim)
    labels: dict[int, str] = {}
    keypoints: dict[int, tuple[str, ...]] = {}
    shapes, pictures = defaultdict(list), []
    unread: set[str] = set()
    entry: Any = None
    try:
        for entry in content.get("categories") or ():
            number, name = _whole(entry["id"]), _text(entry["name"] or entry["id"])
            if labels.setdefault(number, name) != name:
                raise ValueError(f"category {number} is both {labels[number]} and {name}")
            keypoints[number] = tuple(map(_text, entry.get("keypoints") or ()))
        for position, entry in enumerate(content.get("annotations") or ()):
            if "segments_info" in entry:
                hint = "give the file of instances, or class masks with +recipe=segmentation"
                raise DataError(f"{where}: panoptic annotations are not read", hint)
            shape = _shape(entry, position, labels, keypoints, masks)
            shapes[_text(entry["image_id"])].append(shape)
            unread.update(key for key in entry.keys() - _READ if entry[key])
        for entry in content["images"]:
            pictures.append(_picture(entry))
    except _FAULTS as error:
        what = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        place = f" in {_SHORT.repr(entry)}" if entry else ""
        raise DataError(f"{where}: not COCO instance annotations: {what}{place}") from error
    if unread:
        note(f"{where}: these fields of its annotations were left out: {some(sorted(unread))}")
    if orphans := sum(len(shapes[id]) for id in shapes.keys() - {p.id for p in pictures}):
        note(f"{where}: {count(orphans, 'annotation')} of no listed image were left out")
    if "annotations" not in content and (others := content.keys() - _SECTIONS):
        note(f"{where} has no `annotations`, and {some(sorted(others))} was not read")
    return [p._replace(shapes=tuple(shapes.get(p.id, ()))) for p in pictures], labels


def _picture(entry: dict[str, Any]) -> Picture:
    size = _whole(entry.get("height") or 0), _whole(entry.get("width") or 0)
    if entry.get("file_name") or "coco_url" not in entry:
        name = path = _text(entry["file_name"])
    else:
        url = _text(entry["coco_url"])
        folder, name = paths.name(paths.parent(url)), paths.name(url)
        path = f"{folder}/{name}" if paths.split_in(folder) else name
    return Picture(_text(entry["id"]), name, path, size if min(size) > 0 else None, ())


def _shape(
    entry: dict[str, Any],
    position: int,
    labels: dict[int, str],
    keypoint_names: dict[int, tuple[str, ...]],
    masks: bool,
) -> Shape:
    label = _whole(entry["category_id"])
    if label not in labels:
        raise ValueError(f"category {label} is not among the categories")
    outline = _outline(entry.get("segmentation"))
    keypoints = tuple(_numbers(entry.get("keypoints") or []))
    if len(keypoints) % 3:
        raise ValueError("keypoints must be x, y and visibility for each point")
    if entry.get("bbox"):
        x, y, width, height = _numbers(entry["bbox"])
        box = x, y, x + width, y + height
    elif entry.keys().isdisjoint(("bbox", "segmentation", "keypoints")):
        raise KeyError("bbox")
    else:
        box = _box_of(outline, keypoints)
        width, height = box[2] - box[0], box[3] - box[1]
        if outline and not masks:
            note(OUTLINES_LEFT_OUT)
    id, area = _text(entry.get("id", position)), entry.get("area")
    number = int(id) if id.isdecimal() and int(id) < 2**63 else position
    parts = _numbers(area if isinstance(area, list) else [] if area is None else [area])
    return Shape(
        labels[label],
        box,
        label,
        (_whole(entry.get("iscrowd") or 0), number),
        sum(parts) if parts else width * height,
        outline if masks else None,
        keypoints,
        keypoint_names[label],
    )


def _outline(given: Any) -> Outline:
    if not given:
        return None
    if isinstance(given, dict):
        (height, width), counts = map(_whole, given["size"]), given["counts"]
        counts = counts if isinstance(counts, str) else list(map(_whole, counts))
        return RunLengths((height, width), counts)
    return [_numbers(part) for part in (given if isinstance(given[0], list) else [given])]


def _box_of(outline: Outline, keypoints: tuple[float, ...]) -> Corners:
    if isinstance(outline, RunLengths):
        try:
            return outline.box()
        except DataError as error:
            raise ValueError(error.message) from error
    polygons = [part for part in outline or () if isinstance(part, list)]
    corners = [value for part in polygons for value in part[: len(part) // 2 * 2]]
    labelled = (keypoints[i : i + 2] for i in range(0, len(keypoints), 3) if keypoints[i + 2])
    return box_around(corners or [value for point in labelled for value in point] or [0, 0])


def _numbers(values: Any) -> list[float]:
    if not isinstance(values, list):
        raise TypeError(f"{_SHORT.repr(values)} is not a list of numbers")
    return list(map(float, values))


def _whole(value: Any) -> int:
    number = value if type(value) is int else int(float(value))
    if abs(number) >= 2**63:
        raise ValueError("a number is too large")
    return number


def _text(value: Any) -> str:
    if isinstance(value, list | dict) or value is None:
        raise TypeError(f"{_SHORT.repr(value)} is neither a name nor a number")
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    to_bytes(text)  # JSON can spell half a character, which no record can hold
    return text
