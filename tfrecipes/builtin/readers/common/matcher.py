"""Pairs an image with the label file, mask or caption that is named after it.

`finder` works the other way round, for annotations that state their image's name. There a name may
be a partial path, and one that fits no image is an error. Here the place must agree exactly, and an
image may well have no match.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from tfrecipes.storage import paths

T = TypeVar("T", bound=Hashable)


def casefold(name: str) -> str:
    """Return a name in the form in which file systems that ignore letter case compare it."""
    return unicodedata.normalize("NFC", name).casefold()


class NameMatcher(Generic[T]):
    """An index of annotation files, by their place and their stem.

    A place is whatever an image and its annotation must have in common, such as a folder. The
    annotation of a.jpg has the stem `a.jpg` or else `a`.
    """

    def __init__(self, annotations: Iterable[tuple[Hashable, str, T]]) -> None:
        """Index annotations, each given as its place, its stem and the value to return for it."""
        self._exact: dict[tuple[Hashable, str], list[T]] = defaultdict(list)
        for place, stem, value in annotations:
            self._exact[place, stem].append(value)

    def __bool__(self) -> bool:
        return bool(self._exact)

    @cached_property
    def _folded(self) -> dict[tuple[Hashable, str], list[T]]:
        """The annotations by their place and their stem in `casefold` form."""
        folded: dict[tuple[Hashable, str], list[T]] = defaultdict(list)
        for (place, stem), values in self._exact.items():
            folded[place, casefold(stem)] += values
        return folded

    def exact(self, place: Hashable, image: str) -> list[T]:
        """Return the annotations that spell the image's file name as it is."""
        return self._exact.get((place, image)) or self._exact.get((place, paths.stem(image)), [])

    def candidates(self, place: Hashable, image: str) -> list[T]:
        """Return an image's annotations: the exact ones, or else those in any letter case."""
        if exact := self.exact(place, image):
            return exact
        name = casefold(image)
        return self._folded.get((place, name)) or self._folded.get((place, paths.stem(name)), [])

    def match_each(self, images: Sequence[tuple[Hashable, str]]) -> list[T | None]:
        """Return the annotation of each place and image. A.jpg never takes that of a.jpg."""
        exact = [self.exact(*image) for image in images]
        taken = {value for values in exact for value in values}
        matches = (
            values or [value for value in self.candidates(*image) if value not in taken]
            for image, values in zip(images, exact, strict=True)
        )
        return [values[0] if values else None for values in matches]
