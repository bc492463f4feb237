"""An executor says where a job's tasks run."""

from concurrent import futures
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import ClassVar, Protocol

from tfrecipes.contracts.members import Members


class Executor(Protocol):
    def open(self, workers: int) -> AbstractContextManager[futures.Executor]:
        """A task whose worker dies must fail with `concurrent.futures.BrokenExecutor`."""


@dataclass(frozen=True)
class ExecutorMembers(Members):
    required: ClassVar = ("open",)

    # The workers share this machine's disk, so several can fill one shard.
    local: bool = False


def size_of(pool: futures.Executor, asked: int) -> int:
    """An opened pool may say how many tasks it runs at once, which changes as a cluster grows."""
    return getattr(pool, "workers", asked)
