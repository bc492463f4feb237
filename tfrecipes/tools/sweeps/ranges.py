"""Means of a sample, with the ranges that hold the true mean about 19 times in 20."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Range = dict[str, Any]  # mean, low and high; one image gives no low or high


def mean_range(values: Sequence[float]) -> Range:
    array, count = np.asarray(values), len(values)
    centre = mean = float(array.mean())
    if array.dtype == bool:  # Wilson's range: 20 out of 20 does not prove 100%
        centre = (mean * count + 2) / (count + 4)
        error = 2 * math.sqrt(mean * (1 - mean) * count + 1) / (count + 4)
    elif count > 1:
        error = 2 * float(array.std(ddof=1)) / math.sqrt(count)
    else:
        return {"mean": mean, "low": None, "high": None}
    return {"mean": mean, "low": centre - error, "high": centre + error}


def difference(one: Mapping[Any, float], other: Mapping[Any, float]) -> Range | None:
    """Image by image, which cancels how hard each is. None if they share no image."""
    steps = [score - other[place] for place, score in one.items() if place in other]
    return mean_range(steps) if steps else None


def includes_zero(found: Range) -> bool:
    return bool(found["mean"] == 0 if found["low"] is None else found["low"] <= 0 <= found["high"])
