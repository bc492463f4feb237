"""Finds the column by which a list or table refers to the images, and drafts its entry."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from tfrecipes.base.errors import Error
from tfrecipes.base.file_names import (
    BINARY_ANNOTATION_EXTENSIONS,
    JSON_LINES_EXTENSIONS,
    YAML_EXTENSIONS,
)
from tfrecipes.builtin.readers.common.captions import is_caption
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.pattern.joining import as_text
from tfrecipes.builtin.readers.pattern.template import escape
from tfrecipes.builtin.readers.tables.binary import BINARY_TABLES
from tfrecipes.builtin.readers.tables.parsing import stream_table, table_text, usual_columns
from tfrecipes.builtin.rows.text import is_image_name
from tfrecipes.storage import paths
from tfrecipes.tools.init.families import Family

_ROWS = 2000  # that are looked at
_MAX_TITLE_LINES = 3


class Reference(NamedTuple):
    """A column whose cells name images."""

    column: int
    template: str  # of its cells, in the fields of the images' template
    is_ambiguous: bool  # whether a cell may fit several images
    are_labelled: bool  # whether the paths of those images give their labels


class ImageIndex:
    """The images by their stems, to tell in what form a cell names one."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._by_stem: dict[str, list[tuple[Family, str]]] = defaultdict(list)
        for family in families:
            for file in family.files:
                self._by_stem[paths.stem(file.name)].append((family, file.name))

    def find_reference(self, columns: Sequence[Sequence[str]]) -> Reference | None:
        """Return the column that names the most images, if most of its cells name one."""
        best, most = None, 0
        for number, cells in enumerate(columns):
            forms = [self._templates_for_cell(cell) for cell in set(cells)]
            counts = Counter(form for cell_forms in forms for form in set(cell_forms))
            for form, hits in counts.most_common(1):
                if hits > most and 2 * hits > len(forms):
                    stems = (paths.stem(cell.replace("\\", "/")) for cell in cells[:1])
                    named = [family for stem in stems for family, _ in self._by_stem.get(stem, ())]
                    are_labelled = all("{label}" in family.template for family in named)
                    is_ambiguous = any(len(cell_forms) > 1 for cell_forms in forms)
                    best, most = Reference(number, form, is_ambiguous, are_labelled), hits
        return best

    def _templates_for_cell(self, cell: str) -> list[str]:
        """Return the cell's template, once for each image that it may name."""
        has_extension, separator = is_image_name(cell), "\\" if "\\" in cell else "/"
        *folders, stem = (cell.rpartition(".")[0] if has_extension else cell).split(separator)
        # What starts an absolute path, or one such as ./cat/1.jpg, is no folder of the input.
        depth = len(folders) - 1 if folders and folders[0] in ("", ".") else len(folders)
        forms = []
        for family, name in self._by_stem.get(stem, ()):
            shared = min(depth, len(family.folders))
            outside, start = folders[: len(folders) - shared], len(family.folders) - shared
            if name.split("/")[start:-1] == folders[len(outside) :]:
                parts = [*map(escape, outside), *family.folders[start:], family.stem]
                forms.append(separator.join(parts) + (family.extension if has_extension else ""))
        return forms


class ListPreview(NamedTuple):
    """The first rows of a file that refers to the images."""

    reference: Reference
    names: list[str]  # of the columns; empty if there is no header
    columns: list[list[str]]
    delimiter: str  # empty if the file must be read as a table, and not by a template of its lines
    skip: int

    def line(self, names: Sequence[str]) -> str:
        """Return the template of a line, given a field's name for each column."""
        fields = []
        for number, (name, cells) in enumerate(zip(names, self.columns, strict=True)):
            is_word = all(len(cell.split()) == 1 and self.delimiter not in cell for cell in cells)
            is_last = number == len(names) - 1
            rest = ":.+" if all(cells) else ":.*"
            regex = "" if is_word else rest if is_last else f":[^{self.delimiter}]*"
            if number == self.reference.column:
                template = self.reference.template
                fields.append(template if is_word else re.sub(r"\{(\w+)\}", r"{\1:.+?}", template))
            else:
                fields.append("{" + name + regex.replace("\t", r"\t") + "}")
        return self.delimiter.replace("\t", " ").join(fields)


def preview_list(file: InputFile, index: ImageIndex) -> ListPreview | None:
    """Return how a file lists the images, as a table with a header or as lines; or None."""
    try:
        return _as_table(file, index) or _as_lines(file, index)
    except Error:
        return None


def has_flat_rows(file: InputFile) -> bool:
    """Return whether `tables` can take a file apart: it is not nested, as XML or most JSON is."""
    extension = paths.suffix(file.name)
    if extension in (BINARY_ANNOTATION_EXTENSIONS | YAML_EXTENSIONS) - BINARY_TABLES.keys():
        return False
    try:
        start = "" if extension in BINARY_TABLES else table_text(file).lstrip()[:1]
        if start and start not in "{[<":
            return True
        rows = list(islice(stream_table(file).rows(), _ROWS))
    except Error:
        return False
    if start and (start != "{" or len(rows) < 2):
        return False
    cells = (cell for row in rows for cell in row.cells.values())
    values = (value for cell in cells for value in (cell if isinstance(cell, list) else [cell]))
    return not any(isinstance(value, dict) for value in values)


def _as_table(file: InputFile, index: ImageIndex) -> ListPreview | None:
    """Return how a file lists the images if it is a table with a header, or else None."""
    try:
        stream = stream_table(file)
        rows = list(islice(stream.rows(), _ROWS))
    except Error:
        return None
    names = stream.columns
    columns = [[as_text(row.cells.get(name)) or "" for row in rows] for name in names]
    reference = index.find_reference(columns)
    if not (reference and stream.has_header) or index.find_reference([[names[reference.column]]]):
        return None  # what seemed to be a header is the first row
    if paths.suffix(file.name) in {*BINARY_TABLES, *JSON_LINES_EXTENSIONS}:
        return ListPreview(reference, names, columns, "", 0)
    if len(names) == 1 and paths.suffix(file.name) == ".txt":
        return None
    is_plain = '"' not in table_text(file)
    return ListPreview(
        reference, names, columns, stream.delimiter if is_plain else "", rows[0].line - 1
    )


def _as_lines(file: InputFile, index: ImageIndex) -> ListPreview | None:
    """Return how a file lists the images if its lines split at one delimiter, or else None."""
    if paths.suffix(file.name) in BINARY_TABLES:
        return None
    lines = [line.strip() for line in table_text(file).splitlines()[:_ROWS]]
    filled = list(filter(None, lines))
    if reference := index.find_reference([filled]):
        return ListPreview(reference, [], [filled], " ", 0)  # a name may hold spaces
    delimiters = [d for d in "\t,;|" if all(d in line for line in lines[-3:] if line)]
    for delimiter in (*delimiters, " "):
        rows = [[c.strip() for c in line.split(delimiter.strip(" ") or None)] for line in lines]
        skip, body = _skip_titles(rows, index)
        if not body:
            continue
        columns = _to_columns(body, delimiter)
        if reference := index.find_reference(columns):
            names = _header_names(rows[skip - 1], len(columns)) if skip else []
            return ListPreview(reference, names, columns, delimiter, skip)
    return None


def _skip_titles(rows: list[list[str]], index: ImageIndex) -> tuple[int, list[list[str]]]:
    """Return how many lines precede the first that names an image, and the filled rows from it."""
    starts = (n for n, row in enumerate(rows) if index.find_reference([[c] for c in row]))
    skip = next(starts, 0)
    body = list(filter(any, rows[skip:]))
    # A title may be a number that is also an image's name, so the widest rows decide.
    while skip < _MAX_TITLE_LINES and len(body) > 2 and len(body[0]) == 1 and len(body[-1]) > 1:
        skip, body = skip + 1, body[1:]
    return skip, body


def _to_columns(rows: list[list[str]], delimiter: str) -> list[list[str]]:
    """Return the columns that all rows have. The last one takes the rest of each line."""
    width = min(map(len, rows))
    if delimiter == " " and width > 2 and _ends_in_phrases(rows):
        width = 2
    cells = [[*row[: width - 1], delimiter.join(row[width - 1 :])] for row in rows]
    return [list(column) for column in zip(*cells, strict=True)]


def _header_names(row: list[str], width: int) -> list[str]:
    """Return the columns' names, or [] if the row is no header. It may omit the images' column."""
    names = ["image", *row] if len(row) == width - 1 else row
    is_header = width > 1 and len(names) == width and not any(n.isdecimal() for n in names)
    return names if is_header else []


def _ends_in_phrases(rows: list[list[str]]) -> bool:
    """Return whether all but the first word of each line are one text, such as a caption."""
    has_splits = all(any(map(paths.split_folder, row[1:])) for row in rows)
    return not has_splits and 2 * sum(is_caption(" ".join(row[1:])) for row in rows) > len(rows)


def usual_column(names: Sequence[str], role: str) -> str | None:
    """Return the column whose name is usual for a role, as the `csv` reader would choose it."""
    return next(iter(usual_columns(names, role)), None)


def field_name(text: str) -> str:
    """Return the name of a field for a column's or a file's name."""
    return re.sub(r"\W+", "_", text).strip("_") or "column"


def table_entry(path: str, line: str | None = None, skip: int = 0) -> dict[str, Any]:
    """Return an entry of `reader.tables`."""
    entry = {"path": path, "skip": skip, "line": line}
    return {key: value for key, value in entry.items() if value}
