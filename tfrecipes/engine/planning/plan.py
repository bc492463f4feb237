"""Which samples go into which shard. It depends on input, settings and seed, and nothing else.

Given a previous output, it depends on that too: its samples keep their splits.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain, islice, pairwise

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, parse_size
from tfrecipes.engine.context import Context
from tfrecipes.engine.planning.estimate import mean_record_size
from tfrecipes.engine.planning.keys import duplicates_among, finds_duplicates, survey
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.engine.planning.splits import Held, assign_splits, usual_name
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.engine.source.table import Items, ItemTable
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import StoredDataset

_SHARD_SIZE = "128MB"

# Is shown the samples that a job will convert, and says which splits they must stay in.
Holder = Callable[[Items], Held]


def plan(context: Context, hold: Holder | None = None) -> list[Shard]:
    settings, suffix = context.job.settings, context.job.container.optional.suffix
    if context.shards and settings.keeps_shards:
        shards = _plan_rewrite(context, context.shards, hold)
    else:
        shards = _plan_new_shards(context, hold)
    totals, seen = Counter(shard.split for shard in shards), Counter[str]()
    for position, shard in enumerate(shards):
        if not SPLIT_NAME.fullmatch(shard.split):
            raise DataError(f"{shard.split!r} cannot name a split", "use letters and digits")
        index, of = seen[shard.split], totals[shard.split]
        id = shard.id or f"{shard.split}-{index:05d}-of-{of:05d}{suffix}"
        shards[position] = replace(shard, id=id, index=index, of=of, suffix=suffix)
        seen[shard.split] += 1
    if len({shard.name(settings.shard_name, 0) for shard in shards}) < len(shards):
        raise ConfigError("shard_name gives two shards one name", "put {split} in it")
    return shards


def _plan_rewrite(context: Context, source: StoredDataset, hold: Holder | None) -> list[Shard]:
    """One shard for each of the input's, under its name unless the container changes."""
    job = context.job
    shards = [Shard("", file.split, source=file) for file in source.files]
    if type(source.container) is type(job.container.instance):
        shards = [replace(s, id=name) for s, name in zip(shards, _names(source), strict=True)]
    if job.settings.limit is None and not finds_duplicates(job) and not hold:
        return shards

    ends, left = [0], job.settings.limit

    def records(shard: Shard) -> list[Item]:
        assert shard.source
        found = list(islice(source.records(shard.source), left and left - ends[-1]))
        ends.append(ends[-1] + len(found))
        return found

    wanted = (shard for shard in shards if ends[-1] != left)
    items = ItemTable(chain.from_iterable(map(records, wanted)), job.settings.seed).all()
    if hold:
        hold(items)
    repeats = duplicates_among(job, items, survey(context, items)) if finds_duplicates(job) else {}
    keys = {items[position].key: items[kept].key for position, kept in repeats.items()}
    return [
        replace(shard, items=items.only(slice(start, end)), duplicates=keys)
        for shard, (start, end) in zip(shards, pairwise(ends), strict=False)
    ]


def _names(source: StoredDataset) -> list[str]:
    alike = Counter(shard.file.name for shard in source.files)
    keys: dict[str, str] = {}
    for file, key, split in source.files:
        name = file.name if alike[file.name] == 1 else f"{split}-{file.name}"
        if keys.setdefault(name, key) != key:
            raise ConfigError(
                f"{keys[name]} and {key} would both be written as {file.name}",
                "add shard_size=128MB to give the shards new names, or convert each folder apart",
            )
    return list(keys)


def _plan_new_shards(context: Context, hold: Holder | None) -> list[Shard]:
    job, settings = context.job, context.job.settings
    items = _limited(context, context.items())
    held = hold(items) if hold else Held({}, {})
    must_read = settings.splits and (context.shards or job.classes.joined)
    keys = survey(context, items) if finds_duplicates(job) or settings.group or must_read else None
    repeats = duplicates_among(job, items, keys) if keys else {}
    names, numbers = assign_splits(context, items, keys, held, repeats)
    is_kept = np.ones(len(items), bool)
    is_kept[list(repeats)] = False
    duplicates = {items[position].key: items[kept].key for position, kept in repeats.items()}
    shards = []
    for split in sorted(names):
        in_split = numbers == names.index(split)
        members = items.only(in_split & is_kept)
        if not members:
            continue
        if settings.shuffle or (
            settings.shuffle is None and split == "train" and not context.shards
        ):
            members = members.only(np.argsort(members.ranks, kind="stable"))
        own = [members.positions[a:b] for a, b in pairwise(_cuts(context, split, members))]
        # Duplicates take no room, but some shard's receipt must account for them.
        own[0] = np.concatenate([own[0], items.positions[in_split & ~is_kept]])
        shards += [Shard("", split, Items(items.table, p), duplicates=duplicates) for p in own]
    for split in sorted(set(settings.splits or ()) - {shard.split for shard in shards}):
        context.observer.warn(f"the split {split} is empty: there are too few samples or groups")
    return shards or [Shard("", "train", items)]


def _limited(context: Context, items: Items) -> Items:
    """The first samples or, where there is shuffling, a random choice of them."""
    settings = context.job.settings
    if settings.limit is None or settings.limit >= len(items):
        return items
    if settings.shuffle is False or (settings.shuffle is None and context.shards):
        return items.only(slice(settings.limit))
    return items.only(np.sort(np.argsort(items.ranks, kind="stable")[: settings.limit]))


def _cuts(context: Context, split: str, items: Items) -> list[int]:
    """Where each shard starts, and where the last ends."""
    settings = context.job.settings
    shards = settings.shards
    if isinstance(shards, Mapping):
        usual = {usual_name(name): number for name, number in shards.items()}
        shards = usual.get(usual_name(split))
    if shards and shards > len(items):
        context.observer.warn(
            f"{split} has {count(len(items), 'sample')} for {count(shards, 'shard')}, "
            "so some shards are empty (shard_size=128MB makes as many as are needed)"
        )
    if shards:
        return [-(-index * len(items) // shards) for index in range(shards + 1)]
    # A resize makes records alike in size, whatever the files were; otherwise they follow them.
    weights = np.ones(len(items), np.int64) if context.job.transforms else items.weights + 1
    total = mean_record_size(context, items) * len(items)
    shards = min(len(items), max(1, round(total / parse_size(settings.shard_size or _SHARD_SIZE))))
    middles = weights.cumsum() - weights / 2
    cuts = np.searchsorted(middles, np.arange(1, shards) * weights.sum() / shards)
    return sorted({0, *cuts.tolist(), len(items)})
