"""The listed items of an input, and the planned shards that divide them.

Large listings are kept on disk. What planning needs of every item stays in memory, in arrays.
"""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, islice, repeat
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError, Drop
from tfrecipes.base.hash_set import HashSet, is_repeated
from tfrecipes.base.hashing import stable_hashes
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.hashing import ContentHasher
from tfrecipes.engine.identity import SampleIdentity
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

_IN_MEMORY, _CHUNK = 2**15, 1024  # items


class ItemTable:
    """All the items of an input, by position, with an array for each fact that planning needs."""

    def __init__(self, items: Iterable[Item], seed: int) -> None:
        self._in_memory: list[Item] = []
        self._on_disk = DiskList[tuple[Any, ...]]()
        self.weights, self.stamps, self.shuffle_keys = array("q"), array("Q"), array("Q")
        self.splits: dict[str, int] = {}  # the number of each, for `split_numbers`
        self.split_numbers = array("H")
        self.failures: list[int] = []  # the positions of items that are known to be bad
        self.paths = HashSet()  # of the files that the items point to
        self.key_blocks = DiskList[str]()  # the keys of each chunk, joined by NULs
        self.has_local_copies = False
        remaining = iter(items)
        while chunk := list(islice(remaining, _CHUNK)):
            self._extend(chunk, seed)

    def _extend(self, items: list[Item], seed: int) -> None:
        """Append items a column at a time, which is twice as fast as an item at a time."""
        keys, files, offsets, sizes, splits, labels, data = zip(*items, strict=True)
        file_paths, _, _, local_copies, _ = zip(*files, strict=True)
        start, hasher = len(self.weights), ContentHasher()
        self.failures += compress(count(start), map(isinstance, data, repeat(DataError)))
        self.weights.extend(
            [file.size if size is None else size for file, size in zip(files, sizes, strict=True)]
        )
        self.stamps.extend(hasher.stamp_items(items))
        prefix = f"{seed}\0"  # which makes each hash `stable_hash(seed, key)`
        self.shuffle_keys.extend(
            stable_hashes([(prefix + key).encode("utf-8", "surrogateescape") for key in keys])
        )
        for split in dict.fromkeys(splits):
            self.splits.setdefault(split, len(self.splits))
        self.split_numbers.extend(map(self.splits.__getitem__, splits))
        self.paths.update({*file_paths, *hasher.file_paths})
        self.key_blocks.append("\0".join(keys))
        self.has_local_copies |= any(local_copies)
        free = max(0, _IN_MEMORY - start)
        self._in_memory += items[:free]
        rows = zip(keys, map(tuple, files), offsets, sizes, splits, labels, data, strict=True)
        self._on_disk.extend(list(rows)[free:])  # plain tuples pickle faster than named ones

    def at(self, position: Any) -> Item:
        """Return the item at a position, which may be a NumPy integer."""
        if position < _IN_MEMORY:
            return self._in_memory[position]  # type: ignore[no-any-return]
        key, file, *rest = self._on_disk[position - _IN_MEMORY]
        return Item(key, File(*file), *rest)

    def all(self) -> "Items":
        """Return a view of every item."""
        count = len(self.weights)
        return Items(self, np.arange(count, dtype=np.int32 if count < 2**31 else np.int64))

    def find_repeated_key(self) -> str | None:
        """Return a key that two items share, or None."""
        seen: set[str] = set()
        for position in np.flatnonzero(is_repeated(np.frombuffer(self.shuffle_keys, np.uint64))):
            if (key := self.at(position).key) in seen:
                return key
            seen.add(key)
        return None


class Items(Sequence[Item]):
    """A view of some of a table's items, each fetched on access. It pickles as a list."""

    def __init__(self, table: ItemTable, positions: NDArray[np.int32 | np.int64]) -> None:
        self.table, self.positions = table, positions

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Item]:
        return map(self.table.at, self.positions)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return list(map(self.table.at, self.positions[index].tolist()))
        return self.table.at(self.positions[index])

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def select(self, selection: Any) -> "Items":
        """Return the view of a slice, an array of indexes or a mask."""
        return Items(self.table, self.positions[selection])

    @property
    def weights(self) -> NDArray[np.int64]:
        """The number of bytes to read for each item."""
        return np.frombuffer(self.table.weights, np.int64)[self.positions]

    @property
    def stamps(self) -> NDArray[np.uint64]:
        """The stamp of each item."""
        return np.frombuffer(self.table.stamps, np.uint64)[self.positions]

    @property
    def shuffle_keys(self) -> NDArray[np.uint64]:
        """A hash of the seed and each item's key. Sorting by it shuffles the items."""
        return np.frombuffer(self.table.shuffle_keys, np.uint64)[self.positions]

    @property
    def split_numbers(self) -> NDArray[np.uint16]:
        """The split that the input gives each item, as its number in `table.splits`."""
        return np.frombuffer(self.table.split_numbers, np.uint16)[self.positions]


class RecordCopy(NamedTuple):
    """A sample's records in a previous output, to be copied in place of converting it."""

    records: Sequence[Item]
    identity: SampleIdentity
    layout: Mapping[str, str]
    downloaded: int = 0  # bytes, on average


# What is reused for an item: its records or, for a download, the reason why it has none.
Reusable: TypeAlias = RecordCopy | DataError | Drop


class Work(NamedTuple):
    """The items of one task, with the duplicates and reusable records among them."""

    items: Sequence[Item]
    duplicates: Mapping[str, str]
    copies: Mapping[str, Reusable]


@dataclass(frozen=True)
class Shard:
    """A shard that is planned, and yet to be written."""

    id: str  # its file name too, unless `shard_name` is set
    split: str
    items: Items | None = None  # None: the records of `source`, listed when their turn comes
    source: ShardFile | None = None  # the input shard that it rewrites
    # Both by item key, and shared by all shards: the key of the original, and the record to copy.
    duplicates: Mapping[str, str] = field(default_factory=dict)
    copies: Mapping[str, Reusable] = field(default_factory=dict)
    index: int = 0  # among the shards of its split
    count: int = 1  # of the shards of its split
    suffix: str = ""  # the container's file extension
    fingerprint: str = ""

    @property
    def weight(self) -> int:
        """The number of bytes to read, by which progress is measured."""
        if self.items is not None:
            return int(self.items.weights.sum())
        return self.source.file.size if self.source else 0

    def name(self, template: str | None, records: int) -> str:
        """Return the file name, given the setting `shard_name` and the number of records."""
        if template is None:
            return self.id
        fields = {"split": self.split, "index": self.index, "shards": self.count}
        return template.format(**fields, records=records).removesuffix(self.suffix) + self.suffix

    def detached(self) -> "Shard":
        """Return a copy to send to a worker, with only this shard's duplicates and copies."""
        work = self.work(self.items or ())
        return replace(self, duplicates=work.duplicates, copies=work.copies)

    def work(self, items: Sequence[Item]) -> Work:
        """Return some of this shard's items, with the duplicates and copies among them."""
        keys = [item.key for item in items] if self.duplicates or self.copies else []
        duplicates = {key: self.duplicates[key] for key in keys if key in self.duplicates}
        copies = {key: self.copies[key] for key in keys if key in self.copies}
        return Work(items, duplicates, copies)
