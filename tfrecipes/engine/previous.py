"""Finds the output that an update builds on, and reads its draws, classes and samples."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.engine.context import Context
from tfrecipes.engine.converter import Converter
from tfrecipes.engine.identity import SampleIdentity, digest_value
from tfrecipes.engine.job import Job
from tfrecipes.engine.output.folder import (
    FolderContents,
    OutputFolder,
    Receipt,
    SplitState,
    labels_from_json,
    merged_labels,
)
from tfrecipes.engine.output.ledger import WRITTEN, LedgerRow
from tfrecipes.engine.output.provenance import has_same_input_paths
from tfrecipes.engine.settings import DRAW_SETTINGS, GROUP_SETTINGS
from tfrecipes.model.images.digests import image_digest
from tfrecipes.model.sample import Sample
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import in_threads, is_same
from tfrecipes.stored.dataset import read_sample


@dataclass(frozen=True)
class PreviousOutput:
    """The finished output that a job updates, and which of its splits belong to that job."""

    contents: FolderContents
    in_place: bool  # the job writes into the same folder
    splits: dict[str, SplitState]  # the splits that the job updates
    # Other splits, which the job updates only if its input holds most of their samples.
    candidates: dict[str, SplitState]

    @classmethod
    def for_job(
        cls, context: Context, contents: FolderContents, *, in_place: bool
    ) -> "PreviousOutput":
        """Return the previous output, and mark the splits that the job updates or may adopt."""
        given = {*(context.job.settings.splits or ()), *context.input_splits()}
        states = contents.splits
        splits = {
            name: state
            for name, state in states.items()
            if name in given or has_same_input_paths(state, context.source)
        }
        jobs = [(state.job_fingerprint, state.input_paths) for state in splits.values()]
        others = {
            name: state
            for name, state in states.items()
            if name not in splits
            and (not in_place or (state.job_fingerprint, state.input_paths) in jobs)
        }
        draws = [state.draw for state in splits.values() if state.draw]
        splits |= {name: state for name, state in others.items() if state.draw in draws}
        if not splits and not in_place:
            splits = others
        if in_place and (other := other_configuration(splits.values(), context.job)):
            raise ConfigError(
                f"{contents.folder} holds {other} of the dataset, which an update would remove",
                "give each configuration an output of its own",
            )
        candidates = {name: state for name, state in others.items() if name not in splits}
        return cls(contents, in_place, splits, candidates)

    @property
    def labels(self) -> dict[int, str]:
        """The class names of all the folder's splits, by the numbers that their records hold."""
        return merged_labels(self.contents.splits.values())

    def inherit_draw(self, job: Job) -> Job:
        """Return the job with the previous shares and groups, where it states none of its own."""
        draws = (state.draw for state in self.splits.values() if state.draw)
        draw, settings = next((draw for draw in draws if draw["splits"]), None), job.settings
        if draw is None or (settings.splits and (settings.group or settings.group_pattern)):
            return job
        names = GROUP_SETTINGS if settings.splits else DRAW_SETTINGS
        return job.with_settings(**{name: draw[name] for name in names})

    def known_classes(self, job: Job) -> tuple[dict[int, str], set[int]]:
        """Return the previous class names for the transforms, and the numbers that are reserved.

        A transform that mapped the classes before must be shown what it saw then, since its
        settings may name them by number. Other transforms are shown the numbers that were stored.
        """
        offset = self.label_offset(job)
        stored = {number - offset: name for number, name in self.labels.items()}
        seen: dict[int, str] = {}
        for state in self.splits.values():
            seen = labels_from_json(state.pinned_labels or state.input_labels) | seen
        before = {name for s in self.splits.values() for name in s.config.get("transforms", ())}
        mapped_before = any(t.name in before for t in job.transforms if t.optional.map_labels)
        known, more = (seen, stored) if mapped_before else (stored, seen)
        names = set(known.values())
        known = {n: name for n, name in more.items() if name not in names} | known
        return known, stored.keys() - known.keys() if mapped_before else set()

    def label_offset(self, job: Job) -> int:
        """Return the previous label offset, or the job's if none is stated."""
        for state in (*self.splits.values(), *self.contents.splits.values()):
            schema = state.config.get("output_schema") or state.config.get("schema") or {}
            return int(schema.get("label_offset", job.label_offset))
        return job.label_offset

    def has_same_class_settings(self, job: Job) -> bool:
        """Return whether the class-mapping transforms have the previous output's settings."""
        names = [transform.name for transform in job.transforms if transform.optional.map_labels]
        states = self.splits.values()
        return all(s.config.get(name) == job.config.get(name) for s in states for name in names)


def other_configuration(states: Iterable[SplitState], job: Job) -> str:
    """Return a phrase for a split's `reader.config` if it is not the job's, or else ""."""
    chosen = job.config.get("reader", {}).get("config")
    for state in states:
        if (name := state.config.get("reader", {}).get("config", chosen)) != chosen:
            return f"the configuration {name}" if name else "the default configuration"
    return ""


def find_previous(context: Context, output: OutputFolder) -> PreviousOutput | None:
    """Return the output that `previous=` or `update=true` refers to, or None for a first build.

    Raises `ConfigError` if `previous` is not a finished output.
    """
    settings = context.job.settings
    if settings.previous and not is_same(settings.previous, output.path):
        path = paths.absolute(paths.normal(settings.previous))
        contents = FolderContents(OutputFolder(path, output.scratch))
        if not contents.manifest:
            hint = "name the folder of a finished job, which has a manifest.json"
            raise ConfigError(f"previous: {settings.previous} is no output of tfrecipes", hint)
        return PreviousOutput.for_job(context, contents, in_place=False)
    if (settings.update or settings.previous) and (contents := FolderContents(output)).manifest:
        return PreviousOutput.for_job(context, contents, in_place=True)
    return None


class OldSample(NamedTuple):
    """A sample that a previous output holds, or once held."""

    row: LedgerRow
    split: str
    receipt: Receipt | None = None  # None for a sample that has left the dataset
    index_in_shard: int = 0  # of its first record, if it was written


def read_old_samples(
    context: Context, contents: FolderContents, splits: Iterable[str]
) -> list[OldSample]:
    """Return the samples of these splits, from their ledgers or else from their records."""
    folder, wanted = contents.folder, set(splits)
    receipts = [r for _, r in sorted(contents.receipts.items()) if r.split in wanted]
    ledgers = in_threads(folder.read_ledger, [r.ledger for r in receipts], folder.threads)
    samples = []
    for receipt, rows in zip(receipts, ledgers, strict=True):
        written = 0
        shard_rows = _rows_from_records(context, folder, receipt) if rows is None else rows
        for row in shard_rows:
            samples.append(OldSample(row, receipt.split, receipt, written))
            written += row.records if row.outcome == WRITTEN else 0
    return samples


def list_old_records(job: Job, folder: OutputFolder, receipt: Receipt) -> list[Item]:
    """Return an item for each record of a previous shard."""
    shard = ShardFile(File.at(folder.at(receipt.name)), receipt.name, receipt.split)
    return list(job.previous_container.instance.list_records(shard, whole=False))


def _rows_from_records(
    context: Context, folder: OutputFolder, receipt: Receipt
) -> Iterator[LedgerRow]:
    """Rebuild a shard's missing ledger by reading its records. Release 0.1.0 wrote none."""
    records = list_old_records(context.job, folder, receipt)
    for record, identity in zip(records, context.map(_identify_stored, records), strict=True):
        if isinstance(identity, DataError):
            where = context.job.previous_container.optional.locate(record)
            raise DataError(
                f"{where}: {identity.message}, so the split of its sample cannot be kept",
                "update with the schema that wrote it; or add overwrite=true, without update",
            )
        assert isinstance(identity, SampleIdentity)
        yield LedgerRow("", 0, WRITTEN, identity)


def _identify_stored(converter: Converter, item: Item) -> SampleIdentity:
    job = converter.job
    (record,) = job.previous_container.instance.read([item])
    schema = job.writing_schema
    return stored_identity(read_sample(record, schema.instance, schema))


def stored_identity(sample: Sample) -> SampleIdentity:
    """Return the identity of a converted sample, to match a record that has no ledger row."""
    image = image_digest(sample.image)
    label = None if sample.label is None else int(sample.label)
    return SampleIdentity(sample.name, image, digest_value((image, label)))
