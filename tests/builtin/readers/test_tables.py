"""Tables of images and labels, saved in the ways that people save them."""

import pytest
from helpers import (
    by_name,
    encode,
    labelled,
    picture,
    rejects,
    save,
)

import tfrecipes
from tfrecipes import DataError

JPEG = encode(picture())
CLEAN = "image,label,weight,id\nimg/a.jpg,café,1.5,007\nimg/b.jpg,dog,,12\n"
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title and blank rows": ("My photos,,,\n\n" + CLEAN.replace("\n", "\n,,,\n")).encode(),
    "letter case": CLEAN.replace("image,label", "Image, LABEL ").replace("a.jpg", "A.JPG").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "pandas' index": ("," + CLEAN.replace("\nimg", "\n0,img")).encode(),
    "bare ids": CLEAN.replace("img/", "").replace(".jpg", "").encode(),
    "JSON Lines": '{"image":"img/a.jpg","label":"café","weight":1.5,"id":"007"}\n'
    '{"image":"img/b.jpg","label":"dog","id":"12"}'.encode(),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_table_saved_in_any_ordinary_way_gives_the_clean_result(saved):
    save("in/img/a.jpg", JPEG), save("in/img/b.jpg", JPEG)
    tfrecipes.run(
        input=save("in/t.jsonl" if "JSON" in saved else "in/t.csv", SAVED_AS[saved]), output="out"
    )
    keys = ("image/class/label", "image/class/text", "weight", "id")
    assert {name: [r[key] for key in keys] for name, r in by_name("out").items()} == {
        "img/a.jpg": [[0], ["café".encode()], [1.5], [b"007"]],
        "img/b.jpg": [[1], [b"dog"], [], [b"12"]],
    }


def test_ambiguous_numbers_stay_text_and_spellings_of_one_name_agree():
    save("a.jpg", JPEG), save("b.jpg", JPEG)
    save("t.csv", "image;label;split;n\na.jpg;caf\u00e9;Train.;3.400\nb.jpg;cafe\u0301;train;12\n")
    (warning,) = tfrecipes.run(input="t.csv", output="out").warnings
    assert labelled() == {"train": [("café", 0)] * 2}
    assert by_name("out")["a.jpg"]["n"] == [b"3.400"] and "or thousands" in warning


def test_a_gap_keeps_numeric_labels_and_another_splits_image_is_no_stand_in():
    for name in ("train/1.jpg", "train/2.jpg", "train/3.jpg", "test/4.jpg"):
        save(name, JPEG)
    save("train.csv", "image,label\n1.jpg,10\n2.jpg,2\n3.jpg,NA\n4.jpg,2\n")
    tfrecipes.run(input="train.csv", output="out", on_error="skip")
    assert labelled() == {"train": [("", -1), ("10", 10), ("2", 2)]}
    assert rejects("out")[0]["source"] == "train.csv: row 5"


def test_a_table_names_its_columns_splits_and_missing_images():
    save("pics/007.png", encode(picture(), "PNG")), save("pics/7.jpg", JPEG)
    save("t.csv", "key,kind,split\n007,5,valid\n7,2,train\n8,2,train\n")
    reader = {"image": "key", "label": "kind", "images": "pics"}
    with pytest.raises(DataError, match=r"t\.csv: row 4: no image 8"):
        tfrecipes.run(input="t.csv", output="out", reader=reader)
    tfrecipes.run(input="t.csv", output="out", reader=reader, on_error="skip")
    assert (
        labelled() == {"train": [("2", 2)], "validation": [("5", 5)]} and len(rejects("out")) == 1
    )
    assert list(by_name("out", "validation")) == ["007.png"]


@pytest.mark.parametrize(
    ("column", "yes", "no", "splits"),
    [
        ("is_valid", "True", "False", ("validation", "train")),
        ("isTest", "yes", "no", ("test", "train")),
        ("is_training_image", "1", "0", ("train", "test")),
    ],
)
def test_a_column_of_flags_gives_the_splits_only_when_it_is_named(column, yes, no, splits):
    save("a.jpg", JPEG), save("b.jpg", JPEG)
    save("t.csv", f"image,label,{column}\na.jpg,x,{yes}\nb.jpg,y,{no}\n")
    (warning,) = tfrecipes.run(input="t.csv", output="unnamed").warnings
    assert f"reader.split={column}" in warning and list(labelled("unnamed")) == ["train"]
    assert not tfrecipes.run(input="t.csv", output="out", reader={"split": column}).warnings
    assert labelled() == {splits[0]: [("x", 0)], splits[1]: [("y", 1)]}


@pytest.mark.parametrize("schema", ["detection", "deeplab"])
def test_a_schema_with_no_key_for_classes_keeps_number_and_name(schema):
    save("a.jpg", JPEG), save("t.csv", "image,label\na.jpg,cat\n")
    tfrecipes.run(input="t.csv", output="out", schema=schema)
    assert labelled() == {"train": [("cat", 0)]}


@pytest.mark.parametrize("typed", ["\uff11\uff12", "\uff11\uff0e\uff15"])
def test_full_width_digits_that_keep_a_column_text_are_reported(typed):
    save("a.jpg", JPEG), save("b.jpg", JPEG)
    save("t.csv", f"image,label,n\na.jpg,x,{typed}\nb.jpg,x,2\n".encode())
    (warning,) = tfrecipes.run(input="t.csv", output="out").warnings
    assert f"{typed} is not a plain number" in warning


def test_further_images_keep_their_bytes_and_an_update_notices_a_changed_one():
    save("in/a.jpg", JPEG), save("in/b.jpg", JPEG), save("in/t.csv", "image,label,b\na.jpg,x,b.jpg")
    settings = {"input": "in", "output": "out", "reader": {"others": ["b"]}}
    assert tfrecipes.run(**settings).warnings == ()
    assert by_name("out")["a.jpg"]["b"] == [JPEG]
    save("in/b.jpg", changed := encode(picture(seed=1)))
    assert tfrecipes.run(**settings, update=True).changed == 1
    assert by_name("out")["a.jpg"]["b"] == [changed]
