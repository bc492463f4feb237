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
    members: dict[str, list[int]] = defaultdict(list)
    for position, group in enumerate(groups):
        members[group].append(position)
    by_label: dict[Hashable, list[str]] = defaultdict(list)
    for group, positions in members.items():
        label = labels[positions[0]]
        if len(positions) > 1:
            label = Counter(labels[p] for p in positions).most_common(1)[0][0]
        by_label[label].append(group)

    chosen = [""] * len(groups)
    owed = dict.fromkeys(shares, 0.0)  # over all classes so far, which settles the remainders
    for label in sorted(by_label, key=lambda label: stable_hash(seed, "class", label)):
        size = sum(len(members[group]) for group in by_label[label])
        due = {name: share * size for name, share in shares.items()}
        owed = {name: owed[name] + due[name] for name in shares}
        for group in sorted(by_label[label], key=lambda group: stable_hash(seed, "split", group)):
            count = len(members[group])
            if room := [name for name in shares if due[name] > count - 1e-9]:
                split = max(room, key=lambda name: due[name] / shares[name])
            else:
                split = max([n for n in shares if due[n] > 1e-9] or shares, key=owed.__getitem__)
            due[split] -= count
            owed[split] -= count
            for position in members[group]:
                chosen[position] = split
    return chosen
