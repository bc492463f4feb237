"""Which of the features that nobody understands must be named when the geometry changes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import STEPS_SUFFIX, Feature, Floats, Ints, Steps, byte_values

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
