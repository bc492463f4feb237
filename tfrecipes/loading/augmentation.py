"""Crops, resizes and flips a stream's samples, through the geometry of `Sample`."""

import math
import random
from fractions import Fraction
from typing import Literal, NamedTuple

from tfrecipes.base.notes import collecting
from tfrecipes.builtin.transforms.pixels import Resize
from tfrecipes.imaging.formats import Size
from tfrecipes.imaging.geometry import Scale
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample, map_images, moved

_FILTER: Literal["bilinear"] = "bilinear"  # antialiased, as in torchvision
_MIRRORED = 2  # the EXIF orientation
# The usual random resized crop.
_MIN_AREA, _MAX_ASPECT, _ATTEMPTS = 0.08, 4 / 3, 10
_MAX_DENOMINATOR = 16  # of the ratio between the sizes of aligned images


class Augmentation(NamedTuple):
    """The arguments `size`, `crop` and `flip` of a stream."""

    size: Size | None
    crop: Literal["center", "random"] | None
    flip: bool

    def apply(self, sample: Sample, seed: int) -> Sample:
        """Return the sample with its geometry changed, by draws that depend on `seed` alone."""
        rng = random.Random(seed)  # Python promises that `random()` stays the same
        is_flipped = rng.random() < 0.5 and self.flip
        if sample.others:
            others = sample.others.items()
            sample = sample.replace(
                others={k: o if o.is_aligned else self.apply(o, seed) for k, o in others}
            )
        if self.size:
            with collecting():  # a crop is meant to leave objects out
                sample = self._resized(sample, self.size, rng)
        return sample.turn(_MIRRORED) if is_flipped else sample

    def _resized(self, sample: Sample, size: Size, rng: random.Random) -> Sample:
        ratios = {
            name: size_ratios(sample.image.size, other.image.size)
            for name, other in sample.others.items()
            if other.is_aligned
        }
        if self.crop == "center":
            sample = Resize(size, "crop", filter=_FILTER)(sample, None)
        elif self.crop == "random":
            # The window must fall on whole pixels of the aligned images too.
            grid = math.lcm(*(ratio.denominator for pair in ratios.values() for ratio in pair))
            sample = sample.crop(*_random_window(sample.image.size, rng, grid))
        sample = _with_exact_size(sample, size)
        if not ratios:
            return sample
        others = dict(sample.others)
        for name, pair in ratios.items():
            others[name] = _with_exact_size(others[name], scaled_size(size, pair))
        return sample.replace(others=others)


def _with_exact_size(sample: Sample, size: Size) -> Sample:
    """Return the sample with its image and masks at `size`, so that they can be stacked."""
    if sample.image.size != size:
        sample = moved(sample, Scale(size, _FILTER, corrects=True))
    if not (sample.masks or sample.objects or sample.more_objects):
        return sample

    def fit(image: Image) -> Image:
        is_fitting = image.size == size or not image.is_mask
        return image if is_fitting else image.moved(Scale(size, "nearest", corrects=True))

    return map_images(sample.replace(others={}), fit).replace(others=sample.others)


def scaled_size(size: Size, ratios: tuple[Fraction, ...]) -> Size:
    """Return the size of an aligned image, given the main image's and their `size_ratios`."""
    return max(1, round(size[0] * ratios[0])), max(1, round(size[1] * ratios[1]))


def size_ratios(main: Size, other: Size) -> tuple[Fraction, ...]:
    """Return the simplest fractions that give an aligned image's height and width."""

    def simplest(main: int, other: int) -> Fraction:
        exact = Fraction(other, main)
        near = (exact.limit_denominator(limit) for limit in range(1, _MAX_DENOMINATOR + 1))
        return next((r for r in near if r and abs(r * main - other) < max(1.0, float(r))), exact)

    return tuple(map(simplest, main, other))


def _random_window(size: Size, rng: random.Random, grid: int) -> tuple[int, int, Size]:
    """Return the top, left and size of a random resized crop, as multiples of `grid`."""
    grid = grid if grid <= min(_MAX_DENOMINATOR, *size) else 1
    rows, columns = size[0] // grid, size[1] // grid
    for _ in range(_ATTEMPTS):
        area = rows * columns * (_MIN_AREA + (1 - _MIN_AREA) * rng.random())
        aspect = _MAX_ASPECT ** (2 * rng.random() - 1)
        height, width = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < height <= rows and 0 < width <= columns:
            top = int(rng.random() * (rows - height + 1))
            left = int(rng.random() * (columns - width + 1))
            break
    else:  # the image is so narrow that only its middle will do
        height = min(rows, round(columns * _MAX_ASPECT))
        width = min(columns, round(rows * _MAX_ASPECT))
        top, left = (rows - height) // 2, (columns - width) // 2
    return top * grid, left * grid, (height * grid, width * grid)
