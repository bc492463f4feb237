"""Turns this rank's shards into tasks, and commits each shard when its parts are written."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tfrecipes.base.errors import Error
from tfrecipes.base.limits import limits, using
from tfrecipes.engine.context import Context
from tfrecipes.engine.execution.items import converter_for
from tfrecipes.engine.execution.tasks import Task, TaskRunner
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import WrittenPart, commit_shard
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.parts import write_part
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import ensure_scratch_folder, scratch
from tfrecipes.stored.dataset import list_records

_PART_SECONDS = 2  # short enough for smooth progress, long enough that joining costs little
_WHOLE_SHARD_SECONDS = 6  # parts are copied to be joined, so a quick shard is not cut
_FIRST_PART_ITEMS = 4  # until their cost is known
_MAX_PART_ITEMS = 20_000


def list_items(job: Job, shard: Shard, folder: str) -> Sequence[Item]:
    """Return the shard's items. A compressed or remote source gets a local copy in `folder`."""
    os.makedirs(folder, exist_ok=True)
    reader = job.reader.optional
    if shard.items is not None:
        return shard.items
    assert shard.source and reader.input_container
    with using(scratch, folder), using(limits, job.settings.limits):
        return list(
            list_records(reader.input_container, shard.source, reader.records_per_shard, whole=True)
        )


def write_shard(
    pickled: bytes, versions: dict[str, str], folder: OutputFolder, shard: Shard, isolated: bool
) -> Receipt:
    """Write and commit a whole shard, in a worker that may be on another machine."""
    ensure_scratch_folder(folder.scratch)
    job = converter_for(pickled).job
    _check_versions(job, versions)
    part_folder = os.path.join(folder.scratch, os.urandom(8).hex())
    try:
        items = list(list_items(job, shard, part_folder))
        part = write_part(pickled, shard.work(items), part_folder, isolated)
        return commit_shard(job, folder, shard, [part])
    finally:
        shutil.rmtree(part_folder, ignore_errors=True)


def _check_versions(job: Job, expected: dict[str, str]) -> None:
    """Refuse a worker with other library versions, since they may give other bytes."""
    for library, version in job.versions.items():
        if expected.get(library, version) != version:
            raise Error(
                f"{os.uname().nodename} has {library} {version}, and the job {expected[library]}",
                "install the same versions on every machine",
            )


@dataclass
class _OpenShard:
    """A shard whose parts are being written."""

    shard: Shard
    folder: str  # for its parts, and a local copy of its source
    items: Sequence[Item]
    items_done: int = 0
    parts: dict[int, WrittenPart] = field(default_factory=dict)  # by their first item's position


class Scheduler:
    """Writes shards: in parts if the workers share this machine's disk, and otherwise whole."""

    def __init__(self, context: Context, folder: OutputFolder) -> None:
        self._context, self._folder = context, folder
        self._runner = TaskRunner(context.pool, context.workers, on_retry=self._report_retry)
        self._threads = ThreadPoolExecutor(2 * max(2, context.workers))  # listing and committing
        self._seconds_per_item: float | None = None
        self.receipts: list[Receipt] = []

    def run(self, shards: Sequence[Shard]) -> None:
        """Write the shards. `receipts` lists the finished ones, even after an error."""
        is_local = self._context.job.executor.optional.local
        try:
            self._runner.run(self._part_tasks(shards) if is_local else self._shard_tasks(shards))
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _report_retry(self, error: BaseException) -> None:
        self._context.observer.warn(f"a worker died ({error}); its samples are tried one by one")

    def _on_committed(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        self._context.observer.shard_done(
            receipt.name, receipt.stats.records, receipt.stats.input_bytes, receipt.bytes
        )

    def _shard_tasks(self, shards: Sequence[Shard]) -> Iterator[Task]:
        """Yield one task for each shard."""
        job = self._context.job
        for shard in shards:
            run = partial(write_shard, job.pickled, job.versions, self._folder, shard.detached())
            yield Task(run, partial(self._on_shard_written, shard))

    def _on_shard_written(self, shard: Shard, receipt: Receipt) -> None:
        stats = receipt.stats
        self._context.observer.advance(shard.weight, stats.records + len(stats.rejects))
        self._on_committed(receipt)

    def _part_tasks(self, shards: Sequence[Shard]) -> Iterator[Task]:
        """Yield one task for each part, sized by the speed of the parts so far."""
        later_weight = sum(shard.weight for shard in shards)
        for state in self._open_shards(shards):
            shard, items, weight = state.shard, state.items, state.shard.weight
            later_weight -= weight
            later_items = later_weight * len(items) // max(1, weight)
            start = 0
            while True:  # an empty shard has one part too
                left = len(items) - start
                chunk = list(items[start : start + self._part_size(left, left + later_items)])
                job = self._context.job.pickled
                run = partial(write_part, job, shard.work(chunk), state.folder)
                share = weight * len(chunk) / len(items) if items else weight
                yield Task(run, partial(self._on_part_written, state, start, len(chunk), share))
                start += len(chunk)
                if start == len(items):
                    break

    def _open_shards(self, shards: Sequence[Shard]) -> Iterator[_OpenShard]:
        """Yield each shard with its items, inflating or downloading a few sources ahead."""
        ahead: deque[Future[_OpenShard]] = deque()
        for number, shard in enumerate(shards):
            ahead.append(self._in_thread(self._open_shard, number, shard))
            if len(ahead) >= max(2, self._context.workers // 2):
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    def _open_shard(self, number: int, shard: Shard) -> _OpenShard:
        folder = os.path.join(self._folder.scratch, str(number))
        return _OpenShard(shard, folder, list_items(self._context.job, shard, folder))

    def _part_size(self, left_in_shard: int, left_in_job: int) -> int:
        """Return the number of items for the next part."""
        if self._seconds_per_item is None:
            return _FIRST_PART_ITEMS
        is_quick = left_in_shard * self._seconds_per_item < _WHOLE_SHARD_SECONDS
        seconds = _WHOLE_SHARD_SECONDS if is_quick else _PART_SECONDS
        by_time = min(_MAX_PART_ITEMS, seconds / self._seconds_per_item)
        # Parts shrink towards the end of the job, so that all workers finish together.
        fair_share = left_in_job / (1.5 * self._context.workers)
        size = max(1, int(min(by_time, max(by_time / 64, fair_share))))
        return left_in_shard if left_in_shard < 1.5 * size else size

    def _on_part_written(
        self, state: _OpenShard, start: int, count: int, weight: float, part: WrittenPart
    ) -> None:
        self._context.observer.advance(weight, count)
        if count:
            self._seconds_per_item = max(part.seconds / count, 1e-6)
        state.parts[start] = part
        state.items_done += count
        if state.items_done == len(state.items):
            self._runner.watch(self._in_thread(self._commit, state), self._on_committed)

    def _commit(self, state: _OpenShard) -> Receipt:
        parts = [part for _, part in sorted(state.parts.items())]
        receipt = commit_shard(self._context.job, self._folder, state.shard, parts)
        shutil.rmtree(state.folder, ignore_errors=True)
        return receipt

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(copy_context().run, function, *arguments)
