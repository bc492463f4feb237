"""A record as the dict that `Dataset` gives. It applies the layout, but builds no `Sample`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrecipes.base.errors import NoImageError
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.reading import read_images
from tfrecipes.model.features import Feature, Features, Floats, Ints, Steps
from tfrecipes.model.image import Image
from tfrecipes.model.keys import is_per_object


def example_of(
    features: Features,
    schema: Auto,
    decode: Callable[[Image, bool], Any],
    keys: Sequence[str] | None = None,
) -> dict[str, Any]:
    """`decode` is told whether an image is the main one. Only the `keys` are decoded."""
    layout = schema.layouts.of(features)
    try:
        fields = read_images(features, layout, schema, {})
    except NoImageError as error:
        if "schema." in error.hint:  # there are pixels, and the user can say how to read them
            raise
        fields = []
    stored = [field.key for field, _ in fields]
    example = {
        key: _value(key, feature)
        for key, feature in features.items()
        if key not in stored and (keys is None or key in keys)
    }
    for number, (field, (images, _)) in enumerate(fields):
        key = "image" if number == 0 and "image" not in features else field.key
        if keys is None or key in keys:
            arrays = [decode(image, number == 0) for image in images]
            is_one = len(arrays) == 1 and not (field.storage.stacked or is_per_object(key))
            example[key] = arrays[0] if is_one else arrays
    label = features.get(layout.scalars.get("label", "")) if fields else None
    if type(label) is Ints and len(label) == 1:
        example.setdefault("label", label[0])
    return example if keys is None else {key: example[key] for key in keys}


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
