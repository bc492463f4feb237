"""Converts a run of one shard's items in a worker, and accounts for each of them."""

import os
import time
from array import array
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError, Drop, NoImageError, TemporaryError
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
from tfrecipes.engine.execution.tasks import ProgressFile
from tfrecipes.engine.failures import SuccessCheck
from tfrecipes.engine.hashing import ContentHasher
from tfrecipes.engine.identity import SampleIdentity
from tfrecipes.engine.item_table import RecordCopy, Work
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.ledger import DROPPED, ERROR, WRITTEN, LedgerRow, ShardStats
from tfrecipes.model.records.profile import Profiler
from tfrecipes.storage import paths
from tfrecipes.storage.checksum_file import ChecksumFile
from tfrecipes.storage.item import Item


class PackedRecords:
    """The packed records of some items. `stats` and `rows` are complete once all are taken."""

    def __init__(
        self, pickled: bytes, work: Work, isolated: bool, progress: ProgressFile | None
    ) -> None:
        self._pickled, self._work, self._isolated = pickled, work, isolated
        self._progress = progress
        self.stats = ShardStats()
        self.rows: list[LedgerRow] = []

    def convert(self) -> Generator[bytes, None, None]:
        """Convert the items as their records are asked for, and yield each packed record."""
        work, stats, rows = self._work, self.stats, self.rows
        job, profiler = converter_for(self._pickled).job, Profiler()
        stamps = ContentHasher().stamp_items(work.items)
        layout: Mapping[str, str] = {}
        success, downloaded = SuccessCheck(job.reader.optional.min_success), 0
        with closing(_results_in_order(self._pickled, work, self._isolated)) as results:
            for number, (item, (result, notes)) in enumerate(results):
                if self._progress:
                    self._progress.report(number)
                if not isinstance(result, ConvertedItem):
                    original = work.duplicates.get(item.key)
                    outcome = _reject_or_raise(stats, job, item, result, original)
                    identity = result.identity if isinstance(result, Dropped) else SampleIdentity()
                    rows.append(LedgerRow(item.key, stamps[number], outcome, identity))
                    if job.downloads and isinstance(result, DataError):
                        success.add_failure(result, stats.records)
                    continue
                rows.append(LedgerRow(item.key, stamps[number], WRITTEN, result.identity))
                profiler.add(result.signature, result.images)
                if result.record.layout is not layout:
                    layout = result.record.layout
                    stats.layout = {**layout, **stats.layout}
                stats.records += 1
                downloaded += result.downloaded
                stats.unpacked += result.unpacked
                stats.unmoved += result.unmoved
                if result.grew:
                    stats.grew[result.grew] += 1
                for message in notes:
                    stats.add_note(message, [redact(locate(job, item))])
                yield result.packed
        files = {item.file for item in work.items}
        stats.inflated = any(file.spill and file.spill.method != "copy" for file in files)
        stats.profile = profiler.profile()
        stats.input_bytes = downloaded if job.downloads else stored_bytes(work.items)


class WrittenPart(NamedTuple):
    """A part that a worker has written, with its counts and ledger rows."""

    part: Part
    stats: ShardStats
    rows: list[LedgerRow]
    seconds: float


def write_part(
    pickled: bytes, work: Work, folder: str, isolated: bool, progress: ProgressFile | None = None
) -> WrittenPart:
    """Convert the items of `work` for a pickled job, and write their records into `folder`."""
    started, records = time.perf_counter(), PackedRecords(pickled, work, isolated, progress)
    path = os.path.join(folder, os.urandom(8).hex())
    with ChecksumFile(path) as file, closing(records.convert()) as stream:
        sizes = array("q", map(file.write, stream))
    part = Part(path, sizes, file.crc32c)
    return WrittenPart(part, records.stats, records.rows, time.perf_counter() - started)


def _results_in_order(
    pickled: bytes, work: Work, isolated: bool
) -> Generator[tuple[Item, ItemResult], None, None]:
    """Yield each item with its result: converted, copied from a previous output, or a duplicate."""
    converter = converter_for(pickled)
    items, duplicates, copies = work.items, work.duplicates, work.copies
    is_exact = not any(transform.optional.duplicates for transform in converter.job.transforms)
    reason = "exact duplicate" if is_exact else "duplicate"
    unique = [item for item in items if item.key not in duplicates]
    converted = run_pipeline(
        pickled, PIPELINE, [i for i in unique if i.key not in copies], isolated
    )
    reused = (copies[item.key] for item in unique if item.key in copies)
    to_copy = [copy.record for copy in reused if isinstance(copy, RecordCopy)]
    records = converter.job.previous_container.instance.read(to_copy)
    with converter.active(), closing(converted):
        for item in items:
            if item.key in duplicates:
                yield item, ItemResult(Dropped(reason, _identify(pickled, item, isolated)), [])
            elif item.key not in copies:
                yield next(converted)
            elif not isinstance(copy := copies[item.key], RecordCopy):
                yield item, ItemResult(copy, [])
            elif isinstance(record := next(records), DataError):  # convert its source again
                yield item, run_one(pickled, PIPELINE, item, isolated)
            else:
                record.layout = copy.layout
                copied = converter.copy(record, copy.identity)
                yield item, ItemResult(replace(copied, downloaded=copy.downloaded), [])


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
    reject: dict[str, Any] = {"source": where, "key": item.key, "kind": kind, "reason": reason}
    if url := job.reader.optional.url:
        reject["url"] = paths.without_login(url(item))
        reject["temporary"] = isinstance(why, TemporaryError)
    stats.rejects.append(reject | {"of": original} if original else reject)
    return kind
