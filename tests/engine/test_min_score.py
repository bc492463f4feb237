"""`min_score` against scikit-image and Pillow."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import cli, decode, encode, manifest, picture, save, shard_bytes
from skimage.metrics import peak_signal_noise_ratio

import tfrecipes
from tfrecipes import ConfigError

PICTURES = [picture(seed=n) for n in range(4)]


@pytest.fixture(autouse=True)
def photos():
    for number, pixels in enumerate(PICTURES):
        save(f"in/a/{number}.png", encode(pixels, "PNG"))


def mean_psnr(quality):
    pairs = ((pixels, decode(encode(pixels, quality=quality))) for pixels in PICTURES)
    return np.mean([peak_signal_noise_ratio(*pair) for pair in pairs])


def test_the_lowest_quality_that_reaches_the_score_is_printed_and_recorded():
    said = cli("input=in", "output=out", "format=jpeg", "metric=psnr", "min_score=34").stderr
    config = manifest("out")["config"]
    quality = next(quality for quality in range(1, 101) if mean_psnr(quality) >= 34)
    assert 10 < quality < 90 and (config["quality"], config["min_score"]) == (quality, 34)
    printed = re.search(rf"quality={quality} is the lowest .* score is ([\d.]+)", said)
    assert float(printed[1]) == pytest.approx(mean_psnr(quality), abs=0.01)
    tfrecipes.run(input="in", output="same", format="jpeg", quality=quality)
    assert shard_bytes("same") == shard_bytes("out")


def test_a_score_of_zero_counts_as_set():
    assert tfrecipes.run(input="in", format="jpeg", min_score=0, dry_run=True).quality == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"format": "jpeg", "min_score": 1}, r"at quality 100, the mean ssim score is 0\.9"),
        ({"min_score": 0.9}, "no sampled image is stored in a format with one"),
        ({"format": "png", "min_score": 0.9}, "png has none"),
        ({"budget": "1MB", "min_score": 0.9}, "both choose the quality"),
        ({"min_score": float("nan")}, "finite"),
    ],
)
def test_a_score_that_cannot_choose_is_refused_before_anything_is_written(settings, message):
    with pytest.raises(ConfigError, match=message):
        tfrecipes.run(input="in", output="out", **settings)
    assert not Path("out").exists()
