"""Makes a job's shards the dataset, once every rank has written its share."""

import os
from collections.abc import Mapping
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_bytes, to_text
from tfrecipes.engine.context import Context
from tfrecipes.engine.output.claim import Claim
from tfrecipes.engine.output.commit import not_ours, stamped
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.description import REJECTS, describe
from tfrecipes.engine.output.folder import Receipt
from tfrecipes.engine.output.journal import Journal, carry_out, finish_journals
from tfrecipes.engine.output.locks import clear_abandoned, publishing
from tfrecipes.engine.output.tally import Tally
from tfrecipes.model.manifest import MANIFEST, PRIVATE
from tfrecipes.storage import paths
from tfrecipes.storage.store import in_threads


class Outcome(NamedTuple):
    receipts: list[Receipt]  # of the job's finished shards
    missing: list[str]  # the shards that the folder still lacks
    is_published: bool


def publish(context: Context, claim: Claim) -> Outcome:
    folder = claim.folder
    with publishing(folder.path):
        finish_journals(folder)
        stage = Contents(claim.target) if claim.target != folder else None
        contents = Contents(folder)
        staged = {
            shard.id: receipt
            for shard in claim.shards
            if stage and (receipt := stage.finished(shard.id, shard.fingerprint))
        }
        # If this rank's shards have left the stage, another rank has published them all.
        counts = not claim.afresh or not any(shard.id in staged for shard in claim.mine)
        found = {
            s.id: staged.get(s.id) or (contents.finished(s.id, s.fingerprint) if counts else None)
            for s in claim.shards
        }
        receipts = [receipt for receipt in found.values() if receipt]
        if missing := [id for id, receipt in found.items() if not receipt]:
            return Outcome(receipts, missing, False)
        if claim.afresh and not claim.mine and staged:  # the ranks that have shards will see to it
            return Outcome(receipts, [], False)
        if staged:
            _refuse_if_all_failed(receipts, "the old dataset stays")
        journal, missing = _journal(context, claim, contents, receipts, staged)
        unchanged = all(
            folder.read(name) == to_bytes(text) for name, text in journal.writes.items()
        )
        if journal.removes or journal.moves or not unchanged:
            carry_out(folder, journal)
            in_threads(lambda receipt: stamped(folder, receipt), staged.values(), folder.threads)
    if not missing:
        clear_abandoned(os.path.dirname(folder.scratch), any_host=not paths.is_url(folder.path))
        _refuse_if_all_failed(receipts, f"{folder}/{REJECTS} lists them all")
    return Outcome(receipts, missing, True)


def _journal(
    context: Context,
    claim: Claim,
    contents: Contents,
    receipts: list[Receipt],
    staged: Mapping[str, Receipt],
) -> tuple[Journal, list[str]]:
    """With the shards that other jobs' splits lack. While there are any, nothing describes it."""
    folder, going = claim.folder, claim.records.keys() | claim.dropped
    others = [split for split in contents.splits if split not in going]
    theirs, missing = contents.of_splits(others)
    splits = dict(sorted(({s: contents.splits[s] for s in others} | claim.records).items()))
    for split, record in claim.records.items():  # whoever wrote it first, every rank says the same
        if (there := contents.splits.get(split)) and there.shards == record.shards and not staged:
            splits[split] = there if there.labels == record.labels else record
    every = sorted([*theirs, *receipts], key=lambda receipt: receipt.split)
    texts = {} if missing else describe(splits, every, context.job.container.optional)

    moves = [name for receipt in staged.values() for name in reversed(receipt.files)]
    old = [name for r in contents.receipts.values() if r.split in going for name in r.files]
    new = {name for receipt in every for name in receipt.files} | texts.keys()
    ours = {*old, *claim.described, *(contents.manifest.files if contents.manifest else ())}
    taken = [n for n in moves if n not in ours and not n.startswith(PRIVATE) and folder.exists(n)]
    taken += [
        name
        for name in texts.keys() & contents.present.keys() - ours - {MANIFEST}
        if folder.read(name) not in (None, to_bytes(texts[name]))
    ]
    if taken:
        raise not_ours(folder, sorted(taken))
    removes = [name for name in (*old, *sorted(claim.described - claim.read)) if name not in new]
    removes += [contents.splits[split].path for split in claim.dropped if split in contents.splits]
    for name in removes:
        folder.at(name)  # a name that leads outside is refused before the first step
    if staged and context.rank.world_size == 1:  # other ranks may yet ask whose the stage is
        stage = claim.target.path.removeprefix(folder.path + "/")
        removes += [f"{stage}/{record.path}" for record in claim.records.values()]
    writes = {
        splits[s].path: to_text(splits[s].to_json())
        for s in claim.records
        if splits[s] != contents.splits.get(s)
    }
    return Journal(removes, moves, writes | texts), missing


def _refuse_if_all_failed(receipts: list[Receipt], hint: str) -> None:
    total = Tally.sum(receipt.tally for receipt in receipts)
    if not total.records and any(receipt.errors for receipt in receipts):
        first = total.rejects[0]
        raise DataError(f"every sample was rejected; {first['source']}: {first['reason']}", hint)
