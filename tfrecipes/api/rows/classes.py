"""The classes of rows, whose numbers are known only once the last has been seen."""

from collections.abc import Mapping, Sequence

from tfrecipes.base.errors import DataError
from tfrecipes.base.notes import note
from tfrecipes.base.text import to_text
from tfrecipes.model.classes import UNLABELLED, ClassMap
from tfrecipes.model.labels import read_labels
from tfrecipes.model.objects import as_column
from tfrecipes.model.records.features import Ints, byte_values
from tfrecipes.model.sample import Sample


class Classes:
    def __init__(self, supplied: str | Sequence[str] | Mapping[int, str] | None) -> None:
        if isinstance(supplied, str):
            supplied = read_labels(supplied)
        listed = supplied if isinstance(supplied, Mapping) else dict(enumerate(supplied or ()))
        self._stated, self._numbers = dict(listed), ClassMap(listed).numbers_by_name()
        self._is_supplied = bool(listed)
        self._names: set[str] = set()
        self._has_numbers = self._has_unlabelled = False
        self._pairs: set[tuple[int, str]] = set()  # of Samples that have both

    @property
    def has_labels(self) -> bool:
        return bool(self._names) or self._has_numbers or self._has_unlabelled

    def state(self, names: Mapping[int, str]) -> None:
        """What a dataset says of its own numbers."""
        if self._is_supplied or not names:
            return
        if self._stated and self._stated != names:
            raise DataError("the splits have different lists of classes", "give them the same")
        self._stated, self._numbers = dict(names), ClassMap(names).numbers_by_name()

    def add(self, label: int | str | None) -> int | str | None:
        """A name stays one only if nothing states its number."""
        if label is None or label == UNLABELLED:
            self._has_unlabelled |= label is not None
            return label
        if self._stated and not self._is_stated(label):
            raise DataError(f"{label!r} is not among the classes", "add it to the reader's labels")
        label = self._numbers.get(label, label) if isinstance(label, str) else label
        if self._has_numbers if isinstance(label, str) else self._names:
            hint = 'give all in one way, or list the names in reader={"labels": [...]}'
            raise DataError(f"{label!r} mixes the names of classes with numbers", hint)
        if isinstance(label, str):
            self._names.add(label)
        else:
            self._has_numbers = True
        return label

    def _is_stated(self, label: int | str) -> bool:
        return label in (self._numbers if isinstance(label, str) else self._stated)

    def add_sample(self, sample: Sample) -> int | str | None:
        label = self.add(sample.text if sample.label is None else int(sample.label))
        if isinstance(label, int) and label != UNLABELLED and sample.text:
            self._pairs.add((label, sample.text))
        elif label is None and sample.objects is not None:
            numbers, texts = (
                as_column(n, sample.objects.columns.get(n)) for n in ("label", "text")
            )
            if type(numbers) is Ints:
                self._pairs.update(zip(numbers, map(to_text, byte_values(texts)), strict=False))
        return label

    def numbered(self) -> dict[int, str]:
        """Names are numbered from 0 in sorted order, as class folders are."""
        if self._stated or self._names:
            return self._stated or dict(enumerate(sorted(self._names)))
        names = dict(sorted(self._pairs))
        if len(names) < len(self._pairs):
            note("samples of one label differ in text, so the classes have no names")
            return {}
        return names
