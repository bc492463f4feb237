"""Counts what a dataset holds: all of it if it is small, and otherwise a sample."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import collecting
from tfrecipes.base.text import to_text
from tfrecipes.builtin.schemas.images import ImageField
from tfrecipes.builtin.schemas.layout import Layout
from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.builtin.schemas.pixels import Packing
from tfrecipes.builtin.schemas.reading import RecordOrigin
from tfrecipes.contracts.conversion import Schema
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import (
    KINDS,
    Feature,
    Features,
    Floats,
    Ints,
    Steps,
    byte_values,
)
from tfrecipes.model.records.profile import Profile, Profiler, signature_of
from tfrecipes.storage import paths
from tfrecipes.stored.dataset import ParsedRecord, StoredDataset
from tfrecipes.stored.sampling import sample_evenly

_WHOLE_BYTES = 2**26  # a dataset up to this size is read whole
_SAMPLE_RECORDS, _SAMPLE_BYTES, _FEWEST = 2000, 2**27, 16
_KEPT_IMAGES = 24


class SeenImage(NamedTuple):
    """An example of what a feature holds."""

    field: ImageField
    image: Image
    packing: Packing


@dataclass
class DatasetStats:
    total: int = 0  # records in the dataset
    exact: bool = True  # whether `total` was counted
    sampled: bool = False
    read: int = 0
    examples: int = 0  # of those read, how many were Example messages
    profile: Profile = field(default_factory=dict)
    weights: Counter[str] = field(default_factory=Counter)  # bytes by key
    sequences: dict[str, str] = field(default_factory=dict)  # the kind of each feature list
    fields: dict[str, SeenImage] = field(default_factory=dict)  # the main one first
    roles: dict[str, tuple[str, str]] = field(default_factory=dict)  # each with its evidence
    unexplained: dict[str, str] = field(default_factory=dict)  # as in a layout
    unparsed_images: set[str] = field(default_factory=set)
    formats: dict[str, Counter[str]] = field(default_factory=dict)
    sizes: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    images: list[tuple[Image, int]] = field(default_factory=list)  # a few, with their stored bytes
    label_key: str | None = None
    labels: list[tuple[str, int | str]] = field(default_factory=list)  # with splits, in file order
    class_names: dict[int, str] = field(default_factory=dict)
    objects: Counter[int | str] = field(default_factory=Counter)  # boxes by class
    notes: Counter[str] = field(default_factory=Counter)
    no_image: list[DataError] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def layout_of(schema: Schema, features: Features) -> Layout | None:
    return schema.layouts.of(features) if isinstance(schema, Auto) else None


def gather_stats(records: StoredDataset) -> DatasetStats:
    items, total = records.sample()
    stats = DatasetStats(
        round(total), round(total) == len(items), class_names=dict(records.sidecars().labels)
    )
    weight = sum(item.weight for item in items)
    if weight > _WHOLE_BYTES or not stats.exact:
        affordable = _SAMPLE_BYTES * len(items) // max(1, weight)
        items = sample_evenly(items, max(_FEWEST, min(_SAMPLE_RECORDS, affordable)))
    stats.sampled = len(items) < stats.total
    if not stats.exact and (stated := _manifest_count(records)) is not None:
        stats.total, stats.exact = stated, True
    profiler = Profiler()
    keep_every = 1 + len(items) // _KEPT_IMAGES
    read = records.parse(items)
    for _ in items:
        with collecting() as notes:
            record = next(read)
        stats.notes.update(notes)
        _count(stats, profiler, records, record, keep=stats.read % keep_every == 0)
        stats.read += 1
    stats.profile = profiler.profile()
    return stats


def _manifest_count(records: StoredDataset) -> int | None:
    manifests = [manifest for manifest in records.manifests.values() if manifest]
    known = {(shard.name, shard.bytes): shard.records for m in manifests for shard in m.shards}
    counts = [known.get((shard.file.name, shard.file.size)) for shard in records.files]
    return None if None in counts else sum(filter(None, counts))


def _count(
    stats: DatasetStats,
    profiler: Profiler,
    records: StoredDataset,
    record: ParsedRecord,
    *,
    keep: bool,
) -> None:
    item, features, sample, error = record
    if error and record.is_damaged:
        place = f"{paths.shown(item.file.path)} at byte {item.offset:,}"
        stats.faults.append(f"{place if stats.sampled else records.locate(item)}: {error.message}")
    elif error:
        stats.no_image.append(error.with_traceback(None))
    if features is None:
        return
    stats.examples += 1
    weights = {key: _weight(feature) for key, feature in features.items()}
    stats.weights.update(weights)
    for key, feature in features.items():
        for step in feature[:1] if type(feature) is Steps else ():
            if step is not None:
                stats.sequences[key] = KINDS[type(step)]
    source = sample.origin if sample and isinstance(sample.origin, RecordOrigin) else None
    layout = source.layout if source else layout_of(records.schema, features)
    forms = []
    for own, (images, packings), _ in source.fields if source else ():
        if images and (own.key not in stats.fields or images[0].format == "raw"):
            stats.fields[own.key] = SeenImage(own, images[0], packings[0])
        for image in images:
            forms.append((own.key, image.header[:5]))
            stats.formats.setdefault(own.key, Counter())[image.format] += 1
            stats.sizes.setdefault(own.key, []).append(image.size)
    profiler.add(signature_of(features), forms)
    if source:
        stats.notes.update(fault.message for fault in source.faults.values())
    if source and keep:
        key, main = next(iter(source.images.items()))
        stats.images.append((main[0], weights[key] // len(main)))
    if layout:
        _count_roles(stats, layout, features)
    _count_classes(stats, record, layout.scalars.get("label") if layout else None)


def _count_roles(stats: DatasetStats, layout: Layout, features: Features) -> None:
    if layout.images:
        stats.unexplained |= layout.maybe_stale
        stats.unparsed_images.update(layout.unparsed_images)
    for key, role in layout.roles.items():
        if key not in stats.roles or (features[key] and not stats.roles[key][1]):
            stats.roles[key] = str(role), layout.evidence.get(key, "")


def _count_classes(stats: DatasetStats, record: ParsedRecord, key: str | None) -> None:
    item, features, sample, _ = record
    assert features is not None
    label = features[key] if key else None
    if type(label) is Ints and len(label) == 1:
        stats.label_key = key
        stats.labels.append((item.split, label[0]))
        if sample and sample.text:
            stats.class_names.setdefault(label[0], sample.text)
    elif sample and sample.text:
        stats.labels.append((item.split, sample.text))
    if sample and sample.objects is not None:
        columns = sample.objects.columns
        texts = [to_text(text) for text in byte_values(columns.get("text"))]
        numbers = columns.get("label") or ["unlabelled"] * len(sample.objects)
        stats.objects.update(texts or [to_text(n) if isinstance(n, bytes) else n for n in numbers])


def _weight(feature: Feature) -> int:
    if type(feature) is Floats:
        return 4 * len(feature)
    if type(feature) is Ints:  # as varints
        return sum(10 if number < 0 else (number.bit_length() + 6) // 7 or 1 for number in feature)
    if type(feature) is Steps:
        return sum(map(_weight, feature))
    return sum(map(len, byte_values(feature)))
