"""A feature that holds images, and how they get out of it and back in."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.pixels import (
    ENCODED,
    PLANES,
    Packing,
    StatedSize,
    Storage,
    pack,
    pack_stack,
    parse_tensor,
    stated_size,
    unpack,
)
from tfrecipes.imaging.formats import Size, canonical, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import keys as names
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


COLORSPACES = {1: b"GRAY", 2: b"GRAYA", 3: b"RGB", 4: b"RGBA"}
_CHANNELS_OF = {b"GRAY": 1, b"GREY": 1, b"GRAYSCALE": 1, b"L": 1, b"GRAYA": 2, b"RGB": 3}
_CHANNELS_OF |= {b"RGBA": 4, b"CMYK": 0}
_FORMATS = {"jpeg", "png", "gif", "bmp", "webp", "avif", "tiff", "raw"}
_HASHES = {32: "sha256", 20: "sha1", 16: "md5"}  # by the size of the digest


def fits(role: str, feature: Feature, images: Sequence[Image]) -> bool:
    """Whether a feature is of the kind that could play this role, true of the images or not."""
    if role in ("shape", PLANES):
        return type(feature) is Ints and len(feature) in (2, 3)
    if not feature or len(feature) not in (1, len(images)):
        return False
    if type(feature) is Bytes:
        if role == "format":
            return canonical(feature[0].decode("latin-1")) in _FORMATS
        if role == "hash":
            return bool(_digest(None, feature[0]))
        return role == "colorspace" and feature[0].upper() in _CHANNELS_OF
    if role in ("height", "width"):
        return type(feature) is Ints or type(feature) is Floats
    if role == "channels":
        return type(feature) is Ints and feature[0] in (1, 3, 4, images[0].channels)
    return role == "pixels" and type(feature) is Ints


def agrees(role: str, feature: Feature, images: Sequence[Image], stored: Feature) -> bool:
    """Whether it is true of the images, which `stored` holds."""
    if not (feature and fits(role, feature, images)):
        return False
    image = images[0]
    if role in ("shape", PLANES):
        sides = feature[1:] + feature[:1] if role == PLANES else feature
        return sides == [*image.size, image.channels][: len(feature)]
    return feature == _restated(role, feature, images, images, stored)


def restate(
    field: ImageField, keys: Mapping[str, str], was: Unpacked, images: list[Image], record: Features
) -> None:
    """Rewrite the metadata under `keys` in `record`, where the new images already stand."""
    before, after = was.images[0], images[0]
    for role, key in keys.items():
        old = record[key]
        if role == "shape":
            needs_channels = after.format == "raw" and after.channels > 1 and before.format != "raw"
            needs_channels |= after.format == "raw" and after.channels != before.channels
            short = len(old or ()) == 2 and not needs_channels
            record[key] = Ints(after.size if short else (*after.size, after.channels))
        elif role == PLANES:
            size, channels = after.size, len(images) if field.storage.stacked else after.channels
            interleaved = after.format == "raw" and not was.packings[0].channels_first
            record[key] = Ints((*size, channels) if interleaved else (channels, *size))
        else:
            record[key] = _restated(role, old, was.images, images, record[field.key])
    reshaped = (before.format, before.size, before.channels) != ("raw", after.size, after.channels)
    if after.format == "raw" and reshaped and not after.is_mask:
        _state_shape(field.key, keys, was, images, record)


def _restated(
    role: str, old: Any, before: Sequence[Image], after: Sequence[Image], stored: Feature
) -> Feature:
    if type(old) is Bytes:
        texts = zip(old, after, byte_values(stored) or [b""], strict=False)
        return Bytes([_text(role, *values) for values in texts])
    numbers = [_number(role, *values) for values in zip(old, before, after, strict=False)]
    return Ints(numbers) if type(old) is Ints else Floats(map(float, numbers))


def _state_shape(
    key: str, keys: Mapping[str, str], was: Unpacked, images: list[Image], record: Features
) -> None:
    """Raw pixels cannot be read without their shape, so add what the record lacks."""
    if keys.keys() & {"shape", PLANES} or was.packings[0].kind == "tensor":
        return
    height, width = images[0].size
    if "pixels" in keys and record[keys["pixels"]] == [height * height] == [width**2]:
        return
    folder, slash, _ = key.rpartition("/")
    prefix = folder + slash or "".join(f"{word}_" for word in sorted(names.subject(key)))
    before = was.images[0]
    channels_known = (before.format, before.channels) == ("raw", images[0].channels)
    for role in ("height", "width") if channels_known else ("height", "width", "channels"):
        if role not in keys and prefix + role not in record:
            record[prefix + role] = Ints([_number(role, 0, image, image) for image in images])


def _number(role: str, old: int, before: Image, after: Image) -> int:
    if role == "pixels":
        return _pixel_count(after) * (1 if old == _pixel_count(before) else after.channels)
    return after.channels if role == "channels" else after.size[role == "width"]


def _text(role: str, old: bytes, image: Image, stored: bytes) -> bytes:
    if role == "hash":
        return _digest(stored, old)
    if role == "colorspace":
        still_true = _CHANNELS_OF.get(old.upper()) == image.channels
        new = old if still_true else COLORSPACES.get(image.channels, old)
    else:
        prefix = b"image/" if old.startswith(b"image/") else b""
        still_true = canonical(old.decode("latin-1")) == image.format
        new = old if still_true else prefix + image.format.encode()
    return old if still_true else new.upper() if old.isupper() else new.lower()


def _digest(data: bytes | None, like: bytes) -> bytes:
    """A hash of the same kind and spelling as `like`, or nothing if that is no hash."""
    is_hex = like.isalnum() and len(like) in (32, 40, 64)
    name = _HASHES.get(len(like) // 2 if is_hex else len(like))
    if name is None or data is None:
        return like if name else b""
    digest = hashlib.new(name, data, usedforsecurity=False)
    if not is_hex:
        return digest.digest()
    return (digest.hexdigest().upper() if like.isupper() else digest.hexdigest()).encode()


def _pixel_count(image: Image) -> int:
    return image.size[0] * image.size[1]
