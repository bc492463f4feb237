"""An empty annotation file stops the job, because nothing tells what it should have held."""

import json
import re
from pathlib import Path

import pytest
from helpers import manifest, save
from labelled import CAT, by_key
from scanning import images, scan

import tfrecipes
from tfrecipes import DataError

COCO = json.dumps(
    {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": [{"id": 1, "name": "cat"}]}
)
VOC = "<annotation></annotation>"
LABELME = '{"shapes": [], "imagePath": "b.jpg"}'
YOLO = {"labels/a.txt": "0 0.3 0.5 0.4 0.5"}
SYNSET_IMAGE = "train/n00000001/n00000001_1.JPEG"

# The images, the intact files, and the file that is empty.
DATASETS = {
    "coco": ("train/a.jpg", {}, "annotations/instances_train.json"),
    "coco, no images": ("", {}, "instances_train.json"),
    "coco, one split": ("train/a.jpg val/a.jpg", {"train/_coco.json": COCO}, "val/_coco.json"),
    "coco, keypoints": ("a.jpg", {"person_keypoints_train.json": COCO}, "instances_train.json"),
    "voc": ("JPEGImages/a.jpg", {}, "Annotations/a.xml"),
    "voc, the first file": ("a.jpg b.jpg", {"b.xml": VOC}, "a.xml"),
    "voc, a label map": ("a.jpg", {"a.xml": VOC}, "label_map.pbtxt"),
    "labelme, the first file": ("a.jpg b.jpg", {"b.json": LABELME}, "a.json"),
    "yolo": ("images/a.jpg", YOLO, "data.yaml"),
    "yolo, no label files": ("images/a.jpg", {}, "data.yaml"),
    "yolo, class names": ("images/a.jpg", YOLO, "classes.txt"),
    "darknet": ("images/a.jpg", YOLO, "obj.data"),
    "masks, a label map": ("images/a.jpg masks/a.png", {}, "labelmap.txt"),
    "masks, class names": ("images/a.jpg masks/a.png", {}, "labels.txt"),
    "table": ("a.jpg", {}, "labels.csv"),
    "list": ("a.jpg", {}, "train.txt"),
    "imagenet, words": (SYNSET_IMAGE, {}, "LOC_synset_mapping.txt"),
    "imagenet, labels": (SYNSET_IMAGE, {}, "LOC_val_solution.csv"),
    "imagenet, boxes": (SYNSET_IMAGE, {}, "boxes/n00000001_1.xml"),
    "cifar": ("", {"test_batch.bin": bytes(3073)}, "batches.meta.txt"),
}


def write_dataset(image_names, intact, empty, content=""):
    images(image_names)
    for name, text in {**intact, empty: content}.items():
        save(f"in/{name}", text)


@pytest.mark.parametrize("content", ["", "\ufeff \r\n"], ids=["no bytes", "blank"])
@pytest.mark.parametrize("dataset", DATASETS)
def test_an_empty_annotation_file_is_an_error(dataset, content):
    image_names, intact, empty = DATASETS[dataset]
    write_dataset(image_names, intact, empty, content)
    try:
        (error,) = scan().errors
    except DataError as raised:
        error = raised.message
    assert error.endswith(f"in/{empty}: the file is empty")


def test_an_empty_table_beside_another_is_an_error():
    write_dataset("a.jpg b.jpg", {"train.csv": "image,label\na.jpg,cat"}, "val.csv")
    with pytest.raises(DataError, match=r"in/val\.csv: the table has no rows"):
        scan()


def test_the_job_stops_and_its_hint_converts_the_images_alone():
    write_dataset(*DATASETS["coco"])
    with pytest.raises(DataError, match=r"instances_train\.json: the file is empty") as raised:
        tfrecipes.run(input="in", output="out", workers=1)
    assert not Path("out/manifest.json").exists()
    reader = re.search(r"reader=(\w+)", raised.value.hint)[1]
    tfrecipes.run(input="in", output="out", workers=1, reader=reader)
    assert manifest("out")["records"] == 1


def test_an_empty_yolo_label_file_means_no_boxes():
    write_dataset("images/a.jpg images/0.jpg", YOLO, "labels/0.txt")
    assert by_key(scan()) == {"images/0.jpg": [], "images/a.jpg": [("0", CAT[1])]}


@pytest.mark.parametrize(
    ("image_names", "intact", "empty"),
    [
        ("cat/a.jpg", {}, "notes.txt"),
        ("cat/a.jpg", {}, "rejects.jsonl"),
        ("a.jpg", {"instances_train.json": COCO}, "captions_train.json"),
        ("images/a.jpg", {**YOLO, "data.yaml": "train: images\nnames: [cat]"}, "hyp.yaml"),
    ],
)
def test_an_empty_file_that_would_not_be_read_is_no_error(image_names, intact, empty):
    write_dataset(image_names, intact, empty)
    assert len(scan().samples) == 1
