"""A reader lists the samples of an input, and reads one on request."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import ClassVar, Protocol, runtime_checkable

from tfrecipes.builtin.containers.tfrecord.files import RecordFile
from tfrecipes.contracts.members import Members
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

WRAP_THE_IMAGE = "return Sample(Image.from_bytes(data))"
SAME_NAME = ""


@dataclass(frozen=True)
class Listing:
    """What a reader found."""

    items: Sequence[Item]  # in an order that depends on the input alone
    labels: Mapping[int, str] = field(default_factory=dict)  # class names by number

    def __post_init__(self) -> None:
        if not isinstance(self.labels, Mapping) or not all(
            isinstance(number, Integral) and isinstance(name, str)
            for number, name in self.labels.items()
        ):
            raise TypeError("the labels of a Listing map numbers to names, as in {0: 'cat'}")


class Reader(Protocol):
    def scan(self, source: Input) -> Listing:
        """List the samples without reading their images. Runs once."""

    def read(self, item: Item) -> Sample | bytes:
        """One sample, or a serialised Example for the schema to read. Runs in the workers."""


@dataclass(frozen=True)
class ReaderMembers(Members):
    required: ClassVar = ("scan", "read")

    # A static method: whether an input is of the reader's kind.
    detect: Callable[[Input], bool] | None = None
    # It fits almost anything, so it is asked only when no other reader fits.
    generic: bool = False
    # The recipe to use when none is given.
    recipe: str | None = SAME_NAME
    # Writes a small input into an empty folder.
    write_demo: Callable[[Path], None] | None = None
    # The name of that input, where other settings do not shape it.
    demo: str | None = None
    # How an error names a sample.
    locate: Callable[[Item], str] = Item.where


@runtime_checkable
class ShardReader(Reader, Protocol):
    """A reader of TFRecord files, which can be rewritten one for one without a global listing."""

    def shards(self, source: Input) -> list[RecordFile]: ...

    def records(self, shard: RecordFile, *, download: bool = False) -> Iterable[Item]: ...

    def sample_records(self, shards: list[RecordFile], seed: int) -> tuple[list[Item], float]:
        """Items from all over the input at a bounded cost, and how many it is likely to hold."""

    def sidecars(self, shards: list[RecordFile]) -> tuple[Mapping[int, str], Mapping[str, str]]:
        """Class names, and the text of the files that describe the shards."""
