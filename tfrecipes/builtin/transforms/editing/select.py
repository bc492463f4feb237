from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from tfrecipes.base.errors import ConfigError, Drop
from tfrecipes.builtin.transforms.editing import lists
from tfrecipes.builtin.transforms.editing.classes import Editor, check_masks, existing
from tfrecipes.model.classes import Class, class_of, classes_of
from tfrecipes.model.objects import Objects
from tfrecipes.model.sample import Sample, name_of


@dataclass(frozen=True)
class Select(Editor):
    """Keep some classes, or some samples. Classes keep their numbers."""

    classes: tuple[str | int, ...] = ()
    """Names or numbers of the classes to keep. Objects of other classes are left out."""
    keep_empty: bool = False
    """Keep an image that has no objects of those classes, as a negative example."""
    include: str | None = None
    """A text file with the names of the only samples to keep, one a line."""
    exclude: str | None = None
    """A text file with the names of samples to drop, one a line."""

    @property
    def needs_labels(self) -> bool:
        return bool(self.classes)

    def map_labels(self, labels: Mapping[int, str]) -> tuple["_Selection", Mapping[int, str]]:
        paths = {"select.include": self.include, "select.exclude": self.exclude}
        listed = {key: lists.read_names(key, path) for key, path in paths.items() if path}
        if self.include and not listed["select.include"]:
            raise ConfigError(f"select.include: {self.include} is empty", "list one name a line")
        if not self.classes:
            return _Selection(listed), labels
        if self.text_only:
            return _Selection(listed, frozenset(map(str, self.classes)), self.keep_empty), labels
        numbers = {n for word in self.classes for n in existing("select.classes", word, labels)}
        kept = {number: name for number, name in labels.items() if number in numbers}
        wanted = frozenset[int | str]([*kept, *kept.values()])
        return _Selection(listed, wanted, self.keep_empty), kept

    def __call__(self, sample: Sample, rng: object) -> Sample:
        return self.with_sample(sample).map_labels({})[0](sample, rng)


@dataclass(frozen=True)
class _Selection:
    listed: Mapping[str, frozenset[str]]  # by setting
    classes: frozenset[int | str] = frozenset()  # numbers and names
    keep_empty: bool = False

    whole_record: ClassVar = True

    def __call__(self, sample: Sample, rng: object) -> Sample:
        name = lists.plain(name_of(sample))
        if name not in self.listed.get("select.include", (name,)):
            raise Drop("not in select.include")
        if name in self.listed.get("select.exclude", ()):
            raise Drop("in select.exclude")
        if not self.classes:
            return sample
        check_masks("select.classes", sample)
        selected = self._without_other_objects(sample)
        if own := class_of(sample):
            is_wanted = self._wants(own)
        else:
            parts = selected, *selected.others.values()
            sets = (
                found for part in parts for found in (part.objects, *part.more_objects.values())
            )
            is_wanted = self.keep_empty or any(any(classes_of(found)) for found in sets)
        if not is_wanted:
            raise Drop("not of select.classes")
        return selected

    def _wants(self, found: Class) -> bool:
        return (found.name if found.number is None else found.number) in self.classes

    def _without_other_objects(self, sample: Sample) -> Sample:
        def pick(objects: Objects) -> Objects:
            rows = [
                row for row, own in enumerate(classes_of(objects)) if not own or self._wants(own)
            ]
            return objects if len(rows) == len(objects) else objects.select(rows)

        return sample.replace(
            objects=None if sample.objects is None else pick(sample.objects),
            more_objects={key: pick(more) for key, more in sample.more_objects.items()},
            others={key: self._without_other_objects(o) for key, o in sample.others.items()},
        )

    def review_names(self, names: Iterable[str]) -> Iterable[str]:
        return lists.review(self.listed, names)
