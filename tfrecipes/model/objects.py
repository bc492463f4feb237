"""The boxes of an image, with everything that belongs to each box."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.imaging.geometry import Scale, Step, Window
from tfrecipes.model.image import Image


@dataclass(frozen=True, eq=False)
class Objects:
    """One row an object. A column may hold the same number of values for each."""

    boxes: Pixels  # [objects, 4]: xmin, ymin, xmax, ymax, from 0 to 1
    columns: Mapping[str, Any] = field(default_factory=dict)  # "label", "text", "is_crowd", ...
    areas: Pixels | None = None  # in pixels
    masks: Sequence[Image] | None = None
    points: Mapping[str, Pixels] = field(default_factory=dict)  # [objects, points, 2]: x, y

    def __len__(self) -> int:
        return len(self.boxes)

    def select(self, rows: Sequence[int]) -> "Objects":
        """Keep these objects, in every column."""

        def pick(values: Any) -> Any:
            each = len(values) // max(len(self), 1)
            return type(values)(values[row * each + i] for row in rows for i in range(each))

        index = list(rows)
        return Objects(
            self.boxes[index],
            {name: pick(values) for name, values in self.columns.items()},
            None if self.areas is None else self.areas[index],
            None if self.masks is None else [self.masks[row] for row in rows],
            {name: points[index] for name, points in self.points.items()},
        )

    def moved(self, step: Step, size: Size) -> "Objects":
        """Follow a step of an image that was `size` before it."""
        if not len(self):
            return self
        masks = self.masks
        if masks is not None:
            # Padding belongs to no object, whatever value it has in a map of classes.
            mask_step = step._replace(mask_fill=0) if isinstance(step, Window) else step
            masks = [mask.moved(mask_step.for_mask(size, mask.size)) for mask in masks]
        if isinstance(step, Scale):
            ratio = step.size[0] * step.size[1] / (size[0] * size[1])
            areas = None if self.areas is None else self.areas * ratio
            unaffected = masks is None and areas is None
            return self if unaffected else replace(self, masks=masks, areas=areas)
        corners = step.move_points(self.boxes.reshape(-1, 2, 2), size)
        points = {name: step.move_points(values, size) for name, values in self.points.items()}
        if not isinstance(step, Window):
            corners = np.sort(corners, axis=1)
        moved = replace(self, boxes=corners.reshape(-1, 4), masks=masks, points=points)
        return moved._clipped(self) if isinstance(step, Window) else moved

    def _clipped(self, before: "Objects") -> "Objects":
        boxes = self.boxes.clip(0, 1)
        whole, visible = _box_areas(self.boxes), _box_areas(boxes)
        areas = None if self.areas is None else self.areas.copy()
        if areas is not None:
            for row in np.flatnonzero((visible > 0) & (visible < whole)).tolist():
                share = visible[row] / whole[row]
                if self.masks and before.masks:
                    pixels = int(np.count_nonzero(before.masks[row].pixels()))
                    share = np.count_nonzero(self.masks[row].pixels()) / max(pixels, 1)
                areas[row] *= share
        outside = (self.boxes[:, :2] >= 1).any(axis=1) | (self.boxes[:, 2:] <= 0).any(axis=1)
        gone = outside & (boxes != self.boxes).any(axis=1)
        if gone.any():
            note("objects that lay outside the crop were left out")
        return replace(self, boxes=boxes, areas=areas).select(np.flatnonzero(~gone).tolist())


def _box_areas(boxes: Pixels) -> Pixels:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))
