"""Decides which sample of one dataset is which of another, and how the two differ."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence

from tfrecipes.model.classes import Class
from tfrecipes.tools.diff.snapshot import Entry

Key = Callable[[Entry], Hashable]


class Pairing:
    """`old` and `new` hold what has no partner yet."""

    def __init__(self, old: Sequence[Entry], new: Sequence[Entry]) -> None:
        self.old, self.new = list(old), list(new)

    def samples(self) -> Iterator[tuple[Entry, Entry]]:
        """By name, or by image where there are no names. Among namesakes, the closest first."""
        by_name = all(any(entry.is_named for entry in side) for side in (self.old, self.new))

        def identity(entry: Entry) -> Hashable:
            return entry.name if by_name and entry.is_named else entry.image

        def content(entry: Entry) -> Hashable:
            return identity(entry), entry.image, entry.classes, entry.annotations, entry.hashes

        yield from self.by(lambda entry: (content(entry), entry.split))
        yield from self.by(lambda entry: (identity(entry), entry.image, entry.split))
        yield from self.by(lambda entry: (identity(entry), entry.image))
        yield from self.by(lambda entry: (identity(entry), entry.split))
        yield from self.by(identity)
        yield from self.by(lambda entry: entry.name)  # nameless, and in the same place

    def by(self, key: Key) -> Iterator[tuple[Entry, Entry]]:
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for position in reversed(range(len(self.old))):
            waiting[key(self.old[position])].append(position)
        alone = []
        for entry in self.new:
            if partners := waiting.get(key(entry)):
                yield self.old[partners.pop()], entry
            else:
                alone.append(entry)
        left = sorted(position for positions in waiting.values() for position in positions)
        self.old, self.new = [self.old[position] for position in left], alone


def changes(old: Entry, new: Entry, keys: Container[str]) -> Iterator[str]:
    """`keys` are the other features that count: those that both datasets have."""
    if old.image != new.image:
        yield "image"
    if not _same(old.classes[0], new.classes[0]):
        yield f"label {old.classes[0] or 'none'} to {new.classes[0] or 'none'}"
    same_places = (old.annotations, len(old.classes)) == (new.annotations, len(new.classes))
    if not (same_places and all(map(_same, old.classes[1:], new.classes[1:]))):
        yield "annotations"
    if (old.keys, old.hashes) != (new.keys, new.hashes):
        differing = {key for key, _ in old.features().items() ^ new.features().items()}
        yield from (key for key in sorted(differing) if key in keys)


def _same(one: Class | None, other: Class | None) -> bool:
    if one is None or other is None:
        return one is other
    if one.name and other.name:
        return one.name == other.name
    return str(one) == str(other) or one.number == other.number
