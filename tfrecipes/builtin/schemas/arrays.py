"""Reads and writes numbers that a feature holds as bytes: arrays with a header, and sizes.

An array with a header is a serialised TensorFlow tensor or a NumPy `.npy` file. Both are called
tensors here.
"""

import io
import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from google.protobuf.message import DecodeError

from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.records.example import message_class
from tfrecipes.model.records.features import Bytes, Feature, Floats, Ints

NPY_MAGIC = b"\x93NUMPY"
STRING_TENSOR = b"\x08\x07\x12\x00"  # its type and its empty shape

# What `tf.io.serialize_tensor` writes, and TensorFlow's numbers for the types.
_Tensor = message_class(
    {
        "Dimension": {"size": "int64"},
        "Shape": {"unused": "bool", "dimensions": "*Dimension"},
        "Tensor": {"dtype": "int32", "shape": "Shape", "version": "int32", "content": "bytes"}
        | {"floats": "*float", "doubles": "*double", "ints": "*int32", "strings": "*bytes"},
    },
    "Tensor",
)
_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64"}
_DTYPES |= {10: "bool", 17: "uint16", 19: "float16", 22: "uint32"}

_SIDES_AS_TEXT = re.compile(rb"[\[(]?\d{1,7}([ ,x]+\d{1,7}){0,2}[\])]?\s*")
_MAX_SIDES_BYTES, _MAX_SIDE = 160, 2**24


def parse_tensor(data: bytes) -> Pixels | None:
    """Return the array in a serialised tensor or a `.npy` file, or None for any other bytes."""
    if data.startswith(NPY_MAGIC):
        return _parse_npy(data)
    # A tensor starts with the tag of its dtype, that dtype, and the tag of its shape.
    if data[0:3:2] != b"\x08\x12" or data[1] not in _DTYPES:
        return None
    try:
        tensor = _Tensor.FromString(data)
    except DecodeError:
        return None
    shape = [dimension.size for dimension in tensor.shape.dimensions]
    dtype, content = np.dtype(_DTYPES[data[1]]), tensor.content
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize != len(content):
        return None
    return np.frombuffer(content, dtype).reshape(shape)


def _parse_npy(data: bytes) -> Pixels | None:
    """Return the array in a `.npy` file, or None if it is invalid or of an unsupported type."""
    # The header is parsed first, since `np.load` would allocate whatever size it states.
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(stream)
        if dtype.name not in _DTYPES.values():
            return None
        values = np.frombuffer(data, dtype, offset=stream.tell()).astype(dtype.name, copy=False)
        return values.reshape(shape, order="F" if is_fortran else "C")
    except (ValueError, SyntaxError):
        return None


def serialize_tensor(array: Pixels, *, as_npy: bool = False) -> bytes:
    """Return an array as `tf.io.serialize_tensor` writes it, or as `np.save` does."""
    if as_npy:
        np.save(stream := io.BytesIO(), np.asarray(array, order="C"))
        return stream.getvalue()
    number = next(number for number, name in _DTYPES.items() if name == array.dtype.name)
    shape = {"dimensions": [{"size": size} for size in array.shape]}
    return bytes(_Tensor(dtype=number, shape=shape, content=array.tobytes()).SerializeToString())


def parse_string_tensor(data: bytes) -> bytes:
    """Return the one string in a serialised scalar tensor, or b"" for any other bytes."""
    if data.startswith(STRING_TENSOR):
        with suppress(DecodeError):
            return b"".join(_Tensor.FromString(data).strings[:1])
    return b""


def serialize_string_tensor(string: bytes) -> bytes:
    """Return bytes as `tf.io.serialize_tensor` writes a scalar string."""
    return bytes(_Tensor(dtype=7, shape={}, strings=[string]).SerializeToString())


def as_sides(feature: Feature) -> Feature:
    """Return a feature as `Ints` if it holds an image's sides in another form, and else as it is.

    Those forms are whole floats, text such as `480` or `(480, 640, 3)`, a tensor, and packed bytes.
    """
    if type(feature) is Floats and all(value % 1 == 0 for value in feature):
        return Ints(map(int, feature))
    if type(feature) is not Bytes or len(feature) != 1 or len(feature[0]) > _MAX_SIDES_BYTES:
        return feature
    if _SIDES_AS_TEXT.fullmatch(feature[0]):
        return Ints(map(int, re.findall(rb"\d+", feature[0])))
    array = _packed_sides(feature[0])
    return feature if array is None else Ints(array.ravel().tolist())


def _packed_sides(data: bytes) -> Pixels | None:
    """Return the one to three sides that bytes hold as integers or as a tensor, or None."""
    # Read in the wrong width, one of them would be 0 or huge.
    arrays = [parse_tensor(data)]
    arrays += [np.frombuffer(data, f"i{width}") for width in (8, 4) if len(data) % width == 0]
    for array in arrays:
        is_short = array is not None and array.dtype.kind in "iu" and 0 < array.size <= 3
        if is_short and array is not None and 0 < array.min() <= array.max() < _MAX_SIDE:
            return array
    return None


def sides_like(old: Feature, sides: Sequence[int]) -> Feature:
    """Return new sides in the form of `old`, which `as_sides` can read."""
    if type(old) is not Bytes:
        return Floats(map(float, sides)) if type(old) is Floats else Ints(sides)
    (data,) = old
    if _SIDES_AS_TEXT.fullmatch(data):
        start, *separators, end = re.split(rb"\d+", data)
        return Bytes([start + b"".join(separators[:1]).join(b"%d" % n for n in sides) + end])
    before = _packed_sides(data)
    assert before is not None
    array = np.array(sides, before.dtype).reshape(-1 if before.ndim else ())
    if parse_tensor(data) is None:
        return Bytes([array.tobytes()])
    return Bytes([serialize_tensor(array, as_npy=data.startswith(NPY_MAGIC))])
