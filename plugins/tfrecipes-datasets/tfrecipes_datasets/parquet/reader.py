"""Reads other people's Parquet files as samples."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrecipes import (
    ClassMap,
    ConfigError,
    DataError,
    File,
    Image,
    Input,
    Item,
    Listing,
    Sample,
    note,
)
from tfrecipes.containers import check_record_size
from tfrecipes_datasets import demo
from tfrecipes_datasets.common import card
from tfrecipes_datasets.foreign import (
    BOX_NAME,
    BoxOrder,
    BoxSpec,
    choose_box_spec,
    extract_boxes,
    infer_box_spec,
    looks_like_mask,
    restore_boxes,
)
from tfrecipes_datasets.parquet import columns
from tfrecipes_datasets.parquet.files import (
    RowStore,
    group_size,
    opened,
    parquet_files,
    rows_in,
    size_of,
)

_UNLABELLED = -1


class Roles(NamedTuple):
    image: str
    others: tuple[str, ...]  # further images
    label: str | None


class _RowLocation(NamedTuple):
    roles: Roles
    group: int
    row: int  # in its group
    rows: int  # of its group; unused, but part of the item's stamp
    text: str | None = None
    box_spec: BoxSpec | None = None


class _ParsedRow(NamedTuple):
    images: dict[str, dict[str, Any]]  # `bytes` and `path`, by column
    features: dict[str, Any]
    gaps: list[str]  # the keys whose lists had nulls


@dataclass(frozen=True)
class Parquet:
    """Hugging Face style Parquet files with embedded images. Other columns become features."""

    image: str | None = None
    """The column of the main image. Unset: the first that holds images."""
    label: str | None = None
    """The column of class numbers or names. Unset: `label`, or else the first ClassLabel."""
    masks: tuple[str, ...] = ()
    """The image columns that are class masks. Unset: by their names."""
    skip: tuple[str, ...] = ()
    """Columns to leave out."""
    boxes: str | None = None
    """The feature that holds boxes, such as `faces/box`. Unset: one named `bbox` or `boxes`."""
    box_order: BoxOrder | None = None
    """What the four numbers of a box are. Unset: xywh or xyxy in pixels, whichever fits."""

    _store: RowStore = field(default_factory=RowStore, init=False, repr=False, compare=False)

    libraries: ClassVar = ("pyarrow",)

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether it is foreign Parquet. Ours is left to the container, which is exact."""
        for file in parquet_files(source)[:1]:
            with suppress(DataError), opened(file) as table:
                schema = table.schema_arrow
                return bool(columns.image_columns(schema)) and columns.own_fields(schema) is None
        return False

    def scan(self, source: Input) -> Listing:
        if not (files := parquet_files(source)):
            raise DataError(f"{source}: holds no .parquet file", "check the path")
        rows: list[tuple[Item, Any]] = []
        names: list[str] = []
        splits = card.splits_of(source, files)
        for file, split in zip(files, splits, strict=True):
            with opened(file) as table:
                roles = self.roles_in(table.schema_arrow, file)
                declared = (
                    columns.declared(table.schema_arrow).get(roles.label or "", {}).get("names")
                )
                if declared and names and declared != names:
                    hint = "convert each dataset by itself"
                    raise DataError(f"{file.path}: its classes differ from earlier files'", hint)
                names = declared or names
                rows += _list_rows(table, roles, file, source.relative(file), split)
        texts = (value for _, value in rows if isinstance(value, str))
        labels = ClassMap(enumerate(names)) or ClassMap.from_names(texts)
        numbers = labels.numbers_by_name()
        box_spec = choose_box_spec(source, files, splits, self.box_spec_of, self.boxes)
        items = []
        for item, value in rows:
            if box_spec:
                item = item._replace(data=item.data._replace(box_spec=box_spec))
            if item.data.roles.label:
                label = value if isinstance(value, int) else numbers.get(value, _UNLABELLED)
                text = labels.get(label, "") if labels else None
                item = item._replace(label=int(label), data=item.data._replace(text=text))
            items.append(item)
        if box_spec and box_spec.class_key and not labels:
            with opened(files[0]) as table:
                labels = ClassMap(
                    enumerate(columns.class_list(table.schema_arrow, box_spec.class_key))
                )
        return Listing(items, labels)

    def box_spec_of(self, file: File) -> BoxSpec | None:
        """Infer how a file stores its boxes, if it has any."""
        with opened(file) as table:
            schema = table.schema_arrow
            if not (self.boxes or "box" in schema.to_string(show_schema_metadata=False)):
                return None
        return infer_box_spec(self._first_samples(file), self.boxes, self.box_order)

    def _first_samples(self, file: File) -> Iterator[Sample]:
        # Errors are reported later, when the samples are converted.
        with suppress(DataError), opened(file) as table:
            schema = table.schema_arrow
            roles = self.roles_in(schema, file)
            for row in rows_in(table, range(table.num_row_groups), self._columns_to_read(schema)):
                with suppress(DataError):
                    parsed = self._parse_row(schema, roles, row)._replace(gaps=[])
                    sample = self._sample(roles, parsed, "")
                    # Once flat, the eight numbers of a polygon would pass for two boxes.
                    lists = {
                        key: json.dumps(
                            [*columns.innermost_lists(row, key.split("/"))], default=str
                        )
                        for key in sample.features
                        if BOX_NAME.search(key) and not self.boxes
                    }
                    yield sample.replace(features={**sample.features, **lists})

    def read(self, item: Item) -> Sample:
        roles, group, number, _, text, box_spec = item.data
        row = self._store.row(
            item.file, group, number, lambda: self._parse_group(item.file, roles, group)
        )
        if isinstance(row, DataError):
            raise row
        sample = self._sample(roles, row, item.key).replace(label=item.label, text=text)
        return extract_boxes(sample, box_spec)

    def finish_sample(self, sample: Sample, own_keys: bool) -> Sample:
        return restore_boxes(sample, own_keys)

    def sample_of(self, schema: Any, roles: Roles, row: dict[str, Any], key: str) -> Sample:
        """Return a row as a sample, without its label."""
        return self._sample(roles, self._parse_row(schema, roles, row), key)

    def _sample(self, roles: Roles, row: _ParsedRow, key: str) -> Sample:
        cells, features, gaps = row
        for name in gaps:
            note(f"{name} has nulls in a list, which were left out")
        others = [other for other in roles.others if cells[other]]
        masks = self.masks or [o for o in others if looks_like_mask(o, cells[o].get("bytes"))]
        return Sample(
            _image(cells, roles.image),
            cells[roles.image].get("path") or key,
            features=features,
            masks={mask: _image(cells, mask, mask=True) for mask in masks},
            others={other: Sample(_image(cells, other)) for other in others if other not in masks},
        )

    def locate(self, item: Item) -> str:
        return f"{item.file.path}: row {item.key.rpartition('#')[2]}"

    def write_demo(self, folder: Path) -> None:
        demo.write_parquet(folder)

    def roles_in(self, schema: Any, file: File) -> Roles:
        """Return the columns of the images and of the label, by the settings or by their types."""
        for name in (self.image, self.label, *self.masks, *self.skip):
            if name is not None and name not in schema.names:
                hint = f"it has {', '.join(schema.names)}"
                raise ConfigError(f"{file.path} has no column {name}", hint)
        taken = (*self.masks, *self.skip)
        images = [name for name in columns.image_columns(schema) if name not in taken]
        if not (image := self.image or next(iter(images), None)):
            hint = "if a binary column holds them, name it with reader.image"
            raise DataError(f"{file.path}: none of {', '.join(schema.names)} holds images", hint)
        classes = [n for n, f in columns.declared(schema).items() if f.get("_type") == "ClassLabel"]
        usable = [name for name in schema.names if _can_label(schema.field(name).type)]
        if self.label and self.label not in usable:
            raise ConfigError(f"the column {self.label} holds neither class numbers nor names")
        usual = (name for name in ("label", *classes) if name in usable and name not in self.skip)
        others = tuple(name for name in images if name != image)
        return Roles(image, others, self.label or next(usual, None))

    def _columns_to_read(self, schema: Any) -> list[str]:
        return [name for name in schema.names if name not in self.skip]

    def _parse_group(self, file: File, roles: Roles, group: int) -> Iterator[Any]:
        """Yield each row of a group, parsed, or its error."""
        with opened(file) as table:
            schema = table.schema_arrow
            for row in rows_in(table, [group], self._columns_to_read(schema)):
                try:
                    check_record_size(size_of(row))
                    yield self._parse_row(schema, roles, row)
                except DataError as error:
                    yield error

    def _parse_row(self, schema: Any, roles: Roles, row: dict[str, Any]) -> _ParsedRow:
        images = (roles.image, *roles.others, *self.masks)
        features: dict[str, Any] = {}
        gaps: list[str] = []
        for column in schema:
            if column.name not in (*images, roles.label, *self.skip):
                features.update(
                    columns.as_features(column.name, column.type, [row[column.name]], gaps)
                )
        return _ParsedRow({name: _image_cell(row.get(name)) for name in images}, features, gaps)


def _can_label(kind: Any) -> bool:
    import pyarrow as pa

    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_()))


def _list_rows(
    table: Any, roles: Roles, file: File, name: str, split: str
) -> Iterator[tuple[Item, Any]]:
    """Yield each row's item and its value in the label column. No other column is read."""
    first = 0
    for group in range(table.num_row_groups):
        metadata = table.metadata.row_group(group)
        values = [None] * metadata.num_rows
        if roles.label:
            group_size(table.metadata, group, [roles.label]).check()
            values = table.read_row_group(group, [roles.label]).column(0).to_pylist()
        weight = metadata.total_byte_size // max(
            metadata.num_rows, 1
        )  # for progress and shard sizes
        for row, value in enumerate(values):
            location = _RowLocation(roles, group, row, len(values))
            yield (
                Item(f"{name}#{first + row}", file, size=weight, split=split, data=location),
                value,
            )
        first += len(values)


def _image_cell(value: Any) -> dict[str, Any]:
    """Return a cell as `bytes` and `path`, even if its column is plain binary."""
    return value if isinstance(value, dict) else {} if value is None else {"bytes": value}


def _image(cells: dict[str, dict[str, Any]], column: str, *, mask: bool = False) -> Image:
    data, path = cells[column].get("bytes"), cells[column].get("path")
    if data is None and path:
        hint = "write the dataset again with its images embedded"
        raise DataError(f"{column} holds the path {path}, but not the image", hint)
    if not isinstance(data, bytes):
        raise DataError(f"{column} holds no image")
    return Image.from_bytes(data, mask=mask)
