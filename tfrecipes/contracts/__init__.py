"""What each kind of plugin must provide. docs/plugins.md describes the optional members."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from tfrecipes.builtin.containers.tfrecord.files import RecordFile
from tfrecipes.imaging.formats import Encoding, Pixels
from tfrecipes.model.features import Features
from tfrecipes.model.image import Decoder
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

if TYPE_CHECKING:
    from numpy.random import Generator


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


WRAP_THE_IMAGE = "return Sample(Image.from_bytes(data))"


class Reader(Protocol):
    def scan(self, source: Input) -> Listing:
        """List the samples without reading their images. Runs once."""

    def read(self, item: Item) -> Sample | bytes:
        """One sample, or a serialised Example for the schema to read. Runs in the workers."""


@runtime_checkable
class ShardReader(Reader, Protocol):
    """A reader of TFRecord files, which can be rewritten one for one without a global listing."""

    def shards(self, source: Input) -> list[RecordFile]: ...
    def records(self, shard: RecordFile, *, download: bool = False) -> Iterable[Item]: ...
    def glimpse(self, shards: list[RecordFile], seed: int) -> tuple[list[Item], float]:
        """Items from all over the input at a bounded cost, and how many it is likely to hold."""

    def sidecars(self, shards: list[RecordFile]) -> tuple[Mapping[int, str], Mapping[str, str]]:
        """Class names, and the text of the files that describe the shards."""


class Transform(Protocol):
    def __call__(self, sample: Sample, rng: "Generator") -> Sample: ...


class Codec(Decoder, Protocol):
    @property
    def encodes(self) -> tuple[str, ...]: ...
    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes: ...


class Schema(Protocol):
    def read(self, features: Features) -> Sample: ...
    def write(self, sample: Sample) -> Mapping[str, Any]: ...


class Executor(Protocol):
    def open(self, workers: int) -> AbstractContextManager[futures.Executor]:
        """A task whose worker dies must fail with `concurrent.futures.BrokenExecutor`."""


REQUIRED = {
    "reader": ("scan", "read"),
    "codec": ("decodes", "encodes", "decode", "encode"),
    "transform": ("__call__",),
    "schema": ("read", "write"),
    "executor": ("open",),
}
