"""Chooses the quality, for the settings that leave it open."""

from dataclasses import replace

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import format_size, parse_size
from tfrecipes.engine.context import Context
from tfrecipes.engine.job import Job
from tfrecipes.engine.planning.estimate import InputSample, project, sample_input


def with_chosen_quality(context: Context) -> Job:
    settings = context.job.settings
    if not settings.budget:
        return context.job
    quality = fit_budget(context, sample_input(context, settings.sample))
    budget = format_size(parse_size(settings.budget))
    context.observer.say(f"quality={quality} is the highest that fits {budget}")
    return context.job.with_settings(quality=quality)


def fit_budget(context: Context, sample: InputSample) -> int:
    """The highest quality whose projected size, with its margin of error, fits the budget."""
    budget = parse_size(context.job.settings.budget or 0)

    def size_at(quality: int) -> int:
        trial = replace(context, job=context.job.with_settings(quality=quality))
        projection = project(trial, sample)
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
