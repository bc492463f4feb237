"""Reads images whose folders give their split and class, on disk or in archives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import (
    MASK_AMONG_CLASSES,
    TEXT_ANNOTATION_EXTENSIONS,
)
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.captions import SidecarIndex, has_captions, read_caption
from tfrecipes.builtin.readers.common.folder_layout import (
    Placements,
    check_classes_inside_inputs,
    check_placements,
    infer_splits_and_classes,
    note_renumbered_folders,
    place_each_root,
    place_several_inputs,
)
from tfrecipes.builtin.readers.common.input_files import InputFile, UnreadMembers
from tfrecipes.builtin.readers.common.listing import (
    ArchivedImages,
    FolderBatch,
    WithDemo,
    folder_batches,
    refuse_archive,
)
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS, has_metadata, table_row_kind
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import check_supported_formats
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import number_classes
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import empty_file_error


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
        """Return whether the input has images. Raises `DataError` for an empty annotation file."""
        files = input_files.files_in(source)
        if has_metadata(source) or (not table_row_kind(source) and has_captions(source)):
            return False
        if table_row_kind(source):
            # The folders compete with the table only if they give classes too.
            folders = {batch.folder for batch in folder_batches(files) if batch.images}
            placements = ImageFolder()._infer_splits_and_classes(
                source, folders, _input_folders(source)
            )
            return len({placement.class_name for placement in placements.values()} - {None}) > 1
        has_images = any(file.is_image() or input_files.is_archive(file.name) for file in files)
        if empty := next(_empty_annotation_files(source), None):
            alternative = "add reader=image_folder to convert the images without annotations"
            raise empty_file_error(paths.shown(empty.path), alternative if has_images else "")
        return has_images

    def scan(self, source: Input) -> Listing:
        """List the images lazily. Classes are numbered in the order of their names."""
        inventory = _Inventory(source)
        placements = self._infer_splits_and_classes(source, set(inventory.counts), inventory.roots)
        names = {name for _, name in placements.values() if name is not None}
        trained = {name for split, name in placements.values() if split == "train"}
        if trained and (untrained := sorted(names - trained)):
            note(f"these classes have no training images: {first_few(untrained)}")
        classes = number_classes(names, self.labels) if names else ClassMap()
        numbers, no_label = classes.numbers_by_name(), UNLABELLED if names else None
        if len(inventory.roots) < 2:
            check_placements(placements)
        elif self.roots is None:
            check_classes_inside_inputs(placements, inventory.roots)
        if not self.labels:
            note_renumbered_folders(classes)
        unlabelled = sum(n for f, n in inventory.counts.items() if not placements[f].class_name)
        if names and unlabelled:
            note(f"{count(unlabelled, 'image')} in no class folder got the label {UNLABELLED}")

        def items(batch: FolderBatch) -> list[Item]:
            split, name = placements[batch.folder]
            label = numbers[name] if name else no_label
            return [image.item(split, label, name) for image in batch.images]

        return Listing(chain.from_iterable(map(items, inventory.batches())), classes)

    def read(self, item: Item) -> Sample:
        """Return an image with its label and class name."""
        text = input_files.data_of(item) or ("" if item.label == UNLABELLED else None)
        return Sample(Image.from_bytes(input_files.read_item(item)), item.key, item.label, text)

    def _infer_splits_and_classes(
        self, source: Input, folders: set[str], roots: list[str]
    ) -> Placements:
        """Return the split and class of each folder. `roots` are the inputs that the user gave."""
        split = paths.split_named(paths.name(source.root)) or "train"
        if self.roots:
            return place_each_root(folders, roots, split)
        if self.roots is None and len(roots) > 1:
            from_glob = len(source.given) < len(source.paths)
            return place_several_inputs(folders, roots, split, from_glob)
        return infer_splits_and_classes(folders, split)


@dataclass(frozen=True)
class Captions(ImageFolder):
    """Images as for `image_folder`, each with its caption in NAME.txt beside it."""

    demo_set: ClassVar[str] = "captions"

    @staticmethod
    def detect(source: Input) -> bool:
        return not table_row_kind(source) and has_captions(source)

    def scan(self, source: Input) -> Listing:
        """List the images with their text files, which are not read yet."""
        refuse_archive(source)
        listing, texts = super().scan(source), SidecarIndex(source, ".txt")

        def items() -> Iterator[Item]:
            total, uncaptioned, example = 0, 0, ""
            for item in listing.items:
                if (file := texts.beside(item.file)) is None:
                    uncaptioned, example = uncaptioned + 1, example or item.key
                total += 1
                yield item._replace(data=(item.data, file))
            if uncaptioned == total:
                hint = "put NAME.txt beside each image, or use reader=image_folder"
                raise DataError(f"{source}: no image has a caption", hint)
            if uncaptioned:
                note(f"{count(uncaptioned, 'image')} with no caption file kept, such as {example}")

        return Listing(items(), listing.labels)

    def read(self, item: Item) -> Sample:
        """Return an image with its caption, and its class if the folders give one."""
        data, file = item.data
        sample = super().read(item._replace(data=data))
        return sample.replace(features={CAPTION: read_caption(file)})


class _Inventory:
    """Counts an input's images by folder, archives included. `batches` then lists them."""

    def __init__(self, source: Input) -> None:
        self.counts: Counter[str] = Counter()  # of images, by folder
        self.roots = _input_folders(source)
        self._source, self._archived = source, ArchivedImages()
        self._first_mask: str | None = None
        archives = []
        for batch in folder_batches(input_files.files_in(source)):
            self._count(batch)
            archives += [file for file in batch.others if input_files.is_archive(file.name)]
        if self.counts:  # an archive beside images is most likely the one that they came from
            given = set(source.paths)
            archives = [archive for archive in archives if archive.file.path in given]
        advice = "; unpack the archive to have annotations read" if archives else ""
        if skipped := self._list_archives(archives):
            suffixes = Counter(paths.suffix(file.name) for file in skipped).most_common()
            kinds = (f"{n:,} {suffix or 'with no extension'}" for suffix, n in suffixes)
            message = UnreadMembers(
                f"files that are not images were skipped: {first_few(kinds)}{advice}"
            )
            message.files = skipped
            note(message)
        if not self.counts:
            check_supported_formats(source.files)
            raise DataError(f"{source}: holds no images", "check the path")
        if mask := self._first_mask:
            note(
                f"{mask} looks like a mask, but became a sample (see +recipe=segmentation){advice}"
            )

    def _list_archives(self, archives: list[InputFile]) -> list[InputFile]:
        """Add the archives' images, and return their other members."""
        skipped: list[InputFile] = []
        given, is_whole_input = set(self._source.paths), len(archives) == 1 and not self.counts
        for archive in archives:
            name = input_files.without_archive_extension(archive.name)
            prefix = "" if is_whole_input and not paths.split_in(name) else f"{name}/"
            if prefix and archive.file.path in given:
                self.roots.append(name)
            for batch in folder_batches(input_files.members_of(archive, prefix)):
                self._count(batch)
                self._archived.add(batch)
                skipped += batch.others
        return skipped

    def _count(self, batch: FolderBatch) -> None:
        if batch.images:
            self.counts[batch.folder] += len(batch.images)
        if not self._first_mask:
            pngs = [image.name for image in batch.images if image.name.endswith(".png")]
            self._first_mask = next(filter(MASK_AMONG_CLASSES.search, pngs), None)

    def batches(self) -> Iterator[FolderBatch]:
        """Return the batches of images on disk, and then of those in archives."""
        on_disk = folder_batches(input_files.files_in(self._source))
        return (batch for batch in chain(on_disk, self._archived) if batch.images)


def _input_folders(source: Input) -> list[str]:
    """Return the folders that the user gave as input, relative to their common root."""
    return [folder.removeprefix(source.root).lstrip("/") for folder in source.folders]


def _empty_annotation_files(source: Input) -> Iterator[File]:
    """Yield the empty files that may have held annotations, to judge by their names.

    No tool means to write an empty JSON, XML, YAML or table. An empty .txt is common: as a YOLO
    label file it means no boxes. So it counts only if it is no sidecar, and its name suggests so.
    """
    sidecars = cache(lambda: set(evidence.sidecar_files(source, ".txt")))
    for file in evidence.files_with_suffix(source, *TEXT_ANNOTATION_EXTENSIONS):
        if paths.suffix(file.path) == ".txt":
            is_list = evidence.is_named_like_annotations(file.name) or paths.split_named(
                paths.stem(file.name)
            )
            if not is_list or file in sidecars():
                continue
        if not NOT_ANNOTATIONS.fullmatch(file.name) and evidence.is_empty(file):
            yield file
