"""Applies a layout: takes a record apart into a `Sample`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, NoImageError, UnknownPixelFormatError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some, to_text
from tfrecipes.builtin.schemas.annotations import CoordinateKeys, ObjectKeys, split_frames
from tfrecipes.builtin.schemas.images import ImageField, Unpacked, agrees, fits
from tfrecipes.builtin.schemas.inference.candidates import SMALLEST_UNNAMED, TEXT
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.pixels import stated_size
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Bytes, Feature, Features, Ints, byte_values
from tfrecipes.model.sample import Origin, Sample
from tfrecipes.storage import paths

WRONG_SIZE = "the stated height and width were not the image's"
# The sample's field for each role, and the kind of feature that holds it.
SCALARS = {"label": ("label", Ints), "text": ("text", Bytes), "filename": ("name", Bytes)}


class ReadImages(NamedTuple):
    field: ImageField
    unpacked: Unpacked
    metadata_keys: Mapping[str, str]


class ReadObjects(NamedTuple):
    keys: ObjectKeys
    frames: list[Objects]  # one, unless each frame has its own
    is_first: bool  # of its picture's sets
    misfits: Mapping[str, DataError]  # the columns that were left out, and why


@dataclass(eq=False)
class Source(Origin):
    """The record that a sample came from, and what was taken out of it."""

    settings: SchemaSettings
    layout: Layout
    features: Features
    fields: list[ReadImages]
    objects: list[ReadObjects] = field(default_factory=list)
    points: list[tuple[CoordinateKeys, str]] = field(default_factory=list)
    scalars: dict[str, str] = field(default_factory=dict)
    # By key, how the record contradicts its layout. Those features were left as they are.
    faults: dict[str, DataError] = field(default_factory=dict)

    def parts(self, sample: Sample) -> dict[str, Sample]:
        """The sample's pictures by name: the key, with `#1` and so on for further frames."""
        return {self.fields[0].field.key: sample, **sample.others}

    def objects_in(self, parts: Mapping[str, Sample], read: ReadObjects) -> list[Objects | None]:
        owners = [parts.get(name) for name in _names(read.keys.owner, len(read.frames))]
        key = read.keys.boxes.keys[0]
        return [
            None if o is None else o.objects if read.is_first else o.more_objects.get(key)
            for o in owners
        ]

    def images_in(self, sample: Sample) -> dict[str, list[Image]]:
        parts, found = self.parts(sample), dict[str, list[Image]]()
        for name, part in parts.items():
            for own, image in ((name, part.image), *part.masks.items()):
                key = own if own in self.features else own.partition("#")[0]
                found.setdefault(key, []).append(image)
        for read in self.objects:
            if read.keys.masks:
                (objects,) = self.objects_in(parts, read)
                found[read.keys.masks] = list(objects.masks or ()) if objects else []
        return found


def read_images(
    features: Features, layout: Layout, settings: SchemaSettings, faults: dict[str, DataError]
) -> list[tuple[ImageField, Unpacked]]:
    """Raises `NoImageError` if there is no main image. Others that are none go into `faults`."""
    if layout.doubts or settings.images or not layout.images:
        check(features, layout, settings)
    found = []
    for own in layout.images:
        try:
            found.append((own, own.read(features)))
        except NoImageError as doubt:
            if is_promised(own.key, settings):
                raise DataError(f"{own.key}: {doubt.message}", doubt.hint) from None
            if not own.owner and not found:
                raise type(doubt)(f"{own.key}: {doubt.message}", doubt.hint) from None
            faults[own.key] = DataError(f"{own.key}: {doubt.message}")
        except DataError as error:
            raise DataError(f"{own.key}: {error.message}", error.hint) from None
    return found


def read(features: Features, layout: Layout, settings: SchemaSettings) -> Sample:
    faults: dict[str, DataError] = {}
    unpacked = read_images(features, layout, settings, faults)
    images = {own.key: found.images for own, found in unpacked}
    source = Source(images, settings, layout, features, [], faults=faults)
    free = dict(features)
    parts: dict[str, Sample] = {}
    for own, found in unpacked:
        keys = _metadata_keys(own, found.images, source)
        source.fields.append(ReadImages(own, found, keys))
        for key in (own.key, *keys.values()):
            del free[key]
        if not own.owner:
            parts |= zip(_names(own.key, len(found.images)), map(Sample, found.images), strict=True)
    for objects in layout.objects:
        _attach_objects(objects, parts, source, free)
    taken = [read.keys.masks for read in source.objects]
    for own, found in unpacked:
        if own.owner and own.key not in taken:
            _attach_masks(own, found.images, parts)
    for points, picture in layout.points:
        _attach_points(points, picture, parts, source, free)
    sample = parts.pop(unpacked[0][0].key)
    for role, key in layout.scalars.items():
        attribute, kind = SCALARS[role]
        value: Any = features[key]
        if type(value) is kind and len(value) == 1:
            setattr(sample, attribute, value[0] if kind is Ints else to_text(value[0]))
            source.scalars[role] = key
            del free[key]
    for message in layout.notes:
        note(message)
    sample.features, sample.others, sample.origin = free, parts, source
    return sample


def _names(key: str, count: int) -> Iterator[str]:
    return (f"{key}#{index}" if index else key for index in range(count))


def _metadata_keys(own: ImageField, images: Sequence[Image], source: Source) -> Mapping[str, str]:
    """Those that this record bears out."""
    features, keys = source.features, own.metadata_keys if images else {}
    for role, key in keys.items():
        if key in source.layout.to_check:
            if agrees(role, features[key], images, features[own.key]):
                continue
        elif fits(role, features[key], images):
            continue
        lost = ("height", "width") if role in ("height", "width") else (role,)
        keys = {other: name for other, name in keys.items() if other not in lost}
        if key in source.layout.to_check or role in ("height", "width"):
            source.faults[key] = DataError(
                f"{key} is the {role} of {own.key} in other records, but not here"
            )
    if "height" in keys and stated_size(features, keys)[:2] != images[0].size:
        note(WRONG_SIZE)
    return keys


def _attach_masks(own: ImageField, masks: Sequence[Image], parts: dict[str, Sample]) -> None:
    first = parts.get(own.owner) or next(iter(parts.values()))
    for index, (name, mask) in enumerate(zip(_names(own.key, len(masks)), masks, strict=True)):
        owner = first if own.storage.stacked else parts.get(f"{own.owner}#{index}", first)
        owner.masks = {**owner.masks, name: mask}


def _attach_objects(
    keys: ObjectKeys, parts: dict[str, Sample], source: Source, free: Features
) -> None:
    first, features = keys.boxes.keys[0], source.features
    frames = len(source.images.get(keys.owner, ()))
    try:
        if not frames:
            raise DataError(f"{first} belongs to {keys.owner}, which is no image here")
        pieces = (
            split_frames(features, keys.stored_keys(), frames) if keys.per_frame else [features]
        )
    except DataError as error:
        source.faults[first] = DataError(error.message)
        return
    misfits: dict[str, DataError] = {}
    for piece in pieces:
        if why := keys.boxes.misfit(piece):
            source.faults[first] = why
            return
        misfits |= keys.misfits(piece)
    masks = source.images.get(keys.masks)
    if masks is not None and len(masks) != keys.boxes.count(features):
        misfits[keys.masks] = DataError(
            f"{keys.masks} has {len(masks)} masks for {keys.boxes.count(features)} boxes"
        )
        masks = None
    if misfits:
        # Other columns only go wrong when boxes are left out.
        moving = [keys.area, *(key for own in keys.points.values() for key in own.keys)]
        moving += [
            key for name, key in keys.columns.items() if name.rpartition("/")[0] in keys.ragged
        ]
        source.faults |= {key: why for key, why in misfits.items() if key in moving}
        keys = keys.without(misfits)
    if masks is None and keys.masks:
        keys = keys._replace(masks="")
    owners = [parts[name] for name in _names(keys.owner, len(pieces))]
    found = [keys.read(piece, o.image.size, masks) for piece, o in zip(pieces, owners, strict=True)]
    is_first = owners[0].objects is None
    for owner, objects in zip(owners, found, strict=True):
        if is_first:
            owner.objects = objects
        else:
            owner.more_objects = {**owner.more_objects, first: objects}
    source.objects.append(ReadObjects(keys, found, is_first, misfits))
    for key in keys.stored_keys():
        del free[key]


def _attach_points(
    points: CoordinateKeys, picture: str, parts: dict[str, Sample], source: Source, free: Features
) -> None:
    first, owner = points.keys[0], parts.get(picture)
    if why := points.misfit(source.features) or (
        None if owner else DataError(f"{picture} is no image here")
    ):
        source.faults[first] = why
    elif owner:
        owner.points = {**owner.points, first: points.read(source.features, owner.image.size)}
        source.points.append((points, picture))
        for key in points.keys:
            del free[key]


_RESHARD = "+recipe=reshard works on records of any kind"


def is_promised(key: str, settings: SchemaSettings) -> bool:
    """A record is damaged if such a feature holds anything but an image."""
    return key in settings.images or names.promises_image(key)


def check(features: Features, layout: Layout, settings: SchemaSettings) -> None:
    """Raises unless the layout has an image, and every one that was promised."""
    for key in settings.images:
        if key not in features:
            raise DataError(
                f"no feature {key}; the record has {some(sorted(features), 12)}",
                "schema=auto finds images under any key, and output_schema= converts",
            )
        if not any(features[key] or ()) and not any(own.key == key for own in layout.images):
            raise DataError(f"{key}: it is empty, so there are no pixels")
    for key, doubt in layout.doubts.items():
        if is_promised(key, settings):
            raise DataError(f"{key}: {doubt.message}", doubt.hint)
    if not layout.images:
        raise _why(features, layout.doubts)


def _why(features: Features, doubts: dict[str, NoImageError]) -> NoImageError:
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and not any(values) and names.suggests_pixels(key):
            return NoImageError(f"no pixels: {key} is empty", _RESHARD)
    for key, doubt in doubts.items():
        if not _is_path(features[key]):
            return type(doubt)(f"{key}: {doubt.message}", doubt.hint)
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and len(values[0]) >= SMALLEST_UNNAMED and not TEXT.fullmatch(values[0]):
            hint = f"if it holds raw pixels, give schema.images=[{key}] schema.shape=[h,w,c]"
            return UnknownPixelFormatError(
                f"no image: {key} is in no image format, and has no size", hint
            )
    for key, feature in sorted(features.items()):
        if _is_path(feature):
            hint = "convert the images themselves: tfrecipes input=FOLDER output=OUT"
            return NoImageError(f"no pixels: {key} holds only the path of an image file", hint)
    return NoImageError(f"no image among the features {some(sorted(features))}", _RESHARD)


def _is_path(feature: Feature) -> bool:
    values = byte_values(feature)
    return bool(values) and len(values[0]) < 4096 and paths.suffix(to_text(values[0])) in SUFFIXES
