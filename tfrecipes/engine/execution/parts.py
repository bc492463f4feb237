"""A part is a run of one shard's records, which one worker makes."""

import os
import time
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import google_crc32c

from tfrecipes.base.errors import DataError, Drop, NoImageError
from tfrecipes.base.text import redact
from tfrecipes.contracts.file_formats import Part
from tfrecipes.engine.convert.converter import STAGES, Converted, Converter, Dropped
from tfrecipes.engine.convert.traits import Traits
from tfrecipes.engine.execution.tasks import Outcome, converter_for, locate, outcomes
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.ledger import DROPPED, ERROR, WRITTEN, Entry
from tfrecipes.engine.output.tally import Tally
from tfrecipes.engine.planning.shard import Work
from tfrecipes.engine.stamps import Stamper
from tfrecipes.model.records.profile import Profiler
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item


class WrittenPart(NamedTuple):
    part: Part
    tally: Tally
    entries: list[Entry]
    seconds: float


def write_part(pickled: bytes, work: Work, folder: str, isolated: bool) -> WrittenPart:
    started, job = time.perf_counter(), converter_for(pickled).job
    tally, profiler, sizes, crc = Tally(), Profiler(), array("q"), 0
    stamps, entries = iter(Stamper().of_items(work.items)), []
    layout: Mapping[str, str] = {}
    path = os.path.join(folder, os.urandom(8).hex())
    with open(path, "wb", buffering=2**20) as file:
        for item, (result, notes) in _in_order(pickled, work, isolated):
            if not isinstance(result, Converted):
                fate = _reject(tally, job, item, result, work.duplicates.get(item.key))
                traits = result.traits if isinstance(result, Dropped) else Traits()
                entries.append(Entry(item.key, next(stamps), fate, *traits))
                continue
            file.write(result.packed)
            crc = google_crc32c.extend(crc, result.packed)
            sizes.append(len(result.packed))
            entries.append(Entry(item.key, next(stamps), WRITTEN, *result.traits))
            profiler.add(result.signature, result.images)
            if result.record.layout is not layout:
                layout = result.record.layout
                tally.layout = {**layout, **tally.layout}
            tally.unpacked += result.unpacked
            if result.grew:
                tally.grew[result.grew] += 1
            for message in notes:
                tally.note(message, [redact(locate(job, item))])
    tally.records, tally.profile = len(sizes), profiler.profile()
    tally.input_bytes = stored_bytes(work.items)
    tally.inflated = any(i.file.spill and i.file.spill.method != "copy" for i in work.items)
    return WrittenPart(Part(path, sizes, crc), tally, entries, time.perf_counter() - started)


def _in_order(pickled: bytes, work: Work, isolated: bool) -> Iterator[tuple[Item, Outcome]]:
    """What becomes of each item: it is converted, or copied, or left out as a duplicate."""
    converter = converter_for(pickled)
    items, duplicates, copies = work
    is_exact = not any(transform.optional.duplicates for transform in converter.job.transforms)
    reason = "exact duplicate" if is_exact else "duplicate"
    wanted = [item for item in items if item.key not in duplicates]
    fresh = outcomes(pickled, STAGES, [i for i in wanted if i.key not in copies], isolated)
    old = [copies[item.key].record for item in wanted if item.key in copies]
    records = converter.job.previous_container.instance.read(old)
    with converter.active():
        for item in items:
            if item.key in duplicates:
                yield item, Outcome(Dropped(reason, _traits(pickled, item, isolated)), [])
            elif item.key not in copies:
                yield next(fresh)
            elif isinstance(record := next(records), DataError):  # its source is still there
                yield from list(outcomes(pickled, STAGES, [item], isolated))
            else:
                _, traits, record.layout = copies[item.key]
                yield item, Outcome(converter.copy(record, traits), [])
        next(fresh, None)  # lets it end, and so undo its own settings before ours


def _traits(pickled: bytes, item: Item, isolated: bool) -> Traits:
    ((_, (traits, _)),) = outcomes(pickled, [Converter.read_traits], [item], isolated)
    return traits if isinstance(traits, Traits) else Traits()


def _reject(tally: Tally, job: Job, item: Item, why: DataError | Drop, twin: str | None) -> str:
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
    tally.rejects.append(reject | {"of": twin} if twin else reject)
    return kind


def stored_bytes(items: Sequence[Item]) -> int:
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
