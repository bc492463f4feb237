"""Summarises the type, length and image shape of each feature over a dataset's records."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter, length_hint

from tfrecipes.base.errors import DataError
from tfrecipes.imaging.formats import format_of
from tfrecipes.imaging.probe import probe
from tfrecipes.model.records.features import KINDS, Bytes, Features
from tfrecipes.model.sample import Origin, Sample, images_of

# These are plain tuples, since they are made for every record.
ImageForm = tuple[str, int, int, int, str]  # an image's format, height, width, channels and dtype
Signature = tuple[tuple[str, ...], tuple[type, ...], tuple[int, ...]]  # keys, kinds and lengths

header_form = attrgetter("format", "height", "width", "channels", "dtype")


@dataclass
class Column:
    """A summary of one feature over many records. Receipts store it under these field names."""

    kinds: list[str]
    records: int  # that hold it with a kind
    fewest: int  # values in one record
    most: int
    formats: list[str] = field(default_factory=list)  # of the images in it
    shape: list[int] = field(default_factory=list)  # of those images; -1 where it varies
    channels: list[int] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)

    def merge(self, other: "Column") -> None:
        """Add the records that `other` summarises."""
        self.records += other.records
        self.fewest, self.most = min(self.fewest, other.fewest), max(self.most, other.most)
        for name in ("kinds", "formats", "channels", "dtypes"):
            setattr(self, name, sorted({*getattr(self, name), *getattr(other, name)}))
        pairs = zip(self.shape or other.shape, other.shape or self.shape, strict=True)
        self.shape = [side if side == other_side else -1 for side, other_side in pairs]

    def fixed_length(self, records: int) -> int | None:
        """Return the feature's length if it is the same in all `records` records, or else None."""
        return self.most if self.records == records and self.fewest == self.most > 0 else None


Profile = dict[str, Column]


def merge(profile: Profile, other: Profile) -> None:
    """Add the records that `other` summarises to `profile`."""
    for key, column in other.items():
        profile.setdefault(key, Column([], 0, column.fewest, column.most)).merge(column)


class Profiler:
    """Builds a `Profile` by counting the distinct signatures and image forms of records."""

    def __init__(self) -> None:
        self._signatures: Counter[Signature] = Counter()
        self._images: set[tuple[str, ImageForm]] = set()

    def add(self, signature: Signature, images: Iterable[tuple[str, ImageForm]]) -> None:
        """Count one record, given its signature and the forms of its images by key."""
        self._signatures[signature] += 1
        self._images.update(images)

    def profile(self) -> Profile:
        """Return the profile of the records so far, sorted by key."""
        profile: Profile = {}
        for signature, records in self._signatures.items():
            for key, kind, length in zip(*signature, strict=True):
                if kind is type(None):
                    column = Column([], 0, length, length)
                else:
                    column = Column([KINDS[kind]], records, length, length)
                merge(profile, {key: column})
        for key, (format, height, width, channels, dtype) in self._images:
            image = Column([], 0, profile[key].fewest, profile[key].most)
            image.formats, image.dtypes = [format] if format else [], [dtype]
            image.shape, image.channels = [height, width, channels], [channels]
            profile[key].merge(image)
        return dict(sorted(profile.items()))


def feature_signature(features: Features) -> Signature:
    """Return the key, kind and length of each of a record's features."""
    values = features.values()
    return tuple(features), tuple(map(type, values)), tuple(map(length_hint, values))


def is_image(data: bytes) -> bool:
    """Return whether `data` starts with the signature of a known image format."""
    return format_of(data) is not None


def sample_image_forms(sample: Sample, features: Features) -> list[tuple[str, ImageForm]]:
    """Return the key and `ImageForm` of each image of a sample, given its written features."""
    forms: list[tuple[str, ImageForm]] = []
    for image in images_of(sample):
        data, form = image.data, header_form(image.header)
        for key in features:
            if type(feature := features[key]) is Bytes and data in feature:
                forms.append((key, form))
    matched_keys = dict(forms).keys()
    if isinstance(sample.origin, Origin) and not matched_keys >= sample.origin.images.keys():
        # Pixels that are packed, as in a list of floats, have a shape but no format.
        for key, images in sample.origin.images_in(sample).items():
            if key in features and key not in matched_keys:
                forms += [(key, header_form(image.header._replace(format=""))) for image in images]
    return forms


def probe_image_forms(features: Features) -> list[tuple[str, ImageForm]]:
    """Return the key and `ImageForm` of each encoded image among the features, from its header."""
    forms = []
    for key, feature in features.items():
        if type(feature) is Bytes and feature and format_of(feature[0]):
            try:
                forms.append((key, header_form(probe(feature[0]))))
            except DataError:
                forms.append((key, ("damaged", -1, -1, -1, "uint8")))
    return forms
