"""What the records of a dataset have in common: enough to write code that parses them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import format_of
from tfrecipes.imaging.probe import probe
from tfrecipes.model.records.features import KINDS, Bytes, Features
from tfrecipes.model.sample import Origin, Sample, images_of

Form = tuple[str, int, int, int, str]  # an image's format, height, width, channels and dtype
Signature = tuple[tuple[str, type, int], ...]  # the key, kind and length of each feature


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
        self._signatures: Counter[Signature] = Counter()
        self._images: set[tuple[str, Form]] = set()

    def add(self, signature: Signature, images: Iterable[tuple[str, Form]]) -> None:
        self._signatures[signature] += 1
        self._images.update(images)

    def profile(self) -> Profile:
        profile: Profile = {}
        for signature, records in self._signatures.items():
            for key, kind, length in signature:
                is_set = kind is not type(None)
                column = Column([KINDS[kind]] * is_set, records * is_set, length, length)
                merge(profile, {key: column})
        for key, (format, height, width, channels, dtype) in self._images:
            seen = profile[key]
            shape = [height, width, channels]
            formats = [format] if format else []
            seen.merge(Column([], 0, seen.fewest, seen.most, formats, shape, [channels], [dtype]))
        return dict(sorted(profile.items()))


def signature_of(features: Features) -> Signature:
    return tuple([(key, type(value), len(value or ())) for key, value in features.items()])


def is_image(data: bytes) -> bool:
    return format_of(data) is not None


def forms_of(sample: Sample, features: Features) -> list[tuple[str, Form]]:
    """Which features a schema put the sample's images into."""
    stored = [(image.data, image.header[:5]) for image in images_of(sample)]
    forms = [
        (key, form)
        for key, feature in features.items()
        if type(feature) is Bytes and feature
        for data, form in stored
        if data in feature
    ]
    bare = {key for key, _ in forms}
    if isinstance(sample.origin, Origin) and not bare >= sample.origin.images.keys():
        # Pixels that are wrapped, as in a list of floats, have a shape but no format.
        for key, images in sample.origin.images_in(sample).items():
            if key in features and key not in bare:
                forms += [(key, ("", *image.header[1:5])) for image in images]
    return forms


def forms_in(features: Features) -> list[tuple[str, Form]]:
    """The encoded images of a record that no schema has read."""
    forms = []
    for key, feature in features.items():
        if type(feature) is Bytes and feature and is_image(feature[0]):
            try:
                forms.append((key, probe(feature[0])[:5]))
            except DataError:
                forms.append((key, ("damaged", -1, -1, -1, "uint8")))
    return forms
