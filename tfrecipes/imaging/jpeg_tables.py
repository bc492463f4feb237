"""JPEG quantisation tables that spend bytes where models look, not where eyes do."""

import math
from typing import NamedTuple


class Shape(NamedTuple):
    """Steps grow from the lowest frequency to the highest, along one curve for both tables."""

    luma_rise: float  # the highest frequency's step, over the lowest's
    chroma_rise: float
    chroma: float  # chroma's lowest step, over luma's
    power: float  # of the curve; above 1, the steps rise late

    def tables(self, step: float) -> tuple[list[int], list[int]]:
        """`step` is luma's lowest."""
        return self._table(step, self.luma_rise), self._table(step * self.chroma, self.chroma_rise)

    def _table(self, step: float, rise: float) -> list[int]:
        frequencies = (math.hypot(u, v) / math.hypot(7, 7) for u in range(8) for v in range(8))
        steps = (step * (1 + (rise - 1) * frequency**self.power) for frequency in frequencies)
        return [min(255, max(1, round(step))) for step in steps]  # what a baseline JPEG holds


# Found by benchmarks/vision/search.py. A quality takes about the bytes that it takes with the
# standard tables, at 4:4:4.
_VISION = Shape(luma_rise=2.1, chroma_rise=7.5, chroma=0.8, power=1.79)
_STEP_AT_50 = 23


def vision_tables(quality: int) -> tuple[list[int], list[int]]:
    """The luma and chroma steps, row by row, scaled as libjpeg scales the standard ones."""
    return _VISION.tables(_STEP_AT_50 * (50 / quality if quality < 50 else 2 - quality / 50))
