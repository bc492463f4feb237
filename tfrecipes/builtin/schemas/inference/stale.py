"""Finds the features that may go stale, and offers declarations that would update them.

A declaration is offered only for values that can be pixels of the record's own image.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import first_few
from tfrecipes.builtin.schemas.coordinates import number_places, parse_json
from tfrecipes.builtin.schemas.inference.annotations import holds_json, holds_text
from tfrecipes.builtin.schemas.inference.evidence import Evidence, map_intact
from tfrecipes.builtin.schemas.layout import (
    BY_DECLARATION,
    BY_PLAIN_TEXT,
    BY_STANDARD_KEY,
    Layout,
    is_geometry_as_text,
    is_plain_text,
    keep_advice,
    stale_remark,
)
from tfrecipes.builtin.schemas.pixels import from_base64
from tfrecipes.builtin.schemas.settings import (
    SchemaSettings,
    is_listed,
    matches_keep,
    setting,
)
from tfrecipes.imaging.formats import Pixels, Size
from tfrecipes.model.boxes import MAX_RELATIVE, is_outside
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import NUMERIC, STEPS_SUFFIX, Features, Ints, byte_values
from tfrecipes.model.records.run_lengths import RUN_LENGTHS_REMARK, run_length_totals
from tfrecipes.storage.text import is_text

_Pattern = tuple[str, ...]

_ANY_DECLARATION = (
    "schema.boxes, schema.points, schema.coordinates, schema.images, schema.masks, schema.shape "
    "or schema.keys"
)
_IN_PIXELS = "may hold pixel coordinates"
_RUN_LENGTHS_HINT = (
    "leave them and their size, and after a plain resize scale each mask when you decode it; "
    "or convert from the images and a COCO file, whose masks do follow"
)
_PADDED_OR_LONG = re.compile(rb"[\w+/-]{6,}=+|(?!.*[_/-].*[_/-])(?=.*[G-Z])[\w+/-]{32,}")
_CAMERA = "may be a camera matrix"
_CAMERA_PATTERN = "x", "keep", "x", "keep", "y", "y", "keep", "keep", "keep"
_MIN_FLAGS = 8  # fewer values may all be 0 or 1 by chance
_GRID = 1000  # layout and vision-language models count from 0 to this, whatever the image's size
_OVERHANG, _MAX_OUTSIDE = 0.05, 0.02  # of a side, and the share of values that may pass it


class _Numbers(NamedTuple):
    """What the sampled values under one key or JSON path may be."""

    pattern: _Pattern = ()  # if they can be pixel coordinates of their image
    remark: str = ""
    in_fours: bool = False
    may_be_on_grid: bool = False  # they fit both as pixels and on `_GRID`, so have no `pattern`


def classify_carried(layout: Layout, evidence: Evidence) -> None:
    """Mark each feature that is copied unchanged as geometry-independent or as possibly stale."""
    sidecars = evidence.sidecars
    columns = {key: name for objects in layout.objects for name, key in objects.columns.items()}
    for key in evidence.keys:
        if key in layout.evidence and key not in columns:
            continue
        kept_by = ""
        if matches_keep(key, evidence.settings.keep) or layout.evidence.get(key) == BY_DECLARATION:
            kept_by = BY_DECLARATION
            layout.unparsed_images.pop(key, None)
        elif key in sidecars.geometry_errors:
            layout.geometry_errors.append(sidecars.geometry_errors[key])
        elif key in sidecars.kept:
            kept_by = sidecars.kept[key]
        elif names.is_standard_invariant(key) or columns.get(key) in ("label", "text"):
            kept_by = BY_STANDARD_KEY
        elif key not in layout.unparsed_images and _is_always_plain_text(key, evidence):
            kept_by = BY_PLAIN_TEXT
            layout.plain_text_keys.append(key)
        if kept_by:
            layout.kept.add(key)
            layout.evidence.setdefault(key, kept_by)
            layout.maybe_stale.pop(key, None)
        elif key not in evidence.empty and not _is_id_or_flag(key, key in columns, evidence):
            layout.maybe_stale.setdefault(key, layout.unparsed_images.get(key) or stale_remark(key))
    if layout.images:
        _flag_rle_and_base64(layout, evidence)
        _suggest_settings(layout, evidence)
    layout.likely_geometry |= {key for key in layout.maybe_stale if _may_be_geometry(key, evidence)}


def _is_id_or_flag(key: str, is_column: bool, evidence: Evidence) -> bool:
    """Return whether a feature is an identifier, or 0 or 1, once for each image or each box.

    It needs no warning. Its role stays `carried`, since stored fingerprints hash that.
    """

    def test(records: list[Features]) -> bool:
        features: list[Any] = [record[key] for record in records]
        if not all(type(one) is Ints and (is_column or len(one) == 1) for one in features):
            return False
        values = [value for one in features for value in one]
        is_flag = len(values) >= _MIN_FLAGS and {*values} <= {0, 1}
        return names.means_id(key) or (is_flag and not names.suggests_measure(key))

    return evidence.cached_test(("id or flag", is_column), [key], test, False)


def _may_be_geometry(key: str, evidence: Evidence) -> bool:
    """Return whether a feature is named as a measure, or holds more than lone numbers."""

    def is_lone_number(record: Features) -> bool:
        return isinstance(feature := record[key], NUMERIC) and len(feature) == 1

    if names.means_id(key):
        return False
    return names.suggests_measure(key) or evidence.pass_rate("lone", [key], is_lone_number) < 1


def _is_always_plain_text(key: str, evidence: Evidence) -> bool:
    def test(record: Features) -> bool:
        return is_plain_text(record[key]) and not is_geometry_as_text(key, record[key])

    return evidence.pass_rate("plain text", [key], test) == 1


def _flag_rle_and_base64(layout: Layout, evidence: Evidence) -> None:
    """Flag run lengths and base64 as maybe stale. Their roles stay, as fingerprints hash those."""
    for key in (*layout.plain_text_keys, *layout.maybe_stale):
        if _holds_run_lengths(key, layout, evidence):
            layout.maybe_stale[key] = RUN_LENGTHS_REMARK
            layout.run_length_keys.add(key)
            layout.likely_geometry |= {key, f"{key.rpartition('/')[0]}/size"}
        elif key not in layout.maybe_stale and _holds_base64(key, evidence):
            layout.maybe_stale[key] = "holds binary data in base64"


def _holds_run_lengths(key: str, layout: Layout, evidence: Evidence) -> bool:
    """Return whether a feature is COCO's run lengths, as text or not, for a mask of the image."""
    image = layout.images[0]

    def test(record: Features) -> bool:
        totals = run_length_totals(record[key])
        return bool(totals) and math.prod(image.first_image(record).size) in totals

    return evidence.pass_rate("run lengths", [key, image.key], test) > 0.5


def _holds_base64(key: str, evidence: Evidence) -> bool:
    def is_coded(text: bytes) -> bool:
        is_whole = len(text) % 4 == 0 and _PADDED_OR_LONG.fullmatch(text)
        return bool(is_whole and (data := from_base64(text)) and not is_text(data))

    def test(record: Features) -> bool:
        return any(map(is_coded, byte_values(record[key])))

    return evidence.pass_rate("base64", [key], test) > 0.5


def _suggest_settings(layout: Layout, evidence: Evidence) -> None:
    """Find the declarations that would move stale features, and report what JSON text has left."""
    settings, fitting = evidence.settings, {}
    declared_json = [mixed.key for mixed in layout.coordinates if mixed.paths]
    for key in (*layout.maybe_stale, *declared_json):
        if key in layout.run_length_keys:
            continue
        for path, numbers in _numbers_in(key, layout, evidence).items():
            if path in settings.coordinates or matches_keep(path, settings.keep):
                continue
            if key in declared_json or (path == key and numbers.remark):
                layout.maybe_stale[path] = numbers.remark
            if numbers.may_be_on_grid or numbers.pattern:
                layout.likely_geometry |= {key, path}
            if numbers.pattern:
                fitting[path] = numbers
    # Only `schema.boxes` clips and reorders corners, and it takes one set.
    if not layout.objects and not settings.points:
        for keys in names.corner_keys(evidence.keys):
            if fitting.keys() >= {*keys}:
                layout.suggested_boxes[keys] = "xyxy"
        for key in filter(names.suggests_boxes, evidence.keys):
            if key in fitting and fitting[key].in_fours and len(fitting[key].pattern) > 1:
                layout.suggested_boxes[key,] = ""
    boxes = next(iter(layout.suggested_boxes), ())
    layout.suggested_coordinates = {
        path: numbers.pattern
        for path, numbers in fitting.items()
        if path not in boxes and (numbers.in_fours or not _is_box_list(path, numbers.pattern))
    }


def _is_box_list(path: str, pattern: _Pattern) -> bool:
    return names.suggests_boxes(path) and len(pattern) > 1


def _numbers_in(key: str, layout: Layout, evidence: Evidence) -> dict[str, _Numbers]:
    """Classify a feature's numbers as coordinates or not, by key or JSON path."""
    image = layout.images[0]

    def lists_in(record: Features) -> list[tuple[str, Pixels, Size]]:
        lists: list[tuple[str, Any]] = [(key, record[key])] if is_numeric(record) else []
        for text in byte_values(record[key]):
            places = number_places(parse_json(text), key).items()
            lists += [
                (path, [parent[name] for parent, name in at_path]) for path, at_path in places
            ]
        size = image.first_image(record).size
        return [(path, np.array(values, np.float64), size) for path, values in lists]

    def is_numeric(record: Features) -> bool:
        return isinstance(record[key], NUMERIC)

    def test(records: list[Features]) -> dict[str, _Numbers]:
        by_path: dict[str, list[tuple[Pixels, Size]]] = {}
        for lists in map_intact(lists_in, records):
            for path, values, size in lists:
                by_path.setdefault(path, []).append((values, size))
        return {
            path: _classify_numbers(path, lists, path != key) for path, lists in by_path.items()
        }

    def may_be_camera(record: Features) -> bool:
        return is_numeric(record) and _is_camera_matrix(np.array(record[key]))

    is_candidate = names.suggests_measure(key) or holds_json(key, evidence)
    if not (is_candidate or evidence.pass_rate("camera", [key], may_be_camera) == 1):
        return {}
    return evidence.cached_test("numbers", [key, image.key], test, {})


def _classify_numbers(path: str, lists: list[tuple[Pixels, Size]], is_in_json: bool) -> _Numbers:
    """Classify numbers as pixel coordinates, relative ones, a camera matrix or none of these.

    `lists` has each record's numbers under the path, with its image's size.
    """
    if is_in_json:
        for axis, side, role in ((0, "height", "y"), (1, "width", "x")):
            is_named = side in names.words(path)
            if is_named and all((numbers == size[axis]).all() for numbers, size in lists):
                return _Numbers((role,))
    if all(_is_camera_matrix(values) for values, _ in lists):
        return _Numbers(_CAMERA_PATTERN, _CAMERA)
    if not (pattern := _likely_pattern(path, [values for values, _ in lists])):
        return _Numbers()
    values = np.concatenate([numbers for numbers, _ in lists])
    is_coordinate = np.resize([role != "keep" for role in pattern], len(values))
    sides = np.concatenate(
        [
            np.resize([width if role == "x" else height for role in pattern], len(numbers))
            for numbers, (height, width) in lists
        ]
    )
    values, sides = values[is_coordinate], sides[is_coordinate]
    largest = np.nan_to_num(values).max()
    if largest <= MAX_RELATIVE:
        return _Numbers(remark="may hold relative coordinates, which a plain resize leaves valid")
    may_be_on_grid = largest <= _GRID and bool((values == np.floor(values)).all())
    relative = values.clip(0) / sides  # a negative value may mark a missing point
    if is_outside(relative[:, None], _OVERHANG).mean() > _MAX_OUTSIDE:
        scale = f"a scale from 0 to {_GRID}" if may_be_on_grid else "another image"
        return _Numbers(remark=f"does not fit the image as {','.join(pattern)}: is it of {scale}?")
    if may_be_on_grid and sides.max() >= _GRID:
        remark = f"{_IN_PIXELS}, or be on a scale from 0 to {_GRID}, which must stay"
        return _Numbers(remark=remark, may_be_on_grid=True)
    return _Numbers(pattern, _IN_PIXELS, all(len(numbers) % 4 == 0 for numbers, _ in lists))


def _is_camera_matrix(values: Pixels) -> bool:
    """Return whether values are the rows `fx 0 cx`, `0 fy cy` and `0 0 1`, in pixels."""
    if len(values) != len(_CAMERA_PATTERN) or list(values[[1, 3, 6, 7, 8]]) != [0, 0, 0, 0, 1]:
        return False
    return bool(values[[0, 2, 4, 5]].min() > MAX_RELATIVE)


def _likely_pattern(path: str, lists: list[Pixels]) -> _Pattern:
    """Return the roles that a key's name and the lengths of its lists suggest, or ()."""
    if axis := names.axis_of(path):
        return (axis,)
    if not names.suggests_coordinates(path):
        # The pixels of a mask repeat a few values, and the corners of a polygon do not.
        is_polygon = all(
            len(numbers) % 2 == 0 and 6 <= len(numbers) <= 16 * len({*numbers}) for numbers in lists
        )
        return ("x", "y") if is_polygon and names.suggests_mask_data(path) else ()
    if all(len(numbers) % 3 == 0 and (numbers[2::3] <= MAX_RELATIVE).all() for numbers in lists):
        return "x", "y", "keep"  # with a visibility or a score
    return ("x", "y") if all(len(numbers) % 2 == 0 for numbers in lists) else ()


def advice(layouts: list[Layout], declared: Mapping[str, _Pattern]) -> str:
    """Return what to do about the layouts' stale features, with ready settings where any fit.

    `declared` holds the entries of `schema.coordinates` that a new value of it must repeat.
    """
    offers = []
    boxes = {keys: order for layout in layouts for keys, order in layout.suggested_boxes.items()}
    if boxes:
        keys, order = next(iter(boxes.items()))
        choice = "" if order else ", with schema.box_order=xyxy, xywh, yxyx or cxcywh"
        offers.append(f"{setting('boxes', keys)} schema.units=pixels{choice}")
    if patterns := {k: v for layout in layouts for k, v in layout.suggested_coordinates.items()}:
        offers.append(setting("coordinates", {**declared, **patterns}))
        if any(_is_box_list(*pair) or names.suggests_side(pair[0]) for pair in patterns.items()):
            offers[-1] += " (a width or height among them follows only a plain resize)"
        if _CAMERA_PATTERN in patterns.values():
            offers[-1] += " (a camera matrix follows only a plain resize)"
    ready = f"add {' and '.join(offers)} if those are the values' roles, or " if offers else ""
    text = f"{ready}declare them with {_ANY_DECLARATION}"
    has_runs = any(layout.run_length_keys for layout in layouts)
    return f"{text} (for run lengths: {_RUN_LENGTHS_HINT})" if has_runs else text


def _declared_keys(settings: SchemaSettings) -> Iterator[tuple[str, str]]:
    """Yield each key that the user has declared to follow the image, with its setting's name."""
    declared: Mapping[str, Any] = {
        "masks": settings.masks,
        "boxes": () if settings.boxes == type(settings).boxes else settings.boxes,
        "points": [key for keys in settings.points for key in keys],
        "coordinates": settings.coordinates,
        "columns": settings.columns,
    }
    return ((key, name) for name, keys in declared.items() for key in keys)


def check_declarations(layout: Layout, evidence: Evidence) -> None:
    """Set `layout.declaration_error` if a declared feature cannot be what it is said to be."""
    for declared, name in _declared_keys(evidence.settings):
        key = declared if declared in evidence.present else declared + STEPS_SUFFIX
        if key not in evidence.present or key in evidence.empty or name == "columns":
            continue
        if is_listed(key, evidence.settings.keep):
            continue
        is_applied = layout.evidence.get(key) == BY_DECLARATION
        hint = f"leave it out of schema.{name}"
        if name == "masks":
            if any(field.key == key for field in layout.images):
                continue
            is_textual = holds_text(key, evidence)
            if is_textual or _holds_run_lengths(key, layout, evidence):
                what = "text, such as run lengths or polygons" if is_textual else "run lengths"
                reason = f"holds {what}, and no image"
                hint += f"; if they are run lengths, {_RUN_LENGTHS_HINT}"
            elif pattern := layout.suggested_coordinates.get(key):
                reason = "may hold polygons, and is no image"
                hint += f", and add {setting('coordinates', {key: pattern})}"
            elif error := layout.unreadable.get(key):
                reason = f"is no mask: {error.message}"
                hint = f"{error.hint}; or {hint}" if error.hint else hint
            else:
                reason, hint = "does not fit the image", f"give its schema.shape, or {hint}"
        elif holds_text(key, evidence) and not (name == "coordinates" and is_applied):
            reason = "holds text, and not numbers"
            hint += "; numbers in JSON text are declared in schema.coordinates, as KEY/FIELD"
        elif name == "points" and key not in layout.evidence:
            reason, hint = "is not moved as points", "declare it with schema.coordinates"
        else:
            continue
        layout.declaration_error = ConfigError(f"schema.{name}: {key} {reason}", hint)
        return


def unmatched_declarations(settings: SchemaSettings, records: list[Features]) -> dict[str, str]:
    """Return the declared keys and JSON paths that no record has, each with its setting's name."""
    known = {key.removesuffix(STEPS_SUFFIX) for record in records for key in record}
    unmatched = {}
    for key, name in _declared_keys(settings):
        if name == "coordinates":
            is_known = any(_has_numbers_at(key, record) for record in records)
        else:
            is_known = key.removesuffix(STEPS_SUFFIX) in known
        if not is_known:
            unmatched[key] = name
    return unmatched


def _has_numbers_at(path: str, record: Features) -> bool:
    for key in record:
        if f"{path}/".startswith(f"{key}/") or key == path + STEPS_SUFFIX:
            documents = [parse_json(text) for text in byte_values(record[key])]
            if any(path in number_places(document, key) for document in documents):
                return True
            if not any(documents) and key in (path, path + STEPS_SUFFIX):
                return True
    return False


def report_unmatched(layout: Layout, unmatched: dict[str, str], settings: SchemaSettings) -> None:
    """Warn of declarations that match nothing. They are errors if a feature would go stale.

    Otherwise they are harmless, as when a test split has no boxes.
    """
    declared = [f"{key} (schema.{name})" for key, name in unmatched.items()]
    message = f"no sampled record has such values under {first_few(declared)}"
    if not layout.maybe_stale:
        layout.move_notes.append(message)
    elif not layout.declaration_error:
        matched = {k: v for k, v in settings.coordinates.items() if k not in unmatched}
        stale, what_to_do = sorted(layout.maybe_stale), advice([layout], matched)
        layout.declaration_error = ConfigError(
            f"{message}, and these would not follow the image: {first_few(stale, 12)}",
            f"correct or remove that setting. If they depend on the geometry, {what_to_do}; "
            f"if not, {keep_advice(stale, layout.likely_geometry)}",
        )
