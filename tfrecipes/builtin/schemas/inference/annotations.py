"""Infers boxes and points, and what belongs to each box: columns, an area, a mask and points."""

from collections.abc import Iterator
from typing import Any

from tfrecipes.builtin.schemas.annotations import (
    STANDARD_BOXES,
    CoordinateKeys,
    ObjectKeys,
    divides_among,
    point_keys,
    split_frames,
)
from tfrecipes.builtin.schemas.arrays import parse_tensor
from tfrecipes.builtin.schemas.coordinates import MixedCoordinates, parse_json
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.evidence import Evidence, map_intact
from tfrecipes.builtin.schemas.layout import (
    BY_BOX_COUNT,
    BY_DECLARATION,
    BY_MANIFEST,
    BY_NAME_AND_VALUES,
    BY_STANDARD_KEY,
    ImagePoints,
    Layout,
)
from tfrecipes.builtin.schemas.settings import own_entry
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import (
    NUMERIC,
    STEPS_SUFFIX,
    Features,
    Ints,
    Steps,
    byte_values,
)
from tfrecipes.storage.text import is_text

_STANDARD_POINTS = [point_keys(f"image/object/{name}") for name in ("keypoint", "densepose")]
# The names that `Objects` has for two of its columns: by key without its prefix, and by role.
_COLUMN_BY_KEY = {
    **dict.fromkeys(("class/label", "bbox/label", "image/class/label"), "label"),
    **dict.fromkeys(("labels", "classes"), "label"),
    **dict.fromkeys(("class/text", "image/class/text"), "text"),
}
_COLUMN_BY_ROLE = {roles.OBJECT_LABEL: "label", roles.OBJECT_TEXT: "text"}
_IMAGE_CLASS_ROLES = roles.LABEL, roles.TEXT, roles.LABELS, roles.TEXTS


def infer_annotations(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.objects` and `layout.points`."""
    images = {field.key: field for field in layout.images if not field.owner}
    finders, points = [], []
    for candidate in _candidates(evidence):
        if not all(map(layout.is_unassigned, candidate.keys)):
            continue
        image = images[names.closest_key(candidate.key, images)]
        if not _has_valid_coordinates(candidate, image, evidence):
            continue
        layout.evidence |= dict.fromkeys(candidate.keys, candidate.evidence)
        if candidate.arity == 2:
            points.append(candidate)
        else:
            finders.append(_ColumnFinder(candidate, image, layout, evidence))
    # A set nested in another, such as `object/part/`, has longer keys and takes its columns first.
    by_boxes: dict[CoordinateKeys, ObjectKeys] = {}
    for finder in sorted(finders, key=lambda finder: -len(finder.boxes.key)):
        taken_masks = [objects.masks for objects in by_boxes.values()]
        by_boxes[finder.boxes] = finder.find(points, taken_masks)
    layout.objects = [by_boxes[finder.boxes] for finder in finders]
    for coordinates in points:
        if coordinates.key.endswith(STEPS_SUFFIX):  # in a feature list, only objects' points move
            for key in coordinates.keys:
                layout.evidence.pop(key, None)
        else:
            owner = names.closest_key(coordinates.key, images)
            layout.points.append(ImagePoints(coordinates, owner))


def infer_coordinates(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.coordinates`, from the settings or else from a manifest."""
    settings = evidence.settings
    images = [field.key for field in layout.images if not field.owner]
    for key in filter(layout.is_unassigned, evidence.keys):
        role = evidence.sidecars.roles.get(key, roles.Role(""))
        pattern: tuple[str, ...] | None = own_entry(key, settings.coordinates)
        dtype: str | None = own_entry(key, settings.dtype)
        declared = settings.coordinates.items()
        paths = tuple(
            (path, axes)
            for path, axes in declared
            if f"{path}/".startswith(f"{key}/") and (path == key or path not in evidence.present)
        )
        if paths and holds_json(key, evidence):
            pattern, layout.evidence[key] = ("x", "y"), BY_DECLARATION
        elif pattern and holds_text(key, evidence):
            continue  # `check_declarations` says why
        elif pattern:
            paths, layout.evidence[key] = (), BY_DECLARATION
        elif role.name.endswith(roles.COORDINATES):
            paths, pattern, layout.evidence[key] = (), role.coordinates, BY_MANIFEST
            dtype = dtype or role.name.removesuffix(roles.COORDINATES).strip()
        else:
            continue
        owner = names.closest_key(key, images)
        layout.coordinates.append(MixedCoordinates(key, pattern, dtype or "", owner, paths))


def holds_json(key: str, evidence: Evidence) -> bool:
    """Return whether a feature is JSON text in most sampled records."""

    def test(record: Features) -> bool:
        return any(parse_json(value) is not None for value in byte_values(record[key]))

    return evidence.pass_rate("JSON", [key], test) > 0.5


def holds_text(key: str, evidence: Evidence) -> bool:
    """Return whether a feature is text in every sampled record."""

    def test(record: Features) -> bool:
        return bool(values := byte_values(record[key])) and all(map(is_text, values))

    return evidence.pass_rate("only text", [key], test) == 1


def _candidates(evidence: Evidence) -> Iterator[CoordinateKeys]:
    """Yield the keys that may hold boxes or points, with the strongest evidence first."""
    settings, defaults = evidence.settings, type(evidence.settings)
    in_pixels = settings.units == "pixels"

    def declared(keys: tuple[str, ...], arity: int, order: str) -> CoordinateKeys:
        stored = tuple(key if key in evidence.present else key + STEPS_SUFFIX for key in keys)
        return CoordinateKeys(stored, arity, order, in_pixels, BY_DECLARATION)

    groups = [settings.boxes] if len(settings.boxes) == 4 else [(key,) for key in settings.boxes]
    boxes = [declared(keys, 4, settings.box_order) for keys in groups]
    standard = [STANDARD_BOXES, *_STANDARD_POINTS]
    is_default = settings.boxes == defaults.boxes and settings.box_order == defaults.box_order
    if is_default and not in_pixels:  # the user did not declare these boxes
        standard = boxes + standard
    else:
        yield from boxes
    yield from (declared(keys, 2, "xyxy") for keys in settings.points)
    yield from evidence.sidecars.coordinates
    yield from (coordinates._replace(evidence=BY_STANDARD_KEY) for coordinates in standard)
    for keys in (*names.corner_keys(evidence.keys), *names.keypoint_keys(evidence.keys)):
        yield CoordinateKeys(keys, len(keys), evidence=BY_NAME_AND_VALUES)


def _has_valid_coordinates(
    candidate: CoordinateKeys, image: ImageField, evidence: Evidence
) -> bool:
    """Return whether enough sampled records have valid coordinates under a candidate's keys.

    Declared keys need none, those known only by their names need all, and the others need half.
    """
    if candidate.evidence == BY_DECLARATION:
        return True
    is_feature_list = candidate.key.endswith(STEPS_SUFFIX)

    def is_valid(record: Features) -> bool:
        if not all(key in record for key in candidate.keys):
            return False
        frames = [record]
        if is_feature_list:
            frames = split_frames(record, candidate.keys, len(image.read(record).images))
        return not any(map(candidate.validation_error, frames))

    has_no_objects = evidence.empty.issuperset(candidate.keys) and not is_feature_list
    rate = evidence.pass_rate(candidate, [candidate.key, image.key], is_valid, has_no_objects)
    return rate == 1 if candidate.evidence == BY_NAME_AND_VALUES else rate >= 0.5


class _ColumnFinder:
    """Finds the features that belong to one set of boxes, by their keys and their lengths."""

    def __init__(
        self, boxes: CoordinateKeys, image: ImageField, layout: Layout, evidence: Evidence
    ) -> None:
        self.boxes, self._image, self._layout, self._evidence = boxes, image, layout, evidence
        tfds_prefix = evidence.sidecars.box_prefixes.get(boxes.key)
        self._prefix = tfds_prefix or names.object_prefix(boxes.key)
        self._has_object_prefix = not names.words(self._prefix).isdisjoint({"object", "objects"})
        self._is_feature_list = boxes.key.endswith(STEPS_SUFFIX)
        self._is_fixed_by_tfds = boxes.key in evidence.sidecars.fixed_boxes
        # With one box in every record, any scalar would have the length of a column.
        rate = evidence.pass_rate("several boxes", [boxes.key], lambda r: boxes.count(r) > 1)
        self._has_several_boxes = rate > 0

    def find(self, free_points: list[CoordinateKeys], taken_masks: list[str]) -> ObjectKeys:
        """Return the `ObjectKeys` of these boxes. Their points are removed from `free_points`."""
        layout, evidence = self._layout, self._evidence
        has_box_per_frame = self._has_box_per_frame()
        per_frame = self._is_feature_list or (
            has_box_per_frame and self.boxes.key not in evidence.empty
        )
        columns: dict[str, str] = {}
        points, ragged = self._take_points(free_points, columns)
        area = self._take_columns(columns)
        masks = "" if per_frame else self._take_masks(taken_masks)
        rest = [k for k in evidence.keys if k not in layout.evidence and k not in evidence.empty]
        rest += [field.key for field in layout.images if field.owner and field.key != masks]
        # All members of a TFDS sequence must stay equally long, even those that were not taken.
        is_tfds_sequence = self.boxes.key in evidence.sidecars.box_prefixes
        has_unread_member = is_tfds_sequence and any(map(self._is_under_prefix, rest))
        return ObjectKeys(
            self.boxes,
            self._prefix,
            columns=columns,
            area=area,
            masks=masks,
            points=points,
            ragged=ragged,
            owner=self._image.key,
            fixed=has_box_per_frame or self._is_fixed_by_tfds or has_unread_member,
            per_frame=per_frame,
            possible_columns=tuple(
                key for key in rest if key not in layout.kept and self._is_possible_column(key)
            ),
        )

    def _has_box_per_frame(self) -> bool:
        """Return whether the image has several frames, and a flat list has one box for each."""

        def test(records: list[Features]) -> bool:
            boxes = [self.boxes.count(record) for record in records]
            frames = [len(byte_values(record[self._image.key])) for record in records]
            return boxes == frames and max(boxes) > 1

        if self._is_feature_list:
            return False
        keys = [self.boxes.key, self._image.key]
        return self._evidence.cached_test("box per frame", keys, test, False)

    def _take_points(
        self, free_points: list[CoordinateKeys], columns: dict[str, str]
    ) -> tuple[dict[str, CoordinateKeys], frozenset[str]]:
        """Return the boxes' points by name, and the ragged ones' names. Extends `columns` too."""
        points, ragged = {}, set()
        for coordinates in list(free_points):
            stem = coordinates.key.removesuffix(STEPS_SUFFIX).removesuffix("/x")
            name = stem.removeprefix(self._prefix)
            if self._is_ragged(coordinates, stem):
                ragged.add(name)
                for key in (f"{stem}/num", *self._point_columns(coordinates, stem)):
                    columns[key.removeprefix(self._prefix)] = key
                    self._layout.evidence[key] = coordinates.evidence
            elif not self._column_evidence(coordinates.key, is_spatial=True):
                continue
            points[name] = coordinates
            free_points.remove(coordinates)
        return points, frozenset(ragged)

    def _is_ragged(self, points: CoordinateKeys, stem: str) -> bool:
        """Return whether `STEM/num` gives each object a different number of points."""
        count_key = f"{stem}/num"
        if count_key not in self._evidence.present or not self._is_under_prefix(stem):
            return False

        def test(records: list[Features]) -> bool:
            counts = [values for record in records if type(values := record[count_key]) is Ints]
            adds_up = list(map(sum, counts)) == list(map(points.count, records))
            return adds_up and any(len(set(values)) > 1 for values in counts)

        keys = [count_key, points.key]
        return stem.endswith("/densepose") or self._evidence.cached_test(
            "ragged", keys, test, False
        )

    def _point_columns(self, points: CoordinateKeys, stem: str) -> list[str]:
        """Return the unassigned keys under `stem` that have a value for each point."""
        evidence = self._evidence

        def has_value_per_point(key: str) -> bool:
            if key in evidence.empty or points.key in evidence.empty:
                return key in evidence.empty and points.key in evidence.empty
            rate = evidence.pass_rate(
                "per point", [key, points.key], lambda r: len(r[key] or ()) == points.count(r)
            )
            return rate > 0.5

        keys = (key for key in evidence.keys if key.startswith(f"{stem}/") and key != f"{stem}/num")
        return [
            key for key in keys if key not in self._layout.evidence and has_value_per_point(key)
        ]

    def _take_columns(self, columns: dict[str, str]) -> str:
        """Add the boxes' columns to `columns`, and return the key of their area, or ""."""
        layout, area = self._layout, ""
        for key in self._evidence.keys:
            if key in layout.evidence or not (reason := self._column_evidence(key)):
                continue
            layout.evidence[key] = reason
            name = key.removesuffix(STEPS_SUFFIX).removeprefix(self._prefix)
            role = self._evidence.sidecars.roles.get(key, roles.Role("")).name
            may_be_area = "area" in names.words(name) or role == roles.OBJECT_AREA
            if may_be_area and not area and key not in layout.kept and self._is_pixel_area(key):
                area = key
            else:
                usual_name = _COLUMN_BY_ROLE.get(role) or _COLUMN_BY_KEY.get(name, name)
                columns[name if usual_name in columns else usual_name] = key
        return area

    def _is_pixel_area(self, key: str) -> bool:
        """Return whether a column is an area in pixels. One that never passes 1 is relative."""
        image = self._layout.images[0]

        def fits_image(record: Features) -> bool:
            height, width = image.first_image(record).size
            areas: Any = record[key]
            return bool(max(areas) <= 2 * height * width)

        def test(records: list[Features]) -> bool:
            lists: list[Any] = [record[key] for record in records]
            if not all(isinstance(areas, NUMERIC) for areas in lists) or max(map(max, lists)) <= 1:
                return False
            return names.is_standard_column(key) or all(map_intact(fits_image, records))

        in_pixels = self._evidence.cached_test("pixel area", [key, image.key], test, True)
        return in_pixels and not self._is_feature_list and self._match_rate(key, exact=True) > 0.5

    def _take_masks(self, taken_masks: list[str]) -> str:
        """Return the key that has a mask for each box, or "". Masks may be a tensor's channels."""
        for index, field in enumerate(self._layout.images):
            if not field.owner or field.key in taken_masks:
                continue
            stacked = [field.with_spec(stacked=True)] if self._is_3d_tensor(field) else []
            for variant in (*stacked, field):
                if self._column_evidence(field.key, variant, is_spatial=True):
                    self._layout.images[index] = variant
                    return field.key
        return ""

    def _is_3d_tensor(self, field: ImageField) -> bool:
        def test(record: Features) -> bool:
            values = byte_values(record[field.key])
            tensor = parse_tensor(values[0]) if len(values) == 1 else None
            return tensor is not None and tensor.ndim == 3

        return self._evidence.pass_rate("3D tensor", [field.key], test) == 1

    def _column_evidence(
        self, key: str, masks: ImageField | None = None, *, is_spatial: bool = False
    ) -> str:
        """Return the evidence that `key` belongs to the boxes, or "" if there is too little.

        `masks` is how to read it, if it holds masks. `is_spatial` is for masks and points.
        """
        evidence = self._evidence
        if key.endswith(STEPS_SUFFIX) != self._is_feature_list or "/ragged_" in key:
            return ""
        if (key in evidence.empty) != (self.boxes.key in evidence.empty) and not is_spatial:
            return ""
        if key.removesuffix(STEPS_SUFFIX) in evidence.settings.columns:
            return BY_DECLARATION
        if self._is_under_prefix(key):
            rate = self._match_rate(key, masks, exact=False)
            if names.is_standard_column(key):
                return BY_STANDARD_KEY if rate > 0.5 else ""
            return BY_BOX_COUNT if rate == 1 else ""
        if stated_by := evidence.sidecars.columns.get(key):
            return stated_by if self._match_rate(key, masks, exact=False) == 1 else ""
        is_likely = self._may_belong_without_prefix(key, is_spatial)
        return BY_BOX_COUNT if is_likely and self._match_rate(key, masks, exact=True) == 1 else ""

    def _may_belong_without_prefix(self, key: str, is_spatial: bool) -> bool:
        """Return whether a key outside the boxes' prefix could still be one of their columns."""
        stated = self._evidence.sidecars.roles.get(key, roles.Role("")).name
        if self.boxes.evidence == BY_MANIFEST and stated in _IMAGE_CLASS_ROLES:
            return False
        if self._is_fixed_by_tfds:  # a label beside a single box is the image's
            return False
        if self._has_object_prefix and not names.is_per_object(key):  # likewise outside `object/`
            return False
        if names.suggests_column(key):
            return self._has_several_boxes or not self._prefix
        return is_spatial and self._has_several_boxes and not self._prefix

    def _is_possible_column(self, key: str) -> bool:
        """Return whether an unassigned key may be per-box, so that dropping a box should warn."""
        if self._is_under_prefix(key):
            return True
        has_likely_key = not self._has_object_prefix or names.suggests_column(key)
        return self._has_several_boxes and has_likely_key and self._match_rate(key, exact=True) == 1

    def _is_under_prefix(self, key: str) -> bool:
        return bool(self._prefix) and key.startswith(self._prefix)

    def _match_rate(self, key: str, masks: ImageField | None = None, *, exact: bool) -> float:
        """Return the share of records in which `key` has a value, or a mask, for each box.

        Unless `exact`, it may also have the same number of values for each.
        """
        exact = exact or masks is not None

        def matches(length: int, boxes: int) -> bool:
            return length == boxes if exact else divides_among(length, boxes)

        def test(record: Features) -> bool:
            values: Any = record[key]
            if masks:
                return matches(len(masks.read(record).images), self.boxes.count(record))
            if not self._is_feature_list:
                return matches(len(values), self.boxes.count(record))
            box_steps: Any = record[self.boxes.key]
            if type(values) is not Steps or len(values) != len(box_steps):
                return False
            return all(
                matches(len(step or ()), self.boxes.count({self.boxes.key: boxes}))
                for step, boxes in zip(values, box_steps, strict=True)
            )

        name, keys = ("per box", exact, masks and masks.spec), [key, self.boxes.key]
        return self._evidence.pass_rate(name, keys, test, default=key in self._evidence.empty)
