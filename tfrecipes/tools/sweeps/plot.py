"""Size against quality, as inline SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from html import escape
from typing import Any, NamedTuple

from tfrecipes.base.text import format_size, printable
from tfrecipes.imaging.metrics import IDENTICAL
from tfrecipes.tools.sweeps.labels import Box, Point, placed

Row = dict[str, Any]

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 310, 58, 26, 22, 42
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#8856e0")
_DASHES = ("none", "6 3", "2 3")  # for when the colours run out
_CHOOSE_QUALITY = ("quality", "budget", "min_score")


class _Mark(NamedTuple):
    row: Row
    at: Point
    series: int


def series_of(rows: list[Row]) -> dict[str, list[Row]]:
    """Jobs that differ in quality alone lie on one line."""
    series = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["bytes"]):
        others = [f"{k}={v}" for k, v in row["values"].items() if k not in _CHOOSE_QUALITY]
        series[", ".join(others) or "all jobs"].append(row)
    return dict(sorted(series.items()))


def swatch(series: int) -> str:
    line = f'<path d="M0 5H24" stroke-width="3" {_stroke(series)}/>'
    return f'<svg width="24" height="10" aria-hidden="true">{line}</svg>'


def plot(rows: list[Row], key: str, title: str, recommended: str | None = None) -> str:
    """Of each row's mean under `key`, with its range if it has one."""
    shown = [row for row in rows if key != "psnr" or row["psnr"]["mean"] < IDENTICAL]
    if not shown:
        return ""
    sizes = [max(1, row["bytes"]) for row in shown]
    ends = (row[key].get(end) for row in shown for end in ("mean", "low", "high"))
    scores = [end for end in ends if end is not None]
    logarithmic = max(sizes) > 8 * min(sizes)
    x = _scale(sizes, _LEFT, _WIDTH - _RIGHT, math.log if logarithmic else float)
    y = _scale(scores, _HEIGHT - _BOTTOM, _TOP, float)
    label = escape(f"size against {title}")
    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">']
    for tick in _ticks(min(sizes), max(sizes), logarithmic):
        parts.append(f'<path class="grid" d="M{x(tick):.1f} {_TOP}V{_HEIGHT - _BOTTOM}"/>')
        parts.append(_text(x(tick), _HEIGHT - _BOTTOM + 16, format_size(tick), "middle"))
    for tick in _ticks(min(scores), max(scores), False):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_text(_LEFT - 6, y(tick) + 4, f"{tick:.5g}", "end"))
    parts.append(_text(_LEFT, 12, title, "start"))
    parts.append(_text(_WIDTH / 2, _HEIGHT - 6, "size" + " (log scale)" * logarithmic, "middle"))
    marks, names = [], {row["name"] for row in shown}
    for series, members in enumerate(series_of(rows).values()):
        line = [
            _Mark(row, (x(max(1, row["bytes"])), y(row[key]["mean"])), series)
            for row in members
            if row["name"] in names
        ]
        path = " ".join("{:.1f},{:.1f}".format(*mark.at) for mark in line)
        parts.append(f'<polyline points="{path}" {_stroke(series)}/>')
        marks += line
    for row, (across, _), series in marks:
        if row[key].get("low") is not None:
            bar = f"M{across:.1f} {y(row[key]['low']):.1f}V{y(row[key]['high']):.1f}"
            parts.append(f'<path d="{bar}" stroke="{_colour(series)}" opacity=".35"/>')
    parts += (_dot(mark, mark.row["name"] == recommended) for mark in marks)
    return "".join([*parts, *_labels(marks), "</svg>"])


def _colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def _stroke(series: int) -> str:
    dashes = _DASHES[series // len(_COLOURS) % len(_DASHES)]
    return f'stroke="{_colour(series)}" stroke-dasharray="{dashes}"'


def _dot(mark: _Mark, ringed: bool) -> str:
    centre, colour = 'cx="{:.1f}" cy="{:.1f}"'.format(*mark.at), _colour(mark.series)
    fill = colour if mark.row["pareto"] else "var(--paper)"
    return f'<circle class="ring" {centre} r="8"/>' * ringed + (
        f'<circle {centre} r="4" style="fill:{fill}" stroke="{colour}" stroke-width="2">'
        f"<title>{escape(printable(mark.row['name']))}</title></circle>"
    )


def _labels(marks: list[_Mark]) -> Iterator[str]:
    """The front's come first. A dot with no room beside it keeps only its tooltip."""
    lossy = [m for m in marks if m.row["psnr"]["mean"] < IDENTICAL and m.row["quality"]]
    lossy.sort(key=lambda mark: not mark.row["pareto"])
    wanted = [(mark.at, f"q{mark.row['quality']}") for mark in lossy]
    room = Box(_LEFT, _TOP - 4, _WIDTH, _HEIGHT - _BOTTOM)
    boxes = placed(wanted, [mark.at for mark in marks], room)
    for mark, (_, text), box in zip(lossy, wanted, boxes, strict=True):
        if box:  # textLength holds it to its box in any font
            yield (
                f'<text class="label" x="{box.left:.1f}" y="{box.bottom - 3:.1f}" '
                f'textLength="{box.right - box.left:.1f}" style="fill:{_colour(mark.series)}">'
                f"{text}</text>"
            )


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
