"""Reads and writes the features of `schema.coordinates`, which mix pixel coordinates with others.

The coordinates travel through the transforms as points of the sample. The feature stays among the
carried ones, so that any schema keeps it, and gets the points' new values before it is written.
Coordinates inside JSON text are declared by their paths, such as `truth/words/quad/x1`.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.nested import leaf_places
from tfrecipes.builtin.schemas.arrays import NPY_MAGIC, parse_tensor, serialize_tensor
from tfrecipes.builtin.schemas.settings import setting
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.objects import is_missing_point
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, Feature, Floats, Ints, Steps
from tfrecipes.model.records.roles import Role

Place = tuple[Any, Any]  # a list or object in parsed JSON, and a position or name in it


def parse_json(data: bytes) -> Any:
    """Return the list or object that a value holds as JSON text, or None."""
    try:
        document = json.loads(data) if data.lstrip().startswith((b"[", b"{")) else None
    except (ValueError, RecursionError):
        return None
    return document


def number_places(document: Any, key: str) -> dict[str, list[Place]]:
    """Return where the numbers in parsed JSON are, by their path below `key`."""
    places: dict[str, list[Place]] = {}
    for path, parent, name in leaf_places(document or {}, key):
        leaf = parent[name]
        members = [(leaf, n) for n in range(len(leaf))] if type(leaf) is list else [(parent, name)]
        if numbers := [(owner, at) for owner, at in members if type(owner[at]) in (int, float)]:
            places.setdefault(path, []).extend(numbers)
    return places


class MixedCoordinates(NamedTuple):
    """A feature whose values repeat a pattern of `x`, `y` and `keep`."""

    key: str
    pattern: tuple[str, ...]
    dtype: str = ""  # of values that are packed in bytes
    owner: str = ""  # the key of the image
    # For JSON text: each declared path, with its pattern. Each number is then a lone x or y.
    paths: tuple[tuple[str, tuple[str, ...]], ...] = ()

    @property
    def role(self) -> Role:
        """Its role in a manifest, such as `int32 coordinates x,y,keep in pixels`."""
        if self.paths:  # a role cannot hold them, so the next job must be told again
            return Role(roles.CARRIED)
        return Role(f"{self.dtype} {roles.COORDINATES}".lstrip(), self.pattern, in_pixels=True)

    def arrays(self, feature: Feature) -> list[list[Pixels]]:
        """Return the arrays of numbers in each step. A plain feature counts as one step."""
        steps = feature if type(feature) is Steps else [feature]
        return [list(self._step_arrays(step)) for step in steps]

    def _step_arrays(self, step: Any) -> Iterator[Pixels]:
        if type(step) is Bytes:
            arrays = [self._unpack(data) for data in step]
        else:
            arrays = [np.array(step or (), np.int64 if type(step) is Ints else np.float64)]
        for array in arrays:
            if array.size % len(self.pattern):
                roles = ",".join(self.pattern)
                raise DataError(f"{self.key} has {array.size} values, which do not repeat {roles}")
            yield array

    def _json_places(self, document: Any) -> Iterator[tuple[Place, int]]:
        """Yield the place of each declared coordinate in parsed JSON, with its axis."""
        places = number_places(document, self.key)
        for path, pattern in self.paths:
            if (length := len(places.get(path, ()))) % len(pattern):
                roles = ",".join(pattern)
                raise DataError(f"{path} has {length} values, which do not repeat {roles}")
            pairs = zip(places.get(path, ()), cycle(pattern))
            yield from ((place, "xy".index(role)) for place, role in pairs if role != "keep")

    def _unpack_json(self, data: bytes) -> Pixels:
        if (document := parse_json(data)) is None and data.strip() not in (b"", b"null"):
            raise DataError(f"{self.key} holds JSON in other records, but not here")
        places = list(self._json_places(document))
        rows = np.full((len(places), 2), np.nan)
        for row, ((parent, name), axis) in zip(rows, places, strict=True):
            row[axis] = parent[name]
        return rows

    def _pack(self, old: bytes, array: Pixels) -> bytes:
        """Return an array in the form of the value that it was unpacked from."""
        if self.paths:
            document = parse_json(old)
            for row, ((parent, name), axis) in zip(array, self._json_places(document), strict=True):
                number = round(float(row[axis]), 6)
                parent[name] = round(number) if type(parent[name]) is int else number
            text = json.dumps(document, ensure_ascii=old.isascii())
            return text.encode(errors="backslashreplace") if len(array) else old
        if parse_tensor(old) is None:
            return array.tobytes()
        return serialize_tensor(array, as_npy=old.startswith(NPY_MAGIC))

    def _unpack(self, data: bytes) -> Pixels:
        if self.paths:
            return self._unpack_json(data)
        if (tensor := parse_tensor(data)) is not None:
            return tensor
        if not self.dtype or len(data) % np.dtype(self.dtype).itemsize:
            raise DataError(
                f"{self.key} holds {len(data)} bytes, of {self.dtype or 'no stated type'}",
                f"give their number type, such as {setting('dtype', {self.key: 'int32'})}",
            )
        return np.frombuffer(data, self.dtype)

    def _columns(self) -> list[list[int]]:
        """Return the positions of x in the pattern, and those of y."""
        return [[n for n, role in enumerate(self.pattern) if role == axis] for axis in "xy"]

    def to_points(self, arrays: Sequence[Pixels], size: Size) -> Pixels:
        """Return one step's coordinates as points from 0 to 1, with NaN for a missing x or y."""
        values = np.concatenate([np.empty(0), *map(np.ravel, arrays)])
        return np.asarray(self._pairs(values) / size[::-1])

    def _pairs(self, values: Pixels) -> Pixels:
        """Return the coordinates among `values` as rows of x and y, with NaN for a missing one."""
        rows, columns = values.reshape(-1, len(self.pattern)), self._columns()
        points = np.full((len(rows), max(map(len, columns)), 2), np.nan)
        for axis, positions in enumerate(columns):
            points[:, : len(positions), axis] = rows[:, positions]
        return points.reshape(-1, 2)

    def with_points(self, step: Feature, points: Pixels, old_size: Size, size: Size) -> Feature:
        """Return one step with the coordinates of `points`, in an image that now has `size`."""
        columns, arrays = self._columns(), []
        each = max(map(len, columns))
        pixels = points.reshape(-1, each, 2) * size[::-1]
        for old in self._step_arrays(step):
            rows = old.reshape(-1, len(self.pattern)).copy()
            moved, pixels = pixels[: len(rows)], pixels[len(rows) :]
            if len(moved) != len(rows):
                raise DataError(f"a transform has changed the number of points in {self.key}")
            before = self._pairs(old).reshape(moved.shape)
            doubled = np.where(np.isnan(before), before[..., ::-1], before)  # a lone x or y
            moved = np.where(is_missing_point(doubled, max(old_size))[..., None], before, moved)
            for axis, positions in enumerate(columns):
                new = moved[:, : len(positions), axis]
                rows[:, positions] = self._as_stored(new, rows[:, positions])
            arrays.append(rows.reshape(old.shape))
        if type(step) is not Bytes:
            return step and (Ints if type(step) is Ints else Floats)(arrays[0].tolist())
        return Bytes(map(self._pack, step, arrays))

    def _as_stored(self, new: Pixels, old: Pixels) -> Pixels:
        """Return new coordinates in the number type of the old ones, or raise `DataError`."""
        if (np.isnan(new) & ~np.isnan(old)).any():
            raise DataError(f"{self.key} cannot be turned, since its x and y are not in pairs")
        if old.dtype.kind == "f":
            return new
        rounded, limits = np.rint(new.round(6)), np.iinfo(old.dtype)
        if ((rounded < limits.min) | (rounded > limits.max)).any():
            raise DataError(f"the new coordinates in {self.key} do not fit {old.dtype}")
        return rounded
