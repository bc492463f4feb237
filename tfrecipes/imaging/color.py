"""Changes of channels and of bit depth."""

import functools
import io
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels

Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)
_DARKEST_WHITE = 16
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def has_alpha(channels: int) -> bool:
    return channels in (2, 4)


def full_scale(pixels: Pixels) -> int:
    return 65535 if pixels.dtype == np.uint16 else 255


def cast(values: Pixels, dtype: "np.dtype[np.generic]") -> Pixels:
    """Round computed values back to the type that they came from."""
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype.name)
        values = np.clip(np.rint(values), bounds.min, bounds.max)
    return values.astype(dtype, copy=False)


def to_uint8(pixels: Pixels, value_range: tuple[float, float] | None = None) -> Pixels:
    if pixels.dtype == np.uint8:
        return pixels
    low, high = value_range or likely_range(pixels)
    scaled = (pixels.astype(np.float32) - low) * (255 / (high - low))
    if pixels.dtype.kind == "f" and (missing := np.isnan(scaled)).any():
        note("values that are not numbers became black")
        scaled[missing] = 0
    return cast(scaled, np.dtype(np.uint8))


def likely_range(pixels: Pixels) -> tuple[float, float]:
    """The values that stand for black and white."""
    if pixels.dtype in (np.uint8, np.uint16):
        return 0, full_scale(pixels)
    low, high = float(pixels.min()), float(pixels.max())
    # Resampling and noise take floats a little past 1, and 0 to 255 would make those black.
    in_doubt = 1 < high < _DARKEST_WHITE and pixels.dtype.kind == "f" and bool((pixels % 1).any())
    if in_doubt or not 0 <= low <= high <= 255:
        raise DataError(
            f"{pixels.dtype} pixels from {low:g} to {high:g} have no obvious 8-bit form",
            "say which values are black and white, such as value_range=[0,1] or [-1,1]",
        )
    white = 1 if high <= 1 and pixels.dtype.kind in "fb" else 255
    if pixels.dtype.kind == "f":
        note(f"float pixels were taken to run from 0 to {white} (see value_range)")
    return 0, white


def with_channels(pixels: Pixels, channels: int, background: Colour = WHITE) -> Pixels:
    """Grey or RGB, with or without alpha. Alpha that must go is laid on `background`."""
    had = pixels.shape[2]
    if had == channels:
        return pixels
    if had > 4:
        raise DataError(f"an image of {had} channels has no colour form", "keep it with format=raw")
    colour, alpha = (pixels[..., :-1], pixels[..., -1:]) if has_alpha(had) else (pixels, None)
    scale = full_scale(pixels)
    if alpha is not None and not has_alpha(channels) and alpha.min() < scale:
        note("transparency was laid on #{:02x}{:02x}{:02x} (see background)".format(*background))
        cover = alpha.astype(np.float32) / scale
        behind = np.array(background, np.float32) * (scale / 255)
        colour = cast(colour * cover + behind * (1 - cover), pixels.dtype)
    if channels < 3 and colour.shape[2] == 3:
        colour = cast((colour * _LUMA).sum(axis=2, keepdims=True), pixels.dtype)
    elif channels >= 3 and colour.shape[2] == 1:
        colour = np.concatenate([colour] * 3, axis=2)
    if not has_alpha(channels):
        return colour
    if alpha is None:
        alpha = np.full_like(pixels[..., :1], scale)
    return np.concatenate([colour, alpha], axis=2)


def viewable(pixels: Pixels) -> Pixels:
    """8-bit RGB to look at, from pixels of any type and range."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
        low, high = min(0.0, float(pixels.min())), float(pixels.max())
        pixels = to_uint8(pixels, (low, max(high, low + 1e-6)))
    return with_channels(pixels if pixels.shape[2] <= 4 else pixels[..., :3], 3)


_MODES = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_SAME = 4  # levels by which the many profiles that are called sRGB differ


def profile_mode(profile: bytes) -> str:
    """Pillow's name for the colours that it describes."""
    return _MODES.get(profile[16:20], "")


@functools.lru_cache(32)
def _transform(profile: bytes) -> Any:
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, profile_mode(profile), "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _applied(pixels: Pixels, profile: bytes) -> Pixels:
    from PIL import Image

    image = Image.frombytes(profile_mode(profile), pixels.shape[1::-1], pixels.tobytes())
    return np.asarray(_transform(profile).apply(image))


@functools.lru_cache(256)
def differs_from_srgb(profile: bytes) -> bool:
    """Whether colours differ from what they would be as sRGB. It is tried, as names mislead."""
    mode = profile_mode(profile)
    if mode not in ("L", "RGB") or _transform(profile) is None:
        return bool(profile)
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    chart = np.stack(np.meshgrid(*[levels] * len(mode)), axis=-1).reshape(1, -1, len(mode))
    return bool(np.abs(_applied(chart, profile).astype(int) - chart).max() > _SAME)


def can_apply_profile(profile: bytes, cmyk: bool) -> bool:
    """`cmyk` says whether the image still has its four inks."""
    return (profile_mode(profile) == "CMYK") == cmyk and _transform(profile) is not None


def to_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    """8-bit sRGB from grey, RGB or CMYK. Grey stays grey, and alpha is kept."""
    mode = profile_mode(profile)
    if mode == "CMYK":
        return _applied(pixels, profile)
    if pixels.dtype != np.uint8:
        note("values were scaled to 8 bits to apply the colour profile")
        pixels = to_uint8(pixels)
    colours = 3 if pixels.shape[2] >= 3 else 1
    if mode == "RGB" and colours == 3:
        converted = _applied(pixels[..., :3], profile)
    else:  # only its tone curve can apply
        greys = np.arange(256, dtype=np.uint8).repeat(len(mode)).reshape(1, 256, -1)
        converted = _applied(greys, profile)[0, :, 1][pixels[..., :colours]]
    return np.concatenate([converted, pixels[..., colours:]], axis=2)
