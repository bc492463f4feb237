"""A metric scores what a job has left of an image. Higher is better."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Protocol

from tfrecipes.base.errors import Error
from tfrecipes.contracts.members import Members
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.images.image import background

# By name, a number or a yes or no for each image of a sample.
Figures = Mapping[str, Sequence[float]]


class Metric(Protocol):
    def score(self, reference: Any, result: Any, /) -> float:
        """Of two arrays of pixels, or of what `observe` made of each."""


@dataclass(frozen=True)
class MetricMembers(Members):
    required: ClassVar = ("score",)

    # The reference is the image as it was read, so that resolutions can be compared. Otherwise
    # it is the transformed image, just before encoding.
    against_original: bool = False
    # What the metric sees in one image. A sweep keeps that of an original for all its jobs.
    observe: Callable[[Pixels], Any] | None = None
    # More to report, from the observations of a sample's references and results, and its labels.
    figures: Callable[[Sequence[Any], Sequence[Any], Sequence[int | None]], Figures] | None = None
    # A few words on an observation, for under its image.
    caption: Callable[[Any], str] | None = None
    # Scores worth aiming for, highest first. A sweep names the smallest job that reaches each.
    levels: tuple[float, ...] = ()


def as_rgb(pixels: Pixels, value_range: tuple[float, float] | None) -> Pixels:
    """The form of both images when the reference is the original, whatever each is stored as."""
    return color.with_channels(color.to_uint8(pixels, value_range), 3, background.get())


def as_score(value: object, metric: object) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise Error(f"{metric} gave the score {value!r}, which is not a finite number")
    return float(value)
