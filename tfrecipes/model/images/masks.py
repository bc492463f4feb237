"""How masks are stored: never with loss, and in a form that TensorFlow reads as numbers."""

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import Encoding, Pixels
from tfrecipes.model.images.image import Image

_ENCODING = Encoding("png", png_level=6)


def stored_mask(
    mask: Image, format: str, *, from_files: bool, new_keys: bool, check: bool
) -> Image:
    """`format` is that of the images. TensorFlow would turn a new mask's palette into luminance."""
    palette = mask.header.quirk == "palette"
    raw = mask.format == "raw" and (format == "raw" or (format == "keep" and not new_keys))
    readable = not from_files or (mask.format == "png" and not palette)
    if not mask.changed and mask.format != "raw" and readable:
        if check:
            mask.check()
        return mask
    pixels = mask.pixels()
    fits_png = pixels.dtype in (np.uint8, np.uint16) and pixels.shape[2] <= 4
    if raw or (not fits_png and "raw" in (mask.format, format)):
        return Image.from_array(pixels, mask=True)
    from tfrecipes.imaging import pillow, tiff

    if palette and mask.format == "png" and not from_files:
        data = pillow.encode_indices(pixels, mask.source)
    elif not fits_png and not from_files:
        data = tiff.encode(pixels, pixels.shape[2] - 1)
    else:
        data = pillow.encode(pixels if fits_png else _as_class_numbers(pixels), _ENCODING)
    return Image.from_bytes(data, mask=True)


def _as_class_numbers(pixels: Pixels) -> Pixels:
    with np.errstate(invalid="ignore"):
        numbers = pixels.astype(np.uint16)
    if pixels.shape[2] > 4 or not np.array_equal(numbers, pixels):
        raise DataError(f"a mask of {pixels.dtype} values that PNG cannot hold", "use format=raw")
    return numbers.astype(np.uint8) if numbers.max() < 256 else numbers
