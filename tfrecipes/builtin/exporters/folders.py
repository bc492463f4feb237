"""Exports records as folders of images: by class, with masks, or with a table of all features."""

import base64
import csv
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few
from tfrecipes.builtin.exporters.annotations import class_mask
from tfrecipes.contracts.file_formats import LABEL, MASK, Export, ExportedSample, Save
from tfrecipes.model import labels as label_files
from tfrecipes.model.records.features import Feature, Features, Floats, Steps
from tfrecipes.model.sample import Sample, images_by_key
from tfrecipes.storage.text import escape


@dataclass(frozen=True)
class Folders:
    """A folder for each class of each split, and labels.txt with their numbers."""

    holds: ClassVar = (LABEL,)

    def write(self, export: Export) -> None:
        """Move each image into the folder of its split and class."""
        folders = {number: export.unique(name) for number, name in sorted(export.labels.items())}
        renamed = [(export.labels[n], to) for n, to in folders.items() if export.labels[n] != to]
        if renamed:
            pairs = first_few(f"{name} is {folder}" for name, folder in renamed)
            note(f"some classes cannot be folders under their own names: {pairs}")
        classes: dict[str, set[int | None]] = defaultdict(set)
        for sample in export.samples():
            classes[sample.split].add(sample.label)
            folder = () if sample.label is None else (folders[sample.label],)
            export.place(sample.image, sample.split, *folder, sample.name)
        class_sets = [labels - {None} for labels in classes.values() if labels != {None}]
        if any(labels != class_sets[0] for labels in class_sets):
            note("the splits differ in their classes, so ImageFolder would number them differently")
        if LABEL in export.parts:
            with export.create(label_files.TEXT_FILE) as file:
                file.write(label_files.as_text(folders))


@dataclass(frozen=True)
class Segmentation:
    """A folder of images and a folder of class masks, each divided by split."""

    holds: ClassVar = (MASK,)
    needs: ClassVar = (MASK,)

    def prepare(self, sample: Sample, features: Features, save: Save) -> Path | None:
        """Save a sample's class mask, if it has one."""
        mask = class_mask(sample)
        return None if mask is None else save(mask)

    def write(self, export: Export) -> None:
        """Move each image and its mask into place, under the same name."""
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
    """One sample's saved image files and formatted cells, for features.csv."""

    files: dict[str, list[Path]]  # by key, the main one first; without the main image itself
    cells: dict[str, str]

    def columns(self) -> list[str]:
        """Return the names of the row's columns, in order."""
        return ["image", *list(self.files)[1:], "split", *self.cells]


@dataclass(frozen=True)
class Table:
    """Every image as a file, and every other feature in features.csv."""

    holds: ClassVar = None

    def prepare(self, sample: Sample, features: Features, save: Save) -> _Row:
        """Save the images other than the main one, and format the other features as cells."""
        files: dict[str, list[Path]] = {}
        for key, images in images_by_key(sample).items():
            is_main = not files  # then its first image is already saved
            files[key] = [save(image) for image in (images[1:] if is_main else images)]
        row = _Row(files, {})
        taken = set(row.columns())
        for key, feature in sorted(features.items()):
            if key not in files:
                column = key.encode("utf-8", "replace").decode()
                while column in taken:
                    column += "_original"
                taken.add(column)
                row.cells[column] = _format_cell(feature)
        return row

    def write(self, export: Export) -> None:
        """Move the images into place, and write a row for each sample."""
        columns = {column: None for s in export.samples() for column in s.prepared.columns()}
        with export.create(TABLE) as file:
            table = csv.writer(file)
            table.writerow(map(escape, columns))
            for sample in export.samples():
                cells = _place_images(sample, export)
                cells |= {"split": sample.split, **sample.prepared.cells}
                table.writerow(escape(cells.get(column, "")) for column in columns)


def _place_images(sample: ExportedSample, export: Export) -> dict[str, str]:
    """Move a sample's images into place, and return the cells that hold their paths.

    The main image goes into its split's folder, and each other into a subfolder for its key.
    """
    cells: dict[str, str] = {}
    for key, files in sample.prepared.files.items():
        is_main = not cells
        folder = (sample.split,) if is_main else (sample.split, key)
        files = [sample.image, *files] if is_main else files
        placed = [export.place(path, *folder, sample.name) for path in files]
        cells["image" if is_main else key] = placed[0] if len(placed) == 1 else json.dumps(placed)
    return cells


def _format_cell(feature: Feature) -> str:
    """Return a feature as a CSV cell: one value as plain text, and several as a JSON list."""
    values = _json_values(feature)
    if len(values) > 1:
        return json.dumps(values, ensure_ascii=False)
    return str(values[0]) if values else ""


def _json_values(feature: Feature) -> list[Any]:
    """Return a feature's values as JSON can hold them, and floats in their shortest form."""
    if type(feature) is Steps:
        return list(map(_json_values, feature))
    if type(feature) is Floats:
        return list(map(_shortest_float, feature))
    return [_as_text(value) if isinstance(value, bytes) else value for value in feature or ()]


def _shortest_float(value: float) -> float:
    """Return 0.1 for a float32's 0.10000000149, unless that would read back as another float32."""
    short = float(str(np.float32(value)))
    return short if np.float32(short) == np.float32(value) else value


def _as_text(value: bytes) -> str:
    """Return bytes as text or, if they are binary, as `base64:` and their encoding."""
    try:
        if b"\0" not in value:
            return value.decode()
    except UnicodeDecodeError:
        pass
    return "base64:" + base64.b64encode(value).decode()
