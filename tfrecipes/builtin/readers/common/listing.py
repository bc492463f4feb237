"""Helpers for a reader's `scan`, which turns the files of an input into items."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import groupby, islice, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile, as_input_file
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import empty_file_error

_BATCH_FILES = 2048


class WithDemo:
    """The base class of built-in readers, each of which has a generated dataset in `demo`."""

    demo_set: ClassVar[str]

    def write_demo(self, folder: Path) -> None:
        """Write this reader's demo dataset into `folder`."""
        from tfrecipes.builtin.readers import demo  # imports Pillow

        demo.write(self.demo_set, folder)


def failed_item(key: str, file: File, split: str, error: DataError) -> Item:
    """Return the item of a sample that is known to be bad before it is read.

    It stops the job at once, unless `on_error=skip`. Only the error's text is kept, since its
    traceback would keep the parsed file in memory.
    """
    return Item(key, file, 0, 0, split, None, DataError(error.message, error.hint))


def read_or_fail(item: Item) -> bytes:
    """Return an item's bytes, or raise the error of a `failed_item`."""
    if isinstance(item.data, DataError):
        raise DataError(item.data.message, item.data.hint)
    return input_files.read_item(item)


def with_distinct_keys(items: list[Item]) -> list[Item]:
    """Number repeated keys in place, as `a.jpg (2)`. An image may be listed in two splits."""
    occurrences: Counter[str] = Counter()
    for position, item in enumerate(items):
        occurrences[item.key] += 1
        if occurrences[item.key] > 1:
            items[position] = item._replace(key=f"{item.key} ({occurrences[item.key]})")
    return items


def refuse_archive(source: Input) -> None:
    """Raise `DataError` if the input is an archive, for readers that need unpacked files."""
    if input_files.is_one_archive(source):
        raise DataError(
            f"{source}: this kind of dataset is not read from an archive", "unpack it first"
        )


def folder_split(source: Input, name: str) -> str:
    """Return the split that the folders of the file `name` indicate, or `train`.

    The file's own name is ignored: train_12.jpg may well show a train.
    """
    split = paths.split_in(paths.parent(name)) or paths.split_named(paths.name(source.root))
    return split or "train"


def load_json(text: str, where: str, **options: Any) -> Any:
    """Parse a user's JSON with `json.loads`. Raises `DataError`, which starts with `where`."""
    if not text or text.isspace():
        raise empty_file_error(where)
    try:
        return json.loads(text, **options)
    except RecursionError:
        raise DataError(f"{where}: its JSON is nested too deeply", "check the file") from None
    except ValueError as error:
        raise DataError(f"{where}: not valid JSON: {error}") from error


def group_files(
    files: Iterable[InputFile], key: Callable[[InputFile], Hashable]
) -> list[list[InputFile]]:
    """Return the families of files that share a depth and a key, in order of first appearance."""
    families: dict[Hashable, list[InputFile]] = defaultdict(list)
    for file in files:
        families[file.name.count("/"), key(file)].append(file)
    return list(families.values())


def top_folder_and_extension(file: InputFile) -> tuple[str, str]:
    """Return the key for `group_files` that suits files of which nothing is known."""
    top, slash, _ = file.name.partition("/")
    return top if slash else "", paths.suffix(file.name)


class FolderBatch(NamedTuple):
    """Consecutive files of one folder, divided into images and other files."""

    folder: str
    images: list[InputFile]
    others: list[InputFile]


def folder_batches(files: Iterable[InputFile]) -> Iterator[FolderBatch]:
    """Yield the files in small batches, so that a million of them are never in memory at once."""
    for folder, run in groupby(files, lambda file: file.name.rpartition("/")[0]):
        while chunk := list(islice(run, _BATCH_FILES)):
            extension = "." + chunk[0].name.rpartition(".")[2]
            names = map(attrgetter("name"), chunk)
            if extension.lower() in SUFFIXES and all(map(str.endswith, names, repeat(extension))):
                yield FolderBatch(folder, chunk, [])  # the usual case, and faster than `is_image`
                continue
            batch = FolderBatch(folder, [], [])
            for file in chunk:
                (batch.images if file.is_image() else batch.others).append(file)
            yield batch


class ArchivedImages:
    """Batches of images from archives, kept on disk because listing an archive again is slow."""

    def __init__(self) -> None:
        self._batches = DiskList[tuple[str, list[tuple[Any, ...]]]]()

    def add(self, batch: FolderBatch) -> None:
        self._batches.append((batch.folder, list(map(tuple, batch.images))))

    def __iter__(self) -> Iterator[FolderBatch]:
        for folder, images in self._batches:
            yield FolderBatch(folder, list(map(as_input_file, images)), [])
