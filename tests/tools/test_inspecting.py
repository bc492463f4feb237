"""inspect, verify, show, extract and Dataset."""

import base64
import csv
import json
import multiprocessing
import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import (
    SHARED,
    class_folders,
    cli,
    decode,
    encode,
    flip_bit,
    imagenet_record,
    imagenet_shards,
    manifest,
    needs_shared,
    opened,
    picture,
    psnr,
    records,
    write_records,
)
from PIL import Image

import tfrecipes
from tfrecipes.config.containers import open_dataset
from tfrecipes.storage.input import Input
from tfrecipes.tools.inspect.facts import inspect_dataset

PIXELS = picture(60, 80)
RAW = {"image_raw": PIXELS.tobytes(), "height": 60, "width": 80, "label": 3}


def inspect(path, *more):
    return json.loads(cli("inspect", path, "--json", *more).stdout)


def run_printed_code(path):
    scope = {}
    exec(cli("inspect", path).stdout.partition("# Reading it with tf.data:")[2], scope)
    return list(scope["dataset"].as_numpy_iterator())


def test_inspect_reports_counts_features_and_classes():
    facts = inspect(imagenet_shards(shards=5, each=4))
    assert (facts["records"], facts["shards"], facts["sampled"], facts["findings"]) == (
        20,
        5,
        False,
        [],
    )
    assert facts["features"]["image/encoded"]["share"] > 0.9
    assert facts["images"]["image/encoded"]["height"] == {"min": 60, "median": 63, "max": 66}
    assert {entry["label"]: entry["count"] for entry in facts["classes"]} == dict.fromkeys(
        range(1, 6), 4
    )
    rows = run_printed_code("in")
    assert [row["label"] for row in rows] == [n % 5 + 1 for n in range(20)]
    assert psnr(rows[0]["image"], PIXELS) > 30


def test_inspect_gives_each_features_role_and_the_evidence():
    row = {"image": encode(PIXELS), "rows": 60, "cols": 80, "label": 1, "bbox": [1, 2, 30, 40]}
    write_records("in/train-0", [row | {"caption": "a dog"}])
    facts = inspect_dataset(open_dataset(Input("in"))).as_json()
    assert {key: (f["role"], f["evidence"]) for key, f in facts["features"].items()} == {
        "image": ("image", "its bytes"),
        "rows": ("height", "agrees with the image"),
        "cols": ("width", "agrees with the image"),
        "label": ("label", "its name and values"),
        "caption": ("kept", "plain text"),
        "bbox": ("carried", ""),
    }
    assert "schema.boxes" in facts["findings"][0]["fix"]
    tfrecipes.run(input="in", output="out")
    assert manifest("out")["layout"] == facts["layout"]


SIZE = {"height": 60, "width": 80}
FORMS = {
    "JPEG and a mask": [{"image/encoded": encode(PIXELS), "mask": encode(PIXELS[..., 0], "PNG")}],
    "base64": [{"image": base64.b64encode(PIXELS.tobytes()), **SIZE}],
    "planes": [{"image": PIXELS.transpose(2, 0, 1).tobytes(), "shape": [3, 60, 80]}],
    "floats": [{"image": (PIXELS / 255).ravel().tolist(), "height": 60.0, "width": 80.0}],
    "tensor": [{"image": tf.io.serialize_tensor(PIXELS[..., 0]).numpy(), "tags": ["a", "b"]}],
    "raw or encoded": [RAW, RAW | {"image_raw": encode(PIXELS, "PNG")}],
    "grey or BMP": [{"image": encode(PIXELS[..., 0])}, {"image": encode(PIXELS, "BMP")}],
}


@pytest.mark.parametrize("form", FORMS)
def test_the_printed_code_gives_what_to_tf_gives(form):
    write_records("in/train-0", FORMS[form])
    scope = {}
    exec(inspect_dataset(open_dataset(Input("in"))).as_json()["code"], scope)
    for printed, ours in zip(scope["dataset"], tfrecipes.Dataset("in").to_tf(), strict=True):
        assert printed.keys() == ours.keys() and ours["image"].shape[:2] == (60, 80)
        assert all(np.array_equal(printed[key], ours[key]) for key in ours)


@pytest.mark.parametrize("container", ["webdataset", "parquet"])
def test_other_containers_are_inspected_and_verified(container):
    tfrecipes.run(input=imagenet_shards(shards=1, each=3), output="out", container=container)
    facts, scope = inspect_dataset(open_dataset(Input("out"))).as_json(), {}
    exec(facts["code"], scope)
    assert (facts["container"], facts["records"]) == (container, 3)
    assert scope["example"]["image"].shape == (60, 80, 3)
    assert "3 records, 3 images: no faults" in cli("verify", "out").stdout


def test_inspect_explains_raw_pixels_and_its_command_fixes_them():
    write_records("my data, v2/train-0", [RAW] * 3, "ZLIB")
    assert np.array_equal(run_printed_code("my data, v2")[0]["image"], PIXELS)
    (finding,) = inspect("my data, v2")["findings"]
    assert "raw pixels, about" in finding["message"]
    cli(*shlex.split(finding["fix"])[1:])
    ratio = PIXELS.size / len(records("shrunk")[0]["image_raw"][0])
    assert float(finding["message"].split()[3]) == pytest.approx(ratio, rel=0.05)


def test_inspect_flags_gzip_around_jpegs_and_sorted_classes():
    tfrecipes.run(input=class_folders(each=12), output="out", shuffle=False, compression="gzip")
    assert [f["kind"] for f in inspect("out")["findings"]] == [
        "compressed_twice",
        "sorted_by_class",
    ]
    tfrecipes.run(input="photos", output="good")
    assert inspect("good")["findings"] == []


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_large_dataset_is_sampled_from_end_to_end_and_says_so(compression):
    write_records(
        "in/train-0",
        [{"label": n // 15_000, "pad": "x" * (n % 50)} for n in range(45_000)],
        compression,
    )
    facts = inspect("in")
    assert facts["sampled"] and facts["records"] == pytest.approx(45_000, rel=0.02)
    assert [e["count"] / facts["records_read"] for e in facts["classes"]] == pytest.approx(
        [1 / 3] * 3, abs=0.03
    )
    assert "from a sample" in cli("inspect", "in").stdout


def test_users_text_cannot_steer_the_terminal():
    write_records(
        "in/train-0", [imagenet_record(encode(PIXELS), **{"image/class/text": "[red]\x1b[2J"})]
    )
    assert r"[red]\x1b[2J" in cli("inspect", "in").stdout


def test_verify_lists_every_fault_with_its_place():
    data = encode(PIXELS)
    good = imagenet_record(data)
    faulty = [
        ({"image/encoded": data[:1500] + b"\xff\xd9"}, "damaged JPEG"),
        ({"image/height": 61}, "stated size is 80×61"),
        ({"image/object/bbox/xmax": 0.05}, "inverted"),
        ({"image/object/bbox/xmax": 70.0}, "not between 0 and 1"),
        ({"image/object/bbox/ymin": [0.1, 0.2]}, "differ in length"),
        ({}, "fails its checksum"),
    ]
    flip_bit(
        write_records("in/train-0", [good, *({**good, **change} for change, _ in faulty)]), -50
    )
    lines = cli("verify", "in", status=1).stdout.splitlines()
    assert len(lines) == len(faulty) + 1
    for number, (_, fault) in enumerate(faulty, 1):
        assert (
            lines[number - 1].startswith(f"in/train-0: record {number} at byte ")
            and fault in lines[number - 1]
        )


def test_verify_checks_the_manifest():
    tfrecipes.run(input=imagenet_shards(), output="out")
    assert "no faults" in cli("verify", "out").stdout
    Path("out/train-00000-of-00003").unlink()
    Path("out/train-00001-of-00003").write_bytes(b"")
    output = cli("verify", "out", status=1).stdout
    assert (
        "00000-of-00003: in the manifest, but missing" in output
        and "00001-of-00003: has 0 records" in output
    )


def test_verify_warns_of_an_empty_shard_unless_a_manifest_lists_it():
    for number, rows in enumerate([[RAW], [], [RAW]]):
        write_records(f"in/train-0000{number}-of-00003", rows)
    result = tfrecipes.verify("in", workers=1)
    assert result.ok
    (warning,) = result.warnings
    assert warning.startswith("no records in in/train-00001-of-00003:")
    tfrecipes.run("reshard", input="in", output="out", workers=1)
    assert tfrecipes.verify("out", workers=1).warnings == ()


def test_show_draws_boxes_and_masks_where_they_are():
    mask = np.zeros((100, 100), np.uint8)
    mask[70:, :30] = 1
    corners = {"xmin": 0.4, "ymin": 0.1, "xmax": 0.9, "ymax": 0.5}
    write_records(
        "in/train-0", [{"image": encode(mask * 0, "PNG"), "mask": encode(mask, "PNG"), **corners}]
    )
    cli("show", "in", "-o", "sheet.png", "--size", 100)
    tile = np.asarray(Image.open("sheet.png"))[8:108, 8:108].any(axis=2)
    assert tile[70:, :30].all() and tile[45, 40] and tile[49, 60]
    assert not tile[30:45, 45:85].any() and not tile[55:, 35:].any()


def test_extract_is_exact_and_stays_inside_its_folder():
    data = encode(PIXELS)
    names = ["../../escape.JPEG", "/etc/same.jpg", "same.jpg", ".."]
    write_records(
        "in/train-0", [*(imagenet_record(data, **{"image/filename": n}) for n in names), RAW]
    )
    cli("extract", "in", "-o", "deep/files")
    rows = list(csv.DictReader(Path("deep/files/features.csv").read_text().splitlines()))
    files = [Path("deep/files", row["image"]) for row in rows]
    assert {*files} == {*Path("deep/files/train").iterdir()} and len({*files}) == 5
    assert {path.name for path in Path().iterdir()} == {"in", "deep"}
    assert [file.read_bytes() for file in files[:4]] == [data] * 4
    assert np.array_equal(decode(files[4].read_bytes()), PIXELS) and rows[4]["label"] == "3"
    assert [row["image/filename"] for row in rows[:4]] == names
    assert "not an empty folder" in cli("extract", "in", "-o", "deep/files", status=2).stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_gives_random_access_in_worker_processes(method):
    imagenet_shards(shards=2, each=3)
    write_records("in/validation-0", [imagenet_record(encode(picture(seed=9)), 9)], "GZIP")
    data = tfrecipes.Dataset("in", keys=["label", "image/filename"])
    assert len(data) == 7 and len(tfrecipes.Dataset("in", split="val")) == 1
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(data.__getitem__, range(7)) == list(data)
    assert data[-1] == {"label": 5, "image/filename": b"n01_9.JPEG"}
    with pytest.raises(IndexError):
        data[7]


def test_to_tf_decodes_every_format_that_tensorflow_can():
    rgba = np.dstack([PIXELS, np.full((60, 80), 255, np.uint8)])
    images = [encode(PIXELS, kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP")]
    images += [encode(PIXELS[..., 0]), encode(rgba, "PNG")]
    write_records("in/train-0", [{"image": data, "label": n} for n, data in enumerate(images)])
    data = tfrecipes.Dataset("in", channels=3)
    batch = next(iter(data.to_tf().batch(len(images))))
    assert batch["image"].shape == (7, 60, 80, 3) and batch["label"].numpy().tolist() == [*range(7)]
    for ours, theirs, stored in zip(data, batch["image"], images, strict=True):
        ideal = opened(stored).convert("RGB")
        assert psnr(ours["image"], ideal) > 50 and psnr(theirs, ideal) > 38


@needs_shared
def test_inspect_agrees_with_the_table_of_real_files():
    for row in csv.DictReader((SHARED / "tfrecords.tsv").read_text().splitlines(), delimiter="\t"):
        if row["records"] == "-":
            continue
        path = SHARED / "tfrecords" / row["path"]
        facts, scope = inspect(path), {}
        assert (facts["records"], facts["compression"]) == (
            int(row["records"]),
            row["compression"].lower(),
        )
        assert facts["message"] == row["message"].replace("not a proto", "not Example")
        assert len(facts["features"]) == row["features (key:kind[min..max values])"].count("]")
        exec(facts["code"], scope)
        assert scope["dataset"].reduce(0, lambda n, _: n + 1) == tf.constant(facts["records"]), path


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_few_records_among_many_empty_shards_are_all_found(compression):
    for n in range(300):
        held = [imagenet_record(encode(PIXELS))] if n in (1, 4, 299) else []
        write_records(f"in/train-{n:03d}", held, compression)
    facts = inspect("in")
    assert (facts["records"], facts["records_read"], facts["sampled"]) == (3, 3, False)
    assert "3 images" in cli("show", "in").stdout
    assert "records  3 " in cli("+recipe=resize", "input=in", "output=o", "dry_run=true").stdout


def test_one_large_shard_among_many_small_ones_is_not_overlooked():
    for n in range(200):
        write_records(f"in/train-{n:03d}", [{"pad": "x" * 100}])
    write_records("in/train-000", [{"large": "x" * 5000}] * 100)
    facts = inspect("in")
    assert facts["records"] == 299 and set(facts["features"]) == {"large", "pad"}
