"""Fetches a stream's records in threads, a block at a time, through any disk cache."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import accumulate, groupby, pairwise

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.hashing import digest_key
from tfrecipes.base.package import __version__
from tfrecipes.loading.index import Index
from tfrecipes.loading.order import Blocks, Pick
from tfrecipes.model.records.example import Record
from tfrecipes.storage.cache import DiskCache
from tfrecipes.storage.item import Item

Payload = bytes | DataError  # a serialised record, or its damage
Fetched = Sequence[Payload] | Sequence[Item]  # items, where the workers read for themselves
Pending = Callable[[], Fetched]  # waits for the records that were requested

_REMOTE_THREADS, _LOCAL_THREADS = 16, 2


class Fetcher:
    """Reads the records that a rank picks, and holds each piece for as long as its lane uses it.

    A piece is the part of a block that lies in one lane, and is fetched in one request.
    """

    def __init__(
        self, index: Index, blocks: Blocks, *, shuffle: bool, cache: str | None, limit: int | None
    ) -> None:
        self._index, self._blocks = index, blocks
        self._versions = _version_keys(index) if cache else []
        self._cache = None if cache is None else DiskCache(cache, limit, self._versions)
        self._reads_whole_blocks = cache is not None or blocks.has_groups
        is_uniform = shuffle and blocks.is_small
        # Workers read a small local dataset themselves: the page cache is a buffer for them all.
        self._is_unbuffered = is_uniform and not (
            self._reads_whole_blocks or index.dataset.is_remote
        )
        self._buffers_whole_dataset = is_uniform
        self._buffer: dict[int, tuple[range, Future[list[Payload]]]] = {}
        self._index_locks = [threading.Lock() for _ in index.dataset.files]
        self._threads: ThreadPoolExecutor | None = None

    def request(self, picks: Sequence[Pick]) -> Pending:
        """Start to fetch the records of a batch."""
        if self._is_unbuffered:
            return lambda: self._items_at([pick.position for pick in picks])
        return self._request_pieces(picks)

    def records(self, positions: Sequence[int]) -> list[Record | DataError]:
        """Return the records at a few positions now, from the cache if it has them."""
        payloads: list[Payload] = []
        if (
            self._buffers_whole_dataset and not self._is_unbuffered
        ):  # the epoch needs these blocks anyway
            payloads = self._request_pieces(
                [Pick(p, self._blocks.block_containing(p), 0) for p in positions]
            )()
        else:
            for _, neighbours in groupby(positions, self._blocks.block_containing):
                payloads += self._read_piece(list(neighbours))
        return [Record(p) if isinstance(p, bytes) else p for p in payloads]

    def stop(self) -> None:
        """Cancel the requests that have not begun, and keep only the pieces that have arrived."""
        if self._threads:
            self._threads.shutdown(wait=False, cancel_futures=True)
        self._threads = None
        self._buffer = {
            key: (positions, piece)
            for key, (positions, piece) in self._buffer.items()
            if piece.done() and not (piece.cancelled() or piece.exception())
        }

    def end_epoch(self) -> None:
        """Release what the next epoch will not use."""
        if not self._buffers_whole_dataset:
            self.clear()

    def clear(self) -> None:
        """Stop, and release all memory."""
        self.stop()
        self._buffer = {}

    def _request_pieces(self, picks: Sequence[Pick]) -> Callable[[], list[Payload]]:
        """Start to fetch the picks' pieces, and return a function that waits for the records."""
        places = [(self._request_piece(pick), pick.piece.index(pick.position)) for pick in picks]
        return lambda: [piece.result()[number] for piece, number in places]

    def _request_piece(self, pick: Pick) -> Future[list[Payload]]:
        """Return the future of a pick's piece, which is requested unless it is held already."""
        key = pick.piece.start if self._buffers_whole_dataset else pick.lane
        if key not in self._buffer or self._buffer[key][0] != pick.piece:
            if self._threads is None:
                is_remote = self._index.dataset.is_remote
                self._threads = ThreadPoolExecutor(_REMOTE_THREADS if is_remote else _LOCAL_THREADS)
            self._buffer[key] = pick.piece, self._threads.submit(self._read_piece, pick.piece)
        return self._buffer[key][1]

    def _read_piece(self, positions: Sequence[int]) -> list[Payload]:
        """Read the payloads at `positions`, which lie in one block."""
        if not self._reads_whole_blocks:
            return self._read_payloads(positions)
        block = self._blocks.block_containing(positions[0])
        payloads = self._read_block(block)
        return [payloads[position - block.start] for position in positions]

    def _read_block(self, block: range) -> Sequence[Payload]:
        """Return all the records of a block, from the cache if it has them."""
        if self._cache is None:
            return self._read_payloads(block)
        shard = self._index.shard_at(block.start)
        first, version = self._index.starts[shard], self._versions[shard]
        span = range(block.start - first, block.stop - first)
        if (cached := self._cache.get(version, span)) is not None:
            return _unpack(cached, len(block))
        payloads = self._read_payloads(block)
        intact = [payload for payload in payloads if isinstance(payload, bytes)]
        if len(intact) == len(block):  # damage may have happened on the way
            self._cache.put(version, span, _pack(intact))
        return payloads

    def _read_payloads(self, positions: Sequence[int]) -> list[Payload]:
        """Read the records at these positions from their shards."""
        records = self._index.dataset.container.read(self._items_at(positions))
        return [record.payload if isinstance(record, Record) else record for record in records]

    def _items_at(self, positions: Sequence[int]) -> list[Item]:
        """Return the items at these positions, after listing any shard that is not yet listed."""
        for shard in set(map(self._index.shard_at, positions)):
            with self._index_locks[shard]:  # so that two threads do not fetch one index
                self._index.shard(shard)
        return list(map(self._index.item, positions))


def _version_keys(index: Index) -> list[str]:
    """Return each shard's key in the cache."""
    shards = index.dataset.files
    # How other people's rows become records depends on their other files too, and on our version.
    whole_input = "" if index.is_lazy else digest_key(__version__, *index.dataset.source.files)
    return [
        digest_key(*s.file._replace(spill=None), index.checksum(s), whole_input) for s in shards
    ]


def _pack(payloads: Sequence[bytes]) -> bytes:
    """Return a block as a cache entry: the length of each record, and then the records."""
    return b"".join([np.array(list(map(len, payloads)), "<u8").tobytes(), *payloads])


def _unpack(packed: memoryview, count: int) -> list[bytes]:
    """Return the `count` records in a cache entry that `_pack` made."""
    sizes = np.frombuffer(packed, "<u8", count)
    bounds = accumulate(sizes.tolist(), initial=sizes.nbytes)
    return [bytes(packed[start:stop]) for start, stop in pairwise(bounds)]
