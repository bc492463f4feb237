"""Loads the installed plugin packages, and looks up plugins and recipes by kind and name."""

import inspect
import os
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

import pluggy

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.base.package import __version__, data_folder, install_hint
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.containers.packages import PACKAGES
from tfrecipes.contracts.registry import KINDS, Registry, recipes_in
from tfrecipes.engine.job import BUILT_IN, FROM_PYTHON
from tfrecipes.engine.settings import Settings

PLUGINS_VARIABLE = "TFRECIPES_PLUGINS"
RECIPES_VARIABLE = "TFRECIPES_RECIPES"
# The config groups, each with the kind of plugin that it chooses: `codec=pil`.
GROUPS = {kind: kind for kind in ("reader", "schema", "codec", "container", "metric", "executor")}
GROUPS["output_schema"] = "schema"
# A transform's settings go under its name, so it cannot share a name with another top-level key.
_TOP_LEVEL_KEYS = {*GROUPS, "recipe", "hydra", "defaults", *Settings.__annotations__}

# The built-in names of release 0.1.0, which no package can replace. A third-party plugin replaces
# a newer built-in one of the same name, since it may have had the name first.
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
_REVISION = "tfrecipes_revision"

hookimpl = pluggy.HookimplMarker("tfrecipes")


class _Hooks:
    @pluggy.HookspecMarker("tfrecipes")
    def tfrecipes_register(self, registry: Registry) -> None:
        """Add this package's plugins and recipes."""


class _HookManager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        """Recognise the hook by its name alone, so that `@hookimpl` is optional."""
        if name != _HOOK:
            return None
        return super().parse_hookimpl_opts(plugin, name) or {}


class Package(NamedTuple):
    """The distribution that provides a plugin. A script has neither a version nor a revision."""

    name: str
    version: str = ""
    revision: str = ""  # the version that last changed its bytes, if the package declares one


class Registration(NamedTuple):
    """A plugin class or a recipe, under the name that users choose it by."""

    kind: str
    name: str
    package: Package
    source: Any  # as `value`, or the `module:name` of a built-in class

    @property
    def value(self) -> Any:
        """The plugin's dataclass, which is imported if need be, or the path of the recipe."""
        return resolve_name(self.source) if isinstance(self.source, str) else self.source


class _InstalledRegistry(Registry):
    """The registry that jobs use. It loads the installed packages on first use."""

    def __init__(self) -> None:
        # By kind and name. Several registrations of one name are a conflict.
        self._registrations: dict[tuple[str, str], list[Registration]] = {}
        self._failures: dict[str, BaseException] = {}  # by package
        self._warnings: list[str] = []
        self._registering = Package(FROM_PYTHON)
        self._is_loaded = False

    def _store(self, kind: str, name: str, value: type | str | Path) -> None:
        if kind == "transform" and name in _TOP_LEVEL_KEYS:
            raise ConfigError(f"a transform cannot be called {name}, which is a setting")
        self._load()
        package = self._registering.name
        registration = Registration(kind, name, self._registering, value)
        replaced = {package}  # as when a notebook cell runs again
        if name not in _RESERVED.get(kind, "").split():
            replaced.add(BUILT_IN)
        existing = self._registrations.get((kind, name), [])
        others = [other for other in existing if other.package.name not in replaced]
        if others and package == FROM_PYTHON:
            raise ConfigError(_conflict_message([*others, registration]), "choose another name")
        self._registrations[kind, name] = [*others, registration]
        if isinstance(value, type) and package != BUILT_IN:  # the tests check the built-in ones
            for problem in KINDS[kind].misspellings(value):
                self._warnings.append(f"{kind} {name} ({package}): {problem}")

    def _load(self) -> None:
        """Register the built-in plugins and those of the chosen packages, once."""
        if self._is_loaded:
            return
        self._is_loaded = True
        from tfrecipes.builtin import register as builtin

        manager = _HookManager("tfrecipes")
        manager.add_hookspecs(_Hooks)
        self._call_hook(manager, Package(BUILT_IN, __version__), lambda: builtin)
        for package, entry_point in self._chosen_entry_points():
            # Each is loaded by itself, so that one broken package costs no more than a warning.
            before = dict(self._registrations), list(self._warnings)
            try:
                self._call_hook(manager, package, entry_point.load)
            except (Exception, SystemExit) as error:
                self._registrations, self._warnings = before
                self._failures[package.name] = error
        self._warnings += self._failure_messages()
        conflicts = [same for same in self._registrations.values() if len(same) > 1]
        self._warnings += map(_conflict_message, conflicts)

    def _chosen_entry_points(self) -> list[tuple[Package, metadata.EntryPoint]]:
        """Return the entry points that TFRECIPES_PLUGINS allows, and warn of unknown names."""
        variable = os.environ.get(PLUGINS_VARIABLE)
        wanted = set(map(_normalized, (variable or "").split(","))) - {""}
        chosen, installed = [], set()
        for point in sorted(metadata.entry_points(group="tfrecipes"), key=lambda point: point.name):
            dist = point.dist
            package = Package(dist.name, dist.version) if dist else Package(point.name, "0")
            names = {_normalized(package.name), _normalized(point.name)}
            installed |= names
            if variable is None or names & wanted:
                chosen.append((package, point))
        for name in sorted(wanted - installed):
            self._warnings.append(f"{PLUGINS_VARIABLE} names {name}, which is not installed")
        return chosen

    def _call_hook(self, manager: _HookManager, package: Package, load: Callable[[], Any]) -> None:
        """Import a package with `load`, and call its `tfrecipes_register` hook."""
        self._registering = package  # the import itself may register plugins
        try:
            plugin = module = load()
            if inspect.isfunction(plugin):  # the entry point may name the hook itself
                module = inspect.getmodule(plugin)
                plugin = type("Plugin", (), {_HOOK: staticmethod(plugin)})()
            self._registering = package._replace(revision=str(getattr(module, _REVISION, "")))
            others = manager.get_plugins()
            manager.register(plugin)
            if not manager.get_hookcallers(plugin):
                raise ConfigError(f"it has no function {_HOOK}")
            manager.subset_hook_caller(_HOOK, others)(registry=self)
        except pluggy.PluginValidationError as error:
            raise ConfigError(f"its hook must be written {_HOOK}(registry)") from error
        finally:
            self._registering = Package(FROM_PYTHON)

    def _failure_messages(self) -> list[str]:
        return [f"the plugin {p} failed to load: {describe(e)}" for p, e in self._failures.items()]


def _conflict_message(registrations: list[Registration]) -> str:
    packages = " and ".join(registration.package.name for registration in registrations)
    return f"both {packages} provide the {registrations[0].kind} {registrations[0].name}"


def _normalized(package: str) -> str:
    """Return a distribution's name as packaging tools compare it."""
    return re.sub(r"[-_.]+", "-", package.strip().lower())


registry = _InstalledRegistry()


def entries(kind: str) -> dict[str, Registration]:
    """Return `{name: registration}` for one kind, sorted. TFRECIPES_RECIPES takes priority."""
    registry._load()
    by_name = {name: same[0] for (k, name), same in registry._registrations.items() if k == kind}
    search_path = os.environ.get(RECIPES_VARIABLE, "") if kind == "recipe" else ""
    for folder in filter(None, reversed(search_path.split(os.pathsep))):
        for file in recipes_in(Path(folder)):
            by_name[file.stem] = Registration(kind, file.stem, Package(folder), file)
    return dict(sorted(by_name.items()))


def is_dataset_recipe(path: Path) -> bool:
    """Return whether a recipe is one of those that ship for a particular dataset."""
    return path.parent == (data_folder("recipes") / "datasets").absolute()


def lookup(kind: str, name: str) -> Registration:
    """Return the plugin or recipe of that name, or raise if it is absent or ambiguous."""
    known = entries(kind)
    if name not in known and (package := PACKAGES.get((kind, name))):
        raise not_found(kind, f"{name} without the package {package}", install_hint(package))
    if name not in known:
        raise not_found(kind, name, did_you_mean(name, known))
    first, same = known[name], registry._registrations.get((kind, name), [])
    if len(same) > 1 and first == same[0] and first.package.name != BUILT_IN:
        hint = f"choose one, such as {PLUGINS_VARIABLE}={first.package.name}"
        raise ConfigError(_conflict_message(same), hint)
    return first


def not_found(kind: str, name: str, hint: str) -> ConfigError:
    """Return the error for an unknown name. It lists the packages that failed to load."""
    message = "; ".join([f"there is no {kind} {name}", *registry._failure_messages()])
    error = ConfigError(message, hint)
    error.__cause__ = next(iter(registry._failures.values()), None)  # for --debug
    return error


def take_warnings() -> list[str]:
    """Return the warnings from loading and registering plugins. Each is returned only once."""
    registry._load()
    warnings, registry._warnings = registry._warnings, []
    return warnings
