"""The classes that a sample and its objects belong to."""

from typing import Any, NamedTuple

from tfrecipes.base.text import to_text
from tfrecipes.model.objects import Objects, as_column
from tfrecipes.model.records.features import Bytes, Ints
from tfrecipes.model.sample import Sample


class Class(NamedTuple):
    """A dataset may have the number, the name or both."""

    number: int | None
    name: str | None

    def __str__(self) -> str:
        return self.name or str(self.number)


def class_of(sample: Sample) -> Class | None:
    """Of the whole image. None if it is unlabelled."""
    return _class(sample.label, sample.text)


def classes_of(objects: Objects | None) -> list[Class | None]:
    """One for each object."""
    if objects is None:
        return []

    def column(name: str, kind: type) -> list[Any]:
        values: Any = as_column(name, objects.columns.get(name))
        fits = len(values or ()) == len(objects) and type(values) is kind
        return list(values or ()) if fits else [None] * len(objects)

    pairs = zip(column("label", Ints), column("text", Bytes), strict=True)
    return [_class(number, to_text(text or b"")) for number, text in pairs]


def _class(number: int | None, name: str | None) -> Class | None:
    if number is None:
        return Class(None, name) if name else None
    return Class(int(number), name or None) if number >= 0 else None
