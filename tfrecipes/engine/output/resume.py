"""Compares a plan with what the output folder holds: what is done, what is in the way."""

from collections.abc import Mapping
from typing import Any

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import some
from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.engine.context import Context
from tfrecipes.engine.output import manifest
from tfrecipes.engine.output.folder import OutputFolder, Receipt, SplitRecord, crc32c_of
from tfrecipes.engine.planning.plan import Shard
from tfrecipes.storage.store import in_threads, store_for


def claim(context: Context, folder: OutputFolder, shards: list[Shard]) -> list[Shard]:
    """Make the folder this job's, and return the shards that this rank has yet to write."""
    job, rank = context.job, context.rank
    present = folder.sizes()  # listed first, so that every shard of ours in it has a receipt
    receipts, records = folder.receipts(), folder.splits()
    planned = {shard.id: shard for shard in shards}
    splits = {shard.split for shard in shards}
    mine = shards[rank.number :: rank.world_size]

    ours = {receipt.name for receipt in receipts.values()} | manifest.listed_shards(folder)
    wanted = [shard.name(job.settings.shard_name, 0) for shard in mine]
    wanted += [] if records or receipts else manifest.names_for(context)
    if foreign := [name for name in wanted if name in present and name not in ours]:
        raise not_ours(folder, foreign)
    for id in planned.keys() & receipts.keys():
        if receipts[id].split not in splits and receipts[id].name in present:
            raise ConfigError(
                f"{folder} already holds {id}, as part of the split {receipts[id].split}",
                "add shard_size=128MB to give the shards new names, or choose another output",
            )
    stale = [
        receipt
        for id, receipt in receipts.items()
        if (receipt.split in splits or id in planned)
        and (id not in planned or receipt.fingerprint != planned[id].fingerprint)
    ]
    if (kept := [r for r in stale if r.name in present]) and not job.settings.overwrite:
        raise ConfigError(
            f"{folder} holds the split {kept[0].split} of a different job "
            f"({_difference(records.get(kept[0].split), context)})",
            "add overwrite=true to replace it, or choose another output",
        )

    replaced = {records[r.split].job for r in kept if r.split in records}
    for name, other in records.items():
        if name not in splits and other.job in replaced and name in (other.config["splits"] or ()):
            context.observer.warn(
                f"the old split {name} stays in {folder}, but was drawn together with one that is "
                "replaced, so they may now share samples: use an empty folder"
            )

    indexes = folder.sizes(index.FOLDER)

    def is_finished(shard: Shard) -> bool:
        receipt = receipts.get(shard.id)
        if not receipt or receipt.fingerprint != shard.fingerprint or receipt.name not in present:
            return False
        errors = any(reject["kind"] == "error" for reject in receipt.tally.rejects)
        if errors and receipt.limits != list(job.settings.limits):
            return False  # what it rejected may be within the new limits
        indexed = f"{receipt.name}.idx" in indexes or job.settings.compression == "zlib"
        if indexed and _is_whole(folder, receipt, present[receipt.name]):
            return True
        context.observer.warn(f"{folder}/{receipt.name} has been damaged, and is written again")
        return False

    finished = in_threads(is_finished, mine)
    todo = [shard for shard, done in zip(mine, finished, strict=True) if not done]
    if todo or stale:
        manifest.withdraw(folder, keep_labels=not stale)
    # Each rank clears only its own shards, so that it cannot remove what another has just written.
    for receipt in stale:
        if receipt.id not in planned:
            folder.discard(receipt)
    for shard in todo:
        if shard.id in receipts:
            folder.discard(receipts[shard.id])
        elif shard.id in present and shard.id in ours:
            folder.remove(shard.id)
    for split in sorted(splits):
        record = _record(context, split, shards)
        old = records.get(split)
        if old is None or (old.job, old.shards, old.labels) != (
            record.job,
            record.shards,
            record.labels,
        ):
            folder.save_split(record)
    return todo


def not_ours(folder: OutputFolder, names: list[str]) -> ConfigError:
    return ConfigError(
        f"{folder} already holds {some(names, 3)}, which tfrecipes did not write",
        "choose another output: such files are never replaced",
    )


def _is_whole(folder: OutputFolder, receipt: Receipt, size: int) -> bool:
    if size != receipt.bytes:
        return False
    with store_for(folder.path).open_file(folder.at(receipt.name)) as stream:
        return crc32c_of(stream) == receipt.crc32c


def _record(context: Context, split: str, shards: list[Shard]) -> SplitRecord:
    job = context.job
    return SplitRecord(
        split,
        job.fingerprint,
        {shard.id: shard.fingerprint for shard in shards if shard.split == split},
        job.recipe,
        {**job.config, "rank": None},
        job.versions,
        {str(number): name for number, name in sorted(context.labels.items())},
        dict(context.sidecars),
    )


def _difference(old: SplitRecord | None, context: Context) -> str:
    job = context.job
    if old is None or old.job == job.fingerprint:
        return "its input was different, or has changed since"
    changes = _changes(old.config, job.recipe_for_bytes) or _changes(old.versions, job.versions)
    return some(changes, 3) or "its plugins were different"


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    changes = []
    for key, value in new.items():
        was = old.get(key)
        if isinstance(value, dict) and isinstance(was, dict):
            if value.get("plugin") == was.get("plugin"):
                changes += _changes(was, value, f"{prefix}{key}.")
                continue
            was, value = was.get("plugin"), value.get("plugin")
        if was != value and not isinstance(value, dict):
            changes.append(f"{prefix}{key} was {'unset' if was is None else was}")
    return changes
