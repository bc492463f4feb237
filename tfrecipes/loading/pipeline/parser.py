"""Follows a `Parsing` with TensorFlow's operations."""

from typing import Any

import tensorflow as tf

from tfrecipes.loading.parsing import ENCODED_STARTS, FeatureSpec, ImageSpec, Parsing, Stored
from tfrecipes.model.records.features import STEPS_SUFFIX

Example = dict[str, Any]


def parse_features(record: Any, parsing: Parsing) -> Example:
    features = {key: _feature(spec) for key, spec in parsing.features.items()}
    if not parsing.sequences:
        return dict(tf.io.parse_single_example(record, features)) if features else {}
    sequences = {key: _feature(spec) for key, spec in parsing.sequences.items()}
    example, steps = tf.io.parse_single_sequence_example(record, features, sequences)
    return {**example, **steps}


def _feature(spec: FeatureSpec) -> Any:
    dtype = tf.as_dtype(spec.dtype)
    if spec.form == "scalar":
        return tf.io.FixedLenFeature([], dtype)
    if spec.form == "ragged":
        return tf.io.RaggedFeature(dtype)
    return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)


def take(example: Example, spec: ImageSpec) -> Any:
    """Removes the stored value. The frames of a feature list come as one list."""
    value = example.pop(spec.key.removesuffix(STEPS_SUFFIX))
    return value.flat_values if isinstance(value, tf.RaggedTensor) else value


def unwrapped(data: Any, spec: ImageSpec) -> Any:
    if spec.packing.base64 == b"+/":
        data = tf.strings.regex_replace(tf.strings.regex_replace(data, "[+]", "-"), "/", "_")
    return tf.io.decode_base64(data) if spec.packing.base64 else data


def decode_feature(data: Any, spec: ImageSpec, example: Example, main: Any) -> Any:
    """One image, or several as [images, height, width, channels]. None have the size of `main`."""
    if not spec.is_many:
        return decode_image(data, spec, example)
    dtype = tf.as_dtype(spec.dtype)
    sides = [1, 1] if main is None else tf.shape(main)[-3:-1]

    def several() -> Any:
        if not spec.is_stacked:
            return tf.map_fn(
                lambda one: decode_image(one, spec, example), data, fn_output_signature=dtype
            )
        one = tf.reshape(data, []) if data.dtype == tf.string else data
        planes = decode_image(one, spec._replace(channels=-1), example)
        return tf.transpose(planes, [2, 0, 1])[..., None]

    def none() -> Any:
        return tf.zeros(tf.concat([[0], sides, [spec.channels]], 0), dtype)

    images = tf.cond(tf.size(data) > 0, several, none)
    return tf.ensure_shape(images, [None, None, None, spec.channels])


def decode_image(data: Any, spec: ImageSpec, example: Example) -> Any:
    """One stored value as [height, width, channels]. `example` has the sizes of raw pixels."""
    packing, dtype, data = spec.packing, tf.as_dtype(spec.dtype), unwrapped(data, spec)
    if not spec.is_raw:
        return _decoded(data, spec)
    if packing.kind == "float PNG":
        return tf.bitcast(tf.io.decode_png(data, channels=4), tf.float32)[..., None]
    if packing.kind == "zlib":
        data = tf.io.decode_compressed(data, "ZLIB")
    if packing.kind == "tensor":
        image = tf.io.parse_tensor(data, dtype)
        shape = [None, None, None if spec.is_stacked else spec.channels]
        image = image[..., None] if packing.is_2d else image
        image = tf.ensure_shape(image, shape[::-1] if packing.channels_first else shape)
    elif packing.kind in ("floats", "ints"):
        image = tf.reshape(tf.cast(data, dtype), _shape(spec, spec.channels, example))
    elif not spec.is_encoded:
        image = tf.reshape(tf.io.decode_raw(data, dtype), _shape(spec, spec.channels, example))
    else:
        image = tf.cond(
            tf.reduce_any(tf.strings.substr(data, 0, 3) == ENCODED_STARTS),
            lambda: _decoded(data, spec),
            lambda: tf.reshape(tf.io.decode_raw(data, dtype), _shape(spec, -1, example)),
        )
        image = tf.broadcast_to(image, tf.concat([tf.shape(image)[:2], [spec.channels]], 0))
    return tf.transpose(image, [1, 2, 0]) if packing.channels_first else image


def _shape(spec: ImageSpec, channels: int, example: Example) -> list[Any]:
    def number(side: Stored | int) -> Any:
        if isinstance(side, int):
            return side
        stated = example[side.key]
        return tf.cast(stated if side.place is None else stated[side.place], tf.int32)

    sides = list(map(number, spec.sides))
    return [channels, *sides] if spec.packing.channels_first else [*sides, channels]


def _decoded(data: Any, spec: ImageSpec) -> Any:
    """Of any format, since the sample may have missed some."""
    dtype = tf.uint16 if spec.dtype == "uint16" else tf.uint8
    image = tf.io.decode_image(data, dtype=dtype, expand_animations=False)
    return with_channels(image, spec.channels)


def with_channels(image: Any, channels: int) -> Any:
    """As grey, RGB or RGBA."""
    if image.shape[-1] == channels:
        return image
    own = tf.shape(image)[-1]

    def converted() -> Any:
        rgb = tf.gather(image, tf.where(own >= 3, [0, 1, 2], [0, 0, 0]), axis=-1)
        if channels == 1:
            grey = tf.tensordot(tf.cast(rgb, tf.float32), [[0.299], [0.587], [0.114]], 1)
            return tf.cast(grey if image.dtype.is_floating else tf.round(grey), image.dtype)
        if channels == 3:
            return rgb
        opaque = tf.ones_like(rgb[..., :1]) * (1 if image.dtype.is_floating else image.dtype.max)
        alpha = tf.cond(own % 2 == 0, lambda: image[..., -1:], lambda: opaque)
        return tf.concat([rgb, alpha], -1)

    fitted = tf.cond(own == channels, lambda: image, converted)
    return tf.ensure_shape(fitted, [*image.shape[:-1], channels])
