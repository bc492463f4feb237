import io
import os
import tempfile

import numpy as np
import PIL.Image
import pytest

import tfrecipes

# Hugging Face's libraries read these as they are imported.
_HOME = tempfile.TemporaryDirectory()
os.environ.update(
    HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", HF_HOME=_HOME.name
)


def pytest_unconfigure():
    _HOME.cleanup()


@pytest.fixture
def picture():
    """Makes an encoded image that no other seed gives."""

    def make(seed, kind="jpeg", shape=(24, 32, 3), levels=256):
        stream = io.BytesIO()
        pixels = np.random.default_rng(seed).integers(0, levels, shape, np.uint8)
        PIL.Image.fromarray(pixels).save(stream, kind)
        return stream.getvalue()

    return make


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def convert(folder, tmp_path):
    """Converts `folder`, and gives the result and its records by file name."""

    def run(**settings):
        result = tfrecipes.run(input=folder, output=tmp_path / "out", **{"workers": 2, **settings})
        records = tfrecipes.Dataset(result.output)
        return result, {record["image/filename"].decode(): record for record in records}

    return run
