"""The reader of other people's Parquet files: settings for the container's rows."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrecipes import ConfigError, DataError, File, Input, Item, Listing, Sample, note
from tfrecipes.containers import BoxOrder, ForeignInput, ForeignLayout, ForeignRow, ShardFile
from tfrecipes_datasets import demo
from tfrecipes_datasets.parquet import columns
from tfrecipes_datasets.parquet.container import (
    ParquetFiles,
    cached_row,
    footer_of,
    text_classes,
)
from tfrecipes_datasets.parquet.files import parquet_files

_SPLIT = "split"


class _ColumnRoles(NamedTuple):
    image: str
    others: tuple[str, ...]
    label: str | None


class _Location(NamedTuple):
    """Where a row is. These fields, in this order, decide the stamps of released jobs."""

    roles: _ColumnRoles
    group: int
    row: int
    rows: int
    text: Any  # the class name, or (numbers, names) if there are several
    boxes: Any


@dataclass(frozen=True)
class Parquet:
    """Hugging Face style Parquet files with embedded images. Other columns become features."""

    image: str | None = None
    """The column of the main image. Unset: the first that holds images."""
    label: str | None = None
    """The column of class numbers or names. Unset: `label`, or else the first ClassLabel."""
    masks: tuple[str, ...] = ()
    """The image columns that are class masks. Unset: by their names and pixels."""
    skip: tuple[str, ...] = ()
    """Columns to leave out."""
    boxes: str | None = None
    """The feature that holds boxes, such as `faces/box`. Unset: one named `bbox` or `boxes`."""
    box_order: BoxOrder | None = None
    """What the four numbers of a box are. Unset: xywh or xyxy in pixels, whichever fits."""
    config: str | None = None
    """The configuration of the dataset card to read. Unset: its default, or its only one."""

    libraries: ClassVar = ("pyarrow",)
    finish_sample: ClassVar = staticmethod(ForeignLayout.finish)

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether it is foreign Parquet with encoded images. Ours goes to the container."""
        if files := parquet_files(source):
            file = files[0]
            with suppress(DataError):
                footer = footer_of(file)
                if footer.fields is None and ParquetFiles().detect(source):
                    rows = islice(footer.rows(), 100)
                    return bool(footer.image_columns or ForeignLayout.infer([rows]).images)
        return False

    def scan(self, source: Input) -> Listing:
        if not (files := parquet_files(source)):
            raise DataError(f"{source}: holds no .parquet file", "check the path")
        declared = {name: getattr(self, name) for name in ("image", "masks", "boxes", "box_order")}
        foreign = ForeignInput(source, files, self._rows_in, self.config, **declared)
        if foreign.layout.sampled_keys and not foreign.layout.images:
            message = f"{source}: none of {', '.join(foreign.layout.sampled_keys)} holds images"
            raise DataError(message, "for raw pixels, use reader=records")
        labels: dict[File, str | None] = {}
        lists: dict[str, list[str]] = {}
        for file, _, _ in foreign.shards:
            footer = footer_of(file, located=True)
            stated = footer.class_lists | foreign.class_lists(file)
            labels[file] = label = self.label or footer.label_column(stated, self.skip)
            if label in stated and lists.get(label, stated[label]) != stated[label]:
                hint = "convert each dataset by itself"
                raise DataError(f"{file.path}: its classes differ from earlier files'", hint)
            lists |= {key: names for key, names in stated.items() if key not in self.skip}
        if label := next(filter(None, labels.values()), None):
            lists[label] = lists.get(label) or text_classes(labels)
        names = lists.get(label or "", [])
        items = [i for s in foreign.shards for i in self._items(foreign, s, labels[s.file], names)]
        self._check_split_column(foreign.shards)
        return foreign.listing(items, lists, label)

    def _check_split_column(self, shards: list[ShardFile]) -> None:
        """Warn if rows of one split differ in a column `split`, which a table's reader obeys."""
        if _SPLIT in (*self.skip, self.label):
            return
        values: dict[str, set[str]] = defaultdict(set)
        for file, _, split in shards:
            if columns.label_type((footer := footer_of(file)).schema, _SPLIT) in (str, int):
                with suppress(DataError):  # damage is reported when the rows are read
                    values[split] |= footer.distinct_cells(_SPLIT)
        if mixed := next((split for split in values if len(values[split]) > 1), None):
            note(
                f"the column split stays a feature, so rows that differ in it are all in {mixed}; "
                "to follow it, run a job for each split, as with transforms=[select] "
                "'select.where=split == \"test\"' splits={test:1}"
            )

    def _items(
        self, foreign: ForeignInput, shard: ShardFile, column: str | None, names: list[str]
    ) -> Iterator[Item]:
        """Yield an item for each row of a shard. Only the column of labels is read."""
        footer, main = footer_of(shard.file), next(iter(foreign.layout.images), "")
        others = (n for n in footer.image_columns if n not in (main, *self.masks, *self.skip))
        roles = _ColumnRoles(main, tuple(others), column)
        for group, start in enumerate(footer.starts[:-1]):
            cells = footer.labels_in(group, column)
            weight = footer.sizes[group] // max(len(cells), 1)
            for row, cell in enumerate(cells):
                label, text = ForeignLayout.label_of(cell, names) if column else (None, None)
                if isinstance(label, list):  # an item has no place for several
                    label, text = None, (label, text)
                location = _Location(roles, group, row, len(cells), text, foreign.layout.boxes)
                key, data = f"{shard.key}#{start + row}", foreign.item_data(location)
                yield Item(key, shard.file, 0, weight, shard.split, label, data)

    def _rows_in(self, file: File) -> Iterator[ForeignRow]:
        schema = footer_of(file, located=True).schema
        for name in (self.image, self.label, *self.masks, *self.skip):
            if name is not None and name not in (*schema.names, *footer_of(file).kinds):
                hint = f"it has {', '.join(schema.names)}"
                raise ConfigError(f"{file.path} has no column {name}", hint)
        if self.label and not columns.label_type(schema, self.label):
            raise ConfigError(f"the column {self.label} holds neither class numbers nor names")
        return footer_of(file).rows(self.skip)

    def read(self, item: Item) -> Sample:
        (roles, group, number, _, text, _), layout = item.data
        footer = footer_of(item.file)
        values: Any = cached_row(footer, group, number, self.skip)
        row = footer.foreign_row(item.key, values, (roles.label, *self.skip))
        label, text = text if type(text) is tuple else (item.label, text)
        sample: Sample = layout.sample(row, label, text)
        return sample

    def locate(self, item: Item) -> str:
        return f"{item.file.path}: row {item.key.rpartition('#')[2]}"

    def write_demo(self, folder: Path) -> None:
        demo.write_parquet(folder)
