import errno
import io
import os
import tracemalloc
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    boxes,
    by_name,
    class_folders,
    decode,
    encode,
    exif,
    labelled,
    manifest,
    opened,
    picture,
    records,
    rejects,
    save,
    shard_bytes,
)
from PIL import Image

import tfrecipes
from tfrecipes import ConfigError, DataError, Objects, Sample
from tfrecipes.api.rows import Rows
from tfrecipes.api.spooling import spool_rows

PIXELS = picture(12, 16)


def rows(count=6, first=0, **more):
    for n in range(first, first + count):
        yield {"image": picture(12, 16, n), "label": ("dog", "cat")[n % 2], "n": n, **more}


def in_order(given, **settings):
    tfrecipes.write(given, "out", shuffle=False, overwrite=True, **settings)
    return records("out")


def test_an_image_may_take_any_form_and_encoded_ones_keep_their_bytes():
    jpeg = encode(PIXELS)
    path = save("a/1.jpg", jpeg)
    changed = Image.open(path)
    changed.paste(Image.fromarray(PIXELS))
    kept = [jpeg, path, str(path), Image.open(path), {"bytes": jpeg, "path": None}]
    kept.append(tf.constant(jpeg))
    fresh = [PIXELS, np.asfortranarray(PIXELS), Image.fromarray(PIXELS), changed]
    found = [r["image/encoded"][0] for r in in_order({"image": one} for one in kept + fresh)]
    assert found[:6] == [jpeg] * 6
    for data in found[6:]:
        assert data.startswith(b"\x89PNG") and np.array_equal(decode(data), PIXELS)


def test_pillow_images_are_stored_as_a_viewer_shows_them():
    palette = Image.fromarray(PIXELS).quantize(8)
    turned = opened(encode(PIXELS, "PNG", exif=exif(6)))
    turned.load()
    first, second = in_order({"image": image} for image in (palette, turned))
    assert np.array_equal(decode(first["image/encoded"][0]), palette.convert("RGB"))
    assert np.array_equal(decode(second["image/encoded"][0]), np.rot90(PIXELS, -1))


def test_a_buffer_may_be_filled_again_for_each_row():
    buffer = np.zeros((4, 4), np.uint8)
    found = in_order({"image": buffer} for n in range(3) if buffer.fill(n) is None)
    assert [decode(r["image/encoded"][0]).max() for r in found] == [0, 1, 2]


def test_names_are_numbered_across_splits_and_a_gap_is_unlabelled():
    given = [("dog", "train"), ("cat", None), ("ant", "val"), (None, "test")]
    tfrecipes.write(({"image": PIXELS, "label": c, "split": s} for c, s in given), "out")
    assert labelled() == {
        "train": [("cat", 1), ("dog", 2)],
        "val": [("ant", 0)],
        "test": [("", -1)],
    }
    assert Path("out/labels.txt").read_text() == "0:ant\n1:cat\n2:dog\n"


def test_numbers_stay_and_may_be_given_names():
    given = [{"image": PIXELS, "kind": kind} for kind in (np.int8(2), 0.0, "b")]
    found = in_order(given, reader={"label": "kind", "labels": ["c", "b", "a"]})
    assert [r["image/class/label"] + r["image/class/text"] for r in found] == [
        [2, b"a"],
        [0, b"c"],
        [1, b"b"],
    ]
    with pytest.raises(DataError, match="row 0: kind: 2 is not among the classes"):
        in_order(given, reader={"label": "kind", "labels": ["c", "b"]})


def test_other_values_become_features_of_one_kind_each():
    first = {"w": 1, "tags": [], "on": date(2020, 1, 2), "m": {"x": np.eye(2, dtype=int)}}
    second = {"w": 0.5, "tags": ["é", "b"], "on": None, "parts": [{"n": 1}, {"n": 2}]}
    one, two = in_order({"image": PIXELS, **row} for row in (first, second))
    assert [type(r["w"][0]) for r in (one, two)] == [float, float]
    assert (one["tags"], one["on"], one["m/x"]) == ([], [b"2020-01-02"], [1, 0, 0, 1])
    assert (two["tags"], two["on"], two["parts/n"]) == (["é".encode(), b"b"], [], [1, 2])


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"image": None}, "image: None is not an image"),
        ({"image": "gone.jpg"}, "image: gone.jpg: no such file"),
        ({"image": b"<html>"}, "image: "),
        ({"image": np.zeros((3, 8, 8), np.uint8)}, "image: .* channels first"),
        ({"image": np.zeros((2, 8, 8, 3))}, "image: an array .* is not an image"),
        ({"label": 0.5}, "label: 0.5 is a measurement"),
        ({"label": 3}, "label: 3 mixes"),
        ({"split": "../up"}, "split: '../up' cannot name a split"),
        ({"n": "two"}, "n: it holds text or bytes, but earlier rows hold numbers"),
        ({"n": 2**63}, "n: the number does not fit"),
        ({"n": 1e300}, "n: the number does not fit"),
        ({"n": [[1], [1, 2]]}, "n: "),
        ({"n": np.timedelta64(5, "ns")}, "n: a duration has no unit"),
        ({"n": [1, None]}, "n: a list cannot hold a missing value"),
        ({"n": np.ma.array([1, 2], mask=[0, 1])}, "n: an array cannot hold masked values"),
        ({"n": [[1, "a"]]}, "n: this list cannot be stored"),
        ({"n": Image.new("I", (2, 2), 70000)}, "n: its values do not fit in a PNG"),
        ({"label": np.datetime64(1, "ns")}, "label: .* is neither"),
        ({"image": np.full((4, 4), 0.5)}, "image: its pixels are floats"),
        ({"image": np.eye(4)}, "image: its pixels are floats"),
        ({"n": object()}, "n: this object cannot be stored"),
    ],
)
def test_a_bad_value_names_its_row_and_key(bad, message):
    given = list(rows(3))
    given[2] |= bad
    with pytest.raises(DataError, match=f"^row 2: {message}"):
        tfrecipes.write(given, "out")
    assert not Path("out/manifest.json").exists()


def test_bad_rows_can_be_skipped_and_later_fixed():
    given = list(rows(5))
    bad = [given[0], {**given[1], "image": 7}, "no dict", {**given[3], "image": b"x"}, given[4]]
    result = tfrecipes.write(bad, "out", on_error="skip")
    assert (result.records, result.rejected) == (2, 3)
    assert sorted(r["source"] for r in rejects("out")) == ["row 1", "row 2", "row 3"]
    assert tfrecipes.write(given, "out").records == 5


def test_mistakes_are_found_before_any_row_is_taken():
    given = rows()
    for settings in ({"qualty": 1}, {"reader": "csv"}, {"input": "a"}, {"reader": {"imge": "a"}}):
        with pytest.raises(ConfigError):
            tfrecipes.write(given, "out", **settings)
    assert len(list(given)) == 6
    with pytest.raises(DataError, match="there are no rows"):
        tfrecipes.write(given, "out")
    for wrong in ("photos", {"image": "a.jpg"}, 3):
        with pytest.raises(ConfigError):
            tfrecipes.write(wrong, "out")
    assert not os.listdir()


def test_a_generator_that_fails_costs_the_old_dataset_nothing():
    def failing():
        yield from rows(3, first=10)
        raise FileNotFoundError("its own")

    tfrecipes.write(rows(), "out")
    before = shard_bytes("out")
    with pytest.raises(FileNotFoundError, match="its own"):
        tfrecipes.write(failing(), "out", overwrite=True, on_error="skip")
    assert shard_bytes("out") == before and not os.listdir("out/.tfrecipes/work")


def test_the_same_rows_are_the_same_job_and_no_others_are():
    tfrecipes.write(rows(), "out", shards=2)
    before = shard_bytes("out")
    Path("out/train-00001-of-00002").unlink()
    assert tfrecipes.write(list(rows()), "out", shards=2).reused == 1
    assert shard_bytes("out") == before
    for key, value in (("image", 255 - picture(12, 16, 5)), ("n", 6), ("label", "dog")):
        other = list(rows())
        other[5][key] = value
        with pytest.raises(ConfigError, match="its input was different"):
            tfrecipes.write(other, "out", shards=2)
    for file in Path("out").rglob("*.json"):
        assert "work" not in file.read_text().replace("workers", "").replace("working_dir", "")


def test_an_update_keeps_splits_and_class_numbers():
    def splits():
        return {r["n"][0]: s for s in ("train", "test") for r in records("out", s)}

    tfrecipes.write(rows(10), "out", splits={"train": 0.5, "test": 0.5})
    before = splits()
    result = tfrecipes.write([*rows(2, first=20, label="ant"), *rows(9)], "out", update=True)
    assert (result.added, result.changed, result.removed, result.kept) == (2, 0, 1, 9)
    assert all(splits()[n] == before[n] for n in range(9))
    assert manifest("out")["labels"] == {"0": "cat", "1": "dog", "2": "ant"}


def test_an_update_leaves_a_split_that_other_rows_gave():
    tfrecipes.write(rows(4), "out")
    tfrecipes.write({"test": rows(2, first=10)}, "out")
    tfrecipes.write(rows(5), "out", update=True)
    assert [len(records("out", split)) for split in ("train", "test")] == [5, 2]


def test_paths_give_names_that_groups_can_use_and_a_changed_file_is_noticed():
    files = sorted(class_folders().absolute().rglob("*.jpg"))
    given = [{"image": file} for file in [*files, files[0]]]
    settings = {"splits": {"train": 0.5, "test": 0.5}, "group_pattern": r"^(\w+)/"}
    assert tfrecipes.write(given, "out", **settings).records == 9
    found = [{name[:4] for name in by_name("out", split)} for split in ("train", "test")]
    assert sorted(found, key=min) == [{"cat/"}, {"dog/"}]
    save(files[1], encode(PIXELS))
    assert tfrecipes.write(given, "out", update=True, **settings).changed == 1


def test_samples_and_masks_follow_a_resize():
    objects = Objects(np.array([[0.5, 0, 1, 0.5]]), {"label": [3], "text": ["fox"]})
    sample = Sample(tfrecipes.Image.from_array(PIXELS), "a", objects=objects, features={"id": 4})
    (found,) = in_order([sample], recipe="resize", resize={"size": 6})
    assert decode(found["image/encoded"][0]).shape == (6, 8, 3) and found["id"] == [4]
    assert boxes(found).tolist() == [[0.5, 0, 1, 0.5]]
    assert manifest("out")["labels"] == {"3": "fox"}

    mask = Image.fromarray(np.repeat([[0] * 7 + [9] * 9], 12, 0).astype(np.uint8)).convert("P")
    settings = {"transforms": ["resize"], "resize": {"size": 6}, "reader": {"masks": ["truth"]}}
    (found,) = in_order([{"image": PIXELS, "truth": mask}], **settings)
    stored = decode(found["image/segmentation/class/encoded"][0])
    assert stored.shape == (6, 8, 1) and set(stored.ravel()) == {0, 9}


def test_a_dataframe_keeps_its_types_and_gaps():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(
        {
            "image": [encode(PIXELS), PIXELS],
            "label": [1, None],
            "age": pandas.array([None, 2**60 + 1], "Int64"),
            "pet name": ["Rex", None],
        },
        index=[7, 3],
    )
    found = [(r["image/class/label"], r["age"], r["pet name"]) for r in in_order(frame)]
    assert found == [([1], [], [b"Rex"]), ([-1], [2**60 + 1], [])]
    with pytest.raises(ConfigError, match=r"(?s)not DataFrame.*tfrecipes\.write"):
        tfrecipes.run(input=frame, output="other")


def test_a_hugging_face_dataset_keeps_its_bytes_class_numbers_and_splits(monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    datasets = pytest.importorskip("datasets")
    jpeg = encode(PIXELS)
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["dog", "cat"])}
    columns = {"img": [{"bytes": jpeg, "path": "a.jpg"}], "label": [1]}
    one = datasets.Dataset.from_dict(columns, datasets.Features(features))
    with pytest.raises(DataError, match="row 0: image: there is no such key among img, label"):
        tfrecipes.write(one, "out")
    splits = {"train": one, "test": one.to_iterable_dataset()}
    tfrecipes.write(splits, "out", reader={"image": "img"})
    assert labelled() == {"train": [("cat", 1)], "test": [("cat", 1)]}
    assert [(r["image/encoded"], r["image/filename"]) for r in records("out")] == [
        ([jpeg], [b"a.jpg"])
    ] * 2


def test_rows_wait_on_the_disk_and_not_in_memory():
    given = ({"image": np.full((256, 256, 3), n % 256, np.uint8)} for n in range(300))
    tracemalloc.start()
    spool_rows(given, Rows(), ".")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < os.path.getsize("contents") / 5


def test_a_dry_run_writes_nothing():
    result = tfrecipes.write(rows(), "out", dry_run=True)
    assert result.records == 6 and not os.listdir()
    assert result.bytes == pytest.approx(tfrecipes.write(rows(), "out").bytes, rel=0.01)


def test_a_pillow_image_whose_file_is_closed_says_so():
    with Image.open(save("a.png", encode(PIXELS, "PNG"))) as image:
        pass
    with pytest.raises(DataError, match="row 0: image: its file was closed"):
        tfrecipes.write([{"image": image}], "out")
    reduced = Image.open(io.BytesIO(encode(picture(64, 64))))
    reduced.draft("RGB", (32, 32))
    assert in_order([{"image": reduced}])[0]["image/height"] == [32]


def test_a_dataframes_ids_with_gaps_stay_exact_and_rounded_times_are_reported():
    pandas = pytest.importorskip("pandas")
    columns = {"id": [16777217, None], "age": [3, None], "at": [1700000000.5, 2]}
    frame = pandas.DataFrame({"image": [PIXELS] * 2, **columns})
    (warning,) = tfrecipes.write(frame, "out", shuffle=False).warnings
    assert warning == "the column at is stored as float32, so 1700000000.5 becomes 1700000000"
    assert [r["id"] for r in records("out")] == [[16777217], []]
    assert type(records("out")[0]["age"][0]) is float


def test_nanoseconds_that_polars_drops_are_reported():
    polars = pytest.importorskip("polars")
    times = {"fine": [1001], "coarse": [1000]}
    frame = polars.DataFrame(times).cast(polars.Datetime("ns")).with_columns(image=encode(PIXELS))
    (warning,) = tfrecipes.write(frame, "out").warnings
    assert warning.startswith("the column fine loses its nanoseconds")


def test_a_samples_object_columns_that_float32_rounds_are_reported():
    objects = Objects(np.array([[0, 0, 1, 1.0]]), {"track": [16777217.0], "score": [0.9]})
    sample = Sample(tfrecipes.Image.from_array(PIXELS), objects=objects)
    (warning,) = tfrecipes.write([sample], "out").warnings
    assert warning.startswith("track is stored as float32")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_float_pixels_are_refused_until_a_hint_is_followed(dtype):
    pixels = (PIXELS / 255).astype(dtype)
    for row in ({"image": pixels}, Sample(tfrecipes.Image.from_array(pixels))):
        with pytest.raises(DataError, match=r'format="raw".*value_range=\[0, 1\]'):
            tfrecipes.write([row], "out")
    assert in_order([{"image": pixels}], format="raw")[0]["image/encoded"] == [pixels.tobytes()]
    assert np.array_equal(tfrecipes.Dataset("out")[0]["image"], pixels)
    (scaled,) = in_order([{"image": pixels}], value_range=[0, 1])
    assert np.array_equal(decode(scaled["image/encoded"][0]), PIXELS)


def test_floats_that_8_bits_hold_exactly_become_png():
    (record,) = in_order([{"image": PIXELS.astype(np.float32)}])
    assert np.array_equal(decode(record["image/encoded"][0]), PIXELS)


def test_further_images_are_stored_encoded_and_upright_and_follow_transforms():
    jpeg, turned = encode(PIXELS), encode(PIXELS, "PNG", exif=exif(6))
    given = [{"image": PIXELS, "b": b} for b in (save("b.jpg", jpeg), PIXELS, turned, None)]
    by_path, by_array, upright, without = in_order(given, reader={"others": ["b"]})
    assert by_path["b"] == [jpeg]
    assert np.array_equal(decode(by_array["b"][0]), PIXELS)
    assert np.array_equal(decode(upright["b"][0]), np.rot90(PIXELS, -1))
    assert "b" not in without
    (small,) = in_order(given[:1], reader={"others": ["b"]}, recipe="resize", resize={"size": 6})
    assert decode(small["b"][0]).shape == (6, 8, 3)


def test_a_further_image_must_be_one():
    with pytest.raises(ConfigError, match="others names image, which has another role"):
        tfrecipes.write(rows(), "out", reader={"others": ["image"]})
    with pytest.raises(DataError, match="row 0: b: there is no such key"):
        tfrecipes.write(rows(), "out", reader={"others": ["b"]})
    with pytest.raises(DataError, match=r"^row 0: b: "):
        tfrecipes.write(rows(1, b=b"<html>"), "out", reader={"others": ["b"]})


def test_an_output_that_cannot_be_written_is_explained(monkeypatch):
    def deny(path, *_):  # since root may write anywhere
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "mkdir", deny)
    with pytest.raises(tfrecipes.Error, match="out: Permission denied\nhint: choose an output"):
        tfrecipes.write(rows(), "out")


def test_a_row_has_the_stamp_that_release_0_2_0_gave_it():
    black, reader = np.zeros((2, 2), np.uint8), Rows(masks=("m",))
    row = {"image": black, "m": black, "label": "cat", "n": 1, "w": 0.5, "s": "a", "gap": None}
    (item,) = reader.with_spool(spool_rows([row], reader, ".")).scan(None).items
    assert (item.key, item.size, item.label) == ("row 0", 215, 0)
    digest = b"\xb2\x16Og\xdc\x89:\xf9\xf1\xa2DW"
    assert item.data == (0, "row 0", None, digest, 7892238888040358502)
