"""Finds the image that a table or an annotation names, and never a look-alike in its place."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.imaging.formats import SUFFIXES, canonical
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import store_for

_ELSEWHERE = "if the images are elsewhere, give reader.images=FOLDER"
_BE_EXACT = "give reader.images=FOLDER, or fuller paths"


class _Namesakes:
    """Images whose paths end alike, in a tree that grows leftwards as it is asked."""

    def __init__(self, members: list[Entry], depth: int = 1) -> None:
        self.members, self.depth = members, depth
        self.ranked: dict[tuple[str, str | None], list[Entry]] = {}

    @cached_property
    def by_folder(self) -> dict[str, "_Namesakes"]:
        """By the next folder to the left. Under "" are those that have no more."""
        groups = defaultdict(list)
        for entry in self.members:
            parts = _folded(entry.name).split("/")
            groups[parts[-1 - self.depth] if len(parts) > self.depth else ""].append(entry)
        return {folder: _Namesakes(group, self.depth + 1) for folder, group in groups.items()}


class _Match(NamedTuple):
    best: list[Entry]  # several if they fit equally well
    rivals: list[Entry]  # all that the name could mean
    shared: int  # how many parts of the name they end with
    whole: bool  # whether that is all of them


class Finder:
    """Ignores letter case, backslashes, a missing ending, and folders that the name leaves out."""

    def __init__(self, root: str, files: Iterable[Entry]) -> None:
        self.root = root
        self._by_stem: dict[str, list[Entry]] = defaultdict(list)
        self._trees: dict[tuple[str, str, str | None], _Namesakes] = {}
        self._split_in = cache(paths.split_in)
        folders = set()
        for entry in files:
            if entry.is_image():
                folder, _, name = entry.name.rpartition("/")
                folders.add(folder)
                self._by_stem[_folded(_bare(name))].append(entry)
        self.count = sum(map(len, self._by_stem.values()))
        self._splits = set(map(self._split_in, folders))
        parted = (_folded(folder).split("/") for folder in folders)
        self._folders = {tuple(parts[i:]) for parts in parted for i in range(len(parts))}

    @classmethod
    def under(cls, folder: str) -> "Finder":
        """`folder` may be an archive."""
        try:
            source = Input(folder)
        except ConfigError as error:
            raise ConfigError(f"reader.images: {error.message}", error.hint) from error
        if len(source.files) == 1 and entries.is_archive(source.files[0].name):
            return cls(source.root, entries.unpacked(next(entries.plain_entries(source)), ""))
        return cls(source.root, entries.plain_entries(source))

    def images(self) -> Iterator[Entry]:
        return chain.from_iterable(self._by_stem.values())

    def find(self, name: str, split: str | None = None) -> Entry:
        """Raises `DataError` if no image fits, or several do equally well."""
        found = self._chosen(name, self._match(name, split))
        if isinstance(found, DataError):
            raise found
        return found

    def find_all(self, wanted: Sequence[tuple[str, str | None]]) -> list[Entry | DataError]:
        """Like `find` for each name and split of one list, whose names bear on each other."""
        matches = {key: self._match(*key) for key in dict.fromkeys(wanted)}
        if not any(match.best for match in matches.values()):  # they were all converted, perhaps
            matches = {key: self._match(*key, any_ending=True) for key in matches}
            for (name, _), match in matches.items():
                if match.best:
                    note(f"no image has its listed ending, so {name} is {match.best[0].name}")
                    break
        copies = _places_of_copies(matches.values())
        meant: dict[str, set[str]] = defaultdict(set)
        for (name, _), match in matches.items():
            if len(match.best) == 1:
                meant[match.best[0].name].add(paths.parent("/".join(_parts(_folded(name)))))
        found = {}
        for key, match in matches.items():
            found[key] = entry = self._chosen(key[0], match)
            if isinstance(entry, DataError):
                continue
            copy = len(match.rivals) == 1 and _place(entry, match.shared) in copies
            # north/1.jpg and south/1.jpg are not both 1.jpg.
            if copy or (not match.whole and len(meant[entry.name] - {""}) > 1):
                found[key] = self._missing(key[0], entry)
        return [found[key] for key in wanted]

    def _chosen(self, name: str, match: _Match) -> Entry | DataError:
        if len(match.best) == 1:
            return match.best[0]
        if match.best:
            names = some(entry.name for entry in match.best[:3])
            return DataError(f"{name} could be any of {len(match.best):,}: {names}", _BE_EXACT)
        namesakes = self._by_stem.get(_bare(paths.name(_folded(name.replace("\\", "/")))))
        return self._missing(name, namesakes[0] if namesakes else None)

    def _missing(self, name: str, namesake: Entry | None) -> DataError:
        only = f", only {namesake.name}" if namesake else ""
        return DataError(f"no image {name} under {paths.shown(self.root)}{only}", _ELSEWHERE)

    def _match(self, name: str, split: str | None, any_ending: bool = False) -> _Match:
        name = name.replace("\\", "/")
        typed = _parts(name) or [""]
        if name.startswith(("/", "../")) or paths.is_url(name):
            path = paths.join(self.root, name)
            if (entry := self._by_path.get(path)) or store_for(path).exists(path):
                entry = entry or Entry(name, _file_at(path))
                return _Match([entry], [], len(typed), True)
        parts = [_folded(part) for part in typed]
        # test/1.jpg is no stand-in for a missing train/1.jpg.
        within = split if split in self._splits and not self._split_in(paths.parent(name)) else None
        tree = self._tree(_bare(parts[-1]), "" if any_ending else _kind(parts[-1]), within)
        while tree.depth < len(parts) and parts[-1 - tree.depth] in tree.by_folder:
            tree = tree.by_folder[parts[-1 - tree.depth]]
        shared = tree.depth
        if shared < len(parts):
            # Folders are dropped from a name only if they are not here, and dogs/1.jpg is
            # cats/1.jpg only in a path of another machine.
            foreign = name.startswith("/") or ":" in parts[0]
            if tuple(parts[-1 - shared : -1]) in self._folders:
                return _Match([], [], 0, False)
            tree = tree.by_folder.get("") or (tree if foreign else _Namesakes([]))
        key = "/".join(typed[-shared:]), split
        if key not in tree.ranked:
            tree.ranked[key] = self._best(tree.members, *key)
        return _Match(tree.ranked[key], tree.members, shared, shared == len(parts))

    @cached_property
    def _by_path(self) -> dict[str, Entry]:
        return {e.file.path: e for e in self.images() if e.size is None}

    def _tree(self, stem: str, kind: str, split: str | None) -> _Namesakes:
        if tree := self._trees.get((stem, kind, split)):
            return tree
        namesakes = self._by_stem.get(stem, [])
        fitting = [
            entry
            for entry in namesakes
            if (not kind or kind == _kind(entry.name))
            and (not split or self._split_in(paths.parent(entry.name)) in (split, None))
        ]
        tree = _Namesakes(fitting)
        if len(namesakes) > 1:
            self._trees[stem, kind, split] = tree
        return tree

    def _best(self, fitting: list[Entry], typed: str, split: str | None) -> list[Entry]:
        if len(fitting) < 2:
            return fitting
        scores = [
            (
                _bare(paths.name(entry.name)) == _bare(paths.name(typed)),
                paths.suffix(entry.name) == paths.suffix(typed),
                entry.name.count("/") == typed.count("/"),
                self._split_in(paths.parent(entry.name)) == split,
                entry.name.endswith(typed),
            )
            for entry in fitting
        ]
        top = max(scores)
        return [entry for entry, score in zip(fitting, scores, strict=True) if score == top]


def _places_of_copies(matches: Iterable[_Match]) -> set[tuple[str, str]]:
    """Where masks or thumbnails lie: places that are second choice as often as first."""
    lead: Counter[tuple[str, str]] = Counter()
    # Many names may share one long list of rivals.
    for match in {id(match.rivals): match for match in matches}.values():
        for entry in match.rivals:
            chosen = len(match.best) == 1 and match.best[0] is entry
            lead[_place(entry, match.shared)] += 1 if chosen else -1
    return {place for place, wins in lead.items() if wins <= 0 and place[0]}


def _place(entry: Entry, shared: int) -> tuple[str, str]:
    """What a name leaves unsaid: the folders before it, and the kind of file."""
    return "/".join(entry.name.split("/")[:-shared]), _kind(entry.name)


def _file_at(path: str) -> File:
    try:
        return File.at(path)
    except DataError:
        return File(path, 0, 0)  # a broken link: reading it gives the error


def _parts(name: str) -> list[str]:
    return [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]


def _kind(name: str) -> str:
    ending = paths.suffix(name)
    return canonical(ending) if ending in SUFFIXES else ""


def _bare(name: str) -> str:
    ending = paths.suffix(name)
    return name[: -len(ending)] if ending in SUFFIXES else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
