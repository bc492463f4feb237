"""`jpeg_optimize` and `jpeg_tables` take effect whatever the codec."""

import numpy as np
import pytest
from helpers import decode, encode, opened, picture, psnr
from storing import stored

from tfrecipes.builtin.codecs import OpenCV, Pil, TensorFlow
from tfrecipes.imaging.jpeg import vision_tables


class Unaware:
    """A codec that has never heard of either setting."""

    decodes, encodes, decode = (), ("jpeg",), None

    def encode(self, pixels, encoding):
        return encode(pixels, quality=encoding.quality)


every_codec = pytest.mark.parametrize("codec", [Pil, OpenCV, TensorFlow, Unaware])
PHOTO = encode(picture(96, 128))


@every_codec
def test_optimising_gives_the_same_pixels_in_fewer_bytes(codec):
    plain, _ = stored(PHOTO, codec=codec(), quality=95)
    fitted, notes = stored(PHOTO, codec=codec(), jpeg_optimize=True)
    assert len(fitted.data) < len(plain.data) and fitted.data != PHOTO
    assert np.array_equal(decode(fitted.data), decode(plain.data))
    assert ("cannot: JPEG with jpeg_optimize" in notes) == (codec is Unaware)


@every_codec
@pytest.mark.parametrize("quality", [None, 60])
def test_vision_tables_are_those_in_the_file(codec, quality):
    image, _ = stored(PHOTO, codec=codec(), jpeg_tables="vision", quality=quality)
    assert tuple(opened(image.data).quantization.values()) == vision_tables(quality or 95)
    assert psnr(decode(image.data), decode(PHOTO)) > 32


def test_grey_takes_the_luma_table_alone():
    image, _ = stored(encode(picture(channels=1)), jpeg_tables="vision", quality=80)
    assert opened(image.data).quantization == {0: vision_tables(80)[0]}


def test_noise_can_be_optimised():
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    settings = {"format": "jpeg", "quality": 100, "chroma": "444", "jpeg_optimize": True}
    image, _ = stored(encode(noise, "PNG"), codec=Pil(), **settings)
    assert psnr(decode(image.data), noise) > 40


def test_other_formats_keep_their_bytes():
    data = encode(picture(), "PNG")
    assert stored(data, jpeg_tables="vision", jpeg_optimize=True)[0].data == data
