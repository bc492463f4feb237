"""The WebDataset container."""

import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from tfrecipes import DataError, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    FinishedDataset,
    ForeignRow,
    NewShard,
    Record,
    ShardFile,
    damage_error,
    read_ahead,
    sample_shards,
)
from tfrecipes_datasets.common import card
from tfrecipes_datasets.common.base import ClassLists, FieldContainer, SourceLayout
from tfrecipes_datasets.common.fields import Fields
from tfrecipes_datasets.common.values import features_of, values_of
from tfrecipes_datasets.webdataset import samples, writing
from tfrecipes_datasets.webdataset.tars import (
    BLOCK,
    Member,
    TarSpan,
    is_tfrecipes_shard,
    read_link,
    samples_in,
    scan,
    tars_in,
)

_FETCH_AGAIN = "fetch it again"


@dataclass(frozen=True)
class WebDatasetTars(FieldContainer):
    """WebDataset tars, with a dataset card and the indexes of timm and DALI."""

    suffix: ClassVar = ".tar"
    files_in: ClassVar = staticmethod(tars_in)
    padding: ClassVar = "a tar adds about 0.8 kB to each image, label and JSON"

    def detect(self, source: Input) -> bool:
        """Return whether the tars hold samples, and are not archives of class folders."""
        files = tars_in(source)
        return bool(files) and (
            any(map(is_tfrecipes_shard, files[:4])) or samples.classify_tars(files) != "files"
        )

    def fields_in(self, file: File) -> Fields | None:
        return head[0] if (head := _cached_head(file)) else None

    def rows_in(self, file: File) -> Iterator[ForeignRow]:
        return samples.rows_in(file)

    def classes_in(self, file: File) -> tuple[ClassLists, str | None]:
        lists = self.foreign.class_lists(file) if self.foreign else {}
        return lists, samples.label_key(self.layout.sampled_keys)

    def with_own_layout(self, side_files: Mapping[str, Sequence[File]]) -> "SourceMembers | None":
        return SourceMembers.of(self, side_files)

    def new_name(self, name: str) -> str:
        return re.sub(r"(?i)\.(tar\.gz|tgz)$", self.suffix, name)  # new tars are not compressed

    @property
    def stored_names(self) -> dict[str, str]:
        members = writing.extensions(self.fields)
        in_json = {one.name: f"json/{one.name.replace('.', '/')}" for one in self.fields}
        return {key: (in_json | members)[one.name] for one in self.fields for key in one.keys}

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        try:
            file, spans = _list_spans(shard.file, whole)
        except DataError as error:
            yield Item(shard.key, shard.file, split=shard.split, data=error)
            return
        for number, (_, _, start, end, fault) in enumerate(spans):
            damage = damage_error(shard.file, f"damaged tar: {fault}") if fault else None
            yield Item(f"{shard.key}#{number}", file, start, end - start, shard.split, None, damage)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_shards(self, shards, seed, most)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        fetched = read_ahead(items) if len(items) > 1 else items
        for item in fetched:
            try:
                yield item.data if isinstance(item.data, DataError) else self._read_record(item)
            except DataError as error:
                yield error

    def _read_record(self, item: Item) -> Record:
        """Return a sample as a record: exactly as it was if we wrote it, or else by its members."""
        data = item.read()
        key, members, parts = _parse_sample(data)
        if not (head := _cached_head(item.file)):
            if any(member.is_link for member in members):
                data = _with_links_as_files(item, data, members)
                key, members, parts = _parse_sample(data)
            return self._foreign_record(samples.row_of(key, parts), data)
        if members[-1].link != writing.checksum(parts):
            raise DataError("it fails its checksum", _FETCH_AGAIN)
        return Record(features=features_of(head[0], writing.values_in(head[0], dict(parts))))

    def _foreign_record(self, row: ForeignRow, data: bytes) -> Record:
        label = row.values.pop(samples.label_key(row.values), None) if self.layout.images else None
        return self.layout.record(row, label)

    def locate(self, item: Item) -> str:
        number = item.key.rpartition("#")[2]
        return item._replace(key=f"sample {number} at byte {item.offset:,}").where()

    def pack(self, record: Record) -> bytes:
        values = values_of(self.fields, record)
        highest = card.highest_class(self.fields, values)
        return writing.pack_sample(writing.members_of(self.fields, values), highest)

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
        info = {"_info.json": json.dumps({"splits": splits}, indent=2)}
        return {card.CARD: text} | ({} if card.OWNERS_CARD in dataset.sidecars else info)


class SourceMembers(SourceLayout, WebDatasetTars):
    """Rewrites other people's tars with the names and the order of their members."""

    def _foreign_record(self, row: ForeignRow, data: bytes) -> Record:
        return Record(features=self.layout.features(samples.with_all_json(row)), source=data)

    def pack(self, record: Record) -> bytes:
        """Return a sample's key, a zero byte, and its blocks. Unchanged members keep theirs."""
        key, members, parts = _parse_sample(record.source)
        row = samples.with_all_json(samples.row_of(key, parts))
        blocks = [key.encode("utf-8", "surrogateescape"), b"\0"]
        values = self.layout.refill(row, record.features)
        for member in members:
            old, new = row.values[member.extension], values[member.extension]
            if new is old or new == old:
                blocks.append(record.source[member.start : member.end])
                continue
            data = new if isinstance(new, bytes) else json.dumps(new, ensure_ascii=False).encode()
            blocks.append(_with_data(record.source, member, data))
        return b"".join(blocks)

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        copies, last_key = self.read_side_files(shard), None
        with open(path, "wb") as file:
            for key, _, blocks in (record.partition(b"\0") for record in records):
                if key == last_key:
                    message = f"two samples named {key.decode(errors='replace')} would become one"
                    raise DataError(message, "add output_schema=auto to number the samples anew")
                last_key = key
                file.write(blocks)
            file.write(bytes(writing.size_with_end(file.tell()) - file.tell()))
        return Assembled(path, copies)


@lru_cache(4096)
def _cached_head(file: File) -> tuple[Fields, int] | None:
    return writing.read_head(file) if is_tfrecipes_shard(file) else None


def _list_spans(file: File, whole: bool) -> tuple[File, list[TarSpan]]:
    """Return the file to read the samples from, and each sample or damaged stretch in it."""
    head = _cached_head(file) or _cached_head(file := file.inflated())
    if head and (indexed := writing.indexed_spans(file, head[1])):
        return file, [TarSpan("", [], start, end) for start, end in indexed]
    if whole and file.is_remote:
        file, _ = file.spilled("copy")
    with file.open() as stream:
        spans = scan(stream)
    if head and len(spans) < head[1] and not any(span.fault for span in spans):
        fault = f"it was written with {head[1]:,} samples, and has {len(spans):,}"
        spans.append(TarSpan("", [], file.size, file.size, fault))
    marked = (s.members[-1].link.startswith(writing.CHECKSUM_MARK) for s in spans if s.members)
    if spans and spans[0].fault and not head and any(marked):
        raise DataError("damaged tar: its list of fields cannot be read", _FETCH_AGAIN)
    return file, spans


def _with_data(blocks: bytes, member: Member, data: bytes) -> bytes:
    """Return the blocks of one member of a sample's `blocks`, as a file that holds `data`."""
    with tarfile.TarFile(fileobj=io.BytesIO(blocks[member.start :])) as archive:
        header: Any = archive.next()
    header.size = len(data)
    if member.is_link:
        header.type, header.linkname = tarfile.REGTYPE, ""
        header.pax_headers.pop("linkpath", None)
    return b"".join([header.tobuf(), data, bytes(-len(data) % BLOCK)])


def _with_links_as_files(item: Item, blocks: bytes, members: list[Member]) -> bytes:
    """Return a sample's blocks with a copy of each link's target, which a job may move or drop."""
    return b"".join(
        _with_data(blocks, member, read_link(item.file, member, item.offset))
        if member.is_link
        else blocks[member.start : member.end]
        for member in members
    )


def _parse_sample(data: bytes) -> tuple[str, list[Member], list[tuple[str, bytes]]]:
    """Return the key and the members in a sample's blocks, and each one's extension and bytes."""
    try:
        with tarfile.TarFile(fileobj=io.BytesIO(data)) as archive:
            ((key, members),) = samples_in(archive)
    except (tarfile.TarError, ValueError):
        members = []
    if not members or members[-1].end != len(data):
        raise DataError("damaged tar: a header is not as it was written", _FETCH_AGAIN)
    return key, members, [(m.extension, data[m.offset : m.offset + m.size]) for m in members]
