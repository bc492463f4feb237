"""The output folder of `extract`: what an exporter writes to, and how the result is published.

An export is written below the folder's `.tfrecipes`, and moved into place only when it is whole.
The next run clears what a killed one left there, and nothing else is ever removed or replaced.
"""

import itertools
import os
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.text import first_few
from tfrecipes.contracts.file_formats import ExportedSample
from tfrecipes.engine.output.locks import clear_abandoned, work_folder
from tfrecipes.model.classes import NO_CLASS, Class, ClassMap
from tfrecipes.model.manifest import PRIVATE
from tfrecipes.model.records.features import Ints
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.tools.extract.staging import MAX_NAME_BYTES, StagedRecord, safe_name

_WORK, _FINISHED = "work", "extracted"  # below PRIVATE: unfinished exports, and a whole one


def prepare_empty_folder(folder: Path) -> None:
    """Finish publishing an interrupted export, then raise `ConfigError` unless empty."""
    hint = "choose another: nothing is overwritten"
    if (folder / PRIVATE / _FINISHED).is_dir() and _move_into_place(folder):
        _remove_private_folders(folder)
        hint = "an interrupted export was whole, and is now in place there"
    if folder.exists() and not (folder.is_dir() and _holds_only_work(folder)):
        raise ConfigError(f"{folder} is not an empty folder", hint)


def _holds_only_work(folder: Path) -> bool:
    private = folder / PRIVATE
    if private.is_dir() and os.listdir(folder) == [PRIVATE]:
        return set(os.listdir(private)) <= {_WORK}  # anything else is an unfinished job's
    return not os.listdir(folder)


@contextmanager
def publishing_to(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield (temporary folder, export folder), and move the export into `folder` on success."""
    try:
        with work_folder(str(folder.absolute())) as work:
            temporary, export = Path(work, "staged"), Path(work, "export")
            temporary.mkdir()
            export.mkdir()
            yield temporary, export
            export.rename(folder / PRIVATE / _FINISHED)
        _move_into_place(folder)
        clear_abandoned(str(folder / PRIVATE / _WORK), any_host=True)
    finally:
        _remove_private_folders(folder)


def _move_into_place(folder: Path) -> bool:
    """Move a finished export's files into the folder, and return whether it now has files."""
    finished = folder / PRIVATE / _FINISHED
    names = sorted(os.listdir(finished))
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        raise Error(
            f"{folder} now has {first_few(taken)}, which the export would replace",
            f"move that away, and run the command again; the export waits in {finished}",
        )
    for name in names:
        os.rename(finished / name, folder / name)
    finished.rmdir()
    return os.listdir(folder) != [PRIVATE]


def _remove_private_folders(folder: Path) -> None:
    for path in (folder / PRIVATE / _WORK, folder / PRIVATE):
        with suppress(OSError):  # it is absent, or another run is using it
            path.rmdir()


class ExportFolder:
    """Implements the `Export` protocol for exporters, with the samples spooled to disk."""

    def __init__(self, folder: Path) -> None:
        self.labels: Mapping[int, str] = {}
        self.parts: Collection[str] = ()
        self.splits: set[str] = set()
        self.classes: set[Class] = set()
        self._folder = str(folder)
        self._samples = DiskList[tuple[ExportedSample, Class, Sequence[Class]]]()
        self._class_numbers: Mapping[Class, int] = {}
        self._subfolders: dict[tuple[str, ...], str] = {}
        self._used_names = HashSet()
        self._counter = itertools.count(2)  # makes a repeated name unique

    def __len__(self) -> int:
        return len(self._samples)

    def add(self, record: StagedRecord) -> None:
        """Append a record. One without a name is named after its position."""
        sample = record.sample._replace(name=record.sample.name or f"{len(self):08d}")
        self._samples.append((sample, record.image_class, record.object_classes))
        self.classes.update(record.object_classes, [record.image_class])
        self.splits.add(sample.split)

    def number_classes(self, names: Mapping[int, str]) -> None:
        """Give each class one number and one name, once all the records have been added."""
        self.labels, self._class_numbers = ClassMap(names).reconcile(self.classes - {NO_CLASS})

    # The members of the `Export` protocol, which documents them.

    def samples(self) -> Iterator[ExportedSample]:
        for sample, image_class, object_classes in self._samples:
            if (objects := sample.objects) is not None:
                labels = Ints(map(self._class_numbers.__getitem__, object_classes))
                objects = replace(objects, columns={**objects.columns, "label": labels})
            yield sample._replace(label=self._class_numbers.get(image_class), objects=objects)

    def unique(self, name: str, scope: str = "") -> str:
        name = first_choice = safe_name(name) or "_"
        while (
            key := unicodedata.normalize("NFC", f"{scope}/{name.casefold()}")
        ) in self._used_names:
            name = f"{first_choice}-{next(self._counter)}"
        self._used_names.add(key)
        return name

    def place(self, file: Path, *components: str) -> str:
        path = first_choice = self._path(components)
        while os.path.lexists(path + file.suffix):  # another record had this name
            path = f"{first_choice}-{next(self._counter)}"
        os.rename(file, path + file.suffix)
        return (path + file.suffix).removeprefix(f"{self._folder}/")

    def create(self, *components: str) -> TextIO:
        return open(self._path(components), "x", encoding="utf-8", errors="replace", newline="")

    def _path(self, components: tuple[str, ...]) -> str:
        """Return a safe path inside the export, and create the folders above it."""
        folders = components[:-1]
        if folders not in self._subfolders:
            self._subfolders[folders] = os.path.join(self._folder, *map(_safe_component, folders))
            os.makedirs(self._subfolders[folders], exist_ok=True)
        return os.path.join(self._subfolders[folders], _safe_component(components[-1]))


def _safe_component(name: str) -> str:
    return safe_name(name, MAX_NAME_BYTES + 60) or "_"
