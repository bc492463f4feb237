"""A codec's one-step `transcode`: what it is offered, and that OpenCV's changes no byte."""

import numpy as np
import pytest
from helpers import decode, encode, opened, picture
from storing import stored

from tfrecipes import Error
from tfrecipes.builtin.codecs import OpenCV
from tfrecipes.builtin.transforms.pixels import Color, Resize
from tfrecipes.imaging.geometry import FILTERS

PHOTO = encode(picture(40, 60))


class Ordinary(OpenCV):
    transcode = None


def offers(*transforms, answer=None, **settings):
    seen = []

    class Watching(OpenCV):
        def transcode(self, data, header, size, filter, encoding, box):
            seen.append((size, box))
            return answer

    stored(PHOTO, *transforms, codec=Watching(), **settings)
    return seen


def crop(sample, rng):
    return sample.crop(4, 6, (10, 20))


def test_crops_and_one_scale_become_a_box_of_the_source():
    assert offers(Resize(20)) == [((20, 30), (0, 0, 40, 60))]
    assert offers(Resize(20, "crop")) == [((20, 20), (0, 10, 40, 50))]
    assert offers(crop, Resize(5)) == [((5, 10), (4, 6, 14, 26))]
    assert offers(Resize(20), crop) == [((10, 20), (8, 12, 28, 52))]
    assert offers(quality=70) == [((40, 60), (0, 0, 40, 60))]


@pytest.mark.parametrize(
    "transforms",
    [
        [],
        [Resize(20, "pad")],
        [Resize(20), Resize(30)],
        [Resize(20), Color("grey")],
        [lambda sample, rng: sample.turn(2)],
        [lambda sample, rng: sample.with_pixels(sample.image.pixels())],
    ],
)
def test_nothing_else_is_offered(transforms):
    assert offers(*transforms) == []


def test_an_answer_of_the_wrong_size_stops_the_run():
    with pytest.raises(Error, match="transcode gave"):
        offers(Resize(20), answer=PHOTO)


def test_opencv_gives_the_bytes_of_its_ordinary_path():
    rng = np.random.default_rng(0)
    for case in range(120):
        old, new = (tuple(int(n) for n in np.exp(rng.uniform(0, 5.3, 2))) for _ in range(2))
        data = encode(picture(*old, case, channels=3 if case % 5 else 1))
        resize = Resize(new, filter=FILTERS[case % len(FILTERS)])
        quick, ordinary = (stored(data, resize, codec=codec())[0] for codec in (OpenCV, Ordinary))
        assert quick.data == ordinary.data, (old, new, resize.filter)


def test_a_subclass_that_encodes_in_its_own_way_is_not_bypassed():
    class Progressive(OpenCV):
        def encode(self, pixels, encoding):
            return encode(pixels, progressive=True)

    image, _ = stored(PHOTO, Resize(20), codec=Progressive())
    assert opened(image.data).info["progressive"] and decode(image.data).shape == (20, 30, 3)
