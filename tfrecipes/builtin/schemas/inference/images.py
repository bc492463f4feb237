"""Finds the features that hold pictures and masks."""

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.schemas import layout as by
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.candidates import (
    SMALLEST_UNNAMED,
    TEXT,
    Candidate,
    examine,
    has_few_values,
    is_coherent,
    is_patchy,
    raw_mask,
    with_sure_type,
)
from tfrecipes.builtin.schemas.inference.evidence import Evidence
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.pixels import Storage, parse_tensor, stated_size
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Feature, Features, Floats, byte_values

_MAIN, _OBJECT_MASKS = "image/encoded", "image/object/mask"


def find_images(layout: Layout, keys: list[str], evidence: Evidence) -> None:
    found: dict[str, Candidate] = {}
    unread: list[str] = []
    for key in keys:
        result = examine(key, evidence, as_map=_may_be_map(key, evidence))
        if isinstance(result, Candidate):
            found[key] = result
        elif result is not None:
            unread.append(key)
            if _promises_pixels(key, evidence):
                layout.doubts[key] = result
    maps = {key: found.pop(key) for key in list(found) if _is_map(found[key], evidence)}
    pictures = _sorted(_pictures(found, evidence), evidence)
    fields = _with_masks_by_values(pictures, found, layout, evidence)
    first = fields[0] if fields else None
    if first and found[first.key].kind == "encoded":
        for key in [key for key in unread if (_stated_role(key, evidence) or (False,))[0]]:
            sized = examine(key, evidence, as_map=True, sized_as=first.key)
            if isinstance(sized, Candidate):  # a known mask may take its size from its picture
                maps[key] = sized
                del layout.doubts[key]
    fields = [*fields, *filter(None, (_mask(own, first, evidence) for own in maps.values()))]
    # A mask is no stand-in for a picture that is missing or cannot be read.
    if pictures or not (layout.doubts or any(map(names.suggests_pixels, evidence.empty))):
        _add(fields, bool(pictures), layout, evidence)
    for key in (*found, *maps, *unread) if layout.images else ():
        if key in layout.doubts:
            layout.left_alone[key] = "may hold pixels, but could not be read"
        elif key not in layout.evidence and _covers(key, layout.images[0], evidence):
            layout.left_alone.setdefault(key, "has the size of an image")


def _add(fields: list[ImageField], has_picture: bool, layout: Layout, evidence: Evidence) -> None:
    """Each mask goes to the picture whose key is most like its own, if there is a picture."""
    if evidence.settings.images:
        for field in [f for f in fields if not (f.is_mask or f.key in evidence.settings.images)]:
            layout.left_alone[field.key] = "holds an image that is not in schema.images"
            fields.remove(field)
    owners = [field.key for field in fields if not field.is_mask or field is fields[0]]
    if not has_picture:
        owners = [field.key for field in fields]
    for field in sorted(fields, key=lambda field: field.key not in owners):
        owner = "" if field.key in owners else names.closest(field.key, owners)
        layout.images.append(field._replace(owner=owner))
        layout.evidence[field.key] = field.evidence


def _stated_role(key: str, evidence: Evidence) -> tuple[bool, str] | None:
    """Whether it is a mask, and on whose word."""
    settings, described = evidence.settings, evidence.described
    if key in settings.masks:
        return True, by.DECLARED
    if key in settings.images:
        return False, by.DECLARED
    if key in described.masks:
        return True, described.masks[key]
    if key in described.pictures:
        return False, described.pictures[key]
    if key in (_MAIN, _OBJECT_MASKS, "image/segmentation/class/encoded"):
        return key != _MAIN, by.STANDARD
    return None


def _may_be_map(key: str, evidence: Evidence) -> bool:
    stated = _stated_role(key, evidence)
    return stated[0] if stated else names.suggests_mask(key) or names.suggests_labels(key)


def _is_map(found: Candidate, evidence: Evidence) -> bool:
    """A name must be borne out: a `label` may be the large picture of a super-resolution pair."""
    key = found.field.key
    if not found.field.is_mask or _stated_role(key, evidence):
        return found.field.is_mask
    is_grey = found.channels == {1}
    if names.suggests_mask(key):
        return found.lossless or is_grey or is_patchy(found.field, evidence)
    if found.kind != "encoded" or (found.lossless and is_grey):
        return True
    return found.lossless and is_patchy(found.field, evidence)


def _pictures(found: dict[str, Candidate], evidence: Evidence) -> list[ImageField]:
    """Raw values can have a picture's length by chance, so beside a surer one they need more."""

    def doubt(candidate: Candidate) -> int:
        key = candidate.field.key
        if candidate.kind == "encoded" or _stated_role(key, evidence):
            return 0
        if names.suggests_pixels(key.removesuffix("/value")):
            return 1 if names.names_pixels(key.removesuffix("/value")) else 2
        is_plausible = candidate.always and not candidate.flat and candidate.channels <= {1, 3, 4}
        return 3 if is_plausible else 4

    def joins(candidate: Candidate) -> bool:
        field, is_twin = candidate.field, candidate[1:5] == best[1:5]
        has_own_size = bool(field.size_keys) and field.size_keys != best.field.size_keys
        if doubt(candidate) > 2 or not (is_twin or candidate.channels <= {1, 3, 4}):
            return False
        if has_own_size or candidate.sizes_vary:
            return True
        if doubt(candidate) == 1:
            return is_twin or is_coherent(field, evidence)
        is_list = candidate.kind in ("floats", "ints")
        return is_twin and not is_list and is_coherent(field, evidence)

    if min(map(doubt, found.values()), default=4) == 4:
        return []
    best = min(found.values(), key=doubt)
    fields = []
    for key, candidate in found.items():
        if doubt(candidate) == doubt(best) or joins(candidate):
            stated = _stated_role(key, evidence)
            why = by.PAYLOAD if candidate.kind == "encoded" else "its length fits the stated size"
            why = by.TFDS if key in evidence.described.arrays else why
            fields.append(
                candidate.field._replace(is_mask=False, evidence=stated[1] if stated else why)
            )
    return fields


def _sorted(pictures: list[ImageField], evidence: Evidence) -> list[ImageField]:
    declared = evidence.settings.images

    def rank(field: ImageField) -> tuple[object, ...]:
        def is_as_stated(record: Features) -> bool:
            return stated_size(record, field.size_keys)[:2] == field.read(record).images[0].size

        position = declared.index(field.key) if field.key in declared else len(declared)
        claim = "as stated", *field.size_keys.items()
        differs = evidence.share(claim, [field.key], is_as_stated) <= 0.5
        return position, differs, len(names.subject(field.key)), field.key

    return sorted(pictures, key=rank) if len(pictures) > 1 else pictures


def _with_masks_by_values(
    pictures: list[ImageField], found: dict[str, Candidate], layout: Layout, evidence: Evidence
) -> list[ImageField]:
    """Beside a photo, a lossless image of a few values is a mask whatever its key."""
    if len(pictures) < 2:
        return pictures
    open_to_it = [
        f for f in pictures if found[f.key].lossless and not _stated_role(f.key, evidence)
    ]
    few = {field.key for field in open_to_it if has_few_values(field, evidence)}
    if len(few) == len(pictures):  # no photo
        few = {field.key for field in pictures[1:] if not names.suggests_pixels(field.key)}
    fields = []
    for field in pictures:
        if field.key in few:
            field = field._replace(is_mask=True, evidence="it has few values")
        elif field in open_to_it and field is not pictures[0] and _is_target(found[field.key]):
            layout.notes.append(f"{field.key} was taken for a mask (see schema.images)")
            field = field._replace(is_mask=True, evidence=by.NAME_AND_VALUES)
        fields.append(field)
    # What is called just `image` stays the main one.
    return sorted(fields, key=lambda field: field.is_mask and bool(names.subject(field.key)))


def _is_target(found: Candidate) -> bool:
    return found.channels == {1} and names.suggests_target(found.field.key)


def _mask(found: Candidate, picture: ImageField | None, evidence: Evidence) -> ImageField | None:
    key, field = found.field.key, found.field
    stated = _stated_role(key, evidence)
    why = stated[1] if stated else by.NAME_AND_VALUES
    if found.kind in ("encoded", "float PNG"):
        return field._replace(evidence=why)
    if key == _OBJECT_MASKS and evidence.share("floats", [key], lambda r: type(r[key]) is Floats):
        stack = Storage(channels_first=True, is_map=True, stacked=True)
        return field._replace(storage=stack, evidence=why)
    fitting = raw_mask(found, picture, evidence)
    if fitting is None and why in (by.DECLARED, by.MANIFEST):
        fitting = with_sure_type(found, evidence)
    return fitting and fitting._replace(evidence=why)


def _promises_pixels(key: str, evidence: Evidence) -> bool:
    def is_short(feature: Feature) -> bool:
        """Such as an `image_source` or an `image_mean`."""
        if values := byte_values(feature):
            return len(values[0]) < 4 * SMALLEST_UNNAMED and bool(TEXT.fullmatch(values[0]))
        return len(feature or ()) < SMALLEST_UNNAMED

    if _stated_role(key, evidence) or names.promises_image(key):
        return True
    return (
        names.suggests_pixels(key)
        and evidence.share("short", [key], lambda r: is_short(r[key])) < 1
    )


def _covers(key: str, picture: ImageField, evidence: Evidence) -> bool:
    """Whether it has some values for each pixel, as optical flow does."""

    def test(records: list[Features]) -> bool:
        try:
            size = picture.read(records[0]).images[0].size
        except DataError:
            return False
        values = byte_values(records[0][key])
        if values and (tensor := parse_tensor(values[0])) is not None:
            return size in (tensor.shape[:2], tensor.shape[1:3])
        return len(values[0] if values else records[0][key] or ()) % (size[0] * size[1]) == 0

    return evidence.judge("covers", [key, picture.key], test, False)
