from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import note
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.listing import WithDemo, read_or_fail, refuse_archive
from tfrecipes.builtin.readers.tables.box_columns import BoxColumns, box_columns
from tfrecipes.builtin.readers.tables.classified import list_classified
from tfrecipes.builtin.readers.tables.columns import Roles, roles_of
from tfrecipes.builtin.readers.tables.detections import Detections, list_detections
from tfrecipes.builtin.readers.tables.finding import listed_by_table, read_tables
from tfrecipes.builtin.readers.tables.parsing import Table
from tfrecipes.builtin.readers.tables.rows import locate
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


@dataclass(frozen=True)
class Csv(WithDemo):
    """A CSV, TSV or JSON Lines table with a row for each image. Other columns become features."""

    image: str | None = None
    """The column of image paths or ids. Unset: detected."""
    label: str | None = None
    """The column of classes; `none` for no label. Unset: detected."""
    split: str | None = None
    """The column of splits, or of flags such as is_valid. Unset: detected, or the table's name."""
    images: str | None = None
    """Folder or archive that the paths start from. Unset: the table's folder."""
    labels: str | None = None
    """A labels.txt or manifest.json that numbers the classes."""
    encoding: str | None = None
    """Of the table. Unset: UTF-8, UTF-16 or Windows-1252, by its content."""
    boxes: tuple[str, ...] = ()
    """Four columns with a coordinate each, or one with all four; or `none`. Unset: detected."""
    box_order: BoxOrder | None = None
    """What the four coordinates are. Unset: told from the names of the columns."""

    demo_set: ClassVar = "csv"
    generic: ClassVar = True

    def __post_init__(self) -> None:
        if len(self.boxes) not in (0, 1, 4):
            raise ConfigError("boxes must name one column or four", "such as [xmin,ymin,xmax,ymax]")

    @staticmethod
    def detect(source: Input) -> bool:
        return listed_by_table(source) == "images"

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        tables = read_tables(source, self.image, self.encoding)
        all_boxed = [box_columns(table, self.boxes, self.box_order) for table in tables]
        roles = list(map(self._roles, tables, all_boxed))
        if self.box_order and not any(all_boxed):
            hint = "name them, as in 'reader.boxes=[xmin,ymin,xmax,ymax]'"
            raise ConfigError(f"{source}: reader.box_order is set, but no columns are boxes", hint)
        rows = locate(source, tables, roles, self.images)
        if not any(all_boxed):
            return list_classified(tables, roles, rows, self.labels)
        for table, role, boxed in zip(tables, roles, all_boxed, strict=True):
            if role.label and not boxed:
                hint = "give the table that you mean as the input"
                raise ConfigError(f"{table.where} has classes, and another table has boxes", hint)
            if not boxed:
                note(f"{table.where} has no boxes, so it adds only its images")
        return list_detections(tables, roles, all_boxed, rows, self.labels)

    def _roles(self, table: Table, boxed: BoxColumns | None) -> Roles:
        label = self.label or (boxed.label if boxed else None)
        taken = boxed.names + boxed.size if boxed else ()
        return roles_of(table, self.image, label, self.split, taken)

    def read(self, item: Item) -> Sample:
        data, known = read_or_fail(item), entries.data_of(item)
        if isinstance(known, Detections):
            return known.sample(data)
        name, text, features = known
        return Sample(Image.from_bytes(data), name, item.label, text, features)


@dataclass(frozen=True)
class BoxTable(Csv):
    """A table with a row for each box, which gives a record for each image."""

    demo_set: ClassVar = "box_table"

    @staticmethod
    def detect(source: Input) -> bool:
        return listed_by_table(source) == "boxes"
