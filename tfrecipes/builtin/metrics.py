"""The built-in metrics, which compare pixels before and after encoding."""

from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.imaging import metrics
from tfrecipes.imaging.formats import Pixels


@dataclass(frozen=True)
class Ssim:
    """Structural similarity to the pixels before encoding, up to 1."""

    levels: ClassVar = (0.99, 0.97, 0.95, 0.9)

    def score(self, reference: Pixels, result: Pixels) -> float:
        return metrics.ssim(reference, result)


@dataclass(frozen=True)
class Psnr:
    """Peak signal-to-noise ratio to the pixels before encoding, up to 100 decibels."""

    levels: ClassVar = (45, 40, 35, 30)

    def score(self, reference: Pixels, result: Pixels) -> float:
        return metrics.psnr(reference, result)
