"""A hash of a plugin that has no version, so that editing it makes a different job.

It covers all that the plugin can reach: its values, its class and the bases, and the functions,
constants and modules that their code names. It stops at installed libraries.
"""

import argparse
import contextlib
import functools
import hashlib
import pickle
import sys
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# What Python, dataclasses and pickling keep in a class for themselves.
_BOOKKEEPING = {
    *("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__firstlineno__"),
    *("__dataclass_fields__", "__dataclass_params__", "__slotnames__", "_abc_impl"),
}


def code_hash(plugin: object) -> str:
    digest, seen, waiting = hashlib.sha256(), {}, [plugin]
    words: set[str] = set()
    namespaces: list[Any] = []
    while waiting or namespaces:
        if not waiting:  # a script's arguments count only if its code asks for them: a rank may not
            waiting.append({k: v for k, v in vars(namespaces.pop()).items() if k in words})
        value = waiting.pop()
        if isinstance(value, str | bytes | int | float | complex | None):
            digest.update(ascii(value).encode() + b"\0")
            words.update([value] if isinstance(value, str) else ())
        elif id(value) not in seen or isinstance(value, tuple):
            seen[id(value)] = value  # held, so that no later value takes its id
            if isinstance(value, argparse.Namespace | types.SimpleNamespace):
                namespaces.append(value)
            else:
                waiting += _parts(value)
    return digest.hexdigest()[:12]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [len(value), *value.items()]
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return [len(value), *sorted(value, key=repr)]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, types.ModuleType):
        file = _own_file(value.__name__)
        scope = {name: member for name, member in vars(value).items() if not name.startswith("__")}
        return [file.read_bytes(), scope] if file else [value.__name__]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [] if value.__module__.startswith("tfrecipes") else [value.__qualname__]
        return [*value.__bases__, {k: v for k, v in vars(value).items() if k not in _BOOKKEEPING}]
    if isinstance(value, types.FunctionType):
        return _of_function(value)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if wrapped := getattr(value, "__wrapped__", None):  # as of a static or a cached function
        return [wrapped]
    module = type(value).__module__
    if hasattr(value, "__dict__") and (module.startswith("tfrecipes") or not _is_library(module)):
        return [type(value), vars(value)]
    with contextlib.suppress(Exception):  # a lock or an open file has no value to speak of
        return [hashlib.sha256(pickle.dumps(value, 4)).digest()]
    return [type(value)]


def _of_function(function: types.FunctionType) -> list[Any]:
    cells = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is still empty
            cells.append(cell.cell_contents)
    if _is_library(function.__globals__.get("__name__", "")):
        if wrapped := getattr(function, "__wrapped__", None):
            return [function.__qualname__, wrapped]
        # What a library's factory was given, as in blur(radius=2), is in the closure alone.
        return [function.__qualname__, cells, function.__defaults__]
    scope = function.__globals__
    named = {name: scope[name] for name in _names(function.__code__) if name in scope}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, named]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _is_library(module: str) -> bool:
    return module != "__main__" and module in sys.modules and _own_file(module) is None


def _own_file(module: str) -> Path | None:
    """The source of a module of the user's own."""
    top, file = module.partition(".")[0], getattr(sys.modules.get(module), "__file__", None)
    if not file or top in sys.stdlib_module_names or top == "tfrecipes":
        return None
    path = Path(file)
    return (
        path
        if {"site-packages", "dist-packages"}.isdisjoint(path.parts) and path.is_file()
        else None
    )
