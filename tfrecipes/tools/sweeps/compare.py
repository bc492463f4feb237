"""The content of sweep.json: each job's figures, and which jobs are worth choosing."""

from statistics import fmean
from typing import Any

import numpy as np

from tfrecipes.base.text import redact
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import FORMAT_VERSION
from tfrecipes.tools.sweeps.jobs import SweepJob
from tfrecipes.tools.sweeps.judge import Verdict
from tfrecipes.tools.sweeps.launch import Outcome
from tfrecipes.tools.sweeps.measure import Measurement
from tfrecipes.tools.sweeps.ranges import difference, includes_zero, mean_range

Row = dict[str, Any]

CAVEAT = (
    "PSNR and SSIM compare each image with its pixels before encoding, "
    "so quality is comparable only at one resolution."
)


def compare(output: str, jobs: list[SweepJob], outcomes: dict[str, Outcome]) -> dict[str, Any]:
    rows = [_row(output, job, outcomes) for job in jobs]
    rivals = measured(rows)
    sound = {job.name: job.prepared.job for job in jobs if job.prepared}
    metric = next(iter(sound.values())).metric
    contest = _Contest(rivals, sound, outcomes, metric.optional.against_original)
    for row in rivals:
        row["pareto"] = not any(contest.beats(other, row) for other in rivals)
        row["ties"] = [other["name"] for other in rivals if contest.ties(row, other)]
    notes = (note for outcome in outcomes.values() for note in outcome.verdict.notes)
    return {
        "format_version": FORMAT_VERSION,
        "note": CAVEAT,
        "metric": {
            "name": metric.name,
            "against_original": metric.optional.against_original,
            "notes": list(dict.fromkeys(map(redact, notes))),
        },
        "choices": contest.choices(metric.name, metric.optional.levels),
        "recommended": contest.recommended(metric.optional.levels),
        "jobs": rows,
    }


def measured(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "score" in row and not row.get("same_as")]


def _row(output: str, job: SweepJob, outcomes: dict[str, Outcome]) -> Row:
    values = {key: redact(value) for key, value in job.values.items()}
    row: Row = {"name": job.name, "values": values, "command": job.command(output)}
    outcome = outcomes.get((job.same_as or job).name, Outcome(error=job.error))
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
    if outcome.measurements and outcome.verdict.scores:
        row |= _quality(outcome.measurements) | _scores(outcome.verdict)
    return row


def _quality(sample: list[Measurement]) -> Row:
    return {
        "sample": len(sample),
        "mean_pixels": round(fmean(m.size[0] * m.size[1] for m in sample)),
        "convert_rate": 1 / max(1e-9, fmean(m.convert_seconds for m in sample)),
        "decode_rate": 1 / max(1e-9, fmean(m.decode_seconds for m in sample)),
        "psnr": {"mean": fmean(m.psnr for m in sample), "worst": min(m.psnr for m in sample)},
        "ssim": {"mean": fmean(m.ssim for m in sample), "worst": min(m.ssim for m in sample)},
        "worst_image": redact(min(sample, key=lambda m: m.ssim).name),
    }


def _scores(verdict: Verdict) -> Row:
    scores = list(verdict.scores.values())
    return {
        "score": mean_range(scores) | {"worst": min(scores), "sample": len(scores)},
        "figures": {
            name: mean_range(values) | {"share": np.asarray(values).dtype == bool}
            for name, values in verdict.figures.items()
        },
    }


class _Contest:
    def __init__(
        self, rows: list[Row], jobs: dict[str, Job], outcomes: dict[str, Outcome], any_size: bool
    ) -> None:
        self._rows, self._any_size = rows, any_size
        self._settings = [jobs[row["name"]].settings for row in rows]
        self._scores = {name: outcome.verdict.scores for name, outcome in outcomes.items()}

    def _scale(self, row: Row) -> int:
        """Scores are comparable between the jobs for which this is equal."""
        return 0 if self._any_size else int(row["mean_pixels"])

    def beats(self, one: Row, other: Row) -> bool:
        mine, theirs = ((-row["bytes"], row["score"]["mean"]) for row in (one, other))
        alike = self._scale(one) == self._scale(other)
        return alike and mine != theirs and mine[0] >= theirs[0] and mine[1] >= theirs[1]

    def ties(self, one: Row, other: Row) -> bool:
        if one is other or self._scale(one) != self._scale(other):
            return False
        gap = difference(self._scores[one["name"]], self._scores[other["name"]])
        return gap is not None and includes_zero(gap)

    def choices(self, metric: str, levels: tuple[float, ...]) -> list[Row]:
        """At each resolution, the smallest job that reaches each level."""
        choices: dict[str, Row] = {}
        for scale in sorted(set(map(self._scale, self._rows))):
            alike = [row for row in self._rows if self._scale(row) == scale]
            for level in levels:
                if good := [row for row in alike if row["score"]["mean"] >= level]:
                    best = min(good, key=_size)
                    choice = {metric: level, "name": best["name"], "bytes": best["bytes"]}
                    choices.setdefault(best["name"], choice)
        return list(choices.values())

    def recommended(self, levels: tuple[float, ...]) -> Row | None:
        """None where the jobs are not alternatives, or where the metric's levels are the advice."""
        scales = set(map(self._scale, self._rows))
        if len(scales) != 1 or len({settings.input for settings in self._settings}) != 1:
            return None
        best = max(self._rows, key=lambda row: (row["score"]["mean"], -row["bytes"]))
        targets = {settings.min_score for settings in self._settings}
        target = targets.pop() if len(targets) == 1 else None
        if target is None and levels:
            return None
        good = [r for r in self._rows if target is not None or r is best or self.ties(r, best)]
        chosen = min(good, key=_size)
        return {
            **{key: chosen[key] for key in ("name", "bytes", "command")},
            "min_score": target,
            "best": best["name"],
            "behind_best": difference(self._scores[best["name"]], self._scores[chosen["name"]]),
        }


def _size(row: Row) -> int:
    return int(row["bytes"])
