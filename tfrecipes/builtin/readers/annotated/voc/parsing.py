"""Pascal VOC's annotation files, which ImageNet uses too."""

import contextlib
import math
import re
from typing import NamedTuple
from xml.etree import ElementTree

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.annotated.shared.shapes import Shape, box_around
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import CORNERS
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.storage.text import decode_text

DETAILS: dict[str, type] = {"difficult": Ints, "truncated": Ints, "view": Bytes}
_DEEPEST = 32


class Annotation(NamedTuple):
    filename: str
    size: Size | None
    objects: tuple[Shape, ...]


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
