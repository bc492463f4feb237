"""The two tests of whether pixels are a mask: where they agree, and where they must not."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tfrecipes.imaging.flatness import count_colours, has_few_values, is_mask_like, uniformity


def disc():
    image = Image.new("L", (128, 128))
    ImageDraw.Draw(image).ellipse((30, 30, 90, 100), fill=255)
    return image


def photo():
    return np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)


def scan():
    page = np.full((128, 128, 3), 255, np.uint8)
    page[60] = photo()[0]
    return page


@pytest.mark.parametrize(
    ("make", "is_few", "is_like"),
    [
        pytest.param(photo, False, False, id="photo"),
        pytest.param(disc, True, True, id="mask"),
        pytest.param(scan, False, True, id="scan"),
        pytest.param(lambda: photo()[..., 0] // 4, True, False, id="dark photo"),
        pytest.param(lambda: np.indices((128, 128), np.uint8)[0], True, False, id="depth map"),
    ],
)
def test_each_kind_of_image_gets_its_verdicts(make, is_few, is_like):
    pixels = np.atleast_3d(np.asarray(make()))
    assert has_few_values(pixels) == is_few
    assert is_mask_like(pixels) == is_like


def test_pixels_are_equal_only_if_all_their_channels_are():
    pixels = np.array([[[256, 0], [0, 1], [0, 1]]], np.uint16)
    assert count_colours(pixels) == 2
    assert uniformity(pixels) == 0.5
