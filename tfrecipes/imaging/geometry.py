"""Defines the geometry steps (resize, crop, flip or rotate), and resamples pixels.

Each step moves pixels, points and masks alike. Points are (x, y), from 0 to 1. Resampling is
antialiased, with half-pixel centres, as Pillow's is.
"""

import functools
import threading
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.imaging import opencv
from tfrecipes.imaging.color import cast, full_scale
from tfrecipes.imaging.formats import TURNS, Box, Pixels, Size, apply_orientation

ANTIALIASED = ("bicubic", "lanczos", "bilinear", "box")
FILTERS = (*ANTIALIASED, "nearest", "tf1")

_thread_state = threading.local()

Extent = tuple[float, float]  # height and width, in source pixels


class Scale(NamedTuple):
    """A resize to `size`."""

    size: Size
    filter: str
    corrects: bool = False  # whether it overrides the size of a preceding `Scale`

    def size_after(self, size: Size) -> Size:
        return self.size

    def move_pixels(self, pixels: Pixels, alpha: bool) -> Pixels:
        return resample(pixels, self.size, self.filter, alpha=alpha)

    def move_points(self, points: Pixels, size: Size) -> Pixels:
        return points

    def for_mask(self, image: Size, mask: Size) -> "Scale":
        """Return the matching step for a mask, which may have another size than its image."""
        height, width = _to_mask_pixels(self.size, image, mask)
        return Scale((max(1, height), max(1, width)), "nearest", self.corrects)

    def for_aligned(self, image: Size, other: Size) -> "Scale":
        """Return the matching step for another image of the same scene."""
        return self._replace(size=self.for_mask(image, other).size)


class Window(NamedTuple):
    """A crop, which pads where it reaches past the image."""

    corner: tuple[int, int]  # top, left
    size: Size
    fill: int = 0
    mask_fill: int = 0

    def is_inside(self, size: Size) -> bool:
        """Return whether the window needs no padding in an image of this size."""
        (top, left), (height, width) = self.corner, self.size
        return 0 <= top <= size[0] - height and 0 <= left <= size[1] - width

    def size_after(self, size: Size) -> Size:
        return self.size

    def move_pixels(self, pixels: Pixels, alpha: bool) -> Pixels:
        (top, left), (height, width) = self.corner, self.size
        inside = pixels[max(top, 0) : max(top + height, 0), max(left, 0) : max(left + width, 0)]
        if inside.shape[:2] == self.size:
            return inside
        canvas = np.full((height, width, pixels.shape[2]), self.fill, pixels.dtype)
        if alpha:
            canvas[..., -1] = full_scale(pixels)
        row, column = max(-top, 0), max(-left, 0)
        canvas[row : row + inside.shape[0], column : column + inside.shape[1]] = inside
        return canvas

    def move_points(self, points: Pixels, size: Size) -> Pixels:
        return np.asarray((points * size[::-1] - self.corner[::-1]) / self.size[::-1])

    def for_mask(self, image: Size, mask: Size) -> "Window":
        height, width = _to_mask_pixels(self.size, image, mask)
        corner = _to_mask_pixels(self.corner, image, mask)
        return Window(corner, (max(1, height), max(1, width)), self.mask_fill)

    def for_aligned(self, image: Size, other: Size) -> "Window":
        (top, left), size, *_ = self.for_mask(image, other)
        if self.is_inside(image):  # rounding must not pad it
            top, left = min(top, other[0] - size[0]), min(left, other[1] - size[1])
        return self._replace(corner=(top, left), size=size)


class Turn(NamedTuple):
    """The flip or quarter turn that makes an image of this EXIF orientation upright."""

    orientation: int

    def size_after(self, size: Size) -> Size:
        return (size[1], size[0]) if TURNS[self.orientation][0] else size

    def move_pixels(self, pixels: Pixels, alpha: bool) -> Pixels:
        if self.orientation == 2 and pixels.dtype == np.uint8 and pixels.shape[2] in (3, 4):
            # Copying a mirrored view goes byte by byte, and takes 30 times as long.
            return np.asarray(opencv.library().flip(pixels, 1))
        return apply_orientation(pixels, self.orientation)

    def move_points(self, points: Pixels, size: Size) -> Pixels:
        transpose, *flips = TURNS[self.orientation]
        points = points[..., ::-1] if transpose else points
        return np.where(flips, 1 - points, points)

    def for_mask(self, image: Size, mask: Size) -> "Turn":
        return self

    def for_aligned(self, image: Size, other: Size) -> "Turn":
        return self


# The repr of a step goes into hashes, so renaming a step or a field changes what jobs write.
GeometryOp = Scale | Window | Turn


def as_pair(size: int | tuple[int, int]) -> Size:
    """Return a size setting as height and width."""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def with_longer_side(size: Size, side: int) -> Size:
    """Return the size of a thumbnail that has the same shape, and `side` as its longer side."""
    scale = side / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _to_mask_pixels(pair: tuple[int, int], image: Size, mask: Size) -> tuple[int, int]:
    """Convert (y, x) from the pixels of an image to those of its mask."""
    return round(pair[0] * mask[0] / image[0]), round(pair[1] * mask[1] / image[1])


def as_crop_and_scale(steps: tuple[GeometryOp, ...], size: Size) -> tuple[Box, str] | None:
    """Collapse the steps into one crop box, in source pixels, and one resampling filter.

    Return None unless the steps are crops and at most one scale. `size` is that of the source.
    """
    top = left = 0.0
    down = across = 1.0  # source pixels to one of the result
    filter = ""
    for step in steps:
        if isinstance(step, Scale) and not filter:
            down, across, filter = size[0] / step.size[0], size[1] / step.size[1], step.filter
        elif isinstance(step, Window) and step.is_inside(size):
            top, left = top + step.corner[0] * down, left + step.corner[1] * across
        else:
            return None
        size = step.size
    # Rounding keeps a box that ends with the image from missing its edge by 1e-13.
    bottom, right = round(top + size[0] * down, 8), round(left + size[1] * across, 8)
    return (top, left, bottom, right), filter or "bicubic"


def append_step(steps: tuple[GeometryOp, ...], step: GeometryOp) -> tuple[GeometryOp, ...]:
    """Append a step. A scale goes before a trailing turn, so that a JPEG can decode smaller.

    A crop within a crop becomes one, so that padding which is cut off again is never made.
    """
    if steps and isinstance(outer := steps[-1], Window) and isinstance(step, Window):
        if step.is_inside(outer.size):
            corner = outer.corner[0] + step.corner[0], outer.corner[1] + step.corner[1]
            return (*steps[:-1], outer._replace(corner=corner, size=step.size))
        return (*steps, step)
    if steps and isinstance(step, Scale):
        last = steps[-1]
        if isinstance(last, Turn):
            return (*append_step(steps[:-1], step._replace(size=last.size_after(step.size))), last)
        if isinstance(last, Scale) and step.corrects:
            return (*steps[:-1], last._replace(size=step.size))
    return (*steps, step)


def resample(
    pixels: Pixels, size: Size, filter: str, *, alpha: bool = False, extent: Extent | None = None
) -> Pixels:
    """Resize pixels to `size`.

    With `alpha`, colours are weighted by the last channel, which avoids dark fringes.
    `extent` is the part of `pixels` that the image covers: after a reduced decode, the last row
    and column may be partial.
    """
    height, width, channels = pixels.shape
    extent = extent or (height, width)
    if filter == "nearest":
        return pixels.take(_nearest_indices(height, size[0]), 0).take(
            _nearest_indices(width, size[1]), 1
        )
    if filter == "tf1":
        return _resample_tf1(pixels, size)
    if pixels.dtype != np.uint8 or not (alpha or channels in (1, 3)):
        return _resample_by_channel(pixels, size, filter, alpha, extent)
    if filter == "bilinear" and not alpha and size[0] >= height and size[1] >= width:
        # Enlarging needs no antialiasing, and OpenCV's bilinear is the quickest.
        return np.atleast_3d(np.asarray(opencv.library().resize(pixels, size[::-1])))
    return _simd_resampler()(pixels, size, filter, alpha, extent)


def jpeg_reduction(old: Size, new: Size, filter: str) -> int:
    """Return the factor by which a JPEG may shrink as it is decoded: 1, 2, 4 or 8.

    Keeping twice the target size loses nothing visible.
    """
    max_reduction = min(old[0] / new[0], old[1] / new[1]) / 2
    if max_reduction < 2 or filter not in ANTIALIASED:
        return 1
    return 8 if max_reduction >= 8 else 4 if max_reduction >= 4 else 2


def resample_reduced(pixels: Pixels, full: Size, reduce: int, size: Size, filter: str) -> Pixels:
    """Resize an image whose size is `full`, but which was decoded `reduce` times smaller."""
    extent = min(full[0] / reduce, pixels.shape[0]), min(full[1] / reduce, pixels.shape[1])
    return resample(pixels, size, filter, extent=extent)


def resampler_name() -> str:
    """Return the name of the distribution that resamples 8-bit images on this machine."""
    return "cykooz.resizer" if find_spec("cykooz_resizer") else "pic-scale"


@functools.cache
def _simd_resampler() -> Callable[[Pixels, Size, str, bool, Extent], Pixels]:
    return _resample_cykooz if resampler_name() == "cykooz.resizer" else with_pic_scale


@functools.lru_cache(256)
def _cykooz(filter: str, alpha: bool, channels: int, crop: Extent | None) -> tuple[Any, Any, Any]:
    """Return cykooz.resizer, with its pixel type and its options for one kind of resize."""
    import cykooz_resizer as lib

    kinds, types = lib.FilterType, lib.PixelType
    filters = (kinds.catmull_rom, kinds.lanczos3, kinds.bilinear, kinds.box)
    algorithm = lib.ResizeAlg.convolution(filters[ANTIALIASED.index(filter)])
    box = None if crop is None else lib.CropBox(0, 0, crop[1], crop[0])
    pixel_type = (types.U8, types.U8x2, types.U8x3, types.U8x4)[channels - 1]
    return lib, pixel_type, lib.ResizeOptions(algorithm, alpha, box)


def _resample_cykooz(
    pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent
) -> Pixels:
    height, width, channels = pixels.shape
    crop = None if extent == (height, width) else extent
    lib, pixel_type, options = _cykooz(filter, alpha, channels, crop)
    source = lib.ImageData(width, height, pixel_type, pixels.tobytes())
    target = lib.ImageData(size[1], size[0], pixel_type)
    if not hasattr(_thread_state, "resizer"):
        _thread_state.resizer = lib.Resizer()  # it keeps its working buffer between images
    _thread_state.resizer.resize(source, target, options)
    return np.ndarray((*size, channels), np.uint8, target.get_buffer())


def with_pic_scale(pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent) -> Pixels:
    """Resample with pic-scale, which stands in where cykooz.resizer has no wheel."""
    import pic_scale

    from tfrecipes.imaging.pillow import to_pillow

    image = to_pillow(pixels)
    kinds = {"bicubic": pic_scale.Resampling.BICUBIC, "lanczos": pic_scale.Resampling.LANCZOS}
    # Its bilinear and box filters are not Pillow's, and it cannot take part of a pixel.
    if filter in kinds and extent == pixels.shape[:2]:
        return np.atleast_3d(np.asarray(pic_scale.resize(image, size[::-1], kinds[filter])))
    return np.atleast_3d(_resample_pillow(image, size, filter, extent))


def _resample_pillow(image: Any, size: Size, filter: str, extent: Extent) -> Pixels:
    from PIL import Image

    kind = Image.Resampling[filter.upper()]
    return np.asarray(image.resize(size[::-1], kind, (0, 0, extent[1], extent[0])))


def _resample_by_channel(
    pixels: Pixels, size: Size, filter: str, alpha: bool, extent: Extent
) -> Pixels:
    """Resample any number type and any count of channels, as 32-bit floats."""
    from PIL import Image

    planes = [pixels[..., c].astype(np.float32) for c in range(pixels.shape[2])]
    if alpha:
        planes[:-1] = [plane * planes[-1] for plane in planes[:-1]]
    scaled = np.dstack([_resample_pillow(Image.fromarray(p), size, filter, extent) for p in planes])
    if alpha:
        scaled[..., :-1] /= np.maximum(scaled[..., -1:], 1e-3)
    elif pixels.dtype != np.uint8:
        # Bicubic and Lanczos overshoot, and only 8-bit values have a range to stop them.
        scaled = np.clip(scaled, np.nanmin(pixels), np.nanmax(pixels))
    return cast(scaled, pixels.dtype)


def _nearest_indices(old: int, new: int) -> Pixels:
    """Return the source index under the centre of each new row or column."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def _resample_tf1(pixels: Pixels, size: Size) -> Pixels:
    """Resample as TensorFlow 1's bilinear does with `align_corners=True`, and truncate."""
    top, bottom, down = _tf1_neighbours(pixels.shape[0], size[0])
    left, right, across = _tf1_neighbours(pixels.shape[1], size[1])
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


def _tf1_neighbours(old: int, new: int) -> tuple[Pixels, Pixels, Pixels]:
    """Return the two source indices for each new row or column, and the second one's weight."""
    step = np.float32(old - 1) / np.float32(new - 1) if new > 1 else np.float32(0)
    position = np.arange(new, dtype=np.float32) * step
    before = np.floor(position)
    lower = np.minimum(before.astype(np.intp), old - 1)
    return lower, np.minimum(lower + 1, old - 1), position - before
