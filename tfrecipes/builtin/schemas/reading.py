"""Takes a record apart into a `Sample`, and puts it together again as it was."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tfrecipes.base.text import to_text
from tfrecipes.builtin.schemas.facts import claim_facts, restate
from tfrecipes.builtin.schemas.payloads import pack
from tfrecipes.builtin.schemas.places import BoxSet, Places, find_places, gather
from tfrecipes.builtin.schemas.settings import Declared
from tfrecipes.builtin.schemas.slots import Slot, find_slots
from tfrecipes.model import keys as names
from tfrecipes.model import roles
from tfrecipes.model.features import Bytes, Features, Ints, as_feature
from tfrecipes.model.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.sample import Origin, Sample

# The sample's field for each role, and the kind of feature that holds it.
_SCALARS = {"label": ("label", Ints), "text": ("text", Bytes), "filename": ("name", Bytes)}


@dataclass(eq=False)
class Reading(Origin):
    """Which feature played which part. It travels with the sample, as its `origin`."""

    declared: Declared
    original: Features
    slots: list[Slot]
    scalars: dict[str, str] = field(default_factory=dict)  # keys by role
    box_sets: list[tuple[BoxSet, Objects]] = field(default_factory=list)
    points: list[Places] = field(default_factory=list)


def read(features: Features, declared: Declared) -> Sample:
    slots = claim_facts(find_slots(features, declared), features)
    reading = Reading({slot.key: slot.images for slot in slots}, declared, features, slots)
    free = dict(features)
    for slot in slots:
        for key in (slot.key, *slot.facts.values()):
            free.pop(key, None)
    pictures = [slot for slot in slots if not slot.is_mask] or slots
    samples = {name: Sample(image) for slot in pictures for name, image in _named(slot)}
    _attach_places(reading, samples, free)
    owned = [box_set.masks for box_set, _ in reading.box_sets]
    for slot in slots[len(pictures) :]:
        if not any(slot is masks for masks in owned):
            picture = names.closest(slot.key, [picture.key for picture in pictures])
            for index, (name, mask) in enumerate(_named(slot)):
                owner = samples.get(f"{picture}#{index}") or samples[picture]
                owner.masks = {**owner.masks, name: mask}
    sample = samples.pop(pictures[0].key)
    for role, (attribute, _) in _SCALARS.items():
        if found := scalar_key(role, free, declared, tuple(features)):
            value: Any = free.pop(found)
            setattr(sample, attribute, value[0] if role == "label" else to_text(value[0]))
            reading.scalars[role] = found
    sample.features, sample.others, sample.origin = free, samples, reading
    return sample


def scalar_key(role: str, features: Features, declared: Declared, keys: names.Keys) -> str | None:
    """The key of the label, its text or the file name."""
    stated: Any = declared.keys
    for key in [stated[role]] if role in stated else names.named(keys, role):
        feature = features.get(key)
        if feature and type(feature) is _SCALARS[role][1] and len(feature) == 1:
            return str(key)
    return None


def _named(slot: Slot) -> Iterator[tuple[str, Image]]:
    for index, image in enumerate(slot.images):
        yield f"{slot.key}#{index}" if index else slot.key, image


def _attach_places(reading: Reading, samples: dict[str, Sample], free: Features) -> None:
    features, declared = reading.original, reading.declared
    boxes, points = find_places(features, declared)
    for places in (*boxes, *points):
        for key in places.keys:
            free.pop(key, None)
    # A set nested in another, such as `object/part/`, takes its columns first.
    found = {}
    for places in sorted(boxes, key=lambda places: -len(places.keys[0])):
        found[places] = box_set = gather(places, free, reading.slots, points, declared, features)
        points = [other for other in points if other not in box_set.points]
        for key in box_set.all_keys():
            free.pop(key, None)
    for places in boxes:
        owner = samples[names.closest(places.keys[0], list(samples))]
        objects = found[places].read(features, owner.image.size)
        reading.box_sets.append((found[places], objects))
        if owner.objects is None:
            owner.objects = objects
        else:
            owner.more_objects = {**owner.more_objects, places.keys[0]: objects}
    for places in points:
        owner = samples[names.closest(places.keys[0], list(samples))]
        owner.points = {**owner.points, places.keys[0]: places.read(features, owner.image.size)}
        reading.points.append(places)


def rewrite(sample: Sample, reading: Reading) -> Features:
    """The record that `reading` came from, holding what the sample now holds."""
    original = reading.original
    record = {key: as_feature(value) for key, value in sample.features.items()}
    samples = {reading.slots[0].key: sample, **sample.others}
    images: dict[str, list[Image]] = {}
    for name, part in samples.items():
        for key, image in ((name, part.image), *part.masks.items()):
            images.setdefault(key if key in original else key.partition("#")[0], []).append(image)
    for box_set, before in reading.box_sets:
        owner = samples[names.closest(box_set.boxes.keys[0], list(samples))]
        objects = owner.more_objects.get(box_set.boxes.keys[0], owner.objects)
        record.update((key, original[key]) for key in box_set.all_keys())
        if objects is None:
            objects = before.select([])
        if objects is not before or box_set.boxes.in_pixels:
            box_set.write(objects, owner.image.size, record)
        if box_set.masks:
            images[box_set.masks.key] = list(objects.masks or ())
    for places in reading.points:
        owner = samples[names.closest(places.keys[0], list(samples))]
        record.update((key, original[key]) for key in places.keys)
        places.write(owner.points[places.keys[0]], owner.image.size, record)
    for slot in reading.slots:
        if (new := images.pop(slot.key, None)) is not None:
            record[slot.key] = pack(new, original[slot.key], slot.packings)
            record.update((key, original[key]) for key in slot.facts.values())
            if new:
                restate(slot, new, record)
    for key, added in images.items():
        record[key] = Bytes(image.data for image in added)
    for role, (attribute, _) in _SCALARS.items():
        if (value := getattr(sample, attribute)) is not None:
            record[reading.scalars.get(role, role)] = as_feature(value)
    return record


def roles_of(reading: Reading) -> dict[str, str]:
    found = {key: role for role, key in reading.scalars.items()}
    for number, slot in enumerate(reading.slots):
        found[slot.key] = roles.MASK if slot.is_mask else roles.OTHER_IMAGE if number else "image"
        of = slot.key if number else ""
        found |= {key: str(roles.Role(role, of=of)) for role, key in slot.facts.items()}
    for number, (box_set, _) in enumerate(reading.box_sets):
        of = box_set.boxes.keys[0] if number else ""
        own = {key: roles.column_role(name) for name, key in box_set.columns.items()}
        own |= {box_set.area: roles.OBJECT_AREA} if box_set.area else {}
        own |= {box_set.masks.key: roles.OBJECT_MASK} if box_set.masks else {}
        found |= {key: str(roles.Role(name, of=of)) for key, name in own.items()}
        found |= box_set.boxes.roles(roles.BOX, of)
        for places in box_set.points:
            found |= places.roles(roles.OBJECT_POINT, of)
    for places in reading.points:
        found |= places.roles(roles.POINT)
    return found
