"""Checks that a job reads all of its input, and that its output is not its input."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tfrecipes.base.errors import ConfigError, DataError
from tfrecipes.base.file_names import is_documentation
from tfrecipes.base.hash_set import HashSet
from tfrecipes.base.limits import using
from tfrecipes.base.notes import collected_notes, collecting, note
from tfrecipes.base.text import count, first_few
from tfrecipes.contracts.conversion import Reader
from tfrecipes.engine.item_table import ItemTable
from tfrecipes.engine.job import Job
from tfrecipes.model.manifest import PRIVATE, read_manifest
from tfrecipes.model.reading import ListingSummary
from tfrecipes.storage import paths
from tfrecipes.storage.file import File, files_read
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import canonical_path, is_inside, is_same, store_for
from tfrecipes.stored.dataset import StoredDataset


def check_inputs_read(
    job: Job,
    source: Input,
    sample_files: HashSet,
    other_files: Iterable[str],
    metadata: Iterable[str] = (),
) -> list[File]:
    """Refuse an input that is not read at all. Report and return the other files that go unused.

    Args:
        job: Its reader and settings decide what is an error.
        source: The job's input.
        sample_files: The paths of the files that hold samples.
        other_files: The paths of the other files that the reader opened, such as tables.
        metadata: The paths of manifests and indexes, which need not be read.
    """
    is_read = _flag_files(source, sample_files, other_files)
    is_unused = ~(is_read | HashSet(metadata).contains_hashes(source.files.hashes))
    unread = _without_documentation(source, is_unused)
    unused = [file.path for file in unread]
    # A plugin may open an annotation file in a way that is not seen here. In a merge, though,
    # every input is a dataset of its own.
    is_certain = job.reader.is_built_in or (job.settings.join_classes and is_read.any())
    if len(source.given) > 1 and is_certain:
        _check_each_input(job, source, is_read, is_unused, unused)
    if job.settings.on_error == "fail":
        _check_links(source, unused)
    if source.ignore and (globs := source.ignore.unused()):
        note(f"ignore: nothing in the input matches {first_few(globs)}")
    if unread:
        names = [source.relative(File(path, 0, 0)) for path in unused]
        if job.reader.optional.input_container:
            _report_files_beside_shards(job, source, sample_files, names)
        else:
            files, listed = count(len(unused), "file"), first_few(_summarize(names))
            note(f"{files} ignored by {job.reader.name}: {listed}")
    return unread


def _report_files_beside_shards(job: Job, source: Input, shards: HashSet, names: list[str]) -> None:
    """Report the unread files, with those that are shards of another configuration apart."""
    suffixes = set()
    if hasattr(job.reader.instance, "config"):
        positions = np.flatnonzero(shards.contains_hashes(source.files.hashes)).tolist()
        suffixes = {paths.suffix(source.files[position].name) for position in positions}
    if other_shards := [name for name in names if paths.suffix(name) in suffixes]:
        note(
            f"{count(len(other_shards), 'shard')} outside this configuration ignored: "
            f"{first_few(_summarize(other_shards))}. "
            "Run a job for each other configuration, with reader.config=NAME and its own output"
        )
    if rest := [name for name in names if paths.suffix(name) not in suffixes]:
        note(
            f"{count(len(rest), 'file')} ignored, and not copied to the output: "
            f"{first_few(_summarize(rest))}. "
            "Copy any labels or metadata that you need; sizes in them are the input's"
        )


def _flag_files(source: Input, sample_files: HashSet, others: Iterable[str]) -> NDArray[np.bool_]:
    """Return whether each file of the input is among the samples' files or the others."""
    hashes = source.files.hashes
    return sample_files.contains_hashes(hashes) | HashSet(others).contains_hashes(hashes)


def _without_documentation(source: Input, flags: NDArray[np.bool_]) -> list[File]:
    files = (source.files[position] for position in np.flatnonzero(flags).tolist())
    return [f for f in files if not is_documentation(f.name) and [f.path] != source.paths]


def reading_of(
    source: Input,
    table: ItemTable,
    classes: Iterable[str],
    unread: Sequence[File],
    read: Callable[[Item], object] | None,
) -> ListingSummary:
    """Return the `ListingSummary` of a listing, with the notes and the reads that it has caused."""
    items = table.all()
    numbers = items.split_numbers
    return ListingSummary(
        source=source,
        items=items,
        key_blocks=table.key_blocks,
        splits={split: np.flatnonzero(numbers == n) for split, n in table.splits.items()},
        classes=list(classes),
        failures_by_split=Counter(table.at(position).split for position in table.failures),
        files_read=frozenset(files_read.get() or ()),
        unread=unread,
        notes=collected_notes(),
        read=read,
    )


def trial_reading(reader: Reader, source: Input) -> ListingSummary:
    """Return what a built-in reader would make of an input, without any effect on the job."""
    opened: set[str] = set()
    with collecting(), using(files_read, opened):
        listing = reader.scan(source)
        table = ItemTable(listing.items, seed=0)
        unread = _without_documentation(source, ~_flag_files(source, table.paths, opened))
        return reading_of(source, table, listing.labels.values(), unread, reader.read)


def _check_each_input(
    job: Job,
    source: Input,
    is_read: NDArray[np.bool_],
    is_unused: NDArray[np.bool_],
    unused: Sequence[str],
) -> None:
    """Raise `DataError` for an input of which no file is read, unless it is all metadata."""
    read = _inputs_containing(source, (file.path for file in compress(source.files, is_read)))
    used = _inputs_containing(source, (file.path for file in compress(source.files, ~is_unused)))
    only_metadata = used - _inputs_containing(source, unused)
    for given in source.given:
        if given not in read and given not in only_metadata:
            raise DataError(
                f"{given}: reader={job.reader.name} reads the other inputs, but nothing of this",
                "convert each kind of input by itself, then join them with +recipe=merge",
            )


def _inputs_containing(source: Input, files: Iterable[str]) -> set[str]:
    """Return the inputs, as they were given, that are or contain any of the files."""
    reached: set[str] = set()
    input_paths = set(source.paths)
    for path in files:
        reached |= {path} & input_paths
        while (path := paths.parent(path)) not in reached:
            reached.add(path)
    return {given for given, matches in source.matches.items() if not reached.isdisjoint(matches)}


def _check_links(source: Input, unused: Sequence[str]) -> None:
    """Refuse a broken link without an extension, which may have been a folder of any size."""
    for path in sorted(set(source.files.broken).intersection(unused)):
        if not paths.suffix(path):
            hint = "fix or remove the link; or add on_error=skip to go on without it"
            raise DataError(f"{paths.shown(path)}: the link is broken", hint)


def _summarize(names: Sequence[str]) -> Iterator[str]:
    """Yield the file names, summarising three or more with one top folder and extension."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in names:
        top = name.partition("/")[0] if "/" in name else ""
        groups.setdefault((top, paths.suffix(name)), []).append(name)
    for first, *rest in groups.values():
        if len(rest) < 2:
            yield from (first, *rest)
        else:
            yield f"{first} and {len(rest):,} like it"


def check_output_is_not_input(source: Input, output: str) -> None:
    """Refuse an output that is the input or lies inside it, however either is spelt."""
    # A glob that matches the output would read it on the next run.
    globs = [
        given for given, matches in source.matches.items() if matches != [paths.absolute(given)]
    ]
    overlaps = [path for path in source.folders if is_inside(output, path)]
    overlaps += [
        glob for glob in globs if fnmatchcase(canonical_path(output), canonical_path(glob))
    ]
    overlaps += [path for path in source.paths if len(source.paths) == 1 and is_same(path, output)]
    if overlaps:
        raise ConfigError(
            f"the output {paths.shown(output)} is, or is inside, "
            f"the input {paths.shown(overlaps[0])}",
            "choose an output beside the input, which is never changed",
        )


def check_output_holds_no_input_shards(dataset: StoredDataset, output: str, work: str) -> None:
    """Refuse an output folder in which the input's shards lie, even through a link or a mount."""
    manifest = read_manifest(output)
    for folder, shards in dataset.by_folder.items():
        links = [shard.file.path for shard in shards if os.path.islink(shard.file.path)]
        real_folders = {folder, *(paths.parent(canonical_path(link)) for link in links)}
        looks_alike = manifest is not None and manifest == dataset.manifests[folder]
        if any(is_same(real, output) for real in real_folders) or (
            looks_alike and _is_same_storage(output, folder, work)
        ):
            raise ConfigError(
                f"the output {output} is the folder of the input {shards[0].file.name}",
                "choose another output: the input is never overwritten",
            )


def _is_same_storage(output: str, folder: str, work: str) -> bool:
    """Detect a bucket that is also mounted locally, by writing a probe file through one path."""
    probe = f"{PRIVATE}/probe-{os.urandom(8).hex()}"
    empty_file = Path(work, "probe")
    empty_file.touch()
    store_for(output).publish(str(empty_file), f"{output}/{probe}")
    try:
        return store_for(folder).exists(f"{folder}/{probe}")
    finally:
        store_for(output).remove(f"{output}/{probe}")
