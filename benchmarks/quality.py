"""How close each codec comes to Pillow's resize: `python -m benchmarks.quality PHOTOS`.

It needs tfrecipes-turbo.
"""

import logging
import statistics
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import tfrecipes
from benchmarks import inputs
from benchmarks.timing import against_pillow
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.metrics import psnr

Pairs = Iterable[tuple[Pixels, Pixels]]  # the ideal image, and the codec's

_CODECS = ("opencv", "turbo")
_ODD_SIZES = (255, 77)  # at which the last chroma sample covers half a block
_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def convert(source: Path, recipe: str, **settings: Any) -> tuple[int, Pairs]:
    """Run a recipe, and return its output's size and images."""
    output = Path(tempfile.mkdtemp(dir=source.parent))
    result = tfrecipes.run(recipe, input=source, output=output, **settings)
    filter = Image.Resampling.BILINEAR if recipe == "imagenet_upscale" else Image.Resampling.BICUBIC
    return result.bytes, against_pillow(source, output, filter)


def colour_error(pairs: Pairs) -> NDArray[np.float64]:
    """Return the mean error of red, green and blue, in levels."""
    errors = [(actual.astype(float) - ideal).mean(axis=(0, 1)) for ideal, actual in pairs]
    return np.asarray(np.mean(errors, axis=0))


def shift(pairs: Pairs) -> NDArray[np.float64]:
    """Return the shift in pixels, down and across, that best explains the error in Y, Cb and Cr.

    A small shift changes each pixel by the shift times the image's gradient there. This solves
    that by least squares, over all the images' pixels. Differences between neighbours understate
    a photo's gradient, so the result is high: a planted shift of 0.1 gives 0.13.
    """
    normal, target = np.zeros((3, 2, 2)), np.zeros((3, 2, 1))
    for ideal, actual in pairs:
        planes, result = (np.moveaxis(image @ _RGB_TO_YCBCR.T, 2, 0) for image in (ideal, actual))
        gradients = np.stack(np.gradient(planes, axis=(1, 2)), axis=1).reshape(3, 2, -1)
        normal += gradients @ gradients.transpose(0, 2, 1)
        target += gradients @ (planes - result).reshape(3, -1, 1)
    return np.asarray(np.linalg.solve(normal, target)[..., 0], np.float64)


def print_psnr(folder: Path, photos: list[bytes]) -> None:
    jobs = {
        "To shorter side 256, quality 90": ("imagenet_resize", photos),
        "Enlarged three times, quality 100": ("imagenet_upscale", photos[::8]),
        "12 megapixels to 256": ("imagenet_resize", inputs.twelve_megapixel(photos, 2)),
    }
    print("| Job | Images | PSNR, `opencv` | PSNR, `turbo` | Size, `turbo` over `opencv` |")
    print("|---|--:|--:|--:|--:|")
    for number, (title, (recipe, images)) in enumerate(jobs.items()):
        source = inputs.shards(folder / f"job{number}", images, len(images), 1)
        sizes, results = zip(*(convert(source, recipe, codec=c) for c in _CODECS), strict=True)
        scores = [f"{statistics.mean(psnr(*pair) for pair in pairs):.2f}" for pairs in results]
        figures = f"{len(images)} | {' | '.join(scores)} | {sizes[1] / sizes[0]:.2f}"
        print(f"| {title} | {figures} |", flush=True)


def print_biases(folder: Path, photos: list[bytes]) -> None:
    source = inputs.shards(folder / "biases", photos, len(photos), 1)
    print("\n| Codec | Size | Mean error of R, G, B | Larger shift of Y, Cb, Cr, in pixels |")
    print("|---|--:|--:|--:|")
    for codec in _CODECS:
        for size in _ODD_SIZES:
            pairs = list(convert(source, "imagenet_resize", codec=codec, resize={"size": size})[1])
            errors = ", ".join(f"{error:+.3f}" for error in colour_error(pairs))
            shifts = ", ".join(f"{pixels:.3f}" for pixels in np.abs(shift(pairs)).max(axis=1))
            print(f"| {codec} | {size} | {errors} | {shifts} |", flush=True)


def main(source: Path) -> None:
    logging.disable(logging.WARNING)  # every job would repeat the same ones about the photos
    photos = inputs.read_photos(source)[:200]
    with tempfile.TemporaryDirectory() as folder:
        print_psnr(Path(folder), photos)
        print_biases(Path(folder), photos)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
