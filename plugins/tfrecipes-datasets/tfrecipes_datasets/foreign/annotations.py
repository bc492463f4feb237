"""Takes boxes and sizes out of a sample's features to follow the pixels, and puts them back."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecipes import Bytes, DataError, Floats, Image, Ints, Objects, Sample, note
from tfrecipes.containers import Record, record_of
from tfrecipes_datasets.foreign import coordinates
from tfrecipes_datasets.foreign.features import TYPES, boxes_in, gathered, is_nested, spread, typed
from tfrecipes_datasets.foreign.styles import SIZE_KEYS, Style, frame_of, stated


class _Taken(NamedTuple):
    """What `lift` took from a sample's features. It travels as the sample's origin."""

    style: Style | None
    features: Mapping[str, Any]  # as they were
    size: tuple[int, int]  # of the upright image
    size_keys: tuple[str, ...]
    objects: Objects | None = None


def lift(sample: Sample, style: Style | None) -> Sample:
    """The sample with its boxes as `Objects`."""
    upright, frame = sample.image.upright(), frame_of(sample)
    pairs = (pair for pair in SIZE_KEYS if stated(sample.features, pair) == frame.size)
    taken = _Taken(style, sample.features, upright.size, next(pairs, ()))
    if style is None:
        return sample.replace(origin=taken) if taken.size_keys else sample
    features = spread(sample.features)
    boxes = boxes_in(features.pop(style.key, []))
    if boxes is None:
        raise DataError(f"{style.key} does not hold four numbers a box")
    # Every field of a JSON list of objects is a column, even one that the first samples lacked.
    known = {*sample.features, *(key for key, _, _ in style.columns)}
    more = [key for key in features if key not in known and key.startswith(style.prefix)]
    style = style._replace(columns=(*style.columns, *((key, key, "Bytes") for key in more)))
    columns = {}
    for key, name, kind in style.columns:
        values = typed(features.get(key, []))
        if values is not None and len(values) == len(boxes):
            features.pop(key, None)
            widens = not values or (kind == "Floats" and type(values) is Ints)
            columns[name] = TYPES[kind](values) if widens else values
    areas, masks = columns.pop("area", None), columns.pop("mask", None)
    corners = coordinates.to_corners(boxes, style.order, frame.size if style.in_pixels else (1, 1))
    objects = Objects(corners, columns, None if areas is None else np.array(areas, np.float64))
    orientation = sample.image.header.orientation
    if frame is not sample.image:  # a sample's annotations refer to its stored pixels
        back = {6: 8, 8: 6}.get(orientation, orientation)
        objects = Sample(upright, objects=objects).turn(back).objects or objects
    if masks is not None:
        images = [Image.from_bytes(data, mask=True) for data in masks]
        objects = Objects(objects.boxes, objects.columns, objects.areas, images)
    taken = taken._replace(style=style, objects=Objects(corners, columns))
    return sample.replace(features=features, objects=objects, origin=taken)


def as_record(sample: Sample, style: Style | None) -> Record:
    """With its boxes under the standard keys, so that any tool knows them."""
    lifted = lift(sample, style)
    size_keys = lifted.origin.size_keys if lifted.origin else ()
    features = {key: value for key, value in lifted.features.items() if key not in size_keys}
    return record_of(lifted.replace(features=features, origin=None))


def finish(sample: Sample, own_keys: bool) -> Sample:
    """With `own_keys`, the boxes go back into the features that `lift` took them from."""
    taken = sample.origin
    if not isinstance(taken, _Taken):
        return sample
    features, style, objects = dict(sample.features), taken.style, sample.objects
    for key, length in zip(taken.size_keys, sample.image.size, strict=False):
        if key in features and style and not own_keys:
            del features[key]  # the schema states the size beside its boxes
        elif key in features:
            features[key] = Ints([length])
    if style is None or objects is None or taken.objects is None:
        return sample.replace(features=features)
    before, stored = taken.objects, spread(taken.features)
    is_still = sample.image.size == taken.size and objects.boxes.shape == before.boxes.shape
    is_still = is_still and np.allclose(objects.boxes, before.boxes, 0, 1e-9, equal_nan=True)
    for key, value in stored.items() if style.is_grouped and not is_still else ():
        # Such as polygons: of another length than the boxes, or JSON text.
        if key.startswith(style.prefix) and value and (key in features or is_nested(value)):
            note(f"{key} lies beside the boxes, but did not move with them")
    if not own_keys:
        return sample.replace(features=features)
    if is_still and objects.columns == before.columns and not objects.masks:
        own = {k: stored[k] for k in (style.key, *(c[0] for c in style.columns)) if k in stored}
    else:
        own = _as_stored(objects, style, sample.image.size, stored)
    return sample.replace(features=gathered(features | own, taken.features), objects=None)


def _as_stored(
    objects: Objects, style: Style, size: tuple[int, int], stored: Mapping[str, Any]
) -> dict[str, Any]:
    def like(old: Any, numbers: Any) -> Any:
        is_whole = type(typed(old)) is Ints
        return Ints(np.rint(numbers).astype(int).tolist()) if is_whole else Floats(numbers.tolist())

    boxes = coordinates.from_corners(
        objects.boxes, style.order, size if style.in_pixels else (1, 1)
    )
    boxes, old = boxes.round(6) + 0.0, stored.get(style.key)
    own = {
        style.key: json.dumps(boxes.tolist()) if isinstance(old, str) else like(old, boxes.ravel())
    }
    for key, name, _ in style.columns:
        if name == "area" and objects.areas is not None:
            own[key] = like(stored.get(key), objects.areas)
        elif name == "mask" and objects.masks is not None:
            own[key] = Bytes(mask.data for mask in objects.masks)
        elif name in objects.columns:
            own[key] = objects.columns[name]
    return {key: value for key, value in own.items() if key in stored}
