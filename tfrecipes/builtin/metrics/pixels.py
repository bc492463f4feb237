from dataclasses import dataclass

from tfrecipes.imaging import metrics
from tfrecipes.imaging.formats import Pixels


@dataclass(frozen=True)
class Ssim:
    """Structural similarity, up to 1."""

    def score(self, reference: Pixels, pixels: Pixels) -> float:
        return metrics.ssim(reference, pixels)


@dataclass(frozen=True)
class Psnr:
    """Peak signal-to-noise ratio, in decibels."""

    def score(self, reference: Pixels, pixels: Pixels) -> float:
        return metrics.psnr(reference, pixels)
