"""Finds the annotation files of an input, and recognises their format by how they start.

The readers' `detect` methods share these checks, because one format outranks another. A file that
is only looked at here does not count as read.
"""

import re
from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from tfrecipes.base.errors import error_context
from tfrecipes.base.file_names import YAML_EXTENSIONS
from tfrecipes.base.limits import using
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.imaging.formats import SUFFIXES, without_image_extension
from tfrecipes.model.manifest import MANIFEST
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import FileList, Input, listing_progress
from tfrecipes.storage.text import decode_excerpt

_PEEK_BYTES = 2**16
_FEW_FILES = 16  # opening this many is faster than comparing their names with every image's
# How the names of COCO's files start. In a folder, those of the first task that has any are read.
COCO_TASKS = ("instances", "person_keypoints", "captions")
_OTHER_COCO_TASKS = (*COCO_TASKS[1:], "panoptic", "stuff", "image_info")

# Found in one pass over the input, for all the readers that ask.
_non_images: WeakKeyDictionary[Input, FileList] = WeakKeyDictionary()


def files_with_suffix(source: Input, *suffixes: str) -> Iterator[File]:
    """Return the input's files with any of these extensions, which must not be those of images."""
    if source.suffixes.keys().isdisjoint(suffixes):
        return iter(())
    if source not in _non_images:
        image_suffixes = frozenset(SUFFIXES)
        files = (
            f for f in source.files if f.path[f.path.rfind(".") :].lower() not in image_suffixes
        )
        with using(listing_progress, None):
            _non_images[source] = FileList(files)
    wanted = set(suffixes)
    return (file for file in _non_images[source] if paths.suffix(file.path) in wanted)


def sidecar_files(source: Input, *suffixes: str) -> Iterator[File]:
    """Return the files with these extensions that share their stem with an image in any folder."""
    stems = {_sidecar_stem(file) for file in files_with_suffix(source, *suffixes)}
    if not stems:
        return iter(())
    image_suffixes, shared = frozenset(SUFFIXES), set()
    for file in source.files:
        stem, dot, extension = file.path[file.path.rfind("/") + 1 :].rpartition(".")
        if stem in stems and (dot + extension).lower() in image_suffixes:
            shared.add(stem)
    return (file for file in files_with_suffix(source, *suffixes) if _sidecar_stem(file) in shared)


def _sidecar_stem(file: File) -> str:
    """Return the stem without any image extension: `a` for both a.json and a.jpg.json."""
    return without_image_extension(paths.stem(file.path))


def peek(file: File | InputFile, size: int = _PEEK_BYTES, *, with_end: bool = False) -> str:
    """Return the text of a file's first `size` bytes and, if `with_end`, of its last too.

    Only its ASCII is reliable. `decode_text` would misread an excerpt that ends mid-character.
    """
    entry = file if isinstance(file, InputFile) else InputFile(file.name, file)
    length = entry.file.size if entry.size is None else entry.size
    with error_context(entry.where):
        if entry.zipped:
            data = entry.read()[:size]
        else:
            data = entry.file.read(entry.offset, size if entry.size is None else min(size, length))
            if with_end and length > size:
                start = max(size, length - size)
                data += entry.file.read(entry.offset + start, length - start)
    return decode_excerpt(data)


def is_empty(file: File) -> bool:
    """Return whether a text file holds nothing, or only whitespace."""
    return file.size <= _PEEK_BYTES and not peek(file).strip()


def is_named_like_annotations(path: str) -> bool:
    """Return whether a path hints at annotations, for a file whose content cannot tell."""
    return bool(re.search("anno|label", path, re.IGNORECASE))


def _first_in_each_folder(files: Iterable[File]) -> Iterator[File]:
    """Yield the first file of each folder that is not empty, as a sample of the others."""
    sampled = set()
    for file in files:
        folder = paths.parent(file.path)
        if folder not in sampled and not is_empty(file):
            sampled.add(folder)
            yield file


def _representative_jsons(source: Input) -> Iterator[File]:
    """Yield the JSON files to test for a format: one sidecar per folder, and all the others."""
    many = source.suffixes[".json"] > _FEW_FILES
    sidecars = dict.fromkeys(sidecar_files(source, ".json") if many else ())
    yield from _first_in_each_folder(sidecars)
    yield from (file for file in files_with_suffix(source, ".json") if file not in sidecars)


def coco_candidates(source: Input, jsons: Iterable[File], task: str) -> list[File]:
    """Return the JSON files whose names fit one of `COCO_TASKS`.

    COCO's download holds files for several tasks. A file that the user gave as input always counts.
    """
    if task != "instances":
        return [file for file in jsons if file.name.startswith(task)]
    given = set(source.paths)
    return [f for f in jsons if f.path in given or not f.name.startswith(_OTHER_COCO_TASKS)]


def is_for_other_coco_task(name: str) -> bool:
    """Return whether a file is one of those that COCO's download has beside the instances."""
    return name.startswith(_OTHER_COCO_TASKS) and name.endswith(".json")


def is_coco(file: File) -> bool:
    """Return whether a JSON file has COCO's keys near its start or end."""
    text = peek(file, with_end=True)
    if file.name == MANIFEST and '"format_version"' in text:  # ours may have the same words
        return False
    has_images, has_categories = '"images"' in text, '"categories"' in text
    if has_images:
        return has_categories or '"file_name"' in text
    return has_categories and file.size > 2 * _PEEK_BYTES  # the images may be in the middle


def has_coco(source: Input, task: str = "instances") -> bool:
    """Return whether the input has a COCO file for one of `COCO_TASKS`."""
    jsons = _representative_jsons(source)
    return any(map(is_coco, coco_candidates(source, jsons, task)))


def has_labelme(source: Input) -> bool:
    """Return whether the input has a LabelMe file."""
    return any(
        re.search(r'"shapes"\s*:\s*\[', text) and ('"imagePath"' in text or '"points"' in text)
        for text in map(peek, _representative_jsons(source))
    )


def has_voc(source: Input) -> bool:
    """Return whether the input has Pascal VOC files, other than ImageNet's boxes."""
    for xml in _first_in_each_folder(files_with_suffix(source, ".xml")):
        if re.search(r"<(\w+:)?annotation[\s>/]", peek(xml), re.IGNORECASE):
            return not re.search(r"ILSVRC|n\d{8}", source.relative(xml))
    return False


def yolo_yamls(source: Input) -> list[File]:
    """Return the YAML files that give both classes and a split."""
    keys = (r"""(?i)\b(names|nc)["']?\s*:""", r"""(?i)\b(train|val|test)["']?\s*:""")
    files = files_with_suffix(source, *YAML_EXTENSIONS)
    return [file for file in files if _matches_all(keys, peek(file, file.size))]


def darknet_files(source: Input) -> list[File]:
    """Return the .data files that give both classes and a training list."""
    keys = (r"(?m)^[ \t]*train[ \t]*=", r"\b(classes|names)[ \t]*=")
    return [file for file in files_with_suffix(source, ".data") if _matches_all(keys, peek(file))]


def _matches_all(patterns: Iterable[str], text: str) -> bool:
    return all(re.search(pattern, text) for pattern in patterns)


def has_yolo_labels(source: Input) -> bool:
    """Return whether the images have .txt sidecars whose rows are a class and four fractions."""
    shortest_row = len("0 0 0 1 1")
    texts = (file for file in sidecar_files(source, ".txt") if file.size >= shortest_row)
    row = r"(?m)^\W*\d+(\.0*)?([ \t,]+-?([01]|[01]?[.,]\d+|\d[.\d]*e-\d+)(?![^\s,])){4}"
    return any(re.search(row, peek(file, 4096)) for file in _first_in_each_folder(texts))


def has_self_describing_annotations(source: Input) -> bool:
    """Return whether the input has a YOLO YAML, VOC or COCO, which outrank guesses from names."""
    return bool(yolo_yamls(source)) or has_voc(source) or has_coco(source)
