"""Plots size against quality, as inline SVG."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfrecipes.base.text import format_size
from tfrecipes.imaging.metrics import IDENTICAL
from tfrecipes.tools import markup
from tfrecipes.tools.sweeps.compare import JobRow

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 460, 310, 58, 26, 22, 42
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#8856e0")
_DASHES = ("none", "6 3", "2 3")  # for when the colours run out
_QUALITY_SETTINGS = ("quality", "budget", "min_score")
Point = tuple[float, float]

_LETTER, _LINE, _DOT = 7.0, 14.0, 5.5  # a letter's width, a line's height and a dot's radius


class _Dot(NamedTuple):
    """One job's dot."""

    row: JobRow
    at: Point
    series: int


def group_into_series(rows: list[JobRow]) -> dict[str, list[JobRow]]:
    """Group the jobs that differ in quality alone, under a name of their other values."""
    series = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["bytes"]):
        others = [f"{k}={v}" for k, v in row["values"].items() if k not in _QUALITY_SETTINGS]
        series[", ".join(others) or "all jobs"].append(row)
    return dict(sorted(series.items()))


def swatch(series: int) -> str:
    """Return a short line in a series' style, for the legend."""
    line = f'<path d="M0 5H24" stroke-width="3" {_stroke(series)}/>'
    return f'<svg width="24" height="10" aria-hidden="true">{line}</svg>'


def plot(rows: list[JobRow], key: str, title: str, recommended: str | None = None) -> str:
    """Plot each row's size against its mean under `key`, with its interval if it has one."""
    shown = [row for row in rows if key != "psnr" or row["psnr"]["mean"] < IDENTICAL]
    if not shown:
        return ""
    sizes = [max(1, row["bytes"]) for row in shown]
    ends = (row[key].get(end) for row in shown for end in ("mean", "low", "high"))
    scores = [end for end in ends if end is not None]
    logarithmic = max(sizes) > 8 * min(sizes)
    x = _axis_scale(sizes, _LEFT, _WIDTH - _RIGHT, math.log if logarithmic else float)
    y = _axis_scale(scores, _HEIGHT - _BOTTOM, _TOP, float)
    label = markup.text(f"size against {title}")
    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">']
    for tick in _ticks(min(sizes), max(sizes), logarithmic):
        parts.append(f'<path class="grid" d="M{x(tick):.1f} {_TOP}V{_HEIGHT - _BOTTOM}"/>')
        parts.append(_svg_text(x(tick), _HEIGHT - _BOTTOM + 16, format_size(tick), "middle"))
    for tick in _ticks(min(scores), max(scores), False):
        parts.append(f'<path class="grid" d="M{_LEFT} {y(tick):.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(_svg_text(_LEFT - 6, y(tick) + 4, f"{tick:.5g}", "end"))
    parts.append(_svg_text(_LEFT, 12, title, "start"))
    x_title = "size (log scale)" if logarithmic else "size"
    parts.append(_svg_text(_WIDTH / 2, _HEIGHT - 6, x_title, "middle"))
    marks, names = [], {row["name"] for row in shown}
    for series, members in enumerate(group_into_series(rows).values()):
        line = [
            _Dot(row, (x(max(1, row["bytes"])), y(row[key]["mean"])), series)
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
    parts += (_dot_svg(mark, mark.row["name"] == recommended) for mark in marks)
    return "".join([*parts, *_quality_labels(marks), "</svg>"])


def _colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]


def _stroke(series: int) -> str:
    dashes = _DASHES[series // len(_COLOURS) % len(_DASHES)]
    return f'stroke="{_colour(series)}" stroke-dasharray="{dashes}"'


def _dot_svg(mark: _Dot, ringed: bool) -> str:
    centre, colour = 'cx="{:.1f}" cy="{:.1f}"'.format(*mark.at), _colour(mark.series)
    fill = colour if mark.row["pareto"] else "Canvas"
    ring = f'<circle class="ring" {centre} r="8"/>' if ringed else ""
    return ring + (
        f'<circle {centre} r="4" style="fill:{fill}" stroke="{colour}" stroke-width="2">'
        f"<title>{markup.text(mark.row['name'])}</title></circle>"
    )


def _quality_labels(marks: list[_Dot]) -> Iterator[str]:
    """Yield a quality label for each dot that has space for one, the Pareto front first."""
    lossy = [m for m in marks if m.row["psnr"]["mean"] < IDENTICAL and m.row["quality"]]
    lossy.sort(key=lambda mark: not mark.row["pareto"])
    wanted = [(mark.at, f"q{mark.row['quality']}") for mark in lossy]
    bounds = _Rectangle(_LEFT, _TOP - 4, _WIDTH, _HEIGHT - _BOTTOM)
    boxes = _place_labels(wanted, [mark.at for mark in marks], bounds)
    for mark, (_, text), box in zip(lossy, wanted, boxes, strict=True):
        if box:  # textLength keeps it to its box in any font
            yield (
                f'<text class="label" x="{box.left:.1f}" y="{box.bottom - 3:.1f}" '
                f'textLength="{box.right - box.left:.1f}" style="fill:{_colour(mark.series)}">'
                f"{text}</text>"
            )


def _svg_text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{markup.text(text)}</text>'


def _axis_scale(
    values: list[float], start: float, stop: float, transform: Callable[[float], float]
) -> Callable[[float], float]:
    """Return a function that maps the range of `values` to between two coordinates."""
    low, high = transform(min(values)), transform(max(values))
    if low == high:
        return lambda value: (start + stop) / 2
    return lambda value: (
        start + (0.08 + 0.86 * (transform(value) - low) / (high - low)) * (stop - start)
    )


def _ticks(low: float, high: float, logarithmic: bool) -> list[float]:
    """Return a few round numbers from `low` to `high`."""
    if low == high:
        return [low]
    if logarithmic:
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        ticks = [float(m * 10**p) for p in powers for m in (1, 2, 5) if low <= m * 10**p <= high]
        return ticks[:: 1 + len(ticks) // 7]
    unit = 10 ** math.floor(math.log10((high - low) / 5))
    step = next(m * unit for m in (1, 2, 5, 10) if (high - low) / (m * unit) <= 5)
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


class _Rectangle(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def overlaps(self, other: "_Rectangle") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def contains(self, other: "_Rectangle") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


def _place_labels(
    labels: list[tuple[Point, str]], dots: list[Point], bounds: _Rectangle
) -> list[_Rectangle | None]:
    """Return a box for each label that overlaps no dot or earlier label, or None for it."""
    taken = [_Rectangle(x - _DOT, y - _DOT, x + _DOT, y + _DOT) for x, y in dots]
    boxes = []
    for point, text in labels:
        inside = filter(bounds.contains, _label_candidates(point, _LETTER * len(text)))
        box = next((box for box in inside if not any(map(box.overlaps, taken))), None)
        boxes.append(box)
        taken += [box] if box else []
    return boxes


def _label_candidates(point: Point, width: float) -> Iterator[_Rectangle]:
    """Yield candidate label boxes around a point, the likeliest to be free first.

    Curves rise to the right, so those are the upper left and the lower right.
    """
    reach_x, reach_y = _DOT + 1 + width / 2, _DOT + 1 + _LINE / 2
    for dx, dy in ((-0.8, -1), (0.8, 1), (-1, 0), (1, 0), (0, -1), (0, 1), (0.8, -1), (-0.8, 1)):
        x, y = point[0] + dx * reach_x, point[1] + dy * reach_y
        yield _Rectangle(x - width / 2, y - _LINE / 2, x + width / 2, y + _LINE / 2)
