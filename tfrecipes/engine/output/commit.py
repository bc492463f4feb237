"""Has the container join the parts of a shard, and gives it its name only when it is whole."""

import os
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, Error
from tfrecipes.base.text import some
from tfrecipes.contracts.file_formats import NewShard, Part
from tfrecipes.engine.job import Job
from tfrecipes.engine.output import ledger
from tfrecipes.engine.output.folder import OutputFolder, Receipt, crc32c_of
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.storage import paths
from tfrecipes.storage.store import store_for


class WrittenPart(NamedTuple):
    """A part that a worker has written, with its counts and ledger rows."""

    part: Part
    tally: Tally
    entries: list[ledger.Entry]
    seconds: float


def commit(job: Job, folder: OutputFolder, shard: Shard, parts: list[WrittenPart]) -> Receipt:
    tally = Tally.sum(part.tally for part in parts)
    name = shard.name(job.settings.shard_name, tally.records)
    # Object stores have no locks, so a run that has been displaced finds out here.
    owner = folder.split(shard.split)
    if owner is None or owner.shards.get(shard.id) != shard.fingerprint:
        raise Error(f"another run has taken over {folder}", "give each job its own output")
    labels = {int(number): text for number, text in owner.labels.items()}
    new = NewShard(name, shard.split, labels, job.settings.compression)
    assembled = job.container.instance.assemble([written.part for written in parts], new)
    path, side_files = assembled.path, assembled.side_files
    taken = [n for n in (name, *side_files) if n != shard.id and folder.exists(n)]
    if taken and not folder.receipt(shard.id):
        raise not_ours(folder, taken)
    with open(path, "rb") as file:
        crc = crc32c_of(file) if assembled.crc32c is None else f"{assembled.crc32c:08x}"
    size = os.path.getsize(path)
    receipt = Receipt(
        shard.id,
        name,
        shard.split,
        shard.fingerprint,
        size,
        crc,
        tally,
        [*side_files],
        assembled.summary,
    )
    folder.save_receipt(receipt)
    for side_name, data in side_files.items():
        folder.write(side_name, data)
    folder.write(receipt.ledger, ledger.to_bytes(chain.from_iterable(p.entries for p in parts)))
    store_for(folder.path).publish(path, folder.at(name))
    return stamped(folder, receipt)


def stamped(folder: OutputFolder, receipt: Receipt) -> Receipt:
    """Remember the stamp of an uploaded shard that is known to be whole."""
    if not paths.is_url(folder.path):
        return receipt
    try:
        receipt = replace(receipt, stamp=store_for(folder.path).stat(folder.at(receipt.name))[1])
    except FileNotFoundError:  # another rank has published it already
        return receipt
    folder.save_receipt(receipt)
    return receipt


def not_ours(folder: OutputFolder, names: list[str]) -> ConfigError:
    return ConfigError(
        f"{folder} already holds {some(names, 3)}, which tfrecipes did not write",
        "move that away, or choose another output: such files are never replaced",
    )
