"""The files of an input, of which there may be millions."""

from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import Any, overload

from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.local import BROKEN, Stamp

Row = tuple[str, int, Stamp]
_CHUNK = 2048
_as_file = partial(tuple.__new__, File)

# Is told, again and again, how many files have been found so far.
listing_progress: ContextVar[Callable[[int], None] | None] = ContextVar("listing", default=None)


class FileList(Sequence[File]):
    """Kept in chunks on the disk, with what most readers ask of it counted on the way."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self._chunks, self._length = DiskList[list[tuple[Any, ...]]](), 0
        self._latest: tuple[int, list[File]] = -1, []
        self.suffixes: Counter[str] = Counter()
        self.folders: dict[str, None] = {}
        self.hashes = array("q")  # of each path, in this process
        self.broken: list[str] = []  # links that lead nowhere
        rest, report = iter(rows), listing_progress.get()
        while chunk := list(islice(rest, _CHUNK)):
            self._chunks.append([(*row, None) for row in chunk])
            self._length += len(chunk)
            found, _, stamps = zip(*chunk, strict=True)
            folders, _, names = zip(*[path.rpartition("/") for path in found], strict=True)
            for ending, number in Counter([name[name.rfind(".") :] for name in names]).items():
                self.suffixes[paths.suffix(ending)] += number
            self.folders.update(dict.fromkeys(folders))
            self.hashes.extend(map(hash, found))
            if BROKEN in stamps:
                self.broken += [path for path, _, stamp in chunk if stamp == BROKEN]
            if report:
                report(self._length)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[File]:
        return chain.from_iterable(map(self._chunk, range(len(self._chunks))))

    @overload
    def __getitem__(self, position: int) -> File: ...
    @overload
    def __getitem__(self, position: slice) -> list[File]: ...
    def __getitem__(self, position: int | slice) -> File | list[File]:
        if isinstance(position, slice):
            return [self[p] for p in range(self._length)[position]]
        number, within = divmod(range(self._length)[position], _CHUNK)
        return self._chunk(number)[within]

    def _chunk(self, number: int) -> list[File]:
        latest = self._latest
        if latest[0] != number:
            latest = self._latest = number, list(map(_as_file, self._chunks[number]))
        return latest[1]

    # Plugins may treat it as the list that it stands for.

    def __add__(self, other: list[File]) -> list[File]:
        return [*self, *other]

    def __radd__(self, other: list[File]) -> list[File]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | FileList) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileList, ([file[:3] for file in self],)
