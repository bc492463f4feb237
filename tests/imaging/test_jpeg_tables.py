"""The tables for models, and the recipe that uses them."""

import itertools

import numpy as np
from helpers import decode, imagenet_shards, opened, psnr, records
from PIL import JpegImagePlugin

import tfrecipes
from tfrecipes.imaging.jpeg import vision_tables


def test_steps_fit_a_baseline_jpeg_and_never_grow_with_quality():
    tables = np.array([vision_tables(quality) for quality in range(1, 101)])
    assert tables.shape == (100, 2, 64) and (tables[0] == 255).all() and (tables[-1] == 1).all()
    assert all((finer <= coarser).all() for coarser, finer in itertools.pairwise(tables))


def test_imagenet_compact_writes_the_measured_tables_in_plain_jpegs():
    imagenet_shards(shards=1, each=1)
    tfrecipes.run("imagenet_compact", input="in", output="out")
    tfrecipes.run("imagenet_resize", input="in", output="exact", format="png")
    data, exact = (records(folder)[0]["image/encoded"][0] for folder in ("out", "exact"))
    image = opened(data)
    luma, chroma = image.quantization.values()
    assert (luma[0], luma[7], luma[63]) == (12, 18, 24)
    assert (chroma[0], chroma[7], chroma[63]) == (9, 41, 69)
    assert min(image.size) == 256 and JpegImagePlugin.get_sampling(image) == 0  # 4:4:4
    assert "progressive" not in image.info and psnr(decode(data), decode(exact)) > 38
