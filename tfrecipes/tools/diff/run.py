"""Compares two datasets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from tfrecipes.base.text import count, printable, redact, some
from tfrecipes.engine.context import Observer
from tfrecipes.engine.job import Job
from tfrecipes.storage.input import Input
from tfrecipes.tools import markup
from tfrecipes.tools.diff.pairing import Pairing, changes
from tfrecipes.tools.diff.snapshot import Entry, Snapshot, snapshot
from tfrecipes.tools.scan import Unreadable, open_for_scan

_KINDS = "added", "removed", "changed", "moved"
_IN_TEXT, _IN_HTML = 10, 200  # the most names of each kind


@dataclass(frozen=True, repr=False)
class Diff:
    """Names are the second dataset's, but for those that were removed."""

    sources: tuple[str, str]
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]  # image, label, annotations or another feature
    moved: Sequence[str]  # to another split
    unchanged: int
    details: Mapping[str, Sequence[str]]  # by kind, for each of its names: the split, or the change
    notes: Sequence[str]  # on what does not count as a difference
    unreadable: Sequence[Unreadable]

    @property
    def ok(self) -> bool:
        """Whether every sample was read, and the two hold the same."""
        return not (self.added or self.removed or self.changed or self.moved or self.unreadable)

    def as_json(self) -> dict[str, Sequence[str]]:
        return {kind: getattr(self, kind) for kind in _KINDS}

    def __repr__(self) -> str:
        lines = []
        for kind, rows, more in self._tables(_IN_TEXT):
            lines += [f"{kind}:", *(f"  {name} ({detail})" for name, detail in rows)]
            lines += [f"  and {more:,} more" + ", which --json lists" * (kind in _KINDS)] * (
                more > 0
            )
        lines += [*(f"note: {note}" for note in self.notes), self._headline()]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        parts = [f"<p>{markup.text(line)}</p>" for line in (self._headline(), *self.notes)]
        for kind, rows, more in self._tables(_IN_HTML):
            parts += [markup.table([(kind, ""), *rows])]
            parts += [f'<p class="faint">and {more:,} more</p>'] * (more > 0)
        return markup.fragment(parts)

    def _headline(self) -> str:
        counts = [f"{len(names):,} {kind}" for kind, names in self.as_json().items()]
        counts += [f"{len(self.unreadable):,} unreadable"] * bool(self.unreadable)
        verdict = "no differences" if self.ok else ", ".join(counts)
        return f"{' to '.join(self.sources)}: {verdict}; {self.unchanged:,} unchanged"

    def _tables(self, most: int) -> Iterator[tuple[str, Sequence[tuple[str, str]], int]]:
        for kind, names in self.as_json().items():
            if rows := list(islice(zip(names, self.details[kind], strict=True), most)):
                yield kind, rows, len(names) - most
        if self.unreadable:
            yield "unreadable", self.unreadable[:most], len(self.unreadable) - most


def diff(old: tuple[Job, Input], new: tuple[Job, Input], observer: Observer) -> Diff:
    def read(job: Job, source: Input) -> Snapshot:
        with open_for_scan(job, source, observer) as context:
            return snapshot(context)

    return compare(read(*old), read(*new), (redact(str(old[1])), redact(str(new[1]))))


def compare(old: Snapshot, new: Snapshot, sources: tuple[str, str]) -> Diff:
    pairing, unchanged = Pairing(old.entries, new.entries), 0
    rows: dict[str, list[tuple[str, str]]] = {kind: [] for kind in _KINDS}
    renumbered: set[str] = set()
    had, has = old.feature_keys(), new.feature_keys()
    shared = had & has
    for before, after in pairing.samples():
        if what := ", ".join(changes(before, after, shared)):
            rows["changed"].append((after.name, what))
        if before.split != after.split:
            rows["moved"].append((after.name, f"{before.split} to {after.split}"))
        unchanged += not what and before.split == after.split
        renumbered.update(_renumbered(before, after))
    rows["added"] = [(entry.name, entry.split) for entry in pairing.new]
    rows["removed"] = [(entry.name, entry.split) for entry in pairing.old]
    notes = [f"classes with new numbers: {some(sorted(renumbered))}"] if renumbered else []
    for source, keys in zip(sources, (had - has, has - had), strict=True):
        notes += [f"features that only {source} has: {some(sorted(keys))}"] * bool(keys)
    if renamed := list(pairing.by(lambda entry: entry.image)):
        moved = sum(before.split != after.split for before, after in renamed)
        notes.append(
            f"{count(len(renamed), 'removed image')} came back under another name "
            f"({moved:,} in another split), such as {renamed[0][0].name} as {renamed[0][1].name}"
        )
    for found in rows.values():
        found.sort()
    return Diff(
        sources,
        **{kind: [name for name, _ in found] for kind, found in rows.items()},
        unchanged=unchanged,
        details={kind: [detail for _, detail in found] for kind, found in rows.items()},
        notes=notes,
        unreadable=old.unreadable + new.unreadable,
    )


def _renumbered(old: Entry, new: Entry) -> Iterator[str]:
    for one, other in zip(old.classes, new.classes, strict=False):
        if one and other and one.name and one.name == other.name and one.number != other.number:
            yield one.name
