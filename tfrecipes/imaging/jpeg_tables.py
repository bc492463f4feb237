"""JPEG quantisation tables that spend bytes where models look, not where eyes do."""

import math

# A table's steps at quality 50: for the lowest frequency, and for the highest.
_LUMA, _CHROMA = (20, 60), (20, 60)


def vision_tables(quality: int) -> tuple[list[int], list[int]]:
    """The luma and chroma steps, row by row, scaled as libjpeg scales the standard ones."""
    scale = 50 / quality if quality < 50 else 2 - quality / 50
    return _table(*_LUMA, scale), _table(*_CHROMA, scale)


def _table(low: float, high: float, scale: float) -> list[int]:
    frequencies = [math.hypot(u, v) / math.hypot(7, 7) for u in range(8) for v in range(8)]
    # A baseline JPEG holds steps from 1 to 255.
    return [min(255, max(1, round(scale * (low + (high - low) * f)))) for f in frequencies]
