"""What a `Dataset` and its stream fetch from a bucket, and what the disk cache keeps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import flip_bit

import tfrecipes
from tfrecipes import DataError, Dataset, Error
from tfrecipes.base.hashing import digest_key
from tfrecipes.loading import order
from tfrecipes.storage import ranges
from tfrecipes.storage.cache import DiskCache

URL = "s3://bucket/data"


@pytest.fixture
def fetched(s3, monkeypatch):
    """The size of each object or range that is fetched."""
    sizes, get = [], ranges.get_s3

    def counted(*arguments, **keywords):
        response = get(*arguments, **keywords)
        sizes.append(len(response.data))
        return response

    monkeypatch.setattr(ranges, "get_s3", counted)
    monkeypatch.setattr("tfrecipes.base.retries._FIRST_PAUSE", 0)
    return sizes


def upload(s3, count=400, first=0, folder="data", **settings):
    """Write records of 30 kB, and return the shards' size."""
    noise = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    rows = ({"image": noise, "label": first + number} for number in range(count))
    options = {"format": "raw", "shuffle": False, "shards": 4, "overwrite": True} | settings
    tfrecipes.write(rows, folder, **options)
    for path in Path(folder).rglob("*"):
        if path.is_file() and ".tfrecipes" not in path.parts:
            s3.put_file(str(path), f"bucket/{path}")
    return sum(path.stat().st_size for path in Path(folder).glob("train-*"))


def epoch(path=URL, **options):
    stream = Dataset(path, keys=["label"]).stream(batch_size=16, shuffle=True, **options)
    return [label for batch in stream for label in batch["label"].tolist()]


def cached_bytes():
    return sum(path.stat().st_size for path in Path("cache").glob("*/*/*"))


@pytest.mark.parametrize("container", ["tfrecord", "webdataset", "parquet"])
def test_opening_is_cheap_an_epoch_fetches_once_and_a_cached_one_nothing(s3, fetched, container):
    size = upload(s3, container=container)
    data = Dataset(URL, keys=["label"])
    assert len(data) == 400 and sum(fetched) < 100_000
    stream = data.stream(batch_size=16, shuffle=True, cache="cache")
    first = [label for batch in stream for label in batch["label"].tolist()]
    assert first == epoch("data") and sorted(first) == [*range(400)]
    assert sum(fetched) < 1.15 * size and sum(n for n in fetched if n > 2**19) > 0.95 * size
    again = Dataset(URL, keys=["label"])
    fetched.clear()
    assert len(list(again.stream(batch_size=16, shuffle=True, cache="cache"))) == 25
    assert not fetched


def test_inspect_reads_a_few_runs_of_our_own_dataset(s3, fetched):
    upload(s3)
    facts = tfrecipes.inspect(URL).as_json()
    assert (facts["records"], facts["records_exact"], facts["sampled"]) == (400, True, True)
    assert facts["layout"] == tfrecipes.inspect("data").as_json()["layout"]
    assert sum(fetched) < 5e6 and len(fetched) < 20


def test_the_ranks_of_a_large_dataset_fetch_it_once_between_them(s3, fetched, monkeypatch):
    monkeypatch.setattr(order, "BLOCK_BYTES", 2**18)
    monkeypatch.setattr(order, "BUFFER_BYTES", 2**21)
    size, data = upload(s3), Dataset(URL, keys=["label"])
    streams = [data.stream(batch_size=4, shuffle=True, shard=(rank, 4)) for rank in range(4)]
    fetched.clear()  # each rank still reads a sample of 1 MiB
    seen = [label for stream in streams for batch in stream for label in batch["label"]]
    assert sorted(seen) == [*range(400)] and size <= sum(fetched) < 1.05 * size + 4 * 2**20


def test_other_peoples_compressed_shards_stream_from_a_bucket(s3):
    upload(s3, 20, compression="gzip")
    s3.rm("bucket/data/manifest.json")
    assert sorted(epoch(cache="cache")) == sorted(epoch(cache="cache")) == [*range(20)]


def test_a_failed_request_is_retried_and_a_lasting_failure_loses_no_batch(s3, fetched, monkeypatch):
    upload(s3, 200)
    stream = Dataset(URL, keys=["label"]).stream(batch_size=16, shuffle=True)
    get, failures = ranges.get_s3, [ConnectionError()] * 1000

    def failing(*arguments, **keywords):
        if failures:
            raise failures.pop()
        return get(*arguments, **keywords)

    monkeypatch.setattr(ranges, "get_s3", failing)
    with pytest.raises(Error, match="check the address and the connection"):
        list(stream)
    del failures[2:]
    assert sorted(label for batch in stream for label in batch["label"]) == [*range(200)]


@pytest.mark.parametrize("container", ["tfrecord", "parquet"])
def test_a_replaced_dataset_stops_its_stream_and_never_comes_from_the_cache(s3, container):
    upload(s3, 40, container=container)
    assert sorted(epoch(cache="cache")) == [*range(40)]
    stream = Dataset(URL).stream(batch_size=4, on_error="skip")
    upload(s3, 40, first=50, container=container)
    with pytest.raises(DataError, match=r"(?s)changed after.*open the Dataset again"):
        list(stream)
    assert sorted(epoch(cache="cache")) == [*range(50, 90)]


def test_the_cache_keeps_to_its_limit_and_survives_damage_and_removal(s3, fetched):
    size, options = upload(s3), {"cache": "cache", "cache_size": "6MB"}
    Path("cache").mkdir()
    Path("cache/mine").write_text("kept")
    order = epoch(**options)
    assert 5e6 < cached_bytes() <= 6e6
    fetched.clear()
    assert epoch(**options) == order and sum(fetched) < size - 4.9e6
    one, other, *_ = Path("cache").glob("*/*/*")
    flip_bit(one, 5000)
    os.truncate(other, 100)
    assert epoch(**options) == order
    assert epoch(cache="cache", cache_size="2MB") == order and cached_bytes() <= 2e6
    stream = Dataset(URL, keys=["label"]).stream(batch_size=16, **options)
    shutil.rmtree("cache/tfrecipes-blocks")
    assert len(list(stream)) == 25 and Path("cache/mine").read_text() == "kept"


def test_another_datasets_entries_make_way_and_a_datasets_own_stay():
    old, new = digest_key("old"), digest_key("new")
    for version in old, new:
        cache = DiskCache("cache", 3 * 108, [version])
        for number in range(2 if version == old else 5):
            cache.put(version, range(number), bytes(100))
    assert [cache.get(new, range(n)) is not None for n in range(5)] == 3 * [True] + 2 * [False]
    assert cached_bytes() == 3 * 108


def test_a_cache_that_cannot_be_written_costs_one_warning(caplog):
    cache = DiskCache("cache", None, [])
    os.mkdir("cache/tfrecipes-blocks/lock")
    for number in range(2):
        cache.put(digest_key(), range(number), b"data")
    assert caplog.text.count("cannot be written") == 1


WRITER = """
import itertools, sys
from tfrecipes.base.hashing import digest_key
from tfrecipes.storage.cache import DiskCache
for turn in itertools.count():
    version = digest_key(sys.argv[1], turn % 3)
    cache = DiskCache("cache", 2_000_000, [version])
    for number in range(30):
        cache.put(version, range(number), bytes([number]) * 100_000)
    if turn == 3:
        print(flush=True)
"""


def test_processes_that_share_a_cache_and_are_killed_leave_it_valid_and_within_its_limit():
    command = [sys.executable, "-c", WRITER]
    writers = [subprocess.Popen([*command, str(n // 2)], stdout=subprocess.PIPE) for n in range(3)]
    try:
        assert all(writer.stdout.readline() for writer in writers)
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    cache = DiskCache("cache", 2_000_000, [digest_key()])
    entries = list(Path("cache").glob("*/*/*"))
    assert entries and cached_bytes() <= 2_000_000
    for path in entries:
        number = int(path.name.partition("-")[2])
        assert cache.get(path.parent.name, range(number)) == bytes([number]) * 100_000
    cache.put(digest_key(), range(1), b"new")
    assert cache.get(digest_key(), range(1)) == b"new"
