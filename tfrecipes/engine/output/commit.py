"""Changes an output folder so that a crash at any moment loses nothing.

A shard is committed by a rename, after its receipt. A change of many files is first written to a
journal, whose steps any later run can finish. Each step may be taken twice, and by several ranks.
"""

import os
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.text import some, to_bytes
from tfrecipes.contracts.file_formats import NewShard, Part
from tfrecipes.engine.hashing import digest_bytes
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import (
    OutputFolder,
    Receipt,
    crc32c_of,
    encode_json,
    labels_from_json,
)
from tfrecipes.engine.output.ledger import LedgerRow, ShardStats, encode_ledger
from tfrecipes.engine.output.locks import publishing_lock
from tfrecipes.model.manifest import JOURNALS, MANIFEST
from tfrecipes.storage import paths
from tfrecipes.storage.store import in_threads, store_for


class WrittenPart(NamedTuple):
    """A part that a worker has written, with its counts and ledger rows."""

    part: Part
    stats: ShardStats
    rows: list[LedgerRow]
    seconds: float


def commit_shard(job: Job, folder: OutputFolder, shard: Shard, parts: list[WrittenPart]) -> Receipt:
    """Assemble a shard from its parts, write its receipt and ledger, and then give it its name.

    Raises `Error` if another run has taken over the split, or a foreign file is in the way.
    """
    stats = ShardStats.sum(part.stats for part in parts)
    name = shard.name(job.settings.shard_name, stats.records)
    # Object stores have no locks, so check that no other run has taken over the split.
    state = folder.read_state(shard.split)
    if state is None or state.shards.get(shard.id) != shard.fingerprint:
        raise Error(f"another run has taken over {folder}", "give each job its own output")
    new = NewShard(name, shard.split, labels_from_json(state.labels), job.settings.compression)
    assembled = job.container.instance.assemble([written.part for written in parts], new)
    in_the_way = [n for n in (name, *assembled.side_files) if n != shard.id and folder.exists(n)]
    if in_the_way and not folder.read_receipt(shard.id):
        raise foreign_files_error(folder, in_the_way)
    with open(assembled.path, "rb") as file:
        crc = crc32c_of(file) if assembled.crc32c is None else f"{assembled.crc32c:08x}"
    receipt = Receipt(
        id=shard.id,
        name=name,
        split=shard.split,
        fingerprint=shard.fingerprint,
        bytes=os.path.getsize(assembled.path),
        crc32c=crc,
        stats=stats,
        side_files=list(assembled.side_files),
        summary=assembled.summary,
    )
    folder.write_receipt(receipt)
    for side_name, data in assembled.side_files.items():
        folder.write(side_name, data)
    folder.write(receipt.ledger, encode_ledger(chain.from_iterable(part.rows for part in parts)))
    store_for(folder.path).publish(assembled.path, folder.at(name))
    return save_upload_stamp(folder, receipt)


def save_upload_stamp(folder: OutputFolder, receipt: Receipt) -> Receipt:
    """Save an intact remote shard's file stamp in its receipt, so later checks need no read."""
    if not paths.is_url(folder.path):
        return receipt
    try:
        _, stamp = store_for(folder.path).stat(folder.at(receipt.name))
    except FileNotFoundError:  # another rank has published it already
        return receipt
    receipt = replace(receipt, stamp=stamp)
    folder.write_receipt(receipt)
    return receipt


def foreign_files_error(folder: OutputFolder, names: list[str]) -> ConfigError:
    """Return the error for files that the job would replace, but tfrecipes did not write."""
    return ConfigError(
        f"{folder} already holds {some(names, 3)}, which tfrecipes did not write",
        "move that away, or choose another output: such files are never replaced",
    )


class Journal(NamedTuple):
    """The removals, moves and writes that publish a dataset. Paths are relative to its folder."""

    removes: list[str]
    moves: list[str]  # from the stage
    writes: dict[str, str]


def apply_journal(folder: OutputFolder, journal: Journal) -> None:
    """Store a journal, apply its steps, and remove it."""
    data = encode_json(journal._asdict())
    name = f"{JOURNALS}/{digest_bytes(data)}.json"
    folder.write(name, data)
    _apply_steps(folder, journal)
    folder.remove(name)


def finish_journals(folder: OutputFolder) -> bool:
    """Apply the journals that interrupted runs left, and return whether there were any."""
    if not folder.sizes(JOURNALS):
        return False
    with publishing_lock(folder.path):
        for name in sorted(folder.sizes(JOURNALS)):
            if data := folder.read_json(f"{JOURNALS}/{name}"):
                _apply_steps(folder, Journal(data["removes"], data["moves"], data["writes"]))
                folder.remove(f"{JOURNALS}/{name}")
    return True


def _apply_steps(folder: OutputFolder, journal: Journal) -> None:
    def move(name: str) -> None:
        store_for(folder.path).move(folder.stage.at(name), folder.at(name))

    # The manifest goes first and comes back last, so that it is never seen beside other shards.
    folder.remove(MANIFEST)
    in_threads(folder.remove, journal.removes, folder.threads)
    in_threads(move, journal.moves, folder.threads)
    for name in sorted(journal.writes, key=lambda name: name == MANIFEST):
        if folder.read(name) != (data := to_bytes(journal.writes[name])):
            folder.write(name, data)
