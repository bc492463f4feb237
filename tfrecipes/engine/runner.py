"""Runs one job from its input to its manifest."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from tfrecipes.base.errors import Error, describe
from tfrecipes.base.text import count, parse_size, redact, some
from tfrecipes.engine.context import Context, asking, rank_of
from tfrecipes.engine.job import Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.opening import open_context
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.journal import finish_journals
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning import estimate
from tfrecipes.engine.planning.plan import plan
from tfrecipes.engine.planning.preflight import (
    feature_changes,
    warn_before_run,
    warn_if_low_disk_space,
    with_fitted_container,
)
from tfrecipes.engine.planning.quality import with_chosen_quality
from tfrecipes.engine.result import Result
from tfrecipes.engine.source.checks import (
    check_output_holds_no_input_shards,
    check_output_is_not_input,
)
from tfrecipes.engine.update.update import Update
from tfrecipes.engine.writing import Written, find_update, write
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input


def run_job(
    job: Job, source: Input, observer: Observer, after: Callable[[Context], None] | None = None
) -> Result:
    """`after` is called once the job is done, while its workers are still there."""
    started = time.perf_counter()
    output = paths.absolute(paths.normal(job.settings.output or ""))
    check_output_is_not_input(source, output)
    if (rank := rank_of(job)).source:
        observer.say(f"rank {rank.number} of {rank.world_size}, from {rank.source}")
    dry = job.settings.dry_run
    with _explaining_failures(output), work_folder(None if dry else output) as work:
        folder = OutputFolder(output, work)
        # First of all, since the job may read its class names from the folder.
        just_published = not dry and finish_journals(folder)
        with open_context(job, source, work, observer) as context:
            if context.shards and not dry:
                check_output_holds_no_input_shards(context.shards, output, work)
            warn_before_run(context)
            context.job = with_fitted_container(context)
            context.job = with_chosen_quality(context)
            if dry:
                result = _projected(context, folder)
            else:
                written = write(context, folder, just_published=just_published)
                result = _result(context, folder, written, started)
            if after:
                after(context)
            return result


def _result(context: Context, folder: OutputFolder, written: Written, started: float) -> Result:
    job, observer = context.job, context.observer
    receipts, missing, is_published = written.outcome
    total = Tally.sum(receipt.tally for receipt in receipts)
    size = sum(receipt.bytes for receipt in receipts)
    if job.settings.budget and size > parse_size(job.settings.budget):
        observer.warn("the output is over its budget: the sample misled (raise sample)")
    for message, times in total.notes.most_common():
        examples = total.examples[message]
        more = ", ..." if times > len(examples) else ""
        observer.warn(f"{message}: {count(times, 'sample')} ({some(examples)}{more})")
    if is_published:
        _review_names(context, folder, receipts)
    own = Tally.sum(receipt.tally for receipt in written.receipts)
    result = Result(
        redact(str(folder)),
        total.records,
        len(total.rejects),
        size,
        total.input_bytes,
        time.perf_counter() - started,
        job.settings.quality,
        tuple(redact(folder.at(receipt.name)) for receipt in receipts),
        len(receipts) - len(written.receipts),
        tuple(missing),
        tuple(observer.warnings),
        _tally=total,
        _padding=context.job.container.optional.padding,
        _converted=own.records + len(own.rejects),
    )
    return _with_changes(result, written.update)


def _with_changes(result: Result, update: Update | None) -> Result:
    return replace(result, **update.changes._asdict()) if update else result


def _review_names(context: Context, folder: OutputFolder, receipts: list[Receipt]) -> None:
    for transform in context.job.transforms:
        if review := transform.optional.review_names:
            names = (e.name or e.key for receipt in receipts for e in folder.entries(receipt) or ())
            for warning in asking(transform, lambda: list(review(names))):  # noqa: B023
                context.observer.warn(warning)


def _projected(context: Context, folder: OutputFolder) -> Result:
    settings = context.job.settings
    update = (
        find_update(context, Contents(folder)) if settings.update or settings.previous else None
    )
    if update:
        plan(context, update.hold)
        context.observer.say(update.summary())
    sample = estimate.sample_input(context, settings.sample)
    projection = estimate.project(context, sample)
    fates, notes = feature_changes(context, sample.items)
    for message in notes:
        context.observer.warn(message)
    if not paths.is_url(folder.path):
        warn_if_low_disk_space(context.observer, folder.path, projection.bytes + projection.error)
    result = Result(
        redact(str(folder)),
        projection.records,
        projection.rejected,
        projection.bytes,
        projection.input_bytes,
        projection.seconds,
        settings.quality,
        warnings=tuple(context.observer.warnings),
        dry_run=True,
        bytes_error=projection.error,
        _sampled=projection.sampled,
        _fates=fates,
    )
    return _with_changes(result, update)


@contextmanager
def _explaining_failures(output: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            hint = "free some space and run the same command again: finished shards are kept"
        elif error.errno in (errno.EROFS, errno.EACCES, errno.EPERM):
            hint = "choose an output that you can write to"
        else:
            hint = "run the same command again: finished shards are kept"
        path = os.fsdecode(error.filename) if isinstance(error.filename, str | bytes) else output
        path = output if paths.is_within(path, output) else path
        raise Error(f"{paths.shown(path)}: {describe(error)}", hint) from error
