"""Parses what the user asked for, from command-line arguments or from Python's keywords."""

import glob
import itertools
import json
import os
import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import as_override, is_plain_text
from tfrecipes.config.registry import GROUPS, entries
from tfrecipes.config.templates import holds_templates, parse_templates
from tfrecipes.config.typed import plain
from tfrecipes.contracts.conversion import Executor
from tfrecipes.contracts.registry import KINDS, NAME_KEY
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Override

# Values that mean the same in Hydra's grammar and in JSON. Most commands have only these and plain
# text, and so do without importing Hydra, which takes a sixth of their start.
_JSON_VALUE = re.compile(r"true|false|null|(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_ASSIGNMENT = re.compile(r"\+{0,2}([A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)
# Hydra's grammar would misread the values of these keys, so they are taken as typed.
_LITERAL_KEYS = (
    *("output", "previous", "shard_name", "group", "group_pattern", "background"),
    "select.where",
)
# A value in one of these blocks is also taken as typed, if it is an existing path.
_BLOCKS_WITH_PATHS = ("reader.", "select.", "relabel.", "metric.")
_SWEEP_FUNCTION = re.compile(r"(range|choice|glob|sort|shuffle|interval|tag|int|float|str)\(")


@dataclass
class Request:
    """The user's settings, before they are merged with a recipe and the defaults."""

    recipe: str | None = None
    choices: dict[str, str | None] = field(default_factory=dict)  # plugins, by config group
    overrides: dict[str, str] = field(default_factory=dict)  # values in Hydra's grammar
    values: dict[str, Any] = field(default_factory=dict)  # values to take just as they are
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # transforms, by name
    # This plugin alone may be an object. It changes no byte, so no later job has to find it.
    executor: Executor | None = None
    order: list[str] = field(default_factory=list)  # of the keys, as they were typed

    def mentioned_keys(self) -> list[str]:
        """Return every key that the user gave, even as null."""
        return [*self.choices, *self.overrides, *self.values]

    def explicit_keys(self) -> list[str]:
        """Return the keys of the settings that the user gave a value other than null."""
        overridden = [key for key, text in self.overrides.items() if text != "null"]
        return overridden + [key for key, value in self.values.items() if value is not None]

    def implied_transforms(self) -> list[str]:
        """Return the transforms that have a setting, in the user's order, unless any are listed."""
        if "transforms" in self.mentioned_keys():
            return []
        explicit = self.explicit_keys()
        blocks = (key.partition(".")[0] for key in [*self.order, *explicit] if key in explicit)
        return [name for name in dict.fromkeys(blocks) if name in entries("transform")]


def from_arguments(arguments: list[str]) -> Request:
    """Parse `key=value` command-line arguments into a request."""
    request = Request()
    for key, text in map(_split_argument, arguments):
        request.order.append(key)
        if key == "input":
            request.values[key] = _parse_input(text)
        elif key == "ignore":
            request.values[key] = _parse_globs(text)
        elif key in _LITERAL_KEYS or (
            key.startswith(_BLOCKS_WITH_PATHS) and _is_existing_path(text)
        ):
            request.values[key] = None if text == "null" and key != "output" else _unquoted(text)
        elif key == "recipe" and _is_existing_path(text):
            request.recipe = text
        elif len(options := _swept_values(key, text)) > 1:
            hint = f"add -m to run a job for each value, or write a list as {key}=[{text}]"
            raise ConfigError(f"{key}={text} has several values", hint)
        elif holds_templates(key, options[0]):
            request.values[key] = parse_templates(key, options[0], parse_value)
        elif key == "recipe":
            request.recipe = None if text == "null" else _unquoted(text)
        elif key in GROUPS:
            request.choices[key] = None if text == "null" else _unquoted(text)
        elif not _is_in_grammar(options[0]):
            request.values[key] = text
        else:
            request.overrides[key] = options[0]
    return request


def from_keywords(recipe: Any, settings: dict[str, Any]) -> Request:
    """Build a request from the recipe and keyword arguments of `tfrecipes.run`."""
    request = Request(None if recipe is None else str(plain(recipe)))
    settings = dict(settings)
    if settings.get("input") is not None:
        settings["input"] = _checked_paths(settings["input"])
    if isinstance(settings.get("ignore"), str | os.PathLike):
        settings["ignore"] = [settings["ignore"]]
    transforms = settings.get("transforms")
    if callable(transforms):
        transforms = [transforms]
    if isinstance(transforms, list | tuple):
        settings["transforms"] = names = list(transforms)
        for position, transform in enumerate(transforms):
            if callable(transform):
                names[position] = _function_name(transform, request.functions)
                request.functions[names[position]] = transform
    if _is_plugin("executor", settings.get("executor")):
        executor = settings.pop("executor")
        request.executor = executor() if isinstance(executor, type) else executor
    for group in GROUPS:
        _check_is_not_plugin(group, settings.get(group))
    for key, value in plain(settings).items():
        if isinstance(value, dict) and (key in GROUPS or key in entries("transform")):
            if NAME_KEY in value:
                request.choices[key] = value.pop(NAME_KEY)
            request.values |= {f"{key}.{name}": member for name, member in value.items()}
        elif key in GROUPS:
            request.choices[key] = value
        else:
            request.values[key] = value
    return request


def _is_plugin(group: str, value: object) -> bool:
    return all(hasattr(value, member) for member in KINDS[GROUPS[group]].required)


def _check_is_not_plugin(group: str, value: object) -> None:
    """Refuse a plugin object, whose settings would otherwise go to the default plugin."""
    if _is_plugin(group, value):
        kind = GROUPS[group]
        raise ConfigError(
            f"{group} takes a plugin's name, not the plugin itself",
            f'call tfrecipes.registry.add_{kind}("NAME", its class), and pass {group}="NAME"',
        )


def _checked_paths(given: Any) -> Any:
    """Return the value of `input`, or raise if it is anything but one path or several."""
    value = given if isinstance(given, list | tuple) else plain(given)
    given_paths = value if isinstance(value, list | tuple) else [value]
    for path in given_paths:
        if not isinstance(path, str | os.PathLike):
            hint = "for rows that are in Python, use tfrecipes.write(rows, output)"
            raise ConfigError(f"input takes paths, not {type(path).__name__}", hint)
    return value


def _function_name(function: Any, taken: Container[str]) -> str:
    """Return an unused name such as `blur()`, which no plugin or setting can have."""
    inner = getattr(function, "func", function)
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>") + "()"
    numbered = (f"{name} {number}" for number in itertools.count(2))
    return next(n for n in itertools.chain([name], numbered) if n not in taken)


def as_arguments(request: Request) -> list[str]:
    """Return a request's choices and literal values as command-line arguments."""
    settings = request.choices | request.values
    return [f"{key}={as_override(value)}" for key, value in settings.items()]


def expand(arguments: list[str]) -> list[tuple[list[str], dict[str, str]]]:
    """Return `(arguments, {swept key: value})` for each job of a sweep."""
    axes = {key: _sweep_axis(key, text) for key, text in map(_split_argument, arguments)}
    jobs = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return [
        ([f"{k}={v}" for k, v in job.items()], {k: v for k, v in job.items() if len(axes[k]) > 1})
        for job in jobs
    ]


def _sweep_axis(key: str, text: str) -> list[str]:
    """Return the values that a sweep tries for one argument. A path that exists is one value."""
    if key in (*_LITERAL_KEYS, "ignore") or (key not in GROUPS and _is_existing_path(text)):
        return [text]
    if key != "input":
        return _swept_values(key, text)
    if text.startswith("[") or (glob.has_magic(text) and store_for(text).glob(paths.normal(text))):
        return [text]
    return _split_list(text)


def _swept_values(key: str, text: str) -> list[str]:
    """Expand Hydra's sweep syntax, such as `50,90`, into values. Other text is one value."""
    if "," not in text and not _SWEEP_FUNCTION.match(text):
        return [text]
    override = parse_override(text)
    if override is None or not override.is_sweep_override():
        return [text]
    if text.startswith("glob(") and (key in GROUPS or key == "recipe"):
        pattern: Any = override.value()
        return list(pattern.filter(list(entries(GROUPS.get(key, key))))) or [text]
    if not override.is_discrete_sweep():
        hint = "list the values, or use range(start,stop,step)"
        raise ConfigError(f"{key}={text} has no end", hint)
    from hydra.errors import HydraException

    try:
        values = list(override.sweep_string_iterator())
    except HydraException as error:
        raise ConfigError(f"{key}={text}: {error}") from error
    if not values:
        raise ConfigError(f"{key}={text} has no values")
    return values


def parse_override(text: str) -> "Override | None":
    """Parse what follows an argument's `=`. Return None if it is not in Hydra's grammar."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return None


def parse_value(text: str) -> Any:
    """Return the value of `text` in Hydra's grammar, or None for a sweep or a syntax error."""
    if is_plain_text(text):
        return text
    if _JSON_VALUE.fullmatch(text):
        return json.loads(text)
    override = parse_override(text)
    return None if override is None or override.is_sweep_override() else override.value()


def _is_in_grammar(text: str) -> bool:
    if is_plain_text(text) or _JSON_VALUE.fullmatch(text):
        return True
    return parse_override(text) is not None


def _split_argument(argument: str) -> tuple[str, str]:
    """Return the key and the value of `key=value`, `+key=value` or `~key`."""
    if argument.startswith("~"):
        return argument[1:].partition("=")[0], "null"
    if not (match := _ASSIGNMENT.fullmatch(argument)):
        hint = "settings are written key=value. Quote a glob, so that the shell leaves it alone"
        raise ConfigError(f"cannot make sense of {argument}", hint)
    return match[1], match[2]


def _parse_input(text: str) -> str | list[str]:
    """Return the path, or the list of paths, that follows `input=`."""
    if not text:
        raise ConfigError("input is empty", "name a file, a folder or a glob")
    if text.startswith("[") and text.endswith("]") and not _is_existing_path(text):
        return [_unquoted(member) for member in _split_list(text[1:-1]) if member]
    return _unquoted(text)


def _parse_globs(text: str) -> list[str]:
    """Return the globs that follow `ignore=`, which may be one without brackets."""
    is_list = text.startswith("[") and text.endswith("]")
    return [_unquoted(glob) for glob in _split_list(text[1:-1] if is_list else text) if glob]


def _split_list(text: str) -> list[str]:
    """Split at the commas outside quotes. Paths are not parsed, so they need no escapes."""
    return [part.strip() for part in re.findall(r"""\s*(?:"[^"]*"|'[^']*'|[^,]+)""", text)]


def _unquoted(text: str) -> str:
    """Remove the quotes around a value, unless they are part of a file's name."""
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" and not _is_existing_path(text):
        return text[1:-1]
    return text


def _is_existing_path(text: str) -> bool:
    """Return whether a value is an existing path. A URL without a comma always counts."""
    if paths.is_url(text) and "," not in text:
        return True  # without a comma it cannot be a sweep
    path = paths.normal(text)
    return bool(text) and "\0" not in text and store_for(path).exists(path)
