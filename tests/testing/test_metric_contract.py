"""`check_metric` passes the built-in metrics, and names what a wrong one does."""

import itertools
from dataclasses import make_dataclass

import numpy as np
import pytest

from tfrecipes.builtin.metrics import Psnr, Ssim
from tfrecipes.testing import check_metric


def error(self, reference, result):
    return np.abs(np.subtract(reference, result, dtype=float)).mean()


def closeness(self, reference, result):
    return -error(self, reference, result)


def blanks_its_argument(self, reference, result):
    score = closeness(self, reference, result)
    result[:] = 1
    return score


@pytest.mark.parametrize("metric", [Ssim, Psnr])
def test_built_in_metrics_keep_the_contract(metric):
    check_metric(metric())


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"score": error}, "higher is better"),
        ({"score": lambda *a: closeness(*a) or float("inf")}, "not a finite number"),
        ({"score": lambda *a, n=itertools.count(): closeness(*a) - next(n)}, "two scores"),  # noqa: B008
        ({"score": blanks_its_argument}, "changed the pixels"),
        ({"observe": lambda self, pixels: (row for row in pixels)}, "cannot be pickled"),
        ({"levels": (1, 2)}, "highest down"),
        ({"caption": str}, "needs observe"),
        ({"observe": lambda _, p: p.mean(), "figures": lambda *_: {"x": [1]}}, "for each image"),
    ],
)
def test_a_wrong_metric_fails(members, message):
    metric = make_dataclass("Wrong", [], namespace={"score": closeness} | members)
    with pytest.raises(AssertionError, match=message):
        check_metric(metric())
