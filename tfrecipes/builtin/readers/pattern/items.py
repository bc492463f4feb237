"""Turns the joined columns of samples into items, through the code that reads tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice, repeat
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import failed_item
from tfrecipes.builtin.readers.pattern.joining import MultiRow
from tfrecipes.builtin.readers.tables.binary import Columns
from tfrecipes.builtin.readers.tables.boxes import Detections, list_detections
from tfrecipes.builtin.readers.tables.columns import BoxColumns, ColumnRoles
from tfrecipes.builtin.readers.tables.finding import ImageRow
from tfrecipes.builtin.readers.tables.parsing import Table, TableRow
from tfrecipes.builtin.rows.cells import is_missing_cell, parse_column, parse_rows
from tfrecipes.builtin.rows.text import normalize_label, parse_labels
from tfrecipes.builtin.rows.values import note_rounded_column
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.records.features import Bytes, Floats
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.storage.item import Item

_HEAD_CELLS = 1024


class Attachments(NamedTuple):
    """What an item holds beside its class name and features. The order is part of its stamp."""

    masks: dict[str, InputFile]
    colours: Mapping[int, int]
    others: dict[str, InputFile]
    detections: Detections | None
    label_keys: tuple[str, ...]


class Annotations(NamedTuple):
    """The classes of a dataset, and each sample's labels and boxes."""

    classes: Mapping[int, str]
    labels: Iterable[int | None]
    label_keys: tuple[str, ...] = ()  # as in `Sample`
    label_features: Columns = {}  # noqa: RUF012 (never changed)
    detections: Sequence[Detections | None] = ()


def parse_image_labels(
    cells: list[Any],
    column: str,
    labels_path: str | None,
    separator: str | None,
    ambiguous_points: bool,
) -> Annotations:
    """Return the classes and labels of samples that have no boxes."""
    if all(len(set(map(repr, cell))) == 1 for cell in cells if type(cell) is MultiRow):
        cells = [cell[0] if type(cell) is MultiRow else cell for cell in cells]  # repeated rows
    else:
        cells = [list(cell) if type(cell) is MultiRow else cell for cell in cells]
    is_scalar = separator is None and set(map(type, cells)) <= {str, int, type(None)}
    counts = Counter(cells if is_scalar else ())
    parsed = parse_labels(
        list(counts) or cells,
        labels_path,
        column=column,
        separator=separator,
        ambiguous_points=ambiguous_points,
        repeats=list(counts.values()),
    )
    positions: Sequence[int] = range(len(cells))
    if is_scalar:
        position_of = {cell: position for position, cell in enumerate(counts)}
        positions = [position_of[cell] for cell in cells]
    labels = list(map(parsed.labels.__getitem__, positions))
    if unlabelled := labels.count(UNLABELLED):
        note(f"{count(unlabelled, 'image')} with no label got the label {UNLABELLED}")
    features = {key: [parsed.features[p][key] for p in positions] for key in parsed.label_keys}
    return Annotations(parsed.classes, labels, parsed.label_keys, features)


def parse_boxes(
    images: list[InputFile],
    columns: Columns,
    table: Table,
    boxes: BoxColumns,
    label: str | None,
    labels_path: str | None,
) -> tuple[Annotations, dict[int, DataError]]:
    """Return the samples' boxes as `box_table` reads them, and the errors by position.

    `columns` has the boxes, their labels, and whatever else may have a value for each box. A label
    that is not one of `MultiRow` is the class of the image too.
    """
    roles, rows = ColumnRoles("", label, None, (), boxes), []
    for position, image in enumerate(images):
        cells = {name: column[position] for name, column in columns.items()}
        lists = {name: cell for name, cell in cells.items() if type(cell) is MultiRow}
        for number in range(max(map(len, lists.values()), default=0) or 1):
            values = {name: cell[number] if cell else None for name, cell in lists.items()}
            # Each sample is a split of its own, so that two links to one file stay two samples.
            row = TableRow(number + 1, cells | values)
            rows.append(ImageRow(table, roles, row, str(position), image, {}, None))
    names = [name for name in columns if name not in roles.columns]
    features = parse_rows([r.row.cells for r in rows], names, table.delimiter == ";")
    listing = list_detections(rows, features, labels_path)
    detections: list[Detections | None] = []
    errors = {}
    for position, item in enumerate(listing.items):
        if isinstance(item.data, DataError):
            errors[position] = item.data.at(f"{item.key.partition(' (')[0]} of its boxes")
        detections.append(None if position in errors else input_files.data_of(item))
    classes = ClassMap(listing.labels)
    labels = _image_classes(columns[label], detections, classes) if label else None
    return Annotations(classes, labels or repeat(None), detections=detections), errors


def _image_classes(
    cells: list[Any], detections: list[Detections | None], classes: ClassMap
) -> list[int | None] | None:
    """Return each image's class number, or None if only boxes have classes. Adds to `classes`."""
    names = ["" if type(cell) is MultiRow else normalize_label(cell) for cell in cells]
    if not any(names):
        return None
    numbers = classes.numbers_by_name() | {"": UNLABELLED}
    for name, boxes in zip(names, detections, strict=True):
        if name and boxes and boxes.boxes:
            numbers[name] = boxes.columns["label"][0]
    for name in sorted(set(names) - numbers.keys()):  # such as `background`, which has no boxes
        numbers[name] = classes.add(name, first=1)
    return [numbers[name] for name in names]


def parse_feature(name: str, cells: list[Any], ambiguous_points: bool) -> list[Any]:
    """Return each sample's value for a column, typed as a table's is.

    One value is given as a plain number or text, which is far quicker to store and to hash.
    """
    types = set(map(type, cells))
    if types == {str} and name != CAPTION and _starts_with_text(name, cells, ambiguous_points):
        return cells
    lists = list(map(_cells_of_rows, cells))
    features: list[Any] = parse_column(name, list(chain.from_iterable(lists)), ambiguous_points)
    kind: Any = type(features[0]) if features else Bytes
    if kind is Floats:
        note_rounded_column(name, list(chain.from_iterable(features)))
    rest = iter(features)
    values = (list(chain.from_iterable(islice(rest, len(members)))) for members in lists)
    return [members[0] if len(members) == 1 else kind(members) for members in values]


def _cells_of_rows(cell: Any) -> list[Any]:
    """Return the cell of each row that was joined to a sample."""
    if type(cell) is MultiRow:
        return cell
    return [] if cell is None else [cell]


def _starts_with_text(name: str, cells: list[str], ambiguous_points: bool) -> bool:
    """Return whether the first cells already show that a column is text, with nothing to report."""
    head = cells[:_HEAD_CELLS]
    with collecting() as notes:
        is_text = type(parse_column(name, head, ambiguous_points)[0]) is Bytes
    return is_text and not notes and not all(map(is_missing_cell, head))


def make_items(
    images: Iterable[InputFile],
    splits: list[str],
    annotations: Annotations,
    features: Columns,
    masks: Columns,
    others: Columns,
    colours: Mapping[int, int],
) -> Iterator[Item]:
    """Yield an item for each sample. Its data is its class name, features and any `Attachments`."""
    classes, labels, label_keys, label_features, detections = annotations
    features = features | label_features
    names = tuple(features)
    values = zip(*features.values(), strict=True) if features else repeat(())
    texts: dict[int | None, str] = {UNLABELLED: "", **classes}  # type: ignore[dict-item]
    is_plain = not (masks or others or detections or label_keys)
    for position, (image, split, label, row) in enumerate(
        zip(images, splits, labels, values, strict=False)
    ):
        data: tuple[Any, ...] = texts.get(label), dict(zip(names, row, strict=False))
        if not is_plain:
            attachments = Attachments(
                {name: files[position] for name, files in masks.items() if files[position]},
                colours,
                {name: files[position] for name, files in others.items() if files[position]},
                detections[position] if detections else None,
                label_keys,
            )
            data += (attachments,)
        yield image.item(split, label, data)


def failed_samples(
    images: Iterable[InputFile], errors: Mapping[int, DataError], splits: Sequence[str | None]
) -> Iterator[Item]:
    """Yield the items of the samples that have an error, given by position."""
    if not errors:
        return
    for position, image in enumerate(images):
        if error := errors.get(position):
            yield failed_item(image.name, image.file, splits[position] or "train", error)
