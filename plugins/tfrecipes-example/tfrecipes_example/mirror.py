from dataclasses import dataclass

from numpy.random import Generator

from tfrecipes import ConfigError, Sample


@dataclass(frozen=True)
class Mirror:
    """Swap left and right at random. Boxes, masks and points follow."""

    probability: float = 0.5
    """The share of images to mirror."""

    def __post_init__(self) -> None:
        if not 0 <= self.probability <= 1:
            raise ConfigError("probability runs from 0 to 1")

    def __call__(self, sample: Sample, rng: Generator) -> Sample:
        return sample.turn(2) if rng.random() < self.probability else sample
