"""Judges what a folder holds already against what a job is about to write."""

from collections.abc import Mapping, Sequence
from typing import Any

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, some
from tfrecipes.engine.context import Context
from tfrecipes.engine.fingerprint import affecting_bytes
from tfrecipes.engine.job import BUILT_IN, Job
from tfrecipes.engine.output import legacy
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.folder import Receipt, SplitRecord
from tfrecipes.engine.output.ledger import ERROR, file_of
from tfrecipes.engine.output.origin import is_other_input
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.engine.update.previous import old_samples


def stale_in(contents: Contents, shards: Sequence[Shard]) -> list[Receipt]:
    """The shards of the job's splits that are not those which it would write."""
    planned = {shard.id: shard.fingerprint for shard in shards}
    splits = {shard.split for shard in shards}
    return [
        receipt
        for id, receipt in sorted(contents.receipts.items())
        if receipt.split in splits
        and receipt.name in contents.present
        and receipt.fingerprint != planned.get(id)
    ]


def has_same_settings(record: SplitRecord | None, context: Context) -> bool:
    if record is None or is_other_input(record, context.source):
        return False
    return record.job == context.job.fingerprint or legacy.is_same_job(record, context.job)


def is_only_mended(context: Context, contents: Contents, shards: Sequence[Shard]) -> bool:
    """Whether the input is what it was, apart from samples that were rejected."""
    splits = {shard.split for shard in shards} & contents.splits.keys()
    if not all(contents.splits[s].names_agree(context.job.classes.names) for s in splits):
        return False
    if any(shard.items is None for shard in shards):
        known = all(shard.id in contents.receipts for shard in shards)
        return known and all(receipt.errors for receipt in stale_in(contents, shards))
    if not all(contents.splits[split].records for split in splits):
        return False
    entries = [sample.entry for sample in old_samples(context, contents, splits)]
    items = [item for shard in shards for item in shard.items or ()]
    stamps = [s for shard in shards if shard.items is not None for s in shard.items.stamps.tolist()]
    # Mending a file of records changes all that are in it.
    mended = {file_of(entry.key) for entry in entries if entry.fate == ERROR}
    sound = {entry.stamp for entry in entries if file_of(entry.key) not in mended}
    new = {
        file_of(item.key) for item, stamp in zip(items, stamps, strict=True) if stamp not in sound
    }
    return sound <= set(stamps) and len(new) <= len(mended)


def would_move(context: Context, contents: Contents, shards: Sequence[Shard]) -> str:
    """What drawing the splits anew would do to the folder's samples. Empty if nothing."""
    drawn = {name for name, record in contents.splits.items() if record.config.get("splits")}
    if not (drawn or context.job.settings.splits):
        return ""
    try:
        old = old_samples(context, contents, drawn | {shard.split for shard in shards})
    except DataError:
        return "samples may move between splits"
    homes = {sample.entry.key or sample.entry.name: sample.receipt.split for sample in old}
    moved = sum(homes.get(i.key, s.split) != s.split for s in shards for i in s.items or ())
    return f"{count(moved, 'sample')} would move between splits" if moved else ""


def refusal(
    context: Context, contents: Contents, shards: Sequence[Shard], split: str
) -> ConfigError:
    record, moved = contents.splits.get(split), would_move(context, contents, shards)
    overwrite = "overwrite=true to replace it" + (f" ({moved})" if moved else "")
    instead = " in place of previous" if context.job.settings.previous else ""
    update = f"update=true{instead} to keep its splits and class numbers, or " * bool(
        contents.manifest
    )
    return ConfigError(
        f"{contents.folder} holds the split {split} of a different job "
        f"({_difference(record, context.job)})",
        f"add {update}{overwrite}; or choose another output",
    )


def _difference(old: SplitRecord | None, job: Job) -> str:
    if old is None or not old.job:
        return "its receipts are gone"
    if legacy.is_same_job(old, job):
        return "release 0.1.0 wrote it, and its input cannot be shown to be the same"
    if old.job == job.fingerprint:
        return "its input was different, or has changed since"
    known = {
        key: value for key, value in job.config.items() if key in old.config or key in job.chosen
    }
    versions = {name: version for name, version in job.versions.items() if name != BUILT_IN}
    changes = _changes(old.config, affecting_bytes(job.settings, known)) or _changes(
        old.versions, versions
    )
    return some(changes, 3) or "its plugins, or their hidden settings, were different"


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    changes = []
    for key, value in new.items():
        was = old.get(key)
        if isinstance(value, dict) and isinstance(was, dict):
            if value.get("plugin") == was.get("plugin"):
                changes += _changes(was, value, f"{prefix}{key}.")
                continue
            was, value = was.get("plugin"), value.get("plugin")
        if was != value and not isinstance(value, dict) and (key in old or not prefix):
            changes.append(f"{prefix}{key} was {'unset' if was is None else was}")
    return changes
