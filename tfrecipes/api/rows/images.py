"""The forms that an image may have in a row."""

import io
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.model.images.image import Image
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

_FORMS = "give a path, encoded bytes, a Pillow image or an array"
_AS_THEY_ARE = ("L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")


# Data, dtype and shape. Unlike an ndarray, it pickles quickly, and equal ones give equal bytes.
Array: TypeAlias = tuple[bytes, str, tuple[int, ...]]
Stored: TypeAlias = bytes | File | Array | Image


def stored(value: Any, *, mask: bool = False) -> Stored:
    """What goes into the spool. Nothing is decoded, and a file stays where it is."""
    if type(value) is np.ndarray and value.ndim:
        return _of_array(value, mask)
    if is_reference(value):
        value = value["path"] if value["bytes"] is None else value["bytes"]
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image):
        return value
    if is_pillow(value):
        return _unread_bytes(value) or _of_array(_pillow_pixels(value, mask), mask)
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        if os.path.isdir(value):
            raise DataError(f"{value} is a folder", _FORMS)
        return File.at(value)
    if hasattr(value, "__array__") or isinstance(value, list):
        array = np.asarray(value)  # a tensor may hold a path or bytes too
        return _of_array(array, mask) if array.ndim else stored(array.item(), mask=mask)
    raise DataError(f"{value!r:.40} is not an image", _FORMS)


def restored(value: Stored, *, mask: bool = False) -> Image:
    if isinstance(value, Image):
        return value._replace(is_mask=True) if mask else value
    if isinstance(value, File):
        value = Item("", value).read()
    if isinstance(value, bytes):
        return Image.from_bytes(value, mask=mask)
    data, dtype, shape = value
    return Image.from_array(np.ndarray(shape, dtype, data), mask=mask)


def encoded(value: Any) -> bytes:
    """Of a Pillow image that is carried as a feature."""
    if data := _unread_bytes(value):
        return data
    stream = io.BytesIO()
    value.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def is_reference(value: Any) -> bool:
    """As Hugging Face gives an image that it has not decoded."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")


def _of_array(pixels: Any, mask: bool) -> Array:
    shape = pixels.shape
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "uifb" or not pixels.size:
        raise DataError(f"an array of {pixels.dtype} shaped {shape} is not an image", _FORMS)
    if pixels.ndim == 3 and shape[0] <= 4 < shape[2]:
        hint = "give height, width, channels, as in np.moveaxis(image, 0, 2)"
        raise DataError(f"an array shaped {shape} seems to have its channels first", hint)
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(1 if mask else 255)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return pixels.tobytes(), pixels.dtype.char, shape


def _unread_bytes(image: Any) -> bytes | None:
    """Until Pillow has decoded an image, nothing can have changed it but `draft` and `seek`."""
    stream = getattr(image, "fp", None)
    if stream is None or stream.closed or not image.tile or image.decoderconfig or image.tell():
        return None
    stream.seek(0)  # Pillow seeks for itself before it decodes
    return bytes(stream.read())


def _pillow_pixels(image: Any, mask: bool) -> Any:
    from PIL import ImageOps

    if getattr(image, "tile", None) and (image.fp is None or image.fp.closed):
        raise DataError("its file was closed before it was read", "yield it inside the with block")
    if not mask:
        image = ImageOps.exif_transpose(image)  # as its bytes would have been
    if image.mode in _AS_THEY_ARE or image.mode == "1" or (mask and image.mode == "P"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
