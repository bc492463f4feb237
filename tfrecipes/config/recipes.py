"""Reads a recipe, and the recipes that it extends."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.config.registry import GROUPS, entries, lookup
from tfrecipes.config.typed import defaults_of
from tfrecipes.contracts.conversion import TransformMembers
from tfrecipes.engine.settings import Settings
from tfrecipes.storage import paths
from tfrecipes.storage.text import decode_text


def recipe_path(name: str, beside: Path = Path()) -> Path:
    if "/" in name or name.endswith((".yaml", ".yml")):
        path = beside / paths.normal(name)
        if path.is_file():
            return path
        if "/" in name or path.stem not in entries("recipe"):
            raise ConfigError(f"{name}: no such recipe file")
        name = path.stem
    if name not in entries("recipe") and (beside / f"{name}.yaml").is_file():
        return beside / f"{name}.yaml"
    return Path(lookup("recipe", name).value)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        text = decode_text(path.read_bytes())
        as_typed = yaml.load(text, yaml.BaseLoader)
        if not isinstance(as_typed, dict):
            raise ConfigError(f"{path}: a recipe is a YAML mapping, such as `quality: 90`")
        values: Any = OmegaConf.to_container(OmegaConf.create(text))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        mark = getattr(error, "problem_mark", None)
        why = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else describe(error)
        raise ConfigError(f"{path}: {why.splitlines()[0]}", "mend the recipe") from error
    for key in ("input", "output", "previous"):  # YAML would make a number of the folder 2024_01
        if values.get(key) is not None:
            values[key] = as_typed[key]
    return dict(values)


def layers(name: str) -> list[dict[str, Any]]:
    """The recipe last, after those that it extends. Plugins are chosen as in Hydra's defaults."""
    return list(_layers(recipe_path(name), ()))


def _layers(path: Path, extending: tuple[Path, ...]) -> Iterator[dict[str, Any]]:
    if path.resolve() in extending:
        raise ConfigError(f"{path}: the recipe extends itself", "give it a name of its own")
    values = read_yaml(path)
    chosen = {}
    defaults = values.pop("defaults", None) or []
    for entry in defaults if isinstance(defaults, list) else [defaults]:
        key, value = (
            next(iter(entry.items())) if isinstance(entry, dict) and entry else ("recipe", entry)
        )
        group = str(key).removeprefix("override ").strip().lstrip("/").partition("@")[0]
        if group == "recipe" and value != "_self_":
            base = recipe_path(
                str(value).removeprefix("/recipe/").removeprefix("recipe/"), path.parent
            )
            yield from _layers(base, (*extending, path.resolve()))
        elif group in GROUPS:
            chosen[group] = value
        elif group != "recipe":
            hint = f"defaults lists recipes to extend, and `override /GROUP` of {', '.join(GROUPS)}"
            raise ConfigError(f"{path}: there is no config group {group}", hint)
    for group in GROUPS:  # `codec: pil` is short for an override
        if isinstance(values.get(group), str):
            chosen[group] = values.pop(group)
    for group, value in chosen.items():
        if value is not None and (group, value) != ("reader", "auto"):
            lookup(GROUPS[group], str(value))
    yield {**values, "defaults": chosen}


def displaced(keys: Iterable[str]) -> dict[str, Any]:
    """The settings that `keys` take the place of, with their defaults.

    A user's `resize.factor` beats a recipe's `resize.size`. Both in one place are an error.
    """
    given = set(keys)
    reset: dict[str, Any] = {}
    blocks = {"": Settings, **{f"{name}.": e.value for name, e in entries("transform").items()}}
    for prefix, plugin in blocks.items():
        sides = TransformMembers.of(plugin).alternatives
        used = [side for side in sides if any(prefix + name in given for name in side)]
        if len(used) == 1:
            defaults = defaults_of(plugin)
            reset |= {
                prefix + n: defaults.get(n) for side in sides if side != used[0] for n in side
            }
    return reset


def flat_keys(values: dict[str, Any]) -> list[str]:
    """The keys that are set to something, with those of each block as `block.key`."""
    inner = [
        f"{key}.{name}"
        for key, block in values.items()
        if isinstance(block, dict)
        for name, value in block.items()
        if value is not None
    ]
    return [key for key, value in values.items() if value is not None] + inner
