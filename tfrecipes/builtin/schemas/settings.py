"""The settings that every built-in schema takes, which declare what the records do not say."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import as_override
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records.features import STEPS_SUFFIX

KeyRole = Literal[
    "height", "width", "channels", "shape", "size", "format", "colorspace", "hash",
    "label", "text", "filename",
]  # fmt: skip
Dtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float16", "float32", "float64"
]
OTHER_KEYS = "*"  # in a setting by key, it stands for every key that is not listed


@dataclass(frozen=True)
class SchemaSettings:
    """What the user declares about the records. It overrides all other evidence."""

    images: tuple[str, ...] = ()
    """Keys that hold images, the main one first. When empty, they are found by their payloads."""
    masks: tuple[str, ...] = ()
    """Keys that hold masks, which keep their exact values."""
    keys: dict[KeyRole, str] = field(default_factory=dict)
    """Keys of the first image's metadata, such as {height: rows, label: cls}. A `shape` starts
    with the height, and a `size` with the width."""
    shape: tuple[int, ...] | dict[str, tuple[int, ...]] | None = None
    """[height,width], [height,width,channels] or [frames,height,width,channels] of raw pixels,
    for all or by key: {hr:[96,96,3],lr:[24,24,3]}. The key * stands for the rest."""
    dtype: Dtype | dict[str, Dtype] | None = None
    """Number type of raw pixels, for all or by key. Packed `coordinates` need theirs by key."""
    channels_first: bool | dict[str, bool] | None = None
    """Raw pixels are stored as one plane a channel, for all or by key. Unset: the pixels are
    checked for it."""
    boxes: tuple[str, ...] = ()
    """Four keys with one coordinate each, or one key with four values a box."""
    box_order: BoxOrder = "xyxy"
    """What the four coordinates of `boxes` are."""
    columns: tuple[str, ...] = ()
    """Keys with a value for each box, which a crop drops in step with it."""
    points: tuple[tuple[str, ...], ...] = ()
    """Each entry is an x key and a y key, or one key of x, y pairs."""
    units: Literal["relative", "pixels"] = "relative"
    """Units of declared `boxes` and `points`. Relative ones run from 0 to 1."""
    coordinates: dict[str, tuple[Literal["x", "y", "keep"], ...]] = field(default_factory=dict)
    """Keys of pixel coordinates, each with the roles that repeat along its values:
    {boxes:[x,y,x,y,keep]}."""
    keep: tuple[str, ...] = ()
    """Keys, or patterns with *, that do not depend on the geometry, and need no warning."""
    label_offset: int = 0
    """Added to each label that is written, such as -1 to count from 0."""
    rgb: bool = False
    """Store no alpha, and make grey images RGB whenever they are re-encoded."""
    aligned: bool | None = None
    """Further images show the main one's scene, so they keep their size ratio and share its crop.
    Unset: true if that ratio is the same throughout a sample of the input."""


def check_settings(settings: SchemaSettings) -> None:
    """Raise `ConfigError` for a value that has the right type, but cannot be meant."""
    for shape in by_key(settings.shape).values():
        sides = shape[1:] if len(shape) == 4 and shape[0] == -1 else shape
        if len(shape) not in (2, 3, 4) or min(sides) < 1:
            hint = "a clip is [frames,height,width,channels], with -1 if the frames vary"
            raise ConfigError("shape must be [height,width] or [height,width,channels]", hint)
    if any(len(keys) not in (1, 2) for keys in settings.points):
        raise ConfigError("each entry of points is one or two keys", "such as points=[[x,y]]")
    for key, pattern in settings.coordinates.items():
        if set(pattern) <= {"keep"}:
            raise ConfigError(f"coordinates gives {key} no x or y", f"use {keep_setting([key])}")


def by_key(value: object) -> dict[str, Any]:
    """Return a setting that may be given for all keys, or by key, in the second form."""
    if isinstance(value, Mapping):
        return dict(value)
    return {} if value is None else {OTHER_KEYS: value}


def own_entry(key: str, value: object) -> Any:
    """Return what a setting declares for `key` by name, where a feature list's `[]` is optional."""
    entries = by_key(value)
    return entries.get(key, entries.get(key.removesuffix(STEPS_SUFFIX)))


def declared_for(key: str, value: object) -> Any:
    """Return what a setting declares for `key`, by name or else for all keys."""
    entry = own_entry(key, value)
    return by_key(value).get(OTHER_KEYS) if entry is None else entry


def setting(name: str, value: object) -> str:
    """Return `schema.NAME=VALUE`, quoted so that it can be pasted into a shell."""
    if isinstance(value, Mapping):  # Hydra takes no quotes around a key, but it takes escapes
        value = {
            re.sub(r"([\\()\[\]{}:=, ])", r"\\\1", key.removesuffix(STEPS_SUFFIX)): entry
            for key, entry in value.items()
        }
    return shlex.quote(f"schema.{name}={as_override(value)}")


def is_listed(key: str, keys: Sequence[str]) -> bool:
    """Return whether `key` is in a setting's `keys`, where a feature list's `[]` is optional."""
    return key in keys or key.removesuffix(STEPS_SUFFIX) in keys


def matches_keep(key: str, keep: Sequence[str]) -> bool:
    """Return whether `schema.keep` lists `key`, or has a pattern that matches it."""
    name = key.removesuffix(STEPS_SUFFIX)
    return is_listed(key, keep) or any("*" in entry and fnmatchcase(name, entry) for entry in keep)


def keep_setting(keys: Iterable[str]) -> str:
    """Return `schema.keep=[...]` for these keys, quoted so that it can be pasted into a shell."""
    return setting("keep", list(dict.fromkeys(key.removesuffix(STEPS_SUFFIX) for key in keys)))
