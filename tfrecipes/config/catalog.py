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
from tfrecipes.base.package import data_folder
from tfrecipes.config.registry import GROUPS, Registration, entries, is_dataset_recipe
from tfrecipes.config.typed import choices_of, defaults_of, describe_type, settings_of
from tfrecipes.contracts import registry
from tfrecipes.engine.settings import Settings
from tfrecipes.storage.text import decode_text

KINDS = ("recipe", "dataset", *registry.KINDS)  # a dataset is a recipe for one popular dataset


class Setting(NamedTuple):
    """The help for one setting: its key, default, accepted values and meaning."""

    key: str
    default: str
    accepts: str
    meaning: str
    has_choices: bool = False  # whether `accepts` lists several named values


class Description(NamedTuple):
    """The help for one plugin or recipe: its name, package, purpose and settings."""

    kind: str
    name: str
    package: str
    purpose: str
    settings: list[Setting]
    text: str = ""  # a recipe's YAML


def describe_all() -> list[Description]:
    """Return a description of every recipe and plugin, ordered by kind and name."""
    descriptions = [_describe(entry) for kind in KINDS for entry in entries(kind).values()]
    return sorted(descriptions, key=lambda description: KINDS.index(description.kind))


def _describe(registration: Registration) -> Description:
    """Describe a recipe by its first comment, and a plugin by its docstrings."""
    kind, name, package, _ = registration
    value = registration.value
    if kind == "recipe":
        text = decode_text(value.read_bytes())
        comment = re.match(r"(?:#\s*@package.*\n)?#\s*(.*)", text)
        kind = "dataset" if is_dataset_recipe(value) else kind
        return Description(
            kind, name, package.name, comment[1].strip() if comment else "", [], text
        )
    block = name if kind == "transform" else kind
    defaults, meanings = defaults_of(value), _field_docstrings(value)
    settings = [
        Setting(
            key=f"{block}.{field}",
            default=_format_default(defaults[field]) if field in defaults else "???",
            accepts=describe_type(hint),
            meaning=meanings.get(field, ""),
            has_choices=len({*choices_of(hint)} - {*choices_of(bool)}) > 1,
        )
        for field, hint in settings_of(value).items()
    ]
    purpose = (inspect.getdoc(value) or "").partition("\n")[0]
    if purpose.startswith(f"{value.__name__}("):  # what dataclass writes in place of a docstring
        purpose = ""
    return Description(kind, name, package.name, purpose, settings)


def _field_docstrings(plugin: type) -> dict[str, str]:
    """Return `{field: docstring}`, parsed from the source of a dataclass and its bases."""
    meanings = {}
    for owner in reversed(plugin.__mro__[:-1]):
        try:
            body: Any = ast.parse(textwrap.dedent(inspect.getsource(owner))).body[0]
        except (OSError, TypeError, SyntaxError):
            continue
        for statements in pairwise(body.body):
            match statements:
                case ast.AnnAssign(target=target), ast.Expr(value=ast.Constant(value=str(text))):
                    meanings[ast.unparse(target)] = " ".join(text.split())
    return meanings


def _format_default(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), default=str).replace('"', "")


def root_settings() -> list[Setting]:
    """Return the root settings, each explained by the comment above it in conf/config.yaml."""
    text = (data_folder("conf") / "config.yaml").read_text()
    hints = settings_of(Settings)
    return [
        Setting(
            key,
            value.strip('"'),
            describe_type(hints[key]) if key in hints else "a plugin",
            meaning,
        )
        for meaning, key, value in re.findall(r"# (.*)\n[ -]*(\w+): (.+)", text)
    ]


def completion_choices(typed: Mapping[str, str]) -> dict[str, list[str]]:
    """Return every key that can be set with its likely values, given the arguments typed so far."""
    from tfrecipes.config.recipes import chosen_plugins, load_recipes  # these import Hydra
    from tfrecipes.config.request import Request

    keys = {name: choices_of(hint) for name, hint in settings_of(Settings).items()}
    keys |= {group: list(entries(kind)) for group, kind in GROUPS.items()}
    keys |= {"recipe": list(entries("recipe")), "transforms": list(entries("transform"))}
    try:
        recipes = load_recipes(typed.get("recipe"))
    except ConfigError:
        recipes = []  # its name is still being typed
    blocks = entries("transform")
    for group, name in (chosen_plugins(Request(), recipes) | dict(typed)).items():
        if group in GROUPS and name in entries(GROUPS[group]):
            blocks[group] = entries(GROUPS[group])[name]
    for block, plugin in blocks.items():
        keys |= {f"{block}.{n}": choices_of(hint) for n, hint in settings_of(plugin.value).items()}
    return keys
