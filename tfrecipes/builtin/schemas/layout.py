"""A layout gives each feature of a record its role, and lists those that may go stale.

A feature goes stale when it depends on the image's geometry, but is carried unchanged through a
resize, crop or turn.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, NoImageError
from tfrecipes.builtin.schemas.annotations import CoordinateKeys, ObjectKeys
from tfrecipes.builtin.schemas.coordinates import MixedCoordinates
from tfrecipes.builtin.schemas.images import Agreement, ImageField
from tfrecipes.builtin.schemas.pixels import PLANAR_SHAPE
from tfrecipes.builtin.schemas.settings import keep_setting, matches_keep
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import (
    NUMERIC,
    STEPS_SUFFIX,
    Bytes,
    Feature,
    Ints,
    Steps,
    byte_values,
)
from tfrecipes.model.records.keys import (
    CAPTION,
    is_per_object,
    suggests_coordinates,
    suggests_geometry,
    suggests_mask_data,
)
from tfrecipes.model.records.roles import Role
from tfrecipes.model.records.run_lengths import looks_like_run_lengths
from tfrecipes.storage.text import is_text

# The evidence for a role, as `inspect` shows it. The first four are the strongest, in this order.
BY_DECLARATION = "declared"
BY_TFDS = "features.json"
BY_MANIFEST = "manifest"
BY_STANDARD_KEY = "standard key"
BY_BYTES = "its bytes"
BY_LENGTH = "its length fits the stated size"
BY_FEW_VALUES = "it has few values"
BY_AGREEMENT = "agrees with the image"
BY_BOX_COUNT = "in step with the boxes"
BY_NAME_AND_VALUES = "its name and values"
BY_PLAIN_TEXT = "plain text"

# The roles that hold one value: the attribute of `Sample` for each, and its kind of feature.
SCALAR_ROLES = {
    roles.LABEL: ("label", Ints),
    roles.TEXT: ("text", Bytes),
    roles.FILENAME: ("name", Bytes),
}

_MIN_SERIES = 5  # of numbered keys that are shown as one pattern
# JSON or XML with numbers in it, a pair of numbers such as a size, or base64.
_DATA_AS_TEXT = re.compile(
    rb"\s*([\[{(<][^\d]*\d.*[\]})>]|[\d.]+([\s,;x]+[\d.]+){1,2}|[\w+/=-]{256,})\s*", re.DOTALL
)
# Enough numbers in a row for a box, as in the lines of KITTI's labels.
_ROW_OF_NUMBERS = re.compile(rb"(?<![\w.])([\d.]+[\s,;]+[-+]?){3}\d")
_NUMBER = re.compile(rb"\s*[-+]?[\d.]+\s*")


class ImagePoints(NamedTuple):
    """Points that belong to a whole image, and not to its objects."""

    coordinates: CoordinateKeys
    owner: str  # the key of that image


@dataclass
class Layout:
    """The role of each feature, for all records that have one set of keys.

    Inference fills it in, and nothing changes it afterwards. Reading and rewriting use only the
    layout, and never the settings, sidecars or sampled records.
    """

    keys: tuple[str, ...]
    declared_images: tuple[str, ...] = ()  # `schema.images`, which every record must have

    # The features that have a role.
    images: list[ImageField] = field(default_factory=list)  # the main one first, and masks last
    objects: list[ObjectKeys] = field(default_factory=list)
    points: list[ImagePoints] = field(default_factory=list)
    coordinates: list[MixedCoordinates] = field(default_factory=list)
    aligned: set[str] = field(default_factory=set)  # keys of images that follow the main one
    scaled: set[str] = field(default_factory=set)  # those of them that have another size
    scalars: dict[str, str] = field(default_factory=dict)  # keys, by one of `SCALAR_ROLES`
    # In place of a scalar label: the keys of `LABELS` and `TEXTS`, or of a `TARGET`, by that role.
    label_keys: dict[str, str] = field(default_factory=dict)
    has_caption_lists: bool = False  # some records have several captions
    evidence: dict[str, str] = field(default_factory=dict)  # by key: one of the `BY_` constants
    # Metadata keys that were inferred only from their values, so they are checked in every record.
    checked_keys: set[str] = field(default_factory=set)

    # The features that are copied unchanged.
    kept: set[str] = field(default_factory=set)  # known not to depend on the geometry
    plain_text_keys: list[str] = field(default_factory=list)  # kept because they were plain text
    maybe_stale: dict[str, str] = field(default_factory=dict)  # key to remark, or to ""
    run_length_keys: set[str] = field(default_factory=set)  # of those: masks as run lengths
    likely_geometry: set[str] = field(default_factory=set)  # of those: not offered for `keep`
    suggested_boxes: dict[tuple[str, ...], str] = field(
        default_factory=dict
    )  # keys to order, or ""
    suggested_coordinates: dict[str, tuple[str, ...]] = field(default_factory=dict)
    unparsed_images: dict[str, str] = field(default_factory=dict)  # may hold pixels; key to remark

    # What to tell the user.
    decode_errors: dict[str, NoImageError] = field(default_factory=dict)  # of likely image keys
    unreadable: dict[str, NoImageError] = field(default_factory=dict)  # of all that may be pixels
    reading_error: NoImageError | None = None  # raw pixels fit their shape, but are misread
    declaration_error: ConfigError | None = None  # raised if the geometry changes
    geometry_errors: list[str] = field(default_factory=list)  # why the geometry must not change
    geometry_hint: str = "declare it with schema.boxes and schema.box_order"
    notes: list[str] = field(default_factory=list)  # for each record that is read
    move_notes: list[str] = field(default_factory=list)  # for each record whose geometry changes
    stale_warning: str = ""  # likewise

    def is_unassigned(self, key: str) -> bool:
        """Return whether `key` is a feature that has no role yet, and is not kept."""
        return key in self.keys and key not in self.evidence and key not in self.kept

    @cached_property
    def has_all_images(self) -> bool:
        """Whether it has a main image and every declared one, with nothing wrong in any."""
        is_complete = {image.key for image in self.images}.issuperset(self.declared_images)
        return bool(self.images) and is_complete and not (self.decode_errors or self.reading_error)

    @cached_property
    def scalar_fields(self) -> list[tuple[str, str, str, Any]]:
        """The role, key, attribute of `Sample` and kind of feature of each scalar."""
        return [(role, key, *SCALAR_ROLES[role]) for role, key in self.scalars.items()]

    @cached_property
    def metadata_checks(self) -> dict[Hashable, Agreement]:
        """A cache of how metadata values agree with images, which repeat from record to record."""
        return {}

    @cached_property
    def label_key(self) -> str | None:
        """The key of the image's label, be it one class, several, or a regression target."""
        return next(iter(self.label_keys.values()), None) or self.scalars.get(roles.LABEL)

    @cached_property
    def list_keys(self) -> frozenset[str]:
        """The keys of an image's several classes or captions: lists, even with one value."""
        classes = (key for role, key in self.label_keys.items() if Role(role).is_list)
        return frozenset([*classes, CAPTION] if self.has_caption_lists else classes)

    @cached_property
    def single_value_keys(self) -> frozenset[str]:
        """The keys under which one value is a scalar, and not a one-element list."""
        keys = (key for key in self.keys if not key.endswith(STEPS_SUFFIX))
        return frozenset(key for key in keys if not is_per_object(key)) - self.list_keys

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The role of every key, as a manifest stores it."""
        by_key = {key: Role(roles.KEPT if key in self.kept else roles.CARRIED) for key in self.keys}
        by_key |= {key: Role(role) for role, key in (self.scalars | self.label_keys).items()}
        for image in self.images:
            is_main = image is self.images[0]
            name = roles.MASK if image.is_mask else roles.OTHER_IMAGE
            by_key[image.key] = Role(roles.IMAGE if is_main else name)
            for role, key in image.metadata_keys.items():
                name = "shape" if role == PLANAR_SHAPE else role
                by_key[key] = Role(name, of="" if is_main else image.key)
        for objects in self.objects:
            by_key |= objects.roles(of="" if objects is self.objects[0] else objects.boxes.key)
        for points in self.points:
            by_key |= points.coordinates.roles(roles.POINT)
        return by_key | {mixed.key: mixed.role for mixed in self.coordinates}


def is_plain_text(feature: Feature) -> bool:
    """Return whether a feature holds only prose, or nothing. Such a feature cannot go stale."""
    if type(feature) is Steps:
        return all(map(is_plain_text, feature))
    if isinstance(feature, NUMERIC):
        return not feature
    return not any(
        not is_text(text) or _DATA_AS_TEXT.fullmatch(text) or _ROW_OF_NUMBERS.search(text)
        for text in byte_values(feature)
    )


def is_geometry_as_text(key: str, feature: Feature) -> bool:
    """Return whether text is a number under the key of a side or corner, or a run-length mask."""
    values = byte_values(feature)
    if suggests_mask_data(key) and any(map(looks_like_run_lengths, values)):
        return True
    return suggests_geometry(key) and any(map(_NUMBER.fullmatch, values))


def stale_remark(key: str) -> str:
    """Return a remark for the stale-feature warning if the key's name suggests coordinates."""
    return "may hold pixel coordinates" if suggests_coordinates(key) else ""


def stale_warning(remarks: Mapping[str, str], advice: str, geometry: Collection[str] = ()) -> str:
    """Return the warning that lists the keys of `remarks` as possibly stale."""
    keys, short = sorted(remarks), _shortened(remarks, remarks)
    listed = dict.fromkeys(short[key] for key in keys)
    details = "; ".join(dict.fromkeys(f"{short[k]} {remarks[k]}" for k in keys if remarks[k]))
    return (
        f"the geometry changed, but these features did not: {', '.join(listed)}"
        f"{f' ({details})' if details else ''}. If they depend on it, {advice}; "
        f"if not, {keep_advice(keys, geometry)}"
    )


def keep_advice(keys: Sequence[str], geometry: Collection[str]) -> str:
    """Return how to silence the warning. The ready setting never holds a key in `geometry`."""
    harmless = [key for key in keys if key not in geometry]
    if not harmless:
        return "list them in schema.keep"
    ready = keep_setting(_shortened(harmless, keys).values())
    if len(harmless) == len(keys):
        return f"add {ready}"
    return f"list them in schema.keep, as in {ready}"


def _shortened(keys: Iterable[str], all_keys: Collection[str]) -> dict[str, str]:
    """Map each key to itself, or to a pattern such as `*/action` for a long numbered series.

    A pattern is used only if it matches nothing else among `all_keys`.
    """
    series: dict[str, list[str]] = {}
    for key in keys:
        series.setdefault(re.sub(r"\d+", "*", key), []).append(key)
    short: dict[str, str] = {}
    for pattern, members in series.items():
        is_long = len(members) >= _MIN_SERIES
        is_exact = is_long and [k for k in all_keys if matches_keep(k, [pattern])] == members
        short |= {key: pattern if is_exact else key for key in members}
    return short
