"""Parquet, MATLAB and NumPy tables give the rows that their libraries saved."""

import datetime
import errno
import sys

import numpy as np
import pyarrow as pa
import pytest
from helpers import save
from pyarrow import parquet
from scipy.io import savemat

from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.readers.tables.parsing import read_table, stream_table
from tfrecipes.storage.file import File

COLUMNS = {"image": ["a.jpg", "long.jpg"], "label": [3, 4], "box": [[1, 2.5], [3, 4]]}
WRITERS = {
    "t.parquet": lambda columns: parquet.write_table(pa.table(columns), "t.parquet"),
    "t.mat": lambda columns: savemat("t.mat", columns),
    "t.npz": lambda columns: np.savez("t.npz", **columns),
}


def cells(name):
    return [row.cells for row in read_table(File.at(name)).rows]


@pytest.mark.parametrize("name", WRITERS)
def test_each_vector_is_a_column(name):
    WRITERS[name](COLUMNS)
    assert cells(name) == [
        {"image": "a.jpg", "label": 3, "box": [1, 2.5]},
        {"image": "long.jpg", "label": 4, "box": [3, 4]},
    ]


@pytest.mark.parametrize(("code", "kind"), [(errno.EIO, OSError), (errno.EINVAL, DataError)])
def test_a_failing_disk_is_no_damaged_table(monkeypatch, code, kind):
    def fail(stream):
        raise OSError(code, "cannot read")

    WRITERS["t.parquet"](COLUMNS)
    monkeypatch.setattr("tfrecipes.builtin.readers.tables.binary.open_parquet", fail)
    with pytest.raises(kind, match="cannot read"):
        cells("t.parquet")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("length", [0, 150])
def test_a_truncated_table_is_reported(name, length):
    WRITERS[name](COLUMNS)
    save(name, File.at(name).read()[:length])
    with pytest.raises(DataError, match=f"{name}: not a valid"):
        cells(name)


def test_a_matlab_struct_array_gives_its_fields_and_whole_doubles_are_integers():
    rows = np.array([("a.jpg", 7.0), ("b.jpg", 8.0)], [("fname", object), ("class", object)])
    savemat("t.mat", {"annotations": rows})
    assert repr(cells("t.mat")[1]) == "{'fname': 'b.jpg', 'class': 8}"


def test_lists_of_ids_are_stacked_and_other_unequal_vectors_refused():
    savemat("t.mat", {"train": [1, 3], "test": [2]})
    splits = {row["value"]: row["variable"] for row in cells("t.mat")}
    assert splits == {1: "train", 2: "test", 3: "train"}
    np.savez("t.npz", image=["a.jpg", "b.jpg", "c.jpg"], label=[1, 2])
    with pytest.raises(DataError, match="image has 3, label has 2"):
        cells("t.npz")


def test_pickled_arrays_are_never_loaded():
    np.savez("t.npz", image=np.array([{}, {}], object))
    with pytest.raises(DataError, match="not a valid NumPy file"):
        cells("t.npz")


def test_a_parquet_page_that_fails_its_checksum_is_refused():
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": False}
    parquet.write_table(pa.table({"label": ["cat", "dog"]}), "t.parquet", **options)
    save("t.parquet", File.at("t.parquet").read().replace(b"dog", b"dig"))
    with pytest.raises(DataError, match="checksum"):
        cells("t.parquet")


def test_parquet_rows_are_numbered_across_batches_and_dates_become_text():
    WRITERS["t.parquet"]({"day": [datetime.date(2020, 1, 2)] * 5000})
    *_, last = stream_table(File.at("t.parquet")).rows()
    assert (last.line, last.cells) == (5000, {"day": "2020-01-02"})


@pytest.mark.parametrize(("name", "module"), [("t.parquet", "pyarrow"), ("t.mat", "scipy.io")])
def test_a_missing_library_gets_an_install_hint(name, module, monkeypatch):
    WRITERS[name](COLUMNS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match="pip install"):
        cells(name)
