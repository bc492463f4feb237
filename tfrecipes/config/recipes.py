"""Reads recipes, and merges them with the defaults and the user's settings into one config.

The rules are Hydra's, applied with OmegaConf alone. Hydra's composer keeps global state, which may
belong to the user's own Hydra app.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tfrecipes.base.errors import ConfigError, DataError, describe
from tfrecipes.base.file_names import YAML_EXTENSIONS
from tfrecipes.base.package import data_folder
from tfrecipes.config.registry import GROUPS, entries, is_dataset_recipe, lookup
from tfrecipes.config.request import Request, parse_value
from tfrecipes.config.typed import build, defaults_of
from tfrecipes.contracts.conversion import TransformMembers
from tfrecipes.contracts.registry import NAME_KEY
from tfrecipes.engine.settings import Settings
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.text import decode_text

AUTO = "auto"  # as a reader's name, it asks for detection
UNDECIDED = "undecided"  # the key that keeps a draft from running
# A later mapping for one of these replaces an earlier one, and is not merged with it.
_NOT_MERGED = ("splits", "shards")


class Recipe(NamedTuple):
    """The plugin choices and settings in one YAML file, without those of its base recipes."""

    choices: dict[str, Any]  # the names of plugins, by config group
    values: dict[str, Any]


def load_recipes(name: str | None) -> list[Recipe]:
    """Return the recipes that the named recipe extends, and last the recipe itself."""
    return list(_with_bases(_recipe_path(name), ())) if name else []


def _recipe_path(name: str, folder: Path = Path()) -> Path:
    """Return the file of a recipe. A relative path starts from `folder`."""
    if "/" in name or name.endswith(tuple(YAML_EXTENSIONS)):
        path = folder / paths.normal(name)
        if path.is_file():
            return path
        if "/" in name or path.stem not in entries("recipe"):
            raise ConfigError(f"{name}: no such recipe file")
        name = path.stem
    if name not in entries("recipe") and (folder / f"{name}.yaml").is_file():
        return folder / f"{name}.yaml"
    return Path(lookup("recipe", name).value)


def _with_bases(path: Path, extended_by: tuple[Path, ...]) -> Iterator[Recipe]:
    """Yield the base recipes in a file's defaults list, recursively, then the file's recipe."""
    if path.resolve() in extended_by:
        raise ConfigError(f"{path}: the recipe extends itself", "give it a name of its own")
    values, choices = _read_yaml(path), {}
    defaults = values.pop("defaults", None) or []
    listed = defaults if isinstance(defaults, list) else [defaults]
    for entry in listed:
        group, name = _parse_default(entry)
        if group in GROUPS:
            choices[group] = name
        elif group != "recipe":
            hint = f"defaults lists recipes to extend, and `override /GROUP` of {', '.join(GROUPS)}"
            raise ConfigError(f"{path}: there is no config group {group}", hint)
        elif name != "_self_":
            base = _recipe_path(
                str(name).removeprefix("/recipe/").removeprefix("recipe/"), path.parent
            )
            yield from _with_bases(base, (*extended_by, path.resolve()))
    for group in GROUPS:  # `codec: pil` is short for an override
        if isinstance(values.get(group), str):
            choices[group] = values.pop(group)
    yield Recipe(choices, values)


def _parse_default(entry: Any) -> tuple[str, Any]:
    """Return the config group and the name in one entry of a defaults list."""
    if not (isinstance(entry, dict) and entry):
        return "recipe", entry
    key, name = next(iter(entry.items()))
    return str(key).removeprefix("override ").strip().lstrip("/").partition("@")[0], name


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        text = decode_text(path.read_bytes())
        as_typed = yaml.load(text, yaml.BaseLoader)
        if not isinstance(as_typed, dict):
            raise ConfigError(f"{path}: a recipe is a YAML mapping, such as `quality: 90`")
        values: Any = OmegaConf.to_container(OmegaConf.create(text))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        mark = getattr(error, "problem_mark", None)
        why = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else describe(error)
        hint = "fix the recipe"
        if mark and re.search(r"\{\w+[:}]|\*", mark.get_snippet() or ""):
            hint += "; if that line has a template, put it in single quotes"
        raise ConfigError(f"{path}: {why.splitlines()[0]}", hint) from error
    for key in ("input", "output", "previous"):  # YAML would make a number of the folder 2024_01
        if values.get(key) is not None:
            values[key] = as_typed[key]
    if _has_value_mappings(values):  # nor are `01` and `no` a number and a bool there
        values["reader"]["values"] = as_typed["reader"]["values"]
    return dict(values)


def _has_value_mappings(recipe: dict[str, Any]) -> bool:
    """Return whether a recipe sets the pattern reader's `values`."""
    reader = recipe.get("reader")
    mappings = reader.get("values") if isinstance(reader, dict) else None
    return isinstance(mappings, dict) and all(isinstance(one, dict) for one in mappings.values())


def matching_recipes(source: Input) -> list[str]:
    """Return the names of the dataset recipes whose templates all match files of the input."""
    from tfrecipes.builtin.readers.pattern.matching import visible_files
    from tfrecipes.builtin.readers.pattern.reader import Pattern

    try:
        names = [file.name for file in visible_files(source)]
    except DataError:  # a damaged archive, which a reader will report
        return []
    return [
        name
        for name, entry in entries("recipe").items()
        if is_dataset_recipe(entry.value)
        and build(Pattern, _read_yaml(entry.value)["reader"], "reader.", {}).fits(names)
    ]


@functools.cache
def root_config() -> Recipe:
    """Return conf/config.yaml: each group's default plugin, and the root settings' defaults."""
    # Every job reads it, and it needs none of the care that a user's file does.
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    values = yaml.load((data_folder("conf") / "config.yaml").read_bytes(), loader)
    groups = [entry for entry in values.pop("defaults") if entry != "_self_"]
    return Recipe(dict(map(_parse_default, groups)), values)


def chosen_plugins(request: Request, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Return `{group: plugin name or None}`. The request overrides the recipes."""
    choices = dict(root_config().choices)
    for recipe in recipes:
        choices |= recipe.choices
    return choices | request.choices


def compose(request: Request, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Merge defaults, recipes and request into one plain dict, not yet validated."""
    defaults = _defaults(request, recipes)
    if "${" in repr((defaults, recipes, request.overrides)):  # Hydra is slow to import
        from hydra.core.utils import setup_globals

        setup_globals()  # its resolvers, such as ${now:%Y}
    with _omegaconf_errors(request.recipe):
        config = OmegaConf.merge(defaults, *_recipe_values(recipes))
    for key, text in request.overrides.items():
        with _omegaconf_errors(f"{key}={text}"):
            OmegaConf.update(config, key, parse_value(text), merge=key not in _NOT_MERGED)
    for key, value in (_excluded_defaults(request.explicit_keys()) | request.values).items():
        with _omegaconf_errors(key):
            OmegaConf.update(config, key, escape_references(value), merge=False)
    if UNDECIDED in config.keys():  # noqa: SIM118 (`in` alone does not see a value of ???)
        raise ConfigError(
            f"{request.recipe or 'the recipe'} is a draft with open questions",
            "open it, edit the settings under `reader:` as its DECIDE comments say, "
            f"and delete the line that starts with `{UNDECIDED}:`",
        )
    with _omegaconf_errors(None):
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return dict(resolved)


@contextmanager
def _omegaconf_errors(location: str | None) -> Iterator[None]:
    """Turn OmegaConf's exceptions into a one-line `ConfigError`."""
    try:
        yield
    except (OmegaConfBaseException, ValueError, TypeError) as cause:
        error = ConfigError(str(cause).strip().splitlines()[0])
        raise (error.at(location) if location else error) from cause


def _defaults(request: Request, recipes: Sequence[Recipe]) -> dict[str, Any]:
    """Return the defaults of the root settings, the chosen plugins and every transform."""
    config = dict(root_config().values)
    for group, name in chosen_plugins(request, recipes).items():
        if (group, name) == ("reader", AUTO):
            config[group] = {NAME_KEY: AUTO}
        elif name is not None:
            config[group] = {NAME_KEY: name, **defaults_of(lookup(GROUPS[group], str(name)).value)}
    return config | {name: defaults_of(entry.value) for name, entry in entries("transform").items()}


def _recipe_values(recipes: Sequence[Recipe]) -> Iterator[dict[str, Any]]:
    """Yield the mappings that, merged in order, apply the recipes."""
    for recipe in recipes:
        resets: dict[str, Any] = {key: None for key in _NOT_MERGED if key in recipe.values}
        for key, default in _excluded_defaults(explicit_keys(recipe)).items():
            block, _, name = key.rpartition(".")
            (resets.setdefault(block, {}) if block else resets)[name] = default
        yield resets
        yield {key: value for key, value in recipe.values.items() if key != "hydra"}


def _excluded_defaults(keys: Iterable[str]) -> dict[str, Any]:
    """Return `{key: default}` for the settings that are mutually exclusive with `keys`.

    So a user's `resize.factor` resets a recipe's `resize.size`. Both in one place are an error.
    """
    given = set(keys)
    resets: dict[str, Any] = {}
    blocks = {"": Settings, **{f"{name}.": e.value for name, e in entries("transform").items()}}
    for prefix, block in blocks.items():
        alternatives = TransformMembers.of(block).alternatives
        used = [names for names in alternatives if any(prefix + name in given for name in names)]
        if len(used) == 1:
            defaults = defaults_of(block)
            excluded = [name for names in alternatives if names != used[0] for name in names]
            resets |= {prefix + name: defaults.get(name) for name in excluded}
    return resets


def explicit_keys(recipe: Recipe) -> list[str]:
    """Return the keys that a recipe gives a non-null value. Nested keys are `block.key`."""
    keys = [key for key, value in recipe.values.items() if value is not None]
    for key, block in recipe.values.items():
        if isinstance(block, dict):
            keys += [f"{key}.{name}" for name, value in block.items() if value is not None]
    return keys


def escape_references(value: Any) -> Any:
    """Return `value` with each `${` escaped, so that OmegaConf takes it literally."""
    if isinstance(value, list):
        return [escape_references(member) for member in value]
    if isinstance(value, dict):
        return {key: escape_references(member) for key, member in value.items()}
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
