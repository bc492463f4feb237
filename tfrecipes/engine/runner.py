"""Runs one job from its input to its manifest."""

import errno
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from tfrecipes.base.errors import ConfigError, DataError, Error, describe
from tfrecipes.base.text import count, format_size, parse_size, redact, some
from tfrecipes.engine.context import Context, open_context, rank_of
from tfrecipes.engine.execution.scheduler import Scheduler
from tfrecipes.engine.execution.tasks import locate
from tfrecipes.engine.job import Job
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.output import manifest
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.output.locks import clear_abandoned, lock_splits, work_folder
from tfrecipes.engine.output.resume import claim
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning import estimate
from tfrecipes.engine.planning.plan import Shard, plan
from tfrecipes.engine.planning.quality import with_chosen_quality
from tfrecipes.engine.planning.warnings import warn_before_run
from tfrecipes.engine.result import Result
from tfrecipes.storage import paths
from tfrecipes.storage.identity import canonical
from tfrecipes.storage.input import Input


def run_job(
    job: Job, source: Input, observer: Observer, after: Callable[[Context], None] | None = None
) -> Result:
    """`after` is called once the job is done, while its workers are still there."""
    started = time.perf_counter()
    output = paths.absolute(paths.normal(job.settings.output or ""))
    keep_apart(source, output)
    if (rank := rank_of(job)).source:
        observer.say(f"rank {rank.number} of {rank.world_size}, from {rank.source}")
    dry = job.settings.dry_run
    with (
        _explaining_failures(output),
        work_folder(None if dry else output) as work,
        open_context(job, source, work, observer) as context,
    ):
        _keep_shards_apart(context, output)
        warn_before_run(context)
        context.job = with_chosen_quality(context)
        if dry:
            result = _projected(
                context, estimate.sample_input(context, job.settings.sample), output
            )
        else:
            result = _write(context, OutputFolder(output, work), started)
        if after:
            after(context)
        return result


def keep_apart(source: Input, output: str) -> None:
    real = canonical(output)
    # A glob that matches the output would read it on the next run.
    globs = [
        paths.absolute(given) for given in source.given if paths.absolute(given) not in source.paths
    ]
    for path in (*source.paths, *globs):
        if paths.is_within(real, canonical(path)) or (path in globs and fnmatchcase(output, path)):
            raise ConfigError(
                f"the output {paths.shown(output)} is, or is inside, the input {paths.shown(path)}",
                "choose an output beside the input, which is never changed",
            )


def _keep_shards_apart(context: Context, output: str) -> None:
    for shard in context.shards.files if context.shards else ():
        folders = (
            canonical(paths.parent(shard.file.path)),
            paths.parent(canonical(shard.file.path)),
        )
        if canonical(output) in folders:
            raise ConfigError(
                f"the output {paths.shown(output)} is the folder of the input {shard.file.name}",
                "choose another output: the input is never overwritten",
            )


def _write(context: Context, folder: OutputFolder, started: float) -> Result:
    job, observer = context.job, context.observer
    shards = plan(context)
    if job.settings.on_error == "fail" and context.listed:
        _refuse_known_failures(job, shards)
    own_splits = sorted({shard.split for shard in shards})
    with lock_splits(folder.path, own_splits, job.fingerprint, context.rank):
        todo = claim(context, folder, shards)
        scheduler = Scheduler(context, folder)
        observer.start(sum(shard.weight for shard in todo))
        try:
            scheduler.run(todo)
        except DataError as error:
            mine = len(shards[context.rank.number :: context.rank.world_size])
            if kept := mine - len(todo) + len(scheduler.receipts):
                reuse = f"{count(kept, 'finished shard')} will be reused"
                raise DataError(
                    error.message, "; ".join(filter(None, [error.hint, reuse]))
                ) from error
            raise
        finally:
            observer.stop()
        splits, finished, missing = manifest.finished_shards(folder)
        receipts = [receipt for receipt in finished if receipt.split in own_splits]
        total = Tally.sum(receipt.tally for receipt in receipts)
        if not missing:
            for warning in manifest.publish(folder, splits, finished, job.container.optional):
                observer.warn(warning)
            clear_abandoned(os.path.dirname(folder.scratch), any_host=not paths.is_url(folder.path))
    size = sum(receipt.bytes for receipt in receipts)
    if not missing and not total.records and any(r["kind"] == "error" for r in total.rejects):
        first = total.rejects[0]
        hint = f"{folder}/{manifest.REJECTS} lists them all"
        raise DataError(f"every sample was rejected; {first['source']}: {first['reason']}", hint)
    if job.settings.budget and size > parse_size(job.settings.budget):
        observer.warn("the output is over its budget: the sample misled (raise sample)")
    notes = [
        f"{message}: {count(times, 'sample')} ({some(total.examples[message])}"
        f"{', ...' if times > len(total.examples[message]) else ''})"
        for message, times in total.notes.most_common()
    ]
    for message in notes:
        observer.warn(message)
    written = Tally.sum(receipt.tally for receipt in scheduler.receipts)
    return Result(
        redact(str(folder)),
        total.records,
        len(total.rejects),
        size,
        total.input_bytes,
        time.perf_counter() - started,
        job.settings.quality,
        tuple(redact(folder.at(receipt.name)) for receipt in receipts),
        len(receipts) - len(scheduler.receipts),
        tuple(missing),
        tuple(observer.warnings),
        _tally=total,
        _converted=written.records + len(written.rejects),
    )


def _refuse_known_failures(job: Job, shards: list[Shard]) -> None:
    """What the listing already shows, such as a missing label, must not stop a job hours later."""
    bad = [i for shard in shards for i in shard.items or () if isinstance(i.data, DataError)]
    if bad:
        first = min(bad, key=lambda item: (len(item.key), item.key))
        skip = f"add on_error=skip to leave out {count(len(bad), 'such sample')}"
        hint = "; or ".join(filter(None, [first.data.hint, skip]))
        raise DataError(f"{locate(job, first)}: {first.data.message}", hint)


def _projected(context: Context, sample: estimate.InputSample, output: str) -> Result:
    projection = estimate.project(context, sample)
    if not paths.is_url(output):
        warn_if_short_of_room(context.observer, output, projection.bytes + projection.error)
    return Result(
        redact(paths.shown(output)),
        projection.records,
        projection.rejected,
        projection.bytes,
        projection.input_bytes,
        projection.seconds,
        context.job.settings.quality,
        warnings=tuple(context.observer.warnings),
        dry_run=True,
        bytes_error=projection.error,
        _sampled=projection.sampled,
    )


def warn_if_short_of_room(observer: Observer, output: str, needed: int) -> None:
    while not os.path.exists(output):
        output = os.path.dirname(output)
    if needed > (free := shutil.disk_usage(output).free):
        observer.warn(
            f"the disk is too small: {format_size(free)} free, {format_size(needed)} needed"
        )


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
