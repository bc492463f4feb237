"""The built-in executor."""

from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.processes import ProcessPool


@dataclass(frozen=True)
class Local:
    """Worker processes on this machine."""

    local: ClassVar = True

    def open(self, workers: int) -> ProcessPool:
        return ProcessPool(workers)
