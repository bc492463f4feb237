import os

import pytest
from pools import InThisProcess

from tfrecipes.builtin.executors import Local

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def no_worker_unless_asked(monkeypatch):
    """Starting workers is most of a small job. The command, and `workers=2`, start real ones."""
    real = Local.open
    monkeypatch.setattr("tfrecipes.engine.fitting.usable_cores", lambda ranks_here: 1)
    monkeypatch.setattr(Local, "open", lambda self, n: real(self, n) if n > 1 else InThisProcess(1))


@pytest.fixture
def s3(monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "very-secret")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    s3fs.S3FileSystem.clear_instance_cache()
    store = s3fs.S3FileSystem(use_listings_cache=False)
    store.mkdir("bucket")
    yield store
    store.rm("bucket", recursive=True)
    server.stop()
