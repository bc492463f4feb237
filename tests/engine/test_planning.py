"""Shuffling, splitting, sharding and dropping, and other programs reading the result."""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
from helpers import (
    SHARED,
    by_name,
    class_folders,
    cli,
    decode,
    encode,
    imagenet_record,
    imagenet_shards,
    manifest,
    needs_shared,
    parsed,
    payloads,
    picture,
    records,
    rejects,
    save,
    shard_bytes,
    write_records,
)

import tfrecipes


def labels_in(rows):
    return Counter(row["image/class/label"][0] for row in rows)


def test_class_ordered_input_is_mixed_in_every_shard_by_the_seed():
    class_folders(classes="abc", each=30)
    first = tfrecipes.run(input="photos", output="out", shards=3)
    assert [sorted(labels_in(map(parsed, payloads(path)))) for path in first.shards] == [
        [0, 1, 2]
    ] * 3
    Path("photos").rename("moved")
    tfrecipes.run(input="moved", output="same", shards=3)
    tfrecipes.run(input="moved", output="other", shards=3, seed=1)
    assert shard_bytes("same") == shard_bytes("out") != shard_bytes("other")


@pytest.mark.parametrize("source", ["photos", "records"])
def test_splits_are_stratified(source):
    class_folders(classes="ab", each=40), class_folders(classes="c", each=10)
    tfrecipes.run(input="photos", output="records")
    tfrecipes.run(
        input=source, output="out", splits={"train": 0.8, "validation": 0.1, "holdout": 0.1}
    )
    assert labels_in(records("out", "train")) == {0: 32, 1: 32, 2: 8}
    assert (
        labels_in(records("out", "validation"))
        == labels_in(records("out", "holdout"))
        == {0: 4, 1: 4, 2: 1}
    )


def test_tiny_classes_still_fill_the_small_split_and_a_test_set_stays_apart():
    class_folders("in/train", classes=[f"c{n}" for n in range(20)], each=2)
    class_folders("in/test", classes=["c0"], each=3)
    tfrecipes.run(input="in", output="out", splits={"train": 0.9, "validation": 0.1})
    counts = {name: split["records"] for name, split in manifest("out")["splits"].items()}
    assert counts == {"train": 36, "validation": 4, "test": 3}


@pytest.mark.parametrize("setting", [{"group": "patient"}, {"group_pattern": r"^(p\d+)_"}])
def test_a_group_stays_in_one_split(setting):
    rows = [(f"p{p}_{n}.jpg", p % 2, p) for p in range(20) for n in range(3)]
    for name, _, _ in rows:
        save(name, encode(picture(8, 8)))
    save("t.csv", "image,label,patient\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    tfrecipes.run(input="t.csv", output="out", splits={"train": 0.8, "test": 0.2}, **setting)
    train, test = ({r["patient"][0] for r in records("out", split)} for split in ("train", "test"))
    assert train.isdisjoint(test) and labels_in(records("out", "test")) == {0: 6, 1: 6}


def test_shard_size_gives_even_shards_of_about_that_size():
    for n in range(60):
        save(f"in/{n}.jpg", encode(picture(40 + 3 * n, 100, n)))
    tfrecipes.run(input="in", output="out", shard_size="60kB", shuffle=False)
    sizes = [shard["bytes"] for shard in manifest("out")["shards"]]
    assert len(sizes) > 3 and 45_000 < min(sizes) <= max(sizes) < 75_000


def test_names_can_hold_the_count_of_what_was_really_written():
    save(class_folders() / "cat/bad.jpg", b"")
    template = "{split}{index:02d}-{records}.tfrec"
    tfrecipes.run(input="photos", output="out", shards=2, shard_name=template, on_error="skip")
    files = sorted(Path("out").glob("*.tfrec"))
    assert [f.name for f in files] == [
        f"train{n:02d}-{len(payloads(f))}.tfrec" for n, f in enumerate(files)
    ]
    assert sum(len(payloads(file)) for file in files) == 8


def test_limit_counts_across_files_and_classes():
    tfrecipes.run(input=imagenet_shards(), output="first", limit=10)
    assert [r["image/filename"][0] for r in records("first")] == [
        f"n01_{n}.JPEG".encode() for n in range(10)
    ]
    tfrecipes.run(input=class_folders(each=20), output="mixed", limit=10)
    assert labels_in(records("mixed")).total() == 10 and len(labels_in(records("mixed"))) == 2


def test_transforms_crop_convert_and_count_every_drop():
    good = encode(picture(40, 60), "PNG")
    files = {"a": good, "b": good, "tiny": encode(picture(9, 9)), "long": encode(picture(30, 200))}
    for name, data in files.items():
        save(f"in/{name}.png", data)
    result = tfrecipes.run(
        input="in",
        output="out",
        transforms=["dedupe", "filter", "center_crop", "color"],
        filter={"min_size": 16, "max_aspect": 3},
        color={"mode": "gray"},
    )
    assert {r["key"]: r["reason"] for r in rejects("out")} == {
        "b.png": "exact duplicate",
        "tiny.png": "shorter side under 16",
        "long.png": "aspect ratio over 3",
    }
    grey = decode(by_name("out")["a.png"]["image/encoded"][0])
    assert abs(grey[..., 0] - picture(40, 60)[:, 10:50] @ [0.299, 0.587, 0.114]).max() < 0.51
    assert (result.records, result.rejected) == (1, 3)


def test_duplicates_are_found_across_record_files():
    for name, seeds in {"train-0": (0, 1), "train-1": (1, 2)}.items():
        write_records(
            f"in/{name}", [imagenet_record(encode(picture(seed=s)), n) for n, s in enumerate(seeds)]
        )
    tfrecipes.run(input="in", output="out", transforms=["dedupe"])
    assert [(r["key"], r["of"]) for r in rejects("out")] == [("train-1#0", "train-0#1")]


def counts(folder="out"):
    return {name: split["records"] for name, split in manifest(folder)["splits"].items()}


def test_held_out_records_are_not_merged_into_train():
    for name in ("train", "eval", "dev"):
        write_records(f"in/{name}.tfrecord", [{"number": 1}])
    tfrecipes.run("reshard", input="in", output="out", shards=1)
    assert counts() == {"train": 1, "eval": 1, "dev": 1}


def test_val_means_validation_in_settings_too():
    class_folders("in/train", each=3), class_folders("in/val", each=2)
    tfrecipes.run(input="in", output="out", splits={"train": 0.8, "val": 0.2})
    assert counts() == {"train": 8, "val": 2}
    assert len(tfrecipes.run(input="in", output="cut", shards={"train": 1, "val": 3}).shards) == 4


def test_an_old_split_that_may_now_overlap_train_is_named():
    tfrecipes.run(input=class_folders(), output="out", splits={"train": 0.5, "test": 0.5})
    moved, warning = tfrecipes.run(input="photos", output="out", overwrite=True).warnings
    assert "4 samples would move between splits" in moved and "update=true" in moved
    assert "the old split test stays" in warning


@pytest.mark.parametrize("with_manifest", [True, False])
def test_a_missing_shard_stops_the_job_unless_it_is_skipped(with_manifest, caplog):
    tfrecipes.run(input=class_folders(), output="in", shards=4)
    Path("in/train-00002-of-00004").unlink()
    if not with_manifest:
        Path("in/manifest.json").unlink()
    assert len(tfrecipes.Dataset("in")) == 6 and "in is incomplete" in caplog.text
    missing = "train-00002-of-00004" if with_manifest else "only 3 of the 4"
    with pytest.raises(tfrecipes.DataError, match=f"(?s){missing}.*on_error=skip"):
        tfrecipes.run("reshard", input="in", output="out")
    result = tfrecipes.run("reshard", input="in", output="out", on_error="skip")
    assert result.records == 6
    assert missing in result.warnings[-1]
    assert not tfrecipes.run("reshard", input="out", output="again").warnings
    assert not tfrecipes.run("reshard", input="in/train-0000[01]*", output="part").warnings


def test_a_few_shards_of_a_long_series_are_read_with_a_warning():
    write_records("in/train-00000-of-00008", [imagenet_record(encode(picture()))])
    result = tfrecipes.run("reshard", input="in", output="out")
    assert result.records == 1
    assert "only 1 of the 8" in result.warnings[0]


def test_another_programs_manifest_is_passed_over():
    imagenet_shards(shards=1), save("in/manifest.json", '{"format_version": 3}')
    assert len(tfrecipes.Dataset("in")) == tfrecipes.run(input="in", output="out").records == 8
    assert "no faults" in cli("verify", "in").stdout


def test_tfds_gives_the_bytes_of_webp():
    tfrecipes.run(input=class_folders(each=1), output="out", format="webp")
    rows = tfds.as_numpy(tfds.builder_from_directory("out").as_dataset("train"))
    assert [decode(row["image"]["encoded"]).shape for row in rows] == [(48, 64, 3)] * 2


def test_tfds_opens_and_slices_an_output():
    class_folders("in/train", each=5), class_folders("in/val", each=1)
    save("in/train/cat/grey.png", encode(picture(channels=1), "PNG"))
    tfrecipes.run(input="in", output="out", shards=2)
    builder = tfds.builder_from_directory("out")
    assert builder.info.features["image"]["class"]["label"].names == ["cat", "dog"]
    expected = records("out", "train")[3:9]
    config = tfds.ReadConfig(interleave_cycle_length=1)
    rows = [
        row["image"] for row in tfds.as_numpy(builder.as_dataset("train[3:9]", read_config=config))
    ]
    assert [row["filename"] for row in rows] == [r["image/filename"][0] for r in expected]
    assert {row["encoded"].shape for row in rows} == {(48, 64, 3)}


@pytest.mark.parametrize("recipe", ["coco", "segmentation", "mnist", "imagenet_resize"])
def test_tfds_opens_each_kind_of_schema(recipe):
    result = tfrecipes.run(recipe)
    rows = list(tfds.as_numpy(tfds.builder_from_directory(result.output).as_dataset("all")))
    assert len(rows) == 24
    assert (rows[0]["image_raw"] if recipe == "mnist" else rows[0]["image"]["encoded"]).ndim == 3


@pytest.mark.parametrize("name", ["data.tfrecord", "train-00000-of-00008"])
def test_tfds_opens_a_rewrite_that_keeps_odd_names(name):
    write_records(f"in/{name}", [imagenet_record(encode(picture()))])
    tfrecipes.run(input="in", output="out")
    assert len(list(tfds.builder_from_directory("out").as_dataset("train"))) == 1


def test_a_rewritten_tfds_folder_still_opens_with_its_new_shapes_and_boxes():
    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(40, 60, 3), encoding_format="png"),
            "label": tfds.features.ClassLabel(names=["no", "yes"]),
            "objects": tfds.features.Sequence(
                {"bbox": tfds.features.BBoxFeature(), "id": np.int64}
            ),
        }
    )
    objects = [
        {"bbox": tfds.features.BBox(0.0, 0.0, 1.0, 0.1), "id": 1},
        {"bbox": tfds.features.BBox(0.0, 0.5, 0.5, 1.0), "id": 2},
    ]
    row = features.serialize_example({"image": picture(40, 60), "label": "yes", "objects": objects})
    write_records("in/things-dev.tfrecord-00000-of-00001", [row])
    tfds.folder_dataset.write_metadata(data_dir="in", features=features, filename_template=None)
    tfrecipes.run(
        "resize", input="in", output="out", resize={"size": 20, "mode": "crop"}, format="jpeg"
    )
    builder = tfds.builder_from_directory("out")
    (after,) = tfds.as_numpy(builder.as_dataset("dev"))
    assert builder.name == "things" and builder.info.features["label"].names == ["no", "yes"]
    assert builder.info.features["image"].shape == after["image"].shape == (20, 20, 3)
    assert after["objects"]["bbox"].tolist() == [[0, 0.5, 0.5, 1]] and after["objects"][
        "id"
    ].tolist() == [2]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_the_tfrecord_package_reads_through_our_indexes(compression):
    result = tfrecipes.run(input=class_folders(), output="out", compression=compression)
    kind = None if compression == "none" else compression
    # In a process of its own, since its protobuf classes clash with TensorFlow's.
    code = f"""
from tfrecord.reader import tfrecord_loader
index = "out/index/train-00000-of-00001.idx"
for row in tfrecord_loader({result.shards[0]!r}, index, shard=(1, 2), compression_type={kind!r}):
    print(bytes(row["image/filename"]).decode())
"""
    second_half = subprocess.check_output([sys.executable, "-c", code]).split()
    assert second_half == [
        r["image/filename"][0] for r in records("out", None, (kind or "").upper())[4:]
    ]
    assert any("DALI" in warning for warning in result.warnings) == bool(kind)
    assert Path("out/dataset_info.json").exists() == (kind is None)


@needs_shared
def test_a_folder_of_real_jpegs_grows_by_under_one_per_cent():
    tfrecipes.run(input=SHARED / "photos", output="out")
    before, after = (
        sum(f.stat().st_size for f in Path(d).rglob("*.*" if d != "out" else "*"))
        for d in (SHARED / "photos", "out")
    )
    assert after < 1.01 * before


@needs_shared
def test_the_real_tfds_folder_opens_after_a_resize():
    tfrecipes.run(
        "resize", input=SHARED / "tfrecords/tfds_mnist", output="out", resize={"size": 14}
    )
    image, _ = next(
        iter(tfds.builder_from_directory("out").as_dataset("test[:1%]", as_supervised=True))
    )
    assert (
        image.shape == (14, 14, 1)
        and json.loads(Path("out/dataset_info.json").read_text())["citation"]
    )
