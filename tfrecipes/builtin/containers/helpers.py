"""Work that several containers share."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.contracts.file_formats import Container, ShardFile
from tfrecipes.model.records.example import Record
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

_MOST_SHARDS, _MOST_BYTES = 64, 2**31  # that a sample lists
_MOST_CLASSES = 100_000  # beyond this, the numbers are ids with gaps rather than classes


def record_of(sample: Sample) -> Record:
    """With the keys that `schema=auto` gives new records. Its images must be unchanged."""
    return Record(features=Auto().write(sample))


def class_names(labels: Mapping[int, str]) -> list[str]:
    """A different name for every number from 0. Empty if the numbers cannot be positions."""
    if not labels or min(labels) < 0 or max(labels) >= _MOST_CLASSES:
        return []
    names: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = labels.get(number) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)


def sample_shards(
    container: Container, shards: Sequence[ShardFile], seed: int, most: int
) -> tuple[list[Item], float]:
    """A container's `sample`, from a bounded number of its shards and at least one a split."""
    rng = random.Random(seed)
    size = max(1, sum(shard.file.size for shard in shards))
    share = min(1, _MOST_SHARDS / len(shards), _MOST_BYTES / size)
    by_split = defaultdict(list)
    for shard in shards:
        by_split[shard.split].append(shard)
    found: list[Item] = []
    total = 0.0
    for own in by_split.values():
        chosen = [own[n] for n in _spread(len(own), max(1, int(share * len(own))), rng)]
        lists = in_threads(lambda shard: list(container.list_records(shard, whole=False)), chosen)
        items = [item for items in lists for item in items]
        scale = sum(s.file.size + 1 for s in own) / sum(s.file.size + 1 for s in chosen)
        total += len(items) * scale
        wanted = most * sum(shard.file.size for shard in own) / size if len(by_split) > 1 else most
        found += [items[n] for n in _spread(len(items), max(1, round(wanted)), rng)]
    return found, total


def _spread(count: int, wanted: int, rng: random.Random) -> Sequence[int]:
    """One at random from each of `wanted` stretches."""
    if count <= wanted:
        return range(count)
    return [rng.randrange(n * count // wanted, (n + 1) * count // wanted) for n in range(wanted)]
