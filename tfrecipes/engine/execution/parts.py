"""A part is a run of one shard's records, which one worker makes."""

import os
import time
from array import array
from collections.abc import Mapping
from typing import NamedTuple

import google_crc32c

from tfrecipes.base.errors import DataError, Drop, NoImageError
from tfrecipes.base.text import redact
from tfrecipes.contracts.container import Part
from tfrecipes.engine.convert.converter import STAGES, Converted
from tfrecipes.engine.execution.tasks import converter_for, locate, outcomes
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.tally import Tally
from tfrecipes.model.profile import Profiler
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

DUPLICATE = "exact duplicate"


class WrittenPart(NamedTuple):
    part: Part
    tally: Tally
    seconds: float


def write_part(
    job: bytes, items: list[Item], duplicates: Mapping[str, str], folder: str, isolated: bool
) -> WrittenPart:
    started, settings = time.perf_counter(), converter_for(job).job
    tally, profiler, sizes, crc = Tally(), Profiler(), array("q"), 0
    path = os.path.join(folder, os.urandom(8).hex())
    for item in items:
        if item.key in duplicates:
            _reject(tally, settings, item, Drop(DUPLICATE), of=duplicates[item.key])
    layout: Mapping[str, str] = {}
    wanted = [item for item in items if item.key not in duplicates]
    with open(path, "wb", buffering=2**20) as file:
        for item, (result, notes) in outcomes(job, STAGES, wanted, isolated):
            if not isinstance(result, Converted):
                _reject(tally, settings, item, result)
                continue
            file.write(result.packed)
            crc = google_crc32c.extend(crc, result.packed)
            sizes.append(len(result.packed))
            profiler.add(result.signature, result.images)
            if result.record.layout is not layout:
                layout = result.record.layout
                tally.layout = {**layout, **tally.layout}
            tally.unpacked += result.unpacked
            if result.grew:
                tally.grew[result.grew] += 1
            for message in notes:
                tally.note(message, [redact(locate(settings, item))])
    tally.records, tally.profile = len(sizes), profiler.profile()
    tally.input_bytes = stored_bytes(items)
    tally.inflated = any(item.file.spill and item.file.spill.method != "copy" for item in items)
    return WrittenPart(Part(path, sizes, crc), tally, time.perf_counter() - started)


def _reject(tally: Tally, job: Job, item: Item, why: DataError | Drop, **more: str) -> None:
    where = redact(locate(job, item))
    if isinstance(why, Drop):
        kind, reason = "dropped", str(why)
    elif job.settings.on_error == "skip":
        kind, reason = "error", why.message
    else:
        skip = "add on_error=skip to keep everything else"
        hint = (
            why.hint
            if isinstance(why, NoImageError)
            else "; or ".join(filter(None, [why.hint, skip]))
        )
        raise DataError(f"{where}: {why.message}", hint) from why
    tally.rejects.append({"source": where, "key": item.key, "kind": kind, "reason": reason, **more})


def stored_bytes(items: list[Item]) -> int:
    """The items' share of their files. An offset counts inflated bytes, but a disk does not."""
    total = 0
    inflated: dict[File, int] = {}
    for item in items:
        file = item.file
        if file.spill is None:
            total += item.weight
            continue
        if file not in inflated:
            inflated[file] = max(1, file.content_size())
        # Both ends are rounded by themselves, so the sum is the same however the items are cut.
        start, end = item.offset, item.offset + item.weight
        total += end * file.size // inflated[file] - start * file.size // inflated[file]
    return total
