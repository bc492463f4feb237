"""What the four numbers of someone's boxes mean. Nothing in the files says, so the values must."""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Each matrix turns four stored coordinates into xmin, ymin, xmax and ymax.
_TO_CORNERS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_RELATIVE_AT_MOST = 2  # sloppy relative boxes reach a little past 1, and pixel boxes far past it
_OVERHANG = 0.02  # of the image
_MOSTLY = 0.9


def to_corners(boxes: Any, order: str, size: Any) -> Any:
    """From 0 to 1. `size` is a height and a width, or one such pair a box."""
    return boxes @ _TO_CORNERS[order] / np.asarray(size)[..., [1, 0, 1, 0]]


def from_corners(corners: Any, order: str, size: Any) -> Any:
    return corners * np.asarray(size)[[1, 0, 1, 0]] @ np.linalg.inv(_TO_CORNERS[order])


def meaning(
    rows: Sequence[Any], sizes: Sequence[Any], areas: Sequence[float], order: str | None, usual: str
) -> tuple[str, bool] | None:
    """The order, and whether the units are pixels. `usual` wins where two orders fit alike."""
    boxes = np.array(rows).reshape(-1, 4)
    in_pixels = not len(boxes) or bool(boxes.max() > _RELATIVE_AT_MOST)
    if order or not len(boxes):
        return order or usual, in_pixels
    if not in_pixels:  # xyxy, yxyx and cxcywh are all common, and often all fit
        return None

    def score(order: str) -> tuple[float, float, bool]:
        corners = to_corners(boxes, order, sizes)
        sides = corners[:, 2:] - corners[:, :2]
        fits = ((sides > 0) & (corners[:, :2] > -_OVERHANG) & (corners[:, 2:] < 1 + _OVERHANG)).all(
            1
        )
        agrees = np.isclose((sides * sizes).prod(1), areas, 0.02).mean() if areas else 0
        return fits.mean(), agrees > _MOSTLY, order == usual

    best = max(("xywh", "xyxy"), key=score)
    return (best, True) if score(best)[0] >= _MOSTLY else None
