"""Reads and writes boxes and points in a record, with the columns that belong to each box."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import CoordinateRangeError, DataError
from tfrecipes.base.text import first_few
from tfrecipes.builtin.schemas.pixels import self_contained_bytes
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.boxes import (
    BOX_ORDERS,
    CORNERS,
    MAX_RELATIVE,
    from_corners,
    is_outside,
    to_corners,
)
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects, as_column, is_missing_point
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, Feature, Features, Floats, Ints, Steps
from tfrecipes.model.records.roles import Role


class CoordinateKeys(NamedTuple):
    """The keys and format of a set of boxes or points: one key per coordinate, or one for all.

    Its values are hashed, in this order, into `Layouts.conclusions`.
    """

    keys: tuple[str, ...]
    arity: int  # 4 coordinates for a box, and 2 for a point
    order: str = "xyxy"
    in_pixels: bool = False
    evidence: str = ""

    @property
    def key(self) -> str:
        """The first key, which identifies the set."""
        return self.keys[0]

    def count(self, features: Features) -> int:
        """Return the number of boxes or points in a record."""
        return len(features[self.keys[0]] or ()) * len(self.keys) // self.arity

    def validation_error(self, features: Features) -> DataError | None:
        """Return an error if a record's coordinates are invalid, and otherwise None."""
        lists: list[Any] = [features[key] or Floats() for key in self.keys]
        length = len(lists[0])
        if not {*map(type, lists)} <= {Ints, Floats}:
            return DataError(f"these coordinates are not numbers: {', '.join(self.keys)}")
        if {*map(len, lists)} != {length} or len(lists) * length % self.arity:
            return DataError(f"lists of coordinates differ in length: {', '.join(self.keys)}")
        if length and not self.in_pixels:
            for key, values, largest in zip(self.keys, lists, map(max, lists), strict=True):
                if type(values) is Ints or largest > MAX_RELATIVE:
                    return CoordinateRangeError(f"the coordinates in {key} are not between 0 and 1")
        return None

    def read(self, features: Features, size: Size) -> Pixels:
        """Return the boxes' corners or the points, from 0 to 1, for an image of `size`."""
        numbers: list[Any] = []  # NumPy reads one plain list far faster than several features
        for key in self.keys:
            numbers += features[key] or ()
        by_key = np.array(numbers, np.float64).reshape(len(self.keys), -1)
        stored = by_key.T.reshape(-1, self.arity)
        values = to_corners(stored, self.order)
        if not self.in_pixels:
            return values
        missing = is_missing_point(stored, max(size))[:, None]
        return np.where(missing, stored, values / self._pixel_scale(size))

    def write(self, values: Pixels, size: Size, record: Features) -> None:
        """Store relative corners or points in `record`, in this set's order, units and type."""
        values = np.reshape(values, (-1, self.arity))
        if self.in_pixels:
            pixels = from_corners(values * self._pixel_scale(size), self.order)
            values = np.where(is_missing_point(values)[:, None], values, pixels)
        else:
            values = from_corners(values, self.order)
        lists = values.T if len(self.keys) > 1 else values.reshape(1, -1)
        for key, numbers in zip(self.keys, lists, strict=True):
            _write_numbers(key, numbers, record)

    def _pixel_scale(self, size: Size) -> tuple[int, ...]:
        height, width = size
        return (width, height) * (self.arity // 2)

    def roles(self, name: str, of: str = "") -> dict[str, Role]:
        """Return `{key: Role}`, where each role is called `name` and lists that key's axes."""
        axes = BOX_ORDERS[self.order] if self.arity == 4 else ("x", "y")
        per_key = [axes] if len(self.keys) == 1 else [(axis,) for axis in axes]
        return {
            key: Role(name, coordinates, self.in_pixels, of)
            for key, coordinates in zip(self.keys, per_key, strict=True)
        }


STANDARD_BOXES = CoordinateKeys(tuple(f"image/object/bbox/{corner}" for corner in CORNERS), 4)


def point_keys(name: str) -> CoordinateKeys:
    """Return the keys `NAME/x` and `NAME/y`."""
    stem = name.removesuffix("/x")
    return CoordinateKeys((f"{stem}/x", f"{stem}/y"), 2)


def _write_numbers(key: str, numbers: Pixels, record: Features) -> None:
    """Store numbers as the kind that `key` has in `record`, or else as floats."""
    old = record.get(key, Floats())
    if type(old) is Ints:
        record[key] = Ints(np.rint(numbers).astype(np.int64).tolist())
    elif old is not None or len(numbers):
        record[key] = Floats(numbers.tolist())


class ObjectKeys(NamedTuple):
    """The keys that store one `Objects`: its boxes, columns, areas, masks and points.

    Points are ragged if their number differs from object to object. The column `NAME/num` then
    counts each object's points, and any other column `NAME/...` has a value for each point.
    """

    boxes: CoordinateKeys
    prefix: str  # what the keys of new columns start with
    columns: Mapping[str, str] = {}  # keys, by column name
    area: str = ""
    masks: str = ""
    points: Mapping[str, CoordinateKeys] = {}  # by name
    ragged: frozenset[str] = frozenset()  # the names of ragged points
    owner: str = ""  # the key of the image
    fixed: bool = False  # the number of boxes cannot change
    per_frame: bool = False  # each frame of the image has one box, or one step of a feature list
    possible_columns: tuple[str, ...] = ()  # may be per-box, but are copied unchanged

    def stored_keys(self) -> list[str]:
        """Return the keys of the boxes, columns, area and points, but not of the masks."""
        keys = [*self.boxes.keys, *self.columns.values()]
        if self.area:
            keys.append(self.area)
        for name in self.points:
            keys += self.points[name].keys
        return keys

    def roles(self, of: str = "") -> dict[str, Role]:
        """Return the role of each key. `of` names the set of boxes, unless it is the main one."""
        names = {key: roles.column_role(name) for name, key in self.columns.items()}
        for key, name in (self.area, roles.OBJECT_AREA), (self.masks, roles.OBJECT_MASK):
            if key:
                names[key] = name
        by_key = {key: Role(name, of=of) for key, name in names.items()}
        for points in self.points.values():
            by_key |= points.roles(roles.OBJECT_POINT, of)
        return by_key | self.boxes.roles(roles.BOX, of)

    def column_errors(self, features: Features) -> dict[str, DataError]:
        """Return `{key: error}` for the columns, area and points that do not match the boxes."""
        boxes, errors = self.boxes.count(features), {}
        totals = {}
        for name in self.ragged:
            totals[name] = _sum_counts(features[self.columns[f"{name}/num"]])
        area = [("area", self.area)] if self.area else []
        for name, key in (*self.columns.items(), *area):
            length = len(features[key] or ())
            group, _, last = name.rpartition("/") if totals else ("", "", name)
            if group in totals and last != "num":
                matches = length == totals[group]
            elif group in totals or key == self.area:
                matches = length == boxes
            else:
                matches = divides_among(length, boxes)
            if not matches:
                errors[key] = DataError(f"{key} has {length} values for {boxes} boxes")
        for name in self.points:
            points = self.points[name]
            length = points.count(features)
            matches = length == totals[name] if name in totals else divides_among(length, boxes)
            if error := points.validation_error(features):
                errors[points.key] = error
            elif not matches:
                errors[points.key] = DataError(
                    f"{points.key} has {length} points for {boxes} boxes"
                )
        return errors

    def geometric_keys(self) -> list[str]:
        """Return the keys that a resize or crop changes: area, points and per-point columns."""
        keys = [self.area, *(key for points in self.points.values() for key in points.keys)]
        return keys + [
            key for name, key in self.columns.items() if _point_set_name(name) in self.ragged
        ]

    def without(self, keys: Collection[str]) -> "ObjectKeys":
        """Return a copy without `keys`. Ragged points and their columns are removed as a group."""
        groups = {name for name, points in self.points.items() if points.key in keys}
        groups |= {_point_set_name(name) for name, key in self.columns.items() if key in keys}
        groups &= self.ragged
        return self._replace(
            columns={
                name: key
                for name, key in self.columns.items()
                if key not in keys and _point_set_name(name) not in groups
            },
            area="" if self.area in keys else self.area,
            points={
                name: points
                for name, points in self.points.items()
                if points.key not in keys and name not in groups
            },
            ragged=self.ragged - groups,
        )

    def read(self, features: Features, size: Size, masks: Sequence[Image] | None) -> Objects:
        """Return the objects of an image of `size`. Ragged points are padded to one length."""
        boxes = self.boxes.read(features, size)
        columns: dict[str, Any] = {name: features[self.columns[name]] for name in self.columns}
        counts, points = {}, {}
        for name in self.points:
            values = self.points[name].read(features, size)
            if name not in self.ragged:
                points[name] = values.reshape(len(boxes), len(values) // max(len(boxes), 1), 2)
                continue
            counts[name] = np.array(columns[f"{name}/num"] or (), int)
            points[name] = _pad_ragged(values, counts[name])
            for column, flat in _point_columns(name, columns):
                padded = _pad_ragged(np.array(flat, object), counts[name])
                columns[column] = type(flat)(padded.ravel().tolist())
        areas = np.array(features[self.area] or (), np.float64) if self.area else None
        return Objects(boxes, columns, areas, masks, points, counts, self.fixed)

    def write(self, objects: Objects, size: Size, record: Features) -> "ObjectKeys":
        """Store the objects, but not their masks, in `record`. Return the keys that it used."""
        used = self._replace(
            columns={name: self.columns.get(name, self.prefix + name) for name in objects.columns},
            area="" if objects.areas is None else self.area or self.prefix + "area",
            points={
                name: self.points.get(name)
                or point_keys(self.prefix + name.removesuffix("/x").rpartition("/")[2])
                for name in objects.points
            },
        )
        if objects.point_counts:
            objects = _remove_padding(objects)
        self.boxes.write(objects.boxes, size, record)
        for name, values in objects.columns.items():
            record[used.columns[name]] = as_column(name, values)
        if objects.areas is not None:
            _write_numbers(used.area, np.asarray(objects.areas), record)
        for name, values in objects.points.items():
            used.points[name].write(values, size, record)
        return used

    def write_new_masks(self, masks: Sequence[Image], record: Features) -> "ObjectKeys":
        """Store masks in `record` under a new key, and return a copy that includes that key."""
        key = self.prefix + "mask"
        record[key] = Bytes(map(self_contained_bytes, masks))
        return self._replace(masks=key)


def _point_set_name(column: str) -> str:
    """Return the name of the point set in a column's name: `keypoint` for `keypoint/num`."""
    return column.rpartition("/")[0]


def divides_among(length: int, boxes: int) -> bool:
    """Return whether `length` values can be shared equally among `boxes` boxes."""
    return length % boxes == 0 if boxes else length == 0


def _sum_counts(counts: Feature) -> int | None:
    """Return the sum of a `num` column, or None if its values are not counts."""
    if not counts:
        return 0
    return sum(counts) if type(counts) is Ints and min(counts) >= 0 else None


def _point_columns(points: str, columns: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """Return the name and values of each non-empty column that has a value for each point."""
    return [
        (name, values)
        for name, values in columns.items()
        if name.startswith(f"{points}/") and name != f"{points}/num" and values
    ]


def _pad_ragged(values: Pixels, counts: Pixels) -> Pixels:
    """Cut `values` into rows of these lengths, and fill the shorter rows with zeros."""
    is_real = np.arange(counts.max(initial=0)) < counts[:, None]
    rows = np.zeros((*is_real.shape, *values.shape[1:]), values.dtype)
    rows[is_real] = values
    return rows


def _remove_padding(objects: Objects) -> Objects:
    """Flatten ragged points. Drop those outside the image, unless they have a visibility flag."""
    columns, points = dict(objects.columns), dict(objects.points)
    for name, counts in objects.point_counts.items():
        is_real = np.arange(points[name].shape[1]) < counts[:, None]
        if f"{name}/visibility" not in columns:
            is_real &= ~is_outside(points[name])
        points[name] = points[name][is_real]
        for column, padded in _point_columns(name, columns):
            columns[column] = type(padded)(np.array(padded, object)[is_real.ravel()].tolist())
        columns[f"{name}/num"] = Ints(is_real.sum(axis=1).tolist())
    return replace(objects, columns=columns, points=points)


def split_frames(features: Features, keys: Sequence[str], count: int) -> list[Features]:
    """Divide the features under `keys` evenly among `count` frames, or raise `DataError`."""
    frames: list[Features] = [{} for _ in range(count)]
    for key in keys:
        values: Any = features[key] or Floats()
        each, rest = divmod(len(values), count)
        if rest or (type(values) is Steps and each != 1):
            raise DataError(f"{key} has {len(values)} values for {count} frames")
        for index, frame in enumerate(frames):
            share = values[index * each : (index + 1) * each]
            frame[key] = share[0] if type(values) is Steps else type(values)(share)
    return frames


def join_frames(frames: Sequence[Features], original: Features) -> Features:
    """Merge per-frame features into one dict. Feature lists in `original` stay feature lists."""
    joined: dict[str, Any] = {}
    if uneven := {key for frame in frames for key in frame.keys() ^ frames[0].keys()}:
        hint = "make the transform treat the objects of every frame alike"
        raise DataError(f"only some frames have {first_few(sorted(uneven))}", hint)
    for key, first in frames[0].items():
        if type(original.get(key)) is Steps:
            joined[key] = Steps(frame[key] for frame in frames)
        else:
            values: list[Any] = [value for frame in frames for value in frame[key] or ()]
            joined[key] = None if first is None else type(first)(values)
    return joined
