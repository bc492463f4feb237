"""What needs no action is information, and not a warning."""

import logging
from dataclasses import replace

from helpers import encode, manifest, picture, save

import tfrecipes
from tfrecipes.cli.reporting import summary


def test_a_remark_is_no_warning_also_when_its_shard_is_reused(caplog):
    save("in/cat/a.gif", encode(picture(), "GIF"))
    caplog.set_level(logging.INFO, "tfrecipes")
    for reused in (0, 1):
        caplog.clear()
        result = tfrecipes.run(input="in", output="out", format="png", workers=1)
        assert (result.reused, result.warnings) == (reused, ())
        assert "note: Pillow decoded what the codec cannot" in caplog.text
    assert "Pillow decoded" in str(manifest("out")["notes"])


def test_only_notable_growth_is_explained():
    save("in/cat/a.jpg", encode(picture()))
    result = replace(tfrecipes.run(input="in", output="out", workers=1), input_bytes=100)
    assert "grew" not in str(summary(replace(result, bytes=105)))
    assert "grew" in str(summary(replace(result, bytes=120)))
