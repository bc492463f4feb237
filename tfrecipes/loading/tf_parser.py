"""Follows a `Parsing` with TensorFlow's operations. Importing this imports TensorFlow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrecipes.loading.parsing import ENCODED_STARTS, FeatureSpec, ImageSpec, Parsing, Stored

Example = dict[str, Any]


def parser(parsing: Parsing) -> Callable[[Any], Example]:
    """From a serialised record to a dict with its images decoded."""

    def parse(record: Any) -> Example:
        example = parse_features(record, parsing)
        for image in parsing.images:
            if not image.is_many:
                example[image.target] = decode_image(example.pop(image.key), image, example)
        if parsing.label:
            example["label"] = example[parsing.label]
        return example

    return parse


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


def decode_image(data: Any, spec: ImageSpec, example: Example) -> Any:
    """One stored value as [height, width, channels]. `example` has the sizes of raw pixels."""
    packing, dtype = spec.packing, tf.as_dtype(spec.dtype)
    if packing.base64 == b"+/":
        data = tf.strings.regex_replace(tf.strings.regex_replace(data, "[+]", "-"), "/", "_")
    if packing.base64:
        data = tf.io.decode_base64(data)
    if not spec.is_raw:
        return _decoded(data, spec)
    if packing.kind == "float PNG":
        return tf.bitcast(tf.io.decode_png(data, channels=4), tf.float32)[..., None]
    if packing.kind == "zlib":
        data = tf.io.decode_compressed(data, "ZLIB")
    if packing.kind == "tensor":
        image = tf.io.parse_tensor(data, dtype)
        image = tf.ensure_shape(image[..., None] if packing.flat else image, [None] * 3)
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
    colours = tf.where(tf.shape(image)[2] >= 3, [0, 1, 2], [0, 0, 0])
    rgb = tf.gather(image, colours, axis=2)
    if spec.channels == 4:
        opaque = tf.fill(tf.shape(rgb[..., :1]), tf.constant(dtype.max, dtype))
        alpha = tf.cond(tf.shape(image)[2] % 2 == 0, lambda: image[..., -1:], lambda: opaque)
        rgb = tf.concat([rgb, alpha], 2)
    return tf.ensure_shape(rgb[..., : spec.channels], [None, None, spec.channels])
