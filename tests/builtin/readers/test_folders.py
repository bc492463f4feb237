"""Layouts of public datasets whose splits or annotations are easy to lose."""

import json
import shutil
import struct

import numpy as np
import pytest
from helpers import encode, labelled, manifest, picture, save

import tfrecipes

JPEG, PNG = encode(picture()), encode(picture(channels=1), "PNG")
XML = "<annotation><size><width>64</width><height>48</height></size></annotation>"
IMAGES = [{"id": 1, "file_name": "a.jpg"}]
COCO = json.dumps({"images": IMAGES, "categories": [{"id": 1, "name": "cat"}]})
YAML = "names: [cat]\ntrain: train.txt\ndev: images/dev"


def convert(names, texts=(), **settings):
    """The records in each split, and the warnings."""
    for name in names.split():
        save(f"in/{name}", PNG if name.endswith(".png") else JPEG)
    for name, text in dict(texts).items():
        save(f"in/{name}", text)
    result = tfrecipes.run(**{"input": "in", "output": "out", "workers": 1, **settings})
    splits = manifest("out")["splits"]
    return {name: split["records"] for name, split in splits.items()}, "\n".join(result.warnings)


@pytest.mark.parametrize(
    ("names", "texts", "expected"),
    [
        ("cat/train/a.jpg cat/dev/a.jpg", {}, {"train": 1, "dev": 1}),
        ("Train/0/a.jpg Test/a.jpg Meta/a.jpg", {}, {"train": 1, "test": 1, "Meta": 1}),
        ("dev_board/x/a.jpg cable/x/a.jpg", {}, {"train": 2}),
        ("train/day/a.jpg bus/day/a.jpg car/day/a.jpg", {}, {"train": 3}),
        ("train_station/day/a.jpg beach/day/a.jpg", {}, {"train": 2}),
        ("trainingSet/0/a.jpg testSet/a.jpg", {}, {"train": 1, "test": 1}),
        ("TrainVal/0/a.jpg Test/0/a.jpg", {}, {"train": 1, "test": 1}),
        ("TrainStation/a.jpg Beach/a.jpg", {}, {"train": 2}),
        ("a.jpg", {"dev_boards.csv": "image,label\na.jpg,x"}, {"train": 1}),
        (
            "train/a.jpg test/b.jpg",
            {"metadata.csv": "file_name,label\ntrain/a.jpg,x\ntest/b.jpg,y"},
            {"train": 1, "test": 1},
        ),
        (
            "train/n01440764/ILSVRC2012_val_00000004.JPEG val/n01440764/n01440764_2.JPEG",
            {},
            {"train": 1, "validation": 1},
        ),
        (
            "train/a.jpg dev/a.jpg",
            {"train/_annotations.coco.json": COCO, "dev/_annotations.coco.json": COCO},
            {"train": 1, "dev": 1},
        ),
        (
            "JPEGImages/a.jpg JPEGImages/b.jpg",
            {"Annotations/a.xml": XML, "ImageSets/Main/Train.txt": "a"}
            | {"ImageSets/Main/Test.txt": "b"},
            {"train": 1, "test": 1},
        ),
        (
            "images/train/a.jpg images/dev/b.jpg",
            {"data.yaml": YAML, "train.txt": "data/images/train/a.jpg"},
            {"train": 1, "dev": 1},
        ),
    ],
)
def test_splits_are_distinguished_from_classes_and_kept_apart(names, texts, expected):
    assert convert(names, texts)[0] == expected


@pytest.mark.parametrize(
    ("folders", "split"), [("trainA trainB testA", "test"), ("A_train B_train A_dev", "dev")]
)
def test_a_folder_may_name_both_its_split_and_its_class(folders, split):
    convert(" ".join(f"{folder}/a.jpg" for folder in folders.split()))
    assert labelled() == {"train": [("A", 0), ("B", 1)], split: [("A", 0)]}


@pytest.mark.parametrize("folders", ["train_part1 train_part2 test_x", "train train_extra test"])
def test_the_parts_of_a_split_are_no_classes(folders):
    counts, _ = convert(" ".join(f"{folder}/a.jpg" for folder in folders.split()))
    assert counts == {"train": 2, "test": 1} and not manifest("out")["labels"]


@pytest.mark.parametrize(
    ("names", "texts", "warning"),
    [
        ("a.jpg", {"a.csv": "image,label\na.jpg,x\na.jpg,y"}, "1 row listed an image again"),
        ("a.jpg b.jpg", {"a.csv": "image,label\na.jpg,x"}, "1 image in no row"),
    ],
)
def test_what_is_skipped_or_repeated_is_reported(names, texts, warning):
    assert warning in convert(names, texts, reader="csv")[1]


def test_a_mask_that_is_taken_for_a_sample_is_reported():
    assert "a_mask.png looks like a mask" in convert("a.jpg a_mask.png", reader="image_folder")[1]


def test_annotations_in_an_archive_ask_to_be_unpacked():
    save("voc/JPEGImages/a.jpg", JPEG), save("voc/Annotations/a.xml", XML)
    archive = shutil.make_archive("packed", "zip", "voc")
    assert "1 .xml; unpack the archive" in convert("", input=archive, reader="image_folder")[1]
    with pytest.raises(tfrecipes.DataError, match=r"(?s)a\.xml was not read.*unpacked archive"):
        tfrecipes.run(input=archive, output="detected")
    with pytest.raises(tfrecipes.DataError, match="unpack it first"):
        tfrecipes.run("voc", input=archive, output="named")


def test_masks_beside_voc_annotations_are_no_samples():
    names = "images/a.jpg images/b.jpg annotations/trimaps/b.png"
    assert convert(names, {"annotations/xmls/a.xml": XML}, reader="voc")[0] == {"train": 2}


def test_arrays_keep_their_splits_and_masks_are_no_samples():
    images = np.zeros((5, 8, 8), np.uint8)
    np.savez("a.npz", Xtrain=images, ytrain=images, testX=images[:2], testY=np.arange(2))
    counts, warnings = convert("", input="a.npz")
    assert counts == {"train": 5, "test": 2} and "skipped: a.npz/ytrain" in warnings


def test_two_idx_datasets_in_one_folder_are_asked_about():
    for name in ("digits", "letters"):
        save(f"in/{name}-test-images-idx3-ubyte", struct.pack(">4I", 0x803, 1, 2, 2) + bytes(4))
        save(f"in/{name}-test-labels-idx1-ubyte", struct.pack(">2IB", 0x801, 1, 1))
    with pytest.raises(tfrecipes.ConfigError, match="several test sets"):
        convert("")
    assert convert("", input="in/digits-*")[0] == {"test": 1}
