from dataclasses import dataclass
from typing import ClassVar, Literal

from tfrecipes.model.sample import Sample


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
