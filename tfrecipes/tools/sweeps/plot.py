"""Size against quality, as inline SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape
from typing import Any

from tfrecipes.base.text import format_size, printable
from tfrecipes.imaging.metrics import IDENTICAL

Row = dict[str, Any]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 310, 54, 26, 22, 42
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")


def series_of(rows: list[Row]) -> dict[str, list[Row]]:
    """Jobs that differ in quality alone lie on one line."""
    series = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["bytes"]):
        others = [f"{k}={v}" for k, v in row["values"].items() if k not in ("quality", "budget")]
        series[", ".join(others) or "all jobs"].append(row)
    return dict(sorted(series.items()))


def plot(rows: list[Row], metric: str) -> str:
    shown = [row for row in rows if metric == "ssim" or row["psnr"]["mean"] < IDENTICAL]
    if not shown:
        return ""
    sizes, scores = [max(1, row["bytes"]) for row in shown], [row[metric]["mean"] for row in shown]
    logarithmic = max(sizes) > 8 * min(sizes)
    x = _scale(sizes, _LEFT, _WIDTH - _RIGHT, math.log if logarithmic else float)
    y = _scale(scores, _HEIGHT - _BOTTOM, _TOP, float)
    title = "mean SSIM" if metric == "ssim" else "mean PSNR (dB)"
    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="size against {title}">']
    for tick in _ticks(min(sizes), max(sizes), logarithmic):
        parts.append(f'<path class="grid" d="M{x(tick):.1f} {_TOP}V{_HEIGHT - _BOTTOM}"/>')
        parts.append(_text(x(tick), _HEIGHT - _BOTTOM + 16, format_size(tick), "middle"))
    for tick in _ticks(min(scores), max(scores), False):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 6, y(tick) + 4, f"{tick:.5g}", "end"))
    parts.append(_text(_LEFT, 12, title, "start"))
    parts.append(_text(_WIDTH / 2, _HEIGHT - 6, "size" + " (log scale)" * logarithmic, "middle"))
    for number, members in enumerate(series_of(rows).values()):
        points = [
            (row, x(max(1, row["bytes"])), y(row[metric]["mean"]))
            for row in members
            if row in shown
        ]
        parts += _line(points, COLOURS[number % len(COLOURS)])
    return "".join(parts) + "</svg>"


def _line(points: list[tuple[Row, float, float]], colour: str) -> Iterator[str]:
    path = " ".join(f"{x:.1f},{y:.1f}" for _, x, y in points)
    yield f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
    for row, x, y in points:
        fill = colour if row["pareto"] else "var(--paper)"
        yield (
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" style="fill:{fill}" stroke="{colour}" '
            f'stroke-width="2"><title>{escape(printable(row["name"]))}</title></circle>'
        )
        if row["psnr"]["mean"] < IDENTICAL and row["quality"]:
            yield _text(x - 6, y - 6, f"q{row['quality']}", "end")


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _scale(
    values: list[float], start: float, stop: float, warp: Callable[[float], float]
) -> Callable[[float], float]:
    low, high = warp(min(values)), warp(max(values))
    if low == high:
        return lambda value: (start + stop) / 2
    return lambda value: start + (0.08 + 0.86 * (warp(value) - low) / (high - low)) * (stop - start)


def _ticks(low: float, high: float, logarithmic: bool) -> list[float]:
    if low == high:
        return [low]
    if logarithmic:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = [float(m * 10**p) for p in powers for m in (1, 2, 5) if low <= m * 10**p <= high]
        return ticks[:: 1 + len(ticks) // 7]
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= 5)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
