"""Counts what a dataset holds: all of it if it is small, and otherwise a sample."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.notes import collecting
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.pixels import Packing
from tfrecipes.builtin.schemas.reading import RecordOrigin
from tfrecipes.contracts.conversion import Schema
from tfrecipes.loading.index import Index
from tfrecipes.model.classes import classes_of, image_classes, target_of
from tfrecipes.model.images.image import Image
from tfrecipes.model.records import roles
from tfrecipes.model.records.features import (
    KINDS,
    Feature,
    Features,
    Floats,
    Ints,
    Steps,
    byte_values,
)
from tfrecipes.model.records.profile import (
    ImageForm,
    Profile,
    Profiler,
    feature_signature,
    header_form,
)
from tfrecipes.model.sample import Sample
from tfrecipes.stored.dataset import ParsedRecord, StoredDataset, locate_by_offset
from tfrecipes.stored.sampling import sample_within_budget

_READ_WHOLE_BYTES = 2**26  # a dataset up to this size is not sampled
_SAMPLE_RECORDS, _MIN_SAMPLE_RECORDS, _SAMPLE_BYTES = 2000, 16, 2**27
_INDEX_SAMPLE_BYTES = 3 * 2**20
_KEPT_IMAGES = 24


class FieldExample(NamedTuple):
    """An image feature, with one example image and its packing."""

    field: ImageField
    image: Image
    packing: Packing


@dataclass
class DatasetStats:
    """Counts of the features, images, classes and errors in the records that were read."""

    total: int  # records in the dataset
    exact: bool  # whether `total` was counted
    sampled: bool = False
    read: int = 0
    examples: int = 0  # of those read, how many were Example messages
    profile: Profile = field(default_factory=dict)
    bytes_by_key: Counter[str] = field(default_factory=Counter)
    sequences: dict[str, str] = field(default_factory=dict)  # the kind of each feature list
    roles: dict[str, str] = field(default_factory=dict)
    evidence: dict[str, str] = field(default_factory=dict)  # for each role
    maybe_stale: dict[str, str] = field(default_factory=dict)  # after a resize; with remarks
    unparsed_images: set[str] = field(default_factory=set)  # keys that may hold pixels
    fields: dict[str, FieldExample] = field(default_factory=dict)  # the main image first
    formats: dict[str, Counter[str]] = field(default_factory=dict)
    sizes: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    images: list[tuple[Image, int]] = field(default_factory=list)  # a few, with their stored bytes
    label_key: str | None = None
    labels: list[tuple[str, int | str]] = field(default_factory=list)  # with splits, in file order
    label_lists: Counter[int] = field(default_factory=Counter)  # images by class, if multi-label
    targets: list[float] = field(default_factory=list)  # the values of a regression target
    class_names: dict[int, str] = field(default_factory=dict)
    objects: Counter[int | str] = field(default_factory=Counter)  # boxes by class
    notes: Counter[str] = field(default_factory=Counter)
    no_image: list[DataError] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def gather_stats(dataset: StoredDataset, *, via_index: bool = False) -> DatasetStats:
    """Read the dataset, or a sample if it is large, and return its statistics.

    `via_index` reads only a few runs of records, through the manifest and the indexes.
    """
    if via_index:
        index = Index(dataset)
        index.fit_schema()
        items = index.items(
            index.sample_positions(index.positions, _SAMPLE_RECORDS, _INDEX_SAMPLE_BYTES)
        )
        estimate = float(len(index))
    else:
        items, estimate = dataset.sample_items()
    schema = dataset.schema  # fitted first, so that its notes are not counted as a record's
    total, names = round(estimate), dataset.sidecars().labels
    stats = DatasetStats(total, exact=total == len(items), class_names=dict(names))
    if not stats.exact or sum(item.weight for item in items) > _READ_WHOLE_BYTES:
        items = sample_within_budget(
            items, budget=_SAMPLE_BYTES, at_least=_MIN_SAMPLE_RECORDS, at_most=_SAMPLE_RECORDS
        )
    stats.sampled, stats.read = len(items) < total, len(items)
    if not stats.exact and (stated := dataset.stated_record_count()) is not None:
        stats.total, stats.exact = stated, True
    profiler, records = Profiler(), dataset.parse(items)
    keep_every = 1 + len(items) // _KEPT_IMAGES
    for position in range(len(items)):
        with collecting() as notes:
            record = next(records)
        stats.notes.update(notes)
        if record.error and record.is_damaged:
            locate = locate_by_offset if stats.sampled else dataset.locate
            stats.faults.append(f"{locate(record.item)}: {record.error.message}")
        elif record.error:
            stats.no_image.append(record.error.with_traceback(None))
        if record.features is not None:
            forms = _count_record(stats, schema, record, keep_image=position % keep_every == 0)
            profiler.add(feature_signature(record.features), forms)
        if record.sample:
            _count_objects(stats, record.sample, names)
    stats.profile = profiler.profile()
    return stats


def multi_hot_length(dataset: StoredDataset, multi_hot: bool | int, is_one_split: bool) -> int:
    """Return the length of a label under `Dataset`'s argument `multi_hot`, or 0 if that is off."""
    if not isinstance(multi_hot, int | np.integer) or multi_hot < 0:
        raise ConfigError(f"multi_hot is True, False or the number of classes, not {multi_hot!r}")
    if not multi_hot:
        return 0
    if isinstance(dataset.schema, Auto):
        known = {
            *map(str, dataset.schema.layouts.roles.values()),
            *dataset.feature_roles().values(),
        }
        if known and known.isdisjoint((roles.LABEL, roles.LABELS)):
            hint = 'if a feature holds them, add schema={"keys": {"label": KEY}}'
            raise ConfigError("multi_hot needs the images' classes, and there are none", hint)
    if multi_hot is not True:
        return int(multi_hot)
    if classes := dataset.sidecars().labels:
        return max(classes) + 1
    stats = gather_stats(dataset)
    numbers = [*stats.label_lists, *(n for _, n in stats.labels if isinstance(n, int))]
    # The highest class may be missing from a sample, or from one split.
    if stats.sampled or is_one_split or not numbers:
        hint = "give their number, as in multi_hot=1000, or put a labels.txt beside the shards"
        raise ConfigError("multi_hot needs the number of classes, which no file states", hint)
    return max(numbers) + 1


def layout_of(schema: Schema, features: Features) -> Layout | None:
    """Return a record's layout, or None under a plugin's schema."""
    return schema.layouts.of(features) if isinstance(schema, Auto) else None


def _count_record(
    stats: DatasetStats, schema: Schema, record: ParsedRecord, *, keep_image: bool
) -> list[tuple[str, ImageForm]]:
    """Add one Example to the counts, and return the form of each of its images."""
    item, features, sample, _ = record
    assert features is not None
    stats.examples += 1
    for key, feature in features.items():
        stats.bytes_by_key[key] += _stored_size(feature)
        if type(feature) is Steps and feature and feature[0] is not None:
            stats.sequences[key] = KINDS[type(feature[0])]
    origin = sample.origin if sample and isinstance(sample.origin, RecordOrigin) else None
    layout = origin.layout if origin else layout_of(schema, features)
    if layout:
        _count_roles(stats, layout, features)
    label_key = layout.label_key if layout else None
    _count_classes(stats, item.split, features, sample, label_key)
    if origin is None:
        return []
    stats.notes.update(fault.message for fault in origin.faults.values())
    if keep_image:
        key, images = next(iter(origin.images.items()))
        stats.images.append((images[0], _stored_size(features[key]) // len(images)))
    return _count_images(stats, origin)


def _count_images(stats: DatasetStats, origin: RecordOrigin) -> list[tuple[str, ImageForm]]:
    forms = []
    for image_field, (images, packings), _ in origin.fields:
        key = image_field.key
        # Raw pixels need more to parse them than an encoded image, so they are the better example.
        if images and (key not in stats.fields or images[0].format == "raw"):
            stats.fields[key] = FieldExample(image_field, images[0], packings[0])
        for image in images:
            forms.append((key, header_form(image.header)))
            stats.formats.setdefault(key, Counter())[image.format] += 1
            stats.sizes.setdefault(key, []).append(image.size)
    return forms


def _count_roles(stats: DatasetStats, layout: Layout, features: Features) -> None:
    if layout.images:
        stats.maybe_stale |= layout.maybe_stale
        stats.unparsed_images.update(layout.unparsed_images)
    for key, role in layout.roles.items():
        if key not in stats.roles or (features[key] and not stats.evidence[key]):
            stats.roles[key], stats.evidence[key] = str(role), layout.evidence.get(key, "")


def _count_classes(
    stats: DatasetStats, split: str, features: Features, sample: Sample | None, key: str | None
) -> None:
    """Count the image's classes. `key` is the label feature."""
    label = features[key] if key else None
    if sample and sample.label_keys:
        stats.label_key = key
        stats.label_lists.update(sample.labels)
        for number, name in image_classes(sample):
            if number is not None and name:
                stats.class_names.setdefault(number, name)
        stats.targets += target_of(sample)
    elif type(label) is Ints and len(label) == 1:
        stats.label_key = key
        stats.labels.append((split, label[0]))
        if sample and sample.text:
            stats.class_names.setdefault(label[0], sample.text)
    elif sample and sample.text:
        stats.labels.append((split, sample.text))


def _count_objects(stats: DatasetStats, sample: Sample, names: Mapping[int, str]) -> None:
    """Count the objects by their class's name, or by its number if the record has no text."""
    for one in classes_of(sample.objects):
        if one is None:
            stats.objects["unlabelled"] += 1
        elif one.name is None and one.number is not None:
            stats.objects[one.number] += 1
        else:
            stats.objects[str(one.with_name(names))] += 1


def _stored_size(feature: Feature) -> int:
    """Return the bytes that a feature's values take in a record."""
    if type(feature) is Floats:
        return 4 * len(feature)
    if type(feature) is Ints:  # as varints
        return sum(10 if number < 0 else (number.bit_length() + 6) // 7 or 1 for number in feature)
    if type(feature) is Steps:
        return sum(map(_stored_size, feature))
    return sum(map(len, byte_values(feature)))
