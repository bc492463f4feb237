"""Holds an image's bounding boxes, with each box's labels, mask and keypoints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.imaging.formats import TURNS, Pixels, Size
from tfrecipes.imaging.geometry import GeometryOp, Scale, Window
from tfrecipes.model.boxes import is_outside
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import KINDS, Bytes, Ints, as_feature


@dataclass(frozen=True, eq=False)
class Objects:
    """The objects in one image, as a table with a row for each. `len` counts them.

    `Sample.resize`, `crop` and `turn` update all of these along with the image.

    Attributes:
        boxes: An array of [objects, 4]: xmin, ymin, xmax and ymax, from 0 to 1.
        columns: Lists or arrays by name, such as `label`, `text` or `is_crowd`. Each has one value
            for each object, or the same number for each. `NAME/visibility` has a flag for each of
            the points called NAME, 0 where it is not labelled, and `NAME/num` may count the others.
        areas: Each object's area, in pixels.
        masks: Each object's mask, over the whole image.
        points: Arrays of [objects, points, 2] by name: x and y, from 0 to 1.
        point_counts: For points whose number differs from object to object, how many in each row
            are not padding.
        fixed: If true, a crop drops no object, and a box that it misses gets no area.
    """

    boxes: Pixels
    columns: Mapping[str, Any] = field(default_factory=dict)
    areas: Pixels | None = None
    masks: Sequence[Image] | None = None
    points: Mapping[str, Pixels] = field(default_factory=dict)
    point_counts: Mapping[str, Pixels] = field(default_factory=dict)
    fixed: bool = False

    def __len__(self) -> int:
        return len(self.boxes)

    def with_labels(self, new: Callable[[int], int], names: Mapping[int, str]) -> "Objects":
        """Renumber the column `label`.

        Args:
            new: Gives the new number for each old one.
            names: Class names by new number, which replace those in the column `text`.

        Returns:
            A changed copy, or these objects if they have no integer labels.
        """
        labels, texts = (as_column(name, self.columns.get(name)) for name in ("label", "text"))
        if type(labels) is not Ints:
            return self
        changed: dict[str, Any] = {"label": Ints(map(new, labels))}
        if type(texts) is Bytes and len(texts) == len(labels):
            pairs = zip(changed["label"], texts, strict=True)
            changed["text"] = Bytes(to_bytes(names[n]) if n in names else old for n, old in pairs)
        return replace(self, columns={**self.columns, **changed})

    def select(self, rows: Sequence[int]) -> "Objects":
        """Keep some of the objects, with their columns, areas, masks and points.

        Args:
            rows: The positions of those to keep, in the order that they are to have.

        Returns:
            New `Objects`.

        Raises:
            IndexError: There is no such row.
        """

        def select_column(name: str, column: Any) -> Any:
            if isinstance(column, np.ndarray) and len(column) == len(self):
                return column[index]
            if not (values := as_column(name, column)):
                return values
            each = len(values) // max(len(self), 1)
            if each == 1:
                return type(values)(map(values.__getitem__, index))
            return type(values)(values[row * each + i] for row in rows for i in range(each))

        index = list(rows)
        return Objects(
            boxes=self.boxes[index],
            columns={name: select_column(name, values) for name, values in self.columns.items()},
            areas=None if self.areas is None else self.areas[index],
            masks=None if self.masks is None else [self.masks[row] for row in rows],
            points={name: points[index] for name, points in self.points.items()},
            point_counts={name: counts[index] for name, counts in self.point_counts.items()},
            fixed=self.fixed,
        )

    def moved(self, step: GeometryOp, size: Size) -> "Objects":
        """Internal: apply a resize, crop or turn to the boxes, areas, masks and points.

        Args:
            step: The resize, crop or turn.
            size: The image's height and width before it.

        Returns:
            The objects as they lie in the changed image. A crop clips the boxes, and drops those
            that it misses unless they are `fixed`.
        """
        masks = self.masks
        # Boxes and points are relative, so a resize changes nothing else.
        if (masks is None and self.areas is None and type(step) is Scale) or not len(self.boxes):
            return self
        if masks is not None:
            # Padding belongs to no object, whatever value it has in a mask of classes.
            mask_step = step._replace(mask_fill=0) if isinstance(step, Window) else step
            masks = [mask.moved(mask_step.for_mask(size, mask.size)) for mask in masks]
        if isinstance(step, Scale):
            ratio = step.size[0] * step.size[1] / (size[0] * size[1])
            areas = None if self.areas is None else self.areas * ratio
            return replace(self, masks=masks, areas=areas)
        corners = step.move_points(self.boxes.reshape(-1, 2, 2), size)
        points = {name: moved_points(values, step, size) for name, values in self.points.items()}
        if not isinstance(step, Window):
            corners = np.sort(corners, axis=1)
            if points and sum(TURNS[step.orientation]) % 2:
                note("the image was mirrored, but left and right points have not changed places")
        moved = replace(self, boxes=corners.reshape(-1, 4), masks=masks, points=points)
        moved = moved._with_updated_visibility(self) if points else moved
        return moved._clipped(self) if isinstance(step, Window) else moved

    def _clipped(self, before: "Objects") -> "Objects":
        """Clip the boxes after a crop, shrink their areas, and drop those that lie outside."""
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
        missed = outside & (boxes != self.boxes).any(axis=1)
        if missed.any() and self.fixed:
            note("boxes that lay outside the crop were kept, with no area")
            areas = None if areas is None else np.where(missed, 0, areas)
            missed[:] = False
        elif missed.any():
            note("objects that lay outside the crop were left out")
        clipped = replace(self, boxes=boxes, areas=areas)
        return clipped.select(np.flatnonzero(~missed).tolist()) if missed.any() else clipped

    def _with_updated_visibility(self, before: "Objects") -> "Objects":
        """Mark cropped-out keypoints as unlabelled, and keep unlabelled ones at (0, 0)."""
        columns, points = dict(self.columns), dict(self.points)
        for name, new in self.points.items():
            flags, old = as_column("", columns.get(f"{name}/visibility")), before.points[name]
            if not flags or 2 * len(flags) != new.size:
                continue
            old_flags = np.reshape(flags, new.shape[:2])
            cut = (old_flags != 0) & is_outside(new) & ~is_outside(old)
            unplaced = (old_flags == 0) & ~old.any(axis=-1)
            points[name] = np.where((cut | unplaced)[..., None], 0, new)
            new_flags = np.where(cut, 0, old_flags)
            columns[f"{name}/visibility"] = as_feature(new_flags)
            counts = as_column("", columns.get(f"{name}/num"))
            counts_labelled = counts == np.count_nonzero(old_flags, axis=1).tolist()
            if counts_labelled and name not in self.point_counts:
                columns[f"{name}/num"] = as_feature(np.count_nonzero(new_flags, axis=1))
        return replace(self, columns=columns, points=points)


def is_missing_point(rows: Pixels, side: int = 1) -> Pixels:
    """Return, for each point or box, whether it is a marker for a missing one, such as (-1, -1).

    A marker repeats one whole number, which is -1 or lies at least a `side` outside the image. It
    has that value in any units.
    """
    first = rows[..., 0]
    is_marker = (first == -1) | ((first <= -side) & (first == np.floor(first)))
    return np.asarray(is_marker & (rows == rows[..., :1]).all(axis=-1))


def moved_points(points: Pixels, step: GeometryOp, size: Size) -> Pixels:
    """Return relative points after a step. Markers for missing points stay as they are."""
    moved = step.move_points(points, size)
    if moved is points:
        return points
    return np.where(is_missing_point(np.asarray(points))[..., None], points, moved)


def as_column(name: str, values: Any) -> Any:
    """Convert a column to a feature. Unlike `as_feature`, it takes nested and empty lists."""
    if type(values) in KINDS:
        return values
    if type(values) in (list, tuple) and not values:
        return {"label": Ints(), "text": Bytes()}.get(name)
    if type(values) in (list, tuple) and isinstance(values[0], list | tuple | np.ndarray):
        values = np.asarray(values)
    return as_feature(values)


def _box_areas(boxes: Pixels) -> Pixels:
    return np.asarray((boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1))
