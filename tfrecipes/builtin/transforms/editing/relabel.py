from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_bytes
from tfrecipes.builtin.transforms.editing import lists
from tfrecipes.builtin.transforms.editing.classes import Editor, check_masks, note_other_classes
from tfrecipes.builtin.transforms.editing.numbering import Numbering
from tfrecipes.contracts.conversion import Transform
from tfrecipes.model.classes import class_of, classes_of
from tfrecipes.model.records.features import Bytes
from tfrecipes.model.sample import Sample, name_of, renumbered

T = TypeVar("T")


@dataclass(frozen=True)
class Relabel(Editor):
    """Rename, merge and renumber classes, or give single samples another class."""

    classes: dict[str | int, str | int] = field(default_factory=dict)
    """What classes become, such as {fox:dog}. A known name merges, and a new one renames."""
    table: str | None = None
    """A table with a row for each sample to correct: its name, and its new class."""
    renumber: bool = False
    """Close the gaps in the numbers. They start from 0, or from 1 in a dataset with boxes."""

    needs_labels: ClassVar = True

    def map_labels(self, labels: Mapping[int, str]) -> tuple[Transform, Mapping[int, str]]:
        fixes = lists.read_fixes(self.table) if self.table else {}
        if self.text_only:
            words = {name: fix.label for name, fix in fixes.items()}
            return _Renaming(words, {str(k): str(v) for k, v in self.classes.items()}), labels
        numbering = Numbering(labels)
        targets = {
            word: numbering.number_for(word) for word in sorted({f.label for f in fixes.values()})
        }
        numbering.change(self.classes)
        if self.renumber:
            numbering.close_gaps(self.has_boxes)
        fitted = _Relabelling(
            {name: targets[fix.label] for name, fix in fixes.items()},
            {old: new for old, new in numbering.numbers.items() if old != new},
            numbering.names,
            numbering.changed_names(),
        )
        return fitted, numbering.names

    def __call__(self, sample: Sample, rng: Any) -> Sample:
        return self.with_sample(sample).map_labels({})[0](sample, rng)


@dataclass(frozen=True)
class _Relabelling:
    fixes: Mapping[str, int]  # the old number for each sample of the table, by its name
    numbers: Mapping[int, int]  # of the classes whose number changes
    names: Mapping[int, str]  # of all, by new number
    renamed: Mapping[int, str]  # those that are new to some of their samples

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        changed = sample
        if (number := _fix_for(sample, self.fixes)) is not None and number != sample.label:
            name = self.names[self.numbers.get(number, number)]
            changed = sample.replace(label=number, text=None if sample.text is None else name)
        if self.numbers:
            check_masks("relabel", sample)
        if self.numbers or self.renamed:
            changed = renumbered(changed, self.numbers, self.renamed)
        if _classes(changed) != _classes(sample):
            note_other_classes(sample)
        return changed

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return lists.review({"relabel.table": self.fixes}, names)


@dataclass(frozen=True)
class _Renaming:
    """For records whose classes are text, with no numbers."""

    fixes: Mapping[str, str]
    texts: Mapping[str, str]

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        objects, text = sample.objects, _fix_for(sample, self.fixes) or sample.text
        names = [str(own or "") for own in classes_of(objects)]
        if objects and any(names):
            column = Bytes(to_bytes(self.texts.get(name, name)) for name in names)
            objects = replace(objects, columns={**objects.columns, "text": column})
        return sample.replace(text=text and self.texts.get(text, text), objects=objects)

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return lists.review({"relabel.table": self.fixes}, names)


def _fix_for(sample: Sample, fixes: Mapping[str, T]) -> T | None:
    if not fixes or (fix := fixes.get(lists.plain(name_of(sample)))) is None:
        return None
    if class_of(sample) is None and (sample.objects or sample.masks):
        hint = "the table sets the class of a whole image; relabel.classes changes the others"
        raise DataError("it is in relabel.table, but only its parts have classes", hint)
    if any(classes_of(sample.objects)):
        note("relabel.table set the class of an image, but not those of its objects")
    return fix


def _classes(sample: Sample) -> object:
    return class_of(sample), classes_of(sample.objects)
