"""Exports records as COCO: a folder of images and JSON files for each split."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, TextIO

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.builtin.exporters import annotations
from tfrecipes.builtin.exporters.outlines import trace_outline
from tfrecipes.builtin.readers.coco_json import STORED_ID
from tfrecipes.contracts.file_formats import (
    AREA,
    BOXES,
    KEYPOINTS,
    OBJECT_MASKS,
    Export,
    ExportedSample,
    Save,
)
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.boxes import corner_scale, from_corners
from tfrecipes.model.records.features import Features, as_feature, byte_values
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.records.run_lengths import run_lengths_of
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths

_DECIMALS = 3
_INSTANCES, _KEYPOINTS, _CAPTIONS = "instances", "person_keypoints", "captions"


class _Prepared(NamedTuple):
    id: int | None
    segmentations: list[Any] | None  # of each object: run lengths, or polygons
    areas: list[int] | None  # of those masks
    captions: list[str]


@dataclass(frozen=True)
class Coco:
    """COCO files for each split, with boxes, keypoints, masks as run lengths, and captions."""

    importer: Literal["cvat", "label_studio"] | None = None
    """cvat: images under images/, files of keypoints, and no category 0. label_studio: masks as
    polygons."""

    holds: ClassVar = (BOXES, OBJECT_MASKS, KEYPOINTS, AREA, CAPTION, "is_crowd", "id", "source_id")
    needs: ClassVar = (BOXES, CAPTION)

    def prepare(self, sample: Sample, features: Features, save: Save) -> _Prepared:
        """Return a sample's numeric id, its object masks as JSON holds them, and its captions."""
        masks = annotations.object_masks(sample)
        encode = _polygons if self.importer == "label_studio" else _run_lengths
        return _Prepared(
            _source_id(sample),
            list(map(encode, masks)) if masks else None,
            [int(np.count_nonzero(mask)) for mask in masks] if masks else None,
            _captions(sample),
        )

    def write(self, export: Export) -> None:
        """Move the images into place, and stream the JSON files one section at a time."""
        ids, keypoints = _Ids(export), _keypoint_names(export)
        offset = self._category_offset(export)
        has_task = {
            _INSTANCES: BOXES in export.parts,
            _KEYPOINTS: bool(keypoints) and self.importer == "cvat",
            _CAPTIONS: CAPTION in export.parts,
        }
        tasks = [task for task in has_task if has_task[task]]
        splits = dict.fromkeys(sample.split for sample in export.samples())
        root = ("images",) if self.importer == "cvat" else ()
        with ExitStack() as stack:
            files = {}
            for task, split in itertools.product(tasks, splits):
                text = export.create("annotations", f"{task}_{split}.json")
                files[task, split] = _JsonListWriter(stack.enter_context(text))
                files[task, split].begin("images")
            for sample, id in ids.of_images():
                name = export.place(sample.image, *root, sample.split, sample.name)
                height, width = sample.size
                image = {"id": id, "file_name": paths.name(name), "width": width, "height": height}
                for task in tasks:
                    files[task, sample.split].add(image)
            for file in files.values():
                file.begin("annotations")
            for task, split, element in _annotations(ids, keypoints, offset):
                if has_task[task]:
                    files[task, split].add(element)
            for (task, _), file in files.items():
                if task != _CAPTIONS:  # or pycocotools looks for each caption's category
                    file.begin("categories")
                for number, name in sorted(export.labels.items()):
                    category = {"id": number + offset, "name": name, "supercategory": ""}
                    if number in keypoints:
                        category |= {"keypoints": keypoints[number], "skeleton": []}
                    if task == _INSTANCES or (task == _KEYPOINTS and number in keypoints):
                        file.add(category)
                file.end()

    def _category_offset(self, export: Export) -> int:
        """Return the offset from labels to category ids: 1 for CVAT if 0 is used, else 0."""
        if 0 not in export.labels or not any(
            sample.objects and 0 in sample.objects.columns["label"] for sample in export.samples()
        ):
            return 0
        if self.importer == "cvat":
            note("CVAT takes the category id 0 for no class, so each id is the label plus 1")
            return 1
        if self.importer is None:
            note(
                f"{export.labels[0]} has the category id 0, which CVAT takes for no class; "
                "exporter.importer=cvat counts from 1"
            )
        return 0


class _JsonListWriter:
    """Writes a JSON object of lists one element at a time, so that it is never all in memory."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._separator = file, ""
        file.write('{"info": {},\n"licenses": [')

    def begin(self, key: str) -> None:
        """Close the current list, and open one under `key`."""
        self._file.write(f'],\n"{key}": [')
        self._separator = "\n"

    def add(self, element: dict[str, Any]) -> None:
        self._file.write(self._separator + json.dumps(element))
        self._separator = ",\n"

    def end(self) -> None:
        self._file.write("]}\n")


def _source_id(sample: Sample) -> int | None:
    """Return a sample's source id if it is a number, as COCO's ids must be."""
    values = sample.features.get("image/source_id") or sample.features.get("source_id") or [""]
    text = to_text(values[0]) if isinstance(values[0], bytes) else str(values[0])
    if text.isdecimal() and len(text) < 19:
        return int(text)
    if text not in ("", sample.name):
        note("a source id is not a number, so all images were renumbered")
    return None


def _captions(sample: Sample) -> list[str]:
    feature = as_feature(sample.features.get(CAPTION))
    if feature and not byte_values(feature):
        note("a caption is not text, and was left out")
    return [to_text(caption) for caption in byte_values(feature) if caption]


class _Ids:
    """The ids of images and objects: the records' own if all differ within their split."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._keeps_images = self._keeps_objects = True
        self._highest, self._counts = Counter[str](), Counter[str]()  # of objects, by split
        for sample in export.samples():
            split = sample.split
            if self._keeps_images:
                self._keeps_images = self._reserve_id(sample.prepared.id, f"images of {split}")
            if self._keeps_objects and sample.objects:
                ids = annotations.column(sample.objects, "id", -1)
                scope = f"objects of {split}"
                self._keeps_objects = all(id >= 0 and self._reserve_id(id, scope) for id in ids)
                self._highest[split] = max(self._highest[split], *ids)

    def _reserve_id(self, id: int | None, scope: str) -> bool:
        """Reserve an id, and return whether it was free. Warns if it was not."""
        if id is not None and self._export.unique(str(id), scope) != str(id):
            note(f"ids are repeated among the {scope}, so all were renumbered")
            return False
        return id is not None

    def of_images(self) -> Iterator[tuple[ExportedSample, int]]:
        """Yield each sample with its id."""
        for number, sample in enumerate(self._export.samples(), 1):
            yield sample, sample.prepared.id if self._keeps_images else number

    def of_next_object(self, split: str, stored: int) -> dict[str, int]:
        """Return the fields that identify an annotation."""
        self._counts[split] += 1
        if not self._keeps_objects:
            return {"id": self._counts[split]}
        # COCO's evaluation takes 0 for "no match". Our reader restores it from the second field.
        return {"id": stored} if stored else {"id": self._highest[split] + 1, STORED_ID: stored}


def _polygons(mask: Pixels) -> list[list[float]]:
    if (outline := trace_outline(mask)) is None:
        note("an object's mask was empty, so it has no polygon")
        return []
    return [outline.ravel().tolist()]


def _run_lengths(mask: Pixels) -> dict[str, list[int]]:
    return {"size": list(mask.shape), "counts": run_lengths_of(mask)}


def _annotations(
    ids: _Ids, keypoints: Mapping[int, list[str]], offset: int
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each element of `annotations`, with the task and the split of its file."""
    caption_ids = itertools.count(1)
    for sample, image_id in ids.of_images():
        split = sample.split
        for element in _objects(sample, keypoints):
            element |= {**ids.of_next_object(split, element["id"]), "image_id": image_id}
            element["category_id"] += offset
            yield _INSTANCES, split, element
            if element.get("keypoints"):
                yield _KEYPOINTS, split, element
        for caption in sample.prepared.captions:
            element = {"id": next(caption_ids), "image_id": image_id, "caption": caption}
            yield _CAPTIONS, split, element


def _objects(sample: ExportedSample, names: Mapping[int, list[str]]) -> Iterator[dict[str, Any]]:
    """Yield COCO's fields for each object of a sample. `names` has each class's keypoints."""
    if not (objects := sample.objects):
        return
    (height, width), prepared = sample.size, sample.prepared
    corners = (objects.boxes * corner_scale(sample.size)).round(_DECIMALS)
    boxes = from_corners(corners, "xywh").round(_DECIMALS).tolist()
    ids, crowds = annotations.column(objects, "id", -1), annotations.column(objects, "is_crowd", 0)
    points = annotations.keypoints(objects)
    for row, (box, label) in enumerate(zip(boxes, objects.columns["label"], strict=True)):
        area = prepared.areas[row] if prepared.areas else box[2] * box[3]
        element = {
            "id": ids[row],
            "category_id": label,
            "bbox": box,
            "area": round(area if objects.areas is None else float(objects.areas[row]), _DECIMALS),
            "iscrowd": crowds[row],
            "segmentation": prepared.segmentations[row] if prepared.segmentations else [],
        }
        if names:  # COCO's evaluation reads both fields of every object, whatever its class
            table = np.zeros((len(names.get(label, ())), 3))
            if points is not None:
                table[: points.shape[1]] = points[row, : len(table)]
            scaled = (table * (width, height, 1)).round(_DECIMALS).tolist()
            element["keypoints"] = [
                value for x, y, visibility in scaled for value in (x, y, int(visibility))
            ]
            element["num_keypoints"] = int(np.count_nonzero(table[:, 2]))
        yield element


def _keypoint_names(export: Export) -> dict[int, list[str]]:
    """Return the keypoint names of the classes that have keypoints.

    Records pad every object to the same number of points, so a class has only those up to the last
    that is named or labelled. If it names none, nothing tells padding from a hidden point.
    """
    names: dict[int, list[str]] = {}
    labelled, widths = Counter[int](), Counter[int]()
    if KEYPOINTS in export.parts:
        for sample in export.samples():
            if sample.objects and (points := annotations.keypoints(sample.objects)) is not None:
                annotations.add_keypoint_names(sample.objects, points.shape[1], names)
                labels = sample.objects.columns["label"]
                for label, flags in zip(labels, points[..., 2], strict=True):
                    labelled[label] = max(labelled[label], len(np.trim_zeros(flags, "b")))
                    widths[label] = max(widths[label], len(flags))
    result = {}
    for label, width in widths.items():
        named = {point: name for point, name in enumerate(names.get(label, ())) if name}
        if named or labelled[label]:
            length = max(max(named) + 1, labelled[label]) if named else width
            result[label] = [named.get(point, str(point + 1)) for point in range(length)]
    return result
