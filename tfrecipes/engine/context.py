"""A job, with its input listed and its workers at hand."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import TypeVar

from tfrecipes.base.errors import DataError, Drop, Error, describe
from tfrecipes.engine.execution.items import Action, map_items
from tfrecipes.engine.execution.ranks import Rank, find_rank
from tfrecipes.engine.job import AnyPlugin, Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.source.table import Items, ItemTable
from tfrecipes.model.labels import LABEL_MAP
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset

T = TypeVar("T")


@dataclass
class Context:
    job: Job
    source: Input
    pool: Executor
    workers: int
    rank: Rank
    scratch: str
    observer: Observer
    shards: StoredDataset | None = None  # of an input of records
    table: ItemTable | None = None  # an input of records is listed only if that is needed
    labels: Mapping[int, str] = field(default_factory=dict)  # of the output
    sidecars: Mapping[str, str] = field(default_factory=dict)
    files_read: set[str] = field(default_factory=set)  # in listing: tables, lists of classes, ...

    def rename_classes(self, labels: Mapping[int, str]) -> None:
        """The input's own lists of classes are then no longer carried on."""
        if labels == self.labels:
            return
        old = {" ".join(name.split()) for name in self.labels.values()} - {""}
        self.labels = labels
        self.sidecars = {
            name: text
            for name, text in self.sidecars.items()
            # A list of other classes, such as coarser ones, is still true.
            if not (name.endswith(LABEL_MAP) or (old and old <= {*text.splitlines()}))
        }

    def items(self) -> Items:
        if self.table is None:
            assert self.shards
            self.table = ItemTable(self.shards.all_records(self.workers), self.job.settings.seed)
        return self.table.all()

    def input_splits(self) -> list[str]:
        if self.shards:
            return sorted({shard.split for shard in self.shards.files})
        return sorted(self.items().table.splits)

    def map(self, action: Action[T], items: Sequence[Item]) -> Iterator[T | DataError | Drop]:
        return map_items(self.pool, self.workers, self.job, action, items)


def rank_of(job: Job) -> Rank:
    return find_rank(job.settings.launcher, job.settings.rank, job.settings.world_size)


def asking(plugin: AnyPlugin, action: Callable[[], T]) -> T:
    """Whatever a plugin raises outside a sample stops the job, and names the plugin."""
    try:
        return action()
    except Error:
        raise
    except Exception as error:
        path = f"{error.filename}: " if isinstance(error, OSError) and error.filename else ""
        raise Error(f"{plugin} failed: {path}{describe(error)}") from error
