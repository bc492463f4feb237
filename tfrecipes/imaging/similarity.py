"""Finds exact and near duplicates among images, for `audit` and `dedupe` alike.

Each image is reduced to a signature of a few hundred bytes. The search takes O(n log n) time.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Pixels, Size

THUMBNAIL = 32, 32  # what a signature is made from, whatever the image's shape
CELLS = 256

SIGNATURE = np.dtype(
    [
        ("digest", "V16"),  # of the stored bytes
        ("size", "<u4", 2),
        ("detailed", "?"),  # without detail, only the digest can show that it is a copy
        ("grey", "u1", CELLS),  # 16 by 16 cells
        ("tint", "i1", 32),  # 4 by 4 cells: how blue, and how red
    ]
)
Signatures: TypeAlias = NDArray[Any]

_YCBCR = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])  # times 256
# In grey levels, of 255:
_MIN_CONTRAST = 2.0  # standard deviation of the cells
_NOISE = 6.0  # how much re-encoding changes a cell of a large image
_NOISE_PER_PIXEL = 320.0  # divided by the shorter side, since small images' cells are noisier
_CLIPPING = 24.0  # the most that a highlight falls behind, when an image is brightened
_MAX_TINT_CHANGE = 6.0
# As ratios:
_MAX_TONE_RATIO = 1.3  # the largest change of contrast or brightness
_MAX_RMS_DIFFERENCE = 0.2  # between standardised cells

Positions: TypeAlias = NDArray[np.intp]
Hashes: TypeAlias = NDArray[np.uint8]

_HASH_BYTES = 32
_MAX_DIFFERING_BITS = 28  # in which the hashes of two copies differ
_SORTS, _NEIGHBOURS = 16, 4
_CHUNK = 4096  # rows at a time, which keeps the working arrays small


def signature(digest: bytes, size: Size, thumbnail: Pixels | None) -> bytes:
    """Return the signature of an image. With no thumbnail, it matches only an equal digest."""
    result = np.zeros((), SIGNATURE)
    result["digest"], result["size"] = digest, size
    if thumbnail is not None:
        planes = viewable(thumbnail).astype(np.int64) @ _YCBCR.T
        result["grey"] = np.rint(planes[..., 0].reshape(16, 2, 16, 2).mean((1, 3)) / 256).ravel()
        result["tint"] = (planes[..., 1:].reshape(4, 8, 4, 8, 2).mean((1, 3)) / 257).round().ravel()
        result["detailed"] = result["grey"].std() >= _MIN_CONTRAST
    return result.tobytes()


def _are_near_duplicates(ones: Signatures, others: Signatures) -> NDArray[np.bool_]:
    """Return, for each pair of detailed signatures, whether they show the same image.

    Once brightness and contrast are evened out, every cell must agree. A mean over the cells would
    join images that differ in one place, as two digits or two products on white do.
    """
    (a, a_mean, a_spread), (b, b_mean, b_spread) = _standardise(ones), _standardise(others)
    spread, brightness_gap = (a_spread + b_spread) / 2, np.abs(a_mean - b_mean)
    difference = np.abs(a - b)
    side = np.minimum(ones["size"].min(1), others["size"].min(1))
    noise = _NOISE_PER_PIXEL / np.maximum(side, 16)
    clipping = np.minimum(2 * (brightness_gap + np.abs(a_spread - b_spread)), _CLIPPING)
    tints = ones["tint"].astype(np.float32), others["tint"].astype(np.float32)
    tint_change = np.abs(tints[0] - tints[1]) - (_MAX_TONE_RATIO - 1) * np.abs(tints).max(0)
    return np.asarray(
        (difference.max(1) * spread <= _NOISE + np.hypot(noise, clipping))
        & (np.square(difference).mean(1) <= _MAX_RMS_DIFFERENCE**2)
        & (np.maximum(a_spread, b_spread) <= _MAX_TONE_RATIO * np.minimum(a_spread, b_spread))
        & (brightness_gap <= (_MAX_TONE_RATIO - 1) * np.maximum(np.minimum(a_mean, b_mean), 100))
        & (tint_change.max(1) <= _MAX_TINT_CHANGE)
    )


def _standardise(signatures: Signatures) -> tuple[Pixels, Pixels, Pixels]:
    """Return the grey cells with mean 0 and deviation 1, and their former mean and deviation."""
    cells = signatures["grey"].astype(np.float32)
    mean = cells.mean(1)
    cells -= mean[:, None]
    spread = np.sqrt(np.square(cells).mean(1))
    return cells / spread[:, None], mean, spread


def find_kept_copies(signatures: Signatures, splits: Sequence[str]) -> Positions:
    """Return the position of the copy to keep for each sample, which may be the sample itself.

    A copy in a test split is preferred, then one outside train, then the largest, then the first.
    """
    names = sorted(set(splits), key=lambda s: (s.startswith("train"), not s.startswith("test"), s))
    priority_of = {name: priority for priority, name in enumerate(names)}
    priorities = np.fromiter(map(priority_of.__getitem__, splits), np.intp, len(splits))
    best_first = np.lexsort((-signatures["size"].prod(1, np.int64), priorities))
    _, first, same = np.unique(
        signatures["digest"][best_first], return_index=True, return_inverse=True
    )
    kept = np.empty_like(best_first)
    kept[best_first] = best_first[first[same]]
    distinct = best_first[np.sort(first)]
    rows = distinct[signatures["detailed"][distinct]]
    near = np.arange(len(kept))
    near[rows] = rows[_NearDuplicateSearch(signatures, rows).leaders(priorities[rows])]
    return near[kept]


class _NearDuplicateSearch:
    """Groups near duplicates among `rows` of the signatures, which are in order of preference."""

    def __init__(self, signatures: Signatures, rows: Positions) -> None:
        self._signatures, self._rows = signatures, rows
        # Each bit says which of two random halves of the cells is the lighter. The sums are whole
        # numbers that float32 holds exactly, so that every machine gets the same bits.
        halves = (_permutations(8 * _HASH_BYTES, CELLS).T % 2 * 2 - 1).astype(np.float32)
        self._hashes: Hashes = np.empty((len(rows), _HASH_BYTES), np.uint8)
        for part in _chunks(len(rows)):
            cells = signatures["grey"][rows[part]].astype(np.float32)
            self._hashes[part] = np.packbits(cells @ halves > 0, axis=1)

    def leaders(self, priorities: Positions) -> Positions:
        """Return the first row of each row's group. `priorities` are those of the rows' splits."""
        leaders = self._chain_roots()
        followers = np.flatnonzero(leaders != np.arange(len(leaders)))
        indirect = followers[~self._match(leaders[followers], followers)]
        chained = np.flatnonzero(np.isin(leaders, leaders[indirect]))
        chained = chained[np.argsort(leaders[chained], kind="stable")]
        for chain in np.split(chained, np.flatnonzero(np.diff(leaders[chained])) + 1):
            self._split_chain(chain, priorities, leaders)
        return leaders

    def _chain_roots(self) -> Positions:
        """Return the first row of each row's chain: its connected component of matches.

        Copies have nearly the same hash, so sorting by a few of its bytes tends to make them
        neighbours. Each sort takes other bytes, and gives them another chance.
        """
        roots = np.arange(len(self._rows))
        for chosen in _permutations(_SORTS, _HASH_BYTES)[:, :8]:
            keys = np.ascontiguousarray(self._hashes[:, chosen]).view(">u8").ravel()
            order = np.argsort(keys.astype(np.uint64), kind="stable")
            for gap in range(1, _NEIGHBOURS + 1):
                apart = roots[order[:-gap]] != roots[order[gap:]]
                ones, others = order[:-gap][apart], order[gap:][apart]
                matches = self._match(ones, others)
                roots = _union(roots, ones[matches], others[matches])
        return roots

    def _split_chain(self, chain: Positions, priorities: Positions, leaders: Positions) -> None:
        """Split a chain into groups of direct matches, and update `leaders`.

        A chain can link unlike images, as video frames do. Matches in other splits still join
        through any member of a group, so that every leak between splits is found.
        """
        ungrouped = chain
        for row in chain.tolist():
            if not len(ungrouped):
                return
            if ungrouped[0] == row:
                leaders[row], ungrouped = row, ungrouped[1:]
                start = 0
            else:
                start = _first_above(priorities, ungrouped, priorities[row])
            if start < len(ungrouped):
                matches = start + np.flatnonzero(
                    self._match(np.full(len(ungrouped) - start, row), ungrouped[start:])
                )
                leaders[ungrouped[matches]] = leaders[row]
                ungrouped = np.delete(ungrouped, matches)

    def _match(self, ones: Positions, others: Positions) -> NDArray[np.bool_]:
        """Return whether each pair of rows are near duplicates, comparing their hashes first."""
        matches = np.zeros(len(ones), bool)
        for part in _chunks(len(ones)):
            a, b = ones[part], others[part]
            differing = _count_bits(self._hashes.take(a, 0) ^ self._hashes.take(b, 0))
            if len(close := np.flatnonzero(differing <= _MAX_DIFFERING_BITS)):
                pairs = (self._signatures.take(self._rows[side[close]]) for side in (a, b))
                matches[part][close] = _are_near_duplicates(*pairs)
        return matches


def _first_above(priorities: Positions, rows: Positions, priority: int) -> int:
    """Return the index of the first of `rows` whose priority number is above `priority`."""
    return int(rows.searchsorted(priorities.searchsorted(priority, "right")))


def _union(roots: Positions, ones: Positions, others: Positions) -> Positions:
    """Join the sets of many pairs at once, as in union-find, and return the new roots."""
    while (apart := roots[ones] != roots[others]).any():
        ones, others = ones[apart], others[apart]
        a, b = roots[ones], roots[others]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while ((above := roots[roots]) != roots).any():
            roots = above
    return roots


_BIT_COUNTS = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(1)


def _count_bits(hashes: Hashes) -> Positions:
    return np.asarray(_BIT_COUNTS.take(hashes.view(np.uint16)).sum(1))


def _permutations(count: int, length: int) -> Positions:
    """Return fixed random permutations. NumPy's generators may change between releases."""
    noise = np.frombuffer(hashlib.shake_128(b"tfrecipes").digest(4 * count * length), "<u4")
    return noise.reshape(count, length).argsort(1, kind="stable")


def _chunks(length: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, length, _CHUNK))
