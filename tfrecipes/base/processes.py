"""A child process that runs functions, one at a time, and never outlives its parent.

It is a fresh interpreter rather than a fork, which would be unsafe beside TensorFlow's threads.
Unlike multiprocessing's, it does not import the caller's main script again."""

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

_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Without these, glibc hands each image's memory back and faults it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**26),
}
_START = """
import sys
sys.path[:] = sys.argv[2:]
from tfrecipes.base.processes import serve
serve(sys.argv[1].split())
"""


class Worker:
    def __init__(self, preload: Sequence[str] = ()) -> None:
        """It imports the modules of `preload` while it waits for its first call."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, " ".join(preload), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**_ENVIRONMENT, **os.environ},
            process_group=0,  # Ctrl-C is for the parent alone, which then ends its workers
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Raises what the function raised, or `BrokenExecutor` if the process died."""
        process = self._process
        assert process.stdin and process.stdout
        request = cloudpickle.dumps((function, arguments))  # items may hold a script's classes
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            status = process.wait()
            how = signal.Signals(-status).name if status < 0 else f"exit status {status}"
            raise BrokenExecutor(how) from None
        succeeded, outcome = pickle.loads(reply)
        if succeeded:
            return outcome
        raise outcome

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe
                pipe.close()


def serve(preload: list[str]) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    _quieten()
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    gc.set_threshold(20_000)  # samples make many short-lived containers, and no cycles
    for module in preload:
        with contextlib.suppress(Exception):  # the call that needs it will say what is wrong
            importlib.import_module(module)
    while True:
        request = inbox.get()
        try:
            function, arguments = pickle.loads(request)
            reply = pickle.dumps((True, function(*arguments)), pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            reply = pickle.dumps((False, _portable(error)))
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _quieten() -> None:
    """Python's prints reach standard error. The warnings of native decoders go nowhere."""
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not os.environ.get("TFRECIPES_DEBUG"):
        os.dup2(nowhere, 2)
    os.dup2(2, 1)


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[bytes]) -> None:
    try:
        while True:
            inbox.put(pickle.load(requests))
    finally:
        os._exit(0)  # the pipe closes when the parent dies, even by kill -9


def _portable(error: Exception) -> Exception:
    import traceback

    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if os.environ.get("TFRECIPES_DEBUG"):
        error.add_note(f"In the worker:\n{trace}")
    return error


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


def require_posix() -> None:
    """Workers need process groups, and outputs need file locks."""
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise Error("Windows is not supported", "run tfrecipes under WSL") from None


def usable_cores(ranks_here: int = 1) -> int:
    """Follows CPU affinity and cgroup limits, shared between the ranks of this host."""
    if not hasattr(os, "sched_getaffinity"):
        return max(1, (os.cpu_count() or 1) // ranks_here)
    own = shared = os.sched_getaffinity(0)
    if ranks_here > 1:
        # A launcher that binds each rank has shared the cores out already: its own set is larger.
        with contextlib.suppress(OSError):
            shared = own | os.sched_getaffinity(os.getppid())
    return max(1, min(len(own), int(min(len(shared), cgroup_cores()) // ranks_here)))


def cgroup_cores(
    root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> float:
    """The tightest CPU quota on this process's group or any group above it."""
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
