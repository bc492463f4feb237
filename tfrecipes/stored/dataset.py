"""Opens a dataset in any container, samples its records, and turns them into samples."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from tfrecipes.base.errors import (
    ConfigError,
    DataError,
    Drop,
    ForbiddenError,
    NoImageError,
    call_plugin,
    error_context,
)
from tfrecipes.base.file_names import INDEX_EXTENSIONS
from tfrecipes.base.notes import collecting, note
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import did_you_mean
from tfrecipes.contracts.conversion import Schema, fit_schema
from tfrecipes.contracts.file_formats import Container, ContainerMembers, ShardFile, Sidecars
from tfrecipes.model.manifest import Manifest, read_manifest
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.completeness import (
    check_not_being_replaced,
    describe_missing_shards,
    is_subset,
)
from tfrecipes.stored.sampling import sample_within_budget

_SAMPLE_SIZE = 20_000  # records: enough to know their mean size to well under 1%
_OVERSAMPLING = 8  # containers sample runs of neighbours, so ask for more and thin them out
_SCHEMA_RECORDS, _MIN_SCHEMA_RECORDS, _SCHEMA_BYTES = 64, 4, 2**25  # what a schema infers from
_READ_BATCH = 512


def read_sample(record: Record | DataError, schema: Schema, plugin: object) -> Sample:
    """Return the sample that the schema reads from a record, or raise the container's error.

    `plugin` names the schema in messages.

    Raises:
        NoImageError: The record is intact, but the schema finds no image in it, or drops it.
        DataError: The record is damaged, or the schema fails on it.
    """
    if isinstance(record, DataError):
        raise record
    features = dict(record.features)  # a copy, which the schema may take apart
    try:
        return call_plugin(plugin, schema.read, features)
    except Drop as drop:  # only a job may leave a record out; all others account for each
        raise NoImageError(f"{plugin} drops it: {drop}") from drop


class ParsedRecord(NamedTuple):
    """A record's features and sample, as far as they could be read, and any error."""

    item: Item
    features: Features | None = None
    sample: Sample | None = None
    error: DataError | None = None

    @property
    def is_damaged(self) -> bool:
        return self.error is not None and not isinstance(self.error, NoImageError)


class StoredDataset:
    """The shards of an input, with their manifests, their sidecars and the schema to read them.

    Attributes:
        files: The shards, in the input's order.
        manifests: The manifest of each folder that holds shards, or None.
        optional: The container's optional members.
        schema_name: What messages call the schema. By default, it is named after its class.
    """

    def __init__(
        self,
        container: Container,
        source: Input,
        schema: Schema,
        limit: int | None = None,
        schema_name: str = "",
    ) -> None:
        """Find the shards, without reading them. `limit` caps the records read from each."""
        self.container, self.optional = container, ContainerMembers.of(container)
        self.source, self._unfitted_schema, self._limit = source, schema, limit
        self.schema_name = schema_name or f"schema {type(schema).__name__}"
        self._split: str | None = None
        self._schema: Schema | None = None
        shards = container.find_shards(source)
        folders = dict.fromkeys(paths.parent(shard.file.path) for shard in shards)
        self.manifests: dict[str, Manifest | None] = {f: read_manifest(f) for f in folders}
        # An output folder is one dataset, even if a sweep has put others below it.
        if len(source.paths) == 1 and self.manifests.get(source.root):
            self.manifests = {source.root: self.manifests[source.root]}
        # What the manifests say of each shard, by its path.
        self.listed_shards = {
            paths.join(folder, shard.name): shard
            for folder, manifest in self.manifests.items()
            if manifest
            for shard in manifest.shards
        }
        self.files = [
            shard._replace(split=self.listed_shards.get(shard.file.path, shard).split)
            for shard in shards
            if paths.parent(shard.file.path) in self.manifests
        ]
        for folder, manifest in self.manifests.items():
            if manifest is None and source.holds_whole(folder):
                check_not_being_replaced(folder)
        if not self.files:
            hint = "check the path; to run a recipe on image files, add reader=auto"
            raise DataError(f"{source}: holds no {type(container).__name__} files", hint)

    def of_split(self, split: str) -> Self:
        """Return the same dataset with the shards of one split only."""
        splits = {shard.split for shard in self.files}
        split = split if split in splits else paths.split_named(split) or split
        if split not in splits:
            raise ConfigError(f"{self.source} has no split {split}", did_you_mean(split, splits))
        subset = copy(self)
        subset._split, subset._schema = split, None
        subset.files = [shard for shard in self.files if shard.split == split]
        # These cached properties depend on the files. The manifests are shared, not read again.
        for cached in ("by_folder", "is_uncompressed_and_in_manifest", "_sidecars_and_notes"):
            vars(subset).pop(cached, None)
        return subset

    @cached_property
    def by_folder(self) -> dict[str, list[ShardFile]]:
        """The shards of each folder."""
        shards = defaultdict(list)
        for shard in self.files:
            shards[paths.parent(shard.file.path)].append(shard)
        return dict(shards)

    @property
    def is_remote(self) -> bool:
        """Whether any shard is at a URL."""
        return any(map(paths.is_url, self.by_folder))

    def group_starts(self, shard: ShardFile) -> Sequence[int]:
        """Return the first record of each group that is only read whole, or () if there is none."""
        with error_context(paths.shown(shard.file.path)):
            return self.optional.group_starts(shard) if self.optional.group_starts else ()

    def compressions(self, shards: Sequence[ShardFile]) -> dict[str, str]:
        """Return the compression of each shard by path. Raise if none of them is a valid shard."""
        compression_of = self.optional.compression_of

        def detect(shard: ShardFile) -> str | DataError:
            try:
                return compression_of(shard) if compression_of else "none"
            except DataError as error:
                return error.at(paths.shown(shard.file.path))

        results = dict(zip((s.file.path for s in shards), in_threads(detect, shards), strict=True))
        known = {path: result for path, result in results.items() if isinstance(result, str)}
        if not known:
            raise next(error for error in results.values() if isinstance(error, DataError))
        return known

    # Whether the dataset is whole.

    def missing_shard_warnings(self, *, of_subsets: bool = True) -> list[str]:
        """Return a warning for each incomplete folder that the input includes as a whole."""
        messages = (
            describe_missing_shards(folder, shards, self.manifests[folder], self._split)
            for folder, shards in sorted(self.by_folder.items())
            if self.source.holds_whole(folder)
            and (of_subsets or not is_subset(folder, shards, self.manifests[folder]))
        )
        return list(filter(None, messages))

    def check_complete(self) -> None:
        """Raise `DataError` if a folder lacks some of its shards, and is not a subset."""
        if messages := self.missing_shard_warnings(of_subsets=False):
            hint = "restore the shards, or add on_error=skip to read those that are there"
            raise DataError(messages[0], hint)

    def warnings(self) -> list[str]:
        """Return the warnings about missing shards, unused sidecars and class conflicts."""
        _, notes = self._sidecars_and_notes
        return [*self.missing_shard_warnings(), *notes, *filter(None, [self.class_conflict()])]

    def stated_record_count(self) -> int | None:
        """Return the manifests' record count, or None if a shard is unlisted or of another size."""
        total = 0
        for shard in self.files:
            listed = self.listed_shards.get(shard.file.path)
            if listed is None or listed.bytes != shard.file.size:
                return None
            total += listed.records
        return total

    @cached_property
    def is_uncompressed_and_in_manifest(self) -> bool:
        """Whether manifests list every shard with its size, and say that none is compressed."""
        return self.stated_record_count() is not None and all(
            manifest and manifest.config.get("compression", "none") == "none"
            for manifest in self.manifests.values()
        )

    @property
    def prefers_index_sampling(self) -> bool:
        """Whether the dataset is remote, uncompressed and fully listed in manifests."""
        return self.is_remote and self.is_uncompressed_and_in_manifest

    # The files beside the shards.

    @cached_property
    def _sidecars_and_notes(self) -> tuple[dict[str, Sidecars], list[str]]:
        with collecting() as notes:
            sidecars = {folder: self._read_sidecars(folder) for folder in self.by_folder}
        for message in notes:
            note(message)
        return sidecars, notes

    def _read_sidecars(self, folder: str) -> Sidecars:
        read, manifest = self.optional.read_sidecars, self.manifests[folder]
        try:
            labels, texts = read(self.by_folder[folder]) if read else Sidecars({}, {})
        except ForbiddenError:
            note(f"{folder} may not be listed, so any class names beside its shards are unread")
            labels, texts = {}, {}
        return Sidecars((manifest and manifest.labels) or labels, texts)

    @property
    def folder_sidecars(self) -> dict[str, Sidecars]:
        """The sidecars of each folder. A manifest's class names outrank those of other files."""
        return self._sidecars_and_notes[0]

    def sidecars(self) -> Sidecars:
        """Return the sidecars of all folders together, or none if their classes conflict."""
        if self.class_conflict():
            return Sidecars({}, {})
        first, *others = self.folder_sidecars.values()
        labels = {n: name for sidecars in (first, *others) for n, name in sidecars.labels.items()}
        return Sidecars(labels, first.texts if labels == first.labels else {})

    def class_conflict(self) -> str | None:
        """Return a message if two folders give one number to different classes."""
        first_seen: dict[int, tuple[str, str]] = {}
        for folder, sidecars in self.folder_sidecars.items():
            for number, name in sidecars.labels.items():
                first_name, first_folder = first_seen.setdefault(number, (name, folder))
                if first_name != name:
                    here, there = paths.shown(folder), paths.shown(first_folder)
                    return f"label {number} is {first_name} in {there} but {name} in {here}"
        return None

    def feature_roles(self) -> dict[str, str]:
        """Return the feature roles on which the manifests of all the folders agree."""
        first, *others = (m.layout if m else {} for m in self.manifests.values())
        return {k: role for k, role in first.items() if all(o.get(k) == role for o in others)}

    def metadata_paths(self) -> Iterator[str]:
        """Yield the paths of the files that describe or index the shards."""
        for folder, manifest in self.manifests.items():
            if manifest:
                yield from (f"{folder}/{name}" for name in manifest.files)
        yield from (f.path for f in self.source.files if paths.suffix(f.path) in INDEX_EXTENSIONS)

    # Listing and sampling the records.

    def records(self, shard: ShardFile, *, whole: bool = False) -> Iterator[Item]:
        """Yield an item for each record of a shard. `whole` says that all will be read."""
        return list_records(self.container, shard, self._limit, whole=whole)

    def all_records(self, threads: int) -> Iterator[Item]:
        """Yield an item for each record of every shard, listing several shards at a time."""
        threads = 16 if self.files[0].file.is_remote else threads
        for start in range(0, len(self.files), 4 * threads):
            batch = self.files[start : start + 4 * threads]
            for items in in_threads(lambda shard: list(self.records(shard)), batch, threads):
                yield from items

    def sample_items(self, seed: int = 0, most: int = _SAMPLE_SIZE) -> tuple[list[Item], float]:
        """Return items from all over the shards, in order, and the estimated number of records."""
        if self.optional.sample:
            items, total = self.optional.sample(self.files, seed, most)
        else:
            listed = in_threads(lambda shard: list(self.records(shard)), self.files)
            items = [item for items in listed for item in items]
            items, total = sample_evenly(items, most), len(items)
        if self._limit:
            total = min(total, len(self.files) * self._limit)
        return items, total

    def few_items(self, count: int) -> list[Item]:
        """Return up to `count` items from all over the shards, always the same ones."""
        items, _ = self.sample_items(most=_OVERSAMPLING * count)
        return sample_evenly(items, count)

    # Reading the records.

    @property
    def schema(self) -> Schema:
        """The schema, fitted to the sidecars and to a sample of the records."""
        return self.fit_schema(lambda: self.container.read(self._schema_items()))

    def fit_schema(self, read: Callable[[], Iterable[Record | DataError]]) -> Schema:
        """Return the schema. If it is not fitted yet, fit it to the records that `read` gives."""
        if self._schema is not None:
            return self._schema
        texts = dict(self.sidecars().texts)
        if layout := self.feature_roles():
            texts["layout.json"] = json.dumps(layout)
        self._schema = fit_schema(
            self._unfitted_schema, texts, lambda: _intact_features(read()), self.schema_name
        )
        return self._schema

    def _schema_items(self) -> list[Item]:
        """Return the records that a schema infers from. They depend on the input alone."""
        items, _ = self.sample_items(most=_OVERSAMPLING * _SCHEMA_RECORDS)
        return sample_within_budget(
            items, budget=_SCHEMA_BYTES, at_least=_MIN_SCHEMA_RECORDS, at_most=_SCHEMA_RECORDS
        )

    def parse(self, items: Iterable[Item]) -> Iterator[ParsedRecord]:
        """Read each item's record and sample in this process. Errors are returned, not raised."""
        remaining = iter(items)
        while batch := list(islice(remaining, _READ_BATCH)):
            yield from map(self._parse_one, batch, self.container.read(batch))

    def _parse_one(self, item: Item, record: Record | DataError) -> ParsedRecord:
        features = None
        try:
            features = record.features if isinstance(record, Record) else None
            return ParsedRecord(item, features, read_sample(record, self.schema, self.schema_name))
        except DataError as error:
            return ParsedRecord(item, features, error=error)

    def locate(self, item: Item) -> str:
        """Return a record's location, for an error message."""
        return self.optional.locate(item)


def _intact_features(records: Iterable[Record | DataError]) -> list[Features]:
    parsed = []
    for record in records:
        if isinstance(record, Record):
            with contextlib.suppress(DataError):  # it is reported when its turn comes
                parsed.append(record.features)
    return parsed


def locate_by_offset(item: Item) -> str:
    """Return the file and byte offset of a sampled record, whose number is not known."""
    return f"{paths.shown(item.file.path)} at byte {item.offset:,}"


def list_records(
    container: Container, shard: ShardFile, limit: int | None, *, whole: bool
) -> Iterator[Item]:
    """Yield an item for each of the first `limit` records of a shard."""
    return islice(container.list_records(shard, whole=whole and limit is None), limit)
