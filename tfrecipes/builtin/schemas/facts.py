"""Keeps the features that describe an image true of it."""

import hashlib

from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.payloads import PLANES, stated_size
from tfrecipes.builtin.schemas.slots import Slot
from tfrecipes.imaging.formats import canonical
from tfrecipes.model import keys as names
from tfrecipes.model.features import Bytes, Features, Ints, byte_values
from tfrecipes.model.image import Image

WRONG_SIZE = "the stated height and width were not the image's"
COLORSPACES = {1: b"GRAY", 2: b"GRAYA", 3: b"RGB", 4: b"RGBA"}
_CHANNELS_OF = {b"GRAY": 1, b"GREY": 1, b"GRAYSCALE": 1, b"L": 1, b"GRAYA": 2, b"RGB": 3}
_CHANNELS_OF |= {b"RGBA": 4, b"CMYK": 0}
_FORMATS = {"jpeg", "png", "gif", "bmp", "webp", "avif", "tiff", "raw"}
_HASHES = {32: "sha256", 20: "sha1", 16: "md5"}  # by the size of the digest


def claim_facts(slots: list[Slot], features: Features) -> list[Slot]:
    """Give each shared fact to the first image that has it, and drop what only looks like one."""
    taken: set[str] = set()
    claimed = []
    for slot in slots:
        facts = {
            role: key
            for role, key in slot.facts.items()
            if key not in taken and _is_fact(role, key, features, slot)
        }
        if ("height" in facts) != ("width" in facts):
            facts = {role: key for role, key in facts.items() if role not in ("height", "width")}
        taken.update(facts.values())
        stated = stated_size({role: features[key] for role, key in facts.items()})
        if stated.height is not None and stated[:2] != slot.images[0].size:
            note(WRONG_SIZE)
        claimed.append(slot._replace(facts=facts))
    return claimed


def _is_fact(role: str, key: str, features: Features, slot: Slot) -> bool:
    feature, image = features[key], slot.images[0]
    if role in ("shape", PLANES):
        return type(feature) is Ints and len(feature) in (2, 3)
    if not feature or len(feature) not in (1, len(slot.images)):
        return False
    if type(feature) is Ints:
        if role == "channels":  # `depth` may count bits, or metres
            return feature[0] == image.channels or feature[0] in (1, 3, 4)
        if role == "pixels":
            return feature[0] in (_pixel_count(image), _pixel_count(image) * image.channels)
        if names.words(key) & {"h", "w"}:  # just as likely a box's
            return role in ("height", "width") and feature[0] == image.size[role == "width"]
        return role in ("height", "width")
    if type(feature) is not Bytes:
        return False
    if role == "format":
        return canonical(feature[0].decode("latin-1")) in _FORMATS
    if role == "hash":
        if key.endswith("key/sha256"):  # the Object Detection API defines this one
            return len(feature[0]) == 64
        stored = byte_values(features[slot.key])
        return bool(stored) and _digest(stored[0], feature[0]) == feature[0]
    return role == "colorspace" and feature[0].upper() in _CHANNELS_OF


def restate(slot: Slot, images: list[Image], record: Features) -> None:
    """Rewrite a slot's facts in `record`, where its new payload already stands."""
    for role, key in slot.facts.items():
        old = record[key]
        if type(old) is Ints:
            if role == "shape":
                image = images[0]
                flat = len(old) == 2 and image.channels == 1
                record[key] = Ints(image.size if flat else (*image.size, image.channels))
            elif role == PLANES:
                size, channels = images[0].size, images[0].channels
                interleaved = images[0].format == "raw" and not slot.packings[0].channels_first
                record[key] = Ints((*size, channels) if interleaved else (channels, *size))
            else:
                pairs = zip(old, slot.images, images, strict=False)
                record[key] = Ints([_number(role, *values) for values in pairs])
        elif type(old) is Bytes:
            stored = zip(old, images, byte_values(record[slot.key]) or [b""], strict=False)
            record[key] = Bytes([_text(role, *values) for values in stored])
    before, after = slot.images[0], images[0]
    reshaped = (before.format, before.size, before.channels) != ("raw", after.size, after.channels)
    if after.format == "raw" and reshaped and not after.is_mask:
        _state_shape(slot, images, record)


def _state_shape(slot: Slot, images: list[Image], record: Features) -> None:
    """Raw pixels cannot be read without their shape, so add what the record lacks."""
    if slot.facts.keys() & {"shape", PLANES} or slot.packings[0].kind == "tensor":
        return
    height, width = images[0].size
    if "pixels" in slot.facts and record[slot.facts["pixels"]] == [height * height] == [width**2]:
        return
    folder, slash, _ = slot.key.rpartition("/")
    prefix = folder + slash or "".join(f"{word}_" for word in sorted(names.subject(slot.key)))
    before = slot.images[0]
    channels_known = (before.format, before.channels) == ("raw", images[0].channels)
    for role in ("height", "width") if channels_known else ("height", "width", "channels"):
        if role not in slot.facts and prefix + role not in record:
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


def _digest(data: bytes, like: bytes) -> bytes:
    """A hash of the same kind and spelling as `like`."""
    is_hex = like.isalnum() and len(like) in (32, 40, 64)
    name = _HASHES.get(len(like) // 2 if is_hex else len(like))
    if name is None:
        return b""
    digest = hashlib.new(name, data, usedforsecurity=False)
    if not is_hex:
        return digest.digest()
    return (digest.hexdigest().upper() if like.isupper() else digest.hexdigest()).encode()


def _pixel_count(image: Image) -> int:
    return image.size[0] * image.size[1]
