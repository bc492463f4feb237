"""Finds boxes and points."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from tfrecipes.builtin.schemas import layout as by
from tfrecipes.builtin.schemas.annotations import (
    STANDARD_BOXES,
    CoordinateKeys,
    ObjectKeys,
    split_frames,
    x_and_y,
)
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.evidence import Evidence, readable
from tfrecipes.builtin.schemas.inference.metadata import is_free
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.pixels import parse_tensor
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import STEPS_SUFFIX, Features, Floats, Ints, byte_values

_STANDARD_POINTS = [x_and_y(f"image/object/{name}") for name in ("keypoint", "densepose")]


def find_annotations(layout: Layout, evidence: Evidence) -> None:
    pictures = {field.key: field for field in layout.images if not field.owner}
    sets, points = [], []
    for offer in _offers(evidence):
        if not all(is_free(key, layout, evidence) for key in offer.keys):
            continue
        owner = names.closest(offer.keys[0], list(pictures))
        if not _is_borne_out(offer, pictures[owner], evidence):
            continue
        layout.evidence |= dict.fromkeys(offer.keys, offer.evidence)
        if offer.width == 2:
            points.append(offer)
        else:
            sets.append(_object_keys(offer, pictures[owner], evidence))
    # A set nested in another, such as `object/part/`, takes its columns first.
    for objects in sorted(sets, key=lambda objects: -len(objects.boxes.keys[0])):
        layout.objects.append(with_columns(objects, points, layout, evidence))
    order = [objects.boxes for objects in sets]
    layout.objects.sort(key=lambda objects: order.index(objects.boxes))
    for own in points:
        if own.keys[0].endswith(STEPS_SUFFIX):  # only those of objects are followed there
            layout.evidence = {k: why for k, why in layout.evidence.items() if k not in own.keys}
        else:
            layout.points.append((own, names.closest(own.keys[0], list(pictures))))


def _offers(evidence: Evidence) -> Iterator[CoordinateKeys]:
    """Keys that may be coordinates, with the strongest evidence first."""
    settings, described = evidence.settings, evidence.described
    pixels = settings.units == "pixels"

    def stored(keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(key if key in evidence.present else key + STEPS_SUFFIX for key in keys)

    groups = [settings.boxes] if len(settings.boxes) == 4 else [(key,) for key in settings.boxes]
    boxes = [CoordinateKeys(stored(g), 4, settings.box_order, pixels, by.DECLARED) for g in groups]
    is_default = settings.boxes == type(settings).boxes and not pixels
    is_default = is_default and settings.box_order == type(settings).box_order
    yield from () if is_default else boxes
    for group in settings.points:
        yield CoordinateKeys(stored(group), 2, "xyxy", pixels, by.DECLARED)
    yield from described.coordinates
    yield from (own._replace(evidence=by.STANDARD) for own in boxes if is_default)
    for own in (STANDARD_BOXES, *_STANDARD_POINTS):
        yield own._replace(evidence=by.STANDARD)
    for group in (*names.corner_keys(evidence.keys), *names.keypoint_keys(evidence.keys)):
        yield CoordinateKeys(group, len(group), evidence=by.NAME_AND_VALUES)


def _is_borne_out(offer: CoordinateKeys, picture: ImageField, evidence: Evidence) -> bool:
    """What has only its name for it must fit throughout. Else a misfit is its record's fault."""

    def fits(record: Features) -> bool:
        if not all(key in record for key in offer.keys):
            return False
        if not offer.keys[0].endswith(STEPS_SUFFIX):
            return not offer.misfit(record)
        steps = split_frames(record, offer.keys, len(picture.read(record).images))
        return not any(map(offer.misfit, steps))

    if offer.evidence == by.DECLARED:
        return True
    in_steps = offer.keys[0].endswith(STEPS_SUFFIX)
    keys = [offer.keys[0], picture.key]
    is_empty = all(key in evidence.empty for key in offer.keys)
    share = evidence.share(offer, keys, fits, default=is_empty and not in_steps)
    return share == 1 if offer.evidence == by.NAME_AND_VALUES else share >= 0.5


def _object_keys(boxes: CoordinateKeys, picture: ImageField, evidence: Evidence) -> ObjectKeys:
    key, described = boxes.keys[0], evidence.described

    def has_a_box_a_frame(records: list[Features]) -> bool:
        counts = [(boxes.count(r), len(byte_values(r[picture.key]))) for r in records]
        return all(own == frames for own, frames in counts) and max(counts)[0] > 1

    in_steps = key.endswith(STEPS_SUFFIX)
    one_each = not in_steps and evidence.judge(
        "frames", [key, picture.key], has_a_box_a_frame, False
    )
    return ObjectKeys(
        boxes,
        described.prefixes.get(key) or names.object_prefix(key),
        owner=picture.key,
        fixed=one_each or key in described.fixed,
        per_frame=in_steps or (one_each and key not in evidence.empty),
    )


_IN_STEP = "in step with the boxes"
_COLUMN_NAMES = {
    **dict.fromkeys(("class/label", "bbox/label", "label", "labels", "classes"), "label"),
    "image/class/label": "label",
    **dict.fromkeys(("class/text", "image/class/text", "text"), "text"),
}
_NAMES_OF_ROLES = {roles.OBJECT_LABEL: "label", roles.OBJECT_TEXT: "text"}


class _Lengths:
    """How the length of a feature goes with the number of boxes."""

    def __init__(self, objects: ObjectKeys, evidence: Evidence) -> None:
        self.boxes, self.prefix, self.evidence = objects.boxes, objects.prefix, evidence
        self.first = self.boxes.keys[0]
        self.in_steps = self.first.endswith(STEPS_SUFFIX)
        self.is_alone = self.first in evidence.described.fixed  # then a label is the image's
        self.grouped = not names.words(self.prefix).isdisjoint({"object", "objects"})
        self.several = (
            evidence.share("several", [self.first], lambda r: self.boxes.count(r) > 1) > 0
        )

    def share(self, key: str, masks: ImageField | None = None, *, exactly: bool) -> float:
        """Of the records with boxes, those in which it has one value a box, or as many for each."""

        def test(record: Features) -> bool:
            own, boxes = record[key], record[self.first]
            if masks:
                pairs = [(len(masks.read(record).images), self.boxes.count(record))]
            elif self.in_steps:
                steps: Any = zip(own or (), boxes or (), strict=False)
                pairs = [(len(a or ()), len(b or ()) * len(self.boxes.keys) // 4) for a, b in steps]
                pairs += [(1, 0)] * (len(own or ()) != len(boxes or ()))
            else:
                pairs = [(len(own or ()), self.boxes.count(record))]
            return all(
                n == count or (not (exactly or masks) and count and n % count == 0)
                for n, count in pairs
            )

        claim = "in step", exactly or bool(masks), masks and masks.storage
        return self.evidence.share(claim, [key, self.first], test, key in self.evidence.empty)

    def why(self, key: str, masks: ImageField | None = None, *, spatial: bool = False) -> str:
        """The evidence that it belongs to the boxes, if there is any."""
        evidence = self.evidence
        if key.endswith(STEPS_SUFFIX) != self.in_steps or "/ragged_" in key:
            return ""
        if (key in evidence.empty) != (self.first in evidence.empty) and not spatial:
            return ""
        if key.removesuffix(STEPS_SUFFIX) in evidence.settings.columns:
            return by.DECLARED
        if self.prefix and key.startswith(self.prefix):
            share = self.share(key, masks, exactly=False)
            is_standard = names.is_standard_column(key)
            if share == 1 or (is_standard and share > 0.5):
                return by.STANDARD if is_standard else _IN_STEP
            return ""
        # Where objects have a prefix of their own, what lies outside it is the whole image's.
        is_named = names.suggests_column(key) and (self.several or not self.prefix)
        is_named = is_named or (spatial and self.several and not self.prefix)
        is_named = is_named and not self.is_alone and (not self.grouped or names.is_per_object(key))
        stated = evidence.described.columns.get(key, "")
        if (is_named or stated) and self.share(key, masks, exactly=not stated) == 1:
            return stated or _IN_STEP
        return ""


def with_columns(
    objects: ObjectKeys, points: list[CoordinateKeys], layout: Layout, evidence: Evidence
) -> ObjectKeys:
    """The points that it takes are removed from `points`."""
    lengths, prefix = _Lengths(objects, evidence), objects.prefix
    columns: dict[str, str] = {}
    own_points, ragged, area = {}, set(), ""
    for own in list(points):
        stem = own.keys[0].removesuffix(STEPS_SUFFIX).removesuffix("/x")
        name = stem.removeprefix(prefix)
        if counted := _counted_columns(own, stem, lengths, layout):
            columns |= {key.removeprefix(prefix): key for key in counted}
            layout.evidence |= dict.fromkeys(counted, own.evidence)
            ragged.add(name)
        elif not lengths.why(own.keys[0], spatial=True):
            continue
        own_points[name] = own
        points.remove(own)
    for key in evidence.keys:
        if key in layout.evidence or not (why := lengths.why(key)):
            continue
        layout.evidence[key] = why
        name = key.removesuffix(STEPS_SUFFIX).removeprefix(prefix)
        role = evidence.described.roles.get(key, roles.Role("")).name
        is_area = "area" in names.words(name) or role == roles.OBJECT_AREA
        if is_area and not area and key not in layout.kept and _is_area(key, lengths, layout):
            area = key
        else:
            short = _NAMES_OF_ROLES.get(role) or _COLUMN_NAMES.get(name, name)
            columns[name if short in columns else short] = key
    masks = "" if objects.per_frame else _masks(lengths, layout)
    rest = [
        key for key in evidence.keys if key not in layout.evidence and key not in evidence.empty
    ]
    rest += [field.key for field in layout.images if field.owner and field.key != masks]
    # TFDS must find as many values in each member of a sequence.
    is_stuck = lengths.first in evidence.described.prefixes and any(
        k.startswith(prefix) for k in rest
    )
    return objects._replace(
        columns=columns,
        area=area,
        masks=masks,
        points=own_points,
        ragged=frozenset(ragged),
        fixed=objects.fixed or is_stuck,
        doubtful=tuple(
            key for key in rest if key not in layout.kept and _is_doubtful(key, lengths)
        ),
    )


def _counted_columns(
    points: CoordinateKeys, stem: str, lengths: _Lengths, layout: Layout
) -> list[str]:
    """Where `num` gives each object its own number of points: it, and the lists beside them."""
    evidence, num, x = lengths.evidence, f"{stem}/num", points.keys[0]
    if num not in evidence.present or not (lengths.prefix and stem.startswith(lengths.prefix)):
        return []

    def counts_them(records: list[Features]) -> bool:
        counts = [own for record in records if type(own := record[num]) is Ints]
        adds_up = list(map(sum, counts)) == list(map(points.count, records))
        return adds_up and any(len(set(own)) > 1 for own in counts)

    if not (stem.endswith("/densepose") or evidence.judge("counts", [num, x], counts_them, False)):
        return []

    def has_one_each(key: str) -> bool:
        if key in evidence.empty or x in evidence.empty:
            return key in evidence.empty and x in evidence.empty
        return (
            evidence.share("as long", [key, x], lambda r: len(r[key] or ()) == points.count(r))
            > 0.5
        )

    beside = [key for key in evidence.keys if key.startswith(f"{stem}/") and key != num]
    return [num, *(key for key in beside if key not in layout.evidence and has_one_each(key))]


def _is_area(key: str, lengths: _Lengths, layout: Layout) -> bool:
    """In pixels, and no larger than its image. Areas that never pass 1 are shares of the image."""
    picture = layout.images[0]

    def test(records: list[Features]) -> bool:
        lists: list[Any] = [record[key] for record in records]
        if any(type(areas) not in (Ints, Floats) for areas in lists) or max(map(max, lists)) <= 1:
            return False
        return names.is_standard_column(key) or all(readable(fits_the_image, records))

    def fits_the_image(record: Features) -> bool:
        height, width = picture.read(record).images[0].size
        areas: Any = record[key]
        return bool(max(areas) <= 2 * height * width)

    in_pixels = lengths.evidence.judge("area", [key, picture.key], test, True)
    return in_pixels and not lengths.in_steps and lengths.share(key, exactly=True) > 0.5


def _masks(lengths: _Lengths, layout: Layout) -> str:
    """The key of a mask for each box. They may be the channels of one array."""
    taken = {objects.masks for objects in layout.objects}
    for number, field in enumerate(layout.images):
        if not field.owner:
            continue
        ways = [field]
        if lengths.evidence.share("tensor", [field.key], partial(_is_tensor, field.key)) == 1:
            ways.insert(0, field._replace(storage=field.storage._replace(stacked=True)))
        for way in ways:
            if field.key not in taken and lengths.why(field.key, way, spatial=True):
                layout.images[number] = way
                return field.key
    return ""


def _is_tensor(key: str, record: Features) -> bool:
    values = byte_values(record[key])
    return len(values) == 1 and getattr(parse_tensor(values[0]), "ndim", 0) == 3


def _is_doubtful(key: str, lengths: _Lengths) -> bool:
    if lengths.prefix and key.startswith(lengths.prefix):
        return True
    is_named = not lengths.grouped or names.suggests_column(key)
    return lengths.several and is_named and lengths.share(key, exactly=True) == 1
