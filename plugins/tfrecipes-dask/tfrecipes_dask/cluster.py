"""A Dask client behind the `concurrent.futures` interface."""

import functools
import logging
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

import dask
import distributed

from tfrecipes import Error

T = TypeVar("T")
_dask: Any = distributed  # it is typed only in part


@contextmanager
def connect(address: str | None, workers: int, timeout: float) -> Iterator[Any]:
    """Yield a client once its cluster has a worker. With no `address`, start a local cluster."""
    with ExitStack() as stack:
        target = address or stack.enter_context(_local_cluster(workers))
        try:
            client = _dask.Client(target, timeout=timeout, set_as_default=False)
        except (OSError, ValueError) as error:
            raise Error(
                f"no Dask scheduler answers at {address}", "check executor.address"
            ) from error
        with client:
            try:
                client.wait_for_workers(1, timeout)
            except TimeoutError:
                hint = "start some, or raise executor.timeout"
                raise Error(f"the Dask cluster at {address} has no workers", hint) from None
            yield client


@contextmanager
def _local_cluster(workers: int) -> Iterator[Any]:
    # Dask's defaults would listen on every interface, and log a traceback for each bad sample.
    with (
        _main_script_hidden(),
        dask.config.set({"logging.distributed": "critical"}),
        # Dask would drop a worker that takes 15 seconds to restart. With none left, a job hangs.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1d"}),
        _dask.LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            protocol="tcp://",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep new workers from importing the main script, which could start the job again.

    Workers do not need it: plugins from a script reach them by value.
    """
    main = vars(sys.modules["__main__"])
    hidden = {name: value for name, value in main.items() if name in ("__file__", "__spec__")}
    main.update(dict.fromkeys(hidden))
    try:
        yield
    finally:
        main.update(hidden)


class DaskPool(Executor):
    """Runs tasks on a Dask cluster. A killed worker fails its task with `BrokenExecutor`."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._remote_futures: set[Any] = set()  # Dask forgets a task once its future is dropped

    @property
    def workers(self) -> int:
        """The number of tasks that the cluster can run at once, which changes as it grows."""
        return max(1, sum(self._client.nthreads().values()))

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        # One opaque callable, or Dask would search the arguments for tasks of its own.
        task = _Task(functools.partial(fn, *args, **kwargs))
        remote = self._client.submit(task, pure=False, retries=2)
        self._remote_futures.add(remote)
        future: Future[T] = Future()
        future.add_done_callback(lambda _: self._remote_futures.discard(remote))
        remote.add_done_callback(functools.partial(_copy_result, future))
        return future


class _Task:
    """A call that returns a tfrecipes error as a value, so that Dask does not retry it."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __call__(self) -> Any:
        try:
            return self._call()
        except Error as error:  # bad input is bad on every worker
            return _Failed(error)


class _Failed(NamedTuple):
    error: Error


def _copy_result(future: Future[Any], remote: Any) -> None:
    """Give `future` the result or error of a finished Dask future."""
    if not future.set_running_or_notify_cancel():
        return
    try:
        result = remote.result()
    except _dask.KilledWorker:
        future.set_exception(BrokenExecutor("on the Dask cluster"))
    except CancelledError:
        hint = "run the same command again: finished shards are kept"
        future.set_exception(Error("the Dask scheduler has gone away", hint))
    except Exception as error:
        future.set_exception(error)
    else:
        if isinstance(result, _Failed):
            future.set_exception(result.error)
        else:
            future.set_result(result)
