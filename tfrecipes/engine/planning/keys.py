"""What planning needs to know that only reading the samples can tell."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfrecipes.engine.context import Context
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.engine.source.table import Items
from tfrecipes.model.records import keys as names
from tfrecipes.model.records.features import Ints
from tfrecipes.storage.item import Item


class PlanningKeys(NamedTuple):
    label: int | None = None
    group: str | None = None
    identities: tuple[bytes, ...] = ()


def finds_duplicates(job: Job) -> bool:
    return any(transform.optional.identity for transform in job.transforms)


def survey(context: Context, items: Sequence[Item]) -> list[PlanningKeys]:
    # A sample that cannot be read has no keys. Its error is reported when it is converted.
    found = context.map(_keys_of, items)
    return [keys if isinstance(keys, PlanningKeys) else PlanningKeys() for keys in found]


def _keys_of(converter: Converter, item: Item) -> PlanningKeys:
    loaded = converter.load(item)
    sample, features = loaded.sample, loaded.features or {}
    label = sample.label if sample else None
    for key in names.keys_for_role(tuple(features), "label") if sample is None else ():
        if type(values := features[key]) is Ints and len(values) == 1:
            label = values[0]
            break
    ways = [transform.optional.identity for transform in converter.job.transforms]
    identities = tuple(way(sample) for way in ways if way and sample)
    return PlanningKeys(
        label, converter.group_of(loaded, item, sample.name if sample else None), identities
    )


def duplicates_among(job: Job, items: Items, keys: Sequence[PlanningKeys]) -> dict[int, int]:
    """The position of each repeat, with that of the sample that it repeats."""
    known = [position for position, own in enumerate(keys) if own.identities]
    split_names = list(items.table.splits)
    splits = [split_names[number] for number in items.split_numbers[known].tolist()]
    judges = [t.optional.duplicates or _exact for t in job.transforms if t.optional.identity]
    repeats: dict[int, int] = {}
    for number, judge in enumerate(judges):
        found = judge([keys[position].identities[number] for position in known], splits)
        repeats |= {known[drop]: known[keep] for drop, keep in found.items()}
    return repeats


def _exact(identities: Sequence[bytes], splits: Sequence[str]) -> Mapping[int, int]:
    first: dict[bytes, int] = {}
    return {p: first[own] for p, own in enumerate(identities) if first.setdefault(own, p) != p}
