"""Plain functions as transforms."""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal

from tfrecipes.base.errors import ConfigError, describe
from tfrecipes.contracts.conversion import Transform, TransformMembers
from tfrecipes.engine.code_hash import code_hash
from tfrecipes.engine.job import FROM_PYTHON, Plugin
from tfrecipes.model.sample import Sample

_HINT = "write it as def transform(sample), or (sample, rng), and return the sample"


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Sample]
    takes_rng: Literal["never", "second", "by name"]

    def __call__(self, sample: Sample, rng: Any) -> Sample:
        if self.takes_rng == "by name":
            return self.function(sample, rng=rng)
        return self.function(sample, rng) if self.takes_rng == "second" else self.function(sample)


def name_for(function: Any, taken: Container[str]) -> str:
    """Such as `blur()`, which no plugin or setting can be called."""
    inner = getattr(function, "func", function)
    own = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    names = (f"{own}()" + f" {number}" * (number > 1) for number in count(1))
    return next(name for name in names if name not in taken)


def as_plugin(name: str, function: Callable[..., Any]) -> Plugin[Transform, TransformMembers]:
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
    """A second parameter that has a default, as in `lambda sample, k=k`, keeps it."""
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
    """Its own code counts even if it is installed, since no package's version speaks for it."""
    own = [getattr(function, name, None) for name in ("__code__", "__defaults__", "__kwdefaults__")]
    return code_hash([function, own])
