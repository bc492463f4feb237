"""The classes of samples and objects, and the numbering of a dataset's classes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import first_few, to_text
from tfrecipes.model.objects import Objects, as_column
from tfrecipes.model.records.features import Bytes, Floats, Ints
from tfrecipes.model.sample import Sample, label_list, object_sets, text_list

UNLABELLED = -1  # the label of a sample with no class in a labelled dataset, as in TFDS's test sets


class Class(NamedTuple):
    """The class of an image or an object. A dataset may store its number, its name or both."""

    number: int | None
    name: str | None

    def __str__(self) -> str:
        return self.name or str(self.number)

    def with_name(self, names: Mapping[int, str]) -> "Class":
        """Return the class as a dataset's `names` call it. They outrank a record's own text."""
        if self.number is None or self.number not in names:
            return self
        return Class(self.number, names[self.number])


NO_CLASS = Class(None, None)


class ClassMap(dict[int, str]):
    """The class names of a dataset, by number.

    Numbers may have gaps, as COCO's do, and two classes may share a name, as ImageNet's two cranes
    do. Methods that renumber return a new map, and `{old: new}` for the numbers that change.
    """

    @classmethod
    def from_names(cls, names: Iterable[str], first: int = 0) -> "ClassMap":
        """Number the distinct names in sorted order, starting at `first`."""
        return cls(enumerate(sorted(set(names)), first))

    @classmethod
    def from_pairs(cls, pairs: Iterable[tuple[int, str | None]]) -> "ClassMap":
        """Collect the (number, name) pairs that samples carry.

        A number that never comes with a name is named after itself. Raises `DataError` if a number
        comes with two names.
        """
        names: dict[int, str | None] = {}
        for number, name in sorted(set(pairs), key=lambda pair: (pair[0], pair[1] or "")):
            if name is not None and names.get(number) is not None:
                raise DataError(
                    f"label {number} is called both {names[number]} and {name}",
                    "put a labels.txt of NUMBER:NAME lines beside the shards",
                )
            if names.get(number) is None:
                names[number] = name
        return cls({n: str(n) if name is None else name for n, name in names.items()})

    def numbers_by_name(self) -> dict[str, int]:
        """Return `{name: number}`. If classes share a name, the last one wins."""
        return {name: number for number, name in self.items()}

    def find(self, name_or_number: str | int) -> list[int]:
        """Return the numbers of the classes with this name or, failing that, with this number."""
        text = str(name_or_number)
        by_name = [number for number, name in self.items() if name == text]
        return by_name or [number for number in self if str(number) == text]

    def add(self, name: str, first: int = 0) -> int:
        """Add a class after all others, or as `first` to an empty map, and return its number."""
        number = max(self, default=first - 1) + 1
        self[number] = name
        return number

    def merge(self, other: Mapping[int, str]) -> tuple["ClassMap", dict[int, int]]:
        """Return the classes of both maps, and `{old: new}` for those of `other`.

        This map's classes keep their numbers, and the other's are matched to them by name. New
        classes come last, unless no number has to change: numbers with gaps are ids worth keeping.
        """
        ours, theirs = _numbers_by_occurrence(self), _numbers_by_occurrence(other)
        if all(ours[key] == n if key in ours else n not in self for key, n in theirs.items()):
            return _sorted({**self, **other}), {}
        merged = ClassMap(self)
        numbers = {n: ours[key] if key in ours else merged.add(key[0]) for key, n in theirs.items()}
        return _sorted(merged), _without_unchanged(numbers)

    def reassign(self, targets: Mapping[int, int | str]) -> tuple["ClassMap", dict[int, int]]:
        """Rename, merge and move classes all at once, so that two can be swapped.

        `targets` says what each class becomes. An existing name merges it into that class, and a
        new name renames it. A number moves it there with its name, or merges it if that is in use.
        """
        existing = self.numbers_by_name()
        result = ClassMap({n: name for n, name in self.items() if n not in targets})
        numbers: dict[int, int] = {}
        by_new_name: dict[str, list[int]] = defaultdict(list)
        for number, target in sorted(targets.items()):
            if isinstance(target, int):
                numbers[number] = target
                result.setdefault(target, self[number])
            elif target in existing:
                numbers[number] = existing[target]
                result.setdefault(existing[target], target)
            else:
                by_new_name[target].append(number)
        for name, members in by_new_name.items():
            free = (number for number in members if number not in result)
            new_number = next(free, max(self | result) + 1)
            result[new_number] = name
            numbers |= dict.fromkeys(members, new_number)
        return _sorted(result), _without_unchanged(numbers)

    def close_gaps(self, first: int = 0) -> tuple["ClassMap", dict[int, int]]:
        """Number the classes consecutively from `first`, in their present order."""
        numbers = {old: new for new, old in enumerate(sorted(self), first)}
        return ClassMap({numbers[old]: self[old] for old in numbers}), _without_unchanged(numbers)

    def reconcile(self, stored: Collection[Class]) -> tuple["ClassMap", dict[Class, int]]:
        """Extend the map with records' (label, text) pairs. Return it, and each pair's number.

        Either half of a pair may be None. Text outranks numbers, as it does in the Object Detection
        API, and texts that have no number of their own are added, from 1.
        """
        texts: dict[int, set[str]] = defaultdict(set)
        for label, text in stored:
            if label is not None and text is not None:
                texts[label].add(text)
        ambiguous = {label for label, names in texts.items() if len(names) > 1}
        if ambiguous:
            label = min(ambiguous)
            note(
                f"label {label} is {first_few(sorted(texts[label]))}, "
                "so classes were numbered by name"
            )
        result = ClassMap({n: str(n) for n, text in stored if n is not None and text is None})
        result.update(self)
        result.update({n: min(names) for n, names in texts.items() if n not in ambiguous})
        # Of classes that share a name, released exports take the first, unlike `numbers_by_name`.
        lowest = {name: number for number, name in sorted(result.items(), reverse=True)}
        by_text = {
            Class(n, text): text for n, text in stored if text and (n is None or n in ambiguous)
        }
        for name in sorted(set(by_text.values()) - lowest.keys()):
            lowest[name] = result.add(name, first=1)
        numbers = {pair: pair[0] for pair in stored if pair[0] is not None}
        numbers.update((pair, lowest[text]) for pair, text in by_text.items())
        return _sorted(result), numbers


def note_similar_names(names: Iterable[str]) -> None:
    """Warn of class names that differ only in case, spacing or final punctuation."""
    spellings = defaultdict(list)
    for name in sorted(set(names)):
        words = unicodedata.normalize("NFKC", name).casefold().rstrip(".,; ").split()
        spellings[" ".join(words)].append(name)
    if similar := [_quoted_spellings(same) for same in spellings.values() if len(same) > 1]:
        note(f"classes that differ only in spelling were kept apart: {first_few(similar)}")


def _quoted_spellings(names: list[str]) -> str:
    """Return the names in quotes, and escaped if two would look the same, as accents may."""
    look_alike = len({unicodedata.normalize("NFC", name) for name in names}) < len(names)
    return " and ".join(map(ascii if look_alike else repr, names))


def _sorted(classes: Mapping[int, str]) -> ClassMap:
    return ClassMap(sorted(classes.items()))


def _without_unchanged(numbers: Mapping[int, int]) -> dict[int, int]:
    return {old: new for old, new in numbers.items() if old != new}


def _numbers_by_occurrence(classes: Mapping[int, str]) -> dict[tuple[str, int], int]:
    """Return `{(name, occurrence): number}`, which keeps classes of one name apart."""
    occurrences: Counter[str] = Counter()
    numbers = {}
    for number, name in sorted(classes.items()):
        occurrences[name] += 1
        numbers[name, occurrences[name]] = number
    return numbers


def class_of(sample: Sample) -> Class | None:
    """Return the class of the whole image, or None if it is unlabelled."""
    return _class_or_none(sample.label, sample.text)


def image_classes(sample: Sample) -> list[Class]:
    """Return all the classes of the whole image: none, one or several."""
    if (numbers := label_list(sample)) is None:
        return list(filter(None, [class_of(sample)]))
    texts = text_list(sample) or [""] * len(numbers)
    return list(filter(None, map(_class_or_none, numbers, texts)))


def target_of(sample: Sample) -> list[float]:
    """Return the values of a sample's regression target, or [] if it has none."""
    target = sample.features.get(sample.label_keys[0]) if sample.label_keys else None
    return target if type(target) is Floats else []


def rarest_label(labels: Iterable[int], counts: Mapping[int, int]) -> int | None:
    """Return the rarest of a sample's classes, by which the splits are stratified.

    Common classes reach every split anyway, and rare ones only if they are shared out with care.
    """
    return min(labels, key=lambda label: (counts[label], label), default=None)


def rarest_labels(
    label_lists: Sequence[Sequence[int]], repeats: Sequence[int] = ()
) -> list[int | None]:
    """Return the `rarest_label` of each of a dataset's samples, given the classes of each.

    With `repeats`, each list stands for that many samples.
    """
    counts = Counter(label for labels in label_lists for label in labels)
    for labels, samples in zip(label_lists, repeats, strict=False):
        counts.update(dict.fromkeys(labels, samples - 1))
    return [rarest_label(labels, counts) for labels in label_lists]


def classes_of(objects: Objects | None) -> list[Class | None]:
    """Return the class of each object, or None for one that is unlabelled."""
    return [] if objects is None else [_class_or_none(*pair) for pair in stored_classes(objects)]


def editable_classes(objects: Objects | None) -> list[Class | None]:
    """Return each object's class as `select` and `relabel` see it.

    A `label` column of text is not one, and they carry it unchanged: released outputs depend on it.
    """
    if objects is not None and has_text_labels(objects):
        columns = {name: values for name, values in objects.columns.items() if name != "label"}
        objects = replace(objects, columns=columns)
    return classes_of(objects)


def has_text_labels(objects: Objects) -> bool:
    """Return whether the `label` column holds text in place of numbers."""
    return type(as_column("label", objects.columns.get("label"))) is Bytes


def stored_classes(objects: Objects) -> list[tuple[int | None, str | None]]:
    """Return each object's label and text as they are stored, so a label may be `UNLABELLED`.

    A column counts only if it has one value for each object. Labels that are text serve as names.
    """

    def column(name: str, kind: type) -> list[Any]:
        values: Any = as_column(name, objects.columns.get(name))
        has_one_each = len(values or ()) == len(objects) and type(values) is kind
        return list(values or ()) if has_one_each else []

    absent: list[Any] = [None] * len(objects)
    texts = column("text", Bytes) or column("label", Bytes) or absent
    names = [to_text(text) if text else None for text in texts]
    return list(zip(column("label", Ints) or absent, names, strict=True))


def _class_or_none(number: int | None, name: str | None) -> Class | None:
    if number is None:
        return Class(None, name) if name else None
    return Class(int(number), name or None) if number >= 0 else None


def label_pairs(sample: Sample) -> set[tuple[int, str | None]]:
    """Return the (label, name) pairs of a sample and its objects, for `ClassMap.from_pairs`."""
    pairs = [(c.number, c.name) for c in image_classes(sample) if c.number is not None]
    for objects in object_sets(sample, of_others=False):
        labels, texts = (as_column(name, objects.columns.get(name)) for name in ("label", "text"))
        if type(labels) is Ints:
            names = map(to_text, texts) if type(texts) is Bytes else [""] * len(labels)
            pairs += zip(labels, names, strict=False)
    return {(int(label), name or None) for label, name in pairs if label >= 0}
