from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.imaging import opencv
from tfrecipes.imaging.formats import Encoding, Header, Pixels


@dataclass(frozen=True)
class OpenCV:
    """OpenCV's imdecode and imencode: the fastest for JPEG."""

    decodes: ClassVar = ("jpeg", "png", "webp")
    encodes: ClassVar = ("jpeg", "png", "webp")  # only some of its builds have AVIF

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        return opencv.decode(data, header, reduce)

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        return opencv.encode(pixels, encoding)
