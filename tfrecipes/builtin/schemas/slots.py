"""Finds the features of a record that hold images."""

import re
from dataclasses import replace
from typing import NamedTuple

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some, to_text
from tfrecipes.builtin.schemas.payloads import PLANES, Packing, stated_size, unpack
from tfrecipes.builtin.schemas.settings import Declared
from tfrecipes.builtin.schemas.tensor import parse_tensor
from tfrecipes.imaging.formats import SUFFIXES, format_of
from tfrecipes.model import keys as names
from tfrecipes.model.features import Feature, Features, Floats, Ints, byte_values
from tfrecipes.model.image import Image
from tfrecipes.storage import paths

_SMALLEST_UNNAMED = 64  # fewer values than this are pixels only if the key says so
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]*")
_BASE64_IMAGES = (b"/9j/", b"_9j_", b"iVBORw0K")


class Slot(NamedTuple):
    """A feature that holds one image or several."""

    key: str
    images: list[Image]
    packings: list[Packing]
    facts: dict[str, str]  # the keys of its companions, by role

    @property
    def is_mask(self) -> bool:
        return self.images[0].is_mask


def find_slots(features: Features, declared: Declared) -> list[Slot]:
    """The main image comes first, and masks last."""
    for key in declared.images:
        if key not in features:
            raise DataError(
                f"no feature {key}; the record has {some(sorted(features), 12)}",
                "schema=auto finds images under any key, and output_schema= converts",
            )
    all_keys = tuple(features)
    slots: list[Slot] = []
    unsure: list[Slot] = []  # only their length speaks for them
    doubts: dict[str, NoImageError] = {}
    unread: list[str] = []
    for key, feature in features.items():
        listed = key in declared.images or key in declared.masks
        if not (listed or _may_hold_pixels(key, feature)):
            continue
        try:
            slot = _read_slot(key, features, all_keys, declared)
        except NoImageError as doubt:
            promised = (
                key.endswith("encoded") and "image" in names.words(key) and any(feature or ())
            )
            if promised or key in declared.images:
                raise DataError(f"{key}: {doubt.message}", doubt.hint) from None
            if listed or (names.suggests_pixels(key) and not _is_short(feature)):
                doubts[key] = doubt
            else:
                unread.append(key)
            continue
        except DataError as error:
            raise DataError(f"{key}: {error.message}", error.hint) from None
        if (
            not (listed or slot.is_mask or names.suggests_pixels(key))
            and slot.images[0].format == "raw"
        ):
            unsure.append(slot)
        elif listed or slot.is_mask or not declared.images:
            slots.append(slot)
        else:
            note(f"{key} holds an image that was left alone (add it to schema.images)")
    if all(slot.is_mask for slot in slots):
        slots, unsure = slots + unsure, []
    # 1,024 floats beside a 32×32 image are more likely its embedding.
    left = [key for key in unread if slots and _covers(features[key], slots[0].images[0])]
    for key in (*(slot.key for slot in unsure), *left):
        note(f"{key} has the size of an image, but was left alone (see schema.images)")
    if not slots or (doubts and all(slot.is_mask for slot in slots)):
        raise _why_no_image(features, doubts)
    for key in doubts:
        note(f"{key} may hold pixels, but could not be read, and was left alone")
    if len(slots) > 1:
        slots.sort(key=lambda slot: _rank(slot, features, declared))
    return slots


def _may_hold_pixels(key: str, feature: Feature) -> bool:
    if type(feature) is Ints or type(feature) is Floats:
        return len(feature) >= _SMALLEST_UNNAMED or (
            len(feature) > 3 and names.suggests_pixels(key)
        )
    values = byte_values(feature)
    if not values or not (value := values[0]):
        return False
    if format_of(value) or value.startswith(_BASE64_IMAGES):
        return not (value.startswith(b"P") and value.isascii() and not names.suggests_pixels(key))
    if names.suggests_pixels(key):
        return True
    large = len(value) >= _SMALLEST_UNNAMED
    return large and (not _TEXT.fullmatch(value) or names.suggests_mask(key, lossless=False))


def _covers(feature: Feature, image: Image) -> bool:
    """Whether it has some values for each pixel, as optical flow does."""
    values = byte_values(feature)
    if values and (tensor := parse_tensor(values[0])) is not None:
        return image.size in (tensor.shape[:2], tensor.shape[1:])
    return len(values[0] if values else feature or ()) % (image.size[0] * image.size[1]) == 0


def _is_short(feature: Feature) -> bool:
    """Such as an `image_source` or an `image_mean`, whose key alone suggests pixels."""
    values = byte_values(feature)
    if values:
        return len(values[0]) < 4 * _SMALLEST_UNNAMED and bool(_TEXT.fullmatch(values[0]))
    return len(feature or ()) < _SMALLEST_UNNAMED


def _read_slot(key: str, features: Features, all_keys: names.Keys, declared: Declared) -> Slot:
    feature = features[key]
    values = [feature] if type(feature) is Ints or type(feature) is Floats else byte_values(feature)
    if not values or not all(values):
        raise NoImageError("it is empty, so there are no pixels")
    kind = format_of(values[0]) if isinstance(values[0], bytes) else None
    mask = key in declared.masks or (
        key not in declared.images and names.suggests_mask(key, lossless=kind in ("png", None))
    )
    facts = _with_axis_order(names.companions(all_keys, key), features, declared)
    if declared.keys:
        facts = facts | {role: name for role, name in declared.keys.items() if name in features}
    if PLANES in facts:
        declared = replace(declared, channels_first=True)
    stated = {role: features[name] for role, name in facts.items()}
    sized = [(value, stated_size(stated, index)) for index, value in enumerate(values)]
    found = [unpack(value, size, declared, mask=mask) for value, size in sized]
    if not mask and key not in declared.images and names.suggests_target(key):
        mask = all(_may_hold_classes(image) for image, _ in found)
        if mask:
            note(f"{key} was taken for a mask (see schema.images, schema.masks)")
            found = [unpack(value, size, declared, mask=True) for value, size in sized]
    image, packing = found[0]
    vouched = key in declared.images or key in declared.masks or names.suggests_pixels(key) or mask
    if image.format == "raw" and not vouched and (packing.flat or image.channels not in (1, 3, 4)):
        raise NoImageError("its shape is not a picture's")
    if mask:
        facts = _with_axis_order(names.companions(all_keys, key, shared=False), features, declared)
    return Slot(key, [image for image, _ in found], [packing for _, packing in found], facts)


def _with_axis_order(
    facts: dict[str, str], features: Features, declared: Declared
) -> dict[str, str]:
    """A shape such as [3, 224, 224] starts with its channels."""
    shape = features.get(facts.get("shape", ""))
    if type(shape) is not Ints or len(shape) != 3:
        return facts
    first = shape[0] <= 4 < shape[2] or (declared.channels_first and shape[0] < shape[2])
    return {PLANES if first and role == "shape" else role: key for role, key in facts.items()}


def _may_hold_classes(image: Image) -> bool:
    """By its form and not its values, so that every record of a dataset gets the same answer."""
    plain = image.channels == 1 or image.header.quirk == "palette"
    return plain and image.format in ("png", "raw")


def _rank(slot: Slot, features: Features, declared: Declared) -> tuple[object, ...]:
    stated = stated_size({role: features[key] for role, key in slot.facts.items()})
    position = declared.images.index(slot.key) if slot.key in declared.images else 0
    differs = stated[:2] != slot.images[0].size
    return slot.is_mask, position, differs, len(names.subject(slot.key)), slot.key


def _why_no_image(features: Features, doubts: dict[str, NoImageError]) -> NoImageError:
    reshard = "+recipe=reshard works on records of any kind"
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and not any(values) and names.suggests_pixels(key):
            return NoImageError(f"no pixels: {key} is empty", reshard)
    for key, doubt in doubts.items():
        if not _is_path(features[key]):
            return type(doubt)(f"{key}: {doubt.message}", doubt.hint)
    for key, feature in sorted(features.items()):
        values = byte_values(feature)
        if values and len(values[0]) >= _SMALLEST_UNNAMED and not _TEXT.fullmatch(values[0]):
            hint = f"if it holds raw pixels, give schema.images=[{key}] schema.shape=[h,w,c]"
            return NoImageError(f"no image: {key} is in no image format, and has no size", hint)
    for key, feature in sorted(features.items()):
        if _is_path(feature):
            hint = "convert the images themselves: tfrecipes input=FOLDER output=OUT"
            return NoImageError(f"no pixels: {key} holds only the path of an image file", hint)
    return NoImageError(f"no image among the features {some(sorted(features))}", reshard)


def _is_path(feature: Feature) -> bool:
    values = byte_values(feature)
    return bool(values) and len(values[0]) < 4096 and paths.suffix(to_text(values[0])) in SUFFIXES
