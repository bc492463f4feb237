"""Samples records from all over TFRecord files of any size, at a bounded cost."""

import heapq
import os
import random
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, islice, takewhile
from typing import BinaryIO, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.containers.tfrecord.files import (
    detect_compression,
    items_from_spans,
    list_records,
)
from tfrecipes.builtin.containers.tfrecord.framing import Span, next_frame, scan
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.storage.file import File, LocalCopy
from tfrecipes.storage.inflate import Inflater
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch_folder
from tfrecipes.storage.store import in_threads

_MAX_FILES = 64
_FULL_SAMPLE = 20_000  # records. The bounds below are for this many, and shrink for fewer.
_SEEKS = 128
_STREAMED_BYTES = 128 * 2**20  # to read in all, where seeking from header to header is costly


class _Budget(NamedTuple):
    """The most records, seeks and bytes to spend on sampling one file."""

    records: int
    seeks: int
    bytes: int


class _FileSample(NamedTuple):
    items: list[Item]
    covered: float  # how many of the file's stored bytes the items stand for


def sample_records(shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
    """Return about `most` items in file order, and an estimate of the total number of records.

    A small dataset gives every record. In a large one, an item's key does not give its position.
    """
    chosen = _choose_files([shard for shard in shards if shard.file.size])
    files = max(1, len(chosen))
    streamed = _STREAMED_BYTES * max(most, _FULL_SAMPLE // 16) // _FULL_SAMPLE
    budget = _Budget(max(1, most // files), max(2, _SEEKS // files), streamed // files)
    samples = in_threads(lambda shard: _sample_file(shard, budget, seed), (s for s, _ in chosen))
    total = sum(
        len(sample.items) * represented / sample.covered
        for (_, represented), sample in zip(chosen, samples, strict=True)
        if sample.covered
    )
    return [item for sample in samples for item in sample.items], total


def _choose_files(shards: list[ShardFile]) -> list[tuple[ShardFile, float]]:
    """Choose files in proportion to their size. Return each with the bytes that it represents."""
    sizes = [shard.file.size for shard in shards]
    picks: dict[int, float] = {}
    rest = sum(sizes)
    # A file that is larger than the sampling interval is always chosen, and represents only itself.
    for index in heapq.nlargest(_MAX_FILES, range(len(sizes)), sizes.__getitem__):
        if sizes[index] * (_MAX_FILES - len(picks)) < rest:
            break
        picks[index], rest = sizes[index], rest - sizes[index]
    if rest:
        slots = _MAX_FILES - len(picks)
        ends = list(accumulate(0 if index in picks else size for index, size in enumerate(sizes)))
        picks |= {bisect(ends, (n + 0.5) * rest / slots): rest / slots for n in range(slots)}
    return [(shards[index], picks[index]) for index in sorted(picks)]


def _sample_file(shard: ShardFile, budget: _Budget, seed: int) -> _FileSample:
    try:
        compression = detect_compression(shard.file)
    except DataError:
        return _FileSample(list(list_records(shard)), shard.file.size)
    if compression == "none":
        spans = _sample_spans(shard.file, budget, random.Random(f"{seed} {shard.key}"))
        return _FileSample(list(items_from_spans(shard, spans)), sum(span.size for span in spans))
    if shard.file.size <= budget.bytes // 4:
        items, covered = list(list_records(shard)), float(shard.file.size)
    else:
        items, covered = _sample_stream_start(shard, compression, budget.bytes)
    # Not `sample_evenly`: this stride decides the shard counts of released outputs.
    kept = items[:: 1 + len(items) // (budget.records + 1)]
    return _FileSample(kept, covered * len(kept) / max(1, len(items)))


def _sample_spans(file: File, budget: _Budget, rng: random.Random) -> list[Span]:
    """Return all spans of a small file, or a random run of spans from each slice of a large one."""
    reach = budget.bytes // budget.seeks if file.is_remote else file.size

    def run(stream: BinaryIO, start: int, stop: int, count: int) -> list[Span]:
        spans = islice(scan(stream, start), count)
        return list(takewhile(lambda span: span.offset < min(stop, start + reach), spans))

    with file.open() as stream:
        first = run(stream, 0, file.size, budget.records)
    if not first or first[-1].end == file.size:
        return first
    slice_size = file.size // budget.seeks
    run_bytes = sum(span.size for span in first) // budget.seeks
    spans = []
    for base in range(0, slice_size * budget.seeks, slice_size):
        start, stop = base + rng.randrange(max(1, slice_size - run_bytes)), base + slice_size
        with file.open() as stream:  # a new one, since a remote stream reads ever further ahead
            start = next_frame(stream, start, stop)
            spans += run(stream, start, stop, max(1, budget.records // budget.seeks))
    return spans or first


def _sample_stream_start(shard: ShardFile, compression: str, size: int) -> _FileSample:
    """Return the records in the first `size` bytes of a compressed file, which cannot be seeked."""
    path = f"{scratch_folder()}/{random.randbytes(8).hex()}"
    with shard.file.open() as source, open(path, "w+b") as target:
        for block in Inflater(source, compression):
            target.write(block)
            if (written := target.tell()) > size:
                if not next(scan(target)).error:
                    break
                target.seek(written)
                size *= 2  # there is not even one whole record yet
        spans = [span for span in scan(target) if not span.error]
        share = sum(span.size for span in spans) / max(1, target.seek(0, os.SEEK_END))
        covered = source.tell() * share
    file = shard.file._replace(spill=LocalCopy(path, compression))
    return _FileSample(list(items_from_spans(shard._replace(file=file), spans)), covered)
