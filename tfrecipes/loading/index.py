"""Where each record of a dataset is, by its position."""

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
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.dataset import StoredDataset

_PROBES = 32  # records that speak for the content of shards that have no checksum


class FileIndex:
    """Of one file, in a form that is small and cheap to share."""

    def __init__(self, records: StoredDataset, shard: ShardFile) -> None:
        self.shard, self.offsets, self.sizes = shard, array("q"), array("q")
        self.damaged: dict[int, Item] = {}
        for item in records.records(shard):
            if item.size is None:
                raise DataError(f"{records.locate(item)}: {item.data.message}", item.data.hint)
            if item.data:
                self.damaged[len(self.offsets)] = item
            self.shard = shard._replace(file=item.file)
            self.offsets.append(item.offset)
            self.sizes.append(item.size)

    def __len__(self) -> int:
        return len(self.offsets)

    def item(self, number: int) -> Item:
        file, key, split = self.shard
        place = self.offsets[number], self.sizes[number]
        return self.damaged.get(number) or Item(f"{key}#{number}", file, *place, split)


class Stretch(NamedTuple):
    """Neighbouring records of one file."""

    file: int
    start: int
    stop: int


class Index:
    def __init__(self, records: StoredDataset) -> None:
        self.records = records
        self.files = in_threads(partial(FileIndex, records), records.files)
        self._starts = list(accumulate(map(len, self.files), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def item(self, position: int) -> Item:
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no record {position} among {len(self)}")
        position %= len(self)
        file = bisect_right(self._starts, position) - 1
        return self.files[file].item(position - self._starts[file])

    def stretches(self, positions: range) -> Iterator[Stretch]:
        for file, (first, end) in enumerate(pairwise(self._starts)):
            if (start := max(first, positions.start)) < (stop := min(end, positions.stop)):
                yield Stretch(file, start - first, stop - first)

    def payloads(self, items: Sequence[Item]) -> Iterator[bytes]:
        for item, record in zip(items, self.records.container.read(items), strict=True):
            if isinstance(record, DataError):
                raise DataError(f"{self.records.locate(item)}: {record.message}", record.hint)
            yield record.payload

    def digest(self) -> str:
        """The same wherever the shards are kept, and another for other records or another order."""
        digest, is_certain = hashlib.sha256(), True
        checksums = {
            (paths.join(folder, shard.name), shard.bytes): shard.checksum
            for folder, manifest in self.records.manifests.items()
            for shard in (manifest.shards if manifest else ())
        }
        for index in self.files:
            checksum = checksums.get(index.shard.file[:2], "")
            digest.update(to_bytes(checksum) + index.sizes.tobytes())
            is_certain &= bool(checksum)
        if not is_certain and len(self):
            positions = {n * (len(self) - 1) // (_PROBES - 1) for n in range(_PROBES)}
            for record in self.records.container.read([*map(self.item, sorted(positions))]):
                digest.update(record.payload if isinstance(record, Record) else b"damaged")
        return digest.hexdigest()[:16]
