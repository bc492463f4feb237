"""Pascal VOC's annotation files, which ImageNet uses too."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common.boxes import Box
from tfrecipes.imaging.formats import Size
from tfrecipes.storage.text import decode_text


class VocObject(NamedTuple):
    name: str
    box: Box
    difficult: int
    truncated: int
    pose: str


class Annotation(NamedTuple):
    filename: str
    size: Size | None
    objects: tuple[VocObject, ...]


def parse_annotation(data: bytes, where: str) -> Annotation:
    root = _tree(data, where)
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise DataError(f"{where}: not a VOC annotation: it starts with <{root.tag}>")
    height, width = (_number(root, f"size/{side}", where, 0) for side in ("height", "width"))
    objects = []
    for element in root.findall("object"):  # direct children only: a person's `part` is no object
        if not (name := _text(element, "name")):
            raise DataError(f"{where}: an object has no <name>")
        xmin, ymin, xmax, ymax = (
            _number(element, f"bndbox/{corner}", where)
            for corner in ("xmin", "ymin", "xmax", "ymax")
        )
        difficult, truncated = (
            int(_text(element, flag).lower() in ("1", "1.0", "true", "yes"))
            for flag in ("difficult", "truncated")
        )
        pose = _text(element, "pose") or "Unspecified"
        objects.append(VocObject(name, (xmin, ymin, xmax, ymax), difficult, truncated, pose))
    size = (round(height), round(width)) if height > 0 and width > 0 else None
    return Annotation(_text(root, "filename"), size, tuple(objects))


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
    try:
        return float(re.sub(r",(?=\d\d?$)", ".", text))
    except ValueError:
        raise DataError(f"{where}: <{path}> is {text!r}, not a number") from None
