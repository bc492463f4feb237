"""Finds annotation files among images, by what they say about those images."""

import re
from collections.abc import Iterator
from itertools import islice

from tfrecipes.base.errors import DataError
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common.entries import Entry, plain_entries
from tfrecipes.builtin.readers.folders.contents import NameSet
from tfrecipes.builtin.readers.tables.finding import NOT_ANNOTATIONS
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.text import decode_text

_TEXT = {".xml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".yaml", ".yml", ".txt"}
_SEALED = {".mat", ".xls", ".xlsx", ".ods", ".pkl", ".h5"}  # only their names can be judged
_WORD = re.compile(r"[\w.-]+")
_NUMBER = re.compile(r"-?[\d.]+")
# A name that is no word and no plain number, so that it does not occur by chance.
_ID = re.compile(r"0\d\d+|(?=.*\d)(?=.*[^\W\d]).+")


def refuse_unread_annotations(source: Input) -> None:
    if source.suffixes.keys().isdisjoint(_TEXT | _SEALED):
        return
    images = NameSet(_names_of_images(source))
    candidates = (
        entry
        for entry in plain_entries(source)
        if (paths.suffix(entry.name) in _TEXT or paths.suffix(entry.name) in _SEALED)
        and not NOT_ANNOTATIONS.fullmatch(entry.file.name)
    )
    if found := list(islice((e for e in candidates if _annotates(e, images)), 4)):
        names = some(entry.where() for entry in found[:3]) + " and more" * (len(found) > 3)
        raise DataError(
            f"{names}: annotations of these images, in a form that no reader knows",
            "export them as COCO, Pascal VOC, YOLO or a table; "
            "or add reader=image_folder to convert the images without them",
        )


def _names_of_images(source: Input) -> Iterator[str]:
    for entry in plain_entries(source):
        if entry.is_image():
            name = paths.name(entry.name).lower()
            stem = name.rpartition(".")[0] or name
            yield f"/{stem}"  # as a file beside it would be called
            yield from _WORD.findall(name)[-1:]
            if _ID.fullmatch(stem):
                yield stem


def _annotates(entry: Entry, images: NameSet) -> bool:
    stem, ending = paths.stem(entry.name).lower(), paths.suffix(entry.name)
    if any(images.holds([f"/{stem}", stem])):
        return True
    if ending in _SEALED:
        return bool(re.search("anno|label", entry.name.lower()))
    try:
        text = decode_text(entry.file.read(0, entry.file.size)).lower()
    except DataError as error:
        raise DataError(f"{entry.where()}: {error.message}", error.hint) from error
    if ending == ".txt" and not _is_listing(text, bool(paths.split_in(stem))):
        return False
    words = (match[0] for match in _WORD.finditer(text))
    while chunk := list(islice(words, 4096)):
        if any(images.holds(chunk)):
            return True
    return False


def _is_listing(text: str, of_split: bool) -> bool:
    """Rows of names and numbers, unlike a licence that credits each photo, or checksums."""
    words = [word for word in re.split(r"[\s,;]+", text) if word]
    names = sum(paths.suffix(word) in SUFFIXES for word in words)
    numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words)
    return (numbers > 0 or of_split) and 2 * (names + numbers) >= len(words)
