"""Reads inputs that are in different containers through one container interface."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tfrecipes.base.errors import DataError
from tfrecipes.contracts.file_formats import (
    Assembled,
    Container,
    ContainerMembers,
    NewShard,
    Part,
    ShardFile,
    Sidecars,
)
from tfrecipes.model.records.example import Record
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.stored.sampling import sample_shards


@dataclass(frozen=True)
class MixedContainer:
    """A read-only container that passes each file to the container of the input it lies in."""

    by_input: Mapping[str, Container]  # by the absolute path of a file or a folder

    def with_input(self, source: Input, config: str | None) -> "MixedContainer":
        """Fit each container to the inputs that are in it."""
        fitted: dict[str, Container] = {}
        for kind, container in {type(one): one for one in self.by_input.values()}.items():
            its_paths = [path for path, one in self.by_input.items() if type(one) is kind]
            with_input = ContainerMembers.of(container).with_input
            fitted |= dict.fromkeys(
                its_paths, with_input(Input(its_paths), config) if with_input else container
            )
        return MixedContainer(fitted)

    def find_shards(self, source: Input) -> list[ShardFile]:
        containers = {type(container): container for container in self.by_input.values()}
        shards = {
            shard.file.path: shard
            for kind, container in containers.items()
            for shard in container.find_shards(source)
            if type(self._container_for(shard.file.path)) is kind
        }
        return [shards[file.path] for file in source.files if file.path in shards]

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterable[Item]:
        return self._container_for(shard.file.path).list_records(shard, whole=whole)

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        for path, neighbours in groupby(items, lambda item: item.file.path):
            yield from self._container_for(path).read(list(neighbours))

    def sample(self, shards: Sequence[ShardFile], seed: int, most: int) -> tuple[list[Item], float]:
        return sample_shards(self, shards, seed, most)

    def group_starts(self, shard: ShardFile) -> Sequence[int]:
        group_starts = self._members_for(shard.file.path).group_starts
        return group_starts(shard) if group_starts else ()

    def locate(self, item: Item) -> str:
        return self._members_for(item.file.path).locate(item)

    def compression_of(self, shard: ShardFile) -> str:
        compression_of = self._members_for(shard.file.path).compression_of
        return compression_of(shard) if compression_of else "none"

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        read_sidecars = self._members_for(shards[0].file.path).read_sidecars
        return read_sidecars(shards) if read_sidecars else Sidecars({}, {})

    def pack(self, record: Record) -> bytes:
        raise NotImplementedError("an output has one container")

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        raise NotImplementedError("an output has one container")

    def _container_for(self, path: str) -> Container:
        while path not in self.by_input and path != paths.parent(path):
            path = paths.parent(path)
        return self.by_input[path]

    def _members_for(self, path: str) -> ContainerMembers:
        return ContainerMembers.of(self._container_for(path))
