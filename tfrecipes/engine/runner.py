"""Runs one job from its input to its manifest, and reports the result."""

import errno
import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tfrecipes.base.errors import Error, describe, plugin_errors
from tfrecipes.base.text import count, first_few, parse_size, redact
from tfrecipes.engine.context import Context, Observer, rank_of
from tfrecipes.engine.failures import report_downloads
from tfrecipes.engine.fitting import fit_job, start_job
from tfrecipes.engine.input_checks import (
    check_output_holds_no_input_shards,
    check_output_is_not_input,
)
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import finish_journals
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.ledger import ShardStats
from tfrecipes.engine.output.locks import work_folder
from tfrecipes.engine.planning import estimate
from tfrecipes.engine.planning.plan import plan_shards
from tfrecipes.engine.planning.preflight import (
    feature_changes,
    warn_before_run,
    warn_if_low_disk_space,
)
from tfrecipes.engine.previous import PreviousOutput, find_previous
from tfrecipes.engine.update import Update, UpdateCounts
from tfrecipes.engine.writing import WriteResult, write_dataset
from tfrecipes.model.manifest import TFRECORD
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.stored.foreign import describe_renames

_LONG_RUN = 16  # records


@dataclass(frozen=True)
class Result:
    """The counts, shards and warnings of a finished job. In a dry run, they are projections.

    Attributes:
        output: The output's folder or URL.
        records: The number of records in the finished shards.
        rejected: The number of bad samples that were skipped, and of those that a transform
            dropped.
        bytes: The size of the finished shards.
        input_bytes: The size of their samples in the input.
        seconds: How long the run took.
        quality: The quality as it was set, or as `budget` or `min_score` chose it.
        shards: The path of each finished shard.
        reused: How many of them an earlier run, or another rank, had finished.
        remaining: The shards that are still to come. Until then the folder has its old manifest, or
            none.
        warnings: Every warning of the run.
        dry_run: Whether this was a dry run, which writes nothing.
        bytes_error: In a dry run, the margin of error of `bytes`.
        added: In an update, the number of samples that the previous output lacks.
        changed: In an update, the number of samples whose image or annotations changed.
        removed: In an update, the number of samples that have left the input.
        kept: In an update, the number of samples that are unchanged.
    """

    output: str
    records: int
    rejected: int
    bytes: int
    input_bytes: int
    seconds: float
    quality: int | None
    shards: tuple[str, ...] = ()
    reused: int = 0
    remaining: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    dry_run: bool = False
    bytes_error: int = 0
    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0
    # The rest is for the command line's summary.
    _feature_changes: tuple[tuple[str, str, str], ...] = field(default=(), repr=False)
    _stats: ShardStats = field(default_factory=ShardStats, repr=False)
    _sampled: int = field(default=0, repr=False)  # the samples behind a projection
    _padding: str = field(default="", repr=False)  # why the container takes more disk space
    _converted: int = field(default=0, repr=False)  # samples that this very run read


def run_job(
    job: Job, source: Input, observer: Observer, after: Callable[[Context], None] | None = None
) -> Result:
    """Run a job on an input, or only project its result if `dry_run` is set.

    `after` is called with the fitted job's context at the end, while the workers are still there.
    Raises `ConfigError` for bad settings, `DataError` for bad input, and `Error` for the rest.
    """
    started, dry_run = time.perf_counter(), job.settings.dry_run
    output = paths.absolute(paths.normal(job.settings.output or ""))
    check_output_is_not_input(source, output)
    if (rank := rank_of(job)).source:
        observer.info(f"rank {rank.number} of {rank.world_size}, from {rank.source}")
    with explain_os_errors(output), work_folder(None if dry_run else output) as work:
        folder = OutputFolder(output, work)
        # First of all, since the job may read its class names from the folder.
        just_published = not dry_run and finish_journals(folder)
        with start_job(job, source, work, observer) as unfitted:
            redivided = ", before splits= applies" if job.settings.splits else ""
            observer.info(f"found {unfitted.listed.summary}{redivided}")
            if unfitted.shards and not dry_run:
                check_output_holds_no_input_shards(unfitted.shards, output, work)
            warn_before_run(unfitted)
            if dry_run:
                previous = find_previous(unfitted, folder)
                context = replace(unfitted, job=fit_job(unfitted, previous))
                result = _project_result(context, folder, previous)
            else:
                written = write_dataset(unfitted, folder, just_published=just_published)
                context, result = written.plan.context, _report_result(folder, written, started)
            if after:
                after(context)
            return result


def _report_result(folder: OutputFolder, written: WriteResult, started: float) -> Result:
    """Report the warnings in the shards' receipts, and return the job's result."""
    context, update, receipts = written.plan.context, written.plan.update, written.progress.receipts
    job, observer = context.job, context.observer
    total = ShardStats.sum(receipt.stats for receipt in receipts)
    size = sum(receipt.bytes for receipt in receipts)
    if job.settings.budget and size > parse_size(job.settings.budget):
        observer.warn("the output is over its budget: the sample misled (raise sample)")
    for message, times in total.notes.most_common():
        examples = total.examples[message]
        more = ", ..." if times > len(examples) else ""
        # Examples tell nothing about a note that applies to every sample.
        which = "" if more and times >= total.records else f" ({first_few(examples)}{more})"
        observer.report(message, f": {count(times, 'sample')}{which}")
    layout = {key: total.layout.get(key, "") for key in total.profile}
    for line in describe_renames(context.listed.roles, layout, job.container.optional.stored_names):
        observer.info(line)
    if written.progress.is_published:
        _review_names(context, folder, receipts)
        _warn_of_lost_sidecars(context, folder)
        runs = (r.stats.longest_run for r in receipts if _wants_shuffle(job, r.split))
        _warn_of_long_runs(context, folder, max(runs, default=1))
        if total.records and total.unmoved == total.records:
            for transform in job.transforms:
                if transform.optional.unmoved_warning:
                    observer.warn(transform.optional.unmoved_warning)
        if job.downloads:
            report_downloads(context, folder, written.plan.shards, receipts)
    return Result(
        output=redact(str(folder)),
        records=total.records,
        rejected=len(total.rejects),
        bytes=size,
        input_bytes=total.input_bytes,
        seconds=time.perf_counter() - started,
        quality=job.settings.quality,
        shards=tuple(redact(folder.at(receipt.name)) for receipt in receipts),
        reused=len(receipts) - len(written.receipts),
        remaining=tuple(written.progress.missing),
        warnings=tuple(observer.warnings),
        **(update.changes if update else UpdateCounts())._asdict(),
        _stats=total,
        _padding=job.container.optional.padding,
        _converted=sum(receipt.stats.samples for receipt in written.receipts),
    )


def _warn_of_lost_sidecars(context: Context, folder: OutputFolder) -> None:
    """Warn of the files beside someone else's shards that another container has no place for."""
    shards, container = context.shards, context.job.container.instance
    if not shards or any(shards.manifests.values()) or type(shards.container) is type(container):
        return
    read = context.job.sidecars.keys() & set(map(paths.name, context.listed.files_read))
    if lost := sorted(read - folder.sizes().keys()):
        context.observer.warn(f"the output has no place for the input's {first_few(lost)}")


def _wants_shuffle(job: Job, split: str) -> bool:
    return split == "train" if job.settings.shuffle is None else job.settings.shuffle


def _warn_of_long_runs(context: Context, folder: OutputFolder, longest_run: int) -> None:
    """Warn if so many records in a row come from one sample that they would fill a batch."""
    if longest_run >= _LONG_RUN:
        output = redact(str(folder))
        command = ["tfrecipes", f"input={output}", f"output={output}-shuffled", "shuffle=true"]
        if context.job.container.name != TFRECORD:
            command.append(f"container={context.job.container.name}")
        if context.job.settings.compression != "none":
            command.append(f"compression={context.job.settings.compression}")
        context.observer.warn(
            f"up to {longest_run:,} records in a row come from one image, so a reader that "
            f"shuffles little gets batches of one scene. To mix them, run: {shlex.join(command)}"
        )


def _review_names(context: Context, folder: OutputFolder, receipts: list[Receipt]) -> None:
    """Pass all sample names to each transform's `review_names`, and report its warnings."""
    for transform in context.job.transforms:
        if review := transform.optional.review_names:
            rows = (row for r in receipts for row in folder.read_ledger(r.ledger) or ())
            with plugin_errors(transform):
                warnings = list(review(row.identity.name or row.key for row in rows))
            for warning in warnings:
                context.observer.warn(warning)


def _project_result(
    context: Context, folder: OutputFolder, previous: PreviousOutput | None
) -> Result:
    """Return a dry run's result, extrapolated from a sample that is converted in memory."""
    settings, observer, changes = context.job.settings, context.observer, UpdateCounts()
    if previous:
        update = Update(context, previous)
        plan_shards(context, update.pin_splits)
        observer.info(update.summary())
        changes = update.changes
    sample = estimate.sample_input(context, settings.sample)
    projection = estimate.project_output(context, sample)
    changed_features, notes = feature_changes(context, sample.items)
    for message in notes:
        observer.report(message)
    splits = settings.splits or context.input_splits()
    if any(_wants_shuffle(context.job, split) for split in splits):
        _warn_of_long_runs(context, folder, projection.longest_run)
    if not paths.is_url(folder.path):
        warn_if_low_disk_space(observer, folder.path, projection.bytes + projection.error)
    return Result(
        output=redact(str(folder)),
        records=projection.records,
        rejected=projection.rejected,
        bytes=projection.bytes,
        input_bytes=projection.input_bytes,
        seconds=projection.seconds,
        quality=settings.quality,
        warnings=tuple(observer.warnings),
        dry_run=True,
        bytes_error=projection.error,
        **changes._asdict(),
        _sampled=projection.sampled,
        _feature_changes=changed_features,
    )


@contextmanager
def explain_os_errors(output: str) -> Iterator[None]:
    """Turn an `OSError` into an `Error` that says what to do."""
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
