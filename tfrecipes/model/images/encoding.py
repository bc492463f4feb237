"""Chooses who encodes an image, and makes sure that a codec gave what it was asked for."""

import numpy as np

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Encoding, Pixels, added_formats, format_of
from tfrecipes.imaging.geometry import as_one_scale
from tfrecipes.model.images.codec import RunningCodec
from tfrecipes.model.images.image import Image


def transcoded(codec: RunningCodec, image: Image, encoding: Encoding) -> Image | None:
    """From bytes to bytes in one step, if the codec can and only geometry changes."""
    header = image.header
    if not codec.transcode or not isinstance(image.source, bytes) or codec.lacks(encoding):
        return None
    if header.quirk or image.to_srgb or image.channels != header.channels:
        return None
    if (geometry := as_one_scale(image.steps, (header.height, header.width))) is None:
        return None
    box, filter = geometry
    data = codec.transcode(image.source, header, image.size, filter, encoding, box)
    if data is None:
        return None
    result = _from_codec(data, encoding)
    if (result.size, result.channels) != (image.size, image.channels):
        raise Error(f"the codec's transcode gave {result!r} for {image!r}")
    return result


def encoded(
    codec: RunningCodec, pixels: Pixels, encoding: Encoding, extra_bands: int, *, lossless: bool
) -> Image:
    kind, channels, lacking = encoding.format, pixels.shape[2], codec.lacks(encoding)
    ordinary = pixels.dtype == np.uint8 and channels in (1, 3, 4) and not (lossless or extra_bands)
    if ordinary and not lacking:
        return _from_codec(codec.encode(pixels, encoding), encoding)
    from tfrecipes.imaging import pillow, tiff

    if kind == "tiff" and (
        extra_bands or channels > 4 or pixels.dtype not in (np.uint8, np.uint16)
    ):
        return Image.from_bytes(tiff.encode(pixels, extra_bands))
    if kind == "heic" or kind in added_formats.get().signatures:
        message = f"a changed {kind.upper()} image cannot be stored in that format"
        raise DataError(message, "choose another, such as format=jpeg or format=png")
    if ordinary and not codec.is_fallback:
        note(f"Pillow encoded what the codec cannot: {lacking}")
    return Image.from_bytes(pillow.encode(pixels, encoding, lossless=lossless))


def _from_codec(data: object, encoding: Encoding) -> Image:
    if not isinstance(data, bytes) or format_of(data) != encoding.format:
        raise Error(f"the codec did not return the bytes of a {encoding.format.upper()} image")
    return Image.from_bytes(data)
