"""Scores a sample of a job's images by its metric."""

import hashlib
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import DataError, Error, describe
from tfrecipes.base.notes import collecting
from tfrecipes.contracts.conversion import Figures, as_rgb, as_score
from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.model.images.image import Image
from tfrecipes.storage.item import Item

T = TypeVar("T")
# What a metric saw in each original, by its digest. Jobs with the same metric can share it.
Seen = dict[bytes, Any]


class Scored(NamedTuple):
    item: Item
    label: int | None
    score: float
    lossy: bool
    # The rest is for a metric that observes.
    reference: Any = None
    result: Any = None
    digest: bytes = b""


def score_sample(context: Context, items: Sequence[Item], seen: Seen) -> list[Scored]:
    """Samples that are bad, dropped or without an image are left out, as long as some remain."""
    results = list(context.map(partial(_score, seen=dict(seen)), items))
    scored = [result for result in results if isinstance(result, Scored)]
    for item, result in zip(items, results, strict=True):
        if isinstance(result, DataError) and not scored:
            problem = f"no image could be scored; {item.where()}: {result.message}"
            raise DataError(problem, result.hint)
    seen.update({one.digest: one.reference for one in scored if one.digest})
    return scored


def figures_of(job: Job, scored: Sequence[Scored]) -> tuple[Figures, list[str]]:
    """What else the metric reports of a sample, and its notes."""
    if not (figures := job.metric.optional.figures):
        return {}, []
    columns = zip(*((one.reference, one.result, one.label) for one in scored), strict=True)
    with collecting() as notes:
        return asking_metric(job, figures, *map(list, columns)), notes


def asking_metric(job: Job, member: Callable[..., T], *arguments: Any) -> T:
    """A metric that fails stops the job: leaving out its hard images would flatter the rest."""
    try:
        return member(*arguments)
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, DataError):
            raise
        hint = error.hint if isinstance(error, Error) else "--debug shows where"
        raise Error(f"{job.metric} failed: {describe(error)}", hint) from error


def _score(converter: Converter, item: Item, seen: Seen) -> Scored | None:
    job, loaded = converter.job, converter.load(item)
    if loaded.sample is None:
        return None
    optional, encoder = job.metric.optional, converter.encoder_for(loaded)
    original, transformed = loaded.sample.image, converter.transformed(loaded, item).image
    stored = encoder.stored(transformed)

    def observed(pixels: Any) -> Any:
        return asking_metric(job, optional.observe, pixels) if optional.observe else pixels

    digest, value_range = b"", job.settings.value_range
    if optional.against_original:
        digest = _digest(job, original)
        known = digest in seen
        reference = seen[digest] if known else observed(as_rgb(original.pixels(), value_range))
        result = observed(as_rgb(stored.pixels(), value_range))
    else:
        pixels = encoder.pixels(transformed)
        reference = observed(pixels)
        result = observed(stored.with_channels(pixels.shape[2]).pixels())
    score = as_score(asking_metric(job, job.metric.instance.score, reference, result), job.metric)
    scored = Scored(item, loaded.sample.label, score, not stored.header.lossless)
    if optional.observe:
        return scored._replace(reference=reference, result=result, digest=digest)
    return scored


def _digest(job: Job, image: Image) -> bytes:
    """Of all that decides the pixels, which a known image is then spared decoding."""
    settings = job.config["codec"], job.settings.value_range, job.settings.background
    form = repr((image.header, image.steps, image.channels, settings)).encode()
    content = image.source if isinstance(image.source, bytes) else pickle.dumps(image.source)
    return hashlib.sha256(form + content).digest()
