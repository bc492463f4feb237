"""Boxes and points as records store them, in any order and units."""

from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import CoordinateRangeError, DataError
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.records.features import Feature, Features, Floats, Ints
from tfrecipes.model.records.roles import BOX_ORDERS, Role

_RELATIVE_AT_MOST = 2  # sloppy relative boxes reach a little past 1, and pixel boxes far past it
# Each matrix turns four stored coordinates into xmin, ymin, xmax and ymax.
_TO_CORNERS = {
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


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
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order != "xyxy":
            values = values @ _TO_CORNERS[self.order]
        return values / (size[::-1] * (self.width // 2)) if self.in_pixels else values

    def write(self, values: Pixels, size: Size, record: Features) -> None:
        """Each key keeps the kind that it has in `record`."""
        values = np.reshape(values, (-1, self.width))
        if self.in_pixels:
            values = values * (size[::-1] * (self.width // 2))
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order != "xyxy":
            values = values @ np.linalg.inv(_TO_CORNERS[self.order])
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
