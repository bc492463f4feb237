import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from tfrecipes.base.errors import ConfigError
from tfrecipes.imaging.formats import Size
from tfrecipes.model.sample import Sample


def as_pair(size: int | tuple[int, int]) -> Size:
    return (size, size) if isinstance(size, int) else size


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
        sample = sample.resize(self._scaled(sample.image.size, target), self.filter)
        height, width = sample.image.size
        if self.mode == "crop":
            size = min(target[0], height), min(target[1], width)
            return sample.crop((height - size[0]) // 2, (width - size[1]) // 2, size)
        if self.mode == "pad":
            top, left = (target[0] - height) // 2, (target[1] - width) // 2
            return sample.crop(-top, -left, target, self.fill, self.mask_fill)
        return sample

    def _scaled(self, size: Size, target: Size) -> Size:
        height, width = size
        if self.factor is not None:
            factor = self.factor if self.upscale else min(self.factor, 1)
            # The margin keeps 100 × 0.29 from falling to 28.
            return max(1, int(height * factor + 1e-9)), max(1, int(width * factor + 1e-9))
        mode = self.mode or ("exact" if isinstance(self.size, tuple) else "shorter")
        if mode == "exact":
            return target if self.upscale else (min(target[0], height), min(target[1], width))
        cover = mode in ("shorter", "crop")
        by_height = (target[0] * width >= target[1] * height) == cover
        new, old = (target[0], height) if by_height else (target[1], width)
        if new >= old and not self.upscale:
            return size
        return _nearest(height * new, old), _nearest(width * new, old)


def _nearest(numerator: int, denominator: int) -> int:
    return max(1, (2 * numerator + denominator) // (2 * denominator))
