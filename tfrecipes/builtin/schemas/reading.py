"""Makes a `Sample` of a record by applying its layout, or says why the record has no image."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfrecipes.base.errors import (
    DataError,
    NoImageError,
    SizeMismatchError,
    UnknownPixelFormatError,
    UnknownShapeError,
)
from tfrecipes.base.notes import note
from tfrecipes.base.text import some, to_text
from tfrecipes.builtin.schemas.annotations import ObjectKeys, split_frames
from tfrecipes.builtin.schemas.arrays import as_sides
from tfrecipes.builtin.schemas.coordinates import MixedCoordinates
from tfrecipes.builtin.schemas.images import (
    SIZE_ROLES,
    ImageField,
    Unpacked,
    has_metadata_form,
    metadata_matches,
)
from tfrecipes.builtin.schemas.inference.candidates import is_large_binary
from tfrecipes.builtin.schemas.layout import SCALAR_ROLES, ImagePoints, Layout
from tfrecipes.builtin.schemas.pixels import stated_size
from tfrecipes.builtin.schemas.settings import setting
from tfrecipes.imaging.formats import SUFFIXES, Pixels
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Feature, Features, Ints, byte_values
from tfrecipes.model.records.keys import is_standard_image, suggests_pixels
from tfrecipes.model.sample import Origin, Sample
from tfrecipes.storage import paths

_RESHARD_HINT = "+recipe=reshard works on records of any kind"
_MAX_PATH_LENGTH = 4096


class ParsedImages(NamedTuple):
    """The images that were parsed from one feature of a record."""

    field: ImageField
    unpacked: Unpacked
    metadata_keys: Mapping[str, str]  # those of the field that are valid in this record


class ParsedObjects(NamedTuple):
    """The objects that were parsed from one set of boxes in a record."""

    keys: ObjectKeys
    frames: list[Objects]  # one, unless each frame has separate boxes
    is_main: bool  # stored in `Sample.objects`, and not in `Sample.more_objects`
    column_errors: Mapping[str, DataError]  # by key, for the columns that were not read


@dataclass(eq=False)
class RecordOrigin(Origin):
    """The record that a sample was read from, and what was parsed out of it.

    A part is one image of the record with its annotations: the sample, or one of its `others`.
    """

    schema: object  # the schema that read the record
    layout: Layout
    features: Features
    # By key, how the record contradicts its layout. Those features are carried unchanged.
    faults: dict[str, DataError]
    fields: list[ParsedImages] = field(default_factory=list)
    objects: list[ParsedObjects] = field(default_factory=list)
    points: list[ImagePoints] = field(default_factory=list)
    # For each step of each of these features: the name of its part, and the points as read.
    coordinates: dict[MixedCoordinates, list[tuple[str, Pixels]]] = field(default_factory=dict)
    scalars: dict[str, str] = field(default_factory=dict)  # keys, by role

    def parts(self, sample: Sample) -> dict[str, Sample]:
        """Return the sample and its `others` by name. The sample's name is the main image's key."""
        return {self.fields[0].field.key: sample, **sample.others}

    def images_in(self, sample: Sample) -> dict[str, list[Image]]:
        """Return the sample's current images and masks, grouped by the key that stores them."""
        parts, by_key = self.parts(sample), dict[str, list[Image]]()
        for part_name, part in parts.items():
            for name, image in ((part_name, part.image), *part.masks.items()):
                key = name if name in self.features else name.partition("#")[0]
                by_key.setdefault(key, []).append(image)
        for parsed in self.objects:
            if parsed.keys.masks:
                (objects,) = current_objects(parsed, parts)
                by_key[parsed.keys.masks] = list(objects.masks or ()) if objects else []
        return by_key


def frame_names(key: str, count: int) -> list[str]:
    """Return the names that a feature's images have in a sample: `KEY`, `KEY#1` and so on."""
    return [f"{key}#{index}" if index else key for index in range(count)]


def current_objects(parsed: ParsedObjects, parts: Mapping[str, Sample]) -> list[Objects | None]:
    """Return each frame's objects after the transforms, or None where they were removed."""
    owners = map(parts.get, frame_names(parsed.keys.owner, len(parsed.frames)))
    if parsed.is_main:
        return [owner.objects if owner else None for owner in owners]
    return [owner.more_objects.get(parsed.keys.boxes.key) if owner else None for owner in owners]


def read_record(features: Features, layout: Layout, schema: object) -> Sample:
    """Return a record as a sample with a `RecordOrigin`. Raises `NoImageError` or `DataError`."""
    faults: dict[str, DataError] = {}
    fields = read_images(features, layout, faults)
    images = {image_field.key: unpacked.images for image_field, unpacked in fields}
    origin = RecordOrigin(images, schema, layout, features, faults)
    parts: dict[str, Sample] = {}
    parsed_keys = list(images)
    for image_field, unpacked in fields:
        metadata_keys = _valid_metadata_keys(image_field, unpacked.images, origin)
        origin.fields.append(ParsedImages(image_field, unpacked, metadata_keys))
        parsed_keys += metadata_keys.values()
        if not image_field.owner:
            names = frame_names(image_field.key, len(unpacked.images))
            parts |= zip(names, map(Sample, unpacked.images), strict=True)
    for keys in layout.objects:
        parsed_keys += _attach_objects(keys, parts, origin)
    object_masks = [parsed.keys.masks for parsed in origin.objects]
    for image_field, unpacked in fields:
        if image_field.owner and image_field.key not in object_masks:
            _attach_masks(image_field, unpacked.images, parts)
    for points in layout.points:
        parsed_keys += _attach_points(points, parts, origin)
    for mixed in layout.coordinates:
        _attach_coordinates(mixed, parts, origin)
    sample = parts.pop(origin.fields[0].field.key)
    for name, other in parts.items():
        other.is_aligned = name in layout.aligned or name.partition("#")[0] in layout.aligned
    for role, key in layout.scalars.items():
        attribute, kind = SCALAR_ROLES[role]
        values: Any = features[key]
        if type(values) is kind and len(values) == 1:
            setattr(sample, attribute, values[0] if kind is Ints else to_text(values[0]))
            origin.scalars[role] = key
            parsed_keys.append(key)
    for message in layout.notes:
        note(message)
    carried = dict(features)
    for key in parsed_keys:
        del carried[key]
    sample.features, sample.others, sample.origin = carried, parts, origin
    sample.label_keys = tuple(layout.label_keys.values())
    return sample


def read_images(
    features: Features, layout: Layout, faults: dict[str, DataError]
) -> list[tuple[ImageField, Unpacked]]:
    """Unpack a record's images. An optional feature that holds none is added to `faults`.

    Raises:
        NoImageError: The record has no main image.
        DataError: An image is damaged, or a required one is missing.
    """
    if error := layout.reading_error:
        raise type(error)(error.message, error.hint)
    if layout.decode_errors or layout.declared_images or not layout.images:
        _check_has_images(features, layout)
    fields = []
    for image_field in layout.images:
        key = image_field.key
        try:
            fields.append((image_field, image_field.read(features)))
        except DataError as failure:
            _raise_if_required(key, failure, layout)
            is_main = not image_field.owner and not fields
            if is_main or not isinstance(failure, NoImageError):
                raise failure.at(key) from None
            faults[key] = failure.at(key)
    return fields


def _valid_metadata_keys(
    image_field: ImageField, images: Sequence[Image], origin: RecordOrigin
) -> Mapping[str, str]:
    """Return the metadata keys that are valid in this record. Mismatches go to `origin.faults`."""
    if not images:
        return {}
    features, keys = origin.features, image_field.metadata_keys
    for role, key in image_field.metadata_keys.items():
        must_agree = key in origin.layout.checked_keys
        if must_agree:
            is_valid = metadata_matches(role, features[key], images, features[image_field.key])
        else:
            is_valid = has_metadata_form(role, features[key], images)
        if is_valid:
            continue
        invalid_roles = SIZE_ROLES if role in SIZE_ROLES else (role,)
        keys = {other: keys[other] for other in keys if other not in invalid_roles}
        if must_agree or role in SIZE_ROLES:
            message = f"{key} is the {role} of {image_field.key} in other records, but not here"
            origin.faults[key] = DataError(message)
    if "height" in keys and "width" in keys:
        stated = stated_size(features, keys)
        if (stated.height, stated.width) != images[0].size:
            note("the stated height and width were not the image's")
    return keys


def _attach_masks(mask_field: ImageField, masks: Sequence[Image], parts: dict[str, Sample]) -> None:
    """Attach each mask to the frame with the same index, or to the first frame if there is none."""
    first = parts.get(mask_field.owner) or next(iter(parts.values()))
    for index, name in enumerate(frame_names(mask_field.key, len(masks))):
        part = first if mask_field.spec.stacked else parts.get(f"{mask_field.owner}#{index}", first)
        part.masks = {**part.masks, name: masks[index]}


def _attach_objects(keys: ObjectKeys, parts: dict[str, Sample], origin: RecordOrigin) -> list[str]:
    """Parse a set of boxes, attach it to its image's sample, and return the parsed keys."""
    try:
        frames = _features_by_frame(keys, origin)
    except DataError as error:
        origin.faults[keys.boxes.key] = error.with_traceback(None)
        return []
    errors: dict[str, DataError] = {}
    for frame in frames:
        errors |= keys.column_errors(frame)
    masks = origin.images.get(keys.masks)
    if masks is not None and len(masks) != (boxes := keys.boxes.count(origin.features)):
        errors[keys.masks] = DataError(f"{keys.masks} has {len(masks)} masks for {boxes} boxes")
        masks = None
    if errors:  # a non-geometric column matters only if a box is dropped, and writing checks that
        origin.faults |= {key: errors[key] for key in errors if key in keys.geometric_keys()}
        keys = keys.without(errors)
    if masks is None and keys.masks:
        keys = keys._replace(masks="")
    parsed = ParsedObjects(keys, [], parts[keys.owner].objects is None, errors)
    for name, frame in zip(frame_names(keys.owner, len(frames)), frames, strict=True):
        part = parts[name]
        objects = keys.read(frame, part.image.size, masks)
        parsed.frames.append(objects)
        if parsed.is_main:
            part.objects = objects
        else:
            part.more_objects = {**part.more_objects, keys.boxes.key: objects}
    origin.objects.append(parsed)
    return keys.stored_keys()


def _features_by_frame(keys: ObjectKeys, origin: RecordOrigin) -> list[Features]:
    """Return the boxes' features, split by frame if `keys.per_frame`. Raise if a box is invalid."""
    count = len(origin.images.get(keys.owner, ()))
    if not count:
        raise DataError(f"{keys.boxes.key} belongs to {keys.owner}, which is no image here")
    frames = [origin.features]
    if keys.per_frame:
        frames = split_frames(origin.features, keys.stored_keys(), count)
    for frame in frames:
        if error := keys.boxes.validation_error(frame):
            raise error
    return frames


def _attach_points(
    points: ImagePoints, parts: dict[str, Sample], origin: RecordOrigin
) -> Sequence[str]:
    """Parse a set of points, attach it to its image's sample, and return the parsed keys."""
    coordinates, part = points.coordinates, parts.get(points.owner)
    error = coordinates.validation_error(origin.features)
    if error or part is None:
        origin.faults[coordinates.key] = error or DataError(f"{points.owner} is no image here")
        return ()
    values = coordinates.read(origin.features, part.image.size)
    part.points = {**part.points, coordinates.key: values}
    origin.points.append(points)
    return coordinates.keys


def _attach_coordinates(
    mixed: MixedCoordinates, parts: dict[str, Sample], origin: RecordOrigin
) -> None:
    """Attach each step's coordinates as points: to its own frame, if there is one for each step."""
    try:
        steps = mixed.arrays(origin.features[mixed.key])
        if mixed.owner not in parts:
            raise DataError(f"{mixed.owner} is no image here")
    except DataError as error:
        origin.faults[mixed.key] = error.with_traceback(None)
        return
    has_frames = len(origin.images[mixed.owner]) == len(steps)
    owners = frame_names(mixed.owner, len(steps)) if has_frames else [mixed.owner] * len(steps)
    attached = origin.coordinates[mixed] = []
    for name, owner, arrays in zip(frame_names(mixed.key, len(steps)), owners, steps, strict=True):
        part = parts[owner]
        part.points = {**part.points, name: mixed.to_points(arrays, part.image.size)}
        attached.append((owner, part.points[name]))


def _raise_if_required(key: str, error: DataError, layout: Layout) -> None:
    """Raise `error` as a plain `DataError` if `key` is a declared or standard image key."""
    if not _is_required(key, layout):
        return
    if isinstance(error, UnknownShapeError):  # other records need no shape, or this is only text
        raise DataError("its bytes are in no image format").at(key) from None
    raise DataError(error.message, error.hint).at(key) from None


def _is_required(key: str, layout: Layout) -> bool:
    return key in layout.declared_images or is_standard_image(key)


def _lacks_declaration(feature: Feature, error: DataError) -> bool:
    """Return whether a feature looks like raw pixels, of a shape or type that nothing states."""
    if not isinstance(error, UnknownPixelFormatError) or isinstance(error, SizeMismatchError):
        return False
    return _may_be_raw_pixels(feature)


def _explain_unreadable(key: str, features: Features, layout: Layout) -> NoImageError:
    """Return why a feature is no image. If its shape is unknown, the hint covers all such keys."""
    error = layout.unreadable[key].at(key)
    if not isinstance(error, UnknownShapeError):
        return error
    lengths = {
        other: _value_count(features[other])
        for other, why in layout.unreadable.items()
        if isinstance(why, UnknownShapeError) and _may_be_raw_pixels(features[other])
    }
    hint, length = error.hint, _value_count(features[key])
    if shape_keys := [other for other in features if _is_shape_of(features[other], length)]:
        hint = f"if {shape_keys[0]} is their shape, add {setting('keys', {'shape': shape_keys[0]})}"
    elif len(set(lengths.values())) > 1:
        shapes = setting("shape", dict.fromkeys(lengths, ("height", "width", "channels")))
        hint = f"give the shape of each that holds raw pixels: {shapes}"
    return UnknownShapeError(error.message, hint)


def _value_count(feature: Feature) -> int:
    """Return the length of a feature's first string, or of its list of numbers."""
    return len(next(iter(byte_values(feature)), feature) or ())


def _is_shape_of(feature: Feature, length: int) -> bool:
    sides = as_sides(feature)
    if type(sides) is not Ints or len(sides) not in (2, 3) or min(sides) < 1:
        return False
    return length / math.prod(sides) in (1, 2, 3, 4, 8, 12)  # bytes for each value, or each pixel


def _may_be_raw_pixels(feature: Feature) -> bool:
    return all(map(is_large_binary, byte_values(feature)[:1]))


def _check_has_images(features: Features, layout: Layout) -> None:
    """Raise unless the layout has a main image, and every required one."""
    for key in layout.declared_images:
        if key not in features:
            raise DataError(
                f"no feature {key}; the record has {some(sorted(features), 12)}",
                "schema=auto finds images under any key, and output_schema= converts",
            )
        if not any(features[key] or ()) and all(image.key != key for image in layout.images):
            raise DataError(f"{key}: it is empty, so there are no pixels")
    for key, error in layout.decode_errors.items():
        if _lacks_declaration(features[key], error) and _is_required(key, layout):
            raise _explain_unreadable(key, features, layout)
        _raise_if_required(key, error, layout)
    if not layout.images:
        raise _no_image_error(features, layout)


def _no_image_error(features: Features, layout: Layout) -> DataError:
    """Return the most specific explanation of why a record has no image."""
    values_by_key = {key: byte_values(features[key]) for key in sorted(features)}
    for key, values in values_by_key.items():
        if values and not any(values) and suggests_pixels(key):
            return NoImageError(f"no pixels: {key} is empty", _RESHARD_HINT)
    for key in layout.decode_errors:
        if not _is_image_path(features[key]):
            return _explain_unreadable(key, features, layout)
    for key, values in values_by_key.items():
        if values and is_large_binary(values[0]):
            if key in layout.unreadable:
                return _explain_unreadable(key, features, layout)
            hint = f"if it is one, add {setting('images', [key])}"
            return UnknownPixelFormatError(f"no image: {key} does not look like one", hint)
    for key in values_by_key:
        if _is_image_path(features[key]):
            hint = "convert the images themselves: tfrecipes input=FOLDER output=OUT"
            return NoImageError(f"no pixels: {key} holds only the path of an image file", hint)
    for key in layout.unreadable:
        if not values_by_key[key]:  # records without images often hold long lists, and still load
            explained = _explain_unreadable(key, features, layout)
            return NoImageError(explained.message, explained.hint)
    return NoImageError(f"no image among the features {some(values_by_key)}", _RESHARD_HINT)


def _is_image_path(feature: Feature) -> bool:
    values = byte_values(feature)
    if not values or len(values[0]) >= _MAX_PATH_LENGTH:
        return False
    return paths.suffix(to_text(values[0])) in SUFFIXES
