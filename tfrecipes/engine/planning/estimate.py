"""Projects the size and time of a job from a sample that is converted in memory."""

import math
import random
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.execution.parts import stored_bytes
from tfrecipes.engine.source.table import Items
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item

_FOR_SHARD_COUNT = 16  # samples; shard sizes need only be about right
_FOR_COMPRESSION = 2**16  # bytes of each record


class InputSample(NamedTuple):
    """A sample of the input, with what is known of the whole."""

    items: list[Item]
    total: float  # samples in the input
    mean_weight: float
    total_error: float  # the relative standard error of `total`
    input_bytes: float


class Projection(NamedTuple):
    bytes: int
    error: int  # the size is within this of `bytes` about 19 times in 20
    records: int
    rejected: int
    input_bytes: int
    seconds: float
    sampled: int


class _Trial(NamedTuple):
    size: int
    seconds: float
    start: bytes


def sample_input(context: Context, count: int) -> InputSample:
    """The same sample for every job with this input and seed."""
    settings = context.job.settings
    known: Sequence[Item]
    if context.shards:
        known, total = context.shards.sample(settings.seed)
    else:
        known = context.items()
        total = len(known)
    if not known:
        raise DataError(f"{context.source}: there are no records")
    weights = _weights(known).astype(np.float64)
    unseen = max(0.0, 1 - len(known) / total)
    error = float(weights.std() / max(weights.mean(), 1)) * math.sqrt(unseen / len(known))
    total = min(total, settings.limit or total)
    items = _across_sizes(known, count, settings.seed)
    is_plain = isinstance(known, Items) and not known.table.has_spills
    stored = float(weights.sum() if is_plain else stored_bytes(known)) / len(known) * total
    return InputSample(items, total, float(weights.mean()), error, stored)


def _weights(items: Sequence[Item]) -> NDArray[np.int64]:
    return items.weights if isinstance(items, Items) else np.array([i.weight for i in items])


def _across_sizes(items: Sequence[Item], count: int, seed: int) -> list[Item]:
    """One item at random from each of `count` bands of size."""
    if len(items) <= count:
        return list(items)
    rng = random.Random(seed)
    by_size = np.argsort(_weights(items), kind="stable")
    chosen = (int(band[rng.choice(range(len(band)))]) for band in np.array_split(by_size, count))
    return [items[position] for position in sorted(chosen)]


def _trial(converter: Converter, item: Item) -> _Trial:
    started = time.perf_counter()
    frame = converter.convert(item).packed
    compressed = converter.job.settings.compression != "none"
    return _Trial(len(frame), time.perf_counter() - started, frame[: _FOR_COMPRESSION * compressed])


def project(context: Context, sample: InputSample, *, strict: bool = True) -> Projection:
    """With `strict`, a bad sample is the error that it would be in the real run."""
    trials = []
    for item, result in zip(sample.items, context.map(_trial, sample.items), strict=True):
        if isinstance(result, DataError) and strict and context.job.settings.on_error == "fail":
            # A record that was found by its offset has no known number.
            place = f" at byte {item.offset:,}" if item.size else ""
            hint = result.hint or "the real run would stop here too; add on_error=skip to go on"
            raise DataError(f"{paths.shown(item.file.path)}{place}: {result.message}", hint)
        trials.append(result if isinstance(result, _Trial) else _Trial(0, 0, b""))
    sizes = np.array([trial.size for trial in trials], np.float64)
    weights = np.array([item.weight for item in sample.items], np.float64)
    # A line through input and output sizes is exact for a copy, and harmless for a resize.
    offsets = weights - weights.mean()
    slope = float(offsets @ sizes / (offsets @ offsets)) if offsets.any() else 0.0
    mean = sizes.mean() + slope * (sample.mean_weight - weights.mean())
    unsampled = max(0.0, 1 - len(trials) / sample.total)
    spread = (sizes - slope * offsets).std() * math.sqrt(unsampled / len(trials))
    error = 2 * math.hypot(spread, sample.total_error * (mean - slope * sample.mean_weight))

    seconds = [trial.seconds for trial in trials]
    # A worker's first sample also pays for its imports.
    typical = float(np.mean(sorted(seconds)[: max(1, len(seconds) - context.workers)]))
    shrink = 1.0
    if starts := b"".join(trial.start for trial in trials):
        started = time.perf_counter()
        shrink = len(zlib.compress(starts)) / len(starts)
        typical += (time.perf_counter() - started) * mean / len(starts)
    kept = round(sample.total * np.count_nonzero(sizes) / len(sizes))
    return Projection(
        round(mean * sample.total * shrink),
        round(error * sample.total * shrink),
        kept,
        round(sample.total) - kept,
        round(sample.input_bytes),
        typical * sample.total / (context.workers * context.rank.world_size),
        len(trials),
    )


def mean_record_size(context: Context, items: Sequence[Item]) -> float:
    """Roughly, and the same on every rank."""
    mean = int(_weights(items).sum()) / len(items)
    sample = _across_sizes(items, _FOR_SHARD_COUNT, context.job.settings.seed)
    return project(context, InputSample(sample, len(items), mean, 0, 0), strict=False).bytes / len(
        items
    )
