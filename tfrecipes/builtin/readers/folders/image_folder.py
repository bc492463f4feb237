import re
from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.classes import UNLABELLED, by_name, number_classes
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.folders.roles import splits_and_classes
from tfrecipes.builtin.readers.tables.csv import Csv
from tfrecipes.contracts.reader import Listing
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_MASK = re.compile(r"(masks|annot|annotations|trimaps)/|_(mask|seg|gt)\.png$", re.IGNORECASE)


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
        return len({name for _, name in splits_and_classes(folders, "train").values() if name}) > 1

    def scan(self, source: Input) -> Listing:
        images = _images(source)
        folders = {paths.parent(entry.name) for entry in images}
        places = splits_and_classes(folders, paths.split_named(paths.name(source.root)) or "train")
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
        others.remove(archive)
        for member in members:
            (images if member.is_image() else others).append(member)
    if not images:
        raise DataError(f"{source}: holds no images", "check the path")
    _note_annotations(images, others, packed=bool(archives))
    return images


def _note_annotations(images: list[Entry], others: list[Entry], *, packed: bool) -> None:
    """Almost any dataset passes for a folder of images, at the cost of its annotations."""
    advice = "; unpack the archive to have annotations read" if packed else ""
    passed = Counter(paths.suffix(entry.name) for entry in others)
    if texts := {paths.stem(e.name) for e in others if paths.suffix(e.name) == ".txt"}:
        passed[".txt"] = len(texts.intersection(paths.stem(image.name) for image in images))
    if notable := [f"{n:,} {end}" for end, n in (+passed).most_common() if end not in ("", ".md")]:
        note(f"files that are not images were passed over: {some(notable)}{advice}")
    pngs = (image.name for image in images if image.name.endswith(".png"))
    if mask := next(filter(_MASK.search, pngs), None):
        note(f"{mask} looks like a mask, but became a sample (see +recipe=segmentation){advice}")
