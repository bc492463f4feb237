"""Reads every record on the workers, then lets the exporter lay out the files."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cloudpickle

from tfrecipes.base.errors import DataError, plugin_errors
from tfrecipes.base.notes import Remark, collecting, note
from tfrecipes.base.text import count, first_few
from tfrecipes.contracts.file_formats import Exporter, ExporterMembers
from tfrecipes.engine.context import Context, Observer
from tfrecipes.engine.job import Job
from tfrecipes.storage import paths
from tfrecipes.storage.input import Input
from tfrecipes.stored.dataset import StoredDataset
from tfrecipes.tools.extract.folder import ExportFolder, prepare_empty_folder, publishing_to
from tfrecipes.tools.extract.staging import prepare_record
from tfrecipes.tools.scan import open_input, scan


@dataclass
class Extraction:
    """The result of `tfrecipes.extract`.

    Attributes:
        images: The number of image files that were written, with masks and further images.
        errors: The error of each record that could not be read.
        warnings: Every warning, such as what the format cannot hold.
    """

    images: int = 0
    errors: list[DataError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def extract(
    job: Job,
    source: Input,
    observer: Observer,
    folder: Path,
    *,
    exporter: Exporter,
    exporter_name: str,
    split: str | None = None,
    limit: int | None = None,
) -> Extraction:
    """Export the records into an empty folder, which gets its files only once all are written."""
    prepare_empty_folder(folder)
    if job.changes_images:
        observer.warn("extract writes records as they are; to change them, convert them first")
    with open_input(job, source, observer) as context, collecting() as notes:
        assert context.shards
        dataset = context.shards if split is None else context.shards.of_split(split)
        if job.settings.on_error == "fail" and limit is None:
            dataset.check_complete()
        for warning in filter(None, [*dataset.missing_shard_warnings(), dataset.class_conflict()]):
            observer.warn(warning)
        with publishing_to(folder) as (temporary, export_path):
            export = ExportFolder(export_path)
            result = _stage_records(
                context, dataset, exporter, exporter_name, temporary, export, limit
            )
            _run_exporter(context.shards, exporter, exporter_name, export)
    for message in notes:
        observer.report(message)
    result.warnings = list(observer.warnings)
    return result


def _stage_records(
    context: Context,
    dataset: StoredDataset,
    exporter: Exporter,
    name: str,
    temporary: Path,
    export: ExportFolder,
    limit: int | None,
) -> Extraction:
    """Add every readable record to `export`, and warn of annotations that the format drops."""
    action = partial(
        prepare_record, cloudpickle.dumps(exporter), f"exporter {name}", str(temporary)
    )
    result = Extraction()
    parts, notes, first_places = Counter[str](), Counter[str](), dict[str, str]()
    for item, record in scan(context, action, dataset, limit):
        if isinstance(record, DataError):
            result.errors.append(record.at(dataset.locate(item)))
            continue
        export.add(record)
        result.images += record.files
        parts.update(record.parts)
        notes.update(record.notes)
        for message in record.notes:
            if message not in first_places:
                first_places[message] = dataset.locate(item)
    if not len(export):
        raise next(iter(result.errors), DataError(f"{dataset.source}: there are no records"))
    for message, times in notes.items():
        counted = f"{message}: {count(times, 'record')}, first {first_places[message]}"
        note(Remark(counted) if isinstance(message, Remark) else counted)
    export.parts = parts
    if lost := sorted(parts.keys() - set(exporter.holds or ())):
        listed = first_few((f"{part} ({count(parts[part], 'record')})" for part in lost), 40)
        note(f"this format cannot hold {listed}; without --as, nothing is left out")
    return result


def _run_exporter(
    dataset: StoredDataset, exporter: Exporter, name: str, export: ExportFolder
) -> None:
    needs = ExporterMembers.of(exporter).needs
    if needs and not set(needs).intersection(export.parts):
        raise DataError(
            f"{dataset.source}: the records have no {' or '.join(needs)} for {name} to hold",
            "`tfrecipes inspect` shows what was found in them; without --as, all is extracted",
        )
    has_bare_numbers = any(label is not None and text is None for label, text in export.classes)
    if has_bare_numbers and (conflict := dataset.class_conflict()):
        raise DataError(conflict, "join the inputs with +recipe=merge, and extract its output")
    export.number_classes(dataset.sidecars().labels)
    if exporter.holds is not None:
        for split in sorted(s for s in export.splits if not paths.split_folder(s)):
            note(f"{split} is no usual name for a split, so a reader may have to be told of it")
    with plugin_errors(f"exporter {name}", hint="--debug shows where"):
        exporter.write(export)
