"""The contract of a schema."""

import numpy as np

from tfrecipes.contracts.schema import Schema, SchemaMembers, adapted
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import example
from tfrecipes.model.records.features import Bytes, Features, Floats, Ints, as_feature
from tfrecipes.model.sample import Sample, map_images, relabelled
from tfrecipes.testing._common import content, require, saved, scene, workers_copy

_UNKNOWN: Features = {
    "unknown/ints": Ints([-7, 2**40]),
    "unknown/floats": Floats([1.0]),
    "unknown/bytes": Bytes([b"\xff\x00", b""]),
    "unknown/empty": Floats(),
}


def check_schema(schema: Schema) -> None:
    """Check that it reads what it writes, and keeps the features that are not its own."""
    copy = workers_copy(schema, "schema")
    sample = _stored(schema, scene((40, 60)).replace(points={}))
    record = _written(schema, sample)
    require(not _differing(record, _written(copy, sample)), "one sample gave two records")

    back = _read(copy, record)
    require(content(back.image) == content(sample.image), "the image did not survive a round trip")
    require(back.label == sample.label, f"the label {sample.label} came back as {back.label}")
    if back.objects is not None and sample.objects is not None:
        same = len(back.objects) == 1 and np.allclose(back.objects.boxes, sample.objects.boxes)
        require(same, "the boxes did not survive a round trip: they are xmin, ymin, xmax, ymax")

    informed = workers_copy(adapted(schema, {}, lambda: [record]), "schema")
    again = _read(informed, record)
    require(content(again.image) == content(back.image), "it reads another image once adapted")
    if feature_roles := SchemaMembers.of(schema).feature_roles:
        strays = feature_roles(sample, record).keys() - record.keys()
        require(not strays, f"feature_roles names features that were not written: {sorted(strays)}")

    carried = _written(schema, sample.replace(features=_UNKNOWN))
    lost = _differing(_UNKNOWN, carried)
    require(not lost, f"write lost or changed these of sample.features: {lost}")
    lost = _differing(carried, _written(copy, _read(copy, carried)))
    require(not lost, f"reading and writing a record lost or changed these features: {lost}")

    def cropped(whole: Sample) -> Sample:
        return _stored(schema, whole.crop(2, 4, (30, 50)))

    stale = _differing(_written(schema, cropped(sample)), _written(copy, cropped(back)))
    require(not stale, f"after a crop, these features still describe the old image: {stale}")


def _stored(schema: Schema, sample: Sample) -> Sample:
    """With its images as they reach `write`."""

    def store(image: Image) -> Image:
        if getattr(schema, "default_format", None) == "raw" and not image.is_mask:
            return Image.from_array(image.pixels())
        return Image.from_bytes(saved(image.pixels(), "png"), mask=image.is_mask)

    return map_images(sample, store)


def _read(schema: Schema, record: Features) -> Sample:
    """Without the offset that every `write` adds to a label."""
    sample = schema.read(dict(record))
    require(isinstance(sample, Sample), f"read returned {type(sample).__name__}, not a Sample")
    return relabelled(sample, -getattr(schema, "label_offset", 0))


def _written(schema: Schema, sample: Sample) -> Features:
    features = {key: as_feature(value) for key, value in schema.write(sample).items()}
    return example.parse(example.serialize(features))


def _differing(expected: Features, found: Features) -> str:
    def same(one: object, other: object) -> bool:
        if type(one) is Floats and type(other) is Floats:  # rounded to 32 bits at each step
            return len(one) == len(other) and np.allclose(one, other, atol=1e-6)
        return type(one) is type(other) and one == other

    return ", ".join(key for key, value in expected.items() if not same(value, found.get(key)))
