"""A pool in which a worker's death fails its own task alone."""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from tfrecipes.base.processes.system import require_posix
from tfrecipes.base.processes.worker import Worker

T = TypeVar("T")

_spares: list[Worker] = []


def start_spares(count: int, preload: Sequence[str]) -> None:
    """Start workers for the next pool now, so that their imports overlap the caller's own."""
    require_posix()
    _spares.extend(Worker(preload) for _ in range(count))


class ProcessPool(Executor):
    """Each of its threads feeds one worker. Workers start when there is work for them."""

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._lock = threading.Lock()
        self._all, self._idle = _spares[:], _spares[:workers]
        for surplus in _spares[workers:]:
            surplus.kill()
        _spares.clear()
        self._closed = False

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._threads.submit(self._run, functools.partial(fn, *args, **kwargs))

    def _run(self, task: Callable[[], T]) -> T:
        with self._lock:
            if self._closed:
                raise BrokenExecutor("the pool is closed")
            if not self._idle:
                self._all.append(Worker())
                self._idle.append(self._all[-1])
            worker = self._idle.pop()
        try:
            result: T = worker.call(task)
        except BrokenExecutor:
            worker.close()
            raise
        except Exception:
            self._idle.append(worker)
            raise
        self._idle.append(worker)
        return result

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stops at once: whoever wants a result waits for it first."""
        with self._lock:
            self._closed = True
        for worker in self._all:
            worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._all:
            worker.close()
