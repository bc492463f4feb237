"""Small things that several readers do while listing."""

from collections import Counter

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common import entries
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


def failed(key: str, file: File, split: str, error: DataError) -> Item:
    """A sample that is known to be bad already. It stops the job at once, unless it is skipped."""
    return Item(key, file, 0, 0, split, None, DataError(error.message, error.hint))


def read_or_fail(item: Item) -> bytes:
    if isinstance(item.data, DataError):
        raise DataError(item.data.message, item.data.hint)
    return entries.read_item(item)


def with_distinct_keys(items: list[Item]) -> list[Item]:
    """An image may be listed twice, as in two splits."""
    seen: Counter[str] = Counter()
    for position, item in enumerate(items):
        seen[item.key] += 1
        if seen[item.key] > 1:
            items[position] = item._replace(key=f"{item.key} ({seen[item.key]})")
    return items


def refuse_archive(source: Input) -> None:
    if len(source.files) == 1 and entries.is_archive(source.files[0].name):
        raise DataError(
            f"{source}: this kind of dataset is not read from an archive", "unpack it first"
        )


def folder_split(source: Input, name: str) -> str:
    """By folders alone: an image called train_12.jpg may well show a train."""
    named = paths.split_in(paths.parent(name)) or paths.split_named(paths.name(source.root))
    return named or "train"
