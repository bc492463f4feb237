"""The order in which a stream gives its records. It depends on the dataset, seed and epoch alone.

Shards are cut into blocks of neighbouring records, each worth one request. For an epoch, the blocks
are shuffled and laid end to end, and that sequence is divided into equally long lanes. The epoch
takes one record from each lane in turn, so only one block of each lane is in use at a time.

A global batch larger than the number of lanes has several records from one block, which matters
only if the dataset was written without a shuffle. Without `shuffle`, ranks fetch some blocks twice.

A change to this arithmetic changes what a saved state means, so it must change `Blocks.digest`.
"""

import hashlib
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.loading.index import Index
from tfrecipes.storage.store import in_threads

Numbers = NDArray[np.int64]

BLOCK_BYTES = 2**20
MAX_LANES = 1024
# The blocks in use take about this much memory, over all ranks. A smaller dataset is kept whole.
BUFFER_BYTES = 2**30

_BLOCK_ORDER, _RECORD_ORDER, AUGMENTATION = range(3)  # each has random numbers of its own


def random_keys(numbers: Numbers, seed: int, epoch: int, purpose: int) -> NDArray[np.uint64]:
    """Return a different random 64-bit key for each number.

    This is SplitMix64, written out so that no upgrade of NumPy can change it.
    """
    salt = hashlib.blake2b(f"{seed} {epoch} {purpose}".encode(), digest_size=8).digest()
    keys = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.frombuffer(salt, "<u8")
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


class ShardShape(NamedTuple):
    """What decides a shard's blocks."""

    records: int
    bytes: int
    group_starts: Sequence[int] = ()  # a block must start at one of these, if there are any

    def block_starts(self) -> Numbers:
        """Return the number of the first record of each block."""
        blocks = min(self.records, max(1, math.ceil(self.bytes / BLOCK_BYTES)))
        starts = np.arange(blocks) * self.records // max(1, blocks)
        if not len(self.group_starts):
            return starts
        groups = np.array(self.group_starts, np.int64)
        return np.unique(groups[np.searchsorted(groups, starts, "right") - 1])


class Blocks:
    """A dataset's blocks, and the lanes that a slice of it is shuffled in.

    Attributes:
        bounds: The position of each block's first record, and then the number of all records.
        positions: The positions that the slice holds. An offset is an index into them.
        offsets: The offset at which each block of the slice starts, and then the slice's length.
        has_groups: Whether a part of a block costs as much to read as all of it.
        is_small: Whether the slice fits in the buffer, and so can be shuffled uniformly.
        lanes: The number of lanes, a power of two.
    """

    def __init__(self, shards: Sequence[ShardShape], positions: range) -> None:
        firsts = np.cumsum([0, *(shard.records for shard in shards)])
        starts = [first + s.block_starts() for first, s in zip(firsts, shards, strict=False)]
        self.bounds: Numbers = np.concatenate([*starts, firsts[-1:]])
        self.positions = positions
        self.has_groups = any(len(shard.group_starts) for shard in shards)
        self.record_bytes = max(1, sum(shard.bytes for shard in shards) // max(1, int(firsts[-1])))
        self.is_small = len(positions) * self.record_bytes <= BUFFER_BYTES

        distances = self.bounds - positions.start
        step = positions.step
        offsets = (distances + step - 1) // step if step > 0 else distances // step + 1
        self.offsets: Numbers = np.unique(np.clip([0, *offsets, len(positions)], 0, len(positions)))

        # A lane holds on to the records of its block that it has not given yet.
        lengths = np.diff(self.offsets).astype(float)
        held = self.record_bytes * (lengths * (lengths - 1)).sum() / max(1, len(positions))
        affordable = 2 ** max(0, round(math.log2(BUFFER_BYTES / max(1, held))))
        self.lanes: int = 1 if self.is_small else min(MAX_LANES, affordable)

    @classmethod
    def of(cls, index: Index) -> "Blocks":
        """Return the blocks of an index's dataset and slice."""
        groups = in_threads(index.dataset.group_starts, index.dataset.files)
        shards = [
            ShardShape(stop - start, index.shard_bytes(number), groups[number])
            for number, (start, stop) in enumerate(pairwise(index.starts))
        ]
        return cls(shards, index.positions)

    def block_containing(self, position: int) -> range:
        """Return the range of the block that contains `position`."""
        block = self.bounds.searchsorted(position, "right")
        return range(self.bounds[block - 1], self.bounds[block])

    def digest(self, content: str) -> str:
        """Return a hash of a dataset's `content` digest, and of all that decides its order."""
        facts = f"{content} {self.lanes} {self.is_small}".encode()
        return hashlib.sha256(facts + self.offsets.astype("<i8").tobytes()).hexdigest()[:16]


class Pick(NamedTuple):
    """One record of a batch."""

    position: int  # in the dataset
    piece: range  # the positions to read with it: the part of its block that lies in its lane
    lane: int


class EpochOrder:
    """Says which records each rank gets at each step of one epoch."""

    def __init__(self, blocks: Blocks, *, shuffle: bool, seed: int, epoch: int) -> None:
        self._positions, self._seed, self._epoch = blocks.positions, seed, epoch
        self._lanes, total = blocks.lanes if shuffle else 1, len(blocks.positions)
        self._shuffles_blocks = shuffle and not blocks.is_small
        self._uniform = self._permutation(0, total) if shuffle and blocks.is_small else None

        # A slot is an index into the sequence of blocks.
        offsets, lengths = blocks.offsets[:-1], np.diff(blocks.offsets)
        if self._shuffles_blocks:
            order = random_keys(offsets, seed, epoch, _BLOCK_ORDER).argsort()
            offsets, lengths = offsets[order], lengths[order]
        block_slots = np.cumsum(lengths) - lengths
        lanes = np.arange(self._lanes)
        self._lane_slots = lanes * (total // self._lanes) + np.minimum(lanes, total % self._lanes)
        # Where a block runs from one lane into the next, it is two pieces.
        self._piece_slots = np.union1d(block_slots, [*self._lane_slots, total])
        block = block_slots.searchsorted(self._piece_slots[:-1], "right") - 1
        self._piece_offsets = offsets[block] + self._piece_slots[:-1] - block_slots[block]

        bits = self._lanes.bit_length() - 1
        self._bit_reversed = np.array([int(f"{lane:0{bits}b}"[::-1], 2) for lane in lanes])
        self._current: dict[int, tuple[int, range, Sequence[int]]] = {}  # by lane

    def picks(self, start: int, stop: int, rank: int, ranks: int) -> list[Pick]:
        """Return a rank's share of the step that takes the epoch's records `start` to `stop`."""
        turns, lanes = np.divmod(np.arange(start, stop), self._lanes)
        # Any run of lanes is spread evenly once its bits are reversed. So a lane falls to the
        # same rank at nearly every step, and each block is fetched by one rank.
        by_lane = self._bit_reversed[lanes].argsort(kind="stable")
        share = by_lane[share_of(stop - start, rank, ranks)]
        slots = self._lane_slots[lanes[share]] + turns[share]
        if self._uniform is not None:
            slots = self._uniform[slots]
        pieces = self._piece_slots.searchsorted(slots, "right") - 1
        within = slots - self._piece_slots[pieces]
        return list(map(self._pick, lanes[share].tolist(), pieces.tolist(), within.tolist()))

    def _pick(self, lane: int, piece: int, within: int) -> Pick:
        """Return record number `within` of a shuffled piece."""
        if lane not in self._current or self._current[lane][0] != piece:
            offset = int(self._piece_offsets[piece])
            length = int(self._piece_slots[piece + 1] - self._piece_slots[piece])
            order: Sequence[int] = range(length)
            if self._shuffles_blocks:
                order = self._permutation(offset, length).tolist()
            self._current[lane] = piece, self._positions[offset : offset + length], order
        _, positions, order = self._current[lane]
        return Pick(positions[order[within]], positions, lane)

    def _permutation(self, offset: int, length: int) -> Numbers:
        """Return this epoch's order of the `length` records that start at `offset`."""
        offsets = np.arange(offset, offset + length)
        return random_keys(offsets, self._seed, self._epoch, _RECORD_ORDER).argsort()


def share_of(records: int, rank: int, ranks: int) -> slice:
    """Return the part of a step's records that a rank gets. The first ranks may get one more."""
    each, rest = divmod(records, ranks)
    return slice(rank * each + min(rank, rest), (rank + 1) * each + min(rank + 1, rest))
