"""Audit a dataset: summarise each sample in a few hundred bytes, then compare the summaries."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.text import redact
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.imaging import pillow
from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Encoding
from tfrecipes.imaging.geometry import Scale
from tfrecipes.imaging.similarity import SIGNATURE, Signatures, find_kept_copies
from tfrecipes.model.classes import Class, classes_of, image_classes, target_of
from tfrecipes.model.images.duplicates import is_blank, signature_of
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.tools.audit.fixes import suggest_fixes
from tfrecipes.tools.audit.report import Audit, AuditedSample, Group, positions_on_page
from tfrecipes.tools.scan import (
    Unreadable,
    batches,
    class_names,
    open_for_scan,
    sample_of,
    scan,
    with_name,
)

_TINY_SIDE = 32  # pixels; less in a dataset whose usual image is itself small
_THUMBNAIL_SIDE = 160


def audit(
    job: Job,
    source: Input,
    observer: Observer,
    settings: Sequence[str] = (),
    *,
    thumbnails: bool = True,
) -> Audit:
    """Audit any input. The suggested commands repeat `settings`, which are key=value words."""
    with open_for_scan(job, source, observer) as context:
        table = _read_samples(context)
        result = _compare_samples(table, redact(str(source)))
        if thumbnails:
            wanted = {
                table.key_hashes[position]: position for position in positions_on_page(result)
            }
            result = replace(result, thumbnails=_make_thumbnails(context, wanted))
    is_incomplete = bool(context.shards and context.shards.missing_shard_warnings(of_subsets=False))
    fixes = suggest_fixes(result, source, settings, table.has_imageless, is_incomplete)
    return replace(result, mends=list(fixes))


class _SampleSummary(NamedTuple):
    name: str | None
    labels: list[Class]
    target: str  # of a regression, as text
    objects: list[Class | None]
    signature: bytes
    is_blank: bool


class _Category(NamedTuple):
    """A split and its classes, interned because many samples share them."""

    split: str
    label: str | None
    classes: frozenset[str]  # the labels, or else those of the objects


@dataclass
class _SampleTable:
    """The summaries of all the readable samples, as columns."""

    names: list[str] = field(default_factory=list)
    categories: list[_Category] = field(default_factory=list)
    packed_signatures: bytearray = field(default_factory=bytearray)
    key_hashes: "array[int]" = field(default_factory=lambda: array("q"))  # to find items again
    blank_positions: list[int] = field(default_factory=list)
    class_counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    unreadable: list[Unreadable] = field(default_factory=list)
    has_imageless: bool = False  # some of the unreadable are intact records without an image

    @property
    def signatures(self) -> Signatures:
        return np.frombuffer(self.packed_signatures, SIGNATURE)

    def samples_at(self, positions: Sequence[int]) -> list[AuditedSample]:
        sizes = self.signatures["size"][list(positions)].tolist()
        samples = []
        for position, (height, width) in zip(positions, sizes, strict=True):
            name, (split, label, _) = self.names[position], self.categories[position]
            samples.append(AuditedSample(name, split, label, (height, width), position))
        return samples


def _load_sample(converter: Converter, item: Item) -> Sample:
    loaded = converter.load(item)
    if loaded.sample is None:  # reading it again raises the schema's reason
        assert loaded.record
        return sample_of(converter, loaded.record)
    return loaded.sample


def _summarize(converter: Converter, item: Item) -> _SampleSummary:
    sample = _load_sample(converter, item)
    signature = signature_of(sample)
    is_flat = not np.frombuffer(signature, SIGNATURE)["detailed"][0]
    blank = is_flat and any(is_blank(part.image) for part in (sample, *sample.others.values()))
    labels, objects = image_classes(sample), classes_of(sample.objects)
    target = " ".join(f"{value:g}" for value in target_of(sample))
    return _SampleSummary(sample.name, labels, target, objects, signature, blank)


def _read_samples(context: Context) -> _SampleTable:
    table, names, first_error = _SampleTable(), class_names(context), None
    interned: dict[_Category, _Category] = {}
    for item, summary in scan(context, _summarize):
        if isinstance(summary, DataError):
            table.unreadable.append(Unreadable.of(context, item, summary))
            table.has_imageless |= isinstance(summary, NoImageError)
            first_error = first_error or summary
            continue
        stored = summary.labels or filter(None, summary.objects)
        classes = [str(with_name(one, names)) for one in stored]
        label = " + ".join(sorted(classes)) if summary.labels else summary.target or None
        category = _Category(item.split, label, frozenset(classes))
        if summary.is_blank:
            table.blank_positions.append(len(table.names))
        table.names.append(summary.name or item.key)
        table.key_hashes.append(hash(item.key))
        table.categories.append(interned.setdefault(category, category))
        table.packed_signatures += summary.signature
        table.class_counts[item.split].update(classes)
    if first_error and not table.names:
        raise first_error.at(table.unreadable[0].where)
    if not table.names:
        raise DataError(f"{context.source}: there are no samples")
    return table


def _compare_samples(table: _SampleTable, source: str) -> Audit:
    """Return the audit of the summarised samples, without thumbnails or fixes."""
    signatures, categories = table.signatures, table.categories
    digests, shorter_sides = signatures["digest"], signatures["size"].min(1)

    def differ_in(value_at: Callable[[int], object], group: Group) -> bool:
        return len(set(filter(None, (value_at(sample.position) for sample in group)))) > 1

    def leaks(group: Group) -> bool:
        return differ_in(lambda position: categories[position].split, group)

    def conflicts(group: Group) -> bool:
        return differ_in(
            lambda position: categories[position].classes or categories[position].label, group
        )

    groups = sorted(_duplicate_groups(table), key=lambda g: (not leaks(g), not conflicts(g)))
    tiny_below = min(_TINY_SIDE, int(np.median(shorter_sides)) // 2)
    classes = {split: dict(sorted(n.items())) for split, n in sorted(table.class_counts.items())}
    all_names = {name for counts in classes.values() for name in counts}
    # A split with no labels at all, such as a competition's test set, lacks nothing.
    missing = {split: sorted(all_names - set(n)) for split, n in classes.items() if n}
    return Audit(
        source=source,
        samples=dict(sorted(Counter(category.split for category in categories).items())),
        classes=classes,
        missing={split: names for split, names in missing.items() if names},
        duplicates=groups,
        exact=[group for group in groups if not differ_in(lambda p: bytes(digests[p]), group)],
        leaks=list(filter(leaks, groups)),
        conflicts=list(filter(conflicts, groups)),
        blank=table.samples_at(table.blank_positions),
        tiny=table.samples_at(np.flatnonzero(shorter_sides < tiny_below).tolist()),
        tiny_below=tiny_below,
        unreadable=table.unreadable,
    )


def _duplicate_groups(table: _SampleTable) -> list[Group]:
    kept = find_kept_copies(table.signatures, [category.split for category in table.categories])
    copies: dict[int, list[int]] = defaultdict(list)
    for position in np.flatnonzero(kept != np.arange(len(kept))).tolist():
        copies[int(kept[position])].append(position)
    return [tuple(table.samples_at([first, *copies[first]])) for first in sorted(copies)]


def _make_thumbnails(context: Context, positions: dict[int, int]) -> dict[int, bytes]:
    """Return {position: JPEG} for the samples in `positions`, which is {key hash: position}.

    The input is listed again, since its items would take more memory than the summaries do.
    """
    thumbnails = {}
    for items, _ in batches(context, context.shards, whole=False) if positions else ():
        chosen = [item for item in items if hash(item.key) in positions]
        for item, jpeg in zip(chosen, context.map(_thumbnail, chosen), strict=True):
            if isinstance(jpeg, bytes):
                thumbnails[positions[hash(item.key)]] = jpeg
    return thumbnails


def _thumbnail(converter: Converter, item: Item) -> bytes:
    image = _load_sample(converter, item).image
    scale = min(1, _THUMBNAIL_SIDE / max(image.size))
    height, width = (max(1, round(side * scale)) for side in image.size)
    pixels = image.moved(Scale((height, width), "bilinear")).pixels()
    return pillow.encode(viewable(pixels), Encoding("jpeg", 80))
