"""The schemas that `schema=NAME` selects. They read alike, but write different keys."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import collecting, note
from tfrecipes.builtin.schemas import writing
from tfrecipes.builtin.schemas.annotations import CoordinateKeys
from tfrecipes.builtin.schemas.inference.evidence import SidecarInfo, parse_sidecars
from tfrecipes.builtin.schemas.inference.layouts import Layouts
from tfrecipes.builtin.schemas.reading import RecordOrigin, read_record
from tfrecipes.builtin.schemas.settings import SchemaSettings, check_settings
from tfrecipes.builtin.schemas.writing import CLASS_KEYS, OutputKeys, RecordBuilder
from tfrecipes.model.boxes import BoxOrder
from tfrecipes.model.classes import stored_classes
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import Features
from tfrecipes.model.records.keys import object_prefix
from tfrecipes.model.sample import Sample, relabelled

_IMAGE_KEYS = {
    "height": "image/height",
    "width": "image/width",
    "format": "image/format",
    "filename": "image/filename",
    "image": "image/encoded",
}
_COLOUR_KEYS = {"channels": "image/channels", "colorspace": "image/colorspace"}
_MASK_KEYS = {
    "mask": "image/segmentation/class/encoded",
    "mask_format": "image/segmentation/class/format",
}


@dataclass(frozen=True)
class Auto(SchemaSettings):
    """Finds images and their annotations in any record. New records get ImageNet-style keys."""

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        _IMAGE_KEYS | _COLOUR_KEYS | CLASS_KEYS | _MASK_KEYS, upper_case_format=True
    )
    layouts: Layouts = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "layouts", Layouts(self, SidecarInfo()))
        check_settings(self)

    @property
    def keeps_reader_keys(self) -> bool:
        """Whether annotations may keep a reader's keys. The named schemas prescribe their own."""
        return type(self) is Auto

    def with_sidecars(self, sidecars: Mapping[str, str]) -> Self:
        """Return a copy whose inference uses these sidecar files, given as `{name: text}`."""
        return self._with_layouts(parse_sidecars(sidecars), ())

    def with_records(self, records: Sequence[Features]) -> Self:
        """Return a copy whose layouts are inferred from these sampled records."""
        return self._with_layouts(self.layouts.sidecars, records)

    def _with_layouts(self, sidecars: SidecarInfo, records: Sequence[Features]) -> Self:
        schema = copy(self)
        with collecting():  # the notes about these records are counted when they are converted
            object.__setattr__(schema, "layouts", Layouts(schema, sidecars, records))
        return schema

    @property
    def conclusions(self) -> object:
        """The inferred roles and pixel formats. An update reuses records only if they are equal."""
        return self.layouts.conclusions

    @property
    def scaled_images(self) -> Sequence[str]:
        """The keys of aligned images that have another size than the main one."""
        return self.layouts.scaled

    def read(self, features: Features) -> Sample:
        """Return the sample in a record."""
        return read_record(features, self.layouts.of(features), self)

    def write(self, sample: Sample) -> Features:
        """Return a sample's record, and warn of the features that may have gone stale."""
        if isinstance(sample.origin, RecordOrigin):
            writing.check_stale_record_features(sample, sample.origin)
        elif sample.is_moved and sample.features:
            writing.warn_of_stale_reader_features(sample, self.keep)
        if sample.label_keys:
            sample = writing.with_label_in_list(sample)
        if self.label_offset:
            sample = relabelled(sample, self.label_offset)
        return self._build(sample).features

    def feature_roles(self, sample: Sample, features: Features) -> Mapping[str, str]:
        """Return the role of each feature that `write` made of `sample`."""
        origin, known = sample.origin, dict[str, Any]()
        if isinstance(origin, RecordOrigin):
            known = dict.fromkeys(origin.layout.kept, roles.KEPT)
            known |= {mixed.key: mixed.role for mixed in origin.layout.coordinates}
            if origin.schema is self:
                known |= origin.layout.roles
                # An empty feature takes its role from the sampled records that have values for it.
                sampled = self.layouts.roles
                known |= {key: sampled[key] for key in sampled if not origin.features.get(key)}
                known |= writing.label_roles(writing.with_label_in_list(sample))
        if not known.keys() >= features.keys():
            with collecting():
                known |= self._build(writing.with_label_in_list(sample)).roles
        known |= getattr(origin, "roles", {})  # of what a reader put back under its own keys
        return {
            key: str(known.get(key) or writing.default_role(key, self.keep)) for key in features
        }

    def _build(self, sample: Sample) -> RecordBuilder:
        """Rewrite the sample's record if this schema read it, and otherwise make a new one."""
        origin = sample.origin
        if not isinstance(origin, RecordOrigin):
            return writing.new_record(sample, self._output_keys, {})
        if origin.coordinates:
            sample = writing.with_coordinates_stored(sample, origin)
        if origin.schema is self:
            return writing.rewrite_record(sample, origin, self._output_keys)
        for image in origin.layout.images:
            spec = image.spec
            if spec.stays_raw and spec.prefer_one_channel and spec.dtype == "uint16":
                note(f"{image.key} has two bytes a pixel, which were taken for whole numbers")
        return writing.new_record(sample, self._output_keys, origin.scalars)

    @cached_property
    def _output_keys(self) -> OutputKeys:
        """The schema's default keys, overridden by those that the settings declare."""
        by_role = dict(self.default_keys.by_role)
        for role, declared in ("image", self.images), ("mask", self.masks):
            if declared:
                by_role[role] = declared[0]
        by_role.update(self.keys.items())
        keys = self.default_keys._replace(by_role=by_role)
        if not self.boxes:
            return keys
        boxes = CoordinateKeys(self.boxes, 4, self.box_order, self.units == "pixels")
        return keys._replace(boxes=boxes, object_prefix=object_prefix(boxes.key))


@dataclass(frozen=True)
class Custom(Auto):
    """A layout declared wholly in YAML. New records hold only the keys that it names."""

    default_keys: ClassVar[OutputKeys] = OutputKeys({"label": "label"})

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.images:
            raise ConfigError("images must name a key", "such as schema.images=[image]")


@dataclass(frozen=True)
class ImageNet(Auto):
    """The keys of TensorFlow's Inception and TPU scripts."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        _IMAGE_KEYS | _COLOUR_KEYS | CLASS_KEYS | {"synset": "image/class/synset"},
        object_label="bbox/label",
        upper_case_format=True,
    )


@dataclass(frozen=True)
class Detection(Auto):
    """The keys of the TensorFlow Object Detection API."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        _IMAGE_KEYS | {"source_id": "image/source_id", "hash": "image/key/sha256"}
    )

    def write(self, sample: Sample) -> Features:
        """Return a sample's record, and warn of foreign classes that the API cannot use."""
        if sample.objects and getattr(sample.origin, "has_source_classes", False):
            for number, name in stored_classes(sample.objects):
                if number is None and name:
                    note(
                        "the boxes have class names but no numbers, "
                        "so the Object Detection API needs a label map that lists those names"
                    )
                elif number == 0 and not self.label_offset:
                    note(
                        "a box has the class 0, which the Object Detection API keeps for "
                        "background; schema.label_offset=1 (with output_schema, "
                        "output_schema.label_offset=1) moves every class up"
                    )
        return super().write(sample)


@dataclass(frozen=True)
class DeepLab(Auto):
    """The keys of DeepLab: an image and a greyscale mask of classes."""

    images: tuple[str, ...] = ("image/encoded",)
    rgb: bool = True

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        _IMAGE_KEYS | {"channels": "image/channels"} | _MASK_KEYS
    )


@dataclass(frozen=True)
class Tfds(Auto):
    """The keys of TensorFlow Datasets: image, label and file_name."""

    boxes: tuple[str, ...] = ("objects/bbox",)
    box_order: BoxOrder = "yxyx"

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        {"image": "image", "label": "label", "filename": "file_name", "mask": "segmentation_mask"},
        object_label="label",
        object_text="text",
    )


@dataclass(frozen=True)
class Raw(Auto):
    """Raw pixels in image_raw, with height, width, depth and label."""

    default_format: ClassVar[str] = "raw"
    default_keys: ClassVar[OutputKeys] = OutputKeys(
        {role: role for role in ("height", "width", "label")}
        | {"image": "image_raw", "channels": "depth"}
    )


@dataclass(frozen=True)
class Mnist(Raw):
    """The keys of TensorFlow's classic MNIST example: pixels, label and image_raw."""

    default_keys: ClassVar[OutputKeys] = OutputKeys(
        {"pixels": "pixels", "label": "label", "image": "image_raw"}
    )
