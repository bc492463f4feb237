"""Every plugin and recipe, by kind and name."""

import inspect
import os
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.base.package import __version__
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.containers.packages import PACKAGES, install_hint
from tfrecipes.contracts.registry import Registry, recipes_in
from tfrecipes.engine.job import BUILT_IN, FROM_PYTHON
from tfrecipes.engine.settings import Settings

PLUGINS_VARIABLE = "TFRECIPES_PLUGINS"
RECIPES_VARIABLE = "TFRECIPES_RECIPES"
GROUPS = {kind: kind for kind in ("reader", "schema", "codec", "container", "metric", "executor")}
GROUPS["output_schema"] = "schema"
_NOT_FOR_TRANSFORMS = {*GROUPS, "recipe", "hydra", "defaults", *Settings.__annotations__}

# Only these built-in names are out of bounds. Those added since give way to anyone else's, which
# may have had the name first.
_RESERVED = {
    "reader": "tfrecord image_folder imagenet csv mnist cifar numpy coco voc yolo segmentation",
    "transform": "resize center_crop color filter dedupe",
    "codec": "pil opencv tf",
    "schema": "auto custom imagenet detection deeplab tfds raw mnist",
    "container": "tfrecord",
    "executor": "local",
    "recipe": "cifar coco csv image_folder imagenet imagenet_resize imagenet_upscale mnist numpy "
    "reshard resize segmentation shrink voc yolo",
}
_HOOK = "tfrecipes_register"

hookimpl = pluggy.HookimplMarker("tfrecipes")


class _Hooks:
    @pluggy.HookspecMarker("tfrecipes")
    def tfrecipes_register(self, registry: Registry) -> None:
        """Add this package's plugins and recipes."""


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """The name of the hook is enough; `@hookimpl` is optional."""
        if name != _HOOK:
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


class Entry(NamedTuple):
    kind: str
    name: str
    package: str
    version: str  # empty for a plugin from a script
    value: Any  # a dataclass, or the path of a recipe


class _Installed(Registry):
    """Loads the installed packages on first use, and knows which package gave what."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[Entry]] = {}
        self._failures: dict[str, BaseException] = {}
        self._warnings: list[str] = []
        self._package = FROM_PYTHON, ""
        self._loaded = False

    def _keep(self, kind: str, name: str, value: type | Path) -> None:
        if kind == "transform" and name in _NOT_FOR_TRANSFORMS:
            raise ConfigError(f"a transform cannot be called {name}, which is a setting")
        self._add(Entry(kind, name, *self._package, value))

    def _add(self, entry: Entry) -> None:
        self._load()
        rivals = self._entries.setdefault((entry.kind, entry.name), [])
        rivals[:] = [r for r in rivals if r.package != entry.package]  # a notebook cell runs again
        if entry.name not in _RESERVED.get(entry.kind, "").split():
            rivals[:] = [rival for rival in rivals if rival.package != BUILT_IN]
        if rivals and entry.package == FROM_PYTHON:
            raise ConfigError(_clash([*rivals, entry]), "choose another name")
        rivals.append(entry)

    def _load(self) -> None:
        if self._loaded:
            return
        self._loaded = True
        from tfrecipes.builtin import register as builtin

        manager = _Manager("tfrecipes")
        manager.add_hookspecs(_Hooks)
        self._install(manager, BUILT_IN, __version__, lambda: builtin)
        chosen = os.environ.get(PLUGINS_VARIABLE)
        allowed = None if chosen is None else {_plain(name) for name in chosen.split(",")}
        absent = (allowed or set()) - {""}
        for point in sorted(metadata.entry_points(group="tfrecipes"), key=lambda point: point.name):
            package, version = (
                (point.dist.name, point.dist.version) if point.dist else (point.name, "0")
            )
            names = {_plain(package), _plain(point.name)}
            absent -= names
            if allowed is not None and allowed.isdisjoint(names):
                continue
            # Each is loaded by itself, so that one broken package costs no more than a warning.
            before = {key: list(entries) for key, entries in self._entries.items()}
            try:
                self._install(manager, package, version, point.load)
            except (Exception, SystemExit) as error:
                self._entries, self._failures[package] = before, error
        self._warnings += self._failure_messages()
        self._warnings += [
            f"{PLUGINS_VARIABLE} names {name}, which is not installed" for name in sorted(absent)
        ]
        self._warnings += [_clash(rivals) for rivals in self._entries.values() if len(rivals) > 1]

    def _failure_messages(self) -> list[str]:
        return [f"the plugin {p} failed to load: {describe(e)}" for p, e in self._failures.items()]

    def _install(
        self, manager: _Manager, package: str, version: str, load: Callable[[], Any]
    ) -> None:
        self._package = package, version
        try:
            plugin = load()
            if inspect.isfunction(plugin):  # the entry point may name the hook itself
                plugin = type("Plugin", (), {_HOOK: staticmethod(plugin)})()
            others = manager.get_plugins()
            manager.register(plugin)
            if not manager.get_hookcallers(plugin):
                raise ConfigError(f"it has no function {_HOOK}")
            manager.subset_hook_caller(_HOOK, others)(registry=self)
        except pluggy.PluginValidationError as error:
            raise ConfigError(f"its hook must be written {_HOOK}(registry)") from error
        finally:
            self._package = FROM_PYTHON, ""


def _clash(rivals: list[Entry]) -> str:
    packages = " and ".join(entry.package for entry in rivals)
    return f"both {packages} provide the {rivals[0].kind} {rivals[0].name}"


def _plain(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package.strip().lower())


registry = _Installed()


def entries(kind: str) -> dict[str, Entry]:
    """Recipes on the user's search path come before any others of the same name."""
    registry._load()
    found = {
        name: rivals[0] for (k, name), rivals in registry._entries.items() if k == kind and rivals
    }
    folders = os.environ.get(RECIPES_VARIABLE, "") if kind == "recipe" else ""
    for folder in reversed([folder for folder in folders.split(os.pathsep) if folder]):
        found |= {f.stem: Entry(kind, f.stem, folder, "", f) for f in recipes_in(Path(folder))}
    return dict(sorted(found.items()))


def lookup(kind: str, name: str) -> Entry:
    known = entries(kind)
    if kind == "container" and name in PACKAGES.keys() - known:
        raise not_found(kind, f"{name} without the package {PACKAGES[name]}", install_hint(name))
    if name not in known:
        raise not_found(kind, name, did_you_mean(name, known))
    rivals = registry._entries.get((kind, name), [])
    if len(rivals) > 1 and known[name] == rivals[0] and rivals[0].package != BUILT_IN:
        raise ConfigError(
            _clash(rivals), f"choose one, such as {PLUGINS_VARIABLE}={rivals[0].package}"
        )
    return known[name]


def not_found(kind: str, name: str, hint: str) -> ConfigError:
    error = ConfigError(
        "; ".join([f"there is no {kind} {name}", *registry._failure_messages()]), hint
    )
    error.__cause__ = next(iter(registry._failures.values()), None)  # for --debug
    return error


def take_warnings() -> list[str]:
    """What went wrong while loading plugins. Each is given once."""
    registry._load()
    warnings, registry._warnings = registry._warnings, []
    return warnings
