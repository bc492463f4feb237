"""Several inputs in one job: no number ever stands for two classes."""

import json
from pathlib import Path

import pytest
from helpers import class_folders, encode, manifest, picture, records, save, write_records

import tfrecipes
from tfrecipes import DataError


def classes(folder="out"):
    """By each image's bytes: the name of its number, and its own text."""
    names = manifest(folder)["labels"]
    return {
        r["image/encoded"][0]: (names[str(r["image/class/label"][0])], r["image/class/text"][0])
        for r in records(folder)
    }


@pytest.mark.parametrize("inputs", [["pets", "wild"], ["pet_records", "wild_records"]])
def test_classes_are_joined_by_name_and_no_image_changes(inputs):
    expected = {}
    for number, path in enumerate(["pets/cat", "pets/dog", "wild/bear", "wild/cat"]):
        data = save(f"{path}/0.jpg", encode(picture(seed=number))).read_bytes()
        expected[data] = path[5:], path[5:].encode()
    (
        tfrecipes.run(input="pets", output="pet_records"),
        tfrecipes.run(input="wild", output="wild_records"),
    )
    assert not tfrecipes.run("merge", input=inputs, output="out").warnings
    assert classes() == expected
    assert Path("out/labels.txt").read_text() == "0:cat\n1:dog\n2:bear\n"
    assert Path("out/image-class-label.labels.txt").read_text() == "cat\ndog\nbear\n"


def test_numbers_that_clash_are_refused_without_the_recipe():
    tfrecipes.run(input=class_folders("a", ("cat", "dog")), output="one")
    tfrecipes.run(input=class_folders("b", ("dog", "fox")), output="two")
    with pytest.raises(DataError, match=r"label 0 is cat in one but dog in two(?s:.*)recipe=merge"):
        tfrecipes.run("reshard", input=["one", "two"], output="out", shards=1)


def test_records_with_no_names_beside_them_are_joined_by_their_text():
    for seed, (folder, text) in enumerate({"a": "cat", "b": "dog"}.items()):
        record = {"image/encoded": encode(picture(seed=seed)), "image/class/label": 1}
        write_records(f"{folder}/train-0", [record | {"image/class/text": text}])
    tfrecipes.run("merge", input=["a", "b"], output="out")
    assert sorted(classes().values()) == [("cat", b"cat"), ("dog", b"dog")]


def test_the_objects_of_two_coco_sets_are_joined():
    for folder, name in {"a": "cat", "b": "dog"}.items():
        save(f"{folder}/1.jpg", encode(picture()))
        box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}
        content = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [box]}
        save(
            f"{folder}/train.json", json.dumps(content | {"categories": [{"id": 1, "name": name}]})
        )
    tfrecipes.run("merge", input=["a", "b"], output="out")
    found = [
        (*r["image/object/class/label"], *r["image/object/class/text"]) for r in records("out")
    ]
    assert sorted(found) == [(1, b"cat"), (2, b"dog")]
    assert 'id: 2\n  name: "dog"' in Path("out/label_map.pbtxt").read_text()


@pytest.mark.parametrize("inputs", [["photos/cat", "photos/dog"], "photos/*"])
def test_inputs_that_are_classes_themselves_keep_their_labels(inputs):
    class_folders(each=1)
    tfrecipes.run("merge", input=inputs, output="out")
    assert sorted(classes().values()) == [("cat", b"cat"), ("dog", b"dog")]
