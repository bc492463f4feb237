"""Compares two datasets, sample by sample."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError
from tfrecipes.base.hashing import DIGEST_LENGTH, digest_bytes
from tfrecipes.base.text import count, first_few, printable, redact
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.identity import Matcher, digest_value
from tfrecipes.engine.job import Job
from tfrecipes.imaging.formats import without_image_extension
from tfrecipes.model.classes import Class, classes_of, image_classes
from tfrecipes.model.images.digests import image_digest
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import as_column
from tfrecipes.model.records.features import Floats, as_feature
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample, images_of, label_list, object_sets
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.tools import markup
from tfrecipes.tools.scan import Unreadable, class_names, open_for_scan, scan

_KINDS = "added", "removed", "changed", "moved"
_MAX_TEXT_ROWS, _MAX_HTML_ROWS = 10, 200  # of each kind
# Annotation files round coordinates: COCO to a hundredth of a pixel, YOLO to six decimals.
_PIXEL_TOLERANCE, _RELATIVE_TOLERANCE = 0.01, 2e-6
_AREA = "objects/area"


@dataclass(frozen=True, repr=False)
class Diff:
    """The result of `tfrecipes.diff`. It prints as a report, also in a notebook.

    Attributes:
        sources: The old and the new dataset, as they were given.
        added: The names of the samples that only the new dataset has.
        removed: The names of the samples that only the old dataset has.
        changed: The new names of the samples whose image, label or another feature differs.
        moved: The new names of the samples that are in another split.
        unchanged: The number of samples that are the same in both.
        details: For each of those four lists, the split or the change of each name in it.
        notes: Remarks on what does not count as a difference, such as renumbered classes.
        unreadable: The `where` and `reason` of each sample that could not be read.
    """

    sources: tuple[str, str]
    added: Sequence[str]
    removed: Sequence[str]
    changed: Sequence[str]
    moved: Sequence[str]
    unchanged: int
    details: Mapping[str, Sequence[str]]
    notes: Sequence[str]
    unreadable: Sequence[Unreadable]

    @property
    def ok(self) -> bool:
        """Whether every sample was read, and the two datasets hold the same."""
        return not (self.added or self.removed or self.changed or self.moved or self.unreadable)

    def as_json(self) -> dict[str, Sequence[str]]:
        """Return the names of the added, removed, changed and moved samples."""
        return {kind: getattr(self, kind) for kind in _KINDS}

    def __repr__(self) -> str:
        lines = []
        for kind, rows, omitted in self._tables(_MAX_TEXT_ROWS):
            lines += [f"{kind}:", *(f"  {name} ({detail})" for name, detail in rows)]
            if omitted > 0:
                hint = ", which --json lists" if kind in _KINDS else ""
                lines.append(f"  and {omitted:,} more{hint}")
        lines += [*(f"note: {note}" for note in self.notes), self._headline()]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        parts = [markup.element("p", line) for line in (self._headline(), *self.notes)]
        for kind, rows, omitted in self._tables(_MAX_HTML_ROWS):
            parts.append(markup.table([(kind, ""), *rows]))
            if omitted > 0:
                parts.append(markup.element("p", f"and {omitted:,} more", "faint"))
        return markup.fragment(parts)

    def _headline(self) -> str:
        counts = [f"{len(names):,} {kind}" for kind, names in self.as_json().items()]
        if self.unreadable:
            counts.append(f"{len(self.unreadable):,} unreadable")
        outcome = "no differences" if self.ok else ", ".join(counts)
        return f"{' to '.join(self.sources)}: {outcome}; {self.unchanged:,} unchanged"

    def _tables(self, limit: int) -> Iterator[tuple[str, Sequence[tuple[str, str]], int]]:
        """Yield each kind that occurs, its first rows, and how many more rows it has."""
        for kind, names in self.as_json().items():
            if rows := list(islice(zip(names, self.details[kind], strict=True), limit)):
                yield kind, rows, len(names) - limit
        if self.unreadable:
            yield "unreadable", self.unreadable[:limit], len(self.unreadable) - limit


class SampleSummary(NamedTuple):
    """The name, split, classes, coordinates and digests by which two samples are compared."""

    name: str
    has_name: bool  # if not, `name` is only its position, which any shuffle changes
    image: str  # a digest of its images, without the masks
    split: str = ""
    labels: tuple[Class | None, ...] = ()  # the classes of the whole image, by name
    classes: tuple[Class | None, ...] = ()  # each object's
    masks: str = ""  # a digest of their values
    coordinates: bytes = b""  # of boxes and points, as float32
    tolerance: float = 0  # by which a coordinate may differ
    areas: bytes = b""  # of the objects, as float32
    keys: tuple[str, ...] = ()  # of its other features and columns
    digests: str = ""  # of their values, end to end

    def features(self) -> dict[str, str]:
        """Return the digest of each of the other features, by its key."""
        starts = range(0, len(self.digests), DIGEST_LENGTH)
        digests = (self.digests[start : start + DIGEST_LENGTH] for start in starts)
        return dict(zip(self.keys, digests, strict=True))


class Snapshot(NamedTuple):
    """The summaries of one dataset's samples, and the errors of its unreadable ones."""

    samples: list[SampleSummary]
    unreadable: list[Unreadable]

    def feature_keys(self) -> set[str]:
        """Return the keys of the other features that any sample has."""
        return set().union(*{sample.keys for sample in self.samples})


def diff(old: tuple[Job, Input], new: tuple[Job, Input], observer: Observer) -> Diff:
    """Read two inputs, each with its job's reader and schema, and return their differences."""
    snapshots = []
    for job, source in (old, new):
        with open_for_scan(job, source, observer) as context:
            snapshots.append(_take_snapshot(context))
    before, after = snapshots
    first, second = (redact(str(source)) for _, source in (old, new))
    return _compare(before, after, (first, second))


def _compare(old: Snapshot, new: Snapshot, sources: tuple[str, str]) -> Diff:
    matcher, unchanged = Matcher(old.samples, new.samples), 0
    rows: dict[str, list[tuple[str, str]]] = {kind: [] for kind in _KINDS}
    renumbered: set[str] = set()
    old_keys, new_keys = old.feature_keys(), new.feature_keys()
    shared_keys = old_keys & new_keys
    for before, after in _pair_samples(matcher):
        if changes := ", ".join(_changes(before, after, shared_keys)):
            rows["changed"].append((after.name, changes))
        if before.split != after.split:
            rows["moved"].append((after.name, f"{before.split} to {after.split}"))
        elif not changes:
            unchanged += 1
        renumbered.update(_renumbered_classes(before, after))
    rows["added"] = [(sample.name, sample.split) for sample in matcher.new]
    rows["removed"] = [(sample.name, sample.split) for sample in matcher.old]
    notes = [f"classes with new numbers: {first_few(sorted(renumbered))}"] if renumbered else []
    for source, keys in zip(sources, (old_keys - new_keys, new_keys - old_keys), strict=True):
        if keys:
            notes.append(f"features that only {source} has: {first_few(sorted(keys))}")
    if renamed := matcher.pair_by(lambda sample: sample.image, lambda sample: sample.image):
        moved = sum(before.split != after.split for before, after in renamed)
        before, after = renamed[0]
        notes.append(
            f"{count(len(renamed), 'removed image')} came back under another name "
            f"({moved:,} in another split), such as {before.name} as {after.name}"
        )
    for table in rows.values():
        table.sort()
    return Diff(
        sources,
        **{kind: [name for name, _ in table] for kind, table in rows.items()},
        unchanged=unchanged,
        details={kind: [detail for _, detail in table] for kind, table in rows.items()},
        notes=notes,
        unreadable=old.unreadable + new.unreadable,
    )


def _pair_samples(
    matcher: Matcher[SampleSummary, SampleSummary],
) -> Iterator[tuple[SampleSummary, SampleSummary]]:
    """Pair samples by name, or by image where there are no names, the most similar first."""
    by_name = all(any(sample.has_name for sample in side) for side in (matcher.old, matcher.new))

    def identity(sample: SampleSummary) -> str:
        return sample.name if by_name and sample.has_name else sample.image

    keys: list[Callable[[SampleSummary], Hashable]] = [
        lambda s: (
            identity(s),
            s.image,
            s.split,
            s.labels,
            s.classes,
            s.masks,
            s.coordinates,
            s.digests,
        ),
        lambda s: (identity(s), s.image, s.split),
        lambda s: (identity(s), s.image),
        # An export may spell a file extension otherwise, as VOC's loaders need .jpg.
        lambda s: (without_image_extension(identity(s)), s.image),
        lambda s: (identity(s), s.split),
        identity,
        lambda s: s.name,  # nameless, and in the same position
    ]
    for key in keys:
        yield from matcher.pair_by(key, key)


def _changes(old: SampleSummary, new: SampleSummary, keys: Container[str]) -> Iterator[str]:
    """Yield the name of each part that differs. Of the other features, only `keys` count."""
    if old.image != new.image:
        yield "image"
    if not _are_same_labels(old.labels, new.labels):
        before, after = (" + ".join(map(str, one.labels)) or "none" for one in (old, new))
        yield f"label {before} to {after}"
    if not (
        (old.masks, len(old.classes)) == (new.masks, len(new.classes))
        and all(map(_is_same_class, old.classes, new.classes))
        and _are_close(old.coordinates, new.coordinates, max(old.tolerance, new.tolerance))
    ):
        yield "annotations"
    differing = set() if _are_close(old.areas, new.areas, _PIXEL_TOLERANCE) else {_AREA}
    if (old.keys, old.digests) != (new.keys, new.digests):
        differing |= {key for key, _ in old.features().items() ^ new.features().items()}
    yield from (key for key in sorted(differing) if key in keys)


def _are_close(old: bytes, new: bytes, tolerance: float) -> bool:
    if len(old) != len(new):
        return False
    one, other = np.frombuffer(old, np.float32), np.frombuffer(new, np.float32)
    return old == new or np.allclose(one, other, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)


def _are_same_labels(old: Sequence[Class | None], new: Sequence[Class | None]) -> bool:
    """Return whether two images have the same classes, in any order."""
    return len(old) == len(new) and all(any(_is_same_class(a, b) for b in new) for a in old)


def _is_same_class(one: Class | None, other: Class | None) -> bool:
    """Compare two classes by name if both have one, and otherwise by number."""
    if one is None or other is None:
        return one is other
    if one.name and other.name:
        return one.name == other.name
    return str(one) == str(other) or one.number == other.number


def _renumbered_classes(old: SampleSummary, new: SampleSummary) -> Iterator[str]:
    for one, other in zip(old.labels + old.classes, new.labels + new.classes, strict=False):
        if one and other and one.name and one.name == other.name and one.number != other.number:
            yield one.name


def _take_snapshot(context: Context) -> Snapshot:
    snapshot, names = Snapshot([], []), class_names(context)
    interned: dict[Any, Any] = {}  # a million samples have few classes and few sets of keys
    for item, summary in scan(context, _summarize):
        if isinstance(summary, DataError):
            snapshot.unreadable.append(Unreadable.of(context, item, summary))
            continue
        with_names = (class_ and class_.with_name(names) for class_ in summary.classes)
        classes = tuple(interned.setdefault(class_, class_) for class_ in with_names)
        labels = tuple(sorted((one.with_name(names) for one in summary.labels if one), key=str))
        snapshot.samples.append(
            summary._replace(
                split=item.split,
                labels=interned.setdefault(labels, labels),
                classes=interned.setdefault(classes, classes),
                keys=interned.setdefault(summary.keys, summary.keys),
            )
        )
    return snapshot


def _summarize(converter: Converter, item: Item) -> SampleSummary:
    loaded = converter.load(item)
    sample, record, features = loaded.sample, loaded.record, loaded.features
    if sample is None:  # a record without an image is identified by its whole content
        assert record
        content = record.payload if features is None else _feature_digests(features)
        return SampleSummary(item.key, False, digest_value(content))
    images = list(images_of(sample))
    masks = [_mask_digest(mask) for mask in _masks(sample)]
    areas = [o.areas for o in object_sets(sample, of_others=True) if o.areas is not None]
    other_features = dict(_other_features(sample))
    if areas:
        other_features[_AREA] = None  # only its presence counts here
    digests = _feature_digests(other_features)
    return SampleSummary(
        name=sample.name or item.key,
        has_name=bool(sample.name),
        image=digest_value([image_digest(image) for image in images if not image.is_mask]),
        labels=tuple(image_classes(sample)),
        classes=tuple(classes_of(sample.objects)),
        masks=digest_value(masks) if masks else "",
        coordinates=b"".join(map(_as_float32, _coordinates(sample))),
        tolerance=_RELATIVE_TOLERANCE + _PIXEL_TOLERANCE / min(sample.image.size),
        areas=b"".join(map(_as_float32, areas)),
        keys=tuple(digests),
        digests="".join(digests.values()),
    )


def _other_features(sample: Sample) -> Iterator[tuple[str, Any]]:
    """Yield (key, value) for each feature and column that is not an image, class or coordinate."""
    # A schema writes the name where a sample has no id, and that is not an id to compare.
    no_id = as_feature(sample.name or "")
    class_keys = () if label_list(sample) is None else sample.label_keys
    for key, value in sample.features.items():
        if key == CAPTION and not any(as_feature(value) or ()):
            continue  # formats differ in whether they store an absent caption
        if key not in class_keys and not (key.endswith("source_id") and as_feature(value) == no_id):
            yield key, value
    for prefix, objects in {"objects": sample.objects, **sample.more_objects}.items():
        if objects:
            for name, values in objects.columns.items():
                if objects is not sample.objects or name not in ("label", "text"):
                    yield f"{prefix}/{name}", as_column(name, values)
    for name, other in sample.others.items():
        yield from ((f"{name}/{key}", value) for key, value in _other_features(other))
        if other.objects:
            yield f"{name}/objects/label", as_column("label", other.objects.columns.get("label"))


def _feature_digests(features: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest of each value as a record would hold it, in the order of the keys."""
    digests = {}
    for key in sorted(features):
        value = as_feature(features[key])
        is_floats = type(value) is Floats
        digests[key] = digest_bytes(_as_float32(value) if is_floats else ascii(value).encode())
    return digests


def _coordinates(sample: Sample) -> Iterator[Any]:
    """Yield the arrays of a sample's points and boxes, whatever keys they are stored under."""
    for part in (sample, *sample.others.values()):
        yield from part.points.values()
    for objects in object_sets(sample, of_others=True):
        yield from (objects.boxes, *objects.points.values())


def _masks(sample: Sample) -> Iterator[Image]:
    for part in (sample, *sample.others.values()):
        yield from part.masks.values()
    for objects in object_sets(sample, of_others=True):
        yield from objects.masks or ()


def _mask_digest(mask: Image) -> str:
    """Return a digest of a mask's decoded pixels, so that its file format does not matter."""
    pixels = mask.pixels()
    return digest_value((pixels.shape, digest_bytes(pixels.tobytes())))


def _as_float32(values: Any) -> bytes:
    return np.asarray(values, np.float32).tobytes()
