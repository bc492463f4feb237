"""The built-in schemas. All read by the same rules; they differ in the keys that they write."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import collecting, note
from tfrecipes.builtin.schemas import reading, writing
from tfrecipes.builtin.schemas.annotations import CoordinateKeys
from tfrecipes.builtin.schemas.inference.evidence import Described, describe
from tfrecipes.builtin.schemas.inference.layouts import Layouts
from tfrecipes.builtin.schemas.layout import is_plain_text, is_vouched_for, remark, stale_warning
from tfrecipes.builtin.schemas.reading import Source
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.builtin.schemas.writing import NewRecord, Standard, under
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.records import keys as names
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Features, as_feature
from tfrecipes.model.sample import Sample, relabelled

_FOR_FILES = "convert first, then transform the records with schema.boxes or schema.points"
_SIZED = under("image/", "height", "width", "format", "filename", image="encoded")
_CLASSIFIED = _SIZED | under(
    "image/", "channels", "colorspace", label="class/label", text="class/text"
)


@dataclass(frozen=True)
class Auto(SchemaSettings):
    """Finds images and their annotations in any record. New records get ImageNet-style keys."""

    standard: ClassVar[Standard] = Standard(
        _CLASSIFIED | under("image/segmentation/class/", mask="encoded", mask_format="format"),
        upper_case=True,
    )
    layouts: Layouts = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layouts", Layouts(self, Described()))
        if self.shape is not None and (len(self.shape) not in (2, 3) or min(self.shape) < 1):
            raise ConfigError("shape must be [height,width] or [height,width,channels]")
        if any(len(keys) not in (1, 2) for keys in self.points):
            raise ConfigError("each entry of points is one or two keys", "such as points=[[x,y]]")

    def with_sidecars(self, sidecars: Mapping[str, str]) -> Self:
        return self._with_layouts(describe(sidecars), ())

    def with_records(self, records: Sequence[Features]) -> Self:
        return self._with_layouts(self.layouts.described, records)

    def _with_layouts(self, described: Described, records: Sequence[Features]) -> Self:
        schema = copy(self)
        with collecting():  # these records get their notes when their turn comes
            object.__setattr__(schema, "layouts", Layouts(schema, described, records))
        return schema

    @property
    def conclusions(self) -> object:
        return self.layouts.conclusions

    def read(self, features: Features) -> Sample:
        return reading.read(features, self.layouts.of(features), self)

    def write(self, sample: Sample) -> Features:
        if isinstance(sample.origin, Source):
            writing.check_carried(sample, sample.origin)
        elif sample.is_moved and sample.features:
            self._name_carried(sample)
        if self.label_offset:
            sample = relabelled(sample, self.label_offset)
        return self._new_record(sample).features

    def feature_roles(self, sample: Sample, features: Features) -> Mapping[str, str]:
        source, known = sample.origin, dict[str, Any]()
        if isinstance(source, Source):
            known = dict.fromkeys(source.layout.kept, roles.KEPT)
        if isinstance(source, Source) and source.settings is self:
            # A feature that is empty here has the role that it has where it is not.
            known |= source.layout.roles
            known |= {
                k: role for k, role in self.layouts.roles.items() if not source.features.get(k)
            }
        if not known.keys() >= features.keys():
            with collecting():
                known |= self._new_record(sample).roles
        return {key: str(known.get(key) or self._role_of_carried(key)) for key in features}

    def _role_of_carried(self, key: str) -> str:
        is_kept = is_vouched_for(key, self.keep) or names.is_standard_constant(key)
        return roles.KEPT if is_kept else roles.CARRIED

    def _name_carried(self, sample: Sample) -> None:
        """Such as the other columns of a table."""
        unexplained = {
            key: remark(key)
            for key, value in sample.features.items()
            if self._role_of_carried(key) == roles.CARRIED and not is_plain_text(as_feature(value))
        }
        if unexplained:
            note(stale_warning(unexplained, _FOR_FILES))

    def _new_record(self, sample: Sample) -> NewRecord:
        source = sample.origin
        if not isinstance(source, Source):
            return writing.write(sample, self._standard, {})
        if source.settings is self:
            return writing.rewrite(sample, source, self._standard)
        for own in source.layout.images:
            if own.storage.stays_raw and own.storage.is_map and own.storage.dtype == "uint16":
                note(f"{own.key} has two bytes a pixel, which were taken for whole numbers")
        return writing.write(sample, self._standard, source.scalars)

    @cached_property
    def _standard(self) -> Standard:
        own = self.standard
        chosen: dict[Any, str] = dict(zip(("image",), self.images, strict=False))
        chosen |= dict(zip(("mask",), self.masks, strict=False)) | self.keys
        own = own._replace(keys={**own.keys, **chosen})
        if not self.boxes:
            return own
        boxes = CoordinateKeys(self.boxes, 4, self.box_order, self.units == "pixels")
        return own._replace(boxes=boxes, objects=names.object_prefix(self.boxes[0]))


@dataclass(frozen=True)
class Custom(Auto):
    """A layout declared wholly in YAML. New records hold only the keys that it names."""

    standard: ClassVar[Standard] = Standard({"label": "label"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.images:
            raise ConfigError("images must name a key", "such as schema.images=[image]")


@dataclass(frozen=True)
class ImageNet(Auto):
    """The keys of TensorFlow's Inception and TPU scripts."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    standard: ClassVar[Standard] = Standard(
        _CLASSIFIED | {"synset": "image/class/synset"}, object_label="bbox/label", upper_case=True
    )


@dataclass(frozen=True)
class Detection(Auto):
    """The keys of the TensorFlow Object Detection API."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    standard: ClassVar[Standard] = Standard(
        _SIZED | under("image/", "source_id", hash="key/sha256")
    )


@dataclass(frozen=True)
class DeepLab(Auto):
    """The keys of DeepLab: an image and a greyscale mask of classes."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    standard: ClassVar[Standard] = Standard(
        _SIZED
        | under("image/", "channels")
        | under("image/segmentation/class/", mask="encoded", mask_format="format")
    )


@dataclass(frozen=True)
class Tfds(Auto):
    """The keys of TensorFlow Datasets: image, label and file_name."""

    boxes: tuple[str, ...] = ("objects/bbox",)
    box_order: BoxOrder = "yxyx"

    standard: ClassVar[Standard] = Standard(
        under("", "image", "label", filename="file_name", mask="segmentation_mask"),
        object_label="label",
        object_text="text",
    )


@dataclass(frozen=True)
class Raw(Auto):
    """Raw pixels in image_raw, with height, width, depth and label."""

    default_format: ClassVar[str] = "raw"
    standard: ClassVar[Standard] = Standard(
        under("", "height", "width", "label", image="image_raw", channels="depth")
    )


@dataclass(frozen=True)
class Mnist(Raw):
    """The keys of TensorFlow's classic MNIST example: pixels, label and image_raw."""

    standard: ClassVar[Standard] = Standard(under("", "pixels", "label", image="image_raw"))
