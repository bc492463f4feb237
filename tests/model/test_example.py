"""Records of changing keys and kinds, one after another, against stock TensorFlow."""

import random

import pytest
import tensorflow as tf
from helpers import parsed

from tfrecipes import Bytes, DataError, Floats, Ints
from tfrecipes.model.records.example import parse, serialize
from tfrecipes.model.records.features import Steps


def random_feature(rng):
    count = rng.choice([0, 1, 1, 3])
    return rng.choice(
        [
            Bytes(rng.randbytes(rng.choice([0, 5, 40_000])) for _ in range(count)),
            Ints(rng.randrange(-(2**63), 2**63) for _ in range(count)),
            Floats(rng.randrange(99) / 4 for _ in range(count)),
            None,
        ]
    )


def kinds(features):
    return {key: type(feature) for key, feature in features.items()}


def test_no_record_leaves_anything_in_the_next():
    rng = random.Random(0)
    for _ in range(1500):
        features = {key: random_feature(rng) for key in rng.sample("abc", rng.choice([0, 1, 2]))}
        payload = serialize(features)
        assert parsed(payload) == features
        message = tf.train.Example.FromString(payload)
        assert len(payload) == message.ByteSize()
        assert parse(payload) == features
        assert kinds(parse(payload)) == kinds(features)


def test_feature_lists_of_other_lengths_follow_each_other():
    for steps in ([Ints([1]), Ints([2, 3])], [], [None, Bytes()], [Floats([0.5])]):
        payload = serialize({"a[]": Steps(steps)})
        stored = tf.train.SequenceExample.FromString(payload).feature_lists.feature_list["a"]
        assert len(stored.feature) == len(steps)
        assert parse(payload) == {"a[]": steps}


@pytest.mark.parametrize("bad", [Ints([1, "x"]), Ints([2**63]), Ints([1, 2, 0.5])])
def test_a_record_that_cannot_be_stored_does_not_affect_the_next(bad):
    good = serialize({"a": Ints([7]), "b": Ints([8])})
    with pytest.raises(DataError, match="feature b cannot be stored"):
        serialize({"a": Ints([1]), "b": bad})
    assert serialize({"a": Ints([7]), "b": Ints([8])}) == good
