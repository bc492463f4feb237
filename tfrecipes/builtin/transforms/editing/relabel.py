from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.transforms.editing import lists
from tfrecipes.builtin.transforms.editing.classes import check_masks, note_other_classes
from tfrecipes.builtin.transforms.editing.numbering import Numbering
from tfrecipes.model.classes import class_of, classes_of
from tfrecipes.model.features import Bytes
from tfrecipes.model.names import name_of
from tfrecipes.model.sample import Sample, renumbered


@dataclass(frozen=True)
class Relabel:
    """Rename, merge and renumber classes, or give single samples another class."""

    classes: dict[str | int, str | int] = field(default_factory=dict)
    """What classes become, such as {fox:dog}. A known name merges, and a new one renames."""
    table: str | None = None
    """A table with a row for each sample to correct: its name, and its new class."""
    renumber: bool = False
    """Close the gaps in the numbers. They start from 0, or from 1 in a dataset with boxes."""

    has_boxes: bool = field(init=False, default=False)
    whole_record: ClassVar = True
    needs_labels: ClassVar = True

    def with_sample(self, sample: Sample) -> Self:
        informed = copy(self)
        object.__setattr__(informed, "has_boxes", sample.objects is not None)
        return informed

    def map_labels(self, labels: Mapping[int, str]) -> tuple["_Relabelling", Mapping[int, str]]:
        fixes = lists.read_fixes(self.table) if self.table else {}
        numbering = Numbering(labels)
        targets = {
            word: numbering.number_for(word) for word in sorted({f.label for f in fixes.values()})
        }
        if labels:  # without numbers, there is only text to change
            numbering.change(self.classes)
        if self.renumber:
            numbering.close_gaps(self.has_boxes)
        fitted = _Relabelling(
            {name: targets[fix.label] for name, fix in fixes.items()},
            {old: new for old, new in numbering.numbers.items() if old != new},
            numbering.names,
            numbering.changed_names(),
            {str(old): str(new) for old, new in self.classes.items() if not labels},
        )
        return fitted, numbering.names

    def __call__(self, sample: Sample, rng: object) -> Sample:
        return self.map_labels({})[0](sample, rng)


@dataclass(frozen=True)
class _Relabelling:
    fixes: Mapping[str, int]  # the old number for each sample of the table, by its name
    numbers: Mapping[int, int]  # of the classes whose number changes
    names: Mapping[int, str]  # of all, by new number
    renamed: Mapping[int, str]  # those that are new to some of their samples
    texts: Mapping[str, str]  # what text becomes where it has no number beside it

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        if self.numbers:
            check_masks("relabel", sample)
        changed = self._changed(self._fixed(sample))
        if _classes(changed) != _classes(sample):
            note_other_classes(sample)
        return changed

    def _fixed(self, sample: Sample) -> Sample:
        number = self.fixes.get(lists.plain(name_of(sample))) if self.fixes else None
        if number is None or number == sample.label:
            return sample
        if class_of(sample) is None and (sample.objects or sample.masks):
            hint = "the table sets the class of a whole image; use relabel.classes for the others"
            raise DataError("it is in relabel.table, but only its parts have classes", hint)
        if any(classes_of(sample.objects)):
            note("relabel.table changed the class of an image, but not those of its objects")
        name = self.names[self.numbers.get(number, number)]
        has_text = sample.text is not None
        label = None if has_text and sample.label is None else number
        return sample.replace(label=label, text=name if has_text else None)

    def _changed(self, sample: Sample) -> Sample:
        if self.texts:
            return _with_texts(sample, self.texts)
        if self.numbers or self.renamed:
            return renumbered(sample, self.numbers, self.renamed)
        return sample

    def review_names(self, names: Iterable[str]) -> Iterator[str]:
        if self.fixes:
            yield from lists.review({"relabel.table": self.fixes}, names)


def _classes(sample: Sample) -> object:
    return class_of(sample), classes_of(sample.objects)


def _with_texts(sample: Sample, texts: Mapping[str, str]) -> Sample:
    objects, found = sample.objects, classes_of(sample.objects)
    if objects and any(own and own.name in texts for own in found):
        names = ((own and own.name) or "" for own in found)
        column = Bytes(to_bytes(texts.get(name, name)) for name in names)
        objects = replace(objects, columns={**objects.columns, "text": column})
    return sample.replace(text=texts.get(sample.text or "", sample.text), objects=objects)
