"""Projects the size and time of a job from a sample that is converted in memory."""

import math
import time
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.items import locate, stored_bytes
from tfrecipes.engine.item_table import Items
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item
from tfrecipes.stored.dataset import locate_by_offset
from tfrecipes.stored.sampling import sample_by_size

ROUGH_SAMPLE = 16  # items, where a size need only be about right
_CHEAP_BYTES = 2**23  # of input, which take too little time to matter
_COMPRESSION_PROBE = 2**16  # bytes of each record


class InputSample(NamedTuple):
    """A sample of the input, with estimates for the whole input."""

    items: list[Item]
    total: float  # samples in the input
    mean_weight: float
    total_error: float  # the relative standard error of `total`
    input_bytes: float


class Projection(NamedTuple):
    """The estimated result of a job."""

    bytes: int
    error: int  # the size is within this of `bytes` about 19 times in 20
    records: int
    rejected: int
    input_bytes: int
    seconds: float
    sampled: int
    longest_run: int  # the most records that one sampled item became


class _Trial(NamedTuple):
    """The cost of converting one item."""

    size: int
    seconds: float
    prefix: bytes  # of its record, if the output is compressed
    downloaded: int = 0  # bytes
    records: int = 0


def sample_input(context: Context, count: int) -> InputSample:
    """Return `count` items, chosen by the input and seed alone, and the input's estimated size."""
    settings = context.job.settings
    population: Sequence[Item]
    if context.shards:
        population, total = context.shards.sample_items(settings.seed)
    else:
        population = context.items()
        total = len(population)
    if not population:
        raise DataError(f"{context.source}: there are no records")
    weights = _weights(population)
    unseen = max(0.0, 1 - len(population) / total)
    error = float(weights.std() / max(weights.mean(), 1)) * math.sqrt(unseen / len(population))
    total = min(total, settings.limit or total)
    items = sample_by_size(population, weights, count, settings.seed)
    is_plain = isinstance(population, Items) and not population.table.has_local_copies
    stored = (
        float(weights.sum() if is_plain else stored_bytes(population)) / len(population) * total
    )
    return InputSample(items, total, float(weights.mean()), error, stored)


def _weights(items: Sequence[Item]) -> NDArray[np.int64]:
    return items.weights if isinstance(items, Items) else np.array([i.weight for i in items])


def _measure_item(converter: Converter, item: Item) -> _Trial:
    started = time.perf_counter()
    converted = converter.convert(item)
    seconds, records = time.perf_counter() - started, converted.records
    size, middle = sum(len(record.packed) for record in records), records[len(records) // 2].packed
    prefix = b"" if converter.job.settings.compression == "none" else middle[:_COMPRESSION_PROBE]
    return _Trial(size, seconds, prefix, converted.downloaded, len(records))


def project_output(context: Context, sample: InputSample, *, strict: bool = True) -> Projection:
    """Convert the sample in memory, and extrapolate to the whole input.

    With `strict`, a bad sample raises the error that it would raise in the real run.

    The size leaves out `dedupe`, and gzip's gain from records that repeat each other.
    """
    trials = []
    for item, result in zip(sample.items, context.map(_measure_item, sample.items), strict=True):
        if isinstance(result, DataError) and strict and context.job.settings.on_error == "fail":
            where = locate_by_offset(item) if item.size else paths.shown(item.file.path)
            where = locate(context.job, item) if context.job.downloads else where
            hint = result.hint or "the real run would stop here too; add on_error=skip to go on"
            raise result.at(where).with_hint(hint)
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
    compression_ratio = 1.0
    if prefixes := b"".join(trial.prefix for trial in trials):
        started = time.perf_counter()
        compression_ratio = len(zlib.compress(prefixes)) / len(prefixes)
        typical += (time.perf_counter() - started) * mean / len(prefixes)
    kept = round(sample.total * np.count_nonzero(sizes) / len(sizes))
    downloaded = sum(trial.downloaded for trial in trials) * sample.total / len(trials)
    return Projection(
        bytes=round(mean * sample.total * compression_ratio),
        error=round(error * sample.total * compression_ratio),
        records=round(sample.total * sum(trial.records for trial in trials) / len(trials)),
        rejected=round(sample.total) - kept,
        input_bytes=round(downloaded if context.job.downloads else sample.input_bytes),
        seconds=typical * sample.total / (context.workers * context.rank.world_size),
        sampled=len(trials),
        longest_run=max(trial.records for trial in trials),
    )


def mean_output_size(context: Context, items: Sequence[Item]) -> float:
    """Estimate the bytes that an item becomes, on average. Every rank gets the same answer."""
    job, weights = context.job, _weights(items)
    mean_weight, count = int(weights.sum()) / len(items), ROUGH_SAMPLE
    if job.downloads:  # the reader's guess, so that the plan depends on no server
        return mean_weight
    if job.cuts_images:  # such images are few and large, and must not all be converted twice
        affordable = max(1, len(items) // ROUGH_SAMPLE, _CHEAP_BYTES // max(1, mean_weight))
        count = min(count, int(affordable))
    sample = InputSample(
        items=sample_by_size(items, weights, count, job.settings.seed),
        total=len(items),
        mean_weight=mean_weight,
        total_error=0,
        input_bytes=0,
    )
    size = project_output(context, sample, strict=False).bytes / len(items)
    return mean_weight if job.cuts_images and size <= 0 else size
