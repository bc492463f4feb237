"""Keeps every worker busy until this rank's shards are committed."""

import os
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tfrecipes.base.errors import Error
from tfrecipes.base.limits import limits, using
from tfrecipes.contracts.conversion import size_of
from tfrecipes.engine.context import Context
from tfrecipes.engine.execution.parts import WrittenPart, write_part
from tfrecipes.engine.execution.tasks import ATTEMPTS, converter_for, workers_keep_dying
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import commit
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.engine.source.shards import list_records
from tfrecipes.storage.item import Item
from tfrecipes.storage.scratch import make_folder, scratch

_PART_SECONDS = 2  # short enough for smooth progress, long enough that joining costs little
_WHOLE_SHARD_SECONDS = 6  # parts are copied to be joined, so a quick shard is not cut
_FIRST_PART = 4  # items, until their cost is known
_LARGEST_PART = 20_000


def list_items(job: Job, shard: Shard, folder: str) -> Sequence[Item]:
    """A compressed or remote source gets a local copy in `folder`, which goes with the shard."""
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
    job: bytes, versions: dict[str, str], folder: OutputFolder, shard: Shard, isolated: bool
) -> Receipt:
    """A whole shard as one task, for a worker that may be on another machine."""
    make_folder(folder.scratch)
    work, unpickled = os.path.join(folder.scratch, os.urandom(8).hex()), converter_for(job).job
    _check_versions(unpickled, versions)
    try:
        items = list(list_items(unpickled, shard, work))
        part = write_part(job, shard.work(items), work, isolated)
        return commit(unpickled, folder, shard, [part])
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _check_versions(job: Job, expected: dict[str, str]) -> None:
    """Another version of a library may give other bytes."""
    for library, version in job.versions.items():
        if expected.get(library, version) != version:
            raise Error(
                f"{os.uname().nodename} has {library} {version}, and the job {expected[library]}",
                "install the same versions on every machine",
            )


@dataclass
class _Task:
    order: int
    run: Callable[[bool], Any]  # its argument is `isolated`
    done: Callable[[Any], None]
    attempts: int = 0


@dataclass
class _OpenShard:
    shard: Shard
    work: str
    items_left: int  # that no finished part covers
    parts: dict[int, WrittenPart] = field(default_factory=dict)  # by their first item


class Scheduler:
    """On this machine, workers share each shard in parts. Elsewhere, each takes whole shards."""

    def __init__(self, context: Context, folder: OutputFolder) -> None:
        self._context, self._folder = context, folder
        self._threads = ThreadPoolExecutor(2 * max(2, context.workers))  # listing and committing
        self._running: dict[Future[Any], _Task] = {}
        self._commits: set[Future[Receipt]] = set()
        self._errors: list[tuple[int, BaseException]] = []
        self._seconds_an_item: float | None = None
        self.receipts: list[Receipt] = []

    def run(self, shards: Sequence[Shard]) -> None:
        """After an error nothing new starts, but what is under way ends and is kept."""
        context = self._context
        local = context.job.executor.optional.local
        tasks = self._part_tasks(shards) if local else self._shard_tasks(shards)
        try:
            while True:
                room = 2 * size_of(context.pool, context.workers)
                while self._may_start(room) and (task := next(tasks, None)):
                    self._submit(task)
                if not self._running and not self._commits:
                    break
                for future in wait([*self._running, *self._commits], 5, FIRST_COMPLETED).done:
                    self._collect(future)
        finally:
            for future in self._running:
                future.cancel()
            self._threads.shutdown(wait=False, cancel_futures=True)
        if self._errors:
            raise min(self._errors, key=lambda error: error[0])[1]

    def _may_start(self, room: int) -> bool:
        # Slow commits hold the workers back, or unfinished files would fill the disk.
        return not self._errors and len(self._running) < room and len(self._commits) <= room

    def _submit(self, task: _Task) -> None:
        task.attempts += 1
        self._running[self._context.pool.submit(task.run, task.attempts > 1)] = task

    def _collect(self, future: Future[Any]) -> None:
        error = future.exception()
        task = self._running.pop(future, None)
        self._commits.discard(future)
        if error is None:
            (task.done if task else self._committed)(future.result())
        elif not task:
            self._errors.append((-1, error))
        elif not isinstance(error, BrokenExecutor):
            self._errors.append((task.order, error))
        elif task.attempts < ATTEMPTS:
            self._context.observer.warn(
                f"a worker died ({error}); its samples are tried one by one"
            )
            self._submit(task)
        else:
            self._errors.append((task.order, workers_keep_dying()))

    def _committed(self, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        self._context.observer.shard_done(receipt)

    def _shard_tasks(self, shards: Sequence[Shard]) -> Iterator[_Task]:
        def done(shard: Shard, receipt: Receipt) -> None:
            tally = receipt.tally
            self._context.observer.advance(shard.weight, tally.records + len(tally.rejects))
            self._committed(receipt)

        job = self._context.job
        for order, shard in enumerate(shards):
            run = partial(write_shard, job.pickled, job.versions, self._folder, shard.alone())
            yield _Task(order, run, partial(done, shard))

    def _part_tasks(self, shards: Sequence[Shard]) -> Iterator[_Task]:
        order, later = 0, sum(shard.weight for shard in shards)
        for shard, work, items in self._listed(shards):
            weight = shard.weight
            later -= weight
            state, start = _OpenShard(shard, work, len(items)), 0
            while True:
                to_come = len(items) - start + later * len(items) // max(1, weight)
                chunk = list(items[start : start + self._part_size(len(items) - start, to_come)])
                run = partial(write_part, self._context.job.pickled, shard.work(chunk), work)
                share = weight * len(chunk) / len(items) if items else weight
                yield _Task(order, run, partial(self._part_done, state, start, len(chunk), share))
                order, start = order + 1, start + len(chunk)
                if start == len(items):
                    break

    def _listed(self, shards: Sequence[Shard]) -> Iterator[tuple[Shard, str, Sequence[Item]]]:
        """Inflating and downloading run ahead of the workers, a few files at a time."""
        ahead: deque[tuple[Shard, str, Future[Sequence[Item]]]] = deque()
        waiting = deque(enumerate(shards))
        while waiting or ahead:
            while waiting and len(ahead) < max(2, self._context.workers // 2):
                number, shard = waiting.popleft()
                work = os.path.join(self._folder.scratch, str(number))
                ahead.append(
                    (shard, work, self._in_thread(list_items, self._context.job, shard, work))
                )
            shard, work, listing = ahead.popleft()
            if error := listing.exception():
                self._errors.append((2**63, error))
                return
            yield shard, work, listing.result()

    def _part_size(self, left_in_shard: int, to_come: int) -> int:
        if self._seconds_an_item is None:
            return _FIRST_PART
        quick = left_in_shard * self._seconds_an_item < _WHOLE_SHARD_SECONDS
        seconds = _WHOLE_SHARD_SECONDS if quick else _PART_SECONDS
        timed = min(_LARGEST_PART, seconds / self._seconds_an_item)
        # Parts shrink towards the end of the job, so that all workers finish together.
        size = max(1, int(min(timed, max(timed / 64, to_come / (1.5 * self._context.workers)))))
        return left_in_shard if left_in_shard < 1.5 * size else size

    def _part_done(
        self, state: _OpenShard, start: int, count: int, share: float, part: WrittenPart
    ) -> None:
        self._context.observer.advance(share, count)
        if count:
            self._seconds_an_item = max(part.seconds / count, 1e-6)
        state.parts[start] = part
        state.items_left -= count
        if state.items_left == 0:
            self._commits.add(self._in_thread(self._commit, state))

    def _commit(self, state: _OpenShard) -> Receipt:
        parts = [part for _, part in sorted(state.parts.items())]
        receipt = commit(self._context.job, self._folder, state.shard, parts)
        shutil.rmtree(state.work, ignore_errors=True)
        return receipt

    def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._threads.submit(copy_context().run, function, *arguments)
