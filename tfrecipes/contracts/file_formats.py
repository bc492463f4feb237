"""A container is a kind of file that holds records, such as TFRecord."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TextIO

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
    """A shard of an input."""

    file: File
    key: str  # its path below the input
    split: str


class Sidecars(NamedTuple):
    """What the files beside shards say of them."""

    labels: Mapping[int, str]
    texts: Mapping[str, str]  # by file name; a rewrite carries them on


class Part(NamedTuple):
    """A run of one shard's packed records, one after another in a scratch file."""

    path: str
    sizes: Sequence[int]
    crc32c: int

    def records(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            yield from map(file.read, self.sizes)


class NewShard(NamedTuple):
    name: str
    split: str
    labels: Mapping[int, str]
    compression: str


class Assembled(NamedTuple):
    path: str  # a scratch file beside the parts, or one of them
    side_files: Mapping[str, bytes] = {}  # such as indexes, by their path in the output
    crc32c: int | None = None  # of the file, where that is known without reading it again
    summary: str = ""  # whatever `describe` must know of it


class FinishedShard(NamedTuple):
    name: str
    split: str
    records: int
    bytes: int
    summary: str = ""


class FinishedDataset(NamedTuple):
    recipe: str | None
    configs: Sequence[Mapping[str, Any]]  # the settings of each split, the main one first
    shards: Sequence[FinishedShard]
    labels: Mapping[int, str]
    profile: Profile
    layout: Mapping[str, str]  # the role of each feature
    sidecars: Mapping[str, str]  # the input's


class Container(Protocol):
    def find_shards(self, source: Input) -> list[ShardFile]:
        """Those of the input's files that are its shards, damaged ones too."""

    def list_records(self, shard: ShardFile, *, whole: bool) -> Iterable[Item]:
        """An item for each record, with the key `SHARD#NUMBER`.

        A damaged stretch is an item whose `data` is a `DataError`. `whole` says that all of the
        shard is about to be read, so that a remote one may as well be fetched.
        """

    def read(self, items: Sequence[Item]) -> Iterator[Record | DataError]:
        """One result for each item, in their order. Neighbours may share a request."""

    def pack(self, record: Record) -> bytes:
        """What `assemble` needs of a record. Runs in the workers, so do the work here."""

    def assemble(self, parts: Sequence[Part], shard: NewShard) -> Assembled:
        """The shard's file. Its bytes must not depend on where the parts were cut."""


@dataclass(frozen=True)
class ContainerMembers(Members):
    required: ClassVar = ("find_shards", "list_records", "read", "pack", "assemble")

    # The ending of a new shard's name.
    suffix: str = ""
    # Why small records take much more room in it, to follow "The output grew because".
    padding: str = ""
    # What the setting `compression` may be.
    compressions: tuple[str, ...] = ("none",)
    # Whether an input holds its shards, where `find_shards` would take long to say so.
    detect: Callable[[Input], bool] | None = None
    # Given shards, a seed and a number: about that many items at most, from all over the shards
    # and at a bounded cost, and how many records there are likely to be in all.
    sample: Callable[[Sequence[ShardFile], int, int], tuple[list[Item], float]] | None = None
    # How an error names a record.
    locate: Callable[[Item], str] = Item.where
    # How a shard is compressed. Raises `DataError` if the file is no shard at all.
    compression_of: Callable[[ShardFile], str] | None = None
    # Of the shards of one folder.
    read_sidecars: Callable[[Sequence[ShardFile]], Sidecars] | None = None
    # The container, adapted to a few converted records from all over the input, each with its
    # layout. So all the shards of a job can have the same columns. Its `repr` must show the change.
    with_records: Callable[[Iterable[Record]], Container] | None = None
    # The files that other tools expect beside the shards, as text by name.
    describe: Callable[[FinishedDataset], Mapping[str, str]] | None = None
    # Given the job's settings and the names that it keeps, what would be a surprise.
    warnings: Callable[[Mapping[str, Any], Sequence[str]], Iterable[str]] | None = None


# The parts of a sample. Any other goes by the name of its feature, or of its column of objects.
LABEL, MASK = "label", "mask"
BOXES, OBJECT_MASKS, KEYPOINTS, AREA = "boxes", "object masks", "keypoints", "area"

Save = Callable[[Image], Path]  # writes an image to a temporary file with the right ending


class ExportedSample(NamedTuple):
    """What is left of a sample once its pixels are in files."""

    split: str
    name: str  # safe as a file's, and without an ending; another sample may have it too
    image: Path  # a temporary file, for `Export.place`
    size: Size
    channels: int
    label: int | None
    objects: Objects | None  # without masks; each has a number in the column `label`
    prepared: Any


class Export(Protocol):
    """The samples, and the folder that they go into. No path given to it can lead outside."""

    labels: Mapping[int, str]  # names every number that a sample has
    parts: Collection[str]  # that any sample has

    def samples(self) -> Iterator[ExportedSample]:
        """In the order of the records. They come from the disk, as often as they are asked for."""

    def unique(self, name: str, scope: str = "") -> str:
        """A safe name that has not been given out in this scope, in any letter case."""

    def place(self, file: Path, *parts: str) -> str:
        """Move a temporary file to this path, with its own ending added. Gives the path."""

    def create(self, *parts: str) -> TextIO:
        """Open a new text file at this path."""


class Exporter(Protocol):
    @property
    def holds(self) -> Collection[str] | None:
        """The parts that the format has room for, or None for all. A warning names the others."""

    def write(self, export: Export) -> None:
        """Runs once, when every record has been read."""


@dataclass(frozen=True)
class ExporterMembers(Members):
    required: ClassVar = ("holds", "write")

    # Runs in the workers, for what needs pixels or the record. Its result becomes `prepared`.
    prepare: Callable[[Sample, Features, Save], Any] | None = None
    # Records that have none of these parts are refused.
    needs: Collection[str] = ()
