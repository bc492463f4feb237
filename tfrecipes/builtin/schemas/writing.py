"""Converts a sample to a record: builds a new record, or rewrites the one that was read."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from tfrecipes.base.errors import ConfigError, CoordinateRangeError, DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.annotations import (
    STANDARD_BOXES,
    CoordinateKeys,
    ObjectKeys,
    join_frames,
    point_keys,
    split_frames,
)
from tfrecipes.builtin.schemas.images import COLORSPACES, update_metadata
from tfrecipes.builtin.schemas.layout import (
    SCALAR_ROLES,
    is_plain_text,
    stale_remark,
    stale_warning,
)
from tfrecipes.builtin.schemas.pixels import self_contained_bytes
from tfrecipes.builtin.schemas.reading import (
    ParsedObjects,
    RecordOrigin,
    current_objects,
    frame_names,
)
from tfrecipes.builtin.schemas.settings import keep_setting, matches_keep
from tfrecipes.imaging.formats import Size, format_of
from tfrecipes.model.objects import Objects
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import (
    Bytes,
    Feature,
    Features,
    Ints,
    Steps,
    as_feature,
    as_features,
)
from tfrecipes.model.records.keys import LABEL_KEYS, is_standard_invariant, suggests_measure
from tfrecipes.model.records.roles import Role
from tfrecipes.model.records.run_lengths import report_run_length_text
from tfrecipes.model.sample import Sample, label_list

CLASS_KEYS = dict(zip(("label", "text"), LABEL_KEYS, strict=True))
_RAW_SIZE_KEYS = {"height": "height", "width": "width", "channels": "channels"}
_ID_ROLES = ("synset", "source_id")  # features of these names move to the schema's keys
_scalars_of = attrgetter(*(attribute for attribute, _ in SCALAR_ROLES.values()))


class OutputKeys(NamedTuple):
    """The keys that a schema uses for new records, and for annotations that a transform adds."""

    by_role: Mapping[str, str]
    boxes: CoordinateKeys = STANDARD_BOXES
    object_prefix: str = "image/object/"
    object_label: str = "class/label"  # this and `object_text` are relative to `object_prefix`
    object_text: str = "class/text"
    upper_case_format: bool = False  # `JPEG` or `jpeg`


class RecordBuilder:
    """Collects a record's features, and the roles of those that are new. No key is used twice."""

    def __init__(self, keys: OutputKeys) -> None:
        self.keys = keys
        self.features: Features = {}
        self.roles: dict[str, Role | str] = {}

    def add(self, key: str, feature: Feature, role: Role | str) -> None:
        """Add a feature, or raise `DataError` if its key already has values."""
        if self.features.get(key):
            hint = "give it another name, or make new records with output_schema=auto"
            raise DataError(f"the sample's {role} cannot be written, since {key} is taken", hint)
        self.features[key], self.roles[key] = feature, role

    def add_image(self, name: str, data: bytes, role: str) -> None:
        """Add an image. A frame, whose name is `KEY#NUMBER`, is appended to the feature `KEY`."""
        key, is_frame, _ = name.partition("#")
        if is_frame and type(values := self.features.get(key)) is Bytes:
            values.append(data)
        else:
            self.add(key, Bytes([data]), role)

    def add_masks(self, part: Sample, prefix: str) -> None:
        """Add the masks of `part`. The main image's first mask goes under the schema's mask key."""
        by_role = self.keys.by_role
        for index, (name, mask) in enumerate(part.masks.items()):
            is_main = index == 0 and not prefix and "#" not in "".join(part.masks)
            key = by_role.get("mask", name) if is_main else name
            has_stated_size = "height" in by_role and mask.size == part.image.size and not prefix
            data = mask.data if has_stated_size else self_contained_bytes(mask)
            self.add_image(key, data, roles.MASK)
            if is_main and "mask_format" in by_role:
                format = mask.format if has_stated_size else format_of(data) or "raw"
                self.add(by_role["mask_format"], as_feature(format), Role("format", of=key))

    def add_annotations(self, part: Sample, prefix: str, written: Container[object] = ()) -> None:
        """Add the points and objects of `part`, skipping those that are already in `written`."""
        size = part.image.size
        for name in part.points:
            if name not in written:
                keys, features = point_keys(name), Features()
                keys.write(part.points[name], size, features)
                self._add_all(features, keys.roles(roles.POINT))
        if part.objects is not None and part.objects not in written:
            self._add_objects(part.objects, size, prefix)
        for name in part.more_objects:
            if (objects := part.more_objects[name]) not in written:
                self._add_objects(objects, size, f"{name.rpartition('/')[0] or name}/")

    def add_attributes(self, other: Sample, prefix: str) -> None:
        """Add a secondary image's label, text, name and features, with `prefix` on each key."""
        if other.others:
            raise DataError(f"{prefix[:-1]} has other images of its own", "give them to the sample")
        scalars = [(role, getattr(other, name)) for role, (name, _) in SCALAR_ROLES.items()]
        for name, value in (*scalars, *other.features.items()):
            if value is not None:
                self.add(prefix + name, as_feature(value), roles.CARRIED)

    def _add_objects(self, objects: Objects, size: Size, prefix: str) -> None:
        boxes, column_prefix = self.keys.boxes, prefix + self.keys.object_prefix
        if prefix:
            boxes = boxes._replace(keys=tuple(prefix + key for key in boxes.keys))
        columns = {
            "label": column_prefix + self.keys.object_label,
            "text": column_prefix + self.keys.object_text,
        }
        features = Features()
        used = ObjectKeys(boxes, column_prefix, columns).write(objects, size, features)
        if objects.masks is not None:
            used = used.write_new_masks(objects.masks, features)
        self._add_all(features, used.roles(of=boxes.key if prefix else ""))

    def _add_all(self, features: Features, role_by_key: Mapping[str, Role]) -> None:
        for key, feature in features.items():
            self.add(key, feature, role_by_key[key])


def new_record(sample: Sample, keys: OutputKeys, old_keys: Mapping[str, str]) -> RecordBuilder:
    """Build a new record for a sample, under a schema's keys.

    `old_keys` maps the roles label, text and file name to the keys that they were read from. Each
    is used if the schema has no key for that role.
    """
    image, builder = sample.image, RecordBuilder(keys)
    data, (height, width) = image.data, image.size
    by_role = {**({} if "label" in keys.by_role else CLASS_KEYS), **old_keys, **keys.by_role}
    has_stated_size = "height" in by_role or ("pixels" in by_role and height == width)
    if image.format == "raw" and not has_stated_size:
        by_role |= _RAW_SIZE_KEYS
    values: dict[str, Any] = {
        "image": Bytes((data,)),
        "height": Ints((height,)),
        "width": Ints((width,)),
        "channels": Ints((image.channels,)),
        "pixels": Ints((height * width,)),
        "format": image.format.upper() if keys.upper_case_format else image.format,
        "colorspace": COLORSPACES.get(image.channels),
        "hash": hashlib.sha256(data).hexdigest() if "hash" in by_role else None,
        "filename": sample.name,
        "source_id": sample.name,
        "label": sample.label,
        "text": sample.text,
    }
    for role, key in by_role.items():
        if (value := values.get(role)) is not None:
            builder.features[key] = as_feature(value)
            builder.roles[key] = roles.KEPT if role in _ID_ROLES else role
    if sample.label_keys:
        sample = _add_label_features(sample, by_role, builder)
    if sample.masks:
        builder.add_masks(sample, "")
    builder.add_annotations(sample, "")
    for name, other in sample.others.items():
        builder.add_image(name, other.image.data, roles.OTHER_IMAGE)
        builder.add_masks(other, f"{name}/")
        builder.add_annotations(other, f"{name}/")
        builder.add_attributes(other, f"{name}/")
    _add_carried_features(sample, by_role, builder)
    return builder


def with_label_in_list(sample: Sample) -> Sample:
    """Return a multi-label sample whose lists hold the one `label` that a transform gave it."""
    if sample.label is None or label_list(with_lists := sample.replace(label=None)) is None:
        return sample
    return with_lists.with_labels(
        sample.labels, [sample.text] * len(sample.labels) if sample.text else None
    )


def label_roles(sample: Sample) -> dict[str, str]:
    """Return the role of each feature that holds a sample's several labels, or its target."""
    if sample.label is not None:
        return {}
    names = (roles.TARGET,) if label_list(sample) is None else (roles.LABELS, roles.TEXTS)
    pairs = zip(sample.label_keys, names, strict=False)
    return {key: role for key, role in pairs if key in sample.features}


def _add_label_features(
    sample: Sample, by_role: Mapping[str, str], builder: RecordBuilder
) -> Sample:
    """Add lists of classes under the schema's keys, or a target under its own. Return the rest."""
    rest = dict(sample.features)
    new_keys = {roles.LABELS: by_role["label"], roles.TEXTS: by_role.get("text")}
    for key, role in label_roles(sample).items():
        feature = as_feature(rest.pop(key))
        # As with one class, a schema that has no key for names keeps only those of a record.
        if new_key := new_keys.get(role, key) or (sample.origin and key):
            if role == roles.TARGET and new_key in builder.features:  # a column such as height
                new_key += "_original"
            builder.add(new_key, feature, role)
    return sample.replace(features=rest)


def _add_carried_features(
    sample: Sample, by_role: Mapping[str, str], builder: RecordBuilder
) -> None:
    """Add `sample.features`, and rename each one whose key the schema needs."""
    boxes, record = builder.keys.boxes, builder.features
    # A reader of TFDS's keys takes these for boxes, so nothing else may be stored in them.
    reserved = boxes.keys if boxes.order == "yxyx" and not boxes.in_pixels else ()
    for key, value in sample.features.items():
        feature = as_feature(value)
        clashes = key in reserved or record.get(key, feature) != feature
        if key in _ID_ROLES and key in by_role:
            key = by_role[key]
        elif clashes and key != by_role.get("source_id"):  # the record's id beats the file name
            note(f"the schema needs the key {key}, so that feature became {key}_original")
            key += "_original"
        record[key] = feature


def with_coordinates_stored(sample: Sample, origin: RecordOrigin) -> Sample:
    """Return the sample with the points of `schema.coordinates` put back into their features."""
    parts, features = origin.parts(sample), dict(sample.features)
    sizes = {key: images[0].size for key, images in origin.images.items() if images}
    for mixed, attached in origin.coordinates.items():
        old, steps = origin.features[mixed.key], []
        names = frame_names(mixed.key, len(attached))
        old_steps = old if type(old) is Steps else [old]
        for step, name, (owner, before) in zip(old_steps, names, attached, strict=True):
            if owner not in parts or name not in parts[owner].points:
                raise DataError(f"a transform has removed the points of {mixed.key}")
            others = dict(parts[owner].points)
            points, size = others.pop(name), parts[owner].image.size
            parts[owner] = parts[owner].replace(points=others)
            if points is not before:  # which a plain resize leaves as they are
                note(f"the coordinates in {mixed.key} were moved, but not clipped or reordered")
            old_size = sizes[mixed.owner]
            is_moved = points is not before or size != old_size or "#" in owner
            steps.append(mixed.with_points(step, points, old_size, size) if is_moved else step)
        if mixed.key in features:
            features[mixed.key] = Steps(steps) if type(old) is Steps else steps[0]
    main = parts.pop(origin.fields[0].field.key)
    return main.replace(features=features, others=parts)


def rewrite_record(sample: Sample, origin: RecordOrigin, keys: OutputKeys) -> RecordBuilder:
    """Rebuild a sample's record under its original keys. New annotations go under `keys`."""
    builder, parts = RecordBuilder(keys), origin.parts(sample)
    record = builder.features = as_features(sample.features) if sample.features else {}
    written = rewrite_annotations(parts, origin, builder)
    _rewrite_images(sample, parts, origin, builder)
    for role, value in zip(SCALAR_ROLES, _scalars_of(sample), strict=True):
        if value is None:
            continue
        if role in origin.scalars:
            key, is_as_read = origin.scalars[role], value is origin.scalar_values[role]
            record[key] = origin.features[key] if is_as_read else as_feature(value)
        else:
            builder.add(role, as_feature(value), role)
    builder.add_annotations(sample, "", written)
    for name in sample.others:
        builder.add_annotations(parts[name], f"{name}/", written)
        builder.add_attributes(parts[name], f"{name}/")
    return builder


def rewrite_annotations(
    parts: Mapping[str, Sample], origin: RecordOrigin, builder: RecordBuilder
) -> list[object]:
    """Write the objects and points that a record had to `builder`, and return what was written."""
    record = builder.features
    written: list[object] = []
    for parsed in origin.objects:
        current = current_objects(parsed, parts)
        written += current
        if parsed.keys.owner in parts:  # otherwise they were dropped with their image
            _rewrite_objects(parsed, current, parts, origin, builder)
    for coordinates, owner in origin.points:
        written.append(coordinates.key)
        if (part := parts.get(owner)) and coordinates.key in part.points:
            record.update({key: origin.features[key] for key in coordinates.keys})
            coordinates.write(part.points[coordinates.key], part.image.size, record)
    return written


def _rewrite_images(
    sample: Sample, parts: Mapping[str, Sample], origin: RecordOrigin, builder: RecordBuilder
) -> None:
    """Write the sample's images, masks and their updated metadata to `builder`."""
    record, images_by_key = builder.features, origin.images_of_parts(parts)
    for field, before, metadata_keys in origin.fields:
        if field.key not in images_by_key and before.images:  # a transform has removed it
            continue
        images = images_by_key.pop(field.key, [])
        owner_size = (parts.get(field.owner, sample) if field.owner else sample).image.size
        record[field.key] = field.write(images, before, origin.features[field.key], owner_size)
        for role in metadata_keys:
            record[metadata_keys[role]] = origin.features[metadata_keys[role]]
        if images and before.images:
            update_metadata(field, metadata_keys, before, images, record, origin.stated)
    for key in images_by_key:
        added = images_by_key[key]
        role = roles.MASK if added[0].is_mask else roles.OTHER_IMAGE
        builder.add(key, Bytes(map(self_contained_bytes, added)), role)


def _rewrite_objects(
    parsed: ParsedObjects,
    current: Sequence[Objects | None],
    parts: Mapping[str, Sample],
    origin: RecordOrigin,
    builder: RecordBuilder,
) -> None:
    """Write one set of boxes and its columns to `builder`, under their original keys."""
    keys, stored, original = parsed.keys, parsed.stored, origin.features
    in_pixels = keys.boxes.in_pixels or (
        keys.points and any(p.in_pixels for p in keys.points.values())
    )
    is_rescaled = in_pixels and parts[keys.owner].image.size != origin.images[keys.owner][0].size
    if not is_rescaled and current == parsed.frames:  # `Objects` compare by identity
        builder.features |= stored
        return
    frames = split_frames(stored, list(stored), len(current)) if keys.per_frame else [dict(stored)]
    rows = zip(parsed.owners, current, parsed.frames, frames, strict=True)
    for name, objects, before, frame in rows:
        if objects is None:
            objects = before.select([])
        if len(objects) != len(before):
            _check_box_count_can_change(parsed)
        part = parts.get(name, parts[keys.owner])
        used = keys.write(objects, part.image.size, frame)
        if objects.masks and not keys.masks:
            used = used.write_new_masks(objects.masks, frame)
        for key in stored.keys() - used.stored_keys():  # a transform has removed it
            del frame[key]
    for key, feature in (join_frames(frames, original) if keys.per_frame else frames[0]).items():
        was_empty = key in original and not original[key]
        if key in stored or was_empty:
            builder.features[key] = feature
        else:
            builder.add(key, feature, used.roles()[key])


def _check_box_count_can_change(parsed: ParsedObjects) -> None:
    """Raise if adding or dropping a box would leave other features out of step with the boxes."""
    if parsed.keys.fixed:
        message = f"the number of boxes in {parsed.keys.boxes.key} cannot change"
        raise DataError(message, "add output_schema=detection")
    if parsed.column_errors:
        key, error = next(iter(parsed.column_errors.items()))
        hint = f"fix it, or add {keep_setting([key])}"
        raise DataError(f"{error.message}, so no box can be left out", hint)
    for key in parsed.keys.possible_columns:
        note(f"{key} had a value for each box, but was kept whole (see schema.columns)")


def check_stale_record_features(sample: Sample, origin: RecordOrigin) -> None:
    """Warn of features that the transforms may have made stale, and raise for invalid ones."""
    layout, before = origin.layout, origin.fields[0].unpacked.images[0]
    is_moved = (
        sample.is_moved
        or sample.image.size != before.size
        or (sample.others and any(other.is_moved for other in sample.others.values()))
    )
    if is_moved and (mistake := layout.declaration_error):
        raise ConfigError(mistake.message, mistake.hint)
    is_reencoded = sample.image.source is not before.source
    for key in origin.faults:
        fault = origin.faults[key]
        if is_moved or (is_reencoded and key in layout.checked_keys):
            raise DataError(fault.message, _hint_for_fault(key, fault))
        note(f"{key} does not fit the layout of the other records, and was kept as it is")
    if not is_moved:
        if is_reencoded:
            for key, remark in layout.unparsed_images.items():
                note(f"{key} {remark}, and was left unchanged (see schema.images, schema.masks)")
        return
    if layout.geometry_errors:
        raise DataError(layout.geometry_errors[-1], layout.geometry_hint)
    if layout.stale_warning:  # unless the transforms have dropped every key that it is about
        columns = (parsed.keys.columns.values() for parsed in origin.objects)
        is_dropped = layout.maybe_stale.keys().isdisjoint(chain(sample.features, *columns))
        if not is_dropped or any(mixed.paths for mixed in layout.coordinates):
            note(layout.stale_warning)
    for message in layout.move_notes:
        note(message)
    for key in layout.plain_text_keys:
        if not is_plain_text(origin.features[key]):
            note(f"{key} is plain text in other records but not here, and was kept as it is")
        elif key not in layout.maybe_stale:
            report_run_length_text(key, origin.features[key], before.size)


def _hint_for_fault(key: str, fault: DataError) -> str:
    if isinstance(fault, CoordinateRangeError):
        return (
            "if all are in pixels, "
            "declare them with schema.boxes or schema.points, and schema.units=pixels"
        )
    return (
        fault.hint or f"declare it with schema.keys or schema.boxes, or add {keep_setting([key])}"
    )


def warn_of_stale_reader_features(sample: Sample, keep: Sequence[str]) -> None:
    """Warn that features from a reader, such as table columns, may be stale after a resize."""
    updated = getattr(sample.origin, "updated_keys", ())  # by the reader's `finish_sample`
    remarks = {
        key: stale_remark(key)
        for key, value in sample.features.items()
        if key not in updated
        and key not in sample.label_keys
        and default_role(key, keep) == roles.CARRIED
        and not is_plain_text(as_feature(value))
    }
    if remarks:
        advice = "convert first, then transform the records with schema.boxes or schema.points"
        note(stale_warning(remarks, advice, list(filter(suggests_measure, remarks))))


def default_role(key: str, keep: Sequence[str]) -> str:
    """Return the role of a feature that no layout covers: kept or carried."""
    return roles.KEPT if matches_keep(key, keep) or is_standard_invariant(key) else roles.CARRIED
