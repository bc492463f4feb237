"""Keeps a sample's aligned images in step with its main image through the transforms.

`Sample`'s methods already move them. What is left is to give them a transform's other effects,
such as a change of colour, without letting it choose a geometry of their own.
"""

from collections.abc import Callable

from tfrecipes.base.errors import DataError
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample, has_constant_ratio


def with_aligned_transformed(
    before: Sample, after: Sample, transform: Callable[[Sample], Sample], name: str
) -> Sample:
    """Return `after`, which `transform` made of `before`, with its aligned images transformed too.

    Raises `DataError` if the transform, which is called `name`, changes their size ratio.
    """
    others = dict(after.others)
    for key, other in before.others.items():
        if not other.is_aligned or key not in others:
            continue
        if others[key] is not other and _has_same_pixels(before.image, after.image):
            continue  # the transform only moved the main image, and this one has followed
        alone = transform(other)
        if after.image is before.image and _has_same_pixels(other.image, alone.image):
            continue  # as when the main image already has the size that a resize asks for
        sizes = (before.image.size, other.image.size), (after.image.size, alone.image.size)
        if not has_constant_ratio(sizes):
            raise DataError(
                f"{key} cannot keep its size ratio, since {name} changes both pixels and size",
                "resize or crop in a transform of its own, or add schema.aligned=false",
            )
        others[key] = alone.replace(is_aligned=True)
    return after.replace(others=others)


def _has_same_pixels(one: Image, other: Image) -> bool:
    """Return whether two images differ in their geometry at most."""
    is_same_colour = (one.channels, one.to_srgb) == (other.channels, other.to_srgb)
    return one.source is other.source and is_same_colour
