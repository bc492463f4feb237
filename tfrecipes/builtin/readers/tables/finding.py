"""Finds the tables among an input's files, and the images that their rows name."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.file_names import ROW_FILE_EXTENSIONS, TABLE_EXTENSIONS
from tfrecipes.base.notes import note, warn_or_stop
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common.evidence import files_with_suffix
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.input_files import InputFile, files_in
from tfrecipes.builtin.readers.common.listing import failed_item
from tfrecipes.builtin.readers.common.unannotated import unannotated_splits
from tfrecipes.builtin.readers.tables.binary import BINARY_TABLES
from tfrecipes.builtin.readers.tables.columns import ColumnRoles, detect_boxes, find_image_column
from tfrecipes.builtin.readers.tables.dialects import split_name_and_label
from tfrecipes.builtin.readers.tables.huggingface import METADATA_FILES, has_objects, is_metadata
from tfrecipes.builtin.readers.tables.parsing import (
    Table,
    TableRow,
    normalize_column_name,
    read_table,
    stream_table,
    table_extension,
)
from tfrecipes.builtin.rows.text import is_image_name, note_merged_splits, parse_split
from tfrecipes.imaging.formats import without_image_extension
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import decode_text, read_text

# Files that list images without annotating them.
NOT_ANNOTATIONS = re.compile(r"rejects\.jsonl|.*submission.*", re.IGNORECASE)
_IMAGENET_TABLE = re.compile(r"LOC_\w+\.csv", re.IGNORECASE)
_row_kinds: WeakKeyDictionary[Input, str | None] = WeakKeyDictionary()  # shared by three readers


def table_row_kind(source: Input) -> str | None:
    """Return what table rows describe, `images` or `boxes`, or None if no table lists images."""
    if source not in _row_kinds:
        _row_kinds[source] = _detect_row_kind(source)
    return _row_kinds[source]


def has_metadata(source: Input) -> bool:
    """Return whether the input is a Hugging Face image folder, whose folders are no classes."""
    return any(_metadata_files(source))


def _metadata_files(source: Input) -> Iterator[File]:
    for file in files_with_suffix(source, *map(paths.suffix, METADATA_FILES)):
        if file.name in METADATA_FILES:
            with suppress(DataError):  # `read_tables` raises it again
                if is_metadata(Table(file, stream_table(file).columns, [])):
                    yield file


def _detect_row_kind(source: Input) -> str | None:
    if metadata := list(map(read_table, _metadata_files(source))):
        return "boxes" if any(has_objects(t) or detect_boxes(t) for t in metadata) else "images"
    files = _table_files(source) + _label_list_files(source)
    stems, has_boxes = set(), False
    for file in files:
        try:
            table = read_table(file)
        except DataError:
            if paths.suffix(file.path) in BINARY_TABLES:
                raise
            # If it names images, reading it will raise the error again.
            words = re.split(r"[\s,;|\"']+", read_text(file))
            stems |= {_image_match_key(word) for word in words if is_image_name(word)}
            continue
        if column := find_image_column(table, None):
            stems |= {_image_match_key(row.text(column)) for row in table.rows}
            has_boxes |= detect_boxes(table) is not None
    lists_images = not set(source.paths).isdisjoint(file.path for file in files)
    if stems and not lists_images:
        images = (entry.name for entry in files_in(source) if entry.is_image())
        first = next(images, None)  # None: the images are outside the input
        lists_images = (
            first is None
            or _image_match_key(first) in stems
            or not stems.isdisjoint(map(_image_match_key, images))
        )
    return ("boxes" if has_boxes else "images") if lists_images else None


def _image_match_key(name: str) -> str:
    name = paths.name(name.replace("\\", "/")).casefold()
    return without_image_extension(name)


def read_tables(source: Input, image_column: str | None, encoding: str | None) -> list[Table]:
    """Return the tables that list images: CSV or JSON Lines, else label lists, else given files."""
    given = set(source.paths)
    tables: list[Table] = []
    ignored: list[str] = []
    for find_files in (_table_files, _label_list_files, _given_files):
        for file in find_files(source):
            table = read_table(file, encoding)
            # In a folder, a table that names no images is something else, such as its classes.
            if file.path in given or is_metadata(table) or find_image_column(table, image_column):
                tables.append(table)
            else:
                ignored.append(table.where)
        if tables:
            if ignored:
                note(f"tables with no known image column were ignored: {first_few(ignored)}")
            return tables
    raise DataError(f"{source}: holds no table of images", "give the table as the input")


def _table_files(source: Input) -> list[File]:
    given = set(source.paths)

    def is_table(file: File) -> bool:
        has_extension = table_extension(file.path) in TABLE_EXTENSIONS
        if file.path in given:
            return has_extension or paths.suffix(file.path) == ".parquet" or _is_label_list(file)
        is_other = NOT_ANNOTATIONS.fullmatch(file.name) or _IMAGENET_TABLE.fullmatch(file.name)
        return (has_extension and not is_other) or file.name in METADATA_FILES

    files = files_with_suffix(source, *ROW_FILE_EXTENSIONS, ".gz")
    return list(filter(is_table, files))


def _label_list_files(source: Input) -> list[File]:
    """Return the .txt files in the input's folders whose lines are an image name and a label."""
    given = set(source.paths)
    return [
        file
        for file in files_with_suffix(source, ".txt")
        if file.path not in given and _is_label_list(file)
    ]


def _given_files(source: Input) -> list[File]:
    given = set(source.paths)
    return [file for file in source.files if file.path in given]


def _is_label_list(file: File) -> bool:
    """Return whether a text file starts with an image's name and one more word."""
    if paths.suffix(file.path) != ".txt":
        return False
    with error_context(paths.shown(file.path)):
        lines = decode_text(file.read(0, 4096)).splitlines()
    first = next((line.strip() for line in lines if line.strip() and line[:2] != "# "), "")
    cells = split_name_and_label(first) or re.split(r"\s*[\t;,]\s*", first)
    return len(cells) == 2 and is_image_name(cells[0]) and bool(re.fullmatch(r"[^\s,]+", cells[1]))


class WithOthers(NamedTuple):
    """The item data of a row with several images. Its class name is part of the item's stamp."""

    data: Any
    others: dict[str, InputFile]  # by column


class ImageRow(NamedTuple):
    """A row of a table, with its split and the files that it names."""

    table: Table
    roles: ColumnRoles
    row: TableRow
    split: str
    image: InputFile | None  # None if it was not found
    others: dict[str, InputFile]  # further images, by column
    error: DataError | None

    def item(self, label: int | None, data: Any) -> Item:
        """Return the item of a row that has no error."""
        assert self.image is not None
        data = WithOthers(data, self.others) if self.others else data
        return self.image.item(self.split, label, data)

    def failed_item(self, error: DataError) -> Item:
        return failed_item(f"row {self.row.line}", self.table.file, self.split, error)


def find_images(
    source: Input, tables: Sequence[Table], roles: Sequence[ColumnRoles], folder: str | None
) -> list[ImageRow]:
    """Return every row with its images, from `folder` or else from below its table."""
    finders: dict[str, ImageFinder] = {}
    rows: list[ImageRow] = []
    for table, table_roles in zip(tables, roles, strict=True):
        root = folder or paths.parent(table.file.path)
        if root not in finders:
            finders[root] = ImageFinder.in_folder(root)
        rows += _image_rows(source, table, table_roles, finders[root])
    _check_tables_have_same_columns(source, tables)
    stated = {(r.row.text(r.roles.split), r.split) for r in rows if r.roles.split}
    note_merged_splits({text: split for text, split in sorted(stated) if text})
    files = (row.image.file for row in rows if row.image)
    for image, split in unannotated_splits(source, {row.split for row in rows}, files):
        rows.append(ImageRow(tables[0], roles[0], TableRow(0, {}, ""), split, image, {}, None))
    used = {e.location() for row in rows for e in (row.image, *row.others.values()) if e}
    images = {e.location(): e for finder in finders.values() for e in finder.images()}
    if unused := [image.name for location, image in images.items() if location not in used]:
        note(
            f"{count(len(unused), 'image')} in no row of a table skipped, such as {unused[0]}; "
            "reader=pattern keeps them, given the table's columns in reader.optional"
        )
        _check_columns_of_images(tables, roles, unused)
    return rows


def _check_columns_of_images(
    tables: Sequence[Table], roles: Sequence[ColumnRoles], unused: Sequence[str]
) -> None:
    """Warn if a feature column mostly names image files that would not be stored."""
    names = set(map(paths.name, unused))
    for table, table_roles in zip(tables, roles, strict=True):
        rows = sample_evenly(table.rows, 64)
        for column in feature_columns([table], [table_roles]):
            cells = [
                name
                for row in rows
                if (name := paths.name(row.text(column).replace("\\", "/"))) in names
                and row.text(table_roles.image) not in row.text(column)
            ]
            if 2 * len(cells) > len(rows):
                warn_or_stop(
                    f"the column {column} of {table.where} names images that would not be stored "
                    f"('reader.others=[{column}]' stores them)"
                )


def _check_tables_have_same_columns(source: Input, tables: Sequence[Table]) -> None:
    """Warn if tables have different columns, unless one split merely lacks some of another's."""
    kinds = {
        (source.split_of(t.file), frozenset(map(normalize_column_name, t.columns))): t
        for t in tables
    }
    for ((split, columns), one), ((other_split, others), other) in combinations(kinds.items(), 2):
        if split == other_split or not (columns <= others or others <= columns):
            warn_or_stop(
                f"{one.where} and {other.where} have different columns "
                f"({first_few(sorted(columns ^ others), 4)}), but their rows are read as one table"
            )
            return


def _image_rows(
    source: Input, table: Table, roles: ColumnRoles, finder: ImageFinder
) -> Iterator[ImageRow]:
    table_split = source.split_of(table.file)
    is_named_for_split = bool(paths.split_in(source.relative(table.file)))
    split_cells = (row.text(roles.split or "") for row in table.rows)
    stated = [cell and parse_split(cell, roles.split) for cell in split_cells]
    splits = [split or table_split for split in stated]

    def find(column: str) -> list[InputFile | DataError]:
        names = (row.text(column) for row in table.rows)
        return finder.find_all(list(zip(names, splits, strict=True)))

    results = {column: find(column) for column in (roles.image, *roles.others)}
    for i, row in enumerate(table.rows):
        images, split = {}, splits[i]
        error = DataError(row.error) if row.error else None
        if not row.text(roles.image):
            error = error or DataError("it names no image")
        for column in filter(row.text, results):  # a further image may be left out
            if isinstance(result := results[column][i], DataError):
                error = error or result
            else:
                images[column] = result
        image = images.pop(roles.image, None)
        if image and not (stated[i] or is_named_for_split):
            split = next(filter(None, map(paths.split_folder, image.name.split("/")[:-1])), split)
        yield ImageRow(table, roles, row, split, image, images, error)


def feature_columns(tables: Sequence[Table], roles: Sequence[ColumnRoles]) -> list[str]:
    """Return the columns that have no role in their table, each once."""
    pairs = zip(tables, roles, strict=True)
    return list(dict.fromkeys(c for table, r in pairs for c in table.columns if c not in r.columns))
