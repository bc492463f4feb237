"""Checks every record of a dataset, and the dataset against its manifest."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfrecipes.base.errors import (
    DataError,
    NoImageError,
    SizeMismatchError,
    UnknownPixelFormatError,
)
from tfrecipes.base.text import count, first_few, printable, redact
from tfrecipes.builtin.schemas.annotations import STANDARD_BOXES
from tfrecipes.builtin.schemas.pixels import stated_size
from tfrecipes.builtin.schemas.reading import RecordOrigin
from tfrecipes.engine.context import Observer
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import crc32c_of
from tfrecipes.model.box_faults import describe_invalid_boxes
from tfrecipes.model.manifest import MANIFEST
from tfrecipes.model.sample import images_of, object_sets
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads
from tfrecipes.stored.completeness import is_unfinished
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools import markup
from tfrecipes.tools.scan import Unreadable, open_input, sample_of, scan

_FAULTS_SHOWN = 20
_IMAGELESS_LISTED = 1000


@dataclass(frozen=True, repr=False)
class Verification:
    """The result of `tfrecipes.verify`. It prints as a summary, also in a notebook.

    Attributes:
        files: The number of shards that were checked.
        records: The number of records. A damaged stretch of a file counts as one.
        images: The number of images and masks that were checked.
        faults: One line for each fault, which says where it is and what is wrong.
        warnings: What may be wrong, or could not be checked.
    """

    files: int
    records: int
    images: int
    faults: Sequence[str]
    warnings: Sequence[str]

    @property
    def ok(self) -> bool:
        """Whether no fault was found."""
        return not self.faults

    @property
    def summary(self) -> str:
        """The counts and the verdict, in one line."""
        verdict = "no faults" if self.ok else count(len(self.faults), "fault")
        files, records = count(self.files, "file"), count(self.records, "record")
        return f"{files}, {records}, {count(self.images, 'image')}: {verdict}"

    def __repr__(self) -> str:
        return "\n".join(map(printable, [self.summary, *self._details()]))

    def _repr_html_(self) -> str:
        return markup.fragment([markup.element("p", self.summary), markup.bullets(self._details())])

    def _details(self) -> Iterator[str]:
        yield from self.faults[:_FAULTS_SHOWN]
        if len(self.faults) > _FAULTS_SHOWN:
            yield f"and {len(self.faults) - _FAULTS_SHOWN:,} more"
        yield from (f"warning: {warning}" for warning in self.warnings)


class _RecordCheck(NamedTuple):
    images: int
    faults: list[str]


def verify_records(job: Job, source: Input, observer: Observer) -> Verification:
    """Check the input's records, images, boxes and manifests, and return the faults."""
    records_by_file: Counter[str] = Counter()
    faults: list[str] = []
    first_imageless: list[Unreadable] = []
    images, imageless, hint = 0, 0, ""
    with open_input(job, source, observer) as context:
        dataset = context.shards
        assert dataset
        for item, result in scan(context, _check_record):
            records_by_file[item.file.path] += 1
            if isinstance(result, NoImageError) and not isinstance(result, SizeMismatchError):
                imageless += 1
                hint = hint or (result.hint if isinstance(result, UnknownPixelFormatError) else "")
                if len(first_imageless) < _IMAGELESS_LISTED:
                    first_imageless.append(Unreadable.of(context, item, result))
                continue
            check = _RecordCheck(0, [result.message]) if isinstance(result, DataError) else result
            images += check.images
            faults += [f"{dataset.locate(item)}: {fault}" for fault in check.faults]
        if images:  # among records with images, one without is a fault
            faults += map(": ".join, first_imageless)
            if unlisted := imageless - len(first_imageless):
                faults.append(f"{unlisted:,} more records hold no image")
        faults += _manifest_faults(dataset, records_by_file)
    if not faults:
        for warning in dataset.missing_shard_warnings():
            observer.warn(warning)
    if empty := _unexplained_empty_shards(dataset, records_by_file):
        observer.warn(
            f"no records in {first_few(empty)}: perhaps a copy or a download was interrupted"
        )
    if first_imageless and not images:
        reason = "; ".join(filter(None, [first_imageless[0].reason, hint]))
        observer.warn(f"only checksums were checked: {reason}")
    return Verification(
        files=len(dataset.files),
        records=records_by_file.total(),
        images=images,
        faults=tuple(map(redact, faults)),
        warnings=tuple(observer.warnings),
    )


def _check_record(converter: Converter, item: Item) -> _RecordCheck:
    """Decode each image of a record, and check its annotations. Runs in a worker."""
    sample = sample_of(converter, converter.read_record(item))
    faults = list(_layout_faults(sample.origin)) if isinstance(sample.origin, RecordOrigin) else []
    images = list(images_of(sample))
    for image in images:
        try:
            image.check()
        except DataError as error:
            faults.append(error.message)
    for objects in object_sets(sample, of_others=True):
        faults += describe_invalid_boxes(objects)
    return _RecordCheck(len(images), faults)


def _layout_faults(origin: RecordOrigin) -> Iterator[str]:
    """Yield a message for each mismatch between a record and its layout or stored sizes."""
    features, layout = origin.features, origin.layout
    yield from (fault.message for fault in origin.faults.values())
    for objects in origin.objects:
        yield from (
            e.message for key, e in objects.column_errors.items() if key not in origin.faults
        )
        for name in ("class/label", "class/text"):
            key, boxes = objects.keys.prefix + name, objects.keys.boxes.count(features)
            if key in objects.keys.possible_columns and len(features[key] or ()) != boxes:
                yield f"{key} has {len(features[key] or ())} values for {boxes} boxes"
    is_unread = all(key in features and key not in layout.evidence for key in STANDARD_BOXES.keys)
    if is_unread and (error := STANDARD_BOXES.validation_error(features)):
        yield error.message
    for field, (images, _), size_keys in origin.fields:
        for index, image in enumerate(images):
            (height, width), stated = image.size, stated_size(features, size_keys, index)
            sides = stated.height, stated.width
            if None not in sides and sides != image.size:
                claimed = f"{stated.width}×{stated.height}"
                yield f"{field.key} is {width}×{height}, but its stated size is {claimed}"


def _unexplained_empty_shards(dataset: StoredDataset, records: Mapping[str, int]) -> list[str]:
    """Return the empty shards that no manifest lists. They are valid, but may be failed copies."""
    unlisted = (s.file.path for s in dataset.files if s.file.path not in dataset.listed_shards)
    return [paths.shown(path) for path in unlisted if not records[path]]


def _manifest_faults(dataset: StoredDataset, records: Mapping[str, int]) -> Iterator[str]:
    """Yield each difference between the shards and their manifests. `records` counts by path."""
    for folder, manifest in sorted(dataset.manifests.items()):
        is_whole = dataset.source.holds_whole(folder)
        if manifest is None:
            if is_whole and is_unfinished(folder, manifest):
                where = paths.shown(folder)
                yield f"{where}: {MANIFEST} is missing or unreadable; run its job again"
            continue
        files = [shard.file for shard in dataset.by_folder[folder]]
        names = {file.name for file in files}
        for name in (s.name for s in manifest.shards if is_whole and s.name not in names):
            yield f"{paths.shown(paths.join(folder, name))}: in the manifest, but missing"
        for file, checksum in zip(files, in_threads(_checksum, files), strict=True):
            where, listed = paths.shown(file.path), dataset.listed_shards.get(file.path)
            if listed is None:
                yield f"{where}: not in the manifest"
            elif (file.size, records[file.path]) != (listed.bytes, listed.records):
                yield (
                    f"{where}: has {records[file.path]:,} records in {file.size:,} bytes, "
                    f"but the manifest says {listed.records:,} in {listed.bytes:,}"
                )
            elif checksum != listed.checksum:
                yield f"{where}: its checksum is not the manifest's"


def _checksum(file: File) -> str:
    with file.open() as stream:
        return f"crc32c:{crc32c_of(stream)}"
