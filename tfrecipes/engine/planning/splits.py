"""Divides samples between splits, keeping the balance of classes, and each group whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.text import some
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.traits import group_by_pattern
from tfrecipes.engine.planning.keys import PlanningKeys
from tfrecipes.engine.source.table import Items
from tfrecipes.engine.stamps import stable_hash
from tfrecipes.storage import paths


class Held(NamedTuple):
    """The splits that a previous output gave."""

    samples: Mapping[int, str]  # by position
    groups: Mapping[str, str]


def usual_name(split: str) -> str:
    """`validation` for `val`. Numbered folds, such as `test1` and `test2`, stay apart."""
    return split if split[-1:].isdigit() else paths.split_named(split) or split


def assign_splits(
    context: Context,
    items: Items,
    keys: Sequence[PlanningKeys] | None,
    held: Held,
    repeats: Mapping[int, int],
) -> tuple[list[str], NDArray[np.uint16]]:
    """The names of the splits, and for each item a position among them."""
    settings = context.job.settings
    names = list(
        dict.fromkeys([*items.table.splits, *(settings.splits or ()), *held.samples.values()])
    )
    numbers, is_kept = items.split_numbers, np.ones(len(items), bool)
    is_kept[list(repeats)] = False
    follows = np.zeros(len(items), bool)
    if settings.splits:
        # A split that `splits` does not name, such as an official test set, stays as it is.
        pooled = {"train", *map(usual_name, settings.splits)}
        follows = np.array([usual_name(name) in pooled for name in names])[numbers]
        follows = follows if (follows & is_kept).any() else ~np.zeros_like(follows)
        pool = np.flatnonzero(follows & is_kept).tolist()
        # A copy that takes the place of an old sample takes its split too.
        old = {kept: held.samples[p] for p, kept in repeats.items() if p in held.samples}
        old |= held.samples
        labels, groups, fixed = [], [], {}
        for place, (position, item) in enumerate(zip(pool, items.only(pool), strict=True)):
            group = keys[position].group if keys else None
            if settings.group_pattern and not keys:
                group = group_by_pattern(settings.group_pattern, item.key)
            labels.append(keys[position].label if keys else item.label)
            groups.append(item.key if group is None else f"group {group}" if keys else group)
            if split := old.get(position) or held.groups.get(group or ""):
                fixed[place] = split
        chosen = stratify(labels, groups, settings.splits, settings.seed, fixed)
        homes = (
            Counter(group for group, _ in set(zip(groups, chosen, strict=True))) if fixed else {}
        )
        if torn := sorted(g.removeprefix("group ") for g, splits in homes.items() if splits > 1):
            context.observer.warn(
                f"these groups are in more than one split, since samples keep theirs: {some(torn)}"
            )
        names += sorted(set(chosen) - set(names))
        numbers[pool] = list(map(names.index, chosen))
    # A duplicate is counted in its own split, or in its twin's if its own is drawn or is gone.
    filled = set(np.unique(numbers[is_kept]).tolist())
    for position, kept in repeats.items():
        if follows[position] or numbers[position] not in filled:
            numbers[position] = numbers[kept] if numbers[kept] in filled else min(filled)
    return names, numbers


def stratify(
    labels: Sequence[Hashable],
    groups: Sequence[str],
    shares: Mapping[str, float],
    seed: int,
    fixed: Mapping[int, str],
) -> list[str]:
    """The split of each sample. A group counts as its commonest label.

    The samples in `fixed` stay where they are, and the rest of their groups join them.
    """
    total = sum(shares.values())
    shares = {name: share / total for name, share in shares.items()}
    # A group goes by the position of its first sample. Most have no others, and need no list.
    first: dict[str, int] = {}
    others: dict[int, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        if first.setdefault(group, position) != position:
            others[first[group]].append(position)

    def members(leader: int) -> list[int]:
        return [leader, *others.get(leader, ())]

    by_label: dict[Hashable, list[int]] = defaultdict(list)
    for leader in first.values():
        label = labels[leader]
        if leader in others:
            label = Counter(labels[p] for p in members(leader)).most_common(1)[0][0]
        by_label[label].append(leader)

    homes = {first[groups[position]]: split for position, split in fixed.items()}
    chosen = [""] * len(groups)
    owed = dict.fromkeys(shares, 0.0)  # over all classes so far, which settles the remainders
    for label in sorted(by_label, key=lambda label: stable_hash(seed, "class", label)):
        size = sum(len(members(leader)) for leader in by_label[label])
        due = {name: share * size for name, share in shares.items()}
        owed = {name: owed[name] + due[name] for name in shares}
        for leader in sorted(
            by_label[label], key=lambda p: (p not in homes, stable_hash(seed, "split", groups[p]))
        ):
            count = len(members(leader))
            if leader in homes:
                split = homes[leader]
            elif room := [name for name in shares if due[name] > count - 1e-9]:
                split = max(room, key=lambda name: due[name] / shares[name])
            else:
                split = max([n for n in shares if due[n] > 1e-9] or shares, key=owed.__getitem__)
            if split in shares:
                due[split] -= count
                owed[split] -= count
            for position in members(leader):
                chosen[position] = fixed.get(position, split)
    return chosen
