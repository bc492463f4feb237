"""Computes, parses and checks COCO's run lengths, and recognises them among features.

The runs of a mask go down its columns, and alternate between background and object, starting with
the background. They are stored as a list of numbers, or compressed as text.
"""

import re
from collections.abc import Sequence

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.records.features import Feature, Ints, byte_values

# A letter from `0` to `o` holds five bits of a number. From `P` on, more letters follow.
_COMPRESSED = re.compile(rb"(?:[P-o]{0,7}[0-O])++")
# This decides features' roles, which stored fingerprints hash.
_LIKELY_COMPRESSED = re.compile(rb"(?=.*\d)[0-o]{8,}")
# Ids and hashes are decimal or hexadecimal, and among millions, some would add up by chance.
_RUN_LENGTH_TEXT = re.compile(rb"(?![0-9a-f]*$)[0-o]{3,}")
RUN_LENGTHS_REMARK = "holds run-length masks, which cannot follow the image"


def run_lengths_of(mask: Pixels) -> list[int]:
    """Return the runs of a boolean mask of [height, width]."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    runs: list[int] = np.diff(changes, prepend=0, append=mask.size).tolist()
    return runs


def parse_run_lengths(text: bytes) -> list[int]:
    """Return the runs in compressed text, or [] for any other text."""
    if not _COMPRESSED.fullmatch(text):
        return []
    runs: list[int] = []
    number = bits = 0
    for letter in text:
        number |= ((letter - 48) & 31) << bits  # the lowest bits come first
        bits += 5
        if letter < 80:
            if (letter - 48) & 16:  # the highest bit is the sign
                number -= 1 << bits
            # From the fourth on, a number is the difference from the run two before it.
            runs.append(number + runs[-2] if len(runs) > 2 else number)
            number = bits = 0
    return runs


def runs_fit(runs: Sequence[int], size: Size) -> bool:
    """Return whether runs cover a mask of this size exactly."""
    return min(runs, default=-1) >= 0 and sum(runs) == size[0] * size[1]


def looks_like_run_lengths(text: bytes) -> bool:
    """Return whether text may be compressed runs rather than a word, if no size is known."""
    return bool(_LIKELY_COMPRESSED.fullmatch(text))


def report_run_length_text(key: str, feature: Feature, size: Size) -> None:
    """Warn if text, which looks like any other, is a mask of an image that had this size."""
    if type(feature) is not Ints and size[0] * size[1] in run_length_totals(feature):
        note(f"{key} {RUN_LENGTHS_REMARK}, and was kept as it is")


def run_length_totals(feature: Feature) -> list[int]:
    """Return the pixel count of each mask in a feature, if it is read as COCO's run lengths."""
    if type(feature) is Ints:
        masks = [list(feature)] if len(feature) > 2 else []
    else:
        texts = filter(_RUN_LENGTH_TEXT.fullmatch, byte_values(feature))
        masks = list(map(parse_run_lengths, texts))
    return [sum(runs) for runs in masks if min(runs, default=-1) >= 0]
