import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.folders.contents import Batch, KeptImages, batches
from tfrecipes.builtin.readers.folders.roles import (
    Places,
    of_each_root,
    of_several_inputs,
    splits_and_classes,
)
from tfrecipes.builtin.readers.folders.unread import refuse_unread_annotations
from tfrecipes.builtin.readers.tables.finding import listed_by_table
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.foreign import refuse_foreign
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import number_classes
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
    roots: bool | None = None
    """Whether several inputs each hold class folders, or each is a class. Unset: detected."""

    demo_set: ClassVar = "image_folder"
    generic: ClassVar = True

    @staticmethod
    def detect(source: Input) -> bool:
        found = entries.plain_entries(source)
        if listed_by_table(source):
            # Beside a table of its images, a folder is a rival only if it has classes of its own.
            folders = {batch.folder for batch in batches(found) if batch.images}
            places = ImageFolder()._places(source, folders, _named_folders(source))
            return len({name for _, name in places.values() if name}) > 1
        if not any(entry.is_image() or entries.is_archive(entry.name) for entry in found):
            return False
        refuse_unread_annotations(source)
        return True

    def scan(self, source: Input) -> Listing:
        contents = _Contents(source)
        places = self._places(source, set(contents.counts), contents.roots)
        classes = {name for _, name in places.values() if name is not None}
        trained = {name for split, name in places.values() if split == "train"}
        if trained and (unseen := sorted(classes - trained)):
            note(f"these classes have no training images: {some(unseen)}")
        labels = number_classes(classes, self.labels) if classes else ClassMap()
        numbers, unlabelled = labels.numbers_by_name(), UNLABELLED if classes else None
        loose = sum(number for folder, number in contents.counts.items() if not places[folder][1])
        if classes and loose:
            note(f"{count(loose, 'image')} in no class folder got the label {UNLABELLED}")

        def items(batch: Batch) -> list[Item]:
            split, name = places[batch.folder]
            label = numbers[name] if name else unlabelled
            return [entry.item(split, label, name) for entry in batch.images]

        return Listing(chain.from_iterable(map(items, contents.images())), labels)

    def _places(self, source: Input, folders: set[str], roots: list[str]) -> Places:
        split = paths.split_named(paths.name(source.root)) or "train"
        if self.roots:
            return of_each_root(folders, roots, split)
        if self.roots is None and len(roots) > 1:
            return of_several_inputs(folders, roots, split, len(source.given) < len(source.paths))
        return splits_and_classes(folders, split)

    def read(self, item: Item) -> Sample:
        text = entries.data_of(item) or ("" if item.label == UNLABELLED else None)
        return Sample(Image.from_bytes(entries.read_item(item)), item.key, item.label, text)


class _Contents:
    """What one pass over the files finds. The images themselves come from a second."""

    def __init__(self, source: Input) -> None:
        self.counts: Counter[str] = Counter()  # of images, by folder
        self.roots = _named_folders(source)
        self._source, self._packed = source, KeptImages()
        self._mask: str | None = None
        archives = []
        for batch in batches(entries.plain_entries(source)):
            self._count(batch)
            archives += [entry for entry in batch.others if entries.is_archive(entry.name)]
        if self.counts:  # an archive beside images is most likely the one that they came from
            named = set(source.paths)
            archives = [archive for archive in archives if archive.file.path in named]
        advice = "; unpack the archive to have annotations read" if archives else ""
        if passed := self._unpack(archives):
            notable = (f"{n:,} {end or 'with no ending'}" for end, n in passed.most_common())
            note(f"files that are not images were passed over: {some(notable)}{advice}")
        if not self.counts:
            refuse_foreign(source.files)
            raise DataError(f"{source}: holds no images", "check the path")
        if mask := self._mask:
            note(
                f"{mask} looks like a mask, but became a sample (see +recipe=segmentation){advice}"
            )

    def _unpack(self, archives: list[Entry]) -> Counter[str]:
        """Gives the endings of the members that are not images."""
        passed: Counter[str] = Counter()
        named, only = set(self._source.paths), len(archives) == 1 and not self.counts
        for archive in archives:
            name = entries.without_archive_ending(archive.name)
            prefix = "" if only and not paths.split_in(name) else f"{name}/"
            if prefix and archive.file.path in named:
                self.roots.append(name)
            for batch in batches(entries.members_of(archive, prefix)):
                self._count(batch)
                self._packed.add(batch)
                passed.update(paths.suffix(entry.name) for entry in batch.others)
        return passed

    def _count(self, batch: Batch) -> None:
        if batch.images:
            self.counts[batch.folder] += len(batch.images)
            pngs = [image.name for image in batch.images if image.name.endswith(".png")]
            self._mask = self._mask or next(filter(_MASK.search, pngs), None)

    def images(self) -> Iterator[Batch]:
        found = chain(batches(entries.plain_entries(self._source)), self._packed)
        return (batch for batch in found if batch.images)


def _named_folders(source: Input) -> list[str]:
    return [folder.removeprefix(source.root).lstrip("/") for folder in source.folders]
