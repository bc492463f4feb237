"""Audits a dataset: summarises each sample in a few hundred bytes, then compares the summaries."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tfrecipes.base.errors import DataError, NoImageError
from tfrecipes.base.text import redact
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.execution.items import Action
from tfrecipes.engine.job import Job
from tfrecipes.imaging import pillow
from tfrecipes.imaging.color import viewable
from tfrecipes.imaging.formats import Encoding
from tfrecipes.imaging.geometry import Scale, with_longer_side
from tfrecipes.imaging.similarity import SIGNATURE, Signatures, find_kept_copies
from tfrecipes.model.classes import Class, ClassMap, classes_of, image_classes, target_of
from tfrecipes.model.images.duplicates import is_blank, perceptual_hash
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.tools.audit.boxes import BoxSummaries, BoxSummary, draw_with_faults, summarize_boxes
from tfrecipes.tools.audit.fixes import suggest_fixes
from tfrecipes.tools.audit.report import Audit, AuditedSample, Group, positions_on_page
from tfrecipes.tools.audit.typos import Typo, find_typos
from tfrecipes.tools.scan import (
    Unreadable,
    batches,
    class_names,
    open_for_scan,
    sample_of,
    scan,
)

_TINY_SIDE = 32  # pixels; less in a dataset whose usual image is itself small
_THUMBNAIL_SIDE, _BOXES_THUMBNAIL_SIDE = 160, 256
_TYPO_SAMPLES = 2  # for each of the two names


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
        names = class_names(context)
        result = _compare_samples(table, redact(str(source)))
        result = _with_typos(_with_box_findings(result, table), table, names)
        if thumbnails:
            wanted = {
                table.key_hashes[position]: position for position in positions_on_page(result)
            }
            draw = partial(_thumbnail, names, result.tiny_boxes_below)
            result = replace(result, thumbnails=_make_thumbnails(context, draw, wanted))
    is_incomplete = bool(context.shards and context.shards.missing_shard_warnings(of_subsets=False))
    fixes = suggest_fixes(
        result,
        source,
        settings,
        class_numbers=ClassMap(names).numbers_by_name(),
        has_imageless=table.has_imageless,
        is_incomplete=is_incomplete,
    )
    return replace(result, mends=list(fixes))


class _SampleSummary(NamedTuple):
    name: str | None
    labels: list[Class]
    target: str  # of a regression, as text
    objects: list[Class | None]
    signature: bytes
    is_blank: bool
    boxes: BoxSummary | None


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
    boxes: BoxSummaries = field(default_factory=BoxSummaries)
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
    signature = perceptual_hash(sample)
    is_flat = not np.frombuffer(signature, SIGNATURE)["detailed"][0]
    blank = is_flat and any(is_blank(part.image) for part in (sample, *sample.others.values()))
    labels, objects = image_classes(sample), classes_of(sample.objects)
    target = " ".join(f"{value:g}" for value in target_of(sample))
    return _SampleSummary(
        sample.name, labels, target, objects, signature, blank, summarize_boxes(sample)
    )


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
        classes = [str(one.with_name(names)) for one in stored]
        label = " + ".join(sorted(classes)) if summary.labels else summary.target or None
        category = _Category(item.split, label, frozenset(classes))
        if summary.is_blank:
            table.blank_positions.append(len(table.names))
        if summary.boxes:
            table.boxes.add(len(table.names), item.split, summary.boxes)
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


def _with_box_findings(audit: Audit, table: _SampleTable) -> Audit:
    def with_rows(rows: Mapping[int, tuple[int, ...]]) -> list[AuditedSample]:
        return [replace(s, boxes=rows[s.position]) for s in table.samples_at(list(rows))]

    boxes = table.boxes
    # A split with no boxes at all, such as a competition's test set, was never annotated.
    empty = [p for p in boxes.empty if table.categories[p].split in boxes.counts]
    # Where images have labels of their own, as in ImageNet, boxes are an extra.
    has_labels = any(category.label for category in table.categories)
    return replace(
        audit,
        objects=dict(sorted(boxes.counts.items())),
        duplicate_boxes=with_rows(boxes.duplicates),
        tiny_boxes=with_rows(boxes.tiny_rows()),
        tiny_boxes_below=boxes.tiny_below(),
        empty=[] if has_labels else table.samples_at(empty),
    )


def _with_typos(audit: Audit, table: _SampleTable, names: Mapping[int, str]) -> Audit:
    # No command could say which of ImageNet's two cranes to merge a class into.
    shared = {name for name, classes in Counter(names.values()).items() if classes > 1}
    typos = [
        Typo(typo.name, typo.resembles, typo.is_likely and typo.resembles not in shared)
        for typo in find_typos(sum(table.class_counts.values(), Counter[str]()))
    ]
    positions: dict[str, list[int]] = {name: [] for t in typos for name in (t.name, t.resembles)}
    if typos:
        for position, category in enumerate(table.categories):
            for name in category.classes:
                if name in positions and len(positions[name]) < _TYPO_SAMPLES:
                    positions[name].append(position)
    samples = {name: tuple(table.samples_at(rows)) for name, rows in positions.items()}
    return replace(audit, typos=typos, typo_samples=samples)


def _duplicate_groups(table: _SampleTable) -> list[Group]:
    kept = find_kept_copies(table.signatures, [category.split for category in table.categories])
    copies: dict[int, list[int]] = defaultdict(list)
    for position in np.flatnonzero(kept != np.arange(len(kept))).tolist():
        copies[int(kept[position])].append(position)
    return [tuple(table.samples_at([first, *copies[first]])) for first in sorted(copies)]


def _make_thumbnails(
    context: Context, draw: Action[bytes], positions: dict[int, int]
) -> dict[int, bytes]:
    """Return {position: JPEG} for the samples in `positions`, which is {key hash: position}.

    The input is listed again, since its items would take more memory than the summaries do.
    """
    thumbnails = {}
    if positions:
        for items, _ in batches(context, context.shards, whole=False):
            chosen = [item for item in items if hash(item.key) in positions]
            for item, jpeg in zip(chosen, context.map(draw, chosen), strict=True):
                if isinstance(jpeg, bytes):
                    thumbnails[positions[hash(item.key)]] = jpeg
    return thumbnails


def _thumbnail(
    names: Mapping[int, str], tiny_below: int, converter: Converter, item: Item
) -> bytes:
    sample = _load_sample(converter, item)
    if sample.objects is not None:
        pixels = draw_with_faults(sample, names, tiny_below, _BOXES_THUMBNAIL_SIDE)
        return pillow.encode(pixels, Encoding("jpeg", 90))
    image = sample.image
    size = with_longer_side(image.size, min(_THUMBNAIL_SIDE, max(image.size)))
    pixels = image.moved(Scale(size, "bilinear")).pixels()
    return pillow.encode(viewable(pixels), Encoding("jpeg", 80))
