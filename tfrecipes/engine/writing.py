"""Plans a job against its output folder, writes this rank's shards, and publishes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import count
from tfrecipes.engine.conflicts import (
    check_folder,
    different_job_error,
    files_read_from,
    only_rejected_inputs_changed,
    warn_before_overwrite,
)
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.items import locate
from tfrecipes.engine.failures import EarlierResults
from tfrecipes.engine.fitting import fit_job
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.output.commit import save_upload_stamp
from tfrecipes.engine.output.folder import (
    FolderContents,
    OutputFolder,
    Receipt,
    crc32c_of,
    infer_draw,
)
from tfrecipes.engine.output.ledger import LedgerRow
from tfrecipes.engine.output.locks import lock_splits, publishing_lock
from tfrecipes.engine.output.provenance import add_fingerprints, is_same_job, new_split_state
from tfrecipes.engine.output.publish import JobProgress, Publication, publish
from tfrecipes.engine.output.reuse import ExistingShards, WriteDecision, WriteRequest, plan_writes
from tfrecipes.engine.planning.plan import plan_shards
from tfrecipes.engine.planning.preflight import require_disk_space
from tfrecipes.engine.previous import PreviousOutput, find_previous
from tfrecipes.engine.scheduler import Scheduler
from tfrecipes.engine.settings import DRAW_SETTINGS
from tfrecipes.engine.update import Update
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads, store_for


class Plan(NamedTuple):
    """A fitted job's context, its planned shards, and its incremental update, if any."""

    context: Context
    shards: list[Shard]
    update: Update | None

    @property
    def splits(self) -> list[str]:
        return sorted({shard.split for shard in self.shards})

    @property
    def updates_in_place(self) -> bool:
        return self.update is not None and self.update.previous.in_place


class WriteResult(NamedTuple):
    """The plan that a run followed, the job's progress, and the shards that the run wrote."""

    plan: Plan
    progress: JobProgress
    receipts: list[Receipt]  # of the shards that this very run wrote


def write_dataset(context: Context, folder: OutputFolder, *, just_published: bool) -> WriteResult:
    """Fit and plan the context's job, write the shards that this rank lacks, and publish them.

    `just_published` says that this run has finished the publishing that an earlier one began.
    Raises `ConfigError` if the folder holds something that the job may not replace.
    """
    plan = _make_plan(context, FolderContents(folder), find_previous(context, folder))
    _check_known_failures(plan)
    if plan.update:
        context.observer.info(plan.update.summary())
    with lock_splits(folder.path, plan.splits, plan.context.job.fingerprint, context.rank):
        with publishing_lock(folder.path):  # planning takes time, and other ranks go on
            contents, stage = FolderContents(folder), FolderContents(folder.stage)
        decision = _decide(plan, contents, stage, just_published)
        if decision.action == "update":
            plan = _make_plan(
                context, contents, PreviousOutput.for_job(context, contents, in_place=True)
            )
            decision = _decide(plan, contents, stage, just_published)
        if decision.action == "refuse":
            raise different_job_error(plan.context, contents, plan.shards, decision.stale)
        if decision.stale and context.job.settings.overwrite and not plan.updates_in_place:
            warn_before_overwrite(plan.context, contents, plan.shards)

        publication = _plan_publication(plan, contents, decision)
        check_folder(plan.context, contents, publication)
        todo = _find_unfinished(plan.context, publication.rank_shards, decision, contents, stage)
        if todo or not decision.use_stage:
            _prepare_target(stage if decision.use_stage else contents, publication, todo)
        if plan.update:
            todo = plan.update.add_copies(todo)
        if decision.use_stage:
            require_disk_space(plan.context, folder.path, todo)
        receipts = _write_shards(plan.context, publication, todo)
        return WriteResult(plan, publish(plan.context, publication), receipts)


def _make_plan(context: Context, contents: FolderContents, previous: PreviousOutput | None) -> Plan:
    context = replace(context, job=fit_job(context, previous))
    update = Update(context, previous) if previous else None
    shards = plan_shards(context, update.pin_splits if update else None)
    return Plan(context, add_fingerprints(context, contents.splits, shards), update)


def _check_known_failures(plan: Plan) -> None:
    """Raise before writing if listing already found a bad item, such as one with no label."""
    context, table = plan.context, plan.context.listed.table
    if context.job.settings.on_error == "skip" or context.shards or not (table and table.failures):
        return
    runs = (shard.items.positions.tolist() for shard in plan.shards if shard.items is not None)
    planned = {position for run in runs for position in run}
    if bad := [table.at(position) for position in table.failures if position in planned]:
        first = min(bad, key=lambda item: (len(item.key), item.key))
        skip = f"add on_error=skip to leave out {count(len(bad), 'such sample')}"
        if context.listed.may_be_misread:  # what is left would be wrong too
            skip = "see the warnings above, which show that the input is misread"
        raise first.data.at(locate(context.job, first)).with_hint(first.data.hint, skip)


def _decide(
    plan: Plan, contents: FolderContents, stage: FolderContents, just_published: bool
) -> WriteDecision:
    """Gather the facts that `plan_writes` needs, and return its decision."""
    context, splits, update = plan.context, plan.splits, plan.update
    planned = {shard.id: shard.fingerprint for shard in plan.shards}

    def present(place: FolderContents) -> list[Receipt]:
        return [r for r in place.receipts.values() if r.split in splits and r.name in place.sizes]

    differing = {r.split for r in present(contents) if planned.get(r.id) != r.fingerprint}
    existing = ExistingShards(
        shards={receipt.id: receipt.fingerprint for receipt in present(contents)},
        staged={receipt.id: receipt.fingerprint for receipt in present(stage)},
        has_manifest=contents.manifest is not None,
        is_finished=contents.has_finished(splits),
        is_same_job=all(is_same_job(contents.splits.get(split), context) for split in differing),
        only_rejected_inputs_changed=lambda: only_rejected_inputs_changed(
            context, contents, plan.shards
        ),
    )
    request = WriteRequest(
        overwrite=context.job.settings.overwrite,
        update="in place" if plan.updates_in_place else "from elsewhere" if update else None,
        has_untracked_inputs=update is not None and update.has_untracked_inputs,
        keeps_shards=any(shard.items is None for shard in plan.shards),
        just_published=just_published,
    )
    return plan_writes(existing, planned, request)


def _plan_publication(plan: Plan, contents: FolderContents, decision: WriteDecision) -> Publication:
    context, folder, rank = plan.context, contents.folder, plan.context.rank
    dropped = (
        set(plan.update.splits) - set(plan.splits)
        if plan.update and plan.updates_in_place
        else set()
    )
    for split in sorted(dropped):
        context.observer.warn(f"the split {split} has no samples any more, and is removed")
    states = {
        split: new_split_state(
            context, split, plan.shards, contents.splits.get(split), _draw_settings(plan, split)
        )
        for split in plan.splits
    }
    return Publication(
        folder=folder,
        target=folder.stage if decision.use_stage else folder,
        shards=plan.shards,
        rank_shards=plan.shards[rank.number :: rank.world_size],
        states=states,
        dropped=dropped,
        history=_new_history(plan, contents),
        force_rewrite=decision.force_rewrite,
        files_read=files_read_from(context, folder),
    )


def _draw_settings(plan: Plan, split: str) -> dict[str, Any] | None:
    """Return the settings to store as a split's draw, or None if the input gives the split."""
    config = plan.context.job.config
    is_pinned = plan.update and split in plan.update.pinned_splits
    if is_pinned and split not in plan.context.input_splits():
        return {name: config[name] for name in DRAW_SETTINGS}
    return infer_draw(split, config)


def _new_history(plan: Plan, contents: FolderContents) -> Mapping[str, Sequence[LedgerRow]]:
    """Return the rows of removed samples to store for each split. An overwrite clears them."""
    history: dict[str, Sequence[LedgerRow]] = {}
    if plan.context.job.settings.overwrite:
        others = contents.splits.keys() - set(plan.splits)
        history = dict.fromkeys(contents.folder.splits_with_history() - others, ())
    return {**history, **(plan.update.history if plan.update else {})}


def _find_unfinished(
    context: Context,
    shards: Sequence[Shard],
    decision: WriteDecision,
    contents: FolderContents,
    stage: FolderContents,
) -> list[Shard]:
    """Return the shards that are missing or damaged, or whose rejected samples now convert."""

    def intact_receipt(shard: Shard) -> Receipt | None:
        for place, ids in ((stage, decision.reuse_staged), (contents, decision.reuse)):
            if shard.id in ids:
                receipt = place.receipts[shard.id]
                if _is_intact(place, receipt):
                    return receipt
                where = f"{place.folder}/{receipt.name}"
                context.observer.warn(f"{where} has been damaged, and is written again")
        return None

    job, todo = context.job, []
    for shard, receipt in zip(shards, in_threads(intact_receipt, shards), strict=True):
        if receipt and job.downloads and job.settings.on_error == "skip":
            # An interrupted job is finished first. A retry goes to the stage, beside its source.
            may_retry = decision.use_stage and shard.id not in decision.reuse_staged
            if may_retry and receipt.temporary_failures:
                todo.append(replace(shard, copies=EarlierResults(job, contents.folder, receipt)))
        elif receipt is None or _should_retry(context, shard, receipt.skipped_keys):
            todo.append(shard)
    return todo


def _is_intact(contents: FolderContents, receipt: Receipt) -> bool:
    """Return whether a shard has its size, its checksum and its side files."""
    folder = contents.folder
    has_side_files = all(map(folder.exists, receipt.side_files or ()))
    if contents.sizes[receipt.name] != receipt.bytes or not has_side_files:
        return False
    store, path = store_for(folder.path), folder.at(receipt.name)
    if receipt.stamp and (receipt.bytes, receipt.stamp) == tuple(store.stat(path)):
        return True
    with store.open_file(path) as stream:
        is_intact = crc32c_of(stream) == receipt.crc32c
    if is_intact:
        save_upload_stamp(folder, receipt)
    return is_intact


def _should_retry(context: Context, shard: Shard, rejected: set[str]) -> bool:
    """Try a shard's rejected samples again, and return whether the shard would now differ."""
    if not rejected or context.job.settings.on_error == "fail":
        return bool(rejected)
    items = context.shards.records(shard.source) if context.shards and shard.source else shard.items
    retried = [item for item in items or () if item.key in rejected]
    results = context.map(_try_converting, retried)
    return len(retried) < len(rejected) or any(not isinstance(r, DataError) for r in results)


def _try_converting(converter: Converter, item: Item) -> None:
    converter.convert(item)


def _prepare_target(target: FolderContents, publication: Publication, todo: list[Shard]) -> None:
    """Remove the shards that are in the way, and store the states of the job's splits.

    A rank removes no planned shard but its own, since another rank may just have written it.
    """
    planned, to_write = {s.id for s in publication.shards}, {shard.id for shard in todo}
    for id, receipt in target.receipts.items():
        if id in to_write or (receipt.split in publication.states and id not in planned):
            for name in receipt.files:
                target.folder.remove(name)
    for split, state in publication.states.items():
        if not state.has_same_plan(target.splits.get(split)):
            target.folder.write(state.path, state.to_json())


def _write_shards(context: Context, publication: Publication, todo: list[Shard]) -> list[Receipt]:
    if context.job.downloads:
        context = replace(context, job=replace(context.job, download_mode="once"))
    scheduler = Scheduler(context, publication.target)
    context.observer.start(sum(shard.weight for shard in todo))
    try:
        scheduler.run(todo)
    except DataError as error:
        if finished := len(publication.rank_shards) - len(todo) + len(scheduler.receipts):
            reuse = f"{count(finished, 'finished shard')} will be reused"
            raise error.with_hint(f"{error.hint}; {reuse}" if error.hint else reuse) from error
        raise
    finally:
        context.observer.stop()
    return scheduler.receipts
