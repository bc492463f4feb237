"""The ArrayRecord container, over a library that takes only local paths and fails quietly."""

import errno
import json
import os
import posixpath
import re
import struct
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, BinaryIO, ClassVar, NamedTuple

from tfrecipes import DataError, Error, File, Input, Item
from tfrecipes.containers import (
    Assembled,
    FinishedDataset,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    check_record_size,
    read_sidecars,
    sample_shards,
    tfds_files,
)

_NAME = re.compile(r"\.array_?record(-\d+(-of-\d+)?)?$", re.IGNORECASE)
_SIGNATURE = b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f"
# Grain wants groups of one, and encoded images gain nothing from compression.
_WRITER_OPTIONS = "group_size:1,uncompressed,max_parallelism:1"
_READER_OPTIONS = "readahead_buffer_size:0,max_parallelism:0"  # no threads, so it survives a fork
_BATCH_BYTES = 2**23

# A file is a run of Riegeli chunks, interrupted at each block's start by a block header.
_BLOCK, _BLOCK_HEADER = 2**16, 24
_CHUNK_HEADER = struct.Struct("<8xQ8xB7sQB")  # size, type, records, decoded size, compression
_SMALL_CHUNK, _SMALL_RATIO = 2**20, 64  # a chunk within both is checked after it is decoded


@dataclass(frozen=True)
class ArrayRecord:
    """ArrayRecord files of Examples, for Grain, with metadata for TFDS."""

    suffix: ClassVar = ".array_record"
    padding: ClassVar = "ArrayRecord adds about 100 kB to each shard"
    libraries: ClassVar = ("array-record",)

    def detect(self, source: Input) -> bool:
        """Return whether any file is a shard. The extensions rule out a folder of images first."""
        is_likely = any(s in ("", ".riegeli") or "record" in s for s in source.suffixes)
        return is_likely and any(map(_is_shard, source.files))

    def find_shards(self, source: Input) -> list[ShardFile]:
        # part-7 is a shard if part-6 is, even if it is empty or corrupt.
        families = {_path_pattern(file) for file in source.files if _is_shard(file)}
        files = [file for file in source.files if _path_pattern(file) in families]
        tfds_splits = {
            folder: _tfds_splits(folder) for folder in {posixpath.dirname(f.path) for f in files}
        }

        def split_of(file: File) -> str:
            splits = tfds_splits[posixpath.dirname(file.path)]
            in_name = (s for s in splits if re.search(rf"(^|-){re.escape(s)}(\.|-\d)", file.name))
            return max(in_name, key=len, default=None) or source.split_of(file)

        return [ShardFile(file, source.relative(file), split_of(file)) for file in files]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterator[Item]:
        """Yield an item for each record, with its number as offset and the mean size as size."""
        try:
            file = shard.file.spilled("copy")[0] if shard.file.is_remote else shard.file
            count = _Reader(file).count
        except DataError as error:
            yield Item(shard.key, shard.file, split=shard.split, data=error)
            return
        for number in range(count):
            yield Item(f"{shard.key}#{number}", file, number, file.size // count, shard.split)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_shards(self, shards, seed, most)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for file, run in groupby(items, lambda item: item.file):
            for payload in _read_payloads(file, [item.offset for item in run]):
                yield payload if isinstance(payload, DataError) else Record(payload)

    def locate(self, item: Item) -> str:
        return item._replace(key=f"record {item.offset}").where()

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        return read_sidecars(shards)

    def pack(self, record: Record) -> bytes:
        return record.payload

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        records = (record for part in parts for record in part.records())
        return self.assemble_stream(records, shard, parts[0].path + self.suffix)

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        return Assembled(path, summary=str(_write(path, records)))

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        payloads = [shard._replace(bytes=int(shard.summary)) for shard in dataset.shards]
        return tfds_files(dataset._replace(shards=payloads), "array_record", 0)


def _is_shard(file: File) -> bool:
    if _NAME.search(file.name):
        return True
    fits = file.size > 0 and file.size % _BLOCK == 0
    return fits and file.read(0, len(_SIGNATURE)) == _SIGNATURE


def _path_pattern(file: File) -> str:
    return re.sub(r"\d+", "0", file.path)


def _tfds_splits(folder: str) -> list[str]:
    """Return the split names in a folder's dataset_info.json, or [] if it has none."""
    try:
        info = json.loads(File.at(f"{folder}/dataset_info.json").read())
        return [str(split["name"]) for split in info["splits"]]
    except (Error, ValueError, LookupError, TypeError):
        return []


def _read_payloads(file: File, numbers: list[int]) -> Iterator[bytes | DataError]:
    """Yield the payload, or the `DataError`, of each of the numbered records in a file."""
    done = 0
    try:
        reader = _Reader(file) if len(numbers) > 1 else _cached_reader(file, os.getpid())
        for payload in reader.read_within_limits(numbers):
            yield payload
            done += 1
    except DataError as error:
        yield from [error] * (len(numbers) - done)


def _write(path: str, records: Iterable[bytes]) -> int:
    """Write records to a file, and return their total size. A failure raises `OSError`."""
    from array_record.python.array_record_module import ArrayRecordWriter

    size = 0
    try:
        writer = ArrayRecordWriter(os.fsencode(path), _WRITER_OPTIONS)
        for record in records:
            writer.write(record)
            size += len(record)
        writer.close()
        return size
    except RuntimeError as error:
        # The library gives neither a code nor a type of its own, only the system's message.
        codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        code = next((code for code in codes if os.strerror(code) in str(error)), errno.EIO)
        raise OSError(code, str(error), path) from error


class _Reader:
    """Reads records by number from an ArrayRecord file that is local or has a local copy."""

    def __init__(self, file: File) -> None:
        self._file, self._lock = file, threading.Lock()
        self._reader = self._open()
        self.count: int = self._reader.num_records()
        self._mean_size = file.size // max(1, self.count)

    def _open(self) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        file = self._file
        if file.read(0, len(_SIGNATURE)) != _SIGNATURE:
            raise DataError("not an ArrayRecord file, or corrupt from its first byte")
        try:
            path = os.fsencode(file.spill.path if file.spill else file.path)
            reader = ArrayRecordReader(path, _READER_OPTIONS, file_reader_buffer_size=2**15)
            if reader.ok():
                return reader
        except RuntimeError:
            pass
        raise DataError("truncated, or the index at its end is damaged", "fetch it again")

    def read_within_limits(self, numbers: list[int]) -> Iterator[bytes | DataError]:
        """Yield each record's payload, or its error, reading a few megabytes at a time."""
        chunks = _large_chunks(self._file, _size_error(self._file.size) is None)
        batch: list[int] = []
        batch_bytes = 0
        for number in numbers:
            chunk = _chunk_holding(chunks, number)
            error = _size_error(chunk.size, chunk.records, chunk.stored) if chunk else None
            if error or batch_bytes > _BATCH_BYTES:
                yield from self._read(batch)
                batch, batch_bytes = [], 0
            if error:
                yield error
            else:
                batch.append(number)
                batch_bytes += chunk.size // chunk.records if chunk else self._mean_size
        yield from self._read(batch)

    def _read(self, numbers: Sequence[int]) -> Sequence[bytes | DataError]:
        """Read a batch of records. If it fails, read them singly to find the damaged ones."""
        if not numbers:
            return []
        with self._lock:
            try:
                return [_size_error(len(data)) or data for data in self._reader.read(numbers)]
            except (RuntimeError, UnicodeDecodeError) as error:
                fault = DataError(f"it is damaged: {str(error).partition(';')[0]}")
                self._reader = self._open()  # a reader is unusable after an error
        if len(numbers) == 1:
            return [fault]
        return [result for number in numbers for result in self._read([number])]


@lru_cache(64)
def _cached_reader(file: File, process: int) -> _Reader:
    """Return a reader cached by file and process id: opening costs more than reading a record."""
    return _Reader(file)


# The library cannot say how large a record is without decoding it, but the chunks' headers do.


class _Chunk(NamedTuple):
    """A Riegeli chunk: records that are compressed and decoded together."""

    first: int  # the number of its first record
    records: int
    stored: int  # bytes in the file
    size: int  # bytes when decoded


@lru_cache(4096)
def _large_chunks(file: File, file_fits: bool) -> list[_Chunk]:
    """Return the chunks that are large, or highly compressed.

    `file_fits` says that the whole file is within `max_record_size`. If it is not compressed
    either, no record can be too large, and the headers are left unread.
    """
    chunks, first, offset = [], 0, 0
    with file.open() as stream:
        while header := _read_chunk_header(stream, offset):
            stored, kind, count, size, compression = _CHUNK_HEADER.unpack(header)
            records = int.from_bytes(count, "little")
            if file_fits and not first and kind == ord("r") and not compression:
                return []
            if records and size > min(_SMALL_CHUNK, _SMALL_RATIO * stored):
                chunks.append(_Chunk(first, records, stored, size))
            first, offset = first + records, _next_chunk(offset, stored, records)
            if offset >= file.size:
                break
    return chunks


def _read_chunk_header(stream: BinaryIO, offset: int) -> bytes | None:
    """Return a chunk's header and the first byte of its data, or None at the end of the file."""
    stream.seek(offset)
    data, in_block = stream.read(_CHUNK_HEADER.size + _BLOCK_HEADER), -offset % _BLOCK
    header = (data[:in_block] + data[in_block + _BLOCK_HEADER :])[: _CHUNK_HEADER.size]
    return header if len(header) == _CHUNK_HEADER.size else None


def _next_chunk(offset: int, stored: int, records: int) -> int:
    """Return the next chunk's offset, allowing for block headers and Riegeli's padding."""
    usable, length = _BLOCK - _BLOCK_HEADER, _CHUNK_HEADER.size - 1 + stored
    block_headers = (length + (offset + usable - 1) % _BLOCK) // usable
    padded = offset + records
    padded += max(0, -padded % _BLOCK - usable + 1)
    return max(offset + length + block_headers * _BLOCK_HEADER, padded)


def _chunk_holding(chunks: list[_Chunk], number: int) -> _Chunk | None:
    position = bisect_right(chunks, number, key=lambda chunk: chunk.first)
    chunk = chunks[position - 1] if position else None
    return chunk if chunk and number < chunk.first + chunk.records else None


def _size_error(size: int, records: int = 1, stored: int | None = None) -> DataError | None:
    """Return the error that `check_record_size` raises for this size, or None."""
    try:
        check_record_size(size, records=records, stored=stored)
    except DataError as error:
        return error
    return None
