"""Chooses a few values that represent a sequence.

This choice decides shard counts and inferred layouts, so a change to it changes users' outputs.
"""

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")


def sample_evenly(values: Sequence[T], count: int, rng: random.Random | None = None) -> list[T]:
    """Return one random value from each of `count` equal runs of `values`, in order.

    A fixed stride would not do, since it could keep step with classes that alternate. Without
    `rng`, the choice is the same every time.
    """
    if len(values) <= count:
        return list(values)
    rng = rng or random.Random(0)
    bounds = (index * len(values) // count for index in range(count + 1))
    return [values[rng.randrange(start, stop)] for start, stop in pairwise(bounds)]
