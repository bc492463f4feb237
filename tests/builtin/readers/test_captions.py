"""Captions in text files and tables, Hugging Face's metadata, and img2dataset's files."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import boxes, by_name, encode, manifest, picture, rejects, save

import tfrecipes
from tfrecipes import Dataset
from tfrecipes.builtin.readers.common.captions import is_caption, is_prose

CAPTIONS = {"a.jpg": "Two ants carry a leaf, in 3 pieces.", "b.jpg": "A bee rests by a café."}


def photos(*names):
    for name in names:
        save(f"in/{name}", encode(picture(40, 60, seed=sum(name.encode()))))


def captioned(captions):
    photos(*captions)
    for name, text in captions.items():
        save(Path("in", name).with_suffix(".txt"), f"{text}\n")


def stored(key, folder="out"):
    return {name: list(record[key]) for name, record in by_name(folder).items()}


def metadata(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if path.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.endswith(".csv"):
        save(path, "\n".join(",".join(cells) for cells in [rows[0], *map(dict.values, rows)]))
    else:
        save(path, "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("text", "right"),
    [
        ("A dog.", True),
        ("1girl, solo, long_hair, (smile:1.2)", True),
        ("一只猫坐在窗台上", True),
        ("cat", False),
        ("0 0.5 0.5 0.2 0.2", False),
        ("Car 0.0 0 -0.2 6 4 30 20\nVan 0.0 0 -0.2 6 4 30 20", False),
        ("377,117,463,117,465,130,378,130,Grand Theatre", False),
        ("class: cat\npose: sitting down", False),
        ('{"label": "big cat"}', False),
        ("left.jpg right.jpg", False),
    ],
)
def test_prose_is_told_from_annotations(text, right):
    assert is_caption(text) is right


@pytest.mark.parametrize(
    ("text", "caption", "running"),
    [
        ("We took a.jpg again in May.", True, True),
        ("Note: we took a.jpg again.", False, True),
        ("a.jpg big cat", True, False),
        ("a.jpg cat 6 4 30 20", False, False),
    ],
)
def test_remarks_need_long_lines_and_captions_need_no_keys(text, caption, running):
    assert is_caption(text) is caption
    assert is_prose(text) is running


@pytest.mark.parametrize("container", ["tfrecord", "arrayrecord", "webdataset", "parquet"])
def test_text_beside_each_image_is_its_caption(container):
    captioned(CAPTIONS)
    settings = {"container": container, "transforms": ["resize"], "resize": {"size": 20}}
    assert not tfrecipes.run(input="in", output="out", **settings).warnings
    assert {e["image/filename"].decode(): e["caption"].decode() for e in Dataset("out")} == CAPTIONS
    assert {e["caption"].numpy().decode() for e in Dataset("out").to_tf()} == {*CAPTIONS.values()}


def test_tars_hold_captions_as_text_and_keep_several_apart():
    photos("a.jpg", "b.jpg")
    rows = [
        {"image": "in/a.jpg", "caption": ["An ant.", "It runs."]},
        {"image": "in/b.jpg", "caption": "12"},
    ]
    tfrecipes.write(rows, "out", container="webdataset", shuffle=False)
    with tarfile.open(next(Path("out").glob("*.tar"))) as tar:
        texts = [tar.extractfile(member).read() for member in tar if member.name.endswith(".txt")]
    assert texts == [b"An ant.\nIt runs.", b"12"]
    assert [e["caption"] for e in Dataset("out")] == [[b"An ant.", b"It runs."], [b"12"]]


def test_captions_go_with_classes_and_a_missing_one_is_reported():
    captioned({"ant/a.jpg": "An ant runs.", "bee/b.jpg": "A bee flies."})
    photos("bee/c.jpg")
    assert "bee/c.jpg" in " ".join(tfrecipes.run(input="in", output="out").warnings)
    assert stored("image/class/label") == {"ant/a.jpg": [0], "bee/b.jpg": [1], "bee/c.jpg": [1]}
    assert stored("caption")["bee/c.jpg"] == [b""]


def test_an_edited_caption_shows_in_diff_and_reaches_an_update():
    captioned(CAPTIONS)
    tfrecipes.run(input="in", output="out")
    save("in/a.txt", "One ant rests.")
    assert tfrecipes.diff("out", "in").details["changed"] == ["caption"]
    tfrecipes.run(input="in", output="out", update=True)
    assert stored("caption")["a.jpg"] == [b"One ant rests."]


def test_text_that_is_no_prose_still_stops_detection():
    captioned({"a.jpg": "Car 0.0 0 -0.2 6 4 30 20"})
    with pytest.raises(tfrecipes.Error, match=r"a\.txt"):
        tfrecipes.run(input="in", output="out")


def test_a_caption_column_is_always_text():
    photos("a.jpg", "b.jpg")
    save("in/t.csv", "image,caption\na.jpg,1984\nb.jpg,7\n")
    tfrecipes.run(input="in", output="out")
    assert stored("caption") == {"a.jpg": [b"1984"], "b.jpg": [b"7"]}


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_metadata_gives_splits_and_further_images_and_its_folders_are_no_classes(extension):
    for split in ("train", "test"):
        photos(*(f"{split}/{name}" for name in (f"x/{split}.jpg", "y/b.jpg", "d/1.jpg", "d/2.jpg")))
        rows = [
            {
                "file_name": f"x/{split}.jpg",
                "text": f"An ant {split}s",
                "edges_file_name": "d/1.jpg",
            },
            {"file_name": "y/b.jpg", "text": "A bee", "edges_file_name": "d/2.jpg"},
        ]
        metadata(f"in/{split}/metadata.{extension}", rows)
    tfrecipes.run(input="in", output="out")
    record = by_name("out", "test")["x/test.jpg"]
    assert record["text"] == [b"An ant tests"]
    assert record["edges"] == [Path("in/test/d/1.jpg").read_bytes()]
    assert "image/class/label" not in record
    assert len(by_name("out", "train")) == 2


def test_metadata_may_list_several_images_and_name_no_main_one():
    photos("a.jpg", "b.jpg", "c.jpg", "d.jpg")
    metadata(
        "in/metadata.jsonl", [{"input_file_name": "a.jpg", "views_file_names": ["b.jpg", "c.jpg"]}]
    )
    tfrecipes.run(input="in", output="out")
    assert stored("views") == {"a.jpg": [Path(f"in/{n}.jpg").read_bytes() for n in "bc"]}


TWO = {
    "bbox": [[6, 4, 24, 16], [30, 20, 24, 16]],
    "categories": [1, 2],
    "area": [384, 300],
    "id": [7, 8],
}


@pytest.mark.parametrize("form", ["jsonl", "parquet", "dicts"])
def test_objects_in_metadata_are_boxes_that_follow_a_resize(form):
    photos("a.jpg", "b.jpg")
    objects = [TWO, {key: [] for key in TWO}]
    if form == "dicts":
        objects = [
            [dict(zip(TWO, box, strict=True)) for box in zip(*TWO.values(), strict=True)],
            [],
        ]
    rows = [
        {"file_name": f"{n}.jpg", "id": n, "objects": o} for n, o in zip("ab", objects, strict=True)
    ]
    metadata(f"in/metadata.{form.replace('dicts', 'jsonl')}", rows)
    tfrecipes.run(input="in", output="out", transforms=["resize"], resize={"size": 20})
    record = by_name("out")["a.jpg"]
    np.testing.assert_allclose(boxes(record), [[0.1, 0.1, 0.5, 0.5], [0.5, 0.5, 0.9, 0.9]], 1e-6)
    assert stored("image/object/class/label") == {"a.jpg": [1, 2], "b.jpg": []}
    assert stored("image/object/area") == {"a.jpg": [96, 75], "b.jpg": []}
    assert (record["image/object/id"], record["id"]) == ([7, 8], [b"a"])


@pytest.mark.parametrize(("area", "warnings"), [(400, 1), (900, 0), (500, 0), (None, 0)])
def test_areas_that_fit_only_corners_are_reported(area, warnings):
    photos("a.jpg")
    objects = {"bbox": [[10, 10, 30, 30]], "category": [1], "area": [area]}
    metadata("in/metadata.jsonl", [{"file_name": "a.jpg", "objects": objects}])
    result = tfrecipes.run(input="in", output="out")
    assert sum("reader.box_order=xyxy" in warning for warning in result.warnings) == warnings
    reader = {"plugin": "box_table", "box_order": "xyxy"}
    assert not tfrecipes.run(input="in", output="corners", reader=reader).warnings
    assert by_name("corners")["a.jpg"]["image/object/bbox/xmax"] == [0.5]


def test_objects_of_unequal_lengths_are_a_bad_row():
    photos("a.jpg", "b.jpg")
    rows = [
        {"file_name": "a.jpg", "objects": TWO},
        {"file_name": "b.jpg", "objects": TWO | {"id": [1]}},
    ]
    metadata("in/metadata.jsonl", rows)
    with pytest.raises(tfrecipes.DataError, match=r"row 2.*one value for each box"):
        tfrecipes.run(input="in", output="out")


def test_img2dataset_files_give_captions_and_columns_and_no_classes():
    for key, score in (("000000000", 1), ("000010003", 0.5), ("000010004", 0)):
        captioned({f"{key[:5]}/{key}.jpg": f"Photo {key}"})
        row = {"caption": "old", "key": key, "score": score, "status": "success", "width": 60}
        save(f"in/{key[:5]}/{key}.json", json.dumps(row) if score else "{")
        pq.write_table(pa.Table.from_pylist([row]), f"in/{key[:5]}.parquet")
        save(f"in/{key[:5]}_stats.json", '{"count": 1}')
    result = tfrecipes.run(input="in", output="out", on_error="skip")
    assert not any("ignored" in warning for warning in result.warnings)
    record = by_name("out")["00001/000010003.jpg"]
    assert (record["caption"], record["key"]) == ([b"Photo 000010003"], [b"000010003"])
    assert sorted(stored("score").values()) == [[0.5], [1.0]]
    assert not manifest("out")["labels"]
    assert "000010004.json" in rejects("out")[0]["reason"]


def coco_captions(split, *fields):
    photos(f"{split}/{split}.jpg")
    annotations = [{"id": 7, "image_id": 1, "caption": "An ant.", **more} for more in fields]
    content = {"images": [{"id": 1, "file_name": f"{split}.jpg"}], "annotations": annotations}
    save(f"in/annotations/{split}.json", json.dumps(content))


@pytest.mark.parametrize("container", ["tfrecord", "arrayrecord", "webdataset", "parquet"])
def test_further_fields_of_coco_captions_have_a_value_for_each_caption(container):
    coco_captions("train", {"is_rejected": False, "score": 1}, {"is_rejected": True, "score": 2})
    coco_captions("val", {"is_rejected": False, "score": 0.5, "by": "007"})
    tfrecipes.run(input="in", output="first", container=container)
    tfrecipes.run(input="first", output="out", container="tfrecord")
    assert stored("caption/is_rejected") == {"train.jpg": [0, 1], "val.jpg": [0]}
    assert stored("caption/score") == {"train.jpg": [1, 2], "val.jpg": [0.5]}
    assert stored("caption/by") == {"train.jpg": [b"", b""], "val.jpg": [b"007"]}
    (example,) = Dataset("first", "train")
    assert list(example["caption/is_rejected"]) == [0, 1]


def test_an_update_sees_a_changed_field_of_a_coco_caption():
    for flag in (0, 1):
        coco_captions("train", {"is_rejected": flag})
        tfrecipes.run(input="in", output="out", update=bool(flag))
        assert stored("caption/is_rejected") == {"train.jpg": [flag]}


def test_the_region_of_a_coco_caption_is_reported_after_a_resize():
    coco_captions("train", {"region": [4, 4, 20, 20]})
    result = tfrecipes.run(input="in", output="out", resize={"size": 20})
    assert "did not: caption/region" in "".join(result.warnings)
