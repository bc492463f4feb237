"""The WebDataset container."""

import io
import json
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar, Self

from tfrecipes import DataError, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    FinishedDataset,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    read_ahead,
    read_sidecars,
    sample_shards,
)
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.fields import Fields, choose_fields
from tfrecipes_datasets.common.values import features_of, values_of, with_layout
from tfrecipes_datasets.foreign import BoxSpec, as_record
from tfrecipes_datasets.webdataset import writing
from tfrecipes_datasets.webdataset.reader import WebDataset, is_typical, labels_of
from tfrecipes_datasets.webdataset.tars import Run, is_own, samples_in, scan, tars_in

_FETCH_AGAIN = "fetch it again"


@dataclass(frozen=True)
class WebDatasetTars:
    """WebDataset tars, with a dataset card and the indexes of timm and DALI."""

    fields: Fields = field(default=(), init=False)

    suffix: ClassVar = ".tar"
    padding: ClassVar = "a tar adds about 0.8 kB to each image, label and JSON"

    def detect(self, source: Input) -> bool:
        """Return whether the tars hold samples, and are not archives of class folders."""
        return any(is_own(file) or is_typical(file) for file in tars_in(source)[:4])

    def find_shards(self, source: Input) -> list[ShardFile]:
        files = tars_in(source)
        splits = card.splits_of(source, files)
        return [ShardFile(f, source.relative(f), s) for f, s in zip(files, splits, strict=True)]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        try:
            file, runs = _list_runs(shard.file, whole)
        except DataError as error:
            yield Item(shard.key, shard.file, split=shard.split, data=error)
            return
        for number, (_, _, start, end, fault) in enumerate(runs):
            damage = DataError(f"damaged tar: {fault}", _FETCH_AGAIN) if fault else None
            yield Item(f"{shard.key}#{number}", file, start, end - start, shard.split, None, damage)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_shards(self, shards, seed, most)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for item in read_ahead(items) if len(items) > 1 else items:
            try:
                yield item.data if isinstance(item.data, DataError) else _read_record(item)
            except DataError as error:
                yield error

    def locate(self, item: Item) -> str:
        number = item.key.rpartition("#")[2]
        return item._replace(key=f"sample {number} at byte {item.offset:,}").where()

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        sidecars = read_sidecars(shards)
        for shard in shards:
            with suppress(DataError):
                head = _cached_head(shard.file)
                labels = sidecars.labels or labels_of(
                    shard.file, None if head else _cached_box_spec(shard.file)
                )
                return with_layout(sidecars._replace(labels=labels), head[0] if head else None)
        return sidecars

    def with_records(self, records: Iterable[Record]) -> Self:
        fitted = type(self)()
        object.__setattr__(fitted, "fields", choose_fields(records))
        return fitted

    def pack(self, record: Record) -> bytes:
        values = values_of(self.fields, record)
        highest = card.highest_class(self.fields, values)
        return writing.pack_sample(writing.members_of(self.fields, values), highest)

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        records = (record for part in parts for record in part.records())
        return self.assemble_stream(records, shard, parts[0].path + self.suffix)

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        return writing.write(path, shard.name, self.fields, records)

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        shards = dataset.shards
        splits = {}
        for split in dict.fromkeys(shard.split for shard in shards):
            lengths = {shard.name: shard.records for shard in shards if shard.split == split}
            splits[split] = {
                "name": split,
                "num_samples": sum(lengths.values()),
                "filenames": list(lengths),
                "shard_lengths": list(lengths.values()),
            }
        text = card.write_card(dataset, writing.card_features)
        return {card.CARD: text, "_info.json": json.dumps({"splits": splits}, indent=2)}


@lru_cache(4096)
def _cached_head(file: File) -> tuple[Fields, int] | None:
    return writing.read_head(file) if is_own(file) else None


@lru_cache(4096)
def _cached_box_spec(file: File) -> BoxSpec | None:
    return WebDataset().box_spec_of(file)


def _list_runs(file: File, whole: bool) -> tuple[File, list[Run]]:
    """Return the file to read the samples from, and each sample or damaged stretch in it."""
    file = file.inflated()
    head = _cached_head(file)
    if head and (spans := writing.indexed_spans(file, head[1])):
        return file, [Run("", [], start, end) for start, end in spans]
    if whole and file.is_remote:
        file, _ = file.spilled("copy")
    with file.open() as stream:
        runs = scan(stream)
    if head and len(runs) < head[1] and not any(run.fault for run in runs):
        fault = f"it was written with {head[1]:,} samples, and has {len(runs):,}"
        runs.append(Run("", [], file.size, file.size, fault))
    marked = (r.members[-1].link.startswith(writing.CHECKSUM_MARK) for r in runs if r.members)
    if runs and runs[0].fault and not head and any(marked):
        raise DataError("damaged tar: its list of fields cannot be read", _FETCH_AGAIN)
    return file, runs


def _read_record(item: Item) -> Record:
    """Return a sample as a record: exactly as it was if we wrote it, or else by its members."""
    data = item.read()
    try:
        with tarfile.TarFile(fileobj=io.BytesIO(data)) as archive:
            ((key, members),) = samples_in(archive)
    except (tarfile.TarError, ValueError):
        members = []
    if not members or members[-1].end != len(data):
        raise DataError("damaged tar: a header is not as it was written", _FETCH_AGAIN)
    parts = [(m.extension, data[m.offset : m.offset + m.size]) for m in members]
    if not (head := _cached_head(item.file)):
        return as_record(WebDataset().sample_of(key, parts), _cached_box_spec(item.file))
    if members[-1].link != writing.checksum(parts):
        raise DataError("it fails its checksum", _FETCH_AGAIN)
    return Record(features=features_of(head[0], writing.values_in(head[0], dict(parts))))
