"""The context of a run: the job, its listed input, its workers and its observer."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import TypeVar

from tfrecipes.base.errors import DataError, Drop
from tfrecipes.base.notes import Remark
from tfrecipes.base.text import redact
from tfrecipes.engine.downloads import with_previews
from tfrecipes.engine.execution.items import Action, map_items
from tfrecipes.engine.execution.ranks import Rank, find_rank
from tfrecipes.engine.item_table import Items, ItemTable
from tfrecipes.engine.job import Job
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset

T = TypeVar("T")


class Observer:
    """Receives a run's messages and progress. This base class only collects the warnings."""

    def __init__(self) -> None:
        self.warnings: list[str] = []

    def info(self, message: str) -> None:
        """Receive an informational message."""

    def warn(self, message: str) -> None:
        """Receive a warning."""
        self.warnings.append(redact(message))

    def report(self, note: str, detail: str = "") -> None:
        """Receive a note: as information if it is a `Remark`, or else as a warning."""
        if isinstance(note, Remark):
            self.info(f"note: {redact(note + detail)}")
        else:
            self.warn(str(note) + detail)

    def start(self, weight: int) -> None:
        """Begin to show progress, towards `weight` bytes of input."""

    def advance(self, weight: float, samples: int) -> None:
        """Add bytes and samples to the progress."""

    def shard_done(self, name: str, records: int, input_bytes: int, size: int) -> None:
        """Receive the counts of a shard that has been committed."""

    def stop(self) -> None:
        """Stop showing progress."""


@dataclass
class ListedInput:
    """The shards (for records) or items (for files) of an input, and its class names."""

    shards: StoredDataset | None = None
    table: ItemTable | None = None  # for records, filled in only when it is needed
    labels: Mapping[int, str] = field(default_factory=dict)
    # In place of `labels`, where several inputs of files are joined: by their items' key prefix.
    labels_by_input: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    has_others: bool = False  # whether samples from files have further images
    sidecars: Mapping[str, str] = field(default_factory=dict)  # of an input of files
    roles: Mapping[str, str] = field(default_factory=dict)  # of its columns, if they are renamed
    summary: str = ""  # how the input was read, for a person
    may_be_misread: bool = False  # whether the reader suspects that it has misread the input
    files_read: set[str] = field(default_factory=set)  # tables, lists of classes and the like


@dataclass(frozen=True)
class Context:
    """A job, with its input listed and its workers started."""

    job: Job
    source: Input
    listed: ListedInput
    pool: Executor
    workers: int
    rank: Rank
    scratch: str
    observer: Observer

    @property
    def shards(self) -> StoredDataset | None:
        """The input's shards, or None if it does not hold records."""
        return self.listed.shards

    @property
    def labels(self) -> Mapping[int, str]:
        """The output's class names, by number."""
        return self.job.classes.output

    def items(self) -> Items:
        """Return all items of the input. Records are listed by the first call."""
        listed = self.listed
        if listed.table is None:
            assert listed.shards
            records = listed.shards.all_records(self.workers)
            listed.table = ItemTable(records, self.job.settings.seed)
        return listed.table.all()

    def input_splits(self) -> list[str]:
        """Return the names of the input's own splits, before any draw."""
        if self.shards:
            return sorted({shard.split for shard in self.shards.files})
        return sorted(self.items().table.splits)

    def without_requests(self) -> "Context":
        """Return a context for reading labels and features, in which nothing is downloaded."""
        return replace(self, job=with_previews(self.job))

    def map(self, action: Action[T], items: Sequence[Item]) -> Iterator[T | DataError | Drop]:
        """Apply `action` to each item in the workers, and yield its result or error, in order."""
        return map_items(self.pool, self.workers, self.job, action, items)


def rank_of(job: Job) -> Rank:
    """Return this process's rank, from the job's settings or the launcher's environment."""
    return find_rank(job.settings.launcher, job.settings.rank, job.settings.world_size)
