"""Recognises TFRecord files and their compression, and lists the records of each."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from tfrecipes.base.errors import DataError, ForbiddenError, TruncatedError
from tfrecipes.base.file_names import NON_TFRECORD_EXTENSIONS
from tfrecipes.base.package import install_hint
from tfrecipes.builtin.containers.packages import SIGNATURES
from tfrecipes.builtin.containers.tfrecord.framing import (
    HEADER_SIZE,
    Span,
    next_frame,
    payload_length,
    scan,
    unframe,
)
from tfrecipes.contracts.file_formats import ShardFile
from tfrecipes.model.manifest import read_json
from tfrecipes.storage import paths
from tfrecipes.storage.file import File
from tfrecipes.storage.inflate import Inflater, compression_of
from tfrecipes.storage.input import Input
from tfrecipes.storage.item import Item
from tfrecipes.storage.store import store_for

_SHARD_NAME = re.compile(r"\.(tfrec(ords?)?|records?|tfr)\b|\d+-of-\d+", re.IGNORECASE)
_HEAD_BYTES = 2**12
_SEARCH_BYTES = 2**24  # how far into a file with a damaged start to look for a record
_OTHER_FILES = {
    rb"version https://git-lfs": ("a Git LFS pointer", "fetch the real file with: git lfs pull"),
    rb"(?i)\s*<(!doctype html|html|head)": ("an HTML page", "the download failed; fetch it again"),
    rb"\xff\xd8\xff": ("a JPEG image", "to convert images: tfrecipes input=FOLDER output=OUT"),
    rb"\x89PNG": ("a PNG image", "to convert images: tfrecipes input=FOLDER output=OUT"),
    rb"PK\x03\x04": ("a zip archive", "unpack it first"),
    SIGNATURES["webdataset"]: (
        "a tar archive",
        f"unpack it first, unless it is a WebDataset: {install_hint('tfrecipes-datasets')}",
    ),
    SIGNATURES["parquet"]: (
        "a Parquet file",
        f"it must hold images, and needs: {install_hint('tfrecipes-datasets')}",
    ),
    SIGNATURES["arrayrecord"]: ("an ArrayRecord file", install_hint("tfrecipes-arrayrecord")),
    rb"\x28\xb5\x2f\xfd|BZh\d1AY|\xfd7zXZ": (
        "compressed, but not by gzip or zlib",
        "unpack it first",
    ),
    rb"[\t\n\r -~]{12,}\Z": ("a text file", "check the path"),
}


def detect_compression(file: File, *, search: bool = True) -> str:
    """Return the compression of a TFRecord file: "none", "gzip" or "zlib".

    With `search`, a file whose first header is damaged still counts if a later one is valid.
    For any other file, raises a `DataError` that says what it is.
    """
    head = file.read(0, _HEAD_BYTES)
    # The checksum comes first, because a plain file can start like a compressed one.
    if not head or payload_length(head) is not None:
        return "none"
    compression = compression_of(head) or "none"
    if compression != "none":
        head, fault = _inflated_head(file, compression, HEADER_SIZE)
        if payload_length(head) is not None or not (head or fault):
            return compression
    for pattern, (kind, hint) in _OTHER_FILES.items():
        if re.match(pattern, head):
            raise DataError(f"not a TFRecord file: it is {kind}", hint)
    if search:
        if _holds_frame(file.read(0, _SEARCH_BYTES)) and not (compression != "none" and head):
            return "none"
        if compression != "none":
            content, fault = _inflated_head(file, compression, _SEARCH_BYTES)
            if _holds_frame(content) or (fault and len(content) < HEADER_SIZE):
                return compression
        elif file.size < HEADER_SIZE:
            raise DataError("truncated inside its first header, or not a TFRecord file")
    raise DataError("not a TFRecord file, or corrupt from its first byte", "check the path")


def _holds_frame(data: bytes) -> bool:
    return next_frame(io.BytesIO(data), 0, len(data)) < len(data)


def _inflated_head(file: File, compression: str, size: int) -> tuple[bytes, str]:
    """Return at least the first `size` decompressed bytes, and the stream's error message or ""."""
    content = bytearray()
    with file.open() as stream:
        inflater = Inflater(stream, compression)
        for block in inflater:
            content += block
            if len(content) >= size:
                break
    return bytes(content), inflater.fault


def is_record_file(file: File, *, search: bool = False) -> bool:
    """Return whether a file is a TFRecord shard, by its name or else by its content."""
    if paths.suffix(file.path) in NON_TFRECORD_EXTENSIONS:
        return False
    if _SHARD_NAME.search(file.name):
        return True
    is_named_like_split = bool(re.match(r"(train|val|test)[a-z]*[-_]?\d*$", file.name))
    try:
        detect_compression(file, search=search or is_named_like_split)
    except DataError:
        return False
    return file.size > 0 or is_named_like_split


def find_record_files(source: Input) -> list[ShardFile]:
    """Return the shards among the input's files."""
    given = {paths.absolute(paths.split_query(path)[0]) for path in source.given}
    certain = {f.path for f in source.files if f.path in given or is_record_file(f, search=True)}
    # part-7 is a shard if part-6 is, even if it is empty or corrupt.
    families = {_without_numbers(path) for path in certain}
    files = [file for file in source.files if _without_numbers(file.path) in families]
    tfds_splits = {folder: _tfds_splits(folder) for folder in {paths.parent(f.path) for f in files}}

    def split_of(file: File) -> str:
        splits = (s for s in tfds_splits[paths.parent(file.path)] if f"-{s}.tfrecord" in file.name)
        return max(splits, key=len, default=None) or source.split_of(file)

    return [ShardFile(file, source.relative(file), split_of(file)) for file in files]


def _without_numbers(path: str) -> str:
    return re.sub(r"\d+", "0", path)


def _tfds_splits(folder: str) -> list[str]:
    """Return the splits in TFDS's metadata, which may have any names."""
    listed = read_json(folder, "dataset_info.json").get("splits") or ()
    return [split["name"] for split in listed if isinstance(split, dict) and "name" in split]


def list_records(shard: ShardFile, *, whole: bool = False) -> Iterator[Item]:
    """Yield an item for each record. A damaged byte range gives an item that raises when read.

    Compressed files are inflated into the scratch folder. With `whole`, a remote file is copied
    there too, and the frames are scanned. Without it, the shard's index is used if there is one.
    """
    file, fault = shard.file, ""
    try:
        indexed = None if whole or file.spill else _read_index(file)
        # An index that fits shows that the file is not compressed, which spares a request.
        compression = "none" if indexed and file.is_remote else detect_compression(file)
        if compression != "none":
            (file, fault), indexed = file.spilled(compression), None
        elif file.is_remote and whole:
            file, _ = file.spilled("copy")
        yield from items_from_spans(shard._replace(file=file), indexed or _scan_file(file, fault))
    except DataError as error:
        yield Item(shard.key, shard.file, split=shard.split, data=error)


def _scan_file(file: File, stream_fault: str) -> Iterator[Span]:
    """Yield a file's spans. A decompression error, `stream_fault`, replaces a truncation error."""
    stream_error = DataError(stream_fault) if stream_fault else None
    last = Span(0, 0)
    with file.open() as stream:
        for last in scan(stream):
            if stream_error and isinstance(last.error, TruncatedError):
                last = last._replace(error=stream_error)
            yield last
    if stream_error and last.error is not stream_error:
        yield Span(last.end, 0, stream_error)


def items_from_spans(shard: ShardFile, spans: Iterable[Span]) -> Iterator[Item]:
    """Yield an item for each span, numbered from 0."""
    for number, (offset, size, error) in enumerate(spans):
        # Release 0.1.0's fingerprints of unfinished jobs depend on this exact type.
        damage = error and DataError(error.message)
        yield Item(f"{shard.key}#{number}", shard.file, offset, size, shard.split, None, damage)


def read_record(item: Item) -> bytes:
    """Return a record's payload. Raises `DataError` if it is damaged."""
    if isinstance(item.data, DataError):
        raise DataError(item.data.message, item.data.hint)
    return unframe(item.read())


def locate_record(item: Item) -> str:
    """Return a record's file, number and offset, for a message."""
    path = paths.shown(item.file.path)
    if item.size is None:
        return path
    where = f"{path}: record {item.key.rpartition('#')[2]} at byte {item.offset:,}"
    is_inflated = item.file.spill and item.file.spill.method != "copy"
    return f"{where} of the inflated data" if is_inflated else where


# Indexes, as DALI and the `tfrecord` package read them: one `offset size` line for each record.


def index_path(shard: str) -> str:
    """Return the path of a shard's index."""
    return paths.join(paths.parent(shard), "index", f"{paths.name(shard)}.idx")


def format_index(sizes: Sequence[int]) -> bytes:
    """Return the index of a shard whose frames have these sizes."""
    lines = zip(accumulate(sizes, initial=0), sizes, strict=False)
    return "".join([f"{offset} {size}\n" for offset, size in lines]).encode()


def _read_index(shard: File) -> list[Span] | None:
    """Return the spans of an uncompressed shard, if it has an index that covers it exactly."""
    try:
        numbers = list(map(int, store_for(shard.path).read(index_path(shard.path)).split()))
    except (OSError, ValueError, ForbiddenError):  # S3 refuses an absent key that it may not list
        return None
    offsets, sizes = numbers[::2], numbers[1::2]
    if list(accumulate(sizes, initial=0)) != [*offsets, shard.size]:
        return None
    return list(map(Span, offsets, sizes))
