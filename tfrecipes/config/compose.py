"""Has Hydra compose the root config, the plugins' settings, the recipe and the overrides."""

import functools
import re
from typing import Any

from hydra.errors import HydraException
from omegaconf import OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.package import shipped
from tfrecipes.config import recipes
from tfrecipes.config.loader import ROOT, load
from tfrecipes.config.registry import GROUPS, entries, lookup
from tfrecipes.config.request import Request
from tfrecipes.config.typed import defaults_of
from tfrecipes.contracts.registry import NAME_KEY


@functools.cache
def _root() -> dict[str, Any]:
    return recipes.read_yaml(shipped("conf") / "config.yaml")


def root_defaults() -> dict[str, Any]:
    """Of the root settings, and the name of each group's plugin."""
    groups = (entry for entry in _root()["defaults"] if isinstance(entry, dict))
    return _root() | {group: name for entry in groups for group, name in entry.items()}


def compose(request: Request, layers: list[dict[str, Any]]) -> dict[str, Any]:
    """The resolved config as plain data. Its keys and types are checked later."""
    root = _root() | {
        name: defaults_of(entry.value) for name, entry in entries("transform").items()
    }
    configs: dict[str, Any] = {
        ROOT: root,
        "reader/auto": {NAME_KEY: "auto"},
    }
    for group, kind in GROUPS.items():
        for name, entry in entries(kind).items():
            configs[f"{group}/{name}"] = {NAME_KEY: name, **defaults_of(entry.value)}
    overrides = []
    for group, choice in request.choices.items():
        if choice is not None and (group, choice) != ("reader", "auto"):
            lookup(GROUPS[group], str(choice))
        overrides.append(f"{group}={choice}" if choice else f"~{group}")
    if layers:
        configs |= _recipe_configs(layers)
        overrides.append(f"+recipe={len(layers) - 1}_")
    values = recipes.displaced(request.keys()) | request.values
    for key, text in request.overrides.items():
        if text.startswith("{") and key in ("splits", "shards"):
            overrides.append(
                f"++{key}=null"
            )  # a mapping replaces the recipe's, and does not add to it
        overrides.append(f"++{key}={text}")
    try:
        config = load(configs, overrides)
        with open_dict(config):
            del config["hydra"]
            for key, value in values.items():
                OmegaConf.update(config, key, _escaped(value), merge=False, force_add=True)
        resolved: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except (HydraException, OmegaConfBaseException) as error:
        cause = error.__cause__ if not str(error) else error
        raise ConfigError(str(cause).strip().splitlines()[0]) from error
    return dict(resolved)


def _recipe_configs(layers: list[dict[str, Any]]) -> dict[str, Any]:
    configs = {}
    chosen: dict[str, Any] = {}
    for number, layer in enumerate(layers):
        chosen |= layer["defaults"]
        values = {key: value for key, value in layer.items() if key != "defaults"}
        for key, default in recipes.displaced(recipes.flat_keys(values)).items():
            block, _, name = key.rpartition(".")
            (values.setdefault(block, {}) if block else values)[name] = default
        for key in ("splits", "shards"):
            if any(key in later for later in layers[number + 1 :]):
                values.pop(key, None)
        values["defaults"] = [f"{number - 1}_", "_self_"] if number else ["_self_"]
        configs[f"recipe/{number}_"] = values
    values["defaults"] += [{f"override /{group}": name} for group, name in chosen.items()]
    return configs


def _escaped(value: Any) -> Any:
    """Stop OmegaConf from reading `${` as a reference."""
    if isinstance(value, list):
        return [_escaped(member) for member in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
