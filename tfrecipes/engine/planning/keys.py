"""What planning needs to know that only reading the samples can tell. Nothing is decoded."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError
from tfrecipes.base.text import did_you_mean, to_text
from tfrecipes.engine.convert.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.model import keys as names
from tfrecipes.model.features import Ints, as_feature
from tfrecipes.storage.item import Item


class PlanningKeys(NamedTuple):
    label: int | None = None
    group: str | None = None
    identities: tuple[bytes, ...] = ()


def finds_duplicates(job: Job) -> bool:
    return any(transform.optional.identity for transform in job.transforms)


def keys_of(converter: Converter, item: Item) -> PlanningKeys:
    job = converter.job
    sample, _, record = converter.load(item)
    features = record if record is not None else dict(sample.features if sample else {})
    label = sample.label if sample else None
    for key in names.named(tuple(features), "label") if sample is None else ():
        if type(values := features[key]) is Ints and len(values) == 1:
            label = values[0]
            break
    group = None
    if job.settings.group:
        if job.settings.group not in features:
            hint = did_you_mean(job.settings.group, features) if features else "use group_pattern"
            raise ConfigError(f"group: there is no feature {job.settings.group}", hint)
        found = as_feature(features[job.settings.group]) or ()
        group = " ".join(to_text(v) if isinstance(v, bytes) else str(v) for v in found) or None
    elif job.settings.group_pattern:
        group = group_in(job.settings.group_pattern, (sample and sample.name) or item.key)
    ways = [transform.optional.identity for transform in job.transforms]
    return PlanningKeys(label, group, tuple(way(sample) for way in ways if way and sample))


def group_in(pattern: str, name: str) -> str:
    match = re.search(pattern, name)
    if not match:
        raise ConfigError(f"group_pattern does not match {name}", "it must match every sample")
    return match[1] if match.groups() else match[0]


def duplicates_among(
    job: Job, items: Sequence[Item], keys: Sequence[PlanningKeys]
) -> dict[str, str]:
    """The key of each repeat, with the key of the sample that it repeats."""
    known = [position for position, own in enumerate(keys) if own.identities]
    splits = [items[position].split for position in known]
    repeats: dict[str, str] = {}
    judges = [t.optional.duplicates or _exact for t in job.transforms if t.optional.identity]
    for number, judge in enumerate(judges):
        found = judge([keys[position].identities[number] for position in known], splits)
        repeats |= {items[known[drop]].key: items[known[keep]].key for drop, keep in found.items()}
    return repeats


def _exact(identities: Sequence[bytes], splits: Sequence[str]) -> Mapping[int, int]:
    first: dict[bytes, int] = {}
    return {p: first[own] for p, own in enumerate(identities) if first.setdefault(own, p) != p}
