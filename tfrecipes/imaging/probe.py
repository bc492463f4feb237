"""Reads the header of an image in any format."""

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.limits import limits
from tfrecipes.imaging import jpeg, png
from tfrecipes.imaging.formats import Header, added_formats, format_of, not_an_image_error

_PIXEL_BYTES = 8  # of 16-bit RGBA. Wider pixels count as several against the limit


def probe(data: bytes) -> Header:
    """Return the header of an encoded image, or raise `DataError` if it is bad or too large."""
    format = format_of(data)
    if format and format in added_formats.get().signatures:
        header = _read_header_with_codec(data, format)
    elif format == "jpeg":
        header = jpeg.read_header(data)
    elif format == "png":
        header = png.read_header(data)
    elif format is None or format == "jxl":
        raise not_an_image_error(data)
    else:
        from tfrecipes.imaging import pillow, tiff

        read = {"tiff": tiff.read_header, "heic": pillow.read_heic_header}.get(format)
        header = read(data) if read else pillow.read_header(data, format)
    check_size(header.height, header.width)
    if header.extra_bands:
        _check_decoded_bytes(header)
    return header


def _read_header_with_codec(data: bytes, format: str) -> Header:
    """Read the header of a format that a codec plugin adds, and validate the result."""
    read_header = added_formats.get().read_header
    try:
        header = read_header(data) if read_header else None
    except Error:
        raise
    except Exception as error:
        raise DataError(
            f"the codec cannot read this {format.upper()}: {describe(error)}"
        ) from error
    if not isinstance(header, Header) or header.format != format:
        raise Error(f"the codec's read_header must return a Header whose format is {format!r}")
    return header


def check_size(height: int, width: int) -> None:
    """Raise `DataError` for a size that is empty, or over `max_pixels`."""
    if height < 1 or width < 1:
        raise DataError(f"the image is {width}×{height} pixels")
    if height * width > limits.get().pixels:
        raise DataError(
            f"the image is {width:,}×{height:,}, over the limit of {limits.get().pixels:,} pixels",
            "if it is valid, raise max_pixels",
        )


def _check_decoded_bytes(header: Header) -> None:
    if header.decoded_bytes > _PIXEL_BYTES * limits.get().pixels:
        raise DataError(
            f"its {header.channels:,} bands of {header.width:,}×{header.height:,} take more "
            f"memory than the limit of {limits.get().pixels:,} pixels allows",
            "if it is valid, raise max_pixels",
        )
