"""Images that lie one after another in a file, as raw pixels of one shape."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.readers.common.side_files import ending_in
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.images.image import Image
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
