"""Converts Python values to features and images, and reports any that cannot be stored exactly.

Values of pandas, Pillow, PyTorch and TensorFlow are recognised without importing those libraries.
"""

import io
import os
import sys
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias, cast

import numpy as np

from tfrecipes.base.errors import DataError, error_context
from tfrecipes.base.nested import is_list_of_dicts, transpose
from tfrecipes.base.notes import note
from tfrecipes.builtin.rows.labels import repeats_a_number
from tfrecipes.builtin.schemas.pixels import looks_planar
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import (
    KINDS,
    Bytes,
    Feature,
    Features,
    Floats,
    Ints,
    as_feature,
)
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

# Data, dtype and shape. Unlike an ndarray, it pickles quickly, and equal ones give equal bytes.
PackedArray: TypeAlias = tuple[bytes, str, tuple[int, ...]]
PackedImage: TypeAlias = bytes | File | PackedArray | Image

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_IMAGE_HINT = "give a path, encoded bytes, a Pillow image or an array"
_OTHERS_HINT = "if it holds images, list it in reader.others"
_AS_FEATURE = 'add reader={"label": None} to keep it as a feature'
_ARRAY_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")  # of Pillow


def to_features(values: Mapping[Any, Any]) -> Features:
    """Convert a row's values to features. Dicts are flattened, and a missing value gives None.

    Raises `DataError`, with the key, for a value that no feature can hold.
    """
    features: Features = {}
    for outer_key in sorted(values, key=str):
        for key, value in _flatten(str(outer_key), values[outer_key]):
            try:
                if key in features:
                    raise DataError("two values would have this key", "rename one")
                features[key] = _to_feature(key, value)
            except (DataError, TypeError, ValueError, OSError) as error:
                raise as_data_error(key, error) from error
    return features


def common_kind(values: Collection[Any]) -> type | None:
    """Return the kind of feature that holds all these JSON values or bytes, or None if none does.

    An integer that does not fit in 64 bits may be an id or a hash, so it is not made a float.
    """
    types = set(map(type, values))
    if not types <= {int, bool, float}:
        return Bytes if all(issubclass(one, str | bytes) for one in types) else None
    if int in types and any(type(value) is int and abs(value) >= 2**63 for value in values):
        return None
    return Floats if float in types else Ints


def as_data_error(key: str, error: Exception) -> DataError:
    """Return a conversion error as a `DataError` that starts with the feature's key."""
    return (error if isinstance(error, DataError) else DataError(str(error))).at(key)


def _flatten(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield the members of a dict, or of a list of dicts, under `key/member`."""
    if is_list_of_dicts(value):
        value = transpose(value)
    elif is_undecoded_image(value):
        value = _bytes_or_path(value)
    if isinstance(value, Mapping):
        for name, member in value.items():
            yield from _flatten(f"{key}/{name}", member)
    else:
        yield key, value


def _to_feature(key: str, value: Any) -> Feature:
    value = _to_storable(value)
    if value is None or (type(value) is list and not value):
        return None
    if isinstance(value, np.ndarray) and sum(length > 1 for length in value.shape) > 1:
        note(f"{key} is stored as a flat list, without its shape ({_OTHERS_HINT})")
    feature = as_feature(value)
    if type(feature) is Ints and feature and not -(2**63) <= min(feature) <= max(feature) < 2**63:
        raise DataError("the number does not fit in 64 bits", "give it as text")
    if type(feature) is Floats and any(_FLOAT32_MAX < abs(number) < np.inf for number in feature):
        raise DataError("the number does not fit in a float32", "give it as text")
    return feature


def _to_storable(value: Any) -> Any:
    """Return a value in a form that `as_feature` takes, if it has one."""
    if isinstance(value, str | bytes | int | float) or type(value) in KINDS:
        return value
    if _is_na(value):
        return None
    if isinstance(value, Image | Objects):
        raise DataError(f"{type(value).__name__} is no feature", "make the row a tfrecipes.Sample")
    if isinstance(value, list | tuple):
        if not any(isinstance(member, list | tuple | np.ndarray) for member in value):
            return _storable_members(value)
        nested = np.asarray(value)
        # As strings, NumPy would turn numbers into text and drop trailing zero bytes.
        return _to_storable(np.array(value, object) if nested.dtype.kind in "SU" else nested)
    if isinstance(value, set | frozenset):
        return _storable_members(sorted(value))
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if _is_pillow(value):
        return _encode_pillow(value)
    return _storable_array(_to_array(value)) if hasattr(value, "__array__") else value


def _storable_members(members: Iterable[Any]) -> list[Any]:
    storable = list(map(_to_storable, members))
    if any(member is None for member in storable):
        raise DataError("a list cannot hold a missing value", "leave it out, or use NaN for floats")
    return storable


def _storable_array(values: Any) -> Any:
    if values.dtype.kind == "m":
        raise DataError("a duration has no unit once stored", "give it as a number of seconds")
    if values.dtype.kind not in "MO":
        return values
    members = map(_to_datetime, values.flat) if values.dtype.kind == "M" else values.flat
    return np.array(_storable_members(members), object).reshape(values.shape)


def _to_datetime(moment: Any) -> Any:
    """Return a datetime64 as Python's equivalent, or as ISO text if Python's cannot hold it."""
    if not isinstance(moment.item(), int):
        return moment.item()
    coarser = moment.astype("datetime64[us]")
    return (
        coarser.item() if coarser == moment and not isinstance(coarser.item(), int) else str(moment)
    )


def _is_na(value: Any) -> bool:
    """Return whether a value is pandas' NA, a NaT or a masked scalar. None and NaN are not."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        return bool(np.isnat(value))
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return True
    return _is_masked(value) and not value.ndim


def _is_masked(value: Any) -> bool:
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def _to_array(value: Any) -> Any:
    if _is_masked(value):
        raise DataError("an array cannot hold masked values", "replace them, with .filled(VALUE)")
    return np.asarray(value)


def to_name_or_number(value: Any, role: str) -> int | str | None:
    """Return a label, split or filename (the `role`) as an int or str, or None if it is missing."""
    if type(value) not in (int, str):
        if _is_na(value):
            return None
        if hasattr(value, "__array__") and (values := _to_array(value)).size == 1:
            value = value if values.dtype.kind in "mM" else values.item()
    if value is None or isinstance(value, str):
        return str(value) if value else None
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value) or None
    if isinstance(value, float) and np.isnan(value):
        return None
    if isinstance(value, int | float) and abs(value) < 2**63 and value == int(value):
        return int(value)
    hint = f'add reader={{"{role}": None}} to keep it as a feature'
    raise DataError(f"{value!r:.40} is neither a whole number nor a name", hint)


def to_label(value: Any) -> int | str | tuple[int | str, ...] | Floats | None:
    """Return a row's label: a class, a tuple of classes, a regression target or None."""
    if hasattr(value, "__array__") and not _is_na(value):
        values = _to_array(value)
        if sum(length > 1 for length in values.shape) > 1:
            hint = f"if it is a mask, list it in reader.masks; or {_AS_FEATURE}"
            raise DataError(f"an array shaped {values.shape} is no label", hint)
        if values.dtype.kind not in "mM":
            value = values.item() if values.size == 1 else values.ravel().tolist()
    if isinstance(value, float) and np.isfinite(value) and value != int(value):
        value = [value]
    if not isinstance(value, list | tuple | set | frozenset):
        return to_name_or_number(value, "label")
    members = sorted(value, key=str) if isinstance(value, set | frozenset) else value
    if any(isinstance(member, float | np.floating) for member in members):
        if not all(isinstance(member, Real) for member in members):
            raise DataError(f"{value!r:.40} mixes floats with other values", _AS_FEATURE)
        return cast(Floats, _to_feature("label", [float(member) for member in members]))
    classes = (to_name_or_number(member, "label") for member in members)
    labels = tuple(one for one in classes if one is not None)
    if repeats_a_number(labels):
        raise DataError(
            f"{list(labels)!r:.40} repeats a number, so it may be flags or a sequence",
            f"list each class once, or give floats for a regression target; or {_AS_FEATURE}",
        )
    return labels


def first_rounded(numbers: list[Any]) -> float | None:
    """Return the first number that float32 would change, or None if it keeps them all.

    A fraction counts as kept if it prints the same, as 0.1 does. A whole number must be exact,
    since it may be an id or a time.
    """
    stored = array("f", numbers).tolist()
    if stored == numbers:
        return None
    for number, as_float32 in zip(numbers, stored, strict=True):
        if number != as_float32 and number == number:  # NaN equals nothing
            is_whole = abs(number) < 2**63 and number == int(number)
            if is_whole or float(str(np.float32(as_float32))) != number:
                return number  # type: ignore[no-any-return]
    return None


def note_rounded_column(key: str, numbers: list[Any]) -> None:
    """Warn, with an example, if a column's numbers would change when stored as float32."""
    if (number := first_rounded(numbers)) is None:
        return
    with np.errstate(over="ignore"):
        stored = np.float32(number)
    # The shortest form of a large float32 can hide the change: 1700000128 prints as 1.7000001e+09.
    shown = int(stored) if 2**24 <= abs(stored) < 2**63 else stored
    note(f"the column {key} is stored as float32, so {number} becomes {shown!s}")


def note_rounding(features: Mapping[str, Any]) -> None:
    """Warn of each feature of one row whose floats would change when stored as float32.

    It gives no example, so that the warnings of all rows are counted as one.
    """
    for key, values in features.items():
        has_floats = isinstance(values, list) and any(type(value) is float for value in values)
        if has_floats and first_rounded(values) is not None:
            note(f"{key} is stored as float32, which rounds its values")


def pack_image(value: Any, *, mask: bool = False) -> PackedImage:
    """Return an image in a form that pickles. Nothing is decoded, and a file stays where it is."""
    if type(value) is np.ndarray and value.ndim:
        return _pack_array(value, mask)
    if is_undecoded_image(value):
        value = _bytes_or_path(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, Image):
        return value
    if _is_pillow(value):
        return _original_bytes(value) or _pack_array(_pillow_pixels(value, mask), mask)
    if isinstance(value, str | os.PathLike) and os.fspath(value):
        if os.path.isdir(value):
            raise DataError(f"{value} is a folder", _IMAGE_HINT)
        return File.at(value)
    if hasattr(value, "__array__") or isinstance(value, list):
        pixels = _to_array(value)  # a tensor may hold a path or bytes too
        return _pack_array(pixels, mask) if pixels.ndim else pack_image(pixels.item(), mask=mask)
    raise DataError(f"{value!r:.40} is not an image", _IMAGE_HINT)


def pack_optional_image(value: Any, *, mask: bool = False) -> PackedImage | None:
    """Like `pack_image`, but return None for a missing value."""
    return None if value is None or _is_na(value) else pack_image(value, mask=mask)


def unpack_image(key: str, value: PackedImage | Item, *, mask: bool = False) -> Image:
    """Return the `Image` of a packed image, or of an item's bytes. An error names the `key`."""
    if isinstance(value, Image):
        return value._replace(is_mask=True) if mask else value
    with error_context(key):
        if isinstance(value, File):
            value = Item("", value)
        if isinstance(value, Item):
            value = value.read()
        if isinstance(value, bytes):
            return Image.from_bytes(value, mask=mask)
        data, dtype, shape = value
        return Image.from_array(np.ndarray(shape, dtype, data), mask=mask)


def needs_scaling(image: PackedImage) -> bool:
    """Return whether an image is a float array that must be rescaled to be stored in 8 bits."""
    if isinstance(image, Image) and image.format == "raw" and not isinstance(image.source, bytes):
        pixels = image.source
    elif type(image) is tuple:
        data, dtype, _ = cast(PackedArray, image)
        pixels = np.frombuffer(data, dtype)
    else:
        return False
    if pixels.dtype.kind != "f":
        return False
    # An image whose maximum is 1 is taken to run from 0 to 1, even if it holds only 0 and 1.
    return pixels.max() == 1 or not np.array_equal(pixels, pixels.clip(0, 255).round())


def is_undecoded_image(value: Any) -> bool:
    """Return whether a value is a Hugging Face image dict: `{"bytes": ..., "path": ...}`."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


def _bytes_or_path(image: Mapping[str, Any]) -> Any:
    return image["path"] if image["bytes"] is None else image["bytes"]


def _pack_array(pixels: Any, mask: bool) -> PackedArray:
    shape = pixels.shape
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "uifb" or not pixels.size:
        raise DataError(f"an array of {pixels.dtype} shaped {shape} is not an image", _IMAGE_HINT)
    if looks_planar(shape):
        hint = "give height, width, channels, as in np.moveaxis(image, 0, 2)"
        raise DataError(f"an array shaped {shape} seems to have its channels first", hint)
    if pixels.dtype.kind == "b":
        pixels = pixels * np.uint8(1 if mask else 255)
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return pixels.tobytes(), pixels.dtype.char, shape


def _is_pillow(value: Any) -> bool:
    return hasattr(value, "getbands")


def _original_bytes(image: Any) -> bytes | None:
    """Return the encoded bytes that a Pillow image was opened from, or None if it may be edited."""
    # Until Pillow has decoded an image, only `draft` and `seek` can change it.
    stream = getattr(image, "fp", None)
    if stream is None or stream.closed or not image.tile or image.decoderconfig or image.tell():
        return None
    stream.seek(0)  # Pillow seeks for itself before it decodes
    return bytes(stream.read())


def _encode_pillow(image: Any) -> bytes:
    if data := _original_bytes(image):
        return data
    if image.mode == "I" and not 0 <= image.getextrema()[0] <= image.getextrema()[1] < 2**16:
        raise DataError("its values do not fit in a PNG", _OTHERS_HINT)
    stream = io.BytesIO()
    image.save(stream, "PNG", compress_level=1)
    return stream.getvalue()


def _pillow_pixels(image: Any, mask: bool) -> Any:
    from PIL import ImageOps

    if getattr(image, "tile", None) and (image.fp is None or image.fp.closed):
        raise DataError("its file was closed before it was read", "yield it inside the with block")
    if not mask:
        image = ImageOps.exif_transpose(image)  # encoded images are EXIF-rotated too
    if image.mode in _ARRAY_MODES or (mask and image.mode == "P"):
        return np.asarray(image)
    return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
