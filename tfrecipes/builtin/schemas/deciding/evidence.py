"""The only way to the values of records while a layout is decided.

A layout depends on the keys, on which of them are empty, and on verdicts. Verdicts come from a
sample of the input, and are remembered. So it does not matter which record a worker meets first.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.schemas.deciding.described import Described
from tfrecipes.builtin.schemas.settings import SchemaSettings
from tfrecipes.model.records.features import Feature, Features

T = TypeVar("T")
Verdicts = dict[Hashable, Any]


Signature = tuple[frozenset[str], frozenset[str]]  # the keys, and those of them that are empty
_BLANK = [b""]


def signature_of(features: Features) -> Signature:
    empty = [key for key, values in features.items() if not values or values == _BLANK]
    return frozenset(features), frozenset(empty)


def has_values(feature: Feature) -> bool:
    return bool(feature) and feature != _BLANK


class Evidence:
    def __init__(
        self,
        signature: Signature,
        sample: Sequence[Features],
        known: Verdicts,
        settings: SchemaSettings,
        described: Described,
    ) -> None:
        self.present, self.empty = signature
        self.keys = tuple(sorted(self.present))
        self.settings, self.described = settings, described
        self._sample, self._known = sample, known
        self.new: Verdicts = {}

    def judge(
        self, claim: Hashable, keys: Sequence[str], test: Callable[[list[Features]], T], default: T
    ) -> T:
        """What `test` makes of the records that have values under all `keys`, if any have."""
        claim = claim, *keys
        for verdicts in (self._known, self.new):
            if claim in verdicts:
                return verdicts[claim]  # type: ignore[no-any-return]
        records = [r for r in self._sample if all(has_values(r.get(key)) for key in keys)]
        if not records:
            return default
        self.new[claim] = verdict = test(records)
        return verdict

    def share(
        self,
        claim: Hashable,
        keys: Sequence[str],
        test: Callable[[Features], object],
        default: float = 0,
    ) -> float:
        """Of those records, the share that pass. A damaged one has no say."""

        def passing(records: list[Features]) -> float:
            results = [bool(result) for result in readable(test, records)]
            return sum(results) / len(results) if results else default

        return self.judge(claim, keys, passing, default)


def readable(function: Callable[[Features], T], records: Iterable[Features]) -> Iterable[T]:
    for record in records:
        try:
            yield function(record)
        except DataError:
            continue
