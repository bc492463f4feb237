from dataclasses import dataclass

from numpy.random import Generator

import tfrecipes


@dataclass(frozen=True)
class Posterize:
    """Keep only the highest bits of each value."""

    bits: int = 4
    """How many bits to keep."""

    def __call__(self, sample: tfrecipes.Sample, rng: Generator) -> tfrecipes.Sample:
        pixels = sample.image.pixels()
        lost = 8 * pixels.itemsize - self.bits
        return sample.with_pixels(pixels >> lost << lost)


tfrecipes.registry.add_transform("posterize", Posterize)
result = tfrecipes.run(transforms=["posterize"], posterize={"bits": 2}, format="png", workers=2)
print(result.records, "records in", result.output)
