from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.codecs.pil import Pil
from tfrecipes.imaging import jpeg, opencv
from tfrecipes.imaging.formats import JPEG_OPTIONS, Box, Encoding, Header, Pixels, Size
from tfrecipes.imaging.resample import reduction, resample_reduced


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

    def transcode(
        self, data: bytes, header: Header, size: Size, filter: str, encoding: Encoding, box: Box
    ) -> bytes | None:
        """The bytes that the ordinary path gives, without the two swaps of red and blue."""
        if (type(self).decode, type(self).encode) != (OpenCV.decode, OpenCV.encode):
            return None  # a subclass's own must not be bypassed
        full = header.height, header.width
        if (header.format, encoding.format, box) != ("jpeg", "jpeg", (0, 0, *full)):
            return None
        if size == full or encoding.jpeg_tables:
            return None
        reduce = reduction(full, size, filter)
        try:
            pixels = opencv.decode(data, header, reduce, bgr=True)
        except DataError:
            return None
        jpeg.check_decoded(data, pixels)
        return opencv.encode(
            resample_reduced(pixels, full, reduce, size, filter), encoding, bgr=True
        )
