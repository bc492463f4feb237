"""Why an image takes more room than it did, for the closing summary."""

from tfrecipes.imaging.formats import LOSSY
from tfrecipes.model.images.image import Image


def growth_reason(before: Image, after: Image) -> str:
    """Empty if it did not grow."""
    if after.source is before.source or _weight(after) <= _weight(before):
        return ""
    if after.size[0] * after.size[1] > before.size[0] * before.size[1]:
        return "images were enlarged"
    if after.format == "raw":
        return "raw pixels take far more room than encoded images"
    if before.format == "raw":
        return "the images are too small or too noisy to gain from encoding"
    if after.format in LOSSY and before.header.lossless:
        return f"these images take less room as {before.format.upper()}"
    if after.format in LOSSY:
        return "images were re-encoded at a higher quality than they had"
    if not before.header.lossless:
        return (
            f"{after.format.upper()} is lossless, and takes more room than {before.format.upper()}"
        )
    return (
        f"images were re-encoded as {after.format.upper()} with light compression (see png_level)"
    )


def _weight(image: Image) -> int:
    return len(image.source) if isinstance(image.source, bytes) else int(image.source.nbytes)
