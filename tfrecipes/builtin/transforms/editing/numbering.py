"""Works out the number and the name that each class ends up with."""

import re
from collections.abc import Mapping

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.notes import note
from tfrecipes.base.text import some
from tfrecipes.builtin.transforms.editing.classes import existing, numbers_of


class Numbering:
    def __init__(self, labels: Mapping[int, str]) -> None:
        self._old = dict(labels)
        self.numbers = {number: number for number in labels}  # the new one for each old one
        self.names = dict(labels)  # by new number

    def number_for(self, word: str) -> int:
        """The old number of a class that a table names. A new class comes after the others."""
        number = self._target(word)
        if number not in self._old:
            number = max(self._old, default=-1) + 1 if number is None else number
            note(f"relabel.table adds the class {word}, as number {number}")
            self._old[number] = self.names[number] = word
            self.numbers[number] = number
        assert number is not None
        return number

    def change(self, classes: Mapping[str | int, str | int]) -> None:
        """All at once, so that two classes can be swapped."""
        words: dict[int, str] = {}
        for source, target in classes.items():
            for number in existing("relabel.classes", source, self._old):
                if words.setdefault(number, str(target)) != str(target):
                    raise ConfigError(f"relabel.classes names the class {source} twice")
        self.names = {number: name for number, name in self._old.items() if number not in words}
        fresh: dict[str, list[int]] = {}
        for number, word in sorted(words.items()):
            if (new := self._target(word)) is None:
                fresh.setdefault(word, []).append(number)
            else:  # a class that is given a number takes its name along, unless that is taken
                is_name = self._old.get(new) == word
                self.names.setdefault(new, word if is_name else self._old[number])
                self.numbers[number] = new
        for word, members in fresh.items():
            free = (number for number in members if number not in self.names)
            new = next(free, max(self._old | self.names) + 1)
            self.names[new] = word
            self.numbers |= dict.fromkeys(members, new)
        self.names = dict(sorted(self.names.items()))

    def close_gaps(self, has_boxes: bool) -> None:
        """Detectors take class 0 for the background, so no other class is moved there."""
        first = int(has_boxes and 0 not in self.names)
        new = {number: rank for rank, number in enumerate(sorted(self.names), first)}
        self.numbers = {old: new[number] for old, number in self.numbers.items()}
        self.names = {new[number]: self.names[number] for number in new}

    def changed_names(self) -> dict[int, str]:
        """By new number: those that are new to some of the class's samples."""
        named = ((old, new, self.names[new]) for old, new in self.numbers.items())
        return {new: name for old, new, name in named if name != self._old[old]}

    def _target(self, word: str) -> int | None:
        """The number that a word stands for. None for a new name."""
        numbers = numbers_of(word, self._old)
        if len(numbers) > 1:
            raise ConfigError(f"several classes are called {word}", f"choose from {some(numbers)}")
        if not numbers and re.fullmatch(r"(-\d+)?", word):
            raise ConfigError(f"{word!r} cannot be a class", "select drops classes and samples")
        return numbers[0] if numbers else int(word) if word.isdecimal() else None
