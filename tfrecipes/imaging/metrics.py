"""Computes PSNR and SSIM, as scikit-image defines them by default."""

import math

import numpy as np

from tfrecipes.imaging import opencv
from tfrecipes.imaging.color import full_scale
from tfrecipes.imaging.formats import Pixels

IDENTICAL = 100.0  # dB, in place of infinity, which no mean and no JSON file can hold
_WINDOW = 7
_BAND = 2**16  # values at a time, which the processor's cache can hold


def psnr(reference: Pixels, pixels: Pixels) -> float:
    """Return the peak signal-to-noise ratio in decibels, at most `IDENTICAL`."""
    if _are_equal(reference, pixels):
        return IDENTICAL
    difference = np.subtract(reference, pixels, dtype=np.float32)
    error = np.square(difference, out=difference).mean(dtype=np.float64)
    return min(IDENTICAL, 10 * math.log10(full_scale(reference) ** 2 / error))


def ssim(reference: Pixels, pixels: Pixels) -> float:
    """Return the mean SSIM over all channels and 7×7 windows. A tiny image gets smaller ones."""
    if _are_equal(reference, pixels):
        return 1.0
    window = max(side for side in range(1, _WINDOW + 1, 2) if side <= min(reference.shape[:2]))
    band = max(4 * _WINDOW, _BAND // reference[0].size)
    total, count = 0.0, 0
    for top in range(0, len(reference) - window + 1, band):
        rows = slice(top, top + band + window - 1)
        scores = _ssim_map(reference[rows], pixels[rows], window)
        total, count = total + float(scores.sum(dtype=np.float64)), count + scores.size
    return total / count


def _are_equal(reference: Pixels, pixels: Pixels) -> bool:
    return np.array_equal(reference, pixels, equal_nan=reference.dtype.kind == "f")


def _ssim_map(x: Pixels, y: Pixels, window: int) -> Pixels:
    """Return each window's SSIM. Using the images' sum and difference keeps float32 accurate."""

    def moments(values: Pixels) -> tuple[Pixels, Pixels]:
        """Return the square of each window's mean, and its variance."""
        blur, box = opencv.library().blur, (window, window)
        squared_mean = np.square(blur(values, box))
        return squared_mean, blur(np.square(values), box) - squared_mean

    level, variance = moments(np.add(x, y, dtype=np.float32))
    shift, noise = moments(np.subtract(x, y, dtype=np.float32))
    biased = max(1, window**2 - 1) / window**2
    c1, c2 = 2 * (0.01 * full_scale(x)) ** 2, 2 * (0.03 * full_scale(x)) ** 2 * biased
    level += c1
    variance += c2
    scores = (level - shift) / (level + shift) * ((variance - noise) / (variance + noise))
    edge = window // 2
    return np.asarray(scores[edge : len(x) - edge, edge : x.shape[1] - edge])
