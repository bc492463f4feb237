"""Extracts from a sample the masks, keypoints and columns that several exporters write."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.imaging.formats import Pixels, Size, canonical_format
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import byte_values
from tfrecipes.model.sample import Sample


def column(objects: Objects, name: str, default: Any) -> list[Any]:
    """Return a column's values, or a list of `default` if it is missing or of another type."""
    values = [to_text(v) if isinstance(v, bytes) else v for v in objects.columns.get(name) or ()]
    if len(values) == len(objects) and all(type(value) is type(default) for value in values):
        return values
    if values:
        note(f"the objects' {name} is not of the kind that this format holds, and was left out")
    return [default] * len(objects)


def object_masks(sample: Sample) -> list[Pixels] | None:
    """Return a boolean mask for each object, at the image's size, or None if there are none."""
    if sample.objects is None or sample.objects.masks is None:
        return None
    return [
        _scaled_to(mask, sample.image.size).pixels()[..., 0] != 0 for mask in sample.objects.masks
    ]


def class_mask(sample: Sample) -> Image | None:
    """Return the first class mask at the image's size, in a form that is saved as PNG, or None."""
    if not sample.masks:
        return None
    mask = _scaled_to(next(iter(sample.masks.values())), sample.image.size)
    as_stored = mask.format == "png" and not mask.changed
    return mask if as_stored else Image.from_array(mask.pixels(), mask=True)


def with_usual_extension(image: Path) -> Path:
    """Rename a temporary file as importers expect: `.jpg` for any JPEG, and all in lower case."""
    is_jpeg = canonical_format(image.suffix) == "jpeg"
    return image.rename(image.with_suffix(".jpg" if is_jpeg else image.suffix.lower()))


def _scaled_to(mask: Image, size: Size) -> Image:
    if mask.size != size:
        note("a mask was not of its image's size, and was scaled to it")
    return Sample(mask).resize(size, "nearest").image


def keypoints(objects: Objects | None) -> Pixels | None:
    """Return an [objects, points, 3] array of relative x, y and COCO visibility, or None.

    All three are 0 for a point that is not labelled.
    """
    if not objects or (points := objects.points.get("keypoint")) is None or not points.size:
        return None
    stated = objects.columns.get("keypoint/visibility") or ()
    has_flags = 2 * len(stated) == points.size
    visibility = np.reshape(stated, points.shape[:2]) if has_flags else 2 * points.any(axis=2)
    visibility = np.where(np.isfinite(points).all(axis=2), visibility, 0)[..., None]
    return np.where(visibility > 0, np.concatenate([points, visibility], axis=2), 0)


def add_keypoint_names(
    objects: Objects, points_per_object: int, names: dict[int, list[str]]
) -> None:
    """Add each class's keypoint names to `names`. The first object of a class decides."""
    texts = byte_values(objects.columns.get("keypoint/text"))
    if len(texts) == points_per_object * len(objects):
        for row, label in enumerate(objects.columns["label"]):
            start = row * points_per_object
            object_names = list(map(to_text, texts[start : start + points_per_object]))
            if names.setdefault(label, object_names) != object_names:
                note("objects of one class name their keypoints differently; the first was used")
