import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import yaml

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import count, to_bytes
from tfrecipes.builtin.readers.common import entries
from tfrecipes.builtin.readers.common.base import WithDemo
from tfrecipes.builtin.readers.common.boxes import Box, checked_objects
from tfrecipes.builtin.readers.common.listing import (
    failed,
    read_or_fail,
    refuse_archive,
    with_distinct_keys,
)
from tfrecipes.contracts.reader import Listing
from tfrecipes.model.features import Bytes, Ints
from tfrecipes.model.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for
from tfrecipes.storage.text import read_lines, read_text

_NULL = ("", "null", "~", "None")


@dataclass(frozen=True)
class Yolo(WithDemo):
    """A YOLO dataset YAML. Class 0 becomes label 1, since 0 means background in the output."""

    images: str | None = None
    """The dataset's root, in place of the YAML's `path`."""

    layout: ClassVar = "yolo"

    @staticmethod
    def detect(source: Input) -> bool:
        return bool(_descriptions(source))

    def scan(self, source: Input) -> Listing:
        refuse_archive(source)
        found = _descriptions(source)
        if len(found) != 1:
            amount = "several dataset YAMLs" if found else "no YAML with `names` and `train`"
            raise DataError(f"{source}: holds {amount}", "give the dataset's YAML as the input")
        config = _load(found[0])
        names = _names(config, found[0])
        items: list[Item] = []
        for key, value in config.items():
            if (split := paths.split_folder(key)) is None:
                continue
            for listed in value if isinstance(value, list) else [value]:
                if listed not in _NULL:
                    place = self._resolve(listed, config.get("path", ""), found[0])
                    items += _items(place, split, names, config)
        return Listing(with_distinct_keys(items), {n + 1: name for n, name in names.items()})

    def _resolve(self, listed: str, root: str, description: File) -> str:
        """`path` is often another machine's, and Roboflow's `../train` means `train`."""
        here, listed = paths.parent(description.path), listed.replace("\\", "/")
        roots = [paths.absolute(self.images)] if self.images else [paths.join(here, root), here]
        roots += [] if self.images else [paths.join(here, paths.name(root))]
        for base in roots:
            for name in (listed, listed.removeprefix("../")):
                if store_for(base).exists(path := paths.join(base, name)):
                    return path
        raise DataError(
            f"{paths.shown(description.path)}: there is no {listed} under {paths.shown(roots[0])}",
            "give the dataset's root as reader.images=FOLDER",
        )

    def read(self, item: Item) -> Sample:
        data = read_or_fail(item)
        name, rows = entries.data_of(item)
        columns = {
            "label": Ints(number + 1 for number, _, _ in rows),
            "text": Bytes(to_bytes(text) for _, text, _ in rows),
        }
        objects = checked_objects([box for _, _, box in rows], (1, 1), columns)
        # YOLO's tools turn an image upright before they use its boxes.
        return Sample(Image.from_bytes(data).upright(), name, objects=objects)


def _descriptions(source: Input) -> list[File]:
    yamls = [file for file in source.files if paths.suffix(file.path) in (".yaml", ".yml")]
    keys = (r"""\bnames["']?\s*:""", r"""\b(train|val)["']?\s*:""")
    return [file for file in yamls if all(re.search(key, read_text(file)) for key in keys)]


def _load(file: File) -> dict[str, Any]:
    try:  # all as text: a class may be called `no` or `007`
        return dict(yaml.load(read_text(file), yaml.BaseLoader))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        reason = " ".join(str(error).split())
        raise DataError(f"{paths.shown(file.path)}: not valid YAML: {reason}") from error


def _names(config: dict[str, Any], file: File) -> dict[int, str]:
    names = config.get("names")
    if isinstance(names, list):
        return dict(enumerate(names))
    if isinstance(names, dict) and all(number.isdecimal() for number in names):
        return {int(number): name for number, name in names.items()}
    raise DataError(f"{paths.shown(file.path)}: `names` must be a list, or map numbers to names")


def _items(place: str, split: str, names: dict[int, str], config: dict[str, Any]) -> Iterator[Item]:
    used = set()
    for path, image in _images(place):
        key = f"{split}/{path.removeprefix(place + '/') if place in path else paths.name(path)}"
        label_path = _label_path(path.rpartition(".")[0] + ".txt")
        try:
            file, rows = image or File.at(path), []
            if store_for(label_path).exists(label_path):
                used.add(label_path)
                rows = _rows(File.at(label_path), names, "kpt_shape" in config)
            yield Item(key, file, split=split, data=(paths.name(path), rows))
        except DataError as error:
            yield failed(key, image or File.at(place), split, error)
    folder = _label_path(place + "/").rstrip("/")
    if store_for(folder).is_folder(folder):
        labels = {
            f.path
            for f in Input(folder).files
            if f.name.endswith(".txt") and f.name != "classes.txt"
        }
        if spare := len(labels - used):
            note(f"{paths.shown(folder)}: {count(spare, 'label file')} with no image passed over")
    if not used and split != "test":
        note(f"no image in {paths.shown(place)} has a label file, so none has boxes")


def _images(place: str) -> list[tuple[str, File | None]]:
    if store_for(place).is_folder(place):
        found = entries.plain_entries(Input(place))
        return [(entry.file.path, entry.file) for entry in found if entry.is_image()]
    here = paths.parent(place)
    lines = [line.replace("\\", "/") for line in read_lines(File.at(place))]
    if not store_for(here).is_folder(f"{here}/data"):  # CVAT calls the export's own folder `data`
        lines = [line.removeprefix("data/") for line in lines]
    return [(paths.join(here, line), None) for line in lines]


def _label_path(path: str) -> str:
    """The last `images` folder becomes `labels`. With none, labels lie beside their images."""
    before, found, after = path.rpartition("/images/")
    swapped = f"{before}/labels/{after}"
    return swapped if found and store_for(path).is_folder(f"{before}/labels") else path


def _rows(file: File, names: dict[int, str], has_keypoints: bool) -> list[tuple[int, str, Box]]:
    rows = []
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        where = f"{paths.shown(file.path)}: line {line_number}"
        try:
            number, *values = (float(word.replace(",", ".")) for word in line.split())
        except ValueError:
            raise DataError(f"{where} is not a row of numbers: {line[:60]}") from None
        if number not in names:
            raise DataError(f"{where} has the class {number:g}, which `names` lacks")
        if len(values) in (4, 5) or (has_keypoints and len(values) > 4):  # a fifth is a confidence
            x, y, width, height = values[:4]
            box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
            box = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
        else:
            raise DataError(f"{where} is neither a box nor an outline")
        if max(box) > 2:
            raise DataError(f"{where} is in pixels, but YOLO's coordinates run from 0 to 1")
        if len(values) > 5:
            note("outlines and keypoints were reduced to their boxes")
        rows.append((int(number), names[int(number)], box))
    return rows
