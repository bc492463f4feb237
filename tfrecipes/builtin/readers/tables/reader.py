"""The `csv` and `box_table` readers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, error_context
from tfrecipes.base.notes import note
from tfrecipes.base.text import count
from tfrecipes.builtin.readers.common import input_files
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.builtin.readers.tables import huggingface
from tfrecipes.builtin.readers.tables.boxes import Detections, list_detections
from tfrecipes.builtin.readers.tables.columns import ColumnRoles, find_box_columns, find_roles
from tfrecipes.builtin.readers.tables.finding import (
    ImageRow,
    WithOthers,
    feature_columns,
    find_images,
    read_tables,
    table_row_kind,
)
from tfrecipes.builtin.readers.tables.parsing import Table
from tfrecipes.builtin.readers.tables.settings import TableSettings
from tfrecipes.builtin.rows.cells import parse_rows
from tfrecipes.builtin.rows.samples import RowScanner, make_sample
from tfrecipes.builtin.rows.text import parse_labels
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.classes import UNLABELLED
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

# A table that was extracted from records has these columns, which keep their meaning.
_LABEL, _TEXT, _FILENAME = "image/class/label", "image/class/text", "image/filename"


@dataclass(frozen=True)
class Csv(TableSettings, WithDemo):
    """A CSV, JSON Lines or Parquet table with a row for each image. Other columns are features."""

    image: str | None = None
    """The column of image paths or ids. Unset: detected."""
    images: str | None = None
    """Folder or archive that the paths start from. Unset: the table's folder."""
    boxes: tuple[str, ...] = ()
    """Four columns with a coordinate each, or one with all four; or `none`. Unset: detected."""
    box_order: BoxOrder | None = None
    """What the four coordinates are. Unset: inferred from the names of the columns."""
    others: tuple[str, ...] = ()
    """Columns that name further images. Each is stored encoded, under its column's name."""

    demo_set: ClassVar = "csv"
    generic: ClassVar = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.boxes) not in (0, 1, 4):
            raise ConfigError("boxes must name one column or four", "such as [xmin,ymin,xmax,ymax]")

    @staticmethod
    def detect(source: Input) -> bool:
        return table_row_kind(source) == "images"

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        raw_tables = read_tables(source, self.image, self.encoding)
        tables, roles = zip(*map(self._with_roles, raw_tables), strict=True)
        has_boxes = any(table_roles.boxes for table_roles in roles)
        if self.box_order and not has_boxes:
            hint = "name them, as in 'reader.boxes=[xmin,ymin,xmax,ymax]'"
            raise ConfigError(f"{source}: reader.box_order is set, but no columns are boxes", hint)
        rows = find_images(source, tables, roles, self.images)
        _warn_of_leak(rows)
        columns = feature_columns(tables, roles)
        ambiguous_points = any(table.delimiter == ";" for table in tables)
        if not has_boxes:
            return list_images(rows, columns, ambiguous_points, self.labels, self.label_separator)
        if self.label_separator:
            hint = "leave it out, or add reader.boxes=none"
            raise ConfigError(f"{source}: a box has one class, so label_separator is unused", hint)
        for table, table_roles in zip(tables, roles, strict=True):
            if table_roles.label and not table_roles.boxes:
                hint = "give the table that you mean as the input"
                raise ConfigError(f"{table.where} has classes, and another table has boxes", hint)
            if not table_roles.boxes:
                note(f"{table.where} has no boxes, so it adds only its images")
        features = parse_rows([row.row.cells for row in rows], columns, ambiguous_points)
        listing = list_detections(rows, features, self.labels)
        return replace(listing, has_others=any(row.others for row in rows))

    def _with_roles(self, table: Table) -> tuple[Table, ColumnRoles]:
        """Return a table, unnested if it is Hugging Face's metadata, and its columns' roles."""
        image, others, label, boxes = self.image, self.others, self.label, None
        if huggingface.is_metadata(table):
            table, image, further = huggingface.image_columns(table, image, others)
            others += further
            if not self.boxes and huggingface.has_objects(table):
                table, boxes, label = huggingface.object_rows(table, label, self.box_order)
        boxes = boxes or find_box_columns(table, self.boxes, self.box_order)
        return table, find_roles(
            table, image=image, label=label, split=self.split, others=others, boxes=boxes
        )

    def read(self, item: Item) -> Sample:
        return read_row(item)


@dataclass(frozen=True)
class BoxTable(Csv):
    """A table with a row for each box, which gives a record for each image."""

    demo_set: ClassVar = "box_table"

    @staticmethod
    def detect(source: Input) -> bool:
        return table_row_kind(source) == "boxes"


def _warn_of_leak(rows: Sequence[ImageRow]) -> None:
    """Warn if an image is listed in more than one split."""
    first_splits: dict[object, str] = {}
    leaks: dict[object, str] = {}
    for row in rows:
        if row.image and not row.error:
            image = row.image.location()
            if (first := first_splits.setdefault(image, row.split)) != row.split:
                leaks.setdefault(image, f"{row.image.name} in {first} and {row.split}")
    if leaks:
        note(
            f"the splits leak: they share {count(len(leaks), 'image')}, such as "
            f"{next(iter(leaks.values()))}, so scores on them will mislead; "
            "if one table repeats the others, hide it with 'ignore=[NAME]'"
        )


def read_row(item: Item) -> Sample:
    """Return the sample of an item that was listed from the rows of a table."""
    image, data, others = Image.from_bytes(read_or_fail(item)), input_files.data_of(item), {}
    if isinstance(data, WithOthers):
        for column, entry in data.others.items():
            with error_context(column):
                others[column] = entry.read()
        data = data.data
    if isinstance(data, Detections):
        return data.sample(image, others)
    name, text, features, *label_keys = data
    return make_sample(
        image, name, item.label, text, features, others=others, label_keys=tuple(label_keys)
    )


def list_images(
    rows: Sequence[ImageRow],
    columns: list[str],
    ambiguous_points: bool = False,
    labels_path: str | None = None,
    separator: str | None = None,
) -> Listing:
    """Return an item for each row of tables that have no boxes."""
    is_extracted = all(row.roles.label == _LABEL for row in rows)
    parsed = parse_labels(
        [row.row.cells.get(row.roles.label or "") for row in rows],
        labels_path,
        [row.row.cells.get(_TEXT) for row in rows] if is_extracted else (),
        column=next((row.roles.label for row in rows if row.roles.label), ""),
        separator=separator,
        ambiguous_points=ambiguous_points,
    )
    columns = [c for c in columns if c != _FILENAME and not (c == _TEXT and parsed.uses_name_cells)]
    features = parse_rows([row.row.cells for row in rows], columns, ambiguous_points)
    for row_features, added in zip(features, parsed.features, strict=False):
        row_features |= added
    scanner = RowScanner(parsed.classes)
    for label, row_features in zip(parsed.labels, features, strict=True):
        scanner.add(label, row_features)
    converter = scanner.finish()

    items, images = [], []
    for row, label, row_features in zip(rows, parsed.labels, features, strict=True):
        if row.error:
            items.append(row.failed_item(row.error))
        elif row.image:
            stated_name = row.roles.image != _FILENAME and row.row.cells.get(_FILENAME)
            # A plain tuple, since its type is part of the item's stamp.
            data = str(stated_name or row.image.name), converter.class_name(label), row_features
            items.append(row.item(label, data + parsed.label_keys))
            images.append(row.image.location())
    if unlabelled := sum(item.label == UNLABELLED for item in items):
        note(f"{count(unlabelled, 'row')} with no label got the label {UNLABELLED}")
    if repeats := len(images) - len(set(images)):
        note(f"{count(repeats, 'row')} listed an image again, and each is a record of its own")
    return Listing(with_distinct_keys(items), parsed.classes, any(row.others for row in rows))
