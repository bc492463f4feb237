"""Makes a `Sample` of a record by applying its layout."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from tfrecipes.base.errors import (
    DataError,
    NoImageError,
)
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.builtin.schemas.annotations import ObjectKeys, split_frames
from tfrecipes.builtin.schemas.coordinates import MixedCoordinates
from tfrecipes.builtin.schemas.diagnosis import check_has_images, raise_if_required
from tfrecipes.builtin.schemas.images import (
    SIZE_ROLES,
    Agreement,
    ImageField,
    Unpacked,
    agreement,
    facts_of,
    has_metadata_form,
    metadata_matches,
)
from tfrecipes.builtin.schemas.layout import ImagePoints, Layout
from tfrecipes.builtin.schemas.pixels import stated_size
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Features, Ints, Steps
from tfrecipes.model.sample import Origin, Sample

_MAX_CACHED_CHECKS = 2**14


class ParsedImages(NamedTuple):
    """The images that were parsed from one feature of a record."""

    field: ImageField
    unpacked: Unpacked
    metadata_keys: Mapping[str, str]  # those of the field that are valid in this record


@dataclass(slots=True)
class ParsedObjects:
    """The objects that were parsed from one set of boxes in a record."""

    keys: ObjectKeys
    frames: list[Objects]  # one, unless each frame has separate boxes
    owners: Sequence[str]  # the name of each one's part
    is_main: bool  # stored in `Sample.objects`, and not in `Sample.more_objects`
    column_errors: Mapping[str, DataError]  # by key, for the columns that were not read
    stored: Features  # all that they were read from, but the masks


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
    scalar_values: dict[str, object] = field(default_factory=dict)  # as read, by role
    # By key, what each true metadata feature states of its images. See `facts_of`.
    stated: dict[str, Hashable] = field(default_factory=dict)

    def parts(self, sample: Sample) -> dict[str, Sample]:
        """Return the sample and its `others` by name. The sample's name is the main image's key."""
        return {self.fields[0].field.key: sample, **sample.others}

    def needs_no_correction(self) -> bool:
        """Return whether the record has no fault, and all its metadata are known to be true."""
        is_true = all(self.stated.keys() >= {*one.metadata_keys.values()} for one in self.fields)
        return is_true and not self.faults

    def images_in(self, sample: Sample) -> dict[str, list[Image]]:
        """Return the sample's current images and masks, grouped by the key that stores them."""
        return self.images_of_parts(self.parts(sample))

    def images_of_parts(self, parts: Mapping[str, Sample]) -> dict[str, list[Image]]:
        """Return the images and masks of a sample's parts, grouped by the key that stores them."""
        by_key: dict[str, list[Image]] = {}
        for part_name, part in parts.items():
            named = {part_name: part.image, **part.masks}
            for name in named:
                key = name if name in self.features else name.partition("#")[0]
                by_key.setdefault(key, []).append(named[name])
        for parsed in self.objects:
            if parsed.keys.masks:
                (objects,) = current_objects(parsed, parts)
                by_key[parsed.keys.masks] = list(objects.masks or ()) if objects else []
        return by_key


@lru_cache(4096)
def frame_names(key: str, count: int) -> tuple[str, ...]:
    """Return the names that a feature's images have in a sample: `KEY`, `KEY#1` and so on."""
    return tuple(f"{key}#{index}" if index else key for index in range(count))


def current_objects(parsed: ParsedObjects, parts: Mapping[str, Sample]) -> list[Objects | None]:
    """Return each frame's objects after the transforms, or None where they were removed."""
    owners = map(parts.get, parsed.owners)
    if parsed.is_main:
        return [owner.objects if owner else None for owner in owners]
    return [owner.more_objects.get(parsed.keys.boxes.key) if owner else None for owner in owners]


def read_record(features: Features, layout: Layout, schema: object) -> Sample:
    """Return a record as a sample with a `RecordOrigin`. Raises `NoImageError` or `DataError`."""
    faults: dict[str, DataError] = {}
    fields = read_images(features, layout, faults)
    images: dict[str, list[Image]] = {}
    origin = RecordOrigin(images, schema, layout, features, faults)
    parts: dict[str, Sample] = {}
    parsed_keys: list[str] = []
    for image_field, unpacked in fields:
        images[image_field.key] = unpacked.images
        metadata_keys = _valid_metadata_keys(image_field, unpacked.images, origin)
        origin.fields.append(ParsedImages(image_field, unpacked, metadata_keys))
        parsed_keys += image_field.key, *metadata_keys.values()
        if not image_field.owner:
            names = frame_names(image_field.key, len(unpacked.images))
            parts |= zip(names, map(Sample, unpacked.images), strict=True)
    for keys in layout.objects:
        parsed_keys += _attach_objects(keys, parts, origin)
    for image_field, unpacked in fields:
        if image_field.owner and all(image_field.key != one.keys.masks for one in origin.objects):
            _attach_masks(image_field, unpacked.images, parts)
    for points in layout.points:
        parsed_keys += _attach_points(points, parts, origin)
    for mixed in layout.coordinates:
        _attach_coordinates(mixed, parts, origin)
    sample = parts.pop(origin.fields[0].field.key)
    for name in parts:
        parts[name].is_aligned = name in layout.aligned or name.partition("#")[0] in layout.aligned
    attributes = vars(sample)
    for role, key, attribute, kind in layout.scalar_fields:
        values: Any = features[key]
        if type(values) is kind and len(values) == 1:
            attributes[attribute] = value = values[0] if kind is Ints else to_text(values[0])
            origin.scalars[role], origin.scalar_values[role] = key, value
            parsed_keys += (key,)
    for message in layout.notes:
        note(message)
    carried = dict(features)
    for key in parsed_keys:
        del carried[key]
    sample.features, sample.others, sample.origin = carried, parts, origin
    if layout.label_keys:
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
    if not layout.has_all_images:
        check_has_images(features, layout)
    fields = []
    for image_field in layout.images:
        key = image_field.key
        try:
            fields.append((image_field, image_field.read(features)))
        except DataError as failure:
            raise_if_required(key, failure, layout)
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
    facts, checks = facts_of(images), origin.layout.metadata_checks
    for role, key in image_field.metadata_keys.items():
        feature, must_agree = features[key], key in origin.layout.checked_keys
        if role not in facts:  # a hash, which is computed only where it must be
            is_true = not must_agree or metadata_matches(
                role, feature, images, features[image_field.key]
            )
            if is_true and has_metadata_form(role, feature, images):
                continue
        elif feature and type(feature) is not Steps:
            check = role, facts[role], type(feature), *feature
            if check not in checks:
                if len(checks) > _MAX_CACHED_CHECKS:
                    checks.clear()
                checks[check] = agreement(role, feature, images, features[image_field.key])
            if checks[check] is Agreement.TRUE:
                origin.stated[key] = facts[role]
                continue
            if checks[check] is Agreement.WRONG and not must_agree:
                continue
        invalid_roles = SIZE_ROLES if role in SIZE_ROLES else (role,)
        keys = {other: keys[other] for other in keys if other not in invalid_roles}
        if must_agree or role in SIZE_ROLES:
            message = f"{key} is the {role} of {image_field.key} in other records, but not here"
            origin.faults[key] = DataError(message)
    has_size = "height" in keys and "width" in keys
    if has_size and not (keys["height"] in origin.stated and keys["width"] in origin.stated):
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
    masks = origin.images.get(keys.masks) if keys.masks else None
    if masks is not None and len(masks) != (boxes := keys.boxes.count(origin.features)):
        errors[keys.masks] = DataError(f"{keys.masks} has {len(masks)} masks for {boxes} boxes")
        masks = None
    if errors:  # a non-geometric column matters only if a box is dropped, and writing checks that
        origin.faults |= {key: errors[key] for key in errors if key in keys.geometric_keys()}
        keys = keys.without(errors)
    if masks is None and keys.masks:
        keys = keys._replace(masks="")
    stored = {key: origin.features[key] for key in keys.stored_keys()}
    owners = frame_names(keys.owner, len(frames))
    parsed = ParsedObjects(keys, [], owners, parts[keys.owner].objects is None, errors, stored)
    for name, frame in zip(owners, frames, strict=True):
        part = parts[name]
        objects = keys.read(frame, part.image.size, masks)
        parsed.frames.append(objects)
        if parsed.is_main:
            part.objects = objects
        else:
            part.more_objects = {**part.more_objects, keys.boxes.key: objects}
    origin.objects.append(parsed)
    return list(stored)


def _features_by_frame(keys: ObjectKeys, origin: RecordOrigin) -> list[Features]:
    """Return the boxes' features, split by frame if `keys.per_frame`. Raise if a box is invalid."""
    images = origin.images.get(keys.owner)
    if not images:
        raise DataError(f"{keys.boxes.key} belongs to {keys.owner}, which is no image here")
    frames = [origin.features]
    if keys.per_frame:
        frames = split_frames(origin.features, keys.stored_keys(), len(images))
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
