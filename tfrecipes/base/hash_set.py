"""Sets of millions of names, at eight bytes a name.

Only Python's 64-bit hash of each name is kept, so a set means nothing in another process. Among a
million names, the chance that a given other name is taken for one of them is 1 in 10**13.
"""

from array import array
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MAX_RECENT = 2**16


class HashSet:
    """A compact set of strings that supports membership tests, but not iteration."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self._sorted: NDArray[np.int64] = np.empty(0, np.int64)
        self._unsorted = array("q")  # from `update`; merged at the next look-up
        self._recent: set[int] = set()  # from `add`, whose callers alternate it with look-ups
        self.update(names)

    def add(self, name: str) -> None:
        """Add one name."""
        self._recent.add(hash(name))
        if len(self._recent) > _MAX_RECENT:
            self._merge_pending()

    def update(self, names: Iterable[str]) -> None:
        """Add many names."""
        self._unsorted.extend(map(hash, names))

    def __contains__(self, name: str) -> bool:
        if self._unsorted:
            self._merge_pending()
        wanted = hash(name)
        position = self._sorted.searchsorted(wanted)
        return wanted in self._recent or wanted in self._sorted[position : position + 1].tolist()

    def contains_each(self, names: Iterable[str]) -> NDArray[np.bool_]:
        """Return whether each name is in the set."""
        return self.contains_hashes(hash_each(names))

    def contains_hashes(self, hashes: "NDArray[np.int64] | array[int]") -> NDArray[np.bool_]:
        """Return whether each name is in the set, given the `hash` of each."""
        if self._unsorted or self._recent:
            self._merge_pending()
        wanted = np.asarray(hashes, np.int64)
        if not len(self._sorted):
            return np.zeros(len(wanted), np.bool_)
        return np.equal(self._sorted.take(self._sorted.searchsorted(wanted), mode="clip"), wanted)

    def _merge_pending(self) -> None:
        self._unsorted.extend(self._recent)
        self._sorted = np.concatenate([self._sorted, np.sort(self._unsorted)])
        self._sorted.sort(kind="stable")  # merges two sorted runs in one pass
        self._unsorted, self._recent = array("q"), set()


def hash_each(names: Iterable[str]) -> NDArray[np.int64]:
    """Return the `hash` of each name."""
    return np.fromiter(map(hash, names), np.int64)


def is_repeated(hashes: NDArray[Any]) -> NDArray[np.bool_]:
    """Return whether each hash occurs more than once."""
    ordered = np.sort(hashes)
    return np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
