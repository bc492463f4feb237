"""Chooses the fields, which are columns or tar members, that hold a job's features.

All the shards of a job have the same fields, and each shard stores their description.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tfrecipes import Bytes, DataError, Floats, Image, Ints
from tfrecipes.containers import Record, Role

IMAGE, LABEL, FILE_NAME = "image", "label", "file_name"
OBJECTS = "objects"
BOX, CATEGORY = "objects.bbox", "objects.category"
EXTRA = "extra_features"  # a serialised Example of whatever the fields cannot hold exactly
KINDS: dict[type, str] = {Ints: "int64", Floats: "float32", Bytes: "binary"}

# The names that Hugging Face's guides use, in the order of the columns.
_NAMES_BY_ROLE = {
    "image": IMAGE,
    "label": LABEL,
    "labels": LABEL,
    "mask": "mask",
    "box": BOX,
    "object label": CATEGORY,
    "object text": "objects.category_name",
    "object area": "objects.area",
    "object mask": "objects.mask",
    "text": "label_name",
    "texts": "label_name",
    "filename": FILE_NAME,
    "width": "width",
    "height": "height",
}
_IMAGE_ROLES = ("image", "other image", "mask", "object mask")
_LONGEST_NAME = 32  # bytes, so that a member of a tar can carry it
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\udc80-\udcff]")


class Field(NamedTuple):
    """One column or tar member, and the features that it holds. Each shard stores its fields."""

    name: str  # `objects.area` is `area` within `objects`
    keys: tuple[str, ...]  # one, except for boxes
    roles: tuple[str, ...]
    type: str  # int64, float32, binary, string or image
    many: bool  # a list, rather than one value
    format: str = ""  # of the images, if they all had the same

    @property
    def is_class(self) -> bool:
        return self.name in (LABEL, CATEGORY) and self.type == "int64"


Fields = tuple[Field, ...]


@dataclass
class _FeatureStats:
    """The role, value types and length of one feature, collected over sampled records."""

    role: str = ""
    kinds: Counter[str] = field(default_factory=Counter)
    many: bool = False
    contents: set[str] = field(default_factory=set)  # image formats, "string" and "binary"

    def add(self, feature: Any, role: str) -> None:
        # An empty list shows little of its role.
        if role and (self.role in ("", "carried") or (feature and not self.kinds.total())):
            self.role = role
        self.kinds[KINDS[type(feature)]] += 1 if feature else 0
        self.many |= len(feature) != 1
        if type(feature) is Bytes:
            self.contents.update(map(_content_type, filter(None, feature)))

    def as_field(self, key: str) -> Field:
        role = Role.parse(self.role)
        kind = max(sorted(self.kinds), key=self.kinds.__getitem__)
        kind = "float32" if kind == "int64" and self.kinds["float32"] else kind
        format = ""
        if kind == "binary":
            formats = self.contents - {"string", "binary"}
            if formats == self.contents and (formats or role.name in _IMAGE_ROLES):
                kind, format = "image", min(formats) if len(formats) == 1 else ""
            elif role.name in ("text", "texts", "filename", "object text") or (
                self.contents <= {"string"} and role.name not in _IMAGE_ROLES
            ):
                kind = "string"
        return Field("", (key,), (self.role,), kind, self.many or role.is_list, format)


def choose_fields(records: Iterable[Record]) -> Fields:
    """Return the fields that hold the features of these records, in the order of the columns."""
    seen: dict[str, _FeatureStats] = {}
    for record in records:
        for key, feature in record.features.items():
            if type(feature) in KINDS:
                seen.setdefault(key, _FeatureStats()).add(feature, record.layout.get(key, ""))
    fields = [seen[key].as_field(key) for key in sorted(seen)]
    if not any(one.roles[0] for one in fields):  # a schema that reports no roles
        first = next((one for one in fields if one.type == "image"), None)
        fields = [one._replace(roles=("image",)) if one is first else one for one in fields]
    return tuple(_name_fields(_join_box_fields(fields)))


def _content_type(value: bytes) -> str:
    """Return the image format of a value, or else "string" or "binary"."""
    if not _CONTROL.search(value[: 2**12].decode("utf-8", "ignore")):
        return "binary" if _CONTROL.search(value.decode("utf-8", "surrogateescape")) else "string"
    try:
        return Image.from_bytes(value).format
    except DataError:
        return "binary"


def _join_box_fields(fields: list[Field]) -> list[Field]:
    """Join the four box coordinates in one field, if an image gives the size to scale them by."""
    roles = {one: Role.parse(one.roles[0]) for one in fields}
    parts = [one for one, role in roles.items() if role.name == "box" and not role.of]
    coordinates = [name for one in parts for name in roles[one].coordinates]
    has_size = any(
        one.roles == ("image",) and one.type == "image" and not one.many for one in fields
    )
    kinds = {one.type for one in parts}
    if not (has_size and len(coordinates) == len({*coordinates}) == 4 and len(kinds) == 1):
        return fields
    keys, box_roles = tuple(p.keys[0] for p in parts), tuple(p.roles[0] for p in parts)
    box = Field(BOX, keys, box_roles, kinds.pop(), many=True)
    return [box, *(one for one in fields if one not in parts)]


def _name_fields(fields: list[Field]) -> Iterator[Field]:
    """Yield the fields in order, each with a distinct name: Hugging Face's, where it has one."""
    taken = {OBJECTS, EXTRA}
    usual = dict(_NAMES_BY_ROLE)
    if not any(one.roles == ("object label",) for one in fields):
        usual["object text"] = CATEGORY
    order = list(usual.values())

    def usual_name(one: Field) -> str:
        fits = one.roles != ("image",) or one.type == "image"
        return one.name or (usual.get(one.roles[0], "") if fits else "")

    for one in sorted(fields, key=lambda one: [*order, ""].index(usual_name(one))):
        name, number = usual_name(one), 1
        if not name or name in taken:
            taken |= {BOX, IMAGE}  # these are read in special ways
            name = _name_from_key(one.keys[0], Role.parse(one.roles[0]))
        stem = name
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(name)
        yield one._replace(name=name)


def _name_from_key(key: str, role: Role) -> str:
    """Return a field name derived from a feature key, such as `objects.area`."""
    per_object = role.is_per_object and not role.of
    if key == "image/source_id":
        return "image_id"
    name = re.sub(r"^(image/|json/)?(objects?/)?" if per_object else r"^(image/|json/)?", "", key)
    name = re.sub(r"\W+", "_", name.lower()).encode()[:_LONGEST_NAME].decode("utf-8", "ignore")
    name = name.strip("_") or "feature"
    return f"{OBJECTS}.{name}" if per_object else name


def to_json(fields: Fields) -> str:
    return json.dumps([one._asdict() for one in fields])


@lru_cache(64)
def from_json(text: str | bytes) -> Fields:
    """Parse the fields that a shard stores. Raises `DataError` if they cannot be read."""
    try:
        fields = [Field(**one) for one in json.loads(text)]
        return tuple(one._replace(keys=tuple(one.keys), roles=tuple(one.roles)) for one in fields)
    except (ValueError, TypeError):
        hint = "fetch it again, or upgrade tfrecipes-datasets if a newer one wrote it"
        raise DataError("its list of fields cannot be read", hint) from None


def nest_objects(flat: dict[str, Any]) -> dict[str, Any]:
    """Return values by field name, with those of `objects.NAME` inside `objects`."""
    result: dict[str, Any] = {}
    for name, value in flat.items():
        if "." in name:
            group, _, member = name.rpartition(".")
            result.setdefault(group, {})[member] = value
        else:
            result[name] = value
    return result


def unnest_objects(values: dict[str, Any]) -> dict[str, Any]:
    """Return the values, with each member of `objects` repeated as `objects.NAME`."""
    inner = values.get(OBJECTS) or {}
    return values | {f"{OBJECTS}.{name}": value for name, value in inner.items()}
