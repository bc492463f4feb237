"""One sample's way from its reader to its record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import DataError, Drop, Error, NoImageError, describe
from tfrecipes.base.limits import limits, using
from tfrecipes.base.text import format_size
from tfrecipes.contracts.conversion import WRAP_THE_IMAGE, running, with_formats_of
from tfrecipes.engine.convert import traits
from tfrecipes.engine.convert.traits import Traits
from tfrecipes.engine.job import AnyPlugin, Job
from tfrecipes.engine.stamps import stable_hash
from tfrecipes.model.images import image as images
from tfrecipes.model.images.decoding import current_codec
from tfrecipes.model.images.encoder import Encoder, growth_reason
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_feature
from tfrecipes.model.records.profile import (
    Form,
    Signature,
    forms_in,
    forms_of,
    is_image,
    signature_of,
)
from tfrecipes.model.sample import Sample, current_key, images_of, map_images, renumbered
from tfrecipes.storage.item import Item, read_ahead
from tfrecipes.storage.local import scratch
from tfrecipes.stored.dataset import read_sample

T = TypeVar("T")
_OF_A_FILE = (FileNotFoundError, PermissionError, IsADirectoryError)

# The item whose turn it is, and what the reader's batch gave for it.
_fetched: ContextVar[tuple[Item, Any] | None] = ContextVar("fetched", default=None)


class Loaded(NamedTuple):
    sample: Sample | None  # None for a record that is copied as it is
    record: Record | None = None  # None unless the input was a record
    features: Features | None = None  # the record's, if it is an Example
    traits: Traits = Traits()


class Dropped(Drop):
    """A drop that says of which sample."""

    def __init__(self, reason: str, traits: Traits) -> None:
        super().__init__(reason, traits)
        self.traits = traits

    def __str__(self) -> str:
        return str(self.args[0])


Conversion = tuple[Loaded, Sample | None]  # what was read, and what has become of it


class Converted(NamedTuple):
    record: Record
    packed: bytes  # for the container
    signature: Signature
    images: list[tuple[str, Form]]
    traits: Traits
    unpacked: bool = False  # a record's raw pixels became an encoded image
    grew: str = ""  # why the image takes more room than it did


class Converter:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._looks = job.settings.check != "none" or job.changes_images
        has_place = job.writing_schema.name != "auto" or job.container.optional.with_records
        self._keeps_own_keys = not (has_place or job.label_offset)
        self._layouts: dict[tuple[str, ...], Mapping[str, str]] = {}
        self._codec, schema = running(job.codec.instance), job.writing_schema.optional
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
        settings = self.job.settings
        with (
            using(current_codec, self._codec),
            with_formats_of(self.job.codec.instance),
            using(images.background, settings.background_colour),
            using(limits, settings.limits),
            using(scratch, self.job.scratch),
        ):
            yield

    def fetching(self, items: Sequence[Item]) -> Iterator[Item]:
        """Yield the items, and serve each one's `load` from reads that they share."""
        read_batch = self.job.reader.optional.read_batch
        if read_batch is None:
            yield from read_ahead(items)
            return
        results = iter(read_batch(items))
        try:
            for item in items:
                _fetched.set((item, _call(self.job.reader, next, results)))
                yield item
        finally:
            _fetched.set(None)

    def convert(self, item: Item) -> Converted:
        return self.finish(self.encode(self.prepare(item)))

    def preview(self, item: Item) -> Record:
        """With its layout, even where the job copies records unread."""
        loaded = self.load(item)
        sample = loaded.sample and self.transformed(loaded, item)
        return self.finish(self.encode((loaded, sample))).record

    def prepare(self, item: Item) -> Conversion:
        loaded = self._with_traits(item, look=self._looks)
        try:
            return loaded, loaded.sample and self.transformed(loaded, item)
        except Drop as drop:
            raise Dropped(str(drop), loaded.traits) from drop

    def encode(self, conversion: Conversion) -> Conversion:
        loaded, sample = conversion
        store = self.encoder_for(loaded).stored
        return loaded, sample and _call(self.job.codec, map_images, sample, store)

    def finish(self, conversion: Conversion) -> Converted:
        loaded, stored = conversion
        if stored is None or loaded.sample is None:
            assert loaded.record is not None
            return self.copy(loaded.record, loaded.traits)
        schema, reader = self.job.writing_schema, self.job.reader
        if finish_sample := reader.optional.finish_sample:
            stored = _call(reader, finish_sample, stored, self._keeps_own_keys)
        features = _call(schema, _write, schema.instance.write, stored)
        unchanged = features == loaded.features and _same_kinds(features, loaded)
        record = loaded.record if unchanged and loaded.record else Record(features=features)
        record.layout = self._layout(stored, features)
        before, after = loaded.sample.image, stored.image
        unpacked = loaded.record is not None and _count_raw(stored) < _count_raw(loaded.sample)
        forms, grew = forms_of(stored, features), growth_reason(before, after)
        known = signature_of(features), forms, loaded.traits, unpacked, grew
        return Converted(record, self._pack(record), *known)

    def copy(self, record: Record, known: Traits) -> Converted:
        try:
            features = record.features
        except NoImageError:
            features = {}
        signature, forms = signature_of(features), forms_in(features)
        return Converted(record, self._pack(record), signature, forms, known)

    def _layout(self, sample: Sample, features: Features) -> Mapping[str, str]:
        keys, schema = tuple(features), self.job.writing_schema
        if keys not in self._layouts:
            if len(self._layouts) > 1024:  # every record may have keys of its own
                self._layouts.clear()
            roles = schema.optional.feature_roles
            self._layouts[keys] = _call(schema, roles, sample, features) if roles else {}
        return self._layouts[keys]

    def _pack(self, record: Record) -> bytes:
        packed = _call(self.job.container, self.job.container.instance.pack, record)
        if len(packed) > limits.get().record_size:
            hint = "store smaller images, or raise max_record_size"
            raise DataError(f"its record would take {format_size(len(packed))}", hint)
        return packed

    def load(self, item: Item, *, look: bool = True) -> Loaded:
        job, read = self.job, self._read(item)
        if isinstance(read, Sample):
            if (orientation := read.image.header.orientation) != 1:
                # Standing an image upright is no change of geometry: its table saw it that way.
                read = read.turn(orientation).replace(is_moved=False)
            return Loaded(self._joined(read, item))
        features = None
        try:
            features = read.features
            sample = _call(job.schema, read_sample, read, job.schema.instance) if look else None
        except NoImageError:
            if job.changes_images:
                raise
            sample = None
        return Loaded(sample and self._joined(sample, item), read, features)

    def _joined(self, sample: Sample, item: Item) -> Sample:
        classes = self.job.classes
        return _renumbered(sample, classes.joined_for(item.key)) if classes.joined else sample

    def read_traits(self, item: Item) -> Traits:
        return self._with_traits(item, look=self._looks).traits

    def _with_traits(self, item: Item, *, look: bool) -> Loaded:
        loaded = self.load(item, look=look)
        sample, record, features, _ = loaded
        if record is not None:
            found = traits.of_record(record, features or {}, sample, self.job.classes.names)
        else:
            assert sample is not None
            found = _call(self.job.reader, traits.of_sample, sample, self.job.classes.names)
        group = self.group_of(loaded, item, found.name)
        return Loaded(sample, record, features, found._replace(group=group) if group else found)

    def group_of(self, loaded: Loaded, item: Item, name: str | None) -> str | None:
        settings, sample = self.job.settings, loaded.sample
        if settings.group:
            own = sample.features if sample else {}
            return traits.group_in(
                own if loaded.features is None else loaded.features, settings.group
            )
        pattern = settings.group_pattern
        return traits.group_by_pattern(pattern, name or item.key) if pattern else None

    def read_record(self, item: Item) -> Record:
        """Of an input of records, without asking a schema."""
        record = self._read(item)
        assert isinstance(record, Record)
        return record

    def _read(self, item: Item) -> Sample | Record:
        reader, fetched = self.job.reader, _fetched.get()
        is_next = fetched is not None and fetched[0] is item
        read = fetched[1] if fetched and is_next else _call(reader, reader.instance.read, item)
        if isinstance(read, Sample | Record):
            return read
        if isinstance(read, DataError):
            raise read
        if not isinstance(read, bytes):
            raise Error(f"{reader} returned {type(read).__name__}, not a Sample")
        if is_image(read):
            raise Error(f"{reader} returned the bytes of an image", WRAP_THE_IMAGE)
        return Record(read)

    def encoder_for(self, loaded: Loaded) -> Encoder:
        return self._encoders[loaded.record is None]

    def transformed(self, loaded: Loaded, item: Item) -> Sample:
        sample, encoder = loaded.sample, self.encoder_for(loaded)
        assert sample is not None
        if not self.job.transforms:
            return _renumbered(sample, self.job.classes.kept)
        current_key.set(item.key)
        others = {
            name: self._through(other, item, encoder, is_main=False)
            for name, other in sample.others.items()
        }
        result = self._through(
            sample.replace(others=others) if others else sample, item, encoder, is_main=True
        )
        return _renumbered(result, self.job.classes.kept)

    def _through(self, sample: Sample, item: Item, encoder: Encoder, *, is_main: bool) -> Sample:
        for transform in self.job.transforms:
            if transform.optional.whole_record and not is_main:
                continue
            rng = None
            if not transform.optional.ignores_rng:
                from numpy.random import default_rng

                rng = default_rng(stable_hash(self.job.settings.seed, transform.name, item.key))
            result = _call(transform, transform.instance, sample, rng)
            if not isinstance(result, Sample):
                hint = "return the sample, or raise tfrecipes.Drop(reason)"
                raise Error(f"{transform} returned {type(result).__name__}, not a Sample", hint)
            if result.origin is None:  # built afresh, but its record must still come back whole
                result = result.replace(origin=sample.origin)
            sample = result
        return encoder.capped(sample)


STAGES = Converter.prepare, Converter.encode, Converter.finish


def _call(plugin: AnyPlugin, function: Callable[..., T], *arguments: Any) -> T:
    """Whatever a plugin raises for one sample is that sample's fault, unless the machine failed."""
    try:
        return function(*arguments)
    except (Error, Drop):
        raise
    except Exception as error:
        is_system = isinstance(error, OSError) and error.errno and not isinstance(error, _OF_A_FILE)
        kind = Error if is_system or isinstance(error, MemoryError | ImportError) else DataError
        hint = "" if is_system else "--debug shows where"
        raise kind(f"{plugin} failed: {describe(error)}", hint) from error


def _renumbered(sample: Sample, numbers: Mapping[int, int]) -> Sample:
    if not numbers:
        return sample
    if sample.masks and sample.label is None and sample.objects is None:
        hint = "give every input the same numbers, with reader.labels"
        raise Error(
            "its classes need other numbers, and the values of its mask cannot follow", hint
        )
    return renumbered(sample, numbers)


def _write(write: Callable[[Sample], Any], sample: Sample) -> Features:
    return {key: as_feature(value) for key, value in write(sample).items()}


def _same_kinds(features: Features, loaded: Loaded) -> bool:
    """Lists of different kinds can be equal, as [1] and [1.0] are."""
    return all(type(value) is type(features[key]) for key, value in (loaded.features or {}).items())


def _count_raw(sample: Sample) -> int:
    return sum(image.format == "raw" for image in images_of(sample))
