"""Finds faulty boxes. `verify` and `audit` report them, and `filter` removes them by one rule."""

from collections.abc import Iterator

import numpy as np

from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.classes import classes_of
from tfrecipes.model.objects import Objects, as_column

BOX_TOLERANCE = 1e-5  # float32 rounding takes a stored box this far past the edge


def describe_invalid_boxes(objects: Objects) -> Iterator[str]:
    """Yield a message for each box that is invalid, and each class column of the wrong length.

    Unlike `clip_boxes`, this accepts an empty box among `fixed` objects, where a crop leaves one.
    """
    for number, box in enumerate(objects.boxes):
        subject = f"box {number} ({', '.join(f'{value:.4g}' for value in box)})"
        if not np.isfinite(box).all():
            yield f"{subject} is not a number"
        elif (box[2:] < box[:2] if objects.fixed else box[2:] <= box[:2]).any():
            yield f"{subject} is inverted or empty"
        elif box.min() < -BOX_TOLERANCE or box.max() > 1 + BOX_TOLERANCE:
            yield f"{subject} reaches outside the image"
    for name in ("label", "text"):
        if name in objects.columns and len(objects.columns[name]) != len(objects):
            yield f"{len(objects)} boxes have {len(objects.columns[name])} of {name}"


def shorter_sides(objects: Objects, size: Size) -> Pixels:
    """Return each box's shorter side in pixels, without the rounding error of a stored fraction."""
    sides = (objects.boxes[:, 2:] - objects.boxes[:, :2]) * size[::-1]
    return np.asarray(np.nan_to_num(sides).min(axis=1).round(2))


def duplicate_rows(objects: Objects, max_iou: float) -> list[int]:
    """Return the rows that repeat an earlier object, with an IoU over `max_iou`.

    The two must also agree in their class, crowd flag, masks and keypoints.
    """
    if len(objects) < 2:
        return []
    boxes = np.nan_to_num(objects.boxes)
    sides = (boxes[:, 2:] - boxes[:, :2]).clip(0)
    areas, kinds = sides.prod(axis=1), _kinds(objects)
    # Such an overlap bounds the distance between the left edges, so only neighbours are compared.
    order = np.argsort(boxes[:, 0], kind="stable")
    reach = sides[:, 0] * (1 - max_iou) / max_iou
    starts = np.searchsorted(boxes[order, 0], boxes[:, 0] - reach, "left")
    stops = np.searchsorted(boxes[order, 0], boxes[:, 0] + reach, "right")
    is_duplicate = np.zeros(len(boxes), bool)
    for row in np.flatnonzero(stops - starts > 1).tolist():
        if is_duplicate[row]:
            continue
        near = order[starts[row] : stops[row]]
        near = near[(near > row) & (kinds[near] == kinds[row])]
        low = np.maximum(boxes[near, :2], boxes[row, :2])
        shared = (np.minimum(boxes[near, 2:], boxes[row, 2:]) - low).clip(0).prod(axis=1)
        for other in near[shared > max_iou * (areas[near] + areas[row] - shared)].tolist():
            is_duplicate[other] |= _have_same_shape(objects, row, other, max_iou)
    rows: list[int] = np.flatnonzero(is_duplicate).tolist()
    return rows


def _kinds(objects: Objects) -> Pixels:
    """Return a number for each object, which those of one class and one crowd flag share."""
    crowds = as_column("is_crowd", objects.columns.get("is_crowd")) or ()
    crowds = crowds if len(crowds) == len(objects) else [0] * len(objects)
    numbers: dict[object, int] = {}
    kinds = zip(classes_of(objects), crowds, strict=True)
    return np.array([numbers.setdefault(kind, len(numbers)) for kind in kinds])


def _have_same_shape(objects: Objects, row: int, other: int, max_iou: float) -> bool:
    """Return whether two objects' masks and points agree. Crossed skis share only their box."""
    tolerance = (1 - max_iou) * (objects.boxes[row, 2:] - objects.boxes[row, :2])
    if any((abs(xy[row] - xy[other]) > tolerance).any() for xy in objects.points.values()):
        return False
    if not objects.masks:
        return True
    one, two = (objects.masks[n].pixels() != 0 for n in (row, other))
    return one.shape == two.shape and bool((one & two).sum() >= max_iou * (one | two).sum())
