"""Which columns of a table hold boxes, and what their four numbers are."""

import json
import math
import re
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean
from tfrecipes.builtin.readers.tables.columns import by_simple_name
from tfrecipes.builtin.readers.tables.kinds import is_missing
from tfrecipes.builtin.readers.tables.names import simplified
from tfrecipes.builtin.readers.tables.parsing import Row, Table
from tfrecipes.model.boxes import BoxOrder, Corners, box_to_corners

# With no order, the names do not say what the numbers are: x may be an edge or the centre.
_NAMED: dict[str, BoxOrder | None] = {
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
_SIZES = ("imagewidth imageheight", "imgwidth imgheight", "width height")
_RETINANET = ("column1", "column2", "column3", "column4")
_THOUSANDS = r"[1-9]\d{0,2}%s\d{3}"
_ORDERS = (
    "add reader.box_order=xyxy for corners, xywh for left, top, width and height, or cxcywh for "
    "centre and size; or reader.boxes=none to keep the numbers as they are"
)


class BoxColumns(NamedTuple):
    names: tuple[str, ...]  # four, or one whose cells hold four numbers
    order: BoxOrder
    size: tuple[str, ...]  # the image's width and height, if the table states them
    label: str | None  # where no header can name it

    def boxes(self, row: Row, european: bool) -> list[Corners]:
        """Their corners, in the table's units. A row with no coordinates has none."""
        cells = [row.cells.get(name) for name in self.names]
        if all(map(is_missing, cells)):
            return []
        if len(cells) == 1:
            numbers = _listed_numbers(cells[0], self.names[0])
        else:
            numbers = [number(c, n, european) for c, n in zip(cells, self.names, strict=True)]
        return [box_to_corners(numbers[i : i + 4], self.order) for i in range(0, len(numbers), 4)]


def seems_to_hold_boxes(table: Table) -> bool:
    return _detected(table) is not None


def box_columns(table: Table, given: tuple[str, ...], order: BoxOrder | None) -> BoxColumns | None:
    if given == ("none",):
        return None
    names, usual = (_given(table, given), None) if given else _detected(table) or ((), None)
    if not names and order and not table.has_header and _has_numbers(table, _RETINANET):
        names = _RETINANET
    if not names:
        _note_candidates(table)
        return None
    if given:  # four columns are corners, as in `schema.boxes`, unless their names say more
        usual = _NAMED.get(" ".join(map(simplified, names)), "xyxy" if len(names) == 4 else None)
    if not (order := order or usual):
        what = ", ".join(names)
        raise ConfigError(f"{table.where}: it does not say what the numbers of {what} are", _ORDERS)
    columns = {k: column for k, column in by_simple_name(table).items() if column not in names}
    sizes = (tuple(map(columns.get, pair.split())) for pair in _SIZES)
    size = next((tuple(filter(None, pair)) for pair in sizes if all(pair)), ())
    label = "column5" if names == _RETINANET and "column5" in table.columns else None
    return BoxColumns(names, order, size, label)


def _given(table: Table, given: tuple[str, ...]) -> tuple[str, ...]:
    columns = by_simple_name(table) | {column: column for column in table.columns}
    found = [columns.get(name) or columns.get(simplified(name)) for name in given]
    if missing := [name for name, column in zip(given, found, strict=True) if column is None]:
        hint = did_you_mean(missing[0], table.columns)
        raise ConfigError(f"{table.where} has no column {missing[0]}", hint)
    return tuple(filter(None, found))


def _detected(table: Table) -> tuple[tuple[str, ...], BoxOrder | None] | None:
    if not table.has_header:
        if table.columns[:6] != ["image", *_RETINANET, "column5"]:
            return None
        # With a number for the class, it could as well come first.
        fits = _has_numbers(table, _RETINANET) and not _has_numbers(table, ("column5",))
        return (_RETINANET, "xyxy") if fits else None
    columns = by_simple_name(table)
    for names, order in _NAMED.items():
        outline = names.startswith("x1") and "x3" in columns
        if all(name in columns for name in names.split()) and not outline:
            return tuple(columns[name] for name in names.split()), order
    return None


def _has_numbers(table: Table, names: tuple[str, ...]) -> bool:
    cells = [cell for row in table.rows for n in names if not is_missing(cell := row.cells.get(n))]
    return 2 * sum(bool(re.fullmatch(r"[-+\d.,eE]+", str(cell))) for cell in cells) > len(cells)


def _note_candidates(table: Table) -> None:
    """Such as bbox_x1 or Roi.X1, which sets for classifying have too."""
    named = [c for c in table.columns if re.search(r"(?i)box|[xy]_?(min|max)|[xy][12]$", c)]
    if not table.has_header and len(table.columns) > 4:
        named = [column for column in table.columns if _has_numbers(table, (column,))]
    if len(named) >= 4 or any("box" in column.lower() for column in named):
        listed = ",".join(named[:4] if len(named) >= 4 else named[:1])
        note(
            f"{table.where}: its numbers are kept as they are; if they are boxes, "
            f"name their columns, as in 'reader.boxes=[{listed}]' (see reader.box_order)"
        )


def number(cell: Any, column: str, european: bool = False) -> float:
    """`european` says that a point before three digits may mark thousands."""
    text = str(cell)
    if re.fullmatch(_THOUSANDS % ("[.]" if european else ","), text):
        raise DataError(f"{column} is {text}, which could be a decimal or thousands")
    try:
        if math.isfinite(value := float(text.replace(",", "."))):
            return value
    except ValueError:
        pass
    raise DataError(f"{column} is {text if cell not in (None, '') else 'empty'}, not a number")


def marks_thousands(table: Table, names: tuple[str, ...]) -> bool:
    """Whether each number with a point could be a European spreadsheet's 1.024."""
    cells = (str(row.cells.get(name)) for row in table.rows for name in names)
    dotted = (cell for cell in cells if "." in cell)
    return table.delimiter == ";" and all(re.fullmatch(_THOUSANDS % "[.]", c) for c in dotted)


def _listed_numbers(cell: Any, column: str) -> list[float]:
    text = cell if isinstance(cell, str) else json.dumps(cell)
    words = re.findall(r"[^\s,;\[\]()]+", text)
    rows = re.findall(r"[\[(]([^\[\]()]*)[\])]", text) or [text]
    sizes = {len(re.findall(r"[^\s,;]+", row)) for row in rows}
    # Eight numbers in a row may be one outline, or four with decimal commas.
    if words and (sizes != {4} or len(words) != 4 * len(rows)):
        raise DataError(f"{column} is {text[:60]}, not four numbers")
    return [number(word, column) for word in words]
