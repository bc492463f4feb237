"""Checks for an executor: results, exceptions, and a worker that dies."""

import os
import socket
from concurrent import futures

from tfrecipes.base.errors import DataError
from tfrecipes.contracts.conversion import Executor
from tfrecipes.testing._common import check_and_copy, require

_TIMEOUT = 120  # seconds, so that a lost task fails the test rather than hangs it


def check_executor(executor: Executor) -> None:
    """Check that results and exceptions come back, and that the pool outlives a dead worker.

    Raises `AssertionError` at the first broken promise.
    """
    check_and_copy(executor, "executor")
    with executor.open(2) as pool:
        tasks = [pool.submit(_square, number) for number in range(8)]
        require(
            all(isinstance(task, futures.Future) for task in tasks),
            "submit must return a concurrent.futures.Future",
        )
        require(not futures.wait(tasks, _TIMEOUT).not_done, "some tasks never finished")
        results = [task.result() for task in tasks]
        require(results == [0, 1, 4, 9, 16, 25, 36, 49], f"the squares of 0 to 7 were {results}")

        error = pool.submit(_fail).exception(_TIMEOUT)
        require(
            type(error) is DataError and (error.message, error.hint) == ("what", "how"),
            f"a task's exception must come back as it was raised, not as {error!r}",
        )
        if pool.submit(_process_id).result(_TIMEOUT) != _process_id():  # a thread cannot die alone
            error = pool.submit(os._exit, 1).exception(_TIMEOUT)
            require(
                isinstance(error, futures.BrokenExecutor),
                f"a task whose worker dies must fail with BrokenExecutor, not {error!r}",
            )
        try:
            require(pool.submit(_square, 3).result(_TIMEOUT) == 9, "a later task went wrong")
        except futures.BrokenExecutor as broken:
            raise AssertionError("the pool must take new tasks after a worker dies") from broken


def _square(number: int) -> int:
    return number * number


def _fail() -> None:
    raise DataError("what", "how")


def _process_id() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()
