"""What `input=` names: files, folders and globs, listed once for every reader that asks."""

import glob
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import Any, TypeVar, overload

from tfrecipes.base.errors import ConfigError, DataError, describe
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.local import BROKEN, Stamp
from tfrecipes.storage.store import in_threads, store_for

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


T = TypeVar("T")

_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}


def is_clutter(name: str) -> bool:
    """Whether a file or folder was left by an operating system or an editor."""
    return name.startswith(".") or name.lower() in _CLUTTER


class Input:
    """The files and folders that a job reads."""

    def __init__(self, given: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> None:
        patterns = [given] if isinstance(given, str | os.PathLike) else given
        self.given = [paths.normal(pattern) for pattern in patterns]
        self.matches = {given: list(map(paths.absolute, _expand(given))) for given in self.given}
        self.paths = list(dict.fromkeys(chain.from_iterable(self.matches.values())))
        if not self.paths:
            raise ConfigError("input is empty", "name a file, a folder or a glob")

    def __str__(self) -> str:
        return ", ".join(self.given)

    @cached_property
    def folders(self) -> list[str]:
        """Those of `paths` that are folders."""
        answers = self._each(lambda path: store_for(path).is_folder(path), self.paths)
        return [path for path, is_folder in zip(self.paths, answers, strict=True) if is_folder]

    @cached_property
    def files(self) -> FileList:
        """Every file named or below a named folder, in order, without hidden files."""
        try:
            return FileList(self._walk())
        except OSError as error:
            where = paths.shown(os.fsdecode(error.filename or str(self)))
            raise DataError(f"{where}: {describe(error)}", "it must be readable") from error

    def _walk(self) -> Iterator[Row]:
        folders = set(self.folders)
        named = [path for path in self.paths if path not in folders]
        files = dict(zip(named, self._each(File.at, named), strict=True))
        rows = chain.from_iterable(
            store_for(path).walk(path, is_clutter) if path in folders else [files[path][:3]]
            for path in self.paths
        )
        overlap = folders and any(self.holds_whole(paths.parent(path)) for path in self.paths)
        return iter(dict.fromkeys(rows)) if overlap else rows

    @property
    def suffixes(self) -> Counter[str]:
        """How many files have each ending, in lower case and with its dot."""
        return self.files.suffixes

    @cached_property
    def subfolders(self) -> list[str]:
        """The folders that hold files, in order, as paths below `root`. That one is empty."""
        return [folder.removeprefix(self.root).lstrip("/") for folder in self.files.folders]

    @cached_property
    def root(self) -> str:
        """The deepest folder that holds everything."""
        folders = set(self.folders)
        parts = [(p if p in folders else paths.parent(p)).split("/") for p in self.paths]
        common = takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))
        return "/".join(names[0] for names in common) or "/"

    def holds_whole(self, folder: str) -> bool:
        """Whether a folder was named, or lies in one that was."""
        while folder not in self._folder_set:
            if (above := paths.parent(folder)) == folder:
                return False
            folder = above
        return True

    @cached_property
    def _folder_set(self) -> set[str]:
        return set(self.folders)

    def relative(self, file: File) -> str:
        return file.path.removeprefix(self.root).lstrip("/")

    def split_of(self, file: File) -> str:
        """The split in a file's name, its folders below `root` or the name of `root` itself."""
        named = paths.split_in(self.relative(file)) or paths.split_named(paths.name(self.root))
        return named or "train"

    def _each(self, function: Callable[[str], T], values: list[str]) -> list[T]:
        return in_threads(function, values, 8 if paths.is_url(self.paths[0]) else 1)


def _expand(pattern: str) -> list[str]:
    store = store_for(pattern)
    if store.exists(pattern):
        return [pattern]
    if not glob.has_magic(pattern):
        hint = "write several inputs as a list: input=[a,b]" if "," in pattern else "check the path"
        raise ConfigError(f"{pattern}: no such file or folder", hint)
    matches = [path for path in store.glob(pattern) if not is_clutter(paths.name(path))]
    if not matches:
        raise ConfigError(f"{pattern}: no file matches", "check the pattern")
    return matches
