"""ImageNet's side files: the words of each synset, and the synset of each validation image."""

import io
import re

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.readers.common.entries import Entry
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.store import store_for

SYNSET = re.compile(r"(?<![a-zA-Z])n\d{8}(?!\d)")
_LABEL_FILE = re.compile(r"synset_labels|val_solution|validation_ground_truth|val_annotations")
_WORDS_FILE = re.compile(r"synset_mapping|imagenet_metadata|^(synset_)?words\.txt")
_HINT = "give reader.validation_labels: a list of synsets, LOC_val_solution.csv or the devkit"


def is_label_file(name: str) -> bool:
    return bool(_LABEL_FILE.search(paths.name(name)))


def is_words_file(name: str) -> bool:
    return bool(_WORDS_FILE.search(paths.name(name)))


def read_words(files: list[Entry]) -> dict[str, str]:
    words = {}
    for line in (line for file in files for line in file.text().splitlines()):
        if match := re.match(r"\s*(n\d{8})[\s,;]*(.*)", line):
            words[match[1]] = match[2].strip().strip('"')
    return words


class ValidationLabels:
    """Matched by an image's name or number, never by its position, since a copy may be partial."""

    def __init__(self, candidates: list[Entry], others: list[Entry]) -> None:
        self._by_name: dict[str, str] = {}
        self._by_number: list[str] = []
        self.words: dict[str, str] = {}
        files = [file for file in candidates if is_label_file(file.name)] or candidates[:1]
        if not files:
            return
        file = min(files, key=lambda file: "ground_truth" in file.name)  # that one needs SciPy
        lines = [line.strip() for line in file.text().splitlines() if line.strip()]
        if lines and all(line.isdecimal() for line in lines):
            self._read_devkit(file, lines, [*candidates, *others])
        elif all(SYNSET.fullmatch(line) for line in lines):
            self._by_number = lines
        else:
            for line in lines:
                if match := re.match(r"""["']?([^\s,;"']+)["'\s,;]+(n\d{8})""", line):
                    self._by_name[paths.stem(match[1])] = match[2]
            if not self._by_name:
                raise DataError(f"{file.where()}: names no synsets", _HINT)

    def _read_devkit(self, file: Entry, lines: list[str], files: list[Entry]) -> None:
        """The devkit's ids are in no order that the synsets show: only meta.mat knows them."""
        meta = next((entry for entry in files if paths.name(entry.name) == "meta.mat"), None)
        beside = paths.join(paths.parent(file.file.path), "meta.mat")
        if meta is None and store_for(beside).exists(beside):
            meta = Entry("meta.mat", File.at(beside))
        if meta is None:
            raise DataError(f"{file.where()}: its ids need the devkit's meta.mat beside it", _HINT)
        try:
            from scipy.io import loadmat
        except ImportError:
            hint = "pip install 'tfrecipes[devkit]'"
            raise ConfigError("the devkit's meta.mat needs SciPy", hint) from None
        rows = loadmat(io.BytesIO(meta.read()), squeeze_me=True)["synsets"]
        synsets = {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in rows}
        if unknown := set(lines) - synsets.keys():
            raise DataError(f"{file.where()}: {min(unknown)} is not an id in meta.mat", _HINT)
        self._by_number = [synsets[line] for line in lines]
        self.words = {str(row["WNID"]): str(row["words"]) for row in rows}

    @property
    def synsets(self) -> set[str]:
        return {*self._by_number, *self._by_name.values()}

    def synset_of(self, stem: str) -> str:
        if stem in self._by_name:
            return self._by_name[stem]
        number = re.search(r"\d+$", stem)
        if number and 1 <= int(number[0]) <= len(self._by_number):
            return self._by_number[int(number[0]) - 1]
        raise DataError("no label is known for it", _HINT)
