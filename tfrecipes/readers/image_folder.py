from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.contracts import Listing
from tfrecipes.errors import DataError
from tfrecipes.image import Image
from tfrecipes.notes import note
from tfrecipes.readers import entries
from tfrecipes.readers.base import WithDemo
from tfrecipes.readers.classes import UNLABELLED, by_name, number_classes
from tfrecipes.readers.csv import Csv
from tfrecipes.readers.entries import Entry
from tfrecipes.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.text import count, some

_NO_CLASS = ("images", "imgs", "img", "data", "unknown", "unlabeled", "unlabelled")


@dataclass(frozen=True)
class ImageFolder(WithDemo):
    """Class folders, perhaps below train, val and test, or a flat folder; also in tar or zip."""

    labels: str | None = None
    """A labels.txt, label_map.pbtxt or manifest.json that numbers the classes."""

    layout: ClassVar = "image_folder"
    generic: ClassVar = True

    @staticmethod
    def detect(source: Input) -> bool:
        if not Csv.detect(source):
            return any(
                entries.is_archive(e.name) or e.is_image() for e in entries.plain_entries(source)
            )
        # Beside a table of its images, a folder is a rival only if it has classes of its own.
        folders = {paths.parent(e.name) for e in entries.plain_entries(source) if e.is_image()}
        return len({name for _, name in _places(folders, "train").values() if name}) > 1

    def scan(self, source: Input) -> Listing:
        images = _images(source)
        folders = {paths.parent(entry.name) for entry in images}
        places = _places(folders, paths.split_named(paths.name(source.root)) or "train")
        classes = {name for _, name in places.values() if name is not None}
        trained = {name for split, name in places.values() if split == "train"}
        if trained and (unseen := sorted(classes - trained)):
            note(f"these classes have no training images: {some(unseen)}")
        labels = number_classes(classes, self.labels) if classes else {}
        numbers, unlabelled = by_name(labels), UNLABELLED if classes else None
        items = []
        for entry in entries.consumed(images):
            split, name = places[paths.parent(entry.name)]
            items.append(entry.item(split, numbers[name] if name else unlabelled, name))
        if loose := sum(item.label == UNLABELLED for item in items):
            note(f"{count(loose, 'image')} in no class folder got the label {UNLABELLED}")
        return Listing(items, labels)

    def read(self, item: Item) -> Sample:
        text = entries.data_of(item) or ("" if item.label == UNLABELLED else None)
        return Sample(Image.from_bytes(entries.read_item(item)), item.key, item.label, text)


def _images(source: Input) -> list[Entry]:
    images: list[Entry] = []
    others: list[Entry] = []
    for entry in entries.plain_entries(source):
        (images if entry.is_image() else others).append(entry)
    # An archive beside images is most likely the one that they came from.
    archives = [
        e
        for e in others
        if entries.is_archive(e.name) and (not images or e.file.path in source.paths)
    ]
    for archive in archives:
        name = entries.without_archive_ending(archive.name)
        alone = len(archives) == 1 and not images and not paths.split_in(name)
        members = entries.unpacked(archive, "" if alone else f"{name}/")
        images += [member for member in members if member.is_image()]
    if not images:
        raise DataError(f"{source}: holds no images", "check the path")
    passed = Counter(paths.suffix(e.name) for e in others if e not in archives)
    if notable := [
        f"{n:,} {end}" for end, n in passed.most_common() if end not in ("", ".md", ".txt")
    ]:
        note(f"files that are not images were passed over: {some(notable)}")
    return images


def _places(folders: set[str], default_split: str) -> dict[str, tuple[str, str | None]]:
    """The split and the class of each folder that holds images."""
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    splits = dict.fromkeys(folders, default_split)
    _unwrap(parts)
    tops = {path[0] for path in parts.values() if path}
    named = {top: split for top in tops if (split := paths.split_in(top))}
    # One folder called `train` among `car` and `bus` is a class. Two such names are splits, and
    # so are `train` and `dev` if they hold the same classes.
    nested = all(len(path) > 1 for path in parts.values() if path and path[0] in named)
    below = [{path[1] for path in parts.values() if path[:1] == [top] and path[1:]} for top in tops]
    alike = len(set(named.values())) > 1 or (bool(named) and bool(set.intersection(*below)))
    if named and (len(named) == len(tops) or (nested and alike)):
        for folder, path in parts.items():
            if path:
                top = path.pop(0)
                splits[folder] = named.get(top, top)
        for top in sorted(tops):
            split = named.get(top, top)
            inside = [path for folder, path in parts.items() if splits[folder] == split]
            if all(path and _is_wrapper(path[0], top, split) for path in inside):
                for path in inside:
                    path.pop(0)
        _unwrap(parts)
    elif all(path[1:] and paths.split_named(path[1]) for path in parts.values()):  # as in cat/test
        splits = {folder: paths.split_named(path[1]) or "" for folder, path in parts.items()}
    return {folder: (splits[folder], path[0] if path else None) for folder, path in parts.items()}


def _is_wrapper(name: str, top: str, split: str) -> bool:
    """As in train/train/forest, from an archive, or test/images, which has no labels."""
    return name == top or name.lower() in _NO_CLASS or paths.split_named(name) == split


def _unwrap(parts: dict[str, list[str]]) -> None:
    """Remove the folders that hold everything, as an archive's top folder does."""
    while parts and all(parts.values()) and len({path[0] for path in parts.values()}) == 1:
        first = next(iter(parts.values()))
        if paths.split_named(first[0]) or any(len(path) == 1 for path in parts.values()):
            return
        for path in parts.values():
            path.pop(0)
