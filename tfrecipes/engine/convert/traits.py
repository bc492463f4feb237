"""What a later run can know a sample by, whatever has become of its file and its class number."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from google_crc32c import value as crc32c

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean, to_text
from tfrecipes.engine.stamps import Stamper, stable_hash
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_feature, byte_values
from tfrecipes.model.sample import Sample


class Traits(NamedTuple):
    name: str | None = None
    image: int = 0  # a hash of the main image as it was read
    content: int = 0  # and one of all that was read: images, label and annotations
    group: str | None = None


class _SampleStamper(Stamper):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Image):
            return tuple, ((image_hash(value), value.steps),)
        return super().reducer_override(value)


def of_sample(sample: Sample, class_names: Mapping[int, str]) -> Traits:
    """Of a sample that a reader made from files."""
    objects: Any = sample.objects
    if objects is not None:  # classes count by their names alone
        objects = {**vars(objects), "columns": {**objects.columns, "label": None}}
    image = image_hash(sample.image)
    own = sample.name, sample.text, image, sample.image.steps
    rest = sample.features, objects, sample.masks, sample.points, sample.more_objects, sample.others
    return Traits(
        sample.name, image, _SampleStamper().of((own, rest, _classes(sample, class_names)))
    )


def of_record(
    record: Record, features: Features, sample: Sample | None, class_names: Mapping[int, str]
) -> Traits:
    content = _hash(record.payload)
    if sample is not None:
        content ^= stable_hash(*_classes(sample, class_names)) if class_names else 0
        return Traits(sample.name, image_hash(sample.image), content)
    keys = names.keys_for_role(tuple(features), "filename")
    name = next((to_text(value) for key in keys for value in byte_values(features[key])), None)
    values = (value for feature in features.values() for value in byte_values(feature))
    return Traits(name, _hash(max(values, key=len, default=b"")), content)  # most likely its image


def _classes(sample: Sample, names: Mapping[int, str]) -> list[Any]:
    """What its class numbers stand for. A mask may hold any of them."""
    if sample.masks and sample.label is None and sample.objects is None:
        return sorted(names.items())
    numbers = () if sample.objects is None else sample.objects.columns.get("label", ())
    return [names.get(number, number) for number in (sample.label, *numbers) if number is not None]


def image_hash(image: Image) -> int:
    return _hash(image.source if isinstance(image.source, bytes) else image.source.tobytes())


def _hash(data: bytes) -> int:
    """Fast enough to go unnoticed beside a copy. It tells accidents apart, and not forgeries."""
    return int(len(data) << 32 | crc32c(data))


def group_in(features: Mapping[str, Any], key: str) -> str | None:
    if key not in features:
        hint = did_you_mean(key, features) if features else "use group_pattern"
        raise ConfigError(f"group: there is no feature {key}", hint)
    values = as_feature(features[key]) or ()
    return " ".join(to_text(v) if isinstance(v, bytes) else str(v) for v in values) or None


def group_by_pattern(pattern: str, name: str) -> str:
    match = re.search(pattern, name)
    if not match:
        raise ConfigError(f"group_pattern does not match {name}", "it must match every sample")
    return match[1] if match.groups() else match[0]
