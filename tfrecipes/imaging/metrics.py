"""PSNR and SSIM, as scikit-image defines them by default."""

import math

import numpy as np

from tfrecipes.imaging import opencv
from tfrecipes.imaging.color import full_scale
from tfrecipes.imaging.formats import Pixels

IDENTICAL = 100.0  # dB, in place of infinity, which no mean and no JSON file can hold
_WINDOW, _BAND = 7, 256


def psnr(reference: Pixels, pixels: Pixels) -> float:
    error = np.square(reference.astype(np.float32) - pixels).mean(dtype=np.float64)
    return (
        min(IDENTICAL, 10 * math.log10(full_scale(reference) ** 2 / error)) if error else IDENTICAL
    )


def ssim(reference: Pixels, pixels: Pixels) -> float:
    """The mean over all channels and all 7×7 windows. A tiny image gets a smaller window."""
    window = max(side for side in range(1, _WINDOW + 1, 2) if side <= min(reference.shape[:2]))
    total, count = 0.0, 0
    for top in range(0, len(reference) - window + 1, _BAND):  # in bands, to bound the memory
        rows = slice(top, top + _BAND + window - 1)
        scores = _scores(reference[rows], pixels[rows], window)
        total, count = total + float(scores.sum()), count + scores.size
    return total / count


def _scores(reference: Pixels, pixels: Pixels, window: int) -> Pixels:
    def mean(values: Pixels) -> Pixels:
        edge, blurred = window // 2, opencv.library().blur(values, (window, window))
        return np.asarray(blurred[edge : len(values) - edge, edge : values.shape[1] - edge])

    x, y = reference.astype(np.float64), pixels.astype(np.float64)
    mean_x, mean_y = mean(x), mean(y)
    unbiased = window**2 / max(1, window**2 - 1)
    variances = unbiased * (mean(x * x + y * y) - mean_x**2 - mean_y**2)
    covariance = unbiased * (mean(x * y) - mean_x * mean_y)
    c1, c2 = (0.01 * full_scale(reference)) ** 2, (0.03 * full_scale(reference)) ** 2
    brightness = (2 * mean_x * mean_y + c1) / (mean_x**2 + mean_y**2 + c1)
    return np.asarray(brightness * (2 * covariance + c2) / (variances + c2))
