"""Decides which features are images and which are masks, and which image is the main one."""

from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.candidates import (
    Candidate,
    find_candidate,
    has_few_values,
    has_same_aspect_ratio,
    has_uniform_regions,
    has_values_per_pixel,
    is_always_short,
    is_smooth,
    looks_like_mask_stack,
)
from tfrecipes.builtin.schemas.inference.evidence import Evidence, map_intact
from tfrecipes.builtin.schemas.layout import (
    BY_BYTES,
    BY_DECLARATION,
    BY_FEW_VALUES,
    BY_LENGTH,
    BY_MANIFEST,
    BY_NAME_AND_VALUES,
    BY_STANDARD_KEY,
    BY_TFDS,
    Layout,
)
from tfrecipes.builtin.schemas.pixels import MASK_STACK, stated_size
from tfrecipes.builtin.schemas.settings import declared_for, is_listed, own_entry
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Features, Floats
from tfrecipes.model.records.roles import COORDINATES, IMAGE
from tfrecipes.model.sample import Sizes, look_aligned

_OBJECT_MASKS = "image/object/mask"
_USUAL_CHANNELS = {1, 3, 4}


class _KnownRole(NamedTuple):
    """Whether a feature is an image or a mask, per the settings, a sidecar or a standard key."""

    is_mask: bool
    evidence: str


class _Confidence(IntEnum):
    """The strength of the evidence that a candidate is an image."""

    NONE = 0
    LENGTH_FITS = 1  # raw values, under any key
    KEY_MENTIONS_IMAGE = 2  # such as `image_embedding`
    KEY_MEANS_IMAGE = 3  # such as `left_image`
    CERTAIN = 4  # it is encoded, or has a known role


def infer_images(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.images`, and record the features that may hold pixels but are not read."""
    candidates, unreadable = _find_candidates(layout, evidence)
    masks = {key: c for key, c in candidates.items() if _is_mask_by_key(c, evidence)}
    images = _select_images([c for key, c in candidates.items() if key not in masks], evidence)
    if len(images) > 1:
        images.sort(key=lambda field: _main_image_order(field, evidence))
        images = _mark_masks_by_pixels(images, candidates, layout, evidence)
    main = images[0] if images else None
    if main and candidates[main.key].kind == "encoded":
        for key in unreadable:  # a raw mask with no stated size may have its image's
            if (known := _known_role(key, evidence)) and known.is_mask:
                retried = find_candidate(key, evidence, as_mask=True, size_from=main.key)
                if isinstance(retried, Candidate):
                    masks[key] = retried
                    del layout.decode_errors[key]
    mask_fields = [field for c in masks.values() if (field := _mask_field(c, main, evidence))]
    # A mask is no stand-in for an image that is missing or cannot be read.
    if images or not (layout.decode_errors or any(map(names.suggests_pixels, evidence.empty))):
        _add_fields(images, mask_fields, layout)
    if layout.images:
        others = [key for key in candidates if key not in masks]
        _record_unparsed([*others, *masks, *unreadable], layout, evidence)


def infer_aligned(layout: Layout, evidence: Evidence) -> None:
    """Fill in `layout.aligned`: the images whose size ratio to the main one never changes."""
    main, declared = layout.images[0], evidence.settings.aligned
    for field in layout.images:
        if field.owner or declared is False:
            continue
        keys, test = [main.key, field.key], partial(_size_pairs, main, field)
        name = "size pairs", main.spec, field.spec
        pairs = evidence.cached_test(name, keys, test, list[Sizes]())
        if declared or look_aligned(pairs):
            layout.aligned.add(field.key)
            if any(main_size != size for main_size, size in pairs):
                layout.scaled.add(field.key)


def _size_pairs(main: ImageField, other: ImageField, records: list[Features]) -> list[Sizes]:
    """Return the distinct pairs of the main image's size and a further image's, or a frame's."""

    def pairs(record: Features) -> set[Sizes]:
        size, images = main.first_image(record).size, other.read(record).images
        return {(size, image.size) for image in (images[1:] if other is main else images)}

    return sorted(set().union(*map_intact(pairs, records)))


def _find_candidates(layout: Layout, evidence: Evidence) -> tuple[dict[str, Candidate], list[str]]:
    """Return the candidates by key, and the keys that look like pixels but cannot be read."""
    candidates, unreadable = {}, []
    for key in evidence.keys:
        if key in evidence.empty or key in layout.kept or _holds_coordinates(key, evidence):
            continue
        known = _known_role(key, evidence)
        as_mask = known.is_mask if known else names.suggests_mask(key) or names.suggests_labels(key)
        result = find_candidate(key, evidence, as_mask=as_mask)
        if isinstance(result, Candidate):
            candidates[key] = result
        elif result is not None:
            unreadable.append(key)
            layout.unreadable[key] = result
            if _should_hold_pixels(key, evidence):
                layout.decode_errors[key] = result
    return candidates, unreadable


def _holds_coordinates(key: str, evidence: Evidence) -> bool:
    role = evidence.sidecars.roles.get(key)
    is_declared = own_entry(key, evidence.settings.coordinates)
    return bool(is_declared or (role and role.name.endswith(COORDINATES)))


def _known_role(key: str, evidence: Evidence) -> _KnownRole | None:
    """Return the role that the settings, a sidecar or a standard key give `key`, or None."""
    settings, sidecars = evidence.settings, evidence.sidecars
    if is_listed(key, settings.masks) or key in settings.images:
        return _KnownRole(is_listed(key, settings.masks), BY_DECLARATION)
    if stated_by := sidecars.masks.get(key) or sidecars.other_images.get(key):
        return _KnownRole(key in sidecars.masks, stated_by)
    if key in ("image/encoded", _OBJECT_MASKS, "image/segmentation/class/encoded"):
        return _KnownRole(key != "image/encoded", BY_STANDARD_KEY)
    return None


def _has_own_shape(key: str, evidence: Evidence) -> bool:
    """Return whether `schema.shape` names `key`, which makes it an image or a mask."""
    return own_entry(key, evidence.settings.shape) is not None


def _should_hold_pixels(key: str, evidence: Evidence) -> bool:
    if _known_role(key, evidence) or names.is_standard_image(key) or _has_own_shape(key, evidence):
        return True
    return names.suggests_pixels(key) and not is_always_short(key, evidence)


def _is_mask_by_key(candidate: Candidate, evidence: Evidence) -> bool:
    """Return whether a candidate is a declared mask, or has a mask's key and mask-like pixels.

    The key is not enough: `label` may be the large image of a super-resolution pair.
    """
    field = candidate.field
    if not field.is_mask or _known_role(field.key, evidence):
        return field.is_mask
    is_grey = candidate.channels == {1}
    if names.suggests_mask(field.key):
        return candidate.lossless or is_grey or has_uniform_regions(field, evidence)
    if candidate.kind != "encoded":
        return candidate.channels != {3} or not _is_photo(field, evidence)
    return candidate.lossless and (is_grey or has_uniform_regions(field, evidence))


def _is_photo(field: ImageField, evidence: Evidence) -> bool:
    is_flat = has_uniform_regions(field, evidence) or has_few_values(field, evidence)
    return not is_flat and is_smooth(field, evidence)


def _select_images(candidates: list[Candidate], evidence: Evidence) -> list[ImageField]:
    """Return the candidates of the highest confidence, and any others with supporting evidence."""
    confidences = [_confidence(candidate, evidence) for candidate in candidates]
    highest = max(confidences, default=_Confidence.NONE)
    if highest is _Confidence.NONE:
        return []
    best = candidates[confidences.index(highest)]
    return [
        candidate.field._replace(is_mask=False, evidence=_image_evidence(candidate, evidence))
        for candidate, confidence in zip(candidates, confidences, strict=True)
        if confidence is highest or _is_additional_image(candidate, confidence, best, evidence)
    ]


def _confidence(candidate: Candidate, evidence: Evidence) -> _Confidence:
    key = candidate.field.key
    if candidate.kind == "encoded" or _known_role(key, evidence) or _has_own_shape(key, evidence):
        return _Confidence.CERTAIN
    if (role := evidence.sidecars.roles.get(key)) and role.name == IMAGE:
        return _Confidence.CERTAIN
    key = key.removesuffix("/value")  # as TFDS stores a tensor of varying shape
    if names.suggests_pixels(key):
        is_noun = names.means_image(key)
        return _Confidence.KEY_MEANS_IMAGE if is_noun else _Confidence.KEY_MENTIONS_IMAGE
    has_declared_channels = len(declared_for(key, evidence.settings.shape) or ()) >= 3
    has_likely_channels = has_declared_channels or candidate.channels <= _USUAL_CHANNELS
    if candidate.always_readable and not candidate.is_2d and has_likely_channels:
        return _Confidence.LENGTH_FITS
    return _Confidence.NONE


def _is_additional_image(
    candidate: Candidate, confidence: _Confidence, best: Candidate, evidence: Evidence
) -> bool:
    """Return whether a raw candidate is an image too, given the most confident image `best`."""
    field, is_like_best = candidate.field, candidate.is_stored_like(best)
    has_separate_size = field.size_keys and field.size_keys != best.field.size_keys
    if confidence < _Confidence.KEY_MENTIONS_IMAGE:
        if field.is_mask:  # a `label` that is a photo
            return not names.suggests_mask(field.key)
        return bool(has_separate_size) and is_like_best and is_smooth(field, evidence)
    if not is_like_best and not candidate.channels <= _USUAL_CHANNELS:
        return False
    if has_separate_size or candidate.sizes_vary:
        return True
    if confidence is _Confidence.KEY_MEANS_IMAGE:
        return is_like_best or is_smooth(field, evidence)
    return is_like_best and candidate.kind not in ("floats", "ints") and is_smooth(field, evidence)


def _image_evidence(candidate: Candidate, evidence: Evidence) -> str:
    """Return the `BY_` constant that says why a candidate was taken for an image."""
    if known := _known_role(candidate.field.key, evidence):
        return known.evidence
    if _has_own_shape(candidate.field.key, evidence) and candidate.kind != "encoded":
        return BY_DECLARATION
    if candidate.field.key in evidence.sidecars.arrays:
        return BY_TFDS
    return BY_BYTES if candidate.kind == "encoded" else BY_LENGTH


def _main_image_order(field: ImageField, evidence: Evidence) -> tuple[int, bool, int, str]:
    """Return a sort key: declared images first, then those of the stated size, then plain keys."""

    def has_stated_size(record: Features) -> bool:
        stated = stated_size(record, field.size_keys)
        return (stated.height, stated.width) == field.first_image(record).size

    declared = evidence.settings.images
    position = declared.index(field.key) if field.key in declared else len(declared)
    rate = evidence.pass_rate(
        ("stated size", *field.size_keys.items()), [field.key], has_stated_size
    )
    position += position == len(declared) and field.key in evidence.sidecars.other_images
    return position, rate <= 0.5, len(names.subject_words(field.key)), field.key


def _mark_masks_by_pixels(
    images: list[ImageField], candidates: dict[str, Candidate], layout: Layout, evidence: Evidence
) -> list[ImageField]:
    """Reclassify images that have mask-like pixels as masks, and sort them last."""
    may_be_masks = [
        field
        for field in images
        if candidates[field.key].lossless and not _known_role(field.key, evidence)
    ]
    with_few_values = {field.key for field in may_be_masks if has_few_values(field, evidence)}
    if len(with_few_values) == len(images):  # there is no photo, so the keys must decide
        with_few_values = {
            field.key for field in images[1:] if not names.suggests_pixels(field.key)
        }
    fields = []
    for field in images:
        is_grey_target = candidates[field.key].channels == {1} and names.suggests_target(field.key)
        if field.key in with_few_values:
            field = field._replace(is_mask=True, evidence=BY_FEW_VALUES)
        elif is_grey_target and field in may_be_masks and field is not images[0]:
            layout.notes.append(f"{field.key} was taken for a mask (see schema.images)")
            field = field._replace(is_mask=True, evidence=BY_NAME_AND_VALUES)
        fields.append(field)
    # A generic key such as `image` stays the main image, even if it is a mask.
    return sorted(fields, key=lambda field: field.is_mask and bool(names.subject_words(field.key)))


def _mask_field(
    candidate: Candidate, image: ImageField | None, evidence: Evidence
) -> ImageField | None:
    """Return the field that reads a likely mask, or None if its values may not be a mask."""
    key = candidate.field.key
    known = _known_role(key, evidence)
    reason = known.evidence if known else BY_NAME_AND_VALUES
    reason = BY_DECLARATION if _has_own_shape(key, evidence) else reason
    field: ImageField | None
    if candidate.kind in ("encoded", "float PNG"):
        field = candidate.field
    elif key == _OBJECT_MASKS and evidence.pass_rate(
        "floats", [key], lambda record: type(record[key]) is Floats
    ):
        field = candidate.field._replace(spec=MASK_STACK)
    else:
        field = _raw_mask_field(candidate, image, evidence)
        if field is None and reason in (BY_DECLARATION, BY_MANIFEST):
            field = _keep_raw_if_type_is_unsure(candidate, evidence)
    return field and field._replace(evidence=reason)


def _raw_mask_field(
    candidate: Candidate, image: ImageField | None, evidence: Evidence
) -> ImageField | None:
    """Return the field that reads raw values as a mask, or None if the evidence is too weak."""
    field = candidate.field
    if not candidate.always_readable:
        return None
    if candidate.kind == "tensor" or field.key in evidence.sidecars.arrays:
        return _shaped_mask_field(candidate, image, evidence)
    is_bytes = candidate.kind == "bytes"
    if not candidate.channels <= ({1, 3} if is_bytes else {1}):
        return None
    if is_bytes and looks_like_mask_stack(field, evidence):
        return None
    if evidence.pass_rate("one-hot", [field.key], partial(_is_one_hot, field)) == 1:
        return None
    # The length may be chance, so the sizes, the key or the pixels must add to it.
    has_mask_key, is_few = names.means_mask(field.key), has_few_values(field, evidence)
    is_image = is_smooth(field, evidence) and (has_mask_key or is_few or is_bytes)
    if candidate.sizes_vary or is_image or (has_mask_key and is_few):
        return _keep_raw_if_type_is_unsure(candidate, evidence)
    return None


def _is_one_hot(field: ImageField, record: Features) -> bool:
    return bool(np.count_nonzero(field.first_image(record).source) == 1)


def _shaped_mask_field(
    candidate: Candidate, image: ImageField | None, evidence: Evidence
) -> ImageField | None:
    """Return the field for a tensor mask in the axis order that fits the image, or None."""
    field, spec = candidate.field, candidate.field.spec
    if image and not has_same_aspect_ratio(field, image, evidence):
        if candidate.is_2d or spec.channels_first or spec.float_png:
            return None
        shape = (*spec.shape[1:], *spec.shape[:1])
        planar = field.as_planar().with_spec(shape=shape)
        is_covering = has_same_aspect_ratio(planar, image, evidence)
        return planar.with_spec(stays_raw=True) if is_covering else None
    return field if candidate.channels <= {1, 3} else field.with_spec(stays_raw=True)


def _keep_raw_if_type_is_unsure(candidate: Candidate, evidence: Evidence) -> ImageField:
    """Return the field, marked `stays_raw` if its uint16 could be float16 or two channels.

    Resizing suits all three types, but encoding does not. Values all under 256 mean uint16.
    """
    field = candidate.field
    is_raw_uint16 = candidate.kind == "bytes" and candidate.dtype == "uint16"
    if not (is_raw_uint16 and field.spec.prefer_one_channel):
        return field
    rate = evidence.pass_rate(
        "under 256", [field.key], lambda record: field.first_image(record).source.max() < 256
    )
    return field if rate == 1 else field.with_spec(stays_raw=True)


def _add_fields(images: list[ImageField], masks: list[ImageField], layout: Layout) -> None:
    """Add the fields to the layout. Each mask belongs to the image with the most similar key."""
    fields = []
    for field in (*images, *masks):
        if field.is_mask or not layout.declared_images or field.key in layout.declared_images:
            fields.append(field)
        else:
            layout.unparsed_images[field.key] = "holds an image that is not in schema.images"
    # The main image has no owner even if it is a mask. With no image at all, no mask has one.
    owners = [f.key for f in fields if not f.is_mask or f is fields[0] or not images]
    for field in sorted(fields, key=lambda field: field.key not in owners):
        owner = "" if field.key in owners else names.closest_key(field.key, owners)
        layout.images.append(field._replace(owner=owner))
        layout.evidence[field.key] = field.evidence
        if names.suggests_distances(field.key):
            remark = "if its values are distances in pixels, they are those of the old geometry"
            layout.move_notes.append(f"{field.key} was resampled; {remark}")


def _record_unparsed(keys: list[str], layout: Layout, evidence: Evidence) -> None:
    """Record which of these keys may hold pixels that the layout does not read."""
    for key in keys:
        if key in layout.decode_errors:
            layout.unparsed_images[key] = "may hold pixels, but could not be read"
        elif key not in layout.evidence and has_values_per_pixel(key, layout.images[0], evidence):
            layout.unparsed_images.setdefault(key, "has the size of an image")
