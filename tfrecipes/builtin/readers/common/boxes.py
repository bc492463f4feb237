"""Boxes as annotation files give them, checked against their image."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import limits
from tfrecipes.base.notes import note
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.boxes import Corners, clip_boxes
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects


def in_frame(image: Image, stated: Size | None) -> tuple[Image, Size]:
    """The image as its annotator saw it, and the size that the coordinates refer to.

    The stated size tells whether that was before or after EXIF rotation. Where it cannot, it
    was after, as a viewer shows it.
    """
    upright = image.upright()
    if stated is None or stated == upright.size:
        return upright, upright.size
    if stated == image.size:
        return image, stated
    (height, width), (true_height, true_width) = stated, upright.size
    if height * width > (most := limits.get().pixels):
        raise DataError(
            f"its annotation says {width:,}×{height:,}, over the limit of {most:,} pixels",
            "mend the annotation; if it is sound, raise max_pixels",
        )
    if stated == upright.size[::-1]:
        raise DataError(
            f"its annotation says {width}×{height}, but the image is {true_width}×{true_height}: "
            "width and height look swapped",
            "mend the annotation, or turn the image back",
        )
    note("the annotation's size is not the image's, so boxes were scaled from the stated size")
    return upright, stated


def checked_objects(
    boxes: Sequence[Corners],
    size: Size,
    columns: Mapping[str, Any],
    areas: Sequence[float] | None = None,
    masks: Sequence[Image] | None = None,
    points: Mapping[str, Pixels] | None = None,
) -> Objects:
    """Relative boxes, clipped to the image. Inverted and empty ones are left out, and counted."""
    given = np.array(boxes, np.float64).reshape(-1, 4) / (size[::-1] * 2)
    given[np.isinf(given)] = np.nan  # an invalid box, not one to clip
    clipped, valid = clip_boxes(given, tolerance=1e-12)
    objects = Objects(
        clipped,
        columns,
        None if areas is None else np.array(areas, np.float64),
        masks,
        points or {},
    )
    return objects if valid.all() else objects.select(np.flatnonzero(valid).tolist())
