"""Computes, parses and checks COCO's run lengths, without needing pycocotools.

The runs of a mask go down its columns, and alternate between background and object, starting with
the background. They are stored as a list of numbers, or compressed as text.
"""

import re
from collections.abc import Sequence

import numpy as np

from tfrecipes.imaging.formats import Pixels, Size

# A letter from `0` to `o` holds five bits of a number. From `P` on, more letters follow.
_COMPRESSED = re.compile(rb"(?:[P-o]{0,7}[0-O])++")
_LIKELY_COMPRESSED = re.compile(rb"(?=.*\d)[0-o]{8,}")


def run_lengths_of(mask: Pixels) -> list[int]:
    """Return the runs of a boolean mask of [height, width]."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=mask.size).tolist()
    return runs


def parse_run_lengths(text: bytes) -> list[int]:
    """Return the runs in compressed text, or [] for any other text."""
    if not _COMPRESSED.fullmatch(text):
        return []
    letters = np.frombuffer(text, np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(letters < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends + 1 - starts
    positions = np.arange(len(letters)) - np.repeat(starts, lengths)  # the lowest bits come first
    numbers = np.add.reduceat((letters & 31) << 5 * positions, starts)
    numbers -= (letters[ends] >> 4) << 5 * lengths  # the highest bit is the sign
    # From the fourth on, a number is the difference from the run two before it.
    numbers[1::2], numbers[2::2] = numbers[1::2].cumsum(), numbers[2::2].cumsum()
    runs: list[int] = numbers.tolist()
    return runs


def runs_fit(runs: Sequence[int], size: Size) -> bool:
    """Return whether runs cover a mask of this size exactly."""
    return min(runs, default=-1) >= 0 and sum(runs) == size[0] * size[1]


def looks_like_run_lengths(text: bytes) -> bool:
    """Return whether text may be compressed runs rather than a word, if no size is known."""
    return bool(_LIKELY_COMPRESSED.fullmatch(text))
