"""Builds a dataclass from plain data, checking each value against its annotation."""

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

_WORDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_UNIONS = (typing.Union, types.UnionType)


class _Mismatch(Exception):
    pass


def settings_of(plugin: type) -> dict[str, Any]:
    """The annotation of each setting."""
    try:
        hints = typing.get_type_hints(plugin)
    except NameError:  # a name that exists for type checkers only
        hints = {}
    return {f.name: hints.get(f.name, Any) for f in dataclasses.fields(plugin) if f.init}


def defaults_of(plugin: type) -> dict[str, Any]:
    """As plain data. A setting with no default is left out."""
    defaults = {}
    for field in dataclasses.fields(plugin):
        if field.init and field.default is not dataclasses.MISSING:
            defaults[field.name] = plain(field.default)
        elif field.init and field.default_factory is not dataclasses.MISSING:
            defaults[field.name] = plain(field.default_factory())
    return defaults


def plain(value: Any) -> Any:
    """What YAML and JSON can hold."""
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
    plugin: type[T], values: abc.Mapping[str, Any], prefix: str, typed: abc.Mapping[str, str]
) -> T:
    """`typed` holds values as they stood on the command line: as text, `2024_01` is not 202401."""
    hints, arguments = settings_of(plugin), {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if name not in hints:
            known = [prefix + setting for setting in hints]
            hint = did_you_mean(key, known) if known else f"{prefix[:-1]} has no settings"
            raise ConfigError(f"there is no setting {key}", hint)
        for candidate in (value, typed.get(key, value if type(value) is not int else str(value))):
            try:
                arguments[name] = _convert(candidate, hints[name], key, typed)
                break
            except _Mismatch:
                continue
        else:
            shown = typed.get(key) or json.dumps(value, default=str)
            raise ConfigError(f"{key} must be {in_words(hints[name])}, not {shown}")
    if missing := [
        name for name in hints if name not in values and name not in defaults_of(plugin)
    ]:
        raise ConfigError(f"{prefix}{missing[0]} has no default", f"add {prefix}{missing[0]}=...")
    try:
        return plugin(**arguments)
    except Exception as error:
        hint = error.hint if isinstance(error, Error) else ""
        name = values.get("plugin") or prefix[:-1]
        raise ConfigError(
            f"{name}: {describe(error)}" if prefix else describe(error), hint
        ) from error


def _convert(value: Any, hint: Any, key: str, typed: abc.Mapping[str, str]) -> Any:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint is Any or hint is object:
        return value
    if origin in _UNIONS:
        # A value is what it already is, before it is anything that it could be made into.
        for option in sorted(
            arguments, key=lambda o: (o is not type(value), typing.get_origin(o) is not None)
        ):
            try:
                return _convert(value, option, key, typed)
            except _Mismatch:
                continue
    elif origin is Literal:
        word = SPELLINGS.get(str(value).lower(), str(value).lower())
        for choice in arguments:
            if str(choice).lower() in (word, str(value).lower()):
                return choice
    elif origin in (tuple, list, abc.Sequence):
        return _convert_list(value, origin, arguments, key, typed)
    elif origin in (dict, abc.Mapping) and isinstance(value, dict):
        keys, members = arguments or (Any, Any)
        return {
            _convert(k, keys, key, typed): _convert(v, members, key, typed)
            for k, v in value.items()
        }
    elif dataclasses.is_dataclass(hint) and isinstance(hint, type) and isinstance(value, dict):
        return build(hint, value, f"{key}.", typed)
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
    value: Any, origin: type, arguments: tuple[Any, ...], key: str, typed: abc.Mapping[str, str]
) -> Any:
    any_length = origin is not tuple or not arguments or arguments[-1] is ...
    if any_length and isinstance(value, str) and arguments[:1] == (str,):
        value = [value]
    if not isinstance(value, list) or not (any_length or len(value) == len(arguments)):
        raise _Mismatch
    hints = [arguments[0] if arguments else Any] * len(value) if any_length else arguments
    members = [_convert(v, hint, key, typed) for v, hint in zip(value, hints, strict=True)]
    return tuple(members) if origin is tuple else members


def choices_of(hint: Any) -> list[str]:
    """The values worth offering for completion."""
    origin = typing.get_origin(hint)
    if origin in _UNIONS:
        return [choice for option in typing.get_args(hint) for choice in choices_of(option)]
    if origin is Literal:
        return list(map(str, typing.get_args(hint)))
    if isinstance(hint, type) and issubclass(hint, enum.Enum):
        return list(hint.__members__)
    return ["true", "false"] if hint is bool else []


def in_words(hint: Any) -> str:
    origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in _UNIONS:
        return " or ".join(in_words(option) for option in arguments if option is not type(None))
    if hint is not bool and (choices := choices_of(hint)):
        return choices[0] if len(choices) == 1 else f"one of {', '.join(choices)}"
    if origin is tuple and arguments and arguments[-1] is not ...:
        return f"a list of {len(arguments)}"
    if origin in (tuple, list, abc.Sequence):
        return "a list such as [a,b]"
    if origin in (dict, abc.Mapping):
        keys = choices_of(arguments[0]) if arguments else []
        return (
            "a mapping such as {a:1,b:2}"
            if not keys
            else f"a mapping with the keys {', '.join(keys)}"
        )
    return _WORDS.get(hint) or str(getattr(hint, "__name__", hint))
