"""Changes an output folder so that a crash at any moment loses nothing.

A shard is committed by a rename, after its receipt. A change of many files is first written to a
journal, whose steps any later run can finish. Each step may be taken twice, and by several ranks.
"""

import os
from dataclasses import replace
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.hashing import digest_bytes
from tfrecipes.base.text import first_few, to_bytes
from tfrecipes.engine.item_table import Shard
from tfrecipes.engine.output.folder import (
    OutputFolder,
    Receipt,
    encode_json,
)
from tfrecipes.engine.output.ledger import ShardStats
from tfrecipes.engine.output.locks import publishing_lock
from tfrecipes.model.manifest import JOURNALS, MANIFEST
from tfrecipes.storage import paths
from tfrecipes.storage.store import in_threads, store_for


class AssembledShard(NamedTuple):
    """A complete shard in a scratch file, with all that is stored beside it."""

    name: str
    path: str
    crc32c: str
    side_files: dict[str, bytes]
    summary: str
    stats: ShardStats
    ledger: bytes


def commit_shard(folder: OutputFolder, shard: Shard, assembled: AssembledShard) -> Receipt:
    """Write a shard's receipt, side files and ledger, and then sync it and give it its name.

    Raises `Error` if another run has taken over the split, or a foreign file is in the way.
    """
    name = assembled.name
    # Object stores have no locks, so check that no other run has taken over the split.
    state = folder.read_state(shard.split)
    if state is None or state.shards.get(shard.id) != shard.fingerprint:
        raise Error(f"another run has taken over {folder}", "give each job its own output")
    in_the_way = [n for n in (name, *assembled.side_files) if n != shard.id and folder.exists(n)]
    if in_the_way and not folder.read_receipt(shard.id):
        raise foreign_files_error(folder, in_the_way)
    receipt = Receipt(
        id=shard.id,
        name=name,
        split=shard.split,
        fingerprint=shard.fingerprint,
        bytes=os.path.getsize(assembled.path),
        crc32c=assembled.crc32c,
        stats=assembled.stats,
        side_files=list(assembled.side_files),
        summary=assembled.summary,
    )
    folder.write_receipt(receipt)
    for side_name, data in assembled.side_files.items():
        folder.write(side_name, data)
    folder.write(receipt.ledger, assembled.ledger)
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
        f"{folder} already holds {first_few(names, 3)}, which tfrecipes did not write",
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
