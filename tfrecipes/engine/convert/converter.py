"""One sample's way from its reader to its record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from tfrecipes.base.errors import DataError, Drop, Error, NoImageError, describe
from tfrecipes.base.limits import limits, using
from tfrecipes.base.notes import note
from tfrecipes.base.text import format_size
from tfrecipes.contracts.codec import running
from tfrecipes.contracts.reader import WRAP_THE_IMAGE, ShardReader
from tfrecipes.engine.job import AnyPlugin, Job, stable_hash
from tfrecipes.imaging.formats import format_of
from tfrecipes.imaging.probe import probe
from tfrecipes.model import example
from tfrecipes.model import image as images
from tfrecipes.model.codec import current_codec
from tfrecipes.model.encoder import Encoder
from tfrecipes.model.features import Bytes, Features, as_feature
from tfrecipes.model.growth import growth_reason
from tfrecipes.model.keys import place_keys
from tfrecipes.model.profile import Form, layout_of
from tfrecipes.model.sample import Sample, images_of, map_images
from tfrecipes.storage.item import Item
from tfrecipes.storage.scratch import scratch

T = TypeVar("T")

_UNMOVED = (
    "may hold pixel coordinates, and was kept as it is "
    "(convert first, then transform the records with schema.boxes or schema.points)"
)


class Loaded(NamedTuple):
    sample: Sample | None  # None for a record that is copied as it is
    payload: bytes | None = None  # None unless the input was a record
    features: Features | None = None


Conversion = tuple[Loaded, Sample | None]  # what was read, and what has become of it


class Converted(NamedTuple):
    payload: bytes
    layout: tuple[tuple[str, type, int], ...]
    images: list[tuple[str, Form]]
    unpacked: bool = False  # a record's raw pixels became an encoded image
    grew: str = ""  # why the image takes more room than it did


class Converter:
    def __init__(self, job: Job) -> None:
        self.job = job
        self._copies = job.settings.check == "none" and not job.changes_images
        self._codec, schema = running(job.codec.instance), job.writer.optional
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
            using(images.background, settings.background_colour),
            using(limits, settings.limits),
            using(scratch, self.job.scratch),
        ):
            yield

    def convert(self, item: Item) -> Converted:
        return self.finish(self.encode(self.prepare(item)))

    def prepare(self, item: Item) -> Conversion:
        loaded = self.load(item, look=not self._copies)
        return loaded, loaded.sample and self.transformed(loaded, item)

    def encode(self, conversion: Conversion) -> Conversion:
        loaded, sample = conversion
        store = self.encoder_for(loaded).stored
        return loaded, sample and _call(self.job.codec, map_images, sample, store)

    def finish(self, conversion: Conversion) -> Converted:
        loaded, stored = conversion
        if stored is None or loaded.sample is None:
            assert loaded.payload is not None
            return _as_it_is(loaded.payload, loaded.features or {})
        writer = self.job.writer
        features = _call(writer, _write, writer.instance.write, stored)
        unchanged = features == loaded.features and _same_kinds(features, loaded)
        payload = loaded.payload if unchanged and loaded.payload else example.serialize(features)
        if len(payload) > limits.get().record_size:
            hint = "store smaller images, or raise max_record_size"
            raise DataError(f"its record would take {format_size(len(payload))}", hint)
        before, after = loaded.sample.image, stored.image
        unpacked = loaded.payload is not None and _count_raw(stored) < _count_raw(loaded.sample)
        forms = _forms(features, stored)
        return Converted(
            payload, layout_of(features), forms, unpacked, growth_reason(before, after)
        )

    def load(self, item: Item, *, look: bool = True) -> Loaded:
        job = self.job
        read = _call(job.reader, job.reader.instance.read, item)
        if isinstance(read, Sample):
            if (orientation := read.image.header.orientation) != 1:
                read = read.turn(orientation)
            return Loaded(read)
        if not isinstance(read, bytes):
            raise Error(f"{job.reader} returned {type(read).__name__}, not a Sample")
        if format_of(read) and not isinstance(job.reader.instance, ShardReader):
            raise Error(f"{job.reader} returned the bytes of an image", WRAP_THE_IMAGE)
        features = None
        try:
            features = example.parse(read)
            sample = _call(job.schema, job.schema.instance.read, dict(features)) if look else None
        except NoImageError:
            if job.changes_images:
                raise
            sample = None
        return Loaded(sample, read, features)

    def encoder_for(self, loaded: Loaded) -> Encoder:
        return self._encoders[loaded.payload is None]

    def transformed(self, loaded: Loaded, item: Item) -> Sample:
        sample, encoder = loaded.sample, self.encoder_for(loaded)
        assert sample is not None
        if not self.job.transforms:
            return sample
        others = {
            name: self._through(other, item, encoder) for name, other in sample.others.items()
        }
        result = self._through(sample.replace(others=others) if others else sample, item, encoder)
        if loaded.payload is None and result.image.size != sample.image.size:
            for key in place_keys(tuple(sample.features)):
                note(f"{key} {_UNMOVED}")
        return result

    def _through(self, sample: Sample, item: Item, encoder: Encoder) -> Sample:
        from numpy.random import default_rng

        for transform in self.job.transforms:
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


_OF_A_FILE = (FileNotFoundError, PermissionError, IsADirectoryError)


def _write(write: Callable[[Sample], Any], sample: Sample) -> Features:
    return {key: as_feature(value) for key, value in write(sample).items()}


def _same_kinds(features: Features, loaded: Loaded) -> bool:
    """Lists of different kinds can be equal, as [1] and [1.0] are."""
    return all(type(value) is type(features[key]) for key, value in (loaded.features or {}).items())


def _as_it_is(payload: bytes, features: Features) -> Converted:
    forms = []
    for key, feature in features.items():
        if type(feature) is Bytes and feature and format_of(feature[0]):
            try:
                forms.append((key, probe(feature[0])[:5]))
            except DataError:
                forms.append((key, ("damaged", -1, -1, -1, "uint8")))
    return Converted(payload, layout_of(features), forms)


def _forms(features: Features, sample: Sample) -> list[tuple[str, Form]]:
    """Which features the schema put the images into."""
    stored = [(image.data, image.header[:5]) for image in images_of(sample)]
    return [
        (key, form)
        for key, feature in features.items()
        if type(feature) is Bytes and feature
        for data, form in stored
        if data in feature
    ]


def _count_raw(sample: Sample) -> int:
    return sum(image.format == "raw" for image in images_of(sample))
