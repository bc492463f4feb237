"""A mask as the one polygon that YOLO has room for."""

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels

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
