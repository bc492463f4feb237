"""Which files of an input are tables of its images."""

import re
from weakref import WeakKeyDictionary

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import TABLE_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.readers.common.entries import plain_entries
from tfrecipes.builtin.readers.common.evidence import files_with_suffix
from tfrecipes.builtin.readers.tables.box_columns import seems_to_hold_boxes
from tfrecipes.builtin.readers.tables.columns import column_for, image_name
from tfrecipes.builtin.readers.tables.lines import is_image_name, name_and_label
from tfrecipes.builtin.readers.tables.parsing import Table, read_table
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.text import decode_text, read_text

# These name images, but say nothing of them.
NOT_ANNOTATIONS = re.compile(r"rejects\.jsonl|.*submission.*", re.IGNORECASE)
_IMAGENET = re.compile(r"LOC_\w+\.csv", re.IGNORECASE)
_answers: WeakKeyDictionary[Input, str | None] = WeakKeyDictionary()  # three readers ask


def listed_by_table(source: Input) -> str | None:
    """`boxes` or `images`, by what a row stands for, if tables list the input's images."""
    if source not in _answers:
        _answers[source] = _listed(source)
    return _answers[source]


def _listed(source: Input) -> str | None:
    given = set(source.paths)
    files = _tables(source) + _lists(source)
    fits = any(file.path in given for file in files)
    stems, boxes = set(), False
    for file in files:
        try:
            table = read_table(file)
        except DataError:
            # If it names images, reading it will give the error again.
            words = re.split(r"[\s,;|\"']+", read_text(file))
            stems |= {_stem(word) for word in words if is_image_name(word)}
            continue
        if column := column_for(table, "image", None):
            stems |= {_stem(image_name(row, column)) for row in table.rows}
            boxes |= seems_to_hold_boxes(table)
    if stems and not fits:
        images = (entry.name for entry in plain_entries(source) if entry.is_image())
        first = next(images, None)  # with none, they lie elsewhere
        fits = first is None or _stem(first) in stems or not stems.isdisjoint(map(_stem, images))
    return ("boxes" if boxes else "images") if fits else None


def _stem(name: str) -> str:
    name = paths.name(name.replace("\\", "/")).casefold()
    return name.rpartition(".")[0] if is_image_name(name) else name


def read_tables(source: Input, image: str | None, encoding: str | None) -> list[Table]:
    given = set(source.paths)
    tables: list[Table] = []
    others: list[Table] = []
    for files in (_tables, _lists, _named):
        for file in files(source):
            table = read_table(file, encoding)
            # In a folder, a table that names no images is something else, such as its classes.
            wanted = file.path in given or column_for(table, "image", image)
            (tables if wanted else others).append(table)
        if tables:
            if others:
                note(
                    f"tables that name no images were passed over: {some(t.where for t in others)}"
                )
            return tables
    raise DataError(f"{source}: holds no table of images", "give the table as the input")


def _tables(source: Input) -> list[File]:
    given = set(source.paths)
    return [
        file
        for file in files_with_suffix(source, *TABLE_EXTENSIONS, ".gz", ".txt")
        if (file.path in given and _is_list(file))
        or (
            paths.suffix(file.path.removesuffix(".gz")) in TABLE_EXTENSIONS
            and (
                file.path in given
                or not (NOT_ANNOTATIONS.fullmatch(file.name) or _IMAGENET.fullmatch(file.name))
            )
        )
    ]


def _lists(source: Input) -> list[File]:
    """Those that lie in a folder. They count only where there is no table."""
    given = set(source.paths)
    return [
        file
        for file in files_with_suffix(source, ".txt")
        if file.path not in given and _is_list(file)
    ]


def _named(source: Input) -> list[File]:
    given = set(source.paths)
    return [file for file in source.files if file.path in given]


def _is_list(file: File) -> bool:
    """Whether a text file starts with an image's name and one word more."""
    if paths.suffix(file.path) != ".txt":
        return False
    try:
        lines = decode_text(file.read(0, 4096)).splitlines()
    except DataError as error:
        raise DataError(f"{paths.shown(file.path)}: {error.message}", error.hint) from error
    first = next((line.strip() for line in lines if line.strip() and line[:2] != "# "), "")
    cells = name_and_label(first) or re.split(r"\s*[\t;,]\s*", first)
    return len(cells) == 2 and is_image_name(cells[0]) and bool(re.fullmatch(r"[^\s,]+", cells[1]))
