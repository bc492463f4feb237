from dataclasses import dataclass
from typing import Literal

from tfrecipes.model.sample import Sample


@dataclass(frozen=True)
class Color:
    """Give every image the same channels. Transparency that must go is laid on `background`."""

    mode: Literal["rgb", "gray", "grey", "rgba"] = "rgb"
    """The channels to have."""

    def __call__(self, sample: Sample, rng: object) -> Sample:
        channels = {"rgb": 3, "rgba": 4}.get(self.mode, 1)
        return sample.replace(image=sample.image.with_channels(channels))
