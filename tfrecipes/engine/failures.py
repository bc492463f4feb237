"""What a job does about failed downloads: it stops early, retries some, and reports the rest."""

from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np

from tfrecipes.base.errors import DataError, Drop, Error
from tfrecipes.base.text import count, first_few, redact
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Dropped
from tfrecipes.engine.execution.items import locate
from tfrecipes.engine.item_table import RecordCopy, Reusable, Shard
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import OutputFolder, Receipt
from tfrecipes.engine.output.ledger import ERROR, WRITTEN, LedgerRow
from tfrecipes.engine.previous import list_old_records

_MIN_ATTEMPTS = 200  # before their share of successes is judged
_CAUSES_SHOWN = 3
# An image is suspicious if so many URLs, and such a share of all of them, have given it.
_PLACEHOLDER_URLS, _PLACEHOLDER_SHARE = 10, 0.0005
_MAX_LOCATED = 1000  # samples of one image


class SuccessCheck:
    """Stops a job once too few of a task's downloads have succeeded."""

    def __init__(self, min_success: float) -> None:
        self._min_success = min_success
        self._causes = Counter[tuple[str, str]]()  # by message and hint

    def add_failure(self, error: DataError, successes: int) -> None:
        """Count a failure, and raise `Error` if it is one too many."""
        self._causes[error.message, error.hint] += 1
        attempts = successes + self._causes.total()
        if attempts < _MIN_ATTEMPTS or successes >= self._min_success * attempts:
            return
        commonest = self._causes.most_common(_CAUSES_SHOWN)
        causes = "; ".join(f"{message} ({times:,})" for (message, _), times in commonest)
        (_, hint), _ = commonest[0]
        raise Error(
            f"only {successes:,} of {attempts:,} downloads succeeded, so the job stopped: {causes}",
            "; or ".join(filter(None, [hint, "add reader.min_success=0 to go on regardless"])),
        )


def permanent_rejects(receipt: Receipt) -> dict[str, dict[str, Any]]:
    """Return a shard's rejects that another request would not change, by key."""
    return {r["key"]: r for r in receipt.stats.rejects if not (r.get("temporary") or "of" in r)}


def as_failure(reject: Mapping[str, Any], row: LedgerRow) -> DataError | Drop:
    """Return the exception that gives a stored reject and its ledger row again."""
    reason = reject["reason"]
    return DataError(reason) if reject["kind"] == ERROR else Dropped(reason, row.identity)


@dataclass(frozen=True, eq=False)
class EarlierResults(Mapping[str, Reusable]):
    """The records and permanent rejects of a finished shard, by key, for writing it again.

    They are read when the shard's turn comes, since all shards' would not fit in memory.
    """

    job: Job
    folder: OutputFolder
    receipt: Receipt

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __getitem__(self, key: str) -> Reusable:
        return _read_results(self)[key]

    def __iter__(self) -> Iterator[str]:
        return iter(_read_results(self))

    def __len__(self) -> int:
        return len(_read_results(self))


@lru_cache(1)
def _read_results(earlier: EarlierResults) -> dict[str, Reusable]:
    """Read a shard's ledger, and return the record copy or permanent reject of each key."""
    receipt, stats = earlier.receipt, earlier.receipt.stats
    rows, rejects = earlier.folder.read_ledger(receipt.ledger) or [], permanent_rejects(receipt)
    results: dict[str, Reusable] = {
        row.key: as_failure(rejects[row.key], row) for row in rows if row.key in rejects
    }
    written = [row for row in rows if row.outcome == WRITTEN]
    records = list_old_records(earlier.job, earlier.folder, receipt)
    if len(records) == sum(row.records for row in written):
        remaining = iter(records)
        for n, row in enumerate(written):
            size = (stats.input_bytes + n) // len(written)  # these add up to the total
            copied = list(islice(remaining, row.records))
            results[row.key] = RecordCopy(copied, row.identity, stats.layout, size)
    return results


def report_downloads(
    context: Context, folder: OutputFolder, shards: Sequence[Shard], receipts: Sequence[Receipt]
) -> None:
    """Warn of a published dataset's temporary failures, and of images that many URLs gave."""
    if temporary := sum(receipt.temporary_failures for receipt in receipts):
        context.observer.warn(
            f"{count(temporary, 'download')} may succeed later: "
            "run the same command again to retry just those"
        )
    ledgers = {receipt.id: receipt.ledger for receipt in receipts}
    images = array("Q")  # of each item of each shard; 0 if it was not written
    for shard in shards:
        rows = folder.read_ledger(ledgers[shard.id]) or []
        hashes = [int(str(r.identity.image)[:16], 16) if r.outcome == WRITTEN else 0 for r in rows]
        planned = len(shard.items or ())
        images.extend(hashes if len(hashes) == planned else [0] * planned)
    values, times = np.unique(images, return_counts=True)
    times[values == 0] = 0
    # Where most images come several times, the list just has several URLs for each.
    usual = np.median(times[times > 0]) if np.count_nonzero(times) >= _PLACEHOLDER_URLS else 1
    least = max(_PLACEHOLDER_URLS * usual, _PLACEHOLDER_SHARE * times.sum())
    positions = np.concatenate([s.items.positions for s in shards if s.items is not None])
    table = context.items().table
    for index in np.argsort(-times, kind="stable")[:_CAUSES_SHOWN]:
        same = positions[np.flatnonzero(np.asarray(images) == values[index])[:_MAX_LOCATED]]
        urls = sorted({locate(context.job, table.at(position)) for position in same})
        if times[index] >= least and len(urls) >= _PLACEHOLDER_URLS:
            context.observer.warn(
                f"{count(int(times[index]), 'record')} have the same image, which is likely a "
                f"placeholder for removed ones: {first_few(map(redact, urls), 2)}"
            )
