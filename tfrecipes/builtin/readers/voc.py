"""Pascal VOC's annotation files, which ImageNet uses too."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from xml.etree import ElementTree

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, some
from tfrecipes.builtin.readers.common import entries, evidence, sidecars
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    Found,
    Shape,
    as_items,
    box_around,
    read_annotated,
    require_pycocotools,
)
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.evidence import ending_in
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.image_sets import ById, image_sets
from tfrecipes.builtin.readers.common.listing import WithDemo, failed, folder_split, refuse_archive
from tfrecipes.builtin.readers.common.sidecars import Claim
from tfrecipes.builtin.readers.masks import read_classes
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import CORNERS
from tfrecipes.model.labels import number_classes, read_labels
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text


class Annotation(NamedTuple):
    filename: str
    size: Size | None
    objects: tuple[Shape, ...]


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
    contents = sidecars.parse(xml.file for *_, xml in wanted if isinstance(xml, Entry))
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


DETAILS: dict[str, type] = {"difficult": Ints, "truncated": Ints, "view": Bytes}
_DEEPEST = 32


def parse_annotation(data: bytes, where: str) -> Annotation:
    root = _tree(data, where)
    level = [root]
    for _ in range(_DEEPEST):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        if not (level := [child for element in level for child in element]):
            break
    else:
        raise DataError(f"{where}: its XML is nested too deeply", "check the file")
    if root.tag != "annotation":
        raise DataError(f"{where}: not a VOC annotation: it starts with <{root.tag}>")
    height, width = (_number(root, f"size/{side}", where, 0) for side in ("height", "width"))
    size = (round(height), round(width)) if height >= 1 and width >= 1 else None
    # A person's `part` is no object. LabelMe's web tool keeps what was deleted, and marks it.
    elements = root.findall("object") + root.findall("objects/object")
    shapes = tuple(_shape(element, where) for element in elements if not _flag(element, "deleted"))
    return Annotation(_text(root, "filename"), size, shapes)


def _shape(element: ElementTree.Element, where: str) -> Shape:
    if not (name := _text(element, "name")):
        raise DataError(f"{where}: an object has no <name>")
    polygons = [p for found in element.findall("polygon") if (p := _polygon(found, where))]
    if polygons and element.find("bndbox") is None:
        box = box_around([value for polygon in polygons for value in polygon])
    else:
        xmin, ymin, xmax, ymax = (_number(element, f"bndbox/{c}", where) for c in CORNERS)
        box = xmin, ymin, xmax, ymax
    pose = _text(element, "pose") or "Unspecified"
    details = _flag(element, "difficult"), _flag(element, "truncated"), pose
    return Shape(name, box, details=details, outline=[*polygons] or None)


def _polygon(element: ElementTree.Element, where: str) -> list[float]:
    """Either <x1>, <y1>, <x2> and so on, or an element with <x> and <y> for each corner."""
    if corners := [child for child in element if child.find("x") is not None]:
        return [_number(corner, axis, where) for corner in corners for axis in "xy"]
    texts = {child.tag: child.text or "" for child in element}
    numbers = sorted(int(tag[1:]) for tag in texts if re.fullmatch(r"x\d{1,9}", tag))
    tags = [f"{axis}{number}" for number in numbers for axis in "xy"]
    return [_as_number(texts.get(tag, "").strip(), f"polygon/{tag}", where) for tag in tags]


def _flag(element: ElementTree.Element, name: str) -> int:
    return int(_text(element, name).lower() in ("1", "1.0", "true", "yes"))


def _tree(data: bytes, where: str) -> ElementTree.Element:
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""", data)
    encoding = declared[1].decode() if declared and b"utf" not in declared[1].lower() else None
    try:
        text = decode_text(data, encoding)
        if "<!ENTITY" in text:  # entities can expand without bound
            raise DataError(f"{where}: declares XML entities, which no annotation needs")
        return ElementTree.fromstring(
            re.sub(r"^\s*<\?xml.*?\?>", "", text, flags=re.DOTALL).strip()
        )
    except (ElementTree.ParseError, UnicodeError, LookupError) as error:
        raise DataError(f"{where}: not well-formed XML: {error}") from error


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(
    element: ElementTree.Element, path: str, where: str, default: float | None = None
) -> float:
    text = _text(element, path)
    if not text and default is not None:
        return default
    return _as_number(text, path, where)


def _as_number(text: str, path: str, where: str) -> float:
    with contextlib.suppress(ValueError):
        number = float(re.sub(r",(?=\d\d?$)", ".", text))
        if math.isfinite(number) or not path.startswith("size"):  # a faulty box is only left out
            return number
    raise DataError(f"{where}: <{path}> is {text[:40]!r}, not a number")
