"""Finds each record of a dataset by its position. A shard's index is read when it is needed."""

import hashlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import using
from tfrecipes.base.text import to_bytes
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.manifest import MANIFEST
from tfrecipes.model.records.example import Record
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch, scratch_folder
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.dataset import StoredDataset

ReadRecords = Callable[[Sequence[int]], Iterable[Record | DataError]]  # by their positions

_DIGESTED_RECORDS = 32  # these stand for the content of shards that have no checksum
_SAMPLE_RECORDS, _SAMPLE_BYTES, _REMOTE_RUNS = 64, 2**20, 2


class ShardIndex:
    """The offset and size of each record of one shard, in arrays that are cheap to share."""

    def __init__(self, dataset: StoredDataset, shard: ShardFile, stated: int | None) -> None:
        """Read each record's offset and size. `stated` is the manifest's count, if it is used."""
        self.shard, self.offsets, self.sizes = shard, array("q"), array("q")
        self._damaged: dict[int, Item] = {}
        items = dataset.records(shard)
        if stated is not None:
            items = iter(_align_to_manifest_count(list(items), stated, shard))
        for item in items:
            error = item.data  # a container gives an item data only if it is damaged
            if item.size is None:  # the whole file is unreadable
                raise error.at(dataset.locate(item))
            if error:
                self._damaged[len(self.offsets)] = item
            self.shard = shard._replace(file=item.file)  # which may now be an inflated copy
            self.offsets.append(item.offset)
            self.sizes.append(item.size)

    def __len__(self) -> int:
        return len(self.offsets)

    def item(self, number: int) -> Item:
        """Return the item of the shard's record with this number."""
        file, key, split = self.shard
        offset, size = self.offsets[number], self.sizes[number]
        return self._damaged.get(number) or Item(f"{key}#{number}", file, offset, size, split)


def _align_to_manifest_count(items: list[Item], stated: int, shard: ShardFile) -> list[Item]:
    """Repeat or drop damaged items until their count is `stated`, the manifest's."""
    damaged = [number for number, item in enumerate(items) if item.data]
    missing = stated - len(items)
    if missing > 0 and damaged:
        return [*items[: damaged[0]], *[items[damaged[0]]] * missing, *items[damaged[0] :]]
    if -len(damaged) < missing < 0:  # damage has split a record
        surplus = set(damaged[missing:])
        return [item for number, item in enumerate(items) if number not in surplus]
    if missing:
        message = f"it has {len(items):,} records, but {MANIFEST} lists {stated:,}"
        raise DataError(message, "restore the shard").at(paths.shown(shard.file.path))
    return items


class RecordRange(NamedTuple):
    """Consecutive records of one shard, by their numbers in it."""

    shard: int
    start: int
    stop: int


class Index:
    """Maps a record's position in a dataset, or in a slice of it, to its shard, offset and size.

    Attributes:
        starts: The position of each shard's first record, and then the number of all records.
        positions: The positions that the slice holds.
        is_lazy: Whether the manifest gave the counts, so that no shard was listed on opening.
    """

    def __init__(self, dataset: StoredDataset) -> None:
        self.dataset = dataset
        self._shards: dict[int, ShardIndex] = {}  # slices share it
        # Compressed shards are inflated now, or every worker of a DataLoader would do it again.
        self.is_lazy = dataset.is_uncompressed_and_in_manifest
        # Worker processes share the copies that some containers make of remote shards.
        self._scratch = scratch_folder() if dataset.is_remote else scratch.get()
        if self.is_lazy:
            counts = [dataset.listed_shards[shard.file.path].records for shard in dataset.files]
        else:
            counts = list(map(len, self.all_shards()))
        self.starts = list(accumulate(counts, initial=0))
        self.positions = range(self.starts[-1])

    def __len__(self) -> int:
        return len(self.positions)

    def fit_schema(self, read: ReadRecords | None = None) -> None:
        """Fit the dataset's schema to a small `sample`, unless it has been fitted."""
        positions = range(self.starts[-1])
        self.dataset.fit_schema(lambda: (read or self.records)(self.sample_positions(positions)))

    def sliced(self, part: slice) -> Self:
        """Return the index of a slice of these records."""
        index = copy(self)
        index.positions = self.positions[part]
        return index

    def shard(self, number: int) -> ShardIndex:
        """Return the index of one shard, and read it if this is its first use."""
        if number not in self._shards:
            stated = self.starts[number + 1] - self.starts[number] if self.is_lazy else None
            with using(scratch, self._scratch):
                self._shards[number] = ShardIndex(self.dataset, self.dataset.files[number], stated)
        return self._shards[number]

    def all_shards(self) -> list[ShardIndex]:
        """Return the index of every shard."""
        return in_threads(self.shard, range(len(self.dataset.files)))

    def shard_at(self, position: int) -> int:
        """Return the number of the shard that holds a position."""
        return bisect_right(self.starts, position) - 1

    def shard_bytes(self, number: int) -> int:
        """Return about how many bytes a shard's records take once they are read."""
        if self.is_lazy:
            return self.dataset.files[number].file.size
        return sum(self.shard(number).sizes)

    def position_of(self, index: int) -> int:
        """Return the position of the slice's record `index`, which may be negative."""
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no record {index} among {len(self)}")
        return self.positions[index]

    def item(self, position: int) -> Item:
        """Return the item at a position."""
        shard = self.shard_at(position)
        return self.shard(shard).item(position - self.starts[shard])

    def items(self, positions: Sequence[int]) -> list[Item]:
        """Return the items at these positions. Any indexes that they need are read in parallel."""
        if len(self._shards) < len(self.dataset.files):
            in_threads(self.shard, set(map(self.shard_at, positions)) - self._shards.keys())
        return list(map(self.item, positions))

    def records(self, positions: Sequence[int]) -> Iterator[Record | DataError]:
        """Yield the record, or the damage, at each position."""
        return self.dataset.container.read(self.items(positions))

    def ranges(self, positions: range) -> Iterator[RecordRange]:
        """Yield the part of consecutive `positions` that lies in each shard."""
        for shard, (first, end) in enumerate(pairwise(self.starts)):
            if (start := max(first, positions.start)) < (stop := min(end, positions.stop)):
                yield RecordRange(shard, start - first, stop - first)

    def payloads(self, items: Sequence[Item]) -> Iterator[bytes]:
        """Yield each item's serialised record, and raise at one that is damaged."""
        for item, record in zip(items, self.dataset.container.read(items), strict=True):
            if isinstance(record, DataError):
                raise record.at(self.dataset.locate(item))
            yield record.payload

    def sample_positions(
        self, positions: range, count: int = _SAMPLE_RECORDS, budget: int = _SAMPLE_BYTES
    ) -> list[int]:
        """Return up to `count` of `positions` that are cheap to read, always the same ones.

        They come from all over a local dataset. In a remote one they are one or two runs of
        neighbours, of about `budget` bytes in all.
        """
        runs = count
        if self.dataset.is_remote:
            total = max(1, sum(shard.file.size for shard in self.dataset.files))
            affordable = budget * self.starts[-1] // total
            count, runs = max(2 * _REMOTE_RUNS, min(count, affordable)), _REMOTE_RUNS
        if len(positions) <= count:
            return list(positions)
        if self.dataset.group_starts(self.dataset.files[0]):  # a record costs as much as its group
            runs = 1 if self.dataset.is_remote else _REMOTE_RUNS
        length = count // runs
        firsts = (run * (len(positions) - length) // max(1, runs - 1) for run in range(runs))
        return [position for first in firsts for position in positions[first : first + length]]

    def digest(self) -> str:
        """Return a hash of the records and their order, wherever the shards are kept.

        It reads every shard's index. Grain's checkpoints hold it, so it must never change.
        """
        digest, checksums = hashlib.sha256(), list(map(self.checksum, self.dataset.files))
        for checksum, index in zip(checksums, self.all_shards(), strict=True):
            digest.update(to_bytes(checksum) + index.sizes.tobytes())
        if not all(checksums):
            digest.update(b"".join(self._spread_payloads(_DIGESTED_RECORDS)))
        if self.positions != range(self.starts[-1]):
            digest.update(repr(self.positions).encode())
        return digest.hexdigest()[:16]

    def quick_digest(self) -> str:
        """Return a hash like `digest`, but from the manifest alone if it lists every shard."""
        checksums = list(map(self.checksum, self.dataset.files))
        if not all(checksums):
            return self.digest()
        facts = checksums, self.starts, self.positions
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def checksum(self, shard: ShardFile) -> str:
        """Return a shard's checksum in the manifest, or "" if it has none that fits."""
        listed = self.dataset.listed_shards.get(shard.file.path)
        return listed.checksum if listed and listed.bytes == shard.file.size else ""

    def _spread_payloads(self, count: int) -> Iterable[bytes]:
        last = self.starts[-1] - 1
        positions = sorted({n * last // (count - 1) for n in range(count)}) if last >= 0 else []
        records = self.records(positions)
        return (r.payload if isinstance(r, Record) else b"damaged" for r in records)
