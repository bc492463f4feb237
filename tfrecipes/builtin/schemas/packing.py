"""The ways in which a feature can hold images: reading each, and writing it back the same way."""

import base64
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.limits import limits
from tfrecipes.builtin.schemas import raw
from tfrecipes.builtin.schemas.raw import StatedSize, Storage
from tfrecipes.builtin.schemas.tensor import parse_tensor, serialize_tensor
from tfrecipes.imaging.formats import Encoding, Pixels, Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import (
    Bytes,
    Feature,
    Floats,
    Ints,
    byte_values,
    with_byte_values,
)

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
        return shaped(raw.from_numbers(value, stated, storage), kind)
    if storage.zlib:
        return shaped(raw.from_bytes(_inflated(value), stated, storage), "zlib")
    if storage.float_png:
        return shaped(_floats_in(value), "float PNG")
    if format_of(value):
        try:
            return Image.from_bytes(value, mask=mask), ENCODED
        except DataError as damage:
            try:  # raw pixels can start like any format
                return shaped(raw.from_bytes(value, stated, storage), "bytes")
            except NoImageError:
                raise damage from None
    if (tensor := parse_tensor(value)) is not None:
        return _from_tensor(tensor, storage, mask)
    if _BASE64.fullmatch(value) and len(value.rstrip(b"=")) % 4 != 1:
        with suppress(NoImageError):  # plain bytes may all happen to be letters
            untyped = storage._replace(dtype="")
            return shaped(raw.from_bytes(value, stated, untyped, exact=True), "bytes")
        inner = base64.b64decode(value.translate(_FROM_WEB_SAFE) + b"==")
        image, packing = unpack(inner, stated, storage, mask=mask)
        return image, packing._replace(base64=b"+/" if b"+" in value or b"/" in value else b"-_")
    return shaped(raw.from_bytes(value, stated, storage), "bytes")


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
