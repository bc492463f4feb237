"""The main job, its resampler and its codecs."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    SHARED,
    boxes,
    cli,
    decode,
    encode,
    exif,
    imagenet_record,
    imagenet_shards,
    manifest,
    needs_shared,
    opened,
    parsed,
    payloads,
    picture,
    psnr,
    records,
    shard_bytes,
    write_records,
)
from PIL import Image, JpegImagePlugin

import tfrecipes
from tfrecipes import Sample
from tfrecipes.builtin.transforms.pixels import Resize
from tfrecipes.config.jobs import prepare
from tfrecipes.config.request import from_keywords
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.item_loader import LoadedItem
from tfrecipes.imaging.geometry import with_pic_scale
from tfrecipes.model.records.example import Record

CODECS = ["pil", "opencv", "tf"]
OWNED = {"image/encoded", "image/height", "image/width"}


def resized(pixels, **settings):
    return Resize(**settings)(Sample(tfrecipes.Image.from_array(pixels)), None).image.pixels()


def check_against_pillow(folder, codec):
    tfrecipes.run("imagenet_resize", input=folder, output="out", codec=codec)
    ours, pillows = [], []
    for shard in sorted(Path(folder).iterdir()):
        for before, after in zip(payloads(shard), payloads(f"out/{shard.name}"), strict=True):
            old, new = (tf.train.Example.FromString(p).features.feature for p in (before, after))
            assert {k: old[k] for k in old if k not in OWNED} == {
                k: new[k] for k in new if k not in OWNED
            }
            after = parsed(after)
            pixels = decode(after["image/encoded"][0])
            assert pixels.shape == (after["image/height"][0], after["image/width"][0], 3)
            assert min(pixels.shape[:2]) == 256
            source = opened(parsed(before)["image/encoded"][0]).convert("RGB")
            ideal = source.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC)
            ours.append(psnr(pixels, ideal))
            pillows.append(psnr(decode(encode(ideal, quality=90)), ideal))
    assert abs(np.mean(ours) - np.mean(pillows)) < 0.3


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_matches_pillow_and_keeps_every_other_feature(codec):
    extra = {"note": "ünï", "empty": tf.train.Feature(float_list={}), "unset": tf.train.Feature()}
    images = [encode(picture(300 + 40 * n, 420, n, channels=3 if n else 1)) for n in range(6)]
    write_records(
        "in/train-0", [imagenet_record(data, n, **extra) for n, data in enumerate(images)]
    )
    check_against_pillow("in", codec)


@needs_shared
@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_matches_pillow_on_real_photos(codec):
    photos = sorted((SHARED / "photos").iterdir())
    write_records("in/train-0", [imagenet_record(p.read_bytes(), n) for n, p in enumerate(photos)])
    check_against_pillow("in", codec)


@needs_shared
@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_matches_pillow_on_the_inception_shards(codec):
    check_against_pillow(SHARED / "tfrecords/inception_benchmarks", codec)


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ({"size": 50}, (50, 76)),
        ({"size": 50, "mode": "longer"}, (33, 50)),
        ({"size": (20, 30)}, (20, 30)),
        ({"size": 40, "mode": "crop"}, (40, 40)),
        ({"size": (60, 40), "mode": "pad"}, (60, 40)),
        ({"factor": 0.29}, (29, 43)),
        ({"factor": 0.001}, (1, 1)),
        ({"size": 500, "upscale": False}, (100, 151)),
        ({"size": 200, "mode": "pad", "upscale": False}, (200, 200)),
    ],
)
def test_modes_give_the_sizes_worked_out_by_hand(settings, size):
    assert resized(picture(100, 151), **settings).shape[:2] == size


@pytest.mark.parametrize("size", [(37, 53), (150, 200), (30, 170)])
@pytest.mark.parametrize("name", ["bicubic", "lanczos", "bilinear", "box"])
def test_both_simd_resamplers_match_pillow(name, size):
    pixels = picture(90, 120)
    ideal = Image.fromarray(pixels).resize(size[::-1], Image.Resampling[name.upper()])
    assert psnr(resized(pixels, size=size, filter=name), ideal) > 48
    assert psnr(with_pic_scale(pixels, size, name, False, (90, 120)), ideal) > 48


@pytest.mark.parametrize("size", [(144, 192), (20, 31), (1, 1), (48, 200), (331, 7)])
def test_tf1_is_tensorflows_align_corners(size):
    pixels = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    theirs = tf.cast(tf.compat.v1.image.resize(pixels, size, align_corners=True), tf.uint8).numpy()
    difference = resized(pixels, size=size, filter="tf1").astype(int) - theirs
    assert abs(difference).max() <= 1 and abs(difference.mean()) < 0.05


@pytest.mark.parametrize("codec", CODECS)
def test_reduced_decoding_keeps_size_and_alignment_and_ignores_exif(codec):
    pixels = picture(1003, 1501)
    pixels[np.arange(1003) % 70 < 9] = pixels[:, np.arange(1501) % 70 < 9] = 255
    data = encode(pixels, exif=exif(6))
    write_records("in/train-0", [imagenet_record(data)])
    settings = {"resize": {"size": 120}, "format": "png", "codec": codec}
    tfrecipes.run("imagenet_resize", input="in", output="out", **settings)
    ideal = opened(data).resize((180, 120), Image.Resampling.BICUBIC)
    # What a reduced decode gives if it forgets that its last row and column are partial.
    shifted = opened(data).reduce(4).resize((180, 120), Image.Resampling.BICUBIC)
    ours = psnr(decode(records("out")[0]["image/encoded"][0]), ideal)
    assert ours > 40 and ours > psnr(shifted, ideal) + 10


def test_resizing_transparency_leaves_no_dark_fringe():
    pixels = np.zeros((40, 40, 4), np.uint8)
    pixels[10:30, 10:30] = 255
    image = tfrecipes.Image.from_bytes(encode(pixels, "PNG"))
    small = Sample(image).resize((13, 13)).image.pixels()
    assert small[small[..., 3] > 16][:, :3].min() > 235


def test_the_drop_in_command_does_what_the_script_did():
    imagenet_shards(shards=2, each=3, size=(21, 30))
    write_records("in/validation-0", [imagenet_record(encode(picture(21, 30, channels=1)))])
    lines = cli(
        "resize", "-i", "in/train-*", "-o", "out", "--max_image_count", 2
    ).stdout.splitlines()
    assert len(lines) == 2 and all("2 images, mean size" in line for line in lines)
    cli(
        "resize",
        "-i",
        "in/validation-*",
        "-o",
        "out",
        "--output_format",
        "PNG",
        "--resize_factor",
        1.55,
    )
    assert manifest("out")["records"] == 5
    jpeg = opened(records("out", "train")[0]["image/encoded"][0])
    assert jpeg.size == (90, 63) and JpegImagePlugin.get_sampling(jpeg) == 0
    assert set(jpeg.quantization[0]) == {1}
    (png,) = records("out", "validation")
    assert png["image/format"] == [b"PNG"] and decode(png["image/encoded"][0]).shape == (32, 46, 3)
    assert len(png["image/encoded"][0]) > 32 * 46 * 3
    assert "--overwrite" in cli("resize", "-i", "in/train-*", "-o", "out", status=2).stderr
    cli("resize", "-i", "in/train-*", "-o", "out", "--resize_factor", 1, "--overwrite")
    assert manifest("out")["records"] == 7 and records("out")[0]["image/width"] == [30]


def test_each_rank_takes_its_share_of_the_sorted_files():
    imagenet_shards(shards=3, each=2)
    env = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}
    cli("resize", "-i", "in/train-*", "-o", "out", env=env)
    assert [path.name for path in Path("out").glob("train-*")] == ["train-00001-of-00003"]


def test_an_enlargement_is_capped_at_the_largest_side():
    write_records("in/train-0", [imagenet_record(encode(picture(2, 30_000)))])
    result = tfrecipes.run("imagenet_upscale", input="in", output="out")
    (record,) = records("out")
    assert decode(record["image/encoded"][0]).shape == (4, 65_500, 3)
    assert "capped at 65,500" in result.warnings[0]
    np.testing.assert_allclose(boxes(record), [[0.1, 0.2, 0.7, 0.9]], 1e-6)


def test_an_enlargement_is_capped_under_what_tensorflow_decodes():
    converter = Converter(prepare(from_keywords("imagenet_upscale", {})).job)
    encoder = converter.encoder_for(LoadedItem(None, Record(b"")))
    large = Sample(tfrecipes.Image.from_array(np.zeros((3000, 4000, 1), np.uint8))).resize(
        (15_000, 20_000)
    )
    image = encoder.capped(large).image
    assert 0.999 * 2**29 < image.size[0] * image.size[1] * 3 < 2**29 and len(image.steps) == 1


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_shards_are_the_same_for_any_number_of_workers_and_ranks(compression):
    imagenet_shards(each=30)
    job = {"input": "in", "resize": {"size": 32}, "compression": compression}
    tfrecipes.run("imagenet_resize", output="one", workers=1, **job)
    tfrecipes.run("imagenet_resize", output="three", workers=3, **job)
    first = tfrecipes.run("imagenet_resize", output="ranks", rank=1, world_size=2, **job)
    assert len(first.remaining) == 2 and not Path("ranks/manifest.json").exists()
    tfrecipes.run("imagenet_resize", output="ranks", rank=0, world_size=2, **job)
    assert shard_bytes("one") == shard_bytes("three") == shard_bytes("ranks")
