"""Finds each label of a plot a place beside its dot, clear of all dots and other labels."""

from collections.abc import Iterator
from typing import NamedTuple

Point = tuple[float, float]

_LETTER, _LINE, _DOT = 7.0, 14.0, 5.5  # a letter's width, a line's height and a dot's radius


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    def meets(self, other: "Box") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def holds(self, other: "Box") -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


def placed(labels: list[tuple[Point, str]], dots: list[Point], room: Box) -> list[Box | None]:
    """In order of importance. None for a label that has no such place."""
    taken = [Box(x - _DOT, y - _DOT, x + _DOT, y + _DOT) for x, y in dots]
    boxes = []
    for point, text in labels:
        inside = filter(room.holds, _around(point, _LETTER * len(text)))
        box = next((box for box in inside if not any(map(box.meets, taken))), None)
        boxes.append(box)
        taken += [box] if box else []
    return boxes


def _around(point: Point, width: float) -> Iterator[Box]:
    """Curves rise to the right, so the upper left and the lower right are most often free."""
    reach_x, reach_y = _DOT + 1 + width / 2, _DOT + 1 + _LINE / 2
    for dx, dy in ((-0.8, -1), (0.8, 1), (-1, 0), (1, 0), (0, -1), (0, 1), (0.8, -1), (-0.8, 1)):
        x, y = point[0] + dx * reach_x, point[1] + dy * reach_y
        yield Box(x - width / 2, y - _LINE / 2, x + width / 2, y + _LINE / 2)
