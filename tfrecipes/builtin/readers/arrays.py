"""Reads images that are stored as arrays of raw pixels: the NumPy reader, and what MNIST shares."""

import contextlib
import io
import math
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError, Error, error_context
from tfrecipes.base.file_names import (
    LABEL_ARRAY_WORDS,
    MASK_ARRAY_WORDS,
    NUMPY_EXTENSIONS,
    TEXT_EXTENSIONS,
)
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few, to_text
from tfrecipes.builtin.readers.common.evidence import files_with_suffix
from tfrecipes.builtin.readers.common.input_files import InputFile
from tfrecipes.builtin.readers.common.listing import WithDemo
from tfrecipes.builtin.schemas.pixels import looks_planar
from tfrecipes.contracts.conversion import Listing
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.images.image import Image
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, note_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

# These say what an array holds. The other words of its name say which labels go with which images.
_ROLE_WORDS = LABEL_ARRAY_WORDS | {"x", "image", "images", "img", "imgs", "data", "arr"}


class StoredArray(NamedTuple):
    """An uncompressed array in a file, in C order, as its header describes it."""

    name: str
    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: str
    channels_first: bool = False

    def checked(self) -> "StoredArray":
        """Return this array, after checking that its file is long enough. Raises `DataError`."""
        if min(self.shape, default=0) < 0 or self._claimed_bytes() > self._actual_bytes():
            raise self._size_error()
        return self

    def where(self) -> str:
        """Return the file's path for a message, with the array's name if it is in a .npz file."""
        path = paths.shown(self.file.path)
        return path if path.removesuffix(".gz").endswith(self.name) else f"{path}: {self.name}"

    def read_rows(self) -> Any:
        """Read an array of labels, as one row for each image."""
        if not (width := math.prod(self.shape[1:])) or not np.dtype(self.dtype).itemsize:
            raise DataError(f"{self.where()}: its rows hold no labels")
        note_read(self.file.path)
        values = np.frombuffer(self.file.read(self.offset, self._claimed_bytes()), self.dtype)
        return values.reshape(-1, width)

    def items(self, split: str, labels: Sequence[int | None] | None) -> Iterator[Item]:
        """Yield an item for each image, which `read_image` reads.

        Raises `DataError` if the number of labels, or the file's size, disagrees with the header.
        """
        count, image_shape = self.shape[0], self.shape[1:]
        if labels is not None and len(labels) != count:
            raise DataError(f"{self.where()}: {count:,} images have {len(labels):,} labels")
        size = math.prod(image_shape) * np.dtype(self.dtype).itemsize
        # Allow only less padding than a wrong shape (a byte per image) or count (an image) leaves.
        if not size or self._actual_bytes() - self._claimed_bytes() >= min(count or size, size):
            raise self._size_error()
        data = image_shape, self.dtype, self.channels_first
        for index in range(count):
            label = None if labels is None else labels[index]
            start = self.offset + index * size
            yield Item(f"{self.name}#{index}", self.file, start, size, split, label, data)

    def _claimed_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def _actual_bytes(self) -> int:
        return self.file.content_size() - self.offset

    def _size_error(self) -> DataError:
        return DataError(
            f"{self.where()}: its header claims {'×'.join(map(str, self.shape))} values, "
            f"or {self._claimed_bytes():,} bytes, but it holds {self._actual_bytes():,}",
            "the file is truncated or damaged; fetch it again",
        )


def read_image(item: Item) -> Image:
    """Return the image of an item from `StoredArray.items`."""
    shape, dtype, channels_first = item.data
    pixels = np.frombuffer(item.read(), dtype).reshape(shape)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return Image.from_array(np.moveaxis(pixels, 0, 2) if channels_first else pixels)


def is_array(file: InputFile) -> bool:
    return paths.suffix(file.name) == ".npy"


def array_image(file: InputFile) -> Image:
    """Return the image of a .npy file that holds one, such as a depth map, with its values."""
    with _numpy_errors(file.where()):
        pixels = np.lib.format.read_array(io.BytesIO(file.read()), allow_pickle=False)
        if pixels.dtype.name not in ("bool", "uint8", "uint16"):
            raise DataError(
                f"an array of {pixels.dtype.name} cannot be stored exactly as an image",
                "save it as uint8 or uint16, such as depth in millimetres; "
                "or remove it from reader.files",
            )
        if looks_planar(pixels.shape):
            pixels = np.moveaxis(pixels, 0, 2)
        dtype = np.uint8 if pixels.dtype.kind == "b" else pixels.dtype.newbyteorder("=")
        return Image.from_array(np.ascontiguousarray(pixels, dtype))


def are_whole_numbers(values: Any) -> bool:
    """Return whether an array holds integers, or floats with no fraction."""
    if values.dtype.kind != "f":
        return bool(values.dtype.kind in "uib")
    with np.errstate(invalid="ignore", over="ignore"):
        return bool((values == values.astype(np.int64)).all())


def binary_files(source: Input) -> Iterator[File]:
    """Return the files that are neither images nor text. Most large inputs have none."""
    return files_with_suffix(source, *set(source.suffixes).difference(SUFFIXES, TEXT_EXTENSIONS))


@dataclass(frozen=True)
class NumPy(WithDemo):
    """Arrays of images in .npy or .npz files, with arrays of labels. Nothing is ever unpickled."""

    images: str | None = None
    """Name of the array of images. Unset: every array of three or four dimensions."""
    labels: str | None = None
    """Name of the array of labels. Unset: the one of the same length and split."""
    channels_first: bool | None = None
    """Whether images are [channels,height,width]. Unset: inferred from the shape."""

    demo_set: ClassVar = "numpy"

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the input has NumPy files and no image files."""
        suffixes = source.suffixes.keys()
        return not suffixes.isdisjoint(NUMPY_EXTENSIONS) and suffixes.isdisjoint(SUFFIXES)

    def scan(self, source: Input) -> Listing:
        """List the images of every array of images, with the labels that go with it."""
        arrays = [a for file in source.files for a in _list_arrays(file, source.relative(file))]
        image_arrays = self._image_arrays(arrays, source)
        labels = {
            images: _read_labels(array)
            for images, array in self._pair_with_labels(image_arrays, arrays).items()
        }
        classes = ClassMap.from_names(
            value for values in labels.values() for value in values if isinstance(value, str)
        )
        numbers: dict[Any, int] = classes.numbers_by_name()
        items: list[Item] = []
        for array in image_arrays:
            values = labels.get(array, [UNLABELLED] * array.shape[0]) if labels else None
            numbered = None if values is None else [numbers.get(v, v) for v in values]
            items += self._with_image_shape(array).items(_split_of(array) or "train", numbered)
        return Listing(items, classes)

    def read(self, item: Item) -> Sample:
        """Return an image with its label."""
        return Sample(read_image(item), label=item.label)

    def _image_arrays(self, arrays: list[StoredArray], source: Input) -> list[StoredArray]:
        """Return the arrays that `images` selects, or else those of images rather than masks."""
        stacks = [array for array in arrays if len(array.shape) in (3, 4)]
        not_masks = [array for array in stacks if not _name_words(array) & MASK_ARRAY_WORDS]
        if chosen := _arrays_named(arrays, "images", self.images) or not_masks or stacks:
            return chosen
        shapes = first_few(f"{array.name} {list(array.shape)}" for array in arrays) or "no arrays"
        hint = "name it with reader.images=NAME if its rows are flat square images"
        raise DataError(f"{source}: no array is [images,height,width,channels]: {shapes}", hint)

    def _pair_with_labels(
        self, image_arrays: list[StoredArray], arrays: list[StoredArray]
    ) -> dict[StoredArray, StoredArray]:
        """Return the array of labels for each array of images that has one, and report the rest."""
        chosen = set(image_arrays)
        others = [array for array in arrays if array not in chosen]
        index = _LabelIndex(_arrays_named(arrays, "labels", self.labels) or others)
        pairs = {images: labels for images in image_arrays if (labels := index.find(images))}
        uses = Counter(pairs.values())
        if shared := [labels.name for labels, times in uses.items() if times > 1]:
            note(f"several arrays of images take their labels from {first_few(shared)}")
        if unused := [array.name for array in others if array not in uses]:
            note(f"arrays that were skipped: {first_few(unused)}")
        return pairs

    def _with_image_shape(self, array: StoredArray) -> StoredArray:
        """Return the array with two or three dimensions for each image, and its channel order."""
        count, *shape = array.shape
        if len(shape) == 1 and math.isqrt(shape[0]) ** 2 == shape[0]:
            shape = [math.isqrt(shape[0])] * 2
        if len(shape) == 2 and shape[1] in (3, 4) and min(count, shape[0]) > 4:
            count, shape = 1, [count, *shape]  # one colour image, not many that are 3 pixels wide
        if len(shape) not in (2, 3) or np.dtype(array.dtype).kind not in "uifb":
            raise DataError(f"{array.where()}: {array.dtype} {list(array.shape)} is not images")
        channels_first = len(shape) == 3 and (
            looks_planar(shape) if self.channels_first is None else self.channels_first
        )
        return array._replace(shape=(count, *shape), channels_first=channels_first)


def _list_arrays(file: File, name: str) -> list[StoredArray]:
    """Return the arrays of a .npy or .npz file, and none for any other file."""
    if paths.suffix(name) == ".npy":
        return [_read_header(file, name)]
    if paths.suffix(name) != ".npz":
        return []
    with (
        _numpy_errors(paths.shown(file.path)),
        file.open() as stream,
        zipfile.ZipFile(stream) as archive,
    ):
        members = {m: file.unzipped(m) for m in sorted(archive.namelist()) if m.endswith(".npy")}
    return [_read_header(members[m], f"{name}/{m.removesuffix('.npy')}") for m in members]


@contextlib.contextmanager
def _numpy_errors(where: str) -> Iterator[None]:
    """Turn any failure to parse a file into a `DataError` that starts with `where`."""
    with error_context(where):
        try:
            yield
        except Error:
            raise
        except Exception as error:  # a header is Python source, which fails to parse in many ways
            raise DataError(f"not a valid NumPy file: {error}") from error


def _read_header(file: File, name: str) -> StoredArray:
    npy: Any = np.lib.format
    with _numpy_errors(paths.shown(file.path)), file.open() as stream:
        is_version_1 = npy.read_magic(stream) == (1, 0)
        read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
        array = StoredArray(name, file, stream.tell(), shape, dtype.str)
    if dtype.hasobject:
        hint = "save it as an array of numbers or strings"
        raise DataError(f"{array.where()}: holds pickled objects, which are never loaded", hint)
    if fortran_order and sum(side > 1 for side in shape) > 1:
        raise DataError(f"{array.where()}: is in Fortran order", "save np.ascontiguousarray of it")
    return array.checked()


def _arrays_named(arrays: list[StoredArray], setting: str, name: str | None) -> list[StoredArray]:
    """Return the arrays that a setting names. Raises `ConfigError` if it is set and fits none."""
    selected = [a for a in arrays if name in (a.name, paths.name(a.name), paths.stem(a.name))]
    if name and not selected:
        hint = f"there are {first_few(array.name for array in arrays)}"
        raise ConfigError(f"reader.{setting}: there is no array {name}", hint)
    return selected


def _spaced_name(array: StoredArray) -> str:
    """Return `x train` for `Xtrain`, and `train x` for `trainX`."""
    boundary = r"(?<=\b[xy])(?=train|val|test)|(?:(?<=train)|(?<=val)|(?<=test))(?=[xy]\b)"
    return re.sub(boundary, " ", array.name.lower())


def _split_of(array: StoredArray) -> str | None:
    return paths.split_in(_spaced_name(array))


def _name_words(array: StoredArray) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+|\d+", _spaced_name(array)))


class _LabelIndex:
    """Finds the labels for an array of images: by split, then by name or length, then by words."""

    def __init__(self, candidates: list[StoredArray]) -> None:
        self._arrays: dict[tuple[Any, ...], list[StoredArray]] = defaultdict(list)
        for array in candidates:
            if len(array.shape) in (1, 2):
                key = (
                    _split_of(array),
                    "labels" if _name_words(array) & LABEL_ARRAY_WORDS else array.shape[0],
                )
                self._arrays[key].append(array)
                self._arrays[*key, _name_words(array) - _ROLE_WORDS].append(array)

    def find(self, images: StoredArray) -> StoredArray | None:
        """Return the array of labels, or None. Raises `ConfigError` if several fit."""
        split = _split_of(images)
        key = split, "labels" if (split, "labels") in self._arrays else images.shape[0]
        arrays = self._arrays.get((*key, _name_words(images) - _ROLE_WORDS)) or self._arrays.get(
            key, []
        )
        if len(arrays) > 1:
            message = f"the labels of {images.name} could be {first_few(a.name for a in arrays)}"
            raise ConfigError(message, "say which with reader.labels=NAME")
        return arrays[0] if arrays else None


def _read_labels(array: StoredArray) -> list[Any]:
    """Return a class number or name for each row of an array of numbers, names or one-hot rows."""
    values = array.read_rows()
    if values.dtype.kind in "US" and values.shape[1] == 1:
        with contextlib.suppress(ValueError, SystemError):  # for invalid code points
            return [to_text(v) if isinstance(v, bytes) else v for v in values[:, 0].tolist()]
    elif are_whole_numbers(values):
        if values.shape[1] == 1:
            return list(values[:, 0].astype(np.int64).tolist())
        if (values >= 0).all() and (values.sum(axis=1) == 1).all():
            return list(values.argmax(axis=1).tolist())
    raise DataError(f"{array.where()}: labels must be whole numbers, names, or one-hot rows")
