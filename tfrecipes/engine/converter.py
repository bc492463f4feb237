"""Converts one item: reads its sample, transforms and encodes it, and packs its record."""

import re
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from operator import is_
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Drop, Error, NoImageError, plugin_errors
from tfrecipes.base.limits import limits, using
from tfrecipes.base.text import did_you_mean, format_size, to_text
from tfrecipes.contracts.conversion import (
    WRAP_THE_IMAGE,
    Transform,
    TransformMembers,
    as_running_codec,
    with_formats_of,
)
from tfrecipes.engine.aligned import with_aligned_transformed
from tfrecipes.engine.downloads import download, screens_of
from tfrecipes.engine.hashing import stable_hash
from tfrecipes.engine.identity import (
    SampleIdentity,
    has_class_mask,
    identify_record,
    identify_sample,
)
from tfrecipes.engine.job import AnyPlugin, Job, Plugin
from tfrecipes.model.images import image as images
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.encoder import Encoder, growth_reason
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_feature, as_features
from tfrecipes.model.records.profile import (
    Form,
    Signature,
    is_image,
    probe_image_forms,
    sample_image_forms,
    signature_of,
)
from tfrecipes.model.sample import Sample, current_key, images_of, map_images, renumbered
from tfrecipes.storage.item import Item, read_ahead
from tfrecipes.storage.local import scratch
from tfrecipes.stored.dataset import read_sample

T = TypeVar("T")
_ERRORS_OF_ONE_FILE = (FileNotFoundError, PermissionError, IsADirectoryError)
_MAX_CACHED_LAYOUTS = 1024  # every record may have keys of its own

# The current item, and the result that the reader's `read_batch` returned for it.
_prefetched: ContextVar[tuple[Item, Any] | None] = ContextVar("prefetched", default=None)


class LoadedItem(NamedTuple):
    """The sample and record that were read for an item, with their identity."""

    sample: Sample | None  # None for a record that is copied as it is
    record: Record | None = None  # None unless the input holds records
    features: Features | None = None  # the record's, if it is an Example
    identity: SampleIdentity = SampleIdentity()


Conversion = tuple[LoadedItem, Sample | None]  # the loaded item, and its sample after the last step


@dataclass(slots=True)
class ConvertedItem:
    """A packed record, with the facts for its shard's statistics and ledger."""

    record: Record
    packed: bytes  # for the container
    signature: Signature
    images: list[tuple[str, Form]]
    identity: SampleIdentity
    unpacked: bool = False  # a record's raw pixels became an encoded image
    grew: str = ""  # why the image is larger than it was
    unmoved: bool = False  # no transform resized, cropped or turned any of its images
    downloaded: int = 0  # bytes


class Dropped(Drop):
    """A drop that carries the identity of its sample, for the ledger."""

    def __init__(self, reason: str, identity: SampleIdentity) -> None:
        super().__init__(reason, identity)
        self.identity = identity

    def __str__(self) -> str:
        return str(self.args[0])


class Converter:
    """Applies a job's plugins to items, in a worker. Use its methods within `active()`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._needs_samples = job.settings.check != "none" or job.changes_images
        self._renumbers = bool(job.classes.joined or job.classes.pinned)
        self._has_groups = bool(job.settings.group or job.settings.group_pattern)
        self._downloads, self._screens = job.downloads, screens_of(job)
        # Whether a sample that is still the object that was read is sure to give the same record.
        # A user's code may have changed it in place.
        self._may_keep_records = all(
            plugin.is_built_in for plugin in (job.reader, job.schema, *job.transforms)
        ) and not (job.output_schema or job.label_offset or self._renumbers)
        self._layouts: dict[tuple[str, ...], Mapping[str, str]] = {}
        self._codec, schema = as_running_codec(job.codec.instance), job.writing_schema.optional
        has_fixed_columns = job.container.optional.with_records is not None
        self._keeps_reader_keys = schema.keeps_reader_keys and not (
            has_fixed_columns or job.label_offset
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

    def prefetch(self, items: Sequence[Item]) -> Generator[Item, None, None]:
        """Yield the items, reading them in batches so that `load` finds each one's data ready."""
        read_batch = self.job.reader.optional.read_batch
        if read_batch is None:
            yield from read_ahead(items)
            return
        screen = self._screen if self._screens else None
        results = download(self.job, items, screen) if self._downloads else iter(read_batch(items))
        try:
            for item in items:
                _prefetched.set((item, _call_plugin(self.job.reader, next, results)))
                yield item
        finally:
            _prefetched.set(None)
            if isinstance(results, Generator):  # it may have threads or connections to end
                results.close()

    def _screen(self, item: Item) -> None:
        """Raise `Drop` if the transforms would drop an item, whatever its download holds."""
        assert self.job.reader.optional.preview
        preview = self._join_and_pin_classes(self.job.reader.optional.preview(item), item)
        for screen in self._screens:
            screen(preview)

    # The steps of a conversion.

    def convert(self, item: Item) -> ConvertedItem:
        """Convert an item to a packed record. Raises `DataError` or `Drop` to reject the item."""
        return self.finish(self.encode(self.prepare(item)))

    def preview(self, item: Item) -> Record:
        """Convert an item through the schema, even under `check=none`, and return its record."""
        return self.finish(self.load_and_encode(item)).record

    def load_and_encode(self, item: Item) -> Conversion:
        """Load, transform and encode an item's sample, without computing its identity."""
        loaded = self.load(item)
        return self.encode((loaded, loaded.sample and self.transformed(loaded, item)))

    def prepare(self, item: Item) -> Conversion:
        """Load, identify and transform an item's sample."""
        loaded = self.load_with_identity(item)
        try:
            return loaded, loaded.sample and self.transformed(loaded, item)
        except Drop as drop:
            raise Dropped(str(drop), loaded.identity) from drop

    def encode(self, conversion: Conversion) -> Conversion:
        """Return the conversion with each of its images encoded in the output's format."""
        loaded, sample = conversion
        store = self.encoder_for(loaded).stored
        encoded = sample and _call_plugin(self.job.codec, map_images, sample, store)
        if not (sample and encoded and loaded.record) or sample is not loaded.sample:
            return loaded, encoded
        return loaded, sample if all(map(is_, images_of(encoded), images_of(sample))) else encoded

    def finish(self, conversion: Conversion) -> ConvertedItem:
        """Turn the encoded sample into a record with the schema, and pack it for the container."""
        loaded, encoded = conversion
        if encoded is None or loaded.sample is None:
            assert loaded.record is not None
            return self.copy(loaded.record, loaded.identity)
        schema, reader = self.job.writing_schema, self.job.reader
        if finish_sample := reader.optional.finish_sample:
            encoded = _call_plugin(reader, finish_sample, encoded, self._keeps_reader_keys)
        is_as_read = self._may_keep_records and encoded is loaded.sample
        if is_as_read and loaded.features and encoded.origin.needs_no_correction():
            features = loaded.features
        else:
            features = _call_plugin(schema, _write_features, schema.instance.write, encoded)
        if loaded.record and features == loaded.features and _same_kinds(features, loaded.features):
            record = loaded.record
        else:
            record = Record(
                features=features, source=loaded.record.source if loaded.record else b""
            )
        record.layout = self._layout(encoded, features)
        return ConvertedItem(
            record,
            self._pack(record),
            signature_of(features),
            sample_image_forms(encoded, features),
            loaded.identity,
            unpacked=loaded.record is not None
            and (raw := _count_raw_images(loaded.sample)) > 0
            and _count_raw_images(encoded) < raw,
            grew=growth_reason(loaded.sample.image, encoded.image),
            unmoved=not (encoded.is_moved or (encoded.others and _has_moved_others(encoded))),
            downloaded=len(loaded.sample.image.source) if self._downloads else 0,
        )

    def copy(self, record: Record, identity: SampleIdentity) -> ConvertedItem:
        """Pack a record without changing it."""
        try:
            features = record.features
        except NoImageError:
            features = {}
        record.layout = record.layout or self.job.label_roles
        signature, forms = signature_of(features), probe_image_forms(features)
        return ConvertedItem(record, self._pack(record), signature, forms, identity)

    def encoder_for(self, loaded: LoadedItem) -> Encoder:
        """Return the encoder for a sample, which depends on whether it came from a record."""
        return self._encoders[loaded.record is None]

    def _layout(self, sample: Sample, features: Features) -> Mapping[str, str]:
        keys, schema = tuple(features), self.job.writing_schema
        if keys not in self._layouts:
            if len(self._layouts) > _MAX_CACHED_LAYOUTS:
                self._layouts.clear()
            roles = schema.optional.feature_roles
            self._layouts[keys] = _call_plugin(schema, roles, sample, features) if roles else {}
        return self._layouts[keys]

    def _pack(self, record: Record) -> bytes:
        packed = _call_plugin(self.job.container, self.job.container.instance.pack, record)
        if len(packed) > limits.get().record_size:
            hint = "store smaller images, or raise max_record_size"
            raise DataError(f"its record would take {format_size(len(packed))}", hint)
        return packed

    # Reading.

    def load(self, item: Item, *, needs_sample: bool = True) -> LoadedItem:
        """Read an item, with its classes numbered as the transforms expect them.

        A record gives no sample unless `needs_sample`, nor if it has no image and may be copied.
        """
        job, read = self.job, self._read(item)
        if isinstance(read, Sample):
            if (orientation := read.image.header.orientation) != 1:
                # Annotations describe the upright image, so this turn does not count as a move.
                read = read.turn(orientation).replace(is_moved=False)
            return LoadedItem(self._join_and_pin_classes(read, item) if self._renumbers else read)
        features = sample = None
        try:
            features = read.features
            if needs_sample:
                sample = _call_plugin(job.schema, read_sample, read, job.schema.instance)
        except NoImageError:
            if job.changes_images:
                raise
        if sample and self._renumbers:
            sample = self._join_and_pin_classes(sample, item)
        return LoadedItem(sample, read, features)

    def _join_and_pin_classes(self, sample: Sample, item: Item) -> Sample:
        classes = self.job.classes
        return _renumber(_renumber(sample, classes.joined_for(item.key)), classes.pinned)

    def identify(self, item: Item) -> SampleIdentity:
        """Read an item and return its identity, without decoding its image."""
        return self.load_with_identity(item).identity

    def load_with_identity(self, item: Item) -> LoadedItem:
        """Read as much of an item as the job needs, and compute its identity."""
        loaded = self.load(item, needs_sample=self._needs_samples)
        sample, record, features, _ = loaded
        names = self.job.classes.names
        if record is not None:
            identity = identify_record(
                record, features or {}, sample, names, renumbered=self._renumbers
            )
        else:
            identity = _call_plugin(self.job.reader, identify_sample, sample, names)
        if self._has_groups and (group := self.group_of(loaded, item, identity.name)):
            identity = identity._replace(group=group)
        return LoadedItem(sample, record, features, identity)

    def group_of(self, loaded: LoadedItem, item: Item, name: str | None) -> str | None:
        """Return a sample's group, by the setting `group` or `group_pattern`, or None."""
        settings, features = self.job.settings, loaded.features
        if settings.group:
            if features is None:
                features = dict(loaded.sample.features) if loaded.sample else {}
            return _group_by_feature(features, settings.group)
        pattern = settings.group_pattern
        return group_by_pattern(pattern, name or item.key) if pattern else None

    def read_record(self, item: Item) -> Record:
        """Return an item's record, unparsed. The input must hold records."""
        record = self._read(item)
        assert isinstance(record, Record)
        return record

    def _read(self, item: Item) -> Sample | Record:
        reader, prefetched = self.job.reader, _prefetched.get()
        if prefetched is not None and prefetched[0] is item:
            _, read = prefetched
        else:
            read = _call_plugin(reader, reader.instance.read, item)
        if isinstance(read, Sample | Record):
            return read
        if isinstance(read, DataError | Drop):
            raise read
        if not isinstance(read, bytes):
            raise Error(f"{reader} returned {type(read).__name__}, not a Sample")
        if is_image(read):
            raise Error(f"{reader} returned the bytes of an image", WRAP_THE_IMAGE)
        return Record(read)

    # Transforming.

    def transformed(self, loaded: LoadedItem, item: Item) -> Sample:
        """Return the loaded sample after applying the job's transforms to each of its images."""
        sample, encoder = loaded.sample, self.encoder_for(loaded)
        assert sample is not None
        if self.job.transforms:
            current_key.set(item.key)
            if sample.others:
                others = {k: self._prepared(k, o, item, encoder) for k, o in sample.others.items()}
                sample = sample.replace(others=others)
            sample = self._apply_transforms(sample, item, encoder, is_main=True)
        restored = self.job.classes.restored
        return _renumber(sample, restored) if restored else sample

    def _prepared(self, name: str, other: Sample, item: Item, encoder: Encoder) -> Sample:
        """Return a further image marked as aligned, or else transformed by itself."""
        is_aligned = self.job.schema.optional.aligned
        if is_aligned is None:
            is_aligned = other.is_aligned or name in self.job.aligned
        other = other.replace(is_aligned=is_aligned)
        return other if is_aligned else self._apply_transforms(other, item, encoder, is_main=False)

    def _apply_transforms(
        self, sample: Sample, item: Item, encoder: Encoder, *, is_main: bool
    ) -> Sample:
        for transform in self.job.transforms:
            if transform.optional.whole_record and not is_main:
                continue
            result = self._apply(transform, item, sample)
            if sample.others and not transform.optional.whole_record:
                apply = partial(self._apply, transform, item)
                result = with_aligned_transformed(sample, result, apply, str(transform))
            sample = result
        return encoder.capped(sample)

    def _apply(
        self, transform: Plugin[Transform, TransformMembers], item: Item, sample: Sample
    ) -> Sample:
        rng = None
        if not transform.optional.ignores_rng:
            from numpy.random import default_rng

            rng = default_rng(stable_hash(self.job.settings.seed, transform.name, item.key))
        result = _call_plugin(transform, transform.instance, sample, rng)
        if not isinstance(result, Sample):
            hint = "return the sample, or raise tfrecipes.Drop(reason)"
            raise Error(f"{transform} returned {type(result).__name__}, not a Sample", hint)
        if result.origin is None:  # a new Sample must still keep the record's other features
            result = result.replace(origin=sample.origin)
        return result


PIPELINE = Converter.prepare, Converter.encode, Converter.finish


def group_by_pattern(pattern: str, name: str) -> str:
    """Return the part of a sample's name that `pattern`, or its first group, matches."""
    match = re.search(pattern, name)
    if not match:
        raise ConfigError(f"group_pattern does not match {name}", "it must match every sample")
    return match[1] if match.groups() else match[0]


def _group_by_feature(features: Mapping[str, Any], key: str) -> str | None:
    if key not in features:
        hint = did_you_mean(key, features) if features else "use group_pattern"
        raise ConfigError(f"group: there is no feature {key}", hint)
    values = as_feature(features[key]) or ()
    return " ".join(to_text(v) if isinstance(v, bytes) else str(v) for v in values) or None


def _call_plugin(plugin: AnyPlugin, function: Callable[..., T], *arguments: Any) -> T:
    """Call a plugin for one sample. A failure is a `DataError`, unless the system caused it.

    It runs several times a record, so it enters `plugin_errors` only after a failure.
    """
    try:
        return function(*arguments)
    except Exception as error:
        is_system = isinstance(error, OSError) and error.errno
        is_system = is_system and not isinstance(error, _ERRORS_OF_ONE_FILE)
        kind = Error if is_system or isinstance(error, MemoryError | ImportError) else DataError
        with plugin_errors(plugin, kind, "" if is_system else "--debug shows where"):
            raise


def _renumber(sample: Sample, numbers: Mapping[int, int]) -> Sample:
    if not numbers:
        return sample
    if has_class_mask(sample):
        raise Error(
            "its classes need other numbers, and the values of its mask cannot follow",
            "give every input the same numbers, with reader.labels",
        )
    return renumbered(sample, numbers)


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
    return [image.header.format for image in images_of(sample)].count("raw")
