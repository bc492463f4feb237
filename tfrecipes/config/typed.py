"""Builds a dataclass from plain data, checking each value against its annotation.

OmegaConf cannot do this: it supports neither frozen dataclasses, `Literal`, nor `int | tuple`.
"""

import contextlib
import dataclasses
import enum
import json
import os
import types
import typing
from collections import abc
from pathlib import PurePath
from typing import Any, Literal, TypeVar

from tfrecipes.base.errors import ConfigError, Error, describe
from tfrecipes.base.text import did_you_mean
from tfrecipes.imaging.formats import SPELLINGS

T = TypeVar("T")

_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_UNIONS = (typing.Union, types.UnionType)


class _Mismatch(Exception):
    """A value does not fit an annotation."""


def settings_of(plugin: type) -> dict[str, Any]:
    """Return the annotation of each setting of a dataclass."""
    try:
        hints = typing.get_type_hints(plugin)
    except NameError:  # a name that exists for type checkers only
        hints = {}
    return {f.name: hints.get(f.name, Any) for f in dataclasses.fields(plugin) if f.init}


def defaults_of(plugin: type) -> dict[str, Any]:
    """Return the default of each setting that has one, as plain data."""
    defaults = {}
    for field in dataclasses.fields(plugin):
        if field.init and field.default is not dataclasses.MISSING:
            defaults[field.name] = plain(field.default)
        elif field.init and field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = plain(field.default_factory())
    return defaults


def plain(value: Any) -> Any:
    """Return a value as the lists, dicts and scalars that YAML and JSON can hold."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.init}
    if isinstance(value, abc.Mapping):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain(member) for member in value]
    return value.tolist() if hasattr(value, "tolist") else value


def build(
    plugin: type[T], values: abc.Mapping[str, Any], prefix: str, as_typed: abc.Mapping[str, str]
) -> T:
    """Return an instance of a dataclass, or raise `ConfigError` for a bad setting.

    `prefix` comes before each key in messages. `as_typed` has the text that each value had on the
    command line, since a text setting of `2024_01` must not become 202401.
    """
    hints, arguments = settings_of(plugin), {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if name not in hints:
            known = [prefix + setting for setting in hints]
            hint = did_you_mean(key, known) if known else f"{prefix[:-1]} has no settings"
            raise ConfigError(f"there is no setting {key}", hint)
        arguments[name] = _convert_setting(value, hints[name], key, as_typed)
    for name in hints:
        if name not in values and name not in defaults_of(plugin):
            raise ConfigError(f"{prefix}{name} has no default", f"add {prefix}{name}=...")
    try:
        return plugin(**arguments)
    except Exception as error:
        hint = error.hint if isinstance(error, Error) else ""
        location = f"{prefix.removesuffix('.')}: " if prefix else ""
        raise ConfigError(location + describe(error), hint) from error


def _convert_setting(value: Any, hint: Any, key: str, as_typed: abc.Mapping[str, str]) -> Any:
    """Convert a setting's value or, failing that, its text. Raise `ConfigError` if neither fits."""
    text = as_typed.get(key, str(value) if type(value) is int else value)
    for candidate in (value, text):
        with contextlib.suppress(_Mismatch):
            return _convert(candidate, hint, key, as_typed)
    shown = as_typed.get(key) or json.dumps(value, default=str)
    raise ConfigError(f"{key} must be {describe_type(hint)}, not {shown}")


def _convert(value: Any, hint: Any, key: str, as_typed: abc.Mapping[str, str]) -> Any:
    """Return `value` as the type that `hint` annotates, or raise `_Mismatch`."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        return value
    if origin in _UNIONS:
        # Try the value's own type first, and generic types such as lists last.
        for option in sorted(
            arguments, key=lambda o: (o is not type(value), typing.get_origin(o) is not None)
        ):
            with contextlib.suppress(_Mismatch):
                return _convert(value, option, key, as_typed)
    elif origin is Literal:
        word = SPELLINGS.get(str(value).lower(), str(value).lower())
        for choice in arguments:
            if str(choice).lower() in (word, str(value).lower()):
                return choice
    elif origin in (tuple, list, abc.Sequence):
        return _convert_list(value, origin, arguments, key, as_typed)
    elif origin in (dict, abc.Mapping) and isinstance(value, dict):
        keys, members = arguments or (Any, Any)
        return {
            _convert(k, keys, key, as_typed): _convert(v, members, key, as_typed)
            for k, v in value.items()
        }
    elif dataclasses.is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
        return build(hint, value, f"{key}.", as_typed)
    elif isinstance(hint, type) and issubclass(hint, enum.Enum):
        for member in hint:
            if value in (member.name, member.value):
                return member
    elif isinstance(hint, type) and issubclass(hint, PurePath) and isinstance(value, str):
        return hint(value)
    elif hint is float and type(value) is int:
        return float(value)
    elif hint is int and type(value) is float and value.is_integer():
        return int(value)
    elif type(value) is hint:
        return value
    elif hint in (int, float) and isinstance(value, str):  # quoted, or from ${oc.env:NAME}
        with contextlib.suppress(ValueError):
            return hint(value)
    raise _Mismatch


def _convert_list(
    value: Any, origin: type, arguments: tuple[Any, ...], key: str, as_typed: abc.Mapping[str, str]
) -> Any:
    """Convert a list to a list or a tuple. One string stands for a list of one string."""
    any_length = origin is not tuple or not arguments or arguments[-1] is ...
    if any_length and isinstance(value, str) and arguments[:1] == (str,):
        value = [value]
    if not isinstance(value, list) or not (any_length or len(value) == len(arguments)):
        raise _Mismatch
    hints = [arguments[0] if arguments else Any] * len(value) if any_length else arguments
    members = [_convert(v, hint, key, as_typed) for v, hint in zip(value, hints, strict=True)]
    return tuple(members) if origin is tuple else members


def choices_of(hint: Any) -> list[str]:
    """Return the allowed values of a `Literal`, enum or bool annotation, or else []."""
    origin = typing.get_origin(hint)
    if origin in _UNIONS:
        return [choice for option in typing.get_args(hint) for choice in choices_of(option)]
    if origin is Literal:
        return list(map(str, typing.get_args(hint)))
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return list(hint.__members__)
    return ["true", "false"] if hint is bool else []


def describe_type(hint: Any) -> str:
    """Return an annotation in plain words, such as "a whole number"."""
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _UNIONS:
        return " or ".join(
            describe_type(option) for option in arguments if option is not type(None)
        )
    if hint is not bool and (choices := choices_of(hint)):
        return choices[0] if len(choices) == 1 else f"one of {', '.join(choices)}"
    if origin is tuple and arguments and arguments[-1] is not ...:
        return f"a list of {len(arguments)}"
    if origin in (tuple, list, abc.Sequence):
        return "a list such as [a,b]"
    if origin in (dict, abc.Mapping):
        keys = choices_of(arguments[0]) if arguments else []
        if keys:
            return f"a mapping with the keys {', '.join(keys)}"
        if arguments[1:] == (str,):
            return "a mapping with one text for each key, such as {a:x,b:y}"
        return "a mapping such as {a:1,b:2}"
    return _TYPE_NAMES.get(hint) or str(getattr(hint, "__name__", hint))
