"""Finds the classes that a user means, and says what cannot follow a change to them."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import ClassVar, Self

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import note
from tfrecipes.base.text import did_you_mean, some
from tfrecipes.model.classes import class_of, classes_of
from tfrecipes.model.records import keys
from tfrecipes.model.sample import Sample

_OF_CLASSES = {"class", "classes", "label", "labels", "category", "categories", "synset"}


@dataclass(frozen=True)
class Editor:
    """What a sample of the input tells, that its class names cannot."""

    has_boxes: bool = field(init=False, default=False)
    text_only: bool = field(init=False, default=False)  # classes are named, and have no numbers

    whole_record: ClassVar = True

    def with_sample(self, sample: Sample) -> Self:
        informed = copy(self)
        found = filter(None, (class_of(sample), *classes_of(sample.objects)))
        object.__setattr__(informed, "has_boxes", sample.objects is not None)
        object.__setattr__(informed, "text_only", any(own.number is None for own in found))
        return informed


def numbers_of(word: str | int, labels: Mapping[int, str]) -> list[int]:
    """Of the classes with this name or, failing that, of the one with this number."""
    named = [number for number, name in labels.items() if name == str(word)]
    return named or [number for number in labels if str(number) == str(word)]


def existing(setting: str, word: str | int, labels: Mapping[int, str]) -> list[int]:
    if numbers := numbers_of(word, labels):
        return numbers
    if not labels:
        hint = "put a labels.txt beside it, or name its label with schema.keys={label:KEY}"
        raise ConfigError(f"{setting}: the input has no classes", hint)
    hint = did_you_mean(str(word), labels.values())
    if len(labels) > 20 and not hint.endswith("?"):
        hint = f"the classes are {some(labels.values())}"
    raise ConfigError(f"{setting}: there is no class {word}", hint)


def check_masks(setting: str, sample: Sample) -> None:
    """For a change that would be one of pixels, if a mask held class numbers."""
    if sample.masks and class_of(sample) is None and sample.objects is None:
        raise ConfigError(
            f"{setting} cannot change the classes in the mask {next(iter(sample.masks))}",
            "rename classes freely; to merge, drop or renumber them, edit the mask files",
        )
    for key in sample.masks:
        note(f"the mask {key} was kept as it is, so any class numbers in it are the old ones")


def note_other_classes(sample: Sample) -> None:
    for key in _other_keys(sample):
        if keys.words(key) & _OF_CLASSES:
            note(f"{key} was kept as it is, and may still tell of the old classes")


def _other_keys(sample: Sample) -> Iterator[str]:
    yield from sample.features
    if sample.objects:
        yield from (name for name in sample.objects.columns if name not in ("label", "text"))
