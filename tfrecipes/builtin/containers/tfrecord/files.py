"""Finds the TFRecord files of an input, and the records of each."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfrecipes.base.errors import DataError
from tfrecipes.builtin.containers.tfrecord import index
from tfrecipes.builtin.containers.tfrecord.framing import unframe
from tfrecipes.builtin.containers.tfrecord.scan import Span, scan
from tfrecipes.builtin.containers.tfrecord.sniff import sniff
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for

_SHARD_NAME = re.compile(r"\.(tfrec(ords?)?|records?|tfr)\b|\d+-of-\d+", re.IGNORECASE)
_NEVER_SHARDS = {
    *(".idx", ".tfindex", ".index", ".json", ".jsonl", ".txt", ".pbtxt", ".md", ".csv", ".tsv"),
    *(".yaml", ".yml", ".xml", ".html", ".log", ".crc", ".md5", ".sha256", ".py", ".ipynb"),
    *(".jpg", ".jpeg", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"),
    *(".parquet", ".arrow", ".tar", ".zip", ".npy", ".npz", ".mat"),
}


class RecordFile(NamedTuple):
    file: File
    key: str  # its path below the input
    split: str


def is_record_file(file: File, *, search: bool = False) -> bool:
    """A file named like a shard counts whatever it holds, so that damage is never passed over."""
    if paths.suffix(file.path) in _NEVER_SHARDS:
        return False
    if _SHARD_NAME.search(file.name):
        return True
    named_for_split = bool(re.match(r"(train|val|test)[a-z]*[-_]?\d*$", file.name))
    try:
        sniff(file, search=search or named_for_split)
    except DataError:
        return False
    return file.size > 0 or named_for_split


def find_record_files(source: Input) -> list[RecordFile]:
    """The shards among the input's files. Sidecar files are passed over."""
    typed = set(map(paths.absolute, source.given))
    sure = {f.path for f in source.files if f.path in typed or is_record_file(f, search=True)}
    # part-7 is a shard if part-6 is, even if it is empty or ruined.
    families = {_without_numbers(path) for path in sure}
    files = [file for file in source.files if _without_numbers(file.path) in families]
    # An output folder is one dataset, even if a sweep has put others below it.
    if len(source.paths) == 1 and any(
        f.path == f"{source.root}/manifest.json" for f in source.files
    ):
        files = [file for file in files if paths.parent(file.path) == source.root] or files
    if not files:
        hint = "check the path; to run a recipe on image files, add reader=auto"
        raise DataError(f"{source}: holds no TFRecord files", hint)
    stated: dict[str, str] = {}
    for folder in {paths.parent(file.path) for file in files}:
        stated |= _stated_splits(folder, [f for f in files if paths.parent(f.path) == folder])
    return [
        RecordFile(file, source.relative(file), stated.get(file.path) or source.split_of(file))
        for file in files
    ]


def _without_numbers(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def read_json_beside(folder: str, name: str) -> dict[str, Any]:
    """A JSON sidecar file, or nothing if it is absent or is not one."""
    try:
        content = json.loads(store_for(folder).read(paths.join(folder, name)))
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}


def manifest_shards(folder: str) -> list[dict[str, Any]] | None:
    """The shards that the folder's manifest lists. None if it has no manifest of ours."""
    manifest = read_json_beside(folder, "manifest.json")
    shards = manifest.get("shards")
    return shards if "format_version" in manifest and isinstance(shards, list) else None


def _stated_splits(folder: str, files: list[File]) -> dict[str, str]:
    """Splits as a manifest or TFDS's metadata gives them, which may have any names."""
    if (shards := manifest_shards(folder)) is not None:
        return {paths.join(folder, s["name"]): s["split"] for s in shards}
    listed = read_json_beside(folder, "dataset_info.json").get("splits") or ()
    splits = [split["name"] for split in listed if isinstance(split, dict)]
    return {f.path: split for f in files for split in splits if f"-{split}.tfrecord" in f.name}


def list_records(
    shard: RecordFile, *, download: bool = False, indexed: bool = False
) -> Iterator[Item]:
    """An item for each record, and one that raises when read for each damaged stretch.

    Compressed files are inflated into the scratch folder. With `download`, remote ones go there
    too, which suits a caller that is about to read all of the file. A remote file's index is
    trusted where it has one; with `indexed`, a local file's is too.
    """
    file, fault = shard.file, ""
    try:
        compression = sniff(file)
        if compression != "none":
            file, fault = file.spilled(compression)
        elif file.is_remote and download:
            file, _ = file.spilled("copy")
        yield from as_items(shard._replace(file=file), _spans(file, fault, indexed))
    except DataError as error:
        yield Item(shard.key, shard.file, split=shard.split, data=error)


def _spans(file: File, stream_fault: str, indexed: bool) -> Iterator[Span]:
    if (file.is_remote or indexed) and not file.spill and (spans := index.read(file)) is not None:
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


def as_items(shard: RecordFile, spans: Iterable[Span]) -> Iterator[Item]:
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
