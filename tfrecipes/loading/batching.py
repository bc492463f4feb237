"""Collates examples into batches of NumPy arrays or PyTorch tensors."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from numbers import Number
from typing import Any, TypeAlias

import numpy as np

from tfrecipes.base.errors import ConfigError


class Leaf(Enum):
    """What the values of one feature become in a batch."""

    STACKED = "one array"
    LISTED = "a list with an entry for each example"


# A batch's structure. A stream keeps one spec, so that a feature never changes its type.
BatchSpec: TypeAlias = "dict[Any, BatchSpec] | tuple[BatchSpec, ...] | Leaf"


def infer_batch_spec(
    values: Sequence[Any], is_ragged: Callable[[str], bool], key: str = ""
) -> BatchSpec:
    """Return the spec that stacks what is numeric and of one shape, and lists the rest."""
    if all(isinstance(value, Mapping) for value in values):
        keys = dict.fromkeys(key for value in values for key in value)
        return {k: infer_batch_spec([v.get(k) for v in values], is_ragged, str(k)) for k in keys}
    if all(type(value) is tuple for value in values):
        return tuple(
            infer_batch_spec(column, is_ragged, key) for column in zip(*values, strict=True)
        )
    return Leaf.STACKED if _can_stack(values) and not is_ragged(key) else Leaf.LISTED


def collate(values: Sequence[Any], spec: BatchSpec, key: str = "", *, tensors: bool) -> Any:
    """Batch examples in a spec. Keys that the spec lacks become lists.

    With `tensors`, a transform's PyTorch tensors stay tensors. `as_tensors` converts the rest.

    Raises:
        ConfigError: The values of a stacked feature differ in shape.
    """
    if spec is Leaf.LISTED:
        return list(values)
    if isinstance(spec, dict) and all(isinstance(value, Mapping) for value in values):
        specs = spec | {k: Leaf.LISTED for value in values for k in value if k not in spec}
        return {
            k: collate([v.get(k) for v in values], specs[k], str(k), tensors=tensors) for k in specs
        }
    if isinstance(spec, tuple) and all(type(v) is tuple and len(v) == len(spec) for v in values):
        columns = zip(zip(*values, strict=True), spec, strict=True)
        return tuple(collate(column, member, key, tensors=tensors) for column, member in columns)
    if spec is Leaf.STACKED and _can_stack(values):
        if tensors and all(hasattr(value, "requires_grad") for value in values):
            return require_torch().stack(list(values))
        return np.stack([np.float32(v) if type(v) is float else v for v in values])
    shapes = sorted({str(np.shape(v)) if _is_numeric(v) else type(v).__name__ for v in values})
    raise ConfigError(
        f"{key or 'a value'} was alike in the sampled records, but here is {' and '.join(shapes)}",
        "make it alike with size= and channels=, or get a list with "
        + (f"ragged=[{key!r}]" if key else "ragged= and a transform that returns a dict"),
    )


def as_tensors(batch: Any) -> Any:
    """Return a batch in which every array and number is a PyTorch tensor."""
    torch = require_torch()

    def convert(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert(member) for key, member in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(convert, value))
        if not _is_numeric(value):
            return value
        if isinstance(value, np.ndarray) and not _can_share(value):
            value = value.copy()
        return torch.as_tensor(np.float32(value) if type(value) is float else value)

    return convert(batch)


def require_torch() -> Any:
    try:
        return __import__("torch")
    except ModuleNotFoundError as error:
        raise ConfigError("tensors need PyTorch", "for arrays, add tensors=False") from error


def _can_stack(values: Sequence[Any]) -> bool:
    if not all(map(_is_numeric, values)):
        return False
    return len({getattr(value, "shape", ()) for value in values}) <= 1


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, Number) or hasattr(value, "__dlpack__")


def _can_share(array: Any) -> bool:
    """Return whether PyTorch can use an array's memory: it is writable, with no negative stride."""
    return bool(array.flags.writeable and min(array.strides, default=0) >= 0)
