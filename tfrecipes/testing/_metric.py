"""The contract of a metric."""

import pickle
from typing import Any

import numpy as np

from tfrecipes.base.errors import Error, describe
from tfrecipes.contracts.metric import Metric, MetricMembers, as_score
from tfrecipes.imaging.formats import Pixels
from tfrecipes.testing._common import require, scene, workers_copy


def check_metric(metric: Metric) -> None:
    """Check that it repeats itself, takes any image, and gives a damaged one a lower score."""
    copy, optional = workers_copy(metric, "metric"), MetricMembers.of(metric)
    image = scene((96, 128)).image.pixels()
    noise = np.random.default_rng(0).integers(0, 128, image.shape, np.uint8)
    damaged = image[::-1, ::-1, ::-1] // 2 + noise
    best, worse = _score(metric, image, image), _score(metric, image, damaged)
    require(best > worse, f"a damaged image scores {worse:g}, a copy {best:g}: higher is better")
    require(_score(copy, image, damaged) == worse, "the same two images gave two scores")
    for channels in (3,) if optional.against_original else (1, 3, 4):
        for size in ((1, 1), (3, 200), (40, 30)):
            for level in (0, 99):
                flat = np.full((*size, channels), level, np.uint8)
                _score(copy, flat, flat)
                _score(copy, image if optional.against_original else flat, flat + 9)
    levels = list(optional.levels)
    require(levels == sorted(levels, reverse=True), "levels must run from the highest down")
    require(optional.observe or not optional.figures, "figures needs observe")
    require(optional.observe or not optional.caption, "caption needs observe")
    seen = [_observed(metric, pixels) for pixels in (image, damaged)]
    if optional.caption:
        require(isinstance(optional.caption(seen[0]), str), "caption must return text")
    if optional.figures:
        for labels in ([None, None], [0, 10**6], [0, 0]):
            for name, values in optional.figures([seen[0]] * 2, seen, labels).items():
                sound = np.shape(values) == (2,) and np.isfinite(values).all()
                require(sound, f"the figure {name} must have a finite value for each image")


def _observed(metric: Metric, pixels: Pixels) -> Any:
    """As it comes back from a worker."""
    if not (observe := MetricMembers.of(metric).observe):
        return pixels
    observation = observe(pixels)
    try:
        return pickle.loads(pickle.dumps(observation))
    except Exception as error:
        raise AssertionError(f"what it observes cannot be pickled: {describe(error)}") from error


def _score(metric: Metric, reference: Pixels, result: Pixels) -> float:
    given = reference.copy(), result.copy()
    score = metric.score(*(_observed(metric, pixels) for pixels in given))
    unchanged = np.array_equal(given[0], reference) and np.array_equal(given[1], result)
    require(unchanged, "it changed the pixels that it was given: copy them first")
    try:
        return as_score(score, f"for an image of shape {result.shape}, it")
    except Error as error:
        raise AssertionError(error.message) from None
