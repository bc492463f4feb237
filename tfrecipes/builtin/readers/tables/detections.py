"""Gathers the rows of a table of boxes into one sample an image."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common.annotations import build_objects, orient_to_annotation
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.builtin.readers.common.listing import with_distinct_keys
from tfrecipes.builtin.readers.tables.box_columns import BoxColumns, marks_thousands, number
from tfrecipes.builtin.readers.tables.columns import (
    Roles,
    are_numbers,
    class_name,
    note_look_alikes,
)
from tfrecipes.builtin.readers.tables.kinds import is_missing, typer
from tfrecipes.builtin.readers.tables.parsing import Table
from tfrecipes.builtin.readers.tables.rows import Located, place_of, rejected
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import Corners
from tfrecipes.model.classes import ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.labels import number_classes, read_labels
from tfrecipes.model.records.features import Bytes, Feature, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item

_ONLY_CLASS = "object"
_RESERVED = ("label", "text", "area", "mask")  # a schema gives these a meaning of its own
_RELATIVE = 2  # coordinates up to this are fractions of the image, which boxes may overhang


class Detections(NamedTuple):
    name: str
    size: Size | None  # as the table states it
    relative: bool
    boxes: list[Corners]
    columns: dict[str, Any]  # a value for each box
    features: dict[str, Feature]

    def sample(self, data: bytes) -> Sample:
        image, size = orient_to_annotation(Image.from_bytes(data), self.size)
        objects = build_objects(self.boxes, (1, 1) if self.relative else size, self.columns)
        return Sample(image, self.name, features=self.features, objects=objects)


class _Marked(NamedTuple):
    """A row, once its cells are understood."""

    found: Located
    boxes: list[Corners]
    name: str
    size: Size | None
    error: DataError | None = None


def list_detections(
    tables: Sequence[Table],
    roles: Sequence[Roles],
    all_boxed: Sequence[BoxColumns | None],
    rows: Sequence[Located],
    supplied: str | None,
) -> Listing:
    european = [
        bool(b and marks_thousands(t, b.names + b.size))
        for t, b in zip(tables, all_boxed, strict=True)
    ]
    marked = [_marked(r, roles[r.table], all_boxed[r.table], european[r.table]) for r in rows]
    of_table: dict[int, list[Corners]] = defaultdict(list)
    of_image = defaultdict(list)
    for row in marked:
        found = row.found
        of_table[found.table] += row.boxes
        place = (
            place_of(found.image)
            if isinstance(found.image, Entry)
            else (found.table, found.row.line)
        )
        of_image[found.split, place].append(row)
    relative = [_are_relative(table, of_table[i]) for i, table in enumerate(tables)]
    labels, numbers = _numbered({row.name for row in marked if row.boxes}, supplied)
    others = dict.fromkeys(
        column
        for table, role, boxed in zip(tables, roles, all_boxed, strict=True)
        for column in table.columns
        if column not in (*role, *(boxed.names + boxed.size if boxed else ()))
    )
    of_images, of_boxes = _typers(list(others), list(of_image.values()), tables)

    def item(group: list[_Marked]) -> Item:
        first = group[0].found
        for row in group:
            if error := row.error or _disagreement(row, group[0], relative):
                return rejected(tables[row.found.table], row.found, error)
        assert isinstance(first.image, Entry)
        each = [row for row in group for _ in row.boxes]
        found = [numbers[row.name] for row in each]
        columns: dict[str, Any] = {
            "label": Ints(found),
            "text": Bytes(to_bytes(labels[label]) for label in found),
        }
        for column, as_column in of_boxes.items():
            key = f"{column}_original" if column in _RESERVED else column
            columns[key] = as_column([row.found.row.cells.get(column) for row in each])
        features = {column: kind(first.row.cells.get(column)) for column, kind in of_images.items()}
        boxes = [box for row in group for box in row.boxes]
        size = next((row.size for row in group if row.size), None)
        data = Detections(first.image.name, size, relative[first.table], boxes, columns, features)
        return first.image.item(first.split, data=data)

    return Listing(with_distinct_keys(list(map(item, of_image.values()))), labels)


def _marked(found: Located, role: Roles, boxed: BoxColumns | None, european: bool) -> _Marked:
    row, boxes, name, size = found.row, [], "", None
    missing = found.image if isinstance(found.image, DataError) else None
    try:
        if row.fault:
            raise DataError(row.fault)
        if boxed:
            name = class_name(row.cells.get(role.label)) if role.label else _ONLY_CLASS
            if (given := boxed.boxes(row, european)) and not name:
                raise DataError("its box has no class")
            boxes = given
            cells = {column: row.cells.get(column) for column in boxed.size}
            if cells and not any(map(is_missing, cells.values())):
                width, height = (round(number(v, k, european)) for k, v in cells.items())
                size = (height, width) if min(height, width) > 0 else None
    except DataError as error:
        return _Marked(found, boxes, name, size, missing or error)
    return _Marked(found, boxes, name, size, missing)


def _disagreement(row: _Marked, first: _Marked, relative: list[bool]) -> DataError | None:
    line = first.found.row.line
    if row.size and first.size and row.size != first.size:
        return DataError(f"it gives the image another size than row {line} does")
    if relative[row.found.table] != relative[first.found.table] or (
        relative[row.found.table] and any(max(box) > _RELATIVE for box in row.boxes)
    ):
        return DataError("some boxes are in pixels, and others run from 0 to 1")
    return None


def _are_relative(table: Table, boxes: list[Corners]) -> bool:
    if 2 * sum(x2 < x1 or y2 < y1 for x1, y1, x2, y2 in boxes) > max(len(boxes), 2):
        hint = "say what their numbers are, as with reader.box_order=xywh"
        raise ConfigError(f"{table.where}: most of its boxes end before they begin", hint)
    # Tables in pixels mark an image that shows nothing by 0,0,0,0 or 0,0,1,1.
    fractions = sum(max(box) <= _RELATIVE and any(side % 1 for side in box) for box in boxes)
    return fractions >= sum(max(box) > _RELATIVE for box in boxes)


def _numbered(names: set[str], supplied: str | None) -> tuple[dict[int, str], dict[str, int]]:
    """The classes, and the number for each cell. They start at 1, since 0 is the background."""
    if not are_numbers(names) or "-1" in names:
        note_look_alikes(names)
        classes = number_classes(names, supplied, 1)
        return classes, classes.numbers_by_name()
    known = read_labels(supplied) if supplied else {}
    if names <= set(known.values()):
        return known, ClassMap(known).numbers_by_name()
    known = {int(name): name for name in names} | known
    if shift := int(0 in known):
        note("the classes count from 0, which is the background, so each label is its class plus 1")
    labels = {label + shift: name for label, name in sorted(known.items())}
    return labels, {name: int(name) + shift for name in names}


def _typers(
    columns: list[str], groups: list[list[_Marked]], tables: Sequence[Table]
) -> tuple[dict[str, Callable[[Any], Feature]], dict[str, Callable[[list[Any]], Any]]]:
    """A column belongs to the image if its rows always agree, and otherwise to each box."""
    european = any(table.delimiter == ";" for table in tables)
    of_images, of_boxes = {}, {}
    for column in columns:
        cells = [[row.found.row.cells.get(column) for row in group] for group in groups]
        kind = typer(column, [cell for group in cells for cell in group], european)
        if all(cell == group[0] for group in cells for cell in group):
            of_images[column] = kind
        else:
            given = (r.found.row.cells.get(column) for group in groups for r in group if r.boxes)
            of_boxes[column] = _joiner(kind, all(len(kind(cell) or ()) == 1 for cell in given))
    return of_images, of_boxes


def _joiner(kind: Callable[[Any], Any], one_each: bool) -> Callable[[list[Any]], Any]:
    """A gap would put the values out of step with the boxes, so a column with gaps is text."""
    if one_each:
        return lambda cells: type(kind(None))(kind(cell)[0] for cell in cells)
    return lambda cells: Bytes(to_bytes("" if cell is None else str(cell)) for cell in cells)
