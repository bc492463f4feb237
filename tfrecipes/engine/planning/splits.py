"""Assigns samples to splits at random, stratified by class, and keeps each group together."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.text import first_few
from tfrecipes.engine.context import Context
from tfrecipes.engine.item_loader import group_by_pattern
from tfrecipes.engine.item_table import Items
from tfrecipes.engine.settings import standard_split_name
from tfrecipes.model.classes import rarest_labels

_EPSILON = 1e-9


class PinnedSplits(NamedTuple):
    """The splits that samples and groups must keep, because a previous output gave them."""

    samples: Mapping[int, str] = {}  # by the item's index
    groups: Mapping[str, str] = {}


class PlanningKeys(NamedTuple):
    """A sample's label, group and duplicate keys, which planning has to read it to learn."""

    label: int | tuple[int, ...] | None = None
    group: str | None = None
    identities: tuple[bytes, ...] = ()  # one for each transform that looks for duplicates


def assign_splits(
    context: Context,
    items: Items,
    keys: Sequence[PlanningKeys] | None,
    pinned: PinnedSplits,
    duplicates: Mapping[int, int],
) -> tuple[list[str], NDArray[np.uint16]]:
    """Return the names of the splits, and for each item the index of its split among them.

    `keys` is None if the samples have not been read. `duplicates` maps the index of each duplicate
    to that of its original.
    """
    shares = context.job.settings.splits
    names = list(dict.fromkeys([*items.table.splits, *(shares or ()), *pinned.samples.values()]))
    numbers, is_original = items.split_numbers, np.ones(len(items), bool)
    is_original[list(duplicates)] = False
    is_drawn = np.zeros(len(items), bool)
    if shares:
        # A split that `splits` does not name, such as an official test set, stays as it is.
        is_drawn = np.array([is_in_draw(name, shares) for name in names])[numbers]
        if not (is_drawn & is_original).any():
            is_drawn = np.ones(len(items), bool)
        # An original takes the split of a known sample that has become its duplicate.
        inherited = {duplicates[n]: pinned.samples[n] for n in duplicates if n in pinned.samples}
        pinned = pinned._replace(samples={**inherited, **pinned.samples})
        pool = np.flatnonzero(is_drawn & is_original).tolist()
        drawn = _draw(context, items, pool, keys, pinned)
        names += sorted(set(drawn) - set(names))
        numbers[pool] = list(map(names.index, drawn))
    else:
        numbers[list(pinned.samples)] = list(map(names.index, pinned.samples.values()))
    # A duplicate is counted in its own split, or in its original's if its own is drawn or is empty.
    in_use = set(np.flatnonzero(np.bincount(numbers[is_original])).tolist())
    for index, original in duplicates.items():
        if is_drawn[index] or numbers[index] not in in_use:
            numbers[index] = numbers[original] if numbers[original] in in_use else min(in_use)
    return names, numbers


def is_in_draw(split: str, shares: Mapping[str, float]) -> bool:
    """Return whether the setting `splits` (`shares`) redistributes the input's `split`."""
    return standard_split_name(split) in {"train", *map(standard_split_name, shares)}


def _draw(
    context: Context,
    items: Items,
    pool: list[int],
    keys: Sequence[PlanningKeys] | None,
    pinned: PinnedSplits,
) -> list[str]:
    """Return the split of each item whose index is in `pool`, and warn of divided groups."""
    settings = context.job.settings
    assert settings.splits
    labels, groups, fixed = [], [], {}
    for place, (index, item) in enumerate(zip(pool, items.select(pool), strict=True)):
        if keys:
            label, group = keys[index].label, keys[index].group
            groups.append(item.key if group is None else f"group {group}")
        else:
            label, pattern = item.label, settings.group_pattern
            group = group_by_pattern(pattern, item.key) if pattern else None
            groups.append(item.key if group is None else group)
        labels.append(label)
        if split := pinned.samples.get(index) or pinned.groups.get(group or ""):
            fixed[place] = split
    if any(type(label) is tuple for label in labels):
        lists = [n if isinstance(n, tuple) else () if n is None else (n,) for n in labels]
        labels = [*rarest_labels(lists)]
    drawn = stratify(labels, groups, settings.splits, settings.seed, fixed)
    if fixed:
        split_counts = Counter(group for group, _ in set(zip(groups, drawn, strict=True)))
        if divided := sorted(g.removeprefix("group ") for g, n in split_counts.items() if n > 1):
            context.observer.warn(
                "these groups are in more than one split, "
                f"since samples keep theirs: {first_few(divided)}"
            )
    return drawn


def stratify(
    labels: Sequence[Hashable],
    groups: Sequence[str],
    shares: Mapping[str, float],
    seed: int,
    fixed: Mapping[int, str],
) -> list[str]:
    """Return the split of each sample, so that every class is divided by `shares`.

    A group stays whole, and counts as its commonest label. The samples in `fixed`, by index, keep
    their splits, and the rest of their groups join them.
    """
    total = sum(shares.values())
    shares = {name: share / total for name, share in shares.items()}
    # A group goes by the index of its first sample, its leader. Most have no others, and no list.
    leaders: dict[str, int] = {}
    followers: dict[int, list[int]] = defaultdict(list)
    for index, group in enumerate(groups):
        if leaders.setdefault(group, index) != index:
            followers[leaders[group]].append(index)

    def members(leader: int) -> list[int]:
        return [leader, *followers.get(leader, ())]

    leaders_by_label: dict[Hashable, list[int]] = defaultdict(list)
    for leader in leaders.values():
        label = labels[leader]
        if leader in followers:
            label = Counter(labels[index] for index in members(leader)).most_common(1)[0][0]
        leaders_by_label[label].append(leader)

    fixed_groups = {leaders[groups[index]]: split for index, split in fixed.items()}

    def draw_order(leader: int) -> tuple[bool, int]:
        return leader not in fixed_groups, stable_hash(seed, "split", groups[leader])

    drawn = [""] * len(groups)
    total_deficit = dict.fromkeys(shares, 0.0)  # over all classes so far; settles the remainders
    for label in sorted(leaders_by_label, key=lambda label: stable_hash(seed, "class", label)):
        class_size = sum(len(members(leader)) for leader in leaders_by_label[label])
        deficit = {name: share * class_size for name, share in shares.items()}
        total_deficit = {name: total_deficit[name] + deficit[name] for name in shares}
        for leader in sorted(leaders_by_label[label], key=draw_order):
            size = len(members(leader))
            if leader in fixed_groups:
                split = fixed_groups[leader]
            elif with_space := [name for name in shares if deficit[name] > size - _EPSILON]:
                split = max(with_space, key=lambda name: deficit[name] / shares[name])
            else:
                short = [name for name in shares if deficit[name] > _EPSILON]
                split = max(short or shares, key=total_deficit.__getitem__)
            if split in shares:
                deficit[split] -= size
                total_deficit[split] -= size
            for index in members(leader):
                drawn[index] = fixed.get(index, split)
    return drawn
