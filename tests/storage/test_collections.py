"""`DiskList` and `HashSet` answer as a list and a set do."""

import os
import random

import numpy as np
import pytest

from tfrecipes.base.hash_set import HashSet, hash_each, is_repeated
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.input import FileList

VALUES = [(number, "x" * (number % 50)) for number in range(300)]


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr("tfrecipes.storage.disk_list._BUFFER_BYTES", 500)
    monkeypatch.setattr("tfrecipes.base.hash_set._MAX_RECENT", 7)


def test_a_disk_list_can_be_read_while_it_grows():
    values = DiskList()
    for position, value in enumerate(VALUES):
        values.append(value)
        assert values[position // 2] == VALUES[position // 2]
        assert values[-1] == value
    assert list(values) == VALUES
    with pytest.raises(IndexError):
        values[len(VALUES)]


@pytest.mark.parametrize("length", [0, 1, 300])
def test_a_saved_list_appears_whole(length):
    values = DiskList("list")
    values.extend(VALUES[:length])
    assert not os.path.exists("list")
    values.save()
    assert list(DiskList.load("list")) == VALUES[:length]
    assert os.listdir() == ["list"]


def test_a_list_that_is_never_saved_leaves_no_file():
    DiskList("list").extend(VALUES)
    assert os.listdir() == []


def test_a_disk_list_takes_instances_of_a_local_class():
    class Point:
        x = 3

    values = DiskList()
    values.append(Point())
    assert values[0].x == 3


def test_a_hash_set_agrees_with_a_set():
    rng, names = random.Random(0), [f"{number}.jpg" for number in range(200)]
    hashed, plain = HashSet(), set()
    assert not hashed.contains_each(names).any()
    for step in range(150):
        name = rng.choice(names)
        assert (name in hashed) == (name in plain)
        for collection in (hashed, plain):
            collection.add(name) if step % 20 else collection.update([name, names[step]])
    assert hashed.contains_each(names).tolist() == [name in plain for name in names]


def test_every_occurrence_of_a_repeated_name_is_marked():
    assert np.flatnonzero(is_repeated(hash_each("abcadc"))).tolist() == [0, 2, 3, 5]


def test_a_condensed_list_has_one_file_for_each_long_run_that_is_accepted():
    names = [f"/a/{n}.jpg" for n in range(3000)] + ["/a/x.txt", "/b/0.jpg", "/b/1.jpg"]
    names += [f"/c/{n}.jpg" for n in range(20)]
    files = FileList((name, 1, 1, None, "") for name in names)
    kept = [file.path for file in files.condensed(lambda file: file.path.startswith("/a/"))]
    assert kept == ["/a/0.jpg", "/a/2048.jpg", *names[3000:]]  # a run ends with its chunk
    assert list(files.condensed(lambda file: False)) == files
