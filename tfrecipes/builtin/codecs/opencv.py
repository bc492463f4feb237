from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.notes import note
from tfrecipes.builtin.codecs.pil import Pil
from tfrecipes.imaging import opencv
from tfrecipes.imaging.formats import JPEG_OPTIONS, Encoding, Header, Pixels


@dataclass(frozen=True)
class OpenCV:
    """OpenCV's imdecode and imencode: the fastest for JPEG."""

    decodes: ClassVar = ("jpeg", "png", "webp")
    encodes: ClassVar = ("jpeg", "png", "webp", "avif")
    jpeg_options: ClassVar = JPEG_OPTIONS

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        return opencv.decode(data, header, reduce)

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        if encoding.format == "jpeg" and encoding.jpeg_tables:
            return Pil().encode(pixels, encoding)  # the same libjpeg, with a way to pass tables
        # Only some of its builds have AVIF, and those always subsample.
        if encoding.format == "avif" and (encoding.chroma == "444" or not opencv.writes_avif()):
            note("Pillow encoded what the codec cannot: AVIF")
            return Pil().encode(pixels, encoding)
        return opencv.encode(pixels, encoding)
