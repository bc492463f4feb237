"""Decodes and encodes with OpenCV. Pixels are RGB, unless `bgr` asks for its native order."""

import functools
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import Encoding, Header, Pixels


@functools.cache
def library() -> Any:
    """Import `cv2` on first use, and limit it to one thread."""
    import cv2

    cv2.setNumThreads(1)  # the workers already use every core
    return cv2


def decode(data: bytes, header: Header, reduce: int = 1, *, bgr: bool = False) -> Pixels:
    """Decode without applying EXIF orientation. A JPEG comes back `reduce` times smaller."""
    if header.channels not in (1, 3):
        return decode_unchanged(data)
    cv2 = library()
    colour = cv2.IMREAD_COLOR_BGR if bgr else cv2.IMREAD_COLOR_RGB
    flags = colour if header.channels == 3 else cv2.IMREAD_GRAYSCALE
    if reduce > 1:
        flags |= getattr(cv2, f"IMREAD_REDUCED_GRAYSCALE_{reduce}")  # the bit for the size alone
    return _imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)


def decode_unchanged(data: bytes) -> Pixels:
    """Decode with the channels and bit depth that the file has."""
    return _swap_red_and_blue(_imdecode(data, library().IMREAD_UNCHANGED))


def _imdecode(data: bytes, flags: int) -> Pixels:
    cv2 = library()
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise DataError("damaged image: OpenCV cannot decode it")
    return pixels if pixels.ndim == 3 else pixels[..., None]  # type: ignore[no-any-return]


def writes_avif() -> bool:
    """Return whether this build of OpenCV can encode AVIF."""
    return bool(library().haveImageWriter(".avif"))


def encode(pixels: Pixels, encoding: Encoding, *, bgr: bool = False) -> bytes:
    """Encode pixels as JPEG, PNG, AVIF or WebP."""
    format, quality, chroma, png_level, jpeg_optimize, _ = encoding
    options = _options(format, quality, chroma, png_level, jpeg_optimize)
    done, data = library().imencode(
        f".{format}", pixels if bgr else _swap_red_and_blue(pixels), options
    )
    if not done:
        raise DataError(f"OpenCV cannot encode this image as {format.upper()}")
    return bytes(data)


@functools.cache
def _options(format: str, quality: int, chroma: str, png_level: int, optimize: bool) -> list[int]:
    cv2 = library()
    if format == "jpeg":
        sampling = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{chroma}")
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, sampling]
        return [*options, cv2.IMWRITE_JPEG_OPTIMIZE, int(optimize)]
    if format == "png":
        return [cv2.IMWRITE_PNG_COMPRESSION, png_level]
    if format == "avif":
        return [cv2.IMWRITE_AVIF_QUALITY, quality, cv2.IMWRITE_AVIF_SPEED, 8]
    return [cv2.IMWRITE_WEBP_QUALITY, quality]


def _swap_red_and_blue(pixels: Pixels) -> Pixels:
    if pixels.shape[2] < 3:
        return pixels
    cv2 = library()
    code = cv2.COLOR_RGB2BGR if pixels.shape[2] == 3 else cv2.COLOR_RGBA2BGRA
    return np.asarray(cv2.cvtColor(pixels, code))
