from collections import Counter
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.annotated.masks.classes import (
    CLASS_FILES,
    Classes,
    as_classes,
    read_classes,
    states_values,
)
from tfrecipes.builtin.readers.annotated.masks.pairing import (
    Masks,
    divide,
    has_masks,
    has_masks_beside,
    id_of,
)
from tfrecipes.builtin.readers.annotated.shared import evidence
from tfrecipes.builtin.readers.annotated.voc.sets import ById, image_sets
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import (
    failed,
    folder_split,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


@dataclass(frozen=True)
class Segmentation(WithDemo):
    """Images, and class masks that are named after them."""

    images: str | None = None
    """The folder of the images. Unset: one below the input, such as images or JPEGImages."""
    masks: str | None = None
    """The folder of the masks. Unset: one below the input, such as masks or SegmentationClass."""
    sets: tuple[str, ...] = ()
    """In a VOC root, the lists of ImageSets/Segmentation to convert."""
    labels: str | None = None
    """A file that names the classes, one a line from 0, perhaps with their colours. Unset: the
    input's own, such as labelmap.txt."""
    ending: str | None = None
    """What a mask's name has after its image's, such as _gtFine_labelTrainIds. Unset: nothing, or
    a usual one such as _mask."""
    binary: bool = False
    """Masks are black and white: store 0 for black and 1 for the rest."""

    demo_set: ClassVar = "segmentation"

    @staticmethod
    def detect(source: Input) -> bool:
        return has_masks(source) or (has_masks_beside(source) and not evidence.is_described(source))

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = list(entries.plain_entries(source))
        images, masks = self._images_and_masks(source, files)
        classes, finder = self._classes(files), Masks(masks, images, self.ending)
        items, pairs = [], []
        by_id = ById((id_of(image), image) for image in images)
        sets = image_sets(files, "Segmentation", self.sets, by_id)
        for id, split, origin in sets or [("", folder_split(source, i.name), i) for i in images]:
            try:
                image = by_id.get(id) if sets else origin
                if image is None:
                    raise DataError(f"there is no image {id}")
                origin, id = image, ""
                pairs.append((image, finder.find(image), split))
            except DataError as error:
                items.append(failed(id or origin.name, origin.file, split, error))
        stems = Counter((split, paths.stem(image.name)) for image, _, split in pairs)
        for image, mask, split in pairs:
            name = paths.stem(image.name)
            name = name if stems[split, name] == 1 else image.name.rpartition(".")[0]
            items.append(image.item(split, data=(name, mask, classes.colours)))
        owners = Counter(mask for _, mask in {pair[:2] for pair in pairs})
        if shared := sorted(mask.name for mask, times in owners.items() if times > 1):
            note(f"several images were given one mask: {some(shared, 3)}")
        outside = [m for m in masks if not source.holds_whole(paths.parent(m.file.path))]
        if not sets and (spare := len({*outside} - owners.keys())):  # the job names the input's own
            note(f"{count(spare, 'mask')} with no image passed over")
        return Listing(with_distinct_keys(items), classes.names)

    def _images_and_masks(
        self, source: Input, files: list[Entry]
    ) -> tuple[list[Entry], list[Entry]]:
        images, masks = divide(files, self.ending)
        if self.images or self.masks:
            given = [_under(folder) if folder else None for folder in (self.images, self.masks)]
            elsewhere = {entry.file for side in given for entry in side or ()}
            rest = [entry for entry in files if entry.is_image() and entry.file not in elsewhere]
            images, masks = given[0] or images or rest, given[1] or masks or rest
            images = [e for e in images if e.file not in elsewhere] if not self.images else images
        if not images or not masks:
            hint = "name them with reader.images=FOLDER and reader.masks=FOLDER"
            raise DataError(f"{source}: found no folder of {'masks' if images else 'images'}", hint)
        return images, masks

    def _classes(self, files: list[Entry]) -> Classes:
        if self.labels:
            return read_classes(self.labels)
        for name in CLASS_FILES:
            if own := [e for e in files if paths.name(e.name) == name and states_values(e.file)]:
                first, *others = (read_classes(entry.file.path) for entry in own)
                if any(other != first for other in others):
                    shown = some(entry.where() for entry in own)
                    raise DataError(f"{shown} differ", "choose one with reader.labels=FILE")
                return first
        return Classes({}, {})

    def read(self, item: Item) -> Sample:
        image = Image.from_bytes(read_or_fail(item))
        name, entry, colours = entries.data_of(item)
        try:
            stored = Image.from_bytes(entry.read(), mask=True).upright()
            mask = as_classes(stored, colours, self.binary)
        except DataError as error:
            raise DataError(f"its mask {entry.where()}: {error.message}", error.hint) from error
        image = image.upright() if mask.size == image.upright().size else image
        if mask.size != image.size:
            sizes = (f"{width}×{height}" for height, width in (mask.size, image.size))
            swapped = "width and height look swapped" if mask.size == image.size[::-1] else ""
            raise DataError("its mask is {}, but it is {}".format(*sizes), swapped)
        return Sample(image, name, masks={"mask": mask})


def _under(folder: str) -> list[Entry]:
    try:
        return [entry for entry in entries.plain_entries(Input(folder)) if entry.is_image()]
    except ConfigError as error:
        raise ConfigError(f"reader: {error.message}", error.hint) from error
