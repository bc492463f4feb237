"""Decides which columns of a table hold the images, labels, splits and boxes."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean, first_few
from tfrecipes.builtin.readers.tables.parsing import (
    Table,
    by_simple_name,
    normalize_column_name,
    usual_columns,
)
from tfrecipes.builtin.rows.cells import is_missing_cell
from tfrecipes.builtin.rows.text import FLAGS, is_image_name
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.storage import paths

# With no order, the names do not say what the numbers are: x may be an edge or the centre.
_BOX_NAMES: dict[str, BoxOrder | None] = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "left top right bottom": "xyxy",
    "left top width height": "xywh",
    "xmin ymin w h": "xywh",
    "xcenter ycenter width height": "cxcywh",
    "xcenter ycenter w h": "cxcywh",
    "x y w h": None,
    "x y width height": None,
    "bbox": None,
}
_SIZE_NAMES = (("imagewidth", "imageheight"), ("imgwidth", "imgheight"), ("width", "height"))
# RetinaNet's tables have no header: an image, four corners and a class.
_RETINANET_BOX, _RETINANET_LABEL = ("column1", "column2", "column3", "column4"), "column5"
_split_in = lru_cache(256)(paths.split_in)


class BoxColumns(NamedTuple):
    """The columns that describe a row's box."""

    names: tuple[str, ...]  # four, or one whose cells hold four numbers
    order: BoxOrder
    size: tuple[str, ...]  # the image's width and height, if the table states them
    members: Mapping[str, str] = {}  # the columns that are known to be per box, with their names

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names + self.size


class ColumnRoles(NamedTuple):
    """The names of a table's image, label, split and box columns. The rest are plain features."""

    image: str
    label: str | None
    split: str | None
    others: tuple[str, ...]  # further images
    boxes: BoxColumns | None

    @property
    def columns(self) -> tuple[str | None, ...]:
        boxes = self.boxes.columns if self.boxes else ()
        return self.image, self.label, self.split, *self.others, *boxes


def find_roles(
    table: Table,
    *,
    image: str | None,
    label: str | None,
    split: str | None,
    others: Sequence[str],
    boxes: BoxColumns | None,
) -> ColumnRoles:
    """Return the table's column roles: those given as arguments, and the others detected."""
    others = tuple(filter(None, (_optional_column(table, name) for name in others)))
    taken = others + (boxes.columns if boxes else ())
    if (image := find_image_column(table, image, others)) is None:
        message = f"{table.where}: no column of images among {first_few(table.columns, 12)}"
        raise ConfigError(message, "name it with reader.image=COLUMN")
    if split is None:
        splits = usual_columns(table.columns, "split")
        split = next(
            (
                c
                for c in splits
                if normalize_column_name(c) == "split" or _most_cells_pass(table, c, _split_in)
            ),
            None,
        )
    else:
        split = _optional_column(table, split)
    rest = [column for column in table.columns if column not in (image, split, *taken)]
    if label is not None:
        label = None if label == "none" else _optional_column(table, label)
    elif boxes and boxes.names == _RETINANET_BOX and _RETINANET_LABEL in table.columns:
        label = _RETINANET_LABEL
    else:
        label = next((c for c in usual_columns(table.columns, "label") if c not in taken), None)
        if label and _most_cells_pass(table, label, is_image_name):
            raise ConfigError(
                f"{table.where}: its column {label} holds the names of images, not classes",
                f"add 'reader.others=[{label}]' to store those images, or reader.label=none",
            )
        if label is None and rest and CAPTION not in rest and not _is_test_table(table):
            note(f"{table.where}: no column of labels among {first_few(rest)} (see reader.label)")
    if split is None and (flags := [c for c in rest if c != label and _is_split_flag(table, c)]):
        # It is not used unasked: is_valid may as well mean that the row is correct.
        note(f"{table.where}: if {flags[0]} marks a split, add reader.split={flags[0]}")
    if clashes := [column for column in others if column in (image, label, split)]:
        raise ConfigError(f"reader.others names {clashes[0]}, which has another role")
    return ColumnRoles(image, label, split, others, boxes)


def find_image_column(table: Table, name: str | None, taken: Collection[str] = ()) -> str | None:
    """Return the column called `name` or, without a name, the one that seems to list images."""
    if name is not None:
        return require_column(table, name)
    usual = [column for column in usual_columns(table.columns, "image") if column not in taken]
    candidates = (column for column in (*usual, *table.columns) if column not in taken)
    # What a column holds says more than what it is called.
    with_files = (column for column in candidates if _most_cells_pass(table, column, is_image_name))
    return next(with_files, usual[0] if usual else None)


def _find_column(table: Table, name: str) -> str | None:
    return (
        name
        if name in table.columns
        else by_simple_name(table.columns).get(normalize_column_name(name))
    )


def require_column(table: Table, name: str) -> str:
    """Return the column called `name`, in any case or spacing. Raises `ConfigError` if none is."""
    if (column := _find_column(table, name)) is None:
        raise ConfigError(f"{table.where} has no column {name}", did_you_mean(name, table.columns))
    return column


def _optional_column(table: Table, name: str) -> str | None:
    """Return the column called `name`. If it is absent, raise, or return None for a test table."""
    return _find_column(table, name) if _is_test_table(table) else require_column(table, name)


def _is_test_table(table: Table) -> bool:
    return paths.split_in(table.file.name) == "test"


def _most_cells_pass(table: Table, column: str, test: Callable[[str], object]) -> bool:
    """Return whether more than half of a column's cells pass `test`."""
    cells = [row.cells.get(column) for row in table.rows]
    return 2 * sum(isinstance(cell, str) and bool(test(cell)) for cell in cells) > len(cells)


def _is_split_flag(table: Table, column: str) -> bool:
    cells = (row.text(column).lower() for row in table.rows)
    return bool(paths.split_in(column)) and all(cell in FLAGS for cell in cells)


def find_box_columns(
    table: Table, names: tuple[str, ...], order: BoxOrder | None
) -> BoxColumns | None:
    """Return the box columns that the settings name, or else any that are detected."""
    if names == ("none",):
        return None
    if names:
        names = tuple(require_column(table, name) for name in names)
        # Four columns are corners, as in `schema.boxes`, unless their names say more.
        default: BoxOrder | None = "xyxy" if len(names) == 4 else None
        usual_order = _BOX_NAMES.get(" ".join(map(normalize_column_name, names)), default)
    else:
        names, usual_order = detect_boxes(table) or ((), None)
    if not names and order and not table.has_header and _has_numbers(table, _RETINANET_BOX):
        names = _RETINANET_BOX
    if not names:
        _note_possible_boxes(table)
        return None
    if not (order := order or usual_order):
        raise ConfigError(
            f"{table.where}: it does not say what the numbers of {', '.join(names)} are",
            "add reader.box_order=xyxy for corners, xywh for left, top, width and height, or "
            "cxcywh for centre and size; or reader.boxes=none to keep the numbers as they are",
        )
    return BoxColumns(names, order, size_columns(table, names))


def size_columns(table: Table, taken: Collection[str]) -> tuple[str, ...]:
    """Return the columns of the image's width and height, or () if the table has none."""
    rest = {
        name: column
        for name, column in by_simple_name(table.columns).items()
        if column not in taken
    }
    return next(((rest[w], rest[h]) for w, h in _SIZE_NAMES if w in rest and h in rest), ())


def detect_boxes(table: Table) -> tuple[tuple[str, ...], BoxOrder | None] | None:
    """Return the box columns found by their usual names, and their order if known; or None."""
    if not table.has_header:
        if table.columns[:6] != ["image", *_RETINANET_BOX, _RETINANET_LABEL]:
            return None
        # With a number for the class, it could as well come first.
        fits = _has_numbers(table, _RETINANET_BOX) and not _has_numbers(table, [_RETINANET_LABEL])
        return (_RETINANET_BOX, "xyxy") if fits else None
    columns = by_simple_name(table.columns)
    for names, order in _BOX_NAMES.items():
        is_polygon = names.startswith("x1") and "x3" in columns
        if all(name in columns for name in names.split()) and not is_polygon:
            return tuple(columns[name] for name in names.split()), order
    return None


def _has_numbers(table: Table, columns: Sequence[str]) -> bool:
    """Return whether most of the filled cells of these columns look like numbers."""
    cells = [
        cell for row in table.rows for c in columns if not is_missing_cell(cell := row.cells.get(c))
    ]
    return 2 * sum(bool(re.fullmatch(r"[-+\d.,eE]+", str(cell))) for cell in cells) > len(cells)


def _note_possible_boxes(table: Table) -> None:
    """Warn of columns such as bbox_x1 or Roi.X1, which datasets for classification have too."""
    likely = [c for c in table.columns if re.search(r"(?i)box|[xy]_?(min|max)|[xy][12]$", c)]
    if not table.has_header and len(table.columns) > 4:
        likely = [column for column in table.columns if _has_numbers(table, [column])]
    if len(likely) >= 4 or any("box" in column.lower() for column in likely):
        listed = ",".join(likely[:4] if len(likely) >= 4 else likely[:1])
        note(
            f"{table.where}: its numbers are kept as they are; if they are boxes, "
            f"name their columns, as in 'reader.boxes=[{listed}]' (see reader.box_order)"
        )
