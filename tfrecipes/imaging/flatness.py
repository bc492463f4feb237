"""Judges from its pixels whether an image is a mask.

There are two tests, because their callers need opposite kinds of caution. `has_few_values` makes a
record's feature a mask with no other evidence, so it must reject scans and drawings. `is_mask_like`
questions a reading of files, so it must accept masks that were blurred or saved as JPEG.
"""

import numpy as np

from tfrecipes.imaging.formats import Pixels

_TESTED_SIDE = 256  # about this many rows and columns are looked at
_MAX_CLASSES = 64  # more than a mask's classes, fewer than a photo's shades
_MAX_CLASSES_IN_FILES = 32  # a dark photo, whose mask must be noticed, may have few more shades


def count_colours(pixels: Pixels) -> int:
    """Return the number of distinct pixels."""
    packed = np.ascontiguousarray(pixels).view(f"V{pixels.shape[2] * pixels.itemsize}")
    return len(set(packed.ravel().tolist()))


def uniformity(pixels: Pixels) -> float:
    """Return the share of pixels that equal their left neighbour."""
    same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return float(same.mean()) if same.size else 0


def has_few_values(pixels: Pixels) -> bool:
    """Return whether exact pixels have few colours, or one channel in large uniform regions."""
    rows = pixels[:: 1 + len(pixels) // _TESTED_SIDE]
    grid = rows[:, :: 1 + pixels.shape[1] // _TESTED_SIDE]
    if count_colours(grid) <= max(2, min(_MAX_CLASSES, grid[..., 0].size // 16)):
        return True
    return pixels.shape[2] == 1 and uniformity(rows) > 0.9


def is_mask_like(pixels: Pixels) -> bool:
    """Return whether a preview has regions of constant value, unlike a photo or a depth map."""
    colour = pixels[..., :3]
    colours = count_colours(colour)
    if colours <= min(_MAX_CLASSES_IN_FILES, colour[..., 0].size // 4):
        return True
    values = colour.astype(np.float64)
    across, down = (np.abs(np.diff(values, axis=axis)) for axis in (1, 0))
    is_flat = uniformity(colour) > 0.85
    is_blocky = is_flat and uniformity(colour.swapaxes(0, 1)) > 0.85
    # Classes may have close numbers, but a gradient that is this flat moves one level at a time.
    if (
        is_blocky
        and colour.shape[2] == 1
        and max(across.max(), down.max()) > 1
        and values.max() < 256
    ):
        return True
    # Soft edges and JPEG's ringing add values, but only along the outlines, which are sharp.
    span = np.ptp(values, axis=(0, 1)).max()
    if not across.size or across.max() < span / 4:
        return False
    from_extremes = np.minimum(values - values.min(), values.max() - values).max(axis=2)
    return bool((is_flat and colours <= 256) or (from_extremes < span / 16).mean() > 0.95)
