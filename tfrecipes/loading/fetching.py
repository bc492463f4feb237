"""Fetches a stream's records in threads, a block at a time, through any disk cache."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, groupby, pairwise

import numpy as np

from tfrecipes.base.errors import DataError, FileChangedError
from tfrecipes.base.package import __version__
from tfrecipes.loading.index import Index
from tfrecipes.loading.order import Blocks, Pick
from tfrecipes.model.records.example import Record
from tfrecipes.storage.cache import DiskCache, version_key

Payload = bytes | DataError  # a serialised record, or its damage
Pending = Callable[[], list[Payload]]  # waits for the records that were requested

_REMOTE_THREADS, _LOCAL_THREADS = 16, 2


class Fetcher:
    """Reads the records that a rank picks, and holds each piece for as long as its lane uses it."""

    def __init__(
        self, index: Index, blocks: Blocks, *, shuffle: bool, cache: str | None, limit: int | None
    ) -> None:
        self._index, self._blocks = index, blocks
        # The key holds our version, since that decides how other people's files become records.
        self._versions = [
            version_key(__version__, *shard.file._replace(spill=None), index.checksum(shard))
            for shard in index.dataset.files
        ]
        self._cache = None if cache is None else DiskCache(cache, limit, self._versions)
        self._reads_whole_blocks = cache is not None or blocks.has_groups
        is_uniform = shuffle and blocks.is_small
        # For a small local dataset, the page cache is a buffer that all ranks share.
        self._is_unbuffered = is_uniform and not (
            self._reads_whole_blocks or index.dataset.is_remote
        )
        self._keeps_all = is_uniform
        self._held: dict[int, tuple[range, Future[list[Payload]]]] = {}
        self._listing = [threading.Lock() for _ in index.dataset.files]
        self._threads: ThreadPoolExecutor | None = None

    def request(self, picks: Sequence[Pick]) -> Pending:
        """Start to fetch the records of a batch."""
        if self._is_unbuffered:
            return lambda: self._read([pick.position for pick in picks])
        places = [(self._fetching(pick), pick.piece.index(pick.position)) for pick in picks]
        return lambda: [piece.result()[number] for piece, number in places]

    def records(self, positions: Sequence[int]) -> list[Record | DataError]:
        """Return the records at a few positions now, from the cache if it has them."""
        payloads: list[Payload] = []
        for _, neighbours in groupby(positions, self._blocks.around):
            payloads += self._read_piece(list(neighbours))
        return [Record(p) if isinstance(p, bytes) else p for p in payloads]

    def stop(self) -> None:
        """Cancel the requests that have not begun, and forget all that need not be kept."""
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._threads = None
        self._held = {
            key: (positions, piece)
            for key, (positions, piece) in self._held.items()
            if self._keeps_all and piece.done() and not (piece.cancelled() or piece.exception())
        }

    def clear(self) -> None:
        """Stop, and release all memory."""
        self.stop()
        self._held = {}

    def _fetching(self, pick: Pick) -> Future[list[Payload]]:
        key = pick.piece.start if self._keeps_all else pick.lane
        if key not in self._held or self._held[key][0] != pick.piece:
            if self._threads is None:
                is_remote = self._index.dataset.is_remote
                self._threads = ThreadPoolExecutor(_REMOTE_THREADS if is_remote else _LOCAL_THREADS)
            self._held[key] = pick.piece, self._threads.submit(self._read_piece, pick.piece)
        return self._held[key][1]

    def _read_piece(self, positions: Sequence[int]) -> list[Payload]:
        """Return some of the records of one block."""
        if not self._reads_whole_blocks:
            return self._read(positions)
        block = self._blocks.around(positions[0])
        payloads = self._read_block(block)
        return [payloads[position - block.start] for position in positions]

    def _read_block(self, block: range) -> Sequence[Payload]:
        if self._cache is None:
            return self._read(block)
        shard = self._index.shard_at(block.start)
        first, version = self._index.starts[shard], self._versions[shard]
        span = range(block.start - first, block.stop - first)
        if (cached := self._cache.get(version, span)) is not None:
            return _unpack(cached, len(block))
        payloads = self._read(block)
        intact = [payload for payload in payloads if isinstance(payload, bytes)]
        if len(intact) == len(block):  # damage may have happened on the way
            self._cache.put(version, span, _pack(intact))
        return payloads

    def _read(self, positions: Sequence[int]) -> list[Payload]:
        index, dataset = self._index, self._index.dataset
        for shard in set(map(index.shard_at, positions)):
            with self._listing[shard]:  # so that two threads do not fetch one index
                index.shard(shard)
        items = list(map(index.item, positions))
        payloads: list[Payload] = []
        for item, record in zip(items, dataset.container.read(items), strict=True):
            if isinstance(record, FileChangedError):  # that is no damage to skip
                hint = "open the Dataset again, to read its new version"
                raise FileChangedError(hint=hint).at(dataset.locate(item))
            payloads.append(record.payload if isinstance(record, Record) else record)
        return payloads


def _pack(payloads: Sequence[bytes]) -> bytes:
    return b"".join([np.array(list(map(len, payloads)), "<u8").tobytes(), *payloads])


def _unpack(packed: memoryview, count: int) -> list[bytes]:
    sizes = np.frombuffer(packed, "<u8", count)
    bounds = accumulate(sizes.tolist(), initial=sizes.nbytes)
    return [bytes(packed[start:stop]) for start, stop in pairwise(bounds)]
