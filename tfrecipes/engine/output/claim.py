"""Makes a folder a job's: finds what is done, and refuses what is in the way."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import some, to_bytes
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.fingerprint import fingerprint
from tfrecipes.engine.output import legacy
from tfrecipes.engine.output.commit import not_ours, stamped
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.description import REJECTS, describe, labels_of
from tfrecipes.engine.output.folder import OutputFolder, Receipt, SplitRecord, crc32c_of
from tfrecipes.engine.output.origin import origin_of, places_of, witnesses_of
from tfrecipes.engine.output.rivals import stale_in
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.model import labels as label_files
from tfrecipes.model.manifest import MANIFEST, read_json
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import canonical, in_threads, store_for


@dataclass(frozen=True)
class Claim:
    folder: OutputFolder
    target: OutputFolder  # where new shards go: the folder itself, or its stage
    shards: Sequence[Shard]
    mine: Sequence[Shard]  # this rank's
    todo: Sequence[Shard]
    records: dict[str, SplitRecord]  # of the job's splits
    dropped: set[str]  # old splits that go without a successor
    afresh: bool  # the folder's own shards do not count, even if they are the same
    described: set[str]  # the files of ours that describe the folder
    read: set[str]  # those of its files that the job has read


def with_fingerprints(context: Context, contents: Contents, shards: Sequence[Shard]) -> list[Shard]:
    """Covers each shard's inputs by name, size and stamp, but not by folder: inputs may move."""
    job = context.job
    origins = {
        s: origin_of(contents.splits.get(s), context.source) for s in {s.split for s in shards}
    }
    classes = sorted(context.labels.items()), sorted(job.classes.kept.items()), job.classes.joined
    beside = context.shards.sidecars().texts if context.shards else {}
    container = repr(job.container.instance) if job.container.optional.with_records else ""
    shared = fingerprint(job.fingerprint, classes, beside, container)
    repeats = fingerprint(sorted(shards[0].duplicates))
    marked = []
    for shard in shards:
        inputs: object = shard.source and (shard.source.file.name, *shard.source.file[1:3])
        if shard.items is not None and (not shard.source or job.settings.limit):
            inputs = shard.items.stamps.tobytes().hex()
        own = fingerprint(shared, repeats, origins[shard.split], shard.id, shard.split, inputs)
        marked.append(replace(shard, fingerprint=own))
    # An update writes the shards of release 0.1.0 again, so that they get ledgers.
    is_update = job.settings.update or job.settings.previous
    return marked if is_update else legacy.adopt(marked, contents.splits, job)


def claim(
    context: Context,
    contents: Contents,
    shards: Sequence[Shard],
    dropped: set[str],
    *,
    afresh: bool,
) -> Claim:
    folder, rank = contents.folder, context.rank
    records = {
        split: _record(context, contents, split, shards)
        for split in sorted({s.split for s in shards})
    }
    mine = shards[rank.number :: rank.world_size]
    described = _described(context, contents)
    inside = canonical(folder.path)
    read = {paths.name(p) for p in map(canonical, context.files_read) if paths.parent(p) == inside}
    _check_files(context, contents, shards, described)
    _check_company(context, contents, records, dropped, read & described)

    # What a reader may be using stays as it is, until all that replaces it is there.
    is_staged = afresh or contents.manifest or stale_in(contents, shards)
    target = Contents(folder.stage) if is_staged else contents
    todo = _unfinished(context, target, mine)
    if is_staged and not afresh:
        todo = _unfinished(context, contents, todo)
    if todo or not is_staged:
        _prepare(target, shards, todo, records)
    return Claim(
        folder, target.folder, shards, mine, todo, records, dropped, afresh, described, read
    )


def _record(
    context: Context, contents: Contents, split: str, shards: Sequence[Shard]
) -> SplitRecord:
    job, old = context.job, contents.splits.get(split)
    new = SplitRecord(
        split,
        job.fingerprint,
        {shard.id: shard.fingerprint for shard in shards if shard.split == split},
        job.recipe,
        {**job.config, "rank": None},
        job.versions,
        {str(number): name for number, name in sorted(context.labels.items())},
        dict(context.sidecars),
        job.record_fingerprint,
        places_of(context.source),
        witnesses_of(context.source),
        origin_of(old, context.source),
        {str(number): name for number, name in sorted(job.classes.names.items())},
        os.getcwd(),
    )
    is_same = old and (old.shards, old.labels) == (new.shards, new.labels)
    return old if old and is_same and not job.settings.overwrite else new


def _described(context: Context, contents: Contents) -> set[str]:
    if contents.manifest:
        return {MANIFEST, *contents.manifest.files}
    if not contents.splits:
        return set()
    # With the manifest gone, a file is ours if it says just what we would.
    receipts, _ = contents.of_splits(contents.splits)
    texts = describe(contents.splits, receipts, context.job.container.optional)
    there = contents.present.keys() & texts.keys()
    same = {name for name in there if contents.folder.read(name) == to_bytes(texts[name])}
    is_damaged = MANIFEST in there and not read_json(contents.folder.path, MANIFEST)
    return same | {MANIFEST} if is_damaged else same


def _check_files(
    context: Context, contents: Contents, shards: Sequence[Shard], described: set[str]
) -> None:
    splits = {shard.split for shard in shards}
    ours = described | {receipt.name for receipt in contents.receipts.values()}
    wanted = [shard.name(context.job.settings.shard_name, 0) for shard in shards]
    wanted += [
        MANIFEST,
        REJECTS,
        *context.sidecars,
        *[label_files.TEXT_FILE] * bool(context.labels),
    ]
    if foreign := [name for name in wanted if name in contents.present and name not in ours]:
        raise not_ours(contents.folder, foreign)
    for shard in shards:
        receipt = contents.receipts.get(shard.id)
        if receipt and receipt.split not in splits and receipt.name in contents.present:
            raise ConfigError(
                f"{contents.folder} already holds {shard.id}, as part of the split {receipt.split}",
                "add shard_size=128MB to give the shards new names, or choose another output",
            )


def _check_company(
    context: Context,
    contents: Contents,
    records: Collection[str],
    dropped: set[str],
    read: set[str],
) -> None:
    """The splits that stay, and the files that the job has read, must go on meaning the same."""
    folder, labels = contents.folder, context.labels
    others = [
        r for name, r in contents.splits.items() if name not in records and name not in dropped
    ]
    for other in others:
        if other.container != context.job.container.name:
            raise ConfigError(
                f"{folder} holds the split {other.name} as {other.container}",
                f"add container={other.container}, or choose another output",
            )
        for number, name in labels_of([other]).items():
            if labels.get(number, name) != name:
                raise ConfigError(
                    f"label {number} would be {labels[number]}, but it is {name} "
                    f"in the split {other.name} of {folder}",
                    "add update=true to keep those numbers, or convert both in one job",
                )
    if read and labels_of(contents.splits.values()) != {**labels_of(others), **labels}:
        raise ConfigError(
            f"the job reads {some(sorted(read))} in {folder}, and would change the classes in it",
            "copy it out of the output, and name the copy",
        )


def _unfinished(context: Context, contents: Contents, shards: Sequence[Shard]) -> list[Shard]:
    def is_whole(shard: Shard) -> bool:
        receipt = contents.receipts.get(shard.id)
        if (
            not receipt
            or receipt.fingerprint != shard.fingerprint
            or receipt.name not in contents.present
        ):
            return False
        if _is_intact(contents, receipt):
            return True
        context.observer.warn(
            f"{contents.folder}/{receipt.name} has been damaged, and is written again"
        )
        return False

    whole = in_threads(is_whole, shards)
    return [
        shard
        for shard, is_done in zip(shards, whole, strict=True)
        if not is_done or _should_retry(context, shard, contents.receipts[shard.id].errors)
    ]


def _is_intact(contents: Contents, receipt: Receipt) -> bool:
    folder, record = contents.folder, contents.splits.get(receipt.split)
    has_index = not (record and record.config.get("compression") == "zlib")
    side_files = receipt.side_files if has_index else []
    if contents.present[receipt.name] != receipt.bytes or not all(map(folder.exists, side_files)):
        return False
    store, path = store_for(folder.path), folder.at(receipt.name)
    if receipt.stamp and receipt.stamp == store.stat(path)[1]:
        return True
    with store.open_file(path) as stream:
        is_intact = crc32c_of(stream) == receipt.crc32c
    if is_intact:
        stamped(folder, receipt)
    return is_intact


def _should_retry(context: Context, shard: Shard, rejected: set[str]) -> bool:
    """What was rejected is tried again by itself, and its shard only if that would change."""
    if not rejected or context.job.settings.on_error == "fail":
        return bool(rejected)
    items = context.shards.records(shard.source) if context.shards and shard.source else shard.items
    again = [item for item in items or () if item.key in rejected]
    results = context.map(_converts, again)
    return len(again) < len(rejected) or any(not isinstance(r, DataError) for r in results)


def _converts(converter: Converter, item: Item) -> None:
    converter.convert(item)


def _prepare(
    target: Contents,
    shards: Sequence[Shard],
    todo: Sequence[Shard],
    records: dict[str, SplitRecord],
) -> None:
    """Each rank clears only its own shards, so that it cannot remove what another has written."""
    planned, mine = {shard.id for shard in shards}, {shard.id for shard in todo}
    for id, receipt in target.receipts.items():
        if id in mine or (receipt.split in records and id not in planned):
            target.folder.discard(receipt)
    for split, record in records.items():
        old = target.splits.get(split)
        if old is None or (old.shards, old.labels) != (record.shards, record.labels):
            target.folder.write(record.path, record.to_json())
