"""Converts one item: transforms and encodes its loaded sample, and packs its records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from operator import is_, itemgetter
from typing import Any

from tfrecipes.base.errors import DataError, Drop, NoImageError, call_plugin
from tfrecipes.base.hashing import stable_hash
from tfrecipes.base.limits import limits, using
from tfrecipes.base.text import format_size
from tfrecipes.contracts.conversion import as_running_codec, with_formats_of
from tfrecipes.engine.identity import SampleIdentity
from tfrecipes.engine.item_loader import ItemLoader, LoadedItem
from tfrecipes.engine.job import Job
from tfrecipes.engine.transforming import Samples, Transformer
from tfrecipes.model.images import image as images
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.encoder import Encoder, growth_reason
from tfrecipes.model.records import roles
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_features
from tfrecipes.model.records.profile import (
    ImageForm,
    Signature,
    feature_signature,
    probe_image_forms,
    sample_image_forms,
)
from tfrecipes.model.records.run_lengths import report_run_length_text
from tfrecipes.model.sample import Sample, images_of, map_images
from tfrecipes.storage.disk_list import DiskList
from tfrecipes.storage.item import Item
from tfrecipes.storage.local import scratch

_MAX_HELD_BYTES = 2**26  # of one item's records; any more wait on disk
_PREVIEWED_RECORDS = 8  # of one item
_MAX_CACHED_LAYOUTS = 1024  # every record may have keys of its own


# The loaded item, and its samples after the last step. A record that is copied has none.
Conversion = tuple[LoadedItem, Samples]


@dataclass(slots=True)
class PackedRecord:
    """A record as the container stores it, with the facts for its shard's statistics."""

    packed: bytes
    layout: Mapping[str, str]
    signature: Signature
    images: list[tuple[str, ImageForm]]
    unpacked: bool = False  # a record's raw pixels became an encoded image
    grew: str = ""  # why the image is larger than it was
    unmoved: bool = False  # no transform resized, cropped or turned any of its images


@dataclass(slots=True)
class ConvertedItem:
    """All the records of one item. There is one, unless a transform returned several samples."""

    records: list[PackedRecord] | DiskList[PackedRecord]
    identity: SampleIdentity
    downloaded: int = 0  # bytes


class Dropped(Drop):
    """A drop that carries the identity of its sample, for the ledger."""

    def __init__(self, reason: str, identity: SampleIdentity) -> None:
        super().__init__(reason, identity)
        self.identity = identity

    def __str__(self) -> str:
        return str(self.args[0])


class Converter(ItemLoader):
    """Applies a job's plugins to items, in a worker. Use its methods within `active()`."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # Whether a sample that is still the object that was read is sure to give the same record.
        # A user's code may have changed it in place.
        self._may_keep_records = all(
            plugin.is_built_in for plugin in (job.reader, job.schema, *job.transforms)
        ) and not (job.output_schema or job.label_offset or self._renumbers)
        self._layouts: dict[tuple[str, ...], Mapping[str, str]] = {}
        self._codec, schema = as_running_codec(job.codec.instance), job.writing_schema.optional
        self._write_features: Callable[[Sample], Any] = job.writing_schema.instance.write
        if not job.writing_schema.is_built_in:  # it may return plain values in place of features
            self._write_features = partial(_write_features, self._write_features)
        has_fixed_columns = job.container.optional.with_records is not None
        # A user's transform may give objects columns for which the reader's keys have no place.
        has_own_transform = not all(transform.is_built_in for transform in job.transforms)
        self._keeps_reader_keys = schema.keeps_reader_keys and not (
            has_fixed_columns or job.label_offset or job.output_schema or has_own_transform
        )
        self._encoders = {
            from_files: Encoder(
                job.settings,
                self._codec,
                from_files=from_files,
                new_keys=from_files or job.output_schema is not None,
                rgb=schema.rgb,
                default_format=schema.default_format,
            )
            for from_files in (False, True)
        }
        self._transformers = {key: Transformer(job, one) for key, one in self._encoders.items()}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make the job's codec, background, limits and scratch folder the current ones."""
        settings = self.job.settings
        with (
            using(current_codec, self._codec),
            with_formats_of(self.job.codec.instance),
            using(images.background, settings.background_colour),
            using(limits, settings.limits),
            using(scratch, self.job.scratch),
        ):
            yield

    def convert(self, item: Item) -> ConvertedItem:
        """Convert an item to packed records. Raises `DataError` or `Drop` to reject the item."""
        return self.finish(self.encode(self.prepare(item)))

    def preview(self, item: Item) -> list[Record]:
        """Convert an item through the schema, even under `check=none`. Return its first records."""
        return self.first_records(self.load_and_encode(item))

    def first_records(self, conversion: Conversion) -> list[Record]:
        """Return the first few records of an encoded conversion."""
        loaded, samples = conversion
        if loaded.sample is None:
            assert loaded.record is not None
            self._pack_unchanged(loaded.record)
            return [loaded.record]
        return [self._write(loaded, one)[0] for one in islice(samples, _PREVIEWED_RECORDS)]

    def load_and_encode(self, item: Item) -> Conversion:
        """Load, transform and encode an item's sample, without computing its identity."""
        loaded = self.load(item)
        return self.encode((loaded, self.transformed(loaded, item)))

    def prepare(self, item: Item) -> Conversion:
        """Load, identify and transform an item's sample."""
        loaded = self.load_with_identity(item)
        try:
            return loaded, self.transformed(loaded, item)
        except Drop as drop:
            raise Dropped(str(drop), loaded.identity) from drop

    def transformed(self, loaded: LoadedItem, item: Item) -> Samples:
        """Return the samples that the job's transforms make of a loaded item."""
        if loaded.sample is None:
            return []
        return self._transformers[loaded.record is None].transform(loaded.sample, item.key)

    def pick_transformed(self, loaded: LoadedItem, item: Item) -> tuple[Sample, int]:
        """Return one transformed sample to measure, chosen by the item's key, and their number."""
        picked, count = None, 0
        for count, sample in enumerate(self.transformed(loaded, item), 1):
            if stable_hash(item.key, count) % count == 0:  # which gives each the same chance
                picked = sample
        assert picked is not None
        return picked, count

    def encode(self, conversion: Conversion) -> Conversion:
        """Return the conversion with each of its images encoded in the output's format."""
        loaded, samples = conversion
        encoded = map(partial(self._encoded, loaded), samples)
        return loaded, [*encoded] if type(samples) is list else encoded

    def _encoded(self, loaded: LoadedItem, sample: Sample) -> Sample:
        store = self._encoders[loaded.record is None].stored
        encoded = call_plugin(self.job.codec, map_images, sample, store)
        if not loaded.record or sample is not loaded.sample:
            return encoded
        return sample if all(map(is_, images_of(encoded), images_of(sample))) else encoded

    def finish(self, conversion: Conversion) -> ConvertedItem:
        """Turn each encoded sample into a record with the schema, and pack it for the container."""
        loaded, samples = conversion
        if loaded.sample is None:
            assert loaded.record is not None
            return ConvertedItem([self._pack_unchanged(loaded.record)], loaded.identity)
        packed = map(itemgetter(1), map(partial(self._write, loaded), samples))
        try:
            records = [*packed] if type(samples) is list else _collect(packed)
        except Drop as drop:
            raise Dropped(str(drop), loaded.identity) from drop
        downloaded = len(loaded.sample.image.source) if self._downloads else 0
        return ConvertedItem(records, loaded.identity, downloaded)

    def _write(self, loaded: LoadedItem, encoded: Sample) -> tuple[Record, PackedRecord]:
        assert loaded.sample is not None
        schema, reader = self.job.writing_schema, self.job.reader
        if finish_sample := reader.optional.finish_sample:
            encoded = call_plugin(reader, finish_sample, encoded, self._keeps_reader_keys)
        is_as_read = self._may_keep_records and encoded is loaded.sample
        if is_as_read and loaded.features and encoded.origin.needs_no_correction():
            features = loaded.features
        else:
            features = call_plugin(schema, self._write_features, encoded)
        if loaded.record and features == loaded.features and _same_kinds(features, loaded.features):
            record = loaded.record
        else:
            record = Record(
                features=features, source=loaded.record.source if loaded.record else b""
            )
        record.layout = self._layout(encoded, features)
        if encoded.is_moved and loaded.record is None:  # the schema never sees the size as read
            for key in encoded.features:
                if record.layout.get(key) == roles.CARRIED:
                    report_run_length_text(key, features.get(key), loaded.sample.image.size)
        return record, PackedRecord(
            self._pack(record),
            record.layout,
            feature_signature(features),
            sample_image_forms(encoded, features),
            unpacked=loaded.record is not None
            and (raw := _count_raw_images(loaded.sample)) > 0
            and _count_raw_images(encoded) < raw,
            grew=growth_reason(loaded.sample.image, encoded.image),
            unmoved=not (encoded.is_moved or (encoded.others and _has_moved_others(encoded))),
        )

    def copy(self, records: Iterable[Record], identity: SampleIdentity) -> ConvertedItem:
        """Pack an item's earlier records without changing them."""
        return ConvertedItem(_collect(map(self._pack_unchanged, records)), identity)

    def _pack_unchanged(self, record: Record) -> PackedRecord:
        try:
            features = record.features
        except NoImageError:
            features = {}
        record.layout = record.layout or self.job.label_roles
        signature, forms = feature_signature(features), probe_image_forms(features)
        return PackedRecord(self._pack(record), record.layout, signature, forms)

    def encoder_for(self, loaded: LoadedItem) -> Encoder:
        """Return the encoder for a sample, which depends on whether it came from a record."""
        return self._encoders[loaded.record is None]

    def _layout(self, sample: Sample, features: Features) -> Mapping[str, str]:
        keys, schema = tuple(features), self.job.writing_schema
        if keys not in self._layouts:
            if len(self._layouts) > _MAX_CACHED_LAYOUTS:
                self._layouts.clear()
            roles_of = schema.optional.feature_roles
            self._layouts[keys] = (
                call_plugin(schema, roles_of, sample, features) if roles_of else {}
            )
        return self._layouts[keys]

    def _pack(self, record: Record) -> bytes:
        packed = call_plugin(self.job.container, self.job.container.instance.pack, record)
        if len(packed) > limits.get().record_size:
            hint = "store smaller images, or raise max_record_size"
            raise DataError(f"its record would take {format_size(len(packed))}", hint)
        return packed


PIPELINE = Converter.prepare, Converter.encode, Converter.finish


def _collect(records: Iterator[PackedRecord]) -> list[PackedRecord] | DiskList[PackedRecord]:
    """Take all of an item's records. None may be written sooner, since any can reject the item."""
    held: list[PackedRecord] = []
    size = 0
    for record in records:
        if size > _MAX_HELD_BYTES:
            on_disk = DiskList[PackedRecord]()
            for one in chain(held, [record], records):
                on_disk.append(one)
            return on_disk
        held.append(record)
        size += len(record.packed)
    return held


def _write_features(write: Callable[[Sample], Any], sample: Sample) -> Features:
    return as_features(write(sample))


def _same_kinds(features: Features, others: Features) -> bool:
    """Return whether equal features also have the same kinds, as [1] and [1.0] do not."""
    return features is others or all(
        type(value) is type(features[key]) for key, value in others.items()
    )


def _has_moved_others(sample: Sample) -> bool:
    return any(other.is_moved for other in sample.others.values())


def _count_raw_images(sample: Sample) -> int:
    count = 0
    for image in images_of(sample):
        count += image.header.format == "raw"
    return count
