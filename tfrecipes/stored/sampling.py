"""Chooses a few items that represent a whole dataset.

The arithmetic here decides shard counts, inferred layouts and Parquet columns, so a change to it
changes the bytes of users' outputs. A container may sample in its own way, as TFRecord does by
seeking inside its files.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.sampling import sample_evenly
from tfrecipes.contracts.file_formats import Container, ShardFile
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

_MAX_LISTED_SHARDS, _MAX_LISTED_BYTES = 64, 2**31


def sample_within_budget(
    items: Sequence[Item], *, budget: int, at_least: int, at_most: int
) -> list[Item]:
    """Return an even sample of the items that takes about `budget` bytes to read."""
    affordable = budget * len(items) // max(1, sum(item.weight for item in items))
    return sample_evenly(items, max(at_least, min(at_most, affordable)))


def sample_by_size(
    items: Sequence[Item], sizes: NDArray[np.int64], count: int, seed: int
) -> list[Item]:
    """Return one random item from each of `count` bands of size, in the items' order."""
    if len(items) <= count:
        return list(items)
    rng = random.Random(seed)
    bands = np.array_split(np.argsort(sizes, kind="stable"), count)
    positions = (int(band[rng.choice(range(len(band)))]) for band in bands)
    return [items[position] for position in sorted(positions)]


def sample_shards(
    container: Container, shards: Sequence[ShardFile], seed: int, most: int
) -> tuple[list[Item], float]:
    """Sample records by listing a bounded number of shards, and at least one of each split.

    A container can use this as its `sample` member.

    Args:
        container: Lists the records of the chosen shards.
        shards: All the shards of the input.
        seed: Decides which shards and records are chosen.
        most: About how many items to return, at most.

    Returns:
        The items, and the estimated number of records in all the shards.
    """
    rng = random.Random(seed)
    total_bytes = max(1, sum(shard.file.size for shard in shards))
    listed_share = min(1, _MAX_LISTED_SHARDS / len(shards), _MAX_LISTED_BYTES / total_bytes)
    by_split = defaultdict(list)
    for shard in shards:
        by_split[shard.split].append(shard)
    sample: list[Item] = []
    estimate = 0.0
    for members in by_split.values():
        chosen = sample_evenly(members, max(1, int(listed_share * len(members))), rng)
        lists = in_threads(lambda shard: list(container.list_records(shard, whole=False)), chosen)
        items = [item for items in lists for item in items]
        scale = sum(s.file.size + 1 for s in members) / sum(s.file.size + 1 for s in chosen)
        estimate += len(items) * scale
        split_bytes = sum(shard.file.size for shard in members)
        wanted = most * split_bytes / total_bytes if len(by_split) > 1 else most
        sample += sample_evenly(items, max(1, round(wanted)), rng)
    return sample, estimate
