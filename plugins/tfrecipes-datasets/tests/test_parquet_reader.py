import random
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from tfrecipes_datasets import Parquet

from tfrecipes import Bytes, ConfigError, DataError, Dataset, Floats, Input, Ints
from tfrecipes.base.notes import collecting
from tfrecipes.testing import check_reader


def write(path, features, rows):
    data = datasets.Dataset.from_list(rows, datasets.Features(features))
    data.to_parquet(path, batch_size=4)


def samples_of(folder, **settings):
    reader = Parquet(**settings)
    return [reader.read(item) for item in reader.scan(Input(folder)).items]


@pytest.fixture
def pets(folder, picture):
    features = {"image": datasets.Image(), "kind": datasets.ClassLabel(names=["dog", "cat"])}
    for split, numbers in {"train": range(10), "test": range(10, 12)}.items():
        rows = [
            {"image": {"bytes": picture(n), "path": f"{n}.jpg"}, "kind": n % 2 if n < 10 else -1}
            for n in numbers
        ]
        write(folder / f"{split}-00000-of-00001.parquet", features, rows)
    return folder


def test_keeps_the_reader_contract(pets):
    check_reader(Parquet())
    check_reader(Parquet(), pets)


def test_files_of_the_real_library_are_detected_and_keep_their_bytes(pets, picture, convert):
    result, records = convert()
    stored = {
        Path(shard).name.partition("-")[0]: Path(shard).read_bytes() for shard in result.shards
    }
    assert Dataset(result.output).labels == {0: "dog", 1: "cat"}
    assert len(records) == 12
    for number in range(10):
        record = records[f"{number}.jpg"]
        assert picture(number) in stored["train"]
        assert (record["label"], record["image/class/text"]) == [(0, b"dog"), (1, b"cat")][
            number % 2
        ]
    assert picture(11) in stored["test"]
    assert records["11.jpg"]["label"] == -1


def test_finished_job_is_reused(pets, convert):
    convert()
    assert convert()[0].reused == 2


def test_other_columns_keep_their_kind_even_when_null(folder, picture):
    value = datasets.Value
    features = {
        "image": datasets.Image(),
        "score": value("float32"),
        "good": value("bool"),
        "caption": value("string"),
        "objects": {"bbox": datasets.Sequence(datasets.Sequence(value("int32")))},
    }
    image = {"bytes": picture(0), "path": None}
    full = {"score": 2, "good": True, "caption": "é", "objects": {"bbox": [[1, 2], [3, 4]]}}
    rows = [{"image": image, **full}, {"image": image, **dict.fromkeys(full)}]
    write(folder / "a.parquet", features, rows)
    first, second = (sample.features for sample in samples_of(folder))
    assert first == {
        "score": [2],
        "good": [1],
        "caption": [b"\xc3\xa9"],
        "objects/bbox": [1, 2, 3, 4],
    }
    assert second == {key: [] for key in first}
    for found in (first, second):
        assert [type(feature) for feature in found.values()] == [Floats, Ints, Bytes, Ints]


@pytest.mark.parametrize("masks", [["seg"], []])
def test_masks_and_further_images_follow_a_resize(folder, picture, convert, masks):
    images = {"seg": picture(0, "png", (24, 32), levels=3), "left": picture(1), "right": picture(2)}
    row = {name: {"bytes": data, "path": name} for name, data in images.items()}
    write(folder / "a.parquet", {name: datasets.Image() for name in images}, [row])
    reader = {"plugin": "parquet", "masks": masks, "image": "left"}
    _, records = convert(reader=reader, transforms=["resize"], resize={"size": 12})
    shapes = [value.shape for value in records["left"].values() if hasattr(value, "shape")]
    assert sorted(shapes) == [(12, 16, 1), (12, 16, 3), (12, 16, 3)]
    assert list(samples_of(folder, image="left", masks=masks)[0].masks) == ["seg"]


def test_plain_binary_column_with_text_labels(folder, picture):
    table = pa.table({"jpg": [picture(0)] * 3, "label": ["dog", "cat", None], "id": [1, 2, 3]})
    pq.write_table(table, folder / "a.parquet")
    assert Parquet.detect(Input(folder))
    samples = samples_of(folder, skip=("id",))
    assert [(s.label, s.text, s.features) for s in samples] == [
        (1, "dog", {}),
        (0, "cat", {}),
        (-1, "", {}),
    ]


def test_shuffled_reads_decode_each_row_group_once(pets, monkeypatch):
    decoded, original = [], pq.ParquetFile.iter_batches

    def counting(table, size, groups, *arguments, **keywords):
        decoded.extend(groups)
        return original(table, size, groups, *arguments, **keywords)

    reader = Parquet()
    items = list(reader.scan(Input(pets / "train-00000-of-00001.parquet")).items)
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", counting)
    random.Random(0).shuffle(items)
    names = [reader.read(item).name for item in items]
    assert names == [f"{item.key.rpartition('#')[2]}.jpg" for item in items]
    assert sorted(decoded) == [0, 1, 2]


def test_job_leaves_no_temporary_files(pets, convert):
    result = convert()[0]
    assert result.records == 12
    assert list(Path(result.output, ".tfrecipes/work").iterdir()) == []


def test_bad_rows_are_named_and_skipped_one_by_one(folder, picture, convert):
    good = {"bytes": picture(0), "path": "good.jpg"}
    images = [good, {"bytes": None, "path": "far.jpg"}, None, good]
    hashes = pa.array([1, 2, 3, 2**63], pa.uint64())
    pq.write_table(pa.table({"image": images, "hash": hashes}), folder / "a.parquet")
    result, records = convert(on_error="skip")
    assert (list(records), result.rejected) == (["good.jpg"], 3)
    reasons = Path(result.output, "rejects.jsonl").read_text()
    for reason in ("row 1", "far.jpg, but not the image", "holds no image", "too large"):
        assert reason in reasons


def test_unknown_column_lists_those_that_there_are(pets):
    with pytest.raises(ConfigError, match="no column breed\nhint: it has image, kind"):
        samples_of(pets, label="breed")


def test_truncated_file_is_an_error(pets):
    path = next(pets.iterdir())
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(DataError, match="damaged Parquet"):
        samples_of(pets)


def test_rounded_floats_and_dropped_nulls_are_reported(folder, picture, convert):
    columns = {
        "image": [{"bytes": picture(n), "path": f"{n}.jpg"} for n in range(2)],
        "time": [1700000000.5, 2.0],
        "weight": [0.1, None],
        "id": [2**60 + 1, None],
        "scores": [[1, None, 3], []],
    }
    pq.write_table(pa.table(columns), folder / "train.parquet")
    result, records = convert(workers=1)
    assert records["0.jpg"]["id"] == 2**60 + 1
    assert sorted(warning.partition(": 1 sample")[0] for warning in result.warnings) == [
        "scores has nulls in a list, which were left out",
        "time is stored as float32, which rounds its values",
    ]


@pytest.mark.parametrize(
    ("labels", "settings", "stored", "warning"),
    [
        (["1", "2", "10"], {}, [(0,), (2,), (1,)], "digits in text"),
        (["0", "1"], {}, [(0,), (1,)], ""),
        (["747", "cat", "5"], {}, [(1,), (2,), (0,)], ""),
        ([[3, 3], [5]], {"label": "label"}, [(3, 3), (5,)], "repeats a number"),
        ([[3, 4], [5]], {"label": "label"}, [(3, 4), (5,)], ""),
        ([[3, 4], [5]], {}, [(), ()], "reader.label=label"),
    ],
)
def test_labels_that_a_table_reads_otherwise_are_reported(
    folder, picture, labels, settings, stored, warning
):
    rows = [{"image": {"bytes": picture(0), "path": "a.jpg"}, "label": one} for one in labels]
    pq.write_table(pa.Table.from_pylist(rows), folder / "a.parquet")
    with collecting() as notes:
        assert [sample.labels for sample in samples_of(folder, **settings)] == stored
    assert {warning in note for note in notes} == ({True} if warning else set())
