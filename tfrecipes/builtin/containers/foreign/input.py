"""Defines `ForeignInput`: the shards, class names and layout of someone else's dataset."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tfrecipes.base.notes import warn_or_stop
from tfrecipes.builtin.containers.foreign import hub
from tfrecipes.builtin.containers.foreign.layout import ForeignLayout
from tfrecipes.builtin.containers.foreign.rows import ForeignRow
from tfrecipes.contracts.conversion import Listing
from tfrecipes.contracts.file_formats import ShardFile, Sidecars
from tfrecipes.model.records import roles
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

ClassLists = Mapping[str, Sequence[str]]  # class names, by the key of the feature that they number


class _ItemData(NamedTuple):
    stamped: tuple[Any, ...]  # the item's stamp covers this alone
    layout: ForeignLayout


class ForeignInput:
    """The shards of one configuration of an input, with their cards and their layout.

    Args:
        source: The input.
        files: Those of its files that are in the container.
        rows_in: Yields a file's valid rows in order. Only the first of each split are read.
        config: The configuration of the dataset card. Unset: its default, or its only one.
        **declared: What the user has declared, as for `ForeignLayout.infer`.

    Raises:
        ConfigError: There is no such configuration, or there are several and no default.
    """

    def __init__(
        self,
        source: Input,
        files: Sequence[File],
        rows_in: Callable[[File], Iterable[ForeignRow]],
        config: str | None = None,
        **declared: Any,
    ) -> None:
        cards = hub.select_shards(source, files, config)
        self.config, self.shards, self._root = config, list(cards), source.root
        self._cards = {shard.file.path: card for shard, card in cards.items()}
        self._lists = {
            folder: dict(hub.class_lists(card.info().get("features")))
            for folder, card in {card.folder: card for card in cards.values()}.items()
        }
        firsts: dict[tuple[str, str], File] = {}
        for shard, card in cards.items():
            firsts.setdefault((card.folder, shard.split), shard.file)
        self.layout = ForeignLayout.infer(map(rows_in, firsts.values()), **declared)

    @property
    def main_file(self) -> File:
        """The first shard of the train split, which is the likeliest to have labels, or of any."""
        return min(self.shards, key=lambda shard: shard.split != "train").file

    def shards_in(self, source: Input, files: Sequence[File], *, exact: bool) -> list[ShardFile]:
        """Return the shards as a part of `source`. With `exact`, `val` is not `validation`."""
        if source.root == self._root and not exact:
            return self.shards
        return list(hub.select_shards(source, files, self.config, exact=exact))

    def class_lists(self, file: File) -> dict[str, list[str]]:
        """Return the class names in a shard's card, by the key of their feature."""
        card = self._cards.get(file.path)
        return self._lists[card.folder] if card else {}

    def sidecars(self, lists: ClassLists, label: str | None) -> Sidecars:
        """Return the classes of the images or else of their objects, and a file for any others."""
        candidates = label, self.layout.boxes.class_key if self.layout.boxes else None
        main = next((key for key in candidates if key and key in lists), "")
        # Rows without encoded images keep their keys, so the schema must be told the label's.
        is_native = label and not self.layout.images
        texts = {"layout.json": json.dumps({label: roles.LABEL})} if is_native else {}
        for key in sorted(lists.keys() - {main}):
            lines = (" ".join(name.split()) + "\n" for name in lists[key])
            texts[re.sub(r"\W", "-", key) + ".labels.txt"] = "".join(lines)
        return Sidecars(dict(enumerate(lists.get(main, ()))), texts)

    def own_layout_sidecars(self, file: File, lists: ClassLists, label: str | None) -> Sidecars:
        """Return the sidecars for records under their owner's keys.

        `card` is the JSON of the card's YAML and body, for this configuration and without files.
        """
        card = self._cards[file.path]
        info = {key: value for key, value in card.info().items() if not key.endswith("_size")}
        head = {**card.head, "configs": [{"config_name": card.config}], "dataset_info": info}
        layout = dict.fromkeys(lists, roles.KEPT) | self.layout.roles(label)
        texts = {
            "layout.json": json.dumps(layout),
            "card": json.dumps([head, card.body], default=str, skipkeys=True),
        }
        return Sidecars(self.sidecars(lists, label).labels, texts)

    def roles(self, label: str | None) -> dict[str, str]:
        """Return the role of each column or member, or "" if it has none."""
        known = self.layout.roles(label)
        return {key: known.get(key, "") for key in self.layout.sampled_keys}

    def doubt(self, message: str) -> None:
        """Record a warning about the input, which stops a job whose reader was detected."""
        warn_or_stop(f"{self.shards[0].key}: {message}")

    def item_data(self, location: tuple[Any, ...]) -> tuple[Any, ForeignLayout]:
        """Return a reader's `Item.data`: a location, which the stamp covers, and the layout."""
        return _ItemData(location, self.layout)

    def listing(self, items: Iterable[Item], lists: ClassLists, label: str | None) -> Listing:
        """Return a reader's listing of its items."""
        labels, texts = self.sidecars(lists, label)
        has_others = len(self.layout.images) + len(self.layout.keyed_masks) > 1
        return Listing(items, labels, has_others, sidecars=texts, roles=self.roles(label))
