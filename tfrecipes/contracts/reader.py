"""A reader lists the samples of an input, and reads one on request."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import ClassVar, Protocol

from tfrecipes.base.errors import DataError
from tfrecipes.contracts.container import Container
from tfrecipes.contracts.members import Members
from tfrecipes.model.records.record import Record
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

WRAP_THE_IMAGE = "return Sample(Image.from_bytes(data))"
SAME_NAME = ""


@dataclass(frozen=True)
class Listing:
    """What a reader found."""

    # In an order that depends on the input alone. They are gone through once, so a generator
    # spares a large input's memory.
    items: Iterable[Item]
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

    def read(self, item: Item) -> Sample | Record | bytes:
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
    # Reads several items at once, giving each one's error in its place.
    read_batch: Callable[[Sequence[Item]], Iterable[Sample | Record | DataError]] | None = None
    # Brings the features that `read` gave up to date with a finished sample. The flag says that
    # nothing has a place of its own for annotations, so they may go back where they came from.
    finish_sample: Callable[[Sample, bool], Sample] | None = None
    # Of a reader of shards, which can be rewritten one for one without listing them all first.
    input_container: Container | None = None
    with_container: Callable[[Container], Reader] | None = None
    records_per_shard: int | None = None
