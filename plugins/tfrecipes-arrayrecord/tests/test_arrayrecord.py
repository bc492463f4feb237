import os

import grain
import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from helpers import example, opened, parsed, records
from sets import CLASS_NAMES, classified, detected, image, run, write_set

from tfrecipes import Dataset


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_grain_reads_the_same_examples():
    shards = run(write_set(detected), "out", container="arrayrecord").shards
    source = grain.sources.ArrayRecordDataSource([path for path in shards if "train" in path])
    found = list(grain.MapDataset.source(source).map(parsed))
    assert found == [parsed(example(detected(number))) for number in range(7)]


def test_tfds_finds_splits_class_names_and_images():
    run(write_set(classified), "out", container="arrayrecord")
    builder = tfds.builder_from_directory("out")
    assert builder.info.features["image"]["class"]["label"].names == CLASS_NAMES
    splits = builder.as_data_source()
    assert {name: len(source) for name, source in splits.items()} == {"train": 7, "holdout": 3}
    found = splits["holdout"][1]["image"]
    assert found["class"]["label"] == 3
    assert np.array_equal(found["encoded"], np.asarray(opened(image(8))))


def test_tfds_finds_boxes_in_its_own_form():
    run(write_set(detected), "out", container="arrayrecord", output_schema="tfds")
    source = tfds.builder_from_directory("out").as_data_source("train")
    assert np.array(source[5]["objects"]["bbox"]).tolist() == [pytest.approx([0.2, 0.2, 0.6, 0.6])]
    assert len(source[0]["objects"]["bbox"]) == 0


@pytest.mark.parametrize(
    ("name", "options"),
    [("pets-test.array_record-00000-of-00001", "group_size:1"), ("test-00000-of-00001", "")],
)
def test_files_of_the_real_writer_are_detected(name, options):
    os.mkdir("in")
    writer = ArrayRecordWriter(f"in/{name}", options)
    for number in range(5):
        writer.write(example(classified(number)))
    writer.close()
    assert Dataset("in", "test")[4]["label"] == 2
    run("in", "out")
    assert records("out", "test") == [parsed(example(classified(n))) for n in range(5)]
