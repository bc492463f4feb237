"""The items of an input: on the disk if there are many, with what planning needs in arrays."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
from tfrecipes.base.hash_set import HashSet, is_repeated
from tfrecipes.engine.stamps import Stamper, hashes
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

Positions = NDArray[np.intp]
_IN_MEMORY, _CHUNK = 2**15, 1024


class Items(Sequence[Item]):
    """Some of a table's items, each fetched when it is asked for."""

    def __init__(self, table: "ItemTable", positions: Positions) -> None:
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

    def only(self, chosen: Any) -> "Items":
        """By a slice, an array of indexes or a mask."""
        return Items(self.table, self.positions[chosen])

    @property
    def weights(self) -> NDArray[np.int64]:
        return np.frombuffer(self.table.weights, np.int64)[self.positions]

    @property
    def stamps(self) -> NDArray[np.uint64]:
        return np.frombuffer(self.table.stamps, np.uint64)[self.positions]

    @property
    def ranks(self) -> NDArray[np.uint64]:
        """A hash of the seed and the key, by which the items are shuffled."""
        return np.frombuffer(self.table.ranks, np.uint64)[self.positions]

    @property
    def split_numbers(self) -> NDArray[np.uint16]:
        """Of the table's `splits`."""
        return np.frombuffer(self.table.split_numbers, np.uint16)[self.positions]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class ItemTable:
    def __init__(self, items: Iterable[Item], seed: int) -> None:
        self._first: list[Item] = []
        self._rest = DiskList[tuple[Any, ...]]()
        self.weights, self.stamps, self.ranks = array("q"), array("Q"), array("Q")
        self.split_numbers = array("H")
        self.splits: dict[str, int] = {}
        self.failures: list[int] = []  # the positions of items that are known to be bad
        self.paths = HashSet()  # of the files that the items point to
        self.has_spills = False
        rest = iter(items)
        while chunk := list(islice(rest, _CHUNK)):
            self._add(chunk, seed)

    def _add(self, items: list[Item], seed: int) -> None:
        """A column at a time, which takes half as long as an item at a time."""
        keys, files, _, sizes, splits, _, datas = zip(*items, strict=True)
        start, stamper = len(self.weights), Stamper()
        self.failures += [start + n for n, data in enumerate(datas) if isinstance(data, DataError)]
        self.weights.extend(
            [f.size if size is None else size for f, size in zip(files, sizes, strict=True)]
        )
        self.stamps.extend(stamper.of_items(items))
        prefix = f"{seed}\0"  # as `stable_hash(seed, key)` has it
        self.ranks.extend(
            hashes([(prefix + key).encode("utf-8", "surrogateescape") for key in keys])
        )
        for split in dict.fromkeys(splits):
            self.splits.setdefault(split, len(self.splits))
        self.split_numbers.extend(map(self.splits.__getitem__, splits))
        paths, _, _, spills, _ = zip(*files, strict=True)
        self.paths.update({*paths, *stamper.files})
        self.has_spills |= any(spills)
        room = max(0, _IN_MEMORY - start)
        self._first += items[:room]
        self._rest.extend([(*item[1], item[0], *item[2:]) for item in items[room:]])

    def at(self, position: Any) -> Item:
        if position < _IN_MEMORY:
            return self._first[position]  # type: ignore[no-any-return]
        row = self._rest[position - _IN_MEMORY]
        return Item(row[5], File(*row[:5]), *row[6:])

    def all(self) -> Items:
        return Items(self, np.arange(len(self.weights)))

    def repeated_key(self) -> str | None:
        seen: set[str] = set()
        for position in np.flatnonzero(is_repeated(np.frombuffer(self.ranks, np.uint64))):
            if (key := self.at(position).key) in seen:
                return key
            seen.add(key)
        return None
