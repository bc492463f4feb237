import io
import tarfile
from pathlib import Path

import numpy as np
import pytest
import webdataset
from tfrecipes_datasets import WebDataset

import tfrecipes
from tfrecipes import DataError, Input
from tfrecipes.testing import check_reader


def write(path, samples):
    with webdataset.TarWriter(str(path)) as writer:
        for number, sample in enumerate(samples):
            writer.write({"__key__": f"{number:03d}", **sample})


def write_plain(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def test_keeps_the_reader_contract():
    check_reader(WebDataset())


@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_tars_of_the_real_library_are_detected_and_keep_their_bytes(
    folder, picture, convert, ending
):
    facts = {"score": 0.5, "camera": {"iso": 200}, "tags": ["a", "b"], "mixed": [1, "a"], "x": None}
    samples = [
        {"jpg": picture(n), "cls": n % 3, "txt": f"café {n}", "json": facts} for n in range(9)
    ]
    write(folder / f"train-000.{ending}", samples)
    write(folder / f"val-000.{ending}", [{"__key__": "v", "png": picture(9, "png"), "cls": 2}])
    check_reader(WebDataset(), folder)

    result, records = convert()
    stored = {
        Path(shard).name.partition("-")[0]: Path(shard).read_bytes() for shard in result.shards
    }
    assert len(records) == 10
    assert picture(9, "png") in stored["validation"]
    for number in range(9):
        record = records[f"{number:03d}.jpg"]
        assert picture(number) in stored["train"]
        assert (record["label"], record["txt"].decode()) == (number % 3, f"café {number}")
    assert {key: value for key, value in record.items() if key.startswith("json")} == {
        "json/score": 0.5,
        "json/camera/iso": 200,
        "json/tags": [b"a", b"b"],
        "json/mixed": b'[1, "a"]',
    }


def test_masks_and_further_images_follow_a_resize(folder, picture, convert):
    mask = picture(0, "png", (24, 32), levels=3)
    write(folder / "a.tar", [{"left.jpg": picture(1), "right.jpg": picture(2), "seg.png": mask}])
    reader = {"plugin": "webdataset", "image": "right.jpg", "masks": ["seg.png"]}
    _, records = convert(reader=reader, transforms=["resize"], resize={"size": 12})
    shapes = [value.shape for value in records["000.right.jpg"].values() if hasattr(value, "shape")]
    assert sorted(shapes) == [(12, 16, 1), (12, 16, 3), (12, 16, 3)]
    undeclared = WebDataset()
    assert list(undeclared.read(undeclared.scan(Input(folder)).items[0]).masks) == ["seg.png"]


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("pets.tar", ["cat/1.jpg", "cat/2.jpg", "dog/1.jpg"]),
        ("n01440764.tar", ["n01440764_1.JPEG", "n01440764_2.JPEG"]),
        ("ILSVRC2012_img_train.tar", ["n01440764.tar", "n01443537.tar"]),
        ("ILSVRC2012_img_val.tar", ["ILSVRC2012_val_00000001.JPEG", "README.txt"]),
        ("speech.tar", ["1.wav", "1.cls"]),
    ],
)
def test_other_tars_are_not_claimed(folder, picture, name, members):
    write_plain(folder / name, dict.fromkeys(members, picture(0)))
    assert not WebDataset.detect(Input(folder))


def test_bad_samples_are_skipped_one_by_one(folder, picture, convert):
    image = picture(0)
    members = {"a.jpg": image, "a.cls": b"1\n", "b.jpg": image, "b.cls": b"cat", "c.txt": b"alone"}
    write_plain(folder / "a.tar", members | {"d.jpg": image, "d.json": b"{", "a.txt": b"late"})
    result, records = convert(reader="webdataset", on_error="skip")
    assert (list(records), result.rejected) == (["a.jpg"], 4)
    reasons = Path(result.output, "rejects.jsonl").read_text()
    for reason in ("not a class number", "no .jpg member, only txt", "is not JSON"):
        assert reason in reasons


@pytest.mark.parametrize("kept", [100, 1024, 1600, 2048 + 100])
def test_tar_that_breaks_off_is_an_error(folder, kept):
    path = folder / "a.tar"
    write_plain(path, {f"{number}.jpg": b"x" * 500 for number in range(4)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(DataError, match=r"a\.tar: damaged tar"):
        WebDataset().scan(Input(folder))


def test_a_float_whose_shortest_form_rounds_twice_comes_back_from_a_tar(picture, tmp_path):
    values = [float(np.uint32(0x15AE43FD).view(np.float32)), float(np.float32(0.1))]
    assert np.float32(float(str(np.float32(values[0])))) != values[0]
    tfrecipes.write([{"image": picture(0), "v": values}], tmp_path / "out", container="webdataset")
    assert tfrecipes.Dataset(tmp_path / "out")[0]["v"].tolist() == values
