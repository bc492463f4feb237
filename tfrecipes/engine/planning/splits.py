"""Divides samples between splits, keeping the balance of classes, and each group whole."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from tfrecipes.engine.job import stable_hash


def stratify(
    labels: Sequence[Hashable], groups: Sequence[str], shares: Mapping[str, float], seed: int
) -> list[str]:
    """The split of each sample. A group counts as its commonest label."""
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

    chosen = [""] * len(groups)
    owed = dict.fromkeys(shares, 0.0)  # over all classes so far, which settles the remainders
    for label in sorted(by_label, key=lambda label: stable_hash(seed, "class", label)):
        size = sum(len(members(leader)) for leader in by_label[label])
        due = {name: share * size for name, share in shares.items()}
        owed = {name: owed[name] + due[name] for name in shares}
        for leader in sorted(by_label[label], key=lambda p: stable_hash(seed, "split", groups[p])):
            count = len(members(leader))
            if room := [name for name in shares if due[name] > count - 1e-9]:
                split = max(room, key=lambda name: due[name] / shares[name])
            else:
                split = max([n for n in shares if due[n] > 1e-9] or shares, key=owed.__getitem__)
            due[split] -= count
            owed[split] -= count
            for position in members(leader):
                chosen[position] = split
    return chosen
