"""What both containers do alike: fit an input, read its sidecars, and keep its owner's layout."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from tfrecipes import DataError, File, Input
from tfrecipes.containers import (
    Assembled,
    ForeignInput,
    ForeignLayout,
    ForeignRow,
    NewShard,
    Part,
    Record,
    ShardFile,
    Sidecars,
    read_sidecars,
)
from tfrecipes_datasets.common.fields import Fields, choose_fields
from tfrecipes_datasets.common.values import with_layout

ClassLists = dict[str, list[str]]  # class names, by the key of the feature that they number
USE_USUAL_NAMES = "add output_schema=auto to write the usual columns or members"


@dataclass(frozen=True)
class FieldContainer:
    """The base of both containers, which store each feature in a field."""

    fields: Fields = field(default=(), init=False)
    foreign: ForeignInput | None = field(default=None, init=False, repr=False)
    # The owner's files to copy, by the name of the shard that they go with.
    side_files: Mapping[str, Sequence[File]] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    files_in: ClassVar[Any]  # returns an input's files of this container
    assemble_stream: ClassVar[Any]

    def fields_in(self, file: File) -> Fields | None:
        """Return the fields of a shard that we wrote, and None for any other."""
        raise NotImplementedError

    def rows_in(self, file: File) -> Iterator[ForeignRow]:
        """Yield a foreign shard's rows up to any damage, which is reported when it is converted."""
        raise NotImplementedError

    def classes_in(self, file: File) -> tuple[ClassLists, str | None]:
        """Return a shard's class names, and the key of its label."""
        raise NotImplementedError

    def _with(self, **state: Any) -> Self:
        """Return a copy with these attributes set."""
        container = copy(self)
        vars(container).update(state)
        return container

    def _is_tfrecipes_shard(self, file: File) -> bool:
        """Return whether tfrecipes wrote a shard."""
        with suppress(DataError):
            return self.fields_in(file) is not None
        return False

    @property
    def layout(self) -> ForeignLayout:
        return self.foreign.layout if self.foreign else ForeignLayout()

    def with_records(self, records: Iterable[Record]) -> Self:
        return self._with(fields=choose_fields(records))

    def with_input(self, source: Input, config: str | None) -> Self:
        def rows_in(file: File) -> Iterable[ForeignRow]:
            return () if self._is_tfrecipes_shard(file) else self.rows_in(file)

        return self._with(foreign=ForeignInput(source, self.files_in(source), rows_in, config))

    def find_shards(self, source: Input) -> list[ShardFile]:
        foreign = self.foreign or ForeignInput(source, self.files_in(source), lambda file: ())
        return foreign.shards_in(
            source, self.files_in(source), exact=isinstance(self, SourceLayout)
        )

    def read_sidecars(self, shards: Sequence[ShardFile]) -> Sidecars:
        copied = [file.name for files in self.side_files.values() for file in files]
        labels, texts = read_sidecars(shards, copied=copied)
        for file, _, _ in sorted(shards, key=lambda shard: shard.split != "train"):
            with suppress(DataError):
                stated = self._sidecars_in(file)
                merged = Sidecars(labels or stated.labels, {**texts, **stated.texts})
                return with_layout(merged, self.fields_in(file))
        return Sidecars(labels, texts)

    def _sidecars_in(self, file: File) -> Sidecars:
        """Return the class names and sidecar files that one shard's metadata gives."""
        lists, label = self.classes_in(file)
        if self.foreign and self.fields_in(file) is None:
            return self.foreign.sidecars(lists, label)
        return Sidecars(dict(enumerate(next(iter(lists.values()), ()))), {})

    @property
    def input_roles(self) -> Mapping[str, str]:
        with suppress(DataError):
            if self.foreign and self.layout.sampled_keys and not isinstance(self, SourceLayout):
                return self.foreign.roles(self.classes_in(self.foreign.main_file)[1])
        return {}

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        records = (record for part in parts for record in part.records())
        assembled: Assembled = self.assemble_stream(records, shard, f"{parts[0].path}.shard")
        return assembled


class SourceLayout(FieldContainer):
    """Makes a container read records under their owner's names, and write them back under those."""

    with_records: Any = None
    foreign: ForeignInput
    labels: Mapping[int, str] = {}  # as the input's own metadata states them

    @classmethod
    def of(cls, container: FieldContainer, side_files: Mapping[str, Sequence[File]]) -> Self | None:
        """Return the container for a foreign input, or None if we wrote a part of it."""
        if not container.foreign or any(
            container._is_tfrecipes_shard(s.file) for s in container.foreign.shards
        ):
            return None
        kept = cls()._with(foreign=container.foreign, side_files=side_files)
        with suppress(DataError):
            return kept._with(labels=kept._sidecars_in(container.foreign.main_file).labels)
        return kept

    def _sidecars_in(self, file: File) -> Sidecars:
        labels, texts = self.foreign.own_layout_sidecars(file, *self.classes_in(file))
        copied = [(f.name, f.size, f.stamp) for files in self.side_files.values() for f in files]
        return Sidecars(labels, {**texts, "side files": repr(copied)})  # for the fingerprints

    def read_side_files(self, shard: NewShard) -> dict[str, bytes]:
        """Return the owner's files that go with a shard. Raises if its card would be untrue."""
        if any(self.labels.get(number, name) != name for number, name in shard.labels.items()):
            raise DataError("the input's metadata gives the classes other numbers", USE_USUAL_NAMES)
        return {file.name: file.read() for file in self.side_files.get(shard.name, ())}
