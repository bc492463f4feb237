"""Every plugin and recipe, by kind and name."""

import dataclasses
import hashlib
import inspect
import os
import re
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import pluggy

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.base.text import did_you_mean
from tfrecipes.base.version import __version__
from tfrecipes.contracts import REQUIRED
from tfrecipes.engine.settings import Settings

PLUGINS_VARIABLE = "TFRECIPES_PLUGINS"
RECIPES_VARIABLE = "TFRECIPES_RECIPES"
GROUPS = {kind: kind for kind in ("reader", "schema", "codec", "executor")}
GROUPS["output_schema"] = "schema"
NAME_KEY = "plugin"  # holds a plugin's name among its settings

_BUILT_IN, _FROM_PYTHON = "tfrecipes", "python"
_HOOK = "tfrecipes_register"

hookimpl = pluggy.HookimplMarker("tfrecipes")


class _Hooks:
    @pluggy.HookspecMarker("tfrecipes")
    def tfrecipes_register(self, registry: "Registry") -> None:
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
    version: str
    value: Any  # a dataclass, or the path of a recipe


class Registry:
    """What a package's `tfrecipes_register` hook receives, and what `tfrecipes.registry` is."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], list[Entry]] = {}
        self._failures: dict[str, BaseException] = {}
        self._warnings: list[str] = []
        self._package = _FROM_PYTHON, ""
        self._loaded = False

    def add_reader(self, name: str, plugin: type) -> None:
        self._add_plugin("reader", name, plugin)

    def add_codec(self, name: str, plugin: type) -> None:
        self._add_plugin("codec", name, plugin)

    def add_transform(self, name: str, plugin: type) -> None:
        if name in {*GROUPS, "recipe", "hydra", "defaults", *Settings.__annotations__}:
            raise ConfigError(f"a transform cannot be called {name}, which is a setting")
        self._add_plugin("transform", name, plugin)

    def add_schema(self, name: str, plugin: type) -> None:
        self._add_plugin("schema", name, plugin)

    def add_executor(self, name: str, plugin: type) -> None:
        self._add_plugin("executor", name, plugin)

    def add_recipes(self, path: str | os.PathLike[str]) -> None:
        """A YAML file, or a folder of them. Each recipe is named after its file."""
        path = Path(path).absolute()
        if not path.exists():
            raise ConfigError(f"{path}: no such recipe or folder")
        for file in _recipes_in(path) if path.is_dir() else [path]:
            self._add(Entry("recipe", file.stem, *self._package, file))

    def _add_plugin(self, kind: str, name: str, plugin: type) -> None:
        if not re.fullmatch(r"[A-Za-z][\w-]*", name):
            raise ConfigError(f"{name!r} cannot name a {kind}", "use letters, digits and _")
        if not (isinstance(plugin, type) and dataclasses.is_dataclass(plugin)):
            raise ConfigError(f"{kind} {name} must be a dataclass (the class, not an instance)")
        if missing := [member for member in REQUIRED[kind] if member not in dir(plugin)]:
            raise ConfigError(f"{kind} {name} has no {', '.join(missing)}")
        if NAME_KEY in plugin.__dataclass_fields__:
            raise ConfigError(f"{kind} {name} cannot have a setting called {NAME_KEY}")
        package, version = self._package
        self._add(Entry(kind, name, package, version or _code_version(plugin), plugin))

    def _add(self, entry: Entry) -> None:
        self._load()
        rivals = self._entries.setdefault((entry.kind, entry.name), [])
        rivals[:] = [r for r in rivals if r.package != entry.package]  # a notebook cell runs again
        if rivals and entry.package == _FROM_PYTHON:
            raise ConfigError(_clash([*rivals, entry]), "choose another name")
        rivals.append(entry)

    def _load(self) -> None:
        if self._loaded:
            return
        self._loaded = True
        from tfrecipes.builtin import register as builtin

        manager = _Manager("tfrecipes")
        manager.add_hookspecs(_Hooks)
        self._install(manager, _BUILT_IN, __version__, lambda: builtin)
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
            self._package = _FROM_PYTHON, ""


def _clash(rivals: list[Entry]) -> str:
    packages = " and ".join(entry.package for entry in rivals)
    return f"both {packages} provide the {rivals[0].kind} {rivals[0].name}"


def _plain(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package.strip().lower())


def _recipes_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.glob("*") if p.suffix in (".yaml", ".yml") and p.name[0] != ".")


def _code_version(plugin: type) -> str:
    """A class from a script has no version, yet editing it must count as a different job."""
    digest = hashlib.sha256()
    for member in vars(plugin).values():
        if code := getattr(member, "__code__", None):
            constants = [c for c in code.co_consts if isinstance(c, int | float | str)]
            digest.update(code.co_code + repr((code.co_names, constants)).encode())
    return digest.hexdigest()[:12]


registry = Registry()


def entries(kind: str) -> dict[str, Entry]:
    """Recipes on the user's search path come before any others of the same name."""
    registry._load()
    found = {
        name: rivals[0] for (k, name), rivals in registry._entries.items() if k == kind and rivals
    }
    folders = os.environ.get(RECIPES_VARIABLE, "") if kind == "recipe" else ""
    for folder in reversed([folder for folder in folders.split(os.pathsep) if folder]):
        found |= {f.stem: Entry(kind, f.stem, folder, "", f) for f in _recipes_in(Path(folder))}
    return dict(sorted(found.items()))


def lookup(kind: str, name: str) -> Entry:
    known = entries(kind)
    if name not in known:
        raise not_found(kind, name, did_you_mean(name, known))
    rivals = registry._entries.get((kind, name), [])
    if len(rivals) > 1 and known[name] == rivals[0] and rivals[0].package != _BUILT_IN:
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
