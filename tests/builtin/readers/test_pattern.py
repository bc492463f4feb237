"""The pattern reader joins images, tables and companion files, and accounts for all of them."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import manifest, rejects, save
from miniatures import convert, each, lines, mask_values, masks, objects, photos, placed
from PIL import Image

import tfrecipes
from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.readers.pattern.reader import Pattern
from tfrecipes.config.typed import build
from tfrecipes.testing import check_reader

LISTS = {
    "image": "images/{label}/{id}.jpg",
    "tables": [{"path": "meta/{split}.txt", "line": "{label}/{id}"}],
}
BY_ID = "{id}.jpg"


def read(input="in", on_error="fail", **reader):
    return convert(input=input, on_error=on_error, reader={"plugin": "pattern", **reader})


def table(path, line=None, **more):
    return {"path": path, "line": line, **more}


@pytest.fixture
def split_lists():
    photos("images/ant/1.jpg", "images/ant/2.jpg", "images/bee/1.jpg")
    lines("meta/train.txt", "ant/1", "bee/1")
    lines("meta/test.txt", "", "ant/2")
    return {
        "images/ant/1.jpg": ("train", "ant"),
        "images/ant/2.jpg": ("test", "ant"),
        "images/bee/1.jpg": ("train", "bee"),
    }


def test_lists_give_the_splits_and_other_files_are_reported(split_lists):
    photos("images/poster.jpg")
    found, warnings = read(**LISTS)
    assert each(found, placed) == split_lists
    assert found["images/bee/1.jpg"]["image/class/label"] == [1]
    assert "1 file ignored by pattern: images/poster.jpg" in warnings


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_an_archive_is_read_as_its_folder_is(split_lists, format):
    lines("notes.txt", "hello")
    found, warnings = read(shutil.make_archive("all", format, "in"), **LISTS)
    assert each(found, placed) == split_lists
    assert "notes.txt" in warnings


def test_an_archive_beside_the_lists_is_read_unless_it_was_unpacked(split_lists):
    shutil.make_archive("in/pictures", "zip", "in", "images")
    assert "pictures.zip" in read(**LISTS)[1]
    shutil.rmtree("in/images")
    found, warnings = read(**LISTS)
    assert (each(found, placed), warnings) == (split_lists, "")


def test_it_keeps_the_contract_of_readers(split_lists):
    check_reader(build(Pattern, LISTS, "reader.", {}), "in")


def test_a_bucket_is_read(split_lists, s3):
    s3.put("in", "bucket/in", recursive=True)
    assert each(read("s3://bucket/in", **LISTS)[0], placed) == split_lists


def test_an_update_repeats_the_templates_and_sees_a_changed_row():
    photos("a.jpg", "b.jpg")
    lines("t.txt", "a 0 red", "b 1 red")
    tables = [table("t.txt", "{id} {label} {colour}")]
    read(image=BY_ID, tables=tables, values={"label": {0: "ant", 1: "bee"}})
    shutil.copytree("out", "before")
    photos("c.jpg")
    lines("t.txt", "a 0 red", "b 1 blue", "c 0 red")
    found, _ = convert(update=True, overwrite=False)
    assert each(found, lambda r: (*r["image/class/text"], *r["colour"])) == {
        "a.jpg": (b"ant", b"red"),
        "b.jpg": (b"bee", b"blue"),
        "c.jpg": (b"ant", b"red"),
    }


def test_the_first_template_that_matches_counts():
    photos("Training/ant.1.jpg", "Training/x/y/bee.v2.2.jpg", "test1/3.jpg")
    found, _ = read(image=["{split}/**/{label}.*.jpg", "{split}/*.jpg"])
    assert each(found, lambda r: (r["split"], *r["image/class/label"])) == {
        "Training/ant.1.jpg": ("train", 0),
        "Training/x/y/bee.v2.2.jpg": ("train", 1),
        "test1/3.jpg": ("test", -1),
    }


def test_a_split_that_a_template_spells_out_counts():
    photos("train/a.jpg", "val/b.jpg")
    found, _ = read(image=["train/*.jpg", "val/*.jpg"])
    assert each(found, placed) == {"train/a.jpg": ("train", ""), "val/b.jpg": ("validation", "")}


def test_features_are_typed_and_keep_their_leading_zeros():
    photos("007.jpg", "010.jpg")
    lines("t.txt", "2", "who smile yaw hair", "007.jpg 71 -1  3.5 red", "010.jpg 70 1 2 5")
    line = "{id}.jpg {label} {smile} {yaw} {hair}"
    record = read(image=BY_ID, tables=[table("t.txt", line, skip=2)])[0]["007.jpg"]
    values = [record[key] for key in ("image/class/label", "id", "smile", "yaw", "hair")]
    assert repr(values) == repr([[71], [b"007"], [-1], [3.5], [b"red"]])


def test_several_rows_become_captions_or_labels():
    photos("a.jpg", "b.jpg")
    lines("c.txt", "Image,Caption", "a.jpg,One ant.", 'a.jpg,"Red, too."', "b.jpg,12")
    lines("l.txt", "a.jpg ant", "a.jpg wasp", "b.jpg bee")
    found, _ = read(image="{image}", tables=[table("c.txt"), table("l.txt", "{image} {label}")])
    assert each(found, lambda r: (r["caption"], r["image/class/label"], "image" in r)) == {
        "a.jpg": ([b"One ant.", b"Red, too."], [0, 2], False),
        "b.jpg": ([b"12"], [1], False),
    }


def test_a_separator_gives_several_labels_and_fractions_a_target():
    photos("a.jpg")
    lines("t.csv", "id,label,age", "a,ant|bee,1.5")
    settings = {"image": BY_ID, "tables": [table("t.csv")]}
    assert placed(read(**settings, label_separator="|")[0]["a.jpg"]) == ("train", "ant+bee")
    assert read(**settings, label="age")[0]["a.jpg"]["age"] == [1.5]


def test_a_split_with_no_rows_is_unlabelled_and_a_file_numbers_the_classes():
    photos("train/a.jpg", "train/b.jpg", "test/c.jpg")
    lines("t.tsv", "id\tbreed", "a\tant", "b\tbee")
    save("order.txt", "wasp\nbee\nant\n")
    found, warnings = read(
        image="{split}/{id}.jpg", tables=[table("t.tsv")], label="breed", labels="order.txt"
    )
    labels = each(found, lambda r: r["image/class/label"])
    assert labels == {"train/a.jpg": [2], "train/b.jpg": [1], "test/c.jpg": [-1]}
    assert "no image of the split test has breed" in warnings


def test_a_row_that_would_label_images_of_several_splits_is_refused():
    photos("train/1.jpg", "test/1.jpg")
    lines("t.csv", "id,label", "1,ant")
    with pytest.raises(DataError, match="images of several splits"):
        read(image="{split}/{id}.jpg", tables=[table("t.csv")])


def test_boxes_take_their_classes_from_a_numbered_list():
    photos("a.jpg", "b.jpg")
    lines("a.txt", "1 0.3 0.3 0.4 0.4", "0 0.7 0.7 0.4 0.4")
    lines("b.txt")
    lines("classes.names", "ant", "honey bee", "wasp")
    found, warnings = read(
        image=BY_ID,
        tables=[
            table("{id}.txt", "{class} {x} {y} {w} {h}"),
            table("classes.names", "{label:.+}", index="class", unmatched="skip"),
        ],
        boxes=["x", "y", "w", "h"],
        box_order="cxcywh",
    )
    expected = [("honey bee", 0.1, 0.1, 0.5, 0.5), ("ant", 0.5, 0.5, 0.9, 0.9)]
    assert each(found, objects) == {"a.jpg": expected, "b.jpg": []}
    assert found["a.jpg"]["image/object/class"] == [1, 0]
    assert "1 row with no image skipped" in warnings
    assert manifest("out")["config"]["schema"]["plugin"] == "detection"


@pytest.mark.parametrize("line", ["ant 6 4", "ant 6 4 30 x"])
def test_an_image_with_a_bad_box_is_rejected_whole(line):
    photos("a.jpg", "b.jpg")
    lines("a.txt", "ant 6 4 30 20", line)
    lines("b.txt", "ant 6 4 30 20")
    tables = [table("{id}.txt", "{label} {l} {t} {r} {b}")]
    found, _ = read(on_error="skip", image=BY_ID, tables=tables, boxes=list("ltrb"))
    assert (list(found), len(rejects("out"))) == (["b.jpg"], 1)


def test_the_hint_for_images_in_no_row_of_a_box_table_keeps_them():
    photos("a.jpg", "empty.jpg")
    lines("boxes.csv", "image,label,xmin,ymin,xmax,ymax", "a.jpg,ant,6,4,30,20")
    assert "reader.optional" in convert(reader="box_table")[1]
    corners = ["xmin", "ymin", "xmax", "ymax"]
    found, _ = read(
        image="{image:.+jpg}",
        tables=[table("boxes.csv")],
        boxes=corners,
        optional=["label", *corners],
    )
    assert each(found, objects) == {"a.jpg": [("ant", 0.1, 0.1, 0.5, 0.5)], "empty.jpg": []}


def test_companion_files_become_masks_further_images_and_text():
    photos("1.png", "2.png", "night/1.jpg", "night/2.jpg")
    masks("1_mask.png", "2_mask.png", inside=255)
    lines("text/1.txt", "  By a café. ")
    files = {"m": "{id}_mask.png", "night": "night/{id}.jpg", "caption": "text/{id}.txt"}
    found, _ = read(image="{id}.png", files=files, masks=["m"], binary=True, optional=["caption"])
    assert each(found, lambda r: (mask_values(r), r["night"], r["caption"])) == {
        "1.png": ([0, 1], [Path("in/night/1.jpg").read_bytes()], ["By a café.".encode()]),
        "2.png": ([0, 1], [Path("in/night/2.jpg").read_bytes()], []),
    }


def test_a_table_may_name_further_images():
    photos("a.jpg", "old/x.jpg")
    lines("t.csv", "id,before", "a,old/x.jpg")
    found, _ = read(image=BY_ID, tables=[table("t.csv")], others=["before"])
    assert found["a.jpg"]["before"] == [Path("in/old/x.jpg").read_bytes()]


@pytest.mark.parametrize(
    ("present", "optional", "message"),
    [
        (["m/a.png", "n/a.png", "n/b.png"], [], r"b.jpg: no file matches \*\*/m/"),
        (["m/a.png", "n/a.png", "n/b.png"], ["m"], "b.jpg: it has other masks, but no m"),
        (["m/a.png", "m/b.png", "x/m/b.png", "n/a.png"], ["n"], "b.jpg: several files match"),
    ],
)
def test_a_missing_or_doubled_mask_is_an_error(present, optional, message):
    photos("a.jpg", "b.jpg")
    masks(*present)
    files = {"m": "**/m/{id}.png", "n": "n/{id}.png"}
    with pytest.raises(DataError, match=message):
        read(image=BY_ID, files=files, masks=["m", "n"], optional=optional)


@pytest.mark.parametrize(
    ("test_list", "message"),
    [
        ([], "in/images/ant/2.jpg: no row of meta/{split}.txt matches it"),
        (["ant/2", "ant/1"], r"in/images/ant/1.jpg: it is in several splits: test \(.*line 2"),
        (["ant/2", "", "bee/2"], "in/meta/test.txt: line 3: no image has label bee and id 2"),
        (["ant/2", "the end"], "in/meta/test.txt: line 2: 'the end' does not fit"),
    ],
)
def test_lists_that_do_not_fit_the_images_are_an_error(split_lists, test_list, message):
    lines("meta/test.txt", *test_list)
    with pytest.raises(DataError, match=message):
        read(**LISTS, optional=["split"])


def test_unmatched_skip_takes_a_subset_without_the_classes_of_the_rest():
    photos("ant/1.jpg", "bee/2.jpg")
    lines("subset.txt", "2", "9")
    tables = [table("subset.txt", "{id}", unmatched="skip")]
    found, warnings = read(image="{label}/{id}.jpg", tables=tables)
    assert each(found, lambda r: r["image/class/label"]) == {"bee/2.jpg": [0]}
    assert "1 image in no row of subset.txt skipped" in warnings
    assert "1 row with no image skipped, such as subset.txt: line 2" in warnings


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"image": "*.png"}, DataError, "matches no file; it holds paths such as .*ant/1.jpg"),
        ({"image": "{a}/{id}.jpg"}, DataError, r"\*\*/{a}/{id}.jpg would match images/ant/1.jpg"),
        ({"tables": [table("train.csv")]}, DataError, "train.csv matches no file.*meta/test.txt"),
        ({"files": {"m": "{id}.png"}}, DataError, "reader.files.m {id}.png matches no file"),
        ({"tables": [table("meta/*", "{x}")]}, ConfigError, "shares no column with the images"),
        (
            {"tables": [table("meta/test.txt", "{id}", unmatched="skip")]},
            DataError,
            "meta/test.txt has id ant/2, and an image has id 1",
        ),
        ({"tables": [table("meta/*", "{id} {x}")]}, DataError, "line 2: 'ant/2' does not fit"),
        ({"tables": [table("meta/test.txt", skip=5)]}, DataError, "test.txt has no rows"),
        ({"label": "lable"}, ConfigError, "did you mean label"),
        ({"values": {"set": {0: 1}}}, ConfigError, "reader.values needs a column set"),
        ({"image": []}, ConfigError, "needs a template"),
    ],
)
def test_a_recipe_that_does_not_fit_says_what_is_there(split_lists, settings, error, message):
    with pytest.raises(error, match=message):
        read(**LISTS | settings)


def test_values_in_a_recipe_are_text_as_typed():
    photos("01/a.jpg", "no/b.jpg")
    reader = "  image: '{label}/*.jpg'\n  values: {label: {01: yes, no: 010}}"
    save("r.yaml", f"defaults: [override /reader: pattern]\nreader:\n{reader}")
    found = each(convert("./r.yaml")[0], placed)
    assert found == {"01/a.jpg": ("train", "yes"), "no/b.jpg": ("train", "010")}


def test_an_unquoted_template_gets_a_hint():
    save("r.yaml", "reader:\n  image: {label}/{id}.jpg\n")
    with pytest.raises(ConfigError, match="put it in single quotes"):
        tfrecipes.run("./r.yaml")


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "uint16"])
def test_an_array_beside_each_image_keeps_its_values(dtype):
    photos("a.jpg")
    depth = np.arange(2400).reshape(40, 60, 1).astype(dtype)
    np.save("in/a_depth.npy", depth)
    by_name, _ = read(image=BY_ID, files={"depth": "{id}_depth.npy"})
    stored = Image.open(io.BytesIO(by_name["a.jpg"]["depth"][0]))
    assert np.array_equal(stored, depth[..., 0])


def test_an_array_of_floats_is_refused_and_not_rounded():
    photos("a.jpg")
    np.save("in/a.npy", np.full((40, 60), 0.123, np.float32))
    with pytest.raises(DataError, match="float32 cannot be stored exactly"):
        read(image=BY_ID, files={"depth": "{id}.npy"})


@pytest.mark.parametrize("data", [np.linspace(1, 9, 50).tobytes(), bytes(64), b"PK\x03\x04ab"])
def test_a_binary_companion_never_becomes_text(data):
    photos("a.jpg", "b.jpg")
    save("in/a.bin", "text")
    save("in/b.bin", data)
    with pytest.raises(DataError, match=r"b\.bin: it is not text"):
        read(image=BY_ID, files={"depth": "{id}.bin"})


def test_a_companion_in_utf_16_is_text():
    photos("a.jpg")
    save("in/a.txt", "A café".encode("utf-16"))
    by_name, _ = read(image=BY_ID, files={"caption": "{id}.txt"})
    assert by_name["a.jpg"]["caption"] == ["A café".encode()]


@pytest.mark.parametrize("rows", [['[{"id": "a"}]'], ["[", "  {", '    "id": "a"', "  }", "]"]])
def test_a_json_array_is_not_read_as_a_table(rows):
    photos("a.jpg")
    lines("labels.json", *rows)
    with pytest.raises(DataError, match="one JSON array"):
        read(image=BY_ID, tables=[table("labels.json")])


@pytest.mark.parametrize(
    ("cell", "is_reported"),
    [("blurred", True), ("b.png", True), ("old/b.jpg", False), ("b", False)],
)
def test_a_column_called_image_is_reported_unless_it_names_the_image(cell, is_reported):
    photos("a.jpg", "b.jpg")
    lines("t.csv", "id,image", "a,a.jpg", f"b,{cell}")
    reader = {"plugin": "pattern", "image": BY_ID, "tables": [table("t.csv")]}
    warnings = "".join(tfrecipes.run(input="in", output="warned", reader=reader).warnings)
    assert (f"image was not stored, although it holds '{cell}'" in warnings) == is_reported
    lines("t.csv", "id,remark", "a,a.jpg", f"b,{cell}")
    assert read(image=BY_ID, tables=[table("t.csv")])[0]["b.jpg"]["remark"] == [cell.encode()]
