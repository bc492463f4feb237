"""Decodes and encodes with Pillow, the fallback of every codec, and with pillow-heif."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from tfrecipes.base.errors import DataError, describe
from tfrecipes.base.package import install_hint
from tfrecipes.imaging import opencv, png
from tfrecipes.imaging.formats import LOSSY, TURNS, Encoding, Header, Pixels

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_GREY_MODES = ("1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L")
_BITS_TAG, _ORIENTATION_TAG = 258, 274
_BAND_PIXELS = 2**24  # a larger image is copied out in bands of a sixteenth of this
_SRGB_PRIMARIES = (1, 2)  # BT.709's, and unstated


@contextmanager
def open_image(data: bytes, format: str) -> Iterator[Image.Image]:
    """Open an image, and turn any failure while it is open into a `DataError`."""
    stream = io.BytesIO(png.without_metadata(data) if format == "png" else data)
    # max_pixels takes the place of Pillow's own limit, which 200-megapixel photos exceed.
    limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(stream) as image:
            yield image
    except UnidentifiedImageError as error:
        raise DataError(f"damaged {format.upper()}: its header is unreadable") from error
    except DataError:
        raise
    except Exception as error:  # its parsers trust a header, and so can raise anything
        raise DataError(f"damaged {format.upper()}: {describe(error)}") from error
    finally:
        Image.MAX_IMAGE_PIXELS = limit


def read_header(data: bytes, format: str) -> Header:
    """Read the header of an image in any format that Pillow opens."""
    with open_image(data, format) as image:
        return header_of(image, data, format)


def header_of(image: Image.Image, data: bytes, format: str) -> Header:
    """Return the header of an image that is already open."""
    bits = max(getattr(image, "tag_v2", {}).get(_BITS_TAG, (8,)))
    is_16_bit = image.mode.startswith("I") or (bits == 16 and image.mode in ("RGB", "RGBA"))
    channels = (1 if image.mode in _GREY_MODES else 3) + image.has_transparency_data
    # Pillow turns a TIFF upright by itself, and reports the upright size.
    orientation = 1 if format == "tiff" else image.getexif().get(_ORIENTATION_TAG, 1)
    if format == "webp":
        lossless_at, lossy_at = data.find(b"VP8L"), data.find(b"VP8 ")
        lossless = lossless_at >= 0 and (lossy_at < 0 or lossless_at < lossy_at)
    else:
        lossless = format not in LOSSY and image.info.get("compression") != "jpeg"
    profile = image.info.get("icc_profile") if image.mode != "LAB" else None  # that becomes sRGB
    frames = getattr(image, "n_frames", 1)
    return Header(
        format,
        image.height,
        image.width,
        channels,
        dtype="uint16" if is_16_bit else "uint8",
        orientation=orientation if orientation in TURNS else 1,
        lossless=lossless,
        frames=frames,
        quirk="animated" if frames > 1 else "palette" if image.mode == "P" else "",
        profile=profile if isinstance(profile, bytes) else b"",
    )


def decode_cmyk(data: bytes, header: Header) -> Pixels | None:
    """Return the four channels of a CMYK image, or None for any other image."""
    with open_image(data, header.format) as image:
        return np.asarray(image) if image.mode == "CMYK" else None


def decode(data: bytes, header: Header, reduce: int = 1, *, indices: bool = False) -> Pixels:
    """Decode the first frame as stored. With `indices`, a palette image gives its indices."""
    if header.dtype == "uint16" and header.channels > 1:
        return _decode_16_bit_colour(data, header)
    with open_image(data, header.format) as image:
        if reduce > 1:
            image.draft(None, (header.width // reduce, header.height // reduce))
        if header.dtype == "uint16":
            return np.asarray(image).astype(np.uint16)[..., None]
        mode = "P" if indices and image.mode == "P" else _MODES[header.channels]
        image.load()  # which may turn a TIFF
        if image.width * image.height > _BAND_PIXELS:
            return _copy_in_bands(image, mode)
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _copy_in_bands(image: Image.Image, mode: str) -> Pixels:
    """Return a large image's pixels in `mode`. Pillow would hold two more copies of them all."""
    width, height = image.size
    pixels = np.empty((height, width, Image.getmodebands(mode)), np.uint8)
    rows = _BAND_PIXELS // 16 // width + 1
    for top in range(0, height, rows):
        band = image.crop((0, top, width, min(height, top + rows)))
        band = band if band.mode == mode else band.convert(mode)
        pixels[top : top + rows] = np.atleast_3d(np.asarray(band))
    return pixels


def _decode_16_bit_colour(data: bytes, header: Header) -> Pixels:
    """Decode with OpenCV, since Pillow keeps 16 bits only for plain grey."""
    pixels = opencv.decode_unchanged(data)
    if header.channels == 2 and pixels.shape[2] == 1:
        with open_image(data, header.format) as image:
            opaque = pixels != image.info.get("transparency")
        return np.concatenate([pixels, opaque * np.uint16(65535)], axis=2)
    return pixels[..., [0, 3]] if header.channels == 2 else pixels


def to_pillow(pixels: Pixels) -> Image.Image:
    """Convert an array of [height, width, channels] to a Pillow image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def encode(pixels: Pixels, encoding: Encoding, *, lossless: bool = False) -> bytes:
    """Encode pixels in any format that Pillow writes. `lossless` applies to WebP."""
    if pixels.dtype == np.uint16 and pixels.shape[2] > 1:
        return opencv.encode(
            pixels[..., [0, 0, 0, 1]] if pixels.shape[2] == 2 else pixels, encoding
        )
    if encoding.format == "jpeg":
        return _encode_jpeg(pixels, encoding)
    chroma = ":".join(encoding.chroma)
    options: dict[str, dict[str, Any]] = {
        "png": {"compress_level": encoding.png_level},
        "webp": {"lossless": True} if lossless else {"quality": encoding.quality},
        "avif": {"quality": encoding.quality, "subsampling": chroma, "speed": 8, "max_threads": 1},
    }
    return _save(to_pillow(pixels), encoding.format, options.get(encoding.format, {}))


def _encode_jpeg(pixels: Pixels, encoding: Encoding) -> bytes:
    options: dict[str, Any] = {"subsampling": ":".join(encoding.chroma)}
    if encoding.jpeg_tables:
        options["qtables"] = encoding.jpeg_tables[: min(2, pixels.shape[2])]
    else:
        options["quality"] = encoding.quality
    if not encoding.jpeg_optimize:
        return _save(to_pillow(pixels), "jpeg", options)
    # The whole file must then fit in one buffer, and Pillow's own is too small for noise.
    height, width, channels = pixels.shape
    block = ImageFile.MAXBLOCK
    ImageFile.MAXBLOCK = min(block + 2 * (height + 16) * (width + 16) * channels, 2**31 - 1)
    try:
        return _save(to_pillow(pixels), "jpeg", {**options, "optimize": True})
    finally:
        ImageFile.MAXBLOCK = block


def encode_indices(indices: Pixels, like: bytes) -> bytes:
    """Encode indices as a PNG with the palette of the PNG `like`."""
    image = to_pillow(indices)
    with open_image(like, "png") as original:
        colours = original.getpalette() or []
        kept = {k: v for k, v in original.info.items() if k == "transparency"}
    image.putpalette(colours + [0] * (768 - len(colours)))
    return _save(image, "png", kept)


def _save(image: Image.Image, format: str, options: dict[Any, Any]) -> bytes:
    stream = io.BytesIO()
    image.save(stream, format.upper(), **options)
    return stream.getvalue()


@contextmanager
def _open_heic(data: bytes) -> Iterator[Any]:
    """Open a HEIC image, and turn any failure while it is open into a `DataError`."""
    try:
        import pillow_heif
    except ImportError:
        message = "a HEIC image, which needs pillow-heif"
        raise DataError(message, install_hint("pillow-heif")) from None
    pillow_heif.options.DECODE_THREADS = 1  # the workers already use every core
    try:
        yield pillow_heif.open_heif(data, convert_hdr_to_8bit=False)
    except Exception as error:
        raise DataError(f"an unreadable HEIC: {' '.join(describe(error).split())}") from error


def read_heic_header(data: bytes) -> Header:
    """Read a HEIC header. Its size is the upright one, since libheif applies the orientation."""
    with _open_heic(data) as file:
        (width, height), (bands, _, depth) = file.size, file.mode.partition(";")
        profile = file.info.get("icc_profile") or b""
        primaries = file.info.get("nclx_profile", {}).get("color_primaries", 1)
        if not profile and primaries not in _SRGB_PRIMARIES:
            profile = b"nclx"  # not ICC, so it cannot be applied, but its loss is reported
        dtype = "uint16" if depth else "uint8"
        return Header(
            "heic",
            height,
            width,
            len(bands),
            dtype,
            lossless=False,
            frames=len(file),
            profile=profile,
        )


def decode_heic(data: bytes) -> Pixels:
    """Decode the main image of a HEIC file, upright."""
    with _open_heic(data) as file:
        return np.atleast_3d(np.array(file))
