"""Reads and writes the features of `schema.coordinates`, which mix pixel coordinates with others.

The coordinates travel through the transforms as points of the sample. The feature stays among the
carried ones, so that any schema keeps it, and gets the points' new values before it is written.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.schemas.arrays import NPY_MAGIC, parse_tensor, serialize_tensor
from tfrecipes.builtin.schemas.settings import setting
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, Feature, Floats, Ints, Steps
from tfrecipes.model.records.roles import Role


class MixedCoordinates(NamedTuple):
    """A feature whose values repeat a pattern of `x`, `y` and `keep`."""

    key: str
    pattern: tuple[str, ...]
    dtype: str = ""  # of values that are packed in bytes
    owner: str = ""  # the key of the image

    @property
    def role(self) -> Role:
        """Its role in a manifest, such as `int32 coordinates x,y,keep in pixels`."""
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

    def _unpack(self, data: bytes) -> Pixels:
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
        rows = np.concatenate([np.empty(0), *map(np.ravel, arrays)]).reshape(-1, len(self.pattern))
        columns = self._columns()
        points = np.full((len(rows), max(map(len, columns)), 2), np.nan)
        for axis, positions in enumerate(columns):
            points[:, : len(positions), axis] = rows[:, positions] / size[1 - axis]
        return points.reshape(-1, 2)

    def with_points(self, step: Feature, points: Pixels, size: Size) -> Feature:
        """Return one step with the coordinates of `points`, in an image of `size`."""
        columns, arrays = self._columns(), []
        each = max(map(len, columns))
        pixels = points.reshape(-1, each, 2) * size[::-1]
        for old in self._step_arrays(step):
            rows = old.reshape(-1, len(self.pattern)).copy()
            own, pixels = pixels[: len(rows)], pixels[len(rows) :]
            for axis, positions in enumerate(columns):
                new = own[:, : len(positions), axis]
                rows[:, positions] = self._as_stored(new, rows[:, positions])
            arrays.append(rows.reshape(old.shape))
        if type(step) is not Bytes:
            return step and (Ints if type(step) is Ints else Floats)(arrays[0].tolist())
        return Bytes(
            array.tobytes()
            if parse_tensor(data) is None
            else serialize_tensor(array, as_npy=data.startswith(NPY_MAGIC))
            for data, array in zip(step, arrays, strict=True)
        )

    def _as_stored(self, new: Pixels, old: Pixels) -> Pixels:
        """Return new coordinates in the number type of the old ones, or raise `DataError`."""
        if new.shape != old.shape:
            raise DataError(f"a transform has changed the number of points in {self.key}")
        if (np.isnan(new) & ~np.isnan(old)).any():
            raise DataError(f"{self.key} cannot be turned, since its x and y are not in pairs")
        if old.dtype.kind == "f":
            return new
        rounded, limits = np.rint(new.round(6)), np.iinfo(old.dtype)
        if ((rounded < limits.min) | (rounded > limits.max)).any():
            raise DataError(f"the new coordinates in {self.key} do not fit {old.dtype}")
        return rounded
