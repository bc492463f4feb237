"""Exports records as a YOLO dataset, for Ultralytics, Darknet or Label Studio."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import yaml

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few, printable
from tfrecipes.builtin.exporters import annotations
from tfrecipes.builtin.exporters.outlines import trace_outline
from tfrecipes.contracts.file_formats import (
    BOXES,
    KEYPOINTS,
    OBJECT_MASKS,
    Export,
    ExportedSample,
    Save,
)
from tfrecipes.imaging.formats import canonical_format
from tfrecipes.model.boxes import box_polygon, corner_scale, from_corners, is_outside
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample

_TRAINABLE_FORMATS = {"bmp", "jpeg", "png", "tiff", "webp"}  # by every version of Ultralytics
_MIN_TRAINABLE_SIDE = 10
_MIRRORED_WORDS = {"left": "right", "right": "left", "l": "r", "r": "l"}


@dataclass(frozen=True)
class Yolo:
    """YOLO's images, labels and data.yaml, with poses or outlines where there are any."""

    boxes_only: bool = False
    """Write plain boxes, even where the records have keypoints or masks."""
    importer: Literal["label_studio"] | None = None
    """Write plain boxes, and a folder for each split with images, labels and classes.txt."""
    flip_idx: tuple[int, ...] = ()
    """For each keypoint, the one that takes its place in a mirror. Unset: found by their names."""

    needs: ClassVar = (BOXES,)

    def __post_init__(self) -> None:
        if not _is_pairing(self.flip_idx):
            raise ConfigError("flip_idx must swap keypoints in pairs, from 0, as [0,2,1] does")

    @property
    def _has_plain_boxes(self) -> bool:
        return self.boxes_only or self.importer is not None

    @property
    def holds(self) -> tuple[str, ...]:
        """Return the parts of a sample that this format stores."""
        shapes = () if self._has_plain_boxes else (KEYPOINTS, OBJECT_MASKS)
        return BOXES, *shapes, "is_crowd"  # crowds get a warning of their own

    def prepare(self, sample: Sample, features: Features, save: Save) -> list[str] | None:
        """Return each object's outline as text, or None if the sample gets boxes or keypoints."""
        objects, size = sample.objects, sample.image.size[::-1]
        if self._has_plain_boxes or not objects or annotations.keypoints(objects) is not None:
            return None
        outlines = []
        for mask, box in zip(annotations.object_masks(sample) or (), objects.boxes, strict=False):
            pixels = box * corner_scale(sample.image.size)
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
                keypoints = None if self._has_plain_boxes else annotations.keypoints(objects)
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
        splits = self._write_samples(export, classes, points)
        config: dict[str, Any] = {
            "val" if split == "validation" and "val" not in splits else split: folder
            for split, folder in splits.items()
        }
        if not self.importer and (absent := [key for key in ("train", "val") if key not in config]):
            note(
                f"data.yaml has no {' or '.join(absent)}, without which Ultralytics refuses it; "
                "convert the records with splits={train:0.9,validation:0.1}, and extract both"
            )
        config["names"] = {position: export.labels[number] for number, position in classes.items()}
        if points:
            config["kpt_shape"] = [points, 3]
        if flip_idx := self._flip_idx(points, names.values()):
            config["flip_idx"] = flip_idx
        if names:
            config["kpt_names"] = {
                classes[number]: point_names for number, point_names in sorted(names.items())
            }
        with export.create("data.yaml") as file:
            yaml.safe_dump(config, file, allow_unicode=True, sort_keys=False)
        if not self.importer:
            return
        for split in splits:
            with export.create(split, "classes.txt") as file:
                file.writelines(f"{printable(name)}\n" for name in config["names"].values())

    def _write_samples(
        self, export: Export, classes: dict[int, int], points: int
    ) -> dict[str, str]:
        """Write the images and label files, and return each split's folder of images."""

        def folder(kind: str, split: str) -> tuple[str, str]:
            return (split, kind) if self.importer else (kind, split)

        splits, crowds, skipped = {}, 0, []
        for sample in export.samples():
            splits[sample.split] = "/".join(folder("images", sample.split))
            name = export.unique(sample.name, sample.split)
            image = (
                annotations.with_usual_extension(sample.image) if self.importer else sample.image
            )
            path = export.place(image, *folder("images", sample.split), name)
            if not self._is_importable(sample):
                skipped.append(path)
            rows = list(_label_rows(sample, classes, points))
            crowds += len(sample.objects or ()) - len(rows)
            with export.create(*folder("labels", sample.split), f"{name}.txt") as file:
                file.writelines(rows)
        if crowds:
            note(f"YOLO would learn a crowd as one object, so {count(crowds, 'crowd')} got no row")
        if skipped:
            tool = "Label Studio" if self.importer else "Ultralytics"
            note(f"{tool} may skip these images, for their format or size: {first_few(skipped, 3)}")
        return splits

    def _is_importable(self, sample: ExportedSample) -> bool:
        kind = canonical_format(sample.image.suffix)
        if self.importer:
            return kind in ("jpeg", "png")
        return kind in _TRAINABLE_FORMATS and min(sample.size) >= _MIN_TRAINABLE_SIDE

    def _flip_idx(self, points: int, names: Iterable[list[str]]) -> list[int] | None:
        """Return each keypoint's partner in a mirror, from the setting or else from their names."""
        if self.flip_idx:
            if len(self.flip_idx) != points:
                given = count(len(self.flip_idx), "number")
                raise ConfigError(f"exporter.flip_idx has {given}, for {count(points, 'keypoint')}")
            return list(self.flip_idx)
        orders = [_mirrored_order(one) for one in names if any(one)]
        if orders and orders[0] and all(order == orders[0] for order in orders):
            return orders[0]
        if points:
            note(
                "the keypoints' names give no left and right pairs, so Ultralytics will not mirror "
                "the images; exporter.flip_idx=[0,2,1,...] gives each point's partner"
            )
        return None


def _mirrored_order(names: list[str]) -> list[int] | None:
    """Return the position of each name's partner, or None unless they pair up as left and right."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in names)
    words = [re.findall(r"[^\W\d_]+|\d+", name) for name in spaced]
    mirrored = [[_MIRRORED_WORDS.get(word, word) for word in name] for name in words]
    if mirrored == words or any(name not in words for name in mirrored):
        return None
    pairs = enumerate(zip(words, mirrored, strict=True))
    order = [n if name == partner else words.index(partner) for n, (name, partner) in pairs]
    return order if _is_pairing(order) else None


def _is_pairing(order: Sequence[int]) -> bool:
    return all(0 <= other < len(order) and order[other] == n for n, other in enumerate(order))


def _label_rows(sample: ExportedSample, classes: dict[int, int], points: int) -> Iterator[str]:
    """Yield the lines of a sample's label file, each with `points` keypoints. Crowds get none."""
    if not (objects := sample.objects):
        return
    # Corners on multiples of 2e-6 give exact six-decimal centres, so edge boxes stay in the image.
    boxes = from_corners(2 * (objects.boxes / 2).round(6), "cxcywh")
    table = np.hstack([boxes, np.zeros((len(objects), 3 * points))])
    if points and (keypoints := annotations.keypoints(objects)) is not None:
        if (outside := is_outside(keypoints[..., :2])).any():  # Ultralytics would skip the image
            note("a keypoint lay outside its image, and was marked as not labelled")
            keypoints[outside] = 0
        table[:, 4 : 4 + keypoints[0].size] = keypoints.reshape(len(objects), -1)
    outlines = None if points else sample.prepared
    rows = outlines or map(_format_numbers, table.tolist())
    crowds = annotations.column(objects, "is_crowd", 0)
    for label, row, is_crowd in zip(objects.columns["label"], rows, crowds, strict=True):
        if not is_crowd:
            yield f"{classes[label]} {row}\n"


def _format_numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.6f}".rstrip("0").rstrip(".") for value in values)
