"""Image files of every kind, as stock TensorFlow must find them afterwards."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    SHARED,
    by_name,
    cli,
    decode,
    encode,
    exif,
    needs_shared,
    opened,
    picture,
    psnr,
    rejects,
    save,
)
from PIL import Image, ImageOps

import tfrecipes

CODECS = ["pil", "opencv", "tf"]
PIXELS = picture(120, 160)


def converted(files, **settings):
    for name, data in files.items():
        save(f"in/{name}", data)
    tfrecipes.run(input="in", output="out", overwrite=True, **settings)
    return {name: record["image/encoded"][0] for name, record in by_name("out").items()}


def on_white(image):
    ground = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB"))


def as_viewed(path):
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I"):
        grey = np.asarray(image).astype(np.uint16)
        alpha = np.where(grey == image.info.get("transparency", -1), 0, 255)
        image = Image.fromarray(np.dstack([grey >> 8, alpha]).astype(np.uint8))
    return on_white(image.convert("RGB") if image.mode == "LAB" else image)


def as_decoded(data):
    pixels = decode(data)
    return on_white(Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels))


def test_jpeg_and_png_keep_their_bytes_whatever_they_are_called():
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    whole = encode(PIXELS)
    files = {
        "UPPER.JPG": whole,
        "grey.jpg": encode(PIXELS[..., 0]),
        "really a png.JPEG": encode(rgba, "PNG"),
        "naïve": encode(PIXELS, progressive=True),
        "deep.png": encode(PIXELS[..., 0].astype(np.uint16) * 257, "PNG"),
        "trailing.jpg": whole + b"trailing bytes",
        "stray.jpg": whole[:20] + b"\0\1\2" + whole[20:],
        "padded.jpg": whole[:-2] + b"\0" * 40 + whole[-2:],
    }
    assert converted(files) == files
    record = by_name("out")["really a png.JPEG"]
    assert (record["image/format"], record["image/channels"]) == ([b"PNG"], [4])


def test_other_formats_become_jpeg_or_png_losslessly_where_they_were():
    palette = Image.fromarray(PIXELS).quantize(16)
    lossless = {f"a.{k.lower()}": encode(palette, k) for k in ("BMP", "GIF", "TIFF")}
    lossless["a.webp"] = encode(palette.convert("RGB"), "WEBP", lossless=True)
    image = Image.fromarray(PIXELS)
    lossy = {
        "b.webp": encode(PIXELS, "WEBP", quality=95),
        "b.avif": encode(PIXELS, "AVIF", quality=95),
        "b.mpo": encode(image, "MPO", save_all=True, append_images=[image.rotate(90)], quality=95),
        "cmyk.jpg": encode(image.convert("CMYK")),
    }
    out = converted(lossless | lossy, reader="image_folder")  # detection would see one picture
    for name in lossless:
        assert np.array_equal(decode(out[name], 3), np.asarray(palette.convert("RGB")))
    for name in lossy:
        assert (opened(out[name]).format, opened(out[name]).mode) == ("JPEG", "RGB")
        assert psnr(decode(out[name]), PIXELS) > 33


@pytest.mark.parametrize("codec", CODECS)
def test_every_codec_agrees_on_orientation_colour_and_odd_sizes(codec):
    red = np.array([[[255, 0, 0]]], np.uint8)
    files = {f"turned{n}.jpg": encode(PIXELS, exif=exif(n)) for n in range(2, 9)}
    files |= {"turned.png": encode(PIXELS, "PNG", exif=exif(6))}
    files |= {"dot.png": encode(red, "PNG"), "line.jpg": encode(red.repeat(5000, 1))}
    for name, data in converted(files, codec=codec, format="jpeg", quality=98).items():
        assert psnr(decode(data), as_viewed(f"in/{name}")) > 36
        assert 274 not in opened(data).getexif()


def test_sixteen_bits_are_kept_in_png_and_scaled_for_jpeg():
    ramp = np.linspace(0, 65535, 64).astype(np.uint16)[None].repeat(64, 0)
    files = {"ramp.png": encode(ramp, "PNG")}
    small = converted(files, transforms=["resize"], resize={"size": 32})["ramp.png"]
    deep = tf.io.decode_png(small, dtype=tf.uint16).numpy()[..., 0]
    assert abs(deep[0, 4:28] - ramp[0].reshape(32, 2).mean(1)[4:28]).max() < 3
    assert psnr(decode(converted(files, format="jpeg")["ramp.png"])[..., 0], ramp / 257) > 40


def test_transparency_is_laid_on_the_stated_background():
    files = {"clear.png": encode(np.zeros((16, 16, 4), np.uint8), "PNG")}
    assert decode(converted(files, format="jpeg")["clear.png"]).min() == 255
    blue = decode(converted(files, schema="imagenet", background="#0000ff")["clear.png"])
    assert blue.shape == (16, 16, 3) and (blue == [0, 0, 255]).all()


def damaged_files():
    whole, png = encode(PIXELS), encode(PIXELS, "PNG")
    progressive, restarts = encode(PIXELS, progressive=True), encode(PIXELS, restart_marker_rows=1)
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 8, 2, 0, 0, 0)
    return {
        "cut.jpg": whole[:3000],
        "mended.jpg": whole[:3000] + b"\xff\xd9",
        "stray and mended.jpg": whole[:20] + b"\0\1" + whole[20:3000] + b"\xff\xd9",
        "progressive.jpg": progressive[:-1500] + b"\xff\xd9",
        "holed.jpg": restarts[:2000] + restarts[2900:],
        "cut.png": png[:-200],
        "flipped.png": png[:500] + bytes([png[500] ^ 1]) + png[501:],
        "bomb.png": png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:],
        "empty.jpg": b"",
        "page.jpg": b"<html>Not found</html>",
    }


@pytest.mark.parametrize("codec", [None, *CODECS])
def test_damaged_images_are_rejected_by_name_whether_or_not_they_are_resized(codec):
    Path("in").mkdir()
    Path("in/link.jpg").symlink_to("nowhere")
    settings = {"codec": codec, "transforms": ["resize"]} if codec else {}
    out = converted({**damaged_files(), "good.jpg": encode(PIXELS)}, on_error="skip", **settings)
    reasons = {reject["source"]: reject["reason"] for reject in rejects("out")}
    assert list(out) == ["good.jpg"] and set(reasons) == {
        f"in/{n}" for n in [*damaged_files(), "link.jpg"]
    }
    assert (
        "100,000×100,000" in reasons["in/bomb.png"] and "link is broken" in reasons["in/link.jpg"]
    )


def test_a_damaged_image_stops_the_run_with_one_message():
    save("in/bad.jpg", damaged_files()["mended.jpg"])
    lines = cli("+recipe=image_folder", "input=in", "output=out", status=1).stderr.splitlines()
    assert [line.split()[0] for line in lines] == ["found", "error:", "hint:"]
    assert lines[1].startswith("error: in/bad.jpg: damaged JPEG")
    assert not list(Path("out").glob("train-*"))


@needs_shared
@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("format", ["keep", "png"])
def test_real_files_decode_to_what_a_viewer_shows(codec, format):
    settings = {"format": "png", "png_level": 1} if format == "png" else {}
    settings["reader"] = "image_folder"  # detection stops for one picture in many formats
    tfrecipes.run(input=SHARED / "images", output="out", codec=codec, on_error="skip", **settings)
    assert {reject["key"] for reject in rejects("out")} == {
        "jpeg/ultrahdr.jpg",
        "tiff/10ct_32bit_128.tiff",
    }
    for name, record in by_name("out").items():
        difference = as_decoded(record["image/encoded"][0]) - as_viewed(
            SHARED / "images" / name
        ).astype(int)
        assert abs(difference).mean() < (4 if record["image/format"] == [b"JPEG"] else 1), name
