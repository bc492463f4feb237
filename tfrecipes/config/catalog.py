"""Describes recipes, plugins and settings, for `tfrecipes list`, completion and the manual."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.package import shipped
from tfrecipes.config.registry import GROUPS, Registration, entries
from tfrecipes.config.typed import choices_of, defaults_of, in_words, settings_of
from tfrecipes.contracts import registry
from tfrecipes.engine.settings import Settings
from tfrecipes.storage.text import decode_text

KINDS = ("recipe", *registry.KINDS)


class Setting(NamedTuple):
    key: str
    default: str
    accepts: str
    meaning: str


class Described(NamedTuple):
    kind: str
    name: str
    package: str
    purpose: str
    settings: list[Setting]
    text: str = ""  # of a recipe


def described() -> list[Described]:
    return [_describe(entry) for kind in KINDS for entry in entries(kind).values()]


def _describe(entry: Registration) -> Described:
    if entry.kind == "recipe":
        text = decode_text(entry.value.read_bytes())
        comment = re.match(r"(?:#\s*@package.*\n)?#\s*(.*)", text)
        return Described(
            entry.kind,
            entry.name,
            entry.package.name,
            comment[1].strip() if comment else "",
            [],
            text,
        )
    plugin = entry.value
    defaults, meanings = defaults_of(plugin), _meanings(plugin)
    settings = [
        Setting(
            f"{_block(entry)}.{name}",
            _as_typed(defaults[name]) if name in defaults else "???",
            in_words(hint),
            meanings.get(name, ""),
        )
        for name, hint in settings_of(plugin).items()
    ]
    purpose = (inspect.getdoc(plugin) or "").partition("\n")[0]
    return Described(
        entry.kind,
        entry.name,
        entry.package.name,
        "" if purpose.startswith(f"{plugin.__name__}(") else purpose,
        settings,
    )


def _block(entry: Registration) -> str:
    return entry.name if entry.kind == "transform" else entry.kind


def _meanings(plugin: type) -> dict[str, str]:
    """The string that follows each field in the source."""
    meanings = {}
    for owner in reversed(plugin.__mro__[:-1]):
        try:
            body: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        except (OSError, TypeError, SyntaxError):
            continue
        for field, after in pairwise(body.body):
            text = getattr(getattr(after, "value", None), "value", None)
            if (
                isinstance(field, ast.AnnAssign)
                and isinstance(after, ast.Expr)
                and isinstance(text, str)
            ):
                meanings[ast.unparse(field.target)] = " ".join(text.split())
    return meanings


def _as_typed(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=str).replace('"', "")


def root_settings() -> list[Setting]:
    text = (shipped("conf") / "config.yaml").read_text()
    hints = settings_of(Settings)
    return [
        Setting(
            key, value.strip('"'), in_words(hints[key]) if key in hints else "a plugin", meaning
        )
        for meaning, key, value in re.findall(r"# (.*)\n[ -]*(\w+): (.+)", text)
    ]


def choices(chosen: Mapping[str, str]) -> dict[str, list[str]]:
    """Every key that can be set, with its likely values, given the plugins chosen so far."""
    keys = {name: choices_of(hint) for name, hint in settings_of(Settings).items()}
    keys |= {group: list(entries(kind)) for group, kind in GROUPS.items()}
    keys |= {"recipe": list(entries("recipe")), "transforms": list(entries("transform"))}
    plugins = {
        "schema": "auto",
        "codec": "opencv",
        "metric": "ssim",
        "container": "tfrecord",
        "executor": "local",
    }
    from tfrecipes.config.recipes import load_recipes

    try:
        for recipe in load_recipes(chosen.get("recipe")):
            plugins |= recipe.choices
    except ConfigError:
        pass  # the line is still being typed
    blocks = dict(entries("transform"))
    for group, name in {**plugins, **chosen}.items():
        if group in GROUPS and name in entries(GROUPS[group]):
            blocks[group] = entries(GROUPS[group])[name]
    for block, entry in blocks.items():
        keys |= {f"{block}.{n}": choices_of(hint) for n, hint in settings_of(entry.value).items()}
    return keys
