"""The resampler that every codec shares: antialiased, with half-pixel centres, as Pillow's is."""

import functools
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np

from tfrecipes.imaging import opencv
from tfrecipes.imaging.color import cast
from tfrecipes.imaging.formats import Pixels, Size

ANTIALIASED = ("bicubic", "lanczos", "bilinear", "box")
FILTERS = (*ANTIALIASED, "nearest", "tf1")

_thread = threading.local()

Extent = tuple[float, float]


def resample(
    pixels: Pixels, size: Size, filter: str, *, alpha: bool = False, extent: Extent | None = None
) -> Pixels:
    """Scale to `size`.

    With `alpha`, colours are weighted by the last channel, which avoids dark fringes.
    `extent` is the part of `pixels` that the image covers: after a reduced decode, the last row
    and column may be partial.
    """
    height, width, channels = pixels.shape
    extent = extent or (height, width)
    if filter == "nearest":
        return pixels.take(_centres(height, size[0]), 0).take(_centres(width, size[1]), 1)
    if filter == "tf1":
        return _align_corners(pixels, size)
    if pixels.dtype != np.uint8 or not (alpha or channels in (1, 3)):
        return _by_channel(pixels, size, filter, alpha, extent)
    if filter == "bilinear" and not alpha and size[0] >= height and size[1] >= width:
        # Enlarging needs no antialiasing, and OpenCV's bilinear is the quickest.
        return np.atleast_3d(np.asarray(opencv.library().resize(pixels, size[::-1])))
    return _simd()(pixels, size, filter, alpha, extent)


def reduction(old: Size, new: Size, filter: str) -> int:
    """How much smaller a JPEG can be decoded. Twice the target size loses nothing visible."""
    room = min(old[0] / new[0], old[1] / new[1]) / 2
    if room < 2 or filter not in ANTIALIASED:
        return 1
    return 8 if room >= 8 else 4 if room >= 4 else 2


def resample_reduced(pixels: Pixels, full: Size, reduce: int, size: Size, filter: str) -> Pixels:
    """Scale an image of the size `full`, which was decoded `reduce` times smaller."""
    extent = min(full[0] / reduce, pixels.shape[0]), min(full[1] / reduce, pixels.shape[1])
    return resample(pixels, size, filter, extent=extent)


def library_name() -> str:
    return "cykooz.resizer" if find_spec("cykooz_resizer") else "pic-scale"


@functools.cache
def _simd() -> Callable[[Pixels, Size, str, bool, Extent], Pixels]:
    return with_cykooz if library_name() == "cykooz.resizer" else with_pic_scale


@functools.cache
def _cykooz() -> tuple[Any, dict[str, Any], dict[int, Any]]:
    import cykooz_resizer as lib

    kinds, types = lib.FilterType, lib.PixelType
    filters = (kinds.catmull_rom, kinds.lanczos3, kinds.bilinear, kinds.box)
    algorithms = dict(zip(ANTIALIASED, map(lib.ResizeAlg.convolution, filters), strict=True))
    return lib, algorithms, {1: types.U8, 2: types.U8x2, 3: types.U8x3, 4: types.U8x4}


def with_cykooz(pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent) -> Pixels:
    lib, algorithms, types = _cykooz()
    height, width, channels = pixels.shape
    box = None if extent == (height, width) else lib.CropBox(0, 0, extent[1], extent[0])
    source = lib.ImageData(width, height, types[channels], pixels.tobytes())
    target = lib.ImageData(size[1], size[0], types[channels])
    if not hasattr(_thread, "resizer"):
        _thread.resizer = lib.Resizer()  # it keeps its working buffer between images
    _thread.resizer.resize(source, target, lib.ResizeOptions(algorithms[filter], alpha, box))
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(*size, channels)


def with_pic_scale(pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent) -> Pixels:
    import pic_scale
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    kinds = {"bicubic": pic_scale.Resampling.BICUBIC, "lanczos": pic_scale.Resampling.LANCZOS}
    # Its bilinear and box filters are not Pillow's, and it cannot take part of a pixel.
    if filter in kinds and extent == pixels.shape[:2]:
        return np.atleast_3d(np.asarray(pic_scale.resize(image, size[::-1], kinds[filter])))
    return np.atleast_3d(_with_pillow(image, size, filter, extent))


def _with_pillow(image: Any, size: Size, filter: str, extent: Extent) -> Pixels:
    from PIL import Image

    kind = Image.Resampling[filter.upper()]
    return np.asarray(image.resize(size[::-1], kind, (0, 0, extent[1], extent[0])))


def _by_channel(pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent) -> Pixels:
    """Any number type and any count of channels."""
    from PIL import Image

    planes = [pixels[..., c].astype(np.float32) for c in range(pixels.shape[2])]
    if alpha:
        planes[:-1] = [plane * planes[-1] for plane in planes[:-1]]
    scaled = np.dstack([_with_pillow(Image.fromarray(p), size, filter, extent) for p in planes])
    if alpha:
        scaled[..., :-1] /= np.maximum(scaled[..., -1:], 1e-3)
    elif pixels.dtype != np.uint8:
        # Bicubic and Lanczos overshoot, and only 8-bit values have a range to stop them.
        scaled = np.clip(scaled, np.nanmin(pixels), np.nanmax(pixels))
    return cast(scaled, pixels.dtype)


def _centres(old: int, new: int) -> Pixels:
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _align_corners(pixels: Pixels, size: Size) -> Pixels:
    """TensorFlow 1's bilinear with `align_corners=True`, then a cast that truncates."""
    top, bottom, down = _neighbours(pixels.shape[0], size[0])
    left, right, across = _neighbours(pixels.shape[1], size[1])
    result = np.empty((*size, pixels.shape[2]), pixels.dtype)
    for start in range(0, size[0], 64):  # in bands, to keep the float copies small
        band = slice(start, start + 64)
        first = top[band][0]
        rows = pixels[first : bottom[band][-1] + 1].astype(np.float32)
        near = rows.take(left, 1)
        rows = near + (rows.take(right, 1) - near) * across[:, None]
        upper = rows[top[band] - first]
        result[band] = upper + (rows[bottom[band] - first] - upper) * down[band, None, None]
    return result


def _neighbours(old: int, new: int) -> tuple[Pixels, Pixels, Pixels]:
    step = np.float32(old - 1) / np.float32(new - 1) if new > 1 else np.float32(0)
    position = np.arange(new, dtype=np.float32) * step
    before = np.floor(position)
    lower = np.minimum(before.astype(np.intp), old - 1)
    return lower, np.minimum(lower + 1, old - 1), position - before
