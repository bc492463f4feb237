"""An exporter writes the samples of records as files, in the form that some other tool reads."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TextIO

from tfrecipes.contracts.members import Members
from tfrecipes.imaging.formats import Size
from tfrecipes.model.images.image import Image
from tfrecipes.model.objects import Objects
from tfrecipes.model.records.features import Features
from tfrecipes.model.sample import Sample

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
