import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from tfrecipes import DataError, Error, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    FinishedDataset,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    read_sidecars,
    sample_shards,
    tfds_files,
)
from tfrecipes_arrayrecord import files

_NAME = re.compile(r"\.array_?record(-\d+(-of-\d+)?)?$", re.IGNORECASE)
_BLOCK = 2**16  # every file is a whole number of these
_BATCH_BYTES = 2**23


@dataclass(frozen=True)
class ArrayRecord:
    """ArrayRecord files of Examples, for Grain, with metadata for TFDS."""

    suffix: ClassVar = ".array_record"
    padding: ClassVar = "ArrayRecord adds about 100 kB to each shard"
    libraries: ClassVar = ("array-record",)

    def detect(self, source: Input) -> bool:
        """Shards have such an ending, or none. That spares a pass over a million photos."""
        is_likely = any(not own or "record" in own or own == ".riegeli" for own in source.suffixes)
        return is_likely and any(map(_is_shard, source.files))

    def find_shards(self, source: Input) -> list[ShardFile]:
        # part-7 is a shard if part-6 is, even if it is empty or ruined.
        families = {_without_numbers(file) for file in source.files if _is_shard(file)}
        found = [file for file in source.files if _without_numbers(file) in families]
        stated = {home: _tfds_splits(home) for home in {posixpath.dirname(f.path) for f in found}}

        def split_of(file: File) -> str:
            splits = stated[posixpath.dirname(file.path)]
            named = (s for s in splits if re.search(rf"(^|-){re.escape(s)}(\.|-\d)", file.name))
            return max(named, key=len, default=None) or source.split_of(file)

        return [ShardFile(file, source.relative(file), split_of(file)) for file in found]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        """The library tells no offsets, so an item's is its number, and its size the mean."""
        try:
            file = shard.file.spilled("copy")[0] if shard.file.is_remote else shard.file
            count = files.Reader(file).count
        except DataError as error:
            yield Item(shard.key, shard.file, split=shard.split, data=error)
            return
        for number in range(count):
            yield Item(f"{shard.key}#{number}", file, number, file.size // count, shard.split)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_shards(self, shards, seed, most)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for file, run in groupby(items, lambda item: item.file):
            for found in _payloads(file, list(run)):
                yield found if isinstance(found, DataError) else Record(found)

    def locate(self, item: Item) -> str:
        return item._replace(key=f"record {item.offset}").where()

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        return read_sidecars(shards)

    def pack(self, record: Record) -> bytes:
        return record.payload

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        path = f"{parts[0].path}.array_record"
        files.write(path, (record for part in parts for record in part.records()))
        return Assembled(path, summary=str(sum(sum(part.sizes) for part in parts)))

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        payloads = [shard._replace(bytes=int(shard.summary)) for shard in dataset.shards]
        return tfds_files(dataset._replace(shards=payloads), "array_record", 0)


def _is_shard(file: File) -> bool:
    if _NAME.search(file.name):
        return True
    fits = file.size > 0 and file.size % _BLOCK == 0
    return fits and file.read(0, len(files.SIGNATURE)) == files.SIGNATURE


def _without_numbers(file: File) -> str:
    return re.sub(r"\d+", "0", file.path)


def _tfds_splits(folder: str) -> list[str]:
    try:
        info = json.loads(File.at(f"{folder}/dataset_info.json").read())
        return [str(split["name"]) for split in info["splits"]]
    except (Error, ValueError, LookupError, TypeError):
        return []


def _payloads(file: File, items: list[Item]) -> Iterator[bytes | DataError]:
    done = 0
    try:
        reader = files.Reader(file) if len(items) > 1 else files.kept_reader(file, os.getpid())
        step = max(1, _BATCH_BYTES // max(1, items[0].weight))
        while done < len(items):
            yield from reader.read([item.offset for item in items[done : done + step]])
            done += step
    except DataError as error:
        yield from [error] * (len(items) - done)
