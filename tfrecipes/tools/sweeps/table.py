"""A sweep's figures as cells, for the terminal and the page alike."""

import math
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tfrecipes.base.text import count, format_duration, format_size, redact, table
from tfrecipes.imaging.metrics import IDENTICAL
from tfrecipes.tools.sweeps.compare import Row, measured
from tfrecipes.tools.sweeps.judge import COLUMNS
from tfrecipes.tools.sweeps.ranges import Range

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


def cells(row: dict[str, Any]) -> list[str]:
    """Just three, with a remark in the third, for a job that has no figures of its own."""
    name = _name(row)
    if row.get("same_as") or row["status"] == "failed":
        remark = (
            f"the same as {row['same_as']}" if row.get("same_as") else f"failed: {row['error']}"
        )
        return ["", name, remark]
    known = [
        "*" * row["pareto"],
        name,
        _size(row),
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


def _name(row: Row) -> str:
    chosen = row.get("quality_chosen")
    return f"{row['name']} (quality {row['quality']})" if chosen else str(row["name"])


def _size(row: Row) -> str:
    error = f" ±{row['bytes_error'] / max(1, row['bytes']):.0%}"
    return format_size(row["bytes"]) + (error if row["status"] == "projected" else "")


def by_size(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.get("bytes", math.inf))


def score_cells(report: dict[str, Any]) -> list[list[str]]:
    """The chosen metric's table, headings first. Its rows are numbered from the smallest."""
    rows = by_size(measured(report["jobs"]))
    numbers = {row["name"]: number for number, row in enumerate(rows, 1)}
    figures = list(dict.fromkeys(name for row in rows for name in row["figures"]))
    lines = [["", "job", "size", f"{title_of(report)} score", *figures, "ties with"]]
    for row in rows:
        own = [_ranged(row["figures"][name]) if name in row["figures"] else "-" for name in figures]
        mark = f"{numbers[row['name']]}{'*' * row['pareto']}"
        ties = _runs(sorted(numbers[name] for name in row["ties"]))
        lines.append([mark, _name(row), _size(row), _ranged(row["score"]), *own, ties or "-"])
    return lines


def title_of(report: dict[str, Any]) -> str:
    name = str(report["metric"]["name"])
    return name.upper() if name in COLUMNS else name


def _ranged(found: Range) -> str:
    mean, low, high = found["mean"], found["low"], found["high"]
    if found.get("share"):
        return f"{mean:.1%} ({100 * low:.0f}-{100 * high:.0f})"
    if low is None or low == high:
        return f"{mean + 0:.4g}"
    decimals = min(8, max(0, 1 - math.floor(math.log10(high - mean or 1))))  # two of the error's
    return f"{mean:.{decimals}f} ±{high - mean:.{decimals}f}"


def _runs(numbers: list[int]) -> str:
    """2,4-6 for 2, 4, 5 and 6."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def score_legend(report: dict[str, Any]) -> list[str]:
    sample = max(row["score"]["sample"] for row in measured(report["jobs"]))
    reference = "original" if report["metric"]["against_original"] else "pixels before encoding"
    return [
        f"Scores are of {count(sample, 'image')}, each against its {reference}. Higher is better.",
        "Ranges hold about 19 times in 20. Jobs that tie cannot be told apart on this sample.",
        *report["metric"]["notes"],
    ]


def advice(report: dict[str, Any]) -> Iterator[str]:
    metric, title = report["metric"]["name"], title_of(report)
    for choice in report["choices"]:
        level = f"{choice[metric]:.2f}" if metric == "ssim" else f"{choice[metric]:g}"
        size = format_size(choice["bytes"])
        yield f"Smallest with mean {title} {level} or more: {choice['name']} ({size})"
    if chosen := report["recommended"]:
        rows = by_size(measured(report["jobs"]))
        gap = chosen["behind_best"]
        if chosen["min_score"] is None and chosen["name"] == rows[0]["name"] and gap["mean"]:
            yield "Even the smallest job ties with the best: the sample may be too small to choose."
        yield f"Recommended: {chosen['name']} ({format_size(chosen['bytes'])}). {_reason(chosen)}"
    elif not report["choices"] and metric not in COLUMNS and measured(report["jobs"]):
        yield "No job is recommended: the scores of these jobs do not allow one choice."


def _reason(chosen: Row) -> str:
    if chosen["min_score"] is not None:
        return f"It is the smallest job that reaches min_score={chosen['min_score']:g}."
    if chosen["best"] == chosen["name"]:
        return "It has the best score, and no smaller job ties with it."
    return (
        f"It is the smallest job that ties with the best, {chosen['best']}, "
        f"and scores {_ranged(chosen['behind_best'])} less."
    )


def sweep_lines(report: dict[str, Any], page: str) -> list[str]:
    rows = [cells(row) for row in sorted(report["jobs"], key=lambda row: row.get("bytes", 0))]
    full = [row for row in rows if len(row) == len(HEADINGS)]
    remarks = [f"   {row[1]}: {row[2]}" for row in rows if len(row) < len(HEADINGS)]
    lines = table([HEADINGS, *full], right=range(2, len(HEADINGS))) if full else []
    lines = ["", *lines, *remarks, "", LEGEND, report["note"]]
    if report["metric"]["name"] != "ssim" and measured(report["jobs"]):
        scores = score_cells(report)
        lines += ["", *table(scores, right=range(2, len(scores[0]))), "", *score_legend(report)]
    where = redact(f"Plots, crops and commands: {page}")
    if chosen := report["recommended"]:
        return [*lines, where, "", *advice(report), chosen["command"]]
    return [*lines, *advice(report), where]
