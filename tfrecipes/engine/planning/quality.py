"""Chooses the quality, for the settings that leave it open."""

from dataclasses import replace
from statistics import fmean

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import format_size, parse_size
from tfrecipes.engine.context import Context
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import InputSample, project, sample_input
from tfrecipes.engine.planning.scoring import Seen, figures_of, score_sample


def with_chosen_quality(context: Context) -> Job:
    settings = context.job.settings
    if settings.budget:
        quality = fit_budget(context, sample_input(context, settings.sample))
        budget = format_size(parse_size(settings.budget))
        context.observer.say(f"quality={quality} is the highest that fits {budget}")
    elif settings.min_score is not None:
        sample = sample_input(context, settings.sample)
        quality, score = reach_score(context, sample, settings.min_score)
        context.observer.say(
            f"quality={quality} is the lowest that reaches min_score={settings.min_score:g}: "
            f"the sample's mean {context.job.metric.name} score is {score:.5g}"
        )
    else:
        return context.job
    return context.job.with_settings(quality=quality)


def _at(context: Context, quality: int) -> Context:
    return replace(context, job=context.job.with_settings(quality=quality))


def fit_budget(context: Context, sample: InputSample) -> int:
    """The highest quality whose projected size, with its margin of error, fits the budget."""
    budget = parse_size(context.job.settings.budget or 0)

    def size_at(quality: int) -> int:
        projection = project(_at(context, quality), sample)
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


def reach_score(context: Context, sample: InputSample, wanted: float) -> tuple[int, float]:
    """A quality whose mean score reaches `wanted` while the next lower does not, and its score."""
    seen: Seen = {}
    scores: dict[int, float] = {}
    too_low, enough = 0, 101
    while enough - too_low > 1:
        quality = (too_low + enough) // 2
        scored = score_sample(_at(context, quality), sample.items, seen)
        if not any(one.lossy for one in scored):
            raise ConfigError(
                "min_score chooses a quality, and no sampled image is stored in a format with one",
                "use format=jpeg, webp or avif",
            )
        scores[quality] = fmean(one.score for one in scored)
        too_low, enough = (too_low, quality) if scores[quality] >= wanted else (quality, enough)
    for message in figures_of(context.job, scored)[1]:
        context.observer.say(message)
    if enough not in scores:
        raise ConfigError(
            f"no quality reaches min_score={wanted:g}: "
            f"at quality 100, the mean {context.job.metric.name} score is {scores[100]:.5g}",
            "lower min_score, or keep more of each image, as with chroma=444 or a larger size",
        )
    return enough, scores[enough]
