"""The built-in schemas. All read by the same rules; they differ in the keys that they write."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from tfrecipes.base.errors import ConfigError
from tfrecipes.builtin.schemas import reading, standard
from tfrecipes.builtin.schemas.places import Places
from tfrecipes.builtin.schemas.settings import BoxOrder, Declared
from tfrecipes.builtin.schemas.standard import Standard, under
from tfrecipes.builtin.tfds import vocabulary as tfds
from tfrecipes.model import keys as names
from tfrecipes.model.features import Features
from tfrecipes.model.sample import Sample, relabelled

_SIZED = under("image/", "height", "width", "format", "filename", image="encoded")
_CLASSIFIED = _SIZED | under(
    "image/", "channels", "colorspace", label="class/label", text="class/text"
)


@dataclass(frozen=True)
class Auto(Declared):
    """Finds images and their annotations in any record. New records get ImageNet-style keys."""

    layout: ClassVar[Standard] = Standard(
        _CLASSIFIED | under("image/segmentation/class/", mask="encoded", mask_format="format"),
        upper_case=True,
    )

    def __post_init__(self) -> None:
        if self.shape is not None and (len(self.shape) not in (2, 3) or min(self.shape) < 1):
            raise ConfigError("shape must be [height,width] or [height,width,channels]")
        if any(len(keys) not in (1, 2) for keys in self.points):
            raise ConfigError("each entry of points is one or two keys", "such as points=[[x,y]]")

    def read(self, features: Features) -> Sample:
        return reading.read(features, self)

    def write(self, sample: Sample) -> Features:
        origin = sample.origin
        if self.label_offset:
            sample = relabelled(sample, self.label_offset)
        if isinstance(origin, reading.Reading) and origin.declared is self:
            return reading.rewrite(sample, origin)
        return standard.write(sample, self._layout())

    def feature_roles(self, sample: Sample, features: Features) -> Mapping[str, str]:
        origin = sample.origin
        if isinstance(origin, reading.Reading) and origin.declared is self:
            known = reading.roles_of(origin)
        else:
            known = standard.roles_of(sample, self._layout())
        return {key: known.get(key, "carried") for key in features}

    def _layout(self) -> Standard:
        layout = self.layout
        if self.images or self.keys or self.masks:
            chosen: dict[Any, str] = dict(zip(("image",), self.images, strict=False))
            chosen |= dict(zip(("mask",), self.masks, strict=False)) | self.keys
            layout = layout._replace(keys={**layout.keys, **chosen})
        if self.boxes:
            boxes = Places(self.boxes, 4, self.box_order, self.units == "pixels")
            layout = layout._replace(boxes=boxes, objects=names.object_prefix(self.boxes[0]))
        return layout

    def with_sidecars(self, sidecars: Mapping[str, str]) -> Self:
        """Take from TFDS's `features.json` what its records leave unsaid."""
        if tfds.FEATURES not in sidecars:
            return self
        leaves = dict(tfds.leaves(json.loads(sidecars[tfds.FEATURES])))
        schema = self
        boxes = tuple(key for key, node in leaves.items() if tfds.is_box(node))
        if boxes and self.boxes == type(self).boxes:
            schema = replace(schema, boxes=boxes, box_order="yxyx")
        for key, node in leaves.items():
            shape, dtype = tfds.tensor_form(node)
            if len(shape) in (2, 3) and min(shape) > 0 and names.suggests_pixels(key):
                return replace(schema, shape=self.shape or shape, dtype=self.dtype or dtype)
        return schema


@dataclass(frozen=True)
class Custom(Auto):
    """A layout declared wholly in YAML. New records hold only the keys that it names."""

    layout: ClassVar[Standard] = Standard({"label": "label"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.images:
            raise ConfigError("images must name a key", "such as schema.images=[image]")


@dataclass(frozen=True)
class ImageNet(Auto):
    """The keys of TensorFlow's Inception and TPU scripts."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    layout: ClassVar[Standard] = Standard(
        _CLASSIFIED | {"synset": "image/class/synset"}, object_label="bbox/label", upper_case=True
    )


@dataclass(frozen=True)
class Detection(Auto):
    """The keys of the TensorFlow Object Detection API."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    layout: ClassVar[Standard] = Standard(_SIZED | under("image/", "source_id", hash="key/sha256"))


@dataclass(frozen=True)
class DeepLab(Auto):
    """The keys of DeepLab: an image and a greyscale mask of classes."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    layout: ClassVar[Standard] = Standard(
        _SIZED
        | under("image/", "channels")
        | under("image/segmentation/class/", mask="encoded", mask_format="format")
    )


@dataclass(frozen=True)
class Tfds(Auto):
    """The keys of TensorFlow Datasets: image, label and file_name."""

    boxes: tuple[str, ...] = ("objects/bbox",)
    box_order: BoxOrder = "yxyx"

    layout: ClassVar[Standard] = Standard(
        under("", "image", "label", filename="file_name", mask="segmentation_mask"),
        object_label="label",
        object_text="text",
    )


@dataclass(frozen=True)
class Raw(Auto):
    """Raw pixels in image_raw, with height, width, depth and label."""

    default_format: ClassVar[str] = "raw"
    layout: ClassVar[Standard] = Standard(
        under("", "height", "width", "label", image="image_raw", channels="depth")
    )


@dataclass(frozen=True)
class Mnist(Raw):
    """The keys of TensorFlow's classic MNIST example: pixels, label and image_raw."""

    layout: ClassVar[Standard] = Standard(under("", "pixels", "label", image="image_raw"))
