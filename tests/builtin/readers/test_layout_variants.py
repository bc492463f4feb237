"""Variants of the layouts that have readers: each gives its boxes, masks or captions."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from folder_sets import ANT, XML, YOLO, coco, expand, make, patch, run
from helpers import decode, encode, records, save

import tfrecipes


def found(key):
    """Each record's values under a key, by its split and file name."""
    return {
        f"{split}/{record['image/filename'][0].decode()}": record.get(key) or []
        for split in json.loads(Path("out/manifest.json").read_text())["splits"]
        for record in records("out", split)
    }


def right_edges():
    return {name: np.round(v, 3).tolist() for name, v in found("image/object/bbox/xmax").items()}


def mask_values():
    masks = found("image/segmentation/class/encoded")
    return {name: [int(decode(mask).max()) for mask in each] for name, each in masks.items()}


YAML = "train: images/train\nnames: [ant]"


@pytest.mark.parametrize(
    ("files", "photos", "expected"),
    [
        (
            {"{Training,Testing}/Annotations/c.xml": XML},
            "{Training,Testing}/Images/c.jpg",
            "train/c.jpg test/c.jpg",
        ),
        ({"labels/train/a.png.txt": YOLO, "a.yaml": YAML}, "images/train/a.png", "train/a.png"),
        (
            {"labels/train/Cafe\u0301.TXT": YOLO, "a.yaml": YAML},
            "images/train/café.png",
            "train/café.png",
        ),
        ({"a.txt": YOLO.replace(" ", ",")}, "a.png", "train/a.png"),
        ({"a.txt": YOLO.replace(".", ",")}, "a.png", "train/a.png"),
        (
            {"a.json": coco(ANT | {"bbox": {"x": 6, "y": 4, "width": 24, "height": 16}})},
            "images/{1,2}.jpg",
            "train/{1,2}.jpg",
        ),
        (
            {"a.json": coco(ANT | {"bbox": [0.1, 0.1, 0.4, 0.4]}, size=(0, 0))},
            "images/{1,2}.jpg",
            "train/{1,2}.jpg",
        ),
        (
            {"a.xml": re.sub(r">.0<", ">.5<", re.sub(r">[46]<", ">.1<", XML))},
            "a.jpg",
            "train/a.jpg",
        ),
    ],
)
def test_variants_of_box_formats_give_their_boxes(files, photos, expected):
    make(files, photos=photos)
    run()
    assert right_edges() == {name: [0.5] for name in expand(expected)}


def test_the_areas_of_fractional_boxes_are_in_pixels():
    make({"a.json": coco(ANT | {"bbox": [0.1, 0.1, 0.4, 0.4]})}, photos="images/{1,2}.jpg")
    run()
    assert found("image/object/area")["train/1.jpg"] == [pytest.approx(24 * 16)]


SHAPES = json.dumps({"shapes": [{"label": "ant", "points": [[6, 4], [30, 20]]}]})


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ({"train/a.xml": XML}, ""),
        ({"train/Annotations/a.xml": XML}, "JPEGImages/"),
        ({"train/a.json": SHAPES}, ""),
        ({"train/labels/a.txt": YOLO, "a.yaml": "train: train/images\nnames: [ant]"}, "images/"),
        ({"t.csv": "image,xmin,ymin,xmax,ymax\ntrain/a.jpg,6,4,30,20"}, ""),
    ],
)
def test_a_split_with_no_annotations_is_kept_and_other_such_images_are_reported(files, folder):
    make(files, photos=f"train/{folder}{{a,forgotten}}.jpg test/{folder}c.jpg")
    warnings = "\n".join(run().warnings)
    edges = {f"{name.partition('/')[0]} {Path(name).stem}": v for name, v in right_edges().items()}
    assert (edges["train a"], edges["test c"]) == ([0.5], [])
    assert "forgotten.jpg" in warnings
    assert "no image in test has any" in warnings


def test_test_images_without_masks_are_an_unlabelled_split():
    make(photos="train/a.jpg test/c.jpg", masks="train_masks/a_mask.png")
    run()
    assert mask_values() == {"train/a": [1], "test/c": []}


@pytest.mark.parametrize(
    ("image", "mask"), [("00{}_sat", "00{}_mask"), ("img_{}", "seg_{}"), ("a{}", "A{}.png")]
)
def test_images_and_masks_may_each_have_a_word_of_their_own(image, mask):
    for n in (1, 2):
        make({f"masks/{mask.format(n)}.png": encode(patch(n), "PNG")})
        make(photos=f"images/{image.format(n)}.png")
    run()
    assert mask_values() == {f"train/{image.format(n)}": [n] for n in (1, 2)}


def test_palettes_that_number_a_colour_differently_are_reported():
    black, green = [0, 0, 0], [0, 255, 0]
    for stem, mask, palette in (("a", patch(1), black + green), ("b", patch(0, 1), green + black)):
        mask.putpalette(palette)
        make({f"masks/{stem}.png": encode(mask, "PNG")}, photos=f"images/{stem}.jpg")
    with pytest.raises(tfrecipes.DataError, match=r"palettes of masks/a\.png and masks/b\.png"):
        run()
    run(reader={"plugin": "segmentation", "labels": save("map.txt", "0 0 0 sky\n0 255 0 ant")})
    assert mask_values() == {"train/a": [1], "train/b": [1]}


def test_an_image_does_not_take_the_label_file_of_one_in_another_letter_case():
    make({"a.txt": YOLO}, photos="a.jpg A.jpg")
    run()
    assert right_edges() == {"train/a.jpg": [0.5], "train/A.jpg": []}


def test_one_label_file_for_two_images_is_reported():
    make({"walker.txt": YOLO}, photos="walker.{jpg,png}")
    assert "one label file: in/walker.txt" in "".join(run().warnings)


def test_class_lists_that_disagree_are_joined_by_following_the_hint():
    lists = {"one/classes.txt": "ant\nbee", "two/classes.txt": "bee\nant"}
    make({"{one,two}/{one,two}.txt": YOLO} | lists, photos="{one,two}/{one,two}.jpg")
    with pytest.raises(tfrecipes.DataError, match=r"(?s)two/classes\.txt.*recipe=merge"):
        run()
    for folder in ("one", "two"):
        run(input=f"in/{folder}", output=folder)
    tfrecipes.run("merge", input=["one", "two"], output="out")
    assert found("image/object/class/label") == {"train/one.jpg": [1], "train/two.jpg": [2]}


@pytest.mark.parametrize(
    ("source", "edges"), [("in", []), ("in/annotations/captions*", []), ("in/annotations/*", [0.5])]
)
def test_coco_captions_are_read_alone_or_with_the_instances(source, edges):
    captions = coco({"caption": "An ant."}, {"caption": "It is red.\n"})
    make({"annotations/captions_val2017.json": captions}, photos="val2017/{1,2}.jpg")
    if source != "in":
        make({"annotations/instances_val2017.json": coco(ANT)})
    run(input=source)
    names = expand("validation/{1,2}.jpg")
    assert found("caption") == {name: [b"An ant.", b"It is red."] for name in names}
    assert right_edges() == dict.fromkeys(names, edges)
