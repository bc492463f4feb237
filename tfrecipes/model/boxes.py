"""Converts bounding boxes between coordinate orders, tests whether they fit, and clips them.

Inside tfrecipes a box is always its corners: xmin, ymin, xmax and ymax.
"""

from collections.abc import Sequence
from functools import cache
from typing import Literal, TypeAlias

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels

BoxOrder = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
Corners: TypeAlias = tuple[float, float, float, float]

CORNERS = ("xmin", "ymin", "xmax", "ymax")
# The names of the four coordinates, in each order.
BOX_ORDERS: dict[str, tuple[str, ...]] = {
    "xyxy": CORNERS,
    "yxyx": ("ymin", "xmin", "ymax", "xmax"),
    "xywh": ("xmin", "ymin", "width", "height"),
    "cxcywh": ("xcenter", "ycenter", "width", "height"),
}
MAX_RELATIVE = 2  # sloppy relative coordinates reach a little past 1, and pixels far past it
_SWAP_AXES = [1, 0, 3, 2]


def box_to_corners(box: Sequence[float], order: str) -> Corners:
    """Return the corners of one box, whose four numbers are in `order`. Units do not change."""
    if order == "xywh":
        x, y, width, height = box
        return x, y, x + width, y + height
    if order == "cxcywh":
        x, y, width, height = box
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    if order == "yxyx":
        ymin, xmin, ymax, xmax = box
    else:
        xmin, ymin, xmax, ymax = box
    return xmin, ymin, xmax, ymax


def to_corners(boxes: Pixels, order: str) -> Pixels:
    """Convert an array of [boxes, 4] from `order` to corners. Units do not change."""
    if order == "xyxy":
        return boxes
    return boxes[:, _SWAP_AXES] if order == "yxyx" else boxes @ _corner_matrix(order)


def from_corners(corners: Pixels, order: str) -> Pixels:
    """Convert an array of [boxes, 4] from corners to `order`. Units do not change."""
    if order in ("xyxy", "yxyx"):
        return to_corners(corners, order)  # each is its own inverse
    return np.asarray(corners @ np.linalg.inv(_corner_matrix(order)))


@cache
def _corner_matrix(order: str) -> Pixels:
    """Return `box_to_corners` as a matrix, which converts many boxes in one product."""
    return np.array([box_to_corners(unit, order) for unit in np.eye(4).tolist()])


def bounding_box(coordinates: Sequence[float]) -> Corners:
    """Return the smallest box around points that are given as x, y, x, y and so on."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def box_polygon(box: Sequence[float]) -> list[float]:
    """Return a box's outline as x, y, x, y and so on, clockwise from the top left."""
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def are_relative(boxes: Pixels) -> bool:
    """Return whether most of a dataset's boxes, as [boxes, 4], run from 0 to 1 and not in pixels.

    Datasets in pixels mark an image that shows nothing by 0,0,0,0 or 0,0,1,1, so small whole
    numbers count for neither.
    """
    largest, has_fraction = boxes.max(axis=1), (boxes != np.floor(boxes)).any(axis=1)
    return bool(((largest <= MAX_RELATIVE) & has_fraction).sum() >= (largest > MAX_RELATIVE).sum())


def is_outside(points: Pixels, overhang: float = 0) -> Pixels:
    """Return, for each point or box, whether it reaches outside its image by over `overhang`.

    The last axis holds the coordinates. They, and `overhang`, are fractions of the image's sides.
    """
    return np.asarray(((points < -overhang) | (points > 1 + overhang)).any(axis=-1))


def clip_boxes(boxes: Pixels, tolerance: float) -> tuple[Pixels, Pixels]:
    """Return the boxes clipped to [0, 1], and a mask of those that still have an area.

    Args:
        boxes: The corners, as [boxes, 4], where the image runs from 0 to 1.
        tolerance: The largest overhang that counts as a rounding error, and is not reported.

    Returns:
        All the clipped boxes, and for each whether it is valid: whether it still has an area.
        The caller must leave out the invalid ones.
    """
    clipped = boxes.clip(0, 1)
    valid = (clipped[:, 2:] > clipped[:, :2]).all(axis=1)
    if not valid.all():
        note("a box was inverted, empty or wholly outside its image, and was left out")
    if (abs(boxes - clipped)[valid] > tolerance).any():
        note("a box reached outside its image, and was clipped")
    return clipped, np.asarray(valid)


def corner_scale(size: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the factors from relative corners to pixels, for an image of `(height, width)`."""
    height, width = size
    return width, height, width, height
