"""Builds sweep.json: each job's figures, and which jobs are worth choosing."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from statistics import fmean
from typing import Any

import numpy as np

from tfrecipes.base.text import redact
from tfrecipes.engine.job import Job
from tfrecipes.tools.sweeps.jobs import JobOutcome, SweepJob
from tfrecipes.tools.sweeps.measure import Measurement, Scores

Report = dict[str, Any]  # the content of sweep.json
JobRow = dict[str, Any]  # one of its jobs
Interval = dict[str, Any]  # mean, low and high; one image gives no low or high

CAVEAT = (
    "PSNR and SSIM compare each image with its pixels before encoding, "
    "so quality is comparable only at one resolution."
)


def compare(output: str, jobs: list[SweepJob], outcomes: dict[str, JobOutcome]) -> Report:
    """Return the report of a sweep, from the outcomes of its jobs by name."""
    rows = [_row(output, job, outcomes) for job in jobs]
    scored = scored_rows(rows)
    valid = {job.name: job.prepared.job for job in jobs if job.prepared}
    metric = next(iter(valid.values())).metric
    comparison = _Comparison(scored, valid, outcomes, metric.optional.against_original)
    for row in scored:
        row["pareto"] = not any(comparison.beats(other, row) for other in scored)
        row["ties"] = [other["name"] for other in scored if comparison.ties(row, other)]
    notes = (note for outcome in outcomes.values() for note in outcome.scores.notes)
    return {
        "format_version": 1,
        "note": CAVEAT,
        "metric": {
            "name": metric.name,
            "against_original": metric.optional.against_original,
            "notes": list(dict.fromkeys(map(redact, notes))),
        },
        "choices": comparison.choices(metric.name, metric.optional.levels),
        "recommended": comparison.recommended(metric.optional.levels),
        "jobs": rows,
    }


def scored_rows(rows: list[JobRow]) -> list[JobRow]:
    """Return the jobs that have a score and do not repeat another job."""
    return [row for row in rows if "score" in row and not row.get("same_as")]


def _row(output: str, job: SweepJob, outcomes: dict[str, JobOutcome]) -> JobRow:
    """Return one job's row, without the columns that compare it with others."""
    values = {key: redact(value) for key, value in job.values.items()}
    row: JobRow = {"name": job.name, "values": values, "command": job.command(output)}
    outcome = outcomes.get((job.same_as or job).name, JobOutcome(error=job.error))
    if job.same_as:
        row["same_as"] = job.same_as.name
    if (result := outcome.result) is None:
        assert outcome.error
        return row | {
            "status": "failed",
            "error": outcome.error.message,
            "hint": outcome.error.hint,
        }
    assert job.prepared
    settings = job.prepared.job.settings
    row |= {
        "status": "projected" if result.dry_run else "done",
        "output": result.output,
        "records": result.records,
        "rejected": result.rejected,
        "bytes": result.bytes,
        "bytes_error": result.bytes_error,
        "input_bytes": result.input_bytes,
        "ratio": result.bytes / max(1, result.input_bytes),
        "seconds": result.seconds,
        "quality": result.quality,
        "quality_chosen": bool(settings.budget) or settings.min_score is not None,
        "pareto": False,
    }
    if outcome.measurements and outcome.scores.by_sample:
        row |= _measured_columns(outcome.measurements) | _score_columns(outcome.scores)
    return row


def _measured_columns(sample: list[Measurement]) -> JobRow:
    return {
        "sample": len(sample),
        "mean_pixels": round(fmean(m.size[0] * m.size[1] for m in sample)),
        "convert_rate": 1 / max(1e-9, fmean(m.convert_seconds for m in sample)),
        "decode_rate": 1 / max(1e-9, fmean(m.decode_seconds for m in sample)),
        "psnr": {"mean": fmean(m.psnr for m in sample), "worst": min(m.psnr for m in sample)},
        "ssim": {"mean": fmean(m.ssim for m in sample), "worst": min(m.ssim for m in sample)},
        "worst_image": redact(min(sample, key=lambda m: m.ssim).name),
    }


def _score_columns(job_scores: Scores) -> JobRow:
    scores = list(job_scores.by_sample.values())
    return {
        "score": mean_interval(scores) | {"worst": min(scores), "sample": len(scores)},
        "figures": {
            name: mean_interval(values) | {"share": np.asarray(values).dtype == bool}
            for name, values in job_scores.figures.items()
        },
    }


class _Comparison:
    """Compares the scored jobs of a sweep with each other."""

    def __init__(
        self,
        rows: list[JobRow],
        jobs: dict[str, Job],
        outcomes: dict[str, JobOutcome],
        against_original: bool,
    ) -> None:
        self._rows, self._against_original = rows, against_original
        self._settings = [jobs[row["name"]].settings for row in rows]
        self._scores = {name: outcome.scores.by_sample for name, outcome in outcomes.items()}

    def _resolution(self, row: JobRow) -> int:
        """Return a job's mean pixel count, or 0 if scores are comparable across resolutions."""
        return 0 if self._against_original else int(row["mean_pixels"])

    def beats(self, one: JobRow, other: JobRow) -> bool:
        """Return whether `one` is smaller or scores higher, and is worse in neither way."""
        if self._resolution(one) != self._resolution(other):
            return False
        gains = other["bytes"] - one["bytes"], one["score"]["mean"] - other["score"]["mean"]
        return bool(min(gains) >= 0 and max(gains) > 0)

    def ties(self, one: JobRow, other: JobRow) -> bool:
        """Return whether two jobs' paired score difference is not statistically significant."""
        if one is other or self._resolution(one) != self._resolution(other):
            return False
        gap = paired_difference(self._scores[one["name"]], self._scores[other["name"]])
        return gap is not None and _includes_zero(gap)

    def choices(self, metric: str, levels: tuple[float, ...]) -> list[JobRow]:
        """Return the smallest job that reaches each level, at each resolution."""
        choices: dict[str, JobRow] = {}
        for resolution in sorted(set(map(self._resolution, self._rows))):
            comparable = [row for row in self._rows if self._resolution(row) == resolution]
            for level in levels:
                if good := [row for row in comparable if row["score"]["mean"] >= level]:
                    best = min(good, key=itemgetter("bytes"))
                    choice = {metric: level, "name": best["name"], "bytes": best["bytes"]}
                    choices.setdefault(best["name"], choice)
        return list(choices.values())

    def recommended(self, levels: tuple[float, ...]) -> JobRow | None:
        """Return the smallest job that reaches `min_score`, or else that ties with the best.

        Return None if the jobs are not alternatives, or if the metric's levels are the advice.
        """
        resolutions = set(map(self._resolution, self._rows))
        if len(resolutions) != 1 or len({settings.input for settings in self._settings}) != 1:
            return None
        best = max(self._rows, key=lambda row: (row["score"]["mean"], -row["bytes"]))
        targets = {settings.min_score for settings in self._settings}
        target = targets.pop() if len(targets) == 1 else None
        if target is None and levels:
            return None
        good = [r for r in self._rows if target is not None or r is best or self.ties(r, best)]
        chosen = min(good, key=itemgetter("bytes"))
        return {
            **{key: chosen[key] for key in ("name", "bytes", "command")},
            "min_score": target,
            "best": best["name"],
            "behind_best": paired_difference(
                self._scores[best["name"]], self._scores[chosen["name"]]
            ),
        }


def mean_interval(values: Sequence[float]) -> Interval:
    """Return the mean of a sample, with its confidence interval of about 95%."""
    array, count = np.asarray(values), len(values)
    centre = mean = float(array.mean())
    if array.dtype == bool:  # Wilson's interval: 20 out of 20 does not prove 100%
        centre = (mean * count + 2) / (count + 4)
        error = 2 * math.sqrt(mean * (1 - mean) * count + 1) / (count + 4)
    elif count > 1:
        error = 2 * float(array.std(ddof=1)) / math.sqrt(count)
    else:
        return {"mean": mean, "low": None, "high": None}
    return {"mean": mean, "low": centre - error, "high": centre + error}


def paired_difference(one: Mapping[Any, float], other: Mapping[Any, float]) -> Interval | None:
    """Return the mean difference in score, image by image, or None if no image is shared.

    Pairing cancels how hard each image is.
    """
    differences = [
        score - other[sample_id] for sample_id, score in one.items() if sample_id in other
    ]
    return mean_interval(differences) if differences else None


def _includes_zero(interval: Interval) -> bool:
    return bool(
        interval["mean"] == 0
        if interval["low"] is None
        else interval["low"] <= 0 <= interval["high"]
    )
