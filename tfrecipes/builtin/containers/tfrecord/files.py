"""Finds the TFRecord files of an input, and the records of each."""

import re
from collections.abc import Iterable, Iterator

from tfrecipes.base.errors import DataError
from tfrecipes.base.file_names import NON_TFRECORD_EXTENSIONS
from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.builtin.containers.tfrecord.framing import unframe
from tfrecipes.builtin.containers.tfrecord.scan import Span, scan
from tfrecipes.builtin.containers.tfrecord.sniff import sniff
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.manifest import read_json
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item

_SHARD_NAME = re.compile(r"\.(tfrec(ords?)?|records?|tfr)\b|\d+-of-\d+", re.IGNORECASE)


def is_record_file(file: File, *, search: bool = False) -> bool:
    """A file named like a shard counts whatever it holds, so that damage is never passed over."""
    if paths.suffix(file.path) in NON_TFRECORD_EXTENSIONS:
        return False
    if _SHARD_NAME.search(file.name):
        return True
    named_for_split = bool(re.match(r"(train|val|test)[a-z]*[-_]?\d*$", file.name))
    try:
        sniff(file, search=search or named_for_split)
    except DataError:
        return False
    return file.size > 0 or named_for_split


def find_record_files(source: Input) -> list[ShardFile]:
    """The shards among the input's files. Sidecar files are passed over."""
    typed = set(map(paths.absolute, source.given))
    sure = {f.path for f in source.files if f.path in typed or is_record_file(f, search=True)}
    # part-7 is a shard if part-6 is, even if it is empty or ruined.
    families = {_without_numbers(path) for path in sure}
    files = [file for file in source.files if _without_numbers(file.path) in families]
    stated = {folder: _tfds_splits(folder) for folder in {paths.parent(f.path) for f in files}}

    def split_of(file: File) -> str:
        splits = (s for s in stated[paths.parent(file.path)] if f"-{s}.tfrecord" in file.name)
        return max(splits, key=len, default=None) or source.split_of(file)

    return [ShardFile(file, source.relative(file), split_of(file)) for file in files]


def _without_numbers(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _tfds_splits(folder: str) -> list[str]:
    """As TFDS's metadata gives them, which may have any names."""
    listed = read_json(folder, "dataset_info.json").get("splits") or ()
    return [split["name"] for split in listed if isinstance(split, dict) and "name" in split]


def list_records(shard: ShardFile, *, whole: bool = False) -> Iterator[Item]:
    """An item for each record, and one that raises when read for each damaged stretch.

    Compressed files are inflated into the scratch folder. A caller that will read the `whole`
    file gets a remote one there too, and its frames as they are. Others go by its index, if any.
    """
    file, fault = shard.file, ""
    try:
        compression = sniff(file)
        if compression != "none":
            file, fault = file.spilled(compression)
        elif file.is_remote and whole:
            file, _ = file.spilled("copy")
        yield from as_items(shard._replace(file=file), _spans(file, fault, not whole))
    except DataError as error:
        yield Item(shard.key, shard.file, split=shard.split, data=error)


def _spans(file: File, stream_fault: str, indexed: bool) -> Iterator[Span]:
    if indexed and not file.spill and (spans := index.read(file)) is not None:
        yield from spans
        return
    with file.open() as stream:
        last = Span(0, 0)
        for last in scan(stream):
            if stream_fault and last.fault.startswith("truncated"):
                last = last._replace(fault=stream_fault)
            yield last
    if stream_fault and last.fault != stream_fault:
        yield Span(last.offset + last.size, 0, stream_fault)


def as_items(shard: ShardFile, spans: Iterable[Span]) -> Iterator[Item]:
    for number, (offset, size, fault) in enumerate(spans):
        error = DataError(fault) if fault else None
        key = f"{shard.key}#{number}"
        yield Item(key, shard.file, offset, size, shard.split, None, error)


def read_record(item: Item) -> bytes:
    if isinstance(item.data, DataError):
        raise DataError(item.data.message, item.data.hint)
    return unframe(item.read())


def record_number(item: Item) -> int | None:
    """Counted from 0 within the file. None where the fault is the whole file's."""
    return None if item.size is None else int(item.key.rpartition("#")[2])


def locate_record(item: Item) -> str:
    path = paths.shown(item.file.path)
    if item.size is None:
        return path
    inflated = (
        " of the inflated data" if item.file.spill and item.file.spill.method != "copy" else ""
    )
    return f"{path}: record {record_number(item)} at byte {item.offset:,}{inflated}"
