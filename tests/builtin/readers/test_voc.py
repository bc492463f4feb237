"""Reading Pascal VOC's XML files and lists."""

import numpy as np
import pytest
from helpers import save
from labelled import CAT, CAT_MASK, DEEP, DOG, by_key, source_ids
from scanning import JPEG, images, scan

BOX = "<bndbox><xmin>6</xmin><ymin>10</ymin><xmax>30</xmax><ymax>30</ymax></bndbox>"


def xml(path, name="cat", shape=BOX, more=""):
    save(
        f"in/{path}", f"<annotation>{more}<object><name>{name}</name>{shape}</object></annotation>"
    )


def root(*ids, **lists):
    for id in ids:
        images(f"JPEGImages/{id}.jpg"), xml(f"Annotations/{id}.xml")
    for name, text in lists.items():
        save(f"in/ImageSets/Main/{name}.txt", text)


def splits(scanned):
    return {item.key.removeprefix("JPEGImages/"): item.split for item in scanned.items}


@pytest.mark.parametrize("lists", [{}, {"train": "north/1\nsouth\\1\n2"}])
def test_ids_keep_their_folders(lists):
    root("north/1", "south/1", "2", **lists)
    xml("Annotations/south/1.xml", "dog")
    scanned = scan()
    assert {key: objects[0][0] for key, objects in by_key(scanned).items()} == {
        "JPEGImages/north/1.jpg": "cat",
        "JPEGImages/south/1.jpg": "dog",
        "JPEGImages/2.jpg": "cat",
    }
    assert source_ids(scanned) == ["2.jpg", "JPEGImages/north/1.jpg", "JPEGImages/south/1.jpg"]


def test_an_id_that_could_be_either_of_two_is_an_error():
    root("north/1", "south/1", train="1")
    assert "2 files are called 1" in scan().errors[0]


@pytest.mark.parametrize(
    "present, own, orphan",
    [
        ("first.jpg", "first.xml", "absent.xml"),
        ("images/south/first.jpg", "xml/south/first.xml", "xml/north/first.xml"),
        ("images/first.jpg masks/absent.png", "xml/first.xml", "xml/absent.xml"),
    ],
)
def test_nothing_stands_in_for_a_missing_image(present, own, orphan):
    images(present)
    xml(own, more="<filename>first.jpg</filename>")
    xml(orphan, "dog", more="<filename>first.jpg</filename>")
    scanned = scan()
    assert by_key(scanned) == {present.split()[0]: [CAT]}
    assert len(scanned.errors) == 1 and orphan in scanned.errors[0]


def test_the_name_inside_is_used_where_the_files_differ_in_name():
    images("photo.jpg bare.jpg"), xml("0001.xml", more=r"<filename>C:\x\photo.jpg</filename>")
    assert by_key(scan()) == {"photo.jpg": [CAT], "bare.jpg": []}


@pytest.mark.parametrize("folder", ["AnnotationsVisualization", "preview"])
def test_copies_with_boxes_drawn_on_are_not_the_images(folder):
    root("a"), images(f"{folder}/a.jpg")
    assert by_key(scan()) == {"JPEGImages/a.jpg": [CAT]}


def test_polygons_give_boxes_and_masks():
    corners = [(6, 10), (30, 10), (30, 30), (6, 30)]
    numbered = "".join(f"<x{n}>{x}</x{n}><y{n}>{y}</y{n}>" for n, (x, y) in enumerate(corners, 1))
    nested = "".join(f"<pt><x>{x}</x><y>{y}</y></pt>" for x, y in [(30, 0), (60, 0), (60, 20)])
    images("a.jpg")
    dog = f"<object><name>dog</name><polygon>{nested}</polygon></object>"
    xml("a.xml", shape=f"<polygon>{numbered}</polygon>", more=dog)
    scanned = scan(masks=True)
    assert by_key(scanned) == {"a.jpg": [DOG, CAT]}
    assert np.array_equal(scanned.samples[0].objects.masks[1].pixels()[..., 0], CAT_MASK)


@pytest.mark.parametrize(
    "name, text",
    [
        ("pascal_label_map.pbtxt", "item { id: 1 name: 'zebra' } item { id: 2 name: 'ant' }"),
        ("labelmap.txt", "# label:color_rgb:parts:actions\nbackground:::\nzebra:::\nant:::\n"),
    ],
)
def test_the_datasets_own_label_map_numbers_the_classes(name, text):
    root("a", "b"), save(f"in/{name}", text)
    xml("Annotations/a.xml", "zebra"), xml("Annotations/b.xml", "ant")
    assert [sample.objects.columns["label"] for sample in scan().samples] == [[1], [2]]
    xml("Annotations/b.xml", "bee")
    scanned = scan()
    assert scanned.labels == {1: "bee", 2: "zebra"} and name in scanned.notes


def test_lists_by_class_give_the_splits_and_can_be_chosen():
    root(*"abc", cat_train="a.jpg  1\nb.jpg -1", dog_train="a -1\nb 1", cat_val="c.jpg 1")
    assert splits(scan()) == {"a.jpg": "train", "b.jpg": "train", "c.jpg": "validation"}
    assert by_key(scan(sets=("cat_train",))) == {"JPEGImages/a.jpg": [CAT]}


def test_a_validation_list_counts_without_a_training_list():
    root("a", val="a")
    assert splits(scan()) == {"a.jpg": "validation"}


def test_an_id_may_end_like_a_flag():
    root("a", train="a 1")
    save("in/JPEGImages/a 1.jpg", JPEG)
    xml("Annotations/a 1.xml")
    assert splits(scan()) == {"a 1.jpg": "train"}


@pytest.mark.parametrize(
    "more, reason",
    [
        ("<a>" * DEEP + "</a>" * DEEP, "nested too deeply"),
        ("<size><width>inf</width><height>9</height></size>", "not a number"),
        ("<size><width>60000</width><height>40000</height></size>", "over the limit"),
    ],
    ids=["deep", "endless", "huge"],
)
def test_absurd_files_are_refused_by_name(more, reason):
    images("odd.jpg"), xml("odd.xml", more=more)
    (error,) = scan().errors
    assert "in/odd." in error and reason in error


def test_classes_that_differ_only_in_spelling_are_reported():
    images("a.jpg b.jpg"), xml("a.xml", "café"), xml("b.xml", "Cafe\u0301")
    scanned = scan()
    assert len(scanned.labels) == 2 and "differ only in spelling" in scanned.notes
