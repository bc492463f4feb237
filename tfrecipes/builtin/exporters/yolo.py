"""Export records as a YOLO dataset, and trace masks into the polygons that it needs."""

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
from tfrecipes.model.boxes import box_polygon, from_corners
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample

_BOX_TOLERANCE = 0.25  # pixels by which an outline may fall short of its box
_MAX_OVERHANG = 1.5  # pixels by which a mask may pass its box: tools differ on where a pixel ends


@dataclass(frozen=True)
class Yolo:
    """YOLO's images, labels and data.yaml, with poses or outlines where there are any."""

    boxes_only: bool = False
    """Write plain boxes, even where the records have keypoints or masks."""

    needs: ClassVar = (BOXES,)

    @property
    def holds(self) -> tuple[str, ...]:
        """Return the parts of a sample that this format stores."""
        return (BOXES,) if self.boxes_only else (BOXES, KEYPOINTS, OBJECT_MASKS)

    def prepare(self, sample: Sample, features: Features, save: Save) -> list[str] | None:
        """Return each object's outline as text, or None if the sample gets boxes or keypoints."""
        objects, size = sample.objects, sample.image.size[::-1]
        if self.boxes_only or not objects or annotations.keypoints(objects) is not None:
            return None
        outlines = []
        for mask, box in zip(annotations.object_masks(sample) or (), objects.boxes, strict=False):
            pixels = box * (size * 2)
            if (outline := trace_outline(mask, pixels)) is None:
                note("an object's mask was empty, so its outline is its box")
                outline = np.reshape(box_polygon(pixels), (-1, 2))
            outlines.append(_format_numbers((outline / size).ravel().tolist()))
        return outlines or None

    def write(self, export: Export) -> None:
        """Write the images, a label file for each, and data.yaml."""
        used: set[int] = set()
        points, names = 0, dict[int, list[str]]()
        for sample in export.samples():
            if objects := sample.objects:
                used.update(objects.columns["label"])
                keypoints = None if self.boxes_only else annotations.keypoints(objects)
                if keypoints is not None:
                    points = max(points, keypoints.shape[1])
                    annotations.add_keypoint_names(objects, keypoints.shape[1], names)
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
                file.writelines(_label_rows(sample, classes, points))
        config: dict[str, Any] = {
            "val" if split == "validation" and "val" not in splits else split: folder
            for split, folder in splits.items()
        }
        config["names"] = {position: export.labels[number] for number, position in classes.items()}
        if points:
            config["kpt_shape"] = [points, 3]
        if names:
            config["kpt_names"] = {
                classes[number]: point_names for number, point_names in sorted(names.items())
            }
        with export.create("data.yaml") as file:
            yaml.safe_dump(config, file, allow_unicode=True, sort_keys=False)


def _label_rows(sample: ExportedSample, classes: dict[int, int], points: int) -> Iterator[str]:
    """Yield the lines of a sample's label file, each with `points` keypoints."""
    if not (objects := sample.objects):
        return
    # Corners on multiples of 2e-6 give exact six-decimal centres, so edge boxes stay in the image.
    boxes = from_corners(2 * (objects.boxes / 2).round(6), "cxcywh")
    table = np.hstack([boxes, np.zeros((len(objects), 3 * points))])
    if points and (keypoints := annotations.keypoints(objects)) is not None:
        table[:, 4 : 4 + keypoints[0].size] = keypoints.reshape(len(objects), -1)
    outlines = None if points else sample.prepared
    rows = outlines or map(_format_numbers, table.tolist())
    for label, row in zip(objects.columns["label"], rows, strict=True):
        yield f"{classes[label]} {row}\n"


def _format_numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.6f}".rstrip("0").rstrip(".") for value in values)


def trace_outline(mask: Pixels, box: Pixels) -> Pixels | None:
    """Return one polygon along the edges of a mask's pixels, or None if the mask is empty.

    It is [vertices, 2] in pixels, and reaches each side of `box`, since YOLO takes the box from it.
    Separate pieces and holes are joined by lines that go there and back, and so enclose nothing.
    """
    contours = _contours(mask)
    if not contours:
        return None
    outline = _join_contours(contours)
    if ((outline < box[:2] - _MAX_OVERHANG) | (outline > box[2:] + _MAX_OVERHANG)).any():
        note("a mask reached outside its box, and YOLO takes the box from the outline")
    else:
        outline = outline.clip(box[:2], box[2:])
    for side, edge in enumerate(box):
        axis, inwards = side % 2, 1 if side < 2 else -1
        nearest = int(np.argmin(inwards * outline[:, axis]))
        if inwards * (outline[nearest, axis] - edge) > _BOX_TOLERANCE:
            there_and_back = outline[[nearest, nearest]]
            there_and_back[0, axis] = edge
            outline = np.insert(outline, nearest + 1, there_and_back, axis=0)
    return outline


def _contours(mask: Pixels) -> list[Pixels]:
    """Return the polygon around each piece and each hole of a mask."""
    import cv2

    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return []
    inside = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1].astype(np.uint8)
    # OpenCV traces the centres of pixels. At twice the size, each centre is nearest to one corner.
    doubled = inside.repeat(2, axis=0).repeat(2, axis=1)
    contours = []
    for contour in cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        ring = (contour[:, 0] + 1) // 2 + (columns[0], rows[0])
        contours.append(ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(float))
    return contours


def _join_contours(contours: list[Pixels]) -> Pixels:
    """Join contours into one polygon: the longest, with a detour around each of the others."""
    main, *others = sorted(contours, key=len, reverse=True)
    anchors = np.arange(0, len(main), max(1, len(main) // 256))
    detours: dict[int, list[Pixels]] = {}
    for ring in others:
        start = int(anchors[abs(main[anchors] - ring[0]).sum(axis=1).argmin()])
        ring = np.roll(ring, -abs(ring - main[start]).sum(axis=1).argmin(), axis=0)
        detours.setdefault(start, []).extend([ring, ring[:1], main[start : start + 1]])
    pieces, done = [], 0
    for start in sorted(detours):
        pieces += [main[done : start + 1], *detours[start]]
        done = start + 1
    return np.concatenate([*pieces, main[done:]])
