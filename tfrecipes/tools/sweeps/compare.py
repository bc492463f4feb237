"""The content of sweep.json: each job's figures, and which jobs are worth choosing."""

from statistics import fmean
from typing import Any

from tfrecipes.base.text import redact
from tfrecipes.engine.output.folder import FORMAT_VERSION
from tfrecipes.tools.sweeps.jobs import SweepJob
from tfrecipes.tools.sweeps.launch import Outcome
from tfrecipes.tools.sweeps.measure import Measurement

Row = dict[str, Any]

CAVEAT = (
    "PSNR and SSIM compare each image with its pixels before encoding, "
    "so quality is comparable only at one resolution."
)
_SSIM_LEVELS = (0.99, 0.97, 0.95, 0.9)


def compare(output: str, jobs: list[SweepJob], outcomes: dict[str, Outcome]) -> dict[str, Any]:
    rows = [_row(output, job, outcomes) for job in jobs]
    rivals = measured(rows)
    for row in rivals:
        row["pareto"] = not any(_beats(other, row) for other in rivals)
    return {
        "format_version": FORMAT_VERSION,
        "note": CAVEAT,
        "choices": _choices(rivals),
        "jobs": rows,
    }


def measured(rows: list[Row]) -> list[Row]:
    return [row for row in rows if "ssim" in row and not row.get("same_as")]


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
        "pareto": False,
    }
    return row | _quality(outcome.measurements) if outcome.measurements else row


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


def _beats(one: Row, other: Row) -> bool:
    mine, theirs = ((-row["bytes"], row["ssim"]["mean"]) for row in (one, other))
    alike = one["mean_pixels"] == other["mean_pixels"]
    return alike and mine != theirs and mine[0] >= theirs[0] and mine[1] >= theirs[1]


def _choices(rows: list[Row]) -> list[Row]:
    """At each resolution, the smallest job that reaches each level of quality."""
    choices: dict[str, Row] = {}
    for pixels in sorted({row["mean_pixels"] for row in rows}):
        for level in _SSIM_LEVELS:
            good = [r for r in rows if r["mean_pixels"] == pixels and r["ssim"]["mean"] >= level]
            if good:
                best = min(good, key=lambda row: row["bytes"])
                choice = {"ssim": level, "name": best["name"], "bytes": best["bytes"]}
                choices.setdefault(best["name"], choice)
    return list(choices.values())
