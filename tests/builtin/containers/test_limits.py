"""Every container refuses a record over the limits, and does so before it unpacks it."""

import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from array_record.python.array_record_module import ArrayRecordWriter
from helpers import encode, example, picture, rejects
from tfrecipes_arrayrecord import container as arrayrecord

import tfrecipes
from tfrecipes import DataError

JPEG = encode(picture())
SMALL = {"output": "out", "max_record_size": "100kB"}
NOISE = np.random.default_rng(0).bytes(150_000)


def write_parquet(blobs, **options):
    table = pa.table({"image": len(blobs) * [{"bytes": JPEG, "path": "a.jpg"}], "blob": blobs})
    pq.write_table(table, "train.parquet", compression="zstd", **options)
    return "train.parquet"


def write_array_record(blobs, options):
    writer = ArrayRecordWriter("train.array_record", options)
    for blob in blobs:
        writer.write(example({"image": JPEG, "blob": blob}))
    writer.close()
    return "train.array_record"


def assert_only_the_large_one_is_rejected(source, kept, **settings):
    assert tfrecipes.run(input=source, on_error="skip", **SMALL, **settings).records == kept
    (reject,) = rejects("out")
    assert "max_record_size" in reject["reason"]


@pytest.mark.parametrize("container", ["tfrecord", "webdataset", "parquet", "arrayrecord"])
def test_one_large_record_among_small_ones_is_rejected(container):
    rows = [{"image": JPEG, "blob": blob} for blob in (b"a", b"b", NOISE, b"c")]
    tfrecipes.write(rows, "in", container=container)
    assert_only_the_large_one_is_rejected("in", kept=3)
    assert tfrecipes.verify("in").ok


def test_the_parquet_reader_rejects_a_large_row():
    assert_only_the_large_one_is_rejected(write_parquet([b"a", NOISE, b"b"]), 2, reader="parquet")


def test_the_tar_reader_rejects_a_large_sample():
    with tarfile.open("train.tar", "w") as archive:
        for name, data in {"a.jpg": JPEG, "a.cls": b"0", "b.jpg": JPEG, "b.bin": NOISE}.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    assert_only_the_large_one_is_rejected("train.tar", kept=1, reader="webdataset")


def test_a_zip_member_is_judged_by_its_unpacked_size():
    with zipfile.ZipFile("photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("cat/a.jpg", JPEG)
        archive.writestr("cat/b.jpg", JPEG + bytes(200_000))
    assert_only_the_large_one_is_rejected("photos.zip", kept=1)


@pytest.mark.parametrize(
    "blobs",
    [[bytes(10**7)], [bytes(10**7), *500 * [b""]], [10**6 * [0]]],
    ids=["one row", "among many rows", "run-length encoded"],
)
def test_a_parquet_bomb_is_never_decoded(blobs, monkeypatch):
    source = write_parquet(blobs)
    monkeypatch.delattr(pq.ParquetFile, "iter_batches")
    assert "max_record_size" in repr(tfrecipes.verify(source, max_record_size="100kB"))
    with pytest.raises(DataError, match="max_record_size"):
        tfrecipes.run(input=source, reader="parquet", **SMALL)


def test_a_parquet_dictionary_may_not_expand_without_bound(monkeypatch):
    monkeypatch.setattr("tfrecipes.base.limits.FREE_EXPANSION", 10**6)
    source = write_parquet(400 * [bytes(50_000)])
    assert Path(source).stat().st_size < 10_000
    with pytest.raises(DataError, match="max_expansion"):
        tfrecipes.run(input=source, output="out")


@pytest.mark.parametrize("options", ["group_size:1,zstd:1", "group_size:1,uncompressed"])
def test_a_large_array_record_is_never_decoded(options, monkeypatch):
    # The records before it cross several blocks, whose headers must be stepped over.
    blobs = [NOISE[: 21_700 + 13 * n] for n in range(40)] + [bytes(3 * 10**6), b"a"]
    decoded, read = set(), arrayrecord._Reader._read
    monkeypatch.setattr(
        arrayrecord._Reader, "_read", lambda self, ns: decoded.update(ns) or read(self, ns)
    )
    assert_only_the_large_one_is_rejected(write_array_record(blobs, options), kept=41)
    assert decoded == {*range(40), 41}


def test_small_array_records_may_share_a_large_chunk():
    source = write_array_record([NOISE[n : n + 50_000] for n in range(30)], "group_size:30")
    assert tfrecipes.run(input=source, **SMALL).records == 30
