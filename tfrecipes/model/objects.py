"""The boxes of an image, with everything that belongs to each box."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.imaging.formats import TURNS, Pixels, Size
from tfrecipes.imaging.geometry import Scale, Step, Window
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Ints, as_feature


@dataclass(frozen=True, eq=False)
class Objects:
    """One row an object. A column may hold the same number of values for each.

    The column `NAME/visibility` has a value for each of the points called NAME, 0 where it is not
    labelled, and `NAME/num` may count the others. A crop keeps both true.
    """

    boxes: Pixels  # [objects, 4]: xmin, ymin, xmax, ymax, from 0 to 1
    columns: Mapping[str, Any] = field(default_factory=dict)  # "label", "text", "is_crowd", ...
    areas: Pixels | None = None  # in pixels
    masks: Sequence[Image] | None = None
    points: Mapping[str, Pixels] = field(default_factory=dict)  # [objects, points, 2]: x, y
    # For points whose number differs from object to object: how many of each row are not padding.
    point_counts: Mapping[str, Pixels] = field(default_factory=dict)
    fixed: bool = False  # a crop leaves out none of them, and empties the boxes that it misses

    def __len__(self) -> int:
        return len(self.boxes)

    def with_labels(self, new: Callable[[int], int], names: Mapping[int, str]) -> "Objects":
        """With each label mapped, and each class text that `names` has for the new number."""
        labels, texts = (as_column(name, self.columns.get(name)) for name in ("label", "text"))
        if type(labels) is not Ints:
            return self
        changed: dict[str, Any] = {"label": Ints(map(new, labels))}
        if type(texts) is Bytes and len(texts) == len(labels):
            pairs = zip(changed["label"], texts, strict=True)
            changed["text"] = Bytes(to_bytes(names[n]) if n in names else old for n, old in pairs)
        return replace(self, columns={**self.columns, **changed})

    def select(self, rows: Sequence[int]) -> "Objects":
        """Keep these objects, in every column."""

        def pick(name: str, given: Any) -> Any:
            if isinstance(given, np.ndarray) and len(given) == len(self):
                return given[index]
            if not (values := as_column(name, given)):
                return values
            each = len(values) // max(len(self), 1)
            return type(values)(values[row * each + i] for row in rows for i in range(each))

        index = list(rows)
        return Objects(
            self.boxes[index],
            {name: pick(name, values) for name, values in self.columns.items()},
            None if self.areas is None else self.areas[index],
            None if self.masks is None else [self.masks[row] for row in rows],
            {name: points[index] for name, points in self.points.items()},
            {name: counts[index] for name, counts in self.point_counts.items()},
            self.fixed,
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
            if points and sum(TURNS[step.orientation]) % 2:
                note("the image was mirrored, but left and right points have not changed places")
        moved = replace(self, boxes=corners.reshape(-1, 4), masks=masks, points=points)
        moved = moved._with_visibility(self) if points else moved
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
        if gone.any() and self.fixed:
            note("boxes that lay outside the crop were kept, with no area")
            areas = None if areas is None else np.where(gone, 0, areas)
            gone[:] = False
        elif gone.any():
            note("objects that lay outside the crop were left out")
        return replace(self, boxes=boxes, areas=areas).select(np.flatnonzero(~gone).tolist())

    def _with_visibility(self, before: "Objects") -> "Objects":
        """Points that a crop has cut off become unlabelled, and those that were do not move."""
        columns, points = dict(self.columns), dict(self.points)
        for name, new in self.points.items():
            flags, old = as_column("", columns.get(f"{name}/visibility")), before.points[name]
            if not flags or 2 * len(flags) != new.size:
                continue
            was = np.reshape(flags, new.shape[:2])
            cut = (was != 0) & is_outside(new) & ~is_outside(old)
            unplaced = (was == 0) & ~old.any(axis=-1)
            points[name] = np.where((cut | unplaced)[..., None], 0, new)
            now = np.where(cut, 0, was)
            columns[f"{name}/visibility"] = as_feature(now)
            counts = as_column("", columns.get(f"{name}/num"))
            if counts == np.count_nonzero(was, axis=1).tolist() and name not in self.point_counts:
                columns[f"{name}/num"] = as_feature(np.count_nonzero(now, axis=1))
        return replace(self, columns=columns, points=points)


def is_outside(points: Pixels) -> Pixels:
    return np.asarray(((points < 0) | (points > 1)).any(axis=-1))


def as_column(name: str, values: Any) -> Any:
    """Like `as_feature`, but it takes a row for each object, and lists that are empty."""
    if type(values) in (list, tuple) and not values:
        return {"label": Ints(), "text": Bytes()}.get(name)
    if type(values) in (list, tuple) and isinstance(values[0], list | tuple | np.ndarray):
        values = np.asarray(values)
    return as_feature(values)


def _box_areas(boxes: Pixels) -> Pixels:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))
