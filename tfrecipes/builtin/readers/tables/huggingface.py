"""Reads the conventions of a Hugging Face image folder's `metadata` table.

`file_name` names a row's image, and `NAME_file_name` a further one. With an `s`, they are lists.
`objects` holds the row's boxes, as x, y, width and height in pixels.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from tfrecipes.base.nested import is_list_of_dicts, transpose
from tfrecipes.base.notes import note
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.builtin.readers.tables.columns import BoxColumns, size_columns
from tfrecipes.builtin.readers.tables.parsing import Table, TableRow
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records.features import Features, Floats

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_NAME = re.compile(r"(?:(?P<name>.+)_)?file_name(?P<list>s?)")
_OBJECTS, _BOX, _AREA = "objects", "objects/bbox", "objects/area"
_ANY_SIZE = (2**31, 2**31)  # of an image that every box fits, since none has been opened yet
_CLASS_MEMBERS = ("category", "categories", "label", "labels")  # its guides differ


class ImageColumns(NamedTuple):
    """A table with one column for each image of a row, and the names of those columns."""

    table: Table
    main: str
    others: tuple[str, ...]


def is_metadata(table: Table) -> bool:
    """Return whether `datasets` would take a table for the metadata of its folder's images."""
    return table.file.name in METADATA_FILES and any(map(_FILE_NAME.fullmatch, table.columns))


def has_objects(table: Table) -> bool:
    """Return whether a metadata table has boxes in the column `objects`."""
    return any("bbox" in _members(row.cells.get(_OBJECTS)) for row in table.rows)


def image_columns(table: Table, main: str | None, declared: Collection[str]) -> ImageColumns:
    """Name the columns of images as `datasets` does, and spread lists over `NAME#1` and so on.

    `main` is the user's choice of a main image. The `declared` further ones keep their names.
    """
    matches = (_FILE_NAME.fullmatch(column) for column in table.columns if column not in declared)
    by_column = {match[0]: match for match in matches if match}
    main = main or min(
        by_column, key=lambda c: (by_column[c]["name"] is not None, c != "file_name")
    )
    names = {}
    for column, match in by_column.items():
        name = match["name"] or f"image{match['list']}"
        names[column] = column if name in table.columns else name

    def one_cell_per_image(cells: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for column, cell in cells.items():
            if column not in by_column:
                yield column, cell
                continue
            files = list(cell) if isinstance(cell, list) else [cell]
            if column == main:
                yield main, files.pop(0) if files else None
            for index, file in enumerate(files):
                yield f"{names[column]}#{index}" if index else names[column], file

    rows = [row._replace(cells=dict(one_cell_per_image(row.cells))) for row in table.rows]
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    others = tuple(c for c in columns if c != main and c.partition("#")[0] in names.values())
    return ImageColumns(table._replace(columns=columns, rows=rows), main, others)


class ObjectRows(NamedTuple):
    """A table with a row for each box, and the columns of the boxes and of their classes."""

    table: Table
    boxes: BoxColumns
    label: str


def object_rows(table: Table, label: str | None, order: BoxOrder | None) -> ObjectRows:
    """Return a row for each member of `objects`, whose values are in the columns `objects/NAME`."""
    rows = [box_row for row in table.rows for box_row in _box_rows(row)]
    columns = list(dict.fromkeys(column for row in rows for column in row.cells))
    members = {c: c.removeprefix("objects/") for c in columns if c not in table.columns}
    table = table._replace(columns=list(dict.fromkeys([*columns, _BOX])), rows=rows)
    for column in members.keys() - {_BOX}:
        if any(isinstance(row.cells.get(column), list | dict) for row in rows):
            note(f"{column} has lists, which are kept as text, and do not follow a resize or crop")
    wanted = (f"objects/{name}" for name in ([label] if label else _CLASS_MEMBERS))
    label = next((column for column in wanted if column in members), label or "none")
    if not order and _are_corners(rows):
        note(
            f"{table.where}: its boxes were read as x, y, width and height, but their areas are "
            "those of corners; if they are corners, add reader.box_order=xyxy"
        )
    boxes = BoxColumns((_BOX,), order or "xywh", size_columns(table, ()), members)
    return ObjectRows(table, boxes, label)


def _are_corners(rows: list[TableRow]) -> bool:
    """Return whether the areas show that the boxes, one in each row, are xyxy and not xywh."""
    from tfrecipes.builtin.containers.foreign.boxes import infer_boxes  # slow to import

    records: list[Features] = []
    for row in sample_evenly(rows, 256):
        box, area = row.cells.get(_BOX), row.cells.get(_AREA)
        numbers: list[Any] = [*box, area] if isinstance(box, list) and len(box) == 4 else [None]
        if all(isinstance(number, int | float) and 0 <= number < 2**63 for number in numbers):
            records.append({_BOX: Floats(numbers[:4]), _AREA: Floats(numbers[4:])})
    spec = infer_boxes(_BOX, [(features, _ANY_SIZE) for features in records], None)
    return spec is not None and spec.order == "xyxy"


def _members(objects: Any) -> dict[str, Any]:
    """Return a cell's objects as a list of values for each member, however it is nested."""
    if is_list_of_dicts(objects):
        return transpose(objects)
    return objects if isinstance(objects, dict) else {}


def _box_rows(row: TableRow) -> Iterator[TableRow]:
    """Yield a copy of the row for each of its boxes, or one copy if it has none."""
    cells = dict(row.cells)
    members = _members(objects := cells.pop(_OBJECTS, None))
    lengths = {len(v) if isinstance(v, list) else -1 for v in members.values() if v is not None}
    error = row.error
    if len(lengths) > 1 or -1 in lengths or (objects and not members):
        error = error or "its objects must be lists with one value for each box"
    elif any(lengths) and not members.get("bbox"):
        error = error or "its objects have no bbox"
    if error or not any(lengths):
        yield TableRow(row.line, cells, error)
        return
    for index in range(lengths.pop()):
        box = {f"objects/{name}": v[index] for name, v in members.items() if v is not None}
        yield TableRow(row.line, cells | box)
