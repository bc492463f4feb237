"""Finds boxes and points."""

from collections.abc import Iterator

from tfrecipes.builtin.schemas import layout as by
from tfrecipes.builtin.schemas.coordinates import STANDARD_BOXES, CoordinateKeys, x_and_y
from tfrecipes.builtin.schemas.deciding.columns import with_columns
from tfrecipes.builtin.schemas.deciding.evidence import Evidence
from tfrecipes.builtin.schemas.deciding.metadata import is_free
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.objects import ObjectKeys, split_frames
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import STEPS_SUFFIX, Features, byte_values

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
