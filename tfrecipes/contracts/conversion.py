"""The contracts of the plugins that convert samples, from the reader to the executor.

Each kind has a protocol with its required members, and a `Members` dataclass with its optional
ones. Those marked internal serve built-in plugins, and are left out of the plugin reference.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tfrecipes.base.errors import Error, plugin_errors
from tfrecipes.base.limits import using
from tfrecipes.contracts.file_formats import Container
from tfrecipes.contracts.members import Members
from tfrecipes.imaging import color
from tfrecipes.imaging.formats import AddedFormats, Encoding, Header, Pixels, Size, added_formats
from tfrecipes.model.images.decoding import RunningCodec, Transcode
from tfrecipes.model.images.image import background
from tfrecipes.model.records.example import Record
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

WRAP_THE_IMAGE = "return Sample(Image.from_bytes(data))"  # a hint for readers' authors
SAME_NAME = ""  # as a reader's `recipe`: the one with the reader's name


@dataclass(frozen=True)
class Listing:
    """The samples that a reader found in an input.

    Attributes:
        items: One for each sample, in an order that depends on the input alone. They are iterated
            once, so a generator saves memory on a large input.
        labels: The class names, by number.
        has_others: Whether samples have further images. A job with transforms then reads a few,
            to learn whether those are aligned with the main one.
        sidecars: Further lists of class names to store, as the text of each `KEY.labels.txt`.
        roles: The role, or "", of each column of the input. The job lists those that it renames.
    """

    items: Iterable[Item]
    labels: Mapping[int, str] = field(default_factory=dict)
    has_others: bool = False
    sidecars: Mapping[str, str] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.labels, Mapping) or not all(
            isinstance(number, Integral) and isinstance(name, str)
            for number, name in self.labels.items()
        ):
            raise TypeError("the labels of a Listing map numbers to names, as in {0: 'cat'}")


class Reader(Protocol):
    """A plugin that lists the samples of an input, and reads one on request.

    Register it with `Registry.add_reader`.
    """

    def scan(self, source: Input) -> Listing:
        """List the samples of `source` without reading their images. Runs once for each job.

        An item whose `data` is a `DataError` stops the job before any work. Under `on_error=skip`,
        `read` should raise it. A file that no item points to, and that `scan` did not read whole,
        is reported in a warning.
        """

    def read(self, item: Item) -> Sample | Record | bytes:
        """Return an item's sample, or a serialised Example for the schema to read.

        Runs in the workers, in any order. Raise `DataError` for a bad sample, or `Drop` to leave
        one out on purpose.
        """


@dataclass(frozen=True)
class ReaderMembers(Members):
    """The optional members of a reader."""

    required: ClassVar = ("scan", "read")

    # A static method: whether an input is of the reader's kind. Be strict, since it is an error if
    # two readers claim one input. An exception gives a warning, and counts as False.
    detect: Callable[[Input], bool] | None = None
    # The reader accepts almost any input, so detection tries it only if no other reader fits.
    generic: bool = False
    # The recipe to use when none is given, or None. By default, the one with the reader's name.
    recipe: str | None = SAME_NAME
    # Internal, a static method: given the reader's settings, the schema to use if none is chosen.
    default_schema: Callable[[Mapping[str, Any]], str | None] | None = None
    # Writes a small input into an empty folder, for `check_reader` and jobs without `input`.
    write_demo: Callable[[Path], None] | None = None
    # Internal: the folder name of the demo input, if no setting affects its content.
    demo: str | None = None
    # Returns a sample's location, for error messages.
    locate: Callable[[Item], str] = Item.where
    # Replaces `read` for all the items of a task, which may be a whole shard. It yields each sample
    # in order, or its `DataError` or `Drop`. A generator may work ahead, and is closed at the end.
    read_batch: Callable[[Sequence[Item]], Iterable[Any]] | None = None
    # Returns an item's URL, for `rejects.jsonl`. It marks a reader that downloads, which needs
    # `read_batch` and `preview` too.
    url: Callable[[Item], str] | None = None
    # For such a reader, returns an item's sample without a request. It has a stand-in image, and
    # None for any feature that depends on the download.
    preview: Callable[[Item], Sample] | None = None
    # The job stops if a smaller share of a task's downloads succeeds.
    min_success: float = 0
    # Updates the features that `read` gave to match the transformed sample. The flag is true if
    # the schema has no fixed keys for annotations, so the reader may restore their original keys.
    finish_sample: Callable[[Sample, bool], Sample] | None = None
    # Internal, for the reader of records: its container.
    input_container: Container | None = None
    # Internal: returns a copy of that reader with another container.
    with_container: Callable[[Container], Reader] | None = None
    # Internal: how many records that reader takes from each shard.
    records_per_shard: int | None = None
    # Internal, for the same reader: the configuration of the input to read.
    input_config: str | None = None


if TYPE_CHECKING:
    from numpy.random import Generator


class Transform(Protocol):
    """A plugin that makes one sample, or several, from another, or drops it.

    Register it with `Registry.add_transform`.
    """

    def __call__(self, sample: Sample, rng: "Generator") -> Sample | list[Sample]:
        """Return a new sample or a list of them, and leave the argument unchanged.

        Raise `Drop` to leave the sample out.
        Take all randomness from `rng`, which depends only on the job's seed, the transform's name
        and the sample's key.
        """


@dataclass(frozen=True)
class TransformMembers(Members):
    """The optional members of a transform."""

    required: ClassVar = ("__call__",)

    # Groups of settings that exclude each other, such as (("factor",), ("size", "mode")). Setting
    # one group resets what a recipe set in the others.
    alternatives: Sequence[Sequence[str]] = ()
    # The transform gets None for `rng`, which saves seeding a generator.
    ignores_rng: bool = False
    # Returns a deduplication key. A sample is dropped if an earlier one had the same key.
    identity: Callable[[Sample], bytes] | None = None
    # Internal: replaces exact matching. Given every sample's key and split, it maps the position
    # of each sample to drop to that of the one that is kept.
    duplicates: Callable[[Sequence[bytes], Sequence[str]], Mapping[int, int]] | None = None
    # Internal: it cuts an image into many samples, so that the output follows the input's size.
    cuts_images: bool = False
    # Internal: the warning for a job in which no image is resized, cropped or turned.
    unmoved_warning: str = ""
    # Internal: returns warnings when a job ends, given the name of every sample that was read.
    review_names: Callable[[Iterable[str]], Iterable[str]] | None = None
    # Internal: raises `Drop` for a preview that it would drop whatever the image, before a request.
    screen: Callable[[Sample], None] | None = None
    # The transform runs only on a record's main image. Otherwise each of `sample.others` passes
    # through it too, with the same random draws, and an aligned one takes the main image's
    # geometry.
    whole_record: bool = False
    # The transform needs class names. If the input lists none, a full pass collects them first.
    needs_labels: bool = False
    # Internal: returns the transform, fitted to the input's first sample, before `map_labels`.
    with_sample: Callable[[Sample], Transform] | None = None
    # Given the class names by number, returns the transform fitted to them, and the class names
    # after it. Called once, before any sample.
    map_labels: Callable[[Mapping[int, str]], tuple[Transform, Mapping[int, str]]] | None = None


class Codec(Protocol):
    """A plugin that turns the bytes of an image into pixels, and back.

    Register it with `Registry.add_codec`.
    """

    @property
    def decodes(self) -> tuple[str, ...]:
        """The formats that `decode` takes, such as "jpeg". Pillow decodes the others."""

    @property
    def encodes(self) -> tuple[str, ...]:
        """The formats that `encode` writes."""

    def decode(self, data: bytes, header: Header, reduce: int) -> Pixels:
        """Return a uint8 array of [height, width, channels], in RGB order.

        No EXIF orientation or colour profile is applied. For JPEG, `reduce` may be 2, 4 or 8:
        divide both sides by it, or ignore it. Raise `DataError` for damaged data.
        """

    def encode(self, pixels: Pixels, encoding: Encoding) -> bytes:
        """Return a uint8 array of 1, 3 or 4 channels as a file in `encoding.format`."""


@dataclass(frozen=True)
class CodecMembers(Members):
    """The optional members of a codec."""

    required: ClassVar = ("decodes", "encodes", "decode", "encode")

    # Internal: the codec is Pillow itself, so falling back to Pillow gets no warning.
    is_fallback: bool = False
    # Internal: `encode` takes arrays that are not contiguous, which saves copying a crop.
    takes_views: bool = False
    # Which of `jpeg_optimize` and `jpeg_tables` it supports. Pillow encodes if another is set.
    jpeg_options: tuple[str, ...] = ()
    # Given (data, header, size, filter, encoding, box), returns the encoded image of `box` scaled
    # to `size`. None falls back to decoding, and that choice must depend on the arguments alone.
    transcode: Transcode | None = None
    # Given (data, header, corner, size), returns what `decode` would give in the window whose top
    # and left are `corner`, for a stream's random crops. None falls back to decoding all of it.
    decode_crop: Callable[[bytes, Header, Size, Size], Pixels | None] | None = None
    # The formats that it adds, by name, each with a regular expression for its first 512 bytes.
    signatures: Mapping[str, bytes] = field(default_factory=dict)
    # The file extensions of those formats. A damaged file that has one is then an error, and a
    # table may leave the extension out.
    suffixes: tuple[str, ...] = ()
    # Returns the header of a file in one of those formats, with that name as its `format`.
    read_header: Callable[[bytes], Header] | None = None


def with_formats_of(codec: object) -> AbstractContextManager[None]:
    """Return a context in which the formats that a codec adds count as images.

    Given the codec's class, such files are recognised, but their headers cannot be read.
    """
    optional = CodecMembers.of(codec)
    suffixes = tuple(f".{suffix.lower().lstrip('.')}" for suffix in optional.suffixes)
    read_header = None if isinstance(codec, type) else optional.read_header
    return using(added_formats, AddedFormats(optional.signatures, suffixes, read_header))


def as_running_codec(codec: Codec) -> RunningCodec:
    """Return a codec's required and optional members in the form that `Image` calls."""
    optional = CodecMembers.of(codec)
    return RunningCodec(
        codec.decodes,
        codec.encodes,
        codec.decode,
        codec.encode,
        optional.is_fallback,
        optional.jpeg_options,
        optional.transcode,
        optional.takes_views,
    )


class Schema(Protocol):
    """A plugin that turns a record into a sample, and a sample into a record.

    Register it with `Registry.add_schema`.
    """

    def read(self, features: Features) -> Sample:
        """Return the sample in a record, with the features that have no role in `features`.

        The dict is a copy, and may be changed. Raise `DataError` if the record does not fit.
        """

    def write(self, sample: Sample) -> Mapping[str, Any]:
        """Return the record's features by key. `sample.image.data` holds the bytes to store.

        A value is a `Bytes`, `Ints`, `Floats` or `Steps`, as `read` gets them, or else a number, a
        string, bytes, an array or a list of them.
        """


@dataclass(frozen=True)
class SchemaMembers(Members):
    """The optional members of a schema."""

    required: ClassVar = ("read", "write")

    # No alpha is stored, and re-encoded images have three channels.
    rgb: bool = False
    # The image format of new records under format=keep, such as "raw".
    default_format: str = "keep"
    # The number that `write` adds to the labels of images and objects. The class names are numbered
    # to match.
    label_offset: int = 0
    # Whether further images show the main one's scene. None leaves it to each image's `is_aligned`,
    # and to the evidence.
    aligned: bool | None = None
    # Internal: the aligned images of records that have another size than their main image.
    scaled_images: Sequence[str] = ()
    # Internal: annotations have no fixed keys, so a reader may restore their original keys.
    keeps_reader_keys: bool = False
    # Returns the schema, fitted to the text of the files beside the input's shards, by name.
    # `layout.json` is the layout in the input's manifest.
    with_sidecars: Callable[[Mapping[str, str]], Schema] | None = None
    # Returns the schema, fitted to about 64 records from all over the input, after `with_sidecars`.
    # The result is sent to the workers, so keep conclusions in it, and no records.
    with_records: Callable[[Sequence[Features]], Schema] | None = None
    # Internal: the part of the fitted state that affects the records, if not all of it does. An
    # update may copy earlier records only while this stays the same.
    conclusions: object = None
    # The role of each feature that `write` made of a sample. Asked once for each set of keys.
    feature_roles: Callable[[Sample, Features], Mapping[str, str]] | None = None


def fit_schema(
    schema: Schema,
    sidecars: Mapping[str, str],
    records: Callable[[], Sequence[Features]],
    plugin: object = "the schema",
) -> Schema:
    """Return the schema after its optional `with_sidecars` and `with_records` have run."""
    if with_sidecars := SchemaMembers.of(schema).with_sidecars:
        with plugin_errors(plugin):
            schema = with_sidecars(sidecars)
    if with_records := SchemaMembers.of(schema).with_records:
        sampled = records()  # a failure to read them is not the schema's
        with plugin_errors(plugin):
            schema = with_records(sampled)
    return schema


# Extra measurements by name, each with one number or bool for each sampled image.
Figures = Mapping[str, Sequence[float]]


class Metric(Protocol):
    """A plugin that scores a converted image against a reference. Higher is better.

    Register it with `Registry.add_metric`.
    """

    def score(self, reference: Any, result: Any, /) -> float:
        """Return a finite score for two pixel arrays, or for their two results of `observe`.

        The arrays are [height, width, channels], of one shape and type: the pixels just before
        encoding, and after decoding. They are 8-bit unless the output keeps another depth.

        Any exception stops the job, whatever `on_error` says, since leaving out the images that a
        metric fails on would bias the score.
        """


@dataclass(frozen=True)
class MetricMembers(Members):
    """The optional members of a metric."""

    required: ClassVar = ("score",)

    # The reference is the image as it was read, so that resolutions can be compared. Both arrays
    # are then 8-bit RGB, and their sizes may differ.
    against_original: bool = False
    # Turns pixels into the input of `score`, such as an embedding. Keep it small, since it is
    # pickled. An original is observed once for all the jobs of a sweep.
    observe: Callable[[Pixels], Any] | None = None
    # Given the observed references, observed results and labels (which may be None), returns more
    # columns for a sweep, each with a value for every image. Numbers are shown as a mean and
    # booleans as a share, with their range. `note` adds a line under the table.
    figures: Callable[[Sequence[Any], Sequence[Any], Sequence[int | None]], Figures] | None = None
    # Returns a short caption for an observation, to show under its image.
    caption: Callable[[Any], str] | None = None
    # Target scores, highest first. A sweep then reports the smallest job that reaches each, in
    # place of recommending one.
    levels: tuple[float, ...] = ()


def as_rgb(pixels: Pixels, value_range: tuple[float, float] | None) -> Pixels:
    """Return pixels as 8-bit RGB, the form in which a result is compared with its original."""
    return color.with_channels(color.to_uint8(pixels, value_range), 3, background.get())


def as_score(value: object, metric: object) -> float:
    """Return a metric's score as a float, or raise `Error` if it is not a finite number."""
    if not isinstance(value, Real) or not math.isfinite(value):
        raise Error(f"{metric} gave the score {value!r}, which is not a finite number")
    return float(value)


class Executor(Protocol):
    """A plugin that decides where a job's tasks run.

    Register it with `Registry.add_executor`.
    """

    def open(self, workers: int) -> AbstractContextManager[futures.Executor]:
        """Return a context manager that gives a pool of about `workers` workers.

        A task's exception must come back as it was raised. A task whose worker dies must fail with
        `concurrent.futures.BrokenExecutor`, and the pool must go on taking tasks. So a
        `ThreadPoolExecutor` fits as it is, but a `ProcessPoolExecutor` must be replaced after that.

        If the pool runs another number of tasks at once, give it that number as its `workers`.
        """


@dataclass(frozen=True)
class ExecutorMembers(Members):
    """The optional members of an executor."""

    required: ClassVar = ("open",)

    # The workers share this machine's disk, so several can fill one shard. Otherwise every task is
    # a whole shard.
    local: bool = False


def pool_size(pool: futures.Executor, asked: int) -> int:
    """Return how many tasks a pool runs at once, which may change as a cluster grows."""
    return getattr(pool, "workers", asked)
