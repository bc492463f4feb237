"""Matches a job's samples with a previous output's, to pin their splits and copy their records.

An update is a fresh build with pinned splits and class numbers. Copying a record only saves time,
so it is done only where nothing that made the record can have changed.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, Drop
from tfrecipes.engine.code_hash import is_self_contained
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.failures import as_failure, permanent_rejects
from tfrecipes.engine.identity import Matcher, SampleIdentity, legacy_identity
from tfrecipes.engine.item_table import Items, RecordCopy, Reusable, Shard
from tfrecipes.engine.job import FROM_PYTHON
from tfrecipes.engine.output.folder import SplitState, history_path
from tfrecipes.engine.output.ledger import ERROR, WRITTEN, LedgerRow
from tfrecipes.engine.output.provenance import (
    has_same_classes,
    has_same_input_paths,
    is_other_input,
)
from tfrecipes.engine.planning.splits import PinnedSplits, is_in_draw
from tfrecipes.engine.previous import (
    OldSample,
    PreviousOutput,
    list_old_records,
    read_old_samples,
    stored_identity,
)
from tfrecipes.engine.settings import GROUP_SETTINGS
from tfrecipes.storage.item import Item


class NewSample(NamedTuple):
    """An input sample whose stamp matched no old sample, so it was read for its identity."""

    item_index: int
    key: str
    is_file: bool  # its key is the path of its file, and not a position
    # Its identity, then any that it would have in the forms that earlier releases stored.
    identities: Sequence[SampleIdentity]


class SampleMatch(NamedTuple):
    """The previous output's sample that an input sample matches, and whether it has changed."""

    old: OldSample
    is_unchanged: bool
    reusable_as: SampleIdentity | None = None  # its identity, if it is proven to be unchanged


class UpdateCounts(NamedTuple):
    """The numbers of samples added, changed, removed and kept since the previous output."""

    added: int = 0
    changed: int = 0
    removed: int = 0
    kept: int = 0


# What makes two samples one, from the strongest evidence to the weakest. A file that has moved to
# another class folder has only its image in common with what it was. A key may be a position, so
# it only breaks ties.
_EVIDENCE: tuple[Callable[[str, SampleIdentity], tuple[Hashable, ...]], ...] = (
    lambda key, identity: (key, identity.content),
    lambda key, identity: (identity.content,),
    lambda key, identity: (identity.name, identity.image),
    lambda key, identity: (key, identity.image),
    lambda key, identity: (identity.image,),
    lambda key, identity: (key, identity.name),
    lambda key, identity: (identity.name,),
)


def match_samples(matcher: Matcher[OldSample, NewSample]) -> dict[int, SampleMatch]:
    """Return the match of each new sample that has one, by its item's index."""
    pairs = []
    versions = max((len(new.identities) for new in matcher.new), default=0)
    for evidence in _EVIDENCE:
        for version in range(versions):
            new_key = partial(_new_key, evidence, version)
            pairs += matcher.pair_by(partial(_old_key, evidence), new_key)
    # An unreadable file has no identity, so it is matched by its path.
    pairs += matcher.pair_by(lambda old: old.row.key, lambda new: new.key if new.is_file else None)
    matches = {}
    for old, new in pairs:
        content, current = old.row.identity.content, new.identities[0]
        is_same = content is not None and any(content == i.content for i in new.identities)
        is_proven = is_same and content == current.content
        # Of a record with no ledger, too little is known to call it unchanged.
        is_unchanged = is_same and bool(old.row.key)
        matches[new.item_index] = SampleMatch(old, is_unchanged, current if is_proven else None)
    return matches


def _old_key(evidence: Callable[..., tuple[Hashable, ...]], old: OldSample) -> Hashable:
    values = evidence(old.row.key, old.row.identity)
    return values if all(values) else None


def _new_key(
    evidence: Callable[..., tuple[Hashable, ...]], version: int, new: NewSample
) -> Hashable:
    return evidence(new.key, new.identities[version]) if version < len(new.identities) else None


class Update:
    """Plans an incremental update: pins splits and finds reusable records.

    Call `pin_splits` first, since the other methods use the matches that it finds.
    """

    def __init__(self, context: Context, previous: PreviousOutput) -> None:
        self._context, self.previous = context, previous
        self.splits = dict(previous.splits)  # with the candidates that prove to be the job's
        self.pinned_splits: set[str] = set()  # whose samples stay in them, whatever the input says
        self.history: dict[str, list[LedgerRow]] = {}  # the samples that have left each split
        self.changes = UpdateCounts()
        self._matches: dict[int, SampleMatch] = {}
        scripts = [p.instance for p in context.job.plugins() if p.package == FROM_PYTHON]
        self.has_untracked_inputs = not all(map(is_self_contained, scripts))

    def pin_splits(self, items: Items) -> PinnedSplits:
        """Match the items with the previous samples, and return the splits that they must keep.

        Raises `ConfigError` if splits were drawn, and not one of their samples is in the input.
        """
        context, contents = self._context, self.previous.contents
        self._items = items
        old = read_old_samples(context, contents, self.splits)
        unmatched = self._match_by_stamp(old) + self._read_removed_samples()
        candidates = read_old_samples(context, contents, self.previous.candidates)
        matcher = Matcher(unmatched, self._read_new_samples([*unmatched, *candidates]))
        self._matches |= match_samples(matcher)
        absent = matcher.old + self._adopt_candidates(candidates, matcher.new)
        if old and not self._matches and any(state.draw for state in self.splits.values()):
            raise ConfigError(
                f"no sample of {contents.folder} is in the input, so no split can be kept",
                "check the input; if its records have no names, update once with the settings "
                "that wrote them; or rebuild with overwrite=true, without update",
            )
        for sample in absent:
            if sample.row.identity.image:
                self.history.setdefault(sample.split, []).append(sample.row._replace(stamp=0))
        self._count_changes(absent)
        self._find_splits_to_pin()
        pinned = {
            i: m.old.split for i, m in self._matches.items() if m.old.split in self.pinned_splits
        }
        if not context.job.settings.splits:  # with no draw, the input's other splits win
            pinned = {i: split for i, split in pinned.items() if items[i].split == "train"}
        groups = {
            sample.row.identity.group: sample.split
            for sample in (*absent, *(match.old for match in self._matches.values()))
            if sample.row.identity.group and sample.split in self.pinned_splits
        }
        return PinnedSplits(pinned, groups)

    def _match_by_stamp(self, old: list[OldSample]) -> list[OldSample]:
        """Match, without reading them, the items whose stamps are unchanged. Return the rest."""
        trusted = {name for name, state in self.splits.items() if self._trusts_stamps(state)}
        matcher = Matcher(old, list(enumerate(self._items.stamps.tolist())))
        for sample, (index, _) in matcher.pair_by(
            lambda old: old.row.stamp if old.split in trusted and old.row.key else None,
            lambda index_and_stamp: index_and_stamp[1],
        ):
            self._matches[index] = SampleMatch(sample, True, sample.row.identity)
        return matcher.old

    def _trusts_stamps(self, state: SplitState) -> bool:
        """Return whether an item with the same stamp still has the identity in the ledger."""
        job = self._context.job
        same_groups = all(state.config.get(name) == job.config[name] for name in GROUP_SETTINGS)
        same_input = not is_other_input(state, self._context.source)
        return same_groups and same_input and has_same_classes(state, job)

    def _read_removed_samples(self) -> list[OldSample]:
        """Return the samples that earlier updates removed, except those of other jobs' splits."""
        contents = self.previous.contents
        others = contents.splits.keys() - self.splits.keys()
        samples = []
        for split in sorted(contents.folder.splits_with_history() - others):
            self.history[split] = []
            rows = contents.folder.read_ledger(history_path(split))
            if rows is None:
                where = f"{contents.folder}/{history_path(split)}"
                self._context.observer.warn(f"{where} is damaged, so its samples count as new")
            samples += [OldSample(row, split) for row in rows or ()]
        return samples

    def _read_new_samples(self, old: Sequence[OldSample]) -> list[NewSample]:
        """Read the unmatched items for their identities, in each version that `old` ledgers use."""
        if not old:  # they can only be additions, so there is no need to read them yet
            return []
        indexes = [index for index in range(len(self._items)) if index not in self._matches]
        items = self._items.select(indexes)
        # Records stand in for a lost ledger, and a transform may have given them other names.
        job = self._context.job
        renames = job.cuts_images or not all(transform.is_built_in for transform in job.transforms)
        unlisted = [sample.row.identity for sample in old if not sample.row.key]
        identify = partial(
            _identify,
            as_checksums=any(isinstance(sample.row.identity.image, int) for sample in old),
            as_converted=any(renames or not identity.name for identity in unlisted),
        )
        samples = []
        results = self._context.map(identify, items)
        for index, item, identities in zip(indexes, items, results, strict=True):
            is_file = item.size is None and item.key.endswith(item.file.name)
            known = identities if isinstance(identities, list) else [SampleIdentity()]
            samples.append(NewSample(index, item.key, is_file, known))
        return samples

    def _adopt_candidates(self, old: list[OldSample], new: list[NewSample]) -> list[OldSample]:
        """Adopt each candidate split that is mostly in the input, and return its absent samples.

        A few matches prove nothing, since two splits may share duplicates.
        """
        matcher = Matcher(old, new)
        matches = match_samples(matcher)
        present = Counter(match.old.split for match in matches.values())
        absent = Counter(sample.split for sample in matcher.old)
        for name, state in self.previous.candidates.items():
            if present[name] > absent[name]:
                self.splits[name] = state
            elif self.previous.in_place:
                warning = f"the split {name} is not in this input, and stays as it is"
                self._context.observer.warn(warning)
        self._matches |= {i: m for i, m in matches.items() if m.old.split in self.splits}
        return [sample for sample in matcher.old if sample.split in self.splits]

    def _find_splits_to_pin(self) -> None:
        """Fill `pinned_splits` with the splits whose samples stay, whatever the input says."""
        context, shares = self._context, self._context.job.settings.splits
        given = context.input_splits()
        matched = {match.old.split for match in self._matches.values()}
        for name, state in self.splits.items():
            # Release 0.2.0 stored no draws, so any split of a job with `splits` may have had one.
            was_given = state.pinned_labels is not None or not state.config.get("splits")
            # If this same input gave the split before, the user has moved its samples on purpose.
            was_emptied = was_given and has_same_input_paths(state, context.source)
            is_lost = name in matched and name not in given and not was_emptied
            if state.draw or (shares and is_in_draw(name, shares)) or is_lost:
                self.pinned_splits.add(name)
            if is_lost and not (shares or state.draw):
                context.observer.warn(
                    f"the input does not give the split {name}: its samples stay in it, "
                    "but new samples go to train (add splits= to share them out)"
                )
        if shares or self.pinned_splits:
            self.pinned_splits |= self.history.keys() - self.splits.keys()

    def _count_changes(self, absent: Sequence[OldSample]) -> None:
        present = [match for match in self._matches.values() if match.old.receipt]
        counts = Counter((match.old.row.outcome, match.is_unchanged) for match in present)
        self.changes = UpdateCounts(
            added=len(self._items) - len(present) + counts[ERROR, False],
            changed=sum(
                n for (outcome, same), n in counts.items() if outcome != ERROR and not same
            ),
            removed=sum(bool(old.receipt) and old.row.outcome == WRITTEN for old in absent),
            kept=counts[WRITTEN, True],
        )

    def summary(self) -> str:
        """Return a line with the counts of changes, and the reason if no record can be copied."""
        added, changed, removed, kept = self.changes
        line = f"{added:,} added, {changed:,} changed, {removed:,} removed, {kept:,} kept"
        if any(not state.record_fingerprint for state in self.splits.values()):
            return f"{line}; {self.previous.contents.folder} has no ledger, so all count as changed"
        if kept and self.has_untracked_inputs:
            return f"{line}; your code may read values that can change, so all are converted again"
        if kept and not self._copyable_splits():
            return f"{line}; the settings or the classes have changed, so all are converted again"
        return line

    def _copyable_splits(self) -> set[str]:
        """Return the splits whose records can be copied, as this job would make equal ones."""
        job = self._context.job
        if job.settings.overwrite or self.has_untracked_inputs:
            return set()
        return {
            name
            for name, state in self.splits.items()
            if state.record_fingerprint == job.record_fingerprint
            and state.container == job.container.name
        }

    def add_copies(self, shards: Sequence[Shard]) -> list[Shard]:
        """Return the shards, with the previous records to copy for each unchanged sample."""
        job, contents = self._context.job, self.previous.contents
        copyable = self._copyable_splits() if shards else set()
        records: dict[str, list[Item]] = {}
        copies = self._permanent_failures(copyable) if job.downloads else {}
        for index, match in self._matches.items():
            old, identity, receipt = match.old, match.reusable_as, match.old.receipt
            if not (identity and receipt and old.row.outcome == WRITTEN and old.split in copyable):
                continue
            key = self._items[index].key
            # The key seeds the transforms' random draws, and names a sample that has no name.
            if job.transforms and key != old.row.key:
                continue
            if receipt.id not in records:
                is_there = contents.sizes.get(receipt.name) == receipt.bytes
                records[receipt.id] = (
                    list_old_records(job, contents.folder, receipt) if is_there else []
                )
            if len(records[receipt.id]) == receipt.stats.records:
                stats, start = receipt.stats, old.index_in_shard
                copied = records[receipt.id][start : start + old.row.records]
                written = stats.records - stats.extra_records
                size = stats.input_bytes // written if job.downloads else 0
                copies[key] = RecordCopy(copied, identity, stats.layout, size)
        return [replace(shard, copies=copies) for shard in shards]

    def _permanent_failures(self, splits: set[str]) -> dict[str, Reusable]:
        """Return the permanent download failures of the unchanged rows, by key."""
        receipts = [r for r in self.previous.contents.receipts.values() if r.split in splits]
        rejects = {key: r for receipt in receipts for key, r in permanent_rejects(receipt).items()}
        rows = (match.old.row for match in self._matches.values() if match.reusable_as)
        return {row.key: as_failure(rejects[row.key], row) for row in rows if row.key in rejects}


def _identify(
    converter: Converter, item: Item, *, as_checksums: bool, as_converted: bool
) -> list[SampleIdentity]:
    """Return an item's identity, then the versions of it that releases 0.2.0 and 0.1.0 stored."""
    loaded = converter.load_with_identity(item)
    identities = [loaded.identity]
    if as_checksums:
        names = converter.job.classes.names
        identities.append(
            legacy_identity(loaded.sample, loaded.record, loaded.features or {}, names)
        )
    if as_converted:
        with suppress(Drop):
            _, encoded = converter.load_and_encode(item)
            identities += map(stored_identity, islice(encoded, 1))
    return identities
