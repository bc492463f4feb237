"""The settings that every built-in schema takes, which declare what the records do not say."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records.features import STEPS_SUFFIX

KeyRole = Literal[
    "height", "width", "channels", "format", "colorspace", "hash", "label", "text", "filename"
]
Dtype = Literal[
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64", "float16", "float32", "float64"
]
# What Hydra's command line reads as a string without quotes.
_PLAIN_WORD = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z][\w/.-]*", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True)
class SchemaSettings:
    """What the user declares about the records. It overrides all other evidence."""

    images: tuple[str, ...] = ()
    """Keys that hold images. When empty, they are found by their payloads."""
    masks: tuple[str, ...] = ()
    """Keys that hold masks, which keep their exact values."""
    keys: dict[KeyRole, str] = field(default_factory=dict)
    """Keys of the first image's metadata, such as {height: rows, label: cls}."""
    shape: tuple[int, ...] | None = None
    """[height,width] or [height,width,channels] of raw pixels."""
    dtype: Dtype | None = None
    """Number type of raw pixels."""
    channels_first: bool = False
    """Raw pixels are stored as one plane a channel."""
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
    keep: tuple[str, ...] = ()
    """Keys, or patterns with *, that do not depend on the geometry, and need no warning."""
    label_offset: int = 0
    """Added to each label that is written, such as -1 to count from 0."""
    rgb: bool = False
    """Store no alpha, and make grey images RGB whenever they are re-encoded."""
    aligned: bool | None = None
    """Further images show the main one's scene, so they keep their size ratio and share its crop.
    Unset: true if that ratio is the same throughout a sample of the input."""


def is_listed(key: str, keys: Sequence[str]) -> bool:
    """Return whether `key` is in a setting's `keys`, where a feature list's `[]` is optional."""
    return key in keys or key.removesuffix(STEPS_SUFFIX) in keys


def matches_keep(key: str, keep: Sequence[str]) -> bool:
    """Return whether `schema.keep` lists `key`, or has a pattern that matches it."""
    name = key.removesuffix(STEPS_SUFFIX)
    return is_listed(key, keep) or any("*" in entry and fnmatchcase(name, entry) for entry in keep)


def keep_setting(keys: Iterable[str]) -> str:
    """Return `schema.keep=[...]` for these keys, quoted so that it can be pasted into a shell."""
    names = dict.fromkeys(key.removesuffix(STEPS_SUFFIX) for key in keys)
    quoted = (n if _PLAIN_WORD.fullmatch(n) else json.dumps(n, ensure_ascii=False) for n in names)
    return shlex.quote(f"schema.keep=[{','.join(quoted)}]")
