"""Traces masks into polygons, for the formats and importers that take no pixels."""

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels

_BOX_TOLERANCE = 0.25  # pixels by which an outline may fall short of its box
_MAX_OVERHANG = 1.5  # pixels by which a mask may pass its box: tools differ on where a pixel ends


def trace_outline(mask: Pixels, box: Pixels | None = None) -> Pixels | None:
    """Return one polygon along the edges of a mask's pixels, or None if the mask is empty.

    It is [vertices, 2] in pixels. It reaches each side of `box`, if given: YOLO stores no other.
    Separate pieces and holes are joined by lines that go there and back, and so enclose nothing.
    """
    contours = _contours(mask)
    if not contours:
        return None
    outline = _join_contours(contours)
    if box is None:
        return outline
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
