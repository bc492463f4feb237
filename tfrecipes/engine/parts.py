"""Converts a run of one shard's items in a worker, and accounts for each of them."""

import os
import time
from array import array
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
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
from tfrecipes.model.records.example import Record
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
                        success.add_failure(result, stats.records - stats.extra_records)
                    continue
                count = len(result.records)
                rows.append(LedgerRow(item.key, stamps[number], WRITTEN, result.identity, count))
                stats.records += count
                if count > 1:
                    stats.extra_records += count - 1
                    stats.longest_run = max(stats.longest_run, count)
                downloaded += result.downloaded
                for message in notes:
                    stats.add_note(message, [redact(locate(job, item))])
                for record in result.records:
                    profiler.add(record.signature, record.images)
                    if record.layout is not layout:
                        layout = record.layout
                        stats.layout = {**layout, **stats.layout}
                    stats.unpacked += record.unpacked
                    stats.unmoved += record.unmoved
                    if record.grew:
                        stats.grew[record.grew] += 1
                    yield record.packed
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
    to_copy = [one for copy in reused if isinstance(copy, RecordCopy) for one in copy.records]
    records = converter.job.previous_container.instance.read(to_copy)
    with converter.active(), closing(converted):
        for item in items:
            if item.key in duplicates:
                yield item, ItemResult(Dropped(reason, _identify(pickled, item, isolated)), [])
            elif item.key not in copies:
                yield next(converted)
            elif not isinstance(copy := copies[item.key], RecordCopy):
                yield item, ItemResult(copy, [])
            elif copied := _copy(converter, copy, islice(records, len(copy.records))):
                yield item, ItemResult(copied, [])
            else:
                yield item, run_one(pickled, PIPELINE, item, isolated)


def _copy(
    converter: Converter, copy: RecordCopy, records: Iterator[Record | DataError]
) -> ConvertedItem | None:
    """Return an item's previous records, packed, or None if any is damaged. All are taken."""

    def intact() -> Iterator[Record]:
        for record in records:
            if not isinstance(record, DataError):
                record.layout = copy.layout
                yield record

    copied = converter.copy(intact(), copy.identity)
    is_complete = len(copied.records) == len(copy.records)
    return replace(copied, downloaded=copy.downloaded) if is_complete else None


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
        skip = "" if isinstance(why, NoImageError) else "add on_error=skip to keep everything else"
        # A plain `DataError`, since a plugin's own subclass may not survive the way to the parent.
        raise DataError(why.message).at(where).with_hint(why.hint, skip) from why
    reject: dict[str, Any] = {"source": where, "key": item.key, "kind": kind, "reason": reason}
    if url := job.reader.optional.url:
        reject["url"] = paths.without_login(url(item))
        reject["temporary"] = isinstance(why, TemporaryError)
    stats.rejects.append(reject | {"of": original} if original else reject)
    return kind
