"""Every tool gives a box the same class."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import encode, picture, records, save, write_records

import tfrecipes
from tfrecipes.model.boxes import CORNERS


def dataset(folder, names="", **columns):
    """Write one record with two boxes, whose `class/` features are the columns."""
    corners = zip(CORNERS, ([0.1, 0.5], [0.1, 0.5], [0.4, 0.9], [0.4, 0.9]), strict=True)
    record = {f"image/object/bbox/{corner}": values for corner, values in corners}
    record |= {f"image/object/class/{key}": values for key, values in columns.items()}
    write_records(f"{folder}/train-0", [{"image/encoded": encode(picture()), **record}])
    if names:
        save(f"{folder}/labels.txt", names.encode())
    return folder


def sheet(folder):
    return np.asarray(tfrecipes.show(folder))


def counted(folder):
    return tfrecipes.inspect(folder).as_json()["objects"]


@pytest.mark.parametrize(
    "columns",
    [
        {"label": [1, 2], "text": ["old", "older"]},  # the dataset's names outrank the record's
        {"label": [1, 2], "text": ["old"]},  # a text for only some boxes is ignored
        {"label": ["cat", "dog"]},
    ],
)
def test_boxes_are_drawn_counted_and_loaded_alike(columns):
    plain = dataset("plain", "1:cat\n2:dog\n", text=["cat", "dog"])
    odd = dataset("odd", "1:cat\n2:dog\n", **columns)
    assert np.array_equal(sheet(odd), sheet(plain))
    assert [one["name"] for one in counted(odd)] == ["cat", "dog"]
    assert tfrecipes.Dataset(odd, boxes="xyxy")[0]["labels"].tolist() == [1, 2]


def test_a_label_of_minus_one_is_no_class():
    assert [one["name"] for one in counted(dataset("in", label=[-1, -1]))] == ["unlabelled"]


def test_labels_that_are_text_are_exported_as_names():
    tfrecipes.extract(dataset("in", label=["cat", "dog"]), "files", "coco")
    categories = json.loads(next(Path("files").rglob("*.json")).read_text())["categories"]
    assert [category["name"] for category in categories] == ["cat", "dog"]


def test_labels_that_are_text_are_no_classes_to_relabel():
    source = dataset("in", label=["cat", "dog"])
    with pytest.raises(tfrecipes.ConfigError, match="the input has no classes"):
        tfrecipes.run("reshard", input=source, output="out", relabel={"classes": {"cat": "lion"}})


def with_image_classes(folder):
    """Write a cat and a dog, numbered 0 and 1, each with a box whose label is text."""
    box = {
        f"image/object/bbox/{c}": [v] for c, v in zip(CORNERS, (0.1, 0.1, 0.5, 0.5), strict=True)
    }
    shared = {"image/encoded": encode(picture()), **box, "image/object/class/label": ["ear"]}
    classes = [
        {"image/class/label": [label], "image/class/text": [text]}
        for label, text in enumerate(["cat", "dog"])
    ]
    write_records(f"{folder}/train-0", [shared | one for one in classes])
    return folder


@pytest.mark.parametrize("cat", ["cat", 0])
def test_select_goes_by_the_images_class_beside_box_labels_that_are_text(cat):
    tfrecipes.run(input=with_image_classes("in"), output="out", select={"classes": [cat]})
    (record,) = records("out")
    assert record["image/class/text"] == [b"cat"]
    assert record["image/object/class/label"] == [b"ear"]


def test_relabel_carries_box_labels_that_are_text_and_says_so():
    relabel = {"classes": {"cat": "dog"}}
    result = tfrecipes.run(input=with_image_classes("in"), output="out", relabel=relabel)
    assert [r["image/class/label"] for r in records("out")] == [[1], [1]]
    assert [r["image/object/class/label"] for r in records("out")] == [[b"ear"], [b"ear"]]
    assert any("label was kept as it is" in warning for warning in result.warnings)
