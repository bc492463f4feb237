"""Find each record of a dataset by its position."""

import hashlib
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import to_bytes
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.records.example import Record
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.dataset import StoredDataset

_DIGESTED_RECORDS = 32  # these stand for the content of shards that have no checksum


class ShardIndex:
    """The offset and size of each record of one shard, in arrays that are cheap to share."""

    def __init__(self, dataset: StoredDataset, shard: ShardFile) -> None:
        self.shard, self.offsets, self.sizes = shard, array("q"), array("q")
        self._damaged: dict[int, Item] = {}
        for item in dataset.records(shard):
            if item.size is None:  # the whole file is unreadable
                raise item.data.at(dataset.locate(item))
            if item.data:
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


class RecordRange(NamedTuple):
    """Consecutive records of one shard, by their numbers in it."""

    shard: int
    start: int
    stop: int


class Index:
    """Maps a record's position in the whole dataset to its shard, offset and size."""

    def __init__(self, dataset: StoredDataset) -> None:
        self.dataset = dataset
        self.shards = in_threads(partial(ShardIndex, dataset), dataset.files)
        self._starts = list(accumulate(map(len, self.shards), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def item(self, position: int) -> Item:
        """Return the item at a position, which counts from the end if it is negative."""
        total = self._starts[-1]
        if not -total <= position < total:
            raise IndexError(f"there is no record {position} among {total}")
        position %= total
        shard = bisect_right(self._starts, position) - 1
        return self.shards[shard].item(position - self._starts[shard])

    def ranges(self, positions: range) -> Iterator[RecordRange]:
        """Yield the part of `positions` that lies in each shard."""
        for shard, (first, end) in enumerate(pairwise(self._starts)):
            if (start := max(first, positions.start)) < (stop := min(end, positions.stop)):
                yield RecordRange(shard, start - first, stop - first)

    def payloads(self, items: Sequence[Item]) -> Iterator[bytes]:
        """Yield each item's serialised record, and raise at one that is damaged."""
        for item, record in zip(items, self.dataset.container.read(items), strict=True):
            if isinstance(record, DataError):
                raise record.at(self.dataset.locate(item))
            yield record.payload

    def digest(self) -> str:
        """Return a hash of the records and their order, wherever the shards are kept."""
        digest, has_checksums = hashlib.sha256(), True
        for index in self.shards:
            listed = self.dataset.listed_shards.get(index.shard.file.path)
            checksum = listed.checksum if listed and listed.bytes == index.shard.file.size else ""
            digest.update(to_bytes(checksum) + index.sizes.tobytes())
            has_checksums &= bool(checksum)
        if not has_checksums and len(self):
            last = len(self) - 1
            positions = {n * last // (_DIGESTED_RECORDS - 1) for n in range(_DIGESTED_RECORDS)}
            for record in self.dataset.container.read([*map(self.item, sorted(positions))]):
                digest.update(record.payload if isinstance(record, Record) else b"damaged")
        return digest.hexdigest()[:16]
