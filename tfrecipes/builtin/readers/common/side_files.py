"""The few files that lie among a million images, found in one pass for every reader that asks."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from tfrecipes.base.limits import using
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.file_list import FileList, listing_progress
from tfrecipes.storage.input import Input

_known: WeakKeyDictionary[Input, FileList] = WeakKeyDictionary()


def ending_in(source: Input, *endings: str) -> Iterator[File]:
    """In the input's order. The endings are in lower case, and are not those of images."""
    if source.suffixes.keys().isdisjoint(endings):
        return iter(())
    if source not in _known:
        images = frozenset(SUFFIXES)
        others = (f[:3] for f in source.files if f.path[f.path.rfind(".") :].lower() not in images)
        with using(listing_progress, None):
            _known[source] = FileList(others)
    wanted = set(endings)
    return (file for file in _known[source] if paths.suffix(file.path) in wanted)


def named_after_images(source: Input, *endings: str) -> Iterator[File]:
    """Those of these endings that are called like an image, in any folder: a.txt for a.jpg."""
    if not (stems := {_stem(file) for file in ending_in(source, *endings)}):
        return iter(())
    images, shared = frozenset(SUFFIXES), set()
    for file in source.files:
        stem, dot, ending = file.path[file.path.rfind("/") + 1 :].rpartition(".")
        if stem in stems and (dot + ending).lower() in images:
            shared.add(stem)
    return (file for file in ending_in(source, *endings) if _stem(file) in shared)


def _stem(file: File) -> str:
    stem = paths.stem(file.path)
    return paths.stem(stem) if paths.suffix(stem) in SUFFIXES else stem  # as in a.jpg.json
