"""The role of each feature of a record. It is decided once, and applied to every record alike."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property

from tfrecipes.base.errors import NoImageError
from tfrecipes.builtin.schemas.annotations import CoordinateKeys, ObjectKeys
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.pixels import PLANES
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import STEPS_SUFFIX, Feature, Floats, Ints, Steps, byte_values
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.records.roles import Role

# The kinds of evidence, strongest first.
DECLARED, TFDS, MANIFEST, STANDARD = "declared", "features.json", "manifest", "standard key"
PAYLOAD, VALUES, NAME_AND_VALUES = "its bytes", "its values", "its name and values"
PLAIN_TEXT = "plain text"


@dataclass
class Layout:
    keys: tuple[str, ...]
    images: list[ImageField] = field(default_factory=list)  # the main one first, and masks last
    objects: list[ObjectKeys] = field(default_factory=list)
    points: list[tuple[CoordinateKeys, str]] = field(default_factory=list)  # with their pictures
    scalars: dict[str, str] = field(default_factory=dict)  # the label, text and filename
    evidence: dict[str, str] = field(default_factory=dict)  # by key, for those with a role
    # Metadata that only its values spoke for, so that each record has to bear it out.
    to_check: set[str] = field(default_factory=set)
    kept: set[str] = field(default_factory=set)  # known not to depend on the geometry
    texts: list[str] = field(default_factory=list)  # kept because they were plain text
    # What may depend on the geometry, and will not follow it. Each has a remark, or none.
    unexplained: dict[str, str] = field(default_factory=dict)
    left_alone: dict[str, str] = field(default_factory=dict)  # pixels, maybe; with remarks
    refusals: list[str] = field(default_factory=list)  # why the geometry must not change
    notes: list[str] = field(default_factory=list)  # for each record that is read
    doubts: dict[str, NoImageError] = field(default_factory=dict)  # why a key is not read as pixels
    warning: str = ""  # for a record whose geometry has changed

    @cached_property
    def singles(self) -> frozenset[str]:
        """The keys under which one value is a value, rather than a list that is short."""
        keys = (key for key in self.keys if not key.endswith(STEPS_SUFFIX))
        return frozenset(key for key in keys if not is_per_object(key))

    @cached_property
    def roles(self) -> dict[str, Role]:
        found = {key: Role(roles.KEPT if key in self.kept else roles.CARRIED) for key in self.keys}
        found |= {key: Role(role) for role, key in self.scalars.items()}
        for number, image in enumerate(self.images):
            name = roles.MASK if image.is_mask else roles.OTHER_IMAGE
            found[image.key] = Role(name if number else roles.IMAGE)
            for role, key in image.metadata_keys.items():
                found[key] = Role("shape" if role == PLANES else role, of=image.key * bool(number))
        for number, objects in enumerate(self.objects):
            found |= objects.roles(objects.boxes.keys[0] * bool(number))
        for points, _ in self.points:
            found |= points.roles(roles.POINT)
        return found


def stale_warning(unexplained: Mapping[str, str], advice: str) -> str:
    """The one warning about all that was carried past a change of geometry."""
    if not unexplained:
        return ""
    keys = sorted(unexplained)
    remarks = "; ".join(f"{key} {unexplained[key]}" for key in keys if unexplained[key])
    return (
        f"the geometry changed, but these features did not: {', '.join(keys)}"
        f"{f' ({remarks})' if remarks else ''}. If they depend on it, {advice}; "
        f"if not, add {keep_setting(keys)}"
    )


def keep_setting(keys: Iterable[str]) -> str:
    """As it is typed into a shell."""
    bare = dict.fromkeys(key.removesuffix(STEPS_SUFFIX) for key in keys)
    return shlex.quote(f"schema.keep=[{','.join(map(_spelt, bare))}]")


def _spelt(key: str) -> str:
    is_word = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z][\w/.-]*", key, re.ASCII | re.I)
    return key if is_word else json.dumps(key, ensure_ascii=False)


_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f\x7f]")
# JSON or XML with numbers in it, a row of numbers, or base64.
_DATA = re.compile(
    rb"\s*([\[{(<][^\d]*\d.*[\]})>]|([-+]?[\d.]+[\s,;]+){3,}[-+]?[\d.]+|[\w+/=-]{256,})\s*",
    re.DOTALL,
)


def is_plain_text(feature: Feature) -> bool:
    """An empty feature counts too, since there is nothing in it to go stale."""
    if type(feature) is Steps:
        return all(map(is_plain_text, feature))
    if type(feature) is Ints or type(feature) is Floats:
        return not feature
    return not any(
        _CONTROL.search(text) or _DATA.fullmatch(text) or not _is_utf8(text)
        for text in byte_values(feature)
    )


def _is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="ignore").encode() == data


def is_vouched_for(key: str, keep: Sequence[str]) -> bool:
    bare = key.removesuffix(STEPS_SUFFIX)
    return key in keep or bare in keep or any("*" in own and fnmatchcase(bare, own) for own in keep)


def remark(key: str) -> str:
    """A hint for the user, which decides nothing."""
    return "may hold pixel coordinates" if names.suggests_coordinates(key) else ""
