"""Reads and writes a feature that holds images, and keeps their metadata up to date.

Metadata are the features that describe an image: its height, width, channels, shape, pixel count,
format, colour space and hash.
"""

import hashlib
import re
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.arrays import as_sides, parse_tensor, sides_like
from tfrecipes.builtin.schemas.pixels import (
    ENCODED,
    PLANAR_SHAPE,
    SHAPE_AXES,
    Packing,
    PixelSpec,
    StatedSize,
    pack,
    pack_stack,
    stated_size,
    unpack,
    unpack_clip,
)
from tfrecipes.imaging.formats import Size, canonical_format, format_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import (
    NUMERIC,
    STEPS_SUFFIX,
    Bytes,
    Feature,
    Features,
    Ints,
    byte_values,
)
from tfrecipes.model.records.keys import subject_words

SIZE_ROLES = ("height", "width")
SHAPE_ROLES = tuple(SHAPE_AXES)
_TEXT_ROLES = ("format", "colorspace", "hash")  # the others hold numbers
COLORSPACES = {1: b"GRAY", 2: b"GRAYA", 3: b"RGB", 4: b"RGBA"}
_COLORSPACE_CHANNELS = {name: channels for channels, name in COLORSPACES.items()}
_COLORSPACE_CHANNELS |= {b"GREY": 1, b"GRAYSCALE": 1, b"L": 1, b"CMYK": 0}  # CMYK decodes to RGB
_FORMATS = {"jpeg", "png", "gif", "bmp", "webp", "avif", "tiff", "raw"}
_HASHES = {32: "sha256", 20: "sha1", 16: "md5"}  # by the size of the digest
_HEX_HASHES = {2 * size: name for size, name in _HASHES.items()}
_format_and_shape = attrgetter("header.format", "size", "channels")


class Unpacked(NamedTuple):
    """The images of one feature in one record, and the form in which they were stored."""

    images: list[Image]
    packings: list[Packing]


class Agreement(Enum):
    """How a metadata feature relates to the images that it describes."""

    TRUE = auto()
    WRONG = auto()  # it has the right form, so writing corrects it
    UNUSABLE = auto()


class ImageField(NamedTuple):
    """Describes how to read and write one feature that holds images or masks."""

    key: str
    is_mask: bool = False
    spec: PixelSpec = PixelSpec()
    size_keys: Mapping[str, str] = {}  # by role: the features that give raw pixels their shape
    metadata_keys: Mapping[str, str] = {}  # by role: the features that describe the image
    owner: str = ""  # for a mask, the key of the image that it annotates
    evidence: str = ""
    size_from: str = ""  # for a raw mask with no stated size, the key of an encoded image

    def with_spec(self, **changes: Any) -> "ImageField":
        """Return a copy whose `PixelSpec` has these changes."""
        return self._replace(spec=self.spec._replace(**changes))

    def as_planar(self) -> "ImageField":
        """Return a copy that reads the pixels and their shape feature as channels-first."""
        planar = self.with_spec(channels_first=True)
        return planar._replace(size_keys=with_planar_shape(self.size_keys))

    def read(self, features: Features) -> Unpacked:
        """Return this feature's images in a record. Raises `NoImageError` or `DataError`."""
        feature: Any = features[self.key]
        is_single = type(feature) is Bytes and len(feature) == 1 and not self.spec.stays_raw
        # An encoded image needs no stated size. A field of raw pixels has a number type.
        if is_single and (not self.spec.dtype or format_of(feature[0])):
            try:
                return Unpacked([Image.from_bytes(feature[0], mask=self.is_mask)], [ENCODED])
            except DataError:
                pass  # it is raw, packed or damaged, and `unpack` tells which
        values: list[Any] = [feature] if isinstance(feature, NUMERIC) else byte_values(feature)
        if not values or not all(values):
            raise NoImageError("it is empty, so there are no pixels")
        unpacked = Unpacked([], [])
        if self.spec.stacked and isinstance(values[0], bytes):
            tensor = parse_tensor(values[0])
            if tensor is not None and not tensor.size:  # the masks of no objects
                return unpacked
        if len(values) == 1 and (clip := unpack_clip(values[0], self.spec, mask=self.is_mask)):
            return Unpacked(*clip)
        for index, value in enumerate(values):
            stated = self._stated_size(features, index)
            image, packing = unpack(value, stated, self.spec, mask=self.is_mask)
            unpacked.images.append(image)
            unpacked.packings.append(packing)
        if self.spec.stacked:
            planes = unpacked.images[0].source.transpose(2, 0, 1)
            return unpacked._replace(images=[Image.from_array(p, mask=True) for p in planes])
        return unpacked

    def first_image(self, features: Features) -> Image:
        """Return the first of this feature's images in a record."""
        return self.read(features).images[0]

    def _stated_size(self, features: Features, index: int) -> StatedSize:
        if self.size_from and (encoded := byte_values(features.get(self.size_from))):
            return StatedSize(*Image.from_bytes(encoded[0]).size)
        return stated_size(features, self.size_keys, index)

    def write(
        self, images: Sequence[Image], before: Unpacked, old: Feature, owner_size: Size
    ) -> Feature:
        """Return a feature that stores `images` in the way that `old` stored `before`."""
        if all(map(_is_unchanged, images, before.images)) and len(images) == len(before.images):
            return old
        if self.spec.stacked:
            if not before.images:
                raise DataError(f"{self.key} was empty, so it cannot take masks")
            return pack_stack(images, owner_size, before.images[0].header.dtype, before.packings[0])
        if self.spec.stays_raw and any(image.format != "raw" for image in images):
            if not self.is_mask:
                hint = "leave format as it is, or add output_schema=tfds"
                raise DataError(f"{self.key} can hold only raw pixels", hint)
            images = [Image.from_array(mask.pixels(), mask=True) for mask in images]
        return pack(images, old, before.packings)


def _is_unchanged(new: Image, old: Image) -> bool:
    return new.source is old.source and not new.changed


def with_planar_shape(keys: Mapping[str, str]) -> dict[str, str]:
    """Return a copy of `{role: key}` in which the shape's role is the channels-first one."""
    return {PLANAR_SHAPE if role == "shape" else role: key for role, key in keys.items()}


def facts_of(images: Sequence[Image]) -> Mapping[str, Any]:
    """Return, for each metadata role but the hash, what of these images decides its value."""
    return _facts_by_role(*map(_format_and_shape, images))


@lru_cache(256)
def _facts_by_role(*images: tuple[str, Size, int]) -> Mapping[str, Any]:
    rows = [(format, *size, channels) for format, size, channels in images]
    formats, heights, widths, channels = whole = tuple(zip(*rows, strict=True))
    return {
        "format": formats,
        "height": heights,
        "width": widths,
        "channels": channels,
        "colorspace": channels,
        "pixels": whole,
        "shape": whole,
        "size": whole,
        PLANAR_SHAPE: whole,
    }


def agreement(role: str, feature: Feature, images: Sequence[Image], stored: Feature) -> Agreement:
    """Return whether a metadata feature is true of `images`, which `stored` holds."""
    if metadata_matches(role, feature, images, stored):
        return Agreement.TRUE
    return Agreement.WRONG if has_metadata_form(role, feature, images) else Agreement.UNUSABLE


def has_metadata_form(role: str, feature: Feature, images: Sequence[Image]) -> bool:
    """Return whether a feature's type and length suit a metadata role. Its value may be wrong."""
    if role not in _TEXT_ROLES and type(feature) is not Ints:
        feature = as_sides(feature)
    if role in SHAPE_ROLES:
        return type(feature) is Ints and len(feature) in (2, 3)
    if not feature or len(feature) not in (1, len(images)):
        return False
    if type(feature) is Bytes:
        if role == "format":
            return canonical_format(feature[0].decode("latin-1")) in _FORMATS
        if role == "hash":
            return _hash_name(feature[0]) is not None
        return role == "colorspace" and feature[0].upper() in _COLORSPACE_CHANNELS
    if role in SIZE_ROLES:
        return isinstance(feature, NUMERIC)
    if role == "channels":
        return type(feature) is Ints and feature[0] in (1, 3, 4, images[0].channels)
    return role == "pixels" and type(feature) is Ints


def metadata_matches(role: str, feature: Feature, images: Sequence[Image], stored: Feature) -> bool:
    """Return whether a metadata feature matches `images`, which `stored` holds."""
    if not (feature and has_metadata_form(role, feature, images)):
        return False
    if role in SHAPE_ROLES:
        sides: Any = as_sides(feature)
        return bool(sides == _sides(role, images[0])[: len(sides)])
    return feature == _updated_feature(role, feature, images, images, stored)


def _sides(role: str, image: Image) -> list[int]:
    """Return an image's height, width and channels, in the order of one of `SHAPE_ROLES`."""
    return [_updated_number(axis, 0, image, image) for axis in SHAPE_AXES[role]]


def update_metadata(
    field: ImageField,
    keys: Mapping[str, str],
    before: Unpacked,
    images: Sequence[Image],
    record: Features,
    stated: Mapping[str, Hashable] = {},
) -> None:
    """Update the metadata features `keys` to match `images`, which `record` must already hold.

    `stated` has, by key, the facts that a feature is known to state. It stays while they hold.
    """
    old, new, facts = before.images[0], images[0], facts_of(images)
    is_raw = new.header.format == "raw"
    for role, key in keys.items():
        if key in stated and stated[key] == facts[role]:
            continue
        if role in SIZE_ROLES:
            feature = record[key]  # it has a value for each image, or the first one's alone
            record[key] = sides_like(feature, facts[role][: len(feature or ())])
        elif role in ("shape", "size"):
            is_newly_raw = old.format != "raw" and new.channels > 1
            needs_channels = is_raw and (is_newly_raw or new.channels != old.channels)
            is_short = len(as_sides(record[key]) or ()) == 2 and not needs_channels
            record[key] = sides_like(record[key], _sides(role, new)[: 2 if is_short else 3])
        elif role == PLANAR_SHAPE:
            channels = len(images) if field.spec.stacked else new.channels
            is_interleaved = is_raw and not before.packings[0].channels_first
            sides = (*new.size, channels) if is_interleaved else (channels, *new.size)
            record[key] = sides_like(record[key], sides)
        else:
            stored = record[field.key]
            record[key] = _updated_feature(role, record[key], before.images, images, stored)
    is_same_array = (old.header.format, old.size, old.channels) == ("raw", new.size, new.channels)
    if is_raw and not is_same_array and not new.is_mask:
        _add_missing_size(field.key, keys, before, images, record)


def _add_missing_size(
    key: str, keys: Mapping[str, str], before: Unpacked, images: Sequence[Image], record: Features
) -> None:
    """Add the height, width and channels that new raw pixels need, where the record lacks them."""
    if not keys.keys().isdisjoint(SHAPE_ROLES) or before.packings[0].kind == "tensor":
        return
    old, new = before.images[0], images[0]
    height, width = new.size
    if "pixels" in keys and height == width and record[keys["pixels"]] == [height * width]:
        return
    folder, slash, _ = key.rpartition("/")
    prefix = folder + slash or "".join(f"{word}_" for word in sorted(subject_words(key)))
    if not folder and prefix[:-1] not in key.lower():  # sorting has garbled it, as for B10
        prefix = f"{key.removesuffix(STEPS_SUFFIX)}/"
    has_same_channels = old.format == "raw" and old.channels == new.channels
    described = images[:1] if before.packings[0].is_clip else images
    series = re.sub(r"\d+", "*", prefix)  # numbered images share a note
    size_roles = SIZE_ROLES if has_same_channels else (*SIZE_ROLES, "channels")
    for role in size_roles:
        if role not in keys and prefix + role not in record:
            record[prefix + role] = Ints(_updated_number(role, 0, one, one) for one in described)
            note(f"added the new size of raw pixels, under keys like {series}width")


def _updated_feature(
    role: str, old: Any, before: Sequence[Image], after: Sequence[Image], stored: Feature
) -> Feature:
    """Return the metadata feature `old`, recomputed for the images `after` in the same type."""
    if role in _TEXT_ROLES:
        rows = zip(old, after, byte_values(stored) or [b""], strict=False)
        return Bytes([_updated_text(role, *row) for row in rows])
    counts: Any = as_sides(old)
    numbers = [_updated_number(role, *row) for row in zip(counts, before, after, strict=False)]
    return sides_like(old, numbers)


def _updated_number(role: str, old: int, before: Image, after: Image) -> int:
    """Return the height, width, channel count or pixel count of `after`, as `role` selects."""
    height, width = after.size
    if role == "pixels":  # some writers count every channel
        counts_channels = old != before.size[0] * before.size[1]
        return height * width * (after.channels if counts_channels else 1)
    if role == "channels":
        return after.channels
    return height if role == "height" else width


def _updated_text(role: str, old: bytes, image: Image, stored: bytes) -> bytes:
    """Return the image's hash, colour space or format, spelt as `old` is."""
    if role == "hash":
        return _hash_like(old, stored)
    if role == "colorspace":
        if _COLORSPACE_CHANNELS.get(old.upper()) == image.channels:
            return old
        new = COLORSPACES.get(image.channels, old)
    elif canonical_format(old.decode("latin-1")) == image.format:
        return old
    else:
        new = (b"image/" if old.startswith(b"image/") else b"") + image.format.encode()
    return new.upper() if old.isupper() else new.lower()


def _hash_name(digest: bytes) -> str | None:
    """Return the algorithm that a digest's length implies, whether it is in hex or binary."""
    return (digest.isalnum() and _HEX_HASHES.get(len(digest))) or _HASHES.get(len(digest))


def _hash_like(old: bytes, data: bytes) -> bytes:
    """Hash `data` with the algorithm and encoding of the digest `old`, or return b"" if unknown."""
    if (name := _hash_name(old)) is None:
        return b""
    new = hashlib.new(name, data, usedforsecurity=False)
    if len(old) == new.digest_size:
        return new.digest()
    return (new.hexdigest().upper() if old.isupper() else new.hexdigest()).encode()
