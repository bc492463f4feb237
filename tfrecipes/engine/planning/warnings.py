"""Warnings, before any work, about what would make the output a surprise."""

from tfrecipes.base.errors import DataError
from tfrecipes.engine.context import Context
from tfrecipes.engine.planning.keys import finds_duplicates


def warn_before_run(context: Context) -> None:
    job, settings, shards = context.job, context.job.settings, context.shards
    if shards and not settings.join_classes and (clash := shards.clash()):
        raise DataError(clash, "join them with +recipe=merge, or add join_classes=true")
    keeps_names = settings.keeps_shards and not settings.shard_name
    names = [shard.file.name for shard in shards.files] if shards and keeps_names else []
    of_container = job.container.optional.warnings
    for warning in of_container(job.config, names) if of_container else ():
        context.observer.warn(warning)
    for gap in shards.gaps() if shards else ():
        context.observer.warn(gap)
    if (settings.budget or settings.dry_run) and finds_duplicates(job):
        context.observer.warn("the projection counts duplicates too, so the output may be smaller")
