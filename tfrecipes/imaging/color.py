"""Converts pixels between channel layouts, bit depths and ICC colour profiles."""

import functools
import io
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels

Colour = tuple[int, int, int]
WHITE: Colour = (255, 255, 255)
_DARKEST_WHITE = 16  # floats that peak between 1 and this could run to 1 or to 255
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_PROFILE_MODES = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_SRGB_TOLERANCE = 4  # levels by which the many profiles that are called sRGB differ


def has_alpha(channels: int) -> bool:
    """Return whether an image of this many channels ends in an alpha channel."""
    return channels in (2, 4)


def full_scale(pixels: Pixels) -> int:
    """Return the value of white, or of full opacity, for the type of the pixels."""
    return 65535 if pixels.dtype == np.uint16 else 255


def cast(values: Pixels, dtype: "np.dtype[np.generic]") -> Pixels:
    """Convert computed values to `dtype`, rounding and clipping them if it is an integer type."""
    if dtype.kind in "iu":
        bounds = np.iinfo(dtype.name)
        values = np.clip(np.rint(values), bounds.min, bounds.max)
    return values.astype(dtype, copy=False)


def to_uint8(pixels: Pixels, value_range: tuple[float, float] | None = None) -> Pixels:
    """Scale pixels to 8 bits. `value_range` gives black and white, and is inferred if None."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = value_range or _infer_range(pixels)
    scaled = (pixels.astype(np.float32) - low) * (255 / (high - low))
    if pixels.dtype.kind == "f" and (missing := np.isnan(scaled)).any():
        note("values that are not numbers became black")
        scaled[missing] = 0
    return cast(scaled, np.dtype(np.uint8))


def _infer_range(pixels: Pixels) -> tuple[float, float]:
    """Return the values that stand for black and white, or raise if that is unclear."""
    if pixels.dtype in (np.uint8, np.uint16):
        return 0, full_scale(pixels)
    low, high = float(pixels.min()), float(pixels.max())
    # Resampling and noise take floats a little past 1, and 0 to 255 would make those black.
    is_ambiguous = pixels.dtype.kind == "f" and 1 < high < _DARKEST_WHITE and (pixels % 1).any()
    if is_ambiguous or not 0 <= low <= high <= 255:
        raise DataError(
            f"{pixels.dtype} pixels from {low:g} to {high:g} have no obvious 8-bit form",
            "say which values are black and white, such as value_range=[0,1] or [-1,1]",
        )
    white = 1 if high <= 1 and pixels.dtype.kind in "fb" else 255
    if pixels.dtype.kind == "f":
        note(f"float pixels were taken to run from 0 to {white} (see value_range)")
    return 0, white


def with_channels(pixels: Pixels, channels: int, background: Colour = WHITE) -> Pixels:
    """Convert to grey or RGB, with or without alpha. Removed alpha is blended on `background`."""
    old_channels = pixels.shape[2]
    if old_channels == channels:
        return pixels
    if old_channels > 4:
        raise DataError(
            f"an image of {old_channels} channels has no colour form", "keep it with format=raw"
        )
    colour, alpha = (
        (pixels[..., :-1], pixels[..., -1:]) if has_alpha(old_channels) else (pixels, None)
    )
    scale = full_scale(pixels)
    if alpha is not None and not has_alpha(channels) and alpha.min() < scale:
        note("transparency was laid on #{:02x}{:02x}{:02x} (see background)".format(*background))
        opacity = alpha.astype(np.float32) / scale
        behind = np.array(background, np.float32) * (scale / 255)
        colour = cast(colour * opacity + behind * (1 - opacity), pixels.dtype)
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
    """Return 8-bit RGB for display, from pixels of any type and range."""
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels)
        low, high = min(0.0, float(pixels.min())), float(pixels.max())
        pixels = to_uint8(pixels, (low, max(high, low + 1e-6)))
    return with_channels(pixels if pixels.shape[2] <= 4 else pixels[..., :3], 3)


def profile_mode(profile: bytes) -> str:
    """Return Pillow's mode for an ICC profile's colour space, or "" if it has none."""
    return _PROFILE_MODES.get(profile[16:20], "")


@functools.lru_cache(32)
def _srgb_transform(profile: bytes) -> Any:
    """Return the transform from an ICC profile to sRGB, or None if the profile is unreadable."""
    from PIL import ImageCms

    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, profile_mode(profile), "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None


def _apply_profile(pixels: Pixels, profile: bytes) -> Pixels:
    from PIL import Image

    height, width, _ = pixels.shape
    image = Image.frombytes(profile_mode(profile), (width, height), pixels.tobytes())
    return np.asarray(_srgb_transform(profile).apply(image))


@functools.lru_cache(256)
def differs_from_srgb(profile: bytes) -> bool:
    """Return whether ignoring the profile would change colours.

    The profile is applied to a test chart, since its name can mislead.
    """
    mode = profile_mode(profile)
    if mode not in ("L", "RGB") or _srgb_transform(profile) is None:
        return bool(profile)
    levels = np.arange(0, 256, 15, dtype=np.uint8)
    chart = np.stack(np.meshgrid(*[levels] * len(mode)), axis=-1).reshape(1, -1, len(mode))
    return bool(np.abs(_apply_profile(chart, profile).astype(int) - chart).max() > _SRGB_TOLERANCE)


def can_apply_profile(profile: bytes, cmyk: bool) -> bool:
    """Return whether the profile is readable and fits an image that is, or is not, in CMYK."""
    return (profile_mode(profile) == "CMYK") == cmyk and _srgb_transform(profile) is not None


def to_srgb(pixels: Pixels, profile: bytes) -> Pixels:
    """Convert grey, RGB or CMYK pixels to 8-bit sRGB. Grey stays grey, and alpha is kept."""
    mode = profile_mode(profile)
    if mode == "CMYK":
        return _apply_profile(pixels, profile)
    if pixels.dtype != np.uint8:
        note("values were scaled to 8 bits to apply the colour profile")
        pixels = to_uint8(pixels)
    colours = 3 if pixels.shape[2] >= 3 else 1
    if mode == "RGB" and colours == 3:
        converted = _apply_profile(pixels[..., :3], profile)
    else:  # only its tone curve can apply
        greys = np.arange(256, dtype=np.uint8).repeat(len(mode)).reshape(1, 256, -1)
        converted = _apply_profile(greys, profile)[0, :, 1][pixels[..., :colours]]
    return np.concatenate([converted, pixels[..., colours:]], axis=2)
