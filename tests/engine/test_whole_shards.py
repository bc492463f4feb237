"""A shard is the same whether one task streams it or several workers write it in parts."""

import json
import os
import random
import tarfile
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from pathlib import Path

import google_crc32c
import pytest
from helpers import class_folders, encode, imagenet_shards, manifest, picture, save, shard_bytes
from released import FINISHED, RELEASE, checksums, differences_from_recording
from tfrecipes_datasets.common.fields import Field
from tfrecipes_datasets.webdataset import writing

import tfrecipes
from tfrecipes import DataError, Error
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.builtin.executors import Local
from tfrecipes.containers import ChecksumFile
from tfrecipes.contracts.file_formats import ContainerMembers
from tfrecipes.engine import scheduler
from tfrecipes.engine.context import Observer

OUTPUTS = [
    *({"container": name} for name in ("tfrecord", "arrayrecord", "webdataset", "parquet")),
    {"compression": "gzip"},
    {"container": "webdataset", "shard_name": "{split}{index}-{records}"},
]
each_output = pytest.mark.parametrize("settings", OUTPUTS, ids=lambda s: "-".join(s.values()))


@pytest.fixture(autouse=True)
def threads_for_workers(monkeypatch):
    """Plan for any number of workers, and start none."""
    monkeypatch.setattr(Local, "open", lambda self, workers: ThreadPoolExecutor(1))


@pytest.fixture
def cut_into_parts(monkeypatch):
    """Collect the ids of the shards that are written in parts, of one item each."""
    ids, assemble = [], scheduler.assemble_parts

    def noted(pickled, shard, parts, isolated):
        ids.append(shard.id)
        return assemble(pickled, shard, parts, isolated)

    monkeypatch.setattr(scheduler, "assemble_parts", noted)
    monkeypatch.setattr(scheduler.Scheduler, "_part_size", lambda *arguments: 1)
    return ids


def stored(folder):
    """Return the shards, their indexes, their ledgers and their stated checksums."""
    side_files = [*Path(folder).glob("index/*"), *Path(folder).glob(".tfrecipes/ledgers/*")]
    return shard_bytes(folder), {p.name: p.read_bytes() for p in side_files}, checksums(folder)


@pytest.mark.parametrize(
    ("weights", "workers", "in_parts"),
    [
        ([9], 1, []),
        ([9, 9, 9], 2, [0, 1, 2]),
        ([9] * 4, 2, []),
        ([9] * 5, 2, [4]),
        ([99, 101] * 8, 2, []),
        ([90, 5, 5, 5], 2, [0]),
        ([9] * 10, 4, [8, 9]),
        ([0] * 4, 2, []),
    ],
)
def test_only_shards_that_would_leave_workers_idle_are_cut(weights, workers, in_parts):
    choices = scheduler.choose_whole(weights, workers)
    assert [n for n, is_whole in enumerate(choices) if not is_whole] == in_parts


@each_output
def test_any_number_of_workers_gives_the_same_files(settings, cut_into_parts):
    class_folders(each=8)
    save("photos/cat/broken.jpg", encode(picture())[:40])  # so one shard has fewer than planned
    job = {"input": "photos", "shards": 5, "on_error": "skip", **settings}
    for workers, expected in [(1, {0}), (2, {1, 2}), (3, {5})]:
        cut_into_parts.clear()
        tfrecipes.run(output=f"by{workers}", workers=workers, **job)
        assert len(cut_into_parts) in expected
        assert stored(f"by{workers}") == stored("by1")
    for name, data in shard_bytes("by1").items():
        assert checksums("by1")[name] == f"crc32c:{google_crc32c.value(data):08x}"


@pytest.mark.skipif(bool(differences_from_recording()), reason="other libraries give other bytes")
@pytest.mark.parametrize("name", [name for name in FINISHED if name.startswith("records_")])
def test_both_ways_give_the_released_bytes(name, cut_into_parts):
    with tarfile.open(RELEASE / "0.2.0.tar.gz") as archive:
        archive.extractall(filter="data")
    for workers in (1, 8):
        tfrecipes.run(output=f"by{workers}", workers=workers, **FINISHED[name])
        assert bool(cut_into_parts) == (workers > 1)
        assert shard_bytes(f"by{workers}") == shard_bytes(name)


@each_output
def test_ranks_resume_and_update_may_mix_both_ways(settings, cut_into_parts):
    job = {"input": class_folders(each=6), "shards": 4, **settings}
    tfrecipes.run(output="whole", workers=1, **job)
    for rank, workers in enumerate((1, 4)):
        tfrecipes.run(output="mixed", workers=workers, rank=rank, world_size=2, **job)
    Path("mixed", manifest("mixed")["shards"][0]["name"]).unlink()
    assert tfrecipes.run(output="mixed", workers=4, **job).reused == 3
    assert stored("mixed") == stored("whole")
    save("photos/cat/new.jpg", encode(picture(seed=99)))
    for folder, workers in [("whole", 1), ("mixed", 4)]:
        assert tfrecipes.run(output=folder, workers=workers, update=True, **job).kept == 12
    assert stored("mixed") == stored("whole")


def test_a_remote_output_gets_the_same_bytes_both_ways(s3, cut_into_parts):
    job = {"input": class_folders(), "shards": 2, "container": "webdataset"}
    tfrecipes.run(output="local", workers=1, **job)
    for workers in (1, 2):
        tfrecipes.run(output=f"s3://bucket/{workers}", workers=workers, **job)
        fetched = {name: s3.cat(f"bucket/{workers}/{name}") for name in shard_bytes("local")}
        assert fetched == shard_bytes("local")
    assert len(cut_into_parts) == 2


def test_a_worker_that_dies_while_assembling_costs_nothing(cut_into_parts, monkeypatch):
    def dies(pickled, shard, parts, isolated):
        os.remove(parts[-1].part.path)
        raise BrokenExecutor("SIGKILL")

    tfrecipes.run(input=imagenet_shards(shards=1, each=3), output="whole", workers=1)
    monkeypatch.setattr(scheduler, "assemble_parts", dies)
    tfrecipes.run(input="in", output="out", workers=2)
    assert stored("out") == stored("whole")


def test_progress_shows_while_a_whole_shard_is_written(monkeypatch):
    steps = []
    monkeypatch.setattr(Observer, "advance", lambda self, weight, samples: steps.append(samples))

    def slowly(sample):
        time.sleep(0.1)
        return sample

    tfrecipes.run(input=class_folders(each=10), output="out", workers=1, transforms=[slowly])
    assert len(steps) > 1
    assert sum(steps) == 20


def test_an_error_cancels_the_later_shards_that_have_begun():
    def fails_first(sample):
        if sample.name == "n01_0.JPEG":
            raise DataError("bad")
        time.sleep(0.1)
        return sample

    job = {"input": imagenet_shards(shards=2, each=50, size=(8, 8)), "workers": 1}
    with pytest.raises(DataError, match="bad"):
        tfrecipes.run(output="out", transforms=[fails_first], **job)
    assert not list(Path("out").glob("train-*"))


def test_a_container_without_assemble_stream_gets_parts_on_disk(monkeypatch):
    tfrecipes.run(input=class_folders(), output="streamed", workers=1)
    monkeypatch.delattr(TFRecord, "assemble_stream")  # `assemble` opens the first part's file
    tfrecipes.run(input="photos", output="out", workers=1)
    assert stored("out") == stored("streamed")


def test_a_subclass_that_overrides_assemble_alone_does_not_stream():
    class Plain(TFRecord):
        pass

    class Overrides(TFRecord):
        def assemble(self, parts, shard): ...

    assert ContainerMembers.of(Plain()).assemble_stream
    assert ContainerMembers.of(Overrides()).assemble_stream is None


def test_a_container_that_leaves_records_untaken_is_an_error(monkeypatch):
    write = TFRecord.assemble_stream

    def stops_early(self, records, shard, path):
        return write(self, [next(records)], shard, path)

    monkeypatch.setattr(TFRecord, "assemble_stream", stops_early)
    with pytest.raises(Error, match="without taking all of its records"):
        tfrecipes.run(input=class_folders(), output="out", workers=1)


@pytest.mark.parametrize("rest", [0, 1, 2**16, 200_001])
def test_the_checksum_follows_an_overwritten_start(rest):
    with ChecksumFile("file") as file:
        file.writelines([b"old head", random.Random(0).randbytes(rest)])
        file.overwrite_start(b"new")
        file.write(memoryview(b"end"))
    data = Path("file").read_bytes()
    assert (data[:8], data[-3:], len(data)) == (b"new head", b"end", rest + 11)
    assert file.crc32c == google_crc32c.value(data)


def test_a_tar_is_right_wherever_its_head_ends_in_a_block():
    samples = [writing.pack_sample([("0.bin", b"x" * n), ("json", b"{}")], -1) for n in (5, 600)]
    for length in range(512):
        fields = (Field("a", ("k" * length,), ("",), "int64", many=False),)
        tar = writing.write("scratch", "a.tar", fields, samples)
        data = Path(tar.path).read_bytes()
        assert tar.crc32c == google_crc32c.value(data)
        with tarfile.open(tar.path) as archive:
            head, *members = archive
            assert json.load(archive.extractfile(head))["records"] == 2
        words = tar.side_files["index/a.tar.idx"].split()[2:]
        assert list(map(int, words[1::4])) == [member.offset_data for member in members]
        assert list(map(int, words[2::4])) == [5, 2, 600, 2]
