"""The only way to the values of records while a layout is decided.

A layout depends on the keys, on which of them are empty, and on verdicts. Verdicts come from a
sample of the input, and are remembered. So it does not matter which record a worker meets first."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.builtin.schemas.annotations import CoordinateKeys
from tfrecipes.builtin.schemas.layout import MANIFEST, TFDS
from tfrecipes.builtin.schemas.pixels import Storage, looks_planar
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.model.boxes import BOX_ORDERS
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Feature, Features
from tfrecipes.model.records.roles import Role

LAYOUT = "layout.json"
# The order of each of TFDS's formats, and whether it is in pixels.
_BOX_FORMATS = {
    "REL_YXYX": ("yxyx", False),
    "REL_XYXY": ("xyxy", False),
    "YXYX": ("yxyx", True),
    "XYXY": ("xyxy", True),
    "XYWH": ("xywh", True),
}


@dataclass
class Described:
    """Each mapping is by key. Those of strings give the file that says so."""

    pictures: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, Storage] = field(default_factory=dict)  # which may or may not be images
    dtypes: dict[str, str] = field(default_factory=dict)  # of bytes whose shape is not given
    coordinates: list[CoordinateKeys] = field(default_factory=list)
    fixed: set[str] = field(default_factory=set)  # boxes whose number cannot change
    prefixes: dict[str, str] = field(default_factory=dict)  # of the sequence that a box is in
    roles: dict[str, Role] = field(default_factory=dict)  # as a manifest has them
    refusals: dict[str, str] = field(default_factory=dict)  # why it cannot follow the geometry


def describe(sidecars: Mapping[str, str]) -> Described:
    found = Described()
    for name, add in ((tfds.FEATURES, _add_tfds), (LAYOUT, _add_layout)):
        try:
            if name in sidecars:
                add(found, json.loads(sidecars[name]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            hint = "mend it, or move it away from the shards"
            raise DataError(f"{name} does not describe features ({error!r})", hint) from None
    return found


def _add_tfds(found: Described, root: tfds.Node) -> None:
    for leaf in tfds.leaves(tfds.modern(root)):
        key, body = leaf.stored_key, leaf.body
        if leaf.kind == "boundingBox":
            _add_tfds_box(found, leaf)
        elif leaf.kind in ("image", "video"):
            if body.get("dtype") == "float32":
                found.arrays[key] = Storage(float_png=True, stays_raw=True)
            if key in found.arrays or body.get("useColormap") or "label" in body:
                found.masks[key] = TFDS
        elif leaf.kind == "tensor":
            _add_tfds_tensor(found, leaf)
        elif leaf.kind in ("classLabel", "audio", "text"):
            found.kept[key] = TFDS
        for depth in range(leaf.depth - 1):
            found.kept[f"{leaf.key}/ragged_row_lengths_{depth}"] = TFDS


def _add_tfds_box(found: Described, leaf: tfds.Leaf) -> None:
    key, format = leaf.stored_key, leaf.body.get("bboxFormat") or "REL_YXYX"
    if format not in _BOX_FORMATS:
        found.refusals[key] = f"{key} holds boxes in the unknown format {format}"
        return
    found.coordinates.append(CoordinateKeys((key,), 4, *_BOX_FORMATS[format], TFDS))
    if leaf.lengths != (-1,):
        found.fixed.add(key)
    if leaf.sequence and leaf.sequence != leaf.key:
        found.prefixes[key] = f"{leaf.sequence}/"


def _add_tfds_tensor(found: Described, leaf: tfds.Leaf) -> None:
    sides, encoding = leaf.dimensions, (leaf.body.get("encoding") or "none").lower()
    dtype = leaf.body.get("dtype", "")
    if len(sides) == 1 and encoding == "bytes" and dtype in tfds.NUMBERS:
        found.dtypes[leaf.stored_key] = dtype
    if len(sides) not in (2, 3) or 0 in sides or dtype not in tfds.NUMBERS:
        return
    first = looks_planar(sides)
    storage = Storage(
        (*sides[1:], sides[0]) if first else (*sides, 1)[:3],
        "" if encoding == "none" else dtype,
        first,
        zlib=encoding == "zlib",
    )
    if sides.count(-1) > 1:  # it is stored beside its shape
        if not leaf.lengths:
            found.arrays[f"{leaf.key}/value"] = storage._replace(shape=(), stays_raw=True)
    elif not leaf.lengths or encoding != "none":
        found.arrays[leaf.stored_key] = storage
    elif storage.shape[2] == 1 and -1 not in sides:  # all of the sequence is one list
        stack = Storage(storage.shape[:2], "", True, is_map=True, stacked=True)
        found.arrays[leaf.stored_key] = stack


def _add_layout(found: Described, layout: Mapping[str, str]) -> None:
    found.roles = {key: Role.parse(text) for key, text in sorted(layout.items())}
    by_name = {roles.MASK: found.masks, roles.OBJECT_MASK: found.masks, roles.KEPT: found.kept}
    by_name |= {roles.OTHER_IMAGE: found.pictures}  # not the main one, which may be a mask
    sets: dict[Role, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, role in found.roles.items():
        if role.name in by_name:
            by_name[role.name].setdefault(key, MANIFEST)
        if role.is_per_object and role.name != roles.BOX and not role.of:
            found.columns[key] = MANIFEST
        if role.coordinates:
            sets[role._replace(coordinates=())][role.coordinates].append(key)
    for role, keys in sets.items():
        orders = BOX_ORDERS if role.name == roles.BOX else {"xyxy": ("x", "y")}
        for order, sides in orders.items():
            groups = [(key,) for key in keys[sides]]
            if order != "yxyx":  # with a key for each side, it is the same as xyxy
                groups += zip(*(keys[(side,)] for side in sides), strict=False)
            found.coordinates += [
                CoordinateKeys(group, len(sides), order, role.in_pixels, MANIFEST)
                for group in groups
            ]


T = TypeVar("T")
Verdicts = dict[Hashable, Any]


Signature = tuple[frozenset[str], frozenset[str]]  # the keys, and those of them that are empty
_BLANK = [b""]


def signature_of(features: Features) -> Signature:
    empty = [key for key, values in features.items() if not values or values == _BLANK]
    return frozenset(features), frozenset(empty)


def has_values(feature: Feature) -> bool:
    return bool(feature) and feature != _BLANK


class Evidence:
    def __init__(
        self,
        signature: Signature,
        sample: Sequence[Features],
        known: Verdicts,
        settings: SchemaSettings,
        described: Described,
    ) -> None:
        self.present, self.empty = signature
        self.keys = tuple(sorted(self.present))
        self.settings, self.described = settings, described
        self._sample, self._known = sample, known
        self.new: Verdicts = {}

    def judge(
        self, claim: Hashable, keys: Sequence[str], test: Callable[[list[Features]], T], default: T
    ) -> T:
        """What `test` makes of the records that have values under all `keys`, if any have."""
        claim = claim, *keys
        for verdicts in (self._known, self.new):
            if claim in verdicts:
                return verdicts[claim]  # type: ignore[no-any-return]
        records = [r for r in self._sample if all(has_values(r.get(key)) for key in keys)]
        if not records:
            return default
        self.new[claim] = verdict = test(records)
        return verdict

    def share(
        self,
        claim: Hashable,
        keys: Sequence[str],
        test: Callable[[Features], object],
        default: float = 0,
    ) -> float:
        """Of those records, the share that pass. A damaged one has no say."""

        def passing(records: list[Features]) -> float:
            results = [bool(result) for result in readable(test, records)]
            return sum(results) / len(results) if results else default

        return self.judge(claim, keys, passing, default)


def readable(function: Callable[[Features], T], records: Iterable[Features]) -> Iterable[T]:
    for record in records:
        try:
            yield function(record)
        except DataError:
            continue
