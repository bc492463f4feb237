"""Infers the masks and boxes of other people's tars and Parquet files.

A reader makes features of a sample's fields: flat lists, or JSON text for what is nested. The first
samples decide a `BoxSpec`. `extract_boxes` then turns those features into `Objects`, which follow
the pixels, and `restore_boxes` puts them back after the transforms.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from tfrecipes import Bytes, DataError, File, Floats, Image, Input, Ints, Objects, Sample, note
from tfrecipes.containers import Record, note_rounding, record_of

_MASK_NAME = re.compile(
    r"(?<![a-z])(mask|seg|segmap|segmentation|annotation|label|gt|trimap|semantic|depth)s?(?![a-z])",
    re.IGNORECASE,
)
BOX_NAME = re.compile(r"(^|/)b?box(es)?$")
_KINDS: dict[str, Any] = {"Ints": Ints, "Floats": Floats, "Bytes": Bytes}
BoxOrder = Literal["xywh", "xyxy", "yxyx", "cxcywh"]

_SIZE_KEYS = (("height", "width"), ("json/height", "json/width"))
_CLASS_NAME = re.compile(r"(categor(y|ies)|labels?|class(es)?)(_ids?)?")
_AREA_NAME = re.compile(r"areas?")
_SAMPLES_WITHOUT_BOXES, _MAX_SAMPLES, _ENOUGH_SAMPLES = 16, 1000, 64
# Each matrix turns four stored coordinates into xmin, ymin, xmax and ymax.
_TO_CORNERS = {
    "xyxy": np.eye(4),
    "yxyx": np.eye(4)[[1, 0, 3, 2]],
    "xywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]),
    "cxcywh": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}
_MAX_RELATIVE = 2  # sloppy relative boxes reach a little past 1, and pixel boxes far past it
_OVERHANG = 0.02  # of the image
_MOSTLY = 0.9


def looks_like_mask(name: str, data: bytes | None) -> bool:
    """Return whether a column or tar member is a PNG that is named like a mask."""
    return bool(_MASK_NAME.search(name) and data and data.startswith(b"\x89PNG"))


def _is_nested(value: Any) -> bool:
    """Return whether it is a list of JSON texts that hold lists or objects."""
    return isinstance(value, list) and any(
        isinstance(v, str) and v[:1] in "[{" and v for v in value
    )


def _parse_boxes(value: Any) -> Any:
    """Return [boxes, 4] from a flat list or the JSON text of a nested one, or else None."""
    try:
        numbers = np.array(json.loads(value) if isinstance(value, str) else value)
    except (ValueError, RecursionError):
        return None
    fits = numbers.dtype.kind in "if" and (numbers.shape[1:] == (4,) or numbers.ndim == 1)
    return numbers.reshape(-1, 4).astype(float) if fits and numbers.size % 4 == 0 else None


def _as_feature(value: Any) -> Any:
    """Return a list as a feature of its kind, and None for any other value."""
    if type(value) in _KINDS.values() or not isinstance(value, list):
        return value if isinstance(value, list) else None
    if value and all(isinstance(one, str) for one in value):
        return Bytes(one.encode("utf-8", "replace") for one in value)
    return Ints(map(int, value)) if all(isinstance(one, int) for one in value) else Floats(value)


def _parse_objects(value: Any) -> list[dict[str, Any]]:
    """Parse JSON text such as `[{"bbox": [1, 2, 3, 4], "category": 0}]`, or return []."""
    entries = json.loads(value) if isinstance(value, str) and value.startswith("[{") else []
    fits = all(isinstance(one, dict) and any(map(BOX_NAME.fullmatch, one)) for one in entries)
    return entries if fits else []


def _expand_objects(features: Mapping[str, Any]) -> dict[str, Any]:
    """Return the features, with one for each field of any JSON list of objects."""
    result = dict(features)
    for key, value in features.items():
        if entries := _parse_objects(value):
            del result[key]
            for name in dict.fromkeys(name for entry in entries for name in entry):
                values = [entry.get(name) for entry in entries]
                kinds = set(map(type, values))
                if BOX_NAME.fullmatch(name):
                    result[f"{key}/{name}"] = json.dumps(values)
                else:
                    is_plain = kinds == {str} or kinds <= {int, float, bool}
                    result[f"{key}/{name}"] = values if is_plain else list(map(json.dumps, values))
    return result


def _collapse_objects(features: dict[str, Any], original: Mapping[str, Any]) -> dict[str, Any]:
    """Put the features that `_expand_objects` made back into their JSON lists."""
    for key, text in original.items():
        if not (entries := _parse_objects(text)):
            continue
        before = _expand_objects({key: text})
        now = {
            member_key: features.pop(member_key) for member_key in before if member_key in features
        }
        columns = {}
        for member_key, values in now.items():
            name = member_key.removeprefix(f"{key}/")
            if isinstance(values, str):
                columns[name] = json.loads(values)
                continue
            is_plain = before[member_key] == [entry.get(name) for entry in entries]
            values = [one.decode() if isinstance(one, bytes) else one for one in values]
            columns[name] = values if is_plain else list(map(json.loads, values))
        rows = [
            dict(zip(columns, row, strict=False)) for row in zip(*columns.values(), strict=False)
        ]
        features[key] = text if now == before else json.dumps(rows)
    return features


def _to_corners(boxes: Any, order: str, size: Any) -> Any:
    """Return corners from 0 to 1. `size` is a height and a width, or a pair for each box."""
    return boxes @ _TO_CORNERS[order] / np.asarray(size)[..., [1, 0, 1, 0]]


def _from_corners(corners: Any, order: str, size: Any) -> Any:
    return corners * np.asarray(size)[[1, 0, 1, 0]] @ np.linalg.inv(_TO_CORNERS[order])


def _infer_order_and_units(
    rows: Sequence[Any], sizes: Sequence[Any], areas: Sequence[float], order: str | None, usual: str
) -> tuple[str, bool] | None:
    """Return the order, and whether the units are pixels. `usual` wins where two fit alike."""
    boxes = np.array(rows).reshape(-1, 4)
    in_pixels = not len(boxes) or bool(boxes.max() > _MAX_RELATIVE)
    if order or not len(boxes):
        return order or usual, in_pixels
    if not in_pixels:  # xyxy, yxyx and cxcywh are all common, and often all fit
        return None

    def score(order: str) -> tuple[float, float, bool]:
        corners = _to_corners(boxes, order, sizes)
        sides = corners[:, 2:] - corners[:, :2]
        fits = ((sides > 0) & (corners[:, :2] > -_OVERHANG) & (corners[:, 2:] < 1 + _OVERHANG)).all(
            1
        )
        agrees = np.isclose((sides * sizes).prod(1), areas, 0.02).mean() if areas else 0
        return fits.mean(), agrees > _MOSTLY, order == usual

    best = max(("xywh", "xyxy"), key=score)
    return (best, True) if score(best)[0] >= _MOSTLY else None


class BoxSpec(NamedTuple):
    """How a dataset stores its boxes. Its fields, in this order, are part of items' stamps."""

    key: str
    order: str
    in_pixels: bool
    columns: tuple[tuple[str, str, str], ...]  # the key, its name among `Objects`, and its type
    has_evidence: bool = False  # or only a place for boxes, as in a split without labels

    @property
    def prefix(self) -> str:
        return self.key[: self.key.rfind("/") + 1]

    @property
    def is_grouped(self) -> bool:
        """Return whether everything that starts with `prefix` belongs to the objects."""
        return self.prefix not in ("", "json/")

    @property
    def class_key(self) -> str | None:
        return next((key for key, name, _ in self.columns if name == "label"), None)


def infer_box_spec(samples: Iterable[Sample], key: str | None, order: str | None) -> BoxSpec | None:
    """Infer how a dataset stores boxes from its first samples, or return None if unclear."""
    rows, sizes, seen, is_declared = [], [], [], key is not None
    for number, sample in enumerate(islice(samples, _MAX_SAMPLES)):
        features = _expand_objects(sample.features)
        key = key or next(filter(BOX_NAME.search, features), None)
        if key and key in features:
            boxes = _parse_boxes(features[key])
            # A flat list of eight numbers may as well be a polygon.
            is_flat = isinstance(features[key], list) and len(features[key]) > 4
            if boxes is None or (is_flat and not is_declared):
                return None
            seen.append((len(boxes), features))
            rows += boxes.tolist()
            sizes += [_annotated_image(sample).size] * len(boxes)
        if (not key and number >= _SAMPLES_WITHOUT_BOXES) or sum(
            n > 0 for n, _ in seen
        ) >= _ENOUGH_SAMPLES:
            break
    if not key or not seen:
        return None
    seen = [entry for entry in seen if entry[0]] or seen
    columns = tuple(_object_columns(BoxSpec(key, "", True, ()), seen))
    area_key = next((column for column, name, _ in columns if name == "area"), None)
    areas = [area for _, features in seen for area in features[area_key]] if area_key else []
    meaning = _infer_order_and_units(rows, sizes, areas, order, "xywh" if "bbox" in key else "xyxy")
    return BoxSpec(key, *meaning, columns, bool(rows)) if meaning else None


def _object_columns(spec: BoxSpec, seen: list[tuple[int, Any]]) -> Iterator[tuple[str, str, str]]:
    """Yield the features that have a value for each box, and are grouped or named as theirs."""
    prefix, taken = spec.prefix, set()
    for key in seen[0][1]:
        name = key.removeprefix(prefix)
        lists = [_as_feature(features.get(key)) for _, features in seen]
        has_usual_name = _CLASS_NAME.fullmatch(name) or _AREA_NAME.fullmatch(name)
        if key == spec.key or not key.startswith(prefix) or not (has_usual_name or spec.is_grouped):
            continue
        if any(
            values is None or len(values) != n for values, (n, _) in zip(lists, seen, strict=True)
        ):
            continue
        kinds = {type(values).__name__ for values in lists}
        if len(kinds) > 1 and "Bytes" in kinds:
            continue
        kind, usual = min(kinds), name  # Floats come before Ints
        if _CLASS_NAME.fullmatch(name) and kind != "Floats":
            usual = "label" if kind == "Ints" else "text"
        elif _AREA_NAME.fullmatch(name) and kind != "Bytes":
            usual = "area"
        elif kind == "Bytes" and all(v.startswith(b"\x89PNG") for values in lists for v in values):
            usual = "mask" if any(lists) else name
        elif name in ("area", "mask", "label", "text"):
            usual = f"{name}_original"
        usual = usual if usual not in taken else f"{name}_original"
        taken.add(usual)
        yield key, usual, kind


def _annotated_image(sample: Sample) -> Image:
    """Return the upright image, unless the stated size shows that the stored one is meant."""
    image, upright = sample.image, sample.image.upright()
    sizes = [_stated_size(sample.features, pair) for pair in _SIZE_KEYS]
    return image if image.size != upright.size and image.size in sizes else upright


def _stated_size(features: Mapping[str, Any], keys: tuple[str, str]) -> tuple[int, ...]:
    lists = (features.get(key) for key in keys)
    return tuple(
        n for values in lists if isinstance(values, list) for n in values if type(n) is int
    )


def choose_box_spec(
    source: Input,
    files: Sequence[File],
    splits: Sequence[str],
    box_spec_of: Callable[[File], BoxSpec | None],
    key: str | None,
) -> BoxSpec | None:
    """Return one spec for a dataset from the first file of each split, preferring one with boxes.

    Raises `DataError` if the user has named the `key` of the boxes, and none fit.
    """
    firsts = dict(zip(reversed(splits), reversed(files), strict=True))
    candidates = [spec for spec in map(box_spec_of, firsts.values()) if spec]
    if key and not candidates:
        hint = "check the name, and give reader.box_order"
        raise DataError(f"{source}: {key} holds no boxes that fit the images", hint)
    return max(candidates, key=lambda spec: spec.has_evidence, default=None)


class _Extracted(NamedTuple):
    """What `extract_boxes` took from a sample's features. It travels as the sample's origin."""

    spec: BoxSpec | None
    features: Mapping[str, Any]  # as they were
    size: tuple[int, int]  # of the upright image
    size_keys: tuple[str, ...]
    objects: Objects | None = None


def extract_boxes(sample: Sample, spec: BoxSpec | None) -> Sample:
    """Return the sample with its boxes as `Objects`, and warn of floats that will be rounded."""
    geometry = [spec.key, *(k for k, name, _ in spec.columns if name == "area")] if spec else []
    note_rounding({key: value for key, value in sample.features.items() if key not in geometry})
    upright, frame = sample.image.upright(), _annotated_image(sample)
    pairs = (pair for pair in _SIZE_KEYS if _stated_size(sample.features, pair) == frame.size)
    taken = _Extracted(spec, sample.features, upright.size, next(pairs, ()))
    if spec is None:
        return sample.replace(origin=taken) if taken.size_keys else sample
    features = _expand_objects(sample.features)
    boxes = _parse_boxes(features.pop(spec.key, []))
    if boxes is None:
        raise DataError(f"{spec.key} does not hold four numbers a box")
    # Every field of a JSON list of objects is a column, even one that the first samples lacked.
    known = {*sample.features, *(key for key, _, _ in spec.columns)}
    more = [key for key in features if key not in known and key.startswith(spec.prefix)]
    spec = spec._replace(columns=(*spec.columns, *((key, key, "Bytes") for key in more)))
    columns = {}
    for key, name, kind in spec.columns:
        values = _as_feature(features.get(key, []))
        if values is not None and len(values) == len(boxes):
            features.pop(key, None)
            widens = not values or (kind == "Floats" and type(values) is Ints)
            columns[name] = _KINDS[kind](values) if widens else values
    areas, masks = columns.pop("area", None), columns.pop("mask", None)
    corners = _to_corners(boxes, spec.order, frame.size if spec.in_pixels else (1, 1))
    objects = Objects(corners, columns, None if areas is None else np.array(areas, np.float64))
    orientation = sample.image.header.orientation
    if frame is not sample.image:  # a sample's annotations refer to its stored pixels
        back = {6: 8, 8: 6}.get(orientation, orientation)
        objects = Sample(upright, objects=objects).turn(back).objects or objects
    if masks is not None:
        images = [Image.from_bytes(data, mask=True) for data in masks]
        objects = Objects(objects.boxes, objects.columns, objects.areas, images)
    taken = taken._replace(spec=spec, objects=Objects(corners, columns))
    return sample.replace(features=features, objects=objects, origin=taken)


def as_record(sample: Sample, spec: BoxSpec | None) -> Record:
    """Return the sample as a record with its boxes under the standard keys."""
    extracted = extract_boxes(sample, spec)
    size_keys = extracted.origin.size_keys if extracted.origin else ()
    features = {key: value for key, value in extracted.features.items() if key not in size_keys}
    return record_of(extracted.replace(features=features, origin=None))


def restore_boxes(sample: Sample, own_keys: bool) -> Sample:
    """Update the size features and, with `own_keys`, put the boxes back where they were."""
    taken = sample.origin
    if not isinstance(taken, _Extracted):
        return sample
    features, spec, objects = dict(sample.features), taken.spec, sample.objects
    for key, length in zip(taken.size_keys, sample.image.size, strict=False):
        if key in features and spec and not own_keys:
            del features[key]  # the schema states the size beside its boxes
        elif key in features:
            features[key] = Ints([length])
    if spec is None or objects is None or taken.objects is None:
        return sample.replace(features=features)
    before, stored = taken.objects, _expand_objects(taken.features)
    is_unmoved = sample.image.size == taken.size and objects.boxes.shape == before.boxes.shape
    is_unmoved = is_unmoved and np.allclose(objects.boxes, before.boxes, 0, 1e-9, equal_nan=True)
    for key, value in stored.items() if spec.is_grouped and not is_unmoved else ():
        # Such as polygons: of another length than the boxes, or JSON text.
        if key.startswith(spec.prefix) and value and (key in features or _is_nested(value)):
            note(f"{key} lies beside the boxes, but did not move with them")
    if not own_keys:
        return sample.replace(features=features)
    if is_unmoved and objects.columns == before.columns and not objects.masks:
        restored = {k: stored[k] for k in (spec.key, *(c[0] for c in spec.columns)) if k in stored}
    else:
        restored = _as_stored(objects, spec, sample.image.size, stored)
    return sample.replace(
        features=_collapse_objects(features | restored, taken.features), objects=None
    )


def _as_stored(
    objects: Objects, spec: BoxSpec, size: tuple[int, int], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the objects as features with the keys, order, units and kinds of the input."""

    def like(old: Any, numbers: Any) -> Any:
        is_whole = type(_as_feature(old)) is Ints
        return Ints(np.rint(numbers).astype(int).tolist()) if is_whole else Floats(numbers.tolist())

    boxes = _from_corners(objects.boxes, spec.order, size if spec.in_pixels else (1, 1))
    boxes, old = boxes.round(6) + 0.0, stored.get(spec.key)
    restored = {
        spec.key: json.dumps(boxes.tolist()) if isinstance(old, str) else like(old, boxes.ravel())
    }
    for key, name, _ in spec.columns:
        if name == "area" and objects.areas is not None:
            restored[key] = like(stored.get(key), objects.areas)
        elif name == "mask" and objects.masks is not None:
            restored[key] = Bytes(mask.data for mask in objects.masks)
        elif name in objects.columns:
            restored[key] = objects.columns[name]
    return {key: value for key, value in restored.items() if key in stored}
