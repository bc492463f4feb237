"""Finds the boxes in the rows of a tar or a Parquet file, and what their four numbers mean.

A flat feature of numbers is no evidence of boxes. A row still has its nesting, so lists of four
numbers under a name such as `bbox` are.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.nested import leaves
from tfrecipes.builtin.schemas.annotations import CoordinateKeys, ObjectKeys
from tfrecipes.imaging.formats import Pixels, Size, format_of
from tfrecipes.model.boxes import (
    MAX_RELATIVE,
    are_relative,
    clip_boxes,
    corner_scale,
    is_outside,
    to_corners,
)
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Bytes, Features, Floats, Ints, byte_values

INDEX = "__index__"  # a column of each object's position in its row, which outlives a crop

_BOX_NAME = re.compile(r"(^|/)b?box(es)?$")
_CLASS_NAME = re.compile(r"(categor(y|ies)|labels?|class(es)?)(_ids?)?")
_AREA_NAME = re.compile(r"areas?")
_KINDS: dict[str, Any] = {"Ints": Ints, "Floats": Floats, "Bytes": Bytes}
_OVERHANG = 0.02 - 1e-9  # of the image; a box that passes it by 2% does not fit
_MOSTLY = 0.9
_ROUNDING = 1e-6  # of the image; float32 coordinates pass its edge by less


class BoxSpec(NamedTuple):
    """How a dataset stores its boxes. Its fields, in this order, are part of items' stamps."""

    key: str
    order: str = "xywh"
    in_pixels: bool = True
    columns: tuple[tuple[str, str, str], ...] = ()  # the key, its name among `Objects`, its kind
    has_evidence: bool = False  # or only a place for boxes, as in a split without labels

    @staticmethod
    def is_box_key(key: str, declared: str | None) -> bool:
        """Return whether a key is the declared one or, if there is none, is named like boxes."""
        return key == declared if declared else bool(_BOX_NAME.search(key))

    @property
    def prefix(self) -> str:
        """The path of the boxes' parent, such as `objects/`, or ""."""
        return self.key[: self.key.rfind("/") + 1]

    @property
    def is_grouped(self) -> bool:
        """Whether everything that starts with `prefix` belongs to the objects."""
        return self.prefix not in ("", "json/")

    @property
    def index_key(self) -> str:
        """The key of the column that holds each object's position in its row."""
        return self.prefix + INDEX

    @property
    def class_key(self) -> str:
        """The key of the objects' class numbers, or ""."""
        return self.keys().columns.get("label", "")

    def keys(self) -> ObjectKeys:
        """Return this spec as `ObjectKeys`, which read and write `Objects`."""
        columns = {name: key for key, name, _ in self.columns}
        area, masks = columns.pop("area", ""), columns.pop("mask", "")
        boxes = CoordinateKeys((self.key,), 4, self.order, self.in_pixels)
        return ObjectKeys(boxes, self.prefix, columns, area, masks)

    def geometric_keys(self) -> tuple[str, str]:
        """Return the keys of the boxes and of their areas, which a resize changes."""
        return self.key, self.keys().area

    def is_per_object(self, resized: Collection[str], key: str) -> bool:
        """Return whether `key` has an entry for each box. `resized` lists changed their length."""
        return key in resized or (self.is_grouped and f"{key}/".startswith(self.prefix))

    def unmoved_keys(self, features: Features) -> Iterator[str]:
        """Yield the keys of what may be coordinates among the objects, such as polygons."""
        columns = {key for key, _, _ in self.columns}
        if not self.is_grouped:
            return
        for key, feature in features.items():
            if key.startswith(self.prefix) and key != self.key and feature:
                is_json = any(text.startswith((b"[", b"{")) for text in byte_values(feature))
                if is_json or (key not in columns and type(feature) is not Bytes):
                    yield key


def find_box_key(rows: Sequence[Mapping[str, Any]], declared: str | None) -> str:
    """Return the first key that is named like boxes and holds only lists of four, or ""."""
    fits: dict[str, bool] = {}
    for row in rows:
        for key, leaf in leaves(row):
            if BoxSpec.is_box_key(key, declared):
                is_numbers = isinstance(leaf, list) and {*map(type, leaf)} <= {int, float}
                # A flat list of eight numbers may as well be a polygon.
                is_box = is_numbers and (len(leaf) % 4 == 0 if declared else len(leaf) in (0, 4))
                fits[key] = fits.get(key, True) and (is_box or leaf is None)
    return next((key for key in fits if fits[key]), "")


def infer_boxes(
    key: str, records: Sequence[tuple[Features, Size]], order: str | None
) -> BoxSpec | None:
    """Return how records with images of these sizes store their boxes, or None if it is unclear.

    The order is the one that fits the images, and then the one that agrees with the areas. Failing
    that, `bbox` is xywh and any other key is xyxy.
    """
    with_key = [(features, size) for features, size in records if key in features]
    seen = [(features, size) for features, size in with_key if features[key]] or with_key
    if not seen:
        return None
    spec = BoxSpec(key, order or ("xywh" if "bbox" in key else "xyxy"))
    spec = spec._replace(columns=tuple(_object_columns(spec, [features for features, _ in seen])))
    boxes = _concatenated(key, seen).reshape(-1, 4)
    if not len(boxes):
        return spec
    spec = spec._replace(in_pixels=not are_relative(boxes), has_evidence=True)
    if order:
        return spec
    if not spec.in_pixels:  # xyxy, yxyx and cxcywh are all common, and often all fit
        return None
    counts = [len(features[key] or ()) // 4 for features, _ in seen]
    sides = np.repeat([corner_scale(size) for _, size in seen], counts, axis=0)
    areas = _concatenated(spec.keys().area, seen)

    def score(order: str) -> tuple[float, bool, bool]:
        corners = to_corners(boxes, order)
        extents = corners[:, 2:] - corners[:, :2]
        fits = (extents > 0).all(axis=1) & ~is_outside(corners / sides, _OVERHANG)
        box_areas = extents.prod(axis=1)
        agrees = len(areas) > 0 and np.isclose(box_areas, areas, 0.02).mean() > _MOSTLY
        return fits.mean(), agrees, order == spec.order

    best = max(("xywh", "xyxy"), key=score)
    return spec._replace(order=best) if score(best)[0] >= _MOSTLY else None


def _concatenated(key: str, records: Sequence[tuple[Features, Size]]) -> Pixels:
    """Return the numbers of one feature in all the records, as one array."""
    return np.array([n for features, _ in records for n in features.get(key) or ()], np.float64)


def _object_columns(spec: BoxSpec, records: list[Features]) -> Iterator[tuple[str, str, str]]:
    """Yield the features that have a value for each box, and are grouped or named as theirs."""
    taken = set()
    for key in records[0]:
        name = key.removeprefix(spec.prefix)
        has_usual_name = _CLASS_NAME.fullmatch(name) or _AREA_NAME.fullmatch(name)
        belongs = key.startswith(spec.prefix) and (has_usual_name or spec.is_grouped)
        if key == spec.key or not belongs:
            continue
        if any(key not in r or 4 * len(r[key] or ()) != len(r[spec.key] or ()) for r in records):
            continue
        kinds = {type(record[key]).__name__ for record in records}
        if len(kinds) > 1 and "Bytes" in kinds:
            continue
        kind, usual = "Floats" if "Floats" in kinds else kinds.pop(), name
        values = [value for record in records for value in byte_values(record[key])]
        if _CLASS_NAME.fullmatch(name) and kind != "Floats":
            usual = "label" if kind == "Ints" else "text"
        elif _AREA_NAME.fullmatch(name) and kind != "Bytes":
            usual = "area"
        elif values and all(format_of(value) == "png" for value in values):
            usual = "mask"
        elif name in ("area", "mask", "label", "text"):
            usual = f"{name}_original"
        usual = usual if usual not in taken else f"{name}_original"
        taken.add(usual)
        yield key, usual, kind


def extract_objects(spec: BoxSpec, features: Features, size: Size) -> Objects:
    """Move the boxes and their columns out of `features`, and return them, or raise `DataError`."""
    numbers: Any = features.pop(spec.key, Floats())
    if type(numbers) is Bytes or len(numbers or ()) % 4:
        raise DataError(f"{spec.key} does not hold four numbers a box")
    if not spec.in_pixels and numbers and max(numbers) > MAX_RELATIVE:
        raise DataError(f"{spec.key} is in pixels here, but runs from 0 to 1 in most sampled rows")
    taken: Features = {spec.key: numbers}
    count, columns = len(numbers or ()) // 4, []
    for key, name, kind in spec.columns:
        values: Any = features.get(key) or _KINDS[kind]()
        if len(values) == count:
            features.pop(key, None)
            taken[key] = Floats(values) if kind == "Floats" and type(values) is Ints else values
            columns.append((key, name, kind))
    keys = spec._replace(columns=tuple(columns)).keys()
    masks = [Image.from_bytes(data, mask=True) for data in byte_values(taken.get(keys.masks))]
    objects = keys.read(taken, size, masks if keys.masks else None)
    return replace(objects, columns={**objects.columns, INDEX: Ints(range(count))})


def clip_objects(objects: Objects) -> Objects:
    """Return the objects clipped and without the invalid ones, as every reader of boxes does.

    Objects that are off by no more than a rounding error stay exactly as they are.
    """
    boxes = np.where(np.isinf(objects.boxes), np.nan, objects.boxes)  # invalid, not to be clipped
    clipped, valid = clip_boxes(boxes, _ROUNDING)
    if valid.all() and not is_outside(boxes, _ROUNDING).any():
        return objects
    return replace(objects, boxes=clipped).select(np.flatnonzero(valid).tolist())


def restore_objects(
    spec: BoxSpec, stored: Features, before: Objects, after: Objects, old_size: Size, size: Size
) -> Features:
    """Return the objects as features with the keys, order, units and kinds that `stored` has."""
    keys = spec.keys()
    restored = {key: stored[key] for key in (*keys.stored_keys(), keys.masks) if key in stored}
    is_unmoved = size == old_size and after.boxes.shape == before.boxes.shape
    is_unmoved = is_unmoved and np.allclose(after.boxes, before.boxes, 0, 1e-9, equal_nan=True)
    if not (is_unmoved and after.columns == before.columns):
        keys.write(after, size, restored)
        if type(boxes := restored[spec.key]) is Floats:
            restored[spec.key] = Floats((np.round(boxes, 6) + 0.0).tolist())
    if after.masks is not None:
        restored[keys.masks] = Bytes(mask.data for mask in after.masks)
    return {k: v for k, v in restored.items() if k in stored or k == spec.index_key}
