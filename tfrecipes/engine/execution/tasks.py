"""Runs tasks on a pool of workers, and retries those whose worker dies."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import Error
from tfrecipes.contracts.conversion import pool_size

T = TypeVar("T")

_ATTEMPTS = 4
_POLL_SECONDS = 0.2  # long tasks make progress, and a cluster may grow, while no task finishes
_BACKGROUND = -1  # the position of background work, whose errors come before those of tasks


class ProgressFile:
    """A count that a long task shares with the process that started it, on the same machine.

    It is kept in a file, since an executor passes nothing but arguments and results.
    """

    def __init__(self, path: str) -> None:
        self._path, self._due = path, 0.0
        open(path, "wb").close()

    def report(self, count: int) -> None:
        """Store the count, at most a few times a second. Raises `Error` after `cancel`."""
        if (now := time.monotonic()) >= self._due:
            self._due = now + _POLL_SECONDS / 2
            try:
                os.truncate(self._path, count)  # its size is the count: atomic, and takes no space
            except FileNotFoundError:
                raise Error("the task was cancelled") from None

    def read(self) -> int:
        """Return the count that was last stored, or 0 after `cancel`."""
        with suppress(FileNotFoundError):
            return os.path.getsize(self._path)
        return 0

    def cancel(self) -> None:
        """Make the task fail at its next report."""
        with suppress(FileNotFoundError):
            os.remove(self._path)


class Task(NamedTuple):
    """A function to call in a worker, and a callback for its result in this process."""

    # Its argument, `isolated`, is true on a retry. It should then find the sample that crashes.
    run: Callable[[bool], Any]
    on_result: Callable[[Any], None]
    retry: Callable[[bool], Any] | None = None  # in place of `run`, if that cannot run twice
    poll: Callable[[], None] | None = None  # called here a few times a second, until it ends
    cancel: Callable[[], None] | None = None  # called here once an earlier task has failed


class _Attempt(NamedTuple):
    task: Task
    position: int  # of the task, in the order of submission
    number: int = 1


class TaskRunner:
    """Runs a lazy stream of tasks on a pool, and retries those whose worker dies.

    Callbacks run in the caller's thread. After an error no further task starts, and the error
    that is raised is that of the earliest task, so that it does not depend on timing.
    """

    def __init__(
        self, pool: Executor, workers: int, on_retry: Callable[[BaseException], None] | None = None
    ) -> None:
        self._pool, self._workers, self._on_retry = pool, workers, on_retry
        self._running: dict[Future[Any], _Attempt] = {}
        self._background: dict[Future[Any], Callable[[Any], None]] = {}
        self._unread_results: dict[int, Any] = {}  # of `map`, by position
        self._errors: dict[int, BaseException] = {}  # by position
        self._submitted = 0

    def run(self, tasks: Iterable[Task]) -> None:
        """Run every task. After an error, let running work finish before raising it."""
        for _ in self._event_loop(iter(tasks)):
            pass

    def map(self, calls: Iterable[Callable[[bool], T]]) -> Iterator[T]:
        """Run each call as a task, and yield the results in order."""
        results, position = self._unread_results, 0
        tasks = (Task(call, partial(results.__setitem__, n)) for n, call in enumerate(calls))
        for _ in self._event_loop(tasks):
            while position in results:
                yield results.pop(position)
                position += 1
            if position in self._errors:
                raise self._errors[position]

    def watch(self, future: Future[T], on_result: Callable[[T], None]) -> None:
        """Make `run` also wait for a future, and call `on_result` with its result. No retries."""
        self._background[future] = on_result

    def follow_up(self, task: Task) -> None:
        """Start a task that completes the work of earlier ones, even after an error."""
        self._submit(_Attempt(task, _BACKGROUND))

    def _event_loop(self, tasks: Iterator[Task]) -> Iterator[None]:
        """Fill the pool, handle whatever finishes next, and yield, until nothing is left."""
        try:
            while True:
                self._fill_pool(tasks)
                if not self._running and not self._background:
                    break
                pending = [*self._running, *self._background]
                for future in wait(pending, _POLL_SECONDS, FIRST_COMPLETED).done:
                    self._collect(future)
                self._poll_running()
                yield
        finally:
            for future in self._running:
                future.cancel()
        if self._errors:
            raise self._errors[min(self._errors)]

    def _poll_running(self) -> None:
        for task, position, _ in self._running.values():
            if task.cancel and position > min(self._errors, default=position):
                task.cancel()
            elif task.poll:
                task.poll()

    def _fill_pool(self, tasks: Iterator[Task]) -> None:
        capacity = 2 * pool_size(self._pool, self._workers)
        # A backlog holds the workers back, or their results would fill the memory or the disk.
        backlog = len(self._background) + len(self._unread_results)
        while not self._errors and len(self._running) < capacity and backlog <= capacity:
            try:
                task = next(tasks)
            except StopIteration:
                return
            except Exception as error:
                self._errors[self._submitted] = error
                return
            self._submit(_Attempt(task, self._submitted))
            self._submitted += 1

    def _submit(self, attempt: _Attempt) -> None:
        task, is_retry = attempt.task, attempt.number > 1
        run = task.retry if is_retry and task.retry else task.run
        self._running[self._pool.submit(run, is_retry)] = attempt

    def _collect(self, future: Future[Any]) -> None:
        error = future.exception()
        if on_result := self._background.pop(future, None):
            if error is None:
                on_result(future.result())
            else:
                self._errors.setdefault(_BACKGROUND, error)
            return
        attempt = self._running.pop(future)
        if error is None:
            attempt.task.on_result(future.result())
        elif not isinstance(error, BrokenExecutor):
            self._errors.setdefault(attempt.position, error)
        elif attempt.number < _ATTEMPTS:
            if self._on_retry:
                self._on_retry(error)
            self._submit(attempt._replace(number=attempt.number + 1))
        else:
            self._errors[attempt.position] = Error(
                f"a task lost its worker {_ATTEMPTS} times, and no sample is to blame",
                "the machine may be short of memory: try fewer workers",
            )
