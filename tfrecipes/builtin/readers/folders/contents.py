"""Goes through a million files a folder at a time, and holds few of them at once."""

import pickle
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from tfrecipes.builtin.readers.common.entries import Entry, as_entry
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage.spool import Spool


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
        self._spool = Spool()

    def add(self, batch: Batch) -> None:
        self._spool.append(pickle.dumps((batch.folder, list(map(tuple, batch.images)))))

    def __iter__(self) -> Iterator[Batch]:
        for position in range(len(self._spool)):
            folder, images = pickle.loads(self._spool[position])
            yield Batch(folder, list(map(as_entry, images)), [])


class NameSet:
    """A set of names, at eight bytes a name."""

    def __init__(self, names: Iterable[str]) -> None:
        self._hashes = np.fromiter(map(hash, names), np.int64)
        self._hashes.sort()

    def holds(self, names: list[str]) -> list[bool]:
        if not len(self._hashes):
            return [False] * len(names)
        asked = np.fromiter(map(hash, names), np.int64)
        nearest = self._hashes.take(self._hashes.searchsorted(asked), mode="clip")
        return list((nearest == asked).tolist())
