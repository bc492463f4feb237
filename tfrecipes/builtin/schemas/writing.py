"""Writes a sample under the keys of a well-known schema."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.base.errors import CoordinateRangeError, DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.annotations import (
    STANDARD_BOXES,
    CoordinateKeys,
    ObjectKeys,
    join_frames,
    split_frames,
    x_and_y,
)
from tfrecipes.builtin.schemas.images import COLORSPACES, restate
from tfrecipes.builtin.schemas.layout import is_plain_text, keep_setting
from tfrecipes.builtin.schemas.pixels import self_contained
from tfrecipes.builtin.schemas.reading import SCALARS, ReadObjects, Source
from tfrecipes.imaging.formats import Pixels, Size, format_of
from tfrecipes.model.objects import Objects
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, Feature, Features, Ints, as_feature
from tfrecipes.model.records.roles import Role
from tfrecipes.model.sample import Sample

_CLASS = {"label": "image/class/label", "text": "image/class/text"}
_IDS = ("synset", "source_id")


class Standard(NamedTuple):
    """Keys by role. A carried feature whose name is a role, such as `synset`, takes that key."""

    keys: Mapping[str, str]
    boxes: CoordinateKeys = STANDARD_BOXES
    objects: str = "image/object/"  # what the keys of per-object columns start with
    object_label: str = "class/label"
    object_text: str = "class/text"
    upper_case: bool = False  # `JPEG` or `jpeg`


def under(prefix: str, *roles: str, **renamed: str) -> dict[str, str]:
    return {role: prefix + name for role, name in ({r: r for r in roles} | renamed).items()}


class NewRecord:
    """Features, with the roles of those that were added. No key is used twice."""

    def __init__(self, standard: Standard) -> None:
        self.standard = standard
        self.features: Features = {}
        self.roles: dict[str, Role | str] = {}

    def add(self, key: str, feature: Feature, role: Role | str) -> None:
        if self.features.get(key):
            hint = "give it another name, or make new records with output_schema=auto"
            raise DataError(f"the sample's {role} cannot be written, since {key} is taken", hint)
        self.features[key], self.roles[key] = feature, role

    def add_image(self, name: str, data: bytes, role: str) -> None:
        """Frames, whose names end in `#1` and so on, join the first."""
        key, frame, _ = name.partition("#")
        if frame and type(values := self.features.get(key)) is Bytes:
            values.append(data)
        else:
            self.add(key, Bytes([data]), role)

    def add_points(self, name: str, points: Pixels, size: Size) -> None:
        keys, written = x_and_y(name), Features()
        keys.write(points, size, written)
        self._add_all(written, keys.roles(roles.POINT))

    def add_objects(self, objects: Objects, size: Size, prefix: str) -> None:
        standard, written = self.standard, Features()
        boxes, own = standard.boxes, prefix + standard.objects
        if prefix:
            boxes = boxes._replace(keys=tuple(prefix + key for key in boxes.keys))
        columns = {"label": own + standard.object_label, "text": own + standard.object_text}
        keys = ObjectKeys(boxes, own, columns).write(objects, size, written)
        if objects.masks is not None:
            keys = keys._replace(masks=own + "mask")
            written[keys.masks] = Bytes(map(self_contained, objects.masks))
        self._add_all(written, keys.roles(boxes.keys[0] if prefix else ""))

    def add_more_objects(self, name: str, objects: Objects, size: Size) -> None:
        self.add_objects(objects, size, f"{name.rpartition('/')[0] or name}/")

    def add_details(self, other: Sample, prefix: str) -> None:
        """What a plugin has given to one of the other images."""
        if other.others:
            raise DataError(f"{prefix[:-1]} has other images of its own", "give them to the sample")
        details = {"label": other.label, "text": other.text, "filename": other.name}
        for name, value in (*details.items(), *other.features.items()):
            if value is not None:
                self.add(prefix + name, as_feature(value), roles.CARRIED)

    def _add_all(self, written: Features, known: Mapping[str, Role]) -> None:
        for key, feature in written.items():
            self.add(key, feature, known[key])


def write(sample: Sample, standard: Standard, came_with: Mapping[str, str]) -> NewRecord:
    """A label, text or name that the schema has no key for keeps the one that it `came_with`."""
    image, keys, new = sample.image, standard.keys, NewRecord(standard)
    data, (height, width) = image.data, image.size
    keys = {**({} if "label" in keys else _CLASS), **came_with, **keys}
    values: dict[str, Any] = {
        "image": Bytes((data,)),
        "height": Ints((height,)),
        "width": Ints((width,)),
        "channels": Ints((image.channels,)),
        "pixels": Ints((height * width,)),
        "format": (image.format.upper() if standard.upper_case else image.format),
        "colorspace": COLORSPACES.get(image.channels),
        "hash": hashlib.sha256(data).hexdigest() if "hash" in keys else None,
        "filename": sample.name,
        "source_id": sample.name,
        "label": sample.label,
        "text": sample.text,
    }
    is_square = "pixels" in keys and height == width
    if image.format == "raw" and "height" not in keys and not is_square:
        keys |= under("", "height", "width", "channels")
    for role, key in keys.items():
        if (value := values.get(role)) is not None:
            new.features[key] = as_feature(value)
            new.roles[key] = roles.KEPT if role in _IDS else role
    _add_annotations(sample, new, "")
    for name, other in sample.others.items():
        new.add_image(name, other.image.data, roles.OTHER_IMAGE)
        _add_annotations(other, new, f"{name}/")
        new.add_details(other, f"{name}/")
    _add_carried(sample, keys, new)
    return new


def _add_annotations(sample: Sample, new: NewRecord, prefix: str) -> None:
    keys, size = new.standard.keys, sample.image.size
    for index, (name, mask) in enumerate(sample.masks.items()):
        is_main = index == 0 and not prefix and "#" not in "".join(sample.masks)
        key = keys.get("mask", name) if is_main else name
        is_sized = "height" in keys and mask.size == size and not prefix
        data = mask.data if is_sized else self_contained(mask)
        new.add_image(key, data, roles.MASK)
        if is_main and "mask_format" in keys:
            new.add(
                keys["mask_format"],
                as_feature(mask.format if is_sized else format_of(data) or "raw"),
                Role("format", of=key),
            )
    for name, points in sample.points.items():
        new.add_points(name, points, size)
    if sample.objects is not None:
        new.add_objects(sample.objects, size, prefix)
    for name, more in sample.more_objects.items():
        new.add_more_objects(name, more, size)


def _add_carried(sample: Sample, keys: Mapping[str, str], new: NewRecord) -> None:
    # A reader of TFDS's keys takes these for boxes, so nothing else may be stored in them.
    boxes, record = new.standard.boxes, new.features
    reserved = boxes.keys if boxes.order == "yxyx" and not boxes.in_pixels else ()
    for key, value in sample.features.items():
        feature = as_feature(value)
        clashes = key in reserved or record.get(key, feature) != feature
        if key in _IDS and key in keys:
            key = keys[key]
        elif clashes and key != keys.get("source_id"):  # the record's own id beats the file name
            note(f"the schema needs the key {key}, so that feature became {key}_original")
            key += "_original"
        record[key] = feature


_IN_PIXELS = "declare them with schema.boxes or schema.points, and schema.units=pixels"


def check_carried(sample: Sample, source: Source) -> None:
    """Names what stays as it was though the image does not, and refuses what must be wrong."""
    layout, before = source.layout, source.fields[0].unpacked.images[0]
    is_moved = sample.is_moved or sample.image.size != before.size
    is_moved = is_moved or any(other.is_moved for other in sample.others.values())
    is_encoded_anew = sample.image.source is not before.source
    for key, fault in source.faults.items():
        if is_moved or (is_encoded_anew and key in layout.to_check):
            hint = f"declare it with schema.keys or schema.boxes, or add {keep_setting([key])}"
            is_in_pixels = isinstance(fault, CoordinateRangeError)
            raise DataError(
                fault.message, "if all are in pixels, " + _IN_PIXELS if is_in_pixels else hint
            )
        note(f"{key} does not fit the layout of the other records, and was kept as it is")
    if not is_moved:
        for key, remark in layout.left_alone.items() if is_encoded_anew else ():
            note(f"{key} {remark}, and was left alone (see schema.images, schema.masks)")
        return
    if layout.refusals:
        raise DataError(layout.refusals[0], "declare it with schema.boxes and schema.box_order")
    if layout.warning and not layout.unexplained.keys().isdisjoint(_still_there(sample, source)):
        note(layout.warning)
    for key in layout.texts:
        if not is_plain_text(source.features[key]):
            note(f"{key} is plain text in other records but not here, and was kept as it is")


def _still_there(sample: Sample, source: Source) -> list[str]:
    """A transform may have dropped some."""
    return [
        *sample.features,
        *(key for read in source.objects for key in read.keys.columns.values()),
    ]


def rewrite(sample: Sample, source: Source, standard: Standard) -> NewRecord:
    """What a transform has added goes under the keys of `standard`."""
    original, parts = source.features, source.parts(sample)
    new = NewRecord(standard)
    record = new.features = {key: as_feature(value) for key, value in sample.features.items()}
    for read in source.objects:
        _write_objects(read, parts, source, new)
    for points, picture in source.points:
        if (owner := parts.get(picture)) and points.keys[0] in owner.points:
            record.update((key, original[key]) for key in points.keys)
            points.write(owner.points[points.keys[0]], owner.image.size, record)
    images = source.images_in(sample)
    for own, was, metadata_keys in source.fields:
        if (now := images.pop(own.key, None)) is None and was.images:
            continue
        size = parts.get(own.owner, sample).image.size
        record[own.key] = own.written(now or [], size, original[own.key], was)
        record.update((key, original[key]) for key in metadata_keys.values())
        if now and was.images:
            restate(own, metadata_keys, was, now, record)
    for key, added in images.items():
        role = roles.MASK if added[0].is_mask else roles.OTHER_IMAGE
        new.add(key, Bytes(map(self_contained, added)), role)
    for role, (attribute, _) in SCALARS.items():
        if (value := getattr(sample, attribute)) is None:
            continue
        if role in source.scalars:
            record[source.scalars[role]] = as_feature(value)
        else:
            new.add(role, as_feature(value), role)
    _write_additions(parts, source, new)
    return new


def _write_objects(
    read: ReadObjects, parts: Mapping[str, Sample], source: Source, new: NewRecord
) -> None:
    keys, original = read.keys, source.features
    stored = {key: original[key] for key in keys.stored_keys()}
    found = source.objects_in(parts, read)
    if keys.owner not in parts:  # they went with their picture
        return
    size = parts[keys.owner].image.size
    same_size = not keys.boxes.in_pixels and not any(own.in_pixels for own in keys.points.values())
    same_size = same_size or size == source.images[keys.owner][0].size
    if same_size and all(now is was for now, was in zip(found, read.frames, strict=True)):
        new.features |= stored
        return
    pieces = split_frames(stored, list(stored), len(found)) if keys.per_frame else [dict(stored)]
    for index, (now, was, piece) in enumerate(zip(found, read.frames, pieces, strict=True)):
        objects = was.select([]) if now is None else now
        if len(objects) != len(was):
            _check_new_count(read)
        frame = parts.get(f"{keys.owner}#{index}", parts[keys.owner])
        used = keys.write(objects, frame.image.size, piece)
        if objects.masks and not keys.masks:
            used = used._replace(masks=keys.prefix + "mask")
            piece[used.masks] = Bytes(map(self_contained, objects.masks))
        for key in stored.keys() - used.stored_keys():  # a transform has removed it
            del piece[key]
    written = join_frames(pieces, original) if keys.per_frame else pieces[0]
    for key, feature in written.items():
        if key in stored or not original.get(key, True):
            new.features[key] = feature
        else:
            new.add(key, feature, used.roles()[key])


def _check_new_count(read: ReadObjects) -> None:
    first = read.keys.boxes.keys[0]
    if read.keys.fixed:
        raise DataError(
            f"the number of boxes in {first} cannot change", "add output_schema=detection"
        )
    for key, why in read.misfits.items():
        raise DataError(
            f"{why.message}, so no box can be left out", f"mend it, or add {keep_setting([key])}"
        )
    for key in read.keys.doubtful:
        note(f"{key} had a value for each box, but was kept whole (see schema.columns)")


def _write_additions(parts: Mapping[str, Sample], source: Source, new: NewRecord) -> None:
    read = {id(objects) for own in source.objects for objects in source.objects_in(parts, own)}
    points = {own.keys[0] for own, _ in source.points}
    for number, (name, part) in enumerate(parts.items()):
        prefix = f"{name}/" if number else ""
        if part.objects is not None and id(part.objects) not in read:
            new.add_objects(part.objects, part.image.size, prefix)
        for key, more in part.more_objects.items():
            if id(more) not in read:
                new.add_more_objects(key, more, part.image.size)
        for key in part.points.keys() - points:
            new.add_points(key, part.points[key], part.image.size)
        if number:
            new.add_details(part, prefix)
