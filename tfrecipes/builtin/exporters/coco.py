"""Export records as COCO: a folder of images and a JSON file for each split."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TextIO

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.builtin.exporters import annotations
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
from tfrecipes.model.boxes import from_corners
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample

_DECIMALS = 3


class _IdAndMasks(NamedTuple):
    id: int | None
    runs: list[list[int]] | None  # the run lengths of each object's mask


@dataclass(frozen=True)
class Coco:
    """A COCO file for each split, with boxes, keypoints, and masks as run lengths."""

    holds: ClassVar = (BOXES, OBJECT_MASKS, KEYPOINTS, AREA, "is_crowd", "id", "source_id")
    needs: ClassVar = (BOXES,)

    def prepare(self, sample: Sample, features: Features, save: Save) -> _IdAndMasks:
        """Return a sample's numeric id, and its object masks as run lengths."""
        masks = annotations.object_masks(sample)
        return _IdAndMasks(_source_id(sample), list(map(_run_lengths, masks)) if masks else None)

    def write(self, export: Export) -> None:
        """Move the images into place, and stream each split's JSON file in three passes."""
        keep_image_ids, keep_object_ids = _can_keep_ids(export)
        splits = dict.fromkeys(sample.split for sample in export.samples())

        def with_ids() -> Iterator[tuple[ExportedSample, int]]:
            for number, sample in enumerate(export.samples(), 1):
                yield sample, sample.prepared.id if keep_image_ids else number

        with ExitStack() as stack:
            files = {}
            for split in splits:
                text = export.create("annotations", f"instances_{split}.json")
                files[split] = _JsonListWriter(stack.enter_context(text))
                files[split].begin("images")
            for sample, id in with_ids():
                name = export.place(sample.image, sample.split, sample.name).rpartition("/")[2]
                height, width = sample.size
                files[sample.split].add(
                    {"id": id, "file_name": name, "width": width, "height": height}
                )
            for file in files.values():
                file.begin("annotations")
            counts: Counter[str] = Counter()
            for sample, id in with_ids():
                for element in _annotations(sample):
                    counts[sample.split] += 1
                    object_id = element["id"] if keep_object_ids else counts[sample.split]
                    files[sample.split].add(element | {"id": object_id, "image_id": id})
            categories = _categories(export)
            for file in files.values():
                file.begin("categories")
                for category in categories:
                    file.add(category)
                file.end()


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


def _can_keep_ids(export: Export) -> tuple[bool, bool]:
    """Return whether all images have unique ids within their split, and whether all objects do."""

    def is_new(id: int | None, scope: str) -> bool:
        if id is not None and export.unique(str(id), scope) != str(id):
            note(f"ids are repeated among the {scope}, so all were renumbered")
            return False
        return id is not None

    images = objects = True
    for sample in export.samples():
        images = images and is_new(sample.prepared.id, f"images of {sample.split}")
        if objects and sample.objects:
            ids = annotations.column(sample.objects, "id", -1)
            objects = all(id >= 0 and is_new(id, f"objects of {sample.split}") for id in ids)
    return images, objects


def _run_lengths(mask: Pixels) -> list[int]:
    """Return a mask's run lengths: down the columns, starting with the background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=mask.size).tolist()
    return runs


def _annotations(sample: ExportedSample) -> Iterator[dict[str, Any]]:
    """Yield COCO's annotation for each object of a sample, without its `image_id`."""
    if not (objects := sample.objects):
        return
    (height, width), runs = sample.size, sample.prepared.runs
    corners = (objects.boxes * (width, height, width, height)).round(_DECIMALS)
    boxes = from_corners(corners, "xywh").round(_DECIMALS).tolist()
    ids, crowds = annotations.column(objects, "id", -1), annotations.column(objects, "is_crowd", 0)
    points = annotations.keypoints(objects)
    for row, box in enumerate(boxes):
        area = sum(runs[row][1::2]) if runs else box[2] * box[3]
        element = {
            "id": ids[row],
            "category_id": objects.columns["label"][row],
            "bbox": box,
            "area": round(area if objects.areas is None else float(objects.areas[row]), _DECIMALS),
            "iscrowd": crowds[row],
            "segmentation": {"size": [height, width], "counts": runs[row]} if runs else [],
        }
        if points is not None:
            scaled = (points[row] * (width, height, 1)).round(_DECIMALS).tolist()
            element["keypoints"] = [
                value for x, y, visibility in scaled for value in (x, y, int(visibility))
            ]
            element["num_keypoints"] = int(np.count_nonzero(points[row, :, 2]))
        yield element


def _categories(export: Export) -> list[dict[str, Any]]:
    """Return COCO's category for each class, with its keypoint names if it has keypoints."""
    names: dict[int, list[str]] = {}
    counts: dict[int, int] = {}
    for sample in export.samples() if KEYPOINTS in export.parts else ():
        if sample.objects and (points := annotations.keypoints(sample.objects)) is not None:
            annotations.add_keypoint_names(sample.objects, points.shape[1], names)
            counts |= dict.fromkeys(sample.objects.columns["label"], points.shape[1])
    categories = []
    for number, name in sorted(export.labels.items()):
        categories.append({"id": number, "name": name, "supercategory": ""})
        if number in counts:
            point_names = names.get(number) or [str(point + 1) for point in range(counts[number])]
            categories[-1] |= {"keypoints": point_names, "skeleton": []}
    return categories
