"""The order of a stream, simulated on datasets that are too large to write."""

import random

import numpy as np
import pytest

from tfrecipes.loading.order import Blocks, EpochOrder, ShardShape, random_keys

RECORD_BYTES = 30_000


def blocks_of(shards, each, positions=None, **more):
    shapes = [ShardShape(each, each * RECORD_BYTES, **more)] * shards
    return Blocks(shapes, positions or range(shards * each))


def epoch_of(blocks, rank=0, ranks=1, batch_size=1024, seed=0, epoch=0):
    order, total = EpochOrder(blocks, shuffle=True, seed=seed, epoch=epoch), len(blocks.positions)
    for start in range(0, total, ranks * batch_size):
        yield order.picks(start, min(total, start + ranks * batch_size), rank, ranks)


def test_a_million_sorted_records_on_eight_ranks_are_fetched_once_and_mixed():
    blocks, fetched, steps = blocks_of(1000, 1000), 0, []
    for rank in range(8):
        held, positions = {}, []
        for picks in epoch_of(blocks, rank, 8, 128):
            positions.append(np.array([pick.position for pick in picks]))
            for pick in picks:
                if held.get(pick.lane) != pick.piece:
                    held[pick.lane] = pick.piece
                    fetched += len(pick.piece)
        steps.append(positions)
    batches = [np.concatenate(shares) for shares in zip(*steps, strict=True)]
    assert np.array_equal(np.sort(np.concatenate(batches)), np.arange(10**6))
    assert fetched <= 1.1 * 10**6
    uniform = 1000 * (1 - (1 - 1 / 1000) ** 1024)  # classes in a batch, of 1,000 records each
    assert min(len(set(batch // 1000)) for batch in batches[:-1]) >= 0.9 * uniform


def test_the_order_never_changes():
    """Saved states rely on it."""
    assert random_keys(np.arange(2), 0, 0, 0).tolist() == [
        13524708289501280946,
        15267282533477821073,
    ]
    first = [pick.position for pick in next(epoch_of(blocks_of(100, 1000), batch_size=4))]
    assert first == [11113, 89615, 85479, 22378]
    small = [pick.position for pick in next(epoch_of(blocks_of(2, 100), batch_size=4))]
    assert small == [76, 180, 71, 190]


@pytest.mark.parametrize("seed", range(20))
def test_any_slice_of_any_shards_is_given_once_from_pieces_inside_blocks(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr("tfrecipes.loading.order.BLOCK_BYTES", 100)
    monkeypatch.setattr("tfrecipes.loading.order.BUFFER_BYTES", rng.choice([1, 500, 10**6]))
    counts = [rng.choice([0, 1, 7, 90]) for _ in range(rng.randint(1, 6))]
    shapes = [
        ShardShape(n, n * rng.choice([3, 20, 400]), range(0, n, 8) if seed % 2 else ())
        for n in counts
    ]
    bounds = [rng.choice([None, rng.randint(-99, 99)]) for _ in range(2)]
    positions = range(sum(counts))[slice(*bounds, rng.choice([1, 1, 3, -1, -2]))]
    blocks = Blocks(shapes, positions)
    picks = [pick for picks in epoch_of(blocks, batch_size=5, seed=seed) for pick in picks]
    assert sorted(pick.position for pick in picks) == sorted(positions)
    assert all({*pick.piece} <= {*blocks.block_containing(pick.position)} for pick in picks)


def test_large_row_groups_get_fewer_lanes_and_are_never_cut():
    blocks = blocks_of(100, 10_000, group_starts=range(0, 10_000, 500))
    assert np.array_equal(blocks.bounds, np.arange(0, 10**6 + 1, 500))
    assert blocks.lanes == 64  # of 15 MB each
