"""A feature that holds images, and how they get out of it and back in."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.packing import ENCODED, Packing, pack, pack_stack, unpack
from tfrecipes.builtin.schemas.raw import StatedSize, Storage, stated_size
from tfrecipes.builtin.schemas.tensor import parse_tensor
from tfrecipes.imaging.formats import Size, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Feature, Features, Floats, Ints, byte_values


class Unpacked(NamedTuple):
    images: list[Image]
    packings: list[Packing]


class ImageField(NamedTuple):
    key: str
    is_mask: bool = False
    storage: Storage = Storage()
    size_keys: Mapping[str, str] = {}  # by role: what raw pixels take their shape from
    metadata_keys: Mapping[str, str] = {}  # by role: what is kept true of it
    owner: str = ""  # the key of the picture that a mask lies over
    evidence: str = ""
    sized_as: str = ""  # the key of an encoded picture, where no feature states a raw mask's size

    def read(self, features: Features) -> Unpacked:
        feature = features[self.key]
        is_one = type(feature) is Bytes and len(feature) == 1 and not self.storage.stays_raw
        if is_one and format_of(data := byte_values(feature)[0]):  # it needs no stated size
            try:
                return Unpacked([Image.from_bytes(data, mask=self.is_mask)], [ENCODED])
            except DataError:
                pass  # raw pixels can start like any format
        numbers = type(feature) is Ints or type(feature) is Floats
        values: list[Any] = [feature] if numbers else byte_values(feature)
        if not values or not all(values):
            raise NoImageError("it is empty, so there are no pixels")
        if self.storage.stacked and not numbers:
            tensor = parse_tensor(byte_values(feature)[0])
            if tensor is not None and not tensor.size:  # no objects
                return Unpacked([], [])
        found = Unpacked([], [])
        for index, value in enumerate(values):
            stated = self._stated_size(features, index)
            image, packing = unpack(value, stated, self.storage, mask=self.is_mask)
            found.images.append(image)
            found.packings.append(packing)
        if self.storage.stacked:
            planes = found.images[0].source.transpose(2, 0, 1)
            return found._replace(images=[Image.from_array(plane, mask=True) for plane in planes])
        return found

    def _stated_size(self, features: Features, index: int) -> StatedSize:
        if pictures := self.sized_as and byte_values(features.get(self.sized_as)):
            return StatedSize(*Image.from_bytes(pictures[0]).size)
        return stated_size(features, self.size_keys, index)

    def written(self, images: Sequence[Image], size: Size, old: Feature, was: Unpacked) -> Feature:
        """The feature that holds `images` as `old` held what it `was`. `size` is their owner's."""
        if len(images) == len(was.images) and all(map(_is_same, images, was.images)):
            return old
        if self.storage.stacked:
            if not was.images:
                raise DataError(f"{self.key} was empty, so it cannot take masks")
            return pack_stack(images, size, was.images[0].header.dtype, was.packings[0])
        if self.storage.stays_raw and any(image.format != "raw" for image in images):
            if not self.is_mask:
                hint = "leave format as it is, or add output_schema=tfds"
                raise DataError(f"{self.key} can hold only raw pixels", hint)
            images = [Image.from_array(mask.pixels(), mask=True) for mask in images]
        return pack(images, old, was.packings)


def _is_same(new: Image, old: Image) -> bool:
    return new.source is old.source and not new.changed
