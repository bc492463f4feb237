"""The repository's tests/engine/test_scaling.py also takes workers away from a running cluster."""

import socket
import subprocess
import sys
from pathlib import Path

import dask
import distributed  # noqa: F401 (loads its defaults before a test restores the config)
import pytest
from tfrecipes_dask import Dask

import tfrecipes
from tfrecipes.testing import check_executor


def test_it_keeps_the_contract_however_slowly_its_workers_restart():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": "1ms"}):
        check_executor(Dask())


def test_its_own_cluster_gives_the_same_shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    local = [Path(shard).read_bytes() for shard in tfrecipes.run("imagenet_resize").shards]
    source = "tfrecipes-out/demo-input/imagenet_records"
    result = tfrecipes.run(
        "imagenet_resize", input=source, output="out", executor="dask", workers=2
    )
    assert [Path(shard).read_bytes() for shard in result.shards] == local


def test_a_scheduler_that_does_not_answer_is_reported():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*silent.getsockname())
        with pytest.raises(tfrecipes.Error, match="no Dask scheduler"), Dask(address, 0.5).open(1):
            pass


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import tfrecipes\nprint(tfrecipes.run(executor='dask', workers=1).records)")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.split() == ["24"], done.stdout + done.stderr
