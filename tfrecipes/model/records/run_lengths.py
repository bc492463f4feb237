"""Recognises COCO's run-length masks among features, since they cannot follow their image."""

import re

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Size
from tfrecipes.model.records.features import Feature, Ints, byte_values

# Ids and hashes are decimal or hexadecimal, and among millions, some would add up by chance.
_RUN_LENGTH_TEXT = re.compile(rb"(?![0-9a-f]*$)[0-o]{3,}")
RUN_LENGTHS_REMARK = "holds run-length masks, which cannot follow the image"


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
        masks = list(map(_parse_run_lengths, texts))
    return [sum(runs) for runs in masks if min(runs, default=-1) >= 0]


def _parse_run_lengths(text: bytes) -> list[int]:
    """Parse signed numbers of five bits a letter. From the fourth, each is a difference."""
    runs: list[int] = []
    for number in re.findall(rb"[P-o]{0,7}[0-O]", text):
        value = sum(((letter - 48) & 31) << 5 * n for n, letter in enumerate(number))
        value -= 1 << 5 * len(number) if (number[-1] - 48) & 16 else 0
        runs.append(value + (runs[-2] if len(runs) > 2 else 0))
    return runs
