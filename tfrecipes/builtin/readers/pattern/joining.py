"""Joins the rows of tables to the samples, and accounts for whatever finds no partner."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, first_few
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.common.listing import failed_item
from tfrecipes.builtin.readers.pattern.tables import JoinedRows
from tfrecipes.builtin.readers.tables.binary import Columns
from tfrecipes.builtin.readers.tables.parsing import USE_PYTHON
from tfrecipes.storage.item import Item

_NO_ROW = -1
_LINE_HINT = "fix the line or the template; `skip: N` ignores the first lines of a table"


class MultiRow(list[Any]):
    """The values of a column from a one-to-many join, as opposed to one cell that holds a list."""


class _Unmatched(NamedTuple):
    """The samples for which a table or a companion file had nothing."""

    message: str
    positions: list[int]
    columns: list[str]  # that it gave to other samples


class JoinedColumns:
    """The columns of all samples. A cell is None where a sample lacks it.

    Attributes:
        columns: The cells, by column.
        errors: Why a sample cannot be converted, by its position.
        dropped: The positions of the samples that `unmatched: skip` left out.
        failed_rows: An item for each row that is malformed or matches no sample.
        with_several: The columns in which a cell may be `MultiRow`.
        box_columns: Those of them that have a value for each box.
        ambiguous_point_columns: Those in which a point may mark thousands.
    """

    def __init__(self, size: int, columns: Columns, split: str, name_fields: set[str]) -> None:
        """Start from the images' fields, of which `name_fields` together give the file name."""
        self.size, self.columns = size, columns
        self._split, self._name_fields = split, name_fields
        self.errors: dict[int, DataError] = {}
        self.dropped: set[int] = set()
        self.failed_rows: list[Item] = []
        self.with_several: set[str] = set()
        self.box_columns: set[str] = set()
        self.ambiguous_point_columns: set[str] = set()
        self._unmatched: list[_Unmatched] = []

    def fail(self, position: int, message: str, hint: str = "") -> None:
        """Record a sample's error, unless it has one."""
        self.errors.setdefault(position, DataError(message, hint))

    def join_table(self, rows: JoinedRows, *, skip_unmatched: bool, has_boxes: bool) -> None:
        """Add a table's columns to the samples that its rows match."""
        if not rows:
            raise DataError(f"{rows.files[0].where()} has no rows", "check the file, and `skip`")
        keys = self._join_keys(rows)
        hits, unlisted, is_used = self._match(rows, keys)
        if not any(is_used):
            raise self._no_match_error(rows, keys)
        given = [name for name in rows.columns if name not in keys or None in self.columns[name]]
        self._report_rows(rows, keys, hits, is_used, skip_unmatched)
        if has_boxes:
            hits = [MultiRow([hit]) if type(hit) is int and hit >= 0 else hit for hit in hits]
        if has_boxes or self.box_columns.intersection(keys):
            self.box_columns.update(name for name in given if name not in rows.path_fields)
        self._fill(rows, given, hits)
        self.ambiguous_point_columns |= rows.ambiguous_point_columns
        if not skip_unmatched:
            self._unmatched.append(_Unmatched(f"no row of {rows.name} matches it", unlisted, given))
        elif dropped := {p for p in unlisted if self._has_any(p, keys)} - self.dropped:
            note(f"{count(len(dropped), 'image')} in no row of {rows.name} skipped")
            self.dropped |= dropped

    def join_files(self, column: str, rows: JoinedRows) -> None:
        """Give each sample, under `column`, the one file whose fields agree with its own."""
        if column in self.columns:
            raise ConfigError(f"reader.files: there is already a column {column}", "rename one")
        keys = self._join_keys(rows)
        hits, unlisted, is_used = self._match(rows, keys)
        if rows and not any(is_used):
            raise self._no_match_error(rows, keys)
        for position, hit in enumerate(hits):
            if type(hit) is MultiRow:
                names = list(dict.fromkeys(rows.files[row].name for row in hit))
                hits[position] = hit[0] if hit else _NO_ROW
                if len(names) > 1:
                    message = f"several files match {rows.name}: {first_few(names, 3)}"
                    self.fail(position, message, "tell them apart by a field that the image has")
        self._fill(rows, [column], hits)
        self._unmatched.append(
            _Unmatched(f"no file matches {rows.name} for it", unlisted, [column])
        )

    def fail_unmatched_samples(self, optional: Collection[str]) -> None:
        """Fail the samples that lack a row or a file, unless that is allowed."""
        splits = self.columns[self._split]
        for message, positions, columns in self._unmatched:
            if not positions:
                continue
            required = [name for name in columns if name not in optional or name == self._split]
            by_missing: dict[tuple[str, ...], list[int]] = defaultdict(list)
            for position in positions:
                missing = tuple(name for name in required if self.columns[name][position] is None)
                if position not in self.dropped and (missing or not columns):
                    by_missing[missing].append(position)
            for missing, lacking in by_missing.items():
                may_be_optional = bool(missing) and self._split not in missing
                annotated = self._splits_with(missing)
                hint = "add it; or leave such images out, with `unmatched: skip` on a table"
                hint += f"; or add reader.optional=[{','.join(missing)}]" if may_be_optional else ""
                for position in lacking:
                    if not (may_be_optional and annotated and splits[position] not in annotated):
                        self.fail(position, message, hint)
                for split in sorted({splits[p] for p in lacking if p not in self.errors} - {None}):
                    note(f"no image of the split {split} has {first_few(missing)}")
        if not all(splits):
            for position in (p for p, split in enumerate(splits) if not split):
                self.fail(position, "it has no split", f"give every image a {self._split}")

    def find_images(self, column: str, finder: ImageFinder) -> None:
        """Replace the names in a column by the images that they refer to."""
        names, files = _as_keys(self.columns[column]), [None] * self.size
        splits = self.columns.get(self._split, files)
        for position in (p for p, name in enumerate(names) if type(name) is MultiRow):
            if len(set(names[position])) > 1:
                self.fail(position, f"its rows name several images in {column}")
            names[position] = next(iter(names[position]), None)
        positions = [position for position, name in enumerate(names) if name]
        results = finder.find_all([(names[position], splits[position]) for position in positions])
        self.columns[column] = list(files)
        for position, result in zip(positions, results, strict=True):
            if isinstance(result, DataError):
                self.fail(position, f"{column}: {result.message}", result.hint)
            else:
                self.columns[column][position] = result

    def keep_valid(self) -> list[bool]:
        """Remove the dropped and failed samples from the columns, and return which remain."""
        is_valid = [True] * self.size
        for position in (*self.dropped, *self.errors):
            is_valid[position] = False
        if self.dropped or self.errors:
            self.columns = {n: list(compress(cells, is_valid)) for n, cells in self.columns.items()}
        return is_valid

    def _splits_with(self, columns: Iterable[str]) -> set[str]:
        """Return the splits in which any sample has any of the columns."""
        splits = self.columns[self._split]
        return {
            splits[position]
            for name in columns
            for position, cell in enumerate(self.columns[name])
            if cell is not None and position not in self.dropped
        }

    def _has_any(self, position: int, columns: Iterable[str]) -> bool:
        return any(self.columns[name][position] is not None for name in columns)

    def _join_keys(self, rows: JoinedRows) -> list[str]:
        """Return the columns that the rows share with the samples. Raises if there are none."""
        if keys := [name for name in rows.columns if name in self.columns]:
            return keys
        nested = [
            n for n, cells in rows.columns.items() if cells and type(cells[0]) in (dict, list)
        ]
        if nested and len(rows) == len(rows.files):
            raise ConfigError(
                f"{rows.name} is one JSON object with data nested in {first_few(nested)}, "
                "not a table with a row on each line",
                USE_PYTHON,
            )
        raise ConfigError(
            f"{rows.name} shares no column with the images: "
            f"it has {first_few(rows.columns, 12) or 'none'}, "
            f"and they have {first_few(self.columns, 12) or 'none'}",
            "give a field of reader.image the name of the column that identifies an image",
        )

    def _no_match_error(self, rows: JoinedRows, keys: list[str]) -> DataError:
        """Return the error for a table, or for companion files, that match no image."""
        row = next((row for row in range(len(rows)) if row not in rows.errors), None)
        if row is None:
            where = f"{rows.file_of(0).where()}: line {rows.lines[0]}"
            return DataError(rows.errors[0], _LINE_HINT).at(where)
        theirs, ours = _describe_row(rows.columns, keys, row), _describe_row(self.columns, keys, 0)
        return DataError(
            f"nothing in {rows.name} matches an image: "
            f"{rows.file_of(row).name} has {theirs}, and an image has {ours}",
            "make the templates give equal text on both sides; mind extensions and leading zeros",
        )

    def _match(self, rows: JoinedRows, keys: list[str]) -> tuple[list[Any], list[int], bytearray]:
        """Return each sample's row or `MultiRow`, the unlisted samples, and the used rows."""
        ours = {name: _as_keys(self.columns[name]) for name in keys}
        theirs = {name: _as_keys(rows.columns[name]) for name in keys}
        has_lists = not self.with_several.isdisjoint(keys)
        hits: list[Any] = [_NO_ROW] * self.size
        if not (has_lists or any(None in cells for cells in ours.values())):
            hits = list(map(_index(theirs.values()).get, _row_keys(ours.values()), hits))
        else:
            for present, positions in _by_present_columns(ours).items():
                wanted = list(_row_keys([ours[name][p] for p in positions] for name in present))
                # The table may fill in what these samples lack, if it can tell them apart.
                is_partial = len(present) < len(keys)
                if is_partial and len(set(map(repr, wanted))) < len(wanted):
                    continue
                index = _index(theirs[name] for name in present)
                for position, key in zip(positions, wanted, strict=True):
                    hits[position] = self._look_up(position, key, index, rows.name)
        is_used, unlisted = bytearray(len(rows)), []
        for position, hit in enumerate(hits):
            if type(hit) is not int:
                for row in hit:
                    is_used[row] = True
            elif hit == _NO_ROW:
                unlisted.append(position)
            else:
                is_used[hit] = True
        is_by_name = self._name_fields and self._name_fields <= set(keys)
        if is_by_name and self._split in self.columns and self._split not in keys:
            self._refuse_shared_names(rows, hits)
        return hits, unlisted, is_used

    def _refuse_shared_names(self, rows: JoinedRows, hits: list[Any]) -> None:
        """Raise `DataError` if images of two splits have one name, and so get the same row."""
        split_of_row: dict[int, str] = {}
        for hit, split in zip(hits, self.columns[self._split], strict=True):
            row = hit if type(hit) is int else next(iter(hit), _NO_ROW)
            if row != _NO_ROW and split_of_row.setdefault(row, split) != split:
                hint = (
                    f"put {{{self._split}}} in that template; or give reader.image a template "
                    "for each split, with other field names for a split that it does not describe"
                )
                message = f"{rows.file_of(row).name} fits images of several splits by their name"
                raise DataError(f"{message}, in {split_of_row[row]} and {split}", hint)

    def _look_up(self, position: int, key: Any, index: dict[Any, Any], table: str) -> Any:
        """Return the rows of a key, or one row for each value if the key holds a `MultiRow`."""
        cells = key if type(key) is tuple else (key,)
        if not any(type(cell) is MultiRow for cell in cells):
            return index.get(key, _NO_ROW)
        if len({len(cell) for cell in cells if type(cell) is MultiRow}) > 1:
            self.fail(position, f"{table} is joined on lists of different lengths")
            return _NO_ROW
        keys = _row_keys(cell if type(cell) is MultiRow else repeat(cell) for cell in cells)
        hits = [index.get(one, _NO_ROW) for one in keys]
        if any(type(hit) is MultiRow for hit in hits):
            self.fail(position, f"several rows of {table} match one of its values")
            return MultiRow(row for hit in hits if type(hit) is MultiRow for row in hit)
        return _NO_ROW if _NO_ROW in hits else MultiRow(hits)

    def _report_rows(
        self, rows: JoinedRows, keys: list[str], hits: list[Any], is_used: bytearray, skip: bool
    ) -> None:
        """Fail the malformed rows, or their samples; and fail or count the unmatched rows."""
        if rows.errors:
            for position, hit in enumerate(hits):
                for row in filter(
                    rows.errors.__contains__, hit if type(hit) is MultiRow else [hit]
                ):
                    self.fail(position, f"{rows.location_of(row)}: {rows.errors[row]}", _LINE_HINT)
        unused = [row for row, used in enumerate(is_used) if not used] if 0 in is_used else []
        skipped = []
        for row in unused:
            if row in rows.errors:
                error = DataError(rows.errors[row], _LINE_HINT)
            elif row in rows.empty:
                continue
            elif skip:
                skipped.append(row)
                continue
            else:
                values = _describe_row(rows.columns, keys, row)
                example = _describe_row(self.columns, keys, 0)
                error = DataError(
                    f"no image has {values}",
                    f"the first image has {example}; `unmatched: skip` ignores such rows",
                )
            item = failed_item(rows.location_of(row), rows.file_of(row).file, "train", error)
            self.failed_rows.append(item)
        if skipped:
            place = rows.location_of(skipped[0])
            note(f"{count(len(skipped), 'row')} with no image skipped, such as {place}")

    def _fill(self, rows: JoinedRows, names: list[str], hits: list[Any]) -> None:
        """Copy the columns `names` from each sample's rows, where it has no value yet."""
        is_one_each = MultiRow not in set(map(type, hits))
        for name in names:
            cells = [*rows.columns[name], None]  # for `_NO_ROW`
            if is_one_each:
                joined = list(map(cells.__getitem__, hits))
            elif name == self._split:
                joined = list(self._one_split_each(rows, cells, hits))
            else:
                joined = [_gather(cells, hit, rows, name in rows.path_fields) for hit in hits]
                self.with_several.add(name)
            if name in self.columns:
                pairs = zip(self.columns[name], joined, strict=True)
                joined = [new if old is None else old for old, new in pairs]
            self.columns[name] = joined

    def _one_split_each(
        self, rows: JoinedRows, splits: list[Any], hits: list[Any]
    ) -> Iterator[Any]:
        """Yield each sample's split, and fail a sample whose rows give it several."""
        for position, hit in enumerate(hits):
            row_of = {splits[row]: row for row in (hit if type(hit) is MultiRow else [hit])}
            if len(row_of) > 1:
                places = first_few(
                    f"{split} ({rows.location_of(row)})" for split, row in row_of.items()
                )
                self.fail(position, f"it is in several splits: {places}", "list it in one")
            yield next(iter(row_of), None)


def _describe_row(columns: Columns, keys: list[str], position: int) -> str:
    return " and ".join(f"{name} {columns[name][position]}" for name in keys)


def _gather(cells: list[Any], hit: Any, rows: JoinedRows, is_path_field: bool) -> Any:
    """Return a sample's cell, or its cells. A path's field counts once, if the rows share it."""
    if type(hit) is int:
        return cells[hit]
    if is_path_field:
        values = list(dict.fromkeys(cells[row] for row in hit))
        if len(values) == 1:
            return values[0]
    return MultiRow(cells[row] for row in hit if row not in rows.empty)


def as_text(cell: Any) -> Any:
    """Return a cell as the text by which it is compared. None and lists keep their shape."""
    if isinstance(cell, str):
        return cell if cell.isascii() else unicodedata.normalize("NFC", cell)
    if type(cell) is MultiRow:
        return MultiRow(map(as_text, cell))
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return None if cell is None else str(cell)


def _as_keys(cells: list[Any]) -> list[Any]:
    """Return the cells as the texts by which rows are matched."""
    is_plain = set(map(type, cells)) <= {str} and all(map(str.isascii, cells))
    return cells if is_plain else list(map(as_text, cells))


def _row_keys(columns: Iterable[Iterable[Any]]) -> Iterable[Any]:
    """Return the key of each row: a tuple of its cells or, which is faster, its only cell."""
    listed = list(columns)
    return listed[0] if len(listed) == 1 else zip(*listed, strict=False)


def _index(columns: Iterable[Sequence[Any]]) -> dict[Any, Any]:
    """Return the row, or the `MultiRow`, of each key."""
    listed = list(columns)
    size = len(listed[0])
    index: dict[Any, Any] = dict(zip(_row_keys(listed), range(size), strict=True))
    if len(index) < size:
        index.clear()
        for row, key in enumerate(_row_keys(listed)):
            if (earlier := index.setdefault(key, row)) != row:
                if type(earlier) is int:
                    earlier = index[key] = MultiRow([earlier])
                earlier.append(row)
    return index


def _by_present_columns(columns: Columns) -> dict[tuple[str, ...], list[int]]:
    """Group the samples by which of the columns they have. Those with none are left out."""
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for position, cells in enumerate(zip(*columns.values(), strict=True)):
        if present := tuple(compress(columns, [cell is not None for cell in cells])):
            groups[present].append(position)
    return groups
