"""Summarises what a reader made of an input, for the run's report and for its review."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import DataError
from tfrecipes.base.limits import using
from tfrecipes.base.notes import DetectionWarning, collecting
from tfrecipes.base.sampling import sample_evenly
from tfrecipes.base.text import count, first_few
from tfrecipes.model.records.keys import CAPTION
from tfrecipes.model.sample import Sample
from tfrecipes.storage.file import File, files_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_PROBED_ITEMS, _PROBED_SAMPLES = 64, 4  # of each split; only the samples are read


@dataclass(frozen=True)
class ListingSummary:
    """The listing of an input of files.

    Attributes:
        source: The input.
        items: All of its items.
        key_blocks: Their keys in order, in runs that are each joined by NULs, for fast searches.
        splits: The positions of each split's items.
        classes: The names of the classes.
        failures_by_split: How many items of each split are known to be bad.
        files_read: The paths of the tables and annotation files that listing has read.
        unread: The files that the reader has no use for, other than documentation.
        notes: The reader's warnings.
        read: The reader's `read`, or None if it is a plugin's, which only workers may call.
    """

    source: Input
    items: Sequence[Item]
    key_blocks: Iterable[str]
    splits: Mapping[str, NDArray[np.intp]]
    classes: Sequence[str]
    failures_by_split: Mapping[str, int]
    files_read: frozenset[str]
    unread: Sequence[File]
    notes: Sequence[str]
    read: Callable[[Item], object] | None

    @property
    def failures(self) -> int:
        """How many items are known to be bad."""
        return sum(self.failures_by_split.values())

    @property
    def detection_warnings(self) -> list[str]:
        """The warnings that the whole input may have been misread."""
        return [note for note in self.notes if isinstance(note, DetectionWarning)]

    def probe(self, split: str, most: int) -> list[Item]:
        """Return up to `most` items from all over a split, without those known to be bad."""
        positions = self.splits[split]
        chosen = sample_evenly(range(len(positions)), most)
        items = (self.items[position] for position in positions[chosen].tolist())
        return [item for item in items if not isinstance(item.data, DataError)]

    @cached_property
    def labelled_splits(self) -> set[str]:
        """The splits whose items have class numbers."""
        return {
            split
            for split in self.splits
            if any(i.label is not None and i.label >= 0 for i in self.probe(split, _PROBED_ITEMS))
        }

    @cached_property
    def samples(self) -> dict[str, list[Sample]]:
        """A few samples of each split. Bad ones are left for the job to report."""
        samples: dict[str, list[Sample]] = {split: [] for split in self.splits}
        for split in self.splits:
            for item in self.probe(split, _PROBED_SAMPLES):
                with contextlib.suppress(DataError), collecting(), using(files_read, None):
                    if self.read and isinstance(sample := self.read(item), Sample):
                        samples[split].append(sample)
        return samples

    @cached_property
    def annotations(self) -> dict[str, set[str]]:
        """What each split's samples have besides one class, such as `boxes` or `captions`."""
        return {
            split: {kind for sample in samples for kind in _annotation_kinds(sample)}
            for split, samples in self.samples.items()
        }

    def summary(self) -> str:
        """Return a line such as `6 images, 2 classes (ant, bee), all in train`."""
        # A bad item may be no image at all, such as a line of a table, and its split a default.
        sizes = {s: len(p) - self.failures_by_split.get(s, 0) for s, p in self.splits.items()}
        sizes = {split: size for split, size in sizes.items() if size} or sizes
        if len(sizes) == 1:
            splits = f"all in {next(iter(sizes))}"
        else:
            ordered = sorted(sizes, key=lambda split: (split != "train", split))
            splits = first_few(f"{sizes[s]:,} in {s}{self._unlabelled_mark(s)}" for s in ordered)
        failed = f"; {self.failures:,} more cannot be read" if self.failures else ""
        return f"{count(sum(sizes.values()), 'image')}, {self._describe_labels()}, {splits}{failed}"

    def _unlabelled_mark(self, split: str) -> str:
        return " (unlabelled)" if self.labelled_splits and split not in self.labelled_splits else ""

    def _describe_labels(self) -> str:
        if self.classes:
            return describe_classes(self.classes)
        if self.labelled_splits:
            return "labels without class names"
        if not any(self.samples.values()):
            return "no class names"
        kinds = sorted(set().union(*self.annotations.values()))
        if not kinds or kinds == ["other columns"]:
            return "no labels"
        return f"{' and '.join(kinds)} but no class names"


def describe_classes(names: Sequence[str]) -> str:
    """Return the number of classes, and the first of their names."""
    first_names = (name.partition(", ")[0] for name in names)  # ImageNet's list their synonyms
    return f"{count(len(names), 'class')} ({first_few(first_names, 4)})"


def _annotation_kinds(sample: Sample) -> list[str]:
    columns = {key for key, value in sample.features.items() if value is not None and value != []}
    present = {
        "boxes": sample.objects is not None and len(sample.objects) > 0,
        "masks": sample.masks,
        "captions": CAPTION in columns,
        "labels": columns.intersection(sample.label_keys),
        "further images": sample.others,
        "other columns": columns - {CAPTION, "source_id", *sample.label_keys},
    }
    return [kind for kind, is_present in present.items() if is_present]
