import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, to_bytes
from tfrecipes.builtin.readers.annotated.masks.reader import holds_masks
from tfrecipes.builtin.readers.annotated.voc.parsing import Annotation, parse_annotation
from tfrecipes.builtin.readers.annotated.voc.sets import image_sets
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.boxes import checked_objects, in_frame
from tfrecipes.builtin.readers.common.classes import by_name, number_classes
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import (
    failed,
    folder_split,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.contracts.reader import Listing
from tfrecipes.model.features import Bytes, Ints
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)


@dataclass(frozen=True)
class Voc(WithDemo):
    """Pascal VOC: a root with Annotations and JPEGImages, or XML files beside their images."""

    images: str | None = None
    """The folder of the images, if it is not below the input."""
    sets: tuple[str, ...] = ()
    """Lists of ImageSets/Main to convert, such as [trainval]. Unset: train, val and test."""
    labels: str | None = None
    """A label_map.pbtxt or labels.txt. Unset: VOC's own 20 numbers, or else names sorted from 1."""

    layout: ClassVar = "voc"

    @staticmethod
    def detect(source: Input) -> bool:
        xml = next((file for file in source.files if paths.suffix(file.path) == ".xml"), None)
        if xml is None or b"annotation" not in xml.read(0, 2048).replace(b"\0", b"").lower():
            return False
        return not re.search(r"ILSVRC|n\d{8}", source.relative(xml))  # ImageNet's boxes

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        roots: dict[str, list[Entry]] = defaultdict(list)  # VOCdevkit holds one for each year
        for entry in entries.plain_entries(source):
            parts = entry.name.split("/")
            marks = [
                i for i, p in enumerate(parts) if p in ("Annotations", "JPEGImages", "ImageSets")
            ]
            roots["/".join(parts[: marks[0]]) if marks else ""].append(entry)
        found = [sample for files in roots.values() for sample in self._samples(source, files)]
        names = {
            o.name for _, _, known in found if isinstance(known, Annotation) for o in known.objects
        }
        # A subset of VOC keeps the numbers that every VOC model uses.
        is_voc = names <= {*_CLASSES} and any(
            "VOC20" in entry.file.path for entry, _, _ in found[:1]
        )
        labels = number_classes(_CLASSES if is_voc and not self.labels else names, self.labels, 1)
        numbers = by_name(labels)
        items = [
            failed(entry.name, entry.file, split, known)
            if isinstance(known, DataError)
            else entry.item(
                split, data=(entry.name, known, [numbers[o.name] for o in known.objects])
            )
            for entry, split, known in found
        ]
        return Listing(with_distinct_keys(items), labels)

    def _samples(
        self, source: Input, files: list[Entry]
    ) -> Iterator[tuple[Entry, str, Annotation | DataError]]:
        xmls = [entry for entry in files if paths.suffix(entry.name) == ".xml"]
        if not xmls:
            return
        pictures = [e for e in files if e.is_image() and "Segmentation" not in e.name]
        finder = Finder.under(self.images) if self.images else Finder(source.root, pictures)
        sets = image_sets(files, "Main", self.sets)
        if self.sets and not sets:
            raise ConfigError("reader.sets is given, but there is no ImageSets/Main")
        by_stem = {paths.stem(xml.name): xml for xml in xmls}
        if sets:
            wanted = [(id, split, by_stem.get(id), listing) for id, split, listing in sets]
            if left := len(by_stem.keys() - {id for id, _, _ in sets}):
                note(f"{count(left, 'annotation')} in no list of ImageSets/Main were left out")
        else:
            wanted = [(xml.name[:-4], folder_split(source, xml.name), xml, xml) for xml in xmls]
        used = set()
        for id, split, xml, origin in wanted:
            try:
                known = (
                    parse_annotation(xml.read(), xml.where()) if xml else Annotation("", None, ())
                )
                image = _find(finder, id, known.filename, split)
                used.add(image.name)
                yield image, split, known
            except DataError as error:
                yield (xml or origin)._replace(name=id), split, error
        if not sets and not self.images:  # an image with no annotation shows no objects
            bare = (e for e in pictures if e.name not in used and paths.stem(e.name) not in by_stem)
            bare = (e for e in bare if not holds_masks(paths.parent(e.name)))
            yield from ((e, folder_split(source, e.name), Annotation("", None, ())) for e in bare)

    def read(self, item: Item) -> Sample:
        data = read_or_fail(item)
        name, annotation, numbers = entries.data_of(item)
        image, size = in_frame(Image.from_bytes(data), annotation.size)
        objects = annotation.objects
        columns = {
            "label": Ints(numbers),
            "text": Bytes(to_bytes(o.name) for o in objects),
            "difficult": Ints(o.difficult for o in objects),
            "truncated": Ints(o.truncated for o in objects),
            "view": Bytes(to_bytes(o.pose) for o in objects),
        }
        boxes = [o.box for o in objects]
        return Sample(image, paths.name(name), objects=checked_objects(boxes, size, columns))


def _find(finder: Finder, id: str, stated: str, split: str) -> Entry:
    """By the annotation's own name first: the <filename> inside is often out of date."""
    for name in (id, paths.name(id)):
        with contextlib.suppress(DataError):
            return finder.find(name, split)
    return finder.find(paths.name(stated.replace("\\", "/")) or id, split)
