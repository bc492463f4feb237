"""Joins the parts of a shard, and gives it its name only when it is whole."""

import os
from typing import NoReturn

from tfrecipes.base.errors import Error
from tfrecipes.contracts.container import NewShard
from tfrecipes.engine.execution.parts import WrittenPart
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.resume import not_ours
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning.plan import Shard
from tfrecipes.storage.store import store_for


def _gone(folder: OutputFolder) -> NoReturn:
    raise Error(f"another run has taken over {folder}")


def commit(job: Job, folder: OutputFolder, shard: Shard, parts: list[WrittenPart]) -> Receipt:
    store = store_for(folder.path)
    tally = Tally.sum(part.tally for part in parts)
    name = shard.name(job.settings.shard_name, tally.records)

    labels = {
        int(n): text for n, text in (folder.split(shard.split) or _gone(folder)).labels.items()
    }
    new = NewShard(name, shard.split, labels, job.settings.compression)
    path, side_files, crc = job.container.instance.assemble([p.part for p in parts], new)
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
    for side_name, data in side_files.items():
        folder.write(side_name, data)
    folder.save_receipt(receipt)
    store.publish(path, folder.at(name))
    return receipt
