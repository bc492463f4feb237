"""Reads Pascal VOC datasets, where each image has an XML sidecar. ImageNet's boxes use it too."""

import contextlib
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

from tfrecipes.base.errors import ConfigError, DataError, error_context
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.annotations import (
    OUTLINES_LEFT_OUT,
    AnnotatedImage,
    Shape,
    all_shapes,
    read_annotated,
    require_pycocotools,
    to_items,
    with_checked_boxes,
)
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.image_sets import FilesById, read_image_sets
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    failed_item,
    folder_split,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.mask_pairing import folder_roles
from tfrecipes.builtin.readers.common.sidecars import (
    Sidecar,
    annotate,
    background_images,
    checked_class_names,
    match_images,
    original_images,
    read_each,
    with_labels,
    with_unannotated_splits,
)
from tfrecipes.builtin.readers.masks import read_mask_classes
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import CORNERS, bounding_box
from tfrecipes.model.classes import ClassMap
from tfrecipes.model.labels import number_classes, read_labels
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text, empty_file_error

_VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_ROOT_FOLDERS = ("Annotations", "JPEGImages", "ImageSets")
_EXTRA_COLUMNS: dict[str, type] = {"difficult": Ints, "truncated": Ints, "view": Bytes}
_MAX_DEPTH = 32


class VocDocument(NamedTuple):
    """The image name, image size and objects of one VOC XML file."""

    filename: str
    size: Size | None
    shapes: tuple[Shape, ...]


class _Example(NamedTuple):
    """An image id with its split and XML file, before its image is found."""

    id: str
    split: str
    origin: InputFile  # the file to report in an error: its XML, or the list that has the id
    xml: InputFile | DataError | None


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
        """Return whether the input has VOC's XML files."""
        return evidence.has_voc(source)

    def scan(self, source: Input) -> Listing:
        """List the images of every VOC root in the input. VOCdevkit has one for each year."""
        refuse_archive(source)
        by_root = _files_by_root(source)
        finder = ImageFinder.in_folder(self.images) if self.images else None
        images = [i for files in by_root.values() for i in self._scan_root(source, files, finder)]
        if images and not (self.sets or finder):
            images = with_unannotated_splits(source, images)
        images = with_checked_boxes(str(source), images)
        classes = self._classes(source, images)
        return Listing(to_items(with_labels(images, classes)), classes)

    def read(self, item: Item) -> Sample:
        """Return an image with its objects."""
        return read_annotated(item, _EXTRA_COLUMNS, masks=self.masks)

    def _classes(self, source: Input, images: list[AnnotatedImage | Item]) -> ClassMap:
        """Number the classes by `labels`, the input's label map, VOC's order, or their names."""
        names = checked_class_names(all_shapes(images))
        if self.labels:
            return number_classes(names, self.labels, 1)
        if label_map := _read_label_map(source, names):
            return label_map
        # A subset of VOC keeps the numbers that every VOC model uses.
        files = (i.file.file if isinstance(i, AnnotatedImage) else i.file for i in images[:1])
        is_voc = names.issubset(_VOC_CLASSES) and any("VOC20" in file.path for file in files)
        return ClassMap.from_names(_VOC_CLASSES if is_voc else names, 1)

    def _scan_root(
        self, source: Input, files: list[InputFile], finder: ImageFinder | None
    ) -> Iterator[AnnotatedImage | Item]:
        """Yield the images of one root. `finder` is given if they lie elsewhere."""
        xmls = [file for file in files if paths.suffix(file.name) == ".xml"]
        if not xmls:
            return
        roles = folder_roles(source)
        jpeg_images = [file for file in files if "/JPEGImages/" in f"/{file.name}"]
        originals = original_images(jpeg_images, xmls, roles) or original_images(files, xmls, roles)
        listed = self._listed_examples(files, xmls)
        examples = listed or [
            _Example(xml.name[: -len(".xml")], folder_split(source, xml.name), xml, xml)
            for xml in xmls
        ]
        documents = list(_read_documents(examples))
        sidecars = [
            Sidecar(example.id, doc.filename if isinstance(doc, VocDocument) else "", example.split)
            for example, doc in zip(examples, documents, strict=True)
        ]
        matches = match_images(finder or ImageFinder(source.root, originals), sidecars)
        for example, document, image in zip(examples, documents, matches, strict=True):
            if isinstance(document, DataError):
                yield failed_item(example.id, example.origin.file, example.split, document)
            elif isinstance(image, DataError):
                yield failed_item(example.id, example.origin.file, example.split, image)
            else:
                shapes = document.shapes
                if not self.masks and any(shape.outline for shape in shapes):
                    note(OUTLINES_LEFT_OUT)
                    shapes = tuple(shape._replace(outline=None) for shape in shapes)
                yield annotate(image, example.split, document.size, shapes)
        if not listed and not finder:
            yield from background_images(originals, sidecars, matches, source, "XML file")

    def _listed_examples(self, files: list[InputFile], xmls: list[InputFile]) -> list[_Example]:
        """Return the ids in ImageSets/Main, each with its XML file if it has one."""
        by_id = FilesById((_partition_at_root(xml.name)[1][: -len(".xml")], xml) for xml in xmls)
        examples = []
        for id, split, list_file in read_image_sets(files, "Main", self.sets, by_id):
            try:
                xml = by_id.get(id)
                examples.append(_Example(id, split, xml or list_file, xml))
            except DataError as error:
                examples.append(_Example(id, split, list_file, error))
        if self.sets and not examples:
            raise ConfigError("reader.sets is given, but ImageSets/Main lists no image for it")
        if examples and (unlisted := set(xmls) - {example.origin for example in examples}):
            note(f"{count(len(unlisted), 'annotation')} in no list of ImageSets/Main were left out")
        if ids := [example.id for example in examples if example.xml is None]:
            note(f"{count(len(ids), 'listed image')} with no XML got no boxes: {first_few(ids, 3)}")
        return examples


def _files_by_root(source: Input) -> dict[str, list[InputFile]]:
    """Group the files by VOC root. Its images may be in any folder, as in Training/Images."""
    files = list(input_files.files_in(source))
    stated = [_partition_at_root(file.name)[0] for file in files]
    roots, by_root = set(stated), defaultdict(list)
    for file, root in zip(files, stated, strict=True):
        if not root and paths.suffix(file.name) != ".xml":
            root = paths.parent(file.name)
            while root and root not in roots:
                root = paths.parent(root)
        by_root[root].append(file)
    return by_root


def _partition_at_root(name: str) -> tuple[str, str]:
    """Return the parts of a path before and after Annotations, JPEGImages or ImageSets."""
    parts = name.split("/")
    for position, part in enumerate(parts):
        if part in _ROOT_FOLDERS:
            return "/".join(parts[:position]), "/".join(parts[position + 1 :])
    return "", name


def _read_documents(examples: list[_Example]) -> Iterator[VocDocument | DataError]:
    """Yield the content of each example's XML file, or its error. With no file, it is blank."""
    contents = read_each(e.xml.file for e in examples if isinstance(e.xml, InputFile))
    for example in examples:
        if not isinstance(example.xml, InputFile):
            yield example.xml or VocDocument("", None, ())
            continue
        data = next(contents)
        try:
            yield data if isinstance(data, DataError) else parse_voc(data, example.xml.where())
        except DataError as error:
            yield DataError(error.message, error.hint)  # without its traceback


def _read_label_map(source: Input, names: set[str]) -> ClassMap | None:
    """Return the label map that VoTT, CVAT or `extract` left in the input, if it has all names."""
    files = list(evidence.files_with_suffix(source, ".pbtxt"))
    maps = [read_labels(file.path, 1, names) for file in files]
    if not files:
        files = [f for f in evidence.files_with_suffix(source, ".txt") if f.name == "labelmap.txt"]
        for file in files:
            listed = read_mask_classes(file.path).names.values()
            maps.append(ClassMap(enumerate((n for n in listed if n != "background"), 1)))
    if not maps:
        return None
    agree = maps.count(maps[0]) == len(maps)
    if agree and names.issubset(maps[0].values()):
        return maps[0]
    shown = first_few(paths.shown(file.path) for file in files)
    reason = "it lacks a class" if agree else "they differ"
    note(f"{shown} did not number the classes, since {reason}; see reader.labels")
    return None


def parse_voc(data: bytes, where: str) -> VocDocument:
    """Parse one XML file. Raises `DataError`, which starts with `where`, if it is malformed."""
    root = _parse_xml(data, where)
    with error_context(where):
        _normalize_tags(root)
        if root.tag != "annotation":
            raise DataError(f"not a VOC annotation: it starts with <{root.tag}>")
        height, width = (_number(_text(root, p) or "0", p) for p in ("size/height", "size/width"))
        size = (round(height), round(width)) if height >= 1 and width >= 1 else None
        # A person's `part` is no object. LabelMe's web tool keeps what was deleted, and marks it.
        objects = root.findall("object") + root.findall("objects/object")
        shapes = tuple(_parse_object(o) for o in objects if not _flag(o, "deleted"))
        return VocDocument(_text(root, "filename"), size, shapes)


def _parse_xml(data: bytes, where: str) -> Element:
    # Editors re-encode a file without updating its declaration, so `utf` in it proves nothing.
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""", data)
    encoding = declared[1].decode() if declared and b"utf" not in declared[1].lower() else None
    try:
        text = decode_text(data, encoding)
        if not text.strip():
            raise empty_file_error(where)
        if "<!ENTITY" in text:  # entities can expand without bound
            raise DataError(f"{where}: declares XML entities, which no annotation needs")
        return fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", text, flags=re.DOTALL).strip())
    except (ParseError, UnicodeError, LookupError) as error:
        raise DataError(f"{where}: not well-formed XML: {error}") from error


def _normalize_tags(root: Element) -> None:
    """Put every tag in lower case, without its namespace."""
    level = [root]
    for _ in range(_MAX_DEPTH):
        for element in level:
            element.tag = element.tag.rpartition("}")[2].lower()
        level = [child for element in level for child in element]
        if not level:
            return
    raise DataError("its XML is nested too deeply", "check the file")


def _parse_object(element: Element) -> Shape:
    if not (name := _text(element, "name")):
        raise DataError("an object has no <name>")
    polygons = list(filter(None, map(_parse_polygon, element.findall("polygon"))))
    if polygons and element.find("bndbox") is None:
        box = bounding_box([value for polygon in polygons for value in polygon])
    else:
        tags = (f"bndbox/{corner}" for corner in CORNERS)
        xmin, ymin, xmax, ymax = (_number(_text(element, tag), tag) for tag in tags)
        box = xmin, ymin, xmax, ymax
    pose = _text(element, "pose") or "Unspecified"
    extras = _flag(element, "difficult"), _flag(element, "truncated"), pose
    return Shape(name, box, extras=extras, outline=[*polygons] or None)


def _parse_polygon(element: Element) -> list[float]:
    """Parse either <x1>, <y1>, <x2> and so on, or an element with <x> and <y> for each vertex."""
    if vertices := [child for child in element if child.find("x") is not None]:
        return [_number(_text(vertex, axis), axis) for vertex in vertices for axis in "xy"]
    texts = {child.tag: (child.text or "").strip() for child in element}
    numbers = sorted(int(tag[1:]) for tag in texts if re.fullmatch(r"x\d{1,9}", tag))
    tags = [f"{axis}{number}" for number in numbers for axis in "xy"]
    return [_number(texts.get(tag, ""), f"polygon/{tag}") for tag in tags]


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _flag(element: Element, name: str) -> int:
    return int(_text(element, name).lower() in ("1", "1.0", "true", "yes"))


def _number(text: str, path: str) -> float:
    """Parse the text of the element at `path`, which may have a decimal comma."""
    with contextlib.suppress(ValueError):
        number = float(re.sub(r",(?=\d\d?$)", ".", text))
        if math.isfinite(number) or not path.startswith("size"):  # an invalid box is only left out
            return number
    raise DataError(f"<{path}> is {text[:40]!r}, not a number")
