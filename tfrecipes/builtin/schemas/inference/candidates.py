"""Whether the values of one feature can be read as images throughout a sample, and how."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.evidence import Evidence, readable
from tfrecipes.builtin.schemas.pixels import PLANES, Storage, looks_planar
from tfrecipes.imaging.formats import Pixels, format_of
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Feature, Features, Floats, Ints, byte_values

SMALLEST_UNNAMED = 64  # fewer values than this are pixels only if the key says so
TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1f]*")
_BASE64_IMAGES = (b"/9j/", b"_9j_", b"iVBORw0K")
_SIZE_ROLES = ("height", "width", "channels", "pixels", "shape")


class Candidate(NamedTuple):
    """A feature that can be read as images. For raw pixels, that may be chance."""

    field: ImageField
    kind: str  # as in `Packing`; "encoded" if any of them is
    lossless: bool = False
    channels: frozenset[int] = frozenset()  # a palette counts as one
    dtype: str = "uint8"
    flat: bool = False
    sizes_vary: bool = False  # and its length kept step with them, which is hardly chance
    always: bool = True  # no record of the sample failed


def examine(
    key: str, evidence: Evidence, *, as_map: bool, sized_as: str = ""
) -> Candidate | NoImageError | None:
    """An error says why it cannot be read. None is for what does not even look like pixels."""
    settings, described = evidence.settings, evidence.described
    is_listed = key in settings.images or key in settings.masks or key in described.arrays
    is_listed = is_listed or key in described.pictures or key in described.masks
    if not is_listed and not evidence.share("pixels?", [key], lambda r: _may_be(key, r[key])):
        return None
    found = names.companions(names.metadata_like(evidence.keys), key) | settings.keys
    size_keys = {r: found[r] for r in _SIZE_ROLES if r in found and found[r] in evidence.present}
    shape = settings.shape or ()
    storage = Storage(shape, settings.dtype or "", settings.channels_first or None)
    if as_map:
        storage = storage._replace(shape=shape[:2], dtype="", is_map=True)
    storage = storage._replace(dtype=storage.dtype or described.dtypes.get(key, ""))
    if key in described.arrays and not shape:
        storage = described.arrays[key]
        if key.endswith("/value") and not storage.shape:
            size_keys = {"shape": f"{key.removesuffix('/value')}/shape"}
    field = ImageField(key, as_map, storage, size_keys, sized_as=sized_as)
    patient = is_listed or as_map or names.suggests_pixels(key)

    def test(records: list[Features]) -> Candidate | NoImageError:
        tries = [_with_axis_order(field, records[0])]
        if "channels" in size_keys:  # `depth` may count bits, or metres
            others = {role: key for role, key in tries[0].size_keys.items() if role != "channels"}
            tries.append(tries[0]._replace(size_keys=others))
        first = _read_all(tries[0], records, patient)
        if len(tries) > 1 and not (isinstance(first, Candidate) and first.always):
            second = _read_all(tries[1], records, patient)
            return second if isinstance(second, Candidate) and second.always else first
        return first

    return evidence.judge(("images", as_map, sized_as, *size_keys.items()), [key], test, None)


def _may_be(key: str, feature: Feature) -> bool:
    if type(feature) is Ints or type(feature) is Floats:
        return len(feature) >= SMALLEST_UNNAMED or (len(feature) > 3 and names.suggests_pixels(key))
    value = next(iter(byte_values(feature)), b"")
    if is_encoded(value) or (value and names.suggests_pixels(key)):
        return True
    large = len(value) >= SMALLEST_UNNAMED
    return large and (not TEXT.fullmatch(value) or names.suggests_mask(key))


def is_encoded(value: bytes) -> bool:
    """Text may start as a PPM file does."""
    is_text = value.startswith(b"P") and value.isascii()
    return bool(format_of(value) or value.startswith(_BASE64_IMAGES)) and not is_text


def _with_axis_order(field: ImageField, record: Features) -> ImageField:
    shape = record.get(field.size_keys.get("shape", ""))
    if type(shape) is not Ints or len(shape) != 3:
        return field
    if not (looks_planar(shape) or (field.storage.channels_first and shape[0] < shape[2])):
        return field
    size_keys = {PLANES if role == "shape" else role: key for role, key in field.size_keys.items()}
    return field._replace(size_keys=size_keys, storage=field.storage._replace(channels_first=True))


def _read_all(
    field: ImageField, records: list[Features], patient: bool
) -> Candidate | NoImageError:
    """Unless `patient`, a list of numbers is given up at its first misfit."""
    headers, packings, doubts, damaged = [], [], [], False
    for record in records:
        try:
            found = field.read(record)
        except NoImageError as doubt:
            doubts.append(type(doubt)(doubt.message, doubt.hint))  # without the traceback's records
            if not patient and not byte_values(record[field.key]):
                return doubts[0]
        except DataError:
            damaged = True  # it is named when its turn comes
        else:
            headers += [image.header for image in found.images]
            packings += found.packings
    if not headers:
        return Candidate(field, "encoded") if damaged else next(iter(doubts), NoImageError("empty"))
    raw = [header for header in headers if header.format == "raw"]
    dtypes = {header.dtype for header in raw}
    # A map that is all zeros reads as whole numbers, and a dark one as bytes.
    dtype = max(dtypes, key=lambda name: (name[0] == "f", np.dtype(name).itemsize), default="")
    kinds = {packing.kind for packing in packings}
    one_width = len({np.dtype(name).itemsize for name in dtypes}) == 1
    if (
        raw
        and not field.storage.dtype
        and (kinds == {"ints"} or one_width)
        and "tensor" not in kinds
    ):
        field = field._replace(storage=field.storage._replace(dtype=dtype))
    return Candidate(
        field,
        "encoded" if "encoded" in kinds else packings[0].kind,
        all(header.lossless for header in headers),
        frozenset(1 if header.quirk == "palette" else header.channels for header in headers),
        dtype or headers[0].dtype,
        packings[0].flat,
        len({(header.height, header.width) for header in headers}) > 1,
        not doubts,
    )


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
