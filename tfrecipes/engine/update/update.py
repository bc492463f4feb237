"""One job's use of a previous output."""

from collections.abc import Sequence
from dataclasses import replace

from tfrecipes.base.errors import ConfigError
from tfrecipes.engine.context import Context
from tfrecipes.engine.output.contents import Contents
from tfrecipes.engine.output.description import labels_of
from tfrecipes.engine.output.folder import SplitRecord
from tfrecipes.engine.output.ledger import WRITTEN
from tfrecipes.engine.output.origin import is_other_input, is_same_input
from tfrecipes.engine.planning.shard import Copy, Shard
from tfrecipes.engine.planning.splits import Held
from tfrecipes.engine.source.table import Items
from tfrecipes.engine.update.matching import Changes, Matches, match
from tfrecipes.engine.update.previous import old_samples, records_of
from tfrecipes.model.classes import ClassMap
from tfrecipes.storage.item import Item

_DRAWING = ("splits", "group", "group_pattern")


class Update:
    def __init__(self, context: Context, previous: Contents, *, in_place: bool) -> None:
        """Gives the job the class numbers of `previous`, and its way of drawing splits."""
        self._context, self._previous, self.in_place = context, previous, in_place
        # A split that another job has put into the same folder is no concern of this one.
        self.splits = _own_splits(context, previous) if in_place else previous.splits
        self._matches = Matches({}, set(), Changes())
        job = context.job
        drawn = next((r.config for r in self.splits.values() if r.config.get("splits")), None)
        if drawn and not job.settings.splits:
            job = job.with_settings(**{name: drawn.get(name) for name in _DRAWING})
        elif drawn and not (job.settings.group or job.settings.group_pattern):
            job = job.with_settings(**{name: drawn.get(name) for name in _DRAWING[1:]})
        if context.labels:
            labels, numbers = ClassMap(labels_of(previous.splits.values())).merge(context.labels)
            context.rename_classes(labels)
            kept = {old - job.label_offset: new - job.label_offset for old, new in numbers.items()}
            job = replace(job, classes=replace(job.classes, kept=kept))
        context.job = job

    @property
    def changes(self) -> Changes:
        return self._matches.changes

    def hold(self, items: Items) -> Held:
        context, records = self._context, self.splits.values()
        old = old_samples(context, self._previous, self.splits)
        names = context.job.classes.names
        # Under other class numbers, or from another input, the same stamp proves nothing.
        by_stamp = all(
            r.names_agree(names) and not is_other_input(r, context.source) for r in records
        )
        self._matches = match(context, items, old, by_stamp=by_stamp)
        if old and not self._matches.old and any(r.config.get("splits") for r in records):
            raise ConfigError(
                f"no sample of {self._previous.folder} is in the input, so no split can be kept",
                "check the input; if its records have no names, update once with the settings "
                "that wrote them; or start afresh with overwrite=true, without update",
            )
        shares = {"train", *(context.job.settings.splits or ())}
        drawn = {
            r.name for r in records if r.name in shares or r.name in (r.config.get("splits") or ())
        }
        samples = {
            p: s.receipt.split for p, s in self._matches.old.items() if s.receipt.split in drawn
        }
        groups = {
            s.entry.group: s.receipt.split
            for s in old
            if s.entry.group and s.receipt.split in drawn
        }
        self._items = items
        return Held(samples, groups)

    def summary(self) -> str:
        added, changed, removed, kept = self.changes
        line = f"{added:,} added, {changed:,} changed, {removed:,} removed, {kept:,} kept"
        if any(not record.records for record in self.splits.values()):
            return f"{line}; {self._previous.folder} has no ledger, so all count as changed"
        if kept and not self._copyable():
            return f"{line}; the settings have changed, so all are converted again"
        return line

    def _copyable(self) -> set[str]:
        job = self._context.job
        own = job.record_fingerprint, job.previous_container.name
        same = {name for name, r in self.splits.items() if (r.records, r.container) == own}
        return set() if job.settings.overwrite else same

    def with_copies(self, shards: Sequence[Shard]) -> list[Shard]:
        """Points each unchanged sample to its old record."""
        if not shards:
            return []
        context, previous, copyable = self._context, self._previous, self._copyable()
        listed: dict[str, list[Item]] = {}
        copies = {}
        for position in sorted(self._matches.unchanged):
            entry, receipt, number = self._matches.old[position]
            key = self._items[position].key
            is_there = previous.present.get(receipt.name) == receipt.bytes
            # The key seeds the transforms' random draws.
            draws_alike = key == entry.key or not context.job.transforms
            if entry.fate == WRITTEN and receipt.split in copyable and is_there and draws_alike:
                if receipt.id not in listed:
                    listed[receipt.id] = records_of(context, previous, receipt)
                if len(listed[receipt.id]) == receipt.tally.records:
                    copies[key] = Copy(
                        listed[receipt.id][number], entry.traits, receipt.tally.layout
                    )
        return [replace(shard, copies=copies) for shard in shards]


def _own_splits(context: Context, previous: Contents) -> dict[str, SplitRecord]:
    """Those that the job gives, those drawn together with them, and those of the same input."""
    given = {*(context.job.settings.splits or ()), *context.input_splits()}
    records = previous.splits.values()
    own = [r for r in records if r.name in given or is_same_input(r, context.source)]
    jobs = [(record.job, record.places) for record in own]
    siblings = [r for r in records if r not in own and (r.job, r.places) in jobs]
    drawn = [r for r in siblings if r.name in (r.config.get("splits") or ())]
    for record in [r for r in siblings if r not in drawn]:
        context.observer.warn(f"the split {record.name} is not in this input, and stays as it is")
    return {record.name: record for record in (*own, *drawn)}
