"""Hydra's composer, run on configs in memory and without Hydra's global state.

That state may belong to the user's own Hydra app. Doing without it takes Hydra's internal
classes, which is one reason why its version is pinned.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import ConfigRepository
from hydra._internal.config_search_path_impl import ConfigSearchPathImpl
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.object_type import ObjectType
from hydra.core.utils import setup_globals
from hydra.plugins.config_source import ConfigLoadError, ConfigResult, ConfigSource
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, StringNode

from tfrecipes.base.limits import using
from tfrecipes.config.registry import GROUPS

ROOT = "tfrecipes"
# All that composing needs of Hydra's own config, which would take longer to build than ours.
_HYDRA = {
    "overrides": {"hydra": [], "task": []},
    "runtime": {
        "choices": {},
        "version": "",
        "version_base": StringNode(""),
        "cwd": "",
        "config_sources": [],
    },
    "job": {
        "name": "tfrecipes",
        "env_copy": [],
        "override_dirname": None,
        "config_name": None,
        "config": {"override_dirname": {"kv_sep": "=", "item_sep": ",", "exclude_keys": []}},
    },
}
_configs: ContextVar[Mapping[str, Any]] = ContextVar("configs")


class _Source(ConfigSource):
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


class _NoSchemas(_Source):
    def load_config(self, config_path: str) -> ConfigResult:
        raise ConfigLoadError(config_path)


class _Repository(ConfigRepository):
    def get_schema_source(self) -> ConfigSource:
        return _NoSchemas("schema", "tfrecipes://")


def load(configs: Mapping[str, Any], overrides: list[str]) -> DictConfig:
    """`configs` are by path, such as `codec/pil`. Composing starts from the one called `ROOT`."""
    setup_globals()
    SourcesRegistry.instance().register(_Source)
    search_path = ConfigSearchPathImpl()
    search_path.append("tfrecipes", "tfrecipes://")
    loader = ConfigLoaderImpl(search_path)
    loader.repository = _Repository(search_path)
    with using(_configs, {**configs, "hydra/config": _HYDRA}):
        return loader.load_configuration(ROOT, overrides, RunMode.RUN)
