"""Collects a dataset's duplicated boxes, tiny boxes and empty images, and draws them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import ImageDraw

from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.box_faults import duplicate_rows, shorter_sides
from tfrecipes.model.sample import Sample
from tfrecipes.tools.show import draw_sample

DUPLICATE_IOU = 0.9
_TINY_SIDE = (
    2  # pixels: COCO has real objects of three. Less in a dataset whose usual box is itself small
)
_MARGIN = 7  # pixels between a faulty box and the frame that marks it


class BoxSummary(NamedTuple):
    """What an audit keeps of one sample's boxes."""

    total: int
    duplicates: tuple[int, ...]  # rows
    small: dict[int, int]  # by row, the shorter sides that bear on what counts as tiny


def summarize_boxes(sample: Sample) -> BoxSummary | None:
    """Return the summary of a sample's boxes, or None if its dataset has none."""
    if (objects := sample.objects) is None:
        return None
    if objects.fixed:  # the rows may be padding, and none can be removed
        return BoxSummary(len(objects), (), {})
    sides = shorter_sides(objects, sample.image.size)
    small = {
        row: max(0, int(sides[row])) for row in np.flatnonzero(sides < 2 * _TINY_SIDE).tolist()
    }
    return BoxSummary(len(objects), tuple(duplicate_rows(objects, DUPLICATE_IOU)), small)


@dataclass
class BoxSummaries:
    """The box summaries of a dataset, by the position of each sample."""

    counts: Counter[str] = field(default_factory=Counter)  # of boxes, for the splits that have any
    duplicates: dict[int, tuple[int, ...]] = field(default_factory=dict)
    empty: list[int] = field(default_factory=list)
    _small_sides: Counter[int] = field(default_factory=Counter)
    _candidates: dict[int, dict[int, int]] = field(default_factory=dict)  # the sides, by row

    def add(self, position: int, split: str, summary: BoxSummary) -> None:
        """Add one sample's box counts, duplicates and small boxes."""
        if summary.total:
            self.counts[split] += summary.total
        else:
            self.empty.append(position)
        if summary.duplicates:
            self.duplicates[position] = summary.duplicates
        self._small_sides.update(summary.small.values())
        if sides := {row: side for row, side in summary.small.items() if side < _TINY_SIDE}:
            self._candidates[position] = sides

    def tiny_below(self) -> int:
        """Return the side under which a box is tiny: at most half the median shorter side."""
        smaller = 0
        for side in sorted(self._small_sides):
            smaller += self._small_sides[side]
            if 2 * smaller > self.counts.total():
                return side // 2
        return _TINY_SIDE

    def tiny_rows(self) -> dict[int, tuple[int, ...]]:
        """Return the rows of the tiny boxes, for each sample that has any."""
        limit = self.tiny_below()
        return {
            position: rows
            for position, sides in self._candidates.items()
            if (rows := tuple(row for row, side in sides.items() if side < limit))
        }


def draw_with_faults(
    sample: Sample, names: Mapping[int, str], tiny_below: int, side: int
) -> Pixels:
    """Draw a sample's annotations, with a white frame around each duplicated or tiny box."""
    picture, summary = draw_sample(sample, names, side), summarize_boxes(sample)
    assert summary and sample.objects is not None
    rows = [*summary.duplicates, *(row for row, n in summary.small.items() if n < tiny_below)]
    last = np.subtract(picture.size, 1)
    corners = np.sort(np.nan_to_num(sample.objects.boxes[rows]).clip(0, 1).reshape(-1, 2, 2), 1)
    frames = (corners * last + [[-_MARGIN], [_MARGIN]]).clip(0, last)
    draw = ImageDraw.Draw(picture)
    for frame in frames.reshape(-1, 4).tolist():
        draw.rounded_rectangle(frame, 4, None, "black", 4)  # so that it shows on white too
        draw.rounded_rectangle(frame, 4, None, "white", 2)
    return np.asarray(picture)
