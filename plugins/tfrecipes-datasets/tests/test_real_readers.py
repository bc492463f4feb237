"""Our tars and Parquet files, in the readers of their own ecosystems."""

import json
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from helpers import opened, save, write_records
from sets import (
    BOXES,
    CLASS_NAMES,
    classified,
    count_of,
    detected,
    image,
    mask,
    run,
    segmented,
    write_set,
)

each_container = pytest.mark.parametrize("container", ["webdataset", "parquet"])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(folder="out", *config):
    return datasets.load_dataset(str(Path(folder).resolve()), *config, cache_dir="cache")


def same(picture, data):
    return np.array_equal(picture, opened(data))


@each_container
def test_hugging_face_finds_splits_classes_and_images(container):
    run(write_set(classified), "out", container=container)
    data = loaded()
    picture, label = ("jpg", "cls") if container == "webdataset" else ("image", "label")
    assert data.num_rows == {"train": 7, "holdout": 3}
    assert data["holdout"].features[label].names == CLASS_NAMES
    for number, row in enumerate([*data["train"], *data["holdout"]]):
        facts = row.get("json", row)
        assert same(row[picture], image(number))
        assert (row[label], facts["file_name"]) == (number % 3 + 1, f"a.v{number // 2}.jpg")
        assert facts["tags"] == ["a", "é"][: number % 3]
        assert facts["score"] == pytest.approx(0.1 * number)


@each_container
def test_hugging_face_finds_boxes_in_pixels(container):
    run(write_set(detected), "out", container=container)
    data = loaded()["train"]
    assert (
        data.features.get("json", data.features)["objects"]["category"].feature.names == CLASS_NAMES
    )
    for number, row in enumerate(data):
        objects = row.get("json", row)["objects"]
        assert objects["bbox"] == BOXES[: count_of(number)]
        assert objects["category"] == [2, 3][: count_of(number)]
    assert container == "webdataset" or same(objects["mask"][1], mask(1))


@each_container
def test_hugging_face_finds_masks(container):
    run(write_set(segmented), "out", container=container)
    assert same(loaded()["holdout"][0]["mask" if container == "parquet" else "mask.png"], mask(7))


@each_container
def test_splits_that_other_jobs_added_open_too(container):
    write_records("a/train-0", [classified(1) | {"image/class/label": 5}])
    save("a/labels.txt", "cat\ndog\n")
    write_records("b/test-0", [{"image/encoded": image(0), "more": 1}])
    write_records("c/validation-0", [classified(0) | {"score": "high"}])
    for name in "abc":
        run(name, "out", container=container, shards=2)  # so one is empty
    assert loaded().num_rows == {"train": 1, "test": 1}
    row = loaded("out", "validation")["validation"][0]
    assert row.get("json", row)["score"] == "high"


def test_every_parquet_file_has_one_schema_and_needs_no_card():
    shards = run(write_set(detected), "out", container="parquet", shards=3).shards
    assert all(pq.read_schema(path).equals(pq.read_schema(shards[0]), True) for path in shards)
    features = datasets.Features.from_arrow_schema(pq.read_schema(shards[0]))
    assert features["image"] == datasets.Image()
    assert features["objects"]["category"].feature.names == CLASS_NAMES


def test_webdataset_decodes_every_sample_under_a_key_of_its_own():
    shards = run(write_set(classified), "out", container="webdataset", shards=2).shards
    samples = list(webdataset.WebDataset(list(shards), shardshuffle=False).decode("pil"))
    assert len({sample["__key__"] for sample in samples}) == 10
    for sample in samples:
        number = round(sample["json"]["score"] * 10)
        assert same(sample["jpg"], image(number))
        assert sample["cls"] == number % 3 + 1


def test_the_indexes_of_dali_and_timm_are_true_of_the_tars():
    run(write_set(detected), "out", container="webdataset", shards=2)
    split = json.loads(Path("out/_info.json").read_text())["splits"]["train"]
    assert (split["num_samples"], split["shard_lengths"]) == (7, [4, 3])
    for name, count in zip(split["filenames"], split["shard_lengths"], strict=True):
        head, *lines = Path(f"out/index/{name}.idx").read_text().splitlines()
        assert (head, len(lines)) == (f"v1.2 {count}", count)
        with tarfile.open(f"out/{name}") as archive:
            members = [m for m in archive if "." in m.name]
        stated = [f"{m.name.partition('.')[2]} {m.offset_data} {m.size} {m.name}" for m in members]
        assert " ".join(lines) == " ".join(stated)
