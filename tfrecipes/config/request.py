"""What the user asked for, from command-line arguments or from Python."""

import glob
import itertools
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from tfrecipes.base.errors import ConfigError
from tfrecipes.config.functions import name_for
from tfrecipes.config.registry import GROUPS, entries
from tfrecipes.config.typed import plain
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for

_ASSIGNMENT = re.compile(r"(\+{0,2})([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
# Hydra's grammar would misread these.
_LITERAL = ("output", "previous", "shard_name", "group", "group_pattern", "background")
_SWEEP_FUNCTION = re.compile(r"(range|choice|glob|sort|shuffle|interval|tag|int|float|str)\(")


@dataclass
class Request:
    recipe: str | None = None
    choices: dict[str, str | None] = field(default_factory=dict)  # plugins, by config group
    overrides: dict[str, str] = field(default_factory=dict)  # values in Hydra's grammar
    values: dict[str, Any] = field(default_factory=dict)  # values to take just as they are
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # among the transforms

    def keys(self) -> list[str]:
        """Those that are set to something."""
        typed = [key for key, text in self.overrides.items() if text != "null"]
        return typed + [key for key, value in self.values.items() if value is not None]


def split_argument(argument: str) -> tuple[str, str]:
    if argument.startswith("~"):
        return argument[1:].partition("=")[0], "null"
    match = _ASSIGNMENT.fullmatch(argument)
    if not match:
        raise ConfigError(
            f"cannot make sense of {argument}",
            "settings are written key=value. Quote a glob, so that the shell leaves it alone",
        )
    return match[2], match[3]


def from_arguments(arguments: list[str]) -> Request:
    request = Request()
    for key, text in map(split_argument, arguments):
        if key == "input":
            request.values[key] = _input(text)
        elif key in _LITERAL or (
            key.startswith(("reader.", "select.", "relabel.", "metric.")) and _exists(text)
        ):
            request.values[key] = None if text == "null" and key != "output" else _unquoted(text)
        elif key == "recipe" and _exists(text):
            request.recipe = text
        elif len(options := _sweep_of(key, text)) > 1:
            hint = f"add -m to run a job for each value, or write a list as {key}=[{text}]"
            raise ConfigError(f"{key}={text} has several values", hint)
        elif key == "recipe":
            request.recipe = None if text == "null" else _unquoted(text)
        elif key in GROUPS:
            request.choices[key] = None if text == "null" else _unquoted(text)
        elif _parse(key, options[0]) is None:
            request.values[key] = text
        else:
            request.overrides[key] = options[0]
    return request


def from_keywords(recipe: Any, settings: dict[str, Any]) -> Request:
    request = Request(None if recipe is None else str(plain(recipe)))
    if (given := settings.get("input")) is not None:
        settings = {**settings, "input": _paths(given)}
    listed = settings.get("transforms")
    if callable(listed) or isinstance(listed, list | tuple):
        names = []
        for one in listed if isinstance(listed, list | tuple) else [listed]:
            names.append(name_for(one, request.functions) if callable(one) else one)
            if callable(one):
                request.functions[names[-1]] = one
        settings = {**settings, "transforms": names}
    for key, value in plain(settings).items():
        if isinstance(value, dict) and (key in GROUPS or key in entries("transform")):
            block = dict(value)
            if "plugin" in block:
                request.choices[key] = block.pop("plugin")
            request.values |= {f"{key}.{name}": member for name, member in block.items()}
        elif key in GROUPS:
            request.choices[key] = value
        else:
            request.values[key] = value
    return request


def _paths(given: Any) -> Any:
    value = given if isinstance(given, list | tuple) else plain(given)
    for path in value if isinstance(value, list | tuple) else [value]:
        if not isinstance(path, str | os.PathLike):
            hint = "for rows that are in Python, use tfrecipes.write(rows, output)"
            raise ConfigError(f"input takes paths, not {type(path).__name__}", hint)
    return value


def as_arguments(request: Request) -> list[str]:
    """The choices and values, as the command line would have them."""

    def typed(value: Any) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(typed, value))}]"
        if isinstance(value, dict):
            return "{" + ",".join(f"{key}:{typed(one)}" for key, one in value.items()) + "}"
        if not isinstance(value, str):
            return json.dumps(value)
        is_word = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z][\w/.-]*", value, re.I | re.A)
        return value if is_word else QuotedString(value, Quote.double).with_quotes()

    return [f"{key}={typed(value)}" for key, value in (request.choices | request.values).items()]


def expand(arguments: list[str]) -> list[tuple[list[str], dict[str, str]]]:
    """The arguments of each job of a sweep, with its swept values."""
    axes = {}
    for key, text in map(split_argument, arguments):
        literal = key in _LITERAL or (key not in GROUPS and _exists(text))
        if key == "input" and not literal and not text.startswith("["):
            axes[key] = [text] if _matches(text) else _split_list(text)
        else:
            axes[key] = [text] if literal or key == "input" else _sweep_of(key, text)
    jobs = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        ([f"{k}={v}" for k, v in job.items()], {k: v for k, v in job.items() if len(axes[k]) > 1})
        for job in jobs
    ]


def _sweep_of(key: str, text: str) -> list[str]:
    if text.startswith("glob(") and (key in GROUPS or key == "recipe"):
        pattern: Any = getattr(_parse(key, text), "_value", None)
        if pattern is not None:
            return list(pattern.filter(list(entries(GROUPS.get(key, key))))) or [text]
    if "," not in text and not _SWEEP_FUNCTION.match(text):
        return [text]
    override = _parse(key, text)
    if override is None or not override.is_sweep_override():
        return [text]
    if not override.is_discrete_sweep():
        raise ConfigError(
            f"{key}={text} has no end", "list the values, or use range(start,stop,step)"
        )
    try:
        values = list(override.sweep_string_iterator())
    except HydraException as error:
        raise ConfigError(f"{key}={text}: {error}") from error
    if not values:
        raise ConfigError(f"{key}={text} has no values")
    return values


def _parse(key: str, text: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        return None


def _input(text: str) -> str | list[str]:
    if not text:
        raise ConfigError("input is empty", "name a file, a folder or a glob")
    if _exists(text) or not (text.startswith("[") and text.endswith("]")):
        return text if _exists(text) else _unquoted(text)
    return [_unquoted(member) for member in _split_list(text[1:-1]) if member]


def _split_list(text: str) -> list[str]:
    """At commas outside quotes. Paths are not parsed, so they need no escapes."""
    return [part.strip() for part in re.findall(r"""\s*(?:"[^"]*"|'[^']*'|[^,]+)""", text)]


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and not _exists(text):
        return text[1:-1]
    return text


def _exists(text: str) -> bool:
    if paths.is_url(text) and "," not in text:
        return True  # there is nothing else that it could be
    path = paths.normal(text)
    return bool(text) and "\0" not in text and store_for(path).exists(path)


def _matches(text: str) -> bool:
    return glob.has_magic(text) and bool(store_for(text).glob(paths.normal(text)))
