"""Finds the files that list URLs, opens them, and chooses their column of URLs."""

import re
from itertools import chain

from tfrecipes.base.errors import ConfigError, DataError, Error
from tfrecipes.base.file_names import ROW_FILE_EXTENSIONS
from tfrecipes.builtin.readers.common.evidence import peek
from tfrecipes.builtin.readers.common.finder import ImageFinder
from tfrecipes.builtin.readers.tables.columns import find_image_column
from tfrecipes.builtin.readers.tables.parsing import (
    USUAL_COLUMNS,
    RowBatch,
    Table,
    TableRow,
    TableStream,
    normalize_column_name,
    stream_table,
    table_extension,
)
from tfrecipes.builtin.rows.text import (
    is_image_name,
    is_web_url,
)
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.manifest import REJECTS
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.parquet import open_parquet

_HEAD_ROWS = 256  # the roles of the columns are judged by this many
_HEAD_BYTES = 2**16


def is_url_list(source: Input) -> bool:
    """Return whether an input consists of tables that list URLs, and has no images of its own."""
    files = [] if SUFFIXES & source.suffixes.keys() else candidate_files(source)
    # Beside a list there may be a README, a card or embeddings, but not thousands of labels.
    if len(source.files) > 4 * len(files) + 4:
        return False
    for file in files[:3]:
        try:
            if _may_list_urls(file) and _lists_only_urls(open_list(file, None)[1]):
                return True
        except Error:  # the reader that it belongs to reports it
            continue
    return False


def _may_list_urls(file: File) -> bool:
    """Return whether a file is worth parsing: it mentions a URL, or is Parquet without images."""
    if paths.suffix(file.name) != ".parquet":
        return bool(re.search("(?i)https?:", peek(file.inflated(), _HEAD_BYTES)))
    try:
        with file.open() as stream:
            columns = list(open_parquet(stream).schema)
    except (ConfigError, ValueError, OSError):
        return False
    return not any(c.physical_type == "BYTE_ARRAY" and c.converted_type == "NONE" for c in columns)


def _lists_only_urls(head: Table) -> bool:
    """Return whether a table has URLs, and no other column that names files beside it."""
    if not (url := url_column(head)):
        return False
    column = find_image_column(head, None, [url])
    if not column or any(is_web_url(row.cells.get(column)) for row in head.rows):
        return True
    names = [(name, "train") for row in head.rows if (name := row.text(column))]
    images = ImageFinder.in_folder(paths.parent(head.file.path)).find_all(names)
    return all(isinstance(image, DataError) for image in images)


def candidate_files(source: Input) -> list[File]:
    """Return the files that were given by name, and the tables in the given folders."""
    given = set(source.paths)
    return [
        file
        for file in source.files
        if (table_extension(file.name) in ROW_FILE_EXTENSIONS and file.name != REJECTS)
        or (file.path in given and len(given) == 1)
    ]


def open_list(file: File, encoding: str | None) -> tuple[TableStream, Table]:
    """Return all the rows of a list, and a table of its first ones."""
    stream = stream_table(file, encoding, plain=_is_plain(file))
    batches = stream.batches
    first = next(batches, RowBatch((), {}, {}))
    rows = [
        TableRow(line, {name: cells[n] for name, cells in first.columns.items()})
        for n, line in enumerate(first.lines[:_HEAD_ROWS])
    ]
    head = Table(file, list(stream.columns), rows, stream.delimiter, stream.has_header)
    return stream._replace(batches=chain([first], batches)), head


def _is_plain(file: File) -> bool:
    """Return whether a list is bare lines, in which commas and quotation marks are just text."""
    if table_extension(file.name) in (".csv", ".parquet"):
        return False
    lines = peek(file.inflated(), _HEAD_BYTES).splitlines()
    cleaned = (line.lstrip("\ufeff") for line in lines)
    filled = (line for line in cleaned if line.strip() and not line.startswith("# "))
    if re.fullmatch(r"\w+", first := next(filled, "")):  # the header of a single column
        first = next(filled, "")
    return any(is_web_url(cell) and " " not in cell.strip() for cell in first.split("\t"))


def url_column(head: Table) -> str | None:
    """Return the column that most likely holds the images' URLs, and not those of their pages."""

    def image_url_score(column: str) -> tuple[bool, bool]:
        names = [url.partition("?")[0] for url in urls[column]]
        has_images = 2 * sum(map(is_image_name, names)) > len(names)
        return has_images, normalize_column_name(column).removesuffix("url") in ("", *usual)

    usual = USUAL_COLUMNS["image"].split()
    urls = {c: [row.text(c) for row in head.rows if is_web_url(row.cells[c])] for c in head.columns}
    candidates = [column for column in head.columns if 2 * len(urls[column]) > len(head.rows)]
    return max(candidates, key=image_url_score, default=None)
