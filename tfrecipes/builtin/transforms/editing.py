"""`select` and `relabel`: transforms that choose samples and change classes, but no pixels.

Each is fitted to the input's classes by `map_labels`, which returns the transform that then runs.
The field names and values of those fitted transforms are part of a job's fingerprint.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self, TypeVar

from tfrecipes.base.errors import ConfigError, DataError, Drop
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean, first_few, to_bytes
from tfrecipes.builtin.transforms import conditions
from tfrecipes.builtin.transforms.sample_lists import (
    match_warnings,
    normalize_name,
    read_corrections,
    read_names,
)
from tfrecipes.contracts.conversion import Transform
from tfrecipes.model.classes import (
    Class,
    ClassMap,
    class_of,
    editable_classes,
    has_text_labels,
    image_classes,
)
from tfrecipes.model.objects import Objects
from tfrecipes.model.records import keys
from tfrecipes.model.records.features import Bytes
from tfrecipes.model.sample import Sample, label_list, name_of, object_sets, renumbered, text_list

T = TypeVar("T")
_CONDITION_NOT_MET = "select.where is not met"
_CLASS_WORDS = {"class", "classes", "label", "labels", "category", "categories", "synset"}


@dataclass(frozen=True)
class _ClassEditor:
    """The base of `Select` and `Relabel`. It detects boxes and unnumbered classes in a sample."""

    has_boxes: bool = field(init=False, default=False)
    text_only: bool = field(init=False, default=False)  # classes have names, but no numbers
    is_multi_label: bool = field(init=False, default=False)
    has_further_classes: bool = field(init=False, default=False)  # in further images or box sets

    whole_record: ClassVar = True

    def with_sample(self, sample: Sample) -> Self:
        editor = copy(self)
        classes = filter(None, (class_of(sample), *editable_classes(sample.objects)))
        object.__setattr__(editor, "has_boxes", sample.objects is not None)
        object.__setattr__(editor, "text_only", any(c.number is None for c in classes))
        object.__setattr__(editor, "is_multi_label", label_list(sample) is not None)
        object.__setattr__(editor, "has_further_classes", _has_further_classes(sample))
        return editor


def _further_box_sets(sample: Sample) -> list[Objects]:
    """Return every set of boxes but the main image's main one."""
    box_sets = [*sample.more_objects.values()]
    for other in sample.others.values():
        box_sets += [] if other.objects is None else [other.objects]
        box_sets += other.more_objects.values()
    return box_sets


def _has_further_classes(sample: Sample) -> bool:
    """Return whether a further image has a class, or a further set of boxes may have some."""
    box_sets = _further_box_sets(sample)
    may_have_names = any("text" in objects.columns or not len(objects) for objects in box_sets)
    return may_have_names or any(other.text for other in sample.others.values())


@dataclass(frozen=True)
class Select(_ClassEditor):
    """Keep some classes, or some samples. Classes keep their numbers."""

    classes: tuple[str | int, ...] = ()
    """Names or numbers of the classes to keep. Other objects and labels are left out."""
    keep_empty: bool = False
    """Keep an image that has no objects or labels of those classes, as a negative example."""
    include: str | None = None
    """A text file with the names of the only samples to keep, one a line."""
    exclude: str | None = None
    """A text file with the names of samples to drop, one a line."""
    where: str | None = None
    """A condition on columns or features, such as `score > 0.5 and language == "en"`."""

    def __post_init__(self) -> None:
        if self.where is not None:
            conditions.parse(self.where)

    @property
    def needs_labels(self) -> bool:
        return bool(self.classes)

    def map_labels(self, labels: Mapping[int, str]) -> tuple[Transform, Mapping[int, str]]:
        selection, kept = self._fit(labels)
        if not self.where:
            return selection, kept
        # The names become part of the fingerprint, so a new class would convert everything again.
        names = labels if "label" in self.where else {}
        return _ConditionalSelection(self.where, selection, names), kept

    def _fit(self, labels: Mapping[int, str]) -> tuple["_Selection", Mapping[int, str]]:
        paths = {"select.include": self.include, "select.exclude": self.exclude}
        listed = {setting: read_names(setting, path) for setting, path in paths.items() if path}
        if self.include and not listed["select.include"]:
            raise ConfigError(f"select.include: {self.include} is empty", "list one name a line")
        if not self.classes:
            return _Selection(listed), labels
        if self.text_only:
            return _Selection(listed, frozenset(map(str, self.classes)), self.keep_empty), labels
        classes = ClassMap(labels)
        numbers = {
            n
            for class_ref in self.classes
            for n in _class_numbers("select.classes", class_ref, classes)
        }
        kept = {number: name for number, name in labels.items() if number in numbers}
        wanted = frozenset[int | str]([*kept, *kept.values()])
        return _Selection(listed, wanted, self.keep_empty), kept

    def __call__(self, sample: Sample, rng: Any) -> Sample | list[Sample]:
        fitted, _ = self.with_sample(sample).map_labels({})
        return fitted(sample, rng)


@dataclass(frozen=True)
class _Selection:
    """`Select`, fitted to an input."""

    listed: Mapping[str, frozenset[str]]  # sample names, by setting
    classes: frozenset[int | str] = frozenset()  # numbers and names
    keep_empty: bool = False

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        name = normalize_name(name_of(sample))
        include = self.listed.get("select.include")
        if include is not None and name not in include:
            raise Drop("not in select.include")
        if name in self.listed.get("select.exclude", ()):
            raise Drop("in select.exclude")
        if not self.classes:
            return sample
        _refuse_or_warn_of_masks("select.classes", sample)
        selected = self._select_objects(sample)
        if image_class := class_of(sample):
            is_wanted = self._is_wanted(image_class)
        else:
            selected = self._select_labels(selected)
            is_wanted = self.keep_empty or bool(selected.labels) or _has_labelled_objects(selected)
        if not is_wanted:
            raise Drop("not of select.classes")
        return selected

    def _is_wanted(self, candidate: Class) -> bool:
        return (candidate.name if candidate.number is None else candidate.number) in self.classes

    def _select_labels(self, sample: Sample) -> Sample:
        """Return a multi-label sample without the classes that are not wanted."""
        if (numbers := label_list(sample)) is None:
            return sample
        rows, texts = [i for i, n in enumerate(numbers) if n in self.classes], text_list(sample)
        return sample.with_labels([numbers[i] for i in rows], texts and [texts[i] for i in rows])

    def _select_objects(self, sample: Sample) -> Sample:
        def select(objects: Objects) -> Objects:
            rows = [
                row
                for row, c in enumerate(editable_classes(objects))
                if not c or self._is_wanted(c)
            ]
            return objects if len(rows) == len(objects) else objects.select(rows)

        return sample.replace(
            objects=None if sample.objects is None else select(sample.objects),
            more_objects={key: select(more) for key, more in sample.more_objects.items()},
            others={key: self._select_objects(other) for key, other in sample.others.items()},
        )

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return match_warnings(self.listed, names)


@dataclass(frozen=True)
class _ConditionalSelection:
    """`Select` with a condition. It is a class of its own, so that other fingerprints stay."""

    where: str
    selection: _Selection
    class_names: Mapping[int, str]

    whole_record: ClassVar = True
    ignores_rng: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        if not conditions.is_met(self.where, sample, self.class_names):
            raise Drop(_CONDITION_NOT_MET)
        return self.selection(sample, rng)

    def screen(self, preview: Sample) -> None:
        if conditions.is_ruled_out(self.where, preview, self.class_names):
            raise Drop(_CONDITION_NOT_MET)

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return self.selection.review_names(names)


def _has_labelled_objects(sample: Sample) -> bool:
    return any(any(editable_classes(objects)) for objects in object_sets(sample, of_others=True))


@dataclass(frozen=True)
class Relabel(_ClassEditor):
    """Rename, merge and renumber classes, or give single samples another class."""

    classes: dict[str | int, str | int] = field(default_factory=dict)
    """What classes become, such as {fox:dog}. A known name merges, and a new one renames."""
    table: str | None = None
    """A table with a row for each sample to correct: its name, and its new class. An image with
    several labels gets those of all its rows."""
    renumber: bool = False
    """Close the gaps in the numbers. They start from 0, or from 1 in a dataset with boxes."""

    needs_labels: ClassVar = True

    def map_labels(self, labels: Mapping[int, str]) -> tuple[Transform, Mapping[int, str]]:
        corrections = (
            read_corrections(self.table, several=self.is_multi_label) if self.table else {}
        )
        if self.text_only:
            texts = {str(old): str(new) for old, new in self.classes.items()}
            renaming = _FurtherRenaming if texts and self.has_further_classes else _Renaming
            return renaming({name: refs[0] for name, refs in corrections.items()}, texts), labels
        before = ClassMap(labels)
        mentioned = sorted({class_ref for refs in corrections.values() for class_ref in refs})
        corrected = {class_ref: _find_or_add_class(class_ref, before) for class_ref in mentioned}
        after, moved = before.reassign(self._targets(before))
        numbers = {old: moved.get(old, old) for old in before}
        if self.renumber:
            # Detectors take class 0 for the background, so no other class is moved there.
            after, moved = after.close_gaps(first=1 if self.has_boxes and 0 not in after else 0)
            numbers = {old: moved.get(new, new) for old, new in numbers.items()}
        fitted = _Relabelling(
            fixes={
                name: tuple(map(corrected.__getitem__, refs))
                if self.is_multi_label
                else corrected[refs[0]]
                for name, refs in corrections.items()
            },
            numbers={old: new for old, new in numbers.items() if old != new},
            names=after,
            renamed={new: after[new] for old, new in numbers.items() if after[new] != before[old]},
        )
        return fitted, after

    def __call__(self, sample: Sample, rng: Any) -> Sample | list[Sample]:
        fitted, _ = self.with_sample(sample).map_labels({})
        return fitted(sample, rng)

    def _targets(self, classes: ClassMap) -> dict[int, int | str]:
        """Return the name or number that `relabel.classes` gives each class it mentions."""
        targets: dict[int, int | str] = {}
        for source, class_ref in self.classes.items():
            for number in _class_numbers("relabel.classes", source, classes):
                target = _parse_target(str(class_ref), classes)
                if targets.setdefault(number, target) != target:
                    raise ConfigError(f"relabel.classes names the class {source} twice")
        return targets


@dataclass(frozen=True)
class _Relabelling:
    """`Relabel`, fitted to an input with numbered classes."""

    # The corrected classes, in the old numbering, by sample name.
    fixes: Mapping[str, int | tuple[int, ...]]
    numbers: Mapping[int, int]  # old to new, where they differ
    names: Mapping[int, str]  # of all classes, by new number
    renamed: Mapping[int, str]  # by new number: the names that change for some samples

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        changed = sample
        fix = _correction_for(sample, self.fixes)
        if isinstance(fix, tuple):
            has_texts = text_list(sample) is not None
            changed = sample.with_labels(fix, map(self._new_name, fix) if has_texts else None)
        elif fix is not None and fix != sample.label:
            text = None if sample.text is None else self._new_name(fix)
            changed = sample.replace(label=fix, text=text)
        if self.numbers:
            _refuse_or_warn_of_masks("relabel", sample)
        if self.numbers or self.renamed:
            changed = renumbered(changed, self.numbers, self.renamed)
            further = (
                one for boxes in _further_box_sets(sample) for one in editable_classes(boxes)
            )
            if any(one and one.number is None for one in further):
                note("the classes of a further set of boxes have no numbers, and kept their names")
        classes = _all_classes(sample)
        may_have_unread_classes = self.numbers and not classes and sample.objects is None
        if may_have_unread_classes or _all_classes(changed) != classes:
            _warn_of_stale_features(sample)
        return changed

    def _new_name(self, old_number: int) -> str:
        return self.names[self.numbers.get(old_number, old_number)]

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return match_warnings({"relabel.table": self.fixes}, names)


@dataclass(frozen=True)
class _Renaming:
    """`Relabel`, fitted to an input whose classes have names but no numbers."""

    fixes: Mapping[str, str]  # the corrected class, by sample name
    texts: Mapping[str, str]  # old class name to new

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        text = _correction_for(sample, self.fixes) or sample.text
        return self._rename(sample.replace(text=text))

    def _rename(self, sample: Sample) -> Sample:
        return sample.replace(
            text=sample.text and self.texts.get(sample.text, sample.text),
            objects=None if sample.objects is None else self._rename_objects(sample.objects),
            more_objects={k: self._rename_objects(more) for k, more in sample.more_objects.items()},
            others={key: self._rename(other) for key, other in sample.others.items()},
        )

    def _rename_objects(self, objects: Objects) -> Objects:
        names = [str(object_class or "") for object_class in editable_classes(objects)]
        if self.texts.keys().isdisjoint(names):
            return objects
        column = Bytes(to_bytes(self.texts.get(name, name)) for name in names)
        return replace(objects, columns={**objects.columns, "text": column})

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return match_warnings({"relabel.table": self.fixes}, names)


@dataclass(frozen=True)
class _FurtherRenaming(_Renaming):
    """`_Renaming` with another fingerprint, since release 0.2.0 renamed only the main classes."""

    revision: int = 2


def _class_numbers(setting: str, class_ref: str | int, classes: ClassMap) -> list[int]:
    """Return the numbers of the classes that a setting names. Raises `ConfigError` for none."""
    if numbers := classes.find(class_ref):
        return numbers
    if not classes:
        hint = "put a labels.txt beside it, or name its label with schema.keys={label:KEY}"
        raise ConfigError(f"{setting}: the input has no classes", hint)
    shortened = f"the classes are {first_few(classes.values())}" if len(classes) > 20 else ""
    hint = did_you_mean(str(class_ref), classes.values(), shortened)
    raise ConfigError(f"{setting}: there is no class {class_ref}", hint)


def _parse_target(class_ref: str, classes: ClassMap) -> int | str:
    """Return `class_ref` as a class name or number. An existing class's name takes precedence."""
    numbers = classes.find(class_ref)
    if len(numbers) > 1:
        raise ConfigError(
            f"several classes are called {class_ref}", f"choose from {first_few(numbers)}"
        )
    if numbers:
        return class_ref if classes[numbers[0]] == class_ref else numbers[0]
    is_negative = class_ref.startswith("-") and class_ref[1:].isdecimal()
    if not class_ref or is_negative:
        raise ConfigError(f"{class_ref!r} cannot be a class", "select drops classes and samples")
    return int(class_ref) if class_ref.isdecimal() else class_ref


def _find_or_add_class(class_ref: str, classes: ClassMap) -> int:
    """Return the number of a class that `relabel.table` names, adding it to `classes` if new."""
    target = _parse_target(class_ref, classes)
    if numbers := [n for n, name in classes.items() if target in (n, name)]:
        return numbers[0]
    number = target if isinstance(target, int) else classes.add(class_ref)
    classes[number] = class_ref
    note(f"relabel.table adds the class {class_ref}, as number {number}")
    return number


def _correction_for(sample: Sample, corrections: Mapping[str, T]) -> T | None:
    """Return the class that `relabel.table` gives a sample, or None if it is not listed."""
    if not corrections or (new := corrections.get(normalize_name(name_of(sample)))) is None:
        return None
    if not image_classes(sample) and (sample.objects or sample.masks):
        hint = "the table sets the class of a whole image; relabel.classes changes the others"
        raise DataError("it is in relabel.table, but only its parts have classes", hint)
    if any(editable_classes(sample.objects)):
        note("relabel.table set the class of an image, but not those of its objects")
    return new


def _all_classes(sample: Sample) -> list[Class | None]:
    return [*image_classes(sample), *editable_classes(sample.objects)]


def _refuse_or_warn_of_masks(setting: str, sample: Sample) -> None:
    """Warn that masks are unchanged. Raises `ConfigError` if only a mask has classes."""
    # Not `has_class_mask`, which digests bind: it ignores a class's text, and counts -1 as a label.
    is_labelled = class_of(sample) is not None or label_list(sample) is not None
    if sample.masks and not is_labelled and sample.objects is None:
        raise ConfigError(
            f"{setting} cannot change the classes in the mask {next(iter(sample.masks))}",
            "rename classes freely; to merge, drop or renumber them, edit the mask files",
        )
    for key in sample.masks:
        note(f"the mask {key} was kept as it is, so any class numbers in it are the old ones")


def _warn_of_stale_features(sample: Sample) -> None:
    """Warn of carried features whose keys suggest that they hold classes too."""
    carried = list(sample.features)
    if objects := sample.objects:
        edited = ("text",) if has_text_labels(objects) else ("label", "text")
        carried += [name for name in objects.columns if name not in edited]
    for key in carried:
        if keys.words(key) & _CLASS_WORDS and key not in sample.label_keys:
            note(f"{key} was kept as it is, and may still refer to the old classes")
