"""From scores to ranges, ties, the front and the advice, with figures worked out by hand."""

import itertools
import json
import math
import xml.etree.ElementTree as ElementTree
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from tfrecipes import ConfigError, Result
from tfrecipes.tools.sweeps.compare import compare, mean_interval
from tfrecipes.tools.sweeps.jobs import JobOutcome, plan_sweep
from tfrecipes.tools.sweeps.measure import Measurement, Scores, WorstImage
from tfrecipes.tools.sweeps.page import sweep_page
from tfrecipes.tools.sweeps.plot import plot
from tfrecipes.tools.sweeps.table import score_cells, sweep_lines


@dataclass(frozen=True)
class Whole:
    against_original = True


def report_of(arguments, *jobs, metric=None):
    """Each job is its bytes, the side of its images, and their scores."""
    output, planned = plan_sweep(arguments)
    outcomes, crop = {}, np.zeros((2, 2, 3), np.uint8)
    for job, (size, side, scores) in zip(planned, jobs, strict=True):
        own = job.prepared.job
        if metric:
            plugin = replace(own.metric.with_instance(metric), name="whole")
            job.prepared = job.prepared._replace(job=replace(own, metric=plugin))
        result = Result("out", len(scores), 0, size, 1000, 1, own.settings.quality or 50)
        sample = [Measurement("a", 0, (side, side), 30, 0.9, 1, 1, crop, crop)]
        outcomes[job.name] = JobOutcome(result, None, sample, Scores(dict(enumerate(scores))))
    return compare(output, planned, outcomes), outcomes


def test_a_range_is_two_standard_errors_and_a_share_has_wilsons():
    error = 2 * math.sqrt(5 / 3) / 2
    assert mean_interval([1, 2, 3, 4]) == pytest.approx(
        {"mean": 2.5, "low": 2.5 - error, "high": 2.5 + error}
    )
    assert mean_interval([True] * 16) == pytest.approx({"mean": 1, "low": 0.8, "high": 1})
    assert mean_interval([0.5]) == {"mean": 0.5, "low": None, "high": None}


def test_the_smallest_job_that_ties_with_the_best_is_recommended():
    report, _ = report_of(
        ["quality=20,40,60,80"],
        (100, 8, [9, 19, 29, 39]),  # its range overlaps the best's, but each image is worse
        (200, 8, [11, 19, 30, 39]),
        (300, 16, [10, 20, 30, 40]),
        (400, 32, [0, 10, 20, 30]),
        metric=Whole(),
    )
    assert [row["pareto"] for row in report["jobs"]] == [True, True, True, False]
    assert report["jobs"][2]["ties"] == ["quality=40"] and not report["choices"]
    assert [row[-1] for row in score_cells(report)[1:]] == ["2", "1,3", "2", "-"]
    *_, reason, command = sweep_lines(report, "page")
    assert "ties with the best, quality=60, and scores 0.25 ±0.96 less" in reason
    assert command == "tfrecipes quality=40" == report["recommended"]["command"]
    json.dumps(report, allow_nan=False)


def test_a_sample_that_tells_no_job_from_the_best_is_called_small():
    report, _ = report_of(["quality=20,40"], (100, 8, [0, 5]), (200, 8, [5, 5]), metric=Whole())
    assert "sample may be too small" in sweep_lines(report, "page")[-3]


def test_pixel_metrics_compare_at_one_resolution_and_advise_by_levels():
    jobs = (100, 8, [41, 41]), (200, 16, [36, 36]), (300, 16, [35, 36])
    report, _ = report_of(["quality=20,40,60", "metric=psnr"], *jobs)
    assert [row["pareto"] for row in report["jobs"]] == [True, True, False]
    assert [row["ties"] for row in report["jobs"]] == [[], ["quality=60"], ["quality=40"]]
    assert report["recommended"] is None and report["choices"] == [
        {"psnr": 40, "name": "quality=20", "bytes": 100},
        {"psnr": 35, "name": "quality=40", "bytes": 200},
    ]
    assert "Smallest with mean PSNR 40 or more: quality=20 (100 B)" in sweep_lines(report, "page")


def test_of_jobs_that_reach_one_min_score_the_smallest_is_recommended():
    jobs = (200, 8, [0.99, 0.99]), (100, 8, [0.9, 0.9])
    report, _ = report_of(["format=jpeg,webp", "min_score=0.9"], *jobs)
    assert report["recommended"]["name"] == "format=webp"
    report, _ = report_of(["min_score=0.99,0.9"], *jobs)
    assert report["recommended"] is None and not any("same_as" in row for row in report["jobs"])


def test_jobs_on_different_inputs_are_not_alternatives():
    Path("a").touch(), Path("b").touch()
    jobs = (100, 8, [1, 1]), (200, 8, [1, 1])
    report, _ = report_of(["input=a,b", "reader=tfrecord"], *jobs, metric=Whole())
    assert report["recommended"] is None
    assert any("No job is recommended" in line for line in sweep_lines(report, "page"))


def test_a_sweep_has_one_metric():
    with pytest.raises(ConfigError, match="share one metric"):
        plan_sweep(["metric=ssim,psnr"])


def test_names_captions_and_notes_stay_text_on_the_page():
    report, outcomes = report_of(["quality=20"], (100, 8, [1]), metric=Whole())
    report["metric"]["notes"] = ["<i>note"]
    outcomes["job"].scores.worst = [
        WorstImage("<i>name", 1, [b"\xff\xd8\xff"] * 2, ["<i>said", ""])
    ]
    page = sweep_page(report, outcomes)
    assert "<i>" not in page and all(f"&lt;i&gt;{w}" in page for w in ("note", "name", "said"))


@pytest.mark.parametrize("count", [6, 150])
def test_labels_keep_clear_of_each_other_and_of_the_dots(count):
    rng = np.random.default_rng(0)
    rows = [
        {"name": str(n), "values": {"format": n % 3}, "quality": 100 - n % 99, "pareto": n % 2}
        | {"bytes": 1000 + 500 * (n // 2), "psnr": {"mean": 30 + n // 2 % 9 + rng.random() / 50}}
        for n in range(count)
    ]
    svg = ElementTree.fromstring(plot(rows, "psnr", "PSNR"))
    labels = [
        (float(t.get("x")), float(t.get("y")) - 10, float(t.get("textLength")), 12)
        for t in svg.findall("text[@class='label']")
    ]
    dots = [(float(c.get("cx")) - 5, float(c.get("cy")) - 5, 10, 10) for c in svg.findall("circle")]
    assert len(dots) == count and len(labels) >= min(count, 30)
    for a, b in [*itertools.combinations(labels, 2), *itertools.product(labels, dots)]:
        assert any(a[n] + a[n + 2] <= b[n] or b[n] + b[n + 2] <= a[n] for n in (0, 1))
