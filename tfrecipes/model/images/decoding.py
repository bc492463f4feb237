"""Chooses who decodes an image, and makes sure that damage is noticed whoever does."""

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.notes import note
from tfrecipes.imaging import jpeg, png
from tfrecipes.imaging.formats import Header, Pixels, added_formats
from tfrecipes.model.images.codec import RunningCodec, current_codec


def decode(data: bytes, header: Header, reduce: int = 1, *, mask: bool = False) -> Pixels:
    """The stored pixels. A JPEG's may come back `reduce` times smaller."""
    codec = current_codec.get()
    if codec and header.format in added_formats.get().signatures:
        return _of_added_format(codec, data, header)
    if header.format == "png":
        png.check(data)
    if codec and not mask and (pixels := _with_codec(codec, data, header, reduce)) is not None:
        if header.format == "jpeg":
            jpeg.check_decoded(data, pixels)
        return pixels
    from tfrecipes.imaging import heic, pillow, tiff

    if header.format == "heic":
        return _as_stated(heic.decode(data), header)
    if header.quirk == tiff.SCIENTIFIC:
        return _as_stated(tiff.decode(data, header), header)
    if header.format == "jpeg":
        jpeg.check(data)
    pixels = pillow.decode(data, header, reduce, indices=mask)
    if codec and not mask and not codec.is_fallback:
        kind = f"{header.quirk} {header.format.upper()}".strip()
        note(f"Pillow decoded what the codec cannot: {kind}")
    return pixels if reduce > 1 or mask else _as_stated(pixels, header)


def _as_stated(pixels: Pixels, header: Header) -> Pixels:
    if pixels.shape[:2] != (header.height, header.width):
        raise DataError(f"damaged {header.format.upper()}: it is not of the size that it states")
    return pixels


def _with_codec(codec: RunningCodec, data: bytes, header: Header, reduce: int) -> Pixels | None:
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


def _of_added_format(codec: RunningCodec, data: bytes, header: Header) -> Pixels:
    pixels = codec.decode(data, header, 1)
    stated = (header.height, header.width, header.channels)
    if pixels.shape != stated or pixels.dtype != header.dtype:
        raise Error(
            f"the codec decoded {pixels.dtype} {list(pixels.shape)}, "
            f"but its header says {header.dtype} {list(stated)}"
        )
    return pixels
