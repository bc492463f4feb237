"""Jobs in which a transform returns a list of samples."""

import os
import re
import shlex
import shutil
from collections import Counter
from copy import copy
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    by_name,
    decode,
    encode,
    flip_bit,
    imagenet_shards,
    manifest,
    picture,
    records,
    rejects,
    save,
    shard_bytes,
)

import tfrecipes
from tfrecipes import DataError, Dataset, Drop, Error
from tfrecipes.cli.main import main
from tfrecipes.engine.converter import Converter

CONTAINERS = ["tfrecord", "arrayrecord", "webdataset", "parquet"]
SPLITS = {"train": 0.6, "validation": 0.4}


def photos(count=10, size=(40, 60)):
    for n in range(count):
        save(f"in/{('cat', 'dog')[n % 2]}/{n}.png", encode(picture(*size, n), "PNG"))


def run(output="out", **settings):
    cut = {} if "transforms" in settings else {"tile": {"size": 20}}
    return tfrecipes.run(**{"input": "in", "output": output} | cut | settings)


def halves(sample):
    height, width = sample.image.size
    return [
        sample.crop(0, left, (height, width // 2)).replace(name=f"{left}/{sample.name}")
        for left in (0, width // 2)
    ]


def sources(folder, split=None):
    return [example["tile/source"] for example in Dataset(folder, split)]


def splits_of_sources(folder="out"):
    return {(name, split) for split in SPLITS for name in sources(folder, split)}


@pytest.fixture
def converted(monkeypatch):
    """The keys of the items that have passed through the transforms."""
    keys, real = [], Converter.transformed

    def transformed(self, loaded, item):
        keys.append(item.key)
        return real(self, loaded, item)

    monkeypatch.setattr(Converter, "transformed", transformed)
    return keys


def test_a_function_may_return_a_list():
    photos(2)
    result = run(transforms=[halves, halves])
    assert (result.records, result.rejected, manifest("out")["records"]) == (8, 0, 8)
    last = by_name("out")["15/30/dog/1.png"]
    assert last["image/class/text"] == [b"dog"]
    np.testing.assert_array_equal(decode(last["image/encoded"][0]), picture(40, 60, 1)[:, 45:])


def test_an_empty_list_is_a_drop_and_other_values_are_errors():
    photos(2)
    run(transforms=[lambda sample: [sample] * sample.label])
    assert [(r["key"], r["kind"]) for r in rejects("out")] == [("cat/0.png", "dropped")]
    with pytest.raises(Error, match="returned a list with int, not a Sample"):
        run("other", transforms=[lambda sample: [sample, 1]])


def test_each_result_has_its_own_random_draws():
    photos(2)
    run(transforms=[halves, lambda sample, rng: sample.replace(features={"draw": rng.random()})])
    assert len({record["draw"][0] for record in records("out")}) == 4


def test_a_later_drop_takes_one_result_and_an_error_takes_all():
    def judge(sample):
        if sample.name == "30/cat/2.png":
            raise DataError("bad half")
        if sample.name == "0/cat/0.png" or sample.label:
            raise Drop("unwanted")
        return sample

    photos(3)
    result = run(transforms=[halves, judge], on_error="skip")
    assert by_name("out").keys() == {"30/cat/0.png"}
    reasons = {reject["key"]: reject["reason"] for reject in rejects("out")}
    assert reasons == {"dog/1.png": "unwanted", "cat/2.png": "bad half"}
    assert "some results of halves() were dropped (unwanted): 1 sample" in result.warnings[0]


def test_an_aligned_image_follows_each_result():
    def inverted_halves(sample):
        return halves(sample.with_pixels(255 - sample.image.pixels()))

    small = picture(20, 30)
    save("in/a.png", encode(picture(40, 60), "PNG"))
    save("in/b.png", encode(small, "PNG"))
    save("in/t.csv", "image,small\na.png,b.png\n")
    run(input="in/t.csv", reader={"others": ["small"]}, transforms=[inverted_halves])
    right_half = decode(by_name("out")["30/a.png"]["small"][0])
    np.testing.assert_array_equal(right_half, 255 - small[:, 15:])


def test_limit_and_splits_count_sources():
    photos(12)
    result = run(limit=10, splits=SPLITS)
    assert result.records == 60
    assert Counter(split for _, split in splits_of_sources()) == {"train": 6, "validation": 4}


def test_a_dry_run_projects_records_and_shard_size_holds():
    photos()
    projected, real = run(dry_run=True), run(shard_size="20kB")
    assert (projected.records, projected.rejected) == (60, 0)
    assert projected.bytes == pytest.approx(real.bytes, rel=0.01)
    assert len(real.shards) == round(real.bytes / 20_000)


def test_workers_ranks_resuming_and_spooling_give_the_same_bytes(monkeypatch):
    photos()
    settings = {"tile": {"size": 20, "keep_empty": 0.5}, "shards": 3}
    assert 20 < run(**settings).records < 40
    run("workers", workers=2, **settings)
    monkeypatch.setattr("tfrecipes.engine.converter._MAX_HELD_BYTES", 1)
    for rank in (1, 0):
        run("ranks", rank=rank, world_size=2, **settings)
    os.remove("ranks/train-00001-of-00003")
    assert run("ranks", **settings).reused == 2
    assert shard_bytes("out") == shard_bytes("workers") == shard_bytes("ranks")


def test_a_crash_on_one_result_rejects_its_source_alone():
    def crash(sample):
        return os._exit(1) if sample.name == "dog/1_0_20.png" else sample

    photos(3)
    settings = {"tile": {"size": 40}, "workers": 2, "shards": 1, "on_error": "skip"}
    result = run(transforms=["tile", crash], **settings)
    assert (result.records, [reject["key"] for reject in rejects("out")]) == (4, ["dog/1.png"])


def test_a_rewrite_keeps_its_shards():
    imagenet_shards(shards=2, each=2, size=(30, 40))
    run()
    assert [(s["name"], s["records"]) for s in manifest("out")["shards"]] == [
        (f"train-0000{n}-of-00002", 8) for n in range(2)
    ]
    assert [r["image/filename"][0] for r in records("out")[2:5]] == [
        b"n01_0_10_0.JPEG",
        b"n01_0_10_20.JPEG",
        b"n01_1_0_0.JPEG",
    ]


@pytest.mark.parametrize("container", CONTAINERS)
def test_an_update_replaces_the_tiles_of_a_changed_image(container):
    photos()
    settings = {"container": container, "shards": 2}
    run(splits=SPLITS, **settings)
    shutil.copytree("out", "before")
    save("in/dog/3.png", encode(picture(20, 40, 99), "PNG"))
    result = tfrecipes.run(input="in", output="out", update=True)
    assert (result.records, result.changed, result.kept) == (56, 1, 9)
    assert splits_of_sources() == splits_of_sources("before")
    difference = tfrecipes.diff("before", "out")
    assert difference.changed == ["dog/3_0_0.png", "dog/3_0_20.png"]
    assert (len(difference.removed), difference.unchanged) == (4, 54)
    run("fresh", splits=SPLITS, **settings)
    assert shard_bytes("out") == shard_bytes("fresh")


def test_an_update_converts_only_what_changed_or_is_damaged(converted):
    photos(4)
    run(shuffle=False)
    flip_bit("out/train-00000-of-00001", 2000)  # in one of the first image's tiles
    save("in/dog/9.png", encode(picture(20, 40), "PNG"))
    converted.clear()
    run("next", previous="out", shuffle=False, shards=1)
    assert sorted(converted) == ["cat/0.png", "dog/9.png"]
    run("fresh", shuffle=False)
    assert shard_bytes("next") == shard_bytes("fresh")


def test_splits_survive_the_loss_of_the_ledgers():
    photos()
    run(splits=SPLITS)
    before = splits_of_sources()
    shutil.rmtree("out/.tfrecipes/ledgers")
    run("next", previous="out", seed=5)
    assert splits_of_sources("next") == before


def test_only_ledgers_with_several_records_a_sample_have_a_count():
    photos(2)
    run()
    run("plain", transforms=[lambda sample: [sample]])
    for folder, has_count in (("out", True), ("plain", False)):
        (ledger,) = Path(folder, ".tfrecipes/ledgers").iterdir()
        assert ('"records"' in ledger.read_text()) == has_count


@pytest.mark.parametrize("container", CONTAINERS)
def test_the_hint_for_long_runs_shuffles_the_tiles(container):
    photos()
    settings = {"tile": {"size": 10}, "splits": SPLITS, "container": container}
    (warning,) = run("my tiles", **settings).warnings
    assert "up to 24 records in a row" in warning
    assert not main(shlex.split(warning.partition("run: ")[2])[1:])
    shuffled = "my tiles-shuffled"
    assert max(len(list(same)) for _, same in groupby(sources(shuffled, "train"))) < 8
    assert tfrecipes.diff("my tiles", shuffled).ok
    assert manifest(shuffled).get("container") == manifest("my tiles").get("container")


def test_long_runs_are_reported_in_a_dry_run_but_not_if_order_is_wanted():
    photos(2)
    assert "24 records in a row" in run(tile={"size": 10}, dry_run=True).warnings[0]
    assert not run(tile={"size": 10}, shuffle=False).warnings


def test_min_score_and_sweeps_measure_tiles():
    photos(2, size=(64, 96))
    settings = {"tile": {"size": 32}, "format": "jpeg"}
    assert run(min_score=0.9, **settings).quality < run("b", min_score=0.98, **settings).quality
    assert not main(["-m", "input=in", "output=sweep", "tile.size=32,48", "format=jpeg"])
    assert re.findall(r'"records": (\d+)', Path("sweep/sweep.json").read_text()) == ["12", "8"]


def test_a_metric_against_the_original_sees_the_same_part_of_it(monkeypatch):
    @dataclass(frozen=True)
    class SameScene:
        against_original = True

        def score(self, reference, result):
            shapes = reference.shape, result.shape
            return float(shapes == ((32, 32, 3), (16, 16, 3)))

    registry = tfrecipes.registry
    registry._load()
    monkeypatch.setattr(registry, "_registrations", copy(registry._registrations))
    registry.add_metric("same_scene", SameScene)
    photos(2, size=(64, 96))
    settings = {"tile": {"size": 32}, "resize": {"size": 16}, "format": "jpeg"}
    assert run(min_score=1, metric="same_scene", **settings).quality == 1
