"""Loads one item: reads its sample, numbers its classes, and finds its identity and group."""

import re
from collections.abc import Generator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tfrecipes.base.errors import ConfigError, DataError, Drop, Error, NoImageError, call_plugin
from tfrecipes.base.text import did_you_mean, to_text
from tfrecipes.contracts.conversion import WRAP_THE_IMAGE
from tfrecipes.engine.downloads import download, screens_of
from tfrecipes.engine.identity import SampleIdentity, identify_record, identify_sample
from tfrecipes.engine.job import Job
from tfrecipes.engine.transforming import renumber
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features, as_feature
from tfrecipes.model.records.profile import is_image
from tfrecipes.model.sample import Sample
from tfrecipes.storage.item import Item, read_ahead

_NO_IDENTITY = SampleIdentity()

# The current item, and the result that the reader's `read_batch` returned for it.
_prefetched: ContextVar[tuple[Item, Any] | None] = ContextVar("prefetched", default=None)


@dataclass(slots=True)
class LoadedItem:
    """The sample and record that were read for an item, with their identity."""

    sample: Sample | None  # None for a record that is copied as it is
    record: Record | None = None  # None unless the input holds records
    features: Features | None = None  # the record's, if it is an Example
    identity: SampleIdentity = _NO_IDENTITY


class ItemLoader:
    """Reads items with a job's reader and schema. A `Converter` adds the steps that follow."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._needs_samples = job.settings.check != "none" or job.changes_images
        self._renumbers = bool(job.classes.joined or job.classes.pinned)
        self._has_groups = bool(job.settings.group or job.settings.group_pattern)
        self._downloads, self._screens = job.downloads, screens_of(job)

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
                _prefetched.set((item, call_plugin(self.job.reader, next, results)))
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
                # Unlike `read_sample`, this lets a `Drop` through, for the job to count.
                sample = call_plugin(job.schema, job.schema.instance.read, dict(features))
        except NoImageError:
            if job.changes_images:
                raise
        if sample and self._renumbers:
            sample = self._join_and_pin_classes(sample, item)
        return LoadedItem(sample, read, features)

    def _join_and_pin_classes(self, sample: Sample, item: Item) -> Sample:
        classes = self.job.classes
        return renumber(renumber(sample, classes.joined_for(item.key)), classes.pinned)

    def identify(self, item: Item) -> SampleIdentity:
        """Read an item and return its identity, without decoding its image."""
        return self.load_with_identity(item).identity

    def load_with_identity(self, item: Item) -> LoadedItem:
        """Read as much of an item as the job needs, and compute its identity."""
        loaded = self.load(item, needs_sample=self._needs_samples)
        sample, record, names = loaded.sample, loaded.record, self.job.classes.names
        if record is not None:
            identity = identify_record(
                record, loaded.features or {}, sample, names, renumbered=self._renumbers
            )
        else:
            identity = call_plugin(self.job.reader, identify_sample, sample, names)
        if self._has_groups and (group := self.group_of(loaded, item, identity.name)):
            identity = identity._replace(group=group)
        loaded.identity = identity
        return loaded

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
            read = call_plugin(reader, reader.instance.read, item)
        if isinstance(read, (Record, Sample)):
            return read
        if isinstance(read, DataError | Drop):
            raise read
        if not isinstance(read, bytes):
            raise Error(f"{reader} returned {type(read).__name__}, not a Sample")
        if is_image(read):
            raise Error(f"{reader} returned the bytes of an image", WRAP_THE_IMAGE)
        return Record(read)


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
