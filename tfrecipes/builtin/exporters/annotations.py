"""Masks, keypoints and columns, in the forms that several formats want them."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.contracts.file_formats import Save
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import byte_values
from tfrecipes.model.sample import Sample


def column(objects: Objects, name: str, default: Any) -> list[Any]:
    """A value for each object, of the default's kind."""
    values = [to_text(v) if isinstance(v, bytes) else v for v in objects.columns.get(name) or ()]
    if len(values) == len(objects) and all(type(value) is type(default) for value in values):
        return values
    if values:
        note(f"the objects' {name} is not of the kind that this format holds, and was left out")
    return [default] * len(objects)


def object_masks(sample: Sample) -> list[Pixels] | None:
    """True inside each object, at the image's size."""
    if sample.objects is None or sample.objects.masks is None:
        return None
    return [_fitted(mask, sample.image.size).pixels()[..., 0] != 0 for mask in sample.objects.masks]


def saved_class_mask(sample: Sample, save: Save) -> Path | None:
    """As it is stored, if that is a PNG of the image's size."""
    if not sample.masks:
        return None
    mask = _fitted(next(iter(sample.masks.values())), sample.image.size)
    as_stored = mask.format == "png" and not mask.changed
    return save(mask if as_stored else Image.from_array(mask.pixels(), mask=True))


def _fitted(mask: Image, size: Size) -> Image:
    if mask.size != size:
        note("a mask was not of its image's size, and was scaled to it")
    return Sample(mask).resize(size, "nearest").image


def keypoints(objects: Objects | None) -> Pixels | None:
    """[objects, points, 3]: x and y from 0 to 1, and COCO's visibility. Unlabelled, all are 0."""
    if not objects or (points := objects.points.get("keypoint")) is None or not points.size:
        return None
    stated = objects.columns.get("keypoint/visibility") or ()
    has_flags = 2 * len(stated) == points.size
    visibility = np.reshape(stated, points.shape[:2]) if has_flags else 2 * points.any(axis=2)
    visibility = np.where(np.isfinite(points).all(axis=2), visibility, 0)[..., None]
    return np.where(visibility > 0, np.concatenate([points, visibility], axis=2), 0)


def add_keypoint_names(objects: Objects, each: int, names: dict[int, list[str]]) -> None:
    """Those of the first object of each class."""
    texts = byte_values(objects.columns.get("keypoint/text"))
    if len(texts) == each * len(objects):
        for row, label in enumerate(objects.columns["label"]):
            own = list(map(to_text, texts[row * each : (row + 1) * each]))
            if names.setdefault(label, own) != own:
                note("objects of one class name their keypoints differently; the first names won")
