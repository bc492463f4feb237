"""Other people's tars and Parquet files: their boxes, splits and damage."""

import io
import json
import random
import tarfile
from pathlib import Path

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import webdataset
from helpers import boxes, encode, exif, flip_bit, manifest, opened, picture, records, save
from sets import classified, image, mask, run, write_set

from tfrecipes import ConfigError, DataError, Dataset

HALF = {"transforms": ["resize"], "resize": {"size": 15}}
# Keeps x from 5 to 35, which loses the second box.
CROP = {"transforms": ["resize"], "resize": {"size": 30, "mode": "crop"}}
XYWH, XYXY = [[8, 6, 16, 12], [36, 20, 4, 10]], [[8, 6, 24, 18], [36, 20, 40, 30]]
CORNERS = np.array(XYXY) / [40, 30, 40, 30]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_table(bbox=XYWH, data=None, name="train-00000-of-00001", **more):
    value, many = datasets.Value, datasets.Sequence
    objects = {
        "bbox": many(many(value("float32"))),
        "category": many(datasets.ClassLabel(names=["cat", "dog"])),
        "area": many(value("int64")),
        "segmentation": many(many(value("float32"))),
        "mask": many(datasets.Image()),
    }
    found = {"bbox": bbox, "category": [1, 0], "area": [192, 40], "segmentation": [[1, 2, 3]] * 2}
    found["mask"] = [] if data else [{"bytes": mask(n), "path": None} for n in range(2)]
    cell = {"bytes": data or image(0), "path": "a.jpg"}
    rows = [
        {"image": cell, "width": 40, "height": 30, "objects": own}
        for own in (found, {key: [] for key in found})
    ]
    sizes = {"width": value("int32"), "height": value("int32")}
    features = datasets.Features({"image": datasets.Image(), **sizes, "objects": objects})
    datasets.Dataset.from_list(rows, features).to_parquet(f"in/data/{name}.parquet", **more)
    return "in"


def write_tar(facts, name="in/train-0.tar"):
    save(name, b"")
    with webdataset.TarWriter(name) as writer:
        for number, own in enumerate(facts):
            writer.write({"__key__": str(number), "jpg": image(0), "cls": number, "json": own})
    return "in"


def test_columns_keep_their_keys_and_follow_a_resize():
    assert run(write_table(), "same", shuffle=False).warnings == ()
    assert records("same")[0]["objects/bbox"] == [*XYWH[0], *XYWH[1]]
    assert manifest("same")["labels"] == {"0": "cat", "1": "dog"}
    warnings = run("in", "half", shuffle=False, **HALF).warnings
    full, empty = records("half")
    assert full["objects/bbox"] == [4, 3, 8, 6, 18, 10, 2, 5]
    assert (full["objects/area"], full["width"], full["height"]) == ([48, 10], [20], [15])
    assert [opened(data).size for data in full["objects/mask/bytes"]] == [(20, 15)] * 2
    assert set(full) == set(empty) == set(records("same")[0])
    assert any(warning.startswith("objects/segmentation") for warning in warnings)


@pytest.mark.parametrize(("bbox", "kept"), [(XYWH, [3, 6, 16, 12]), (XYXY, [3, 6, 19, 18])])
def test_the_order_of_a_box_is_told_from_its_values(bbox, kept):
    run(write_table(bbox), "out", shuffle=False, **CROP)
    record = records("out")[0]
    assert (record["objects/bbox"], record["objects/category"]) == (kept, [1])
    row = Dataset("in")[0]
    assert row["image/object/bbox/xmax"] == pytest.approx(CORNERS[:, 2])
    assert list(row["image/object/class/label"]) == [1, 0]


def test_relative_boxes_are_left_and_named_until_their_order_is_given():
    write_table(CORNERS.tolist())
    assert "objects/bbox" in " ".join(run("in", "left", shuffle=False, **CROP).warnings)
    run("in", "out", shuffle=False, reader={"plugin": "parquet", "box_order": "xyxy"}, **CROP)
    assert records("out")[0]["objects/bbox"] == pytest.approx([3 / 30, 0.2, 19 / 30, 0.6], abs=1e-6)


def test_a_box_in_pixels_among_relative_ones_is_refused():
    write_tar([{"bbox": CORNERS.tolist()}, {"bbox": CORNERS.tolist()}, {"bbox": XYXY}])
    reader = {"plugin": "webdataset", "box_order": "xyxy"}
    with pytest.raises(DataError, match="json/bbox is in pixels here"):
        run("in", "out", reader=reader, schema="detection")


def test_polygons_under_the_name_of_boxes_are_left_and_named():
    write_table([[1, 1, 9, 2, 9, 8, 1, 7]] * 2)
    assert "objects/bbox" in " ".join(run("in", "out", shuffle=False, **HALF).warnings)
    assert records("out")[0]["objects/bbox"] == [1, 1, 9, 2, 9, 8, 1, 7] * 2


def test_a_schema_or_container_with_a_place_for_boxes_gets_them():
    run(write_table(), "records", shuffle=False, schema="detection")
    assert boxes(records("records")[0]) == pytest.approx(CORNERS)
    (shard,) = run("in", "out", shuffle=False, container="parquet", **HALF).shards
    row = pq.read_table(shard).to_pylist()[0]
    assert (row["objects"]["bbox"], row["width"]) == ([[4, 3, 8, 6], [18, 10, 2, 5]], 20)


def test_boxes_refer_to_the_image_as_hugging_face_turns_it():
    write_table(data=encode(picture(40, 30), exif=exif(6)))
    run("in", "out", shuffle=False, schema="detection")
    assert boxes(records("out")[0]) == pytest.approx(CORNERS)
    # Records are not turned, so there the first box's top is what was its right edge.
    assert Dataset("in")[0]["image/object/bbox/ymin"][0] == pytest.approx(1 - 24 / 40)


@pytest.mark.parametrize(
    ("facts", "key", "kept"),
    [
        ({"objects": {"bbox": XYWH, "category": [1, 0]}}, "json/objects/bbox", [[3, 6, 16, 12]]),
        ({"boxes": XYXY, "labels": [1, 0]}, "json/boxes", [[3, 6, 19, 18]]),
        (
            {"annotations": [{"bbox": XYWH[0], "id": "a"}, {"bbox": XYWH[1], "id": "b", "x": [1]}]},
            "json/annotations",
            [{"bbox": [3, 6, 16, 12], "id": "a"}],
        ),
    ],
)
def test_boxes_in_json_follow_a_crop(facts, key, kept):
    write_tar([facts | {"width": 40, "height": 30}, {}])
    run("in", "out", shuffle=False, **CROP)
    record = records("out")[0]
    assert (json.loads(record[key][0]), record["json/width"]) == (kept, [30])
    assert record.get("json/labels", [1]) == record.get("json/objects/category", [1]) == [1]
    run("in", "same", shuffle=False)
    stated = facts["objects"]["bbox"] if "objects" in facts else facts[key.removeprefix("json/")]
    assert records("same")[0][key] == [json.dumps(stated).encode()]
    assert Dataset("in")[0]["image/object/bbox/xmin"] == pytest.approx(CORNERS[:, 0])


def test_any_split_of_the_hubs_layout_keeps_its_name():
    for split in ("train", "holdout"):
        write_table(name=f"{split}-00000-of-00001")
    run("in", "out")
    assert set(manifest("out")["splits"]) == {"train", "holdout"}
    assert len(Dataset("in", "holdout")) == 2


def test_a_card_gives_tars_their_splits_and_class_names():
    write_tar([{}, {}], "in/a.tar")
    configs = "configs:\n- data_files:\n  - {split: extra, path: a*}\n"
    label = "{class_label: {names: {'0': x, '1': y}}}"
    info = f"dataset_info:\n  features:\n  - name: cls\n    dtype: {label}"
    save("in/README.md", f"---\n{configs}{info}\n---\n")
    assert Dataset("in", "extra").labels == {0: "x", 1: "y"}


def test_a_ruined_header_costs_only_the_samples_beside_it():
    write_tar([{}] * 6)
    with tarfile.open("in/train-0.tar") as archive:
        flip_bit("in/train-0.tar", archive.getmember("2.cls").offset_data - 500)
    with pytest.raises(DataError, match="damaged tar"):
        run("in", "out")
    assert run("in", "out", "reshard", on_error="skip").rejected == 1
    assert [record["image/class/label"] for record in records("out")] == [[0], [3], [4], [5]]


def test_a_damaged_footer_is_told_from_columns_that_someone_added():
    shard = Path(run(write_set(classified), "ours", container="parquet").shards[1])
    table = pq.read_table(shard)
    pq.write_table(table.append_column("more", table["label"]), "edited.parquet")
    assert "more" in Dataset("edited.parquet")[0]
    data = shard.read_bytes()
    for number, text in enumerate((b"\tfile_name", b"image/filename")):
        path = save(f"{number}/train.parquet", data.replace(text, text.upper(), 1))
        with pytest.raises(DataError, match="damaged Parquet"):
            Dataset(path)


def test_rows_read_at_random_stop_decoding_their_groups(monkeypatch):
    Path("in").mkdir()
    table = pq.read_table(run(write_set(classified, "set"), "ours", container="parquet").shards[1])
    pq.write_table(table, "in/train.parquet", row_group_size=2)
    data, decoded, original = Dataset("in"), [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: decoded.append(1) or original(*a, **k)
    )
    numbers = random.Random(0).choices(range(len(data)), k=200)
    first = data[0]["score"]
    assert [data[n]["score"] - first for n in numbers] == pytest.approx(
        [n / 10 for n in numbers], abs=1e-6
    )
    assert len(decoded) < 30


def test_an_update_does_not_replace_another_configuration():
    write_table(name="a-0")
    write_table(name="b-0")
    configs = [{"config_name": name, "data_files": f"data/{name}-*"} for name in "ab"]
    save("in/README.md", f"---\n{json.dumps({'configs': configs})}\n---\n".encode())
    job = {"container": "parquet", "resize": {"size": 15}}
    run("in", "out", "resize", reader={"config": "a"}, **job)
    for update in False, True:
        with pytest.raises(ConfigError, match="holds the configuration a") as caught:
            run("in", "out", "resize", reader={"config": "b"}, update=update, **job)
        assert "update=true" not in caught.value.hint


def test_another_configuration_is_not_called_labels():
    write_table(name="a-0")
    write_table(name="b-0")
    configs = [{"config_name": name, "data_files": f"data/{name}-*"} for name in "ab"]
    save("in/README.md", f"---\n{json.dumps({'configs': configs})}\n---\n".encode())
    said = "\n".join(
        run("in", "out", "reshard", reader={"config": "a"}, container="parquet").warnings
    )
    assert "1 shard outside this configuration ignored: data/b-0.parquet" in said
    assert "labels" not in said


def test_declared_integers_in_nested_json_stay_integers():
    write_tar([{"parts": [{"at": [8, 6]}, {"at": [21, 13]}]}])
    schema = {"coordinates": {"json/parts/at": ["x", "y"]}}
    run("in", "out", "resize", container="webdataset", resize={"size": 15}, schema=schema)
    with tarfile.open("out/train-0.tar") as archive:
        assert (
            archive.extractfile("0.json").read() == b'{"parts": [{"at": [4, 3]}, {"at": [10, 6]}]}'
        )


def write_linked_tar(last_target="1.txt"):
    """Samples 1 and 2 link to the members of sample 0: directly, and through another link."""
    save("in/train-000.tar", b"")
    with tarfile.open("in/train-000.tar", "w") as archive:
        for extension, data in {"jpg": image(0), "cls": b"3", "txt": b"a red cat"}.items():
            header = tarfile.TarInfo(f"s/0.{extension}")
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
        links = {f"s/1.{end}": (tarfile.LNKTYPE, f"s/0.{end}") for end in ("jpg", "cls", "txt")}
        links |= {f"s/2.{end}": (tarfile.SYMTYPE, f"0.{end}") for end in ("jpg", "cls")}
        for name, link in (links | {"s/2.txt": (tarfile.SYMTYPE, last_target)}).items():
            header = tarfile.TarInfo(name)
            header.type, header.linkname = link
            archive.addfile(header)
    return "in"


@pytest.mark.parametrize("reader", ["webdataset", "records"])
def test_linked_members_hold_their_targets_data(reader):
    run(write_linked_tar(), "out", reader=reader)
    values = [(one["txt"], one["image/class/label"]) for one in records("out")]
    assert values == [([b"a red cat"], [3])] * 3


def test_a_kept_layout_stores_linked_members_as_files():
    run(write_linked_tar(), "out", "resize", container="webdataset", resize={"size": 15})
    with tarfile.open("out/train-000.tar") as archive:
        assert [member.isfile() for member in archive] == [True] * 9
        assert archive.extractfile("s/2.txt").read() == b"a red cat"
        assert opened(archive.extractfile("s/2.jpg").read()).size == (20, 15)


@pytest.mark.parametrize("reader", ["webdataset", "records"])
@pytest.mark.parametrize("target", ["../../far.txt", "2.txt"])
def test_a_link_that_leads_to_no_member_rejects_its_sample(reader, target):
    assert run(write_linked_tar(target), "out", reader=reader, on_error="skip").rejected == 1
    assert "links to no file" in Path("out/rejects.jsonl").read_text()
