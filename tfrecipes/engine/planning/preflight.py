"""Checks and trial conversions that run before a job writes anything."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfrecipes.base.errors import DataError, Error, plugin_errors
from tfrecipes.base.notes import collecting
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import format_size
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import ROUGH_SAMPLE, project_output, sample_input
from tfrecipes.engine.planning.plan import rewritten_names
from tfrecipes.model.records.example import Record
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset

_PREVIEW_DIVISOR = 10  # a preview takes this much less than `sample`, since every run pays for it
_MIN_PREVIEW_RECORDS = 8  # of each split
_FEATURE_SAMPLE = 64
# Where records differ, the earliest of these that applies to any of them is reported.
_CHANGES = ("dropped", "rewritten", "added", "unchanged")


def warn_before_run(context: Context) -> None:
    """Warn of likely surprises, and raise `DataError` for clashing classes or missing shards."""
    job, settings, shards = context.job, context.job.settings, context.shards
    if shards and not settings.join_classes and (clash := shards.class_conflict()):
        raise DataError(clash, "join them with +recipe=merge, or add join_classes=true")
    if shards and settings.on_error == "fail":
        shards.check_complete()
    names = [s.file.name for s in shards.files] if shards and settings.keeps_shard_names else []
    if container_warnings := job.container.optional.warnings:
        for warning in container_warnings(job.config, names):
            context.observer.warn(warning)
    if names and shards and type(shards.container) is type(job.container.instance):
        _warn_of_merged_folders(context, shards)
    if shards:
        for warning in shards.missing_shard_warnings():
            context.observer.warn(warning)
    if settings.dry_run and job.downloads:
        context.observer.info("note: the projected time leaves out the downloads")
    if (settings.budget or settings.dry_run) and job.finds_duplicates:
        context.observer.info(
            "note: the projection counts duplicates, so the output may be smaller"
        )


def _warn_of_merged_folders(context: Context, shards: StoredDataset) -> None:
    """Warn that a rewrite puts the shards of an input's subfolders side by side."""
    if len(context.source.given) > 1:
        return
    moves = zip(shards.files, rewritten_names(shards), strict=True)
    shard, name = max(moves, key=lambda move: (move[1] != move[0].file.name, "/" in move[0].key))
    if len(shards.by_folder) == 1 and "/" not in shard.key:
        return
    folder, output = paths.parent(shard.file.path), context.job.settings.output or "OUT"
    subfolder = shard.key.rpartition("/")[0] or paths.name(folder)
    example = [f"input={paths.shown(folder)}", f"output={paths.shown(output)}-tree/{subfolder}"]
    context.observer.warn(
        f"the output is one folder, so {shard.key} becomes {shards.optional.new_name(name)}. "
        f"To keep the folders and names, run a job for each folder, such as {shlex.join(example)}"
    )


def with_fitted_container(context: Context) -> Job:
    """Return the job with its container fitted to a few converted records, if it asks for them."""
    job = context.job
    if (with_records := job.container.optional.with_records) is None:
        return job
    with plugin_errors(job.container):
        fitted = with_records(_preview_records(context.without_requests()))
    return replace(job, container=job.container.with_instance(fitted))


def _preview_records(context: Context) -> Iterator[Record]:
    """Yield some converted records of each split, chosen by the input and settings alone.

    A bad sample is skipped here, and reported when the job reaches it.
    """
    for split in context.input_splits():
        count = max(_MIN_PREVIEW_RECORDS, context.job.settings.sample // _PREVIEW_DIVISOR)
        count, yielded = _MIN_PREVIEW_RECORDS if context.job.cuts_images else count, 0
        while yielded < _MIN_PREVIEW_RECORDS:  # a transform may drop nearly everything
            items = _items_of_split(context, split, count)
            for result in context.map(Converter.preview, items):
                if isinstance(result, list):
                    yielded += len(result)
                    yield from result
            if len(items) < count:
                break
            count *= 8


def _items_of_split(context: Context, split: str, count: int) -> list[Item]:
    if context.shards:
        return context.shards.of_split(split).few_items(count)
    items = context.items()
    return sample_evenly(items.select(items.split_numbers == items.table.splits[split]), count)


class FeatureChange(NamedTuple):
    """Whether a job drops, rewrites, adds or keeps one feature."""

    key: str
    role: str
    change: str  # one of _CHANGES


def feature_changes(
    context: Context, items: Sequence[Item]
) -> tuple[tuple[FeatureChange, ...], list[str]]:
    """Convert some items, and return the change to each feature and the warnings that arose."""
    by_key: dict[str, list[FeatureChange]] = {}
    all_notes: list[str] = []
    for result in context.map(_record_changes, sample_evenly(items, _FEATURE_SAMPLE)):
        if isinstance(result, tuple):
            changes, notes = result
            all_notes += notes
            for change in changes:
                by_key.setdefault(change.key, []).append(change)
    reported = (min(each, key=lambda c: _CHANGES.index(c.change)) for each in by_key.values())
    return tuple(sorted(reported)), list(dict.fromkeys(all_notes))


def _record_changes(converter: Converter, item: Item) -> tuple[list[FeatureChange], list[str]]:
    """Convert one item, and return the change to each of its features, and its notes."""
    with collecting() as notes:
        conversion = converter.encode(converter.prepare(item))
        record, *_ = converter.first_records(conversion)
    loaded, _ = conversion
    if loaded.record and loaded.features is None:  # the record is not an Example
        return [], notes
    before, after = loaded.features or {}, record.features
    changes = [FeatureChange(key, "", "dropped") for key in before if key not in after]
    for key, feature in after.items():
        is_same = repr(before.get(key)) == repr(feature)  # so that NaN equals NaN
        change = "added" if key not in before else "unchanged" if is_same else "rewritten"
        changes.append(FeatureChange(key, record.layout.get(key, ""), change))
    return changes, notes


def require_disk_space(context: Context, output: str, shards: Sequence[Shard]) -> None:
    """Refuse a job whose new shards cannot fit beside the old ones, which stay until it ends."""
    weight = sum(shard.weight for shard in shards)
    if not weight or paths.is_url(output) or context.job.downloads:
        return
    projection = project_output(context, sample_input(context, ROUGH_SAMPLE), strict=False)
    share = min(1, weight * context.rank.world_size / max(1, projection.input_bytes))
    needed, margin = projection.bytes * share, projection.error * share
    if needed - margin > (free := _free_disk_space(output)):
        raise Error(
            "there is not enough disk space for the new dataset beside the old one in "
            f"{paths.shown(output)}: {format_size(free)} free, about {format_size(needed)} needed",
            "free some space, choose an output on another disk, or remove the old dataset first",
        )
    warn_if_low_disk_space(context.observer, output, round(needed + margin))


def warn_if_low_disk_space(observer: Observer, output: str, needed: int) -> None:
    """Warn if the disk of a local output has fewer than `needed` bytes free."""
    if needed > (free := _free_disk_space(output)):
        observer.warn(
            f"the disk is too small: {format_size(free)} free, {format_size(needed)} needed"
        )


def _free_disk_space(folder: str) -> int:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return shutil.disk_usage(folder).free
