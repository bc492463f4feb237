"""Kills, crashes, full disks and rival runs: nothing is lost, and a rerun finishes the job."""

import ctypes
import gzip
import os
import random
import resource
import signal
import time
import zipfile
from pathlib import Path

import psutil
import pytest
import troubles
from helpers import (
    class_folders,
    cli,
    encode,
    flip_bit,
    imagenet_record,
    imagenet_shards,
    manifest,
    picture,
    records,
    rejects,
    save,
    shard_bytes,
    start,
    wait_until,
    write_records,
)

import tfrecipes
from tfrecipes import ConfigError, DataError
from tfrecipes.builtin.containers.tfrecord import framing

JOB = [
    "+recipe=imagenet_resize",
    "input=in",
    "transforms=[resize,trouble]",
    "resize.size=32",
    "workers=2",
]


@pytest.fixture
def env():
    return troubles.install()


def stamps(folder="out"):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("train-*")}


def accounted(folder="out"):
    return len(records(folder)), len(rejects(folder))


def test_kills_at_random_moments_never_show_a_partial_shard_or_redo_a_whole_one(env):
    imagenet_shards(shards=24, each=5)
    cli(*JOB, "output=reference", env=env)
    expected, finished, rng, kills = shard_bytes("reference"), {}, random.Random(0), 0
    arguments = [*JOB, "output=out", "trouble.seconds=0.05"]
    while not Path("out/manifest.json").exists():
        run = start(*arguments, env=env, start_new_session=True)
        if kills % 3:  # otherwise it dies while starting or planning
            known = len(finished)
            wait_until(lambda: len(stamps()) > known or run.poll() is not None)  # noqa: B023
        time.sleep(rng.uniform(0, 0.12 if kills % 3 else 1))
        if run.poll() is None:
            (os.killpg if kills % 2 else os.kill)(run.pid, signal.SIGKILL)
        run.communicate()
        kills += 1
        assert all(Path("out", name).read_bytes() == expected[name] for name in stamps())
        assert finished.items() <= stamps().items()
        finished = stamps()
    cli(*arguments, env=env)
    assert kills > 3 and shard_bytes("out") == expected and stamps() == finished
    assert not list(Path("out/.tfrecipes/work").glob("[!.]*"))


def test_a_sample_that_crashes_its_worker_is_reported(env):
    imagenet_shards()
    crash = [*JOB, "output=out", "trouble.on=n01_13.JPEG", "trouble.does=segfault"]
    error = cli(*crash, env=env, status=1).stderr
    assert "train-00001-of-00003: record 5 at byte" in error and "SIGSEGV" in error
    cli(*crash, "on_error=skip", env=env)
    assert accounted() == (23, 1) and rejects("out")[0]["key"] == "train-00001-of-00003#5"


def test_a_killed_worker_costs_nothing(env):
    imagenet_shards()
    cli(*JOB, "output=reference", env=env)
    cli(
        *JOB,
        "output=out",
        "shards=3",
        "trouble.on=n01_13.JPEG",
        "trouble.does=die_once",
        "trouble.path=died",
        env=env,
    )
    assert (
        Path("died").exists()
        and accounted() == (24, 0)
        and shard_bytes("out") == shard_bytes("reference")
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_stuck_run_and_leaves_no_orphans(env, number):
    imagenet_shards()
    stuck = [*JOB, "output=out", "trouble.on=n01_20.JPEG", "trouble.does=wait", "trouble.path=go"]
    run = start(
        *stuck, env=env, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler)
    )
    wait_until(Path("go.reached").exists)
    workers = psutil.Process(run.pid).children(recursive=True)
    run.send_signal(number)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == (-9 if number == signal.SIGKILL else 130) and workers
    wait_until(
        lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers)
    )
    Path("go").touch()
    cli(*stuck, env=env)
    assert accounted() == (24, 0)


def test_a_disk_that_takes_no_more_is_fatal_even_when_skipping():
    imagenet_shards()
    write_records("in/train-big", [imagenet_record(encode(picture(600, 600)))] * 4)
    job = ["input=in", "output=out", "on_error=skip"]
    limit = (100_000, 100_000)
    error = cli(
        *job, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    ).stderr
    assert "free some space" in error and "train-big" not in stamps()
    before = stamps()
    cli(*job)
    assert accounted() == (28, 0) and len(before) == 3 and before.items() <= stamps().items()


def test_a_read_only_folder_is_named():
    def obey_permissions():  # even as root: PR_CAPBSET_DROP of CAP_DAC_OVERRIDE
        if os.geteuid() == 0:
            ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)

    imagenet_shards()
    Path("out").mkdir(0o555)
    error = cli("input=in", "output=out", status=1, preexec_fn=obey_permissions).stderr
    assert "out: Permission denied" in error and not list(Path("out").iterdir())
    Path("out").chmod(0o755)
    cli("input=in", "output=out")
    assert accounted() == (24, 0)


@pytest.mark.parametrize(
    ("does", "reason"), [("remove", "no such file"), ("change", "changed after")]
)
def test_an_input_that_changes_or_vanishes_is_rejected(env, does, reason):
    class_folders()
    trouble = [
        "transforms=[trouble]",
        "trouble.on=cat/0.jpg",
        f"trouble.does={does}",
        "trouble.path=photos/dog/3.jpg",
    ]
    cli(
        "input=photos",
        "output=out",
        "shuffle=false",
        "shards=1",
        "workers=1",
        "on_error=skip",
        *trouble,
        env=env,
    )
    assert accounted() == (7, 1) and reason in rejects("out")[0]["reason"]


def test_a_second_run_on_one_folder_is_turned_away(env):
    imagenet_shards()
    job = [*JOB, "output=out", "trouble.on=n01_20.JPEG", "trouble.does=wait", "trouble.path=go"]
    first = start(*job, env=env)
    wait_until(Path("go.reached").exists)
    for rival in ([], ["quality=50", "overwrite=true"]):
        assert "another run is writing" in cli(*job, *rival, env=env, status=1).stderr
    Path("go").touch()
    first.communicate()
    assert first.returncode == 0 and accounted() == (24, 0)


def test_a_resume_with_other_ranks_mends_deleted_and_damaged_shards_alone():
    job = {"input": imagenet_shards(shards=5, each=3), "output": "out", "resize": {"size": 32}}
    for rank in range(3):
        tfrecipes.run("imagenet_resize", rank=rank, world_size=3, **job)
    expected, before = shard_bytes("out"), stamps()
    Path("out/train-00000-of-00005").unlink()
    flip_bit("out/train-00003-of-00005", 500)
    for rank in range(2):
        tfrecipes.run("imagenet_resize", rank=rank, world_size=2, **job)
    assert shard_bytes("out") == expected and accounted() == (15, 0)
    assert sorted(name[10] for name, stamp in stamps().items() if stamp != before[name]) == [
        "0",
        "3",
    ]


def test_after_a_bad_record_the_mended_input_reuses_the_finished_shards():
    flip_bit(imagenet_shards() / "train-00002-of-00003", 100)
    with pytest.raises(DataError, match="2 finished shards will be reused"):
        tfrecipes.run(input="in", output="out")
    flip_bit("in/train-00002-of-00003", 100)
    assert tfrecipes.run(input="in", output="out").reused == 2


def test_a_different_job_needs_overwrite_which_spares_other_splits_and_files():
    imagenet_shards()
    write_records("val/validation-0", [imagenet_record(encode(picture()))])
    tfrecipes.run(input="in", output="out"), tfrecipes.run(input="val", output="out")
    save("out/notes.txt", "mine")
    with pytest.raises(ConfigError, match="quality was unset"):
        tfrecipes.run(input="in", output="out", quality=50)
    os.utime("in/train-00001-of-00003", (1, 1))
    with pytest.raises(ConfigError, match="input was different"):
        tfrecipes.run(input="in", output="out")
    tfrecipes.run(input="in", output="out", shards=1, overwrite=True)
    assert (
        list(stamps()) == ["train-00000-of-00001"] and len(list(Path("out/index").iterdir())) == 2
    )
    assert manifest("out")["records"] == 25 and Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["train-00001-of-00003", "manifest.json"])
def test_someone_elses_file_is_never_replaced(name):
    save(f"out/{name}", "{}")
    with pytest.raises(ConfigError, match="tfrecipes did not write"):
        tfrecipes.run(input=imagenet_shards(), output="out", overwrite=True)
    assert Path("out", name).read_text() == "{}"


@pytest.mark.parametrize(
    ("source", "output"),
    [("in", "in"), ("in", "in/sub"), ("in/train-*", "link"), ("in/*", "in/sub")],
)
def test_the_input_is_never_the_output(source, output):
    Path("link").symlink_to(imagenet_shards())
    with pytest.raises(ConfigError, match="the input"):
        tfrecipes.run(input=source, output=output, overwrite=True)
    assert len(list(Path("in").iterdir())) == 3


def test_raising_a_limit_redoes_only_the_shards_that_it_touched():
    write_records(imagenet_shards() / "train-big", [imagenet_record(encode(picture(200, 200)))])
    assert tfrecipes.run(input="in", output="out", max_pixels=10_000, on_error="skip").rejected == 1
    result = tfrecipes.run(input="in", output="out")
    assert (result.reused, result.records, result.rejected) == (3, 25, 0)


def test_overwrite_never_takes_another_splits_shard():
    for split in ("train", "val"):
        write_records(f"{split}/data.tfrecord", [split.encode()])
    tfrecipes.run("reshard", input="train", output="out")
    with pytest.raises(ConfigError, match="as part of the split train"):
        tfrecipes.run("reshard", input="val", output="out", overwrite=True)
    assert manifest("out")["records"] == 1


def test_a_job_with_a_missing_image_resumes_from_any_folder(monkeypatch):
    save("in/a.jpg", encode(picture())), save("in/t.csv", "image,label\na.jpg,1\nb.jpg,2\n")
    job = {
        "input": Path("in/t.csv").absolute(),
        "output": Path("out").absolute(),
        "on_error": "skip",
    }
    tfrecipes.run(**job)
    monkeypatch.chdir("in")
    assert tfrecipes.run(**job).reused == 1


def test_limits_stop_bombs():
    member = gzip.compress(framing.frame(bytes(2**24)))
    with pytest.raises(DataError, match=r"more than 200 times(?s:.*)max_expansion"):
        tfrecipes.run("reshard", input=save("bomb.tfrecord", member * 400), output="out")
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("a/big.jpg", bytes(2**22))
    with pytest.raises(DataError, match="max_record_size"):
        tfrecipes.run(input="bomb.zip", output="out", max_record_size="1MB")
    with pytest.raises(DataError, match="max_pixels"):
        tfrecipes.run(input=class_folders(), output="out", max_pixels=1000)
    assert not stamps()
