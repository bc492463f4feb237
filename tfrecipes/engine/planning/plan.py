"""Which samples go into which shard. It depends on input, settings and seed, and nothing else."""

import hashlib
import pickle
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from types import SimpleNamespace

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.text import count, parse_size
from tfrecipes.contracts.container import ShardFile
from tfrecipes.engine.context import Context
from tfrecipes.engine.job import stable_hash
from tfrecipes.engine.planning import keys as survey
from tfrecipes.engine.planning.estimate import mean_record_size
from tfrecipes.engine.planning.splits import stratify
from tfrecipes.engine.settings import SPLIT_NAME
from tfrecipes.engine.source.shards import ShardSet
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item

_SHARD_SIZE = "128MB"


@dataclass(frozen=True)
class Shard:
    id: str  # its file name too, unless there is a template
    split: str
    items: Sequence[Item] | None = None  # None: those of `source`, listed when their turn comes
    source: ShardFile | None = None
    duplicates: Mapping[str, str] = field(default_factory=dict)
    index: int = 0  # among the shards of its split
    of: int = 1
    fingerprint: str = ""

    @property
    def weight(self) -> int:
        """The bytes to read, by which progress is measured."""
        if self.items is None and self.source:
            return self.source.file.size
        return sum(item.weight for item in self.items or ())

    def name(self, template: str | None, records: int) -> str:
        if template is None:
            return self.id
        return template.format(split=self.split, index=self.index, shards=self.of, records=records)


def plan(context: Context) -> list[Shard]:
    job, settings = context.job, context.job.settings
    if context.shards and settings.keeps_layout:
        shards = _plan_rewrite(context, context.shards)
    else:
        shards = _plan_new_shards(context)
    totals, seen = Counter(shard.split for shard in shards), Counter[str]()
    for position, shard in enumerate(shards):
        if not SPLIT_NAME.fullmatch(shard.split):
            raise DataError(f"{shard.split!r} cannot name a split", "use letters and digits")
        shard = replace(shard, index=seen[shard.split], of=totals[shard.split])
        shards[position] = replace(shard, fingerprint=_fingerprint(job.fingerprint, shard))
        seen[shard.split] += 1
    if len({shard.name(settings.shard_name, 0) for shard in shards}) < len(shards):
        raise ConfigError("shard_name gives two shards one name", "put {split} in it")
    return shards


def _plan_rewrite(context: Context, reader: ShardSet) -> list[Shard]:
    files, left = reader.files, context.job.settings.limit
    alike = Counter(source.file.name for source in files)
    shards: dict[str, Shard] = {}
    for source in files:
        name = source.file.name
        name = name if alike[name] == 1 else f"{source.split}-{name}"
        if (other := shards.get(name)) and other.source:
            raise ConfigError(
                f"{other.source.key} and {source.key} would both be written as {source.file.name}",
                "add shard_size=128MB to give the shards new names, or convert each folder apart",
            )
        shards[name] = Shard(name, source.split, source=source)
    if left is None and not survey.finds_duplicates(context.job):
        return list(shards.values())
    listed = []
    for shard in shards.values():
        if left != 0 and shard.source:
            listed.append(replace(shard, items=list(islice(reader.records(shard.source), left))))
            left = left and left - len(listed[-1].items or ())
    if not survey.finds_duplicates(context.job):
        return listed
    items = [item for shard in listed for item in shard.items or ()]
    repeats = survey.duplicates_among(context.job, items, _survey(context, items))
    return [replace(shard, duplicates=_among(repeats, shard.items or ())) for shard in listed]


def _plan_new_shards(context: Context) -> list[Shard]:
    settings = context.job.settings
    items = _limited(context, context.items())
    from_records = context.shards is not None
    facts = None
    if survey.finds_duplicates(context.job) or settings.group or (settings.splits and from_records):
        facts = _survey(context, items)
    repeats = survey.duplicates_among(context.job, items, facts) if facts else {}
    left_out = [item for item in items if item.key in repeats]
    if repeats and facts:
        facts = [known for item, known in zip(items, facts, strict=True) if item.key not in repeats]
        items = [item for item in items if item.key not in repeats]
    by_split: dict[str, list[Item]] = defaultdict(list)
    for item, split in zip(items, _splits(context, items, facts), strict=True):
        by_split[split].append(item)
    for split in set(settings.splits or ()) - set(by_split):
        context.observer.warn(f"the split {split} is empty: there are too few samples or groups")
    shards = []
    for split, members in sorted(by_split.items()) or [("train", [])]:
        if settings.shuffle or (settings.shuffle is None and split == "train" and not from_records):
            members = [members[position] for position in _shuffled(members, settings.seed)]
        cuts = _cuts(context, split, members)
        for index, (start, stop) in enumerate(pairwise(cuts)):
            name = f"{split}-{index:05d}-of-{len(cuts) - 1:05d}"
            shards.append(Shard(name, split, members[start:stop]))
    if left_out:  # they take no room, but some shard's receipt must account for them
        shards[0] = replace(
            shards[0], items=[*(shards[0].items or ()), *left_out], duplicates=repeats
        )
    return shards


def _limited(context: Context, items: Sequence[Item]) -> Sequence[Item]:
    """The first samples or, where there is shuffling, a random choice of them."""
    settings = context.job.settings
    if settings.limit is None or settings.limit >= len(items):
        return items
    from_records = context.shards is not None
    if settings.shuffle is False or (settings.shuffle is None and from_records):
        return items[: settings.limit]
    return [items[p] for p in sorted(_shuffled(items, settings.seed)[: settings.limit])]


def _shuffled(items: Sequence[Item], seed: int) -> NDArray[np.intp]:
    hashes = np.fromiter((stable_hash(seed, item.key) for item in items), np.uint64, len(items))
    return np.argsort(hashes, kind="stable")


def _survey(context: Context, items: Sequence[Item]) -> list[survey.PlanningKeys]:
    # A sample that cannot be read has no facts. Its error is reported when it is converted.
    found = context.map(survey.keys_of, items)
    return [
        facts if isinstance(facts, survey.PlanningKeys) else survey.PlanningKeys()
        for facts in found
    ]


def _among(repeats: Mapping[str, str], items: Sequence[Item]) -> dict[str, str]:
    return {item.key: repeats[item.key] for item in items if item.key in repeats}


def _splits(
    context: Context, items: Sequence[Item], facts: list[survey.PlanningKeys] | None
) -> list[str]:
    settings = context.job.settings
    splits = [item.split for item in items]
    if not settings.splits:
        return splits
    # A split that `splits` does not name, such as an official test set, stays as it is.
    pooled = {"train", *map(_usual_name, settings.splits)}
    pooled = {split for split in set(splits) if _usual_name(split) in pooled}
    pool = [position for position, split in enumerate(splits) if split in pooled]
    pool = pool or list(range(len(items)))
    if facts:
        labels = [facts[p].label for p in pool]
        groups = [f"group {facts[p].group}" if facts[p].group else items[p].key for p in pool]
    else:
        labels, groups = [items[p].label for p in pool], [items[p].key for p in pool]
        if pattern := settings.group_pattern:
            groups = [survey.group_in(pattern, key) for key in groups]
    chosen = stratify(labels, groups, settings.splits, settings.seed)
    for position, split in zip(pool, chosen, strict=True):
        splits[position] = split
    return splits


def _usual_name(split: str) -> str:
    """`validation` for `val`. Numbered folds, such as `test1` and `test2`, stay apart."""
    return split if split[-1:].isdigit() else paths.split_named(split) or split


def _cuts(context: Context, split: str, items: list[Item]) -> list[int]:
    """Where each shard starts, and where the last ends."""
    settings = context.job.settings
    shards = settings.shards
    if isinstance(shards, dict):
        usual = {_usual_name(name): number for name, number in shards.items()}
        shards = usual.get(_usual_name(split))
    if shards and shards > len(items):
        context.observer.warn(
            f"{split} has {count(len(items), 'sample')} for {count(shards, 'shard')}, "
            "so some shards are empty (set shards or shard_size)"
        )
    if shards or not items:
        return [-(-index * len(items) // (shards or 1)) for index in range((shards or 1) + 1)]
    # A resize makes records alike in size, whatever the files were; otherwise they follow them.
    weights = np.array([1 if context.job.transforms else item.weight + 1 for item in items])
    total = mean_record_size(context, items) * len(items)
    shards = min(len(items), max(1, round(total / parse_size(settings.shard_size or _SHARD_SIZE))))
    middles = weights.cumsum() - weights / 2
    cuts = np.searchsorted(middles, np.arange(1, shards) * weights.sum() / shards)
    return sorted({0, *cuts.tolist(), len(items)})


def _fingerprint(job: str, shard: Shard) -> str:
    """Covers the shard's inputs by name, size and stamp, but not by folder: inputs may move."""
    digest = hashlib.sha256()
    pickler = pickle.Pickler(SimpleNamespace(write=digest.update), protocol=4)
    pickler.fast = True  # no memo, so that equal values give equal bytes
    pickler.dispatch_table = {
        File: lambda file: (tuple, ((file.name, file.size, file.stamp),)),
        DataError: lambda error: (tuple, ()),  # its message holds paths
    }
    inputs = (shard.source.file, len(shard.items or ())) if shard.source else shard.items
    pickler.dump((job, shard.id, shard.split, sorted(shard.duplicates), inputs))
    return digest.hexdigest()[:32]
