"""Makes a batch of examples that need not all have the same shape."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from tfrecipes.base.errors import ConfigError


def collated(examples: Sequence[Any], is_ragged: Callable[[str], bool], *, tensors: bool) -> Any:
    try:
        library = __import__("torch") if tensors else np
    except ModuleNotFoundError as error:
        raise ConfigError("collate needs PyTorch", "for arrays, add tensors=False") from error

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(converted, value))
        if not (tensors and _is_numeric(value)):
            return value
        # A record's floats are float32, though Python's are wider.
        array = np.float32(value) if type(value) is float else value
        return library.as_tensor(array.copy() if _is_awkward(array) else array)

    def of(values: Sequence[Any], ragged: bool) -> Any:
        if all(isinstance(value, Mapping) for value in values):
            keys = dict.fromkeys(key for value in values for key in value)
            return {k: of([value.get(k) for value in values], is_ragged(str(k))) for k in keys}
        if all(type(value) is tuple for value in values):
            return tuple(of(members, ragged) for members in zip(*values, strict=True))
        if ragged or not all(map(_is_numeric, values)) or len(set(map(np.shape, values))) > 1:
            return converted(list(values))
        return library.stack(converted([np.float32(v) if type(v) is float else v for v in values]))

    return of(examples, False)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind in "biuf"
    return isinstance(value, Number) or hasattr(value, "__dlpack__")


def _is_awkward(value: Any) -> bool:
    """PyTorch cannot share an array that is read-only, or runs backwards as a mirrored one does."""
    if not isinstance(value, np.ndarray):
        return False
    return not value.flags.writeable or min(value.strides, default=0) < 0
