"""The few hundred bytes that stand for a picture, and the rule that calls two of them copies."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Pixels, Size

THUMBNAIL = 32, 32  # what a signature is made from, whatever the picture's shape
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
_LEAST_CONTRAST = 2.0  # standard deviation of the cells
_NOISE = 6.0  # what saving again does to a cell of a large picture
_NOISE_PER_PIXEL = 320.0  # and more, over the shorter side: a small picture's cells are few pixels
_CLIPPING = 24.0  # the most that a highlight falls behind, when a picture is brightened
_TINT = 6.0
# As shares:
_TONE = 1.3  # the largest change of contrast or brightness
_UNEXPLAINED = 0.2  # of the contrast, by which all the cells together may differ


def signature(digest: bytes, size: Size, thumbnail: Pixels | None) -> bytes:
    """With no thumbnail, it matches only what has the same digest."""
    made = np.zeros((), SIGNATURE)
    made["digest"], made["size"] = digest, size
    if thumbnail is not None:
        planes = viewable(thumbnail).astype(np.int64) @ _YCBCR.T
        made["grey"] = np.rint(planes[..., 0].reshape(16, 2, 16, 2).mean((1, 3)) / 256).ravel()
        made["tint"] = (planes[..., 1:].reshape(4, 8, 4, 8, 2).mean((1, 3)) / 257).round().ravel()
        made["detailed"] = made["grey"].std() >= _LEAST_CONTRAST
    return made.tobytes()


def alike(ones: Signatures, others: Signatures) -> NDArray[np.bool_]:
    """For each pair of detailed signatures, whether they show one picture.

    Once brightness and contrast are evened out, every cell must agree. A mean over the cells would
    join pictures that differ in one place, as two digits or two products on white do.
    """
    (a, a_mean, a_spread), (b, b_mean, b_spread) = _standardised(ones), _standardised(others)
    spread, lighter = (a_spread + b_spread) / 2, np.abs(a_mean - b_mean)
    difference = np.abs(a - b)
    side = np.minimum(ones["size"].min(1), others["size"].min(1))
    noise = _NOISE_PER_PIXEL / np.maximum(side, 16)
    clipping = np.minimum(2 * (lighter + np.abs(a_spread - b_spread)), _CLIPPING)
    tints = ones["tint"].astype(np.float32), others["tint"].astype(np.float32)
    tint_change = np.abs(tints[0] - tints[1]) - (_TONE - 1) * np.abs(tints).max(0)
    return np.asarray(
        (difference.max(1) * spread <= _NOISE + np.hypot(noise, clipping))
        & (np.square(difference).mean(1) <= _UNEXPLAINED**2)
        & (np.maximum(a_spread, b_spread) <= _TONE * np.minimum(a_spread, b_spread))
        & (lighter <= (_TONE - 1) * np.maximum(np.minimum(a_mean, b_mean), 100))
        & (tint_change.max(1) <= _TINT)
    )


def _standardised(signatures: Signatures) -> tuple[Pixels, Pixels, Pixels]:
    cells = signatures["grey"].astype(np.float32)
    mean = cells.mean(1)
    cells -= mean[:, None]
    spread = np.sqrt(np.square(cells).mean(1))
    return cells / spread[:, None], mean, spread


Positions: TypeAlias = NDArray[np.intp]
Hashes: TypeAlias = NDArray[np.uint8]

_HASH_BYTES = 32
_MOST_BITS = 28  # in which the hashes of two copies differ
_SORTS, _NEIGHBOURS = 16, 4
_CHUNK = 4096  # rows at a time, which keeps the working arrays small


def kept_for(signatures: Signatures, splits: Sequence[str]) -> Positions:
    """For each sample, the position of the copy to keep: its own, if it is that one or has none.

    That is a copy in a test split, or else in any other but train; then the largest, and the first.
    """
    names = sorted(set(splits), key=lambda s: (s.startswith("train"), not s.startswith("test"), s))
    rank_of = {name: rank for rank, name in enumerate(names)}
    ranks = np.fromiter(map(rank_of.__getitem__, splits), np.intp, len(splits))
    best_first = np.lexsort((-signatures["size"].prod(1, np.int64), ranks))
    _, first, same = np.unique(signatures["digest"][best_first], True, True)
    kept = np.empty_like(best_first)
    kept[best_first] = best_first[first[same]]
    distinct = best_first[np.sort(first)]
    rows = distinct[signatures["detailed"][distinct]]
    near = np.arange(len(kept))
    near[rows] = rows[_Search(signatures, rows).leaders(ranks[rows])]
    return near[kept]


class _Search:
    """Among some rows of the signatures, of which the earlier are the better to keep."""

    def __init__(self, signatures: Signatures, rows: Positions) -> None:
        self._signatures, self._rows = signatures, rows
        # Each bit says which of two random halves of the cells is the lighter. The sums are whole
        # numbers that float32 holds exactly, so that every machine gets the same bits.
        halves = (_shuffles(8 * _HASH_BYTES, CELLS).T % 2 * 2 - 1).astype(np.float32)
        self._hashes: Hashes = np.empty((len(rows), _HASH_BYTES), np.uint8)
        for part in _chunks(len(rows)):
            cells = signatures["grey"][rows[part]].astype(np.float32)
            self._hashes[part] = np.packbits(cells @ halves > 0, axis=1)

    def leaders(self, ranks: Positions) -> Positions:
        leaders = self._linked()
        followers = np.flatnonzero(leaders != np.arange(len(leaders)))
        strays = followers[~self._match(leaders[followers], followers)]
        chained = np.flatnonzero(np.isin(leaders, leaders[strays]))
        chained = chained[np.argsort(leaders[chained], kind="stable")]
        for chain in np.split(chained, np.flatnonzero(np.diff(leaders[chained])) + 1):
            self._cut(chain, ranks, leaders)
        return leaders

    def _linked(self) -> Positions:
        """For each row, the first that a chain of matches leads to.

        Copies have nearly the same hash, so sorting by a few of its bytes tends to make them
        neighbours. Each sort takes other bytes, and gives them another chance.
        """
        roots = np.arange(len(self._rows))
        for chosen in _shuffles(_SORTS, _HASH_BYTES)[:, :8]:
            keys = np.ascontiguousarray(self._hashes[:, chosen]).view(">u8").ravel()
            order = np.argsort(keys.astype(np.uint64), kind="stable")
            for gap in range(1, _NEIGHBOURS + 1):
                apart = roots[order[:-gap]] != roots[order[gap:]]
                ones, others = order[:-gap][apart], order[gap:][apart]
                found = self._match(ones, others)
                roots = _joined(roots, ones[found], others[found])
        return roots

    def _cut(self, chain: Positions, ranks: Positions, leaders: Positions) -> None:
        """Small steps lead from any picture to any other, as in a film: group only direct matches.

        A follower still brings in its matches from other splits, so that no leak goes unseen.
        """
        free = chain
        for row in chain.tolist():
            if not len(free):
                return
            if free[0] == row:
                leaders[row], free = row, free[1:]
                start = 0
            else:
                start = _first_above(ranks, free, ranks[row])
            if start < len(free):
                found = start + np.flatnonzero(
                    self._match(np.full(len(free) - start, row), free[start:])
                )
                leaders[free[found]] = leaders[row]
                free = np.delete(free, found)

    def _match(self, ones: Positions, others: Positions) -> NDArray[np.bool_]:
        found = np.zeros(len(ones), bool)
        for part in _chunks(len(ones)):
            a, b = ones[part], others[part]
            differing = _count_bits(self._hashes.take(a, 0) ^ self._hashes.take(b, 0))
            if len(close := np.flatnonzero(differing <= _MOST_BITS)):
                pairs = (self._signatures.take(self._rows[side[close]]) for side in (a, b))
                found[part][close] = alike(*pairs)
        return found


def _first_above(ranks: Positions, rows: Positions, rank: int) -> int:
    return int(rows.searchsorted(ranks.searchsorted(rank, "right")))


def _joined(roots: Positions, ones: Positions, others: Positions) -> Positions:
    """Union-find, for many pairs at once."""
    while (apart := roots[ones] != roots[others]).any():
        ones, others = ones[apart], others[apart]
        a, b = roots[ones], roots[others]
        np.minimum.at(roots, np.maximum(a, b), np.minimum(a, b))
        while ((above := roots[roots]) != roots).any():
            roots = above
    return roots


_BITS_IN = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(1)


def _count_bits(hashes: Hashes) -> Positions:
    return np.asarray(_BITS_IN.take(hashes.view(np.uint16)).sum(1))


def _shuffles(count: int, length: int) -> Positions:
    """Fixed for good, which NumPy does not promise of its generators."""
    noise = np.frombuffer(hashlib.shake_128(b"tfrecipes").digest(4 * count * length), "<u4")
    return noise.reshape(count, length).argsort(1, kind="stable")


def _chunks(length: int) -> Iterator[slice]:
    return (slice(start, start + _CHUNK) for start in range(0, length, _CHUNK))
