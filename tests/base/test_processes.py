"""A worker passes results, exceptions and its own death back to the caller."""

import os
from concurrent.futures import BrokenExecutor

import pytest

from tfrecipes.base.processes import ProcessPool


@pytest.fixture(scope="module")
def pool():
    with ProcessPool(1) as pool:
        yield pool


def test_an_exception_that_cannot_be_unpickled_keeps_its_message(pool):
    def fail():
        class TwoArguments(Exception):
            def __init__(self, what, where):
                super().__init__(f"{what} in {where}")

        raise TwoArguments("no image", "row 3")

    with pytest.raises(RuntimeError, match="TwoArguments: no image in row 3"):
        pool.submit(fail).result()


def test_a_dead_worker_fails_only_its_own_task(pool):
    with pytest.raises(BrokenExecutor, match="exit status 3"):
        pool.submit(os._exit, 3).result()
    assert pool.submit(abs, -2).result() == 2


def test_a_worker_that_replaces_a_dead_one_is_initialized_too():
    with ProcessPool(1) as pool:
        pool.start([], lambda: os.environ.update(INITIALIZED="yes"))
        with pytest.raises(BrokenExecutor):
            pool.submit(os._exit, 1).result()
        assert pool.submit(os.getenv, "INITIALIZED").result() == "yes"
