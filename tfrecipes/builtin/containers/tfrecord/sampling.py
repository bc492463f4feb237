"""Records from all over a dataset of any size, at a bounded cost."""

import heapq
import random
from bisect import bisect
from collections.abc import Sequence
from itertools import accumulate, islice
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.containers.tfrecord.files import as_items, list_records
from tfrecipes.builtin.containers.tfrecord.scan import Span, next_frame, scan
from tfrecipes.builtin.containers.tfrecord.sniff import sniff
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.storage.file import File, Spill
from tfrecipes.storage.inflate import Inflater
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch_folder
from tfrecipes.storage.store import in_threads

_FILES = 64
_HEADERS = 20_000  # the most that these bounds are for; they shrink for a smaller sample
_PLACES = 128
_STREAMED = 128 * 2**20  # bytes to read in all where headers cannot be hopped between cheaply


class _Allowance(NamedTuple):
    """For one file."""

    headers: int
    places: int
    bytes: int


def sample_records(shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
    """Items in file order, and the likely number of records in all.

    A small dataset gives every record. Elsewhere, the numbers in keys are not positions.
    """
    chosen = _spread([shard for shard in shards if shard.file.size])
    files, streamed = max(1, len(chosen)), _STREAMED * max(most, _HEADERS // 16) // _HEADERS
    each = _Allowance(max(1, most // files), max(2, _PLACES // files), streamed // files)
    parts = in_threads(lambda pick: _of_file(pick[0], each, seed), chosen)
    total = sum(
        len(found) * stands_for / covered
        for (_, stands_for), (found, covered) in zip(chosen, parts, strict=True)
        if covered
    )
    return [item for found, _ in parts for item in found], total


def _spread(shards: list[ShardFile]) -> list[tuple[ShardFile, float]]:
    """Files chosen by their share of the bytes, each with the bytes that it stands for."""
    sizes = [shard.file.size for shard in shards]
    picks: dict[int, float] = {}
    rest = sum(sizes)
    # A file of more than its share is certain, and stands for itself alone.
    for index in heapq.nlargest(_FILES, range(len(sizes)), sizes.__getitem__):
        if sizes[index] * (_FILES - len(picks)) < rest:
            break
        picks[index], rest = sizes[index], rest - sizes[index]
    if rest:
        room = _FILES - len(picks)
        ends = list(accumulate(0 if index in picks else size for index, size in enumerate(sizes)))
        picks |= {bisect(ends, (n + 0.5) * rest / room): rest / room for n in range(room)}
    return [(shards[index], picks[index]) for index in sorted(picks)]


def _of_file(shard: ShardFile, allowed: _Allowance, seed: int) -> tuple[list[Item], float]:
    """Some of a file's records, and how many of its stored bytes they stand for."""
    try:
        compression = sniff(shard.file)
    except DataError:
        return list(list_records(shard)), shard.file.size
    if compression != "none":
        if shard.file.size <= allowed.bytes // 4:
            return _thinned(list(list_records(shard)), shard.file.size, allowed.headers)
        return _start_of_stream(shard, compression, allowed.bytes, allowed.headers)
    spans = _hop(shard.file, allowed, random.Random(f"{seed} {shard.key}"))
    return list(as_items(shard, spans)), sum(span.size for span in spans)


def _hop(file: File, allowed: _Allowance, rng: random.Random) -> list[Span]:
    most, places, allowance = allowed
    reach = allowance // places if file.is_remote else file.size
    with file.open() as stream:

        def run(start: int, stop: int, count: int) -> list[Span]:
            spans = []
            for span in islice(scan(stream, start), count):
                if span.offset >= min(stop, start + reach):
                    break
                spans.append(span)
            return spans

        first = run(0, file.size, most)
        if not first or first[-1].offset + first[-1].size == file.size:
            return first
        # A run of records from a random place in each of several equal stretches.
        stretch = file.size // places
        run_bytes = sum(span.size for span in first) // places
        spans = []
        for base in range(0, stretch * places, stretch):
            start = base + rng.randrange(max(1, stretch - run_bytes))
            spans += run(
                next_frame(stream, start, base + stretch), base + stretch, max(1, most // places)
            )
        return spans or first


def _start_of_stream(
    shard: ShardFile, compression: str, allowance: int, most: int
) -> tuple[list[Item], float]:
    """A compressed stream can only be entered at its start."""
    path = f"{scratch_folder()}/{random.randbytes(8).hex()}"
    with shard.file.open() as source, open(path, "w+b") as target:
        for block in Inflater(source, compression):
            target.write(block)
            if target.tell() > allowance:
                target.flush()
                written = target.tell()
                if not next(scan(target)).fault:
                    break
                target.seek(written)
                allowance *= 2  # not even one whole record yet
        target.flush()
        spans = [span for span in scan(target) if not span.fault]
        share = sum(span.size for span in spans) / max(1, target.seek(0, 2))
        covered = source.tell() * share
    file = shard.file._replace(spill=Spill(path, compression))
    return _thinned(list(as_items(shard._replace(file=file), spans)), covered, most)


def _thinned(items: list[Item], covered: float, most: int) -> tuple[list[Item], float]:
    kept = items[:: 1 + len(items) // (most + 1)]
    return kept, covered * len(kept) / max(1, len(items))
