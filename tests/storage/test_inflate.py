"""Inflating gives all that damage leaves, says what is wrong, and stays within its limit."""

import gzip
import io
import random
import zipfile
import zlib

import pytest

from tfrecipes import DataError
from tfrecipes.base.limits import Limits, limits, using
from tfrecipes.storage.inflate import Inflater, compression_of, unzip

FIRST, SECOND = random.Random(0).randbytes(40_000), b"second member " * 100


def inflate(data, compression="gzip"):
    inflater = Inflater(io.BytesIO(data), compression)
    return b"".join(inflater), inflater.fault


@pytest.mark.parametrize(
    ("head", "compression"),
    [(gzip.compress(b""), "gzip"), (b"\x1f\x8b\x00", None), (b"x", None), (b"xx", None)]
    + [(zlib.compress(b"", level), "zlib") for level in (1, 2, 6, 9)],
    ids=lambda value: repr(value)[:10],
)
def test_compression_is_recognised_by_its_first_bytes(head, compression):
    assert compression_of(head) == compression


@pytest.mark.parametrize("padding", [0, 3, 40_000])
@pytest.mark.parametrize(("compress", "name"), [(gzip.compress, "gzip"), (zlib.compress, "zlib")])
def test_every_member_is_inflated(compress, name, padding):
    data = compress(FIRST) + bytes(padding) + compress(SECOND) + bytes(padding)
    assert inflate(data, name) == (FIRST + SECOND, "")


@pytest.mark.parametrize("length", [5, 100, 20_000, -1])
def test_a_truncated_stream_gives_all_that_is_there(length):
    data = gzip.compress(FIRST, mtime=0)[:length]
    fault = f"the gzip stream is truncated by compressed byte {len(data):,}"
    assert inflate(data) == (zlib.decompressobj(31).decompress(data), fault)


def test_a_corrupt_stream_gives_all_that_precedes_the_damage():
    compressor = zlib.compressobj()
    data = compressor.compress(FIRST) + compressor.flush(zlib.Z_FULL_FLUSH) + b"\xff" * 9
    content, fault = inflate(data, "zlib")
    assert content == FIRST
    assert fault.startswith("the zlib stream is corrupt")


@pytest.mark.parametrize("gap", [1, 2**20 - 1, 2**20])
def test_gzip_resumes_at_the_member_after_the_damage(gap):
    content, fault = inflate(gzip.compress(FIRST) + b"?" * gap + gzip.compress(SECOND))
    assert content == FIRST + SECOND
    assert "corrupt" in fault


def test_expansion_is_limited(monkeypatch):
    monkeypatch.setattr("tfrecipes.base.limits.FREE_EXPANSION", 1000)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr("a", bytes(10**6))
    with pytest.raises(DataError, match="max_expansion"):
        unzip(archive, "a", io.BytesIO())
    with pytest.raises(DataError, match="max_expansion"):
        inflate(gzip.compress(bytes(10**6)))
    with using(limits, Limits(expansion=2000)):
        assert inflate(gzip.compress(bytes(10**6))) == (bytes(10**6), "")


def test_a_damaged_zip_member_is_reported():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("a", b"content")
    damaged = io.BytesIO(archive.getvalue().replace(b"content", b"CONTENT"))
    with pytest.raises(DataError, match="a is damaged"):
        unzip(damaged, "a", io.BytesIO())
