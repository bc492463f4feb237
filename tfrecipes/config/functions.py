"""Makes plugins of the functions and classes in a Python script, which have no package version."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.contracts.conversion import Executor, ExecutorMembers, Transform, TransformMembers
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.job import FROM_PYTHON, Plugin
from tfrecipes.model.sample import Sample

_HINT = "write it as def transform(sample), or (sample, rng), and return the sample"
# The optional members that decide a transform's result. An object keeps them, as a plugin does.
_RESULT_MEMBERS = ("identity", "map_labels", "needs_labels", "whole_record")


@dataclass(frozen=True)
class _Call:
    """A transform that calls a user's function, with `rng` if the function takes one."""

    function: Callable[..., Sample | list[Sample]]
    takes_rng: Literal["never", "second", "by name"]

    def __call__(self, sample: Sample, rng: Any) -> Sample | list[Sample]:
        if self.takes_rng == "by name":
            return self.function(sample, rng=rng)
        return self.function(sample, rng) if self.takes_rng == "second" else self.function(sample)


def function_plugin(name: str, function: Callable[..., Any]) -> Plugin[Transform, TransformMembers]:
    """Return a transform that calls `function`, or raise if no worker could run it."""
    import cloudpickle

    if isinstance(function, type):
        hint = "give an instance of it, or register it with tfrecipes.registry.add_transform"
        raise ConfigError(f"the transform {name} is a class", hint)
    try:
        cloudpickle.dumps(function)
    except Exception as error:
        hint = "open files, models and connections inside it, in a cached function"
        raise ConfigError(f"{name} cannot be sent to a worker: {describe(error)}", hint) from error
    call = _as_transform(name, function)
    # Only the class can declare a member: an attribute of the object may be the user's own data.
    members = {m: getattr(function, m) for m in _RESULT_MEMBERS if hasattr(type(function), m)}
    version = _function_version(function, list(members))
    return Plugin("transform", name, FROM_PYTHON, version, call, TransformMembers(**members))


def executor_plugin(executor: Executor) -> Plugin[Executor, ExecutorMembers]:
    """Return the plugin for an executor that was given as an object."""
    name = type(executor).__name__
    return Plugin("executor", name, FROM_PYTHON, "", executor, ExecutorMembers.of(executor))


def _as_transform(name: str, function: Callable[..., Any]) -> _Call:
    """Wrap `function` as a transform. `rng` never replaces a default, as in `lambda s, k=k`."""
    signature = inspect.signature(function)

    def accepts(*arguments: None, **keywords: None) -> bool:
        try:
            return bool(signature.bind(*arguments, **keywords))
        except TypeError:
            return False

    if "rng" in signature.parameters and accepts(None, rng=None):
        return _Call(function, "by name")
    if not (accepts(None) or accepts(None, None)):
        raise ConfigError(f"the transform {name} cannot be called with a sample", _HINT)
    return _Call(function, "never" if accepts(None) else "second")


def _function_version(function: Callable[..., Any], members: list[str]) -> str:
    """Return a hash of a function that covers its code, even if it comes from a library.

    It covers the names of `members` too, since releases up to 0.3.0 ignored those members.
    """
    code = [
        getattr(function, name, None) for name in ("__code__", "__defaults__", "__kwdefaults__")
    ]
    return code_hash([function, code, *members])


def script_plugin_version(instance: Any) -> str:
    """Return a hash of a script plugin's class and of its fields that are not settings."""
    state = {f.name: getattr(instance, f.name, None) for f in fields(instance) if not f.init}
    return code_hash([type(instance), state])
