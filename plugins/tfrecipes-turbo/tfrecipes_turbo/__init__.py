"""A tfrecipes codec that resizes JPEGs in YCbCr, with no conversion to RGB."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfrecipes import Encoding, Header, OpenCV, Registry
from tfrecipes_turbo import _kernel

FILTERS = ("bicubic", "lanczos", "bilinear", "box")  # in the order of kernel/resize.h


@dataclass(frozen=True)
class Turbo(OpenCV):
    """The fastest from JPEG to JPEG: it resizes the file's own planes. OpenCV does the rest."""

    def transcode(
        self,
        data: bytes,
        header: Header,
        size: tuple[int, int],
        filter: str,
        encoding: Encoding,
        box: tuple[float, float, float, float],
    ) -> bytes | None:
        """Crop a JPEG to `box` and resize it, or return None if the kernel cannot."""
        if header.format != "jpeg" or encoding.format != "jpeg" or filter not in FILTERS:
            return None
        top, left, bottom, right = box
        # Decoding at twice the target size loses nothing visible.
        max_reduction = min((bottom - top) / size[0], (right - left) / size[1]) / 2
        reduce = next((factor for factor in (8, 4, 2) if factor <= max_reduction), 1)
        return _kernel.transcode(
            data,
            reduce,
            box,
            size,
            FILTERS.index(filter),
            encoding.quality,
            encoding.chroma == "420",
            encoding.jpeg_optimize,
            b"".join(map(bytes, encoding.jpeg_tables or ())),
        )

    def decode_crop(
        self, data: bytes, header: Header, corner: tuple[int, int], size: tuple[int, int]
    ) -> NDArray[np.uint8] | None:
        """Decode only a window of a JPEG, or return None if the kernel cannot."""
        if header.format != "jpeg":
            return None
        pixels = _kernel.decode_crop(data, corner, size, header.channels)
        return None if pixels is None else np.frombuffer(pixels, np.uint8).reshape(*size, -1)


tfrecipes_revision = "0.1.0"  # the last version that changed the bytes


def tfrecipes_register(registry: Registry) -> None:
    """Register `codec=turbo`."""
    registry.add_codec("turbo", Turbo)
