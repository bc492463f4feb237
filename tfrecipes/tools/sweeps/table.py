"""Formats a sweep's report as tables and advice, for the terminal and the page alike."""

import math
from collections.abc import Iterator
from itertools import groupby

from tfrecipes.base.text import count, format_duration, format_size, redact, table
from tfrecipes.imaging.metrics import IDENTICAL
from tfrecipes.tools.sweeps.compare import Interval, JobRow, Report, scored_rows
from tfrecipes.tools.sweeps.measure import PIXEL_METRICS

HEADINGS = [
    "",
    "job",
    "size",
    "of input",
    "time",
    "write/s",
    "decode/s",
    "PSNR",
    "worst",
    "SSIM",
    "worst",
]
LEGEND = "* is on the Pareto front: no job is both smaller and better. Rates are images a core."


def job_cells(row: JobRow) -> list[str]:
    """Return a job's cells under `HEADINGS`. A failed or repeated job has just name and remark."""
    name = _job_name(row)
    if row.get("same_as"):
        return ["", name, f"the same as {row['same_as']}"]
    if row["status"] == "failed":
        return ["", name, f"failed: {row['error']}"]
    known = [
        _pareto_mark(row),
        name,
        _format_job_size(row),
        f"{row['ratio']:.2f}×",
        format_duration(row["seconds"]),
    ]
    if "ssim" not in row:
        return known + ["-"] * (len(HEADINGS) - len(known))
    return [
        *known,
        *(f"{row[rate]:,.0f}" for rate in ("convert_rate", "decode_rate")),
        *("exact" if value == IDENTICAL else f"{value:.1f}" for value in row["psnr"].values()),
        *(f"{value:.4f}" for value in row["ssim"].values()),
    ]


def _pareto_mark(row: JobRow) -> str:
    return "*" if row["pareto"] else ""


def _job_name(row: JobRow) -> str:
    chosen = row.get("quality_chosen")
    return f"{row['name']} (quality {row['quality']})" if chosen else str(row["name"])


def _format_job_size(row: JobRow) -> str:
    error = f" ±{row['bytes_error'] / max(1, row['bytes']):.0%}"
    return format_size(row["bytes"]) + (error if row["status"] == "projected" else "")


def by_size(rows: list[JobRow]) -> list[JobRow]:
    """Sort jobs from the smallest, with failed ones last."""
    return sorted(rows, key=lambda row: row.get("bytes", math.inf))


def score_cells(report: Report) -> list[list[str]]:
    """Return the chosen metric's table, headings first. Jobs are numbered from the smallest."""
    rows = by_size(scored_rows(report["jobs"]))
    numbers = {row["name"]: number for number, row in enumerate(rows, 1)}
    figures = list(dict.fromkeys(name for row in rows for name in row["figures"]))
    lines = [["", "job", "size", f"{_metric_title(report)} score", *figures, "ties with"]]
    for row in rows:
        values = [
            _format_interval(row["figures"][name]) if name in row["figures"] else "-"
            for name in figures
        ]
        mark = f"{numbers[row['name']]}{_pareto_mark(row)}"
        ties = _format_ranges(sorted(numbers[name] for name in row["ties"]))
        lines.append(
            [
                mark,
                _job_name(row),
                _format_job_size(row),
                _format_interval(row["score"]),
                *values,
                ties or "-",
            ]
        )
    return lines


def _metric_title(report: Report) -> str:
    name = str(report["metric"]["name"])
    return name.upper() if name in PIXEL_METRICS else name


def _format_interval(interval: Interval) -> str:
    mean, low, high = interval["mean"], interval["low"], interval["high"]
    if interval.get("share"):
        return f"{mean:.1%} ({100 * low:.0f}-{100 * high:.0f})"
    if low is None or low == high:
        return f"{mean + 0:.4g}"
    decimals = min(8, max(0, 1 - math.floor(math.log10(high - mean or 1))))  # two of the error's
    return f"{mean:.{decimals}f} ±{high - mean:.{decimals}f}"


def _format_ranges(numbers: list[int]) -> str:
    """Write sorted numbers with ranges, such as `2,4-6` for 2, 4, 5 and 6."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def score_legend(report: Report) -> list[str]:
    """Return the lines that explain the chosen metric's table."""
    sample = max(row["score"]["sample"] for row in scored_rows(report["jobs"]))
    reference = "original" if report["metric"]["against_original"] else "pixels before encoding"
    return [
        f"Scores are of {count(sample, 'image')}, each against its {reference}. Higher is better.",
        "Ranges hold about 19 times in 20. Jobs that tie cannot be told apart on this sample.",
        *report["metric"]["notes"],
    ]


def advice(report: Report) -> Iterator[str]:
    """Yield the sentences that say which job to choose."""
    metric, title = report["metric"]["name"], _metric_title(report)
    for choice in report["choices"]:
        level = f"{choice[metric]:.2f}" if metric == "ssim" else f"{choice[metric]:g}"
        size = format_size(choice["bytes"])
        yield f"Smallest with mean {title} {level} or more: {choice['name']} ({size})"
    if chosen := report["recommended"]:
        rows = by_size(scored_rows(report["jobs"]))
        gap = chosen["behind_best"]
        if chosen["min_score"] is None and chosen["name"] == rows[0]["name"] and gap["mean"]:
            yield "Even the smallest job ties with the best: the sample may be too small to choose."
        size = format_size(chosen["bytes"])
        yield f"Recommended: {chosen['name']} ({size}). {_recommendation_reason(chosen)}"
    elif not report["choices"] and metric not in PIXEL_METRICS and scored_rows(report["jobs"]):
        yield "No job is recommended: the scores of these jobs do not allow one choice."


def _recommendation_reason(chosen: JobRow) -> str:
    """Return the sentence that says why a job is recommended."""
    if chosen["min_score"] is not None:
        return f"It is the smallest job that reaches min_score={chosen['min_score']:g}."
    if chosen["best"] == chosen["name"]:
        return "It has the best score, and no smaller job ties with it."
    return (
        f"It is the smallest job that ties with the best, {chosen['best']}, "
        f"and scores {_format_interval(chosen['behind_best'])} less."
    )


def sweep_lines(report: Report, page: str) -> list[str]:
    """Return the report as lines for the terminal. `page` is the path of sweep.html."""
    rows = [job_cells(row) for row in sorted(report["jobs"], key=lambda row: row.get("bytes", 0))]
    full = [row for row in rows if len(row) == len(HEADINGS)]
    remarks = [f"   {name}: {remark}" for _, name, remark, *rest in rows if not rest]
    lines = table([HEADINGS, *full], right=range(2, len(HEADINGS))) if full else []
    lines = ["", *lines, *remarks, "", LEGEND, report["note"]]
    if report["metric"]["name"] != "ssim" and scored_rows(report["jobs"]):
        scores = score_cells(report)
        lines += ["", *table(scores, right=range(2, len(scores[0]))), "", *score_legend(report)]
    where = redact(f"Plots, crops and commands: {page}")
    if chosen := report["recommended"]:
        return [*lines, where, "", *advice(report), chosen["command"]]
    return [*lines, *advice(report), where]
