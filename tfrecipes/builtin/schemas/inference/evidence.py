"""The evidence that inference may use: settings, sidecar files, and tests on sampled records.

A layout depends on a record's keys, on which of them are empty, and on the results of tests on the
sampled records. Inference sees values only through those cached results, so a layout does not
depend on which record a worker meets first.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.builtin import tfds_features as tfds
from tfrecipes.builtin.schemas.annotations import CoordinateKeys
from tfrecipes.builtin.schemas.layout import BY_MANIFEST, BY_TFDS
from tfrecipes.builtin.schemas.pixels import MASK_STACK, PixelSpec, looks_planar
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.model.boxes import BOX_ORDERS
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Features
from tfrecipes.model.records.roles import Role

T = TypeVar("T")
TestResults = dict[Hashable, Any]
KeySet = tuple[frozenset[str], frozenset[str]]

_BLANK = [b""]  # counts as empty
_MANIFEST_LAYOUT = "layout.json"  # the name under which a schema is given a manifest's layout
# The order of each of TFDS's box formats, and whether it is in pixels.
_TFDS_BOX_FORMATS = {
    "REL_YXYX": ("yxyx", False),
    "REL_XYXY": ("xyxy", False),
    "YXYX": ("yxyx", True),
    "XYXY": ("xyxy", True),
    "XYWH": ("xywh", True),
}


def key_set_of(features: Features) -> KeySet:
    """Return a record's keys and its empty keys. Records with equal results share a layout."""
    empty = [key for key in features if not (values := features[key]) or values == _BLANK]
    return frozenset(features), frozenset(empty)


@dataclass
class SidecarInfo:
    """The feature roles and pixel formats from TFDS's features.json and from a manifest."""

    # These four map a key to the name of the file that gives it this role.
    other_images: dict[str, str] = field(default_factory=dict)
    masks: dict[str, str] = field(default_factory=dict)
    kept: dict[str, str] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)

    arrays: dict[str, PixelSpec] = field(default_factory=dict)  # which may or may not be images
    dtypes: dict[str, str] = field(default_factory=dict)  # of bytes whose shape is not given
    coordinates: list[CoordinateKeys] = field(default_factory=list)
    fixed_boxes: set[str] = field(default_factory=set)  # their number cannot change
    box_prefixes: dict[str, str] = field(default_factory=dict)  # box key to its sequence's prefix
    roles: dict[str, Role] = field(default_factory=dict)  # as the manifest has them
    geometry_errors: dict[str, str] = field(default_factory=dict)  # why a key forbids resizing

    def for_hashing(self) -> dict[str, object]:
        """Return the fields under the names that stored fingerprints were computed with."""
        return {
            "pictures": self.other_images,
            "masks": self.masks,
            "kept": self.kept,
            "columns": self.columns,
            "arrays": self.arrays,
            "dtypes": self.dtypes,
            "coordinates": self.coordinates,
            "fixed": self.fixed_boxes,
            "prefixes": self.box_prefixes,
            "roles": self.roles,
            "refusals": self.geometry_errors,
        }


class Evidence:
    """The settings, sidecars and sampled records from which one layout is inferred."""

    def __init__(
        self,
        key_set: KeySet,
        settings: SchemaSettings,
        sidecars: SidecarInfo,
        records: Sequence[Features],
        results: TestResults,
    ) -> None:
        self.present, self.empty = key_set
        self.keys = tuple(sorted(self.present))
        self.settings, self.sidecars = settings, sidecars
        self._records, self._earlier_results = records, results
        self.new_results: TestResults = {}

    def cached_test(
        self, name: Hashable, keys: Sequence[str], test: Callable[[list[Features]], T], default: T
    ) -> T:
        """Return the cached result of `test` on the records with all `keys`, or `default`.

        The result is cached under `name` and `keys`, so `name` must cover the test's other inputs.
        """
        cache_key = name, *keys
        for results in (self._earlier_results, self.new_results):
            if cache_key in results:
                return results[cache_key]  # type: ignore[no-any-return]
        records = [
            record
            for record in self._records
            if all(record.get(key) and record[key] != _BLANK for key in keys)
        ]
        if not records:
            return default
        self.new_results[cache_key] = result = test(records)
        return result

    def pass_rate(
        self,
        name: Hashable,
        keys: Sequence[str],
        test: Callable[[Features], object],
        default: float = 0,
    ) -> float:
        """Return the fraction of intact records that pass `test`, cached as in `cached_test`."""

        def rate(records: list[Features]) -> float:
            results = [bool(result) for result in map_intact(test, records)]
            return sum(results) / len(results) if results else default

        return self.cached_test(name, keys, rate, default)


def map_intact(function: Callable[[Features], T], records: Iterable[Features]) -> Iterator[T]:
    """Yield `function(record)` for each record, skipping those for which it raises `DataError`."""
    for record in records:
        try:
            yield function(record)
        except DataError:
            continue


def parse_sidecars(texts: Mapping[str, str]) -> SidecarInfo:
    """Parse sidecar files, given as `{file name: text}`. Raises `DataError` if one is invalid."""
    info = SidecarInfo()
    for name, add in (
        (tfds.FEATURES, _add_tfds_features),
        (_MANIFEST_LAYOUT, _add_manifest_layout),
    ):
        try:
            if name in texts:
                add(info, json.loads(texts[name]))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            hint = "fix it, or move it away from the shards"
            raise DataError(f"{name} does not describe features ({error!r})", hint) from None
    return info


def _add_tfds_features(info: SidecarInfo, root: tfds.Node) -> None:
    for leaf in tfds.leaves(tfds.upgrade(root)):
        key = leaf.stored_key
        if leaf.kind == "boundingBox":
            _add_tfds_boxes(info, leaf)
        elif leaf.kind in ("image", "video"):
            if leaf.body.get("dtype") == "float32":
                info.arrays[key] = PixelSpec(float_png=True, stays_raw=True)
            if leaf.is_mask:
                info.masks[key] = BY_TFDS
        elif leaf.kind == "tensor":
            _add_tfds_tensor(info, leaf)
        elif leaf.kind in ("classLabel", "audio", "text"):
            info.kept[key] = BY_TFDS
        for depth in range(leaf.depth - 1):
            info.kept[f"{leaf.key}/ragged_row_lengths_{depth}"] = BY_TFDS


def _add_tfds_boxes(info: SidecarInfo, leaf: tfds.Leaf) -> None:
    key, format = leaf.stored_key, leaf.body.get("bboxFormat") or "REL_YXYX"
    if format not in _TFDS_BOX_FORMATS:
        info.geometry_errors[key] = f"{key} holds boxes in the unknown format {format}"
        return
    info.coordinates.append(CoordinateKeys((key,), 4, *_TFDS_BOX_FORMATS[format], BY_TFDS))
    if leaf.lengths != (-1,):
        info.fixed_boxes.add(key)
    if leaf.sequence and leaf.sequence != leaf.key:
        info.box_prefixes[key] = f"{leaf.sequence}/"


def _add_tfds_tensor(info: SidecarInfo, leaf: tfds.Leaf) -> None:
    """Record the shape and number type of a TFDS tensor that could be an image."""
    sides, dtype = leaf.dimensions, leaf.body.get("dtype", "")
    encoding = (leaf.body.get("encoding") or "none").lower()
    if dtype not in tfds.NUMERIC_DTYPES:
        return
    if len(sides) == 1 and encoding == "bytes":
        info.dtypes[leaf.stored_key] = dtype
    if len(sides) not in (2, 3) or 0 in sides:
        return
    is_planar = looks_planar(sides)
    height, width, channels = (*sides[1:], sides[0]) if is_planar else (*sides, 1)[:3]
    spec = PixelSpec(
        shape=(height, width, channels),
        dtype="" if encoding == "none" else dtype,
        channels_first=is_planar,
        zlib=encoding == "zlib",
    )
    if sides.count(-1) > 1:  # TFDS stores it as KEY/value, beside KEY/shape
        if not leaf.lengths:
            info.arrays[f"{leaf.key}/value"] = spec._replace(shape=(), stays_raw=True)
    elif not leaf.lengths or encoding != "none":
        info.arrays[leaf.stored_key] = spec
    elif channels == 1 and -1 not in sides:  # the whole sequence is one list of numbers
        info.arrays[leaf.stored_key] = MASK_STACK._replace(shape=(height, width))


def _add_manifest_layout(info: SidecarInfo, layout: Mapping[str, str]) -> None:
    info.roles = {key: Role.parse(text) for key, text in sorted(layout.items())}
    by_role_name = {  # without the main image, which may be a mask
        roles.OTHER_IMAGE: info.other_images,
        roles.MASK: info.masks,
        roles.OBJECT_MASK: info.masks,
        roles.KEPT: info.kept,
    }
    for key, role in info.roles.items():
        if role.name in by_role_name:
            by_role_name[role.name].setdefault(key, BY_MANIFEST)
        if role.is_per_object and role.name != roles.BOX and not role.of:
            info.columns[key] = BY_MANIFEST
    info.coordinates += _coordinate_key_groups(info.roles)


def _coordinate_key_groups(role_by_key: Mapping[str, Role]) -> Iterator[CoordinateKeys]:
    """Yield each group of keys that together store the coordinates of boxes or points."""
    sets: dict[Role, dict[tuple[str, ...], list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, role in role_by_key.items():
        if role.coordinates and not role.name.endswith(roles.COORDINATES):
            sets[role._replace(coordinates=())][role.coordinates].append(key)
    for role, keys_by_axes in sets.items():
        orders = BOX_ORDERS if role.name == roles.BOX else {"xyxy": ("x", "y")}
        for order, axes in orders.items():
            groups = [(key,) for key in keys_by_axes[axes]]
            if order != "yxyx":  # with a key for each axis, it is the same as xyxy
                groups += zip(*(keys_by_axes[(axis,)] for axis in axes), strict=False)
            for keys in groups:
                yield CoordinateKeys(keys, len(axes), order, role.in_pixels, BY_MANIFEST)
