"""Gathers the rows of a table of boxes into one sample for each image."""

import contextlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.readers.common.annotations import build_objects, orient_to_annotation
from tfrecipes.builtin.readers.common.listing import with_distinct_keys
from tfrecipes.builtin.readers.common.plausibility import inspect_boxes
from tfrecipes.builtin.readers.tables.columns import BoxColumns
from tfrecipes.builtin.readers.tables.finding import ImageRow
from tfrecipes.builtin.readers.tables.parsing import TableRow
from tfrecipes.builtin.rows.cells import AMBIGUOUS_COMMA, AMBIGUOUS_POINT, is_missing_cell
from tfrecipes.builtin.rows.samples import RowScanner, make_sample
from tfrecipes.builtin.rows.text import normalize_label, number_box_classes
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import Size
from tfrecipes.model.boxes import MAX_RELATIVE, Corners, box_to_corners
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Features, Ints
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.item import Item

_ONLY_CLASS = "object"
_AREA = "area"
_RESERVED_COLUMNS = ("label", "text", _AREA, "mask")  # schemas give these a meaning


class Detections(NamedTuple):
    """One image's boxes and features, as item data. The field order is part of the item's stamp."""

    name: str
    size: Size | None  # as the table states it
    relative: bool
    boxes: list[Corners]
    columns: dict[str, Any]  # a value for each box
    features: Features

    def sample(self, image: Image, others: Mapping[str, Image | bytes]) -> Sample:
        image, size = orient_to_annotation(image, self.size)
        sample = make_sample(image, self.name, None, None, self.features, others=others)
        columns = dict(self.columns)
        areas = columns.pop(_AREA, None)
        sample.objects = build_objects(
            self.boxes, (1, 1) if self.relative else size, columns, areas
        )
        return sample


class _BoxRow(NamedTuple):
    """A row whose cells have been parsed."""

    source: ImageRow
    features: Features
    boxes: list[Corners]
    class_name: str
    size: Size | None
    error: DataError | None


def list_detections(
    image_rows: Sequence[ImageRow], features: Sequence[Features], labels_path: str | None
) -> Listing:
    """Return an item for each image, given each row and the features of its other columns."""
    ambiguous_points = _tables_with_thousands(image_rows)
    by_table: dict[str, list[Corners]] = defaultdict(list)
    by_image: dict[object, list[_BoxRow]] = defaultdict(list)
    scanner = RowScanner()
    for source, row_features in zip(image_rows, features, strict=True):
        scanner.add(None, row_features)
        path = source.table.file.path
        row = _parse_row(source, row_features, path in ambiguous_points)
        by_table[path] += row.boxes
        image = source.image.location() if source.image else (path, source.row.line)
        by_image[source.split, image].append(row)
    scanner.finish()
    groups = list(by_image.values())
    relative = {path: _are_relative(path, boxes) for path, boxes in by_table.items()}
    class_names = {row.class_name for rows in groups for row in rows if row.boxes}
    classes, numbers = number_box_classes(class_names, labels_path)
    box_columns = filter(None, (row.roles.boxes for row in image_rows))
    members = {column: name for boxes in box_columns for column, name in boxes.members.items()}
    per_box = _per_box_columns(groups, members)

    def item(rows: list[_BoxRow]) -> Item:
        for row in rows:
            if error := row.error or _conflict_error(row, rows[0], relative):
                return row.source.failed_item(error)
        first, box_rows = rows[0].source, [row for row in rows for _ in row.boxes]
        labels = Ints(numbers[row.class_name] for row in box_rows)
        columns = {"label": labels, "text": Bytes(to_bytes(classes[label]) for label in labels)}
        for column, has_gaps in per_box.items():
            key = members.get(column, column)
            is_area = members.get(column) == _AREA and type(rows[0].features[column]) is not Bytes
            if key in _RESERVED_COLUMNS and not (is_area and not has_gaps):
                key += "_original"
            if has_gaps:  # which would put the values out of step with the boxes
                columns[key] = Bytes(to_bytes(row.source.row.text(column)) for row in box_rows)
            else:
                values: list[Any] = [row.features[column] for row in box_rows]
                kind: Any = type(rows[0].features[column])
                columns[key] = kind(value for (value,) in values)
        assert first.image is not None
        detections = Detections(
            name=first.image.name,
            size=next((row.size for row in rows if row.size), None),
            relative=relative[first.table.file.path],
            boxes=[box for row in rows for box in row.boxes],
            columns=columns,
            features={key: value for key, value in rows[0].features.items() if key not in per_box},
        )
        return first.item(None, detections)

    return Listing(with_distinct_keys(list(map(item, groups))), classes)


def _per_box_columns(groups: list[list[_BoxRow]], known: Container[str]) -> dict[str, bool]:
    """Return `{column: has gaps}` for the columns whose values vary between an image's rows."""
    return {
        column: any(len(row.features[column] or ()) != 1 for g in groups for row in g if row.boxes)
        for column in groups[0][0].features
        if column in known
        or any(
            row.source.row.cells.get(column) != first.source.row.cells.get(column)
            for first, *rest in groups
            for row in rest
        )
    }


def _conflict_error(row: _BoxRow, first: _BoxRow, relative: Mapping[str, bool]) -> DataError | None:
    """Return the error of a row that contradicts its table, or the first row of its image."""
    line = first.source.row.line
    if row.size and first.size and row.size != first.size:
        return DataError(f"it gives the image another size than row {line} does")
    if row.source.others != first.source.others:
        return DataError(f"it names other further images than row {line} does")
    is_relative = relative[row.source.table.file.path]
    has_pixels = is_relative and any(max(box) > MAX_RELATIVE for box in row.boxes)
    if has_pixels or is_relative != relative[first.source.table.file.path]:
        return DataError("some boxes are in pixels, and others run from 0 to 1")
    return None


def _are_relative(path: str, boxes: list[Corners]) -> bool:
    """Return whether most of a table's boxes run from 0 to 1. Raises if most are inverted."""
    are_relative, fault = inspect_boxes(boxes)
    if fault:
        hint = "say what their numbers are, as with reader.box_order=xywh"
        raise ConfigError(f"{paths.shown(path)}: {fault}", hint)
    return are_relative


def _parse_row(source: ImageRow, features: Features, ambiguous_points: bool) -> _BoxRow:
    row, roles = source.row, source.roles
    boxes, class_name, size, error = [], "", None, source.error
    if roles.boxes and not row.error:
        try:
            class_name = normalize_label(row.cells.get(roles.label)) if roles.label else _ONLY_CLASS
            parsed = _parse_boxes(row, roles.boxes, ambiguous_points)
            if parsed and not class_name:
                raise DataError("its box has no class")
            boxes = parsed
            size = _parse_size(row, roles.boxes.size, ambiguous_points)
        except DataError as bad_cell:
            error = error or bad_cell
    return _BoxRow(source, features, boxes, class_name, size, error)


def _parse_boxes(row: TableRow, columns: BoxColumns, ambiguous_points: bool) -> list[Corners]:
    """Return the corners of a row's boxes, in the table's units. Empty cells give no box."""
    cells = [row.cells.get(name) for name in columns.names]
    if all(map(is_missing_cell, cells)):
        return []
    if len(cells) == 1:
        numbers = _parse_number_list(cells[0], columns.names[0])
    else:
        numbers = [_parse_number(row.text(name), name, ambiguous_points) for name in columns.names]
    return [box_to_corners(numbers[i : i + 4], columns.order) for i in range(0, len(numbers), 4)]


def _parse_size(row: TableRow, columns: tuple[str, ...], ambiguous_points: bool) -> Size | None:
    if not columns or any(is_missing_cell(row.cells.get(column)) for column in columns):
        return None
    width, height = (round(_parse_number(row.text(c), c, ambiguous_points)) for c in columns)
    return (height, width) if min(height, width) > 0 else None


def _parse_number(text: str, column: str, ambiguous_points: bool = False) -> float:
    """Parse a coordinate. With `ambiguous_points`, a point before 3 digits may mark thousands."""
    if (AMBIGUOUS_POINT if ambiguous_points else AMBIGUOUS_COMMA).fullmatch(text):
        raise DataError(f"{column} is {text}, which could be a decimal or thousands")
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise DataError(f"{column} is {text or 'empty'}, not a number")


def _parse_number_list(cell: Any, column: str) -> list[float]:
    """Parse a cell that holds one box, or a list of them."""
    text = cell if isinstance(cell, str) else json.dumps(cell)
    words = re.findall(r"[^\s,;\[\]()]+", text)
    boxes = re.findall(r"[\[(]([^\[\]()]*)[\])]", text) or [text]
    lengths = {len(re.findall(r"[^\s,;]+", box)) for box in boxes}
    # Eight numbers in a row may be one outline, or four with decimal commas.
    if words and (lengths != {4} or len(words) != 4 * len(boxes)):
        raise DataError(f"{column} is {text[:60]}, not four numbers")
    return [_parse_number(word, column) for word in words]


def _tables_with_thousands(rows: Sequence[ImageRow]) -> set[str]:
    """Return the paths of the tables in whose coordinates every point may mark thousands: 1.024."""
    with_semicolons, with_decimals = set(), set()
    for source in rows:
        if source.roles.boxes and source.table.delimiter == ";":
            with_semicolons.add(path := source.table.file.path)
            cells = map(source.row.text, source.roles.boxes.columns)
            if any("." in cell and not AMBIGUOUS_POINT.fullmatch(cell) for cell in cells):
                with_decimals.add(path)
    return with_semicolons - with_decimals
