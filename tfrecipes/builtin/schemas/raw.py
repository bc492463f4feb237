"""Gives raw pixels their shape and number type, or says what is missing."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import NoImageError
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.records.features import Features, Floats, Ints

PLANES = "planes"  # the role of a shape that is [channels, height, width]


class MisfitError(NoImageError):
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
        raise NoImageError(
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
    raise NoImageError(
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
        raise NoImageError(f"{length:,} values in no image format, and with no stated size", hint)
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
