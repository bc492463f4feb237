"""What tells a mask from a picture, and from numbers that merely have its length."""

from collections.abc import Callable

import numpy as np

from tfrecipes.builtin.schemas.deciding.evidence import Evidence, readable
from tfrecipes.builtin.schemas.deciding.payloads import Candidate
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.raw import PLANES
from tfrecipes.imaging.formats import Pixels
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Features, byte_values

_FEW = 64  # values in one image: more than its classes, and fewer than a photo's shades
_DECODED = 12  # records
_SIDE = 256  # about this many rows and columns of each are looked at


def has_few_values(field: ImageField, evidence: Evidence) -> bool:
    """In most records. A single channel may also have many, if they lie in large even patches."""

    def few(pixels: Pixels) -> bool:
        rows = pixels[:: 1 + len(pixels) // _SIDE]
        spots = np.ascontiguousarray(rows[:, :: 1 + pixels.shape[1] // _SIDE])
        colours = spots.view(f"V{spots.shape[2] * spots.itemsize}").ravel()
        if len(set(colours.tolist())) <= max(2, min(_FEW, len(colours) // 16)):
            return True
        return pixels.shape[2] == 1 and _evenness(rows) > 0.9

    return _mostly("few values", field, evidence, few)


def is_patchy(field: ImageField, evidence: Evidence) -> bool:
    """As a mask is even after lossy compression."""
    return _mostly("patchy", field, evidence, lambda pixels: _evenness(pixels) > 0.5)


def is_coherent(field: ImageField, evidence: Evidence) -> bool:
    """Neighbouring rows are alike, as they are in an image and are not in other numbers."""

    def coherent(pixels: Pixels) -> bool:
        values = np.nan_to_num(pixels[:_SIDE, :_SIDE].astype(float), posinf=0, neginf=0)
        steps = np.abs(np.diff(values, axis=0)).sum() / values.size
        return bool(steps <= 0.75 * np.abs(values - values.mean(axis=(0, 1))).mean())

    return _mostly("coherent", field, evidence, coherent)


def _mostly(
    claim: str, field: ImageField, evidence: Evidence, test: Callable[[Pixels], bool]
) -> bool:
    def of(record: Features) -> bool:
        return all(test(mask.pixels()) for mask in as_mask.read(record).images[:1])

    def mostly(records: list[Features]) -> bool:
        results = list(readable(of, records[:: 1 + len(records) // _DECODED]))
        return 2 * sum(results) >= len(results) > 0

    as_mask = field._replace(is_mask=True)
    return evidence.judge(claim, [field.key], mostly, False)


def _evenness(pixels: Pixels) -> float:
    """The share of pixels that are as their left neighbours."""
    same = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return float(same.mean()) if same.size else 0


def raw_mask(found: Candidate, picture: ImageField | None, evidence: Evidence) -> ImageField | None:
    """How to read raw values under a mask's name, if they can be shown to lie over the picture."""
    field = found.field
    if not found.always:
        return None
    if found.kind == "tensor" or field.key in evidence.described.arrays:  # it has its own shape
        ways = [field, _other_axis_order(field)] if picture and not found.flat else [field]
        fitting = (way for way in ways if not picture or _lies_over(way, picture, evidence))
        if (best := next(fitting, None)) is None:
            return None
        return _raw_for_good(best) if best != field or found.channels - {1, 3} else best
    is_bytes = found.kind == "bytes"
    if found.channels - {1, 3 if is_bytes else 1} or (is_bytes and _holds_planes(field, evidence)):
        return None
    # Its length may be chance, unless that kept step with sizes that vary.
    is_named, is_few = names.names_mask(field.key), has_few_values(field, evidence)
    is_image = is_coherent(field, evidence) and (is_named or is_few or is_bytes)
    is_likely = found.sizes_vary or is_image or (is_named and is_few)
    return with_sure_type(found, evidence) if is_likely else None


def with_sure_type(found: Candidate, evidence: Evidence) -> ImageField:
    """Two bytes a pixel may be a half float or two channels. Resizing is right for all three."""
    field = found.field
    if (found.kind, found.dtype) != ("bytes", "uint16") or not field.storage.is_map:
        return field
    small = evidence.share(
        "small", [field.key], lambda r: field.read(r).images[0].source.max() < 256
    )
    return field if small == 1 else _raw_for_good(field)


def _raw_for_good(field: ImageField) -> ImageField:
    return field._replace(storage=field.storage._replace(stays_raw=True))


def _other_axis_order(field: ImageField) -> ImageField:
    storage = field.storage
    if storage.channels_first or storage.float_png:
        return field
    shape = (*storage.shape[1:], *storage.shape[:1])
    size_keys = {PLANES if role == "shape" else role: key for role, key in field.size_keys.items()}
    storage = storage._replace(shape=shape, channels_first=True)
    return field._replace(storage=storage, size_keys=size_keys)


def _lies_over(mask: ImageField, picture: ImageField, evidence: Evidence) -> bool:
    """At the picture's size, or at another resolution."""

    def test(record: Features) -> bool:
        height, width = picture.read(record).images[0].size
        rows, columns = mask.read(record).images[0].size
        in_proportion = abs(rows * width - columns * height) < max(height, width) / 2
        return (rows, columns) == (height, width) or (in_proportion and min(rows, columns) > 4)

    return evidence.share(("over", mask.storage), [mask.key, picture.key], test) == 1


def _holds_planes(field: ImageField, evidence: Evidence) -> bool:
    """Several bytes a pixel may be a stack of masks. Read the right way, a mask has fewer edges."""

    def edges(array: Pixels) -> int:
        return sum(int(np.count_nonzero(np.diff(array, axis=axis))) for axis in (0, 1))

    def test(record: Features) -> bool:
        found = field.read(record)
        if found.packings[0].base64 or found.packings[0].channels_first:
            return False
        height, width = found.images[0].size
        data = np.frombuffer(byte_values(record[field.key])[0], np.uint8)
        planes = np.moveaxis(data.reshape(-1, height, width), 0, 2)
        return edges(planes) < 0.75 * edges(data.reshape(height, width, -1))

    return evidence.share("planes", [field.key], test) > 0.25
