"""A sweep's figures as cells, for the terminal and the page alike."""

from collections.abc import Iterator
from typing import Any

from tfrecipes.base.table import table
from tfrecipes.base.text import format_duration, format_size
from tfrecipes.imaging.metrics import IDENTICAL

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
    name = row["name"] + (
        f" (quality {row['quality']})" if "budget" in row["values"] and row.get("quality") else ""
    )
    if row.get("same_as") or row["status"] == "failed":
        remark = (
            f"the same as {row['same_as']}" if row.get("same_as") else f"failed: {row['error']}"
        )
        return ["", name, remark]
    size = format_size(row["bytes"])
    if row["status"] == "projected":
        size += f" ±{row['bytes_error'] / max(1, row['bytes']):.0%}"
    known = [
        "*" * row["pareto"],
        name,
        size,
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


def advice(report: dict[str, Any]) -> Iterator[str]:
    for choice in report["choices"]:
        size = format_size(choice["bytes"])
        yield f"Smallest with mean SSIM {choice['ssim']:.2f} or more: {choice['name']} ({size})"


def sweep_lines(report: dict[str, Any]) -> list[str]:
    rows = [cells(row) for row in sorted(report["jobs"], key=lambda row: row.get("bytes", 0))]
    full = [row for row in rows if len(row) == len(HEADINGS)]
    remarks = [f"   {row[1]}: {row[2]}" for row in rows if len(row) < len(HEADINGS)]
    lines = table([HEADINGS, *full], right=range(2, len(HEADINGS))) if full else []
    return ["", *lines, *remarks, "", LEGEND, report["note"], *advice(report)]
