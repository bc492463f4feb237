import json
from pathlib import Path

import numpy as np
import pytest
from helpers import by_name, class_folders, encode, manifest, picture, records, save, write_records

import tfrecipes
from tfrecipes import ConfigError, DataError, Drop, Image, Objects, Sample
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.transforms.editing import Relabel, Select
from tfrecipes.engine.code_hash import code_hash

LABELS = {0: "cat", 1: "dog", 2: "fox", 3: "owl"}
IMAGE = Image.from_array(picture(8, 8))


def photo(label, name="a.jpg", labels=LABELS, **more):
    return Sample(IMAGE, name, label, labels.get(label), **more)


def scene(*labels):
    boxes = np.linspace(0, 1, 4 * len(labels)).reshape(-1, 4)
    columns = {"label": list(labels), "text": [LABELS[n] for n in labels], "id": list(labels)}
    return Sample(IMAGE, "a.jpg", objects=Objects(boxes, columns if labels else {}))


def edited(transform, samples, labels=LABELS):
    """What is left of the samples, and the class names."""
    fitted, names = transform.with_sample(samples[0]).map_labels(labels)
    left = []
    for sample in samples:
        try:
            left.append(fitted(sample, None))
        except Drop:
            continue
    return left, names


@pytest.mark.parametrize(
    ("settings", "numbers", "names"),
    [
        ({"classes": {"fox": "dog"}}, [0, 1, 1, 3], {0: "cat", 1: "dog", 3: "owl"}),
        ({"classes": {2: 1}, "renumber": True}, [0, 1, 1, 2], {0: "cat", 1: "dog", 2: "owl"}),
        ({"classes": {"fox": "x", "dog": "x"}}, [0, 1, 1, 3], {0: "cat", 1: "x", 3: "owl"}),
        ({"classes": {"cat": "dog", "dog": "cat"}}, [1, 0, 2, 3], LABELS),
        ({"classes": {"owl": 9}}, [0, 1, 2, 9], {0: "cat", 1: "dog", 2: "fox", 9: "owl"}),
        (
            {"classes": {"cat": "dog", "dog": "wolf"}},
            [1, 4, 2, 3],
            {1: "dog", 2: "fox", 3: "owl", 4: "wolf"},
        ),
    ],
)
def test_classes_are_merged_renamed_and_swapped_all_at_once(settings, numbers, names):
    left, found = edited(Relabel(**settings), [*map(photo, LABELS), scene(*LABELS), photo(-1)])
    assert found == names
    assert [(s.label, s.text) for s in left[:4]] == [(n, names[n]) for n in numbers]
    columns = left[4].objects.columns
    assert columns["label"] == numbers
    assert columns["text"] == [names[n].encode() for n in numbers]
    assert left[5].label == -1


def test_renumbering_leaves_0_to_the_background_of_a_detector():
    labels = {2: "fox", 3: "owl"}
    assert edited(Relabel(renumber=True), [photo(2)], labels)[1] == {0: "fox", 1: "owl"}
    assert edited(Relabel(renumber=True), [scene(2)], labels)[1] == {1: "fox", 2: "owl"}


def test_a_name_counts_before_a_number():
    assert edited(Select(classes=(1,)), [photo(0)], {0: "1", 1: "2"})[1] == {0: "1"}


@pytest.mark.parametrize(
    ("transform", "labels", "message"),
    [
        (Select(classes=("cta",)), LABELS, "no class cta\nhint: did you mean cat"),
        (Select(classes=("cat",)), {}, "has no classes"),
        (Select(include="absent.txt"), LABELS, "select.include: absent.txt: no such file"),
        (Relabel(classes={"emu": "cat"}), LABELS, "no class emu"),
        (Relabel(classes={"cat": -1}), LABELS, "cannot be a class"),
        (Relabel(classes={"cat": "dog", 0: "fox"}), LABELS, "twice"),
        (Relabel(classes={0: "crane"}), {0: "a", 1: "crane", 2: "crane"}, "several classes"),
    ],
)
def test_mistakes_are_refused_before_any_work(transform, labels, message):
    with pytest.raises(ConfigError, match=message):
        transform.map_labels(labels)


def test_select_leaves_other_objects_out_of_every_column():
    scenes = [scene(1, 2, 3), scene(2), scene()]
    (left,), names = edited(Select(classes=("dog", 3)), scenes)
    assert names == {1: "dog", 3: "owl"}
    assert left.objects.columns == {"label": [1, 3], "text": [b"dog", b"owl"], "id": [1, 3]}
    assert (left.objects.boxes == scenes[0].objects.boxes[[0, 2]]).all()
    left, _ = edited(Select(classes=("dog",), keep_empty=True), scenes)
    assert [len(sample.objects) for sample in left] == [1, 0, 0]


def test_lists_are_read_however_they_were_saved():
    save("keep.txt", "cat\\1.jpg\r\n\r\n./cafe\u0301.jpg\r\nb.jpg\r\n".encode("utf-16"))
    save("drop.txt", "b.jpg")
    samples = [photo(0, name) for name in ("cat/1.jpg", "café.jpg", "b.jpg", "c.jpg")]
    left, names = edited(Select(include="keep.txt", exclude="drop.txt"), samples)
    assert [sample.name for sample in left] == ["cat/1.jpg", "café.jpg"] and names == LABELS


@pytest.mark.parametrize(
    "table",
    [
        "name,class\na.jpg,dog\ntrain-0#1,emu\n",
        "Label;File\r\n1;a.jpg\r\nemu;train-0#1\r\n",
        "a.jpg,dog\ntrain-0#1,emu\n",
        "train-0#1\temu\na.jpg\tdog\n",
        "why,name,class\nears,a.jpg,dog\n,train-0#1,emu\n",
        '{"name": "a.jpg", "class": 1}\n{"name": "train-0#1", "class": "emu"}\n',
    ],
)
def test_a_table_corrects_single_samples(table):
    save("fixes.csv", table)
    samples = [photo(0), photo(-1, "train-0#1"), photo(0, "b.jpg")]
    with collecting() as notes:
        left, names = edited(Relabel(table="fixes.csv"), samples)
    assert [sample.label for sample in left] == [1, 4, 0] and left[0].text == "dog"
    assert names == LABELS | {4: "emu"}
    assert notes == ["relabel.table adds the class emu, as number 4"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("name,class\na.jpg,dog\na.jpg,cat", "dog on line 2, but cat on line 3"),
        ("name,class\nb.jpg,dog\nc.jpg,dog\na.jpg,", "line 4: it has no class"),
        ("img1,dog\nimg2,cat", "img1,dog may be its header or a row"),
        ("file,old,new\na.jpg,cat,dog", "its columns are file, old, new"),
        ("name,class\na.jpg,dog", "only its parts have classes"),
    ],
)
def test_a_table_that_is_in_doubt_is_refused(table, message):
    with pytest.raises(DataError, match=message):
        edited(Relabel(table=str(save("fixes.csv", table))), [scene(1)])


def test_classes_that_are_only_text_can_be_edited():
    samples = [Sample(IMAGE, f"{text}.jpg", text=text) for text in ("cat", "dog", "fox")]
    assert [s.text for s in edited(Select(classes=("dog",)), samples, {})[0]] == ["dog"]
    save("fixes.csv", "cat.jpg,owl")
    left, names = edited(Relabel({"fox": "dog"}, "fixes.csv"), samples, {})
    assert [(s.label, s.text) for s in left] == [(None, "owl"), (None, "dog"), (None, "dog")]
    assert not names


def test_text_classes_are_renamed_in_every_set_of_boxes_and_every_image():
    objects = Objects(np.zeros((2, 4)), {"text": ["fox", "cat"]})
    right = Sample(IMAGE, text="fox", objects=objects)
    pair = Sample(IMAGE, objects=objects, more_objects={"parts": objects}, others={"right": right})
    (pair,), _ = edited(Relabel({"fox": "dog"}), [pair], {})
    assert pair.others["right"].text == "dog"
    for renamed in (pair.objects, pair.more_objects["parts"], pair.others["right"].objects):
        assert renamed.columns["text"] == [b"dog", b"cat"]


@pytest.mark.parametrize(
    ("columns", "is_new"), [(None, False), ({"id": [1]}, False), ({"text": ["fox"]}, True)]
)
def test_only_renaming_further_classes_has_another_fingerprint_than_in_0_2_0(columns, is_new):
    parts = {"parts": Objects(np.zeros((1, 4)), columns)} if columns else {}
    sample = Sample(IMAGE, text="fox", more_objects=parts)
    fitted, _ = Relabel({"fox": "dog"}).with_sample(sample).map_labels({})
    assert (code_hash(fitted) != "32ad42a394a7") == is_new


def test_further_classes_without_numbers_are_reported_beside_numbered_ones():
    parts = {"parts": Objects(np.zeros((1, 4)), {"text": ["fox"]})}
    with collecting() as notes:
        edited(Relabel({"fox": "dog"}), [photo(2, more_objects=parts)])
    assert notes == ["the classes of a further set of boxes have no numbers, and kept their names"]


def test_what_cannot_follow_is_refused_or_reported():
    masks = {"mask": Image.from_array(np.ones((8, 8), np.uint8), mask=True)}
    segmented = [Sample(IMAGE, masks=masks)]
    assert edited(Relabel(classes={"dog": "hound"}), segmented)[1][1] == "hound"
    for transform in (Relabel(classes={"fox": "dog"}), Select(classes=("dog",))):
        with pytest.raises(ConfigError, match="classes in the mask"):
            edited(transform, segmented)
    with collecting() as notes:
        edited(Relabel(classes={"fox": "dog"}), [photo(2, masks=masks, features={"synset": "n1"})])
    assert [note.partition(" was kept")[0] for note in notes] == ["the mask mask", "synset"]


def test_names_follow_into_every_file_and_images_keep_their_bytes():
    class_folders(classes=("ant", "cat", "dog", "fox"), each=2)
    tfrecipes.run(input="photos", output="records")
    save("drop.txt", "cat/0.jpg\ncat/7.jpg\n")
    save("fixes.csv", "name,class\ndog/1.jpg,cat\n")
    result = tfrecipes.run(
        input="records",
        output="out",
        transforms=["select", "relabel"],
        select={"classes": ["cat", "dog", "fox"], "exclude": "drop.txt"},
        relabel={"classes": {"fox": "dog"}, "table": "fixes.csv", "renumber": True},
    )
    found = by_name("out")
    assert {n: (r["image/class/label"], r["image/class/text"]) for n, r in found.items()} == {
        **dict.fromkeys(("cat/1.jpg", "dog/1.jpg"), ([0], [b"cat"])),
        **dict.fromkeys(("dog/0.jpg", "fox/0.jpg", "fox/1.jpg"), ([1], [b"dog"])),
    }
    assert all(r["image/encoded"] == [Path("photos", n).read_bytes()] for n, r in found.items())
    assert manifest("out")["labels"] == {"0": "cat", "1": "dog"}
    assert Path("out/labels.txt").read_text() == "0:cat\n1:dog\n"
    assert Path("out/image-class-label.labels.txt").read_text().split() == ["cat", "dog"]
    assert '"numClasses": "2"' in Path("out/features.json").read_text()
    (warning,) = result.warnings
    assert "select.exclude: 1 name matched no sample: cat/7.jpg" in warning


def test_objects_follow_from_files_into_the_label_map():
    save("coco/a.jpg", encode(picture()))
    boxes = [{"id": n, "image_id": 1, "category_id": n, "bbox": [n, 0, 8, 8]} for n in (1, 3, 7)]
    content = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 48, "width": 64}],
        "categories": [{"id": n, "name": name} for n, name in ((1, "ant"), (3, "cat"), (7, "fox"))],
        "annotations": boxes,
    }
    save("coco/train.json", json.dumps(content))
    tfrecipes.run(
        input="coco",
        output="out",
        transforms=["select", "relabel"],
        select={"classes": ["cat", "fox"]},
        relabel={"classes": {"fox": "dog"}, "renumber": True},
    )
    (record,) = records("out")
    assert record["image/object/class/label"] == [1, 2]
    assert record["image/object/class/text"] == [b"cat", b"dog"]
    assert record["image/object/bbox/xmin"] == [3 / 64, 7 / 64]
    label_map = 'item { id: 1 name: "cat" } item { id: 2 name: "dog" }'
    assert Path("out/label_map.pbtxt").read_text().split() == label_map.split()


def test_foreign_pairs_with_text_but_no_names_beside_them():
    pair = {"left/image": encode(picture()), "right/image": encode(picture(seed=1))}
    rows = [pair | {"image/class/label": n, "image/class/text": t} for n, t in LABELS.items()]
    write_records("in/train-0", rows)
    save("drop.txt", "train-0#1")
    tfrecipes.run(
        input="in",
        output="out",
        transforms=["select", "relabel"],
        select={"classes": ["dog", "fox", "owl"], "exclude": "drop.txt"},
        relabel={"classes": {"fox": "dog"}},
    )
    found = [(r["image/class/label"], r["image/class/text"]) for r in records("out")]
    assert found == [([1], [b"dog"]), ([3], [b"owl"])]
    assert manifest("out")["labels"] == {"1": "dog", "3": "owl"}
