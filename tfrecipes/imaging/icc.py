"""Embedded colour profiles: whether one matters, and applying it."""

import functools
import io
from typing import Any

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import Pixels

_MODES = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_SAME = 4  # levels by which the many profiles that are called sRGB differ


def mode_of(profile: bytes) -> str:
    """Pillow's name for the colours that it describes."""
    return _MODES.get(profile[16:20], "")


@functools.lru_cache(32)
def _transform(profile: bytes) -> Any:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode_of(profile), "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _applied(pixels: Pixels, profile: bytes) -> Pixels:
    from PIL import Image

    image = Image.frombytes(mode_of(profile), pixels.shape[1::-1], pixels.tobytes())
    return np.asarray(_transform(profile).apply(image))


@functools.lru_cache(256)
def matters(profile: bytes) -> bool:
    """Whether colours differ from what they would be as sRGB. It is tried, as names mislead."""
    mode = mode_of(profile)
    if mode not in ("L", "RGB") or _transform(profile) is None:
        return bool(profile)
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    chart = np.stack(np.meshgrid(*[levels] * len(mode)), axis=-1).reshape(1, -1, len(mode))
    return bool(np.abs(_applied(chart, profile).astype(int) - chart).max() > _SAME)


def can_apply(profile: bytes, cmyk: bool) -> bool:
    """`cmyk` says whether the image still has its four inks."""
    return (mode_of(profile) == "CMYK") == cmyk and _transform(profile) is not None


def to_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    """8-bit sRGB from grey, RGB or CMYK. Grey stays grey, and alpha is kept."""
    mode = mode_of(profile)
    if mode == "CMYK":
        return _applied(pixels, profile)
    if pixels.dtype != np.uint8:
        note("values were scaled to 8 bits to apply the colour profile")
        pixels = color.to_uint8(pixels)
    colours = 3 if pixels.shape[2] >= 3 else 1
    if mode == "RGB" and colours == 3:
        converted = _applied(pixels[..., :3], profile)
    else:  # only its tone curve can apply
        greys = np.arange(256, dtype=np.uint8).repeat(len(mode)).reshape(1, 256, -1)
        converted = _applied(greys, profile)[0, :, 1][pixels[..., :colours]]
    return np.concatenate([converted, pixels[..., colours:]], axis=2)
