"""An image applies pending changes to its channels and colour profile, and refuses bad input."""

import io
import struct

import numpy as np
import PIL.Image
import pytest
from PIL import ImageCms

from tfrecipes import DataError, Image, Objects, Sample
from tfrecipes.base.notes import collecting
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import Header

RED = np.full((4, 6, 3), (200, 0, 0), np.uint8)


def encoded(pixels, format="PNG", **options):
    stream = io.BytesIO()
    PIL.Image.fromarray(pixels).save(stream, format, **options)
    return stream.getvalue()


def linear_grey_profile():
    """Return a minimal ICC profile whose values are proportional to light."""
    d50 = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI", 188, 0x02100000) + b"mntrGRAYXYZ " + bytes(12) + b"acsp"
    header = (header.ljust(68, b"\0") + d50).ljust(128, b"\0")
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 12)
    return header + tags + b"XYZ " + bytes(4) + d50 + b"curv" + bytes(8)


def test_colour_that_was_removed_does_not_come_back():
    image = Image.from_bytes(encoded(RED)).with_channels(1).with_channels(3)
    assert image.pixels()[0, 0].tolist() == [60, 60, 60]  # 0.299 * 200


def test_a_grey_profile_is_applied_and_alpha_is_kept():
    pixels = np.full((2, 2, 2), (128, 77), np.uint8)
    grey, alpha = (
        Image.from_bytes(encoded(pixels, icc_profile=linear_grey_profile()))
        .in_srgb()
        .pixels()[0, 0]
        .tolist()
    )
    assert grey == pytest.approx(188, abs=1)  # half the light, on sRGB's curve
    assert alpha == 77


def test_16_bit_pixels_are_scaled_to_8_bits_for_a_profile():
    with collecting() as notes:
        pixels = color.to_srgb(np.full((1, 1, 1), 128 * 257, np.uint16), linear_grey_profile())
    assert pixels.item() == pytest.approx(188, abs=1)
    assert notes == ["values were scaled to 8 bits to apply the colour profile"]


def test_an_unreadable_profile_is_reported_and_not_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[:60]
    with collecting() as notes:
        image = Image.from_bytes(encoded(RED, icc_profile=profile)).in_srgb()
    assert not image.changed
    assert "was not applied" in notes[0]


def test_extra_bands_of_an_array_are_dropped_and_not_taken_for_alpha():
    pixels = np.full((2, 2, 4), (10, 20, 30, 0), np.uint8)
    image = Image(Header("tiff", 2, 2, 4, extra_bands=1), pixels, (2, 2), 4)
    assert image.with_channels(3).pixels()[0, 0].tolist() == [10, 20, 30]


def test_a_changed_image_does_not_give_its_old_bytes():
    image = Image.from_bytes(encoded(RED)).with_channels(1)
    with pytest.raises(ValueError, match="has not been encoded"):
        _ = image.data


def test_a_12_bit_jpeg_is_refused():
    data = bytearray(encoded(RED, "JPEG"))
    data[data.index(b"\xff\xc0") + 4] = 12
    with pytest.raises(DataError, match="12-bit JPEG"):
        Image.from_bytes(bytes(data))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda sample: sample.resize((0, 4)), "cannot resize"),
        (lambda sample: sample.resize((2, 2), "cubic"), "cannot resize"),
        (lambda sample: sample.crop(0, 0, (0, 4)), "cannot crop"),
        (lambda sample: sample.turn(90), "from 1 to 8"),
        (lambda sample: sample.with_pixels(RED[:2]), "keeps the size"),
    ],
)
def test_impossible_geometry_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        change(Sample(Image.from_array(RED)))


def test_mirroring_keypoints_warns_that_left_and_right_are_not_swapped():
    objects = Objects(np.array([[0, 0, 0.5, 1]]), points={"keypoint": np.array([[[0.25, 0.5]]])})
    with collecting() as notes:
        mirrored = Sample(Image.from_array(RED), objects=objects).turn(2)
    assert mirrored.objects.points["keypoint"].tolist() == [[[0.75, 0.5]]]
    assert "left and right" in notes[0]
