"""Embedded colour profiles are kept, applied, or named as dropped."""

import re

import numpy as np
import pytest
from helpers import SHARED, decode, encode, needs_shared, opened, picture, psnr
from PIL import ImageCms
from storing import stored

from tfrecipes.builtin.transforms.pixels import Color, Resize

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# sRGB with its red and blue primaries exchanged, so that the right result is known.
SWAPPED = re.sub(b"[rb]XYZ", lambda tag: b"bXYZ" if tag[0] == b"rXYZ" else b"rXYZ", SRGB, count=2)
PIXELS, APPLY = picture(), Color("keep", "srgb")


def repaint(sample, rng):
    return sample.with_pixels(sample.image.pixels().copy())


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_a_profile_is_applied_on_request_and_reported_when_dropped(format):
    data = encode(PIXELS, format, icc_profile=SWAPPED)
    image, notes = stored(data, APPLY, format="png")
    assert psnr(decode(image.data), np.asarray(opened(data))[..., ::-1]) > 45
    assert "profile" not in notes and "icc_profile" not in opened(image.data).info
    assert "color.profile=srgb" in stored(data, Resize(20))[1]


def test_a_profile_in_several_jpeg_segments_is_joined():
    data = encode(PIXELS, icc_profile=SWAPPED + bytes(150_000))
    assert psnr(stored(data, APPLY, format="raw")[0].source, PIXELS[..., ::-1]) > 30


@pytest.mark.parametrize(
    "steps", [(repaint, APPLY), (APPLY, repaint), (APPLY, APPLY), (APPLY, repaint, APPLY)]
)
def test_it_is_applied_once_wherever_it_stands(steps):
    image, notes = stored(encode(PIXELS, "PNG", icc_profile=SWAPPED), *steps)
    assert psnr(decode(image.data), PIXELS[..., ::-1]) > 45 and not notes


def test_new_pixels_do_not_hide_the_loss():
    assert "was dropped" in stored(encode(PIXELS, icc_profile=SWAPPED), repaint)[1]


def test_alpha_survives():
    pixels = np.dstack([PIXELS, PIXELS[..., 0]])
    image, _ = stored(encode(pixels, "PNG", icc_profile=SWAPPED), APPLY)
    assert psnr(decode(image.data), pixels[..., [2, 1, 0, 3]]) > 45


def test_nothing_is_said_or_re_encoded_where_no_colour_is_at_stake():
    swapped, srgb = (encode(PIXELS, icc_profile=profile) for profile in (SWAPPED, SRGB))
    for data, steps in ((swapped, []), (srgb, [APPLY]), (encode(PIXELS), [APPLY])):
        image, notes = stored(data, *steps)
        assert image.data == data and not notes
    assert not stored(srgb, quality=80)[1]


def test_a_broken_profile_is_reported_and_the_image_kept():
    data = encode(PIXELS, icc_profile=SWAPPED[:90])
    image, notes = stored(data, APPLY)
    assert image.data == data and "was not applied" in notes


@needs_shared
def test_real_profiles_give_what_little_cms_gives():
    from io import BytesIO

    for path in [*SHARED.glob("images/*/*.[jJ][pP]*"), *SHARED.glob("photos/*")]:
        source = opened(path.read_bytes())
        if (profile := source.info.get("icc_profile")) and source.format == "JPEG":
            srgb = ImageCms.createProfile("sRGB")
            try:
                ideal = ImageCms.profileToProfile(source, BytesIO(profile), srgb, outputMode="RGB")
            except (OSError, ImageCms.PyCMSError):
                continue
            color = Color(profile="srgb")
            image, _ = stored(path.read_bytes(), color, format="raw", from_files=False)
            assert psnr(image.source, ideal) > 40, path
