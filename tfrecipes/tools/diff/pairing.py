"""Decides which sample of one dataset is which of another, and how the two differ."""

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tfrecipes.model.classes import Class
from tfrecipes.tools.diff.snapshot import Entry

Key = Callable[[Entry], Hashable]


class Pairing:
    """`old` and `new` hold what has no partner yet."""

    def __init__(self, old: Sequence[Entry], new: Sequence[Entry]) -> None:
        self.old, self.new = list(old), list(new)

    def samples(self) -> Iterator[tuple[Entry, Entry]]:
        """By name, or by image where there are no names. Among namesakes, the closest first."""
        by_name = all(any(entry.is_named for entry in side) for side in (self.old, self.new))

        def identity(entry: Entry) -> Hashable:
            return entry.name if by_name and entry.is_named else entry.image

        def content(entry: Entry) -> Hashable:
            return identity(entry), entry.image, entry.classes, entry.annotations, entry.hashes

        yield from self.by(lambda entry: (content(entry), entry.split))
        yield from self.by(lambda entry: (identity(entry), entry.image, entry.split))
        yield from self.by(lambda entry: (identity(entry), entry.image))
        yield from self.by(lambda entry: (identity(entry), entry.split))
        yield from self.by(identity)
        yield from self.by(lambda entry: entry.name)  # nameless, and in the same place

    def by(self, key: Key) -> Iterator[tuple[Entry, Entry]]:
        """Of those that share a key, the first is paired with the first, and so on."""
        if not self.old or not self.new:
            return
        # Sorted hashes take a tenth of the room that a dict of the keys would.
        (old, old_order), (new, new_order) = _sorted(self.old, key), _sorted(self.new, key)
        turn = np.arange(len(new)) - new.searchsorted(new)
        places = old.searchsorted(new) + turn
        found = places < old.searchsorted(new, "right")
        partners = np.full(len(new), -1)
        partners[new_order[found]] = old_order[places[found]]
        for entry, partner in zip(self.new, partners, strict=True):
            if partner >= 0:
                yield self.old[partner], entry
        self.old = list(compress(self.old, ~np.isin(np.arange(len(old)), partners)))
        self.new = list(compress(self.new, partners < 0))


def _sorted(entries: Sequence[Entry], key: Key) -> tuple[NDArray[np.int64], NDArray[np.intp]]:
    hashes = np.fromiter(map(hash, map(key, entries)), np.int64, len(entries))
    order = hashes.argsort(kind="stable")
    return hashes[order], order


def changes(old: Entry, new: Entry, keys: Container[str]) -> Iterator[str]:
    """`keys` are the other features that count: those that both datasets have."""
    if old.image != new.image:
        yield "image"
    if not _same(old.classes[0], new.classes[0]):
        yield f"label {old.classes[0] or 'none'} to {new.classes[0] or 'none'}"
    same_places = (old.annotations, len(old.classes)) == (new.annotations, len(new.classes))
    if not (same_places and all(map(_same, old.classes[1:], new.classes[1:]))):
        yield "annotations"
    if (old.keys, old.hashes) != (new.keys, new.hashes):
        differing = {key for key, _ in old.features().items() ^ new.features().items()}
        yield from (key for key in sorted(differing) if key in keys)


def _same(one: Class | None, other: Class | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.name and other.name:
        return one.name == other.name
    return str(one) == str(other) or one.number == other.number
