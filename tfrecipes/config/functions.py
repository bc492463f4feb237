"""Make plugins of the functions and classes in a Python script, which have no package version."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, Literal

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.contracts.conversion import Transform, TransformMembers
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.job import FROM_PYTHON, Plugin
from tfrecipes.model.sample import Sample

_HINT = "write it as def transform(sample), or (sample, rng), and return the sample"


@dataclass(frozen=True)
class _Call:
    """A transform that passes `rng` on in whichever way its function takes it."""

    function: Callable[..., Sample]
    takes_rng: Literal["never", "second", "by name"]

    def __call__(self, sample: Sample, rng: Any) -> Sample:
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
    call = _call_for(name, function)
    return Plugin("transform", name, FROM_PYTHON, _version(function), call, TransformMembers())


def _call_for(name: str, function: Callable[..., Any]) -> _Call:
    """Work out how to call `function`. A default, as in `lambda sample, k=k`, is not replaced."""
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


def _version(function: Callable[..., Any]) -> str:
    """Return a hash of a function. Its code counts even if a library provides it."""
    code = [
        getattr(function, name, None) for name in ("__code__", "__defaults__", "__kwdefaults__")
    ]
    return code_hash([function, code])


def script_plugin_version(instance: Any) -> str:
    """Return a hash of a script plugin's code, and of what it holds besides its settings."""
    state = {f.name: getattr(instance, f.name, None) for f in fields(instance) if not f.init}
    return code_hash([type(instance), state])
