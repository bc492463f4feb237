"""Parses, decodes and resizes one record with TensorFlow's operations."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import tensorflow as tf

from tfrecipes.imaging.formats import Size
from tfrecipes.loading.augmentation import scaled_size, size_ratios
from tfrecipes.loading.examples import ExampleDict
from tfrecipes.loading.parsing import (
    ENCODED_STARTS,
    FeatureRef,
    FeatureSpec,
    ImageSpec,
    ParsePlan,
)
from tfrecipes.loading.stats import layout_of
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import STEPS_SUFFIX, byte_values
from tfrecipes.model.records.roles import Role
from tfrecipes.stored.dataset import StoredDataset

_SAMPLED_RECORDS = 64


def parse_features(record: Any, plan: ParsePlan) -> ExampleDict:
    """Parse a serialised record into tensors, without decoding its images."""
    features = {key: _tf_feature(spec) for key, spec in plan.features.items()}
    if not plan.sequences:
        return dict(tf.io.parse_single_example(record, features)) if features else {}
    sequences = {key: _tf_feature(spec) for key, spec in plan.sequences.items()}
    example, steps = tf.io.parse_single_sequence_example(record, features, sequences)
    return {**example, **steps}


def _tf_feature(spec: FeatureSpec) -> Any:
    dtype = tf.as_dtype(spec.dtype)
    if spec.shape_kind == "scalar":
        return tf.io.FixedLenFeature([], dtype)
    if spec.shape_kind == "ragged":
        return tf.io.RaggedFeature(dtype)
    return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)


def multi_hot(labels: Any, length: int) -> Any:
    """Return a float32 vector with 1 at each label. A label past its end fails the pipeline."""
    labels = tf.reshape(labels, [-1])
    tf.debugging.assert_less(labels, tf.cast(length, labels.dtype), "multi_hot has too few classes")
    return tf.ensure_shape(tf.minimum(tf.reduce_sum(tf.one_hot(labels, length), 0), 1), [length])


def pop_stored(example: ExampleDict, spec: ImageSpec) -> Any:
    """Remove and return an image's stored value. The frames of a feature list come as one list."""
    value = example.pop(spec.key.removesuffix(STEPS_SUFFIX))
    return value.flat_values if isinstance(value, tf.RaggedTensor) else value


def decode_base64(data: Any, spec: ImageSpec) -> Any:
    """Return the value decoded from base64 if `spec` says so, and otherwise unchanged."""
    if spec.packing.base64 == b"+/":
        data = tf.strings.regex_replace(tf.strings.regex_replace(data, "[+]", "-"), "/", "_")
    return tf.io.decode_base64(data) if spec.packing.base64 else data


def decode_feature(data: Any, spec: ImageSpec, example: ExampleDict, main: Any) -> Any:
    """Decode one image, or several as [images, height, width, channels].

    An empty list gets the height and width of the tensor `main`, so that it can be batched.
    """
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


def decode_image(data: Any, spec: ImageSpec, example: ExampleDict) -> Any:
    """Decode one value to [height, width, channels]. `example` has the sizes of raw pixels.

    `tools/inspect/snippet.py` prints the same steps as code, so change both.
    """
    packing, dtype, data = spec.packing, tf.as_dtype(spec.dtype), decode_base64(data, spec)
    if not spec.is_raw:
        return _decode_encoded(data, spec)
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
        image = tf.reshape(tf.cast(data, dtype), _raw_shape(spec, spec.channels, example))
    elif not spec.is_encoded:
        image = tf.reshape(tf.io.decode_raw(data, dtype), _raw_shape(spec, spec.channels, example))
    else:
        image = tf.cond(
            tf.reduce_any(tf.strings.substr(data, 0, 3) == ENCODED_STARTS),
            lambda: _decode_encoded(data, spec),
            lambda: tf.reshape(tf.io.decode_raw(data, dtype), _raw_shape(spec, -1, example)),
        )
        image = tf.broadcast_to(image, tf.concat([tf.shape(image)[:2], [spec.channels]], 0))
    return tf.transpose(image, [1, 2, 0]) if packing.channels_first else image


def _raw_shape(spec: ImageSpec, channels: int, example: ExampleDict) -> list[Any]:
    def number(side: FeatureRef | int) -> Any:
        if isinstance(side, int):
            return side
        stated = example[side.key]
        return tf.cast(
            stated if side.index_in_list is None else stated[side.index_in_list], tf.int32
        )

    sides = list(map(number, spec.sides))
    return [channels, *sides] if spec.packing.channels_first else [*sides, channels]


def _decode_encoded(data: Any, spec: ImageSpec) -> Any:
    """Decode an image of any format, since the sampled records may not have shown them all."""
    dtype = tf.uint16 if spec.dtype == "uint16" else tf.uint8
    image = tf.io.decode_image(data, dtype=dtype, expand_animations=False)
    return with_channels(image, spec.channels)


def with_channels(image: Any, channels: int) -> Any:
    """Convert an image to grey, RGB or RGBA."""
    if image.shape[-1] == channels:
        return image
    present = tf.shape(image)[-1]

    def converted() -> Any:
        rgb = tf.gather(image, tf.where(present >= 3, [0, 1, 2], [0, 0, 0]), axis=-1)
        if channels == 1:
            grey = tf.tensordot(tf.cast(rgb, tf.float32), [[0.299], [0.587], [0.114]], 1)
            return tf.cast(grey if image.dtype.is_floating else tf.round(grey), image.dtype)
        if channels == 3:
            return rgb
        opaque = tf.ones_like(rgb[..., :1]) * (1 if image.dtype.is_floating else image.dtype.max)
        alpha = tf.cond(present % 2 == 0, lambda: image[..., -1:], lambda: opaque)
        return tf.concat([rgb, alpha], -1)

    fitted = tf.cond(present == channels, lambda: image, converted)
    return tf.ensure_shape(fitted, [*image.shape[:-1], channels])


class Resizer:
    """Resizes a parsed example's images, and rescales its pixel coordinates, areas and sizes.

    Attributes:
        errors: The reasons, if any, why these records' annotations cannot follow a resize.
    """

    def __init__(
        self, dataset: StoredDataset, feature_roles: Mapping[str, Role], images: Sequence[ImageSpec]
    ) -> None:
        self._roles, self._images = feature_roles, images
        self._image_keys: dict[str, str] = {}  # the image that each key is measured in
        self._sibling_keys: dict[str, Sequence[str]] = {}  # all the keys of one point or box
        self._planar_shapes: set[str] = set()  # shapes that start with the channels
        self._ratios: dict[str, tuple[Fraction, ...]] = {}  # of aligned images and their masks
        self.errors: list[str] = []
        items = dataset.few_items(_SAMPLED_RECORDS)
        for record in dataset.parse(items):
            if layout := record.features and layout_of(dataset.schema, record.features):
                self.errors += layout.geometry_errors
                for objects in layout.objects:
                    self._image_keys |= dict.fromkeys(objects.stored_keys(), objects.owner)
                    for one in (objects.boxes, *objects.points.values()):
                        self._sibling_keys |= dict.fromkeys(one.keys, one.keys)
                for mixed in layout.coordinates:
                    self._image_keys[mixed.key] = mixed.owner
                    if record.features and byte_values(record.features[mixed.key]):
                        self.errors.append(f"{mixed.key} holds coordinates packed in bytes")
                for points, image_key in layout.points:
                    self._image_keys |= dict.fromkeys(points.keys, image_key)
                    self._sibling_keys |= dict.fromkeys(points.keys, points.keys)
                for field in layout.images:
                    self._image_keys |= dict.fromkeys(field.metadata_keys.values(), field.key)
                    self._planar_shapes.add(field.metadata_keys.get("planes", ""))
                    others = record.sample.others if record.sample else {}
                    other = others.get(field.owner or field.key)
                    if record.sample and other and other.is_aligned:
                        ratios = size_ratios(record.sample.image.size, other.image.size)
                        self._ratios.setdefault(field.key, ratios)

    def resize(self, example: ExampleDict, size: Size) -> ExampleDict:
        """Return the example with every image stretched to `size`, or to its share if aligned."""
        result, scales = dict(example), {}
        sizes = {key: scaled_size(size, ratios) for key, ratios in self._ratios.items()}
        for spec in self._images:
            image = example[spec.target]
            new_size = sizes.get(spec.key, size)
            scales[spec.key] = new_size / tf.cast(tf.shape(image)[-3:-1], tf.float64)
            result[spec.target] = _resize_image(image, new_size, spec)
        main = scales[self._images[0].key]
        for stored, role in self._roles.items():
            key = stored.removesuffix(STEPS_SUFFIX)
            if key in example and example[key].dtype != tf.string:
                image_key = self._image_keys.get(stored, "")
                scale, new_size = scales.get(image_key, main), sizes.get(image_key, size)
                value = example[key]
                flat = _flat_values(value)
                new = _rescaled(flat, role, scale, new_size, key in self._planar_shapes)
                if role.in_pixels:
                    names = (
                        k.removesuffix(STEPS_SUFFIX) for k in self._sibling_keys.get(stored, ())
                    )
                    siblings = [_flat_values(example[name]) for name in names if name in example]
                    is_marker = _is_missing_sentinel(
                        flat, siblings, role, tf.reduce_max(new_size / scale)
                    )
                    new = tf.where(is_marker, tf.cast(flat, tf.float32), new)
                if new is not None:
                    result[key] = new if flat is value else value.with_flat_values(new)
        return result


def _flat_values(value: Any) -> Any:
    return value.flat_values if isinstance(value, tf.RaggedTensor) else value


def _is_missing_sentinel(value: Any, siblings: Sequence[Any], role: Role, side: Any) -> Any:
    """Return whether each coordinate's point or box is missing. See `is_missing_point`."""
    names = role.coordinates
    rows = tf.reshape(tf.cast(value, tf.float64), [-1, len(names)])
    is_marker = (rows == -1) | ((rows <= -side) & (rows == tf.floor(rows)))
    if role.name.endswith(roles.COORDINATES):  # the nth x and the nth y make a point
        partners = list(range(len(names)))
        xs, ys = ([n for n, name in enumerate(names) if name == axis] for axis in "xy")
        for x, y in zip(xs, ys, strict=False):
            partners[x], partners[y] = y, x
        is_marker &= rows == tf.gather(rows, partners, axis=1)
    else:
        is_marker &= tf.reduce_all(rows == rows[:, :1], axis=1, keepdims=True)
    for sibling in siblings:
        is_marker &= rows == tf.reshape(tf.cast(sibling, tf.float64), [-1, len(names)])
    return tf.ensure_shape(tf.reshape(is_marker, tf.shape(value)), value.shape)


def _resize_image(image: Any, size: Size, spec: ImageSpec) -> Any:
    if not spec.is_mask:
        return tf.image.resize(image, size)
    # Not every number type has a kernel for this, but all can be gathered.
    for axis, side in zip((-3, -2), size, strict=True):
        nearest = (2 * tf.range(side) + 1) * tf.shape(image)[axis] // (2 * side)
        image = tf.gather(image, tf.ensure_shape(nearest, [side]), axis=image.shape.rank + axis)
    return image


def _scale_axis(coordinate: str) -> int:
    """Return which of the factors (y, x, 1) scales a coordinate, such as `ymin` or `w`."""
    if coordinate == "keep":
        return 2
    return 0 if coordinate.startswith(("y", "h")) else 1


def _rescaled(value: Any, role: Role, scale: Any, size: Size, is_planes: bool) -> Any:
    """Return a feature rescaled by `scale` (y, x), or None if a resize does not affect it."""
    if role.in_pixels:
        axes = [_scale_axis(name) for name in role.coordinates]
        scale = tf.concat([scale, [1]], 0)
        rows = tf.reshape(tf.cast(value, tf.float64), [-1, len(axes)]) * tf.gather(scale, axes)
        return tf.ensure_shape(tf.reshape(tf.cast(rows, tf.float32), tf.shape(value)), value.shape)
    if role.name == roles.OBJECT_AREA:
        return tf.cast(tf.cast(value, tf.float64) * scale[0] * scale[1], tf.float32)
    if role.name in ("shape", "size"):
        sides = tf.constant(size if role.name == "shape" else size[::-1], value.dtype)
        return tf.concat([value[:1], sides] if is_planes else [sides, value[2:]], 0)
    stated = {"height": size[0], "width": size[1], "pixels": size[0] * size[1]}.get(role.name)
    return None if stated is None else tf.zeros_like(value) + stated
