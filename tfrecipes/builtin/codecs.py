"""The built-in codecs. Each imports its library only when it is first used."""

import contextlib
import functools
import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import remark
from tfrecipes.base.package import install_hint
from tfrecipes.imaging import jpeg, opencv
from tfrecipes.imaging.formats import JPEG_OPTIONS, Box, Encoding, Header, Pixels, Size
from tfrecipes.imaging.geometry import jpeg_reduction, resample_reduced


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


@dataclass(frozen=True)
class OpenCV:
    """OpenCV's imdecode and imencode: the fastest for JPEG."""

    decodes: ClassVar = ("jpeg", "png", "webp")
    encodes: ClassVar = ("jpeg", "png", "webp", "avif")
    jpeg_options: ClassVar = JPEG_OPTIONS

    @property
    def takes_views(self) -> bool:
        """Whether `encode` is this class's own. A subclass's may need contiguous arrays."""
        return type(self).encode is OpenCV.encode

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        """Return RGB pixels as stored, and a JPEG's `reduce` times smaller.

        Raises:
            DataError: OpenCV cannot decode the image.
        """
        return opencv.decode(data, header, reduce)

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        """Encode RGB pixels. Falls back to Pillow for options that OpenCV lacks.

        Raises:
            DataError: OpenCV cannot encode the image.
        """
        if encoding.format == "jpeg" and encoding.jpeg_tables:
            return Pil().encode(pixels, encoding)  # the same libjpeg, with a way to pass tables
        # Only some of its builds have AVIF, and those always subsample.
        if encoding.format == "avif" and (encoding.chroma == "444" or not opencv.writes_avif()):
            remark("Pillow encoded what the codec cannot: AVIF")
            return Pil().encode(pixels, encoding)
        return opencv.encode(pixels, encoding)

    def transcode(
        self, data: bytes, header: Header, size: Size, filter: str, encoding: Encoding, box: Box
    ) -> bytes | None:
        """Resize a whole JPEG to a JPEG, or return None for anything else.

        The bytes are those of `decode` and `encode`, without their two swaps of red and blue.
        """
        if (type(self).decode, type(self).encode) != (OpenCV.decode, OpenCV.encode):
            return None  # a subclass's overrides must not be bypassed
        full = header.height, header.width
        if (header.format, encoding.format, box) != ("jpeg", "jpeg", (0, 0, *full)):
            return None
        if size == full or encoding.jpeg_tables:
            return None
        reduce = jpeg_reduction(full, size, filter)
        try:
            pixels = opencv.decode(data, header, reduce, bgr=True)
        except DataError:
            return None
        jpeg.check_decoded(data, pixels)
        return opencv.encode(
            resample_reduced(pixels, full, reduce, size, filter), encoding, bgr=True
        )


def require_tensorflow(purpose: str) -> None:
    """Raise `ConfigError` if TensorFlow is not installed, without importing it."""
    if find_spec("tensorflow") is None:
        raise ConfigError(f"{purpose} needs TensorFlow", install_hint("tensorflow"))


@functools.cache
def _tensorflow() -> Any:
    """Import TensorFlow on first use, and configure it for a worker."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    # A worker has one core, and must not claim a GPU. It is too late once TensorFlow has run.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        tf.config.set_visible_devices([], "GPU")
    return tf


@dataclass(frozen=True)
class TensorFlow:
    """TensorFlow's own image operations. Needs the extra `tf`."""

    decodes: ClassVar = ("jpeg", "png")
    encodes: ClassVar = ("jpeg", "png")
    jpeg_options: ClassVar = ("jpeg_optimize",)
    libraries: ClassVar = ("tensorflow", "tensorflow-cpu")

    def __post_init__(self) -> None:
        require_tensorflow("this codec")

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        tf = _tensorflow()
        try:
            if header.format == "png":
                return np.asarray(tf.io.decode_png(data, header.channels))
            # The default is a fast, inexact transform that no other codec uses.
            return np.asarray(
                tf.io.decode_jpeg(data, header.channels, reduce, dct_method="INTEGER_ACCURATE")
            )
        except tf.errors.OpError as error:
            raise DataError(error.message) from error

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        tf = _tensorflow()
        if encoding.format == "png":
            return bytes(tf.io.encode_png(pixels, encoding.png_level).numpy())
        data = tf.io.encode_jpeg(
            pixels,
            quality=encoding.quality,
            optimize_size=encoding.jpeg_optimize,
            chroma_downsampling=encoding.chroma == "420",
        )
        return bytes(data.numpy())
