import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tfrecipes_example import Compact, Prefixed

import tfrecipes


@pytest.fixture
def images(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    Prefixed().write_demo(folder)
    return folder


@pytest.mark.parametrize(("probability", "white_column"), [(0, 0), (1, -1)])
def test_recipe_labels_resizes_and_mirrors(images, tmp_path, probability, white_column):
    result = tfrecipes.run(
        "example",
        input=images,
        output=tmp_path / "out",
        resize={"size": 32, "mode": "exact"},
        mirror={"probability": probability},
        workers=2,
    )
    data = tfrecipes.Dataset(result.output)
    assert data.labels == {0: "blue", 1: "green", 2: "red"}
    assert sorted(record["y"] for record in data) == [0] * 4 + [1] * 4 + [2] * 4
    for record in data:
        assert record["image"].shape == (32, 32, 3)
        assert record["image"][:, white_column].min() > 200
        assert record["image"][16, 16].argmax() == 2 - record["y"]


def test_name_without_a_class_is_an_error_that_can_be_skipped(images, tmp_path):
    (images / "red_0.jpg").rename(images / "nameless.jpg")
    with pytest.raises(tfrecipes.DataError, match=r"nameless\.jpg: its name holds no class"):
        tfrecipes.run("example", input=images, output=tmp_path / "a", workers=1)
    result = tfrecipes.run("example", input=images, output=tmp_path / "b", on_error="skip")
    assert (result.records, result.rejected) == (11, 1)


def test_record_of_another_schema_is_refused():
    with pytest.raises(tfrecipes.DataError, match="x must hold one image"):
        Compact().read({"x": tfrecipes.Floats([0.5])})


def test_script_posterizes_on_two_workers(tmp_path):
    script = Path(__file__).parents[1] / "script.py"
    subprocess.run([sys.executable, script], cwd=tmp_path, check=True)
    data = tfrecipes.Dataset(tmp_path / "tfrecipes-out/image_folder")
    values = {value for record in data for value in np.unique(record["image"]).tolist()}
    assert values == {0, 64, 128, 192}
