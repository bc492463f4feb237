"""What an exporter is handed: the samples, kept on the disk, and the folder to fill."""

import itertools
import os
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from tfrecipes.base.hash_set import HashSet
from tfrecipes.contracts.file_formats import ExportedSample
from tfrecipes.model.classes import NO_CLASS, ClassMap, StoredClass
from tfrecipes.model.records.features import Ints
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.tools.extract.names import LONGEST_NAME, safe
from tfrecipes.tools.extract.staging import Staged


class ExportFolder:
    def __init__(self, folder: Path) -> None:
        self.labels: Mapping[int, str] = {}
        self.parts: Collection[str] = ()
        self.splits: set[str] = set()
        self._folder, self._repeats = str(folder), itertools.count(2)
        self._staged = DiskList[tuple[ExportedSample, StoredClass, Sequence[StoredClass]]]()
        self.classes: set[StoredClass] = set()
        self._numbers: Mapping[StoredClass, int] = {}
        self._made: dict[tuple[str, ...], str] = {}
        self._names = HashSet()

    def __len__(self) -> int:
        return len(self._staged)

    def add(self, staged: Staged) -> None:
        sample = staged.sample._replace(name=staged.sample.name or f"{len(self):08d}")
        self._staged.append((sample, staged.own_class, staged.object_classes))
        self.classes.update(staged.object_classes, [staged.own_class])
        self.splits.add(sample.split)

    def name_classes(self, label_map: Mapping[int, str]) -> None:
        self.labels, self._numbers = ClassMap(label_map).reconcile(self.classes - {NO_CLASS})

    # What the protocol `Export` promises.

    def samples(self) -> Iterator[ExportedSample]:
        for sample, own_class, object_classes in self._staged:
            if (objects := sample.objects) is not None:
                labels = Ints(map(self._numbers.__getitem__, object_classes))
                objects = replace(objects, columns={**objects.columns, "label": labels})
            yield sample._replace(label=self._numbers.get(own_class), objects=objects)

    def unique(self, name: str, scope: str = "") -> str:
        name = first = safe(name) or "_"
        while True:
            key = unicodedata.normalize("NFC", f"{scope}/{name.casefold()}")
            if key not in self._names:
                self._names.add(key)
                return name
            name = f"{first}-{next(self._repeats)}"

    def place(self, file: Path, *parts: str) -> str:
        path = stem = self._path(parts)
        while os.path.lexists(path + file.suffix):  # another record had this name
            path = f"{stem}-{next(self._repeats)}"
        os.rename(file, path + file.suffix)
        return (path + file.suffix).removeprefix(f"{self._folder}/")

    def create(self, *parts: str) -> TextIO:
        return open(self._path(parts), "x", encoding="utf-8", errors="replace", newline="")

    def _path(self, parts: tuple[str, ...]) -> str:
        folders = parts[:-1]
        if folders not in self._made:
            self._made[folders] = os.path.join(self._folder, *map(_part, folders))
            os.makedirs(self._made[folders], exist_ok=True)
        return os.path.join(self._made[folders], _part(parts[-1]))


def _part(name: str) -> str:
    return safe(name, LONGEST_NAME + 60) or "_"
