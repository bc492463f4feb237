"""Raw pixels in records: telling their shape and type, resizing them and encoding them."""

import base64

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    SHARED,
    cli,
    decode,
    example,
    needs_shared,
    parsed,
    picture,
    psnr,
    records,
    rewritten,
    write_records,
)
from PIL import Image

import tfrecipes
from tfrecipes import DataError

PIXELS = picture(40, 60)
SIZE = {"height": 40, "width": 60}
RAW_FORMS = {
    "no channels": {"image_raw": PIXELS.tobytes(), **SIZE},
    "depth": {"image": PIXELS.tobytes(), "depth": 3, **SIZE},
    "shape": {"data": PIXELS.tobytes(), "shape": [40, 60, 3]},
    "base64": {
        "image": base64.urlsafe_b64encode(PIXELS.tobytes()),
        "image_height": 40,
        "image_width": 60,
    },
    "float list": {"image": (PIXELS / 255).ravel().tolist(), **SIZE},
    "int list": {"image": PIXELS.ravel().tolist(), **SIZE},
    "float32 bytes": {"img": (PIXELS / 255).astype("f4").tobytes(), "channels": 3, **SIZE},
    "tensor": {"raw_image": tf.io.serialize_tensor(PIXELS).numpy()},
}


@pytest.mark.parametrize("form", RAW_FORMS)
def test_raw_pixels_in_any_packing_shrink_losslessly_and_resize_in_place(form):
    before = {**RAW_FORMS[form], "label": 7}
    key = next(iter(before))
    after, _ = rewritten(before, "shrink", format="png")
    assert np.array_equal(decode(after.pop(key)[0]), PIXELS)
    assert after == {k: v for k, v in parsed(example(before)).items() if k != key}

    after, _ = rewritten(before)
    assert after.keys() == before.keys() and type(after[key][0]) is type(
        parsed(example(before))[key][0]
    )
    pixels = tfrecipes.Dataset("out")[0]["image"]
    ideal = Image.fromarray(PIXELS).resize((30, 20), Image.Resampling.BICUBIC)
    assert psnr(pixels * (255 if "float" in form else 1), ideal) > 45
    assert np.array_equal(next(iter(tfrecipes.Dataset("out").to_tf()))["image"], pixels)


@pytest.mark.parametrize(
    ("record", "asked", "answer"),
    [
        ({"image_raw": PIXELS.tobytes()}, "schema.shape", {"shape": [40, 60, 3]}),
        (
            {"image": np.ones((40, 60), "f4").tobytes(), **SIZE},
            "schema.dtype",
            {"dtype": "float32"},
        ),
        (
            {"image": np.ones((40, 60), "u2").tobytes(), "depth": 1, **SIZE},
            "schema.dtype",
            {"dtype": "uint16"},
        ),
    ],
)
def test_ambiguous_raw_pixels_are_asked_about(record, asked, answer):
    with pytest.raises(DataError, match=asked):
        rewritten(record)
    after, _ = rewritten(record, schema=answer)
    assert (after["height"], after["width"]) == ([20], [30])


def test_a_square_is_read_from_its_pixel_count():
    after, _ = rewritten(
        {"image_raw": bytes(range(196)) * 4, "pixels": 784, "label": 7}, resize={"size": 14}
    )
    assert after["pixels"] == [196] and len(after["image_raw"][0]) == 196 and len(after) == 3


def test_shrink_prints_reading_code_that_works():
    write_records("in/train-0", [RAW_FORMS["depth"]])
    line = cli("+recipe=shrink", "input=in", "output=out").stdout.splitlines()[-1].strip()
    scope = {"tf": tf, "example": {"image": records("out")[0]["image"][0]}}
    exec(line, scope)
    assert psnr(scope["image"], PIXELS) > 30


@needs_shared
def test_real_photos_shrink_more_than_five_times():
    arrays = [
        np.asarray(Image.open(p).convert("RGB")) for p in sorted((SHARED / "photos").iterdir())
    ]
    write_records("in/train-0", [{"image": a.tobytes(), "shape": list(a.shape)} for a in arrays])
    result = tfrecipes.run("shrink", input="in", output="jpeg")
    assert result.input_bytes > 5 * result.bytes
    tfrecipes.run("shrink", input="in", output="png", format="png")
    assert all(
        np.array_equal(decode(r["image"][0]), a)
        for r, a in zip(records("png"), arrays, strict=True)
    )


@pytest.mark.parametrize("stated", [{}, {"channels_first": True}])
def test_a_shape_may_start_with_the_channels(stated):
    record = {"image": PIXELS.transpose(2, 0, 1).tobytes(), "shape": [3, 40, 60]}
    assert rewritten(record, schema=stated)[0]["shape"] == [3, 20, 30]
    pixels = tfrecipes.Dataset("out")[0]["image"]
    assert psnr(pixels, Image.fromarray(PIXELS).resize((30, 20), Image.Resampling.BICUBIC)) > 45
    assert np.array_equal(next(iter(tfrecipes.Dataset("out").to_tf()))["image"], pixels)
    after, warnings = rewritten(record, "shrink", format="png", schema=stated)
    assert np.array_equal(decode(after["image"][0]), PIXELS) and not warnings
    tfrecipes.run(input="out", output="raw", format="raw")
    assert np.array_equal(tfrecipes.Dataset("raw")[0]["image"], PIXELS)
    rewritten({**record, **SIZE}, None, schema=stated)
    assert np.array_equal(tfrecipes.Dataset("out")[0]["image"], PIXELS)


def test_raw_pixels_are_encoded_for_a_schema_that_expects_it():
    after, _ = rewritten(RAW_FORMS["depth"], None, output_schema="imagenet")
    assert np.array_equal(decode(after["image/encoded"][0]), PIXELS)


def test_floats_a_little_past_one_are_asked_about():
    record = {"image": (PIXELS / PIXELS.max() * 1.001).ravel().tolist(), **SIZE}
    with pytest.raises(DataError, match="value_range"):
        rewritten(record, "shrink")
    assert decode(rewritten(record, "shrink", value_range=[0, 1])[0]["image"][0]).mean() > 60
