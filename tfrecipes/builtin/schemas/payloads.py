"""The ways in which a feature can hold images: reading each, and writing it back the same way."""

import base64
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.settings import Declared
from tfrecipes.builtin.schemas.tensor import parse_tensor, serialize_tensor
from tfrecipes.imaging.formats import Pixels, format_of
from tfrecipes.model.features import Bytes, Feature, Floats, Ints, byte_values, with_byte_values
from tfrecipes.model.image import Image

PLANES = "planes"  # the role of a shape that is [channels, height, width]
_BASE64 = re.compile(rb"[\w+/-]{16,}={0,2}")
_FROM_WEB_SAFE = bytes.maketrans(b"-_", b"+/")


class MisfitError(NoImageError):
    """Not an encoded image, and not as many values as the stated size needs."""


class Packing(NamedTuple):
    """How an image is wrapped inside its feature."""

    kind: str = "encoded"  # or, for raw pixels: bytes, tensor, floats or ints
    base64: bytes = b""  # the last two letters of its alphabet, if it is base64
    channels_first: bool = False
    flat: bool = False  # a tensor with no axis for its one channel


class Stated(NamedTuple):
    """What a record says about the size of an image."""

    height: int | None = None
    width: int | None = None
    channels: int | None = None
    pixels: int | None = None


def stated_size(facts: Mapping[str, Feature], index: int = 0) -> Stated:
    def number(role: str) -> int | None:
        values = facts.get(role)
        return (
            values[index if index < len(values) else 0] if type(values) is Ints and values else None
        )

    shape = facts.get("shape") or facts.get(PLANES)
    if type(shape) is Ints and len(shape) in (2, 3) and "height" not in facts:
        return Stated(*shape) if "shape" in facts else Stated(shape[1], shape[2], shape[0])
    return Stated(*map(number, Stated._fields))


def unpack(
    value: bytes | Floats | Ints, stated: Stated, declared: Declared, *, mask: bool
) -> tuple[Image, Packing]:
    """Raises `NoImageError` where the value is no image, or its shape or type is in doubt."""
    if not isinstance(value, bytes):
        array = np.array(value, np.float32 if type(value) is Floats else np.int64)
        if type(value) is Ints and int(array.min()) >= 0 and int(array.max()) <= 255:
            array = array.astype(np.uint8)
        packing = Packing("floats" if type(value) is Floats else "ints")
        return _shaped(
            array, _shape(len(array), stated, declared, mask, 1), declared, packing, mask
        )
    if format_of(value):
        try:
            return Image.from_bytes(value, mask=mask), Packing()
        except DataError as damage:
            try:  # raw pixels can start like any format
                return _from_raw_bytes(value, stated, declared, mask)
            except NoImageError:
                raise damage from None
    if (tensor := parse_tensor(value)) is not None:
        return _from_tensor(tensor, declared, mask)
    if _BASE64.fullmatch(value) and len(value.rstrip(b"=")) % 4 != 1:
        letters = b"+/" if b"+" in value or b"/" in value else b"-_"
        inner = base64.b64decode(value.translate(_FROM_WEB_SAFE) + b"==")
        try:
            return _from_raw_bytes(value, stated, declared, mask, exact=True)
        except NoImageError:
            image, packing = unpack(inner, stated, declared, mask=mask)
            return image, packing._replace(base64=letters)
    return _from_raw_bytes(value, stated, declared, mask)


def _from_tensor(tensor: Pixels, declared: Declared, mask: bool) -> tuple[Image, Packing]:
    first = tensor.ndim == 3 and (declared.channels_first or tensor.shape[0] <= 4 < tensor.shape[2])
    if tensor.ndim not in (2, 3):
        raise NoImageError(f"a tensor of shape {list(tensor.shape)}, which is not one image")
    pixels = np.moveaxis(tensor, 0, 2) if first else tensor
    packing = Packing("tensor", channels_first=first, flat=tensor.ndim == 2)
    return Image.from_array(pixels, mask=mask), packing


def _from_raw_bytes(
    data: bytes, stated: Stated, declared: Declared, mask: bool, *, exact: bool = False
) -> tuple[Image, Packing]:
    itemsize = np.dtype(declared.dtype).itemsize if declared.dtype and not mask else None
    height, width, channels = _shape(len(data), stated, declared, mask, itemsize)
    per_pixel = len(data) // (height * width)
    if mask:
        channels = 1 if per_pixel in (2, 4, 8) else per_pixel
    channels = channels or {1: 1, 3: 3, 12: 3, 24: 3}.get(per_pixel, 0)
    if not channels or (exact and per_pixel != channels):
        raise NoImageError(
            f"{per_pixel} bytes a pixel could be several channels, or one wide number",
            "say which, such as schema.dtype=uint8 or schema.dtype=float32",
        )
    size = per_pixel // channels
    if mask and size > 2:  # classes, or a map of depths
        dtype = f"f{size}" if _are_floats(data, size) and any(data) else f"i{size}"
    elif mask or (size == 1 and not itemsize):
        dtype = f"u{size}"
    elif declared.dtype or _are_floats(data, size):
        dtype = declared.dtype or f"f{size}"
    else:
        raise NoImageError(
            f"raw pixels of {size} bytes a value, whose type is not stated",
            f"give it, such as schema.dtype={'uint16' if size == 2 else f'int{8 * size}'}",
        )
    array = np.frombuffer(data, dtype)
    return _shaped(array, (height, width, channels), declared, Packing("bytes"), mask)


def _are_floats(data: bytes, size: int) -> bool:
    """Whole numbers read as floats come out absurdly small, which tells the two apart."""
    if size not in (4, 8):
        return False
    magnitudes = np.abs(np.frombuffer(data, f"f{size}"))
    with np.errstate(invalid="ignore"):
        return bool(((magnitudes == 0) | ((magnitudes > 1e-30) & (magnitudes < 1e9))).all())


def _shape(
    length: int, stated: Stated, declared: Declared, mask: bool, itemsize: int | None
) -> tuple[int, int, int]:
    """Height, width and channels. Channels are 0 where only the number type could settle them."""
    height, width, channels, pixels = stated
    if declared.shape:
        height, width, channels = *declared.shape[:2], (*declared.shape, channels)[2]
    elif not (height and width) and pixels and pixels > 0 and math.isqrt(pixels) ** 2 == pixels:
        height = width = math.isqrt(pixels)
    hint = "if they are raw pixels, give schema.shape=[height,width,channels]"
    if not height or not width or min(height, width) < 0:
        raise NoImageError(f"{length:,} values in no image format, and with no stated size", hint)
    channels = 0 if mask else channels or 0
    unit = height * width * (channels or 1) * (itemsize or 1)
    if channels < 0 or length % unit or (itemsize and channels and length != unit):
        shape = "×".join(str(side) for side in (height, width, channels) if side)
        raise MisfitError(f"{length:,} values in no image format, which do not fit {shape}", hint)
    return height, width, channels or (length // unit if itemsize else 0)


def _shaped(
    array: Pixels, shape: tuple[int, int, int], declared: Declared, packing: Packing, mask: bool
) -> tuple[Image, Packing]:
    if not declared.channels_first:
        return Image.from_array(array.reshape(shape), mask=mask), packing
    pixels = np.moveaxis(array.reshape(shape[2], *shape[:2]), 0, 2)
    return Image.from_array(pixels, mask=mask), packing._replace(channels_first=True)


def pack(images: Sequence[Image], old: Feature, packings: Sequence[Packing]) -> Feature:
    """Images that are still raw, or still encoded, go back into the wrapping that they had."""
    values: list[bytes] = []
    for index, image in enumerate(images):
        packing = packings[index] if index < len(packings) else Packing()
        was_raw = packing.kind != "encoded"
        if (image.format == "raw") != was_raw or packing in (Packing(), Packing("bytes")):
            values.append(image.data)
            continue
        data: Any = image.source
        if was_raw:
            data = np.moveaxis(data, 2, 0) if packing.channels_first else data
            if packing.kind == "floats":
                return Floats(data.ravel().tolist())
            if packing.kind == "ints":
                return Ints(data.ravel().tolist())
            data = data[..., 0] if packing.flat and data.shape[2] == 1 else data
            data = serialize_tensor(data) if packing.kind == "tensor" else data.tobytes()
        values.append(base64.b64encode(data, packing.base64) if packing.base64 else data)
    return with_byte_values(old, values) if len(byte_values(old)) == len(values) else Bytes(values)
