"""Whether the values of one feature can be read as images throughout a sample, and how."""

import re
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.deciding.evidence import Evidence
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.packing import looks_planar
from tfrecipes.builtin.schemas.raw import PLANES, Storage
from tfrecipes.imaging.formats import format_of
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
