"""Makes a shard's file in a worker: straight from its items, or from parts."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain

from tfrecipes.base.errors import Error
from tfrecipes.contracts.file_formats import Assembled, NewShard
from tfrecipes.engine.execution.items import converter_for
from tfrecipes.engine.execution.tasks import ProgressFile
from tfrecipes.engine.item_table import Shard, Work
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import AssembledShard
from tfrecipes.engine.output.folder import crc32c_of
from tfrecipes.engine.output.ledger import LedgerRow, ShardStats, encode_ledger
from tfrecipes.engine.parts import PackedRecords, WrittenPart, write_part


def streamed_path(folder: str) -> str:
    """Return the file that `write_whole_shard` streams into, given its scratch folder."""
    return os.path.join(folder, "shard")


def write_whole_shard(
    pickled: bytes,
    shard: Shard,
    work: Work,
    folder: str,
    progress: ProgressFile | None,
    isolated: bool,
) -> AssembledShard:
    """Convert all the items of a shard, and write its file into the scratch folder `folder`."""
    converter = converter_for(pickled)
    job, template = converter.job, converter.job.settings.shard_name
    assemble_stream = job.container.optional.assemble_stream
    # A container may store the shard's name, so a name that holds the count must wait for it.
    if not assemble_stream or shard.name(template, 0) != shard.name(template, 1):
        part = write_part(pickled, work, folder, isolated, progress)
        return assemble_parts(pickled, shard, [part], isolated)
    records, new = PackedRecords(pickled, work, isolated, progress), _new_shard(job, shard, 0)
    with converter.active(), closing(records.convert()) as stream:
        assembled = assemble_stream(stream, new, streamed_path(folder))
        _check_exhausted(job, stream)
    return _finish(new, assembled, records.stats, records.rows)


def assemble_parts(
    pickled: bytes, shard: Shard, parts: Sequence[WrittenPart], isolated: bool
) -> AssembledShard:
    """Write a shard's file from its parts, which the container may change or delete."""
    converter = converter_for(pickled)
    stats = ShardStats.sum(part.stats for part in parts)
    new = _new_shard(converter.job, shard, stats.records)
    with converter.active():
        assembled = converter.job.container.instance.assemble([p.part for p in parts], new)
    return _finish(new, assembled, stats, list(chain.from_iterable(p.rows for p in parts)))


def _new_shard(job: Job, shard: Shard, records: int) -> NewShard:
    name, labels = shard.name(job.settings.shard_name, records), job.classes.output
    return NewShard(name, shard.split, dict(sorted(labels.items())), job.settings.compression)


def _check_exhausted(job: Job, stream: Iterator[bytes]) -> None:
    if next(stream, None) is not None:
        raise Error(f"{job.container} finished a shard without taking all of its records")


def _finish(
    new: NewShard, assembled: Assembled, stats: ShardStats, rows: list[LedgerRow]
) -> AssembledShard:
    """Return the shard with its checksum and its ledger, which leaves a commit nothing but I/O."""
    with open(assembled.path, "rb") as file:
        crc = crc32c_of(file) if assembled.crc32c is None else f"{assembled.crc32c:08x}"
    side_files = dict(assembled.side_files)
    return AssembledShard(
        new.name, assembled.path, crc, side_files, assembled.summary, stats, encode_ledger(rows)
    )
