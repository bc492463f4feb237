"""The three steps that all geometry is made of. Each moves pixels and points alike."""

from typing import NamedTuple

import numpy as np

from tfrecipes.imaging.color import full_scale
from tfrecipes.imaging.exif import TURNS, turn
from tfrecipes.imaging.formats import Box, Pixels, Size
from tfrecipes.imaging.resample import resample


class Scale(NamedTuple):
    size: Size
    filter: str
    corrects: bool = False  # takes the place of the scale just before it

    def size_after(self, size: Size) -> Size:
        return self.size

    def move_pixels(self, pixels: Pixels, alpha: bool) -> Pixels:
        return resample(pixels, self.size, self.filter, alpha=alpha)

    def move_points(self, points: Pixels, size: Size) -> Pixels:
        return points

    def for_mask(self, image: Size, mask: Size) -> "Scale":
        height, width = _in_proportion(self.size, image, mask)
        return Scale((max(1, height), max(1, width)), "nearest", self.corrects)


class Window(NamedTuple):
    """A crop. Where it reaches past the image, it pads."""

    corner: tuple[int, int]  # top, left
    size: Size
    fill: int = 0
    mask_fill: int = 0

    def is_inside(self, size: Size) -> bool:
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
        height, width = _in_proportion(self.size, image, mask)
        corner = _in_proportion(self.corner, image, mask)
        return Window(corner, (max(1, height), max(1, width)), self.mask_fill)


class Turn(NamedTuple):
    """A flip or quarter turn: what makes an image of this EXIF orientation upright."""

    orientation: int

    def size_after(self, size: Size) -> Size:
        return (size[1], size[0]) if TURNS[self.orientation][0] else size

    def move_pixels(self, pixels: Pixels, alpha: bool) -> Pixels:
        return turn(pixels, self.orientation)

    def move_points(self, points: Pixels, size: Size) -> Pixels:
        transpose, *flips = TURNS[self.orientation]
        points = points[..., ::-1] if transpose else points
        return np.where(flips, 1 - points, points)

    def for_mask(self, image: Size, mask: Size) -> "Turn":
        return self


Step = Scale | Window | Turn


def _in_proportion(pair: tuple[int, int], image: Size, mask: Size) -> tuple[int, int]:
    """A mask may be stored at another resolution than its image."""
    return round(pair[0] * mask[0] / image[0]), round(pair[1] * mask[1] / image[1])


def as_one_scale(steps: tuple[Step, ...], size: Size) -> tuple[Box, str] | None:
    """The part of an image of this size that the steps show, and the filter that scales it.

    None unless they are crops, and at most one scale.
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


def then(steps: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    """Append a step, keeping a scale ahead of a turn, where a reduced decode can serve it."""
    if steps and isinstance(step, Scale):
        last = steps[-1]
        if isinstance(last, Turn):
            return (*then(steps[:-1], step._replace(size=last.size_after(step.size))), last)
        if isinstance(last, Scale) and step.corrects:
            return (*steps[:-1], last._replace(size=step.size))
    return (*steps, step)
