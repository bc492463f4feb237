"""A record as the dict that `Dataset` gives. It applies the layout, but builds no `Sample`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simplejpeg

from tfrecipes.base.errors import NoImageError, UnknownPixelFormatError
from tfrecipes.base.limits import limits, using
from tfrecipes.builtin.codecs import OpenCV
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.reading import read_images
from tfrecipes.contracts.conversion import running
from tfrecipes.imaging.formats import Header, Pixels
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Feature, Features, Floats, Ints, Steps
from tfrecipes.model.records.keys import is_per_object

_OPENCV = running(OpenCV())
_CHANNELS = {"Gray": 1, "YCbCr": 3}
_Fields = list[tuple[ImageField, list[Image]]]


def pixels_of(image: Image, channels: int | None = None) -> Pixels:
    """Of an image that was just read, in an array that may be written to."""
    header = image.header
    if header.format == "jpeg" and not header.quirk and channels in (None, header.channels):
        try:  # strict, so that one pass both decodes it and shows that it is whole
            space = "RGB" if header.channels == 3 else "GRAY"
            pixels: Pixels = simplejpeg.decode_jpeg(image.source, space, strict=True)
            return pixels
        except ValueError:
            pass  # the usual way tells damage from harmless oddities
    with using(current_codec, _OPENCV):
        pixels = (image.with_channels(channels) if channels else image).pixels()
    return pixels if pixels.flags.writeable else pixels.copy()


def example_of(
    features: Features,
    schema: Auto,
    decode: Callable[[Image, bool], Any],
    keys: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`decode` is told whether an image is the main one. Only the `keys` are decoded."""
    layout = schema.layouts.of(features)
    fields = [] if schema.images else _one_jpeg(features, layout)
    fields = fields or _any_images(features, layout)
    example: dict[str, Any] = {key: features[key] for key in keys or features if key in features}
    for field, _ in fields:
        example.pop(field.key, None)
    singles = layout.single_value_keys
    for key, feature in example.items():
        is_single = feature and len(feature) == 1 and key in singles
        example[key] = feature[0] if is_single else _value(key, feature)
    label = features.get(layout.scalars.get("label", "")) if fields else None
    if type(label) is Ints and len(label) == 1:
        example.setdefault("label", label[0])
    for number, (field, images) in enumerate(fields):
        key = "image" if number == 0 and "image" not in features else field.key
        if keys is None or key in keys:
            is_one = len(images) == 1 and not (field.spec.stacked or is_per_object(key))
            arrays = [decode(image, number == 0) for image in images]
            example[key] = arrays[0] if is_one else arrays
    return example if keys is None else {key: example[key] for key in keys}


def _one_jpeg(features: Features, layout: Layout) -> _Fields:
    """The commonest record. libjpeg finds its size far sooner than a full probe does."""
    field = layout.images[0] if len(layout.images) == 1 and not layout.decode_errors else None
    values = features[field.key] if field else None
    if not field or type(values) is not Bytes or len(values) != 1 or values[0][:2] != b"\xff\xd8":
        return []
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(values[0])
    except (ValueError, KeyError):
        return []
    if space not in _CHANNELS or height * width > limits.get().pixels:
        return []
    header = Header("jpeg", height, width, _CHANNELS[space], "uint8", 1, False)
    return [(field, [Image(header, values[0], (height, width), header.channels)])]


def _any_images(features: Features, layout: Layout) -> _Fields:
    try:
        return [(field, read.images) for field, read in read_images(features, layout, {})]
    except UnknownPixelFormatError:
        raise
    except NoImageError:
        return []


def _value(key: str, feature: Feature) -> Any:
    """One value as it is, and several as an array or a list. What belongs to boxes is never one."""
    kind = type(feature)
    if feature and len(feature) == 1 and kind is not Steps and not is_per_object(key):
        return feature[0]
    if kind is Floats or kind is Ints:
        return np.array(feature, np.int64 if kind is Ints else np.float32)
    if type(feature) is Steps:
        return [_value(key, step) for step in feature]
    return list(feature or ())
