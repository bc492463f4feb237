"""Writes a sample under the keys of a well-known layout."""

import hashlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrecipes.base.notes import note
from tfrecipes.builtin.schemas.facts import COLORSPACES
from tfrecipes.builtin.schemas.places import Places
from tfrecipes.builtin.schemas.reading import Reading
from tfrecipes.imaging.formats import Size
from tfrecipes.model import roles
from tfrecipes.model.features import Bytes, Features, Floats, Ints, as_feature
from tfrecipes.model.keys import CORNERS
from tfrecipes.model.objects import Objects, as_column
from tfrecipes.model.sample import Sample

_BOXES = Places(tuple(f"image/object/bbox/{corner}" for corner in CORNERS), 4)
_CLASS = {"label": "image/class/label", "text": "image/class/text"}


class Standard(NamedTuple):
    """Keys by role. A carried feature whose name is a role, such as `synset`, takes that key."""

    keys: Mapping[str, str]
    boxes: Places = _BOXES
    objects: str = "image/object/"  # what the keys of per-object columns start with
    object_label: str = "class/label"
    object_text: str = "class/text"
    upper_case: bool = False  # `JPEG` or `jpeg`


def under(prefix: str, *roles: str, **renamed: str) -> dict[str, str]:
    return {role: prefix + name for role, name in ({r: r for r in roles} | renamed).items()}


def write(sample: Sample, standard: Standard) -> Features:
    image, keys = sample.image, standard.keys
    data, (height, width) = image.data, image.size
    # What this layout has no key for keeps the key that it came with.
    came_with = sample.origin.scalars if isinstance(sample.origin, Reading) else {}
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
    record = {k: as_feature(v) for role, k in keys.items() if (v := values.get(role)) is not None}
    if (
        image.format == "raw"
        and "height" not in keys
        and not ("pixels" in keys and height == width)
    ):
        record |= {role: values[role] for role in ("height", "width", "channels")}
    _write_annotations(sample, standard, record, "")
    for name, other in sample.others.items():
        _append(record, name, other.image.data)
        _write_annotations(other, standard, record, f"{name}/")
    # TFDS's metadata will call these keys boxes, so nothing else may be stored in them.
    boxes = standard.boxes
    reserved = boxes.keys if boxes.order == "yxyx" and not boxes.in_pixels else ()
    for key, value in sample.features.items():
        feature = as_feature(value)
        clashes = key in reserved or record.get(key, feature) != feature
        if key in ("synset", "source_id") and key in keys:
            key = keys[key]
        elif clashes and key != keys.get("source_id"):  # the record's own id beats the file name
            note(f"the schema needs the key {key}, so that feature became {key}_original")
            key += "_original"
        record[key] = feature
    return record


def _append(record: Features, name: str, data: bytes) -> None:
    values = record.setdefault(name.partition("#")[0], Bytes())
    assert type(values) is Bytes
    values.append(data)


def _write_annotations(sample: Sample, standard: Standard, record: Features, prefix: str) -> None:
    for index, (name, mask) in enumerate(sample.masks.items()):
        is_main = index == 0 and not prefix and "#" not in "".join(sample.masks)
        _append(record, standard.keys.get("mask", name) if is_main else name, mask.data)
        if is_main and "mask_format" in standard.keys:
            record[standard.keys["mask_format"]] = as_feature(mask.format)
    for key, points in sample.points.items():
        Places((f"{key.removesuffix('/x')}/x", f"{key.removesuffix('/x')}/y"), 2).write(
            points, sample.image.size, record
        )
    if sample.objects is not None:
        _write_objects(sample.objects, sample.image.size, standard, record, prefix)
    for key, more in sample.more_objects.items():
        _write_objects(
            more, sample.image.size, standard, record, f"{key.rpartition('/')[0] or key}/"
        )


def _write_objects(
    objects: Objects, size: Size, standard: Standard, record: Features, prefix: str
) -> None:
    boxes = standard.boxes._replace(keys=tuple(prefix + key for key in standard.boxes.keys))
    boxes.write(objects.boxes, size, record)
    prefix += standard.objects
    renamed = {"label": standard.object_label, "text": standard.object_text}
    for name, values in objects.columns.items():
        record[prefix + renamed.get(name, name)] = as_column(name, values)
    if objects.areas is not None:
        record[prefix + "area"] = Floats(objects.areas.tolist())
    if objects.masks is not None:
        record[prefix + "mask"] = Bytes(mask.data for mask in objects.masks)
    for key, points in objects.points.items():
        name = prefix + key.removesuffix("/x").rpartition("/")[2]
        Places((f"{name}/x", f"{name}/y"), 2).write(points, size, record)


def roles_of(sample: Sample, standard: Standard) -> dict[str, str]:
    keys = {**({} if "label" in standard.keys else _CLASS), **standard.keys}
    found = dict.fromkeys(sample.others, roles.OTHER_IMAGE) | dict.fromkeys(sample.masks, "mask")
    found |= {key: role for role, key in keys.items() if role not in ("synset", "source_id")}
    if "mask_format" in keys:
        found[keys["mask_format"]] = f"format of {keys['mask']}"
    if (objects := sample.objects) is not None:
        prefix = standard.objects
        renamed = {"label": standard.object_label, "text": standard.object_text}
        found |= standard.boxes.roles(roles.BOX)
        found |= {prefix + renamed.get(n, n): roles.column_role(n) for n in objects.columns}
        found |= {prefix + "area": roles.OBJECT_AREA, prefix + "mask": roles.OBJECT_MASK}
        for name in objects.points:
            found |= {f"{prefix}{name}/{axis}": f"{roles.OBJECT_POINT} {axis}" for axis in "xy"}
    return found
