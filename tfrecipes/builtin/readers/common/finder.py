"""Finds the image that a table or an annotation names, however loosely it names it."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.store import store_for


class Finder:
    """Ignores letter case, backslashes, a missing ending, and folders that the name leaves out."""

    def __init__(self, root: str, files: Iterable[Entry]) -> None:
        self.root = root
        self._by_stem: dict[str, list[Entry]] = defaultdict(list)
        folders = set()
        for entry in files:
            if entry.is_image():
                folders.add(paths.parent(entry.name))
                self._by_stem[_folded(_bare(paths.name(entry.name)))].append(entry)
        self.count = sum(map(len, self._by_stem.values()))
        self._splits = set(map(paths.split_in, folders))

    @classmethod
    def under(cls, folder: str) -> "Finder":
        """`folder` may be an archive."""
        try:
            source = Input(folder)
        except ConfigError as error:
            raise ConfigError(f"reader.images: {error.message}", error.hint) from error
        files = list(entries.plain_entries(source))
        if len(files) == 1 and entries.is_archive(files[0].name):
            files = entries.unpacked(files[0], "")
        return cls(source.root, files)

    def find(self, name: str, split: str | None = None) -> Entry:
        """Raises `DataError` if no image fits, or several do equally well."""
        name = name.replace("\\", "/")
        wanted = _folded(name)
        fitting = self._by_stem.get(_bare(paths.name(wanted)), [])
        if name.startswith(("/", "../")) or paths.is_url(name):
            path = paths.join(self.root, name)
            if not any(e.file.path == path for e in fitting) and store_for(path).exists(path):
                return Entry(name, File.at(path))
        if split in self._splits and not paths.split_in(paths.parent(name)):
            # test/1.jpg is no stand-in for a missing train/1.jpg.
            fitting = [e for e in fitting if paths.split_in(paths.parent(e.name)) in (split, None)]
        if not fitting:
            raise DataError(
                f"no image {name} under {paths.shown(self.root)}",
                "if the images are elsewhere, give reader.images=FOLDER",
            )
        if len(fitting) == 1 and "/" not in wanted:
            return fitting[0]
        scores = [_likeness(wanted, name, entry, split) for entry in fitting]
        best = [entry for entry, score in zip(fitting, scores, strict=True) if score == max(scores)]
        if len(best) > 1:
            hint = "give reader.images=FOLDER, or fuller paths"
            raise DataError(f"{name} could be any of {some(entry.name for entry in best)}", hint)
        if not max(scores)[0]:
            raise DataError(f"no image {name} under {paths.shown(self.root)}, only {best[0].name}")
        return best[0]


def _likeness(wanted: str, as_typed: str, entry: Entry, split: str | None) -> tuple[int, ...]:
    parts, have = _bare(wanted).removeprefix("./").split("/"), _bare(_folded(entry.name)).split("/")
    common = min(len(parts), len(have))
    # One must end as the other does: dogs/1.jpg is never cats/1.jpg.
    fits = parts[-common:] == have[-common:] or (":" in parts[0] or not parts[0])
    shared = next((i for i in range(common) if parts[-1 - i] != have[-1 - i]), common)
    same_ending = paths.suffix(wanted) == paths.suffix(entry.name)
    in_split = paths.split_in(paths.parent(entry.name)) == split
    same_case = _bare(paths.name(as_typed)) == _bare(paths.name(entry.name))
    return fits, shared, same_case, same_ending, len(parts) == len(have), in_split


def _bare(name: str) -> str:
    ending = paths.suffix(name)
    return name[: -len(ending)] if ending in SUFFIXES else name


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
