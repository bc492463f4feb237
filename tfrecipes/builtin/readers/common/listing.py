"""Small things that several readers do while listing."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry, as_entry
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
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


class WithDemo:
    """A built-in reader, whose demo set is in `tfrecipes.demo`."""

    demo_set: ClassVar[str]

    def write_demo(self, folder: Path) -> None:
        from tfrecipes.builtin.readers import demo  # which imports Pillow

        demo.write(self.demo_set, folder)


def load_json(text: str, where: str, **options: Any) -> Any:
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise DataError(f"{where}: its JSON is nested too deeply", "check the file") from None
    except ValueError as error:
        raise DataError(f"{where}: not valid JSON: {error}") from error


class Batch(NamedTuple):
    """Files that follow each other in one folder."""

    folder: str
    images: list[Entry]
    others: list[Entry]


def batches(files: Iterable[Entry]) -> Iterator[Batch]:
    for folder, run in groupby(files, lambda entry: entry.name.rpartition("/")[0]):
        while chunk := list(islice(run, 2048)):
            ending = "." + chunk[0].name.rpartition(".")[2]
            if ending.lower() in SUFFIXES and all(e.name.endswith(ending) for e in chunk):
                yield Batch(folder, chunk, [])  # as most are, and quicker than asking each
                continue
            batch = Batch(folder, [], [])
            for entry in chunk:
                (batch.images if entry.is_image() else batch.others).append(entry)
            yield batch


class KeptImages:
    """The images of archives, which are too slow to list twice."""

    def __init__(self) -> None:
        self._batches = DiskList[tuple[str, list[tuple[Any, ...]]]]()

    def add(self, batch: Batch) -> None:
        self._batches.append((batch.folder, list(map(tuple, batch.images))))

    def __iter__(self) -> Iterator[Batch]:
        for folder, images in self._batches:
            yield Batch(folder, list(map(as_entry, images)), [])
