"""Whether the disk can take what a job will write."""

import os
import shutil
from collections.abc import Sequence

from tfrecipes.base.errors import Error
from tfrecipes.base.text import format_size
from tfrecipes.engine.context import Context
from tfrecipes.engine.observer import Observer
from tfrecipes.engine.output.folder import OutputFolder
from tfrecipes.engine.planning.estimate import project, sample_input
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.storage import paths

_SAMPLE = 16


def free_space(folder: str) -> int:
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    return shutil.disk_usage(folder).free


def warn_if_short_of_room(observer: Observer, output: str, needed: int) -> None:
    if needed > (free := free_space(output)):
        observer.warn(
            f"the disk is too small: {format_size(free)} free, {format_size(needed)} needed"
        )


def require_room(context: Context, folder: OutputFolder, todo: Sequence[Shard]) -> None:
    """The old shards stay until the new ones are all there, so the disk must hold both."""
    weight = sum(shard.weight for shard in todo)
    if not weight or paths.is_url(folder.path):
        return
    projection = project(context, sample_input(context, _SAMPLE), strict=False)
    share = min(1, weight * context.rank.world_size / max(1, projection.input_bytes))
    needed, margin = projection.bytes * share, projection.error * share
    if needed - margin > (free := free_space(folder.path)):
        raise Error(
            f"there is no room for the new dataset beside the old one in {folder}: "
            f"{format_size(free)} free, about {format_size(needed)} needed",
            "free some space, choose an output on another disk, or remove the old dataset first",
        )
    warn_if_short_of_room(context.observer, folder.path, round(needed + margin))
