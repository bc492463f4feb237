"""Arrays as `tf.io.serialize_tensor` writes them."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfrecipes.model.records.messages import message_class

_Tensor = message_class(
    {
        "Dimension": {"size": "int64"},
        "Shape": {"unused": "bool", "dimensions": "*Dimension"},
        "Tensor": {"dtype": "int32", "shape": "Shape", "version": "int32", "content": "bytes"},
    },
    "Tensor",
)
_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64"}
_DTYPES |= {10: "bool", 17: "uint16", 19: "float16", 22: "uint32"}


def parse_tensor(data: bytes) -> NDArray[Any] | None:
    if data[0:3:2] != b"\x08\x12" or data[1] not in _DTYPES:
        return None
    try:
        tensor = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape, dtype = [d.size for d in tensor.shape.dimensions], np.dtype(_DTYPES[data[1]])
    content = tensor.content
    if min(shape, default=-1) < 0 or math.prod(shape) * dtype.itemsize != len(content):
        return None
    return np.frombuffer(content, dtype).reshape(shape)


def serialize_tensor(array: NDArray[Any]) -> bytes:
    number = next(number for number, name in _DTYPES.items() if name == array.dtype.name)
    shape = {"dimensions": [{"size": size} for size in array.shape]}
    return bytes(_Tensor(dtype=number, shape=shape, content=array.tobytes()).SerializeToString())
