"""A reader lists the samples of an input, and reads one on request."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tfrecipes.base.errors import DataError, Error
from tfrecipes.base.limits import using
from tfrecipes.contracts.file_formats import Container
from tfrecipes.contracts.members import Members
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import AddedFormats, Encoding, Header, Pixels, added_formats
from tfrecipes.model.images.decoding import RunningCodec, Transcode
from tfrecipes.model.images.image import background
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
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


if TYPE_CHECKING:
    from numpy.random import Generator


class Transform(Protocol):
    def __call__(self, sample: Sample, rng: "Generator") -> Sample: ...


@dataclass(frozen=True)
class TransformMembers(Members):
    required: ClassVar = ("__call__",)

    # Groups of settings that exclude each other.
    alternatives: Sequence[Sequence[str]] = ()
    # It is given None for `rng`, which is quicker than seeding one.
    ignores_rng: bool = False
    # A sample is dropped if an earlier one gave the same bytes.
    identity: Callable[[Sample], bytes] | None = None
    # In place of that rule. Given every sample's identity and split, the position of each sample
    # to drop, with the position of the one that is kept for it.
    duplicates: Callable[[Sequence[bytes], Sequence[str]], Mapping[int, int]] | None = None
    # Given the name of every sample that was read, dropped ones too: warnings, when a job ends.
    review_names: Callable[[Iterable[str]], Iterable[str]] | None = None
    # It is called for a record's main image alone, since the others have no name or label.
    whole_record: bool = False
    # Where the input states no class names, they are first learnt by reading all of it.
    needs_labels: bool = False
    # The transform, adapted to the input's first sample. It comes before `map_labels`.
    with_sample: Callable[[Sample], Transform] | None = None
    # Given the class names so far, by number: the transform that is fitted to them, and the class
    # names after it. Called once, before any sample.
    map_labels: Callable[[Mapping[int, str]], tuple[Transform, Mapping[int, str]]] | None = None


class Codec(Protocol):
    @property
    def decodes(self) -> tuple[str, ...]: ...

    @property
    def encodes(self) -> tuple[str, ...]: ...

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels: ...

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes: ...


@dataclass(frozen=True)
class CodecMembers(Members):
    required: ClassVar = ("decodes", "encodes", "decode", "encode")

    # It is Pillow, so nothing is said when Pillow takes over from it.
    is_fallback: bool = False
    # Which of `jpeg_optimize` and `jpeg_tables` it obeys. Pillow encodes where another is set.
    jpeg_options: tuple[str, ...] = ()
    # (data, header, size, filter, encoding, box): the encoded image of `box` scaled to `size`, in
    # one step. None declines, and must follow from the arguments alone.
    transcode: Transcode | None = None
    # Formats of its own, which `decode` is then given: by name, a regular expression for a file's
    # first 512 bytes; how such files' names end; and the `Header` of such a file's bytes.
    signatures: Mapping[str, bytes] = field(default_factory=dict)
    suffixes: tuple[str, ...] = ()
    read_header: Callable[[bytes], Header] | None = None


def with_formats_of(codec: object) -> AbstractContextManager[None]:
    """Inside it, the formats that a codec adds count as images. A class can only find them."""
    optional = CodecMembers.of(codec)
    suffixes = tuple(f".{ending.lower().lstrip('.')}" for ending in optional.suffixes)
    read_header = None if isinstance(codec, type) else optional.read_header
    return using(added_formats, AddedFormats(optional.signatures, suffixes, read_header))


def running(codec: Codec) -> RunningCodec:
    optional = CodecMembers.of(codec)
    return RunningCodec(
        codec.decodes,
        codec.encodes,
        codec.decode,
        codec.encode,
        optional.is_fallback,
        optional.jpeg_options,
        optional.transcode,
    )


class Schema(Protocol):
    def read(self, features: Features) -> Sample: ...

    def write(self, sample: Sample) -> Mapping[str, Any]: ...


@dataclass(frozen=True)
class SchemaMembers(Members):
    required: ClassVar = ("read", "write")

    # No alpha is stored, and re-encoded images have three channels.
    rgb: bool = False
    # What format=keep means for new records.
    default_format: str = "keep"
    # What `write` adds to each label.
    label_offset: int = 0
    # It has no fixed keys for annotations, so a reader may put them back under the keys they had.
    keeps_reader_keys: bool = False
    # The schema, adapted to the text of the files beside the input's shards.
    with_sidecars: Callable[[Mapping[str, str]], Schema] | None = None
    # The schema, adapted to records from all over the input. It comes after `with_sidecars`.
    with_records: Callable[[Sequence[Features]], Schema] | None = None
    # What it has concluded from those two, where that is less than all that it holds. While it
    # stays the same, an update may copy records of an earlier output.
    conclusions: object = None
    # The role of each feature that `write` made of a sample. Asked once for each set of keys.
    feature_roles: Callable[[Sample, Features], Mapping[str, str]] | None = None


def adapted(
    schema: Schema, sidecars: Mapping[str, str], records: Callable[[], Sequence[Features]]
) -> Schema:
    """The schema, once it has seen what it asks to see of an input."""
    if with_sidecars := SchemaMembers.of(schema).with_sidecars:
        schema = with_sidecars(sidecars)
    if with_records := SchemaMembers.of(schema).with_records:
        schema = with_records(records())
    return schema


# By name, a number or a yes or no for each image of a sample.
Figures = Mapping[str, Sequence[float]]


class Metric(Protocol):
    def score(self, reference: Any, result: Any, /) -> float:
        """Of two arrays of pixels, or of what `observe` made of each."""


@dataclass(frozen=True)
class MetricMembers(Members):
    required: ClassVar = ("score",)

    # The reference is the image as it was read, so that resolutions can be compared. Otherwise
    # it is the transformed image, just before encoding.
    against_original: bool = False
    # What the metric sees in one image. A sweep keeps that of an original for all its jobs.
    observe: Callable[[Pixels], Any] | None = None
    # More to report, from the observations of a sample's references and results, and its labels.
    figures: Callable[[Sequence[Any], Sequence[Any], Sequence[int | None]], Figures] | None = None
    # A few words on an observation, for under its image.
    caption: Callable[[Any], str] | None = None
    # Scores worth aiming for, highest first. A sweep names the smallest job that reaches each.
    levels: tuple[float, ...] = ()


def as_rgb(pixels: Pixels, value_range: tuple[float, float] | None) -> Pixels:
    """The form of both images when the reference is the original, whatever each is stored as."""
    return color.with_channels(color.to_uint8(pixels, value_range), 3, background.get())


def as_score(value: object, metric: object) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise Error(f"{metric} gave the score {value!r}, which is not a finite number")
    return float(value)


class Executor(Protocol):
    def open(self, workers: int) -> AbstractContextManager[futures.Executor]:
        """A task whose worker dies must fail with `concurrent.futures.BrokenExecutor`."""


@dataclass(frozen=True)
class ExecutorMembers(Members):
    required: ClassVar = ("open",)

    # The workers share this machine's disk, so several can fill one shard.
    local: bool = False


def size_of(pool: futures.Executor, asked: int) -> int:
    """An opened pool may say how many tasks it runs at once, which changes as a cluster grows."""
    return getattr(pool, "workers", asked)
