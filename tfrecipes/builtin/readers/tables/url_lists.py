"""Lists the rows of tables of URLs, for a reader that downloads them.

A list may have many millions of rows. They are parsed once, into batches on disk, since the types
of the columns and the numbers of the classes are known only after the last row.
"""

import hashlib
import json
import math
import re
from array import array
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, UnknownFormatError
from tfrecipes.base.hashing import hash_url
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.builtin.readers.tables.columns import find_roles, require_column
from tfrecipes.builtin.readers.tables.parsing import (
    Table,
    TableStream,
    usual_columns,
)
from tfrecipes.builtin.readers.tables.settings import TableSettings
from tfrecipes.builtin.readers.tables.url_files import candidate_files, open_list, url_column
from tfrecipes.builtin.rows.cells import (
    CELL_PARSERS,
    ColumnType,
    infer_column_type,
    is_missing_cell,
    normalize_text_lists,
)
from tfrecipes.builtin.rows.samples import make_sample
from tfrecipes.builtin.rows.text import (
    note_merged_splits,
    parse_labels,
    parse_split,
)
from tfrecipes.builtin.rows.values import first_rounded, note_rounded_column
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import KINDS, Bytes, Feature, Features, Floats
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_URL, _SHA256 = "url", "sha256"  # the features that every record gets
_ASSUMED_SIZE = 25_000  # bytes of a record, by which shards are planned without a request
_PARSERS = {KINDS[kind]: parse for kind, parse in CELL_PARSERS.items()}  # by the kind's name


class _Row(NamedTuple):
    """An item's data. It is stored as a plain tuple, which is faster to hash and to pickle."""

    url: str
    is_repeated: bool
    digest: str  # as listed, or ""
    label: tuple[str | None, tuple[str, ...], Features] | None  # text, label keys and features
    columns: tuple[tuple[str, str], ...]  # the key and the kind of each feature
    cells: tuple[Any, ...]


class _Roles(NamedTuple):
    """The columns of one table that have a role."""

    url: str
    label: str | None
    split: str | None
    checksum: str | None
    caption: str | None

    def key_of(self, column: str) -> str | None:
        """Return the feature that holds a column, or None if it is not stored as it is."""
        if column in (self.url, self.label, self.split):
            return None
        if column == self.caption:
            return CAPTION
        is_taken = column in (_URL, _SHA256) or (column == CAPTION and self.caption)
        return f"listed_{column}" if is_taken else column


@dataclass(frozen=True)
class _UrlColumns:
    """The settings of a `UrlList` that come before those of any table, as positional arguments."""

    image: str | None = None
    """The column of URLs. Unset: detected. A text file has one URL a line."""
    caption: str | None = None
    """A column of text to store as the feature `caption`."""
    checksum: str | None = None
    """A column of MD5 or SHA-256 digests, in hex, that the downloads must have."""


@dataclass(frozen=True)
class UrlList(TableSettings, _UrlColumns):
    """The base of a reader for tables of URLs. A subclass adds `read`, which downloads an item.

    It lists CSV, TSV, JSON Lines, Parquet and plain lists in bounded memory, and makes samples of
    the downloads. An item's key is a hash of its URL, so it stays the same as the list grows.
    """

    def scan(self, source: Input) -> Listing:
        """Return an item for each row of the input's tables, without making any request."""
        scan, ignored = _Scan(self), []
        for file in candidate_files(source):
            stream, head = open_list(file, self.encoding)
            if self.image in head.columns or url_column(head) or file.path in source.paths:
                scan.add_table(source, file, stream, self._find_roles(head))
            else:
                ignored.append(head.where)
        if ignored:
            note(f"tables that list no URLs were ignored: {first_few(ignored)} (see reader.image)")
        return scan.finish()

    def url(self, item: Item) -> str:
        """Return an item's URL, or "" for a malformed row, whose `data` is a `DataError`."""
        return "" if isinstance(item.data, DataError) else _Row(*item.data).url

    def is_repeated(self, item: Item) -> bool:
        """Return whether another row has the item's URL too."""
        return not isinstance(item.data, DataError) and _Row(*item.data).is_repeated

    def locate(self, item: Item) -> str:
        """Return the item's URL or, for a malformed row, its table and line."""
        return self.url(item) or f"{paths.shown(item.file.path)}: row {item.offset}"

    def sample(self, item: Item, data: bytes) -> Sample:
        """Return an item's sample, given its download.

        Raises:
            DataError: The data is no image, or does not have the listed checksum.
        """
        try:
            image, sha256 = Image.from_bytes(data), hashlib.sha256(data).hexdigest()
        except UnknownFormatError:  # without its first bytes, so that such failures count as one
            is_page = data[:512].lstrip().startswith(b"<")
            raise DataError("a web page, not an image" if is_page else "not an image") from None
        if listed := _Row(*item.data).digest:
            md5 = len(listed) == 32 and hashlib.md5(data, usedforsecurity=False).hexdigest()
            if listed != (md5 or sha256):
                raise DataError("the download does not have the listed checksum")
        return _sample_of(item, image, Bytes([sha256.encode()]))

    def preview(self, item: Item) -> Sample:
        """Return an item's sample with a stand-in for its image, and None for its `sha256`."""
        if isinstance(item.data, DataError):
            raise item.data
        return _sample_of(item, _placeholder_image(), None)

    def _find_roles(self, head: Table) -> _Roles:
        """Return the columns that have a role: those in the settings, and the others detected."""

        def column_named(name: str | None) -> str | None:
            return name and require_column(head, name)

        if not (url := column_named(self.image) or url_column(head)):
            message = f"{head.where}: no column of URLs among {first_few(head.columns, 12)}"
            raise ConfigError(message, "name it with reader.image=COLUMN")
        caption = column_named(self.caption)
        others = [column for column in head.columns if column != url]
        if not head.has_header and others == ["label"] and not self.label:
            cells = [row.text("label") for row in head.rows]
            caption = "label" if 2 * sum(" " in cell for cell in cells) > len(cells) else caption
        has_label = usual_columns([column for column in others if column != caption], "label")
        label = self.label or (None if has_label else "none")
        roles = find_roles(head, image=url, label=label, split=self.split, others=(), boxes=None)
        return _Roles(url, roles.label, roles.split, column_named(self.checksum), caption)


class _Batch(NamedTuple):
    """Consecutive rows of one table, with a cell of each role and feature for each."""

    file: File
    name: str  # of the table, below the input
    lines: Sequence[int]
    errors: dict[int, str]  # by line
    urls: list[str]
    splits: list[str]
    digests: list[str]
    labels: list[Hashable]
    features: dict[str, list[Any]]


class _Scan:
    """Spools the rows of the tables, and collects what only all of them together can tell."""

    def __init__(self, settings: UrlList) -> None:
        self._settings = settings
        self._batches = DiskList[_Batch]()
        self._hashes = array("Q")  # of each row's URL
        self._types: dict[str, ColumnType | None] = {}  # by key; None while every cell is missing
        self._rounded: dict[str, float] = {}  # a number that float32 would change, by key
        self._splits: dict[str, str] = {}  # by the text of a cell
        self._labels: Counter[Hashable] = Counter()  # the rows of each cell, with lists as tuples
        self._label_column: str | None = None
        self._ambiguous_points = False  # whether a point may mark thousands in any table

    def add_table(self, source: Input, file: File, stream: TableStream, roles: _Roles) -> None:
        """Spool a table's rows, and record their URLs, their labels and the types of columns."""
        self._label_column = self._label_column or roles.label
        ambiguous_points = stream.delimiter == ";"
        self._ambiguous_points |= ambiguous_points
        # Without its size and time, so that rows keep their stamps when the list is edited.
        table, name, split = File(file.path, 0, 0), source.relative(file), source.split_of(file)
        for lines, columns, errors in stream.batches:
            absent = [None] * len(lines)
            urls, splits, digests, labels = (
                columns.get(column or "", absent)
                for column in (roles.url, roles.split, roles.checksum, roles.label)
            )
            texts = ["" if cell is None else str(cell) for cell in splits]
            stated = {text: parse_split(text, roles.split) for text in set(texts) if text}
            self._splits |= stated
            batch = _Batch(
                table,
                name,
                lines,
                errors,
                [url.strip() if isinstance(url, str) else "" for url in urls],
                [stated.get(text, split) for text in texts],
                [str(digest or "").lower() for digest in digests],
                [_hashable(cell) for cell in labels] if roles.label else list(absent),
                {key: cells for c, cells in columns.items() if (key := roles.key_of(c))},
            )
            _check_digests(batch)
            self._hashes.extend([hash_url(_url_bytes(url)) for url in batch.urls])
            self._labels.update(batch.labels)
            for key, cells in batch.features.items():
                self._widen_type(key, cells, ambiguous_points=ambiguous_points)
            self._batches.append(batch)

    def _widen_type(self, key: str, cells: list[Any], *, ambiguous_points: bool) -> None:
        """Widen a column's type so that it holds these cells too."""
        known = self._types.setdefault(key, None)
        if known is ColumnType.JSON or all(is_missing_cell(cell) or cell == [] for cell in cells):
            return
        self._types[key] = new = infer_column_type(
            key, cells, ambiguous_points, known or ColumnType.INTS
        )
        if new <= ColumnType.FLOATS and key not in self._rounded:  # integers may yet turn float
            distinct = cells if list in map(type, cells) else dict.fromkeys(cells)
            floats: Iterator[Any] = map(CELL_PARSERS[Floats], distinct)
            if (number := first_rounded(list(chain.from_iterable(floats)))) is not None:
                self._rounded[key] = number
        if known and known < ColumnType.TEXT <= new:
            note(f"the column {key} stays text, because its later rows are not all numbers")

    def _cells_of(self, batch: _Batch, key: str) -> list[Any]:
        """Return a batch's cells for the items to hold.

        Those of a `JSON` column are parsed one by one, as text. Unlike in `parse_column`, null is
        then "" and a list of texts stays a list, which stored datasets depend on.
        """
        cells = batch.features.get(key) or [None] * len(batch.lines)
        has_lists = self._types[key] is ColumnType.TEXT_LISTS
        return normalize_text_lists(key, cells) if has_lists else cells

    def finish(self) -> Listing:
        """Return the listing, whose items are made as they are needed."""
        note_merged_splits(self._splits)
        for key, rounded in self._rounded.items():
            if self._types[key] is ColumnType.FLOATS:
                note_rounded_column(key, [rounded])
        settings, cells = self._settings, list(self._labels)
        if not self._label_column:
            return Listing(self._make_items({None: (None, None)}))
        parsed = parse_labels(
            [list(cell) if isinstance(cell, tuple) else cell for cell in cells],
            settings.labels,
            column=self._label_column,
            separator=settings.label_separator,
            ambiguous_points=self._ambiguous_points,
            repeats=list(self._labels.values()),
        )
        labels = {}
        for n, (cell, number) in enumerate(zip(cells, parsed.labels, strict=True)):
            text = None if number is None else parsed.classes.get(number, "")
            features = parsed.features[n] if parsed.label_keys else {}
            labels[cell] = number, (text, parsed.label_keys, features)
        return Listing(self._make_items(labels), parsed.classes)

    def _make_items(self, labels: dict[Any, tuple[int | None, Any]]) -> Iterator[Item]:
        """Yield an item for each spooled row, given each label cell's number and data."""
        ordered = np.frombuffer(self._hashes, np.uint64)
        ordered.sort()  # in place, since a `HashSet` would copy them
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        seen = dict.fromkeys(repeated.tolist(), 0)  # the rows so far of each repeated URL
        del ordered, repeated, self._hashes
        columns = tuple((key, KINDS[t.kind if t else Bytes]) for key, t in self._types.items())
        for batch in self._batches:
            cells = [self._cells_of(batch, key) for key in self._types]
            roles = batch.lines, batch.urls, batch.splits, batch.digests, batch.labels
            for line, url, split, digest, label, *row in zip(*roles, *cells, strict=True):
                if not url or line in batch.errors:
                    error = DataError(batch.errors.get(line, "it has no URL"))
                    yield Item(f"{batch.name}#{line}", batch.file, line, 0, split, data=error)
                    continue
                hashed = hash_url(_url_bytes(url))
                key, is_repeated = f"{hashed:016x}", hashed in seen
                if is_repeated:
                    seen[hashed] += 1
                    key += f"-{seen[hashed]}" if seen[hashed] > 1 else ""
                number, label_data = labels[label]
                data = url, is_repeated, digest, label_data, columns, tuple(row)
                yield Item(key, batch.file, 0, _ASSUMED_SIZE, split, number, data)


def _url_bytes(url: str) -> bytes:
    return url.encode("utf-8", "backslashreplace")  # JSON can hold half of a surrogate pair


def _hashable(cell: Any) -> Hashable:
    """Return a cell in a form that can be a key: a list as a tuple, and NaN as None."""
    if isinstance(cell, list):
        return tuple(map(_hashable, cell))
    if isinstance(cell, dict):
        return json.dumps(cell)
    return None if isinstance(cell, float) and math.isnan(cell) else cell


def _check_digests(batch: _Batch) -> None:
    """Mark the rows whose checksum is neither empty, nor an MD5 or SHA-256 digest."""
    for line, digest in zip(batch.lines, batch.digests, strict=True):
        if digest and not re.fullmatch("([0-9a-f]{32}){1,2}", digest):
            batch.errors.setdefault(line, "its checksum is no MD5 or SHA-256 digest in hex")


def _sample_of(item: Item, image: Image, sha256: Feature) -> Sample:
    """Return an item's sample, with this image and this value for `sha256`."""
    row = _Row(*item.data)
    text, label_keys, label_features = row.label or (None, (), {})
    features: Features = {
        key: _PARSERS[kind](cell) for (key, kind), cell in zip(row.columns, row.cells, strict=True)
    }
    url = Bytes([_url_bytes(paths.without_login(row.url))])
    features |= {**label_features, _URL: url, _SHA256: sha256}
    return make_sample(image, item.key, item.label, text, features, label_keys=label_keys)


@cache
def _placeholder_image() -> Image:
    """Return a JPEG like a small photo, for what planning needs to know of a record."""
    import simplejpeg

    pixels = np.linspace(0, 255, 256 * 256 * 3).astype(np.uint8).reshape(256, 256, 3)
    return Image.from_bytes(simplejpeg.encode_jpeg(pixels))
