"""Hashes the code of a plugin that has no version, so that editing it makes a different job.

The hash covers what the plugin can reach: its values, its class and the bases, and the functions,
constants and modules that their code names. It stops at installed libraries.
"""

import argparse
import contextlib
import dis
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# What Python, dataclasses and pickling keep in a class for themselves.
_CLASS_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__firstlineno__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "_abc_impl"),
}
# Python's built-in functions that fetch a value by other means than a name in the code.
_INPUT_BUILTINS = {"open", "input", "eval", "exec", "globals", "__import__"}
_SCALAR = str | bytes | int | float | complex | None
_NAMESPACE = argparse.Namespace | types.SimpleNamespace


def code_hash(plugin: object) -> str:
    """Return a short hash, in hex, of all the code and values that `plugin` can reach."""
    digest = hashlib.sha256()
    for value in _reachable(plugin):
        if isinstance(value, _SCALAR):
            digest.update(ascii(value).encode() + b"\0")
    return digest.hexdigest()[:12]


def is_self_contained(plugin: object) -> bool:
    """Return whether `code_hash` covers everything that the plugin's results can depend on.

    It does not for code that imports, opens a file, or uses a script's arguments or any library
    but tfrecipes, since a library may read files, the environment or the clock.
    """
    return all(map(_is_fully_hashed, _reachable(plugin)))


def _is_fully_hashed(value: Any) -> bool:
    if isinstance(value, _SCALAR | Mapping | list | tuple | set | frozenset | functools.partial):
        return True
    if isinstance(value, types.CodeType):
        imports = any(step.opname == "IMPORT_NAME" for step in dis.get_instructions(value))
        return not imports and _INPUT_BUILTINS.isdisjoint(value.co_names)
    if isinstance(value, types.ModuleType):
        module = value.__name__
    elif isinstance(value, type) or callable(value):
        module = getattr(value, "__module__", None) or type(value).__module__
    else:
        module = type(value).__module__
    if module == "builtins":
        return getattr(value, "__name__", "") not in _INPUT_BUILTINS
    return module.partition(".")[0] == "tfrecipes" or not _is_library(module)


def _reachable(root: object) -> Iterator[Any]:
    """Yield `root` and every value that it refers to, in a fixed order."""
    visited: dict[int, Any] = {}
    pending = [root]
    strings: set[str] = set()
    namespaces: list[Any] = []
    while pending or namespaces:
        if not pending:
            # A script's arguments count only if the code names them, since ranks may differ in one.
            pending.append({k: v for k, v in vars(namespaces.pop()).items() if k in strings})
        value = pending.pop()
        if isinstance(value, _SCALAR):
            if isinstance(value, str):
                strings.add(value)
            yield value
        elif id(value) not in visited or isinstance(value, tuple):
            visited[id(value)] = value  # kept alive, so that no later value takes its id
            yield value
            if isinstance(value, _NAMESPACE):
                namespaces.append(value)
            else:
                pending += _members(value)


def _members(value: Any) -> list[Any]:
    """Return the values that `value` directly consists of or refers to."""
    if isinstance(value, Mapping):
        return [len(value), *value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return [len(value), *sorted(value, key=repr)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.ModuleType):
        file = _user_source_file(value.__name__)
        scope = {name: member for name, member in vars(value).items() if not name.startswith("__")}
        return [file.read_bytes(), scope] if file else [value.__name__]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [] if value.__module__.startswith("tfrecipes") else [value.__qualname__]
        scope = {name: v for name, v in vars(value).items() if name not in _CLASS_BOOKKEEPING}
        return [*value.__bases__, scope]
    if isinstance(value, types.FunctionType):
        return _function_members(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if wrapped := getattr(value, "__wrapped__", None):  # a static or a cached function
        return [wrapped]
    module = type(value).__module__
    if hasattr(value, "__dict__") and (module.startswith("tfrecipes") or not _is_library(module)):
        return [type(value), vars(value)]
    with contextlib.suppress(Exception):  # a lock or an open file cannot be pickled
        return [hashlib.sha256(pickle.dumps(value, 4)).digest()]
    return [type(value)]


def _function_members(function: types.FunctionType) -> list[Any]:
    closure = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the cell is still empty
            closure.append(cell.cell_contents)
    scope = function.__globals__
    if _is_library(scope.get("__name__", "")):
        if wrapped := getattr(function, "__wrapped__", None):
            return [function.__qualname__, wrapped]
        # What a library's factory was given, as in blur(radius=2), is in the closure alone.
        return [function.__qualname__, closure, function.__defaults__]
    used = {name: scope[name] for name in _names_in(function.__code__) if name in scope}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, used]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)


def _is_library(module: str) -> bool:
    return module != "__main__" and module in sys.modules and _user_source_file(module) is None


def _user_source_file(module: str) -> Path | None:
    """Return the module's source file, or None if it is part of Python or is installed."""
    package, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if not file or package in sys.stdlib_module_names or package == "tfrecipes":
        return None
    path = Path(file)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return path if path.is_file() and not is_installed else None
