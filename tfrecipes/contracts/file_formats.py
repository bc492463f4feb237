"""The contracts of the plugins for files: containers of records, and exporters to other tools."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TextIO

from tfrecipes.base.errors import DataError
from tfrecipes.contracts.members import Members
from tfrecipes.imaging.formats import Size
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
from tfrecipes.model.records.profile import Profile
from tfrecipes.model.sample import Sample
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item


class ShardFile(NamedTuple):
    """One shard of an input.

    Attributes:
        file: The file that holds it.
        key: Its path below the input.
        split: The split that it belongs to.
    """

    file: File
    key: str
    split: str


class Sidecars(NamedTuple):
    """The class names and other metadata in the files beside some shards.

    Attributes:
        labels: The class names, by number.
        texts: The text of each file, by name. A rewrite copies them to its output.
    """

    labels: Mapping[int, str]
    texts: Mapping[str, str]


class Part(NamedTuple):
    """A run of one shard's packed records, one after another in a scratch file.

    Attributes:
        path: The scratch file.
        sizes: The number of bytes in each record.
        crc32c: The checksum of the whole file.
    """

    path: str
    sizes: Sequence[int]
    crc32c: int

    def records(self) -> Iterator[bytes]:
        """Yield what `Container.pack` returned for each record, in order."""
        with open(self.path, "rb") as file:
            yield from map(file.read, self.sizes)


class NewShard(NamedTuple):
    """The shard that `assemble` is to write.

    Attributes:
        name: Its file name in the output.
        split: The split that it belongs to.
        labels: The class names, by number.
        compression: The value of the setting `compression`.
    """

    name: str
    split: str
    labels: Mapping[int, str]
    compression: str


class Assembled(NamedTuple):
    """The result of `assemble`: a finished shard in a scratch file, and its side files.

    Attributes:
        path: A scratch file beside the parts, or one of the parts.
        side_files: The content of indexes and the like, by their path in the output.
        crc32c: The file's checksum, where that is known without reading it again.
        summary: Free text that is passed on to `describe`.
    """

    path: str
    side_files: Mapping[str, bytes] = {}
    crc32c: int | None = None
    summary: str = ""


class FinishedShard(NamedTuple):
    """A shard of a finished dataset, with the `summary` that `assemble` gave for it."""

    name: str
    split: str
    records: int
    bytes: int
    summary: str = ""


class FinishedDataset(NamedTuple):
    """The shards, settings and classes of a finished dataset, as passed to `describe`.

    Attributes:
        recipe: The name of the job's recipe.
        configs: The settings of each split, the main one first.
        shards: The `name`, `split`, `records`, `bytes` and `summary` of each shard.
        labels: The class names, by number.
        profile: The kind and lengths of each feature, over all records.
        layout: The role of each feature.
        sidecars: The text of the files beside the input's shards, by name.
    """

    recipe: str | None
    configs: Sequence[Mapping[str, Any]]
    shards: Sequence[FinishedShard]
    labels: Mapping[int, str]
    profile: Profile
    layout: Mapping[str, str]
    sidecars: Mapping[str, str]


class Container(Protocol):
    """A plugin for one kind of file that holds records, such as TFRecord.

    Register it with `Registry.add_container`.
    """

    def find_shards(self, source: Input) -> list[ShardFile]:
        """Return the files of `source` that are shards of this container, damaged ones too."""

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterable[Item]:
        """Return an item for each record, with the key `SHARD#NUMBER`.

        Give each a `size`; `offset` is yours to use. A damaged stretch is an item whose `data` is a
        `DataError`, with no `size` if the whole file is lost. `whole` says that all of the shard is
        about to be read, so that a remote one may as well be fetched.
        """

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        """Yield each item's record or error, in order. Neighbours may share a request.

        Call `check_record_size` and `check_expansion` before unpacking anything. `Item.read` checks
        the size itself.
        """

    def pack(self, record: Record) -> bytes:
        """Serialise one record for `assemble`. Runs in the workers, so do the slow work here.

        Return about as many bytes as the record will take in the shard. Raise `DataError` for a
        record that the container cannot hold.
        """

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        """Write a shard's file from its parts. The bytes must not depend on where they were cut.

        Runs in a worker. Write through a `ChecksumFile`, so that the shard need not be read again.
        """


@dataclass(frozen=True)
class ContainerMembers(Members):
    """The optional members of a container."""

    required: ClassVar = ("find_shards", "list_records", "read", "pack", "assemble")

    # The file extension of a new shard.
    suffix: str = ""
    # Why small records take much more space in it, to follow "The output grew because".
    padding: str = ""
    # The supported values of the setting `compression`.
    compressions: tuple[str, ...] = ("none",)
    # Given packed records, the shard and a path, writes what `assemble` would to that path. Each
    # record is converted when it is asked for, so its bytes are written only once.
    assemble_stream: Callable[[Iterator[bytes], NewShard, str], Assembled] | None = None
    # Returns whether an input has shards of this container, faster than `find_shards` would.
    detect: Callable[[Input], bool] | None = None
    # Given shards, a seed and a number, returns about that many items from all over the shards, at
    # a bounded cost, and an estimate of the number of records. Without it, every shard is listed.
    sample: Callable[[Sequence[ShardFile], int, int], tuple[list[Item], float]] | None = None
    # Returns the number of the first record of each group, where a shard's records can only be
    # read in groups. A stream then fetches whole groups.
    group_starts: Callable[[ShardFile], Sequence[int]] | None = None
    # Returns a record's location, for error messages.
    locate: Callable[[Item], str] = Item.where
    # Internal: returns a shard's compression, or raises `DataError` if the file is no shard.
    compression_of: Callable[[ShardFile], str] | None = None
    # Reads the metadata beside the shards of one folder.
    read_sidecars: Callable[[Sequence[ShardFile]], Sidecars] | None = None
    # Returns the container, fitted to a few converted records of each split, so that every shard
    # can have the same columns. `record.layout` has their roles. Its `repr` must show the fitted
    # state.
    with_records: Callable[[Iterable[Record]], Container] | None = None
    # Internal: returns the container, fitted to an input and to the configuration of it to read.
    with_input: Callable[[Input, str | None], Container] | None = None
    # Internal: the role of each column or member of a foreign input, or "", once it is fitted.
    input_roles: Mapping[str, str] = field(default_factory=dict)
    # Internal: returns a container that reads and writes that input under its owner's names, or
    # None. It copies the given files beside the shard of each name.
    with_own_layout: Callable[[Mapping[str, Sequence[File]]], Container | None] | None = None
    # Internal: the column or member that holds each feature, after `with_records`.
    stored_names: Mapping[str, str] = field(default_factory=dict)
    # Internal: returns the file name for the rewrite of a shard, if its extension would be untrue.
    new_name: Callable[[str], str] = str
    # Returns the files that other tools expect beside the shards, as text by name.
    describe: Callable[[FinishedDataset], Mapping[str, str]] | None = None
    # Returns warnings, given the job's settings and the shard names that it keeps.
    warnings: Callable[[Mapping[str, Any], Sequence[str]], Iterable[str]] | None = None

    @classmethod
    def of(cls, plugin: object) -> Self:
        """Return a container's members, with no `assemble_stream` if a subclass has outdated it."""
        members = super().of(plugin)
        for owner in (plugin if isinstance(plugin, type) else type(plugin)).__mro__:
            if "assemble_stream" in vars(owner):
                break
            if "assemble" in vars(owner):
                return replace(members, assemble_stream=None)
        return members


# Names for the parts of a sample. Other parts are named after their feature or object column.
LABEL, MASK = "label", "mask"
BOXES, OBJECT_MASKS, KEYPOINTS, AREA = "boxes", "object masks", "keypoints", "area"

Save = Callable[[Image], Path]  # writes an image to a temporary file with the right extension


class ExportedSample(NamedTuple):
    """A sample as `Exporter.write` gets it, once its image is in a temporary file.

    Attributes:
        split: The split that it belongs to.
        name: A safe file name without an extension. Another sample may have it too.
        image: A temporary file, to be given to `Export.place`.
        size: The image's height and width.
        channels: The image's number of channels.
        label: The number of its class, if it has one and `holds` has `label`.
        objects: Its objects without their masks, if `holds` has `boxes`. Each box is inside the
            image and not empty, and has a number in the column `label`.
        prepared: What the exporter's `prepare` returned.
    """

    split: str
    name: str
    image: Path
    size: Size
    channels: int
    label: int | None
    objects: Objects | None
    prepared: Any


class Export(Protocol):
    """The samples to export, and the folder to write into. No path can lead outside it.

    Attributes:
        labels: A name for every class number in use.
        parts: The parts, such as `boxes`, that at least one sample has.
    """

    labels: Mapping[int, str]
    parts: Collection[str]

    def samples(self) -> Iterator[ExportedSample]:
        """Yield the samples in record order. Each call reads them from the disk again."""

    def unique(self, name: str, scope: str = "") -> str:
        """Return a safe name that has not been returned in this scope, in any letter case."""

    def place(self, file: Path, *parts: str) -> str:
        """Move a temporary file to the path `parts` plus its extension, and return that path.

        A name that is already taken gets a number.
        """

    def create(self, *parts: str) -> TextIO:
        """Open a new text file at the path `parts`, for writing."""


class Exporter(Protocol):
    """A plugin that writes samples as the files that another tool reads.

    Register it with `Registry.add_exporter`.
    """

    @property
    def holds(self) -> Collection[str] | None:
        """The parts of a sample that the format can store, or None for all.

        They are `label`, `mask`, `boxes`, `object masks`, `keypoints`, `area`, and the names of
        features and object columns. A list of classes is `several labels`, which `prepare` finds in
        `sample.labels`. The parts that it lacks are reported in a warning. With None, labels and
        objects are left to `prepare`.
        """

    def write(self, export: Export) -> None:
        """Write the files. Runs once, when every record has been read.

        The files reach the user's folder only if it returns.
        """


@dataclass(frozen=True)
class ExporterMembers(Members):
    """The optional members of an exporter."""

    required: ClassVar = ("holds", "write")

    # Runs in the workers, for what needs masks or the record's features. Its third argument writes
    # an image to a temporary file, and returns the path. The result, which must pickle, becomes
    # `prepared`.
    prepare: Callable[[Sample, Features, Save], Any] | None = None
    # Records that have none of these parts are refused.
    needs: Collection[str] = ()
