"""The recipes that promise to keep a layout keep its names, its order and its side files."""

import datetime
import json
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
from foreign_sets import (
    HALF,
    IMAGE,
    MASK,
    PETS,
    card,
    cell,
    jpeg,
    members,
    pets,
    rows,
    run,
    samples,
    shards,
    table,
    tar,
)
from helpers import encode, exif, opened, picture, save, shard_bytes

from tfrecipes import DataError, Dataset

CROP = {"resize": {"size": 40, "mode": "crop"}}  # keeps x from 10 to 50
OBJECTS = [
    {"bbox": [0.0, 6.0, 8.0, 10.0], "area": 80, "name": "lost", "outline": [[1, 2, 3]]},
    {"bbox": [20.0, 6.0, 20.0, 10.0], "area": 200, "name": "kept", "outline": [[4], [5, 6]]},
]
CROPPED = [OBJECTS[1] | {"bbox": [10, 6, 20, 10]}]


def write_frames(count=4):
    facts = {"time": datetime.datetime(2020, 1, 2), "exact": 1700000000.25, "gaps": [1, None]}
    frames = [
        {"frame": n, "cam.top": cell(jpeg(n)), "cam.side": cell(jpeg(9)), "labels": n % 2} | facts
        for n in range(count)
    ]
    table(
        "in/data/train-0.parquet", frames, **{"cam.top": IMAGE, "cam.side": IMAGE, "labels": PETS}
    )
    return frames


@pytest.mark.parametrize(
    ("recipe", "settings", "width"), [("resize", HALF, 30), ("reshard", {}, 60), ("shrink", {}, 60)]
)
def test_parquet_keeps_its_schema_its_values_and_its_order(recipe, settings, width):
    frames = write_frames()
    run("in", "out", recipe, container="parquet", **settings)
    assert pq.read_schema(shards()[0]).equals(pq.read_schema("in/data/train-0.parquet"), True)
    images = dict.fromkeys(["cam.top", "cam.side"])
    assert [row | images for row in rows()] == [frame | images for frame in frames]
    assert [opened(rows()[0][name]["bytes"]).width for name in images] == [width, width]
    assert Dataset("out").labels == {0: "cat", 1: "dog"}


def test_a_float_depth_map_keeps_its_column():
    depth = encode(np.full((40, 60), 2.5, "f4"), "TIFF")
    table("in/train.parquet", [{"image": cell(jpeg()), "depth_map": cell(depth)}])
    run("in", "out", "resize", container="parquet", **HALF)
    assert np.array_equal(opened(rows()[0]["depth_map"]["bytes"]), np.full((20, 30), 2.5))


def test_a_tar_keeps_its_members_and_their_order():
    sample = {"JPG": jpeg(), "seg.png": MASK, "cls": b"02\n", "json": b'{"a":  "b"}'}
    before = {f"x/{key}.{end}": data for key in "dba" for end, data in sample.items()}
    tar("in/train-000000.tar", before)
    run("in", "out", "resize", container="webdataset", **HALF)
    after = members()
    assert list(after) == list(before)
    assert (after["x/b.cls"], after["x/b.json"]) == (sample["cls"], sample["json"])
    assert opened(after["x/b.JPG"]).size == opened(after["x/b.seg.png"]).size == (30, 20)


def test_a_crop_drops_whole_objects_from_json():
    facts = json.dumps({"width": 60, "height": 40, "objects": OBJECTS}).encode()
    tar("in/a.tar", samples({"jpg": jpeg(), "json": facts}))
    result = run("in", "out", "resize", container="webdataset", **CROP)
    assert json.loads(members()["0.json"]) == {"width": 40, "height": 40, "objects": CROPPED}
    assert any("json/objects/outline" in warning for warning in result.warnings)


@pytest.mark.parametrize("as_columns", [False, True])
def test_a_crop_drops_whole_objects_from_parquet(as_columns):
    def stored(objects):
        return {key: [one[key] for one in objects] for key in objects[0]} if as_columns else objects

    table("in/train.parquet", [{"image": cell(jpeg()), "objects": stored(OBJECTS)}])
    run("in", "out", "resize", container="parquet", **CROP)
    assert rows()[0]["objects"] == stored(CROPPED)


def test_declared_points_follow_in_nested_json():
    tar("in/a.tar", samples({"jpg": jpeg(), "gt.json": b'{"pose": [[10, 20], [30, 8]]}'}))
    schema = {"points": [["gt.json/pose"]], "units": "pixels"}
    run("in", "out", "resize", container="webdataset", schema=schema, **HALF)
    assert json.loads(members()["0.gt.json"]) == {"pose": [[5, 10], [15, 4]]}


def test_hugging_face_still_turns_a_resized_image_upright():
    table("in/train.parquet", [{"image": cell(encode(picture(40, 60), exif=exif(6)))}], image=IMAGE)
    run("in", "out", "resize", container="parquet", **HALF)
    assert datasets.load_dataset("out", cache_dir="cache")["train"][0]["image"].size == (20, 30)


def test_the_card_keeps_its_text_and_its_split_names_and_lists_the_new_files():
    pets("in/data/val-0.parquet", 3)
    files = [{"split": "val", "path": "data/val-*"}]
    info = {"splits": [{"name": "val", "num_bytes": 1, "num_examples": 3}], "download_size": 1}
    card(
        "# Pets",
        license="mit",
        configs=[{"config_name": "default", "data_files": files}],
        dataset_info=info,
    )
    run("in", "out", "resize", container="parquet", limit=2, **HALF)
    text = Path("out/README.md").read_text()
    assert "license: mit" in text and text.endswith("# Pets")
    loaded = datasets.load_dataset("out", cache_dir="cache")
    assert (loaded.num_rows, loaded["val"].features["label"].names) == ({"val": 2}, ["cat", "dog"])


def test_the_side_files_of_img2dataset_are_copied_or_reported():
    tar("in/00000.tar", samples({"jpg": jpeg(), "txt": b"a cat", "json": b'{"status": "success"}'}))
    table("in/00000.parquet", [{"url": "a", "status": "success"}, {"url": "b", "status": "failed"}])
    save("in/00000_stats.json", '{"count": 2}')
    run("in", "out", "resize", container="webdataset", **HALF)
    for name in ("00000.parquet", "00000_stats.json"):
        assert Path("out", name).read_bytes() == Path("in", name).read_bytes()
        assert name in " ".join(run("in", "records").warnings)
    assert len(Dataset("out")) == 1


def test_samples_of_one_name_are_not_joined():
    for name in "ab":
        tar(f"in/{name}.tar", samples({"jpg": jpeg(), "cls": b"0"}))
    with pytest.raises(DataError, match="two samples named 0"):
        run("in", "out", "reshard", container="webdataset", shards=1)
    assert (
        run("in", "new", "reshard", container="webdataset", shards=1, output_schema="auto").records
        == 2
    )


def test_ranks_and_updates_give_the_same_bytes():
    settings = {"container": "parquet", "shards": 2, **HALF}
    write_frames(3)
    run("in", "updated", "resize", **settings)
    write_frames(4)
    assert run("in", "updated", "resize", update=True, **settings).kept == 3
    for rank in range(2):
        run("in", "ranks", "resize", rank=rank, world_size=2, **settings)
    assert shard_bytes("updated") == shard_bytes("ranks")


def test_an_unlabelled_split_costs_the_others_no_class_names():
    table("in/test.parquet", [{"image": cell(jpeg())}], image=IMAGE)
    pets("in/train.parquet")
    run("in", "out", "reshard", container="parquet")
    assert Dataset("in").labels == Dataset("out").labels == {0: "cat", 1: "dog"}
    assert (
        datasets.load_dataset("out", cache_dir="cache")["train"].features["label"].num_classes == 2
    )
