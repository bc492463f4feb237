"""Reads the header of an image in any format."""

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.limits import limits
from tfrecipes.imaging import jpeg, png
from tfrecipes.imaging.formats import Header, added_formats, format_of, not_an_image_error

_PIXEL_BYTES = 8  # of 16-bit RGBA. Wider pixels count as several against the limit


def probe(data: bytes) -> Header:
    kind = format_of(data)
    if kind and kind in added_formats.get().signatures:
        header = _of_added_format(data, kind)
    elif kind == "jpeg":
        header = jpeg.read_header(data)
    elif kind == "png":
        header = png.read_header(data)
    elif kind is None or kind == "jxl":
        raise not_an_image_error(data)
    else:
        from tfrecipes.imaging import pillow, tiff

        read = {"tiff": tiff.read_header, "heic": pillow.read_heic_header}.get(kind)
        header = read(data) if read else pillow.read_header(data, kind)
    check_size(header.height, header.width)
    if header.extra_bands:
        _check_bands(header)
    return header


def _of_added_format(data: bytes, kind: str) -> Header:
    read_header = added_formats.get().read_header
    try:
        header = read_header(data) if read_header else None
    except Error:
        raise
    except Exception as error:
        raise DataError(f"the codec cannot read this {kind.upper()}: {describe(error)}") from error
    if not isinstance(header, Header) or header.format != kind:
        raise Error(f"the codec's read_header must return a Header whose format is {kind!r}")
    return header


def check_size(height: int, width: int) -> None:
    if height < 1 or width < 1:
        raise DataError(f"the image is {width}×{height} pixels")
    if height * width > limits.get().pixels:
        raise DataError(
            f"the image is {width:,}×{height:,}, over the limit of {limits.get().pixels:,} pixels",
            "if it is sound, raise max_pixels",
        )


def _check_bands(header: Header) -> None:
    if header.decoded_bytes > _PIXEL_BYTES * limits.get().pixels:
        raise DataError(
            f"its {header.channels:,} bands of {header.width:,}×{header.height:,} take more "
            f"memory than the limit of {limits.get().pixels:,} pixels allows",
            "if it is sound, raise max_pixels",
        )
