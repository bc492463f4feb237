"""Formats that are nothing but folders of images."""

import base64
import csv
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.exporters.annotations import saved_class_mask
from tfrecipes.contracts.file_formats import LABEL, MASK, Export, Save
from tfrecipes.model import labels as label_files
from tfrecipes.model.records.features import Feature, Features, Floats, Steps
from tfrecipes.model.sample import Sample, images_by_key
from tfrecipes.storage.text import escape


@dataclass(frozen=True)
class Folders:
    """A folder for each class of each split, and labels.txt with their numbers."""

    holds: ClassVar = (LABEL,)

    def write(self, export: Export) -> None:
        folders = {number: export.unique(name) for number, name in sorted(export.labels.items())}
        renamed = [(export.labels[n], to) for n, to in folders.items() if export.labels[n] != to]
        if renamed:
            pairs = some(f"{name} is {folder}" for name, folder in renamed)
            note(f"some classes cannot be folders under their own names: {pairs}")
        for sample in export.samples():
            folder = () if sample.label is None else (folders[sample.label],)
            export.place(sample.image, sample.split, *folder, sample.name)
        if LABEL in export.parts:
            with export.create(label_files.TEXT_FILE) as file:
                file.write(label_files.as_text(folders))


@dataclass(frozen=True)
class Segmentation:
    """A folder of images and a folder of class masks, each divided by split."""

    holds: ClassVar = (MASK,)
    needs: ClassVar = (MASK,)

    def prepare(self, sample: Sample, features: Features, save: Save) -> Path | None:
        return saved_class_mask(sample, save)

    def write(self, export: Export) -> None:
        for sample in export.samples():
            name = export.unique(sample.name, sample.split)
            export.place(sample.image, "images", sample.split, name)
            if sample.prepared:
                export.place(sample.prepared, "masks", sample.split, name)
            else:
                note("some images have no mask")
        if export.labels:
            with export.create(label_files.TEXT_FILE) as file:
                file.write(label_files.as_text(export.labels))


TABLE = "features.csv"


class _Row(NamedTuple):
    files: dict[str, list[Path]]  # by key, the main one first; without the main image itself
    cells: dict[str, str]

    def columns(self) -> list[str]:
        return ["image", *list(self.files)[1:], "split", *self.cells]


@dataclass(frozen=True)
class Table:
    """Every image as a file, and every other feature in features.csv."""

    holds: ClassVar = None

    def prepare(self, sample: Sample, features: Features, save: Save) -> _Row:
        files = {
            key: [save(image) for image in images[0 if position else 1 :]]
            for position, (key, images) in enumerate(images_by_key(sample).items())
        }
        row = _Row(files, {})
        taken = set(row.columns())
        for key, feature in sorted(features.items()):
            if key not in files:
                column = key.encode("utf-8", "replace").decode()
                while column in taken:
                    column += "_original"
                taken.add(column)
                row.cells[column] = _cell(feature)
        return row

    def write(self, export: Export) -> None:
        columns = {column: None for s in export.samples() for column in s.prepared.columns()}
        with export.create(TABLE) as file:
            table = csv.writer(file)
            table.writerow(map(escape, columns))
            for sample in export.samples():
                cells: dict[str, str] = {}
                for key, files in sample.prepared.files.items():
                    # The main image keeps its name. Others go into a folder for their key.
                    folder = (sample.split, key) if cells else (sample.split,)
                    files = files if cells else [sample.image, *files]
                    placed = [export.place(path, *folder, sample.name) for path in files]
                    cells[key if cells else "image"] = (
                        placed[0] if len(placed) == 1 else json.dumps(placed)
                    )
                cells |= {"split": sample.split, **sample.prepared.cells}
                table.writerow(escape(cells.get(column, "")) for column in columns)


def _cell(feature: Feature) -> str:
    values = _values(feature)
    if len(values) > 1:
        return json.dumps(values, ensure_ascii=False)
    return str(values[0]) if values else ""


def _values(feature: Feature) -> list[Any]:
    if type(feature) is Steps:
        return list(map(_values, feature))
    if type(feature) is Floats:
        return [float(str(np.float32(value))) for value in feature]
    return [_text(value) if isinstance(value, bytes) else value for value in feature or ()]


def _text(value: bytes) -> str:
    try:
        if b"\0" not in value:
            return value.decode()
    except UnicodeDecodeError:
        pass
    return "base64:" + base64.b64encode(value).decode()
