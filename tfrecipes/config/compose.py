"""Has Hydra compose the root config, the plugins' settings, the recipe and the overrides."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.object_type import ObjectType
from hydra.core.plugins import Plugins
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from tfrecipes.config import recipes
from tfrecipes.config.registry import GROUPS, NAME_KEY, entries, lookup
from tfrecipes.config.request import Request
from tfrecipes.config.typed import defaults_of
from tfrecipes.errors import ConfigError
from tfrecipes.limits import using
from tfrecipes.shipped import shipped

_ROOT = "tfrecipes"
_configs: ContextVar[Mapping[str, Any]] = ContextVar("configs")


class _Source(ConfigSource):
    """Serves Hydra our configs without its global store, which belongs to the user's own app."""

    @staticmethod
    def scheme() -> str:
        return "tfrecipes"

    def load_config(self, config_path: str) -> ConfigResult:
        name = config_path.removesuffix(".yaml")
        header = {"package": "_global_" if name.startswith("recipe/") else None}
        return ConfigResult(
            self.provider, self.full_path(), OmegaConf.create(_configs.get()[name]), header
        )

    def is_config(self, config_path: str) -> bool:
        return config_path.removesuffix(".yaml") in _configs.get()

    def is_group(self, config_path: str) -> bool:
        return config_path in (*GROUPS, "recipe")

    def available(self) -> bool:
        return True

    def list(self, config_path: str, results_filter: ObjectType | None) -> Any:
        prefix = f"{config_path}/"
        return sorted(
            name.removeprefix(prefix) for name in _configs.get() if name.startswith(prefix)
        )


def compose(request: Request, layers: list[dict[str, Any]]) -> dict[str, Any]:
    """The resolved config as plain data. Its keys and types are checked later."""
    root = recipes.read_yaml(shipped("conf") / "config.yaml")
    root |= {name: defaults_of(entry.value) for name, entry in entries("transform").items()}
    configs: dict[str, Any] = {_ROOT: root, "reader/auto": {NAME_KEY: "auto"}}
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
        config = _load(configs, overrides)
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


def _load(configs: Mapping[str, Any], overrides: list[str]) -> DictConfig:
    setup_globals()
    Plugins.instance().register(_Source)
    search_path = create_config_search_path(None)
    search_path.prepend("tfrecipes", "tfrecipes://")
    with using(_configs, configs):
        return ConfigLoaderImpl(search_path).load_configuration(_ROOT, overrides, RunMode.RUN)


def _escaped(value: Any) -> Any:
    """Stop OmegaConf from reading `${` as a reference."""
    if isinstance(value, list):
        return [_escaped(member) for member in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value
