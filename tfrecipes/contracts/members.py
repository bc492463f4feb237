"""Looks up the members that a plugin may leave out, and detects those that it has misspelt."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, fields
from types import CodeType
from typing import ClassVar, Self

_MIN_SIMILARITY = 0.8  # as difflib measures it; this keeps short names apart
_MAX_DIFFERING_LETTERS = 2  # one wrong letter, two swapped, or two that are missing or extra
# `dataclass` writes these, and they mention every field.
_GENERATED_METHODS = ("__init__", "__repr__", "__eq__", "__hash__", "__setattr__", "__delattr__")


@dataclass(frozen=True)
class Members:
    """A plugin's optional members. A field's default applies if the plugin lacks the member."""

    required: ClassVar[tuple[str, ...]] = ()

    # Distributions that affect the bytes that the plugin gives, such as ("pyvips",). Their versions
    # go into the fingerprint and the manifest.
    libraries: tuple[str, ...] = ()
    # Settings that never change a record, such as a timeout, and so are in no fingerprint.
    tuning: tuple[str, ...] = ()

    @classmethod
    def of(cls, plugin: object) -> Self:
        """Return the optional members of a plugin, or of its class before it has settings."""
        names = (field.name for field in fields(cls))
        return cls(**{name: getattr(plugin, name) for name in names if hasattr(plugin, name)})

    @classmethod
    def misspellings(cls, plugin: type) -> list[str]:
        """Return a message for each attribute of a plugin class that seems to be a misspelt member.

        That is a public name which is a typo away from a member that the plugin lacks, and which
        none of the plugin's methods uses. A helper is used, so it is never reported.
        """
        defined = {name for name in dir(plugin) if not name.startswith("_")}
        optional = {field.name for field in fields(cls)}
        unused = defined - optional - set(cls.required) - _names_used_by(plugin)
        return [
            f"{name} is never used; did you mean {member}?"
            for name in sorted(unused)
            for member in sorted(optional - defined)
            if _is_typo(name, member)
        ]


def _is_typo(name: str, member: str) -> bool:
    from difflib import SequenceMatcher

    one, other = _normalized(name), _normalized(member)
    similarity = SequenceMatcher(None, one, other).ratio()
    differing_letters = round((1 - similarity) * (len(one) + len(other)))
    return similarity >= _MIN_SIMILARITY and differing_letters <= _MAX_DIFFERING_LETTERS


def _normalized(name: str) -> str:
    """Return a name in lower case and in the singular, without underscores."""
    return name.lower().replace("_", "").removesuffix("s").replace("ie", "y")


def _names_used_by(plugin: type) -> set[str]:
    """Return the names that the methods and properties of a class and its bases mention."""
    names: set[str] = set()
    for owner in plugin.__mro__:
        for name, attribute in vars(owner).items():
            function = getattr(attribute, "fget", None) or getattr(attribute, "func", attribute)
            code = getattr(inspect.unwrap(function), "__code__", None)
            if isinstance(code, CodeType) and name not in _GENERATED_METHODS:
                names.update(_names_in(code))
    return names


def _names_in(code: CodeType) -> Iterator[str]:
    """Yield the names and string constants in a code object and its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # as in getattr(self, "name")
            yield constant
