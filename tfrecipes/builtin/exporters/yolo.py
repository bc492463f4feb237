"""A mask as the one polygon that YOLO has room for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import yaml

from tfrecipes.base.notes import note
from tfrecipes.builtin.exporters import annotations
from tfrecipes.contracts.file_formats import (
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


@dataclass(frozen=True)
class Yolo:
    """YOLO's images, labels and data.yaml, with poses or outlines where there are any."""

    boxes_only: bool = False
    """Write plain boxes, even where the records have keypoints or masks."""

    needs: ClassVar = (BOXES,)

    @property
    def holds(self) -> tuple[str, ...]:
        return (BOXES,) if self.boxes_only else (BOXES, KEYPOINTS, OBJECT_MASKS)

    def prepare(self, sample: Sample, features: Features, save: Save) -> list[str] | None:
        """The outline of each object."""
        objects, size = sample.objects, sample.image.size[::-1]
        if self.boxes_only or not objects or annotations.keypoints(objects) is not None:
            return None
        outlines = []
        for mask, box in zip(annotations.object_masks(sample) or (), objects.boxes, strict=False):
            left, top, right, bottom = pixels = box * (size * 2)
            if (outline := outline_of(mask, pixels)) is None:
                note("an object's mask was empty, so its outline is its box")
                outline = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
            outlines.append(_numbers((outline / size).ravel().tolist()))
        return outlines or None

    def write(self, export: Export) -> None:
        used: set[int] = set()
        points, names = 0, dict[int, list[str]]()
        for sample in export.samples():
            if objects := sample.objects:
                used.update(objects.columns["label"])
                if not self.boxes_only and (found := annotations.keypoints(objects)) is not None:
                    points = max(points, found.shape[1])
                    annotations.add_keypoint_names(objects, found.shape[1], names)
        if points and OBJECT_MASKS in export.parts:
            note("YOLO holds keypoints or outlines but not both, so object masks were left out")
        kept = [
            n for n, name in export.labels.items() if n in used or (n, name) != (0, "background")
        ]
        classes = {number: position for position, number in enumerate(sorted(kept))}
        if any(number != position + 1 for number, position in classes.items()):
            note("YOLO counts classes from 0 without gaps, so only their names and order were kept")
        splits = {}
        for sample in export.samples():
            splits[sample.split] = f"images/{sample.split}"
            name = export.unique(sample.name, sample.split)
            export.place(sample.image, "images", sample.split, name)
            with export.create("labels", sample.split, f"{name}.txt") as file:
                file.writelines(_rows(sample, classes, points))
        config: dict[str, Any] = {
            "val" if split == "validation" and "val" not in splits else split: folder
            for split, folder in splits.items()
        }
        config["names"] = {position: export.labels[number] for number, position in classes.items()}
        if points:
            config["kpt_shape"] = [points, 3]
        if names:
            config["kpt_names"] = {classes[number]: own for number, own in sorted(names.items())}
        with export.create("data.yaml") as file:
            yaml.safe_dump(config, file, allow_unicode=True, sort_keys=False)


def _rows(sample: ExportedSample, classes: dict[int, int], points: int) -> Iterator[str]:
    if not (objects := sample.objects):
        return
    # Even millionths have their centre in six decimals, so a box at the edge stays inside.
    first, last = np.hsplit(2 * (objects.boxes / 2).round(6), 2)
    table = np.hstack([(first + last) / 2, last - first, np.zeros((len(objects), 3 * points))])
    if points and (found := annotations.keypoints(objects)) is not None:
        table[:, 4 : 4 + found[0].size] = found.reshape(len(objects), -1)
    outlines = None if points else sample.prepared
    rows = outlines or map(_numbers, table.tolist())
    for label, row in zip(objects.columns["label"], rows, strict=True):
        yield f"{classes[label]} {row}\n"


def _numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.6f}".rstrip("0").rstrip(".") for value in values)


_CLOSE_ENOUGH = 0.25  # pixels
_ROUNDING = 1.5  # pixels by which a mask may pass its box: tools differ on where a pixel ends


def outline_of(mask: Pixels, box: Pixels) -> Pixels | None:
    """[corners, 2] in pixels, along the edges of the mask's pixels, and as wide and high as `box`.

    Separate pieces and holes are joined by lines that go there and back, and so enclose nothing.
    """
    rings = _rings(mask)
    if not rings:
        return None
    outline = _joined(rings)
    if (outline.min(axis=0) < box[:2] - _ROUNDING).any() or (
        outline.max(axis=0) > box[2:] + _ROUNDING
    ).any():
        note("a mask reached outside its box, and YOLO takes the box from the outline")
    else:
        outline = outline.clip(box[:2], box[2:])
    for side, edge in enumerate(box):
        axis, inwards = side % 2, 1 if side < 2 else -1
        nearest = int(np.argmin(inwards * outline[:, axis]))
        if inwards * (outline[nearest, axis] - edge) > _CLOSE_ENOUGH:
            there_and_back = outline[[nearest, nearest]]
            there_and_back[0, axis] = edge
            outline = np.insert(outline, nearest + 1, there_and_back, axis=0)
    return outline


def _rings(mask: Pixels) -> list[Pixels]:
    import cv2

    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8)
    # OpenCV traces the centres of pixels. At twice the size, each centre is nearest to one corner.
    doubled = inside.repeat(2, axis=0).repeat(2, axis=1)
    rings = []
    for contour in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        ring = (contour[:, 0] + 1) // 2 + (columns[0], rows[0])
        rings.append(ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(float))
    return rings


def _joined(rings: list[Pixels]) -> Pixels:
    main, *others = sorted(rings, key=len, reverse=True)
    landmarks = np.arange(0, len(main), max(1, len(main) // 256))
    detours: dict[int, list[Pixels]] = {}
    for ring in others:
        start = int(landmarks[abs(main[landmarks] - ring[0]).sum(axis=1).argmin()])
        ring = np.roll(ring, -abs(ring - main[start]).sum(axis=1).argmin(), axis=0)
        detours.setdefault(start, []).extend([ring, ring[:1], main[start : start + 1]])
    pieces, done = [], 0
    for start in sorted(detours):
        pieces += [main[done : start + 1], *detours[start]]
        done = start + 1
    return np.concatenate([*pieces, main[done:]])
