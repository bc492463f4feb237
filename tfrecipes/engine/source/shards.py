"""The shards of an input, in any container, with what the files beside them say."""

import contextlib
import json
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice, pairwise

from tfrecipes.base.errors import ConfigError, DataError, ForbiddenError
from tfrecipes.base.file_names import INDEX_EXTENSIONS
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean
from tfrecipes.contracts.conversion import Schema, adapted
from tfrecipes.contracts.file_formats import Container, ContainerMembers, ShardFile, Sidecars
from tfrecipes.engine.source.gaps import gaps_in, refuse_if_half_published
from tfrecipes.model.manifest import Manifest, read_manifest
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads

_FOR_SIZES = 20_000  # records: enough to know their mean size to well under 1%
_EVIDENCE, _EVIDENCE_BYTES, _LEAST_EVIDENCE = 64, 2**25, 4


class ShardSet:
    def __init__(self, container: Container, source: Input, limit: int | None = None) -> None:
        """`limit` is how many records of each shard count."""
        self.container, self.optional = container, ContainerMembers.of(container)
        self.source, self._limit = source, limit
        found = container.find_shards(source)
        folders = dict.fromkeys(paths.parent(shard.file.path) for shard in found)
        self.manifests: dict[str, Manifest | None] = {f: read_manifest(f) for f in folders}
        # An output folder is one dataset, even if a sweep has put others below it.
        if len(source.paths) == 1 and self.manifests.get(source.root):
            self.manifests = {source.root: self.manifests[source.root]}
        stated = {
            paths.join(folder, shard.name): shard.split
            for folder, manifest in self.manifests.items()
            for shard in (manifest.shards if manifest else ())
        }
        self.files = [
            shard._replace(split=stated.get(shard.file.path, shard.split))
            for shard in found
            if paths.parent(shard.file.path) in self.manifests
        ]
        for folder, manifest in self.manifests.items():
            if manifest is None and source.holds_whole(folder):
                refuse_if_half_published(folder)
        if not self.files:
            hint = "check the path; to run a recipe on image files, add reader=auto"
            raise DataError(f"{source}: holds no {type(container).__name__} files", hint)

    def of_split(self, split: str) -> "ShardSet":
        splits = {shard.split for shard in self.files}
        split = split if split in splits else paths.split_named(split) or split
        if split not in splits:
            raise ConfigError(f"{self.source} has no split {split}", did_you_mean(split, splits))
        chosen = copy(self)
        chosen.files = [shard for shard in self.files if shard.split == split]
        for name in ("by_folder", "folder_sidecars"):
            vars(chosen).pop(name, None)
        return chosen

    @cached_property
    def by_folder(self) -> dict[str, list[ShardFile]]:
        found = defaultdict(list)
        for shard in self.files:
            found[paths.parent(shard.file.path)].append(shard)
        return dict(found)

    def gaps(self) -> list[str]:
        """A message for each folder given whole. Whoever names files or a glob may mean a part."""
        return [
            gap
            for folder, shards in sorted(self.by_folder.items())
            if self.source.holds_whole(folder)
            for gap in gaps_in(folder, shards, self.manifests[folder])
        ]

    @cached_property
    def folder_sidecars(self) -> dict[str, Sidecars]:
        found, read = {}, self.optional.read_sidecars
        for folder, shards in self.by_folder.items():
            try:
                labels, texts = read(shards) if read else Sidecars({}, {})
            except ForbiddenError:
                note(f"{folder} may not be listed, so any class names beside its shards are unread")
                labels, texts = {}, {}
            manifest = self.manifests[folder]
            found[folder] = Sidecars((manifest and manifest.labels) or labels, texts)
        return found

    def clash(self) -> str | None:
        """Where one number stands for two classes, if it does."""
        first: dict[int, tuple[str, str]] = {}
        for folder, sidecars in self.folder_sidecars.items():
            for number, name in sidecars.labels.items():
                known, home = first.setdefault(number, (name, folder))
                if known != name:
                    here, there = paths.shown(folder), paths.shown(home)
                    return f"label {number} is {known} in {there} but {name} in {here}"
        return None

    def sidecars(self) -> Sidecars:
        """Those of all the folders together. Class names that clash are no names."""
        first, *others = self.folder_sidecars.values()
        labels = {n: name for found in (first, *others) for n, name in found.labels.items()}
        if self.clash():
            return Sidecars({}, {})
        return Sidecars(labels, first.texts if labels == first.labels else {})

    def records(self, shard: ShardFile, *, whole: bool = False) -> Iterator[Item]:
        return list_records(self.container, shard, self._limit, whole=whole)

    def all_records(self, threads: int) -> Iterator[Item]:
        threads = 16 if self.files[0].file.is_remote else threads
        for start in range(0, len(self.files), 4 * threads):
            some = self.files[start : start + 4 * threads]
            for items in in_threads(lambda shard: list(self.records(shard)), some, threads):
                yield from items

    def companions(self) -> Iterator[str]:
        """The paths of the files that describe or index the shards."""
        for folder, manifest in self.manifests.items():
            yield from (f"{folder}/{name}" for name in (manifest.files if manifest else ()))
        yield from (f.path for f in self.source.files if paths.suffix(f.path) in INDEX_EXTENSIONS)

    def sample(self, seed: int = 0, most: int = _FOR_SIZES) -> tuple[list[Item], float]:
        """Items from all over the shards, in their order, and the likely number of records."""
        if self.optional.sample:
            items, total = self.optional.sample(self.files, seed, most)
        else:
            listed = in_threads(lambda shard: list(self.records(shard)), self.files)
            items = [item for items in listed for item in items]
            items, total = evenly(items, most), len(items)
        return items, min(total, len(self.files) * (self._limit or total))

    def adapt(self, schema: Schema) -> Schema:
        texts, layout = dict(self.sidecars().texts), self.layout()
        if layout:
            texts["layout.json"] = json.dumps(layout)
        return adapted(schema, texts, self._evidence)

    def layout(self) -> dict[str, str]:
        """The roles on which the manifests of all the folders agree."""
        first, *others = (found.layout if found else {} for found in self.manifests.values())
        return {k: role for k, role in first.items() if all(o.get(k) == role for o in others)}

    def _evidence(self) -> list[Features]:
        """The records that a schema may judge by. They depend on the input alone."""
        items, _ = self.sample(most=8 * _EVIDENCE)
        affordable = _EVIDENCE_BYTES * len(items) // max(1, sum(item.weight for item in items))
        found = []
        chosen = evenly(items, max(_LEAST_EVIDENCE, min(_EVIDENCE, affordable)))
        for record in self.container.read(chosen):
            with contextlib.suppress(DataError):  # it is named when its turn comes
                found += [record.features] if isinstance(record, Record) else []
        return found


def list_records(
    container: Container, shard: ShardFile, limit: int | None, *, whole: bool
) -> Iterator[Item]:
    items: Iterable[Item] = container.list_records(shard, whole=whole and limit is None)
    return islice(items, limit)


def evenly(items: Sequence[Item], count: int) -> list[Item]:
    if len(items) <= count:
        return list(items)
    # A fixed stride could keep step with classes that take turns.
    rng = random.Random(0)
    bounds = (index * len(items) // count for index in range(count + 1))
    return [items[rng.randrange(start, stop)] for start, stop in pairwise(bounds)]
