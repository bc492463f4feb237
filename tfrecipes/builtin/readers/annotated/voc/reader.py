from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.annotated.masks.classes import read_classes
from tfrecipes.builtin.readers.annotated.shared import evidence, sidecars
from tfrecipes.builtin.readers.annotated.shared.outlines import (
    OUTLINES_LEFT_OUT,
    require_pycocotools,
)
from tfrecipes.builtin.readers.annotated.shared.shapes import Found, as_items, read_annotated
from tfrecipes.builtin.readers.annotated.shared.sidecars import Claim
from tfrecipes.builtin.readers.annotated.voc.parsing import DETAILS, Annotation, parse_annotation
from tfrecipes.builtin.readers.annotated.voc.sets import ById, image_sets
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import failed, folder_split, refuse_archive
from tfrecipes.builtin.readers.common.side_files import ending_in
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.labels import number_classes, read_labels
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_FOLDERS = ("Annotations", "JPEGImages", "ImageSets")
_NOTHING = Annotation("", None, ())

# An id, its split, the file to name in an error, and its XML file if it has one.
_Wanted = tuple[str, str, Entry, Entry | DataError | None]


@dataclass(frozen=True)
class Voc(WithDemo):
    """Pascal VOC: a root with Annotations and JPEGImages, or XML files beside their images."""

    images: str | None = None
    """The folder of the images, if it is not below the input."""
    sets: tuple[str, ...] = ()
    """Lists of ImageSets/Main to convert, such as [trainval]. Unset: train, val and test."""
    labels: str | None = None
    """A label_map.pbtxt or labels.txt. Unset: the input's own label map, VOC's 20 numbers, or
    else names sorted from 1."""
    masks: bool = False
    """Also store a PNG mask of each object, from its polygon. Needs the extra `coco`."""

    demo_set: ClassVar = "voc"

    def __post_init__(self) -> None:
        if self.masks:
            require_pycocotools()

    @staticmethod
    def detect(source: Input) -> bool:
        return evidence.has_voc(source)

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        roots: dict[str, list[Entry]] = defaultdict(list)  # VOCdevkit holds one for each year
        for entry in entries.plain_entries(source):
            roots[_root_and_rest(entry.name)[0]].append(entry)
        elsewhere = Finder.under(self.images) if self.images else None
        found = [one for files in roots.values() for one in self._samples(source, files, elsewhere)]
        labels = self._labels(source, found)
        return Listing(as_items(sidecars.numbered(found, labels)), labels)

    def _labels(self, source: Input, found: list[Found | Item]) -> dict[int, str]:
        names = sidecars.class_names(found)
        if not self.labels and (own := _own_labels(source, names)):
            return own
        # A subset of VOC keeps the numbers that every VOC model uses.
        first = [one.image.file if isinstance(one, Found) else one.file for one in found[:1]]
        is_voc = names <= {*_CLASSES} and any("VOC20" in file.path for file in first)
        return number_classes(_CLASSES if is_voc and not self.labels else names, self.labels, 1)

    def _samples(
        self, source: Input, files: list[Entry], elsewhere: Finder | None
    ) -> Iterator[Found | Item]:
        xmls = [entry for entry in files if paths.suffix(entry.name) == ".xml"]
        if not xmls:
            return
        proper = [entry for entry in files if "/JPEGImages/" in f"/{entry.name}"]
        images = sidecars.photos_among(proper, xmls) or sidecars.photos_among(files, xmls)
        listed = self._listed(files, xmls)
        wanted = listed or [(x.name[:-4], folder_split(source, x.name), x, x) for x in xmls]
        parsed = list(_parsed(wanted))
        claims = [
            Claim(id, known.filename if isinstance(known, Annotation) else "", split)
            for (id, split, _, _), known in zip(wanted, parsed, strict=True)
        ]
        matches = sidecars.images_for(elsewhere or Finder(source.root, images), claims)
        for (id, split, origin, _), known, image in zip(wanted, parsed, matches, strict=True):
            if isinstance(known, DataError):
                yield failed(id, origin.file, split, known)
            elif isinstance(image, DataError):
                yield failed(id, origin.file, split, image)
            else:
                shapes = known.objects
                if not self.masks and any(shape.outline for shape in shapes):
                    note(OUTLINES_LEFT_OUT)
                    shapes = tuple(shape._replace(outline=None) for shape in shapes)
                yield sidecars.described(image, split, known.size, shapes)
        if not listed and not elsewhere:
            for image in sidecars.unannotated(images, claims, matches):
                yield sidecars.described(image, folder_split(source, image.name), None, ())

    def _listed(self, files: list[Entry], xmls: list[Entry]) -> list[_Wanted]:
        by_id = ById((_root_and_rest(xml.name)[1][:-4], xml) for xml in xmls)
        sets = image_sets(files, "Main", self.sets, by_id)
        if self.sets and not sets:
            raise ConfigError("reader.sets is given, but ImageSets/Main lists no image for it")
        wanted: list[_Wanted] = []
        for id, split, listing in sets:
            try:
                xml = by_id.get(id)
                wanted.append((id, split, xml or listing, xml))
            except DataError as error:
                wanted.append((id, split, listing, error))
        if sets and (left := len({*xmls} - {origin for _, _, origin, _ in wanted})):
            note(f"{count(left, 'annotation')} in no list of ImageSets/Main were left out")
        if bare := [id for id, _, _, xml in wanted if xml is None]:
            note(f"{count(len(bare), 'listed image')} with no XML got no boxes: {some(bare, 3)}")
        return wanted

    def read(self, item: Item) -> Sample:
        return read_annotated(item, DETAILS, masks=self.masks)


def _root_and_rest(name: str) -> tuple[str, str]:
    """What comes before and after a folder such as Annotations."""
    parts = name.split("/")
    mark = next((i for i, part in enumerate(parts) if part in _FOLDERS), None)
    return ("", name) if mark is None else ("/".join(parts[:mark]), "/".join(parts[mark + 1 :]))


def _parsed(wanted: list[_Wanted]) -> Iterator[Annotation | DataError]:
    contents = sidecars.read_each(xml.file for *_, xml in wanted if isinstance(xml, Entry))
    for *_, xml in wanted:
        if not isinstance(xml, Entry):
            yield xml or _NOTHING
            continue
        data = next(contents)
        try:
            yield data if isinstance(data, DataError) else parse_annotation(data, xml.where())
        except DataError as error:
            yield DataError(error.message, error.hint)


def _own_labels(source: Input, names: set[str]) -> dict[int, str] | None:
    """From the label map that VoTT, CVAT or `extract` leaves in the dataset."""
    files = list(ending_in(source, ".pbtxt"))
    maps: list[dict[int, str]] = [read_labels(file.path, 1, names) for file in files]
    if not files:
        files = [f for f in ending_in(source, ".txt") if f.name == "labelmap.txt"]
        maps = [_from_one(read_classes(file.path).names) for file in files]
    if maps and all(labels == maps[0] for labels in maps) and names <= {*maps[0].values()}:
        return maps[0]
    if maps:
        reason = "they differ" if maps.count(maps[0]) < len(maps) else "it lacks a class"
        shown = some(paths.shown(file.path) for file in files)
        note(f"{shown} did not number the classes, since {reason}; see reader.labels")
    return None


def _from_one(labels: dict[int, str]) -> dict[int, str]:
    return dict(enumerate((name for name in labels.values() if name != "background"), 1))
