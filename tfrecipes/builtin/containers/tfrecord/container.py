"""The TFRecord container."""

import os
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import google_crc32c

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import NON_TFRECORD_EXTENSIONS
from tfrecipes.builtin.containers.helpers import read_sidecars
from tfrecipes.builtin.containers.packages import guess_container
from tfrecipes.builtin.containers.tfrecord import files, framing
from tfrecipes.builtin.containers.tfrecord.sampling import sample_records
from tfrecipes.builtin.tfds_metadata import tfds_files
from tfrecipes.contracts.file_formats import (
    Assembled,
    FinishedDataset,
    NewShard,
    Part,
    ShardFile,
    Sidecars,
)
from tfrecipes.model.records.example import Record
from tfrecipes.storage.checksum_file import ChecksumFile
from tfrecipes.storage.inflate import WINDOW_BITS
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item, read_ahead

_BLOCK = 2**20
_FORMAT_WARNINGS = {
    "avif": "TensorFlow, TFDS and DALI cannot decode AVIF; tfrecipes.Dataset and Pillow can",
    "webp": "WebP needs a recent TensorFlow, and decode_image(..., expand_animations=False); "
    "TFDS gives its bytes undecoded",
}
_COMPRESSION_WARNINGS = {
    "gzip": "TFDS and DALI cannot read gzip shards, and tf.data needs compression_type='GZIP'",
    "zlib": "TFDS, DALI and the tfrecord package cannot read zlib shards, "
    "and tf.data needs compression_type='ZLIB'",
}


@dataclass(frozen=True)
class TFRecord:
    """TFRecord files, with indexes for DALI and metadata for TFDS."""

    compressions: ClassVar = ("none", "gzip", "zlib")

    def detect(self, source: Input) -> bool:
        if source.suffixes.keys() <= NON_TFRECORD_EXTENSIONS:  # spares a pass over the files
            return False
        alone = len(source.files) == 1
        first = next((f for f in source.files if files.is_record_file(f, search=alone)), None)
        # Other containers number their shards in the same way.
        return first is not None and guess_container(first) is None

    def find_shards(self, source: Input) -> list[ShardFile]:
        return files.find_record_files(source)

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterable[Item]:
        return files.list_records(shard, whole=whole)

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_records(shards, seed, most)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        fetched = read_ahead(items) if len(items) > 1 else items
        for item in fetched:
            try:
                yield Record(files.read_record(item))
            except DataError as error:
                yield error

    def locate(self, item: Item) -> str:
        return files.locate_record(item)

    def compression_of(self, shard: ShardFile) -> str:
        return files.detect_compression(shard.file)

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        return read_sidecars(shards)

    def pack(self, record: Record) -> bytes:
        return framing.frame(record.payload)

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        """Join the parts into one shard file, and build its index."""
        if shard.compression != "none":
            return self.assemble_stream(_consume_parts(parts), shard, f"{parts[0].path}.z")
        # Frames concatenate, so the others are appended to the first.
        path, crc = parts[0].path, parts[0].crc32c
        # "ab" would begin an empty shard if an interruption had just removed the part.
        with open(path, "r+b", 2**16) as file:
            file.seek(0, os.SEEK_END)
            for frame in _consume_parts(parts[1:]):
                file.write(frame)
                crc = google_crc32c.extend(crc, frame)
        sizes = list(chain.from_iterable(part.sizes for part in parts))
        return Assembled(path, _index(shard, sizes), crc)

    def assemble_stream(self, records: Iterator[bytes], shard: NewShard, path: str) -> Assembled:
        """Write frames to a shard file, and build its index."""
        sizes = array("q")

        def frames() -> Iterator[bytes]:
            for frame in records:
                sizes.append(len(frame))
                yield frame

        is_plain = shard.compression == "none"
        with ChecksumFile(path) as file:
            file.writelines(frames() if is_plain else _compressed(frames(), shard.compression))
        return Assembled(path, _index(shard, sizes), file.crc32c)

    def describe(self, dataset: FinishedDataset) -> Mapping[str, str]:
        plain = all(config["compression"] == "none" for config in dataset.configs)
        return tfds_files(dataset, "tfrecord", framing.OVERHEAD) if plain else {}

    def warnings(self, settings: Mapping[str, Any], kept_names: Sequence[str]) -> Iterator[str]:
        compression = settings["compression"]
        applicable = (
            _FORMAT_WARNINGS.get(settings["format"]),
            _COMPRESSION_WARNINGS.get(compression),
        )
        yield from filter(None, applicable)
        misnamed = [name for name in kept_names if name.endswith(".gz")]
        if misnamed and compression != "gzip":
            yield f"{misnamed[0]} keeps its name, but is gzip only with compression=gzip"


def _index(shard: NewShard, sizes: Sequence[int]) -> dict[str, bytes]:
    """Return a shard's index as a side file, given the size of each frame."""
    if shard.compression == "zlib":  # no reader of indexes reads zlib
        return {}
    return {files.index_path(shard.name): files.format_index(sizes)}


def _consume_parts(parts: Sequence[Part]) -> Iterator[bytes]:
    """Yield the parts' frames, and delete each part once it is read."""
    for part in parts:
        yield from part.records()
        os.remove(part.path)


def _in_blocks(frames: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the frames' bytes in blocks of one size, and then the rest."""
    pending = bytearray()
    for frame in frames:
        pending += frame
        while len(pending) >= _BLOCK:
            yield bytes(memoryview(pending)[:_BLOCK])
            del pending[:_BLOCK]
    yield bytes(pending)


def _compressed(frames: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """Yield the compressed frames. The result may depend on the size of the blocks fed in."""
    compressor = zlib.compressobj(wbits=WINDOW_BITS[compression])
    yield from map(compressor.compress, _in_blocks(frames))
    yield compressor.flush()
