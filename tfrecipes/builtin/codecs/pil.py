from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.imaging.formats import JPEG_OPTIONS, Encoding, Header, Pixels


@dataclass(frozen=True)
class Pil:
    """Pillow. It also stands in for any other codec on images that the other cannot read."""

    decodes: ClassVar = ("jpeg", "png", "webp", "avif", "gif", "bmp", "tiff")
    encodes: ClassVar = ("jpeg", "png", "webp", "avif")
    is_fallback: ClassVar = True
    jpeg_options: ClassVar = JPEG_OPTIONS

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        from tfrecipes.imaging import pillow

        return pillow.decode(data, header, reduce)

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        from tfrecipes.imaging import pillow

        return pillow.encode(pixels, encoding)
