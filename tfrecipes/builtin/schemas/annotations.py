"""Boxes and points as records store them, in any order and units."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import CoordinateRangeError, DataError
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.boxes import BOX_ORDERS, from_corners, to_corners
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects, as_column, is_outside
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Feature, Features, Floats, Ints, Steps
from tfrecipes.model.records.roles import Role

_RELATIVE_AT_MOST = 2  # sloppy relative boxes reach a little past 1, and pixel boxes far past it


class CoordinateKeys(NamedTuple):
    """The keys of a set of boxes (4 coordinates each) or points (2): one each, or one for all."""

    keys: tuple[str, ...]
    width: int
    order: str = "xyxy"
    in_pixels: bool = False
    evidence: str = ""

    def count(self, features: Features) -> int:
        return len(features[self.keys[0]] or ()) * len(self.keys) // self.width

    def misfit(self, features: Features) -> DataError | None:
        """Why the features are not such coordinates, if they are not."""
        lists: list[Any] = [features[key] or Floats() for key in self.keys]
        length = len(lists[0])
        if any(type(values) is not Floats and type(values) is not Ints for values in lists):
            return DataError(f"these coordinates are not numbers: {', '.join(self.keys)}")
        if any(len(values) != length for values in lists) or len(lists) * length % self.width:
            return DataError(f"lists of coordinates differ in length: {', '.join(self.keys)}")
        for key, values in (
            () if self.in_pixels or not length else zip(self.keys, lists, strict=True)
        ):
            if type(values) is Ints or max(values) > _RELATIVE_AT_MOST:
                return CoordinateRangeError(f"the coordinates in {key} are not between 0 and 1")
        return None

    def read(self, features: Features, size: Size) -> Pixels:
        lists: list[Any] = [features[key] or () for key in self.keys]
        values = np.array(lists, np.float64).T.reshape(-1, self.width)
        values = to_corners(values, self.order)
        return values / (size[::-1] * (self.width // 2)) if self.in_pixels else values

    def write(self, values: Pixels, size: Size, record: Features) -> None:
        """Each key keeps the kind that it has in `record`."""
        values = np.reshape(values, (-1, self.width))
        if self.in_pixels:
            values = values * (size[::-1] * (self.width // 2))
        values = from_corners(values, self.order)
        lists = values.T if len(self.keys) > 1 else values.reshape(1, -1)
        for key, numbers in zip(self.keys, lists, strict=True):
            record[key] = numbers_like(record.get(key, Floats()), numbers)

    def roles(self, name: str, of: str = "") -> dict[str, Role]:
        together = BOX_ORDERS[self.order] if self.width == 4 else ("x", "y")
        each = [together] if len(self.keys) == 1 else [(one,) for one in together]
        pairs = zip(self.keys, each, strict=True)
        return {key: Role(name, own, self.in_pixels, of) for key, own in pairs}


def numbers_like(old: Feature, numbers: Pixels) -> Feature:
    if type(old) is Ints:
        return Ints(np.rint(numbers).astype(np.int64).tolist())
    return None if old is None and not len(numbers) else Floats(numbers.tolist())


def x_and_y(name: str) -> CoordinateKeys:
    """Where new points go."""
    stem = name.removesuffix("/x")
    return CoordinateKeys((f"{stem}/x", f"{stem}/y"), 2)


STANDARD_BOXES = CoordinateKeys(tuple(f"image/object/bbox/{c}" for c in BOX_ORDERS["xyxy"]), 4)


class ObjectKeys(NamedTuple):
    boxes: CoordinateKeys
    prefix: str  # what the keys of new columns start with
    columns: Mapping[str, str] = {}  # keys by column name
    area: str = ""
    masks: str = ""
    points: Mapping[str, CoordinateKeys] = {}  # by name
    ragged: frozenset[str] = frozenset()  # the points whose column NAME/num says whose they are
    owner: str = ""  # the key of its picture
    fixed: bool = False  # the number of boxes cannot change
    per_frame: bool = False  # each frame of the owner has one box, or one step of a feature list
    doubtful: tuple[str, ...] = ()  # lists that may have to do with the boxes, but are not theirs

    def stored_keys(self) -> list[str]:
        """All but the masks'."""
        points = [key for own in self.points.values() for key in own.keys]
        return [*self.boxes.keys, *self.columns.values(), *[self.area] * bool(self.area), *points]

    def roles(self, of: str = "") -> dict[str, Role]:
        found = {key: Role(roles.column_role(name), of=of) for name, key in self.columns.items()}
        found |= {self.area: Role(roles.OBJECT_AREA, of=of)} if self.area else {}
        found |= {self.masks: Role(roles.OBJECT_MASK, of=of)} if self.masks else {}
        for points in self.points.values():
            found |= points.roles(roles.OBJECT_POINT, of)
        return found | self.boxes.roles(roles.BOX, of)

    def misfits(self, features: Features) -> dict[str, DataError]:
        """Why each key that has not its share of values for every box has not."""
        count, found = self.boxes.count(features), {}
        totals = {name: _total(features[self.columns[f"{name}/num"]]) for name in self.ragged}
        for name, key in (*self.columns.items(), *[("area", self.area)] * bool(self.area)):
            length = len(features[key] or ())
            group, _, last = name.rpartition("/")
            if group in totals and last != "num":
                fits = length == totals[group]
            elif group in totals or key == self.area:
                fits = length == count
            else:
                fits = length % count == 0 if count else length == 0
            if not fits:
                found[key] = DataError(f"{key} has {length} values for {count} boxes")
        for name, points in self.points.items():
            length = points.count(features)
            fits = length == totals[name] if name in totals else length % max(count, 1) == 0
            why = (
                None
                if fits
                else DataError(f"{points.keys[0]} has {length} points for {count} boxes")
            )
            if why := points.misfit(features) or why:
                found[points.keys[0]] = why
        return found

    def without(self, keys: Mapping[str, DataError]) -> "ObjectKeys":
        """Points that differ in number go together with their columns."""
        points = {name: own for name, own in self.points.items() if own.keys[0] not in keys}
        lost = {name.rpartition("/")[0] for name, key in self.columns.items() if key in keys}
        lost = (lost | (self.points.keys() - points.keys())) & self.ragged
        return self._replace(
            columns={
                name: key
                for name, key in self.columns.items()
                if key not in keys and name.rpartition("/")[0] not in lost
            },
            area="" if self.area in keys else self.area,
            points={name: own for name, own in points.items() if name not in lost},
            ragged=self.ragged - lost,
        )

    def read(self, features: Features, size: Size, masks: Sequence[Image] | None) -> Objects:
        boxes = self.boxes.read(features, size)
        columns: dict[str, Any] = {name: features[key] for name, key in self.columns.items()}
        counts = {name: np.array(columns[f"{name}/num"] or (), int) for name in self.ragged}
        points = {}
        for name, own in self.points.items():
            values = own.read(features, size)
            if name in counts:
                points[name] = _padded(values, counts[name])
                for column in _columns_of(name, columns):
                    old = columns[column]
                    padded = _padded(np.array(old, object), counts[name])
                    columns[column] = old and type(old)(padded.ravel().tolist())
            else:
                points[name] = values.reshape(len(boxes), len(values) // max(len(boxes), 1), 2)
        areas = np.array(features[self.area] or (), np.float64) if self.area else None
        return Objects(boxes, columns, areas, masks, points, counts, self.fixed)

    def write(self, objects: Objects, size: Size, record: Features) -> "ObjectKeys":
        """All but the masks. Returns the keys, with those that new columns and points got."""
        used = self._replace(
            columns={name: self.columns.get(name, self.prefix + name) for name in objects.columns},
            area="" if objects.areas is None else self.area or self.prefix + "area",
            points={
                name: self.points.get(name)
                or x_and_y(self.prefix + name.removesuffix("/x").rpartition("/")[2])
                for name in objects.points
            },
        )
        objects = _unpadded(objects) if objects.point_counts else objects
        self.boxes.write(objects.boxes, size, record)
        for name, values in objects.columns.items():
            record[used.columns[name]] = as_column(name, values)
        if objects.areas is not None:
            areas = np.asarray(objects.areas)
            record[used.area] = numbers_like(record.get(used.area, Floats()), areas)
        for name, values in objects.points.items():
            used.points[name].write(values, size, record)
        return used


def split_frames(features: Features, keys: Sequence[str], frames: int) -> list[Features]:
    """What each frame has of these features."""
    parts: list[Features] = [{} for _ in range(frames)]
    for key in keys:
        values: Any = features[key] or Floats()
        each, rest = divmod(len(values), frames)
        if rest or (type(values) is Steps and each != 1):
            raise DataError(f"{key} has {len(values)} values for {frames} frames")
        for index, part in enumerate(parts):
            own = values[index * each : (index + 1) * each]
            part[key] = own[0] if type(values) is Steps else type(values)(own)
    return parts


def join_frames(parts: Sequence[Features], original: Features) -> Features:
    joined: dict[str, Any] = {}
    for key, first in parts[0].items():
        if type(original.get(key)) is Steps:
            joined[key] = Steps(part[key] for part in parts)
        else:
            values = [value for part in parts for value in part[key] or ()]
            joined[key] = None if first is None else type(first)(values)  # type: ignore[arg-type]
    return joined


def _total(counts: Feature) -> int:
    return sum(counts) if type(counts) is Ints and min(counts, default=0) >= 0 else -bool(counts)


def _columns_of(points: str, columns: Mapping[str, Any]) -> list[str]:
    """Those with a value for each point."""
    return [name for name in columns if name.startswith(f"{points}/") and name != f"{points}/num"]


def _padded(values: Pixels, counts: Pixels) -> Pixels:
    real = np.arange(counts.max(initial=0)) < counts[:, None]
    rows = np.zeros((*real.shape, *values.shape[1:]), values.dtype)
    rows[real] = values
    return rows


def _unpadded(objects: Objects) -> Objects:
    """Such points have no flag for being out of sight, so those outside the image are left out."""
    columns, points = dict(objects.columns), dict(objects.points)
    for name, counts in objects.point_counts.items():
        real = np.arange(points[name].shape[1]) < counts[:, None]
        if f"{name}/visibility" not in columns:
            real &= ~is_outside(points[name])
        points[name] = points[name][real]
        for column in _columns_of(name, columns):
            old = columns[column]
            columns[column] = old and type(old)(np.array(old, object)[real.ravel()].tolist())
        columns[f"{name}/num"] = Ints(real.sum(axis=1).tolist())
    return replace(objects, columns=columns, points=points)
