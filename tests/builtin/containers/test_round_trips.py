"""What every container promises, whichever package it is in."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
import tensorflow as tf
from helpers import (
    boxes,
    class_folders,
    encode,
    example,
    flip_bit,
    manifest,
    opened,
    payloads,
    picture,
    records,
    rejects,
    save,
    shard_bytes,
    write_records,
)
from sets import LABELS, SPLITS, classified, detected, image, listed, run, segmented, write_set

import tfrecipes
from tfrecipes import DataError, Dataset
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.config.registry import lookup
from tfrecipes.containers import Record
from tfrecipes.testing import check_container

WITH_FIELDS = ["webdataset", "parquet"]
OTHERS = ["arrayrecord", *WITH_FIELDS]
each_container = pytest.mark.parametrize("container", OTHERS)


def messages(paths):
    """Equal messages have the same features, kinds and values."""
    return [tf.train.Example.FromString(data) for path in paths for data in payloads(path)]


def first_shard(folder):
    return Path(
        folder, next(s["name"] for s in manifest(folder)["shards"] if s["split"] == "train")
    )


@pytest.mark.parametrize("container", ["tfrecord", *OTHERS])
def test_each_keeps_the_contract(container):
    check_container(lookup("container", container).value())


@dataclass(frozen=True)
class Forgets(TFRecord):
    def pack(self, record):
        return super().pack(Record(features={k: v for k, v in record.features.items() if v}))


@dataclass(frozen=True)
class HidesDamage(TFRecord):
    def list_records(self, shard, *, whole):
        return [item for item in super().list_records(shard, whole=whole) if not item.data]


@dataclass(frozen=True)
class Reverses(TFRecord):
    def assemble(self, parts, shard):
        return super().assemble(parts[::-1], shard)


@pytest.mark.parametrize(
    ("faulty", "message"),
    [(Forgets, "do not come back"), (HidesDamage, "cut short"), (Reverses, "where parts were cut")],
)
def test_the_contract_finds_a_faulty_container(faulty, message):
    with pytest.raises(AssertionError, match=message):
        check_container(faulty())


@each_container
@pytest.mark.parametrize("make", [classified, detected, segmented])
def test_there_and_back_gives_the_same_records(container, make):
    write_set(make)
    recipe = "reshard" if make is detected else None  # which copies records unread
    (warning,) = run("in", "there", recipe, container=container).warnings
    assert warning.startswith("in/dataset_info.json is not copied")  # it lists the splits alone
    run("there", "back", recipe)
    assert manifest("back")["labels"] == {str(n): name for n, name in LABELS.items()}
    for split in SPLITS:
        names = [s["name"] for s in manifest("back")["shards"] if s["split"] == split]
        assert messages(Path("back", n) for n in names) == messages(Path("in").glob(f"*{split}*"))
    assert len(Dataset("there", "holdout")) == 3


@each_container
def test_a_shard_comes_back_without_the_files_beside_it(container):
    run(write_set(detected), "there", container=container)
    shard = save(f"alone/{first_shard('there').name}", first_shard("there").read_bytes())
    assert messages(run(shard, "back").shards) == messages(Path("in").glob("*train*"))


@pytest.mark.parametrize("container", WITH_FIELDS)
def test_what_fits_no_field_is_named_and_still_comes_back(container):
    odd = {
        "image/filename": b"\xe9.jpg",
        "score": 3,
        "blob": [b"two", b"values"],
        "rare": 1.5,
        "unset": tf.train.Feature(),
    }
    fitted = lookup("container", container).value()
    fitted = fitted.with_records(Record(example(classified(n))) for n in range(3))
    assert "rare" not in repr(fitted)
    originals = [classified(0) | odd] + [classified(n % 5) for n in range(600)]
    write_records("in/train-0", originals)
    warnings = run("in", "there", container=container, check="none").warnings
    assert {warning.split()[0] for warning in warnings} == {"image/filename", "blob", "rare"}
    assert messages(run("there", "back", check="none").shards) == messages(["in/train-0"])


@pytest.mark.parametrize("container", WITH_FIELDS)
def test_what_it_cannot_hold_is_refused_by_name(container):
    sequence = tf.train.SequenceExample(
        feature_lists={"feature_list": {"steps": {"feature": [{}]}}}
    )
    write_records("in/train-0", [classified(0), sequence.SerializeToString(), b"\xff no Example"])
    with pytest.raises(DataError, match=r"(?s)record 1 .*steps\[\].*container=arrayrecord"):
        run("in", "out", "reshard", container=container)
    assert run("in", "out", "reshard", container=container, on_error="skip").records == 1
    assert "not a tf.train.Example" in rejects("out")[1]["reason"]


@pytest.mark.parametrize("container", WITH_FIELDS)
def test_raw_pixels_come_back_and_are_named(container):
    raw = {"image_raw": picture(8, 8).tobytes(), "height": 8, "width": 8, "depth": 3, "label": 1}
    write_records("in/train-0", [raw])
    assert "format=png" in run("in", "there", container=container).warnings[0]
    assert messages(run("there", "back").shards) == messages(["in/train-0"])


@each_container
def test_boxes_and_masks_follow_a_crop(container):
    run(write_set(detected), "there", container=container)
    crop = {"transforms": ["resize"], "resize": {"size": 30, "mode": "crop"}}
    run("there", "cropped", container=container, **crop)
    run("cropped", "back")
    record = records("back", "train")[5]
    # The middle 30 of 40 columns stay, so x runs from 3 to 19 of 30.
    assert boxes(record).tolist() == [pytest.approx([3 / 30, 6 / 30, 19 / 30, 18 / 30])]
    assert opened(record["image/object/mask"][0]).size == (30, 30)


@pytest.mark.parametrize("container", WITH_FIELDS)
def test_declared_boxes_stay_known(container):
    record = {"img": image(0), "where": listed("int64", [8, 6, 16, 12])}
    write_records("in/train-0", [record])
    schema = {"plugin": "auto", "boxes": ["where"], "box_order": "xywh", "units": "pixels"}
    run("in", "there", container=container, schema=schema)
    run("there", "back", transforms=["resize"], resize={"size": 15})
    assert records("back")[0]["where"] == [4, 3, 8, 6]


@each_container
def test_the_bytes_are_the_same_for_any_workers_and_after_resuming(container):
    settings = {"input": class_folders(each=10), "container": container, "shards": 2}
    run(output="one", **settings)
    tfrecipes.run(output="two", workers=2, **settings)
    assert shard_bytes("two") == shard_bytes("one")
    first_shard("two").unlink()
    assert run(output="two", **settings).reused == 1
    assert shard_bytes("two") == shard_bytes("one")
    assert manifest("two")["format_version"] > 1


@each_container
def test_an_update_takes_in_a_new_class(container):
    run(class_folders(), "out", container=container, shards=2)
    save("photos/ant/0.jpg", encode(picture(seed=77)))
    Path("photos/cat/1.jpg").unlink()
    run("photos", "out", container=container, shards=2, update=True)
    data = Dataset("out")
    found = {row["image/filename"].decode(): data.labels[row["label"]] for row in data}
    assert found == {str(p.relative_to("photos")): p.parent.name for p in Path().glob("photos/*/*")}


@each_container
def test_an_overwrite_leaves_nothing_of_another_container(container):
    run(class_folders(), "out", container=container)
    run("photos", "out", overwrite=True)
    run("photos", "fresh")

    def files(folder):
        found = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
        return sorted(path for path in found if path.parts[0] != ".tfrecipes")

    assert files("out") == files("fresh")


@each_container
@pytest.mark.parametrize("ruin", ["emptied", "cut", "flipped", "zeroed"])
def test_damage_is_named_and_the_rest_is_kept(container, ruin):
    run(write_set(classified), "whole", container=container)
    shard = Path(shutil.copytree("whole", "there"), first_shard("whole").name)
    data = shard.read_bytes()
    middle = data.index(image(3)[-200:-168])
    if ruin == "flipped":
        flip_bit(shard, middle)
    else:
        kept = data[: middle * (ruin != "emptied")]
        shard.write_bytes(kept.ljust(len(data) * (ruin == "zeroed"), b"\0"))
    Path("there/manifest.json").unlink()  # which would tell the size
    shutil.rmtree("there/.tfrecipes")
    with pytest.raises(DataError, match=shard.name):
        run("there", "out", "reshard")
    result = run("there", "out", "reshard", on_error="skip")
    assert result.rejected > 0
    assert len(records("out", "holdout")) == 3
    if ruin == "flipped" and container != "parquet":  # whose unit is a group of rows
        assert result.records == 9


@each_container
def test_s3_holds_the_same_bytes_and_gives_them_back(container, s3):
    run(write_set(detected), "local", container=container)
    run("in", "s3://bucket/there", container=container)
    assert {n: s3.cat(f"bucket/there/{n}") for n in shard_bytes("local")} == shard_bytes("local")
    assert Dataset("s3://bucket/there", "holdout")[1]["image/filename"] == b"8.jpg"
    assert messages(run("s3://bucket/there", "back").shards) == messages(
        sorted(Path().glob("in/set*"))
    )
