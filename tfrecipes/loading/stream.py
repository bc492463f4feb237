"""`Dataset.stream`: batches for training, which are fetched ahead and can resume exactly.

A rank's own process picks the records of each step (`order.py`) and fetches them in threads
(`fetching.py`). Workers turn them into batches (`workers.py`). Ranks exchange no messages.
"""

import logging
import operator
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from tfrecipes.base.errors import ConfigError, FileChangedError
from tfrecipes.base.notes import Remark
from tfrecipes.base.text import printable
from tfrecipes.loading.batching import BatchSpec, Leaf, as_tensors, require_torch
from tfrecipes.loading.decoder import Decoder
from tfrecipes.loading.fetching import Fetcher
from tfrecipes.loading.index import Index, ReadRecords
from tfrecipes.loading.options import StreamOptions
from tfrecipes.loading.order import AUGMENTATION, Blocks, EpochOrder, random_keys
from tfrecipes.loading.workers import Batch, Batcher, BatchRequest, Workers
from tfrecipes.model.records.example import Record

T = TypeVar("T")

_FETCH_AHEAD_BYTES, _FETCH_AHEAD_RECORDS = 2**26, 2**14
_BATCHES_PER_WORKER = 2  # decoded ahead
_FEW_LANES = 32

_log = logging.getLogger("tfrecipes")


class Stream:
    """One rank's batches. Each iteration gives the rest of an epoch, and then begins the next.

    `len` is the number of batches in a full epoch. The workers last until `close`, the end of a
    `with` block, or the end of this process, even if it is killed.
    """

    def __init__(
        self, index: Index, decoder: Callable[[ReadRecords], Decoder], options: StreamOptions
    ) -> None:
        self._index, self._options = index, options
        self._rank, self._ranks = options.shard or (0, 1)
        self._step_size = options.step_size
        options.check_has_batch(len(index))
        if options.tensors:
            require_torch()
        self._blocks = Blocks.of(index)
        if options.shuffle and not self._blocks.is_small and self._blocks.lanes < _FEW_LANES:
            _log.warning(
                f"the row groups are so large that only {self._blocks.lanes} are mixed at a time. "
                "For a better shuffle, rewrite the dataset with +recipe=reshard"
            )
        self._fetcher = Fetcher(
            index,
            self._blocks,
            shuffle=bool(options.shuffle),
            cache=options.cache,
            limit=options.cache_bytes,
        )
        batcher = Batcher(index.dataset.container, decoder(self._fetcher.records), options)
        self._workers = Workers(batcher, options.workers)
        self._seed, self._epoch, self._position = options.seed or 0, 0, 0
        self._iteration = 0  # counts up whenever an iteration in progress becomes invalid
        self._warned: set[str] = set()
        weakref.finalize(self, _release, self._fetcher, self._workers)

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. Setting another one goes to its start."""
        return self._epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._position = int(epoch), 0
            self._iteration += 1

    def __len__(self) -> int:
        steps, rest = divmod(len(self._index), self._step_size)
        has_partial_batch = rest > self._rank and not self._options.drop_remainder
        return steps + 1 if has_partial_batch else steps

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the latest batch. It is JSON, and equal on all ranks."""
        return {
            "dataset": self._digest,
            "shuffle": bool(self._options.shuffle),
            "seed": self._seed,
            "epoch": self._epoch,
            "position": self._position,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a state, which any number of ranks may have saved, with any batch size.

        Args:
            state: What `state_dict` returned. Its seed takes the place of this stream's.

        Raises:
            ConfigError: The state is invalid, or belongs to another dataset, slice or `shuffle`.
        """
        try:
            digest, shuffle = state["dataset"], bool(state["shuffle"])
            seed, epoch, position = (
                operator.index(state[k]) for k in ("seed", "epoch", "position")
            )
        except (LookupError, TypeError):
            hint = "give what state_dict() returned"
            raise ConfigError("this is not a stream's state", hint) from None
        if digest != self._digest:
            hint = "open the records that it was saved with, or set stream.epoch to start an epoch"
            raise ConfigError("the state was saved with another dataset", hint)
        if shuffle != bool(self._options.shuffle):
            raise ConfigError(f"the state was saved with shuffle={shuffle}", "use the same")
        if epoch < 0 or not 0 <= position <= len(self._index):
            raise ConfigError("the state's epoch or position is out of range")
        self._seed, self._epoch, self._position = seed, epoch, position
        self._iteration += 1

    @cached_property
    def _digest(self) -> str:
        return self._blocks.digest(self._index.quick_digest())

    def close(self) -> None:
        """End the workers, and release the memory. Another iteration would start them again."""
        self._iteration += 1
        _release(self._fetcher, self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        hint = "make it in the process that iterates over it, and save its state_dict()"
        raise ConfigError("a stream cannot be pickled", hint)

    def __iter__(self) -> Iterator[Any]:
        self._iteration += 1
        iteration, options = self._iteration, self._options
        self._fetcher.stop()
        self._workers.start()
        spec = self._batch_spec
        records_ahead = min(_FETCH_AHEAD_RECORDS, _FETCH_AHEAD_BYTES // self._blocks.record_bytes)
        requested = _prefetch(self._request_steps(), records_ahead // (options.batch_size or 1) + 1)
        started = ((step, self._workers.submit(step, spec)) for step in requested)
        try:
            for step, decoded in _prefetch(started, _BATCHES_PER_WORKER * options.workers):
                batch = self._checked(decoded(), step)
                self._position = step.stop
                if batch.size:
                    yield as_tensors(batch.value) if options.tensors else batch.value
                if iteration != self._iteration:
                    hint = "begin a new loop after another loop, close() or load_state_dict()"
                    raise ConfigError("the stream has moved on since this loop began", hint)
            self._epoch, self._position = self._epoch + 1, 0
            self._fetcher.end_epoch()
        finally:
            if iteration == self._iteration:
                self._workers.cancel()
                self._fetcher.stop()

    def _request_steps(self) -> Iterator[BatchRequest]:
        """Yield this rank's part of each remaining step, once its records have been requested."""
        options, total = self._options, len(self._index)
        seed, epoch = self._seed, self._epoch
        order = EpochOrder(self._blocks, shuffle=bool(options.shuffle), seed=seed, epoch=epoch)
        for start in range(self._position, total, self._step_size):
            stop = min(start + self._step_size, total)
            if options.drop_remainder and stop - start < self._step_size:
                return
            if picks := order.picks(start, stop, self._rank, self._ranks):
                positions = [pick.position for pick in picks]
                seeds = random_keys(np.array(positions), seed, epoch, AUGMENTATION).tolist()
                yield BatchRequest(stop, positions, seeds, self._fetcher.request(picks))

    @cached_property
    def _batch_spec(self) -> BatchSpec:
        """The spec of every batch, as a sample of the records shows it."""
        if self._options.batch_size is None:
            return Leaf.LISTED
        records = self._fetcher.records(self._index.sample_positions(self._index.positions))
        payloads = [record.payload for record in records if isinstance(record, Record)]
        return self._workers.run(Batcher.infer_batch_spec, payloads)

    def _checked(self, batch: Batch, step: BatchRequest) -> Batch:
        """Report a batch's warnings and damaged records, and return it."""
        options, index = self._options, self._index
        for message in set(batch.notes) - self._warned:
            self._warned.add(message)
            _log.log(
                logging.INFO if isinstance(message, Remark) else logging.WARNING, printable(message)
            )
        for number, error in batch.damaged.items():
            if isinstance(error, FileChangedError):  # that is no damage to skip
                error = FileChangedError(hint="open the Dataset again, to read its new version")
            error = error.at(index.dataset.locate(index.item(step.positions[number])))
            # Without a batch, this rank would leave the others waiting.
            is_stalling = not batch.size and options.drop_remainder and self._ranks > 1
            if options.on_error == "fail" or is_stalling or isinstance(error, FileChangedError):
                raise error
            _log.warning(printable(f"skipped {error.message}"))
        return batch


def _release(fetcher: Fetcher, workers: Workers) -> None:
    workers.close()
    fetcher.clear()


def _prefetch(values: Iterable[T], count: int) -> Iterator[T]:
    """Yield the values, prefetching up to `count` of them."""
    taken: deque[T] = deque()
    for value in values:
        taken.append(value)
        if len(taken) > count:
            yield taken.popleft()
    while taken:
        yield taken.popleft()
