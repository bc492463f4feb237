"""A shard that is yet to be written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.convert.traits import Traits
from tfrecipes.engine.source.table import Items
from tfrecipes.storage.item import Item


class Copy(NamedTuple):
    """The record that a previous output holds for a sample that has not changed."""

    record: Item
    traits: Traits
    layout: Mapping[str, str]


class Work(NamedTuple):
    """A run of one shard's items, with all that a worker must know of them."""

    items: Sequence[Item]
    duplicates: Mapping[str, str]
    copies: Mapping[str, Copy]


@dataclass(frozen=True)
class Shard:
    id: str  # its file name too, unless there is a template
    split: str
    items: Items | None = None  # None: those of `source`, listed when their turn comes
    source: ShardFile | None = None
    duplicates: Mapping[str, str] = field(default_factory=dict)  # what each repeats, by its key
    copies: Mapping[str, Copy] = field(default_factory=dict)
    index: int = 0  # among the shards of its split
    of: int = 1
    suffix: str = ""  # its container's, which other tools go by
    fingerprint: str = ""

    @property
    def weight(self) -> int:
        """The bytes to read, by which progress is measured."""
        if self.items is not None:
            return int(self.items.weights.sum())
        return self.source.file.size if self.source else 0

    def name(self, template: str | None, records: int) -> str:
        if template is None:
            return self.id
        name = template.format(split=self.split, index=self.index, shards=self.of, records=records)
        return name.removesuffix(self.suffix) + self.suffix

    def alone(self) -> "Shard":
        """Without what it shares with the other shards, to be sent to another machine."""
        _, duplicates, copies = self.work(self.items or ())
        return replace(self, duplicates=duplicates, copies=copies)

    def work(self, items: Sequence[Item]) -> Work:
        keys = [item.key for item in items] if self.duplicates or self.copies else []
        duplicates = {key: self.duplicates[key] for key in keys if key in self.duplicates}
        return Work(
            items, duplicates, {key: self.copies[key] for key in keys if key in self.copies}
        )
