"""Transforms that change pixels: `resize`, `center_crop` and `color`."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.imaging.formats import Size
from tfrecipes.imaging.geometry import as_pair
from tfrecipes.model.sample import Sample


@dataclass(frozen=True)
class Resize:
    """Scale images. Boxes, masks, points and areas follow."""

    size: int | tuple[int, int] | None = None
    """A number or [height,width]; 256 if neither it nor `factor` is given."""
    mode: Literal["shorter", "longer", "exact", "crop", "pad"] | None = None
    """How the image meets `size`. Unset: `shorter` for a number, `exact` for a pair."""
    factor: float | None = None
    """Multiplies both sides, rounding down. It takes the place of `size` and `mode`."""
    upscale: bool = True
    """When false, nothing is enlarged."""
    filter: Literal["bicubic", "lanczos", "bilinear", "box", "nearest", "tf1"] = "bicubic"
    """`tf1` is TensorFlow 1's align-corners bilinear; the first four are antialiased."""
    fill: int = 0
    """Grey level of the padding."""
    mask_fill: int = 0
    """Value of the padding in class masks. DeepLab ignores 255."""

    ignores_rng: ClassVar = True
    alternatives: ClassVar = (("factor",), ("size", "mode"))
    unmoved_warning: ClassVar = (
        "resize changed no image: each has its target size already, "
        "or is smaller under resize.upscale=false"
    )

    def __post_init__(self) -> None:
        if self.factor is not None and (self.size is not None or self.mode is not None):
            raise ConfigError("factor cannot be combined with size or mode", "give one of them")
        if self.factor is not None and not 0 < self.factor < math.inf:
            raise ConfigError(f"factor must be above 0, not {self.factor:g}")
        if self.size is not None and min(as_pair(self.size)) < 1:
            raise ConfigError("size must be at least 1")
        if isinstance(self.size, tuple) and self.mode in ("shorter", "longer"):
            hint = "use resize.mode=exact, crop or pad with [height,width]"
            raise ConfigError(f"mode={self.mode} takes one number as its size", hint)
        if not (0 <= self.fill <= 255 and 0 <= self.mask_fill <= 255):
            raise ConfigError("fill and mask_fill run from 0 to 255")

    def __call__(self, sample: Sample, rng: object) -> Sample:
        target = as_pair(self.size or 256)
        mode = self.mode or ("exact" if isinstance(self.size, tuple) else "shorter")
        size = _scaled_size(sample.image.size, target, mode, self.factor, self.upscale)
        sample = sample.resize(size, self.filter)
        if self.mode == "crop":
            return _crop_center(sample, target)
        if self.mode == "pad":
            height, width = sample.image.size
            top, left = (target[0] - height) // 2, (target[1] - width) // 2
            return sample.crop(-top, -left, target, self.fill, self.mask_fill)
        return sample


@lru_cache(4096)  # most datasets have few sizes
def _scaled_size(size: Size, target: Size, mode: str, factor: float | None, upscale: bool) -> Size:
    """Return an image's size after scaling, and before any crop or padding to `target`."""
    height, width = size
    if factor is not None:
        factor = factor if upscale else min(factor, 1)
        # The margin keeps 100 × 0.29 from falling to 28.
        return max(1, int(height * factor + 1e-9)), max(1, int(width * factor + 1e-9))
    if mode == "exact":
        return target if upscale else (min(target[0], height), min(target[1], width))
    height_needs_more = target[0] * width >= target[1] * height  # than the width, as a factor
    covers_target = mode in ("shorter", "crop")
    by_height = height_needs_more if covers_target else not height_needs_more
    new, old = (target[0], height) if by_height else (target[1], width)
    if new >= old and not upscale:
        return size
    return _rounded_ratio(height * new, old), _rounded_ratio(width * new, old)


def _rounded_ratio(numerator: int, denominator: int) -> int:
    return max(1, (2 * numerator + denominator) // (2 * denominator))


@dataclass(frozen=True)
class CenterCrop:
    """Keep the middle of each image. Objects that fall outside it are left out."""

    size: int | tuple[int, int] | None = None
    """A number or [height,width]. Unset: the largest square. A smaller image is not padded."""
    fraction: float | None = None
    """Share of each side to keep, such as 0.875. It takes the place of `size`."""

    alternatives: ClassVar = (("fraction",), ("size",))

    def __post_init__(self) -> None:
        if self.size is not None and self.fraction is not None:
            raise ConfigError("fraction cannot be combined with size", "give one of them")
        if self.size is not None and min(as_pair(self.size)) < 1:
            raise ConfigError("size must be at least 1")
        if self.fraction is not None and not 0 < self.fraction <= 1:
            raise ConfigError("fraction must be above 0 and at most 1")

    def __call__(self, sample: Sample, rng: object) -> Sample:
        height, width = sample.image.size
        if self.fraction:
            size = max(1, round(height * self.fraction)), max(1, round(width * self.fraction))
            return _crop_center(sample, size)
        return _crop_center(sample, as_pair(self.size or min(height, width)))


def _crop_center(sample: Sample, largest: Size) -> Sample:
    height, width = sample.image.size
    size = min(largest[0], height), min(largest[1], width)
    return sample.crop((height - size[0]) // 2, (width - size[1]) // 2, size)


@dataclass(frozen=True)
class Color:
    """Give every image the same channels and colours. Lost alpha is laid on `background`."""

    mode: Literal["rgb", "gray", "grey", "rgba", "keep"] = "rgb"
    """The channels to have."""
    profile: Literal["srgb"] | None = None
    """`srgb` applies an embedded colour profile. Images without one are taken to be sRGB."""

    ignores_rng: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        image = sample.image.in_srgb() if self.profile else sample.image
        if self.mode != "keep":
            image = image.with_channels({"rgb": 3, "rgba": 4}.get(self.mode, 1))
        return sample.replace(image=image)
