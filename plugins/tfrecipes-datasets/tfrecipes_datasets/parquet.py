from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfrecipes import ConfigError, DataError, File, Image, Input, Item, Listing, Sample
from tfrecipes_datasets import columns, demo
from tfrecipes_datasets.masks import looks_like_mask
from tfrecipes_datasets.rows import RowStore

_BATCH_ROWS = 16
_UNLABELLED = -1


class _Roles(NamedTuple):
    image: str
    others: tuple[str, ...]  # further images
    label: str | None


class _Place(NamedTuple):
    roles: _Roles
    group: int
    row: int  # in its group
    rows: int
    text: str | None = None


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

    _store: RowStore = field(default_factory=RowStore, init=False, repr=False, compare=False)

    libraries: ClassVar = ("pyarrow",)

    @staticmethod
    def detect(source: Input) -> bool:
        for file in _parquet_files(source)[:1]:
            with _opened(file) as table:
                return bool(columns.image_columns(table.schema_arrow))
        return False

    def scan(self, source: Input) -> Listing:
        if not (files := _parquet_files(source)):
            raise DataError(f"{source}: holds no .parquet file", "check the path")
        found: list[tuple[Item, Any]] = []
        names: list[str] = []
        for file in files:
            with _opened(file) as table:
                roles = self._roles(table.schema_arrow, file)
                own = columns.declared(table.schema_arrow).get(roles.label or "", {}).get("names")
                if own and names and own != names:
                    hint = "convert each dataset by itself"
                    raise DataError(f"{file.path}: its classes differ from earlier files'", hint)
                names = own or names
                found += _rows(table, roles, file, source)
        names = names or sorted({value for _, value in found if isinstance(value, str)})
        labels = dict(enumerate(names))
        numbers = {name: number for number, name in labels.items()}
        items = []
        for item, value in found:
            if item.data.roles.label:
                label = value if isinstance(value, int) else numbers.get(value, _UNLABELLED)
                text = labels.get(label, "") if labels else None
                item = item._replace(label=int(label), data=item.data._replace(text=text))
            items.append(item)
        return Listing(items, labels)

    def read(self, item: Item) -> Sample:
        roles, group, number, count, text = item.data
        name = f"{item.file.path} {item.file.stamp} {group}"
        row = self._store.row(name, number, count, lambda: self._decoded(item.file, roles, group))
        if isinstance(row, DataError):
            raise row
        cells, features = row
        others = [other for other in roles.others if cells[other]]
        masks = self.masks or [o for o in others if looks_like_mask(o, cells[o].get("bytes"))]
        return Sample(
            _image(cells, roles.image),
            cells[roles.image].get("path") or item.key,
            item.label,
            text,
            features,
            masks={mask: _image(cells, mask, mask=True) for mask in masks},
            others={other: Sample(_image(cells, other)) for other in others if other not in masks},
        )

    def locate(self, item: Item) -> str:
        return f"{item.file.path}: row {item.key.rpartition('#')[2]}"

    def write_demo(self, folder: Path) -> None:
        demo.write_parquet(folder)

    def _roles(self, schema: Any, file: File) -> _Roles:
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
        return _Roles(image, others, self.label or next(usual, None))

    def _decoded(self, file: File, roles: _Roles, group: int) -> Iterator[Any]:
        """The image cells and the features of each row, or what is wrong with that row."""
        images = (roles.image, *roles.others, *self.masks)
        with _opened(file) as table:
            schema = table.schema_arrow
            rest = [c for c in schema if c.name not in (*images, roles.label, *self.skip)]
            wanted = [*images, *(column.name for column in rest)]
            for batch in table.iter_batches(_BATCH_ROWS, [group], wanted, use_threads=False):
                for row in batch.to_pylist():
                    features: dict[str, Any] = {}
                    try:
                        for c in rest:
                            features.update(columns.as_features(c.name, c.type, [row[c.name]]))
                    except DataError as error:
                        yield error
                    else:
                        yield {name: _cell(row[name]) for name in images}, features


def _parquet_files(source: Input) -> list[File]:
    return [file for file in source.files if file.name.lower().endswith(".parquet")]


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open() as stream:
        try:
            # With a buffer, a column is read a page at a time rather than whole.
            yield pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise  # the machine's trouble, not the file's
            raise DataError(f"{file.path}: damaged Parquet: {error}", "fetch it again") from error


def _can_label(kind: Any) -> bool:
    import pyarrow as pa

    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return bool(pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string(), pa.bool_()))


def _rows(table: Any, roles: _Roles, file: File, source: Input) -> Iterator[tuple[Item, Any]]:
    """Each row's item, and its value in the label column. No other column is read."""
    name, split, first = source.relative(file), source.split_of(file), 0
    for group in range(table.num_row_groups):
        facts = table.metadata.row_group(group)
        values = [None] * facts.num_rows
        if roles.label:
            values = table.read_row_group(group, [roles.label]).column(0).to_pylist()
        weight = facts.total_byte_size // max(facts.num_rows, 1)  # for progress and shard sizes
        for row, value in enumerate(values):
            place = _Place(roles, group, row, len(values))
            yield Item(f"{name}#{first + row}", file, size=weight, split=split, data=place), value
        first += len(values)


def _cell(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {} if value is None else {"bytes": value}


def _image(cells: dict[str, dict[str, Any]], column: str, *, mask: bool = False) -> Image:
    data, path = cells[column].get("bytes"), cells[column].get("path")
    if data is None and path:
        hint = "write the dataset again with its images embedded"
        raise DataError(f"{column} holds the path {path}, but not the image", hint)
    if not isinstance(data, bytes):
        raise DataError(f"{column} holds no image")
    return Image.from_bytes(data, mask=mask)
