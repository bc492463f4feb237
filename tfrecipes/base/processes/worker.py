"""A child process that runs functions, one at a time, and never outlives its parent.

It is a fresh interpreter rather than a fork, which would be unsafe beside TensorFlow's threads.
Unlike multiprocessing's, it does not import the caller's main script again.
"""

import contextlib
import gc
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, BinaryIO

import cloudpickle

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
from tfrecipes.base.processes.worker import serve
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
