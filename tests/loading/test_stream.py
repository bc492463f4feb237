"""`Dataset.stream`: its order, resuming, workers and damaged records."""

import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import encode, flip_bit, picture, wait_until, write_records

import tfrecipes
from tfrecipes import ConfigError, DataError, Dataset, Error
from tfrecipes.loading import order

CONTAINERS = ["tfrecord", "webdataset", "parquet", "arrayrecord"]
JPEG = encode(picture(8, 8))


def numbered(count, folder="out", **settings):
    rows = ({"image": JPEG, "label": number} for number in range(count))
    tfrecipes.write(rows, folder, shuffle=False, **settings)
    return Dataset(folder, keys=["image", "label"])


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def flat(batches):
    return [label for batch in labels(batches) for label in batch]


@pytest.fixture(params=["small", "large"])
def scale(request, monkeypatch):
    """Under `large`, a hundred records have several blocks in each of several lanes."""
    monkeypatch.setattr(order, "BLOCK_BYTES", 4000)
    if request.param == "large":
        monkeypatch.setattr(order, "BUFFER_BYTES", 24_000)


@pytest.mark.parametrize("drop_remainder", [False, True])
def test_random_resumes_with_other_ranks_batches_and_workers_lose_nothing(scale, drop_remainder):
    data, rng = numbered(151, shards=3), random.Random(drop_remainder)
    options = {"shuffle": True, "seed": 5, "drop_remainder": drop_remainder}
    state = data.stream(**options).state_dict()
    for epoch in range(8):
        seen = []
        while state["epoch"] == epoch:
            ranks, batch_size, steps = rng.randint(1, 5), rng.randint(1, 7), rng.randint(1, 9)
            states, counts, given = [], set(), []
            for rank in range(ranks):
                workers = rng.randint(1, 2) if drop_remainder and not (epoch or seen or rank) else 0
                share = {"batch_size": batch_size, "shard": (rank, ranks), "workers": workers}
                with data.stream(**options, **share) as stream:
                    stream.load_state_dict(json.loads(json.dumps(state)))
                    batches = labels(islice(stream, steps))
                    states.append(stream.state_dict())
                counts.add(len(batches))
                given += batches
            seen += [label for batch in given for label in batch]
            if drop_remainder:
                assert len(counts) == 1 and {*map(len, given)} <= {batch_size}
            if len(counts) == 1:
                assert all(other == states[0] for other in states)
            state = states[0]
        whole = data.stream(shuffle=True, seed=5, batch_size=1)
        whole.epoch = epoch
        assert sorted(seen) == sorted(flat(whole)[: len(seen)])
        assert 151 - len(seen) < (ranks * batch_size if drop_remainder else 1)
        assert len(set(seen)) == len(seen)


def test_a_step_is_the_same_for_every_factoring_of_the_global_batch(scale):
    data = numbered(100, shards=2)

    def steps(ranks):
        options = {"batch_size": 12 // ranks, "shuffle": True, "size": 4, "crop": "random"}
        streams = [data.stream(**options, flip=True, shard=(rank, ranks)) for rank in range(ranks)]
        shares = zip(*streams, strict=False)
        return [np.concatenate([b["image"] for b in step]).tobytes() for step in shares], streams

    (one, (stream,)), (three, _), (four, _) = map(steps, (1, 3, 4))
    assert one == three == four and len(one) == len(stream) == 9


def test_each_epoch_and_seed_has_its_own_order_and_no_shuffle_keeps_the_stored_one(scale):
    data = numbered(60, shards=2)
    stream = data.stream(batch_size=8, shuffle=True)
    first, second = flat(stream), flat(stream)
    other = flat(data.stream(batch_size=8, shuffle=True, seed=1))
    assert stream.epoch == 2 and len({tuple(first), tuple(second), tuple(other)}) == 3
    assert sorted(first) == sorted(second) == flat(data.stream(batch_size=8)) == [*range(60)]
    assert [example["label"] for example in data[:3].stream()] == [0, 1, 2]


def test_the_last_step_is_shared_evenly_and_len_counts_a_ranks_own_batches():
    data = numbered(14)
    streams = [data.stream(batch_size=4, shard=(rank, 3)) for rank in range(3)]
    assert list(map(len, streams)) == [2, 2, 1]
    assert [labels(stream)[1:] for stream in streams] == [[[12]], [[13]], []]
    with pytest.raises(ConfigError, match="too few for a whole batch"):
        data.stream(batch_size=5, shard=(0, 3), drop_remainder=True)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("is_foreign", [False, True], ids=["ours", "foreign"])
def test_every_container_streams(container, is_foreign, scale):
    numbered(230, container=container, shards=2)
    if is_foreign:
        shutil.rmtree("out/index", ignore_errors=True)
        os.remove("out/manifest.json")
    data = Dataset("out", keys=["label"])
    for cache in None, "cache", "cache":
        shares = [
            data.stream(batch_size=9, shuffle=True, shard=(r, 2), cache=cache) for r in (0, 1)
        ]
        assert sorted(flat(shares[0]) + flat(shares[1])) == [*range(230)]


def test_compressed_shards_and_slices_stream(scale):
    data = numbered(50, compression="gzip", shards=3)
    assert sorted(flat(data[40:3:-3].stream(batch_size=4, shuffle=True))) == [*range(4, 41, 3)]


def test_a_state_fits_a_copy_and_is_refused_by_other_records_slices_and_orders():
    data, options = numbered(20), {"batch_size": 4, "shuffle": True}
    stream = data.stream(**options, seed=3)
    next(iter(stream))
    state = stream.state_dict()
    copied = Dataset(shutil.copytree("out", "copy")).stream(**options)
    copied.load_state_dict(state)
    assert labels(copied) == labels(stream)
    tfrecipes.write(({"image": JPEG, "label": 19 - n} for n in range(20)), "other", shuffle=False)
    for other in Dataset("other"), data[1:]:
        with pytest.raises(ConfigError, match="another dataset"):
            other.stream(**options).load_state_dict(state)
    with pytest.raises(ConfigError, match="shuffle=True"):
        data.stream(batch_size=4).load_state_dict(state)
    for wrong in {}, None, state | {"position": 21}, state | {"epoch": "1"}:
        with pytest.raises(ConfigError, match="state"):
            stream.load_state_dict(wrong)


def test_a_state_after_the_last_batch_resumes_to_the_end_of_its_epoch():
    stream = numbered(8).stream(batch_size=4)
    states = [stream.state_dict() for _ in stream]
    stream.load_state_dict(states[-1])
    assert (stream.epoch, labels(stream), stream.epoch, len(flat(stream))) == (0, [], 1, 8)


def test_a_loop_that_was_overtaken_stops_with_an_error():
    stream = numbered(12).stream(batch_size=4)
    first = iter(stream)
    next(first)
    assert flat(stream) == [*range(4, 12)]
    with pytest.raises(ConfigError, match="moved on"):
        next(first)


@pytest.mark.parametrize("has_index", [True, False])
def test_a_damaged_record_stops_the_stream_or_keeps_its_place(has_index, caplog):
    numbered(12, shards=1)
    name = "train-00000-of-00001"
    offsets = np.loadtxt(f"out/index/{name}.idx", int)[:, 0]
    if has_index:
        flip_bit(f"out/{name}", offsets[5] + 100)
    else:  # one damaged stretch then hides two records
        os.remove(f"out/index/{name}.idx")
        with open(f"out/{name}", "r+b") as file:
            file.seek(offsets[5])
            file.write(bytes(offsets[7] - offsets[5]))
    stream = Dataset("out").stream(batch_size=4)
    with pytest.raises(DataError, match=f"{name}: record 5 "):
        list(stream)
    assert stream.state_dict()["position"] == 4
    batches = labels(Dataset("out").stream(batch_size=4, on_error="skip"))
    assert batches == [[0, 1, 2, 3], [4, 6, 7] if has_index else [4, 7], [8, 9, 10, 11]]
    assert f"skipped out/{name}: record 5 " in caplog.text


def test_a_feature_keeps_its_type_although_a_batch_could_be_stacked():
    rows = [{"image/encoded": JPEG, "v": [1.0] * (2 + n // 6), "n": n} for n in range(8)]
    rows[7]["rare"] = 1
    write_records("in/train-0", rows)
    for batch in Dataset("in").stream(batch_size=2):
        types = [type(batch[key]) for key in ("image", "n", "v", "rare")]
        assert types == [np.ndarray, np.ndarray, list, list]


def test_a_shape_that_the_sample_missed_is_an_error_whose_hint_works():
    write_records("in/train-0", [{"v": [1.0] * (3 if n == 1 else 2)} for n in range(200)])
    with pytest.raises(ConfigError, match=r"(?s)\(2,\) and \(3,\).*ragged=\['v'\]"):
        list(Dataset("in").stream(batch_size=2))
    assert len(next(iter(Dataset("in").stream(batch_size=2, ragged=["v"])))["v"][1]) == 3


def test_a_transform_runs_in_the_workers_which_are_replaced_if_one_dies():
    def transform(example):
        if os.path.exists("crash"):
            os._exit(3)
        if os.path.exists("fail"):
            raise KeyError("own")
        return example["label"], os.getpid()

    numbered(24)
    with Dataset("out", transform=transform).stream(batch_size=2, workers=2) as stream:
        numbers, pids = map(np.concatenate, zip(*stream, strict=True))
        assert numbers.tolist() == [*range(24)] and os.getpid() not in pids
        for name, kind, message in ("fail", KeyError, "own"), ("crash", Error, "exit status 3"):
            Path(name).touch()
            with pytest.raises(kind, match=message):
                list(stream)
            os.remove(name)
        assert not any(map(psutil.pid_exists, pids.tolist()))
        numbers, pids = map(np.concatenate, zip(*stream, strict=True))
        assert numbers.tolist() == [*range(24)]
    assert not any(map(psutil.pid_exists, pids.tolist()))


def test_a_killed_trainer_leaves_no_worker_and_needs_no_framework():
    numbered(8)
    code = """
import os, sys, tfrecipes
stream = tfrecipes.Dataset("out", transform=lambda e: os.getpid()).stream(batch_size=1, workers=1)
print(next(iter(stream))[0], "torch" in sys.modules or "tensorflow" in sys.modules, flush=True)
os.kill(os.getpid(), 9)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    pid, has_framework = done.stdout.split()
    assert (done.returncode, has_framework) == (-signal.SIGKILL, "False")

    def is_gone():
        try:
            return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(is_gone)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": "random"}, "needs a size"),
        ({"size": 4, "crop": "middle"}, "crop"),
        ({"shard": (2, 2)}, "rank, world_size"),
        ({"workers": -1}, "workers"),
        ({"cache": "s3://bucket"}, "local folder"),
        ({"cache": "out/manifest.json"}, "cache out/manifest.json"),
        ({"cache_size": "1GB"}, "needs a cache"),
        ({"cache": "c", "cache_size": "big"}, "not a size"),
    ],
)
def test_a_wrong_argument_is_refused(options, message):
    with pytest.raises(ConfigError, match=message):
        numbered(2).stream(**options)


@pytest.mark.parametrize("suffix", ["tar", "parquet"])
def test_other_peoples_tars_and_parquet_stream_in_workers_and_through_the_cache(suffix):
    os.mkdir("in")
    if suffix == "parquet":
        rows = [{"image": {"bytes": JPEG, "path": None}, "label": n} for n in range(30)]
        pq.write_table(pa.Table.from_pylist(rows), "in/train-0.parquet", row_group_size=7)
    else:
        with tarfile.open("in/train-0.tar", "w") as archive:
            for n in range(30):
                for name, data in (f"{n}.jpg", JPEG), (f"{n}.cls", b"%d" % n):
                    member = tarfile.TarInfo(name)
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    data, options = Dataset("in"), {"batch_size": 8, "shuffle": True, "size": 4}
    with data.stream(**options, workers=1) as stream:
        first = flat(stream)
    assert sorted(first) == [*range(30)]
    assert [flat(data.stream(**options, cache="cache")) for _ in range(2)] == [first, first]
