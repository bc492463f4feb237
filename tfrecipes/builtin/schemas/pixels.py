"""Unpacks one image from a stored value, and packs it back in the same form.

A value is an encoded image, or raw pixels: bytes, zlib data, a list of numbers, a serialised
tensor, a `.npy` file or a PNG of floats. Bytes may also be in base64. Raw pixels need a shape and a
number type, which come from the record (`StatedSize`) and from the layout (`PixelSpec`).
"""

import base64
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import (
    DataError,
    NoImageError,
    SizeMismatchError,
    UnknownPixelFormatError,
    UnknownShapeError,
)
from tfrecipes.base.limits import limits
from tfrecipes.builtin.schemas.arrays import (
    NPY_MAGIC,
    as_sides,
    parse_string_tensor,
    parse_tensor,
    serialize_string_tensor,
    serialize_tensor,
)
from tfrecipes.imaging.formats import Encoding, Pixels, Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import (
    Bytes,
    Feature,
    Features,
    Floats,
    Ints,
    Steps,
    byte_values,
    with_byte_values,
)

PLANAR_SHAPE = "planes"  # the role of a shape that is [channels, height, width]
# The roles of features that list an image's sides, each with the order of its values.
SHAPE_AXES = {
    "shape": ("height", "width", "channels"),
    PLANAR_SHAPE: ("channels", "height", "width"),
    "size": ("width", "height", "channels"),
}
SHAPE_HINT = "if they are raw pixels, give schema.shape=[height,width,channels]"

_BASE64 = re.compile(rb"[\w+/-]{16,}={0,2}")
_WRAPPED_BASE64 = re.compile(rb"(?:[\w+/-]{16,}\r?\n)+[\w+/-]*={0,2}\s*")
_LINE = 76  # letters of wrapped base64, as in MIME
_ZLIB_STARTS = (b"x\x01", b"x^", b"x\x9c", b"x\xda")
_KINDS: dict[type, str] = {bytes: "bytes", Floats: "floats", Ints: "ints"}
_DATA_URI = re.compile(rb"data:image/[\w.+-]+;base64,")
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_CHANNELS_BY_PIXEL_BYTES = {1: 1, 3: 3, 12: 3, 24: 3}  # only the unambiguous pixel sizes


class PixelSpec(NamedTuple):
    """The shape, number type and compression of a feature's raw pixels, where they are known.

    Its values are hashed, in this order, into `Layouts.conclusions`.
    """

    shape: tuple[int, ...] = ()  # [frames,] height, width[, channels]; one of them may be -1
    dtype: str = ""
    channels_first: bool | None = None  # None leaves it to a tensor's shape
    prefer_one_channel: bool = False  # as in a mask, one wide number is likelier than channels
    stacked: bool = False  # each channel is a separate mask
    zlib: bool = False
    float_png: bool = False  # TFDS keeps the four bytes of a float in the channels of a PNG
    stays_raw: bool = False  # encoding it as an image could change what its values mean


class StatedSize(NamedTuple):
    """An image's size according to the record's metadata features. None where it has none."""

    height: int | None = None
    width: int | None = None
    channels: int | None = None
    pixels: int | None = None


class Packing(NamedTuple):
    """The form in which one image was stored."""

    kind: str = "encoded"  # or, for raw pixels: bytes, zlib, tensor, floats, ints or float PNG
    base64: bytes = b""  # the last two letters of its alphabet, if it is base64
    channels_first: bool = False
    is_2d: bool = False  # a tensor with no axis for its one channel
    is_npy: bool = False  # a tensor in the format of NumPy, and not of TensorFlow
    is_clip: bool = False  # one value holds all the frames, one after another
    in_tensor: bool = False  # an encoded image, as a serialised string tensor
    is_uri: bool = False  # its base64 follows `data:image/FORMAT;base64,`
    is_wrapped: bool = False  # its base64 is broken into lines
    in_ints: bool = False  # an encoded image, as a list with a number for each byte

    @property
    def needs_python(self) -> bool:
        """Whether the code that is generated for TensorFlow cannot unpack it."""
        is_nested = self.in_tensor or self.in_ints or self.is_uri or self.is_wrapped
        return self.is_npy or self.is_clip or is_nested


# The masks of all objects in one list of numbers, one after another.
MASK_STACK = PixelSpec(channels_first=True, prefer_one_channel=True, stacked=True)
ENCODED = Packing()
_PLAIN_BYTES = Packing("bytes")


def stated_size(features: Features, keys: Mapping[str, str], index: int = 0) -> StatedSize:
    """Read the size that a record states for the image at `index`. `keys` are by role."""

    def number(role: str) -> int | None:
        values = as_sides(features[keys[role]]) if keys.get(role) in features else None
        if not values or type(values) is not Ints:
            return None
        return values[index if index < len(values) else 0]

    if "height" not in keys:
        for role in SHAPE_AXES:
            shape = as_sides(features.get(keys.get(role, "")))
            if type(shape) is Ints and len(shape) in (2, 3):
                return StatedSize(**dict(zip(SHAPE_AXES[role], shape, strict=False)))
    return StatedSize(*map(number, StatedSize._fields))


def looks_planar(shape: Sequence[int]) -> bool:
    """Return whether a shape seems to start with its channels, as [3, 224, 224] does."""
    return len(shape) == 3 and 0 < shape[0] <= 4 and not 0 < shape[2] <= 4


def unpack(
    value: bytes | Floats | Ints, stated: StatedSize, spec: PixelSpec, *, mask: bool
) -> tuple[Image, Packing]:
    """Return the image in one value, and the form in which it was stored.

    Raises:
        NoImageError: The value is no image, or its shape or number type is unknown.
        DataError: The value is a damaged image.
    """

    def raw(pixels: Pixels, kind: str) -> tuple[Image, Packing]:
        return Image.from_array(pixels, mask=mask), Packing(kind, b"", bool(spec.channels_first))

    if not isinstance(value, bytes):
        if type(value) is Ints and format_of(bytes(number & 255 for number in value[:32])):
            with suppress(ValueError, DataError):  # raw pixels can start like any format
                return Image.from_bytes(bytes(value), mask=mask), Packing(in_ints=True)
        shape = _resolve_shape(len(value), stated, spec, itemsize=1)
        return raw(_reshape(_as_array(value, spec), shape, spec), _KINDS[type(value)])
    if spec.zlib:
        return raw(_from_bytes(_inflate(value), stated, spec), "zlib")
    if spec.float_png:
        return raw(_from_float_png(value), "float PNG")
    if format_of(value):
        try:
            return Image.from_bytes(value, mask=mask), ENCODED
        except DataError as damage:
            try:  # raw pixels can start like any format
                return raw(_from_bytes(value, stated, spec), "bytes")
            except NoImageError:
                raise damage from None
    if (tensor := parse_tensor(value)) is not None:
        image, packing = _from_tensor(tensor, spec, mask)
        return image, packing._replace(is_npy=value.startswith(NPY_MAGIC))
    if (uri := _DATA_URI.match(value)) and _BASE64.fullmatch(value, uri.end()):
        image, packing = unpack(value[uri.end() :], stated, spec, mask=mask)
        return image, packing._replace(base64=b"+/", is_uri=True)
    if format_of(content := parse_string_tensor(value)):
        return Image.from_bytes(content, mask=mask), Packing(in_tensor=True)
    if _WRAPPED_BASE64.fullmatch(value):
        with suppress(NoImageError):  # plain bytes may all happen to be letters and line ends
            image, packing = unpack(b"".join(value.split()), stated, spec, mask=mask)
            if packing.base64:
                return image, packing._replace(is_wrapped=True)
    if _BASE64.fullmatch(value) and len(value.rstrip(b"=")) % 4 != 1:
        with suppress(NoImageError):  # plain bytes may all happen to be letters
            pixels = _from_bytes(value, stated, spec._replace(dtype=""), only_8_bit=True)
            return raw(pixels, "bytes")
        image, packing = unpack(from_base64(value), stated, spec, mask=mask)
        return image, packing._replace(base64=b"+/" if b"+" in value or b"/" in value else b"-_")
    if value[:2] in _ZLIB_STARTS:
        with suppress(zlib.error):  # plain bytes can start like this too, but have no checksum
            inflater = zlib.decompressobj()
            data = inflater.decompress(value, limits.get().record_size)
            if inflater.eof:
                return raw(_from_bytes(data, stated, spec), "zlib")
    return raw(_from_bytes(value, stated, spec), "bytes")


def from_base64(text: bytes) -> bytes:
    """Decode base64 in either alphabet, with or without padding. Return b"" if it is cut short."""
    is_whole = len(text.rstrip(b"=")) % 4 != 1
    return base64.b64decode(text.translate(_FROM_URL_SAFE) + b"==") if is_whole else b""


def unpack_clip(
    value: bytes | Floats | Ints, spec: PixelSpec, *, mask: bool
) -> tuple[list[Image], list[Packing]] | None:
    """Return the frames in a value with four axes and their packings, or None for any other."""
    tensor = parse_tensor(value) if isinstance(value, bytes) else None
    if tensor is not None and tensor.ndim == 4 and tensor.size:
        is_npy = isinstance(value, bytes) and value.startswith(NPY_MAGIC)
        frames = [_from_tensor(frame, spec, mask) for frame in tensor]
        packing = frames[0][1]._replace(is_clip=True, is_npy=is_npy)
        return [image for image, _ in frames], [packing] * len(frames)
    if tensor is not None or len(spec.shape) != 4 or (type(value) is bytes and format_of(value)):
        return None
    count, *sides = spec.shape
    if count < 0:
        itemsize = np.dtype(spec.dtype or "u1").itemsize if isinstance(value, bytes) else 1
        count = len(value) // (math.prod(sides) * itemsize)
    if (
        not count
        or len(value) % count
        or (type(value) is not bytes and len(value) != count * math.prod(sides))
    ):
        raise SizeMismatchError(f"{len(value):,} values do not fit {list(spec.shape)}", SHAPE_HINT)
    each, spec = len(value) // count, spec._replace(shape=tuple(sides))
    if isinstance(value, bytes):
        starts = range(0, len(value), each)
        arrays = [_from_bytes(value[start : start + each], StatedSize(), spec) for start in starts]
    else:
        arrays = [_reshape(row, sides, spec) for row in _as_array(value, spec).reshape(count, -1)]
    packing = Packing(_KINDS[type(value)], b"", bool(spec.channels_first), is_clip=True)
    return [Image.from_array(array, mask=mask) for array in arrays], [packing] * count


def _as_array(values: Floats | Ints, spec: PixelSpec) -> Pixels:
    array = np.array(values, np.float32 if type(values) is Floats else np.int64)
    if type(values) is Ints and spec.dtype != "int64" and 0 <= array.min() <= array.max() <= 255:
        array = array.astype(np.uint8)
    return array


def _from_bytes(
    data: bytes, stated: StatedSize, spec: PixelSpec, *, only_8_bit: bool = False
) -> Pixels:
    """Return raw bytes as a [height, width, channels] array, inferring an unknown number type."""
    itemsize = np.dtype(spec.dtype).itemsize if spec.dtype else None
    height, width, channels = _resolve_shape(len(data), stated, spec, itemsize)
    pixel_bytes = len(data) // (height * width)
    if spec.prefer_one_channel and not channels:
        channels = 1 if pixel_bytes in (2, 4, 8) else pixel_bytes
    channels = channels or _CHANNELS_BY_PIXEL_BYTES.get(pixel_bytes, 0)
    if not channels or (only_8_bit and pixel_bytes != channels):
        raise UnknownPixelFormatError(
            f"{pixel_bytes} bytes a pixel could be several channels, or one wide number",
            "say which, such as schema.dtype=uint8 or schema.dtype=float32",
        )
    dtype = spec.dtype or _infer_dtype(data, pixel_bytes // channels, spec.prefer_one_channel)
    return _reshape(np.frombuffer(data, dtype), (height, width, channels), spec)


def _resolve_shape(
    length: int, stated: StatedSize, spec: PixelSpec, itemsize: int | None
) -> tuple[int, int, int]:
    """Return height, width and channels. Channels are 0 if they depend on an unknown `itemsize`."""
    height, width, channels, pixels = stated
    if spec.prefer_one_channel:  # the stated channels are the image's, and not its mask's
        channels = None
    if shape := spec.shape[-3:]:
        if -1 in shape:
            missing = length // (-math.prod(shape) * (itemsize or 1))
            shape = tuple(missing if side == -1 else side for side in shape)
        height, width = shape[:2]
        channels = shape[2] if len(shape) > 2 else channels
    elif not (height and width) and pixels and pixels > 0 and math.isqrt(pixels) ** 2 == pixels:
        height = width = math.isqrt(pixels)
    if not height or not width or min(height, width) < 0:
        message = f"the shape is unknown: {length:,} values in no image format, and no stated size"
        raise UnknownShapeError(message, SHAPE_HINT)
    channels = channels or 0
    unit = height * width * (channels or 1) * (itemsize or 1)
    if channels < 0 or length % unit or (itemsize and channels and length != unit):
        shown = "×".join(str(side) for side in (height, width, channels) if side)
        message = f"{length:,} values in no image format, which do not fit {shown}"
        raise SizeMismatchError(message, SHAPE_HINT)
    return height, width, channels or (length // unit if itemsize else 0)


def _infer_dtype(data: bytes, itemsize: int, is_mask: bool) -> str:
    """Return the number type of raw values of `itemsize` bytes, or raise if it is ambiguous."""
    if itemsize == 1 or (is_mask and itemsize == 2):
        return f"u{itemsize}"
    is_float = itemsize in (4, 8) and look_like_floats(np.frombuffer(data, f"f{itemsize}"))
    if is_mask and itemsize in (4, 8):  # depths are floats, and classes are integers
        return f"f{itemsize}" if is_float and any(data) else f"i{itemsize}"
    if is_float:
        return f"f{itemsize}"
    choices = "uint16, int16 or float16" if itemsize == 2 else f"int{8 * itemsize}"
    raise UnknownPixelFormatError(
        f"raw pixels of {itemsize} bytes a value, whose type is not stated",
        f"give schema.dtype={choices}",
    )


def look_like_floats(values: Pixels) -> bool:
    """Return whether the values are plausible floats. Integers read as floats come out tiny."""
    with np.errstate(invalid="ignore"):
        magnitudes = np.abs(values, dtype=np.promote_types(values.dtype, np.float32))
        return bool(((magnitudes == 0) | ((magnitudes > 1e-30) & (magnitudes < 1e9))).all())


def _reshape(values: Pixels, shape: Sequence[int], spec: PixelSpec) -> Pixels:
    height, width, channels = shape
    if spec.channels_first:
        return np.moveaxis(values.reshape(channels, height, width), 0, 2)
    return values.reshape(shape)


def _inflate(data: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(data, limits.get().record_size)
    except zlib.error as error:
        raise DataError(f"damaged zlib data ({error})") from None


def _from_float_png(png: bytes) -> Pixels:
    pixels = Image.from_bytes(png, mask=True).pixels()
    if pixels.shape[2] != 4 or pixels.dtype != np.uint8:
        raise NoImageError("features.json calls it an image of floats, but it is no RGBA PNG")
    return pixels.view(np.float32)


def _from_tensor(tensor: Pixels, spec: PixelSpec, mask: bool) -> tuple[Image, Packing]:
    if tensor.ndim not in (2, 3) or not tensor.size:
        raise NoImageError(f"a tensor of shape {list(tensor.shape)}, which is not one image")
    is_planar = looks_planar(tensor.shape) if spec.channels_first is None else spec.channels_first
    packing = Packing("tensor", b"", is_planar and tensor.ndim == 3, is_2d=tensor.ndim == 2)
    pixels = np.moveaxis(tensor, 0, 2) if packing.channels_first else tensor
    return Image.from_array(pixels, mask=mask), packing


def pack(images: Sequence[Image], old: Feature, packings: Sequence[Packing]) -> Feature:
    """Return a feature of the same kind as `old` that holds `images`.

    Each image keeps its packing, unless it changed from raw to encoded or from encoded to raw.
    """
    if packings and packings[0].is_clip and images and all(i.format == "raw" for i in images):
        if len({image.source.shape for image in images}) > 1:
            raise DataError("the frames of one array would differ in size")
        clip = _pack_pixels(np.stack([image.source for image in images]), packings[0])
        return with_byte_values(old, [clip]) if isinstance(clip, bytes) else clip
    values: list[bytes] = []
    for image, packing in zip(images, chain(packings, repeat(ENCODED)), strict=False):
        was_raw = packing.kind != "encoded"
        if (image.header.format == "raw") != was_raw or packing in (ENCODED, _PLAIN_BYTES):
            values.append(
                self_contained_bytes(image) if image.is_mask and not was_raw else image.data
            )
            continue
        data = _pack_pixels(image.source, packing) if was_raw else image.source
        data = serialize_string_tensor(image.source) if packing.in_tensor else data
        if not isinstance(data, bytes):  # a list of numbers is the whole feature
            return data
        if packing.in_ints:
            return Ints(data)
        data = base64.b64encode(data, packing.base64) if packing.base64 else data
        if packing.is_wrapped:
            data = b"".join(data[n : n + _LINE] + b"\n" for n in range(0, len(data), _LINE))
        values.append(
            f"data:image/{image.format};base64,".encode() + data if packing.is_uri else data
        )
    has_steps = type(old) is Steps and len(byte_values(old)) == len(values)
    return with_byte_values(old, values) if has_steps else Bytes(values)


def pack_stack(masks: Sequence[Image], size: Size, dtype: str, packing: Packing) -> Feature:
    """Return a feature that stores `masks` as the channels of one array. The list may be empty."""
    planes = [mask.pixels().astype(dtype) for mask in masks] or [np.empty((*size, 0), dtype)]
    data = _pack_pixels(np.concatenate(planes, axis=2), packing)
    return Bytes([data]) if isinstance(data, bytes) else data


def self_contained_bytes(image: Image) -> bytes:
    """Return an image as bytes that include its shape. Raw pixels become a PNG or a tensor."""
    if image.format != "raw":
        return image.data
    pixels = image.pixels()
    if pixels.dtype != np.uint16 and np.isin(pixels, np.arange(256)).all():
        pixels = pixels.astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] > 4:
        return serialize_tensor(pixels)
    return _encode_png(pixels)


def _pack_pixels(pixels: Pixels, packing: Packing) -> bytes | Floats | Ints:
    if packing.kind == "float PNG":
        return _encode_png(np.ascontiguousarray(pixels, np.float32).view(np.uint8))
    if packing.channels_first:
        pixels = np.moveaxis(pixels, -1, -3)
    if packing.kind in ("floats", "ints"):
        return (Floats if packing.kind == "floats" else Ints)(pixels.ravel().tolist())
    if packing.kind == "tensor":
        is_2d = packing.is_2d and pixels.shape[2] == 1
        return serialize_tensor(pixels[..., 0] if is_2d else pixels, as_npy=packing.is_npy)
    return zlib.compress(pixels.tobytes()) if packing.kind == "zlib" else pixels.tobytes()


def _encode_png(pixels: Pixels) -> bytes:
    from tfrecipes.imaging import pillow

    return pillow.encode(pixels, Encoding("png", png_level=6))
