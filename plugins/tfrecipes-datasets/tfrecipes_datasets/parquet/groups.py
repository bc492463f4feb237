"""Rows by their number, from files that can only be decoded a group at a time."""

import base64
import threading
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any

from tfrecipes import DataError, File
from tfrecipes_datasets.foreign import Style
from tfrecipes_datasets.parquet import columns
from tfrecipes_datasets.parquet.files import opened, rows_in
from tfrecipes_datasets.parquet.reader import Parquet, Roles
from tfrecipes_datasets.parquet.rows import RowStore
from tfrecipes_datasets.parquet.writing import OWN_KEY

_MOST_IN_MEMORY = 2**27  # bytes of a group
_MOST_DECODINGS = 6  # of a group by one process. More is a sign of reading at random.

_store = RowStore("parquet")
_decodings: Counter[tuple[File, int]] = Counter()
_last = threading.local()


class Footer:
    """What a file says of itself."""

    def __init__(self, file: File) -> None:
        self.file = file
        with opened(file, named=False) as table:
            self.metadata, self.schema = table.metadata, table.schema_arrow
            groups = list(map(self.metadata.row_group, range(table.num_row_groups)))
            self.sizes: list[int] = [group.total_byte_size for group in groups]
            self.starts: list[int] = list(accumulate((g.num_rows for g in groups), initial=0))
            if self.starts[-1] != self.metadata.num_rows:
                raise OSError("its footer disagrees with itself on the number of rows")
            _check_copies(self.metadata.metadata or {}, self.schema)
        self.fields = columns.own_fields(self.schema)

    def group_of(self, row: int) -> int:
        return bisect_right(self.starts, row) - 1

    @cached_property
    def has_text_labels(self) -> bool:
        return "string" in str(self.schema.field(self.roles.label).type)

    @cached_property
    def roles(self) -> Roles:
        return Parquet().roles_in(self.schema, self.file)

    @cached_property
    def style(self) -> Style | None:
        return Parquet().style_of(self.file)

    @cached_property
    def class_names(self) -> list[str]:
        return columns.class_list(self.schema, self.roles.label or "")


def _check_copies(stated: dict[bytes, bytes], schema: Any) -> None:
    """A footer has no checksum, but ours holds its fields and its columns twice."""
    import pyarrow as pa

    own, copy = stated.get(OWN_KEY), (schema.metadata or {}).get(OWN_KEY)
    if own is None or b"ARROW:schema" not in stated:
        return
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stated[b"ARROW:schema"])))
    if own != copy or (columns.own_fields(written) is not None and not written.equals(schema)):
        raise OSError("its footer disagrees with itself on the columns")


footer_of = lru_cache(1024)(Footer)


def row_at(footer: Footer, number: int) -> Any:
    """In order, a group is kept in memory. At random, it is unpacked once to a scratch file."""
    group = footer.group_of(number)
    start = footer.starts[group]
    place = footer.file, group
    if getattr(_last, "place", None) != place:
        _decodings[place] += 1
        try:
            if _decodings[place] > _MOST_DECODINGS or footer.sizes[group] > _MOST_IN_MEMORY:
                name = f"{footer.file.path} {footer.file.stamp} {group}"
                return _store.row(name, number - start, lambda: _rows(footer, group))
            _last.place = _last.rows = None  # so that two groups are never held
            _last.rows = list(_rows(footer, group))
        except DataError as error:
            _last.rows = error
        _last.place = place
    if isinstance(_last.rows, DataError):
        raise DataError(_last.rows.message, _last.rows.hint)
    return _last.rows[number - start]


def _rows(footer: Footer, group: int) -> Iterator[Any]:
    with opened(footer.file, footer.metadata, named=False) as table:
        yield from rows_in(table, [group])
