"""A libvips codec for tfrecipes."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tfrecipes import DataError, Encoding, Header, Registry

_PAETH = 0x80  # libvips filters no PNG rows unless asked, and photographs then barely compress


@functools.cache
def _pyvips() -> Any:
    """Import pyvips on first use, and configure it for a worker."""
    import pyvips

    pyvips.concurrency_set(1)  # the workers already use every core
    pyvips.cache_set_max(0)  # no image comes twice, so a cache would only hold memory
    return pyvips


@dataclass(frozen=True)
class Vips:
    """libvips, which streams very large images through little working memory."""

    # libvips turns an AVIF upright as it loads, which a codec must not do.
    decodes: ClassVar = ("jpeg", "png", "webp")
    encodes: ClassVar = ("jpeg", "png", "webp", "avif")
    jpeg_options: ClassVar = ("jpeg_optimize",)
    libraries: ClassVar = ("pyvips", "pyvips-binary")

    def decode(self, data: bytes, header: Header, reduce: int) -> NDArray[Any]:
        """Decode an image without applying its orientation. A JPEG is shrunk by `reduce`."""
        vips = _pyvips()
        load = getattr(vips.Image, f"{header.format}load_buffer")
        shrink = {"shrink": reduce} if header.format == "jpeg" else {}
        try:
            image = load(data, access="sequential", fail_on="error", **shrink)
            return np.atleast_3d(np.asarray(image.numpy()))
        except vips.Error as error:
            raise DataError(f"libvips cannot decode it: {_one_line(error)}") from error

    def encode(self, pixels: NDArray[Any], encoding: Encoding) -> bytes:
        """Encode 8-bit pixels, with no metadata."""
        vips = _pyvips()
        height, width, channels = pixels.shape
        memory = np.ascontiguousarray(pixels).data
        image = vips.Image.new_from_memory(memory, width, height, channels, "uchar")
        image = image.copy(interpretation="b-w" if channels == 1 else "srgb")
        lossy = {"Q": encoding.quality}
        chroma = {"subsample_mode": "on" if encoding.chroma == "420" else "off"}
        options: dict[str, dict[str, Any]] = {
            "jpeg": {**lossy, **chroma, "optimize_coding": encoding.jpeg_optimize},
            "png": {"compression": encoding.png_level, "filter": _PAETH},
            "webp": lossy,
            "avif": {**lossy, **chroma, "bitdepth": 8, "effort": 1},
        }
        format = encoding.format
        try:
            return bytes(image.write_to_buffer(f".{format}", keep=0, **options[format]))
        except vips.Error as error:
            raise DataError(f"libvips cannot write {format.upper()}: {_one_line(error)}") from error


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    """Register `codec=vips`."""
    registry.add_codec("vips", Vips)
