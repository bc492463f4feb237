"""Joins parts into a TFRecord file. Frames concatenate, so the first part just grows."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import google_crc32c

from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.contracts.file_formats import Assembled, NewShard, Part
from tfrecipes.storage.inflate import WINDOW_BITS

_BLOCK = 2**20


def assemble(parts: Sequence[Part], shard: NewShard) -> Assembled:
    compression = shard.compression
    if compression == "none":
        path, crc, blocks = parts[0].path, parts[0].crc32c, _blocks(parts[1:])
    else:
        path, crc, blocks = f"{parts[0].path}.z", 0, _compressed(_blocks(parts), compression)
    # Not "ab", which would begin an empty shard if an interruption had just removed the part.
    with open(path, "r+b" if compression == "none" else "wb") as file:
        file.seek(0, os.SEEK_END)
        for block in blocks:
            file.write(block)
            crc = google_crc32c.extend(crc, block)
    if compression == "zlib":  # no reader of indexes reads zlib
        return Assembled(path, {}, crc)
    sizes = list(chain.from_iterable(part.sizes for part in parts))
    return Assembled(path, {index.path_for(shard.name): index.render(sizes)}, crc)


def _blocks(parts: Sequence[Part]) -> Iterator[bytes]:
    """Blocks of one size wherever the parts were cut: a compressor's output can depend on it."""
    block = b""
    for part in parts:
        with open(part.path, "rb", buffering=0) as file:
            while more := file.read(_BLOCK - len(block)):
                block += more
                if len(block) == _BLOCK:
                    yield block
                    block = b""
        os.remove(part.path)
    yield block


def _compressed(blocks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=WINDOW_BITS[compression])
    yield from map(compressor.compress, blocks)
    yield compressor.flush()
