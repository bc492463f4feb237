"""Tests one feature on the sampled records: can it be read as images, and what do they look like?

A feature that can is a candidate. Raw values may have an image's length by chance, so `images.py`
decides which candidates really are images or masks.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.builtin.schemas.arrays import as_sides, parse_tensor
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.inference.evidence import Evidence, map_intact
from tfrecipes.builtin.schemas.pixels import (
    Packing,
    PixelSpec,
    StatedSize,
    looks_planar,
)
from tfrecipes.builtin.schemas.settings import declared_for, own_entry
from tfrecipes.imaging import flatness
from tfrecipes.imaging.formats import Header, Pixels, format_of
from tfrecipes.model.records.features import NUMERIC, Feature, Features, Ints, byte_values
from tfrecipes.model.records.keys import metadata_keys_for, suggests_mask, suggests_pixels
from tfrecipes.storage.text import has_control_bytes, is_text

_MIN_PIXEL_VALUES = 64  # fewer values than this are pixels only if the key says so
_MAX_SHORT_TEXT = 256  # bytes
_BASE64_SIGNATURES = (b"/9j/", b"_9j_", b"iVBORw0K", b"data:image/")  # of JPEG, PNG and URIs

_SIDE_ROLES = ("height", "width", "size")  # which a key's name may have the wrong way round

_DECODED_RECORDS = 12  # about this many are decoded for a test of their pixels
_TESTED_SIDE = 256  # and about this many rows and columns of each are looked at


class Candidate(NamedTuple):
    """A feature that can be read as images, with a summary of them over the sampled records."""

    field: ImageField
    kind: str  # as in `Packing`; "encoded" if any of the images is
    lossless: bool = False
    channels: frozenset[int] = frozenset()  # a palette counts as one
    dtype: str = "uint8"
    is_2d: bool = False
    sizes_vary: bool = False  # a length that tracks varying sizes is no coincidence
    always_readable: bool = True

    def is_stored_like(self, other: "Candidate") -> bool:
        """Return whether both have the same packing, channels and number type."""
        attributes = ("kind", "lossless", "channels", "dtype")
        return all(getattr(self, name) == getattr(other, name) for name in attributes)


def find_candidate(
    key: str, evidence: Evidence, *, as_mask: bool, size_from: str = ""
) -> Candidate | NoImageError | None:
    """Try to read a feature as images in the sampled records.

    Returns:
        The candidate, or why it cannot be read, or None if it does not even look like pixels.
    """
    settings, sidecars = evidence.settings, evidence.sidecars
    lists = settings.images, settings.masks, sidecars.arrays, sidecars.other_images, sidecars.masks
    is_declared = any(key in keys for keys in lists) or bool(own_entry(key, settings.shape))
    if not is_declared and not evidence.pass_rate(
        "may be pixels", [key], lambda record: _may_be_pixels(key, record[key])
    ):
        return None
    field = _stated_field(key, evidence, as_mask)._replace(size_from=size_from)
    is_expected = is_declared or as_mask or suggests_pixels(key)

    def best_variant(records: list[Features]) -> Candidate | NoImageError:
        """Return the first variant that works for every record, or else the likeliest one."""
        results = []
        for variant in _field_variants(field, records):
            result = _try_field(variant, records, is_expected)
            if isinstance(result, Candidate) and result.always_readable:
                return result
            results.append(result)
        return results[0]

    name = "candidate", as_mask, size_from, *field.size_keys.items()
    return evidence.cached_test(name, [key], best_variant, None)


def _stated_field(key: str, evidence: Evidence, as_mask: bool) -> ImageField:
    """Return a field with the shape and number type from the settings, sidecars and size keys."""
    settings, sidecars = evidence.settings, evidence.sidecars
    by_role = with_stated_keys(metadata_keys_for(key, evidence.keys), evidence)
    size_keys = {
        role: by_role[role]
        for role in (*StatedSize._fields, "shape", "size")
        if by_role.get(role) in evidence.present
    }
    shape = declared_for(key, settings.shape) or ()
    is_planar = declared_for(key, settings.channels_first)
    if key in sidecars.arrays and not shape:
        spec = sidecars.arrays[key]
        spec = spec._replace(channels_first=is_planar or spec.channels_first)
        if key.endswith("/value") and not spec.shape:
            size_keys = {"shape": f"{key.removesuffix('/value')}/shape"}
    else:
        # The channels and number type that are declared for all keys are not a mask's.
        declared_dtype = (own_entry if as_mask else declared_for)(key, settings.dtype)
        spec = PixelSpec(
            shape=own_entry(key, settings.shape) or (_mask_shape(shape) if as_mask else shape),
            dtype=declared_dtype or sidecars.dtypes.get(key, ""),
            channels_first=is_planar or None,
            prefer_one_channel=as_mask,
        )
    return ImageField(key, as_mask, spec, size_keys)


def _mask_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:3], 1) if len(shape) == 4 else shape[:2]


def with_stated_keys(by_role: dict[str, str], evidence: Evidence) -> dict[str, str]:
    """Return `{role: key}`, with the declared keys and a manifest's sides in place of guesses."""
    manifest = evidence.sidecars.roles.items()
    stated = {role.name: key for key, role in manifest if role.name in _SIDE_ROLES and not role.of}
    if not {*stated.values()} <= {*by_role.values()} and by_role.keys() & {"height", "shape"}:
        stated = {}  # this image has size keys of its own
    for keys in (stated, evidence.settings.keys):
        by_role = {role: key for role, key in by_role.items() if key not in keys.values()}
        by_role.update(keys.items())
    return by_role


def _field_variants(field: ImageField, records: list[Features]) -> Iterator[ImageField]:
    """Yield the ways to read a field, the likeliest first."""
    # The shape of a tiny image, such as [3, 4, 4], may start or end with its channels.
    for shape in (as_sides(record.get(field.size_keys.get("shape", ""))) for record in records):
        if type(shape) is Ints and len(shape) == 3:
            is_declared_planar = field.spec.channels_first and shape[0] < shape[2]
            if is_declared_planar or looks_planar(shape):
                field = field.as_planar()
            if max(shape[0], shape[2]) > 4 or is_declared_planar:
                break
    yield field
    if "channels" in field.size_keys:  # `depth` may count bits, or metres
        size_keys = {role: key for role, key in field.size_keys.items() if role != "channels"}
        yield field._replace(size_keys=size_keys)


def _try_field(
    field: ImageField, records: list[Features], is_expected: bool
) -> Candidate | NoImageError:
    """Read a field in every record, and return a `Candidate` or the first error.

    Unless `is_expected`, a list of numbers is a candidate only if every record can be read.
    """
    headers: list[Header] = []
    packings: list[Packing] = []
    first_error, is_damaged = None, False
    for record in records:
        try:
            unpacked = field.read(record)
        except NoImageError as error:
            # A copy, since the traceback would keep the records alive.
            first_error = first_error or type(error)(error.message, error.hint)
            if not is_expected and not byte_values(record[field.key]):
                return first_error
        except DataError:
            is_damaged = True  # it is reported when that record is converted
        else:
            headers += [image.header for image in unpacked.images]
            packings += unpacked.packings
    if headers:
        return _candidate_from_headers(field, headers, packings)._replace(
            always_readable=first_error is None
        )
    return Candidate(field, "encoded") if is_damaged else first_error or NoImageError("empty")


def _candidate_from_headers(
    field: ImageField, headers: list[Header], packings: list[Packing]
) -> Candidate:
    """Return the candidate for these images, with one number type for all their raw pixels."""
    kinds = {packing.kind for packing in packings}
    dtypes = {header.dtype for header in headers if header.format == "raw"}
    # A mask of zeros reads as integers, and a dark list of numbers as bytes, so take the widest.
    dtype = max(dtypes, key=lambda name: (name[0] == "f", np.dtype(name).itemsize), default="")
    has_one_itemsize = len({np.dtype(name).itemsize for name in dtypes}) == 1
    if not field.spec.dtype and "tensor" not in kinds and (kinds == {"ints"} or has_one_itemsize):
        field = field.with_spec(dtype=dtype)
    return Candidate(
        field,
        kind="encoded" if "encoded" in kinds else packings[0].kind,
        lossless=all(header.lossless for header in headers),
        channels=frozenset(1 if h.quirk == "palette" else h.channels for h in headers),
        dtype=dtype or headers[0].dtype,
        is_2d=packings[0].is_2d,
        sizes_vary=len({(header.height, header.width) for header in headers}) > 1,
    )


def _may_be_pixels(key: str, feature: Feature) -> bool:
    if isinstance(feature, NUMERIC):
        return len(feature) >= _MIN_PIXEL_VALUES or (len(feature) > 3 and suggests_pixels(key))
    value = next(iter(byte_values(feature)), b"")
    if is_encoded_image(value) or is_large_binary(value) or (value and suggests_pixels(key)):
        return True
    return len(value) >= _MIN_PIXEL_VALUES and suggests_mask(key)


def is_encoded_image(value: bytes) -> bool:
    """Return whether a value starts as an image file does, perhaps in base64."""
    is_ascii = value.startswith(b"P") and value.isascii()  # which may start as a PPM file does
    return bool(format_of(value) or value.startswith(_BASE64_SIGNATURES)) and not is_ascii


def is_large_binary(value: bytes) -> bool:
    """Return whether a value is long enough to be raw pixels, and is not text."""
    return len(value) >= _MIN_PIXEL_VALUES and not is_text(value)


def is_always_short(key: str, evidence: Evidence) -> bool:
    """Return whether a feature always holds short text or a few numbers, like `image_mean`."""

    def is_short(record: Features) -> bool:
        if values := byte_values(record[key]):
            return len(values[0]) < _MAX_SHORT_TEXT and not has_control_bytes(values[0])
        return len(record[key] or ()) < _MIN_PIXEL_VALUES

    return evidence.pass_rate("short", [key], is_short) == 1


def has_few_values(field: ImageField, evidence: Evidence) -> bool:
    """Return whether most images have few colours, or one channel in large uniform regions."""
    return _most_images_pass("few values", field, evidence, flatness.has_few_values)


def has_uniform_regions(field: ImageField, evidence: Evidence) -> bool:
    """Return whether most images are mainly flat, as a mask is even after lossy compression."""
    return _most_images_pass("uniform", field, evidence, lambda p: flatness.uniformity(p) > 0.5)


def is_smooth(field: ImageField, evidence: Evidence) -> bool:
    """Return whether neighbouring rows are alike, as they are in images but not in embeddings."""

    def test(pixels: Pixels) -> bool:
        corner = pixels[:_TESTED_SIDE, :_TESTED_SIDE].astype(float)
        values = np.nan_to_num(corner, posinf=0, neginf=0)
        row_difference = np.abs(np.diff(values, axis=0)).sum() / values.size
        return bool(row_difference <= 0.75 * np.abs(values - values.mean(axis=(0, 1))).mean())

    return _most_images_pass("smooth", field, evidence, test)


def _most_images_pass(
    name: str, field: ImageField, evidence: Evidence, test: Callable[[Pixels], bool]
) -> bool:
    """Return whether `test` passes on the pixels of at least half of a few sampled images."""
    exact = field._replace(is_mask=True)  # so that a palette gives its indices

    def passes(record: Features) -> bool:
        return all(test(image.pixels()) for image in exact.read(record).images[:1])

    def most_pass(records: list[Features]) -> bool:
        # Not `sample_evenly`: this stride decides layouts, which released fingerprints hash.
        results = list(map_intact(passes, records[:: 1 + len(records) // _DECODED_RECORDS]))
        return 2 * sum(results) >= len(results) > 0

    return evidence.cached_test(name, [field.key], most_pass, False)


def looks_like_mask_stack(field: ImageField, evidence: Evidence) -> bool:
    """Return whether raw bytes have clearly fewer edges when read as planes than as channels."""

    def edges(array: Pixels) -> int:
        return sum(int(np.count_nonzero(np.diff(array, axis=axis))) for axis in (0, 1))

    def test(record: Features) -> bool:
        images, packings = field.read(record)
        if packings[0].base64 or (packings[0].channels_first and images[0].channels > 1):
            return False
        height, width = images[0].size
        data = np.frombuffer(byte_values(record[field.key])[0], np.uint8)
        planes = np.moveaxis(data.reshape(-1, height, width), 0, 2)
        return edges(planes) < 0.75 * edges(data.reshape(height, width, -1))

    return evidence.pass_rate("mask stack", [field.key], test) > 0.25


def has_same_aspect_ratio(mask: ImageField, image: ImageField, evidence: Evidence) -> bool:
    """Return whether a mask has its image's aspect ratio in every sampled record."""

    def test(record: Features) -> bool:
        height, width = image.first_image(record).size
        rows, columns = mask.first_image(record).size
        in_proportion = abs(rows * width - columns * height) < max(height, width) / 2
        return (rows, columns) == (height, width) or (in_proportion and min(rows, columns) > 4)

    return evidence.pass_rate(("aspect ratio", mask.spec), [mask.key, image.key], test) == 1


def has_values_per_pixel(key: str, image: ImageField, evidence: Evidence) -> bool:
    """Return whether a feature's length or shape is a multiple of an image's pixel grid."""

    def test(record: Features) -> bool:
        height, width = size = image.first_image(record).size
        values = byte_values(record[key])
        if values and (tensor := parse_tensor(values[0])) is not None:
            return size in (tensor.shape[:2], tensor.shape[1:3])
        return len(values[0] if values else record[key] or ()) % (height * width) == 0

    def first_passes(records: list[Features]) -> bool:
        return any(map_intact(test, records[:1]))

    return evidence.cached_test("per pixel", [key, image.key], first_passes, False)
