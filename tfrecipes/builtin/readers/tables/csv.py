import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, did_you_mean, some
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.classes import (
    UNLABELLED,
    by_name,
    number_classes,
    read_labels,
)
from tfrecipes.builtin.readers.common.finder import Finder
from tfrecipes.builtin.readers.common.listing import (
    failed,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.builtin.readers.tables import parsing as tables
from tfrecipes.builtin.readers.tables.parsing import Row, Table, simplified
from tfrecipes.contracts.reader import Listing
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

# Simplified names of columns, in order of preference.
_NAMES = {
    "image": "image imagepath filename filepath file path imagename imagefile img imgpath imgname "
    "images filepaths imageid imgid photo picture id idcode name",
    "label": "label labels class classname classid classlabel category categoryid target "
    "diagnosis species breed y imageclasslabel",
    "split": "split set subset partition dataset usage",
}
_YES, _NO = ("true", "yes", "1"), ("false", "no", "0")
_OTHER_DATASETS = re.compile(r"LOC_\w+\.csv|rejects\.jsonl|.*submission.*", re.IGNORECASE)


@dataclass(frozen=True)
class Csv(WithDemo):
    """A CSV, TSV or JSON Lines table with a row for each image. Other columns become features."""

    image: str | None = None
    """The column of image paths or ids. Unset: detected."""
    label: str | None = None
    """The column of classes; `none` for no label. Unset: detected."""
    split: str | None = None
    """The column of splits, or of flags such as is_valid. Unset: detected, or the table's name."""
    images: str | None = None
    """Folder or archive that the paths start from. Unset: the table's folder."""
    labels: str | None = None
    """A labels.txt or manifest.json that numbers the classes."""
    encoding: str | None = None
    """Of the table. Unset: UTF-8, UTF-16 or Windows-1252, by its content."""

    layout: ClassVar = "csv"
    generic: ClassVar = True

    @staticmethod
    def detect(source: Input) -> bool:
        found = _tables(source)
        if any(file.path in source.paths for file in found):
            return True
        named = {
            paths.stem(str(row.cells.get(column)).replace("\\", "/")).casefold()
            for table in map(tables.read_table, found[:4])
            if (column := _column(table, "image", None))
            for row in table.rows[:50]
        }
        return bool(named) and any(paths.stem(f.path).casefold() in named for f in source.files)

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        files = _tables(source) or [file for file in source.files if file.path in source.paths]
        read = [tables.read_table(file, self.encoding) for file in files]
        # In a folder, a table that names no images is something else, such as a list of classes.
        read = [t for t in read if t.file.path in source.paths or _column(t, "image", self.image)]
        if not read:
            raise DataError(f"{source}: holds no table of images", "give the table as the input")
        roles = [self._roles(table) for table in read]
        found = (
            _class_name(row.cells.get(role["label"] or ""))
            for table, role in zip(read, roles, strict=True)
            for row in table.rows
        )
        names = {name for name in found if name}
        gaps = set(filter(tables.is_missing, names))
        if not (names - gaps and all(name.isdecimal() for name in names - gaps)):
            gaps = set()  # among names, `none` may be a class
        labels = self._numbered(names - gaps)
        numbers = by_name(labels)
        numbers = (
            dict.fromkeys(("-1", *gaps), UNLABELLED)
            | {str(number): number for number in labels}
            | numbers
        )
        others = dict.fromkeys(
            c for t, r in zip(read, roles, strict=True) for c in t.columns if c not in r.values()
        )
        european = any(table.delimiter == ";" for table in read)
        typers = {
            c: tables.typer(c, [row.cells.get(c) for t in read for row in t.rows], european)
            for c in others
        }

        finders: dict[str, Finder] = {}
        items = []
        for table, role in zip(read, roles, strict=True):
            folder = self.images or paths.parent(table.file.path)
            finder = finders.get(folder) or finders.setdefault(folder, Finder.under(folder))
            table_split = source.split_of(table.file)
            names_split = bool(paths.split_in(source.relative(table.file)))
            for row in table.rows:
                stated = _split(row, role["split"])
                split = stated or table_split
                try:
                    entry = finder.find(_image_name(row, role["image"]), split)
                except DataError as error:
                    items.append(failed(f"row {row.line}", table.file, split, error))
                    continue
                if not (stated or names_split):
                    folders = map(paths.split_folder, entry.name.split("/")[:-1])
                    split = next(filter(None, folders), split)
                name = _class_name(row.cells.get(role["label"] or ""))
                label = numbers[name] if name else UNLABELLED if labels else None
                features = {
                    column: typer(row.cells.get(column)) for column, typer in typers.items()
                }
                text = None if label is None else labels.get(label, "")
                items.append(entry.item(split, label, (entry.name, text, features)))
        if unlabelled := sum(item.label == UNLABELLED for item in items):
            note(f"{count(unlabelled, 'row')} with no label got the label {UNLABELLED}")
        _note_mismatches(items, sum(finder.count for finder in finders.values()))
        return Listing(with_distinct_keys(items), labels)

    def _roles(self, table: Table) -> dict[str, str | None]:
        where = paths.shown(table.file.path)
        image = _column(table, "image", self.image)
        if image is None:
            hint = "name it with reader.image=COLUMN"
            raise ConfigError(f"{where}: no column of images among {some(table.columns, 12)}", hint)
        split = _column(table, "split", self.split)
        label = None if self.label == "none" else _column(table, "label", self.label)
        rest = [column for column in table.columns if column not in (image, split)]
        if (
            label is None
            and self.label is None
            and rest
            and paths.split_in(table.file.name) != "test"
        ):
            note(f"{where}: no column of labels among {some(rest)} (see reader.label)")
        if split is None and (flags := [c for c in rest if c != label and _flags_split(table, c)]):
            # Not taken unasked: is_valid may as well mean that the row is sound.
            note(f"{where}: if {flags[0]} marks a split, add reader.split={flags[0]}")
        return {"image": image, "label": label, "split": split}

    def _numbered(self, names: set[str]) -> dict[int, str]:
        """Whole numbers are labels already. Names are numbered from 0."""
        if all(re.fullmatch(r"0|[1-9]\d{0,17}|-1", name) for name in names):
            numbered = {int(name): name for name in names if name != "-1"}
            return dict(
                sorted((numbered | (read_labels(self.labels) if self.labels else {})).items())
            )
        measured = sorted(name for name in names if re.fullmatch(r"-?\d*[.,]\d+", name))
        if 2 * len(measured) > len(names):
            hint = "add reader.label=none to keep the column as numbers"
            raise DataError(f"labels such as {measured[0]} are measurements, not classes", hint)
        if len({name.casefold() for name in names}) < len(names):
            note("some classes differ only in letter case, and were kept apart")
        return number_classes(names, self.labels)

    def read(self, item: Item) -> Sample:
        data = read_or_fail(item)
        name, text, features = entries.data_of(item)
        return Sample(Image.from_bytes(data), name, item.label, text, features)


def _note_mismatches(items: list[Item], images: int) -> None:
    found = [(item.file.path, item.offset) for item in items if item.size != 0]
    if repeats := len(found) - (distinct := len(set(found))):
        note(f"{count(repeats, 'row')} named an image again, and each is a record of its own")
    if images > distinct:
        note(f"{count(images - distinct, 'image')} in no row of a table passed over")


def _tables(source: Input) -> list[File]:
    return [
        file
        for file in source.files
        if paths.suffix(file.name.removesuffix(".gz")) in tables.ENDINGS
        and (file.path in source.paths or not _OTHER_DATASETS.fullmatch(file.name))
    ]


def _column(table: Table, role: str, given: str | None) -> str | None:
    by_simple_name = {simplified(column): column for column in reversed(table.columns)}
    if given is not None:
        found = given if given in table.columns else by_simple_name.get(simplified(given))
        if found is None and not (role != "image" and paths.split_in(table.file.name) == "test"):
            where = paths.shown(table.file.path)
            raise ConfigError(f"{where} has no column {given}", did_you_mean(given, table.columns))
        return found
    named = [by_simple_name[name] for name in _NAMES[role].split() if name in by_simple_name]
    if role == "image":  # what a column holds says more than what it is called
        of_files = [
            c for c in table.columns if _mostly(table, c, lambda v: paths.suffix(v) in SUFFIXES)
        ]
        named = [column for column in named if column in of_files] or of_files or named
    elif role == "split":
        named = [c for c in named if simplified(c) == "split" or _mostly(table, c, paths.split_in)]
    return named[0] if named else None


def _mostly(table: Table, column: str, test: Callable[[str], object]) -> bool:
    values = [row.cells.get(column) for row in table.rows[:200]]
    return 2 * sum(isinstance(value, str) and bool(test(value)) for value in values) > len(values)


def _flags_split(table: Table, column: str) -> bool:
    values = (str(row.cells.get(column)).lower() for row in table.rows[:200])
    return bool(paths.split_in(column)) and all(value in _YES + _NO for value in values)


def _image_name(row: Row, column: str | None) -> str:
    name = row.cells.get(column or "")
    if row.fault or name in (None, ""):
        raise DataError(row.fault or "it names no image")
    return str(name)


def _class_name(value: Any) -> str:
    if isinstance(value, list | dict):
        raise DataError(f"a label is {value}", "add reader.label=none to keep the column as it is")
    if value is None or value == "":
        return ""
    text = unicodedata.normalize("NFC", str(int(value) if isinstance(value, bool) else value))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a spreadsheet's 3.0


def _split(row: Row, column: str | None) -> str | None:
    value = row.cells.get(column or "")
    if value in (None, ""):
        return None
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", str(value)).lower()).strip("_")
    if name in _YES + _NO and (flagged := paths.split_in(column or "")):
        unflagged = "test" if flagged == "train" else "train"
        return flagged if name in _YES else unflagged
    return paths.split_named(name) or name
