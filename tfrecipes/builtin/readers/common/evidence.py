"""Tells annotation files by how they begin. One that is only looked at does not count as read."""

import re
from collections.abc import Iterator
from itertools import filterfalse
from weakref import WeakKeyDictionary

from tfrecipes.base.limits import using
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import FileList, Input, listing_progress

_known: WeakKeyDictionary[Input, FileList] = WeakKeyDictionary()


def ending_in(source: Input, *endings: str) -> Iterator[File]:
    """In the input's order. The endings are in lower case, and are not those of images."""
    if source.suffixes.keys().isdisjoint(endings):
        return iter(())
    if source not in _known:
        images = frozenset(SUFFIXES)
        others = (f for f in source.files if f.path[f.path.rfind(".") :].lower() not in images)
        with using(listing_progress, None):
            _known[source] = FileList(others)
    wanted = set(endings)
    return (file for file in _known[source] if paths.suffix(file.path) in wanted)


def named_after_images(source: Input, *endings: str) -> Iterator[File]:
    """Those of these endings that are called like an image, in any folder: a.txt for a.jpg."""
    if not (stems := {_stem(file) for file in ending_in(source, *endings)}):
        return iter(())
    images, shared = frozenset(SUFFIXES), set()
    for file in source.files:
        stem, dot, ending = file.path[file.path.rfind("/") + 1 :].rpartition(".")
        if stem in stems and (dot + ending).lower() in images:
            shared.add(stem)
    return (file for file in ending_in(source, *endings) if _stem(file) in shared)


def _stem(file: File) -> str:
    stem = paths.stem(file.path)
    return paths.stem(stem) if paths.suffix(stem) in SUFFIXES else stem  # as in a.jpg.json


_GLANCE = 2**16
_WORTH_SORTING = 16  # fewer files are sooner looked at than compared with every image's name
_KEYPOINTS = "person_keypoints"
_OTHER_COCO_TASKS = ("captions", _KEYPOINTS, "panoptic", "stuff", "image_info")


def beginning(file: File, offset: int = 0) -> bytes:
    """ASCII words can be found in it whatever the encoding."""
    return file.read(offset, _GLANCE).replace(b"\0", b"")


def _one_a_folder(files: Iterator[File]) -> Iterator[File]:
    seen = set()
    for file in files:
        if (folder := paths.parent(file.path)) not in seen:
            seen.add(folder)
            yield file


def _json_specimens(source: Input) -> Iterator[File]:
    """Files that are named after images are of one kind, so one speaks for its folder."""
    many = source.suffixes[".json"] > _WORTH_SORTING
    alike = list(named_after_images(source, ".json")) if many else []
    yield from _one_a_folder(iter(alike))
    yield from filterfalse(set(alike).__contains__, ending_in(source, ".json"))


def is_coco(file: File) -> bool:
    text = beginning(file)
    if file.size > _GLANCE:
        text += beginning(file, file.size - _GLANCE)
    images, categories = b'"images"' in text, b'"categories"' in text
    unseen = file.size > 2 * _GLANCE
    return (categories and (images or unseen)) or (images and b'"file_name"' in text)


def coco_files(source: Input, among: Iterator[File], *, keypoints: bool) -> Iterator[File]:
    """COCO's download holds files for several tasks. Those that the user names are all meant."""
    named = set(source.paths)
    for file in among:
        usual = file.path in named or not file.name.startswith(_OTHER_COCO_TASKS)
        if (file.name.startswith(_KEYPOINTS) if keypoints else usual) and is_coco(file):
            yield file


def has_coco(source: Input, *, keypoints: bool = False) -> bool:
    return any(coco_files(source, _json_specimens(source), keypoints=keypoints))


def is_labelme(text: bytes) -> bool:
    return bool(re.search(rb'"shapes"\s*:\s*\[', text)) and (
        b'"imagePath"' in text or b'"points"' in text
    )


def has_labelme(source: Input) -> bool:
    return any(is_labelme(beginning(file)) for file in _json_specimens(source))


def has_voc(source: Input) -> bool:
    for xml in _one_a_folder(ending_in(source, ".xml")):
        if re.search(rb"<(\w+:)?annotation[\s>/]", beginning(xml), re.IGNORECASE):
            return not re.search(r"ILSVRC|n\d{8}", source.relative(xml))  # ImageNet's boxes
    return False


def yolo_yamls(source: Input) -> list[File]:
    keys = (rb"""\b(names|nc)["']?\s*:""", rb"""\b(train|val|test)["']?\s*:""")
    texts = ((file, file.read(0, file.size)) for file in ending_in(source, ".yaml", ".yml"))
    return [
        file
        for file, text in texts
        if all(re.search(key, text.replace(b"\0", b""), re.IGNORECASE) for key in keys)
    ]


def darknet_files(source: Input) -> list[File]:
    keys = (rb"(?m)^[ \t]*train[ \t]*=", rb"\b(classes|names)[ \t]*=")
    files = ending_in(source, ".data")
    return [file for file in files if all(re.search(key, beginning(file)) for key in keys)]


def has_yolo_rows(source: Input) -> bool:
    """Whether text files that are named after images hold a class and fractions."""
    texts = (file for file in named_after_images(source, ".txt") if file.size > 8)
    row = rb"(?m)^\W*\d+(\.0*)?([ \t]+-?([01]|[01]?[.,]\d+|\d[.\d]*e-\d+)(?!\S)){4}"
    return any(re.search(row, beginning(file)[:4096]) for file in _one_a_folder(texts))


def is_described(source: Input) -> bool:
    """Whether annotations here say what they are, which counts for more than the names of files."""
    return bool(yolo_yamls(source)) or has_voc(source) or has_coco(source)
