"""Decodes an image with the job's codec or a fallback, and detects damage with either."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.notes import remark
from tfrecipes.imaging import jpeg, png
from tfrecipes.imaging.formats import (
    JPEG_OPTIONS,
    Box,
    Encoding,
    Header,
    Pixels,
    Size,
    added_formats,
)

Transcode = Callable[[bytes, Header, Size, str, Encoding, Box], bytes | None]


class RunningCodec(NamedTuple):
    """A codec plugin's members, with the optional ones filled in."""

    decodes: tuple[str, ...]
    encodes: tuple[str, ...]
    decode: Callable[[bytes, Header, int], Pixels]
    encode: Callable[[Pixels, Encoding], bytes]
    is_fallback: bool
    jpeg_options: tuple[str, ...]
    transcode: Transcode | None
    takes_views: bool

    def unsupported(self, encoding: Encoding) -> str:
        """Return what the codec lacks for this encoding, such as "AVIF", or "" if nothing."""
        if encoding.format not in self.encodes:
            return encoding.format.upper()
        if encoding.format != "jpeg" or self.jpeg_options == JPEG_OPTIONS:
            return ""
        for option in JPEG_OPTIONS:
            if getattr(encoding, option) and option not in self.jpeg_options:
                return f"JPEG with {option}"
        return ""


# Outside a job, Pillow decodes.
current_codec: ContextVar[RunningCodec | None] = ContextVar("codec", default=None)


def decode(data: bytes, header: Header, reduce: int = 1, *, mask: bool = False) -> Pixels:
    """Decode an image without applying EXIF orientation. A JPEG may be `reduce` times smaller."""
    codec = current_codec.get()
    if codec and header.format in added_formats.get().signatures:
        return _decode_added_format(codec, data, header)
    if header.format == "png":
        png.check(data)
    if codec and not mask and (pixels := _try_codec(codec, data, header, reduce)) is not None:
        if header.format == "jpeg":
            jpeg.check_decoded(data, pixels)
        return pixels
    from tfrecipes.imaging import pillow, tiff

    if header.format == "heic":
        return _check_decoded_size(pillow.decode_heic(data), header)
    if header.quirk == tiff.SCIENTIFIC:
        return _check_decoded_size(tiff.decode(data, header), header)
    if header.format == "jpeg":
        jpeg.check(data)
    pixels = pillow.decode(data, header, reduce, indices=mask)
    if codec and not mask and not codec.is_fallback:
        kind = f"{header.quirk} {header.format.upper()}".strip()
        remark(f"Pillow decoded what the codec cannot: {kind}")
    return pixels if reduce > 1 or mask else _check_decoded_size(pixels, header)


def _check_decoded_size(pixels: Pixels, header: Header) -> Pixels:
    """Return the pixels, or raise `DataError` if their size is not the one in the header."""
    if pixels.shape[:2] != (header.height, header.width):
        raise DataError(f"damaged {header.format.upper()}: it is not of the size that it states")
    return pixels


def _try_codec(codec: RunningCodec, data: bytes, header: Header, reduce: int) -> Pixels | None:
    """Decode with the codec, or return None if it cannot or its result has the wrong shape."""
    if header.quirk or header.format not in codec.decodes:
        return None
    try:
        pixels = codec.decode(data, header, reduce)
    except DataError:
        return None  # Pillow reads it, or says more exactly what is wrong
    height, width, channels = pixels.shape
    reduced = abs(height - header.height / reduce) < 1 and abs(width - header.width / reduce) < 1
    right_size = reduced or (height, width) == (header.height, header.width)
    return pixels if right_size and channels == header.channels else None


def _decode_added_format(codec: RunningCodec, data: bytes, header: Header) -> Pixels:
    """Decode a format that only the codec reads, and check the result against its header."""
    pixels = codec.decode(data, header, 1)
    stated = (header.height, header.width, header.channels)
    if pixels.shape != stated or pixels.dtype != header.dtype:
        raise Error(
            f"the codec decoded {pixels.dtype} {list(pixels.shape)}, "
            f"but its header says {header.dtype} {list(stated)}"
        )
    return pixels
