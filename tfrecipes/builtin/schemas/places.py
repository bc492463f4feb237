"""Boxes and points as records store them, in any order and units."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.settings import Declared
from tfrecipes.builtin.schemas.slots import Slot
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model import keys as names
from tfrecipes.model.features import Feature, Features, Floats, Ints, as_feature
from tfrecipes.model.objects import Objects
from tfrecipes.model.roles import BOX_ORDERS, Role

UNEVEN = "lists of coordinates differ in length"
UNDECLARED = "may hold pixel coordinates, and was kept as it is (see schema.boxes, schema.points)"
_RELATIVE_AT_MOST = 2  # sloppy relative boxes reach a little past 1, and pixel boxes far past it
# Each matrix turns four stored coordinates into xmin, ymin, xmax and ymax.
_TO_CORNERS = {
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_COLUMN_NAMES = {
    **dict.fromkeys(("class/label", "bbox/label", "label", "labels", "classes"), "label"),
    "image/class/label": "label",
    **dict.fromkeys(("class/text", "image/class/text", "text"), "text"),
}


class Places(NamedTuple):
    """The keys of a set of boxes (4 coordinates each) or points (2)."""

    keys: names.Keys
    width: int
    order: str = "xyxy"
    in_pixels: bool = False

    def roles(self, name: str, of: str = "") -> dict[str, str]:
        all = BOX_ORDERS[self.order] if self.width == 4 else ("x", "y")
        each = [all] if len(self.keys) == 1 else [(one,) for one in all]
        pairs = zip(self.keys, each, strict=True)
        return {key: str(Role(name, own, self.in_pixels, of)) for key, own in pairs}

    def read(self, features: Features, size: Size) -> Pixels:
        lists: list[Any] = [features[key] or () for key in self.keys]
        values = np.array(lists, np.float64).T.reshape(-1, self.width)
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order != "xyxy":
            values = values @ _TO_CORNERS[self.order]
        return values / (size[::-1] * (self.width // 2)) if self.in_pixels else values

    def write(self, values: Pixels, size: Size, record: Features) -> None:
        values = values.reshape(-1, self.width)
        if self.in_pixels:
            values = values * (size[::-1] * (self.width // 2))
        if self.order == "yxyx":
            values = values[:, [1, 0, 3, 2]]
        elif self.order != "xyxy":
            values = values @ np.linalg.inv(_TO_CORNERS[self.order])
        lists = values.T if len(self.keys) > 1 else values.reshape(1, -1)
        for key, numbers in zip(self.keys, lists, strict=True):
            record[key] = _like(record.get(key, Floats()), numbers)


class BoxSet(NamedTuple):
    """Where a record keeps one set of objects."""

    boxes: Places
    columns: dict[str, str]  # keys by column name
    area: str | None
    masks: Slot | None
    points: list[Places]
    doubtful: dict[str, int]  # the lengths of lists that match the boxes, perhaps by chance

    def all_keys(self) -> Iterator[str]:
        yield from self.boxes.keys
        yield from self.columns.values()
        yield from [self.area] if self.area else []
        yield from (key for places in self.points for key in places.keys)

    def read(self, features: Features, size: Size) -> Objects:
        boxes = self.boxes.read(features, size)
        return Objects(
            boxes,
            {name: features[key] for name, key in self.columns.items()},
            np.array(features[self.area], np.float64) if self.area else None,
            self.masks.images if self.masks else None,
            {p.keys[0]: p.read(features, size).reshape(len(boxes), -1, 2) for p in self.points},
        )

    def write(self, objects: Objects, size: Size, record: Features) -> None:
        for key, length in self.doubtful.items():
            if length != len(objects):
                note(f"{key} had a value for each box, but was kept whole (see schema.columns)")
        self.boxes.write(objects.boxes, size, record)
        prefix = names.object_prefix(self.boxes.keys[0])
        for name, values in objects.columns.items():
            record[self.columns.get(name, prefix + name)] = as_feature(values)
        if self.area and objects.areas is not None:
            record[self.area] = _like(record[self.area], objects.areas)
        for places in self.points:
            places.write(objects.points[places.keys[0]], size, record)


def _like(old: Feature, numbers: Pixels) -> Feature:
    if type(old) is Ints:
        return Ints(np.rint(numbers).astype(np.int64).tolist())
    return None if old is None and not len(numbers) else Floats(numbers.tolist())


def find_places(features: Features, declared: Declared) -> tuple[list[Places], list[Places]]:
    """Sets of boxes, and of points: those declared, then those that their names give away."""
    keys, pixels = tuple(features), declared.units == "pixels"
    groups = [declared.boxes] if len(declared.boxes) == 4 else [(key,) for key in declared.boxes]
    found = [Places(group, 4, declared.box_order, pixels) for group in groups]
    found += [Places(group, 2, in_pixels=pixels) for group in declared.points]
    found = [places for places in found if all(key in features for key in places.keys)]
    taken = {key for places in found for key in places.keys}
    for group in (*names.corner_keys(keys), *names.keypoint_keys(keys)):
        if taken.isdisjoint(group) and all(_is_relative(features[key]) for key in group):
            found.append(Places(group, len(group)))
            taken.update(group)
    for key in names.place_keys(keys):
        if key not in taken and type(features[key]) in (Ints, Floats) and features[key]:
            note(f"{key} {UNDECLARED}")
    found = [places for places in found if _is_even(places, features)]
    return [p for p in found if p.width == 4], [p for p in found if p.width == 2]


def _is_relative(feature: Feature) -> bool:
    return not feature or (type(feature) is Floats and not max(feature) > _RELATIVE_AT_MOST)


def _is_even(places: Places, features: Features) -> bool:
    lists = [features[key] or Floats() for key in places.keys]
    even = all(len(values) == len(lists[0]) and type(values) in (Ints, Floats) for values in lists)
    if even and len(lists) * len(lists[0]) % places.width == 0:
        return True
    note(f"{UNEVEN}: {', '.join(places.keys)}")
    return False


def gather(
    boxes: Places,
    free: Features,
    slots: list[Slot],
    points: list[Places],
    declared: Declared,
    features: Features,
) -> BoxSet:
    """Find what belongs to each box, among the `free` features, the masks and the points."""
    count = len(features[boxes.keys[0]] or ()) * len(boxes.keys) // 4
    prefix = names.object_prefix(boxes.keys[0])

    grouped = not names.words(prefix).isdisjoint({"object", "objects"})

    def belongs(key: str, length: int, *, spatial: bool = False) -> bool:
        in_step = length % count == 0 and length > 0 if count else length == 0
        if key in declared.columns or (prefix and key.startswith(prefix)):
            return in_step
        # Where objects have a prefix of their own, what lies outside it is the whole image's.
        if length != count or (grouped and not names.is_per_object(key)):
            return False
        if names.suggests_column(key):
            return count > 1 or not prefix  # one label may be the image's
        return spatial and count > 1 and not prefix

    columns: dict[str, str] = {}
    area = None
    for key, feature in free.items():
        if feature is not None and belongs(key, len(feature)):
            name = key.removeprefix(prefix)
            if "area" in names.words(name) and len(feature) == count and _in_pixels(feature):
                area = key
            else:
                short = _COLUMN_NAMES.get(name, name)
                columns[name if short in columns else short] = key
    stacks = [s for s in slots if s.is_mask and len(s.images) == count]
    masks = next((s for s in stacks if belongs(s.key, count, spatial=True)), None)
    own = [
        places
        for places in points
        if count and belongs(places.keys[0], len(features[places.keys[0]] or ()), spatial=True)
    ]
    doubtful: dict[str, int] = {}
    if count > 1:  # one value is no sign of anything
        alike = [key for key, feature in free.items() if len(feature or ()) == count]
        alike = [key for key in alike if not grouped or names.suggests_column(key)]
        taken = (*columns.values(), area, masks and masks.key)
        doubtful = {key: count for key in (*alike, *(s.key for s in stacks)) if key not in taken}
    return BoxSet(boxes, columns, area, masks, own, doubtful)


def _in_pixels(areas: Feature) -> bool:
    """Areas that never pass 1 are shares of the image, which a resize leaves as they are."""
    return (type(areas) is Ints or type(areas) is Floats) and max(areas, default=2) > 1
