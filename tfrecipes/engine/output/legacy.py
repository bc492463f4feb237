"""The fingerprints of release 0.1.0, so that what it began can be finished."""

import hashlib
import io
import json
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tfrecipes.base.errors import DataError
from tfrecipes.engine.fingerprint import affecting_bytes
from tfrecipes.engine.job import BUILT_IN, Job
from tfrecipes.engine.output.folder import SplitRecord
from tfrecipes.engine.planning.shard import Shard
from tfrecipes.storage.file import File


def is_same_job(record: SplitRecord, job: Job) -> bool:
    """By the settings that it stored. A setting that it did not know must be at its default."""

    def agree(old: Any, new: Any, chosen: Any) -> bool:
        if not (isinstance(old, dict) and isinstance(new, dict) and isinstance(chosen, Mapping)):
            return bool(old == new)
        known = all(key in old for key in chosen) and all(key in new for key in old)
        return known and all(agree(old[key], new[key], chosen.get(key, {})) for key in old)

    old, new, chosen = (
        affecting_bytes(job.settings, c) for c in (record.config, job.config, job.chosen)
    )
    libraries = {**record.versions, BUILT_IN: ""} == {**job.revisions, BUILT_IN: ""}
    is_masked = "***" in json.dumps(old)
    return not record.records and libraries and not is_masked and agree(old, new, chosen)


def adopt(shards: Sequence[Shard], records: Mapping[str, SplitRecord], job: Job) -> list[Shard]:
    """Each shard under the fingerprint that the release gave it, if it planned the very same."""
    same = {name: record for name, record in records.items() if is_same_job(record, job)}
    adopted = []
    for shard in shards:
        record = same.get(shard.split)
        is_same = record and record.shards.get(shard.id) == _fingerprint(record.job, shard)
        adopted.append(
            replace(shard, fingerprint=record.shards[shard.id]) if record and is_same else shard
        )
    return adopted


def _fingerprint(job: str, shard: Shard) -> str:
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, protocol=4)
    pickler.fast = True
    pickler.dispatch_table = {
        File: lambda file: (tuple, ((file.name, file.size, file.stamp),)),
        DataError: lambda error: (tuple, ()),
    }
    items = list(shard.items or ())
    inputs = (shard.source.file, len(items)) if shard.source else items
    pickler.dump((job, shard.id, shard.split, sorted(shard.work(items).duplicates), inputs))
    return hashlib.sha256(stream.getvalue()).hexdigest()[:32]
