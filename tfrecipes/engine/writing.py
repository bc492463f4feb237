"""Plans a job against its output folder, writes this rank's shards, and publishes them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count
from tfrecipes.engine.context import Context
from tfrecipes.engine.execution.items import locate
from tfrecipes.engine.output import rivals
from tfrecipes.engine.output.claim import Claim, claim, with_fingerprints
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.locks import lock_splits, publishing
from tfrecipes.engine.output.publish import Outcome, publish
from tfrecipes.engine.planning.plan import plan
from tfrecipes.engine.planning.preflight import require_disk_space
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.engine.scheduler import Scheduler
from tfrecipes.engine.update.update import Update
from tfrecipes.storage import paths
from tfrecipes.storage.store import is_same


class Written(NamedTuple):
    outcome: Outcome
    receipts: list[Receipt]  # of the shards that this very run wrote
    update: Update | None


def find_update(context: Context, contents: Contents) -> Update | None:
    """What `previous` or `update` asks for. With nothing to update yet, it is a first build."""
    settings, folder = context.job.settings, contents.folder
    if settings.previous and not is_same(settings.previous, folder.path):
        previous = Contents(
            OutputFolder(paths.absolute(paths.normal(settings.previous)), folder.scratch)
        )
        if not previous.manifest:
            hint = "name the folder of a finished job, which has a manifest.json"
            raise ConfigError(f"previous: {settings.previous} is no output of tfrecipes", hint)
        return Update(context, previous, in_place=False)
    if (settings.update or settings.previous) and contents.manifest:
        return Update(context, contents, in_place=True)
    return None


def write(context: Context, folder: OutputFolder, *, just_published: bool) -> Written:
    """`just_published`: this run has finished the publishing that an earlier one began."""
    contents = Contents(folder)
    update = find_update(context, contents)
    shards = with_fingerprints(context, contents, plan(context, update.hold if update else None))
    job = context.job
    _refuse_known_failures(context, shards)
    if update:
        context.observer.say(update.summary())
    splits = sorted({shard.split for shard in shards})
    with lock_splits(folder.path, splits, job.fingerprint, context.rank):
        with publishing(folder.path):
            contents = Contents(folder)  # planning takes time, and other ranks go on
        stale = rivals.stale_in(contents, shards)
        if stale and not (update and update.in_place):
            shards, update = _displace(context, contents, shards, update)
        afresh = job.settings.overwrite and contents.has_finished(splits)
        afresh = afresh and not (just_published and not stale)
        dropped = (
            update.splits.keys() - {s.split for s in shards}
            if update and update.in_place
            else set()
        )
        for split in sorted(dropped):
            context.observer.warn(f"the split {split} has no samples any more, and is removed")
        held = claim(context, contents, shards, dropped, afresh=afresh)
        todo = update.with_copies(held.todo) if update else held.todo
        if held.target != folder:
            require_disk_space(context, folder.path, todo)
        receipts = _convert(context, held, todo)
        return Written(publish(context, held), receipts, update)


def _displace(
    context: Context, contents: Contents, shards: list[Shard], update: Update | None
) -> tuple[list[Shard], Update | None]:
    """The plan that may take the place of shards that differ from it. Raises if there is none."""
    splits = {shard.split for shard in shards}
    stale = sorted({receipt.split for receipt in rivals.stale_in(contents, shards)})
    if context.job.settings.overwrite:
        for warning in _overwrite_warnings(context, contents, shards):
            context.observer.warn(warning)
        return shards, update
    if all(rivals.has_same_settings(contents.splits.get(split), context) for split in stale):
        if not contents.has_finished(splits):
            return shards, update
        if rivals.is_only_mended(context, contents, shards):
            if update or any(shard.items is None for shard in shards):
                return shards, update
            update = Update(context, contents, in_place=True)  # so that no sample changes its split
            return with_fingerprints(context, contents, plan(context, update.hold)), update
    raise rivals.refusal(context, contents, shards, stale[0])


def _overwrite_warnings(context: Context, contents: Contents, shards: list[Shard]) -> Iterator[str]:
    if moved := rivals.would_move(context, contents, shards):
        yield f"{moved}: to keep each in its split, stop and use update=true in place of overwrite"
    splits = {shard.split for shard in shards}
    replaced = {record.job for name, record in contents.splits.items() if name in splits}
    for name, other in contents.splits.items():
        if name not in splits and other.job in replaced and name in (other.config["splits"] or ()):
            yield (
                f"the old split {name} stays in {contents.folder}, but was drawn together with one "
                "that is replaced, so they may now share samples: use an empty folder"
            )


def _refuse_known_failures(context: Context, shards: Sequence[Shard]) -> None:
    """What the listing already shows, such as a missing label, must not stop a job hours later."""
    table = context.table
    if context.job.settings.on_error == "skip" or context.shards or not (table and table.failures):
        return
    planned = {
        p for shard in shards if shard.items is not None for p in shard.items.positions.tolist()
    }
    if bad := [table.at(position) for position in table.failures if position in planned]:
        first = min(bad, key=lambda item: (len(item.key), item.key))
        skip = f"add on_error=skip to leave out {count(len(bad), 'such sample')}"
        hint = "; or ".join(filter(None, [first.data.hint, skip]))
        raise DataError(f"{locate(context.job, first)}: {first.data.message}", hint)


def _convert(context: Context, held: Claim, todo: Sequence[Shard]) -> list[Receipt]:
    scheduler = Scheduler(context, held.target)
    context.observer.start(sum(shard.weight for shard in todo))
    try:
        scheduler.run(todo)
    except DataError as error:
        if kept := len(held.mine) - len(todo) + len(scheduler.receipts):
            reuse = f"{count(kept, 'finished shard')} will be reused"
            raise DataError(error.message, "; ".join(filter(None, [error.hint, reuse]))) from error
        raise
    finally:
        context.observer.stop()
    return scheduler.receipts
