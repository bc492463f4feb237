"""The contract of a transform."""

import numpy as np

from tfrecipes.base.errors import DataError, Drop, describe
from tfrecipes.contracts.transform import Transform
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.testing._common import content, require, scene, workers_copy

_SEEDS = range(16)
_BLUR = 2  # pixels on each side of an edge that resampling may blend


def check_transform(transform: Transform, *, size: Size = (240, 320)) -> None:
    """Check that it repeats itself, takes any image, and moves annotations with the pixels.

    It runs on a patch in an image of `size`, which at least one of 16 seeds must leave visible.
    """
    copy = workers_copy(transform, "transform")
    sample = scene(size)
    before = content(sample)
    results = [_apply(transform, sample, seed) for seed in _SEEDS]
    require(content(sample) == before, "it changed its argument: return a new sample")
    for seed in reversed(_SEEDS):  # in another order, as workers meet samples in any
        require(
            content(_apply(copy, sample, seed)) == content(results[seed]),
            "the same sample and seed gave two results: take all randomness from rng",
        )
    checked = [_check_annotations(result) for result in results if result is not None]
    require(any(checked), f"nothing of a {size} image was left to check: give another size")
    for shape in ((1, 1, 3), (*size, 1), (*size, 4), (3, 200, 3)):
        try:
            result = _apply(copy, Sample(Image.from_array(np.full(shape, 99, np.uint8))), 0)
            content(result)  # makes the changes that are still pending
        except DataError:
            continue
        except Exception as error:
            message = f"it fails on a bare image of shape {shape}: {describe(error)}"
            raise AssertionError(message) from error


def _apply(transform: Transform, sample: Sample, seed: int) -> Sample | None:
    try:
        result = transform(sample, np.random.default_rng(seed))
    except Drop:
        return None
    require(isinstance(result, Sample), f"it returned {type(result).__name__}, not a Sample")
    return result


def _check_annotations(sample: Sample) -> bool:
    """Whether enough of the patch was left to tell."""
    objects = sample.objects
    if objects is None or "mask" not in sample.masks or "centre" not in sample.points:
        raise AssertionError("it lost boxes, masks or points: start from sample.replace")
    if not len(objects):
        return False
    height, width = sample.image.size
    scale = np.array([width, height] * 2)
    box = objects.boxes[0] * scale
    if min(box[2:] - box[:2]) < 4 * _BLUR:
        return False
    advice = "did not follow the pixels: move them with sample.resize, crop or turn"
    require(_fits_patch(sample.image.pixels(), box), f"boxes {advice}")
    require(objects.masks, "it lost the masks of the objects")
    for mask in (sample.masks["mask"], *(objects.masks or ())[:1]):
        rows, columns = np.nonzero(mask.pixels()[..., 0] == 1)
        require(mask.size == sample.image.size and len(rows), f"masks {advice}")
        extent = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        require(np.abs(extent - box).max() <= _BLUR, f"masks {advice}")
    point = sample.points["centre"][0] * scale[:2]
    cropped_out = (point < 0).any() or (point > scale[:2]).any()
    require(cropped_out or ((box[:2] <= point) & (point <= box[2:])).all(), f"points {advice}")
    return True


def _fits_patch(pixels: Pixels, box: Pixels) -> bool:
    """Whether the box holds one colour and is ringed by another, whatever colours they now are."""
    rows, columns = np.mgrid[0 : pixels.shape[0], 0 : pixels.shape[1]] + 0.5
    beyond = np.max([box[0] - columns, box[1] - rows, columns - box[2], rows - box[3]], axis=0)
    inside = pixels[beyond < -_BLUR].astype(float)
    ring = pixels[(beyond > _BLUR) & (beyond < 3 * _BLUR)].astype(float)
    if not len(ring):  # the patch fills the image
        return True
    patch, ground = np.median(inside, axis=0), np.median(ring, axis=0)

    def share_of_patch(colours: Pixels) -> float:
        nearer = np.abs(colours - patch).sum(axis=1) < np.abs(colours - ground).sum(axis=1)
        return float(nearer.mean())

    return share_of_patch(inside) > 0.8 and share_of_patch(ring) < 0.1
