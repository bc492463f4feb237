"""Images that lie one after another in a file, as raw pixels of one shape."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.model.image import Image
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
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
        needed = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        if needed > (held := self.file.content_size() - self.offset):
            shape = "×".join(map(str, self.shape))
            raise DataError(
                f"{self.where()}: its header claims {shape} values, or {needed:,} bytes, "
                f"but it holds {held:,}",
                "the file is truncated or damaged; fetch it again",
            )
        return self

    def where(self) -> str:
        path = paths.shown(self.file.path)
        return path if path.removesuffix(".gz").endswith(self.name) else f"{path}: {self.name}"

    def values(self) -> Any:
        size = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        return np.frombuffer(self.file.read(self.offset, size), self.dtype).reshape(self.shape)

    def items(self, split: str, labels: Sequence[int | None] | None) -> Iterator[Item]:
        if labels is not None and len(labels) != self.shape[0]:
            raise DataError(f"{self.where()}: {self.shape[0]:,} images have {len(labels):,} labels")
        size = math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        form = self.shape[1:], self.dtype, self.channels_first
        for index in range(self.shape[0]):
            label = None if labels is None else labels[index]
            start = self.offset + index * size
            yield Item(f"{self.name}#{index}", self.file, start, size, split, label, form)


def read_image(item: Item) -> Image:
    shape, dtype, channels_first = item.data
    pixels = np.frombuffer(item.read(), dtype).reshape(shape)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return Image.from_array(np.moveaxis(pixels, 0, 2) if channels_first else pixels)
