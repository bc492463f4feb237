"""Finds and explains what in an output folder conflicts with the job that is about to write."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, first_few
from tfrecipes.engine.context import Context
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import BUILT_IN, Job
from tfrecipes.engine.output.commit import foreign_files_error
from tfrecipes.engine.output.description import ExistingDescription, find_description
from tfrecipes.engine.output.folder import (
    FolderContents,
    OutputFolder,
    SplitState,
    labels_to_json,
    merged_labels,
)
from tfrecipes.engine.output.ledger import ERROR
from tfrecipes.engine.output.provenance import (
    has_same_classes,
    has_same_input_paths,
    is_same_legacy_job,
)
from tfrecipes.engine.output.publish import Publication
from tfrecipes.engine.previous import other_configuration, read_old_samples
from tfrecipes.model.labels import TEXT_FILE
from tfrecipes.model.manifest import MANIFEST, REJECTS
from tfrecipes.storage import paths
from tfrecipes.storage.store import canonical_path


def only_rejected_inputs_changed(
    context: Context, contents: FolderContents, shards: Sequence[Shard]
) -> bool:
    """Return whether the input is unchanged, apart from the files of rejected samples."""
    splits = {shard.split for shard in shards} & contents.splits.keys()
    states = [contents.splits[split] for split in splits]
    if not all(has_same_classes(state, context.job) for state in states):
        return False
    if any(shard.items is None for shard in shards):
        planned = {shard.id: shard.fingerprint for shard in shards}
        receipts = [r for r in contents.receipts.values() if r.split in splits]
        return (
            planned.keys() <= contents.receipts.keys()
            and all(r.skipped_keys for r in receipts if planned.get(r.id) != r.fingerprint)
            and all(state.labels == labels_to_json(context.labels) for state in states)
        )
    if not all(state.record_fingerprint for state in states):
        return False
    rows = [sample.row for sample in read_old_samples(context, contents, splits)]
    runs = [shard.items for shard in shards if shard.items is not None]
    files = {
        s: _file_of(i.key) for run in runs for i, s in zip(run, run.stamps.tolist(), strict=True)
    }
    # Repairing a file of records changes the stamps of all that are in it.
    rejected_files = {_file_of(row.key) for row in rows if row.outcome == ERROR}
    valid_stamps = {row.stamp for row in rows if _file_of(row.key) not in rejected_files}
    changed_files = {file for stamp, file in files.items() if stamp not in valid_stamps}
    return valid_stamps <= files.keys() and len(changed_files) <= len(rejected_files)


def _file_of(key: str) -> str:
    """Return the FILE of a key such as FILE#7. Any other key stands for a file by itself."""
    file, mark, number = key.rpartition("#")
    return file if mark and number.isdecimal() else key


def different_job_error(
    context: Context, contents: FolderContents, shards: Sequence[Shard], stale: Collection[str]
) -> ConfigError:
    """Return the error for a folder whose `stale` shards belong to a different job."""
    split = min(contents.receipts[id].split for id in stale)
    difference = _describe_difference(contents.splits.get(split), context.job)
    moves = _describe_moves(context, contents, shards)
    overwrite = "overwrite=true to replace it" + (f" ({moves})" if moves else "")
    update = "update=true in place of previous" if context.job.settings.previous else "update=true"
    states = [contents.splits[split]] if split in contents.splits else []
    if other := other_configuration(states, context.job):
        return ConfigError(
            f"{contents.folder} holds {other} of the dataset",
            "give each configuration an output of its own; or add overwrite=true to replace it",
        )
    if contents.manifest:
        is_same_input = all(has_same_input_paths(state, context.source) for state in states)
        loss = "" if is_same_input else " (samples that this input lacks are removed)"
        hint = f"add {update} to keep its splits and class numbers{loss}, or {overwrite}"
    else:
        hint = f"add {overwrite}"
    return ConfigError(
        f"{contents.folder} holds the split {split} of a different job ({difference})",
        f"{hint}; or choose another output",
    )


def warn_before_overwrite(
    context: Context, contents: FolderContents, shards: Sequence[Shard]
) -> None:
    """Warn if an overwrite moves samples between splits, or replaces only part of a draw."""
    warn = context.observer.warn
    if moves := _describe_moves(context, contents, shards):
        warn(f"{moves}: to keep each in its split, stop and use update=true in place of overwrite")
    splits = {shard.split for shard in shards}
    jobs = {state.job_fingerprint for name, state in contents.splits.items() if name in splits}
    for name, state in contents.splits.items():
        if name not in splits and state.job_fingerprint in jobs and state.draw:
            warn(
                f"the old split {name} stays in {contents.folder}, but was drawn together with one "
                "that is replaced, so they may now share samples: use an empty folder"
            )


def _describe_moves(context: Context, contents: FolderContents, shards: Sequence[Shard]) -> str:
    """Return a phrase that counts the samples that the plan moves to another split, or ""."""
    drawn = {name for name, state in contents.splits.items() if state.draw}
    if not (drawn or context.job.settings.splits):
        return ""
    try:
        old = read_old_samples(context, contents, drawn | {shard.split for shard in shards})
    except DataError:
        return "samples may move between splits"
    before = {sample.row.key or sample.row.identity.name: sample.split for sample in old}
    moved = sum(before.get(i.key, s.split) != s.split for s in shards for i in s.items or ())
    return f"{count(moved, 'sample')} would move between splits" if moved else ""


def _describe_difference(state: SplitState | None, job: Job) -> str:
    """Return a phrase that says how the job that wrote a split differs from `job`."""
    if state is None or not state.job_fingerprint:
        return "its receipts are gone"
    if is_same_legacy_job(state, job):
        return "release 0.1.0 wrote it, and its input cannot be shown to be the same"
    if state.job_fingerprint == job.fingerprint:
        return "its input was different, or has changed since"
    comparable = {k: v for k, v in job.config.items() if k in state.config or k in job.chosen}
    versions = {name: version for name, version in job.versions.items() if name != BUILT_IN}
    changes = _changed_settings(state.config, job.settings.affecting_bytes(comparable))
    if changes := changes or _changed_settings(state.versions, versions):
        return first_few(changes, 3)
    if state.pinned_labels not in (None, labels_to_json(job.classes.names)):
        return "its classes had other numbers"
    return "its plugins, or their hidden settings, were different"


def _changed_settings(
    old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = ""
) -> list[str]:
    """Return a phrase such as "resize.size was 64" for each setting that differs."""
    changes = []
    for key, value in new.items():
        before = old.get(key)
        if isinstance(value, dict) and isinstance(before, dict):
            if value.get("plugin") == before.get("plugin"):
                changes += _changed_settings(before, value, f"{prefix}{key}.")
                continue
            before, value = before.get("plugin"), value.get("plugin")
        if before != value and not isinstance(value, dict) and (key in old or not prefix):
            changes.append(f"{prefix}{key} was {'unset' if before is None else before}")
    return changes


def files_read_from(context: Context, folder: OutputFolder) -> set[str]:
    """Return the names of the output folder's files that the job has read, such as labels.txt."""
    inside, read = canonical_path(folder.path), map(canonical_path, context.listed.files_read)
    return {paths.name(path) for path in read if paths.parent(path) == inside}


def check_folder(context: Context, contents: FolderContents, publication: Publication) -> None:
    """Raise `ConfigError` if the job would replace a foreign file or clash with other splits."""
    description = find_description(contents, context.job)
    _check_file_names(context, contents, publication.shards, description)
    others = list(publication.other_splits(contents).values())
    _check_other_splits(context, contents.folder, others)
    old, new = merged_labels(contents.splits.values()), {**merged_labels(others), **context.labels}
    if (read := publication.files_read & description.names) and old != new:
        raise ConfigError(
            f"the job reads {first_few(sorted(read))} in {contents.folder}, "
            "and would change the classes in it",
            "copy it out of the output, and name the copy",
        )
    if TEXT_FILE in description.edited and any(new.get(n, name) != name for n, name in old.items()):
        raise ConfigError(
            f"{contents.folder}/{TEXT_FILE} was edited, and its numbers would mean other classes",
            "move it away, or choose another output: an edited file is never replaced",
        )


def _check_file_names(
    context: Context,
    contents: FolderContents,
    shards: Sequence[Shard],
    description: ExistingDescription,
) -> None:
    """Raise `ConfigError` if a foreign file or another split's shard has a planned name."""
    ours = description.names | {receipt.name for receipt in contents.receipts.values()}
    wanted = [shard.name(context.job.settings.shard_name, 0) for shard in shards]
    wanted += [MANIFEST, REJECTS, *context.job.sidecars, *([TEXT_FILE] if context.labels else [])]
    if foreign := [name for name in wanted if name in contents.sizes and name not in ours]:
        raise foreign_files_error(contents.folder, foreign)
    splits = {shard.split for shard in shards}
    for shard in shards:
        receipt = contents.receipts.get(shard.id)
        if receipt and receipt.split not in splits and receipt.name in contents.sizes:
            raise ConfigError(
                f"{contents.folder} already holds {shard.id}, as part of the split {receipt.split}",
                "add shard_size=128MB to give the shards new names, or choose another output",
            )


def _check_other_splits(context: Context, folder: OutputFolder, others: list[SplitState]) -> None:
    """Refuse a job whose container or class numbers differ from those of the splits that stay."""
    for other in others:
        if other.container != context.job.container.name:
            raise ConfigError(
                f"{folder} holds the split {other.name} as {other.container}",
                f"add container={other.container}, or choose another output",
            )
        for number, name in merged_labels([other]).items():
            if context.labels.get(number, name) != name:
                raise ConfigError(
                    f"label {number} would be {context.labels[number]}, but it is {name} "
                    f"in the split {other.name} of {folder}",
                    "add update=true to keep those numbers, or convert both in one job",
                )
