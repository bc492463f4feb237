"""The transforms that take a few lines each."""

from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, Drop
from tfrecipes.builtin.transforms.resize import as_pair
from tfrecipes.model.images.likeness import is_blank
from tfrecipes.model.sample import Sample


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
        else:
            wanted = as_pair(self.size or min(height, width))
            size = min(wanted[0], height), min(wanted[1], width)
        return sample.crop((height - size[0]) // 2, (width - size[1]) // 2, size)


@dataclass(frozen=True)
class Filter:
    """Drop images by their size or shape, or for being blank."""

    min_size: int | None = None
    """Smallest shorter side to keep."""
    max_size: int | None = None
    """Largest longer side to keep."""
    max_aspect: float | None = None
    """Largest ratio of the longer side to the shorter."""
    drop_blank: bool = False
    """Drop images of one colour, and wholly transparent ones."""

    def __post_init__(self) -> None:
        if self.max_aspect is not None and self.max_aspect < 1:
            raise ConfigError("max_aspect is the longer side over the shorter, so at least 1")

    def __call__(self, sample: Sample, rng: object) -> Sample:
        shorter, longer = sorted(sample.image.size)
        if self.min_size is not None and shorter < self.min_size:
            raise Drop(f"shorter side under {self.min_size}")
        if self.max_size is not None and longer > self.max_size:
            raise Drop(f"longer side over {self.max_size}")
        if self.max_aspect is not None and longer > shorter * self.max_aspect:
            raise Drop(f"aspect ratio over {self.max_aspect:g}")
        if self.drop_blank and is_blank(sample.image):
            raise Drop("blank")
        return sample
