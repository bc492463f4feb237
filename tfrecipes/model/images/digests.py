"""The digest of an image, for updates, `diff`, `dedupe` and `audit`.

Ledgers store it, so it must stay the same across releases.
"""

from tfrecipes.base.hashing import digest_bytes
from tfrecipes.model.images.image import Image


def image_digest(image: Image) -> str:
    """Return the digest of an image's encoded bytes, or of its raw pixels, shape and type."""
    source, header = image.source, image.header
    if isinstance(source, bytes) and header.format != "raw":
        return digest_bytes(source)
    shape = f"{header.height} {header.width} {header.channels} {header.dtype}"
    return digest_bytes(f"{shape} {digest_bytes(source_bytes(image))}".encode())


def source_bytes(image: Image) -> bytes:
    """Return the bytes that an image was read from, or those of its raw pixels."""
    return image.source if isinstance(image.source, bytes) else bytes(image.source.tobytes())
