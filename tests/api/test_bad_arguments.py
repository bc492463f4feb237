"""The public functions refuse bad arguments with a message, before they write anything."""

from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass

import numpy as np
import pytest

import tfrecipes

ROW = {"image": np.zeros((8, 8, 3), np.uint8), "label": "cat"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"channels": 2}, "channels is 1, 3 or 4"),
        ({"channels": 3, "decode": False}, "decode=False gives none"),
        ({"transform": "flip"}, "transform is a function"),
    ],
)
def test_dataset_refuses_a_bad_argument(tmp_path, arguments, message):
    with pytest.raises(tfrecipes.ConfigError, match=message):
        tfrecipes.Dataset(tmp_path, **arguments)


@pytest.mark.parametrize("arguments", [{"count": 0}, {"size": 15}])
def test_show_refuses_an_empty_or_tiny_sheet(tmp_path, arguments):
    with pytest.raises(tfrecipes.ConfigError, match="must be at least"):
        tfrecipes.show(tmp_path, **arguments)


def test_a_plugin_object_is_refused_and_its_hint_works(tmp_path, monkeypatch):
    @dataclass(frozen=True)
    class Constant:
        def score(self, reference, candidate):
            return 1.0

    with pytest.raises(tfrecipes.ConfigError, match="metric takes a plugin's name"):
        tfrecipes.write([ROW], tmp_path / "out", metric=Constant())
    registry = tfrecipes.registry
    monkeypatch.setattr(registry, "_registrations", copy(registry._registrations))
    registry.add_metric("always_one", Constant)
    assert tfrecipes.write([ROW], tmp_path / "out", metric="always_one").records == 1


def test_an_executor_object_runs_the_tasks_and_is_not_needed_for_an_update():
    class Threads:
        def __init__(self):
            self.pool, self.opened = ThreadPoolExecutor(1), []  # a pool cannot be pickled

        def open(self, workers):
            self.opened.append(workers)
            return self.pool

    executor = Threads()
    assert tfrecipes.write([ROW], "out", executor=executor, workers=3).records == 1
    assert executor.opened == [3]
    assert tfrecipes.write([ROW], "out", update=True).kept == 1
    assert tfrecipes.write([ROW], "out", update=True, executor=Threads).kept == 1


def test_write_refuses_an_output_that_is_not_a_path():
    with pytest.raises(tfrecipes.ConfigError, match="output is a folder or a URL, not NoneType"):
        tfrecipes.write([ROW], None)


def test_write_refuses_a_key_with_two_roles(tmp_path):
    with pytest.raises(tfrecipes.ConfigError, match="others names label, which has another role"):
        tfrecipes.write([ROW], tmp_path / "out", reader={"others": ["label"]})


def test_write_refuses_a_row_that_names_another_split(tmp_path):
    with pytest.raises(tfrecipes.DataError, match="it says test, but the row was given for train"):
        tfrecipes.write({"train": [ROW | {"split": "test"}]}, tmp_path / "out")


def test_write_refuses_a_split_name_that_is_a_path(tmp_path):
    with pytest.raises(tfrecipes.DataError, match="cannot name a split"):
        tfrecipes.write([ROW | {"split": "a/b"}], tmp_path / "out")
