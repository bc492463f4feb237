"""Finds annotation files among images, by what they say about those images."""

import re
from collections.abc import Iterator
from functools import cache
from itertools import islice

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common.entries import plain_entries
from tfrecipes.builtin.readers.common.side_files import ending_in, named_after_images
from tfrecipes.builtin.readers.folders.contents import NameSet
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.text import read_text

_TEXT = {".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".yaml", ".yml", ".txt"}
_SEALED = {".mat", ".xls", ".xlsx", ".ods", ".pkl", ".h5"}  # only their names can be judged
_WORD = re.compile(r"[\w.-]+")
_NUMBER = re.compile(r"-?[\d.]+")
# A name that is no word and no plain number, so that it does not occur by chance.
_ID = re.compile(r"0\d\d+|(?=.*\d)(?=.*[^\W\d]).+")


def refuse_unread_annotations(source: Input) -> None:
    beside = named_after_images(source, *_TEXT, *_SEALED)
    if found := list(islice(beside, 4)) or list(islice(_speaking_of_images(source), 4)):
        names = some(paths.shown(file.path) for file in found[:3]) + " and more" * (len(found) > 3)
        raise DataError(
            f"{names}: annotations of these images, in a form that no reader knows",
            "export them as COCO, Pascal VOC, YOLO or a table; "
            "or add reader=image_folder to convert the images without them",
        )


def _speaking_of_images(source: Input) -> Iterator[File]:
    images = cache(lambda: NameSet(_names_of_images(source)))
    for file in ending_in(source, *_TEXT, *_SEALED):
        if paths.suffix(file.path) in _SEALED:
            speaks = bool(re.search("anno|label", source.relative(file).lower()))
        else:
            speaks = any(any(images().holds(words)) for words in _words_of(file))
        if speaks:
            yield file


def _names_of_images(source: Input) -> Iterator[str]:
    for entry in plain_entries(source):
        if entry.is_image():
            name = paths.name(entry.name).lower()
            yield from _WORD.findall(name)[-1:]
            if _ID.fullmatch(stem := name.rpartition(".")[0]):
                yield stem


def _words_of(file: File) -> Iterator[list[str]]:
    """Some thousands at a time. Prose has none."""
    text = "" if NOT_ANNOTATIONS.fullmatch(file.name) else read_text(file).lower()
    if paths.suffix(file.path) != ".txt" or _is_listing(text, bool(paths.split_in(file.name))):
        words = (match[0] for match in _WORD.finditer(text))
        while chunk := list(islice(words, 4096)):
            yield chunk


def _is_listing(text: str, of_split: bool) -> bool:
    """Rows of names and numbers, unlike a licence that credits each photo, or checksums."""
    words = [word for word in re.split(r"[\s,;]+", text) if word]
    names = sum(paths.suffix(word) in SUFFIXES for word in words)
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return (numbers > 0 or of_split) and 2 * (names + numbers) >= len(words)
