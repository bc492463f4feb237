"""Formats that are nothing but folders of images."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.exporters.annotations import saved_class_mask
from tfrecipes.contracts.file_formats import LABEL, MASK, Export, Save
from tfrecipes.model import labels as label_files
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample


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
