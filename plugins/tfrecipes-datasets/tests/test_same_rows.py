"""The same rows through a table, `write`, Parquet and a tar: where they agree, and where not.

The docstring of `tfrecipes/builtin/rows/labels.py` says the same in words.
"""

import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encode, picture, records, save
from sets import InThread

import tfrecipes
from tfrecipes import DataError

IMAGE = encode(picture(100, 100))
JOB = {"executor": InThread(), "shuffle": False}
REFUSED = "refused"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(rows, **job):
    for n in range(len(rows)):
        save(f"in/{n}.jpg", IMAGE)
    lines = (json.dumps({"file_name": f"{n}.jpg", **row}) for n, row in enumerate(rows))
    save("in/metadata.jsonl", "\n".join(lines))
    return tfrecipes.run(input="in", output="out", **JOB, **job)


def write(rows, **job):
    named = [{"image": IMAGE, "filename": f"{n}.jpg", **row} for n, row in enumerate(rows)]
    return tfrecipes.write(named, "out", **JOB, **job)


def parquet(rows, **job):
    named = [{"image": {"bytes": IMAGE, "path": f"{n}.jpg"}, **row} for n, row in enumerate(rows)]
    save("in/train.parquet", b"")
    pq.write_table(pa.Table.from_pylist(named), "in/train.parquet")
    return tfrecipes.run(input="in", output="out", **JOB, **job)


def tar(rows, **job):
    save("in/train-000.tar", b"")
    with tarfile.open("in/train-000.tar", "w") as archive:
        for n, row in enumerate(rows):
            members = {"jpg": IMAGE, "json": json.dumps(row).encode()}
            if type(row.get("label")) is int:
                members["cls"] = b"%d" % row["label"]
            for extension, data in members.items():
                header = tarfile.TarInfo(f"{n}.{extension}")
                header.size = len(data)
                archive.addfile(header, io.BytesIO(data))
    return tfrecipes.run(input="in", output="out", **JOB, **job)


def named_parquet(rows):
    """Parquet whose column of labels the user has named."""
    return parquet(rows, reader={"plugin": "parquet", "label": "label"})


def stored(key):
    return [record.get(key) for record in records("out")]


# The labels, the class numbers that are stored, and where those are others. None is no class.
# No case but the first has a label that a tar could hold.
LABELS = {
    "numbers": ([7, 0], [[7], [0]], {tar: [[7], [0]]}),
    "names": (["dog", "cat"], [[1], [0]], {}),
    "empty": (["cat", "", "dog", None], [[0], [-1], [1], [-1]], {}),
    "unicode": (["caf\u00e9", "cafe\u0301", "tea"], [[0], [0], [1]], {write: [[1], [0], [2]]}),
    "digits": (["2", "10"], [[1], [0]], {table: [[2], [10]]}),
    "fractions": ([0.5, 1.5], None, {}),
    "lists": ([[3, 4], [5]], [[3, 4], [5]], {parquet: None}),
    "repeats": ([[3, 3], [5]], [[3, 3], [5]], {table: [[3], [5]], write: REFUSED, parquet: None}),
    "one-hot": ([[0, 1], [1, 0]], REFUSED, {parquet: None}),
}
LABEL_CASES = [
    pytest.param(
        source, labels, ({tar: None} | others).get(source, usual), id=f"{kind}-{source.__name__}"
    )
    for kind, (labels, usual, others) in LABELS.items()
    for source in (table, write, parquet, tar, named_parquet)
    if source is not named_parquet or parquet in others
]


@pytest.mark.parametrize(("source", "labels", "expected"), LABEL_CASES)
def test_labels(source, labels, expected):
    rows = [{"label": label} for label in labels]
    if expected == REFUSED:
        with pytest.raises(DataError, match=r"flags|twice|repeat"):
            source(rows)
    else:
        source(rows)
        assert stored("image/class/label") == (expected or [None] * len(rows))


@pytest.mark.parametrize(
    ("source", "counts", "warns"),
    [(table, [1, 1], False), (write, [1, 1], False), (parquet, [2, 0], True), (tar, [2, 0], False)],
)
def test_a_column_of_splits(source, counts, warns):
    result = source([{"split": "train"}, {"split": "test"}])
    sizes = [len(records("out", split)) for split in ("train", "test")]
    assert sizes == counts
    assert any("column split" in warning for warning in result.warnings) == warns


def with_boxes(categories):
    """Valid boxes, and then a row with one box that is too wide and one without an area."""
    valid = {"objects": {"bbox": [[10, 10, 30, 30]], "category": categories[:1]}}
    return [valid] * 20 + [
        {"objects": {"bbox": [[80, 10, 50, 9], [9, 9, 0, 5]], "category": categories}}
    ]


@pytest.mark.parametrize(
    ("source", "categories", "label", "warning"),
    [
        *((source, [1, 2], [1], "clipped") for source in (table, parquet, tar)),
        (table, [0, 1], [1], "plus 1"),
        *((source, [0, 1], [0], "label_offset=1") for source in (parquet, tar)),
        (table, ["dog", "cat"], [2], "left out"),
        *((source, ["dog", "cat"], None, "names but no numbers") for source in (parquet, tar)),
    ],
)
def test_boxes_under_a_schemas_keys(source, categories, label, warning):
    result = source(with_boxes(categories), schema="detection")
    last = next(one for one in records("out") if one["image/filename"] == [b"20.jpg"])
    assert last["image/object/bbox/xmax"] == [1]
    assert last.get("image/object/class/label") == label
    assert warning in " ".join(result.warnings)


def test_boxes_under_their_owners_keys_are_carried_unchanged():
    assert parquet(with_boxes([0, 1])).warnings == ()
    assert stored("objects/bbox")[-1] == [80, 10, 50, 9, 9, 9, 0, 5]


def test_write_takes_no_column_for_boxes():
    write(with_boxes([0, 1])[-1:], schema="detection")
    assert stored("objects/bbox") == [[80, 10, 50, 9, 9, 9, 0, 5]]


# Following the hints.


def test_a_label_offset_frees_the_background():
    result = parquet(with_boxes([0, 1]), output_schema={"plugin": "detection", "label_offset": 1})
    assert stored("image/object/class/label") == [[1]] * 21
    assert "background" not in " ".join(result.warnings)


def test_records_keep_bad_boxes_and_name_the_reader_that_corrects_them():
    result = parquet(with_boxes([1, 2]), recipe="reshard")
    assert "reader=parquet schema=detection" in " ".join(result.warnings)
    assert len(stored("image/object/bbox/xmax")[-1]) == 2
    job = {"reader": "parquet", "schema": "detection", "overwrite": True}
    parquet(with_boxes([1, 2]), recipe="reshard", **job)
    assert stored("image/object/bbox/xmax")[-1] == [1]


def test_a_job_for_each_split_follows_the_column():
    rows = [{"split": "train"}, {"split": "test"}, {"split": "test"}]
    for split in ("train", "test"):
        select = {"where": f'split == "{split}"'}
        parquet(rows, transforms=["select"], select=select, splits={split: 1})
    assert [len(tfrecipes.Dataset("out", split)) for split in ("train", "test")] == [1, 2]


def test_flags_stay_a_feature_and_are_not_offered_as_classes():
    result = parquet([{"label": [0, 1]}, {"label": [1, 0]}])
    assert stored("label") == [[0, 1], [1, 0]]
    assert "reader.label" not in " ".join(result.warnings)


def test_a_name_with_one_spelling_keeps_it():
    parquet([{"label": "cafe\u0301"}, {"label": "1.0"}])
    assert tfrecipes.Dataset("out").labels == {0: "1.0", 1: "cafe\u0301"}
