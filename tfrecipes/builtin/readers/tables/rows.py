"""Each row of the tables with its split and its image."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.listing import failed_item
from tfrecipes.builtin.readers.tables.columns import Roles, image_name, stated_split
from tfrecipes.builtin.readers.tables.parsing import Row, Table
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


class Located(NamedTuple):
    table: int  # its position
    row: Row
    split: str
    image: Entry | DataError


def locate(
    source: Input, tables: Sequence[Table], roles: Sequence[Roles], images: str | None
) -> list[Located]:
    finders: dict[str, ImageFinder] = {}
    found: list[Located] = []
    for position, (table, role) in enumerate(zip(tables, roles, strict=True)):
        folder = images or paths.parent(table.file.path)
        if folder not in finders:
            finders[folder] = ImageFinder.in_folder(folder)
        found += _located(source, position, table, role, finders[folder])
    used = {place_of(row.image) for row in found if isinstance(row.image, Entry)}
    spare = {place_of(e): e for finder in finders.values() for e in finder.images()}
    if names := [entry.name for place, entry in spare.items() if place not in used]:
        note(f"{count(len(names), 'image')} in no row of a table passed over, such as {names[0]}")
    return found


def _located(
    source: Input, position: int, table: Table, role: Roles, finder: ImageFinder
) -> Iterator[Located]:
    table_split = source.split_of(table.file)
    names_split = bool(paths.split_in(source.relative(table.file)))
    stated = [stated_split(row, role.split) for row in table.rows]
    wanted = [
        (image_name(row, role.image), split or table_split)
        for row, split in zip(table.rows, stated, strict=True)
    ]
    images = finder.find_all(wanted)
    for row, own, (name, split), image in zip(table.rows, stated, wanted, images, strict=True):
        if not name:
            image = DataError(row.fault or "it names no image")
        elif isinstance(image, Entry) and not (own or names_split):
            split = next(filter(None, map(paths.split_folder, image.name.split("/")[:-1])), split)
        yield Located(position, row, split, image)


def place_of(image: Entry) -> tuple[str, int]:
    return image.file.path, image.offset


def rejected(table: Table, found: Located, error: DataError) -> Item:
    return failed_item(f"row {found.row.line}", table.file, found.split, error)
