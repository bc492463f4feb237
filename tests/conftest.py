import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def one_worker_unless_asked(monkeypatch):
    """Starting workers is most of a small job. Tests of the command still use every core."""
    monkeypatch.setattr("tfrecipes.engine.opening.usable_cores", lambda ranks_here: 1)
