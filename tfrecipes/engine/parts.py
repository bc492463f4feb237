"""Writes a part in a worker. A part is a run of consecutive records of one shard."""

import os
import time
from array import array
from collections.abc import Iterator, Mapping

import google_crc32c

from tfrecipes.base.errors import DataError, Drop, NoImageError
from tfrecipes.base.text import redact
from tfrecipes.contracts.file_formats import Part
from tfrecipes.engine.converter import PIPELINE, ConvertedItem, Converter, Dropped
from tfrecipes.engine.execution.items import (
    ItemResult,
    converter_for,
    locate,
    run_one,
    run_pipeline,
    stored_bytes,
)
from tfrecipes.engine.hashing import ContentHasher
from tfrecipes.engine.identity import SampleIdentity
from tfrecipes.engine.item_table import Work
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.commit import WrittenPart
from tfrecipes.engine.output.ledger import DROPPED, ERROR, WRITTEN, LedgerRow, ShardStats
from tfrecipes.model.records.profile import Profiler
from tfrecipes.storage.item import Item


def write_part(pickled: bytes, work: Work, folder: str, isolated: bool) -> WrittenPart:
    """Convert the items of `work` for a pickled job, and write their records into `folder`."""
    started, job = time.perf_counter(), converter_for(pickled).job
    stats, profiler, sizes, crc = ShardStats(), Profiler(), array("q"), 0
    stamps, rows = iter(ContentHasher().stamp_items(work.items)), []
    layout: Mapping[str, str] = {}
    path = os.path.join(folder, os.urandom(8).hex())
    with open(path, "wb", buffering=2**20) as file:
        for item, (result, notes) in _results_in_order(pickled, work, isolated):
            if not isinstance(result, ConvertedItem):
                outcome = _reject_or_raise(stats, job, item, result, work.duplicates.get(item.key))
                identity = result.identity if isinstance(result, Dropped) else SampleIdentity()
                rows.append(LedgerRow(item.key, next(stamps), outcome, identity))
                continue
            file.write(result.packed)
            crc = google_crc32c.extend(crc, result.packed)
            sizes.append(len(result.packed))
            rows.append(LedgerRow(item.key, next(stamps), WRITTEN, result.identity))
            profiler.add(result.signature, result.images)
            if result.record.layout is not layout:
                layout = result.record.layout
                stats.layout = {**layout, **stats.layout}
            stats.unpacked += result.unpacked
            if result.grew:
                stats.grew[result.grew] += 1
            for message in notes:
                stats.add_note(message, [redact(locate(job, item))])
    stats.records, stats.profile = len(sizes), profiler.profile()
    stats.input_bytes = stored_bytes(work.items)
    stats.inflated = any(i.file.spill and i.file.spill.method != "copy" for i in work.items)
    return WrittenPart(Part(path, sizes, crc), stats, rows, time.perf_counter() - started)


def _results_in_order(
    pickled: bytes, work: Work, isolated: bool
) -> Iterator[tuple[Item, ItemResult]]:
    """Yield each item with its result: converted, copied from a previous output, or a duplicate."""
    converter = converter_for(pickled)
    items, duplicates, copies = work.items, work.duplicates, work.copies
    is_exact = not any(transform.optional.duplicates for transform in converter.job.transforms)
    reason = "exact duplicate" if is_exact else "duplicate"
    unique = [item for item in items if item.key not in duplicates]
    converted = run_pipeline(
        pickled, PIPELINE, [i for i in unique if i.key not in copies], isolated
    )
    to_copy = [copies[item.key].record for item in unique if item.key in copies]
    records = converter.job.previous_container.instance.read(to_copy)
    with converter.active():
        for item in items:
            if item.key in duplicates:
                yield item, ItemResult(Dropped(reason, _identify(pickled, item, isolated)), [])
            elif item.key not in copies:
                yield next(converted)
            elif isinstance(record := next(records), DataError):  # convert its source again
                yield item, run_one(pickled, PIPELINE, item, isolated)
            else:
                copy = copies[item.key]
                record.layout = copy.layout
                yield item, ItemResult(converter.copy(record, copy.identity), [])
        next(converted, None)  # ends it, so that its context variables are reset before ours


def _identify(pickled: bytes, item: Item, isolated: bool) -> SampleIdentity:
    identity = run_one(pickled, [Converter.identify], item, isolated).value
    return identity if isinstance(identity, SampleIdentity) else SampleIdentity()


def _reject_or_raise(
    stats: ShardStats, job: Job, item: Item, why: DataError | Drop, original: str | None
) -> str:
    """Add the item to the rejects and return their kind, or raise if its error stops the job.

    `original` is the key of the sample that the item duplicates, if any.
    """
    where = redact(locate(job, item))
    if isinstance(why, Drop):
        kind, reason = DROPPED, str(why)
    elif job.settings.on_error == "skip":
        kind, reason = ERROR, why.message
    else:
        skip = "add on_error=skip to keep everything else"
        hints = [why.hint] if isinstance(why, NoImageError) else [why.hint, skip]
        raise DataError(f"{where}: {why.message}", "; or ".join(filter(None, hints))) from why
    reject = {"source": where, "key": item.key, "kind": kind, "reason": reason}
    stats.rejects.append(reject | {"of": original} if original else reject)
    return kind
