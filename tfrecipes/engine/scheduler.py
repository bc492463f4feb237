"""Turns this rank's shards into tasks, and commits each shard when its file is written."""

import heapq
import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from tfrecipes.base.errors import Error
from tfrecipes.base.limits import limits, using
from tfrecipes.engine.assembly import assemble_parts, streamed_path, write_whole_shard
from tfrecipes.engine.context import Context
from tfrecipes.engine.execution.items import converter_for
from tfrecipes.engine.execution.tasks import ProgressFile, Task, TaskRunner
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import AssembledShard, commit_shard
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.parts import WrittenPart, write_part
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import ensure_scratch_folder, scratch, start_writeback
from tfrecipes.stored.dataset import list_records

_PART_SECONDS = 2  # short enough for smooth progress, long enough that joining costs little
_WHOLE_SHARD_SECONDS = 6  # parts are copied to be joined, so a quick shard is not cut
_FIRST_PART_ITEMS = 4  # until their cost is known
_MAX_PART_ITEMS = 20_000
_MIN_PART_DOWNLOADS = 1000  # a part takes as long as its slowest download, however few it has
_MAX_WHOLE_ITEMS = 2**18  # a task's items are all in memory
_MAX_OVERRUN = 1.05  # of an even share of the job, which whole shards may give one worker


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
        work = shard.work(items)
        assembled = write_whole_shard(pickled, shard, work, part_folder, None, isolated)
        return commit_shard(folder, shard, assembled)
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


def choose_whole(weights: Sequence[int], workers: int) -> list[bool]:
    """Return whether each shard should be one task, given the shards' weights in order.

    Parts cost a second write of each byte, so they are only for shards that would leave workers
    idle: all of a job with few shards, and any that would end long after the others.
    """
    if workers > 1 and len(weights) < 2 * workers:
        return [False] * len(weights)
    deadline, loads = _MAX_OVERRUN * sum(weights) / workers, [0.0] * workers
    is_whole = []
    for weight in weights:
        is_whole.append(loads[0] + weight <= deadline)
        pieces = 1 if is_whole[-1] else 4 * workers
        for _ in range(pieces):  # each goes to the worker that is free first
            heapq.heapreplace(loads, loads[0] + weight / pieces)
    return is_whole


@dataclass
class _OpenShard:
    """A shard that is being written."""

    shard: Shard
    folder: str  # for its file or its parts, and a local copy of its source
    items: Sequence[Item]
    weight: int
    items_done: int = 0
    parts: dict[int, WrittenPart] = field(default_factory=dict)  # by their first item's position
    done_by_part: dict[int, int] = field(default_factory=dict)  # numbers of items, likewise
    items_in_parts: int = 0  # that are finished
    bytes_flushed: int = 0  # of the streamed file

    @property
    def outline(self) -> Shard:
        """The shard without its items, which is all that assembling needs."""
        return replace(self.shard, items=None, duplicates={}, copies={})


class Scheduler:
    """Writes each shard as one task or, where workers would otherwise be idle, in parts.

    Shards are committed in this process's threads, so no worker waits for a sync or an upload.
    Workers that do not share this machine's disk write whole shards, and commit them too.
    """

    def __init__(self, context: Context, folder: OutputFolder) -> None:
        self._context, self._folder = context, folder
        self._runner = TaskRunner(context.pool, context.workers, on_retry=self._report_retry)
        self._threads = ThreadPoolExecutor(2 * max(2, context.workers))  # listing and committing
        self._seconds_per_item: float | None = None
        self._part_downloads = 0  # the fixed size of a part, if the reader downloads
        self.receipts: list[Receipt] = []

    def run(self, shards: Sequence[Shard]) -> None:
        """Write the shards. `receipts` lists the finished ones, even after an error."""
        try:
            if self._context.job.executor.optional.local:
                # Not in the output, which may be a mounted bucket, where each change is an upload.
                with work_folder(None) as progress_folder:
                    self._runner.run(self._local_tasks(shards, progress_folder))
            else:
                self._runner.run(self._remote_tasks(shards))
        finally:
            self._threads.shutdown(wait=False, cancel_futures=True)

    def _report_retry(self, error: BaseException) -> None:
        self._context.observer.warn(f"a worker died ({error}); its samples are tried one by one")

    def _on_committed(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        self._context.observer.shard_done(
            receipt.name, receipt.stats.records, receipt.stats.input_bytes, receipt.bytes
        )

    def _remote_tasks(self, shards: Sequence[Shard]) -> Iterator[Task]:
        """Yield one task for each shard."""
        job = self._context.job
        for shard in shards:
            run = partial(write_shard, job.pickled, job.versions, self._folder, shard.detached())
            yield Task(run, partial(self._on_shard_written, shard))

    def _on_shard_written(self, shard: Shard, receipt: Receipt) -> None:
        stats = receipt.stats
        self._context.observer.advance(shard.weight, stats.samples)
        self._on_committed(receipt)

    def _local_tasks(self, shards: Sequence[Shard], progress_folder: str) -> Iterator[Task]:
        """Yield a task for each whole shard, and for each part of the others."""
        weights = [shard.weight for shard in shards]
        later_weight, choices = sum(weights), choose_whole(weights, self._context.workers)
        if self._context.job.downloads and shards:
            counts, workers = [len(shard.items or ()) for shard in shards], self._context.workers
            least = min(_MIN_PART_DOWNLOADS, sum(counts) // workers)
            self._part_downloads = max(least, max(counts) // workers) + 1
        for state, whole in zip(self._open_shards(shards), choices, strict=True):
            later_weight -= state.weight
            count = len(state.items)
            later_items = later_weight * count // max(1, state.weight)
            fits_one_part = self._part_size(count, count + later_items) >= count
            if fits_one_part or (whole and count <= _MAX_WHOLE_ITEMS):
                progress = ProgressFile(os.path.join(progress_folder, state.shard.id))
                yield self._whole_task(state, progress)
            else:
                yield from self._part_tasks(state, later_items, progress_folder)

    def _whole_task(self, state: _OpenShard, progress: ProgressFile) -> Task:
        def poll() -> None:
            self._advance(state, progress.read())
            if not paths.is_url(self._folder.path):  # so that little is left for the final sync
                path = streamed_path(state.folder)
                state.bytes_flushed = start_writeback(path, state.bytes_flushed)

        on_result = partial(self._on_assembled, state)
        return Task(self._whole_call(state, progress), on_result, poll=poll, cancel=progress.cancel)

    def _whole_call(
        self, state: _OpenShard, progress: ProgressFile | None
    ) -> Callable[[bool], AssembledShard]:
        job, work = self._context.job.pickled, state.shard.work(state.items)
        return partial(write_whole_shard, job, state.outline, work, state.folder, progress)

    def _part_tasks(
        self, state: _OpenShard, later_items: int, progress_folder: str
    ) -> Iterator[Task]:
        """Yield one task for each part of a shard, sized by the speed of the parts so far."""
        start, job = 0, self._context.job.pickled
        while left := len(state.items) - start:
            chunk = list(state.items[start : start + self._part_size(left, left + later_items)])
            run = partial(write_part, job, state.shard.work(chunk), state.folder)
            task = Task(run, partial(self._on_part_written, state, start, len(chunk)))
            if self._part_downloads:  # such a part takes minutes
                progress = ProgressFile(os.path.join(progress_folder, f"{state.shard.id}#{start}"))
                poll = partial(self._poll_part, state, start, progress)
                task = task._replace(
                    run=partial(run, progress=progress), poll=poll, cancel=progress.cancel
                )
            yield task
            start += len(chunk)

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
        return _OpenShard(shard, folder, list_items(self._context.job, shard, folder), shard.weight)

    def _part_size(self, left_in_shard: int, left_in_job: int) -> int:
        """Return the number of items for the next part."""
        if self._part_downloads:
            return self._part_downloads
        if self._seconds_per_item is None:
            return _FIRST_PART_ITEMS
        is_quick = left_in_shard * self._seconds_per_item < _WHOLE_SHARD_SECONDS
        seconds = _WHOLE_SHARD_SECONDS if is_quick else _PART_SECONDS
        by_time = min(_MAX_PART_ITEMS, seconds / self._seconds_per_item)
        # Parts shrink towards the end of the job, so that all workers finish together.
        fair_share = left_in_job / (1.5 * self._context.workers)
        size = max(1, int(min(by_time, max(by_time / 64, fair_share))))
        return left_in_shard if left_in_shard < 1.5 * size else size

    def _advance(self, state: _OpenShard, items_done: int) -> None:
        """Show the progress of a shard. A retried task shows none until it has caught up."""
        if (count := items_done - state.items_done) > 0:
            state.items_done = items_done
            self._context.observer.advance(state.weight * count / len(state.items), count)

    def _poll_part(self, state: _OpenShard, start: int, progress: ProgressFile) -> None:
        state.done_by_part[start] = progress.read()
        self._advance(state, sum(state.done_by_part.values()))

    def _on_part_written(
        self, state: _OpenShard, start: int, count: int, part: WrittenPart
    ) -> None:
        state.done_by_part[start] = count
        state.items_in_parts += count
        self._advance(state, sum(state.done_by_part.values()))
        self._seconds_per_item = max(part.seconds / count, 1e-6)
        state.parts[start] = part
        if state.items_in_parts == len(state.items):
            parts = [part for _, part in sorted(state.parts.items())]
            run = partial(assemble_parts, self._context.job.pickled, state.outline, parts)
            # A worker that dies while assembling may have consumed parts, so start over.
            retry = self._whole_call(state, None)
            self._runner.follow_up(Task(run, partial(self._on_assembled, state), retry))

    def _on_assembled(self, state: _OpenShard, assembled: AssembledShard) -> None:
        self._advance(state, len(state.items))
        if not state.items:
            self._context.observer.advance(state.weight, 0)
        self._runner.watch(self._in_thread(self._commit, state, assembled), self._on_committed)

    def _commit(self, state: _OpenShard, assembled: AssembledShard) -> Receipt:
        receipt = commit_shard(self._folder, state.shard, assembled)
        shutil.rmtree(state.folder, ignore_errors=True)
        return receipt

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(copy_context().run, function, *arguments)
