"""Indexes as DALI and the `tfrecord` package read them: one `offset size` line a record."""

from collections.abc import Sequence
from itertools import accumulate

from tfrecipes.base.errors import ForbiddenError
from tfrecipes.builtin.containers.tfrecord.scan import Span
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import store_for

FOLDER = "index"


def path_for(shard: str) -> str:
    return paths.join(paths.parent(shard), FOLDER, f"{paths.name(shard)}.idx")


def render(sizes: Sequence[int]) -> bytes:
    lines = zip(accumulate(sizes, initial=0), sizes, strict=False)
    return "".join(f"{offset} {size}\n" for offset, size in lines).encode()


def read(shard: File) -> list[Span] | None:
    """The spans of an uncompressed shard, if it has an index that covers it exactly."""
    try:
        numbers = list(map(int, store_for(shard.path).read(path_for(shard.path)).split()))
    except (OSError, ValueError, ForbiddenError):  # S3 refuses an absent key that it may not list
        return None
    offsets, sizes = numbers[::2], numbers[1::2]
    if list(accumulate(sizes, initial=0)) != [*offsets, shard.size]:
        return None
    return list(map(Span, offsets, sizes))
