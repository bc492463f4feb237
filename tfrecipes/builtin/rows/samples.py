"""Gives a dataset's rows the same class numbers and feature kinds, and makes samples of them.

Both depend on all the rows, so there are two passes:

    scanner = RowScanner()
    for row in rows:
        scanner.add(row.label, row.features)
    converter = scanner.finish()
    for row in rows:
        label = converter.label(row.label)
        text, features = converter.class_name(label), converter.features(row.features, row.label)
        yield make_sample(
            row.image, row.name, label, text, features, label_keys=converter.label_keys
        )
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.builtin.rows.labels import (
    check_not_one_hot,
    label_features,
    note_renumbered,
    regression_note,
)
from tfrecipes.builtin.rows.values import (
    PackedImage,
    first_rounded,
    note_rounded_column,
    unpack_image,
)
from tfrecipes.model.classes import UNLABELLED, ClassMap, rarest_label
from tfrecipes.model.images.image import Image
from tfrecipes.model.records.features import Bytes, Feature, Features, Floats, Ints
from tfrecipes.model.records.keys import LABEL_KEYS
from tfrecipes.model.sample import Sample

# As a row gives it: a class number or name, a tuple of them, a regression target, or nothing.
Label: TypeAlias = int | str | tuple[int | str, ...] | Floats | None


class RowConverter(NamedTuple):
    """Converts the labels and features of the rows that a `RowScanner` has seen."""

    classes: ClassMap | None  # None if the classes have no names
    numbers: Mapping[str, int]  # by class name
    is_labelled: bool  # whether any row has a label
    kinds: Mapping[str, type | None]  # by key; None if every value was missing
    label_keys: tuple[str, ...] = ()  # as in `Sample`
    is_regression: bool = False
    counts: Mapping[int, int] = {}  # of the rows of each class, if rows have several

    def label(self, label: Label) -> int | None:
        """Return the class number for a row's item, by which splits are stratified.

        Of several classes it is the rarest. Among rows of one class, none gives `UNLABELLED`.
        """
        if self.is_regression:
            return None
        if self.label_keys:
            return rarest_label(self._class_numbers(label), self.counts)
        if label is None:
            return UNLABELLED if self.is_labelled else None
        assert isinstance(label, int | str)
        return self.numbers[label] if isinstance(label, str) else label

    def _class_numbers(self, label: Label) -> list[int]:
        return [self.numbers[one] if isinstance(one, str) else one for one in _classes_in(label)]

    def class_name(self, number: int | None) -> str | None:
        """Return the class text. An unlabelled row gets "", so that it has the others' keys."""
        return None if self.classes is None or number is None else self.classes.get(number, "")

    def features(self, features: Features, label: Label = None) -> Features:
        """Return the features cast to their columns' types, with missing values as empty lists.

        Multi-label and regression labels are added as features.
        """
        converted = dict(features)
        for key, feature in features.items():
            kind = self.kinds[key] or Bytes
            if feature is None:
                converted[key] = kind()
            elif type(feature) is Ints and kind is Floats:
                converted[key] = Floats(map(float, feature))
        if self.is_regression:
            values = label if isinstance(label, tuple | list) else () if label is None else (label,)
            converted[self.label_keys[0]] = Floats(map(float, values))
        elif self.label_keys:
            converted |= label_features(self._class_numbers(label), self.classes or {})
        return converted


def _classes_in(label: Label) -> list[int | str]:
    """Return the distinct class numbers or names in a row's label."""
    members = label if isinstance(label, tuple) else [label] if isinstance(label, int | str) else []
    return [one for one in dict.fromkeys(members) if one != UNLABELLED]


class RowScanner:
    """Checks rows one at a time, and collects their classes and the kinds of their features.

    Args:
        classes: The classes that rows may have. Without them, class names are numbered from 0 in
            sorted order, as class folders are, and class numbers stay as they are.
        label_key: What errors call the label.
    """

    def __init__(self, classes: ClassMap | None = None, label_key: str = "label") -> None:
        self._label_key = label_key
        self._classes: ClassMap | None = None
        self._numbers: dict[str, int] = {}
        self._names: set[str] = set()  # that rows have used, while there are no `_classes`
        self._pairs: set[tuple[int, str]] = set()
        self._has_numbers = self._is_labelled = False
        self._is_regression = False
        self._counts: Counter[int | str] = Counter()  # of the rows of each class
        self._list_lengths: set[int] = set()  # of the labels that were lists of classes
        self._kinds: dict[str, type | None] = {}
        self._rounded: dict[str, float] = {}  # a number that float32 would change, by key
        if classes is not None:
            self.set_classes(classes)

    def set_classes(self, classes: ClassMap) -> None:
        """Set the classes of later rows. Raises `DataError` if earlier rows conflict with them."""
        is_different = self._classes and self._classes != classes
        if is_different or not self._names <= {*classes.values()}:
            raise DataError("the splits have different lists of classes", "give them the same")
        self._classes, self._numbers = classes, classes.numbers_by_name()

    def add(self, label: Label, features: Features, pairs: Iterable[tuple[int, str]] = ()) -> None:
        """Validate a row, and record its label, feature types and (number, name) `pairs`.

        Raises `DataError` if the row conflicts with earlier ones. It then has no effect.
        """
        classes = _classes_in(label)
        for one in classes:
            self._check_label(one)
        if self._classes is None and len({isinstance(one, str) for one in classes}) > 1:
            raise self._mixing_error(label)
        if isinstance(label, Floats) and (self._classes or self._names):
            raise DataError(f"{self._label_key}: {label[0]} is a measurement, among class names")
        kinds = {key: self._merged_kind(key, feature) for key, feature in features.items()}
        self._kinds.update(kinds)
        self._pairs.update(pairs)
        self._is_labelled |= label is not None
        if isinstance(label, Floats):
            self._is_regression = self._has_numbers = True
        elif isinstance(label, tuple):
            self._list_lengths.add(len(label))
        for one in classes:
            self._counts[one] += 1
            if isinstance(one, str) and self._classes is None:
                self._names.add(one)
            else:
                self._has_numbers = True
        target = {self._label_key: label} if isinstance(label, Floats) else {}
        for key, feature in (features | target).items():
            is_unchecked = type(feature) in (Ints, Floats) and key not in self._rounded
            if is_unchecked and (number := first_rounded(feature or [])) is not None:
                self._rounded[key] = number

    def finish(self) -> RowConverter:
        """Warn of numbers that will be rounded, and return the converter for all the rows."""
        for key, number in self._rounded.items():
            if self._kinds.get(key, Floats) is Floats:
                note_rounded_column(key, [number])
        classes = self._classes
        if classes is None:
            classes = ClassMap.from_names(self._names) or classes_from_pairs(self._pairs) or None
            names = sorted(self._names)
            for position, name in enumerate(names):
                note_renumbered(name, position, names)
        numbers = classes.numbers_by_name() if classes else {}
        converter = RowConverter(classes, numbers, self._is_labelled, self._kinds)
        if self._is_regression:
            note(regression_note(self._label_key))
            keys = (self._label_key,)
            return converter._replace(classes=None, label_keys=keys, is_regression=True)
        if not self._list_lengths:
            return converter
        check_not_one_hot(self._label_key, self._counts, self._list_lengths)
        counts: Counter[int] = Counter()
        for one, rows in self._counts.items():
            counts[numbers[one] if isinstance(one, str) else one] += rows
        # As in a table, numbers are their own names, so that the number of classes is known.
        classes = classes or ClassMap.from_pairs((number, None) for number in counts)
        return converter._replace(classes=classes, label_keys=LABEL_KEYS, counts=counts)

    def _check_label(self, label: int | str) -> None:
        is_name = isinstance(label, str)
        if self._classes is not None:
            if label not in (self._numbers if is_name else self._classes):
                message = f"{self._label_key}: {label!r} is not among the classes"
                raise DataError(message, "add it to the reader's labels")
        elif (is_name and self._has_numbers) or (not is_name and self._names):
            raise self._mixing_error(label)

    def _mixing_error(self, label: Label) -> DataError:
        return DataError(
            f"{self._label_key}: {label!r} mixes the names of classes with numbers",
            'give all in one way, or list the names in reader={"labels": [...]}',
        )

    def _merged_kind(self, key: str, feature: Feature) -> type | None:
        """Return the column's type once it includes `feature`. Ints among floats become floats."""
        known, kind = self._kinds.get(key), type(feature)
        if feature is None or kind is known:
            return known
        if known is None:
            return kind
        if {kind, known} == {Ints, Floats}:
            return Floats
        now, before = ("text or bytes" if k is Bytes else "numbers" for k in (kind, known))
        message = f"{key}: it holds {now}, but earlier rows hold {before}"
        raise DataError(message, "give None for a missing value")


def classes_from_pairs(pairs: Iterable[tuple[int, str]]) -> ClassMap:
    """Return the class map of (number, name) pairs, or warn and return an empty one on conflict."""
    try:
        return ClassMap.from_pairs(pairs)
    except DataError as error:
        note(f"{error.message}, so the classes have no names")
        return ClassMap()


def make_sample(
    image: Image,
    name: str | None,
    label: int | None,
    text: str | None,
    features: Features,
    masks: Mapping[str, PackedImage] | None = None,
    others: Mapping[str, PackedImage] | None = None,
    *,
    label_keys: tuple[str, ...] = (),
) -> Sample:
    """Return the sample of a converted row, with its masks and further images by column.

    With `label_keys`, the row's label is among its `features`, and `label` and `text` are unused.
    """
    if label_keys:
        sample = Sample(image, name, features=features, label_keys=label_keys)
    else:
        sample = Sample(image, name, label, text, features)
    if masks:
        sample.masks = {key: unpack_image(key, mask, mask=True) for key, mask in masks.items()}
    if others:
        # The engine applies EXIF rotation only to the main image.
        sample.others = {key: Sample(unpack_image(key, o).upright()) for key, o in others.items()}
    return sample
