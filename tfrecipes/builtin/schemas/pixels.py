"""Gives raw pixels their shape and number type, or says what is missing."""

import base64
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError, NoImageError, UnknownPixelFormatError
from tfrecipes.base.limits import limits
from tfrecipes.imaging.formats import Encoding, Pixels, Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.example import message_class
from tfrecipes.model.records.features import (
    Bytes,
    Feature,
    Features,
    Floats,
    Ints,
    byte_values,
    with_byte_values,
)

PLANES = "planes"  # the role of a shape that is [channels, height, width]


class MisfitError(UnknownPixelFormatError):
    """Not an encoded image, and not as many values as the stated size needs."""


class Storage(NamedTuple):
    """What the values of a feature do not say about the pixels in them."""

    shape: tuple[int, ...] = ()  # height, width and perhaps channels; one of them may be -1
    dtype: str = ""
    channels_first: bool | None = None  # None leaves it to a tensor's own shape
    is_map: bool = False  # one number a pixel is likelier than several channels
    stacked: bool = False  # each channel is a mask of its own
    zlib: bool = False
    float_png: bool = False  # TFDS keeps the four bytes of a float in the channels of a PNG
    stays_raw: bool = False  # no image format could be trusted to mean the same


class StatedSize(NamedTuple):
    """What a record says about the size of an image."""

    height: int | None = None
    width: int | None = None
    channels: int | None = None
    pixels: int | None = None


def stated_size(features: Features, keys: Mapping[str, str], index: int = 0) -> StatedSize:
    """`keys` are by role, and `index` is that of the image within its feature."""

    def number(role: str) -> int | None:
        values = features.get(keys.get(role, ""))
        if not values or not (type(values) is Ints or type(values) is Floats):
            return None
        value = values[index if index < len(values) else 0]
        return int(value) if value % 1 == 0 else None

    shape = features.get(keys.get("shape") or keys.get(PLANES, ""))
    if type(shape) is Ints and len(shape) in (2, 3) and "height" not in keys:
        return StatedSize(*shape) if "shape" in keys else StatedSize(shape[1], shape[2], shape[0])
    return StatedSize(*map(number, StatedSize._fields))


def from_numbers(values: Floats | Ints, stated: StatedSize, storage: Storage) -> Pixels:
    shape = _shape(len(values), stated, storage, 1)
    array = np.array(values, np.float32 if type(values) is Floats else np.int64)
    if type(values) is Ints and storage.dtype != "int64" and 0 <= array.min() <= array.max() <= 255:
        array = array.astype(np.uint8)
    return _shaped(array, shape, storage)


def from_bytes(data: bytes, stated: StatedSize, storage: Storage, *, exact: bool = False) -> Pixels:
    """`exact` takes only one byte a value."""
    itemsize = np.dtype(storage.dtype).itemsize if storage.dtype else None
    height, width, channels = _shape(len(data), stated, storage, itemsize)
    per_pixel = len(data) // (height * width)
    if storage.is_map and not channels:
        channels = 1 if per_pixel in (2, 4, 8) else per_pixel
    channels = channels or {1: 1, 3: 3, 12: 3, 24: 3}.get(per_pixel, 0)
    if not channels or (exact and per_pixel != channels):
        raise UnknownPixelFormatError(
            f"{per_pixel} bytes a pixel could be several channels, or one wide number",
            "say which, such as schema.dtype=uint8 or schema.dtype=float32",
        )
    dtype = storage.dtype or _dtype(data, per_pixel // channels, storage.is_map)
    return _shaped(np.frombuffer(data, dtype), (height, width, channels), storage)


def _dtype(data: bytes, size: int, is_map: bool) -> str:
    if size == 1 or (is_map and size == 2):
        return f"u{size}"
    if is_map and size in (4, 8):  # classes, or depths
        return f"f{size}" if _are_floats(data, size) and any(data) else f"i{size}"
    if _are_floats(data, size):
        return f"f{size}"
    raise UnknownPixelFormatError(
        f"raw pixels of {size} bytes a value, whose type is not stated",
        f"give it, such as schema.dtype={'uint16' if size == 2 else f'int{8 * size}'}",
    )


def _are_floats(data: bytes, size: int) -> bool:
    """Whole numbers read as floats come out absurdly small, which tells the two apart."""
    if size not in (4, 8):
        return False
    magnitudes = np.abs(np.frombuffer(data, f"f{size}"))
    with np.errstate(invalid="ignore"):
        return bool(((magnitudes == 0) | ((magnitudes > 1e-30) & (magnitudes < 1e9))).all())


def _shape(
    length: int, stated: StatedSize, storage: Storage, itemsize: int | None
) -> tuple[int, int, int]:
    """Height, width and channels. Channels are 0 where only the number type could settle them."""
    height, width, channels, pixels = stated
    if storage.is_map:  # the stated channels are its picture's
        channels = None
    if shape := storage.shape:
        if -1 in shape:
            missing = length // (-math.prod(shape) * (itemsize or 1))
            shape = tuple(missing if side == -1 else side for side in shape)
        height, width, channels = *shape[:2], (*shape, channels)[2]
    elif not (height and width) and pixels and pixels > 0 and math.isqrt(pixels) ** 2 == pixels:
        height = width = math.isqrt(pixels)
    hint = "if they are raw pixels, give schema.shape=[height,width,channels]"
    if not height or not width or min(height, width) < 0:
        raise UnknownPixelFormatError(
            f"{length:,} values in no image format, and with no stated size", hint
        )
    channels = channels or 0
    unit = height * width * (channels or 1) * (itemsize or 1)
    if channels < 0 or length % unit or (itemsize and channels and length != unit):
        shown = "×".join(str(side) for side in (height, width, channels) if side)
        raise MisfitError(f"{length:,} values in no image format, which do not fit {shown}", hint)
    return height, width, channels or (length // unit if itemsize else 0)


def _shaped(array: Pixels, shape: tuple[int, int, int], storage: Storage) -> Pixels:
    if storage.channels_first:
        return np.moveaxis(array.reshape(shape[2], *shape[:2]), 0, 2)
    return array.reshape(shape)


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


_BASE64 = re.compile(rb"[\w+/-]{16,}={0,2}")
_FROM_WEB_SAFE = bytes.maketrans(b"-_", b"+/")


class Packing(NamedTuple):
    """How an image is wrapped inside its feature."""

    kind: str = "encoded"  # or, for raw pixels: bytes, zlib, tensor, floats, ints or float PNG
    base64: bytes = b""  # the last two letters of its alphabet, if it is base64
    channels_first: bool = False
    flat: bool = False  # a tensor with no axis for its one channel


ENCODED = Packing()


def unpack(
    value: bytes | Floats | Ints, stated: StatedSize, storage: Storage, *, mask: bool
) -> tuple[Image, Packing]:
    """Raises `NoImageError` where the value is no image, or its shape or type is in doubt."""

    def shaped(pixels: Pixels, kind: str) -> tuple[Image, Packing]:
        return Image.from_array(pixels, mask=mask), Packing(kind, b"", bool(storage.channels_first))

    if not isinstance(value, bytes):
        kind = "floats" if type(value) is Floats else "ints"
        return shaped(from_numbers(value, stated, storage), kind)
    if storage.zlib:
        return shaped(from_bytes(_inflated(value), stated, storage), "zlib")
    if storage.float_png:
        return shaped(_floats_in(value), "float PNG")
    if format_of(value):
        try:
            return Image.from_bytes(value, mask=mask), ENCODED
        except DataError as damage:
            try:  # raw pixels can start like any format
                return shaped(from_bytes(value, stated, storage), "bytes")
            except NoImageError:
                raise damage from None
    if (tensor := parse_tensor(value)) is not None:
        return _from_tensor(tensor, storage, mask)
    if _BASE64.fullmatch(value) and len(value.rstrip(b"=")) % 4 != 1:
        with suppress(NoImageError):  # plain bytes may all happen to be letters
            untyped = storage._replace(dtype="")
            return shaped(from_bytes(value, stated, untyped, exact=True), "bytes")
        inner = base64.b64decode(value.translate(_FROM_WEB_SAFE) + b"==")
        image, packing = unpack(inner, stated, storage, mask=mask)
        return image, packing._replace(base64=b"+/" if b"+" in value or b"/" in value else b"-_")
    return shaped(from_bytes(value, stated, storage), "bytes")


def _inflated(data: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, limits.get().record_size)
    except zlib.error as error:
        raise DataError(f"damaged zlib data ({error})") from None


def _floats_in(png: bytes) -> Pixels:
    pixels = Image.from_bytes(png, mask=True).pixels()
    if pixels.shape[2] != 4 or pixels.dtype != np.uint8:
        raise NoImageError("features.json calls it an image of floats, but it is no RGBA PNG")
    return pixels.view(np.float32)


def _from_tensor(tensor: Pixels, storage: Storage, mask: bool) -> tuple[Image, Packing]:
    if tensor.ndim not in (2, 3) or not tensor.size:
        raise NoImageError(f"a tensor of shape {list(tensor.shape)}, which is not one image")
    first = storage.channels_first
    first = tensor.ndim == 3 and (looks_planar(tensor.shape) if first is None else first)
    pixels = np.moveaxis(tensor, 0, 2) if first else tensor
    packing = Packing("tensor", channels_first=first, flat=tensor.ndim == 2)
    return Image.from_array(pixels, mask=mask), packing


def looks_planar(shape: Sequence[int]) -> bool:
    """A shape such as [3, 224, 224] starts with its channels."""
    return len(shape) == 3 and 0 < shape[0] <= 4 and not 0 < shape[2] <= 4


def pack(images: Sequence[Image], old: Feature, packings: Sequence[Packing]) -> Feature:
    """Images that are still raw, or still encoded, go back into the wrapping that they had."""
    values: list[bytes] = []
    for index, image in enumerate(images):
        packing = packings[index] if index < len(packings) else ENCODED
        was_raw = packing.kind != "encoded"
        if (image.format == "raw") != was_raw or packing in (ENCODED, Packing("bytes")):
            values.append(self_contained(image) if image.is_mask and not was_raw else image.data)
            continue
        data = _wrapped(image.source, packing) if was_raw else image.source
        if not isinstance(data, bytes):
            return data
        values.append(base64.b64encode(data, packing.base64) if packing.base64 else data)
    return with_byte_values(old, values) if len(byte_values(old)) == len(values) else Bytes(values)


def self_contained(image: Image) -> bytes:
    """Where no feature states its shape: raw pixels become PNG if they can, or else a tensor."""
    if image.format != "raw":
        return image.data
    pixels = image.pixels()
    if pixels.dtype != np.uint16 and np.isin(pixels, np.arange(256)).all():
        pixels = pixels.astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] > 4:
        return serialize_tensor(pixels)
    return _png(pixels)


def _png(pixels: Pixels) -> bytes:
    from tfrecipes.imaging import pillow

    return pillow.encode(pixels, Encoding("png", png_level=6))


def pack_stack(masks: Sequence[Image], size: Size, dtype: Any, packing: Packing) -> Feature:
    """As the channels of one array. There may be none."""
    planes = [mask.pixels().astype(dtype) for mask in masks] or [np.empty((*size, 0), dtype)]
    data = _wrapped(np.concatenate(planes, axis=2), packing)
    return Bytes([data]) if isinstance(data, bytes) else data


def _wrapped(pixels: Pixels, packing: Packing) -> bytes | Floats | Ints:
    if packing.kind == "float PNG":
        return _png(np.ascontiguousarray(pixels, np.float32).view(np.uint8))
    pixels = np.moveaxis(pixels, 2, 0) if packing.channels_first else pixels
    if packing.kind in ("floats", "ints"):
        return (Floats if packing.kind == "floats" else Ints)(pixels.ravel().tolist())
    if packing.kind == "tensor":
        return serialize_tensor(pixels[..., 0] if packing.flat and pixels.shape[2] == 1 else pixels)
    return zlib.compress(pixels.tobytes()) if packing.kind == "zlib" else pixels.tobytes()
