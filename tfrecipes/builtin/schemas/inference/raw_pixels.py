"""Checks how raw pixels are read against the other interpretations of the same bytes.

Planar pixels have as many bytes as interleaved ones, so do swapped sides, and so does a smaller
image of a wider number type. Only in the right one are neighbouring pixels alike.
"""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import UnknownPixelFormatError
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.evidence import Evidence, map_intact
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.pixels import look_like_floats
from tfrecipes.builtin.schemas.settings import by_key, declared_for, setting
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.records.features import Features

# Photos and handwritten digits have a roughness of 0.5 to 1.3, and noise of 2.7.
_MAX_IMAGE_ROUGHNESS = 1.5
_MIN_RATIO = 1.2  # by which a better interpretation is smoother
_MIN_SHEAR = 0.15  # a vertical gradient is a little smoother with its sides swapped, yet is right
_MIN_SIDE = 9  # smaller images have too few neighbours to tell
_GRID = 48  # about this many rows and columns are compared with their neighbours
_DTYPES = ("uint8", "int8", "uint16", "int16", "float16", "float32", "int32", "float64")
_UNSHAPED = ("bytes", "zlib", "floats", "ints")  # the packings that do not state their own shape
_SWAPPED_ROLE = {"height": "width", "width": "height", "shape": "size", "size": "shape"}


class _Interpretation(NamedTuple):
    """A way to read an image's values, relative to the layout's own."""

    dtype: str
    channels: int
    is_planar: bool
    is_swapped: bool = False
    scale: float = 1  # of both sides
    frames: int = 1  # that follow one another

    def shape(self, pixels: Pixels) -> tuple[int, int, int]:
        """Return the height, width and channels that this gives the values of `pixels`."""
        height, width = pixels.shape[1::-1] if self.is_swapped else pixels.shape[:2]
        return int(height * self.scale), int(width * self.scale), self.channels


class _BestMatch(NamedTuple):
    """An interpretation that is clearly smoother than the layout's, and the shapes it gives."""

    candidate: _Interpretation
    current: _Interpretation
    shapes: list[tuple[int, int, int]]


def check_raw_pixels(layout: Layout, evidence: Evidence) -> None:
    """Set `layout.reading_error` if raw pixels are clearly misread, unless that is declared."""
    best_by_key: dict[str, _BestMatch] = {}
    for field in layout.images:
        name = "interpretations", field.spec, *field.size_keys.items()
        best = evidence.cached_test(name, [field.key], partial(_find_best_match, field), None)
        if best and _is_declared(field.key, best, evidence):
            layout.notes.append(f"{field.key} is read as declared, but {_describe_match(best)}")
        elif best:
            best_by_key[field.key] = best
        if _has_ambiguous_axes(field, evidence):
            layout.geometry_errors.append(f"{field.key} has more channels than rows or columns")
            stated = setting(
                "channels_first", by_key(evidence.settings.channels_first) | {field.key: True}
            )
            layout.geometry_hint = (
                f"add {stated} if its first axis counts slices or bands, and otherwise false"
            )
    if best_by_key:
        key, best = next(iter(best_by_key.items()))
        message = f"{key}: its raw pixels would be scrambled, since {_describe_match(best)}"
        fix, confirm = _suggested_settings(best_by_key, layout, evidence)
        hint = f"add {fix}; or, if the present reading is right, state it with {confirm}"
        layout.reading_error = UnknownPixelFormatError(message, hint)


def _has_ambiguous_axes(field: ImageField, evidence: Evidence) -> bool:
    """Return whether an array may be a volume, which is smooth along whichever axis comes first."""
    settings = evidence.settings
    if (
        field.owner
        or declared_for(field.key, settings.channels_first) is not None
        or declared_for(field.key, settings.shape)
    ):
        return False

    def may_be_volume(record: Features) -> bool:
        (image, *_), (packing, *_) = field.read(record)
        return image.channels > max(4, min(image.size)) and not packing.channels_first

    return evidence.pass_rate(("volume", field.spec), [field.key], may_be_volume) > 0.5


def roughness(pixels: Pixels) -> float:
    """Return the mean difference between neighbours over the mean deviation, or NaN if flat.

    The vertical and the horizontal differences are added. Non-finite values count as 0.
    """
    height, width, _ = pixels.shape
    down, across = 1 + height // _GRID, 1 + width // _GRID
    here, below, right = (
        np.nan_to_num(part[::down, ::across].astype(np.float64), posinf=0, neginf=0)
        for part in (pixels[:-1, :-1], pixels[1:, :-1], pixels[:-1, 1:])
    )
    deviation = np.abs(here - here.mean(axis=(0, 1))).mean()
    difference = np.abs(below - here).mean() + np.abs(right - here).mean()
    return float(difference / deviation) if deviation > 1e-9 * np.abs(here).max() else math.nan


def _find_best_match(field: ImageField, records: list[Features]) -> _BestMatch | None:
    """Return the interpretation of a feature that clearly beats the field's own, or None."""
    if field.spec.stacked:  # each plane is a separate mask
        return None
    unshaped = [
        (images[0].source, packings[0])
        for images, packings in map_intact(field.read, records)
        if packings[0].kind in _UNSHAPED and min(images[0].size) >= _MIN_SIDE
    ]
    if not unshaped:
        return None
    first, packing = unshaped[0]
    current = _Interpretation(first.dtype.name, first.shape[2], packing.channels_first)
    images = [p for p, _ in unshaped if (p.dtype, p.shape[2]) == (first.dtype, current.channels)]
    has_dtype = packing.kind in ("floats", "ints")
    others = _alternatives(current, is_mask=field.is_mask, has_dtype=has_dtype)
    # Equal channels prove their order. In the other order they would only stretch the image.
    if current.channels > 1 and all((pixels == pixels[..., :1]).all() for pixels in images):
        others = (other for other in others if other._replace(is_swapped=False) == current)
    return _smoothest(current, others, images)


def _alternatives(
    current: _Interpretation, *, is_mask: bool, has_dtype: bool
) -> Iterator[_Interpretation]:
    """Yield the other interpretations of the same length, the nearest to `current` first."""
    forms = [current]
    if not (is_mask or has_dtype):
        for dtype in _DTYPES:
            # How many values of this type each present value would become.
            values = np.dtype(current.dtype).itemsize / np.dtype(dtype).itemsize
            if dtype != current.dtype and current.channels * values in (1, 3, 4, current.channels):
                forms.append(current._replace(dtype=dtype, channels=int(current.channels * values)))
            if values in (1 / 4, 4):
                forms.append(current._replace(dtype=dtype, scale=math.sqrt(values)))
    if current.channels > 4 and current.channels % 3 == 0 and not is_mask:
        forms.insert(1, current._replace(channels=3, frames=current.channels // 3))
    for form, is_swapped, is_flipped in product(forms, (False, True), (False, True)):
        if not (is_flipped and (form.channels == 1 or form.frames > 1)):
            candidate = form._replace(
                is_swapped=is_swapped, is_planar=current.is_planar != is_flipped
            )
            if candidate != current:
                yield candidate


def _smoothest(
    current: _Interpretation, others: Iterator[_Interpretation], images: list[Pixels]
) -> _BestMatch | None:
    """Return the smoothest of the interpretations that clearly beat `current`, or None."""
    scored = [(p, score) for p in images if not math.isnan(score := roughness(p))]
    if not scored:  # flat images are no evidence
        return None
    images, current_scores = [pixels for pixels, _ in scored], [score for _, score in scored]
    stored = [np.ravel(np.moveaxis(p, 2, 0) if current.is_planar else p) for p in images]
    best, best_score = None, _MAX_IMAGE_ROUGHNESS
    for candidate in others:
        # Any bytes pass as these types, and a wide one hides the noise in all but its top byte.
        is_unchecked = candidate.dtype not in (current.dtype, "float32", "float64")
        if is_unchecked and (best or median(current_scores) < _MAX_IMAGE_ROUGHNESS):
            continue
        shapes = [candidate.shape(pixels) for pixels in images]
        pairs = [
            (current_score, _roughness_as(candidate, values, shape))
            for current_score, values, shape in zip(current_scores, stored, shapes, strict=True)
            if not (candidate.is_swapped and shape[0] == shape[1])  # a square says nothing of it
        ]
        if not pairs or (score := median(new for _, new in pairs)) >= best_score:
            continue
        margin = _MIN_SHEAR if candidate.is_swapped else 0
        if median(old - max(_MIN_RATIO * new, new + margin) for old, new in pairs) > 0:
            # An interpretation that is further from `current` must clearly beat this one too.
            best, best_score = _BestMatch(candidate, current, shapes), score / _MIN_RATIO
    return best


def _roughness_as(candidate: _Interpretation, values: Pixels, shape: tuple[int, int, int]) -> float:
    """Return the roughness of values when reinterpreted: infinite if that is impossible."""
    height, width, channels = shape
    size = candidate.frames * math.prod(shape) * np.dtype(candidate.dtype).itemsize
    if size != values.nbytes or min(height, width) < _MIN_SIDE:
        return math.inf
    if candidate.dtype != values.dtype:
        values = values.view(candidate.dtype)
        if values.dtype.kind == "f" and not look_like_floats(values[:: 1 + len(values) // 4096]):
            return math.inf
    values = values[: math.prod(shape)]
    if candidate.is_planar:
        score = roughness(np.moveaxis(values.reshape(channels, height, width), 0, 2))
    else:
        score = roughness(values.reshape(shape))
    return math.inf if math.isnan(score) else score


def _is_declared(key: str, best: _BestMatch, evidence: Evidence) -> bool:
    """Return whether the settings state everything in which the best match differs."""
    settings, (candidate, current, _) = evidence.settings, best
    has_sides = declared_for(key, settings.shape) or settings.keys.keys() & _SWAPPED_ROLE
    return bool(
        (
            candidate.is_planar == current.is_planar
            or declared_for(key, settings.channels_first) is not None
        )
        and (not candidate.is_swapped or has_sides)
        and (candidate.frames == 1 or len(declared_for(key, settings.shape) or ()) > 2)
        and (candidate.dtype == current.dtype or declared_for(key, settings.dtype))
    )


def _describe_match(best: _BestMatch) -> str:
    """Return a clause that says how the better interpretation differs from the layout's own."""
    candidate, current, shapes = best
    changes = []
    if candidate.is_planar != current.is_planar:
        changes.append("one plane a channel" if candidate.is_planar else "interleaved channels")
    if candidate.is_swapped:
        changes.append("height and width swapped")
    if candidate.frames > 1:
        changes.append(f"{candidate.frames} frames, one after another")
    if candidate.dtype != current.dtype:
        changes.append(f"{candidate.dtype} values of shape {list(shapes[0])}")
    return f"neighbouring pixels are far more alike with {' and '.join(changes)}"


def _suggested_settings(
    best_by_key: Mapping[str, _BestMatch], layout: Layout, evidence: Evidence
) -> tuple[str, str]:
    """Return the settings that give the best matches, and those that state the present ones."""
    settings = evidence.settings
    fix: dict[str, Any] = {}
    confirm: dict[str, Any] = {}

    def add_setting(where: dict[str, Any], name: str, key: str, value: object) -> None:
        where[name] = where.get(name, by_key(getattr(settings, name))) | {key: value}

    for field in layout.images:
        if field.key not in best_by_key:
            continue
        (candidate, current, shapes), keys = best_by_key[field.key], field.size_keys
        is_reshaped = (candidate.channels, candidate.scale) != (current.channels, 1)
        if candidate.is_planar != current.is_planar:
            add_setting(fix, "channels_first", field.key, candidate.is_planar)
            add_setting(confirm, "channels_first", field.key, current.is_planar)
        if candidate.dtype != current.dtype:
            add_setting(fix, "dtype", field.key, candidate.dtype)
            add_setting(confirm, "dtype", field.key, current.dtype)
        if candidate.is_swapped and not field.spec.shape:
            stated = {role: keys[role] for role in ("height", "width") if role in keys}
            stated = stated or {role: keys[role] for role in keys.keys() & _SWAPPED_ROLE}
            confirm["keys"] = settings.keys | stated
            others = {role: key for role, key in settings.keys.items() if role not in stated}
            fix["keys"] = others | {_SWAPPED_ROLE[role]: key for role, key in stated.items()}
        if is_reshaped or (candidate.is_swapped and not fix.get("keys")):
            add_setting(fix, "shape", field.key, shapes[0])
        if candidate.frames > 1:
            add_setting(fix, "shape", field.key, (-1, *shapes[0]))
            add_setting(confirm, "shape", field.key, (*shapes[0][:2], current.channels))
        if candidate.is_swapped and not confirm.get("keys"):
            add_setting(confirm, "shape", field.key, (*shapes[0][1::-1], current.channels))
    if "channels_first" in fix and len(layout.images) == 1 and settings.channels_first is None:
        for words in (fix, confirm):  # with one image, the key need not be typed
            (words["channels_first"],) = words["channels_first"].values()
    return _as_arguments(fix), _as_arguments(confirm)


def _as_arguments(settings: Mapping[str, object]) -> str:
    """Return the settings as they are typed on the command line."""
    return " ".join(setting(name, value) for name, value in settings.items() if value != {})
