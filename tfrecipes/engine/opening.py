"""Starts a job's workers and lists its input."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from tfrecipes.base.limits import limits, using
from tfrecipes.base.notes import collecting
from tfrecipes.base.processes import usable_cores
from tfrecipes.contracts.conversion import size_of, with_formats_of
from tfrecipes.engine.context import Context, asking, rank_of
from tfrecipes.engine.job import Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.source.listing import list_input
from tfrecipes.storage.file import files_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.local import scratch


@contextlib.contextmanager
def open_context(job: Job, source: Input, folder: str, observer: Observer) -> Iterator[Context]:
    rank, workers = rank_of(job), job.settings.workers
    workers = workers if isinstance(workers, int) else usable_cores(rank.on_host)
    with contextlib.ExitStack() as stack:
        stack.enter_context(using(scratch, folder))
        stack.enter_context(using(limits, job.settings.limits))
        stack.enter_context(with_formats_of(job.codec.instance))
        opened = asking(job.executor, lambda: job.executor.instance.open(workers))
        pool = asking(job.executor, lambda: stack.enter_context(opened))
        job = replace(job, scratch=folder)
        context = Context(job, source, pool, size_of(pool, workers), rank, folder, observer)
        with collecting() as notes, using(files_read, context.files_read):
            list_input(context)
        for message in notes:
            observer.warn(message)
        yield context
