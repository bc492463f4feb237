"""What the records of a dataset have in common: enough to write code that parses them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfrecipes.model.features import KINDS, Features

Form = tuple[str, int, int, int, str]  # an image's format, height, width, channels and dtype


@dataclass
class Column:
    """One feature, over many records."""

    kinds: list[str]
    records: int  # that hold it with a kind
    fewest: int  # values in one record
    most: int
    formats: list[str] = field(default_factory=list)  # of the images in it
    shape: list[int] = field(default_factory=list)  # of those images; -1 where it varies
    channels: list[int] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)

    def merge(self, other: "Column") -> None:
        self.records += other.records
        self.fewest, self.most = min(self.fewest, other.fewest), max(self.most, other.most)
        for name in ("kinds", "formats", "channels", "dtypes"):
            setattr(self, name, sorted({*getattr(self, name), *getattr(other, name)}))
        pairs = zip(self.shape or other.shape, other.shape or self.shape, strict=True)
        self.shape = [mine if mine == theirs else -1 for mine, theirs in pairs]

    def fixed_length(self, records: int) -> int | None:
        """How many values it has, if that is the same in all of `records`."""
        return self.most if self.records == records and self.fewest == self.most > 0 else None


Profile = dict[str, Column]


def merge(profile: Profile, other: Profile) -> None:
    for key, column in other.items():
        profile.setdefault(key, Column([], 0, column.fewest, column.most)).merge(column)


class Profiler:
    """Counts cheaply for each record, and does the sums once."""

    def __init__(self) -> None:
        self._layouts: Counter[tuple[tuple[str, type, int], ...]] = Counter()
        self._images: set[tuple[str, Form]] = set()

    def add(
        self, layout: tuple[tuple[str, type, int], ...], images: Iterable[tuple[str, Form]]
    ) -> None:
        self._layouts[layout] += 1
        self._images.update(images)

    def profile(self) -> Profile:
        profile: Profile = {}
        for layout, records in self._layouts.items():
            for key, kind, length in layout:
                is_set = kind is not type(None)
                column = Column([KINDS[kind]] * is_set, records * is_set, length, length)
                merge(profile, {key: column})
        for key, (format, height, width, channels, dtype) in self._images:
            seen = profile[key]
            shape = [height, width, channels]
            seen.merge(Column([], 0, seen.fewest, seen.most, [format], shape, [channels], [dtype]))
        return dict(sorted(profile.items()))


def layout_of(features: Features) -> tuple[tuple[str, type, int], ...]:
    return tuple([(key, type(value), len(value or ())) for key, value in features.items()])
