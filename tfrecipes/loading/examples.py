"""Turns records into the dicts that `Dataset` gives."""

from collections.abc import Sequence
from copy import copy
from importlib.util import find_spec
from typing import Any

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError, NoImageError, UnknownPixelFormatError, call_plugin
from tfrecipes.base.limits import using
from tfrecipes.builtin.codecs import OpenCV
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.reading import read_images
from tfrecipes.contracts.conversion import Codec, CodecMembers, as_running_codec
from tfrecipes.imaging.formats import Pixels
from tfrecipes.imaging.geometry import Scale, Window, jpeg_reduction
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Feature, Features, Floats, Ints, Steps, byte_values
from tfrecipes.model.records.keys import is_per_object
from tfrecipes.model.sample import Sample, label_list

ExampleDict = dict[str, Any]


class ExampleBuilder:
    """Builds the dict for each record, and decodes only the images whose keys are wanted."""

    def __init__(
        self,
        keys: Sequence[str] | None,
        channels: int | None,
        decode: bool,
        codec: Codec | None,
        multi_hot: int = 0,
    ) -> None:
        self.keys, self.channels, self.decode = keys, channels, decode
        self.multi_hot = multi_hot  # the length of such a label, or 0 for labels as stored
        self._codec, self._has_default_codec = as_running_codec(codec or OpenCV()), codec is None
        self._codec_name = f"codec {type(codec or OpenCV()).__name__}"
        self._decode_crop = CodecMembers.of(codec).decode_crop if codec else None

    def for_random_crops(self) -> "ExampleBuilder":
        """Return a copy that decodes only a JPEG's crop, if tfrecipes-turbo is installed.

        Its pixels are those of the default codec.
        """
        if not (self._has_default_codec and find_spec("tfrecipes_turbo")):
            return self
        from tfrecipes.config.registry import entries  # only now, since it takes a while

        builder = copy(self)
        if turbo := entries("codec").get("turbo"):
            builder._decode_crop = CodecMembers.of(turbo.value()).decode_crop
        return builder

    def from_features(self, features: Features, schema: Auto) -> ExampleDict:
        """Return a record's example dict from its layout, without the cost of a `Sample`."""
        layout = schema.layouts.of(features)
        try:
            fields = read_images(features, layout, {})
        except UnknownPixelFormatError:
            raise
        except NoImageError:
            fields = []
        return self.from_fields(features, layout, [(f, read.images) for f, read in fields])

    def from_fields(
        self,
        features: Features,
        layout: Layout,
        fields: Sequence[tuple[ImageField, Sequence[Image]]],
    ) -> ExampleDict:
        """Return a record's example dict, given the images of each of its fields."""
        keys = self.keys
        example: ExampleDict = (
            {k: features[k] for k in keys if k in features} if keys else {**features}
        )
        for field, _ in fields:
            example.pop(field.key, None)
        singles, lists = layout.single_value_keys, layout.list_keys
        for key, feature in example.items():
            is_single = feature and len(feature) == 1 and key in singles
            example[key] = feature[0] if is_single else _feature_value(key, feature, key in lists)
        label_key = (layout.label_key or "") if fields else ""
        label = features.get(label_key)
        if self.multi_hot:
            example["label"] = self._multi_hot(label if type(label) is Ints else ())
        elif layout.label_keys and label_key:
            example.setdefault("label", _feature_value(label_key, label, label_key in lists))
        elif type(label) is Ints and len(label) == 1:
            example.setdefault("label", label[0])
        for number, (field, images) in enumerate(fields):
            key = "image" if number == 0 and "image" not in features else field.key
            if keys is None or key in keys:
                channels = None if number else self.channels
                if len(images) == 1 and not (field.spec.stacked or is_per_object(key)):
                    example[key] = self._image_value(images[0], channels)
                else:
                    example[key] = [self._image_value(image, channels) for image in images]
        return example if keys is None else {key: example[key] for key in keys}

    def from_sample(self, features: Features, sample: Sample) -> ExampleDict:
        """Return a record's example dict, with the images and label of a plugin's `Sample`."""
        others = {name: other.image for name, other in sample.others.items()}
        images = {**others, **sample.masks, "image": sample.image}
        encoded = [[image.source] for image in images.values() if isinstance(image.source, bytes)]
        example = {
            k: _feature_value(k, f) for k, f in features.items() if byte_values(f) not in encoded
        }
        if self.multi_hot:
            example["label"] = self._multi_hot(sample.labels)
        elif sample.label is not None:
            example["label"] = sample.label
        elif label_list(sample) is not None:
            example["label"] = np.array(sample.labels, np.int64)
        for key, image in images.items():
            if self.keys is None or key in self.keys:
                example[key] = self._image_value(image, self.channels if key == "image" else None)
        return example if self.keys is None else {key: example[key] for key in self.keys}

    def _multi_hot(self, labels: Sequence[int]) -> NDArray[np.float32]:
        if (highest := max(labels, default=0)) >= self.multi_hot:
            message = f"it has the label {highest}, but there are {self.multi_hot} classes"
            raise DataError(message, "give their number, as in multi_hot=1000")
        vector = np.zeros(self.multi_hot, np.float32)
        vector[[label for label in labels if label >= 0]] = 1
        return vector

    def _image_value(self, image: Image, channels: int | None) -> Pixels | bytes:
        """Return the image as a writable array, or as its stored bytes under `decode=False`."""
        header = image.header
        if not self.decode and header.format != "raw" and not image.changed:
            return image.data
        if isinstance(image.source, bytes) and not header.quirk:
            is_as_stored = channels in (None, header.channels) and not image.changed
            if is_as_stored and (decoded := self._decode_strictly(image)) is not None:
                return decoded
            image = image if is_as_stored else self._decode_fast_path(image)
        with using(current_codec, self._codec):
            image = image.with_channels(channels) if channels else image
            pixels = call_plugin(self._codec_name, image.pixels)
        return pixels if pixels.flags.writeable else pixels.copy()

    def _decode_fast_path(self, image: Image) -> Image:
        """Return the image with pixels as its source, if a shortcut applies, or else unchanged."""
        header, first = image.header, next(iter(image.steps), None)
        full = header.height, header.width
        if self._decode_crop and isinstance(first, Window) and first.is_inside(full):
            pixels = call_plugin(
                self._codec_name, self._decode_crop, image.source, header, first.corner, first.size
            )
            if pixels is not None:
                header = header._replace(height=first.size[0], width=first.size[1])
                return image._replace(header=header, source=pixels, steps=image.steps[1:])
        is_reduced = isinstance(first, Scale) and jpeg_reduction(full, first.size, first.filter) > 1
        if not is_reduced and (pixels := self._decode_strictly(image)) is not None:
            return image._replace(source=pixels)
        return image

    def _decode_strictly(self, image: Image) -> Pixels | None:
        """Decode a JPEG in one pass that also shows that it is intact, or else return None."""
        if image.header.format != "jpeg" or not self._has_default_codec:
            return None
        space = "RGB" if image.header.channels == 3 else "GRAY"
        try:
            return simplejpeg.decode_jpeg(image.source, space, strict=True)  # type: ignore[no-any-return]
        except ValueError:  # the codec tells damage from harmless oddities
            return None


def _feature_value(key: str, feature: Feature, is_list: bool = False) -> Any:
    """Return a feature as a scalar if it has one value, else an array or list.

    Per-object features and feature lists never become scalars.
    """
    kind = type(feature)
    if feature and len(feature) == 1 and kind is not Steps and not (is_list or is_per_object(key)):
        return feature[0]
    if kind is Floats or kind is Ints:
        return np.array(feature, np.int64 if kind is Ints else np.float32)
    if type(feature) is Steps:
        return [_feature_value(key, step) for step in feature]
    return list(feature or ())
