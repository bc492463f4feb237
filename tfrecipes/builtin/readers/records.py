"""Reads existing shards, through the container that stores them."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal, Self

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.builtin.containers.tfrecord.container import TFRecord
from tfrecipes.contracts.conversion import Listing
from tfrecipes.contracts.file_formats import Container, ContainerMembers
from tfrecipes.model.records.example import Record
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


@dataclass(frozen=True)
class Records:
    """Shards of any schema, in any installed container."""

    limit_per_file: int | None = None
    """Read only the first records of each file."""
    demo: Literal["imagenet_records", "raw_records"] = "imagenet_records"
    """The generated set to run on when there is no input."""
    config: str | None = None
    """The configuration of a Hugging Face dataset to read. Unset: its default, or its only one."""

    input_container: Container = field(init=False, default=TFRecord())
    recipe: ClassVar = None  # records are only changed as the settings ask

    def __post_init__(self) -> None:
        if self.limit_per_file is not None and self.limit_per_file < 1:
            raise ConfigError("limit_per_file must be at least 1")

    @property
    def records_per_shard(self) -> int | None:
        """Return how many records to take from each shard, or None for all."""
        return self.limit_per_file

    @property
    def input_config(self) -> str | None:
        """Return the setting `config`, by which the container is fitted to the input."""
        return self.config

    def with_container(self, container: Container) -> Self:
        """Return a copy of this reader that reads shards of `container`."""
        reader = copy(self)
        object.__setattr__(reader, "input_container", container)
        return reader

    def scan(self, source: Input) -> Listing:
        """List the records of every shard."""
        container, items = self.input_container, []
        for shard in container.find_shards(source):
            items += list(container.list_records(shard, whole=False))[: self.limit_per_file]
        return Listing(items)

    def read(self, item: Item) -> Record:
        """Return one record. Raises `DataError` if it is damaged."""
        (record,) = self.read_batch([item])
        if isinstance(record, DataError):
            raise record
        return record

    def read_batch(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        """Return each item's record, or its error."""
        return self.input_container.read(items)

    def locate(self, item: Item) -> str:
        """Return where a record lies in its shard, for messages."""
        return ContainerMembers.of(self.input_container).locate(item)

    def write_demo(self, folder: Path) -> None:
        """Write the demo shards into `folder`."""
        from tfrecipes.builtin.readers import demo  # imports Pillow

        demo.write(self.demo, folder)


@dataclass(frozen=True)
class TFRecords(Records):
    """TFRecord files of any schema, plain or compressed. It takes other containers too."""

    @staticmethod
    def detect(source: Input) -> bool:
        """Return whether the input has TFRecord files."""
        return TFRecord().detect(source)
