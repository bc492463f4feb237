import contextlib
import functools
import os
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.imaging.formats import Encoding, Header, Pixels


def require_tensorflow(purpose: str) -> None:
    if find_spec("tensorflow") is None:
        raise ConfigError(f"{purpose} needs TensorFlow", "pip install 'tfrecipes[tf]'")


@functools.cache
def _tensorflow() -> Any:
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
