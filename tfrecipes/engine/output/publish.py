"""Moves a job's shards into place and writes the manifest, once all ranks have finished."""

import filecmp
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.engine.context import Context
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.output.commit import (
    Journal,
    apply_journal,
    finish_journals,
    foreign_files_error,
    save_upload_stamp,
)
from tfrecipes.engine.output.description import (
    ExistingDescription,
    describe_dataset,
    find_description,
    text_digest,
)
from tfrecipes.engine.output.folder import (
    FolderContents,
    OutputFolder,
    Receipt,
    SplitState,
    history_path,
)
from tfrecipes.engine.output.ledger import LedgerRow, ShardStats, encode_ledger
from tfrecipes.engine.output.locks import clear_abandoned, publishing_lock
from tfrecipes.model.manifest import MANIFEST, PRIVATE, REJECTS
from tfrecipes.storage import paths
from tfrecipes.storage.store import in_threads


@dataclass(frozen=True)
class Publication:
    """The shards, split states and history that a job publishes, and the splits it removes."""

    folder: OutputFolder
    target: OutputFolder  # where new shards go: the folder itself, or its stage
    shards: Sequence[Shard]
    rank_shards: Sequence[Shard]  # this rank's share
    states: Mapping[str, SplitState]  # of the job's splits
    dropped: set[str]  # old splits that have no samples any more
    history: Mapping[str, Sequence[LedgerRow]]  # of the splits whose history is replaced
    force_rewrite: bool  # rewrite even the shards whose fingerprints match
    files_read: set[str]  # the folder's files that the job has read, which must stay

    def other_splits(self, contents: FolderContents) -> dict[str, SplitState]:
        """Return the folder's splits that the job neither writes nor removes."""
        replaced = self.states.keys() | self.dropped
        return {name: state for name, state in contents.splits.items() if name not in replaced}


class JobProgress(NamedTuple):
    """The finished and missing shards of a job, over all its ranks."""

    receipts: list[Receipt]  # of its finished shards
    missing: list[str]  # the ids of the shards that the folder still lacks
    is_published: bool


def publish(context: Context, publication: Publication) -> JobProgress:
    """Publish the job's shards if all are written, and return the progress either way.

    Raises `DataError` if every sample was rejected, and `ConfigError` for a file in the way.
    """
    folder = publication.folder
    with publishing_lock(folder.path):
        finish_journals(folder)
        staged = _staged_receipts(publication)
        contents = FolderContents(folder)
        # If this rank's shards have left the stage, another rank has published them all.
        is_pending = any(shard.id in staged for shard in publication.rank_shards)
        receipts, missing = [], []
        for shard in publication.shards:
            receipt = staged.get(shard.id)
            if not receipt and not (publication.force_rewrite and is_pending):
                receipt = contents.finished_receipt(shard.id, shard.fingerprint)
            if receipt:
                receipts.append(receipt)
            else:
                missing.append(shard.id)
        # A rank that has no shards leaves a forced rewrite to those that have.
        if missing or (publication.force_rewrite and staged and not publication.rank_shards):
            return JobProgress(receipts, missing, is_published=False)
        if staged:
            _check_not_all_rejected(receipts, "the old dataset stays")
        journal, missing = _plan_journal(context, publication, contents, receipts, staged)
        if journal:
            apply_journal(folder, journal)
            in_threads(lambda r: save_upload_stamp(folder, r), staged.values(), folder.threads)
    if not missing:
        work = os.path.dirname(folder.scratch)
        clear_abandoned(work, any_host=not paths.is_url(folder.path))
        _check_not_all_rejected(receipts, f"{folder}/{REJECTS} lists them all")
    return JobProgress(receipts, missing, is_published=True)


def _staged_receipts(publication: Publication) -> dict[str, Receipt]:
    if publication.target == publication.folder:
        return {}
    stage = FolderContents(publication.target)
    receipts = (stage.finished_receipt(s.id, s.fingerprint) for s in publication.shards)
    return {receipt.id: receipt for receipt in receipts if receipt}


def _plan_journal(
    context: Context,
    publication: Publication,
    contents: FolderContents,
    receipts: list[Receipt],
    staged: Mapping[str, Receipt],
) -> tuple[Journal | None, list[str]]:
    """Return the journal, or None if nothing changes, and the unfinished shards of other splits.

    The description files wait until there are no such shards.
    """
    job, folder = context.job, publication.folder
    replaced = publication.states.keys() | publication.dropped
    others = publication.other_splits(contents)
    other_receipts, missing = contents.progress(others)
    states = dict(sorted({**others, **publication.states}.items()))
    for name, state in publication.states.items():
        if not staged and state.has_same_plan(contents.splits.get(name)):
            states[name] = contents.splits[name]  # so that all ranks write the same manifest
    dataset = sorted([*other_receipts, *receipts], key=lambda receipt: receipt.split)
    texts = {} if missing else describe_dataset(states, dataset, job.container.optional)
    description = find_description(contents, job)

    old_files = [n for r in contents.receipts.values() if r.split in replaced for n in r.files]
    new_files = {name for receipt in dataset for name in receipt.files} | texts.keys()
    moves = [name for receipt in staged.values() for name in reversed(receipt.files)]
    _check_nothing_foreign(contents, {*old_files, *description.names}, moves, texts)
    obsolete = [*old_files, *sorted(description.unedited - publication.files_read)]
    removes = [name for name in obsolete if name not in new_files]
    removes += [contents.splits[n].path for n in publication.dropped if n in contents.splits]
    writes = {
        s.path: to_text(s.to_json()) for n, s in states.items() if s != contents.splits.get(n)
    }
    for split, rows in publication.history.items():
        path, data = history_path(split), encode_ledger(rows)
        if rows and folder.read(path) != data:
            writes[path] = to_text(data)
        elif not rows and folder.exists(path):
            removes.append(path)
    if not (moves or removes or writes) and (missing or _is_manifest_current(contents, dataset)):
        return None, missing

    stage = publication.target.path.removeprefix(folder.path + "/")
    if not job.settings.overwrite:
        identical = {name for name in moves if _is_staged_unchanged(folder, name)}
        moves = [name for name in moves if name not in identical]
        removes += [f"{stage}/{name}" for name in sorted(identical)]
    if staged and context.rank.world_size == 1:  # other ranks may still read these states
        removes += [f"{stage}/{state.path}" for state in publication.states.values()]
    for name in removes:
        folder.at(name)  # a name that leads outside is refused before the first step
    writes |= _protect_edits(context, folder, description, texts)
    return Journal(removes, moves, writes), missing


def _is_manifest_current(contents: FolderContents, dataset: list[Receipt]) -> bool:
    """Return whether the manifest lists exactly these shards, and its other files are there."""
    if contents.manifest is None:
        return False
    listed = {(shard.name, shard.checksum) for shard in contents.manifest.shards}
    is_current = listed == {(receipt.name, f"crc32c:{receipt.crc32c}") for receipt in dataset}
    return is_current and all(map(contents.folder.exists, contents.manifest.files))


def _is_staged_unchanged(folder: OutputFolder, name: str) -> bool:
    """Return whether a staged file equals the one that it would replace, on a local disk."""
    if paths.is_url(folder.path) or name.startswith(PRIVATE) or not folder.exists(name):
        return False
    filecmp.clear_cache()  # it would trust sizes and times
    return filecmp.cmp(folder.stage.at(name), folder.at(name), shallow=False)


def _protect_edits(
    context: Context,
    folder: OutputFolder,
    description: ExistingDescription,
    texts: Mapping[str, str],
) -> dict[str, str]:
    """Return the description files to write, keeping or backing up those the user has edited."""
    writes = dict(texts)
    for name, generated_digest in sorted(description.edited.items()):
        if name == MANIFEST:  # readers depend on it, so it cannot stay
            text = to_text(folder.read(name) or b"")
            backup = f"manifest.edited-{text_digest(text)[:8]}.json"
            writes[backup] = text
            warning = f"was edited, and must list the new shards: your version is now {backup}"
        elif name not in texts:
            warning = "was edited, so it stays, although it no longer describes the dataset"
        elif text_digest(writes.pop(name)) == generated_digest:
            continue
        else:
            fresh = f"{PRIVATE}/generated/{name}"
            writes[fresh] = texts[name]
            warning = f"was edited, so it stays, but is out of date: compare {folder}/{fresh}"
        context.observer.warn(f"{folder}/{name} {warning}")
    return writes


def _check_nothing_foreign(
    contents: FolderContents, ours: set[str], moves: Sequence[str], texts: Mapping[str, str]
) -> None:
    """Refuse to move or write over a file that no job wrote."""
    folder = contents.folder
    foreign = [n for n in moves if n not in ours and not n.startswith(PRIVATE) and folder.exists(n)]
    foreign += [
        name
        for name in (texts.keys() & contents.sizes.keys()) - ours - {MANIFEST}
        if folder.read(name) not in (None, to_bytes(texts[name]))
    ]
    if foreign:
        raise foreign_files_error(folder, sorted(foreign))


def _check_not_all_rejected(receipts: list[Receipt], hint: str) -> None:
    total = ShardStats.sum(receipt.stats for receipt in receipts)
    if not total.records and any(receipt.skipped_keys for receipt in receipts):
        first = total.rejects[0]
        raise DataError(f"every sample was rejected; {first['source']}: {first['reason']}", hint)
