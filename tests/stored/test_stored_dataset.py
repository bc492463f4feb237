"""Opening stored datasets: mixed containers, missing shards, and the samplers."""

import random
from pathlib import Path

import numpy as np
import pytest
from helpers import picture

import tfrecipes
from tfrecipes import DataError, File, Input, Item
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.config.containers import open_dataset
from tfrecipes.stored.sampling import sample_by_size, sample_within_budget


def write(folder, classes, **settings):
    seed = sum(folder.encode())
    rows = [{"image": picture(8, 8, seed + n), "label": name} for n, name in enumerate(classes)]
    tfrecipes.write(rows, folder, workers=1, **settings)


def test_inputs_in_different_containers_merge():
    inputs = {"tfrecord": "cat", "webdataset": "dog", "parquet": "ant", "arrayrecord": "bee"}
    for container, name in inputs.items():
        write(container, [name, "fox"], container=container)
    result = tfrecipes.run("merge", input=list(inputs), output="out", workers=1)
    assert result.warnings == ()
    merged = tfrecipes.Dataset("out", decode=False)
    originals = [tfrecipes.Dataset(folder, decode=False) for folder in inputs]
    expected = {e["image"]: data.labels[e["label"]] for data in originals for e in data}
    assert {e["image"]: merged.labels[e["label"]] for e in merged} == expected
    assert len(merged) == 8
    inspection = tfrecipes.inspect(["tfrecord", "parquet"])
    assert (inspection.container, inspection.records) == ("parquet, tfrecord", 4)


def test_an_index_does_not_make_an_input_count_as_read():
    write("a", ["cat"])
    Path("b").mkdir()
    Path("b/data.idx").write_text("0 5\n")
    Path("b/data.bin").write_text("shard of an unknown kind")
    with pytest.raises(DataError, match=r"^b: reader=tfrecord reads the other inputs"):
        tfrecipes.run("merge", input=["a", "b"], output="out", workers=1)


def test_a_split_is_complete_although_another_lacks_a_shard():
    write("in", ["cat"] * 4, splits={"train": 0.5, "test": 0.5}, shards=2)
    assert open_dataset(Input("in"), "train").missing_shard_warnings() == []
    Path("in/test-00001-of-00002").unlink()
    assert open_dataset(Input("in"), "train").missing_shard_warnings() == []
    with pytest.raises(DataError, match="test-00001-of-00002"):
        open_dataset(Input("in"), "test").check_complete()


@pytest.mark.parametrize("seed", range(3))
def test_an_even_sample_has_one_value_from_each_run(seed):
    chosen = sample_evenly(range(100), 10, random.Random(seed))
    assert [value // 10 for value in chosen] == [*range(10)]
    assert sample_evenly(range(3), 10) == [0, 1, 2]


def items_of(sizes):
    return [Item(str(n), File("shard", sum(sizes), 0), 0, size) for n, size in enumerate(sizes)]


@pytest.mark.parametrize(("budget", "expected"), [(0, 2), (500, 5), (10**6, 20)])
def test_a_budget_bounds_the_sample(budget, expected):
    chosen = sample_within_budget(items_of([100] * 50), budget=budget, at_least=2, at_most=20)
    assert len(chosen) == expected


def test_a_sample_by_size_has_one_item_of_each_size():
    sizes = [1000, 1, 30] * 5
    chosen = sample_by_size(items_of(sizes), np.array(sizes), 3, seed=0)
    assert sorted(item.size for item in chosen) == [1, 30, 1000]
