"""Says why a record has no image: it is damaged, it holds none, or a setting is missing."""

import math
import re

from tfrecipes.base.errors import (
    DataError,
    NoImageError,
    SizeMismatchError,
    UnknownPixelFormatError,
    UnknownShapeError,
)
from tfrecipes.base.text import first_few, to_text
from tfrecipes.builtin.schemas.arrays import as_sides
from tfrecipes.builtin.schemas.inference.candidates import is_large_binary
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.settings import setting
from tfrecipes.imaging.formats import SUFFIXES
from tfrecipes.model.records.features import Feature, Features, Ints, byte_values
from tfrecipes.model.records.keys import is_standard_image, suggests_pixels
from tfrecipes.storage import paths

_RESHARD_HINT = "+recipe=reshard works on records of any kind"
_REWRITE_HINT = "and pass the images to tfrecipes.write"
_MAX_PATH_LENGTH = 4096
_MIN_PIECES = 64  # fewer single bytes may be the letters of a text
# Protocols 2 to 5, or an array in an older one.
_PICKLE = re.compile(rb"(\x80[\x02-\x05]|cnumpy\.).*[^.]\.", re.DOTALL)


def raise_if_required(key: str, error: DataError, layout: Layout) -> None:
    """Raise `error` as a plain `DataError` if `key` is a declared or standard image key."""
    if not _is_required(key, layout):
        return
    if isinstance(error, UnknownShapeError):  # other records need no shape, or this is only text
        raise DataError("its bytes are in no image format").at(key) from None
    raise DataError(error.message, error.hint).at(key) from None


def _is_required(key: str, layout: Layout) -> bool:
    return key in layout.declared_images or is_standard_image(key)


def _lacks_declaration(feature: Feature, error: DataError) -> bool:
    """Return whether a feature looks like raw pixels, of a shape or type that nothing states."""
    if not isinstance(error, UnknownPixelFormatError) or isinstance(error, SizeMismatchError):
        return False
    return _may_be_raw_pixels(feature)


def _explain_unreadable(key: str, features: Features, layout: Layout) -> NoImageError:
    """Return why a feature is no image. If its shape is unknown, the hint covers all such keys."""
    if unsupported := _unsupported_packing(key, features[key]):
        return unsupported
    error = layout.unreadable[key].at(key)
    if not isinstance(error, UnknownShapeError):
        return error
    lengths = {
        other: _value_count(features[other])
        for other, why in layout.unreadable.items()
        if isinstance(why, UnknownShapeError) and _may_be_raw_pixels(features[other])
    }
    hint, length = error.hint, _value_count(features[key])
    if shape_keys := [other for other in features if _is_shape_of(features[other], length)]:
        hint = f"if {shape_keys[0]} is their shape, add {setting('keys', {'shape': shape_keys[0]})}"
    elif len(set(lengths.values())) > 1:
        shapes = setting("shape", dict.fromkeys(lengths, ("height", "width", "channels")))
        hint = f"give the shape of each that holds raw pixels: {shapes}"
    return UnknownShapeError(error.message, hint)


def _unsupported_packing(key: str, feature: Feature) -> NoImageError | None:
    """Return the error for pixels in a form that no setting can describe, or None."""
    values = byte_values(feature)
    if values and _PICKLE.fullmatch(values[0]) and is_large_binary(values[0]):
        return UnknownPixelFormatError(
            f"{key} holds a pickle, which is never loaded, since that could run any code",
            f"if you trust it, unpickle it in your own program, {_REWRITE_HINT}",
        )
    if len(values) >= _MIN_PIECES and {*map(len, values)} == {1}:
        return UnknownPixelFormatError(
            f"{key} holds {len(values):,} values of one byte each, and not one value of them all",
            f"join them in your own program, {_REWRITE_HINT}",
        )
    return None


def _value_count(feature: Feature) -> int:
    """Return the length of a feature's first string, or of its list of numbers."""
    return len(next(iter(byte_values(feature)), feature) or ())


def _is_shape_of(feature: Feature, length: int) -> bool:
    sides = as_sides(feature)
    if type(sides) is not Ints or len(sides) not in (2, 3) or min(sides) < 1:
        return False
    return length / math.prod(sides) in (1, 2, 3, 4, 8, 12)  # bytes for each value, or each pixel


def _may_be_raw_pixels(feature: Feature) -> bool:
    return all(map(is_large_binary, byte_values(feature)[:1]))


def check_has_images(features: Features, layout: Layout) -> None:
    """Raise unless the layout has a main image, and every required one."""
    if misread := layout.reading_error:
        raise type(misread)(misread.message, misread.hint)
    for key in layout.declared_images:
        if key not in features:
            raise DataError(
                f"no feature {key}; the record has {first_few(sorted(features), 12)}",
                "schema=auto finds images under any key, and output_schema= converts",
            )
        if not any(features[key] or ()) and all(image.key != key for image in layout.images):
            raise DataError(f"{key}: it is empty, so there are no pixels")
    for key, error in layout.decode_errors.items():
        if _is_required(key, layout) and (unsupported := _unsupported_packing(key, features[key])):
            raise unsupported
        if _lacks_declaration(features[key], error) and _is_required(key, layout):
            raise _explain_unreadable(key, features, layout)
        raise_if_required(key, error, layout)
    if not layout.images:
        raise _no_image_error(features, layout)


def _no_image_error(features: Features, layout: Layout) -> DataError:
    """Return the most specific explanation of why a record has no image."""
    values_by_key = {key: byte_values(features[key]) for key in sorted(features)}
    for key, values in values_by_key.items():
        if values and not any(values) and suggests_pixels(key):
            return NoImageError(f"no pixels: {key} is empty", _RESHARD_HINT)
    for key in filter(suggests_pixels, values_by_key):
        if unsupported := _unsupported_packing(key, features[key]):
            return unsupported
    for key in layout.decode_errors:
        if not _is_image_path(features[key]):
            return _explain_unreadable(key, features, layout)
    for key, values in values_by_key.items():
        if values and is_large_binary(values[0]):
            if key in layout.unreadable:
                return _explain_unreadable(key, features, layout)
            hint = f"if it is one, add {setting('images', [key])}"
            return UnknownPixelFormatError(f"no image: {key} does not look like one", hint)
    for key in values_by_key:
        if _is_image_path(features[key]):
            hint = "convert the images themselves: tfrecipes input=FOLDER output=OUT"
            return NoImageError(f"no pixels: {key} holds only the path of an image file", hint)
    for key in layout.unreadable:
        if not values_by_key[key]:  # records without images often hold long lists, and still load
            explained = _explain_unreadable(key, features, layout)
            return NoImageError(explained.message, explained.hint)
    return NoImageError(f"no image among the features {first_few(values_by_key)}", _RESHARD_HINT)


def _is_image_path(feature: Feature) -> bool:
    values = byte_values(feature)
    if not values or len(values[0]) >= _MAX_PATH_LENGTH:
        return False
    return paths.suffix(to_text(values[0])) in SUFFIXES
