"""Reduces samples to digests and signatures for finding duplicates, and detects blank images."""

import numpy as np

from tfrecipes.base.hashing import digest_bytes
from tfrecipes.base.notes import collecting
from tfrecipes.imaging.color import has_alpha
from tfrecipes.imaging.geometry import Scale
from tfrecipes.imaging.similarity import THUMBNAIL, signature
from tfrecipes.model.images.digests import image_digest
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample, images_of

_BLANK_RANGE = 6  # levels of 255 between the darkest pixel and the lightest


def digest_of(sample: Sample) -> bytes:
    """Return a digest of the sample's images as they were stored, without its masks."""
    images = [(one.header, image_digest(one)) for one in images_of(sample) if not one.is_mask]
    return bytes.fromhex(digest_bytes(repr(images).encode()))


def perceptual_hash(sample: Sample) -> bytes:
    """Return the sample's signature for finding duplicates. A JPEG is decoded at reduced size."""
    image = sample.image
    # One thumbnail cannot represent several images or frames.
    is_single = not sample.others and image.header.frames == 1
    with collecting():  # notes on how the thumbnail was made say nothing of the output
        thumbnail = image.moved(Scale(THUMBNAIL, "bilinear")).pixels() if is_single else None
        return signature(digest_of(sample), image.size, thumbnail)


def is_blank(image: Image) -> bool:
    """Return whether the image is one flat colour, or wholly transparent. This decodes it."""
    if image.header.frames > 1:
        return False
    pixels = image.pixels()
    if has_alpha(image.channels) and image.format != "raw" and not pixels[..., -1].any():
        return True
    allowed = _BLANK_RANGE if pixels.dtype == np.uint8 else 0  # other types have no fixed scale
    planes = (pixels[..., channel] for channel in range(pixels.shape[2]))
    return all(float(plane.max()) - float(plane.min()) <= allowed for plane in planes)
