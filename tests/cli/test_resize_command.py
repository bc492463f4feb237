"""The `resize` command has flags, while the hints of its errors name settings."""

import pytest
from helpers import flip_bit, imagenet_shards

from tfrecipes import DataError
from tfrecipes.cli import convert


def test_a_hint_names_the_recipe_that_can_skip_damage():
    imagenet_shards(shards=1, each=2)
    flip_bit("in/train-00000-of-00001", 200)
    with pytest.raises(DataError) as raised:
        convert.resize(["-i", "in/train-*", "-o", "out"])
    assert "on_error=skip (under +recipe=imagenet_upscale)" in raised.value.hint
