"""Lists the files, folders and globs of `input=` once, for all readers to share."""

import glob
import os
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain, groupby, islice, repeat, takewhile
from operator import add
from typing import Any, TypeVar, overload

from tfrecipes.base.errors import ConfigError, DataError, ForbiddenError, describe
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File, LocalCopy
from tfrecipes.storage.ignore import Ignore, ignoring
from tfrecipes.storage.local import BROKEN, Stamp
from tfrecipes.storage.store import in_threads, store_for

T = TypeVar("T")
# The fields of a `File`. Plain tuples are several times faster to make and to pickle.
FileFields = tuple[str, int, Stamp, LocalCopy | None, str]

_CHUNK, _LONG_RUN = 2048, 16  # files
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"}
_as_file = partial(tuple.__new__, File)

# A callback that receives the number of files that have been listed so far.
listing_progress: ContextVar[Callable[[int], None] | None] = ContextVar("listing", default=None)


def is_clutter(name: str) -> bool:
    """Return whether a file or folder was left by an operating system or an editor."""
    return name[:1] == "." or name.lower() in _CLUTTER


class FileList(Sequence[File]):
    """A disk-backed list of files, with their extensions, folders and path hashes in memory."""

    def __init__(self, files: Iterable[FileFields]) -> None:
        self._chunks, self._length = DiskList[list[tuple[Any, ...]]](), 0
        self._latest_chunk: tuple[int, list[File]] = -1, []
        self.suffixes: Counter[str] = Counter()
        self.folders: dict[str, None] = {}
        self.hashes = array("q")  # of each path, for `HashSet.contains_hashes`
        self.broken: list[str] = []  # the paths of broken links
        self._long_runs: list[tuple[range, File]] = []  # the positions of each, and its first file
        rest, report = map(tuple, files), listing_progress.get()
        while chunk := list(islice(rest, _CHUNK)):
            self._add(chunk)
            if report:
                report(self._length)

    def _add(self, chunk: list[tuple[Any, ...]]) -> None:
        self._chunks.append(chunk)
        file_paths, _, stamps, *_ = zip(*chunk, strict=True)
        folders, _, names = zip(*map(str.rpartition, file_paths, repeat("/")), strict=True)
        suffixes, start = [name[name.rfind(".") :] for name in names], self._length
        for suffix, number in Counter(suffixes).items():
            self.suffixes[paths.suffix(suffix)] += number
        for _, run in groupby(zip(folders, suffixes, strict=True)):
            positions = range(self._length, self._length + len(list(run)))
            if len(positions) >= _LONG_RUN:
                self._long_runs.append((positions, _as_file(chunk[positions.start - start])))
            self._length = positions.stop
        self.folders.update(dict.fromkeys(folders))
        self.hashes.extend(map(hash, file_paths))
        if BROKEN in stamps:
            self.broken += [file.path for file in map(_as_file, chunk) if file.stamp == BROKEN]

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

    def condensed(self, stands_for_run: Callable[[File], bool]) -> Iterator[File]:
        """Yield the files, but skip most of those that differ from an accepted one in name alone.

        `stands_for_run` is asked of the first in each long run of files with one folder and one
        extension. The rest of an accepted run is not even read from the disk.
        """
        position = 0
        for positions, first in self._long_runs:
            if stands_for_run(first):
                yield from map(self.__getitem__, range(position, positions.start))
                yield first
                position = positions.stop
        yield from map(self.__getitem__, range(position, self._length))

    def _chunk(self, number: int) -> list[File]:
        latest_number, files = self._latest_chunk
        if latest_number != number:
            files = list(map(_as_file, self._chunks[number]))
            self._latest_chunk = number, files
        return files

    # Plugins may use `Input.files` as a plain list, so it supports +, == and pickling.

    def __add__(self, other: list[File]) -> list[File]:
        return [*self, *other]

    def __radd__(self, other: list[File]) -> list[File]:
        return [*other, *self]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | FileList) and list(self) == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileList, (list(self),)


class Input:
    """The files and folders that a job reads.

    Args:
        given: A path, URL or glob, or several of them.
        ignore: Globs of files to leave out. Without any, the running job's `ignore` applies.

    Attributes:
        given: The given patterns, normalised.
        matches: The absolute paths that each pattern matches.
        paths: All matches, without repeats. Like `File.path`, none has the query of a URL.

    Raises:
        ConfigError: A pattern matches nothing.
    """

    # Internal: the globs in force.
    ignore: Ignore | None = None

    def __init__(
        self,
        given: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        ignore: Sequence[str] = (),
    ) -> None:
        patterns = [given] if isinstance(given, str | os.PathLike) else given
        self.given = [paths.normal(pattern) for pattern in patterns]
        self.matches: dict[str, list[str]] = {}
        self._queries: dict[str, list[str]] = {}  # by path, the URL queries it was given with
        for pattern in dict.fromkeys(self.given):
            self.matches[pattern] = list(map(paths.absolute, _expand_pattern(pattern)))
            query = paths.split_query(pattern)[1]
            for path in self.matches[pattern]:
                if query not in self._queries.setdefault(path, []):
                    self._queries[path].append(query)
        self.paths = list(self._queries)
        if not self.paths:
            raise ConfigError("input is empty", "name a file, a folder or a glob")
        named = [matches[0] for matches in self.matches.values() if len(matches) == 1]
        self.ignore = Ignore(ignore, [self.root, *named]) if ignore else ignoring.get()

    def __str__(self) -> str:
        return ", ".join(self.given)

    @cached_property
    def folders(self) -> list[str]:
        """The entries of `paths` that are folders."""
        answers = self._map_paths(lambda path: store_for(path).is_folder(path), self.paths)
        return [path for path, is_folder in zip(self.paths, answers, strict=True) if is_folder]

    @cached_property
    def files(self) -> FileList:
        """Every file that was given or lies below a given folder, in order, without clutter."""
        try:
            return FileList(self._walk())
        except OSError as error:
            where = paths.shown(os.fsdecode(error.filename or str(self)))
            raise DataError(f"{where}: {describe(error)}", "it must be readable") from error

    @property
    def suffixes(self) -> Counter[str]:
        """How many files have each extension, in lower case and with its dot."""
        return self.files.suffixes

    @cached_property
    def subfolders(self) -> list[str]:
        """The folders that hold files, in order, as paths below `root`, which itself is ""."""
        return list(map(self._below_root, self.files.folders))

    @cached_property
    def root(self) -> str:
        """The deepest folder that contains all of `paths`."""
        parts = [(p if p in self._folder_set else paths.parent(p)).split("/") for p in self.paths]
        common = takewhile(lambda names: len(set(names)) == 1, zip(*parts, strict=False))
        return "/".join(names[0] for names in common) or "/"

    def holds_whole(self, folder: str) -> bool:
        """Return whether the input includes all of a folder, because it or a parent was given."""
        while folder not in self._folder_set:
            if (above := paths.parent(folder)) == folder:
                return False
            folder = above
        return True

    def relative(self, file: File) -> str:
        """Return a file's path below `root`, which holds no credentials and so may be stored."""
        name = self._below_root(file.path)
        if file.query and len(self._queries.get(file.path, ())) > 1:
            return paths.with_query_tag(name, file.query)
        return name

    def split_of(self, file: File) -> str:
        """Return the split in a file's path below `root`, or in the name of `root`, or "train"."""
        in_path = paths.split_in(self._below_root(file.path))
        return in_path or paths.split_named(paths.name(self.root)) or "train"

    @cached_property
    def _folder_set(self) -> set[str]:
        return set(self.folders)

    def _below_root(self, path: str) -> str:
        if "@" not in path:
            return path.removeprefix(self.root).lstrip("/")
        root = paths.without_credentials(self.root)
        return paths.without_credentials(path).removeprefix(root).lstrip("/")

    def _walk(self) -> Iterator[FileFields]:
        locations = [path + query for path in self.paths for query in self._queries[path]]
        single = [location for location in locations if location not in self._folder_set]
        files = dict(zip(single, self._map_paths(File.at, single), strict=True))
        listed = chain.from_iterable(
            [files[location]] if location in files else _files_below(location)
            for location in locations
        )
        overlap = self.folders and any(self.holds_whole(paths.parent(p)) for p in self.paths)
        unique = iter(dict.fromkeys(listed)) if overlap else listed
        if ignore := self.ignore:
            return (file for file in unique if not ignore.hides(file[0]))
        return unique

    def _map_paths(self, function: Callable[[str], T], values: list[str]) -> list[T]:
        return in_threads(function, values, 8 if any(map(paths.is_url, self.paths)) else 1)


def _files_below(folder: str) -> Iterator[FileFields]:
    return map(add, store_for(folder).walk(folder, is_clutter), repeat((None, "")))


def _expand_pattern(pattern: str) -> list[str]:
    """Return the paths that match a path or a glob, without the query of a URL."""
    store, path = store_for(pattern), paths.split_query(pattern)[0]
    in_braces = paths.expand_braces(pattern)
    is_glob = glob.has_magic(path) or in_braces != [pattern]
    try:
        if store.exists(pattern):
            return [path]
    except ForbiddenError:  # which may just mean that no file has this very name
        if not is_glob:
            raise
    if in_braces != [pattern]:
        each = in_threads(_expand_pattern, in_braces, 8 if paths.is_url(pattern) else 1)
        return list(chain.from_iterable(each))
    if not is_glob:
        hint = "write several inputs as a list: input=[a,b]" if "," in path else "check the path"
        raise ConfigError(f"{pattern}: no such file or folder", hint)
    matches = [match for match in store.glob(path) if not is_clutter(paths.name(match))]
    if not matches:
        raise ConfigError(f"{pattern}: no file matches", "check the pattern")
    return matches
