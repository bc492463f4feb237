"""Work that several containers share."""

from collections.abc import Mapping

from tfrecipes.builtin.schemas.named import Auto
from tfrecipes.model.records.example import Record
from tfrecipes.model.sample import Sample

_MOST_CLASSES = 100_000  # beyond this, the numbers are ids with gaps rather than classes


def record_of(sample: Sample) -> Record:
    """With the keys that `schema=auto` gives new records. Its images must be unchanged."""
    return Record(features=Auto().write(sample))


def class_names(labels: Mapping[int, str]) -> list[str]:
    """A different name for every number from 0. Empty if the numbers cannot be positions."""
    if not labels or min(labels) < 0 or max(labels) >= _MOST_CLASSES:
        return []
    names: dict[str, None] = {}
    for number in range(max(labels) + 1):
        name = labels.get(number) or ("unused" if number else "background")
        name = name.encode("utf-8", "replace").decode()
        while name in names:
            name = f"{name} ({number})"
        names[name] = None
    return list(names)
