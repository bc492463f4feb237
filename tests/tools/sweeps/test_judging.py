"""Sweeps with a metric of the user's own."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from helpers import encode, save

import tfrecipes
from tfrecipes.cli.sweep import sweep
from tfrecipes.config.registry import registry


@dataclass(frozen=True)
class Width:
    """Loses a point for each column that is lost, and logs whom it was shown to."""

    fails_at: int = 0
    against_original = True

    def observe(self, pixels):
        assert pixels.dtype == np.uint8 and pixels.shape[2] == 3
        with open("observed", "a") as log:
            print(os.getpid(), pixels.shape[1], file=log)
        if pixels.shape[1] == self.fails_at:
            raise tfrecipes.DataError("too hard")
        return pixels.shape[1]

    def score(self, reference, result):
        return result - reference


@pytest.fixture(autouse=True)
def width(monkeypatch):
    registry._load()
    monkeypatch.setattr(registry, "_registrations", dict(registry._registrations))
    registry.add_metric("width", Width)
    cloudpickle.register_pickle_by_value(sys.modules[__name__])  # workers cannot import tests
    for side in (20, 30):
        save(f"in/a/{side}.png", encode(np.full((side, side), side * 999, np.uint16), "PNG"))


JOB = ["input=in", "output=out", "transforms=[resize]", "metric=width", "workers=1"]


def test_one_worker_serves_every_job_and_sees_each_original_once():
    assert sweep([*JOB, "resize.size=8,12,16", "metric.fails_at=16"], []) == 1
    small, large, failed = json.loads(Path("out/sweep.json").read_text())["jobs"]
    assert small["score"] == {"mean": -17, "low": -27, "high": -7, "worst": -22, "sample": 2}
    assert large["score"]["mean"] == -13 and large["pareto"]
    assert "metric width (python) failed: too hard" in failed["error"]
    workers, widths = zip(*map(str.split, Path("observed").read_text().splitlines()), strict=True)
    assert len(set(workers)) == widths.count("20") == widths.count("30") == 1


def test_a_metric_that_cannot_work_stops_the_sweep_before_any_conversion():
    with pytest.raises(tfrecipes.Error, match="too hard"):
        sweep([*JOB, "resize.size=8,12", "metric.fails_at=64"], [])
    assert not Path("out").exists()
