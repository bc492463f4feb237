"""The registry to which packages and scripts add their plugins and recipes."""

import dataclasses
import os
import re
from pathlib import Path

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.file_names import YAML_EXTENSIONS
from tfrecipes.contracts.conversion import (
    CodecMembers,
    ExecutorMembers,
    MetricMembers,
    ReaderMembers,
    SchemaMembers,
    TransformMembers,
)
from tfrecipes.contracts.file_formats import ContainerMembers, ExporterMembers
from tfrecipes.contracts.members import Members

KINDS: dict[str, type[Members]] = {
    "reader": ReaderMembers,
    "transform": TransformMembers,
    "codec": CodecMembers,
    "schema": SchemaMembers,
    "container": ContainerMembers,
    "exporter": ExporterMembers,
    "metric": MetricMembers,
    "executor": ExecutorMembers,
}
NAME_KEY = "plugin"  # holds a plugin's name among its settings


class Registry:
    """Registers plugins and recipes, in a `tfrecipes_register` hook or as `tfrecipes.registry`.

    Each `add_` method takes the name that users will type, and a dataclass whose fields are the
    plugin's settings. It raises `ConfigError` if the name is invalid, or the class lacks a
    required member.
    """

    def add_reader(self, name: str, plugin: type) -> None:
        """Add a `Reader`, to be chosen with `reader=NAME`."""
        self._add_plugin("reader", name, plugin)

    def add_transform(self, name: str, plugin: type) -> None:
        """Add a `Transform`, to be listed in `transforms=[NAME]`."""
        self._add_plugin("transform", name, plugin)

    def add_codec(self, name: str, plugin: type) -> None:
        """Add a `Codec`, to be chosen with `codec=NAME`."""
        self._add_plugin("codec", name, plugin)

    def add_schema(self, name: str, plugin: type) -> None:
        """Add a `Schema`, to be chosen with `schema=NAME`."""
        self._add_plugin("schema", name, plugin)

    def add_container(self, name: str, plugin: type) -> None:
        """Add a `Container`, to be chosen with `container=NAME`."""
        self._add_plugin("container", name, plugin)

    def add_exporter(self, name: str, plugin: type) -> None:
        """Add an `Exporter`, to be chosen with `tfrecipes extract --as NAME`."""
        self._add_plugin("exporter", name, plugin)

    def add_metric(self, name: str, plugin: type) -> None:
        """Add a `Metric`, to be chosen with `metric=NAME`."""
        self._add_plugin("metric", name, plugin)

    def add_executor(self, name: str, plugin: type) -> None:
        """Add an `Executor`, to be chosen with `executor=NAME`."""
        self._add_plugin("executor", name, plugin)

    def add_recipes(self, path: str | os.PathLike[str]) -> None:
        """Add a YAML file, or every one in a folder. Each recipe is named after its file."""
        path = Path(path).absolute()
        if not path.exists():
            raise ConfigError(f"{path}: no such recipe or folder")
        files = recipes_in(path) if path.is_dir() else [path]
        for file in files:
            self._store("recipe", file.stem, file)

    def _add_plugin(self, kind: str, name: str, plugin: type) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise ConfigError(f"{name!r} cannot name a {kind}", "use letters, digits and _")
        if not (isinstance(plugin, type) and dataclasses.is_dataclass(plugin)):
            raise ConfigError(f"{kind} {name} must be a dataclass (the class, not an instance)")
        if missing := [member for member in KINDS[kind].required if member not in dir(plugin)]:
            raise ConfigError(f"{kind} {name} has no {', '.join(missing)}")
        if NAME_KEY in plugin.__dataclass_fields__:
            raise ConfigError(f"{kind} {name} cannot have a setting called {NAME_KEY}")
        self._store(kind, name, plugin)

    def _store(self, kind: str, name: str, value: type | str | Path) -> None:
        """Keep a plugin, its `module:name`, or a recipe. This base class keeps nothing."""


def recipes_in(folder: Path) -> list[Path]:
    """Return the YAML files in a folder that are not hidden, sorted."""
    return sorted(p for p in folder.glob("*") if p.suffix in YAML_EXTENSIONS and p.name[0] != ".")
