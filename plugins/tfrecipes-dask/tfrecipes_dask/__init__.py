"""`executor=dask` for tfrecipes."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import dataclass

from tfrecipes import Registry


@dataclass(frozen=True)
class Dask:
    """Whole shards as tasks on a Dask cluster."""

    address: str | None = None
    """The scheduler's address, such as tcp://host:8786. Unset: start a cluster on this machine."""
    timeout: float = 30
    """Seconds to wait for the scheduler, and then for its first worker."""

    @contextmanager
    def open(self, workers: int) -> Iterator[Executor]:
        """Connect to the cluster, or start one with `workers` processes, and yield its pool."""
        from tfrecipes_dask.cluster import DaskPool, connect

        with connect(self.address, workers, self.timeout) as client:
            yield DaskPool(client)


def tfrecipes_register(registry: Registry) -> None:
    """Register `executor=dask`."""
    registry.add_executor("dask", Dask)
