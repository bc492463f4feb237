"""Reads the `files` output of img2dataset, whose JSON files are the rows of a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common import evidence, input_files
from tfrecipes.builtin.readers.common.captions import SidecarIndex
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import (
    WithDemo,
    folder_split,
    load_json,
    refuse_archive,
)
from tfrecipes.builtin.readers.common.sidecars import read_each
from tfrecipes.builtin.readers.tables.columns import ColumnRoles
from tfrecipes.builtin.readers.tables.finding import ImageRow
from tfrecipes.builtin.readers.tables.parsing import Table, TableRow
from tfrecipes.builtin.readers.tables.reader import list_images, read_row
from tfrecipes.contracts.conversion import Listing
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.text import Verbatim, decode_text

# A key is the number of its folder, followed by the sample's number in that folder.
_SIDECAR = re.compile(r"(?:^|/)(\d+)/\1\d+\.(json|txt)$")
_LOG = re.compile(r"\d+(\.parquet|_stats\.json)")  # of one folder's downloads
# Every saved sample was a success, and the schema stores the image's size.
_REDUNDANT = ("status", "error_message", "width", "height")


@dataclass(frozen=True)
class Img2Dataset(WithDemo):
    """img2dataset's `files` output: KEY.jpg, KEY.txt and KEY.json in numbered folders."""

    label: str = "label"
    """The member of the JSON files that holds the class, if any does; `none` for no label."""
    labels: str | None = None
    """A labels.txt or manifest.json that numbers the classes."""

    demo_set: ClassVar = "img2dataset"

    @staticmethod
    def detect(source: Input) -> bool:
        sidecars = evidence.files_with_suffix(source, ".json", ".txt")
        if not any(_SIDECAR.search(file.path) for file in sidecars):
            return False
        others = evidence.has_yolo_labels, evidence.has_labelme, evidence.has_voc, evidence.has_coco
        return not any(has_annotations(source) for has_annotations in others)

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        images = [file for file in input_files.files_in(source) if file.is_image()]
        for file in evidence.files_with_suffix(source, ".parquet", ".json"):
            if _LOG.fullmatch(file.name):
                note_read(file.path)
        cells = list(_read_cells(source, images))
        columns = {column: None for row in cells if isinstance(row, dict) for column in row}
        if self.label not in (*columns, "label", "none"):
            raise DataError(f"{source}: no JSON file has {self.label}", "check reader.label")
        roles = ColumnRoles("", self.label if self.label in columns else None, None, (), None)
        rows = []
        for number, (image, row) in enumerate(zip(images, cells, strict=True), 1):
            values, error = ({}, row) if isinstance(row, DataError) else (row, None)
            table, split = Table(image.file, [], []), folder_split(source, image.name)
            rows.append(ImageRow(table, roles, TableRow(number, values), split, image, {}, error))
        features = [column for column in columns if column not in (roles.label, *_REDUNDANT)]
        return list_images(rows, features, labels_path=self.labels)

    def read(self, item: Item) -> Sample:
        return read_row(item)


def _read_cells(source: Input, images: list[InputFile]) -> Iterator[dict[str, Any] | DataError]:
    """Yield what each image's JSON file holds, with its text file as the caption; or an error."""
    jsons, texts = SidecarIndex(source, ".json"), SidecarIndex(source, ".txt")
    pairs = [(jsons.beside(image.file), texts.beside(image.file)) for image in images]
    contents = read_each(file for pair in pairs for file in pair if file)
    for pair in pairs:
        row: dict[str, Any] | DataError
        try:
            row = _parse_sidecars({file: next(contents) for file in pair if file})
        except DataError as error:
            row = error
        yield row


def _parse_sidecars(contents: dict[File, bytes | DataError]) -> dict[str, Any]:
    """Return the cells that one image's JSON file and text file hold."""
    cells: dict[str, Any] = {}
    for file, content in contents.items():
        if isinstance(content, DataError):
            raise content
        where, text = paths.shown(file.path), decode_text(content)
        if paths.suffix(file.path) == ".txt":  # which may have been edited since the download
            cells[CAPTION] = text.strip()
        elif isinstance(values := load_json(text, where), dict):
            # A key such as 000010042 is text, whether or not it starts with 0.
            cells |= {k: Verbatim(v) if isinstance(v, str) else v for k, v in values.items()}
        else:
            raise DataError(f"{where}: it is not a JSON object")
    return cells
