"""Images and their roles are found by content, alike for jobs, commands and `Dataset`."""

import logging

import fsspec
import numpy as np
import pytest
from foreign_sets import HALF, IMAGE, MASK, PETS, STRIPES, cell, jpeg, run, samples, table, tar
from helpers import encode, exif, opened, picture, records, rejects

import tfrecipes
from tfrecipes import DataError, Dataset, Error
from tfrecipes.storage import remote


def assert_every_view_has(labels, names):
    """A job, `Dataset` and `inspect` find these labels, by the seed of each picture."""
    run("in", "out")
    for folder in ("in", "out"):
        data = Dataset(folder, decode=False)
        assert {e["image"]: e.get("label") for e in data} == {jpeg(n): labels[n] for n in labels}
        assert (len(data), data.labels) == (len(labels), names)
        assert tfrecipes.inspect(folder).records == len(labels)


def test_members_without_a_label_stay_one_sample():
    depth = encode(STRIPES.astype("u2") * 700, "PNG")
    tar("in/a.tar", samples(*[{"jpg": jpeg(), "depth.png": depth, "camera.bin": b"\1\2"}] * 2))
    assert run("in", "out").records == 2
    assert {jpeg(), depth, b"\1\2"} <= {
        value for one in records("out")[0].values() for value in one
    }


@pytest.mark.parametrize(
    ("image", "label"), [("input.jpg", "output.cls"), ("jfif", "cls"), ("image", "cls")]
)
def test_any_extension_may_hold_the_image_or_end_in_cls(image, label):
    tar("in/a.tar", samples(*({image: jpeg(n), label: b"%d" % n} for n in range(3))))
    assert_every_view_has({0: 0, 1: 1, 2: 2}, {})


@pytest.mark.parametrize("name", ["shard-{:06d}.tar", "data{}.tar"])
def test_a_shards_name_is_no_class(name):
    for n in range(2):
        tar(f"in/{name.format(n)}", {f"{n}.jpg": jpeg(n)})
    assert_every_view_has({0: None, 1: None}, {})


@pytest.mark.parametrize("names", [("cat", "dog"), ("n01440764", "n01443537")])
def test_tars_named_after_classes_still_are_classes(names):
    for name in names:
        tar(f"in/{name}.tar", {"0.jpg": jpeg()})
    assert tuple(Dataset(run("in", "out").output).labels.values()) == names


def test_class_folders_with_captions_need_a_reader():
    tar(
        "in/pets.tar",
        {f"{c}/1.{e}": jpeg() if e == "jpg" else b"a pet" for c in "ab" for e in ("jpg", "txt")},
    )
    with pytest.raises(Error, match="reader=image_folder"):
        run("in", "out")
    run("in", "out", reader="webdataset")
    assert [record["txt"] for record in records("out")] == [[b"a pet"]] * 2


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/0.jpg", "a/1.jpg", "a/0.json", "a/1.json"], "next to each other"),
        (["1.a.jpg", "1.a.json", "2.b.jpg", "2.b.json", "2.c.jpg", "2.c.json"], "first dot"),
    ],
)
def test_members_that_cannot_be_grouped_are_refused(names, message):
    tar("in/0.tar", {name: jpeg() if name.endswith("jpg") else b'{"a": 1}' for name in names})
    with pytest.raises(DataError, match=message):
        run("in", "out")


def test_a_binary_column_is_found_though_some_rows_are_empty():
    table("in/0.parquet", [{"key": "BM text", "jpg": jpeg(n) if n else None} for n in range(3)])
    run("in", "out", on_error="skip", shuffle=False)
    assert [record["image/encoded"] for record in records("out")] == [[jpeg(1)], [jpeg(2)]]
    assert len(rejects("out")) == 1


def test_every_image_of_a_list_is_resized():
    table("in/train.parquet", [{"images": [cell(jpeg())] * count} for count in (1, 3)])
    run("in", "out", shuffle=False, **HALF)
    images = [r["image/encoded"] + r.get("images/bytes", []) for r in records("out")]
    assert [[opened(data).size for data in one] for one in images] == [[(30, 20)], [(30, 20)] * 3]


@pytest.mark.parametrize("recipe", ["resize", None])
@pytest.mark.parametrize(
    ("name", "data"),
    [("mask", MASK), ("unnamed", MASK), ("label", encode(STRIPES.astype(np.int32), "TIFF"))],
    ids=["by name", "by pixels", "int32"],
)
def test_a_mask_before_its_image_is_still_a_mask(recipe, name, data):
    table("in/train.parquet", [{name: cell(data), "image": cell(jpeg())}] * 2)
    run("in", "out", recipe, **HALF)
    example = Dataset("out")[0]
    (mask,) = [value for value in example.values() if np.shape(value) == (20, 30, 1)]
    assert (set(np.unique(mask)), example["image"].shape) == ({0, 9}, (20, 30, 3))


def test_a_mask_of_the_upright_image_stays_on_it():
    turned = encode(picture(60, 40), exif=exif(6))
    table("in/train.parquet", [{"image": cell(turned), "mask": cell(MASK)}])
    run("in", "out")
    assert (Dataset("out")[0]["image/segmentation/class/encoded"][..., 0] == STRIPES).all()


def test_a_float_depth_map_keeps_its_values():
    depth = encode(np.full((40, 60), 2.5, "f4"), "TIFF")
    table("in/train.parquet", [{"image": cell(jpeg()), "depth_map": cell(depth)}])
    run("in", "out")
    assert records("out")[0]["image/encoded"] == [jpeg()]
    assert (Dataset("out")[0]["image/segmentation/class/encoded"] == 2.5).all()


def test_nested_lists_of_pixels_state_their_own_shape():
    table("in/train.parquet", [{"pixels": picture(40, 60).tolist(), "kind": 1}], kind=PETS)
    run("in", "out", **HALF)
    example = Dataset("out")[0]
    assert (example["image"].shape, example["label"]) == ((20, 30, 3), 1)


def test_boxes_that_moved_are_not_called_stale():
    objects = {"area": [200], "bbox": [[4.0, 6.0, 20.0, 10.0]], "category": [1]}
    table(
        "in/train.parquet", [{"image": cell(jpeg()), "width": 60, "height": 40, "objects": objects}]
    )
    assert run("in", "out", **HALF).warnings == ()
    (record,) = records("out")
    assert [record[k] for k in ("objects/bbox", "objects/area", "width")] == [
        [2, 3, 10, 5],
        [50],
        [30],
    ]


def test_text_labels_are_numbered_alike_everywhere():
    for n, split in enumerate(["train", "test"]):
        row = {"image": cell(jpeg(n)), "label": ["dog", "cat"][n], "bbox": [[4.0, 6.0, 20.0, 10.0]]}
        table(f"in/{split}.parquet", [row])
    assert_every_view_has({0: 1, 1: 0}, {0: "cat", 1: "dog"})


@pytest.mark.parametrize("recipe", [None, "reshard"])
def test_a_job_lists_what_it_renames_and_leaves_out(recipe, caplog):
    row = {"image": cell(jpeg()), "annotation": cell(MASK), "species": 1, "note": "a"}
    table("in/train.parquet", [row], image=IMAGE, annotation=IMAGE, species=PETS)
    with caplog.at_level(logging.INFO, "tfrecipes"):
        run("in", "out", recipe, container="webdataset")
    renamed = "image to jpg, image/path to json/file_name, annotation to mask.png, species to cls"
    assert f"renamed: {renamed}, note to json/note" in caplog.messages
    assert "left out: annotation/path" in caplog.messages


def test_inspect_fetches_a_small_remote_dataset_about_once(monkeypatch, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 100, 100, 3), np.uint8)
    table("train.parquet", [{"image": cell(encode(pixels))} for pixels in noise])
    content, fetched, read = (tmp_path / "train.parquet").read_bytes(), [], remote.read_range
    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/train.parquet", content)
    monkeypatch.setattr(remote, "read_range", lambda *a: fetched.append(read(*a)) or fetched[-1])
    assert tfrecipes.inspect(f"memory://{tmp_path.name}").records == 300
    assert sum(map(len, fetched)) < 2.1 * len(content)  # the layout takes one page, here all of it


def test_a_folder_for_each_sample_is_not_read_as_classes():
    files = {"image.jpg": jpeg(), "mask.png": MASK}
    tar("in/train-000.tar", {f"{n}/{name}": files[name] for n in range(3) for name in files})
    with pytest.raises(DataError, match="reader=pattern"):
        run("in", "out")


def test_bytes_with_a_path_need_not_be_an_image():
    table("in/train.parquet", [{"audio": cell(b"RIFF\0\1"), "image": cell(jpeg())}])
    run("in", "out")
    assert [records("out")[0][key] for key in ("audio", "image/encoded")] == [
        [b"RIFF\0\1"],
        [jpeg()],
    ]
