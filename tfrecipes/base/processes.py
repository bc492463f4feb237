"""Runs functions in worker processes, and counts the cores that they may use.

A worker is a fresh interpreter rather than a fork, which would be unsafe beside TensorFlow's
threads. Unlike multiprocessing's, it does not import the caller's main script again.
"""

import contextlib
import functools
import gc
import importlib
import math
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import cloudpickle

from tfrecipes.base.errors import Error

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc hands each image's memory back and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}
_WORKER_SCRIPT = """
import sys
sys.path[:] = sys.argv[2:]
from tfrecipes.base.processes import serve
serve(sys.argv[1].split())
"""
T = TypeVar("T")

_prestarted: list["Worker"] = []


class Worker:
    """A child process that runs functions, one at a time, and never outlives its parent."""

    def __init__(self, preload: Sequence[str] = ()) -> None:
        """Start the process, which imports the modules in `preload` before its first call."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT, " ".join(preload), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_WORKER_ENVIRONMENT, **os.environ},
            process_group=0,  # Ctrl-C is for the parent alone, which then ends its workers
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run a function in the worker and return its result. A crash raises `BrokenExecutor`."""
        process = self._process
        assert process.stdin and process.stdout
        request = cloudpickle.dumps((function, arguments))  # items may hold a script's classes
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply, buffers = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = process.wait()
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise BrokenExecutor(how) from None
        succeeded, outcome = pickle.loads(reply, buffers=buffers)
        if succeeded:
            return outcome
        raise outcome

    def kill(self) -> None:
        """End the process. A call in another thread then raises `BrokenExecutor`."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process, and close its pipes."""
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()


def serve(preload: list[str]) -> None:
    """Run a worker's main loop: answer pickled calls from standard input on standard output."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _redirect_output()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive_requests, args=(requests, inbox), daemon=True).start()
    gc.disable()  # imports make many objects, and no garbage
    for module in preload:
        with contextlib.suppress(Exception):  # the call that needs it will say what is wrong
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)  # samples make many short-lived containers, and no cycles
    while True:
        request = inbox.get()
        buffers: list[pickle.PickleBuffer] = []  # arrays go to the pipe without being copied
        try:
            function, arguments = pickle.loads(request)
            reply = pickle.dumps((True, function(*arguments)), 5, buffer_callback=buffers.append)
        except Exception as error:
            reply, buffers = pickle.dumps((False, _picklable(error))), []
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((reply, buffers), replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _redirect_output() -> None:
    """Send Python's prints to standard error, and discard the warnings of native decoders."""
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not os.environ.get("TFRECIPES_DEBUG"):
        os.dup2(nowhere, 2)
    os.dup2(2, 1)


def _receive_requests(requests: BinaryIO, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)  # the pipe closes when the parent dies, even by kill -9


def _picklable(error: Exception) -> Exception:
    """Return the error, or a stand-in if it would not survive pickling."""
    import traceback

    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if os.environ.get("TFRECIPES_DEBUG"):
        error.add_note(f"In the worker:\n{trace}")
    return error


def prestart_workers(count: int, preload: Sequence[str]) -> None:
    """Start workers for the next pool now, so that their imports overlap the caller's own."""
    require_posix()
    _prestarted.extend(Worker(preload) for _ in range(count))


class ProcessPool(Executor):
    """A pool in which a worker's death fails only the task that it was running.

    Each of its threads feeds one worker. Workers start when there is work for them.
    """

    def __init__(self, workers: int) -> None:
        self._threads = ThreadPoolExecutor(workers)
        self._lock = threading.Lock()
        self._workers, self._idle = _prestarted[:], _prestarted[:workers]
        for surplus in _prestarted[workers:]:
            surplus.kill()
        _prestarted.clear()
        self._size, self._closed = workers, False
        self._initializer: Callable[[], object] | None = None

    def start(self, preload: Sequence[str], initializer: Callable[[], object]) -> None:
        """Start all workers now, and run `initializer` in each, as in any that replaces one."""
        self._initializer = initializer
        while len(self._idle) < self._size:
            self._workers.append(Worker(preload))
            self._idle.append(self._workers[-1])
        for worker in self._idle:
            worker.call(initializer)

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        return self._threads.submit(self._run, functools.partial(fn, *args, **kwargs))

    def submit_when_ready(self, make_task: Callable[[], Callable[[], T]]) -> Future[T]:
        """Run a task that `make_task` returns, in a thread where it may wait for its input."""
        return self._threads.submit(lambda: self._run(make_task()))

    def _run(self, task: Callable[[], T]) -> T:
        with self._lock:
            if self._closed:
                raise BrokenExecutor("the pool is closed")
            if is_new := not self._idle:
                self._workers.append(Worker())
                self._idle.append(self._workers[-1])
            worker = self._idle.pop()
        try:
            if is_new and self._initializer:
                worker.call(self._initializer)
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
        """Kill the workers at once, without waiting for their tasks. `wait` is for the threads."""
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.kill()
        self._threads.shutdown(wait, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def require_posix() -> None:
    """Refuse to run on Windows: workers need process groups, and outputs need file locks."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise Error("Windows is not supported", "run tfrecipes under WSL") from None


def usable_cores(ranks_here: int = 1) -> int:
    """Return this rank's share of the cores that CPU affinity and cgroup limits allow."""
    if not hasattr(os, "sched_getaffinity"):
        return max(1, (os.cpu_count() or 1) // ranks_here)
    allowed = shared = os.sched_getaffinity(0)
    if ranks_here > 1:
        # A launcher may have pinned each rank to some cores already, so divide the launcher's set.
        with contextlib.suppress(OSError):
            shared = allowed | os.sched_getaffinity(os.getppid())
    return max(1, min(len(allowed), int(min(len(shared), cgroup_cores()) // ranks_here)))


def cgroup_cores(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """Return the tightest CPU quota on this process's cgroup or any above it, or infinity."""
    groups = [Path(".")]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups += [group, *group.parents]
    cores = math.inf
    for group in set(groups):
        v1 = root / "cpu" / group
        for files in (
            [root / group / "cpu.max"],
            [v1 / "cpu.cfs_quota_us", v1 / "cpu.cfs_period_us"],
        ):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores
