import json
import shutil
from pathlib import Path

import pytest
from helpers import class_folders, encode, imagenet_record, picture, save, write_records

import tfrecipes
from tfrecipes.builtin.readers import demo
from tfrecipes.cli.examine import job_for
from tfrecipes.cli.main import main
from tfrecipes.engine.context import Observer
from tfrecipes.storage.input import Input
from tfrecipes.tools.diff import diff


def compared(*paths):
    sides = [(job_for(source, ["reader=auto"]), source) for source in map(Input, paths)]
    return diff(*sides, Observer())


def record(seed, name=None, **more):
    features = imagenet_record(encode(picture(seed=seed))) | {"image/filename": name} | more
    return {key: value for key, value in features.items() if value is not None}


def test_each_kind_of_difference_is_listed(capsys):
    before = [record(n, name, caption="x") for n, name in enumerate("abcdefgh")]
    after = [
        before[0],
        before[1] | {"image/encoded": encode(picture(seed=20))},
        before[2] | {"image/class/text": "<b>carp"},
        before[3] | {"image/object/bbox/xmax": 0.71},
        before[4] | {"caption": "y"},
        record(5, "f"),
        record(21, "new", caption="x"),
    ]
    write_records("v1/train-0", before)
    write_records("v2/train-0", reversed(after))
    write_records("v2/test-0", [before[6]])
    assert main(["diff", "v1", "v2", "--json"]) == 1
    expected = {"added": ["new"], "removed": ["h"], "changed": list("bcdef"), "moved": ["g"]}
    assert json.loads(capsys.readouterr().out) == expected
    found = compared("v1", "v2")
    label = "label tench, Tinca tinca to <b>carp"
    assert found.details["changed"] == ["image", label, "annotations", "caption", "caption"]
    assert "g (train to test)" in str(found) and found.unchanged == 1
    assert "&lt;b&gt;carp" in found._repr_html_()


@pytest.mark.parametrize("layout", ["image_folder", "coco", "segmentation"])
def test_files_equal_the_records_made_from_them(layout):
    Path("files").mkdir()
    demo.write(layout, Path("files"))
    made = tfrecipes.run(input="files", output="records")
    found = compared("files", "records")
    assert found.ok, found
    assert found.unchanged == made.records


def test_classes_are_compared_by_name_and_renames_are_told():
    shutil.copytree(class_folders("v1"), "v2")
    save("v2/ant/0.jpg", encode(picture(seed=9)))  # which moves every class's number
    Path("v2/cat/1.jpg").rename("v2/dog/9.jpg")
    found = compared("v1", "v2")
    assert found.added == ["ant/0.jpg", "dog/9.jpg"]
    assert (found.removed, found.changed) == (["cat/1.jpg"], [])
    assert "new numbers: cat, dog" in found.notes[0] and "cat/1.jpg as dog/9.jpg" in found.notes[1]


def test_nameless_records_are_paired_by_their_images():
    bare = {"image/class/text": None}
    write_records("v1/train-0", [record(n, **bare) for n in (1, 2, 2, 3, 4)])
    relabelled = record(1, **bare, **{"image/class/label": 2})
    write_records("v2/train-0", [record(4, **bare), record(2, **bare), relabelled])
    write_records("v2/test-0", [record(3, **bare)])
    assert compared("v1", "v2").as_json() == {
        "added": [],
        "removed": ["train-0#2"],
        "changed": ["train-0#2"],
        "moved": ["test-0#0"],
    }


def test_namesakes_in_two_splits_have_not_moved():
    for version, seeds in ("v1", (1, 2)), ("v2", (1, 3)):
        write_records(f"{version}/train-0", [record(seeds[0], "0.jpg")])
        write_records(f"{version}/test-0", [record(seeds[1], "0.jpg")])
    found = compared("v1", "v2")
    assert (found.changed, found.moved, found.unchanged) == (["0.jpg"], [], 1)


def test_records_without_images_are_compared_whole(capsys):
    write_records("v1/train-0", [{"words": "one"}, {"words": "two"}])
    write_records("v2/train-0", [{"words": "two"}, {"words": "one"}])
    write_records("v3/train-0", [{"words": "one"}, {"words": "three"}])
    assert main(["diff", "v1", "v2"]) == 0
    assert "no differences" in capsys.readouterr().out
    assert compared("v1", "v3").changed == ["train-0#1"]
    assert main(["diff", "v1"]) == 2


@pytest.mark.parametrize("pixels, expected", [(0.005, []), (0.1, ["a"])])
def test_a_box_counts_as_changed_only_beyond_the_rounding_of_annotation_files(pixels, expected):
    write_records("v1/train-0", [record(0, "a")])
    write_records("v2/train-0", [record(0, "a", **{"image/object/bbox/xmin": 0.1 + pixels / 64})])
    assert compared("v1", "v2").changed == expected


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_an_export_that_is_read_back_has_not_changed(format):
    corners = "<xmin>13</xmin><ymin>7</ymin><xmax>331</xmax><ymax>209</ymax>"
    save("in/a.jpg", encode(picture(211, 333)))
    xml = f"<annotation><object><name>cat</name><bndbox>{corners}</bndbox></object></annotation>"
    save("in/a.xml", xml.encode())
    tfrecipes.run(input="in", output="records")
    assert main(["extract", "records", "-o", "files", "--as", format]) == 0
    tfrecipes.run(input="files", output="again")
    assert tfrecipes.diff("records", "again").ok
