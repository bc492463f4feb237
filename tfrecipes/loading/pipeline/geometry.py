"""Resizes the images of a parsed example. What is measured in their pixels follows."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfrecipes.imaging.formats import Size
from tfrecipes.loading.parsing import ImageSpec
from tfrecipes.loading.pipeline.parser import Example
from tfrecipes.loading.stats import layout_of
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import STEPS_SUFFIX
from tfrecipes.model.records.roles import Role
from tfrecipes.stored.dataset import StoredDataset

_LOOKED_AT = 64


class Geometry:
    def __init__(
        self, records: StoredDataset, known: Mapping[str, Role], images: Sequence[ImageSpec]
    ) -> None:
        self._roles, self._images = known, images
        self._owners: dict[str, str] = {}  # the picture that each key is measured in
        self._planes: set[str] = set()  # shapes that start with the channels
        self.refusals: list[str] = []
        sample = records.sample_few(_LOOKED_AT)
        for read in records.parse(sample):
            if layout := read.features and layout_of(records.schema, read.features):
                self.refusals += layout.geometry_errors
                for objects in layout.objects:
                    self._owners |= dict.fromkeys(objects.stored_keys(), objects.owner)
                for points, picture in layout.points:
                    self._owners |= dict.fromkeys(points.keys, picture)
                for field in layout.images:
                    self._owners |= dict.fromkeys(field.metadata_keys.values(), field.key)
                    self._planes.add(field.metadata_keys.get("planes", ""))

    def resized(self, example: Example, size: Size) -> Example:
        result, scales = dict(example), {}
        for spec in self._images:
            image = example[spec.target]
            scales[spec.key] = size / tf.cast(tf.shape(image)[-3:-1], tf.float64)
            result[spec.target] = _resized(image, size, spec)
        main = scales[self._images[0].key]
        for stored, role in self._roles.items():
            key = stored.removesuffix(STEPS_SUFFIX)
            if key in example and example[key].dtype != tf.string:
                scale = scales.get(self._owners.get(stored, ""), main)
                value = example[key]
                flat = value.flat_values if isinstance(value, tf.RaggedTensor) else value
                if (new := _followed(flat, role, scale, size, key in self._planes)) is not None:
                    result[key] = new if flat is value else value.with_flat_values(new)
        return result


def _resized(image: Any, size: Size, spec: ImageSpec) -> Any:
    if not spec.is_mask:
        return tf.image.resize(image, size)
    # Not every number type has a kernel for this, but all can be gathered.
    for axis, side in zip((-3, -2), size, strict=True):
        nearest = (2 * tf.range(side) + 1) * tf.shape(image)[axis] // (2 * side)
        image = tf.gather(image, tf.ensure_shape(nearest, [side]), axis=image.shape.rank + axis)
    return image


def _followed(value: Any, role: Role, scale: Any, size: Size, is_planes: bool) -> Any:
    """None for what does not depend on the size. `scale` is of the height, then the width."""
    if role.in_pixels:
        axes = [0 if name[0] in "yh" else 1 for name in role.coordinates]
        rows = tf.reshape(tf.cast(value, tf.float64), [-1, len(axes)]) * tf.gather(scale, axes)
        return _like(value, tf.cast(rows, tf.float32))
    if role.name == roles.OBJECT_AREA:
        return tf.cast(tf.cast(value, tf.float64) * scale[0] * scale[1], tf.float32)
    if role.name == "shape":
        sides = tf.constant(size, value.dtype)
        return tf.concat([value[:1], sides] if is_planes else [sides, value[2:]], 0)
    stated = {"height": size[0], "width": size[1], "pixels": size[0] * size[1]}.get(role.name)
    return None if stated is None else tf.zeros_like(value) + stated


def _like(old: Any, new: Any) -> Any:
    return tf.ensure_shape(tf.reshape(new, tf.shape(old)), old.shape)
