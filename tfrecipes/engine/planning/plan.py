"""Decides which samples go into which shard.

The plan depends on the input, the settings, the seed and any pinned splits, and on nothing else.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, pairwise

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, parse_size
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.item_table import Items, ItemTable, Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import mean_output_size
from tfrecipes.engine.planning.splits import PinnedSplits, PlanningKeys, assign_splits
from tfrecipes.engine.settings import SPLIT_NAME, standard_split_name
from tfrecipes.model.records import keys as feature_keys
from tfrecipes.model.records.features import Ints
from tfrecipes.model.sample import label_list
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset

_DEFAULT_SHARD_SIZE = "128MB"

# Takes the items that a job will convert, and returns the splits that they must keep.
PinSplits = Callable[[Items], PinnedSplits]


def plan_shards(context: Context, pin_splits: PinSplits | None = None) -> list[Shard]:
    """Return the shards that the job will write, for all ranks, without their fingerprints."""
    settings, suffix = context.job.settings, context.job.container.optional.suffix
    if context.shards and settings.keeps_shards:
        shards = _plan_rewrite(context, context.shards, pin_splits)
    else:
        shards = _plan_new_shards(context, pin_splits)
    totals, seen = Counter(shard.split for shard in shards), Counter[str]()
    for position, shard in enumerate(shards):
        if not SPLIT_NAME.fullmatch(shard.split):
            raise DataError(f"{shard.split!r} cannot name a split", "use letters and digits")
        index, total = seen[shard.split], totals[shard.split]
        id = shard.id or f"{shard.split}-{index:05d}-of-{total:05d}{suffix}"
        shards[position] = replace(shard, id=id, index=index, count=total, suffix=suffix)
        seen[shard.split] += 1
    if len({shard.name(settings.shard_name, 0) for shard in shards}) < len(shards):
        raise ConfigError("shard_name gives two shards one name", "put {split} in it")
    return shards


def _plan_rewrite(
    context: Context, source: StoredDataset, pin_splits: PinSplits | None
) -> list[Shard]:
    """Plan one output shard per input shard, with the same name unless the container changes."""
    job, limit = context.job, context.job.settings.limit
    shards = [Shard("", file.split, source=file) for file in source.files]
    if type(source.container) is type(job.container.instance):
        names = map(source.optional.new_name, rewritten_names(source))
        shards = [replace(shard, id=name) for shard, name in zip(shards, names, strict=True)]
    if limit is None and not job.finds_duplicates and not pin_splits:
        return shards

    bounds = [0]

    def list_records(shard: Shard) -> list[Item]:
        assert shard.source
        records = list(islice(source.records(shard.source), limit and limit - bounds[-1]))
        bounds.append(bounds[-1] + len(records))
        return records

    needed = (shard for shard in shards if bounds[-1] != limit)
    items = ItemTable(chain.from_iterable(map(list_records, needed)), job.settings.seed).all()
    pinned = pin_splits(items).samples if pin_splits else {}
    if moved := sorted({split for index, split in pinned.items() if split != items[index].split}):
        raise ConfigError(
            f"samples of the split {moved[0]} would move, since the input's shards are kept",
            "add shard_size=128MB to make new shards, in which they keep their splits",
        )
    keys = _read_planning_keys(context, items) if job.finds_duplicates else []
    duplicates = _by_item_key(items, _find_duplicates(job, items, keys))
    return [
        replace(shard, items=items.select(slice(start, end)), duplicates=duplicates)
        for shard, (start, end) in zip(shards, pairwise(bounds), strict=False)
    ]


def rewritten_names(source: StoredDataset) -> list[str]:
    """Return the shards' file names, with the split in front of any that several share."""
    occurrences = Counter(shard.file.name for shard in source.files)
    keys_by_name: dict[str, str] = {}
    for file, key, split in source.files:
        name = file.name if occurrences[file.name] == 1 else f"{split}-{file.name}"
        if keys_by_name.setdefault(name, key) != key:
            raise ConfigError(
                f"{keys_by_name[name]} and {key} would both be written as {file.name}",
                "add shard_size=128MB to give the shards new names, or convert each folder apart",
            )
    return list(keys_by_name)


def _plan_new_shards(context: Context, pin_splits: PinSplits | None) -> list[Shard]:
    """Assign the items to splits, shuffle each split, and cut it into shards."""
    job, settings = context.job, context.job.settings
    items = _apply_limit(context, context.items())
    pinned = pin_splits(items) if pin_splits else PinnedSplits()
    labels_need_reading = settings.splits and (context.shards or job.classes.joined)
    must_read = job.finds_duplicates or settings.group or labels_need_reading
    keys = _read_planning_keys(context, items) if must_read else None
    duplicates = _find_duplicates(job, items, keys or [])
    names, numbers = assign_splits(context, items, keys, pinned, duplicates)
    is_original = np.ones(len(items), bool)
    is_original[list(duplicates)] = False
    by_key = _by_item_key(items, duplicates)
    shards = []
    for split in sorted(names):
        in_split = numbers == names.index(split)
        members = items.select(in_split & is_original)
        if not members:
            continue
        shuffled_by_default = split == "train" and not context.shards
        if settings.shuffle or (settings.shuffle is None and shuffled_by_default):
            members = members.select(np.argsort(members.shuffle_keys, kind="stable"))
        bounds = _shard_bounds(context, split, members)
        runs = [members.positions[start:end] for start, end in pairwise(bounds)]
        # Duplicates are not written, but some shard's receipt must account for them.
        runs[0] = np.concatenate([runs[0], items.positions[in_split & ~is_original]])
        shards += [Shard("", split, Items(items.table, run), duplicates=by_key) for run in runs]
    for split in sorted(set(settings.splits or ()) - {shard.split for shard in shards}):
        context.observer.warn(f"the split {split} is empty: there are too few samples or groups")
    return shards or [Shard("", "train", items)]


def _apply_limit(context: Context, items: Items) -> Items:
    """Return the first `limit` items or, if the job shuffles, that many at random."""
    settings = context.job.settings
    if settings.limit is None or settings.limit >= len(items):
        return items
    if settings.shuffle is False or (settings.shuffle is None and context.shards):
        return items.select(slice(settings.limit))
    return items.select(np.sort(np.argsort(items.shuffle_keys, kind="stable")[: settings.limit]))


def _shard_bounds(context: Context, split: str, items: Items) -> list[int]:
    """Return the start index of each shard of a split, followed by the number of items."""
    settings = context.job.settings
    shards = settings.shards
    if isinstance(shards, Mapping):
        by_split = {standard_split_name(name): number for name, number in shards.items()}
        shards = by_split.get(standard_split_name(split))
    if shards and shards > len(items):
        context.observer.warn(
            f"{split} has {count(len(items), 'sample')} for {count(shards, 'shard')}, "
            "so some shards are empty (shard_size=128MB makes as many as are needed)"
        )
    if shards:
        return [(index * len(items) + shards - 1) // shards for index in range(shards + 1)]
    if len(items) == 1:
        return [0, 1]
    total = mean_output_size(context, items) * len(items)
    shard_size = parse_size(settings.shard_size or _DEFAULT_SHARD_SIZE)
    shards = min(len(items), max(1, round(total / shard_size)))
    # A resize makes records alike in size, whatever the files were; otherwise they follow them.
    are_alike = context.job.transforms and not context.job.cuts_images
    weights = np.ones(len(items)) if are_alike else items.weights + 1.0
    targets = np.arange(1, shards) * int(weights.sum()) / shards
    midpoints = weights.cumsum()
    midpoints -= np.divide(weights, 2, out=weights)  # in place, since there may be many millions
    cuts = np.searchsorted(midpoints, targets)
    return sorted({0, *cuts.tolist(), len(items)})


def _read_planning_keys(context: Context, items: Sequence[Item]) -> list[PlanningKeys]:
    """Read each item's label, group and duplicate keys. A bad item gets empty ones."""
    if context.job.downloads and not _planning_needs_downloads(context.job, items):
        context = context.without_requests()
    results = context.map(_planning_keys, items)
    return [keys if isinstance(keys, PlanningKeys) else PlanningKeys() for keys in results]


def _planning_needs_downloads(job: Job, items: Sequence[Item]) -> bool:
    """Return whether a job finds duplicates, or groups by a feature that no preview has."""
    assert job.reader.optional.preview
    first = next((item for item in items if not isinstance(item.data, DataError)), None)
    features = job.reader.optional.preview(first).features if first else {}
    return job.finds_duplicates or features.get(job.settings.group or "", ()) is None


def _planning_keys(converter: Converter, item: Item) -> PlanningKeys:
    loaded = converter.load(item)
    sample, features = loaded.sample, loaded.features or {}
    if sample is None:
        candidates = (features[key] for key in feature_keys.keys_for_role(tuple(features), "label"))
        labels = (values[0] for values in candidates if type(values) is Ints and len(values) == 1)
        return PlanningKeys(next(labels, None), converter.group_of(loaded, item, None))
    functions = (transform.optional.identity for transform in converter.job.transforms)
    identities = tuple(identity(sample) for identity in functions if identity)
    label = sample.label if label_list(sample) is None else sample.labels
    return PlanningKeys(label, converter.group_of(loaded, item, sample.name), identities)


def _find_duplicates(job: Job, items: Items, keys: Sequence[PlanningKeys]) -> dict[int, int]:
    """Return `{duplicate: original}`, by index, as the job's transforms judge the samples."""
    readable = [index for index, sample_keys in enumerate(keys) if sample_keys.identities]
    split_names = list(items.table.splits)
    splits = [split_names[number] for number in items.split_numbers[readable].tolist()]
    members = [transform.optional for transform in job.transforms if transform.optional.identity]
    duplicates: dict[int, int] = {}
    for number, optional in enumerate(members):
        identities = [keys[index].identities[number] for index in readable]
        pairs = (optional.duplicates or _find_exact_duplicates)(identities, splits)
        duplicates |= {readable[drop]: readable[keep] for drop, keep in pairs.items()}
    return duplicates


def _find_exact_duplicates(identities: Sequence[bytes], splits: Sequence[str]) -> dict[int, int]:
    first: dict[bytes, int] = {}
    return {n: first[key] for n, key in enumerate(identities) if first.setdefault(key, n) != n}


def _by_item_key(items: Items, duplicates: Mapping[int, int]) -> dict[str, str]:
    return {items[index].key: items[original].key for index, original in duplicates.items()}
