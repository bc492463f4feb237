"""Applies a layout the other way: puts a sample back into the record that it came from."""

from collections.abc import Mapping

from tfrecipes.base.errors import CoordinateRangeError, DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas import carried
from tfrecipes.builtin.schemas.layout import keep_setting
from tfrecipes.builtin.schemas.metadata import restate
from tfrecipes.builtin.schemas.objects import join_frames, split_frames
from tfrecipes.builtin.schemas.packing import self_contained
from tfrecipes.builtin.schemas.reading import SCALARS, ReadObjects, Source
from tfrecipes.builtin.schemas.standard import NewRecord, Standard
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Bytes, as_feature
from tfrecipes.model.sample import Sample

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
        if not carried.is_plain_text(source.features[key]):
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
