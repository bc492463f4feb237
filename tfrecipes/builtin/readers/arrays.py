"""Images that lie one after another in a file, as raw pixels of one shape."""

import contextlib
import math
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, Error
from tfrecipes.base.notes import note
from tfrecipes.base.text import some, to_text
from tfrecipes.builtin.readers.common.evidence import ending_in
from tfrecipes.builtin.readers.common.listing import WithDemo
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


class Stack(NamedTuple):
    """An array in a file."""

    name: str
    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: str
    channels_first: bool = False

    def checked(self) -> "Stack":
        if min(self.shape, default=0) < 0 or self._needed() > self._held():
            raise self._misfit()
        return self

    def _needed(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def _held(self) -> int:
        return self.file.content_size() - self.offset

    def _misfit(self) -> DataError:
        shape = "×".join(map(str, self.shape))
        return DataError(
            f"{self.where()}: its header claims {shape} values, or {self._needed():,} bytes, "
            f"but it holds {self._held():,}",
            "the file is truncated or damaged; fetch it again",
        )

    def where(self) -> str:
        path = paths.shown(self.file.path)
        return path if path.removesuffix(".gz").endswith(self.name) else f"{path}: {self.name}"

    def rows(self) -> Any:
        """Its values, with a row for each image."""
        if not (width := math.prod(self.shape[1:])) or not np.dtype(self.dtype).itemsize:
            raise DataError(f"{self.where()}: its rows hold no labels")
        note_read(self.file.path)
        values = np.frombuffer(self.file.read(self.offset, self._needed()), self.dtype)
        return values.reshape(-1, width)

    def items(self, split: str, labels: Sequence[int | None] | None) -> Iterator[Item]:
        if labels is not None and len(labels) != self.shape[0]:
            raise DataError(f"{self.where()}: {self.shape[0]:,} images have {len(labels):,} labels")
        size = math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        # A wrong side leaves at least a byte over for each image, and a wrong count a whole image.
        if not size or self._held() - self._needed() >= min(self.shape[0] or size, size):
            raise self._misfit()
        form = self.shape[1:], self.dtype, self.channels_first
        for index in range(self.shape[0]):
            label = None if labels is None else labels[index]
            start = self.offset + index * size
            yield Item(f"{self.name}#{index}", self.file, start, size, split, label, form)


def are_whole(values: Any) -> bool:
    if values.dtype.kind != "f":
        return bool(values.dtype.kind in "uib")
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((values == values.astype(np.int64)).all())


def binary_files(source: Input) -> Iterator[File]:
    """Those that are neither images nor text. Most large inputs have none, and are not searched."""
    endings = set(source.suffixes).difference(SUFFIXES, (".txt", ".csv", ".xml", ".json", ".md"))
    return ending_in(source, *endings)


@contextmanager
def naming(file: File) -> Iterator[None]:
    """Makes sure that an error says which file it is about."""
    try:
        yield
    except DataError as error:
        where = paths.shown(file.path)
        message = error.message if error.message.startswith(where) else f"{where}: {error.message}"
        raise DataError(message, error.hint) from error


def read_image(item: Item) -> Image:
    shape, dtype, channels_first = item.data
    pixels = np.frombuffer(item.read(), dtype).reshape(shape)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return Image.from_array(np.moveaxis(pixels, 0, 2) if channels_first else pixels)


_ENDINGS = (".npy", ".npz")
_ROLE_WORDS = {
    "x",
    "y",
    "image",
    "images",
    "img",
    "imgs",
    "data",
    "label",
    "labels",
    "targets",
    "arr",
}
_LABEL_WORDS = {"y", "label", "labels", "targets"}
_MASK_WORDS = _LABEL_WORDS | {"mask", "masks"}


@dataclass(frozen=True)
class NumPy(WithDemo):
    """Arrays of images in .npy or .npz files, with arrays of labels. Nothing is ever unpickled."""

    images: str | None = None
    """Name of the array of images. Unset: every array of three or four dimensions."""
    labels: str | None = None
    """Name of the array of labels. Unset: the one of the same length and split."""
    channels_first: bool | None = None
    """Whether images are [channels,height,width]. Unset: told from the shape."""

    demo_set: ClassVar = "numpy"

    @staticmethod
    def detect(source: Input) -> bool:
        endings = source.suffixes.keys()
        return not endings.isdisjoint(_ENDINGS) and endings.isdisjoint(SUFFIXES)

    def scan(self, source: Input) -> Listing:
        arrays: list[Stack] = []
        for file in source.files:
            with naming(file):
                arrays += _arrays(file, source.relative(file))
        stacks = [array for array in arrays if len(array.shape) in (3, 4)]
        pictures = [array for array in stacks if not _words(array) & _MASK_WORDS]
        stacks = _named(arrays, "images", self.images) or pictures or stacks
        if not stacks:
            found = some(f"{array.name} {list(array.shape)}" for array in arrays) or "no arrays"
            hint = "name it with reader.images=NAME if its rows are flat square images"
            raise DataError(f"{source}: no array is [images,height,width,channels]: {found}", hint)
        chosen = set(stacks)
        others = [array for array in arrays if array not in chosen]
        candidates = _LabelArrays(_named(arrays, "labels", self.labels) or others)
        paired = [(stack, candidates.of(stack)) for stack in stacks]
        uses = Counter(labels for _, labels in paired)
        if shared := [labels.name for labels, number in uses.items() if labels and number > 1]:
            note(f"several arrays of images take their labels from {some(shared)}")
        if unused := [array.name for array in others if array not in uses]:
            note(f"arrays that were passed over: {some(unused)}")
        values = {stack: _label_values(labels) for stack, labels in paired if labels}
        texts = {value for labels in values.values() for value in labels if isinstance(value, str)}
        names = ClassMap.from_names(texts)
        numbers: dict[Any, int] = names.numbers_by_name()
        items: list[Item] = []
        for stack in stacks:
            missing = [UNLABELLED] * stack.shape[0] if values else None
            labels = [numbers.get(v, v) for v in values[stack]] if stack in values else missing
            items += self._as_images(stack).items(_split(stack) or "train", labels)
        return Listing(items, names)

    def _as_images(self, stack: Stack) -> Stack:
        count, *shape = stack.shape
        if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
            shape = [math.isqrt(shape[0])] * 2
        if len(shape) == 2 and shape[1] in (3, 4) and min(count, shape[0]) > 4:
            count, shape = 1, [count, *shape]  # one colour image, not a stack of slivers
        if len(shape) not in (2, 3) or np.dtype(stack.dtype).kind not in "uifb":
            raise DataError(f"{stack.where()}: {stack.dtype} {list(stack.shape)} is not images")
        first = len(shape) == 3 and (
            shape[0] <= 4 < shape[2] if self.channels_first is None else self.channels_first
        )
        return stack._replace(shape=(count, *shape), channels_first=first)

    def read(self, item: Item) -> Sample:
        return Sample(read_image(item), label=item.label)


def _arrays(file: File, name: str) -> Iterator[Stack]:
    try:
        if paths.suffix(name) == ".npy":
            yield _header(file, name)
        elif paths.suffix(name) == ".npz":
            with file.open() as stream, zipfile.ZipFile(stream) as archive:
                members = sorted(m for m in archive.namelist() if m.endswith(".npy"))
            for member in members:
                yield _header(file.unzipped(member), f"{name}/{member.removesuffix('.npy')}")
    except Error:
        raise
    except Exception as error:  # a header is Python source, which fails to parse in many ways
        raise DataError(f"{paths.shown(file.path)}: not a sound NumPy file: {error}") from error


def _header(file: File, name: str) -> Stack:
    npy: Any = np.lib.format
    with file.open() as stream:
        read = (
            npy.read_array_header_1_0
            if npy.read_magic(stream) == (1, 0)
            else npy.read_array_header_2_0
        )
        shape, by_columns, dtype = read(stream)
        stack = Stack(name, file, stream.tell(), shape, dtype.str)
    if dtype.hasobject:
        hint = "save it as an array of numbers or strings"
        raise DataError(f"{stack.where()}: holds pickled objects, which are never loaded", hint)
    if by_columns and sum(side > 1 for side in shape) > 1:
        raise DataError(f"{stack.where()}: is in Fortran order", "save np.ascontiguousarray of it")
    return stack.checked()


def _named(arrays: list[Stack], setting: str, name: str | None) -> list[Stack]:
    found = [a for a in arrays if name in (a.name, paths.name(a.name), paths.stem(a.name))]
    if name and not found:
        hint = f"there are {some(array.name for array in arrays)}"
        raise ConfigError(f"reader.{setting}: there is no array {name}", hint)
    return found


def _spaced(array: Stack) -> str:
    """`x train` for `Xtrain`, and `train x` for `trainX`."""
    joint = r"(?<=\b[xy])(?=train|val|test)|(?:(?<=train)|(?<=val)|(?<=test))(?=[xy]\b)"
    return re.sub(joint, " ", array.name.lower())


def _split(array: Stack) -> str | None:
    return paths.split_in(_spaced(array))


def _words(array: Stack) -> set[str]:
    return set(re.findall(r"[a-z]+|\d+", _spaced(array)))


class _LabelArrays:
    """Indexed, since there may be a file of labels for each of many files of images."""

    def __init__(self, candidates: list[Stack]) -> None:
        self._index: dict[tuple[Any, ...], list[Stack]] = defaultdict(list)
        for array in candidates:
            if len(array.shape) in (1, 2):
                kind = "named" if _words(array) & _LABEL_WORDS else array.shape[0]
                self._index[_split(array), kind].append(array)
                self._index[_split(array), kind, _own_words(array)].append(array)

    def of(self, stack: Stack) -> Stack | None:
        key: tuple[Any, ...] = _split(stack), "named"
        key = key if key in self._index else (key[0], stack.shape[0])
        fitting = self._index.get((*key, _own_words(stack))) or self._index.get(key, [])
        if len(fitting) > 1:
            message = f"the labels of {stack.name} could be {some(a.name for a in fitting)}"
            raise ConfigError(message, "say which with reader.labels=NAME")
        return fitting[0] if fitting else None


def _own_words(array: Stack) -> frozenset[str]:
    return frozenset(_words(array) - _ROLE_WORDS)


def _label_values(array: Stack) -> list[Any]:
    values = array.rows()
    if values.dtype.kind in "US" and values.shape[1] == 1:
        with contextlib.suppress(ValueError, SystemError):  # what is no Unicode
            return [to_text(v) if isinstance(v, bytes) else v for v in values[:, 0].tolist()]
    elif are_whole(values):
        if values.shape[1] == 1:
            return list(values[:, 0].astype(np.int64).tolist())
        if (values >= 0).all() and (values.sum(axis=1) == 1).all():
            return list(values.argmax(axis=1).tolist())
    raise DataError(f"{array.where()}: labels must be whole numbers, names, or one-hot rows")
