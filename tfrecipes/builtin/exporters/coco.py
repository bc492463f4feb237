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
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample

_DECIMALS = 3


class _Prepared(NamedTuple):
    id: int | None
    runs: list[list[int]] | None  # of each object's mask


@dataclass(frozen=True)
class Coco:
    """A COCO file for each split, with boxes, keypoints, and masks as run lengths."""

    holds: ClassVar = (BOXES, OBJECT_MASKS, KEYPOINTS, AREA, "is_crowd", "id", "source_id")
    needs: ClassVar = (BOXES,)

    def prepare(self, sample: Sample, features: Features, save: Save) -> _Prepared:
        masks = annotations.object_masks(sample)
        return _Prepared(_source_id(sample), list(map(_run_lengths, masks)) if masks else None)

    def write(self, export: Export) -> None:
        own_image_ids, own_object_ids = _usable_ids(export)
        splits = dict.fromkeys(sample.split for sample in export.samples())

        def numbered() -> Iterator[tuple[ExportedSample, int]]:
            for number, sample in enumerate(export.samples(), 1):
                yield sample, sample.prepared.id if own_image_ids else number

        with ExitStack() as stack:
            files = {
                split: _Lists(
                    stack.enter_context(export.create("annotations", f"instances_{split}.json"))
                )
                for split in splits
            }
            for file in files.values():
                file.begin("images")
            for sample, id in numbered():
                name = export.place(sample.image, sample.split, sample.name).rpartition("/")[2]
                height, width = sample.size
                files[sample.split].add(
                    {"id": id, "file_name": name, "width": width, "height": height}
                )
            for file in files.values():
                file.begin("annotations")
            counts: Counter[str] = Counter()
            for sample, id in numbered():
                for entry in _annotations(sample):
                    counts[sample.split] += 1
                    own = entry["id"] if own_object_ids else counts[sample.split]
                    files[sample.split].add(entry | {"id": own, "image_id": id})
            categories = _categories(export)
            for file in files.values():
                file.begin("categories")
                for category in categories:
                    file.add(category)
                file.end()


class _Lists:
    """A JSON object of lists, written one entry at a time."""

    def __init__(self, file: TextIO) -> None:
        self._file, self._separator = file, ""
        file.write('{"info": {},\n"licenses": [')

    def begin(self, key: str) -> None:
        self._file.write(f'],\n"{key}": [')
        self._separator = "\n"

    def add(self, entry: dict[str, Any]) -> None:
        self._file.write(self._separator + json.dumps(entry))
        self._separator = ",\n"

    def end(self) -> None:
        self._file.write("]}\n")


def _source_id(sample: Sample) -> int | None:
    """Where it is a number, which COCO's ids are."""
    values = sample.features.get("image/source_id") or sample.features.get("source_id") or [""]
    text = to_text(values[0]) if isinstance(values[0], bytes) else str(values[0])
    if text.isdecimal() and len(text) < 19:
        return int(text)
    if text not in ("", sample.name):
        note("a source id is no number, so all images were numbered anew")
    return None


def _usable_ids(export: Export) -> tuple[bool, bool]:
    """Whether every image has an id of its own in its split, and whether every object has."""

    def is_new(id: int | None, scope: str) -> bool:
        if id is not None and export.unique(str(id), scope) != str(id):
            note(f"ids are repeated among the {scope}, so all were numbered anew")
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
    """Down the columns, starting with the background."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=mask.size).tolist()
    return runs


def _annotations(sample: ExportedSample) -> Iterator[dict[str, Any]]:
    if not (objects := sample.objects):
        return
    (height, width), runs = sample.size, sample.prepared.runs
    corners = (objects.boxes * (width, height, width, height)).round(_DECIMALS)
    boxes = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]]).round(_DECIMALS).tolist()
    ids, crowds = annotations.column(objects, "id", -1), annotations.column(objects, "is_crowd", 0)
    points = annotations.keypoints(objects)
    for row, box in enumerate(boxes):
        area = sum(runs[row][1::2]) if runs else box[2] * box[3]
        entry = {
            "id": ids[row],
            "category_id": objects.columns["label"][row],
            "bbox": box,
            "area": round(area if objects.areas is None else float(objects.areas[row]), _DECIMALS),
            "iscrowd": crowds[row],
            "segmentation": {"size": [height, width], "counts": runs[row]} if runs else [],
        }
        if points is not None:
            scaled = (points[row] * (width, height, 1)).round(_DECIMALS).tolist()
            entry["keypoints"] = [value for x, y, seen in scaled for value in (x, y, int(seen))]
            entry["num_keypoints"] = int(np.count_nonzero(points[row, :, 2]))
        yield entry


def _categories(export: Export) -> list[dict[str, Any]]:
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
            own = names.get(number) or [str(point + 1) for point in range(counts[number])]
            categories[-1] |= {"keypoints": own, "skeleton": []}
    return categories
