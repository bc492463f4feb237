import json
from collections import defaultdict
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, to_bytes
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.boxes import Box, checked_objects, in_frame
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import (
    failed,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.contracts.reader import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.features import Bytes, Ints
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import decode_text, read_text

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info")


class _Object(NamedTuple):
    id: int
    label: int
    text: str
    box: Box
    area: float
    is_crowd: int
    shape: Any  # polygons or a run-length code, if masks are wanted


class _Picture(NamedTuple):
    id: str
    name: str
    size: Size | None
    objects: list[_Object]


@dataclass(frozen=True)
class Coco(WithDemo):
    """COCO instance annotations: one JSON file, or a folder with one for each split."""

    images: str | None = None
    """Folder or archive of the images. Unset: found near the annotation file."""
    masks: bool = False
    """Also store a PNG mask of each object. Needs the extra `coco`."""

    layout: ClassVar = "coco"
    libraries: ClassVar = ("pycocotools",)

    def __post_init__(self) -> None:
        if self.masks and find_spec("pycocotools") is None:
            raise ConfigError("masks need pycocotools", "pip install 'tfrecipes[coco]'")

    @staticmethod
    def detect(source: Input) -> bool:
        return bool(_annotation_files(source))

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = _annotation_files(source) or [f for f in source.files if f.path in source.paths]
        if not files:
            raise DataError(f"{source}: holds no COCO annotation file", "give it as the input")
        items: list[Item] = []
        labels: dict[int, str] = {}
        for file in files:
            pictures = self._pictures(file, labels)
            folder = paths.parent(file.path)
            named = paths.split_named if folder == source.root else paths.split_folder
            split = paths.split_in(file.name) or named(paths.name(folder)) or "train"
            finder = Finder.under(self.images or _image_folder(file))
            for picture in pictures:
                key = f"{split}/{picture.name}"
                try:
                    entry = finder.find(picture.name, split)._replace(name=key)
                    items.append(entry.item(split, data=picture))
                except DataError as error:
                    items.append(failed(f"image {picture.id}", file, split, error))
        if 0 in labels:
            note(f"{labels[0]} has the id 0, which the Object Detection API keeps for background")
        return Listing(with_distinct_keys(items), labels)

    def _pictures(self, file: File, labels: dict[int, str]) -> list[_Picture]:
        where = paths.shown(file.path)
        try:
            content = json.loads(read_text(file), object_hook=self._slim)
        except ValueError as error:
            raise DataError(f"{where}: not valid JSON: {error}") from error
        entry: Any = None
        try:
            for entry in content.get("categories") or ():
                number, name = _whole(entry["id"]), str(entry["name"] or entry["id"])
                if labels.setdefault(number, name) != name:
                    raise DataError(
                        f"{where}: category {number} is {labels[number]} in another file"
                    )
            objects = defaultdict(list)
            for position, entry in enumerate(content.get("annotations") or ()):
                objects[_id(entry["image_id"])].append(_object(entry, position, labels))
            pictures = []
            for entry in content["images"]:
                size = _whole(entry.get("height") or 0), _whole(entry.get("width") or 0)
                name = entry.get("file_name") or paths.name(entry["coco_url"])
                id = _id(entry["id"])
                pictures.append(
                    _Picture(id, name, size if min(size) > 0 else None, objects.pop(id, []))
                )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            what = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            place = f" in {json.dumps(entry)[:120]}" if entry else ""
            raise DataError(f"{where}: not COCO instance annotations: {what}{place}") from error
        if orphans := sum(map(len, objects.values())):
            note(f"{where}: {count(orphans, 'annotation')} of no listed image were left out")
        return pictures

    def _slim(self, entry: dict[str, Any]) -> dict[str, Any]:
        """Outlines are most of a file, so they go as soon as each is parsed."""
        if entry.pop("keypoints", None) and "bbox" in entry:
            note("keypoints were left out, and only the boxes kept")
        if not self.masks:
            entry.pop("segmentation", None)
        return entry

    def read(self, item: Item) -> Sample:
        data = read_or_fail(item)
        picture: _Picture = entries.data_of(item)
        image, size = in_frame(Image.from_bytes(data), picture.size)
        objects = picture.objects
        columns = {
            "label": Ints(o.label for o in objects),
            "text": Bytes(to_bytes(o.text) for o in objects),
            "is_crowd": Ints(o.is_crowd for o in objects),
            "id": Ints(o.id for o in objects),
        }
        scale = image.size[0] * image.size[1] / (size[0] * size[1])
        masks = [_mask(o, size, image.size) for o in objects] if self.masks else None
        boxes, areas = [o.box for o in objects], [o.area * scale for o in objects]
        found = checked_objects(boxes, size, columns, areas, masks)
        return Sample(image, picture.name, features={"source_id": picture.id}, objects=found)


def _annotation_files(source: Input) -> list[File]:
    def is_coco(file: File) -> bool:
        ends = file.read(0, 2**16), file.read(max(0, file.size - 2**16) & ~3)
        text = "".join(decode_text(part) for part in ends)
        return '"categories"' in text or ('"images"' in text and '"file_name"' in text)

    candidates = [
        file
        for file in source.files
        if file.name.lower().endswith(".json")
        and (file.path in source.paths or not file.name.startswith(_OTHER_TASKS))
    ]
    # A dataset with a JSON file for each image is not COCO's, and need not be read to see that.
    return [file for file in candidates[:32] if is_coco(file)]


def _image_folder(file: File) -> str:
    """annotations/instances_train2017.json has its images in train2017 or images/train2017."""
    here = paths.parent(file.path)
    name, above = paths.stem(file.path).removeprefix("instances_"), paths.parent(here)
    nested = paths.name(here).lower().startswith(("annotation", "label"))
    for base in [here, above] if nested else [here]:
        for folder in (name, f"images/{name}", f"{name}.zip", "images", "data"):
            if store_for(base).exists(path := paths.join(base, folder)):
                return path
    return above if nested else here


def _object(entry: dict[str, Any], position: int, labels: dict[int, str]) -> _Object:
    x, y, width, height = map(float, entry["bbox"] or (0, 0, 0, 0))
    label = _whole(entry["category_id"])
    if label not in labels:
        raise ValueError(f"category {label} is not among the categories")
    id, area = _id(entry.get("id", position)), entry.get("area")
    return _Object(
        int(id) if id.isdecimal() and int(id) < 2**63 else position,
        label,
        labels[label],
        (x, y, x + width, y + height),
        width * height if area is None else float(area),
        _whole(entry.get("iscrowd") or 0),
        entry.get("segmentation"),
    )


def _whole(value: Any) -> int:
    return value if type(value) is int else int(float(value))


def _id(value: Any) -> str:
    return str(int(value) if isinstance(value, float) else value)


def _mask(found: _Object, size: Size, image_size: Size) -> Image:
    from pycocotools import mask as coco_mask

    shape = found.shape
    if isinstance(shape, dict):
        if tuple(shape["size"]) != size:
            raise DataError(f"the mask of annotation {found.id} is not of the image's size")
        code = coco_mask.frPyObjects(shape, *size) if isinstance(shape["counts"], list) else shape
    else:
        left, top, right, bottom = found.box
        polygons = [polygon for polygon in shape or () if len(polygon) >= 6]
        if not polygons:
            note("an object had no outline, so its mask is its box")
            polygons = [[left, top, right, top, right, bottom, left, bottom]]
        code = coco_mask.merge(coco_mask.frPyObjects(polygons, *size))
    mask = Image.from_array(np.ascontiguousarray(coco_mask.decode(code)), mask=True)
    return Sample(mask).resize(image_size, "nearest").image
