"""Joins the parts of a shard, and gives it its name only when it is whole."""

import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

import google_crc32c

from tfrecipes.base.errors import Error
from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.engine.execution.parts import Part
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.resume import not_ours
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning.plan import Shard
from tfrecipes.storage.inflate import WINDOW_BITS
from tfrecipes.storage.store import store_for

_BLOCK = 2**20


def commit(job: Job, folder: OutputFolder, shard: Shard, parts: list[Part]) -> Receipt:
    compression, store = job.settings.compression, store_for(folder.path)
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
    tally = Tally.sum(part.tally for part in parts)
    name = shard.name(job.settings.shard_name, tally.records)

    # Object stores have no locks, so a run that has been displaced finds out here.
    owner = folder.split(shard.split)
    if owner is None or owner.shards.get(shard.id) != shard.fingerprint:
        raise Error(f"another run has taken over {folder}", "give each job its own output")
    if name != shard.id and store.exists(folder.at(name)) and not folder.receipt(shard.id):
        raise not_ours(folder, [name])

    size = os.path.getsize(path)
    receipt = Receipt(
        shard.id,
        name,
        shard.split,
        shard.fingerprint,
        size,
        f"{crc:08x}",
        tally,
        list(job.settings.limits),
    )
    if compression != "zlib":  # no reader of indexes reads zlib
        folder.write(index.path_for(name), index.render(list(chain(*(p.sizes for p in parts)))))
    folder.save_receipt(receipt)
    store.publish(path, folder.at(name))
    return receipt


def _blocks(parts: list[Part]) -> Iterator[bytes]:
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
