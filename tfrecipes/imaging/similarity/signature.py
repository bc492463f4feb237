"""The few hundred bytes that stand for a picture, and the rule that calls two of them copies."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Pixels, Size

THUMBNAIL = 32, 32  # what a signature is made from, whatever the picture's shape
CELLS = 256

SIGNATURE = np.dtype(
    [
        ("digest", "V16"),  # of the stored bytes
        ("size", "<u4", 2),
        ("detailed", "?"),  # without detail, only the digest can show that it is a copy
        ("grey", "u1", CELLS),  # 16 by 16 cells
        ("tint", "i1", 32),  # 4 by 4 cells: how blue, and how red
    ]
)
Signatures: TypeAlias = NDArray[Any]

_YCBCR = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])  # times 256
# In grey levels, of 255:
_LEAST_CONTRAST = 2.0  # standard deviation of the cells
_NOISE = 6.0  # what saving again does to a cell of a large picture
_NOISE_PER_PIXEL = 320.0  # and more, over the shorter side: a small picture's cells are few pixels
_CLIPPING = 24.0  # the most that a highlight falls behind, when a picture is brightened
_TINT = 6.0
# As shares:
_TONE = 1.3  # the largest change of contrast or brightness
_UNEXPLAINED = 0.2  # of the contrast, by which all the cells together may differ


def signature(digest: bytes, size: Size, thumbnail: Pixels | None) -> bytes:
    """With no thumbnail, it matches only what has the same digest."""
    made = np.zeros((), SIGNATURE)
    made["digest"], made["size"] = digest, size
    if thumbnail is not None:
        planes = viewable(thumbnail).astype(np.int64) @ _YCBCR.T
        made["grey"] = np.rint(planes[..., 0].reshape(16, 2, 16, 2).mean((1, 3)) / 256).ravel()
        made["tint"] = (planes[..., 1:].reshape(4, 8, 4, 8, 2).mean((1, 3)) / 257).round().ravel()
        made["detailed"] = made["grey"].std() >= _LEAST_CONTRAST
    return made.tobytes()


def alike(ones: Signatures, others: Signatures) -> NDArray[np.bool_]:
    """For each pair of detailed signatures, whether they show one picture.

    Once brightness and contrast are evened out, every cell must agree. A mean over the cells would
    join pictures that differ in one place, as two digits or two products on white do.
    """
    (a, a_mean, a_spread), (b, b_mean, b_spread) = _standardised(ones), _standardised(others)
    spread, lighter = (a_spread + b_spread) / 2, np.abs(a_mean - b_mean)
    difference = np.abs(a - b)
    side = np.minimum(ones["size"].min(1), others["size"].min(1))
    noise = _NOISE_PER_PIXEL / np.maximum(side, 16)
    clipping = np.minimum(2 * (lighter + np.abs(a_spread - b_spread)), _CLIPPING)
    tints = ones["tint"].astype(np.float32), others["tint"].astype(np.float32)
    tint_change = np.abs(tints[0] - tints[1]) - (_TONE - 1) * np.abs(tints).max(0)
    return np.asarray(
        (difference.max(1) * spread <= _NOISE + np.hypot(noise, clipping))
        & (np.square(difference).mean(1) <= _UNEXPLAINED**2)
        & (np.maximum(a_spread, b_spread) <= _TONE * np.minimum(a_spread, b_spread))
        & (lighter <= (_TONE - 1) * np.maximum(np.minimum(a_mean, b_mean), 100))
        & (tint_change.max(1) <= _TINT)
    )


def _standardised(signatures: Signatures) -> tuple[Pixels, Pixels, Pixels]:
    cells = signatures["grey"].astype(np.float32)
    mean = cells.mean(1)
    cells -= mean[:, None]
    spread = np.sqrt(np.square(cells).mean(1))
    return cells / spread[:, None], mean, spread
