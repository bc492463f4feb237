"""Frames, compression and damage, against TensorFlow's reader and writer."""

import gzip
import random
import zlib
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import cli, encode, flip_bit, payloads, picture, rejects, save, write_records
from hypothesis import given, settings
from hypothesis import strategies as st

import tfrecipes
from tfrecipes import Bytes, DataError, File, Floats, Ints
from tfrecipes.builtin.containers.tfrecord import framing
from tfrecipes.builtin.containers.tfrecord.files import list_records, read_record
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.records import example
from tfrecipes.model.records.features import Steps

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
FEATURE = st.one_of(
    st.lists(st.binary(max_size=20), max_size=4).map(Bytes),
    st.lists(st.integers(-(2**63), 2**63 - 1), max_size=4).map(Ints),
    st.lists(st.floats(width=32, allow_nan=False), max_size=4).map(Floats),
    st.none(),
)
FIELDS = {Bytes: "bytes_list", Ints: "int64_list", Floats: "float_list"}


def read(path):
    """The intact payloads, and the faults."""
    intact, faults = [], []
    for item in list_records(ShardFile(File.at(path), "x", "train")):
        try:
            intact.append(read_record(item))
        except DataError as error:
            faults.append(error.message)
    return intact, faults


def tf_feature(value):
    return tf.train.Feature(**({} if value is None else {FIELDS[type(value)]: {"value": value}}))


@seeded
@given(st.dictionaries(st.text(max_size=8), FEATURE, max_size=6))
def test_examples_agree_with_tensorflow_both_ways(features):
    theirs = tf.train.Example(features={"feature": {k: tf_feature(v) for k, v in features.items()}})
    assert tf.train.Example.FromString(example.serialize(features)) == theirs
    ours = example.parse(theirs.SerializeToString())
    assert ours == features
    assert {k: type(v) for k, v in ours.items()} == {k: type(v) for k, v in features.items()}


@seeded
@given(st.lists(FEATURE, max_size=4))
def test_sequence_examples_agree_with_tensorflow_both_ways(steps):
    lists = {"feature_list": {"s": {"feature": list(map(tf_feature, steps))}}}
    theirs = tf.train.SequenceExample(
        context={"feature": {"s": tf_feature(Ints([1]))}}, feature_lists=lists
    )
    ours = example.parse(theirs.SerializeToString())
    assert ours == {"s": [1], "s[]": Steps(steps)}
    assert tf.train.SequenceExample.FromString(example.serialize(ours)) == theirs


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_files_agree_with_tensorflow_both_ways(compression):
    rng = random.Random(1)
    for _ in range(25):
        given = [rng.randbytes(rng.choice([0, 1, 17, 4000])) for _ in range(rng.randrange(6))]
        assert read(write_records("theirs", given, compression)) == (given, [])
        assert payloads(save("ours", b"".join(map(framing.frame, given)))) == given


def nested():
    """Records that hold whole frames, which a careless salvage would bring to life."""
    inner = framing.frame(b"ghost") + framing.frame(b"phantom")
    return [b"first", inner, b"", b"pad" + inner + b"pad", bytes(40), inner]


def test_every_flipped_bit_is_found_and_costs_one_record():
    given = nested()
    whole = write_records("f", given).read_bytes()
    owners = [n for n, payload in enumerate(given) for _ in range(len(payload) + 16)]
    for position, owner in enumerate(owners):
        for bit in range(8):
            flip_bit(save("f", whole), position, bit)
            intact, faults = read("f")
            assert intact == given[:owner] + given[owner + 1 :]
            assert len(faults) == 1 and faults[0].startswith("corrupt")


def test_every_cut_inside_a_record_is_found():
    given = nested()
    whole = write_records("f", given).read_bytes()
    ends = [sum(len(p) + 16 for p in given[:n]) for n in range(len(given) + 1)]
    for size in range(1, len(whole)):
        intact, faults = read(save("f", whole[:size]))
        assert intact == given[: sum(end <= size for end in ends[1:])]
        assert [fault[:9] for fault in faults] == ([] if size in ends else ["truncated"])


def test_salvage_resumes_after_lost_and_overwritten_stretches():
    rng = random.Random(2)
    for _ in range(150):
        given = [rng.randbytes(rng.randrange(20, 300, 2)) for _ in range(12)]
        whole = write_records("f", given).read_bytes()
        start = rng.randrange(len(whole) // 2)
        # Odd, since losing exactly the length of some records leaves every header in step.
        stop = start + rng.randrange(1, 400, 2)
        damaged = whole[:start] + rng.choice([b"", rng.randbytes(stop - start)]) + whole[stop:]
        intact, faults = read(save("f", damaged))
        assert intact == [p for p in given if framing.frame(p) in damaged]
        assert faults or damaged == whole


def test_damage_to_a_gzip_stream_is_never_missed_and_invents_nothing():
    rng = random.Random(3)
    given = [rng.randbytes(200) for _ in range(10)]
    plain = b"".join(map(framing.frame, given))
    whole = gzip.compress(plain)
    for size in range(20, len(whole), 7):
        intact, faults = read(save("f", whole[:size]))
        assert len(intact) == len(zlib.decompressobj(31).decompress(whole[:size])) // 216
        assert intact == given[: len(intact)] and "truncated" in faults[-1]
    for position in range(20, len(whole), 11):
        flip_bit(save("f", whole), position)
        intact, faults = read("f")
        assert faults and set(intact) <= set(given)


def test_gzip_members_are_joined_and_outlive_a_damaged_one():
    members = [gzip.compress(framing.frame(bytes([n]) * 500)) for n in range(3)]
    assert read(save("f", b"".join(members))) == ([bytes([n]) * 500 for n in range(3)], [])
    intact, faults = read(save("f", members[0] + members[1][:14] + b"\xff" * 9 + members[2]))
    assert intact == [b"\0" * 500, b"\2" * 500] and faults


@pytest.mark.parametrize("length", [35_615, 40_056, 559_903])
def test_a_plain_file_that_starts_like_a_compressed_one_is_plain(length):
    assert read(write_records("f", [bytes(length), b"x"])) == ([bytes(length), b"x"], [])


def test_a_length_of_terabytes_is_refused_without_allocating():
    intact, faults = read(
        save("f", framing.header_for(2**42) + b"x" * 50 + framing.frame(b"after"))
    )
    assert intact == [b"after"] and "4.40 TB" in faults[0]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>Sign in</html>", "HTML page"),
        (encode(picture()), "JPEG image"),
    ],
    ids=["lfs", "html", "jpeg"],
)
def test_a_file_that_is_something_else_is_named(content, named):
    save("a.tfrecord", content)
    assert named in cli("inspect", "a.tfrecord", status=1).stderr


def test_reshard_names_the_damage_and_then_salvages_the_rest():
    given = [bytes([n]) * 100 for n in range(6)]
    flip_bit(write_records("in/data", given), 2 * 116 + 50)
    error = cli("+recipe=reshard", "input=in", "output=out", status=1).stderr
    assert "in/data: record 2 at byte 232: corrupt" in error and "on_error=skip" in error
    assert not Path("out/data").exists()
    cli("+recipe=reshard", "input=in", "output=out", "on_error=skip")
    assert payloads("out/data") == given[:2] + given[3:]
    assert [reject["source"] for reject in rejects("out")] == ["in/data: record 2 at byte 232"]


@pytest.mark.parametrize("compression", ["gzip", "zlib"])
def test_reshard_merges_shuffles_and_compresses_any_payload(compression):
    given = [f"record {n}".encode() for n in range(40)]
    write_records("in/a.tfrecord", given[:25], "GZIP")
    write_records("in/b", given[25:])
    save("in/empty.tfrecord", b"")
    save("in/README", "These are the shards.")
    settings = {"shards": 3, "shuffle": True, "compression": compression}
    result = tfrecipes.run("reshard", input="in", output="out", **settings)
    parts = [payloads(path, compression.upper()) for path in result.shards]
    merged = [payload for part in parts for payload in part]
    assert list(map(len, parts)) == [14, 13, 13]
    assert merged != given and sorted(merged) == sorted(given)


def test_a_ruined_shard_with_a_plain_name_is_not_taken_for_a_sidecar():
    write_records("in/part-0", [b"sound"])
    flip_bit(write_records("in/other", [b"lost", b"kept"]), 0)
    save("in/part-1", b"\xfe" * 100)
    result = tfrecipes.run("reshard", input="in", output="out", on_error="skip")
    assert (result.records, [r["key"] for r in rejects("out")]) == (2, ["other#0", "part-1"])


def test_inputs_with_one_name_are_told_apart_by_split_or_refused():
    for folder in ("in/train", "in/valid", "other/a", "other/b"):
        write_records(f"{folder}/x.tfrecord", [folder.encode()])
    tfrecipes.run("reshard", input="in", output="out")
    assert payloads("out/validation-x.tfrecord") == [b"in/valid"]
    with pytest.raises(tfrecipes.ConfigError, match=r"a/x\.tfrecord and b/x\.tfrecord"):
        tfrecipes.run("reshard", input="other", output="refused")
    assert not Path("refused").exists()
