"""Reads every sample once, and keeps a few hundred bytes of each."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.imaging.similarity import SIGNATURE, Positions, Signatures, kept_for
from tfrecipes.model.classes import Class, class_of, classes_of
from tfrecipes.model.images.duplicates import is_blank, signature_of
from tfrecipes.storage.item import Item
from tfrecipes.tools.audit.result import Findings, Group, Member
from tfrecipes.tools.survey import Unreadable, named, names_as_read, survey, unreadable

_TINY = 32  # pixels; less in a set whose usual image is itself small


class Seen(NamedTuple):
    name: str | None
    label: Class | None
    objects: list[Class | None]
    signature: bytes
    blank: bool


def look(converter: Converter, item: Item) -> Seen:
    loaded = converter.load(item)
    if (sample := loaded.sample) is None:  # asked again, the schema says why it finds no image
        assert loaded.record
        sample = converter.job.schema.instance.read(dict(loaded.record.features))
    signature = signature_of(sample)
    is_flat = not np.frombuffer(signature, SIGNATURE)["detailed"][0]
    blank = is_flat and any(is_blank(part.image) for part in (sample, *sample.others.values()))
    return Seen(sample.name, class_of(sample), classes_of(sample.objects), signature, blank)


class Kind(NamedTuple):
    """What many samples have in common, and so is stored once."""

    split: str
    label: str | None
    classes: frozenset[str]  # the label, or else those of the objects


@dataclass
class Gathered:
    names: list[str] = field(default_factory=list)
    kinds: list[Kind] = field(default_factory=list)
    packed: bytearray = field(default_factory=bytearray)
    blank: list[int] = field(default_factory=list)
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    unreadable: list[Unreadable] = field(default_factory=list)
    imageless: bool = False  # whether some of those are sound records that hold no image
    key_hashes: "array[int]" = field(default_factory=lambda: array("q"))  # to find items again

    @property
    def signatures(self) -> Signatures:
        return np.frombuffer(self.packed, SIGNATURE)

    def members(self, positions: Sequence[int]) -> list[Member]:
        sizes = self.signatures["size"][list(positions)].tolist()
        return [
            Member(self.names[p], self.kinds[p].split, self.kinds[p].label, (height, width), p)
            for p, (height, width) in zip(positions, sizes, strict=True)
        ]


def gather(context: Context) -> Gathered:
    found, names, first_error = Gathered(), names_as_read(context), None
    kinds: dict[Kind, Kind] = {}
    for item, seen in survey(context, look):
        if isinstance(seen, DataError):
            found.unreadable.append(unreadable(context, item, seen))
            found.imageless |= isinstance(seen, NoImageError)
            first_error = first_error or seen
            continue
        classes = [
            str(named(c, names)) for c in ([seen.label] if seen.label else seen.objects) if c
        ]
        kind = Kind(item.split, classes[0] if seen.label else None, frozenset(classes))
        if seen.blank:
            found.blank.append(len(found.names))
        found.names.append(seen.name or item.key)
        found.key_hashes.append(hash(item.key))
        found.kinds.append(kinds.setdefault(kind, kind))
        found.packed += seen.signature
        found.counts[item.split].update(classes)
    if first_error and not found.names:
        raise DataError(": ".join(found.unreadable[0]), first_error.hint)
    if not found.names:
        raise DataError(f"{context.source}: there are no samples")
    return found


def judge(found: Gathered, source: str) -> Findings:
    signatures, kinds = found.signatures, found.kinds
    groups = _groups(found, kept_for(signatures, [kind.split for kind in kinds]))

    def differ_in(trait: Callable[[int], object], group: Group) -> bool:
        return len(set(filter(None, (trait(member.position) for member in group)))) > 1

    def leaks(group: Group) -> bool:
        return differ_in(lambda position: kinds[position].split, group)

    def conflicts(group: Group) -> bool:
        return differ_in(lambda position: kinds[position].classes, group)

    groups.sort(key=lambda group: (not leaks(group), not conflicts(group)))
    digests, sides = signatures["digest"], signatures["size"].min(1)
    below = min(_TINY, int(np.median(sides)) // 2)
    classes = {split: dict(sorted(found.counts[split].items())) for split in sorted(found.counts)}
    every = {name for counts in classes.values() for name in counts}
    # A split with no labels at all, as a competition's test set, lacks nothing.
    lacking = {split: sorted(every - set(counts)) for split, counts in classes.items() if counts}
    return Findings(
        source,
        samples=dict(sorted(Counter(kind.split for kind in kinds).items())),
        classes=classes,
        missing={split: names for split, names in lacking.items() if names},
        duplicates=groups,
        exact=[group for group in groups if not differ_in(lambda p: bytes(digests[p]), group)],
        leaks=list(filter(leaks, groups)),
        conflicts=list(filter(conflicts, groups)),
        blank=found.members(found.blank),
        tiny=found.members(np.flatnonzero(sides < below).tolist()),
        tiny_below=below,
        unreadable=found.unreadable,
    )


def _groups(found: Gathered, kept: Positions) -> list[Group]:
    copies: dict[int, list[int]] = defaultdict(list)
    for position in np.flatnonzero(kept != np.arange(len(kept))).tolist():
        copies[int(kept[position])].append(position)
    return [tuple(found.members([first, *copies[first]])) for first in sorted(copies)]
