"""Scores a sample of a job's images, and chooses the quality for `budget` or `min_score`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Drop, Error, describe, plugin_errors
from tfrecipes.base.hashing import digest_key
from tfrecipes.base.notes import collecting
from tfrecipes.base.text import format_size, parse_size
from tfrecipes.contracts.conversion import Figures, as_rgb, as_score
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import project_output, sample_input
from tfrecipes.model.images.digests import image_digest
from tfrecipes.model.images.image import Image, first_crop
from tfrecipes.storage.item import Item

T = TypeVar("T")
# A metric's observation of each original, by its digest. Jobs with the same metric can share it.
ObservationCache = dict[str, Any]


class ScoredImage(NamedTuple):
    """One item's score under the job's metric."""

    item: Item
    label: int | None
    score: float
    lossy: bool
    # For a metric with `observe`: its two observations, and the reference's key in the cache.
    reference: Any = None
    result: Any = None
    digest: str = ""


def with_chosen_quality(context: Context) -> Job:
    """Return the job with the quality that its `budget` or `min_score` calls for, if it has one."""
    settings = context.job.settings
    if settings.budget:
        budget = parse_size(settings.budget)
        quality = _highest_quality_within(context, budget)
        context.observer.info(f"quality={quality} is the highest that fits {format_size(budget)}")
    elif settings.min_score is not None:
        quality, score = _lowest_quality_reaching(context, settings.min_score)
        context.observer.info(
            f"quality={quality} is the lowest that reaches min_score={settings.min_score:g}: "
            f"the sample's mean {context.job.metric.name} score is {score:.5g}"
        )
    else:
        return context.job
    return context.job.with_settings(quality=quality)


def _at_quality(context: Context, quality: int) -> Context:
    return replace(context, job=context.job.with_settings(quality=quality))


def _highest_quality_within(context: Context, budget: int) -> int:
    """Bisect for the highest quality whose projected size, with its margin of error, fits.

    Above quality 90, one step can change the size by a tenth, so the output may fall well short.
    """
    sample = sample_input(context, context.job.settings.sample)

    def size_at(quality: int) -> int:
        projection = project_output(_at_quality(context, quality), sample)
        return projection.bytes + projection.error

    if (smallest := size_at(1)) > budget:
        raise ConfigError(
            f"no quality fits budget={format_size(budget)}: "
            f"quality 1 needs {format_size(smallest)}",
            "raise the budget, resize the images, or choose another format",
        )
    fits, too_large = 1, 101
    while too_large - fits > 1:
        middle = (fits + too_large) // 2
        fits, too_large = (middle, too_large) if size_at(middle) <= budget else (fits, middle)
    return fits


def _lowest_quality_reaching(context: Context, target: float) -> tuple[int, float]:
    """Bisect for the lowest quality whose mean score reaches `target`, and return both.

    This scores the sample up to seven times. A model's scores do not rise at every step, so a still
    lower quality may pass by luck.
    """
    items = sample_input(context, context.job.settings.sample).items
    cache: ObservationCache = {}
    scores: dict[int, float] = {}
    too_low, enough = 0, 101
    while enough - too_low > 1:
        quality = (too_low + enough) // 2
        scored = score_items(_at_quality(context, quality), items, cache)
        if not any(image.lossy for image in scored):
            raise ConfigError(
                "min_score chooses a quality, and no sampled image is stored in a format with one",
                "use format=jpeg, webp or avif",
            )
        scores[quality] = fmean(image.score for image in scored)
        too_low, enough = (too_low, quality) if scores[quality] >= target else (quality, enough)
    _, notes = metric_figures(context.job, scored)
    for message in notes:
        context.observer.info(message)
    if enough not in scores:
        raise ConfigError(
            f"no quality reaches min_score={target:g}: "
            f"at quality 100, the mean {context.job.metric.name} score is {scores[100]:.5g}",
            "lower min_score, or keep more of each image, as with chroma=444 or a larger size",
        )
    return enough, scores[enough]


def score_items(
    context: Context, items: Sequence[Item], cache: ObservationCache
) -> list[ScoredImage]:
    """Score the items by the job's metric, and add its observations of the originals to `cache`.

    Items that are bad, dropped or without an image are left out. If that leaves none, the first
    bad item's error is raised.
    """
    results = list(context.map(partial(_score_item, cache=dict(cache)), items))
    scored = [result for result in results if isinstance(result, ScoredImage)]
    for item, result in zip(items, results, strict=True):
        if isinstance(result, DataError) and not scored:
            problem = f"no image could be scored; {item.where()}: {result.message}"
            raise DataError(problem, result.hint)
    cache.update({image.digest: image.reference for image in scored if image.digest})
    return scored


def metric_figures(job: Job, scored: Sequence[ScoredImage]) -> tuple[Figures, list[str]]:
    """Return the metric's extra statistics for the scored images, and its warnings."""
    if not (figures := job.metric.optional.figures):
        return {}, []
    references, results = [image.reference for image in scored], [image.result for image in scored]
    labels = [image.label for image in scored]
    with collecting() as notes:
        return call_metric(job, figures, references, results, labels), notes


def call_metric(job: Job, member: Callable[..., T], *arguments: Any) -> T:
    """Call a member of the job's metric, and make any failure stop the job.

    Skipping the images on which a metric fails would flatter the mean of the rest.
    """
    try:
        with plugin_errors(job.metric, hint="--debug shows where"):
            return member(*arguments)
    except (DataError, Drop) as error:
        hint = error.hint if isinstance(error, DataError) else ""
        raise Error(f"{job.metric} failed: {describe(error)}", hint) from error


def _score_item(converter: Converter, item: Item, cache: ObservationCache) -> ScoredImage | None:
    job, loaded = converter.job, converter.load(item)
    if loaded.sample is None:
        return None
    optional, encoder = job.metric.optional, converter.encoder_for(loaded)
    sample, count = converter.pick_transformed(loaded, item)
    transformed = sample.image
    stored = encoder.stored(transformed)

    def observe(pixels: Any) -> Any:
        return call_metric(job, optional.observe, pixels) if optional.observe else pixels

    digest, value_range = "", job.settings.value_range
    if optional.against_original:
        original = original_of(loaded.sample.image, transformed, count)
        digest = _pixel_digest(job, original)
        is_cached = digest in cache
        reference = cache[digest] if is_cached else observe(as_rgb(original.pixels(), value_range))
        result = observe(as_rgb(stored.pixels(), value_range))
    else:
        pixels = encoder.pixels(transformed)
        reference = observe(pixels)
        result = observe(stored.with_channels(pixels.shape[2]).pixels())
    score = as_score(call_metric(job, job.metric.instance.score, reference, result), job.metric)
    scored = ScoredImage(item, loaded.sample.label, score, lossy=not stored.header.lossless)
    if optional.observe:
        return scored._replace(reference=reference, result=result, digest=digest)
    return scored


def original_of(read: Image, transformed: Image, count: int) -> Image:
    """Return the image as it was read or, for one of `count` results, the part that it shows."""
    return read if count == 1 else first_crop(transformed) or read


def _pixel_digest(job: Job, image: Image) -> str:
    """Hash everything that decides the image's pixels, without decoding it."""
    settings = job.config["codec"], job.settings.value_range, job.settings.background
    return digest_key(image_digest(image), image.header, image.steps, image.channels, settings)
